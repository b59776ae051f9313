"""Backend selection. A backend is used only after it passes the bundle's self-test."""

from __future__ import annotations

import logging

from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.composite_network import CompositeNetwork
from grid_perception.inference.network import BACKENDS, Network
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.self_test import SelfTest
from grid_perception.inference.tensorrt.libraries import Gpu
from grid_perception.inference.tensorrt.network import TensorRtNetwork

_logger = logging.getLogger(__name__)


def open_network(bundle: Bundle, name: str, backend: str = "auto", threads: int = 1) -> Network:
    """Load and self-test one network of `bundle`.

    Args:
        bundle: The model bundle.
        name: The network's key in the manifest. "detector" includes any inherited detectors.
        backend: One of `BACKENDS`. "auto" uses TensorRT if it is available, otherwise ONNX Runtime.
        threads: The number of CPU threads for one inference.

    Raises:
        UserError: The backend is unknown or unavailable, or the network is missing or fails its self-test.
    """
    if backend not in BACKENDS:
        raise UserError(f"unknown backend {backend!r}; choose from {', '.join(BACKENDS)}")
    if name != "detector" or not bundle.manifest.inherited:
        return _open_single_network(bundle, name, backend, threads)
    detectors = [
        (_open_single_network(bundle, detector_name, backend, threads), class_names)
        for detector_name, class_names in bundle.manifest.get_classes_by_detector().items()
    ]
    return CompositeNetwork(detectors, bundle.manifest.classes)


def get_tensorrt_unavailable_reason() -> str:
    """Return why the TensorRT backend cannot run on this machine, or "" if it can."""
    try:
        Gpu.find_device()
    except UserError as error:
        return str(error)
    return ""


def build_engines(bundle: Bundle) -> None:
    """Build and self-test a TensorRT engine for each network's `input_hwc`, so that nodes find it cached.

    Raises:
        UserError: TensorRT is unavailable, or an engine fails to build or fails its self-test.
    """
    for name in bundle.manifest.get_all_networks():
        network = TensorRtNetwork(Gpu.find_device(), bundle, name, _open_cpu_network(bundle, name, threads=1))
        network.wait_for_engines()


def _open_single_network(bundle: Bundle, name: str, backend: str, threads: int) -> Network:
    cpu_network = _open_cpu_network(bundle, name, threads, allow_int8=backend != "onnxruntime-float")
    if backend.startswith("onnxruntime"):
        return cpu_network
    unavailable_reason = get_tensorrt_unavailable_reason()
    if not unavailable_reason:
        return TensorRtNetwork(Gpu.find_device(), bundle, name, cpu_network)
    if backend == "tensorrt":
        raise UserError(f"backend tensorrt cannot run here: {unavailable_reason}")
    return cpu_network


def _open_cpu_network(bundle: Bundle, name: str, threads: int, allow_int8: bool = True) -> Network:
    """Return the ONNX Runtime network in the first precision, int8 then float, that passes the self-test."""
    spec = bundle.get_network_spec(name)
    self_test = SelfTest.from_bytes(bundle.read_file(spec.self_test))
    files_by_precision = {"int8": spec.int8, "float": spec.float16} if allow_int8 else {"float": spec.float16}
    for precision, file in files_by_precision.items():
        network = OnnxRuntimeNetwork(bundle.read_file(file), precision, threads)
        if self_test.is_passed_by(network):
            return network
        _logger.warning("%s fails its self-test on this processor", bundle.directory / file.name)
    raise UserError(f"the {name} network in {bundle.directory} fails its self-test in every precision")
