"""Fakes of the CUDA runtime and of TensorRT's execution API, which assert that they are used correctly.

Operations are queued on a stream and run only at synchronisation, so a result that is read too early
is wrong, as on a GPU. The "engine" is an ONNX model that ONNX Runtime runs.
"""

import ctypes
import enum
from types import SimpleNamespace

import numpy as np

from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.tensorrt.libraries import Gpu

Status = enum.IntEnum(
    "Status", "cudaSuccess cudaErrorLaunchFailure cudaErrorStreamCaptureInvalidated", start=0
)
STREAM = 7


class FakeCudaRuntime:
    """Implements the `cuda.bindings.runtime` functions that EngineRunner uses, and logs them in `calls`."""

    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="upload", cudaMemcpyDeviceToHost="download")
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal="thread")
    cudaStreamNonBlocking = 1

    def __init__(self):
        self.graphs = {}
        self.is_capturing = False
        self.is_capture_supported = True
        self.device_memory = {}
        self.host_memory = {}
        self.pending_operations = []
        self.calls = []
        self.status = Status.cudaSuccess

    def _allocate_block(self, memory, size):
        block = np.full(size, 255, np.uint8)
        memory[block.ctypes.data] = block
        self.calls.append("allocate")
        return self.status, block.ctypes.data

    def cudaMalloc(self, size):
        return self._allocate_block(self.device_memory, size)

    def cudaMallocHost(self, size):
        return self._allocate_block(self.host_memory, size)

    def cudaFree(self, address):
        del self.device_memory[address]

    def cudaFreeHost(self, address):
        del self.host_memory[address]

    def cudaGetDeviceProperties(self, index):
        return self.status, SimpleNamespace(name=b"Xavier\0", major=7, minor=2)

    def cudaStreamCreateWithFlags(self, flags):
        assert flags == self.cudaStreamNonBlocking
        return self.status, STREAM

    def cudaStreamBeginCapture(self, stream, mode):
        assert (stream, mode, self.pending_operations) == (STREAM, "thread", [])
        assert "execute" in self.calls, "TensorRT must run once before it is captured"
        self.is_capturing = True
        return (self.status,)

    def cudaStreamEndCapture(self, stream):
        captured_operations = self.pending_operations
        self.pending_operations = []
        self.is_capturing = False
        if not self.is_capture_supported:
            return Status.cudaErrorStreamCaptureInvalidated, None
        self.graphs["captured"] = captured_operations
        return self.status, "captured"

    def cudaGraphInstantiateWithFlags(self, graph, flags):
        self.graphs["executable"] = self.graphs[graph]
        return self.status, "executable"

    def cudaGraphLaunch(self, graph, stream):
        assert (graph, stream) == ("executable", STREAM)
        self.calls.append("launch")
        self.pending_operations += self.graphs[graph]
        return (self.status,)

    def cudaGraphDestroy(self, graph):
        del self.graphs[graph]

    cudaGraphExecDestroy = cudaGraphDestroy

    def cudaGetLastError(self):
        return (self.status,)

    def cudaStreamDestroy(self, stream):
        assert stream == STREAM

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        if kind == "upload":
            target_memory, source_memory = self.device_memory, self.host_memory
        else:
            target_memory, source_memory = self.host_memory, self.device_memory
        assert stream == STREAM
        assert 0 < size <= min(len(target_memory[target]), len(source_memory[source]))
        self.calls.append(kind)
        self.pending_operations.append(lambda: ctypes.memmove(target, source, size))
        return (self.status,)

    def cudaStreamSynchronize(self, stream):
        assert stream == STREAM and not self.is_capturing
        self.calls.append("synchronise")
        while self.pending_operations:
            operation = self.pending_operations.pop(0)
            operation()
        return (self.status,)


class FakeEngine:
    """Implements both a TensorRT engine and its execution context."""

    tensor_names = ("output1", "pixels", "output0")
    num_io_tensors = len(tensor_names)

    def __init__(self, cudart, plan):
        self.cudart = cudart
        self.network = OnnxRuntimeNetwork(plan, "")
        self.addresses = {}

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return self.tensor_names[index]

    def set_input_shape(self, name, shape):
        self.input_shape = shape
        return name == "pixels"

    def get_tensor_shape(self, name):
        outputs = self.network.run_batch(np.zeros(self.input_shape, np.uint8))
        return outputs[int(name[-1])].shape

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address in self.cudart.device_memory

    def execute_async_v3(self, stream):
        self.cudart.calls.append("execute")
        self.cudart.pending_operations.append(self._compute_outputs)
        return stream == STREAM and set(self.addresses) == set(self.tensor_names)

    def _compute_outputs(self):
        memory = {name: self.cudart.device_memory[address] for name, address in self.addresses.items()}
        batch = memory["pixels"][: np.prod(self.input_shape)].reshape(self.input_shape)
        for index, output in enumerate(self.network.run_batch(batch)):
            memory[f"output{index}"][: output.nbytes] = output.ravel().view(np.uint8)


def create_fake_gpu():
    """Create a Gpu whose TensorRT and CUDA runtime modules are fakes."""
    cudart = FakeCudaRuntime()
    tensorrt = SimpleNamespace(
        __name__="tensorrt",
        __version__="8.5.2",
        Logger=type("Logger", (int,), {"ERROR": 1}),
        Runtime=lambda _: SimpleNamespace(deserialize_cuda_engine=lambda plan: FakeEngine(cudart, plan)),
    )
    return Gpu(tensorrt, cudart)
