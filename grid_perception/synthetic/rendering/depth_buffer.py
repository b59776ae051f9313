"""A z-buffer for surfaces that are rasterised as dense point samples."""

from __future__ import annotations

import numpy as np

SAMPLE_PITCH_PX = 0.65  # below 1/sqrt(2), so that a rotated sample grid covers every pixel


class DepthBuffer:
    """Stores the maximum key of the samples at each pixel.

    A key is an int64 whose high bits increase towards the camera and whose low bits identify the
    sample, so the depth test is a single maximum. A key of 0 marks an empty pixel.
    """

    def __init__(self, size_wh: tuple[int, int]) -> None:
        self._width, self._height = size_wh
        # Samples outside the image are clipped to a border that is one pixel wide.
        self._keys = np.zeros((self._height + 2) * (self._width + 2), np.int64)

    def add_samples(self, x: np.ndarray, y: np.ndarray, keys: np.ndarray) -> None:
        """Depth-test samples with ``keys`` at ``x`` and ``y``, in pixels from the image centre."""
        columns = (x + (self._width / 2 + 1)).clip(0, self._width + 1).astype(np.int64)
        rows = (y + (self._height / 2 + 1)).clip(0, self._height + 1).astype(np.int64)
        np.maximum.at(self._keys, (rows * (self._width + 2) + columns).ravel(), keys.ravel())

    @property
    def keys(self) -> np.ndarray:
        """The key of the nearest sample at each pixel (height x width)."""
        return self._keys.reshape(self._height + 2, self._width + 2)[1:-1, 1:-1]
