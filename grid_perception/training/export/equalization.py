"""Reduces the int8 quantisation error of a float graph by channel equalisation and bias correction."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from grid_perception.core.arrays import Floats
from grid_perception.training.export.onnx_graphs import find_feature_nodes

_SCALE_EQUIVARIANT_OPERATORS = ("Relu", "Add", "Resize", "MaxPool")
_EQUALISATION_EXPONENT = 0.35  # full equalisation (1) would move the imbalance into the next layer's weights
_MIN_RELATIVE_PEAK = 0.05  # of the median; a channel that is inactive in calibration may be active later
_WEIGHT_LEVELS = 64  # quantisation levels on each side of zero, as in the exporter


def equalise_channels(source: ModelProto, calibration: Sequence[Floats]) -> ModelProto:
    """Return an equivalent model whose activation channels have more similar ranges.

    All channels of an int8 tensor share one scale, so a channel with a large range leaves few levels for
    the others. Each channel is scaled in the convolutions that produce it, and unscaled in its consumers.

    Args:
        source: The float model, which is not modified.
        calibration: Representative float32 NCHW input batches.
    """
    model = copy.deepcopy(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = _find_editable_convolutions(model.graph).values()
    groups = _find_scalable_groups(model.graph)
    # A ReLU is fused with the preceding operator, so its input is never quantised.
    relu_inputs = {node.input[0] for node in model.graph.node if node.op_type == "Relu"}
    quantised_names = set().union(*groups) - relu_inputs
    peaks_by_name = _compute_channel_statistics(
        source, sorted(quantised_names), calibration, lambda values, axis: np.abs(values).max(axis)
    )
    for tensor_names in groups:
        peaks = np.max([peaks_by_name[name] for name in tensor_names & quantised_names], axis=0)
        if not np.median(peaks):
            continue
        gains = (peaks / np.median(peaks)).clip(_MIN_RELATIVE_PEAK) ** -_EQUALISATION_EXPONENT
        for node in convolutions:
            parameters = [weights[name] for name in node.input[1:]]
            if node.output[0] in tensor_names:
                for parameter in parameters:
                    _set_initializer(parameter, (numpy_helper.to_array(parameter).T * gains).T)
            if node.input[0] in tensor_names:
                kernel = parameters[0]
                _set_initializer(kernel, numpy_helper.to_array(kernel) / _broadcast_to_kernel(kernel, gains))
    return model


def correct_biases(source: ModelProto, calibration: Sequence[Floats]) -> ModelProto:
    """Return a model whose biases cancel the mean output shift that weight quantisation will cause.

    Args:
        source: The float model, which is not modified.
        calibration: Representative float32 NCHW input batches.
    """
    model = copy.deepcopy(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    editable = _find_editable_convolutions(model.graph)
    nodes = [
        node for node in find_feature_nodes(model) if node.output[0] in editable and len(node.input) == 3
    ]
    input_names = sorted({node.input[0] for node in nodes})
    input_means = _compute_channel_statistics(source, input_names, calibration, np.mean)
    for node in nodes:
        kernel, bias = (weights[name] for name in node.input[1:])
        values = numpy_helper.to_array(kernel)
        scales = np.abs(values).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / _WEIGHT_LEVELS
        rounding_errors = values - (values / scales).round() * scales
        output_shifts = rounding_errors * _broadcast_to_kernel(kernel, input_means[node.input[0]])
        _set_initializer(bias, numpy_helper.to_array(bias) + output_shifts.sum(axis=(1, 2, 3)))
    return model


def _find_editable_convolutions(graph: GraphProto) -> dict[str, NodeProto]:
    """Return the convolutions that share no weights with another node, keyed by output name."""
    use_counts = Counter(name for node in graph.node for name in node.input)
    unshared_names = {tensor.name for tensor in graph.initializer if use_counts[tensor.name] == 1}
    return {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "Conv" and unshared_names.issuperset(node.input[1:])
    }


def _find_scalable_groups(graph: GraphProto) -> list[set[str]]:
    """Return the sets of tensor names that must share a scale and connect only editable convolutions."""
    editable = _find_editable_convolutions(graph)
    groups: list[set[str]] = []
    fixed_names = {tensor.name for tensor in (*graph.input, *graph.output, *graph.initializer)}
    for node in graph.node:
        if node.op_type in _SCALE_EQUIVARIANT_OPERATORS:
            data_input_count = 2 if node.op_type == "Add" else 1
            tied_names = {node.output[0], *node.input[:data_input_count]}
            merged_group = tied_names.union(*(group for group in groups if group & tied_names))
            groups = [group for group in groups if not group & tied_names]
            groups.append(merged_group)
        elif node.output[0] in editable:
            groups.append({node.output[0]})
        else:
            fixed_names.update(node.output)
            if node.op_type != "Shape":
                fixed_names.update(node.input)
    return [group for group in groups if not group & fixed_names]


def _compute_channel_statistics(
    model: ModelProto, tensor_names: list[str], calibration: Sequence[Floats], reduce: Callable[..., Floats]
) -> dict[str, Floats]:
    """Apply `reduce` to each channel of the tensors `tensor_names`, over all `calibration` batches."""
    if not tensor_names:
        return {}
    probe = copy.deepcopy(model)
    del probe.graph.output[:]
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in tensor_names
    )
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    batch_statistics: dict[str, list[Floats]] = {name: [] for name in tensor_names}
    for batch in calibration:
        for name, values in zip(tensor_names, session.run(tensor_names, {probe.graph.input[0].name: batch})):
            batch_statistics[name].append(reduce(values, axis=(0, 2, 3)))
    return {name: reduce(np.stack(statistics), axis=0) for name, statistics in batch_statistics.items()}


def _broadcast_to_kernel(kernel: TensorProto, channel_values: Floats) -> Floats:
    """Reshape one value per input channel to broadcast against `kernel`, which may be grouped."""
    out_channels, channels_per_group = kernel.dims[:2]
    group_values = channel_values.reshape(-1, channels_per_group, 1, 1)
    return group_values.repeat(out_channels // len(group_values), axis=0)


def _set_initializer(initializer: TensorProto, values: Floats) -> None:
    initializer.CopyFrom(numpy_helper.from_array(values.astype(np.float32), initializer.name))
