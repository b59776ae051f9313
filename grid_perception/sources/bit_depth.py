"""Reduction of 16-bit samples to 8 bits, for sensors that fill only the low 10, 12 or 14 bits."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from grid_perception.core.arrays import Pixels

_MIN_BIT_DEPTH = 10
_SAMPLE_STRIDE = 7  # odd, so that every cell of a Bayer pattern is sampled


class BitDepthReducer:
    """Infers the bit depth of one camera from its samples, since no ROS encoding states it.

    The depth never decreases, so a dark image is not amplified once the camera has shown its range.
    """

    def __init__(self) -> None:
        self._bit_depth = _MIN_BIT_DEPTH

    def reduce_to_8_bits(self, samples: NDArray[np.uint16]) -> Pixels:
        """Return the 8 most significant bits of `samples`, a height x width x channels array."""
        # Machine-vision cameras embed counters in the first row.
        first_row = min(1, len(samples) - 1)
        used_bits = int(np.bitwise_or.reduce(samples[first_row::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE], axis=None))
        padding_bit_count = max((used_bits & -used_bits).bit_length() - 1, 0)
        # Low bits that are always zero are padding, below at least 8 bits of data.
        min_bit_depth = max(used_bits.bit_length(), min(padding_bit_count + 8, 16))
        self._bit_depth = max(self._bit_depth, min_bit_depth + min_bit_depth % 2)
        scale = 2.0 ** (8 - self._bit_depth)
        # The offset turns OpenCV's rounding into a right shift. Larger values saturate.
        reduced = cv2.convertScaleAbs(samples, alpha=scale, beta=(scale - 1) / 2)
        return np.asarray(reduced, np.uint8).reshape(samples.shape)
