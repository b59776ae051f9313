"""Estimation of the image translation between two video frames, by phase correlation."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats
from grid_perception.core.frame import Frame

_MIN_PEAK_RESPONSE = 0.2  # 1 for identical images
_MIN_SHIFT_SAMPLES = 0.15  # A smaller shift is indistinguishable from sensor noise.
_MASK_PADDING = np.array([-2, -2, 3, 3], np.float32)  # in samples; it covers the filter's kernel


def extract_background(frame: Frame, foreground_xyxy: Floats) -> Floats:
    """Return the windowed, high-pass filtered `grey_sample` of `frame`, with zeros in `foreground_xyxy`."""
    sample = frame.grey_sample
    sample_wh = sample.shape[1], sample.shape[0]
    background: Floats = cv2.subtract(sample, cv2.blur(sample, (5, 5)), dtype=cv2.CV_32F)  # type: ignore[assignment]
    background *= _create_window(sample_wh)
    if len(foreground_xyxy):
        sample_xyxy = boxes.rescale_boxes(foreground_xyxy, frame.size_wh, sample_wh)
        for x1, y1, x2, y2 in np.maximum(sample_xyxy + _MASK_PADDING, 0).astype(int).tolist():
            background[y1:y2, x1:x2] = 0
    return background


def estimate_image_shift(previous_background: Floats, current_background: Floats) -> Floats | None:
    """Return the x and y translation between two results of `extract_background`.

    Returns:
        The translation as fractions of the image size, or None if the images do not correlate.
    """
    shift, response = cv2.phaseCorrelate(previous_background, current_background)
    if not response >= _MIN_PEAK_RESPONSE:
        return None
    if max(map(abs, shift)) < _MIN_SHIFT_SAMPLES:
        return np.zeros(2, np.float32)
    return np.divide(shift, current_background.shape[::-1], dtype=np.float32)


@lru_cache(maxsize=1)
def _create_window(size_wh: tuple[int, ...]) -> Any:
    """Return a window that suppresses the image borders, which would correlate at zero shift."""
    return cv2.createHanningWindow(size_wh, cv2.CV_32F)
