"""The interface that every inference backend implements."""

from __future__ import annotations

from typing import Literal, Protocol, get_args

from grid_perception.core.arrays import Floats, Pixels

Backend = Literal["auto", "onnxruntime", "onnxruntime-float", "tensorrt"]
BACKENDS = get_args(Backend)


class Network(Protocol):
    """Runs a loaded neural network on batches of images."""

    @property
    def backend(self) -> str:
        """Return the name and precision of the backend that is currently in use."""

    def run_batch(self, batch: Pixels) -> list[Floats]:
        """Return the output tensors for a batch x height x width x channels input. Not thread-safe."""
