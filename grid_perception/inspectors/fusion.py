"""Scale-aware weighted box fusion of several inference passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats
from grid_perception.core.detections import Detections
from grid_perception.core.nms import suppress_non_maxima

MIN_CANDIDATE_SCORE = 0.03  # of a pass's detections; a lower score adds little to a fused one
_OPTIMAL_OBJECT_SIZE_PX = 60  # the box length at which the detector is most accurate
_FUSION_IOU = 0.4


def fuse_detections(
    pass_detections: Sequence[Detections], scales: Sequence[float], last_pass_rois: Floats | None = None
) -> Detections:
    """Merge the detections of several inference passes by scale-aware weighted box fusion.

    The weight of a pass rises as it scales an object closer to `_OPTIMAL_OBJECT_SIZE_PX`. A small object
    therefore needs no support from a low-resolution pass, and a magnified fragment of a long one scores low.

    Args:
        pass_detections: The detections of each pass, in source pixels.
        scales: The input pixels per source pixel of each pass.
        last_pass_rois: N x 4 regions, outside which the last pass has zero weight. None for the whole image.

    Returns:
        One detection per cluster. Its score is the weighted root mean square over the passes, so that
        the single-pass thresholds still apply.
    """
    candidates = Detections.concatenate(list(pass_detections))
    if not len(candidates):
        return candidates
    pass_count = len(pass_detections)
    pass_indices = np.repeat(np.arange(pass_count), [len(detections) for detections in pass_detections])
    lengths_px = np.outer(boxes.compute_sizes_wh(candidates.xyxy).max(axis=1).clip(1), scales)
    pass_weights = np.exp(-0.5 * np.log(lengths_px / _OPTIMAL_OBJECT_SIZE_PX) ** 2)
    if last_pass_rois is not None:
        pass_weights[:, -1] *= boxes.compute_containment(candidates.xyxy, last_pass_rois).any(axis=1)
    pass_weights /= pass_weights.sum(axis=1, keepdims=True)
    weights = (pass_weights[np.arange(len(candidates)), pass_indices] * candidates.scores).astype(np.float32)

    cluster_heads = suppress_non_maxima(candidates.xyxy, weights, candidates.class_ids, _FUSION_IOU)
    is_match = boxes.compute_iou(candidates.xyxy, candidates.xyxy[cluster_heads]) >= _FUSION_IOU
    is_match &= candidates.class_ids[:, None] == candidates.class_ids[cluster_heads]
    is_match[cluster_heads] = np.eye(len(cluster_heads), dtype=bool)
    # Each box joins only the highest-weighted cluster that it matches.
    membership = is_match & (is_match.cumsum(axis=1) == 1)
    pass_scores = np.zeros((pass_count, len(cluster_heads)), np.float32)
    np.maximum.at(pass_scores, pass_indices, membership * candidates.scores[:, None])
    box_weights = membership * (weights * candidates.scores)[:, None]
    return replace(
        candidates[cluster_heads],
        xyxy=(box_weights / box_weights.sum(axis=0)).T @ candidates.xyxy,
        scores=np.sqrt((pass_weights[cluster_heads] * pass_scores.T**2).sum(axis=1)).astype(np.float32),
    )
