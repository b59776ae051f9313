"""Weighted box fusion, multi-scale inference and ROI refinement."""

import cv2
import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.fusion import fuse_detections
from synthetic_images import render_red_boxes

CLASS_NAMES = ("insulator", "damper")
INSULATOR_BOX = (0, 0, 900, 200)
FRAGMENT_BOX = (0, 0, 300, 200)
DAMPER_BOX = (1000, 500, 1040, 530)
PHOTO_SIZE_WH = (4000, 3000)


def make_detections(*rows):
    """Return detections from rows of (class name, score, box)."""
    class_ids = np.array([CLASS_NAMES.index(name) for name, _, _ in rows], np.intp)
    scores = np.float32([score for _, score, _ in rows])
    xyxy = np.float32([box for _, _, box in rows]).reshape(-1, 4)
    return Detections(CLASS_NAMES, xyxy, scores, class_ids)


def compute_red_mask(pixels):
    return np.uint8(pixels[..., 2].astype(int) - pixels[..., 0] > 60)


@pytest.mark.parametrize(
    ("coarse_rows", "fine_rows", "expected_boxes"),
    [
        ([], [], []),
        ([], [("damper", 0.8, DAMPER_BOX)], [DAMPER_BOX]),
        ([("damper", 0.8, DAMPER_BOX)], [], []),
        ([("insulator", 0.8, INSULATOR_BOX)], [("insulator", 0.9, FRAGMENT_BOX)], [INSULATOR_BOX]),
        (
            [("damper", 0.5, DAMPER_BOX)],
            [("damper", 0.8, DAMPER_BOX), ("insulator", 0.7, DAMPER_BOX)],
            [DAMPER_BOX] * 2,
        ),
        ([], [("damper", 0.3, (5, 5, 5, 5))], []),
    ],
    ids=["empty", "small object", "unconfirmed small object", "fragment", "two classes", "zero area"],
)
def test_fusion_favours_pass_with_best_object_scale(coarse_rows, fine_rows, expected_boxes):
    fused = fuse_detections([make_detections(*coarse_rows), make_detections(*fine_rows)], [0.25, 1])
    np.testing.assert_allclose(fused.xyxy[fused.scores > 0.5], np.reshape(expected_boxes, (-1, 4)), atol=0.01)


def test_fusion_averages_boxes_and_scores_of_equal_passes():
    first = make_detections(("damper", 0.6, (0, 0, 40, 40)))
    second = make_detections(("damper", 0.6, (4, 0, 44, 40)))
    fused = fuse_detections([first, second], [1, 1])
    assert fused.xyxy.tolist() == [[2, 0, 42, 40]]
    assert fused.scores.tolist() == [pytest.approx(0.6)]


@pytest.mark.parametrize("task", ["component", "safety"])
@pytest.mark.parametrize(("is_photo", "expected_widths"), [(False, [640]), (True, [448, 1280, 640, 896])])
def test_all_passes_map_to_same_source_box(monkeypatch, task, is_photo, expected_widths):
    inspector, input_widths = load_inspector(task), []

    def detect_red_box(batch):
        input_widths.append(batch.shape[2])
        x, y, width, height = cv2.boundingRect(compute_red_mask(batch[0]))
        scores = np.float32(0.9 * np.eye(len(inspector.class_names), 1))
        return scores[None], np.float32([x, y, x + width, y + height]).reshape(1, 4, 1)

    monkeypatch.setattr(inspector.detector.network, "run_batch", detect_red_box)
    pixels = render_red_boxes((300, 200, 700, 500), size_wh=(3001, 1700))
    detections = inspector.inspect(Frame(pixels, still=is_photo))
    assert input_widths == expected_widths
    assert detections.scores == pytest.approx([0.9])
    np.testing.assert_allclose(detections.xyxy, [(300, 200, 700, 500)], atol=5)


@pytest.mark.parametrize(("roi", "expected_score"), [((990, 490, 1050, 540), 0.41), ((0, 0, 100, 100), 0.6)])
def test_roi_pass_affects_only_boxes_inside_rois(roi, expected_score):
    pass_detections = [make_detections(("damper", 0.6, DAMPER_BOX)), make_detections()]
    fused = fuse_detections(pass_detections, [1, 2], np.float32([roi]))
    assert fused.scores == pytest.approx([expected_score], abs=0.01)


