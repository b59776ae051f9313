"""Tests the training targets of the strand networks."""

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from grid_perception.inspectors.strand.conductors import decode_attention
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.conductor.detector_crops import DefectCrop, DetectorCropGenerator
from grid_perception.synthetic.conductor.photos import TrainingPhoto
from grid_perception.training.tasks.strand_attention import build_attention_target
from grid_perception.training.tasks.strand_detector import apply_random_flips, build_cell_targets


@pytest.mark.parametrize("heading_rad", [0.0, 0.6, -1.2])
def test_attention_target_decodes_to_original_wire(heading_rad):
    direction = np.array([np.cos(heading_rad), np.sin(heading_rad)])
    positions = np.array([70, 83]) + np.arange(-150, 150)[:, None] * direction
    wire_points = np.column_stack([positions, np.tile([heading_rad, 3], (300, 1))])
    target = build_attention_target(wire_points, True, 160)

    points, _ = decode_attention(np.concatenate([target[:1] * 20 - 10, target[3:]]))

    assert len(points) >= 20
    assert np.abs((points.centres / 4 - (70, 83)) @ (-direction[1], direction[0])).max() < 0.01
    assert points.headings_rad == pytest.approx(heading_rad, abs=1e-4)
    assert points.widths == pytest.approx(12)


@pytest.mark.parametrize("seed", range(6))
def test_random_flips_transform_targets_with_pixels(seed):
    pixels = np.zeros((64, 256, 3), np.uint8)
    pixels[8:16, 40:48] = 255
    crop = DefectCrop(pixels, Label("loose_strand", (40, 8, 48, 16)), np.array([[44.0, 12.0]]))

    pixels, target = apply_random_flips(pixels, build_cell_targets(crop), np.random.default_rng(seed))

    x, y, width, height = cv2.boundingRect(pixels[..., 0].copy())
    assert np.argwhere(target[0]).tolist() == [[y // 8, x // 8]]
    assert target[2:, y // 8, x // 8].tolist() == [1, x, y, x + width, y + height]


def test_defect_points_lie_within_label_box():
    photo = TrainingPhoto(np.full((300, 300, 3), 120, np.uint8))
    generator = DetectorCropGenerator([photo], np.random.default_rng(0))
    crops = [generator.generate_crop((256, 64)) for _ in range(25)]
    defect_crops = [crop for crop in crops if crop.label]
    assert defect_crops
    for crop in defect_crops:
        assert (crop.defect_points >= np.array(crop.label.xyxy[:2]) - 1).all()
        assert (crop.defect_points <= np.array(crop.label.xyxy[2:]) + 1).all()
