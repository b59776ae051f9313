"""Implements photometric augmentation, which leaves the labels unchanged."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.random import Generator

from grid_perception.core.arrays import Pixels

# Covers monochrome cameras and night mode, in which dark hair is otherwise detected as a helmet.
_MONOCHROME_PROBABILITY = 0.2
_BGR_TO_YIQ = np.array([[0.114, 0.587, 0.299], [-0.321, -0.275, 0.596], [0.311, -0.523, 0.212]])
_YIQ_TO_BGR = np.linalg.inv(_BGR_TO_YIQ)


def augment_photometry(pixels: Pixels, rng: Generator, hue_shift_deg: float) -> Pixels:
    """Return BGR `pixels` with random hue (within ±`hue_shift_deg`), saturation, gamma, blur and noise."""
    hue_rad = math.radians(rng.uniform(-hue_shift_deg, hue_shift_deg))
    saturation = 0.0 if rng.random() < _MONOCHROME_PROBABILITY else rng.uniform(0.5, 1.4)
    cos, sin = saturation * math.cos(hue_rad), saturation * math.sin(hue_rad)
    colour_matrix = _YIQ_TO_BGR @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _BGR_TO_YIQ
    gamma_curve = np.linspace(0, 1, 256) ** math.exp(rng.uniform(-0.35, 0.35))
    lookup_table = 255 * gamma_curve * rng.uniform(0.65, 1.25) + rng.uniform(-15, 25)
    augmented = cv2.LUT(cv2.transform(pixels, colour_matrix), lookup_table.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.12:
        augmented = cv2.GaussianBlur(augmented, (5, 5), rng.uniform(0.5, 1.3))
    if rng.random() < 0.12:
        noise = rng.integers(0, rng.integers(4, 24), augmented.shape, np.uint8)
        augmented = cv2.add(augmented, noise)
    return augmented  # type: ignore[return-value]
