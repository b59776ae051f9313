"""Exports a torch network as the int8 model, float16 model and self-test of a bundle."""

from __future__ import annotations

import io
import logging
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import write_bundle_file
from grid_perception.inference.manifest import NetworkSpec
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.self_test import SelfTest
from grid_perception.training.export.equalization import correct_biases, equalise_channels
from grid_perception.training.export.float16_range import check_float16_range
from grid_perception.training.export.onnx_graphs import add_uint8_input, find_feature_nodes, to_float16
from grid_perception.training.loop import to_input_tensor

OPSET = 17  # the newest that ONNX Runtime and TensorRT support on a Jetson Xavier
IR_VERSION = 8
_PROBE_TARGET_RESPONSE = 0.65  # a higher response drives the activations out of the int8 calibration range
_PROBE_TIMEOUT_CPU_S = 30  # activation maximisation takes many minutes on a large untrained network
_TRACE_SIDE = 128


def export_network(
    model: nn.Module,
    name: str,
    output_directory: Path,
    calibration: Iterable[Pixels],
    input_hwc: tuple[int, int, int],
    max_batch: int = 1,
    probe: Pixels | None = None,
    has_dynamic_size: bool = True,
    is_ranked: bool = False,
) -> NetworkSpec:
    """Write the ONNX files and the self-test of `model`. Output layers and decoding stay in float32.

    Args:
        model: The network, which is moved to the CPU and set to eval mode.
        name: The prefix of the file names.
        output_directory: The bundle's directory.
        calibration: Representative uint8 NHWC batches for int8 calibration.
        input_hwc: The typical input shape.
        max_batch: The largest batch size at inference. The batch axis is always dynamic.
        probe: The self-test input, a batch that activates the network. None synthesises one, so that
            the bundle contains no training photo.
        has_dynamic_size: Whether the height and width axes are dynamic.
        is_ranked: Whether the output boxes are sorted by score; see SelfTest.

    Returns:
        The manifest entry of the network.

    Raises:
        UserError: An activation overflows float16, or the float16 model's outputs differ from `model`'s.
    """
    model = model.cpu().eval()
    onnx_model = _trace_model(model, input_hwc, has_dynamic_size)
    batches = [to_input_tensor(batch).contiguous().numpy() for batch in calibration]
    check_float16_range(onnx_model, batches, name)
    float16_bytes = add_uint8_input(to_float16(onnx_model)).SerializeToString()
    int8_bytes = add_uint8_input(_quantise_model(onnx_model, batches)).SerializeToString()

    if probe is None:
        height, width, channels = input_hwc
        probe_hwc = (min(height, 128), min(width, 128), channels) if has_dynamic_size else input_hwc
        probe = _synthesise_probe(model, probe_hwc)
    with torch.no_grad():
        expected_outputs = [output.numpy() for output in _run_model(model, to_input_tensor(probe))]
    self_test = SelfTest(probe, expected_outputs, is_ranked)
    if not self_test.is_passed_by(OnnxRuntimeNetwork(float16_bytes, "float")):
        raise UserError(f"export of network {name!r} failed: the ONNX outputs differ from the torch outputs")
    return NetworkSpec(
        int8=write_bundle_file(output_directory, f"{name}.int8.onnx", int8_bytes),
        float16=write_bundle_file(output_directory, f"{name}.float16.onnx", float16_bytes),
        self_test=write_bundle_file(output_directory, f"{name}.self_test.npz", self_test.to_bytes()),
        input_hwc=input_hwc,
        max_batch=max_batch,
    )


def _run_model(model: nn.Module, pixels: Tensor) -> tuple[Tensor, ...]:
    outputs = model(pixels)
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def _trace_model(
    model: nn.Module, input_hwc: tuple[int, int, int], has_dynamic_size: bool
) -> onnx.ModelProto:
    height, width, channels = input_hwc
    if has_dynamic_size and height * width > 640**2:
        height = width = _TRACE_SIDE  # Tracing VGG16 on a full window takes gigabytes of memory.
    example = to_input_tensor(np.zeros((1, height, width, channels), np.uint8))
    output_names = [f"output{index}" for index in range(len(_run_model(model, example)))]
    dynamic_axes = {0: "batch", 2: "height", 3: "width"} if has_dynamic_size else {0: "batch"}
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The TorchScript exporter is deprecated, but the dynamo exporter cannot write OPSET.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["planes"],
            output_names=output_names,
            dynamic_axes={"planes": dynamic_axes},
            opset_version=OPSET,
            dynamo=False,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    onnx_model.ir_version = IR_VERSION
    return onnx_model


class _CalibrationReader(CalibrationDataReader):
    """Feeds float32 NCHW batches to the ONNX Runtime quantiser."""

    def __init__(self, batches: Iterable[Floats]) -> None:
        self._feeds = ({"planes": batch} for batch in batches)

    def get_next(self) -> dict[str, Floats] | None:
        """Return the next input feed, or None after the last batch."""
        return next(self._feeds, None)


def _quantise_model(model: onnx.ModelProto, batches: list[Floats]) -> onnx.ModelProto:
    model = correct_biases(equalise_channels(model, batches), batches)
    identity_quantisation = {"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}
    logging.disable(logging.WARNING)  # The quantiser's warnings apply only to unfused graphs.
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            float_path = Path(temporary_directory, "float.onnx")
            int8_path = Path(temporary_directory, "int8.onnx")
            onnx.save(model, float_path)
            quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(batches),
                nodes_to_quantize=[node.name for node in find_feature_nodes(model)],
                per_channel=True,
                reduce_range=True,  # 7-bit weights allow the fast kernels on x86 without VNNI.
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"TensorQuantOverrides": {"planes": [identity_quantisation]}},
            )
            return onnx.load(int8_path)
    finally:
        logging.disable(logging.NOTSET)


def _synthesise_probe(model: nn.Module, input_hwc: tuple[int, int, int]) -> Pixels:
    """Return a batch of one image, optimised from noise by activation maximisation of the first output."""
    height, width, channels = input_hwc
    deadline_s = time.process_time() + _PROBE_TIMEOUT_CPU_S
    rng = torch.Generator().manual_seed(0)
    latent = (0.3 * torch.randn(1, channels, height // 2, width // 2, generator=rng)).requires_grad_()
    optimiser = torch.optim.Adam([latent], 0.05)
    for _ in range(200):
        image = 255 * functional.interpolate(latent, (height, width), mode="bilinear").sigmoid()
        # Noise makes the response robust to quantisation.
        noise = 12 * torch.randn(2, channels, height, width, generator=rng)
        response = _run_model(model, image + noise)[0].flatten(1).amax(dim=1).mean()
        if response > _PROBE_TARGET_RESPONSE or time.process_time() > deadline_s:
            break
        (latent.grad,) = torch.autograd.grad(-(response.abs() + 1e-6).log() * response.sign(), latent)
        optimiser.step()
    pixels: Pixels = image.detach().permute(0, 2, 3, 1).round().byte().contiguous().numpy()
    return pixels
