"""A known-answer test, which detects wrong outputs from reduced precision on some processors."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.inference.network import Network

# The limit on RMS error, in standard deviations of the expected output.
# Quantisation error is well below it, and a constant output has an error of at least 1.
_RELATIVE_TOLERANCE = 0.5
_ABSOLUTE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class SelfTest:
    """Holds an input batch and the outputs that a network is expected to give for it."""

    batch: Pixels  # an image in which the network detects an object
    outputs: list[Floats]
    is_ranked: bool = False  # the network sorts its boxes by score, so rounding may reorder them

    @staticmethod
    def from_bytes(content: bytes) -> SelfTest:
        """Load a self-test from the content of an .npz file."""
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        is_ranked = bool(arrays.pop("ranked", False))
        batch, *outputs = arrays.values()
        return SelfTest(batch, outputs, is_ranked)

    def to_bytes(self) -> bytes:
        """Serialise the self-test as a compressed .npz file."""
        buffer = io.BytesIO()
        flags = {"ranked": True} if self.is_ranked else {}
        np.savez_compressed(buffer, self.batch, *self.outputs, **flags)
        return buffer.getvalue()

    def is_passed_by(self, network: Network) -> bool:
        """Run `network` on the batch, and return whether every output is within tolerance."""
        actual, expected = network.run_batch(self.batch), self.outputs
        if self.is_ranked:
            actual = [np.sort(output) for output in actual]
            expected = [np.sort(output) for output in expected]
        return len(actual) == len(expected) and all(map(_is_within_tolerance, actual, expected))


def _is_within_tolerance(actual: Floats, expected: Floats) -> bool:
    if actual.shape != expected.shape:
        return False
    scale = expected.std() if expected.size > 4 else 1 + np.abs(expected).max()
    rms_error = np.sqrt(np.mean((actual - expected) ** 2))
    return bool(rms_error <= _RELATIVE_TOLERANCE * scale + _ABSOLUTE_TOLERANCE)  # False for NaN