def load_stubbed_inspector(monkeypatch, class_name="damper"):
    """Return an inspector whose stub network detects red boxes, and the list of its input shapes.

    Like the real network, the stub gives tiny objects a low score and an oversized box.
    """
    inspector, batch_shapes = load_inspector("component"), []
    class_id = inspector.class_names.index(class_name)

    def detect_red_boxes(batch):
        batch_shapes.append(batch.shape[:3])
        scores = np.zeros((len(batch), len(inspector.class_names), 50), np.float32)
        xyxy = np.zeros((len(batch), 4, 50), np.float32)
        for index, pixels in enumerate(batch):
            components = cv2.connectedComponentsWithStats(compute_red_mask(pixels))[2][1:]
            for cell, (x, y, width, height, _) in enumerate(components):
                score, margin = (0.9, 0) if width > 16 else (0.1, 1)
                scores[index, class_id, cell] = score
                xyxy[index, :, cell] = x - margin, y - margin, x + width + margin, y + height + margin
        return scores, xyxy

    monkeypatch.setattr(inspector.detector.network, "run_batch", detect_red_boxes)
    return inspector, batch_shapes


def render_red_squares(corners, side, size_wh=PHOTO_SIZE_WH):
    pixels = np.full((size_wh[1], size_wh[0], 3), 90, np.uint8)
    for x, y in corners:
        pixels[y : y + side, x : x + side] = 0, 0, 220
    return pixels


@pytest.mark.parametrize("downscale", [1, 2], ids=["full resolution", "half resolution"])
@pytest.mark.parametrize("corner", [(2000, 1000), (20, 2900)], ids=["centre", "edge"])
def test_roi_refinement_confirms_and_localises_tiny_object(monkeypatch, corner, downscale):
    inspector, batch_shapes = load_stubbed_inspector(monkeypatch)
    pixels = render_red_squares([corner], 40)[::downscale, ::downscale].copy()
    detections = inspector.inspect(Frame(pixels, still=True, source_size_wh=PHOTO_SIZE_WH))
    assert batch_shapes[4:] == [(1, 192, 192)]
    assert detections.scores > 0.6
    np.testing.assert_allclose(detections.xyxy, [(*corner, *np.add(corner, 40))], atol=2)


def test_adjacent_objects_share_crop_and_crop_count_is_limited_to_eight(monkeypatch):
    inspector, batch_shapes = load_stubbed_inspector(monkeypatch)
    detections = inspector.inspect(Frame(render_red_squares([(2000, 1000), (2070, 1000)], 40), still=True))
    assert len(detections) == 2
    assert batch_shapes[-1] == (1, 192, 192)

    inspector.inspect(Frame(render_red_squares([(x, 1000) for x in range(100, 3900, 300)], 40), still=True))
    assert batch_shapes[-1] == (8, 192, 192)


@pytest.mark.parametrize(("class_name", "width"), [("damper", 640), ("insulator_broken", 4000)])
def test_roi_refinement_skips_small_photos_and_defect_classes(monkeypatch, class_name, width):
    inspector, batch_shapes = load_stubbed_inspector(monkeypatch, class_name)
    pixels = render_red_squares([(300, 200)], width // 100, (width, width * 3 // 4))
    inspector.inspect(Frame(pixels, still=True))
    assert len(batch_shapes) == 4


@pytest.mark.parametrize(
    ("class_name", "score", "refines_only_violations", "expected_pass_count"),
    [
        ("cross_arm", 0.04, False, 2),
        ("cross_arm", 0.15, False, 4),
        ("cross_arm", 0.9, True, 2),
        ("insulator_broken", 0.15, True, 4),
    ],
)
def test_middle_passes_run_only_with_a_candidate(
    monkeypatch, class_name, score, refines_only_violations, expected_pass_count
):
    inspector, batches = load_inspector("component"), []
    inspector.refines_only_violations = refines_only_violations

    def detect_one_box(batch):
        batches.append(batch)
        scores = score * np.equal(inspector.class_names, class_name).astype(np.float32)
        return scores[None, :, None], np.float32([10, 10, 200, 200]).reshape(1, 4, 1)

    monkeypatch.setattr(inspector.detector.network, "run_batch", detect_one_box)
    inspector.inspect(Frame(np.zeros((480, 640, 3), np.uint8), still=True))
    assert len(batches) == expected_pass_count
