"""Random sampling functions for choices, scalars and smooth noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import cv2
import numpy as np

T = TypeVar("T")


def choose_weighted(rng: np.random.Generator, weights: Mapping[T, float]) -> T:
    """Return a random key of ``weights``, with a probability proportional to its value."""
    cumulative_weights = np.cumsum(list(weights.values()))
    index = int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))
    return list(weights)[index]


def generate_smooth_noise(
    rng: np.random.Generator, size_wh: tuple[int, int], cell_count: int = 4
) -> np.ndarray:
    """Generate value noise by bicubic upsampling of a grid of Gaussian samples.

    Args:
        rng: The random number generator.
        size_wh: The output size in pixels.
        cell_count: The number of grid cells along each side.

    Returns:
        A float32 array (height x width) with a mean of 0 and a standard deviation of about 1.
    """
    grid = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(grid, size_wh, interpolation=cv2.INTER_CUBIC)


def keep_with_probability(rng: np.random.Generator, value: float, probability: float) -> float:
    """Return ``value`` with the given ``probability``, and 0 otherwise."""
    return value if rng.random() < probability else 0.0


def sample_log_uniform(rng: np.random.Generator, minimum: float, maximum: float) -> float:
    """Return a value between ``minimum`` and ``maximum`` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(minimum), np.log(maximum))))
