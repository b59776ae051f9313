"""Discovery of TensorRT and the CUDA runtime."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from grid_perception.core.errors import UserError


@dataclass(frozen=True)
class Gpu:
    """Provides access to CUDA device 0 through the TensorRT and CUDA runtime modules."""

    tensorrt: Any
    cudart: Any

    @staticmethod
    def find_device() -> Gpu:
        """Import the libraries, and check that CUDA device 0 is usable.

        Raises:
            UserError: cuda-python or TensorRT is not installed, or there is no usable GPU.
        """
        cudart = _import_first_module("cuda-python", "cuda.bindings.runtime", "cuda.cudart")
        try:
            # The device is checked first, since TensorRT is slow to import.
            Gpu(None, cudart).call_cuda("cudaGetDeviceProperties", 0)
        except RuntimeError as error:
            raise UserError(f"there is no usable NVIDIA GPU: {error}") from error
        return Gpu(import_tensorrt(), cudart)

    def call_cuda(self, function_name: str, *arguments: Any) -> Any:
        """Call a CUDA runtime function, and return its first result, or None if it has none.

        Raises:
            RuntimeError: The function returned an error status.
        """
        status, *results = getattr(self.cudart, function_name)(*arguments)
        if int(status):
            raise RuntimeError(f"{function_name}: {status.name}")
        return results[0] if results else None

    def describe_platform(self) -> str:
        """Return the TensorRT version, GPU name and compute capability, on which an engine depends."""
        device = self.call_cuda("cudaGetDeviceProperties", 0)
        device_name = device.name.rstrip(b"\0").decode()
        library = f"{self.tensorrt.__name__} {self.tensorrt.__version__}"
        return f"{library} on {device_name} sm{device.major}{device.minor}"


def import_tensorrt() -> Any:
    """Import and return `tensorrt` or else `tensorrt_rtx`, or raise UserError if neither is installed."""
    return _import_first_module("TensorRT", "tensorrt", "tensorrt_rtx")


def _import_first_module(package_name: str, *module_names: str) -> Any:
    error_messages = []
    for module_name in module_names:
        try:
            return importlib.import_module(module_name)
        except ImportError as error:
            error_messages.append(str(error))
    raise UserError(f"{package_name} is not installed: {error_messages[0]}")
