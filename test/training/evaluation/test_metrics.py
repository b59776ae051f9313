"""Tests AP50, precision, recall and threshold selection."""

from pathlib import Path

import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.evaluation.metrics import ClassResult, evaluate_detections, select_threshold

FIRST_BOX, SECOND_BOX = (0, 0, 10, 10), (20, 0, 30, 10)
CROWD_BOX, BACKGROUND_BOX = (50, 0, 90, 40), (0, 50, 10, 60)
PHOTO = LabelledPhoto(
    Path(), (99, 99), (Label("a", FIRST_BOX), Label("a", SECOND_BOX), Label("a", CROWD_BOX, ignore=True))
)


@pytest.mark.parametrize(
    ("ranked_boxes", "ap50", "precision", "recall"),
    [
        ([], 0, 0, 0),
        ([FIRST_BOX, SECOND_BOX], 1, 1, 1),
        ([FIRST_BOX], 51 / 101, 1, 0.5),
        ([(60, 10, 70, 20), FIRST_BOX, SECOND_BOX], 1, 1, 1),
        ([BACKGROUND_BOX, FIRST_BOX, SECOND_BOX], 2 / 3, 2 / 3, 1),
        ([FIRST_BOX, FIRST_BOX, SECOND_BOX], (51 + 50 * 2 / 3) / 101, 2 / 3, 1),
    ],
)
def test_evaluation_computes_ap50_precision_and_recall(ranked_boxes, ap50, precision, recall):
    xyxy = np.array(ranked_boxes, np.float32).reshape(-1, 4)
    scores = np.linspace(0.9, 0.6, len(xyxy), dtype=np.float32)
    detections = Detections(("a",), xyxy, scores, np.zeros(len(xyxy), int))
    result = evaluate_detections([PHOTO], [detections], ["a"])["a"]
    assert (result.instance_count, result.ap50) == pytest.approx((2, ap50))
    assert result.compute_precision_recall(0.5) == pytest.approx((precision, recall))


def test_threshold_is_midway_between_true_and_false_positive_scores():
    scores = np.array([0.6] * 20 + [0.3] * 20, np.float32)
    result = ClassResult(20, 1.0, scores, scores > 0.5, None, None)
    assert select_threshold([result]) == pytest.approx(0.45, abs=0.011)


def test_threshold_falls_back_with_too_few_instances():
    results = [ClassResult(3, 1.0, np.float32([0.9] * 3), np.ones(3, bool), None, None)]
    assert select_threshold(results) == 0.4
    assert select_threshold(results, previous_threshold=0.53) == 0.53
