"""Execution of one TensorRT engine, with preallocated buffers."""

from __future__ import annotations

import ctypes
import logging
import math
import weakref
from typing import Any

import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.inference.tensorrt.libraries import Gpu

_INPUT_NAME = "pixels"
_logger = logging.getLogger(__name__)


class _TensorBuffer:
    """Owns a tensor's device memory, and pinned host memory of the same size for copies without staging."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], element_type: Any) -> None:
        byte_count = math.prod(shape) * ctypes.sizeof(element_type)
        self.device_address = int(gpu.call_cuda("cudaMalloc", byte_count))
        weakref.finalize(self, gpu.cudart.cudaFree, self.device_address)
        self.host_address = int(gpu.call_cuda("cudaMallocHost", byte_count))
        weakref.finalize(self, gpu.cudart.cudaFreeHost, self.host_address)
        host_pointer = ctypes.cast(self.host_address, ctypes.POINTER(element_type))
        self.host_array = np.ctypeslib.as_array(host_pointer, shape)


class EngineRunner:
    """Runs one TensorRT engine on its own CUDA stream.

    Args:
        gpu: The device and its libraries.
        plan: The serialised engine.
        shape: The maximum batch size, and the height, width and channel count of the input.

    Raises:
        RuntimeError: A TensorRT or CUDA call failed.
    """

    backend = "tensorrt fp16"

    def __init__(self, gpu: Gpu, plan: bytes, shape: tuple[int, int, int, int]) -> None:
        self._gpu = gpu
        # The logger, the runtime and the engine must outlive the context.
        self._tensorrt_logger = gpu.tensorrt.Logger(gpu.tensorrt.Logger.ERROR)
        self._runtime = gpu.tensorrt.Runtime(self._tensorrt_logger)
        self._engine = _check_result(self._runtime.deserialize_cuda_engine(plan), "deserialise the engine")
        self._context = _check_result(self._engine.create_execution_context(), "create the execution context")
        self._stream = gpu.call_cuda("cudaStreamCreateWithFlags", gpu.cudart.cudaStreamNonBlocking)
        weakref.finalize(self, gpu.cudart.cudaStreamDestroy, self._stream)

        # The exporter numbers the outputs; an engine may list them in any order.
        tensor_names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        output_names = sorted(name for name in tensor_names if name != _INPUT_NAME)
        self._set_input_shape(shape)
        self._input_buffer = _TensorBuffer(gpu, shape, ctypes.c_uint8)
        self._output_buffers = [
            _TensorBuffer(gpu, tuple(self._context.get_tensor_shape(name)), ctypes.c_float)
            for name in output_names
        ]
        for name, buffer in zip([_INPUT_NAME, *output_names], [self._input_buffer, *self._output_buffers]):
            _check_result(self._context.set_tensor_address(name, buffer.device_address), f"bind {name}")
        # A CUDA graph has a fixed shape, so it is used only if the batch size is always 1.
        self._graph = self._capture_graph() if shape[0] == 1 else None

    def run_batch(self, batch: Pixels) -> list[Floats]:
        """Return the output tensors for `batch`, splitting it into chunks of the maximum batch size."""
        max_batch_size = len(self._input_buffer.host_array)
        outputs = [
            np.empty((len(batch), *buffer.host_array.shape[1:]), np.float32)
            for buffer in self._output_buffers
        ]
        for start in range(0, len(batch), max_batch_size):
            chunk = batch[start : start + max_batch_size]
            self._execute_chunk(chunk)
            for output, buffer in zip(outputs, self._output_buffers):
                output[start : start + max_batch_size] = buffer.host_array[: len(chunk)]
        return outputs

    def _set_input_shape(self, shape: tuple[int, ...]) -> None:
        _check_result(self._context.set_input_shape(_INPUT_NAME, shape), "set the input shape")

    def _execute_chunk(self, chunk: Pixels) -> None:
        self._input_buffer.host_array[: len(chunk)] = chunk
        if self._graph is None:
            self._set_input_shape(chunk.shape)
            self._enqueue_inference(len(chunk))
        else:
            self._gpu.call_cuda("cudaGraphLaunch", self._graph, self._stream)
        self._gpu.call_cuda("cudaStreamSynchronize", self._stream)

    def _capture_graph(self) -> Any:
        """Capture the copies and kernels as one CUDA graph, which reduces launch overhead on a slow CPU.

        Returns:
            The executable graph, or None if capture is unsupported or fails.
        """
        gpu, cudart, stream = self._gpu, self._gpu.cudart, self._stream
        if not hasattr(cudart, "cudaGraphInstantiateWithFlags"):  # before CUDA 11.4
            return None
        self._enqueue_inference(
            1
        )  # TensorRT initialises lazily on its first run, which must not be captured.
        gpu.call_cuda("cudaStreamSynchronize", stream)
        try:
            # Thread-local mode lets other detectors' threads use the GPU during the capture.
            capture_mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
            gpu.call_cuda("cudaStreamBeginCapture", stream, capture_mode)
            try:
                self._enqueue_inference(1)
            finally:
                captured_graph = gpu.call_cuda("cudaStreamEndCapture", stream)
                weakref.finalize(self, cudart.cudaGraphDestroy, captured_graph)
            executable_graph = gpu.call_cuda("cudaGraphInstantiateWithFlags", captured_graph, 0)
        except RuntimeError as error:
            cudart.cudaGetLastError()  # resets the error state
            _logger.info("this engine runs without a CUDA graph: %s", error)
            return None
        weakref.finalize(self, cudart.cudaGraphExecDestroy, executable_graph)
        return executable_graph

    def _enqueue_inference(self, batch_size: int) -> None:
        """Enqueue the input upload, the engine execution and the output downloads on the stream."""
        copy_kinds = self._gpu.cudart.cudaMemcpyKind
        self._gpu.call_cuda(
            "cudaMemcpyAsync",
            self._input_buffer.device_address,
            self._input_buffer.host_address,
            self._input_buffer.host_array[:batch_size].nbytes,
            copy_kinds.cudaMemcpyHostToDevice,
            self._stream,
        )
        _check_result(self._context.execute_async_v3(int(self._stream)), "run the engine")
        for buffer in self._output_buffers:
            self._gpu.call_cuda(
                "cudaMemcpyAsync",
                buffer.host_address,
                buffer.device_address,
                buffer.host_array[:batch_size].nbytes,
                copy_kinds.cudaMemcpyDeviceToHost,
                self._stream,
            )


def _check_result(result: Any, action: str) -> Any:
    """Return `result`, or raise RuntimeError if it is None or False, the failure values of TensorRT."""
    if result is None or result is False:
        raise RuntimeError(f"TensorRT could not {action}")
    return result
