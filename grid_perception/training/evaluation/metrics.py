"""Computes AP50, precision, recall and score thresholds from COCO matching at IoU 0.5."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from grid_perception.core.arrays import Floats, Indices, Mask
from grid_perception.core.detections import Detections
from grid_perception.training.data.dataset import LabelledPhoto

MIN_EVALUATION_SCORE = 0.01  # a precision-recall curve needs the low-confidence detections too
_CANDIDATE_THRESHOLDS = np.arange(0.2, 0.71, 0.01)
_FALLBACK_THRESHOLD = 0.4
MIN_INSTANCES_FOR_THRESHOLD = 10


@dataclass(frozen=True, eq=False)
class ClassResult:
    """Holds the matched detections and the AP50 of one class."""

    instance_count: int
    ap50: float  # NaN if `instance_count` is 0
    scores: Floats  # per detection, in descending order
    is_true_positive: Mask  # per detection
    photo_indices: Indices  # per detection
    instance_counts_by_photo: Indices

    def compute_precision_recall(self, threshold: float) -> tuple[float, float]:
        """Return the precision and recall of the detections that score at least `threshold`."""
        is_true_positive = self.is_true_positive[self.scores >= threshold]
        true_positive_count = is_true_positive.sum()
        precision = true_positive_count / max(len(is_true_positive), 1)
        recall = true_positive_count / max(self.instance_count, 1)
        return float(precision), float(recall)


def evaluate_detections(
    photos: Sequence[LabelledPhoto], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, ClassResult]:
    """Return the result for each of `classes`. `detections` has one entry per photo."""
    return {name: _evaluate_class(photos, detections, name) for name in classes}


def select_threshold(results: Sequence[ClassResult], previous_threshold: float | None = None) -> float:
    """Return the score threshold that maximises the F1 score of one class.

    Args:
        results: The results of the class on one or more datasets.
        previous_threshold: The value to return if there are fewer than 10 instances; None means 0.4.
    """
    instance_count = sum(result.instance_count for result in results)
    if instance_count < MIN_INSTANCES_FOR_THRESHOLD:
        return previous_threshold or _FALLBACK_THRESHOLD
    is_accepted = np.concatenate([result.scores for result in results]) >= _CANDIDATE_THRESHOLDS[:, None]
    is_true_positive = is_accepted & np.concatenate([result.is_true_positive for result in results])
    f1 = 2 * is_true_positive.sum(axis=1) / (is_accepted.sum(axis=1) + instance_count)
    return select_plateau_threshold(_CANDIDATE_THRESHOLDS, f1)


def select_plateau_threshold(thresholds: np.ndarray, f_scores: np.ndarray) -> float:
    """Return the median of the `thresholds` with near-optimal `f_scores`, as the exact maximum is noisy."""
    return round(float(np.median(thresholds[f_scores >= f_scores.max() - 0.01])), 2)


def _evaluate_class(
    photos: Sequence[LabelledPhoto], detections_by_photo: Sequence[Detections], class_name: str
) -> ClassResult:
    annotations = [
        _build_annotation(index, label.xyxy, iscrowd=label.ignore)
        for index, photo in enumerate(photos)
        for label in photo.labels
        if label.name == class_name
    ]
    predictions = [
        _build_annotation(index, xyxy, score=score)
        for index, detections in enumerate(detections_by_photo)
        for xyxy, score, name in zip(detections.xyxy.tolist(), detections.scores.tolist(), detections.names)
        if name == class_name
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _build_coco_index(annotations, len(photos)), _build_coco_index(predictions, len(photos)), "bbox"
        )
        evaluation.params.iouThrs = np.array([0.5])
        evaluation.params.areaRng = [[0, np.inf]]
        evaluation.params.maxDets = [300]
        evaluation.evaluate()
        evaluation.accumulate()
    matches = [
        (score, matched_id > 0, photo_result["image_id"])
        for photo_result in filter(None, evaluation.evalImgs)
        for score, matched_id, is_ignored in zip(
            photo_result["dtScores"], photo_result["dtMatches"][0], photo_result["dtIgnore"][0]
        )
        if not is_ignored
    ]
    sorted_matches = np.array(sorted(matches, key=lambda match: -match[0]), np.float32).reshape(-1, 3)
    instance_photo_indices = np.array(
        [annotation["image_id"] for annotation in annotations if not annotation["iscrowd"]], np.intp
    )
    instance_count = len(instance_photo_indices)
    return ClassResult(
        instance_count=instance_count,
        ap50=float(evaluation.eval["precision"].mean()) if instance_count else float("nan"),
        scores=sorted_matches[:, 0],
        is_true_positive=sorted_matches[:, 1] > 0,
        photo_indices=sorted_matches[:, 2].astype(np.intp),
        instance_counts_by_photo=np.bincount(instance_photo_indices, minlength=len(photos)),
    )


def _build_annotation(photo_index: int, xyxy: Sequence[float], **extra_fields: Any) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {
        "image_id": photo_index,
        "category_id": 1,
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "area": (x2 - x1) * (y2 - y1),
        **extra_fields,
    }


def _build_coco_index(annotations: list[dict[str, Any]], photo_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(photo_count)],
        "categories": [{"id": 1}],
        "annotations": [
            {**annotation, "id": annotation_id}
            for annotation_id, annotation in enumerate(annotations, start=1)
        ],
    }
    coco.createIndex()
    return coco
