"""Non-maximum suppression, and merging of box fragments from overlapping tiles."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices
from grid_perception.core.detections import Detections


def suppress_non_maxima(
    xyxy: Floats, scores: Floats, group_ids: Indices, max_overlap: float, overlap_metric: str = "iou"
) -> Indices:
    """Apply non-maximum suppression within each group.

    Args:
        xyxy: N x 4 boxes.
        scores: N scores.
        group_ids: N integers. Only boxes of the same group suppress each other.
        max_overlap: A box that overlaps a higher-scoring box by more than this is removed.
        overlap_metric: "iou"; "diou", which keeps neighbours with distant centres;
            or "ios", which also removes a box inside another.

    Returns:
        The indices of the kept boxes, by descending score.
    """
    if overlap_metric == "iou":
        xywh = np.hstack([xyxy[:, :2], boxes.compute_sizes_wh(xyxy)])
        indices = cv2.dnn.NMSBoxesBatched(xywh, scores, group_ids.astype(np.int32), 0.0, max_overlap)  # type: ignore[arg-type]
        return np.asarray(indices, np.intp)
    compute_overlap = {"diou": boxes.compute_diou, "ios": boxes.compute_ios}[overlap_metric]
    kept_indices = []
    remaining_indices = np.argsort(-scores, kind="stable")
    while len(remaining_indices):
        best_index, remaining_indices = remaining_indices[0], remaining_indices[1:]
        kept_indices.append(best_index)
        is_other_group = group_ids[remaining_indices] != group_ids[best_index]
        overlaps = compute_overlap(xyxy[best_index, None], xyxy[remaining_indices])[0]
        remaining_indices = remaining_indices[is_other_group | (overlaps <= max_overlap)]
    return np.array(kept_indices, np.intp)


def merge_fragments(detections: Detections, min_ios: float = 0.7, across_classes: bool = False) -> Detections:
    """Merge the partial boxes that overlapping tiles give for one object.

    The highest-scoring box is extended to enclose each box that it overlaps, repeatedly, so that
    an object that spans three tiles also gives a single box.

    Args:
        detections: The boxes of all tiles, in source pixels.
        min_ios: The intersection over the smaller area from which two boxes are merged.
        across_classes: Whether to merge boxes of different classes.

    Returns:
        The merged boxes by descending score, each with the score and class of its best fragment.
    """
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    merged_xyxy = detections.xyxy.copy()
    is_unassigned = np.ones(len(detections), bool)
    kept_indices = []
    for index in range(len(detections)):
        if not is_unassigned[index]:
            continue
        kept_indices.append(index)
        is_unassigned[index] = False
        is_compatible = across_classes | (detections.class_ids == detections.class_ids[index])
        while True:
            is_overlapping = boxes.compute_ios(merged_xyxy[index, None], merged_xyxy)[0] >= min_ios
            is_fragment = is_unassigned & is_compatible & is_overlapping
            if not is_fragment.any():
                break
            fragments = np.vstack([merged_xyxy[index], merged_xyxy[is_fragment]])
            merged_xyxy[index, :2] = fragments[:, :2].min(axis=0)
            merged_xyxy[index, 2:] = fragments[:, 2:].max(axis=0)
            is_unassigned &= ~is_fragment
    return replace(detections, xyxy=merged_xyxy)[np.array(kept_indices, np.intp)]
