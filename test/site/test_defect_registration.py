import cv2
import numpy as np
import pytest

from grid_perception.core import boxes
from grid_perception.site.defect_registration import register_defect

DISC_PITCH_PX = 40


def get_mark_box(disc_index):
    x = 160 + DISC_PITCH_PX * disc_index
    return np.array([x - 10, 130, x + 10, 150], np.float32)


def draw_string(marked_indices, background_seed, disc_indices=range(8)):
    """Return an image of identical discs in front of random clutter, with identical marks on some."""
    rng = np.random.default_rng(background_seed)
    pixels = cv2.resize(
        rng.integers(120, 230, (12, 24, 3), np.uint8), (600, 300), interpolation=cv2.INTER_CUBIC
    )
    for index in disc_indices:
        centre_xy = (160 + DISC_PITCH_PX * index, 150)
        cv2.ellipse(pixels, centre_xy, (22, 9), 0, 0, 360, (90, 90, 90), -1)
        cv2.ellipse(pixels, centre_xy, (15, 50), 0, 0, 360, (30, 50, 120), -1)
        if index in marked_indices:
            cv2.circle(pixels, (centre_xy[0], 140), 7, (240, 240, 240), -1)
    return pixels


@pytest.mark.parametrize("detected_index", [3, 4], ids=["same disc", "identical mark on the next disc"])
def test_defect_is_located_on_its_own_disc_despite_another_background(detected_index):
    affine = cv2.getRotationMatrix2D((300, 150), 6, 1.15)
    frame = cv2.warpAffine(draw_string([3, 4], 1), affine, (600, 300), borderMode=cv2.BORDER_REPLICATE)
    expected_box, detected_box = (
        cv2.transform(get_mark_box(index).reshape(1, 2, 2), affine).ravel() for index in (3, detected_index)
    )
    registration = register_defect(draw_string([3], 0), get_mark_box(3), frame, detected_box)
    assert boxes.compute_centres(registration.xyxy) == pytest.approx(
        boxes.compute_centres(expected_box[None]), abs=2
    )
    assert registration.correlation > 0.9


def test_identical_marks_on_a_string_without_visible_ends_are_undecided():
    endless = range(-5, 13)
    reference, frame = draw_string([3], 0, endless), draw_string([3, 4], 1, endless)
    for index in (3, 4):
        assert register_defect(reference, get_mark_box(3), frame, get_mark_box(index)) is None


@pytest.mark.parametrize("size", [1, 300])
def test_featureless_image_is_undecided(size):
    blank, box = np.full((size, size, 3), 128, np.uint8), np.array([0, 0, 1, 1], np.float32)
    assert register_defect(blank, box, draw_string([3], 0), get_mark_box(3)) is None
    assert register_defect(draw_string([3], 0), get_mark_box(3), blank, box) is None
