"""Prior (anchor) boxes: tiling them over feature maps, and fitting their shapes to a dataset."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from grid_perception.core.arrays import Floats

MAX_SIDE_RATIO = 4.0  # a YOLO anchor matches boxes whose width and height are within this factor of its own
_MIN_ANCHOR_RECALL = 0.98
_MUTATION_COUNT = 1000
_MAX_CLUSTER_COUNT = 6
_ELBOW_FRACTION = 0.05  # an additional cluster must remove this fraction of the single-cluster error


def tile_priors(sizes_wh: Tensor, features: Tensor, stride: float) -> Tensor:
    """Return one prior of each size at each cell of a feature map.

    Args:
        sizes_wh: Sizes x 2, in input pixels.
        features: Batch x channels x height x width. Only its shape and device are used.
        stride: Input pixels per cell.

    Returns:
        (height * width * sizes) x 4: centre x, centre y, width and height.
    """
    ys, xs = (
        (torch.arange(cell_count, device=features.device).float() + 0.5) * stride
        for cell_count in features.shape[2:]
    )
    columns = torch.broadcast_tensors(xs[None, :, None], ys[:, None, None], sizes_wh[:, 0], sizes_wh[:, 1])  # type: ignore[no-untyped-call]
    return torch.stack(columns, dim=3).reshape(-1, 4)


def flatten_predictions(output: Tensor, values_per_prior: int) -> Tensor:
    """Reshape a head's output to batch x priors x `values_per_prior`, in the order of `tile_priors`.

    The result is float32, which box decoding needs.
    """
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, values_per_prior).float()


def compute_prior_sizes(size: float, aspect_ratios: Sequence[float]) -> list[tuple[float, float]]:
    """Return a (width, height) with area `size` squared for each aspect ratio (width / height)."""
    return [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in aspect_ratios]


def cluster_aspect_ratios(sizes_wh: Floats) -> tuple[float, ...]:
    """Return the sorted k-means centres of the aspect ratios of `sizes_wh` (N x 2), by the elbow method."""
    log_ratios = np.log(sizes_wh[:, :1] / sizes_wh[:, 1:])  # so that 1:2 and 2:1 are equidistant from 1:1
    centres, error = _run_k_means(log_ratios, 1)
    min_improvement = _ELBOW_FRACTION * error
    for cluster_count in range(2, min(_MAX_CLUSTER_COUNT, len(log_ratios)) + 1):
        next_centres, next_error = _run_k_means(log_ratios, cluster_count)
        if error - next_error <= min_improvement:
            break
        centres, error = next_centres, next_error
    return tuple(sorted(np.exp(centres[:, 0]).tolist()))


def compute_best_possible_recall(anchors_wh: Floats, sizes_wh: Floats) -> float:
    """Return the fraction of `sizes_wh` that is within MAX_SIDE_RATIO of at least one anchor."""
    return float((_compute_best_side_ratios(anchors_wh, sizes_wh) > 1 / MAX_SIDE_RATIO).mean())


def fit_anchors(anchors_wh: Floats, sizes_wh: Floats) -> Floats:
    """Fit anchors to the training boxes, as YOLOv5's AutoAnchor does.

    Args:
        anchors_wh: The default anchors, anchors x 2, in input pixels.
        sizes_wh: The training boxes, N x 2, in input pixels.

    Returns:
        `anchors_wh` if its best possible recall is at least 0.98. Otherwise k-means centres, refined
        by `evolve_anchors` and sorted by area.
    """
    if compute_best_possible_recall(anchors_wh, sizes_wh) >= _MIN_ANCHOR_RECALL:
        return anchors_wh
    scale_wh = sizes_wh.std(axis=0) + 1
    # k-means needs at least one point per cluster.
    points_wh = np.resize(sizes_wh, (max(len(sizes_wh), len(anchors_wh)), 2))
    centres, _ = _run_k_means(points_wh / scale_wh, len(anchors_wh))
    evolved_wh = evolve_anchors(centres * scale_wh, sizes_wh)
    return evolved_wh[np.argsort(evolved_wh.prod(axis=1))]


def evolve_anchors(anchors_wh: Floats, sizes_wh: Floats) -> Floats:
    """Refine `anchors_wh` by hill climbing on `compute_anchor_fitness`, with seeded log-normal mutations."""
    rng = np.random.default_rng(0)
    best_fitness = compute_anchor_fitness(anchors_wh, sizes_wh)
    for _ in range(_MUTATION_COUNT):
        log_scales = rng.normal(0, 0.1 * rng.random(), anchors_wh.shape)
        candidate_wh = anchors_wh * np.exp(log_scales).astype(np.float32)
        fitness = compute_anchor_fitness(candidate_wh, sizes_wh)
        if fitness > best_fitness:
            anchors_wh, best_fitness = candidate_wh, fitness
    return anchors_wh


def compute_anchor_fitness(anchors_wh: Floats, sizes_wh: Floats) -> float:
    """Return the mean side ratio of each box to its best anchor, in [0, 1]. Unmatched boxes count as 0."""
    ratios = _compute_best_side_ratios(anchors_wh, sizes_wh)
    return float((ratios * (ratios > 1 / MAX_SIDE_RATIO)).mean())


def _compute_best_side_ratios(anchors_wh: Floats, sizes_wh: Floats) -> Floats:
    """Return, per box, the worse of the width and height ratios to its best anchor; 1 is an exact match."""
    width_errors, height_errors = (
        np.abs(np.log(anchors_wh[:, axis, None]) - np.log(sizes_wh[:, axis])) for axis in (0, 1)
    )
    ratios: Floats = np.exp(-np.maximum(width_errors, height_errors).min(axis=0))
    return ratios


def _run_k_means(points: Floats, cluster_count: int) -> tuple[Floats, float]:
    """Return the cluster centres and the sum of squared errors."""
    cv2.setRNGSeed(0)  # A resumed run must build the same network.
    criteria = (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 100, 1e-4)
    error, _, centres = cv2.kmeans(  # type: ignore[call-overload]
        points.astype(np.float32), cluster_count, None, criteria, 10, cv2.KMEANS_PP_CENTERS
    )
    return np.asarray(centres, np.float32), error
