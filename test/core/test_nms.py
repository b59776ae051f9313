import numpy as np
import pytest

from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.nms import merge_fragments, suppress_non_maxima
from grid_perception.core.tiling import compute_tile_origins


def make_detections(*xyxy, class_ids=None):
    scores = np.linspace(0.9, 0.5, len(xyxy), dtype=np.float32)
    class_ids = np.array(class_ids or [0] * len(xyxy), np.intp)
    return Detections(("a", "b"), np.array(xyxy, np.float32).reshape(-1, 4), scores, class_ids)


@pytest.mark.parametrize(
    ("detections", "expected_indices"),
    [
        (make_detections(), []),
        (make_detections((0, 0, 10, 10), (1, 0, 11, 10)), [0]),
        (make_detections((0, 0, 10, 10), (6, 0, 16, 10)), [0, 1]),
        (make_detections((0, 0, 10, 10), (1, 0, 11, 10), class_ids=[0, 1]), [0, 1]),
    ],
)
def test_nms_removes_overlapping_boxes_of_same_group(detections, expected_indices):
    assert (
        suppress_non_maxima(detections.xyxy, detections.scores, detections.class_ids, 0.5).tolist()
        == expected_indices
    )


@pytest.mark.parametrize(
    "object_boxes",
    [
        [],
        [(1000, 1000, 1060, 1050)],  # on a corner of four tiles
        [(300, 100, 1900, 130)],  # across three tiles
        [(900, 500, 1010, 540), (1015, 500, 1100, 540)],  # side by side
    ],
)
def test_tile_fragments_merge_into_original_boxes(object_boxes):
    expected_xyxy = np.array(object_boxes, np.float32).reshape(-1, 4)
    fragments = [
        fragment
        for origin in np.tile(compute_tile_origins((2048, 2048), 1024, 512), 2)
        for fragment in np.clip(expected_xyxy, origin, origin + 1024)
        if boxes.compute_areas(fragment[None])[0] > 0
    ]
    merged = merge_fragments(make_detections(*fragments), min_ios=0.5)
    assert sorted(merged.xyxy.tolist()) == expected_xyxy.tolist()


def test_different_classes_merge_only_with_across_classes():
    detections = make_detections((0, 0, 10, 10), (0, 0, 12, 10), class_ids=[1, 0])
    assert merge_fragments(detections).names == ["b", "a"]
    assert merge_fragments(detections, across_classes=True).names == ["b"]


@pytest.mark.parametrize(
    ("second_box", "metrics_keeping_both"),
    [
        ((0, 0, 100, 90), []),
        ((32, 0, 132, 100), ["diou"]),  # IoU 0.515, less 32² / (132² + 100²)
        ((10, 10, 30, 30), ["iou", "diou"]),
        ((60, 0, 160, 100), ["iou", "diou", "ios"]),
    ],
)
def test_overlap_metric_determines_kept_boxes(second_box, metrics_keeping_both):
    xyxy, scores = np.float32([second_box, (0, 0, 100, 100)]), np.float32([0.5, 0.9])
    for metric in ("iou", "diou", "ios"):
        expected_indices = [1, 0] if metric in metrics_keeping_both else [1]
        assert suppress_non_maxima(xyxy, scores, np.array([0, 0]), 0.5, metric).tolist() == expected_indices
        assert suppress_non_maxima(xyxy, scores, np.array([0, 1]), 0.5, metric).tolist() == [1, 0]
        assert not len(suppress_non_maxima(xyxy[:0], scores[:0], np.array([], int), 0.5, metric))
