"""Computes precision and recall of line defects, whose labelled extents vary too much for an IoU test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask
from grid_perception.core.detections import Detections
from grid_perception.core.taxonomy import DEFECT_CLASSES_BY_KIND
from grid_perception.training.data.dataset import LabelledPhoto, stack_label_boxes
from grid_perception.training.evaluation.metrics import MIN_INSTANCES_FOR_THRESHOLD, select_plateau_threshold

CANDIDATE_THRESHOLDS = np.arange(0.05, 0.71, 0.01)  # Defects score low, since their extents are ambiguous.
_MIN_IOS = 0.5
_MAX_AREA_RATIO = 10
# Precision outweighs recall, since a flight has far more intact equipment than a dataset of defects.
_F_SCORE_BETA = 0.5


@dataclass(frozen=True)
class DefectResult:
    """Counts the labels and detections of one alarm kind."""

    instance_count: int = 0
    found_instance_count: int = 0
    true_positive_count: int = 0
    false_positive_count: int = 0

    def __add__(self, other: DefectResult) -> DefectResult:
        return DefectResult(*(count + vars(other)[name] for name, count in vars(self).items()))

    @property
    def precision(self) -> float:
        """Return the fraction of detections that match a label, or 0 if there is no detection."""
        return self.true_positive_count / max(self.true_positive_count + self.false_positive_count, 1)

    @property
    def recall(self) -> float:
        """Return the fraction of labels that a detection matches, or 0 if there is no label."""
        return self.found_instance_count / max(self.instance_count, 1)

    @property
    def f_score(self) -> float:
        """Return the F0.5 score, a harmonic mean of precision and recall that favours precision."""
        weight = _F_SCORE_BETA**2
        return (1 + weight) * self.precision * self.recall / max(weight * self.precision + self.recall, 1e-9)


def group_defect_classes(class_names: Sequence[str]) -> dict[str, list[str]]:
    """Return the defect classes among `class_names`, by the alarm kind that they raise."""
    groups = {
        kind: [name for name in names if name in class_names]
        for kind, names in DEFECT_CLASSES_BY_KIND.items()
    }
    return {kind: names for kind, names in groups.items() if names}


def evaluate_defects(
    photos: Sequence[LabelledPhoto],
    detections_by_photo: Sequence[Detections],
    thresholds: Mapping[str, float],
) -> DefectResult:
    """Match detections to labels, treating several classes as one.

    A detection matches a label if their intersection exceeds half of the smaller box, and its area is
    under ten times the label's. A detection that matches only an ignore region is not counted.

    Args:
        photos: The labelled photos.
        detections_by_photo: The detections of each photo.
        thresholds: The score threshold of each class to merge. Other classes are left out.
    """
    result = DefectResult()
    for photo, detections in zip(photos, detections_by_photo):
        min_scores = np.array([thresholds.get(name, np.inf) for name in detections.class_names])
        xyxy = detections.xyxy[detections.scores >= min_scores[detections.class_ids]]
        labels = photo.select_trainable_labels(list(thresholds))
        ignored = [label for label in photo.labels if label.ignore]
        is_match = _match_boxes(xyxy, stack_label_boxes(labels))
        is_true_positive = is_match.any(axis=1)
        is_ignored = _match_boxes(xyxy, stack_label_boxes(ignored)).any(axis=1)
        result += DefectResult(
            instance_count=len(labels),
            found_instance_count=int(is_match.any(axis=0).sum()),
            true_positive_count=int(is_true_positive.sum()),
            false_positive_count=int((~is_true_positive & ~is_ignored).sum()),
        )
    return result


def select_defect_threshold(
    photos: Sequence[LabelledPhoto], detections_by_photo: Sequence[Detections], class_names: Sequence[str]
) -> float | None:
    """Return the one threshold for `class_names` that maximises F0.5, or None with under 10 instances."""
    results = [
        evaluate_defects(photos, detections_by_photo, dict.fromkeys(class_names, float(threshold)))
        for threshold in CANDIDATE_THRESHOLDS
    ]
    if results[0].instance_count < MIN_INSTANCES_FOR_THRESHOLD:
        return None
    return select_plateau_threshold(CANDIDATE_THRESHOLDS, np.array([result.f_score for result in results]))


def _match_boxes(detected_xyxy: Floats, label_xyxy: Floats) -> Mask:
    max_areas = _MAX_AREA_RATIO * boxes.compute_areas(label_xyxy)
    is_small_enough = boxes.compute_areas(detected_xyxy)[:, None] < max_areas
    return np.asarray((boxes.compute_ios(detected_xyxy, label_xyxy) > _MIN_IOS) & is_small_enough)
