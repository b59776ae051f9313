"""Estimates the sampling uncertainty of mAP50 by bootstrap resampling of the photos."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from grid_perception.core.arrays import Indices
from grid_perception.training.evaluation.metrics import ClassResult

_RECALL_LEVELS = np.linspace(0, 1, 101)  # as in COCO


def bootstrap_map50(results: Iterable[ClassResult], resample_count: int = 1000) -> NDArray[np.float64]:
    """Return the mAP50 of `resample_count` resamples of the photos, drawn with replacement.

    The resamples depend only on the number of photos, so the values of two models form paired samples.
    """
    nonempty_results = [result for result in results if result.instance_count]
    photo_count = len(nonempty_results[0].instance_counts_by_photo)
    rng = np.random.default_rng(0)
    resamples = rng.multinomial(photo_count, [1 / photo_count] * photo_count, resample_count)
    ap50_values = [
        [compute_weighted_ap50(result, photo_weights) for result in nonempty_results]
        for photo_weights in resamples
    ]
    means: NDArray[np.float64] = np.ma.masked_invalid(ap50_values).mean(axis=1).compressed()
    return means


def compute_confidence_interval(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of `values`."""
    lower, upper = np.percentile(values, [2.5, 97.5])
    return float(lower), float(upper)


def compute_weighted_ap50(result: ClassResult, photo_weights: Indices) -> float:
    """Return the AP50 with photo i repeated `photo_weights[i]` times, or NaN if no instance remains."""
    instance_count = result.instance_counts_by_photo @ photo_weights
    if not instance_count:
        return float("nan")
    detection_weights = photo_weights[result.photo_indices]
    true_positive_counts = np.cumsum(detection_weights * result.is_true_positive)
    precisions = np.append(true_positive_counts / np.maximum(np.cumsum(detection_weights), 1), 0)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    recalls = true_positive_counts / instance_count
    return float(interpolated_precisions[np.searchsorted(recalls, _RECALL_LEVELS)].mean())
