"""Angle classes, plate projection, crops and edge refinement of the switch inspector."""

import cv2
import numpy as np
import pytest

from grid_perception.core.taxonomy import SWITCH_STATE_CLASSES
from grid_perception.inspectors.switch.angle_regressor import (
    CROP_PX,
    compute_crop_matrix,
    encode_plate_axes,
    extract_crop,
    project_onto_plate,
)
from grid_perception.inspectors.switch.edge_refinement import refine_directions
from grid_perception.inspectors.switch.inspector import classify_angles


@pytest.mark.parametrize(
    ("angle_deg", "expected_state"),
    [
        (np.nan, "unreadable"),
        (0, "horizontal"),
        (172, "horizontal"),
        (355, "horizontal"),
        (15, "intermediate"),
        (135, "intermediate"),
        (84, "vertical"),
        (270, "vertical"),
    ],
)
def test_angle_determines_class(angle_deg, expected_state):
    (class_id,) = classify_angles(np.array([angle_deg]))
    assert SWITCH_STATE_CLASSES[class_id] == f"switch_{expected_state}"


@pytest.mark.parametrize("axes", [[[1, 0], [0, -1]], [[0.7, 0], [0, -1]], [[0.8, 0.25], [0.1, -1.1]]])
def test_plate_projection_removes_roll_and_perspective(axes):
    plate_angles = np.radians(np.arange(-170, 180, 20))
    image_x, image_y = np.array(axes) @ [np.cos(plate_angles), np.sin(plate_angles)]
    plate_parameters = np.tile(encode_plate_axes(np.array(axes)), (len(plate_angles), 1))
    assert project_onto_plate(np.arctan2(-image_y, image_x), plate_parameters) == pytest.approx(plate_angles)


@pytest.mark.parametrize("side", [30, 86, 600])
def test_crop_is_centred_on_box(side):
    pixels = np.zeros((1000, 1000, 3), np.uint8)
    pixels[200 : 200 + side, 150 : 150 + side] = 255
    crop = extract_crop(pixels, compute_crop_matrix(np.array([150, 200, 150 + side, 200 + side]), 1.3))
    moments = cv2.moments(crop[..., 0])
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert centroid == pytest.approx((CROP_PX - 1) / 2, abs=0.2)


def render_stripes(angle_deg):
    """Return a batch of one crop with sinusoidal stripes at `angle_deg`."""
    y, x = np.mgrid[:CROP_PX, :CROP_PX]
    phase = x * np.sin(np.radians(angle_deg)) + y * np.cos(np.radians(angle_deg))
    return np.repeat((128 + 100 * np.sin(phase / 3)).astype(np.uint8)[None, ..., None], 3, axis=3)


@pytest.mark.parametrize("angle_deg", [2, 37, 91, 178])
@pytest.mark.parametrize(("edge_logit", "expected_error_deg"), [(0, 0), (-30, 5)])
def test_only_weighted_edges_correct_coarse_direction(angle_deg, edge_logit, expected_error_deg):
    coarse_directions = np.radians(np.full((1, 3), angle_deg + 5))
    edge_logits = np.full((1, 3, 28, 28), edge_logit)
    refined = refine_directions(render_stripes(angle_deg), coarse_directions, edge_logits)
    assert np.degrees(refined) == pytest.approx(angle_deg + expected_error_deg, abs=0.3)
