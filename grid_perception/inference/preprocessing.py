"""The image preprocessing steps that a manifest can specify, shared by training and inference."""

from __future__ import annotations

from typing import Callable, Sequence

import cv2
import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.inference.manifest import Preprocessing


def apply_guided_filter(pixels: Pixels, radius: int = 2, noise_sigma: float = 10.0) -> Pixels:
    """Apply an edge-preserving guided filter, with each channel as its own guide.

    Args:
        pixels: A BGR image.
        radius: The window radius in pixels.
        noise_sigma: Windows whose standard deviation is below this many grey levels are smoothed.
    """

    def compute_local_mean(values: Floats) -> Floats:
        return cv2.blur(values, (2 * radius + 1, 2 * radius + 1))  # type: ignore[return-value]

    values = pixels.astype(np.float32)
    mean = compute_local_mean(values)
    variance = compute_local_mean(values * values) - mean * mean
    gain = variance / (variance + noise_sigma**2)
    filtered = compute_local_mean(gain) * values + compute_local_mean(mean - gain * mean)
    return cv2.convertScaleAbs(filtered)  # type: ignore[return-value]


def equalise_histogram(pixels: Pixels) -> Pixels:
    """Equalise the luma histogram of a BGR image. Equalising each channel would change the colours."""
    luma, *chroma = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_BGR2YCrCb))
    equalised = cv2.merge([cv2.equalizeHist(luma), *chroma])
    return cv2.cvtColor(equalised, cv2.COLOR_YCrCb2BGR)  # type: ignore[return-value]


_FUNCTION_BY_STEP: dict[Preprocessing, Callable[[Pixels], Pixels]] = {
    "guided_filter": apply_guided_filter,
    "equalise": equalise_histogram,
}


def preprocess_batch(batch: Pixels, steps: Sequence[Preprocessing]) -> Pixels:
    """Apply `steps` in order to each image of a batch x height x width x 3 BGR array."""
    for step in steps:
        batch = np.stack([_FUNCTION_BY_STEP[step](pixels) for pixels in batch])
    return batch
