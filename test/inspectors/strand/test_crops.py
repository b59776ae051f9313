"""Extraction of normalised conductor crops, and the mapping of boxes to the source."""

import cv2
import numpy as np
import pytest

from grid_perception.inspectors.strand.crops import CropSpec, ImagePyramid, OrientedPoints


def make_point(x, y, heading_deg, width_px):
    return OrientedPoints(np.float32([[x, y]]), np.radians(np.float32([heading_deg])), np.float32([width_px]))


@pytest.mark.parametrize("upside_down", [False, True])
@pytest.mark.parametrize("heading_deg", [0, 30, 90, -65])
@pytest.mark.parametrize("width_px", [5, 12, 31, 150])
def test_box_in_crop_maps_to_source_position(width_px, heading_deg, upside_down):
    pixels = np.zeros((1501, 1999, 3), np.uint8)
    radius = max(width_px, 8)
    cv2.circle(pixels, (1010, 745), radius, (255, 255, 255), cv2.FILLED)
    crop_spec = CropSpec((256, 64), 12, upside_down=upside_down)
    point = make_point(1000, 750, heading_deg, width_px)

    (crop,) = crop_spec.extract_crops(ImagePyramid(pixels), point)
    x, y, width, height = cv2.boundingRect(np.uint8(crop[..., 0] > 127))
    (box,) = crop_spec.map_boxes_to_source(np.float32([[x, y, x + width, y + height]]), point)

    expected = [1010 - radius, 745 - radius, 1011 + radius, 746 + radius]
    assert box == pytest.approx(expected, abs=max(1.5, width_px / 12))


def test_crop_normalises_heading_and_width_of_thick_conductor():
    pixels = np.zeros((1200, 1200, 3), np.uint8)
    cv2.line(pixels, (0, 0), (1200, 1200), (255, 255, 255), 48)
    (crop,) = CropSpec((256, 64), 12).extract_crops(ImagePyramid(pixels), make_point(600, 600, 45, 48))
    assert np.flatnonzero((crop[..., 0] > 127).all(axis=1)).tolist() == list(range(26, 38))


def test_crop_of_thin_conductor_is_not_resampled():
    pixels = np.random.default_rng(0).integers(256, size=(200, 400, 3), dtype=np.uint8)
    (crop,) = CropSpec((256, 64), 12).extract_crops(ImagePyramid(pixels), make_point(200, 100, 0, 4))
    assert np.array_equal(crop, pixels[68:132, 72:328])
