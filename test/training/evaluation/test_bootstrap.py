"""Tests the bootstrap confidence interval of mAP50."""

from pathlib import Path

import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.evaluation.bootstrap import (
    bootstrap_map50,
    compute_confidence_interval,
    compute_weighted_ap50,
)
from grid_perception.training.evaluation.metrics import evaluate_detections

PHOTO = LabelledPhoto(Path("a.jpg"), (99, 99), (Label("a", (0, 0, 9, 9)),))


def make_detection(score, is_true_positive=True):
    xyxy = np.float32([[0, 0, 9, 9]]) + (0 if is_true_positive else 50)
    return Detections(("a",), xyxy, np.float32([score]), np.array([0]))


def test_weighted_ap50_equals_coco_ap50_on_repeated_photos():
    rng = np.random.default_rng(0)
    detections = [make_detection(rng.random(), rng.random() < 0.6) for _ in range(30)]
    photo_weights = rng.integers(0, 4, 30)
    repeated = [detection for detection, count in zip(detections, photo_weights) for _ in range(count)]
    expected = evaluate_detections([PHOTO] * len(repeated), repeated, ["a"])["a"].ap50
    result = evaluate_detections([PHOTO] * 30, detections, ["a"])["a"]
    assert compute_weighted_ap50(result, photo_weights) == pytest.approx(expected)


def test_confidence_interval_matches_binomial_interval_at_half_recall():
    results = evaluate_detections([PHOTO] * 100, [make_detection(0.9), Detections(("a",))] * 50, ["a"])
    interval = compute_confidence_interval(bootstrap_map50(results.values()))
    assert interval == pytest.approx((0.402, 0.598), abs=0.02)
