"""Checks that a network's activations fit in float16.

The CPU computes a float16 model in float32, so the self-test cannot show the overflow that a GPU would have.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper

from grid_perception.core.arrays import Floats
from grid_perception.core.errors import UserError
from grid_perception.training.export.onnx_graphs import find_feature_nodes

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_logger = logging.getLogger(__name__)


def check_float16_range(model: ModelProto, calibration: Sequence[Floats], network_name: str) -> None:
    """Check the tensors that `to_float16` converts, and warn if one uses over half of the range.

    Args:
        model: The float32 model.
        calibration: Representative float32 NCHW input batches.
        network_name: Identifies the network in messages.

    Raises:
        UserError: A tensor exceeds the float16 range on `calibration`.
    """
    tensor_names = [name for node in find_feature_nodes(model) for name in node.output]
    if not tensor_names:
        return
    peaks = _measure_peaks(model, tensor_names, calibration)
    index = int(peaks.argmax())
    message = (
        f"network {network_name!r}: tensor {tensor_names[index]} reaches {peaks[index]:.0f}, "
        f"and the float16 maximum is {_FLOAT16_MAX:.0f}"
    )
    if not peaks[index] <= _FLOAT16_MAX:
        raise UserError(f"{message}; it would overflow on a GPU. Train again with a lower learning rate")
    if peaks[index] > _FLOAT16_MAX / 2:
        _logger.warning("%s; other images may overflow on a GPU", message)


def _measure_peaks(model: ModelProto, tensor_names: list[str], calibration: Sequence[Floats]) -> Floats:
    """Return the largest magnitude of each tensor. The graph reduces them, so that none stays in memory."""
    graph = (probe := copy.deepcopy(model)).graph
    del graph.output[:]
    for name in tensor_names:
        graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
        graph.node.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/peak"], keepdims=0))
        graph.output.append(helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []))
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    peaks: Floats = np.max([session.run(None, {graph.input[0].name: batch}) for batch in calibration], axis=0)
    return peaks
