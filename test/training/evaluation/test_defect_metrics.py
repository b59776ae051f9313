"""Tests the matching rule for line defects."""

from pathlib import Path

import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.evaluation.defect_metrics import evaluate_defects, group_defect_classes

CLASS_NAMES = ("insulator_broken", "insulator_crack", "bird_nest")
THRESHOLDS = {"insulator_broken": 0.3, "insulator_crack": 0.5}
LABELS = (
    Label("insulator_broken", (10, 10, 20, 20)),
    Label("insulator_crack", (100, 10, 110, 20)),
    Label("insulator_broken", (200, 0, 240, 40), ignore=True),
)


@pytest.mark.parametrize(
    ("rows", "expected_precision", "expected_recall"),
    [
        pytest.param([], 0, 0, id="no detection"),
        pytest.param([(10, 10, 20, 20, 0.9, 1)], 1, 0.5, id="another class of the same alarm"),
        pytest.param([(10, 10, 20, 20, 0.9, 2)], 0, 0, id="a class of another alarm"),
        pytest.param([(10, 10, 20, 20, 0.4, 1)], 0, 0, id="under its own threshold"),
        pytest.param([(12, 12, 14, 14, 0.9, 0)], 1, 0.5, id="inside the label"),
        pytest.param([(0, 0, 30, 30, 0.9, 0)], 1, 0.5, id="nine times the area"),
        pytest.param([(0, 0, 25, 40, 0.9, 0)], 0, 0, id="ten times the area"),
        pytest.param([(15, 10, 25, 20, 0.9, 0)], 0, 0, id="exactly half overlapping"),
        pytest.param([(10, 10, 20, 20, 0.9, 0), (210, 10, 220, 20, 0.9, 0)], 1, 0.5, id="ignore region"),
        pytest.param([(10, 10, 20, 20, 0.9, 0), (50, 50, 60, 60, 0.9, 0)], 0.5, 0.5, id="false positive"),
    ],
)
def test_evaluate_defects_applies_the_matching_rule(rows, expected_precision, expected_recall):
    table = np.array(rows, np.float32).reshape(-1, 6)
    detections = Detections(CLASS_NAMES, table[:, :4], table[:, 4], table[:, 5].astype(int))
    result = evaluate_defects([LabelledPhoto(Path(), (300, 100), LABELS)], [detections], THRESHOLDS)
    assert (result.precision, result.recall) == (expected_precision, expected_recall)


def test_group_defect_classes_omits_other_classes_and_empty_kinds():
    assert group_defect_classes(["damper", *CLASS_NAMES]) == {
        "insulator_defect": ["insulator_broken", "insulator_crack"],
        "line_obstruction": ["bird_nest"],
    }
