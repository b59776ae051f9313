"""Conductor localisation and strip planning."""

import numpy as np
import pytest

from grid_perception.core.errors import UserError
from grid_perception.inspectors.strand.conductors import find_conductors, plan_strips
from grid_perception.inspectors.strand.crops import ImagePyramid, OrientedPoints
from grid_perception.inspectors.strand.inspector import STRIP_CROP


def sample_conductor(start_xy, end_xy, width_px=8):
    """Return rows of x, y, heading and width along a straight conductor, one per attention cell."""
    offset = np.subtract(end_xy, start_xy)
    positions = np.linspace(start_xy, end_xy, int(np.hypot(*offset) / 32) + 1)
    heading_rad = np.arctan2(offset[1], offset[0])
    return np.column_stack([positions, np.tile([heading_rad, width_px], (len(positions), 1))])


def plan_conductor_strips(*conductors):
    table = np.vstack([np.empty((0, 4)), *conductors]).astype(np.float32)
    confidences = np.random.default_rng(0).uniform(0.8, 1, len(table))
    return plan_strips(OrientedPoints(table[:, :2], table[:, 2], table[:, 3]), confidences, STRIP_CROP)


def is_covered(positions, strips):
    offsets = (positions[:, None, :2] - strips.centres) @ [1, 1j]
    strip_positions = offsets * np.exp(-1j * strips.headings_rad) * STRIP_CROP.compute_scales(strips)
    return ((np.abs(strip_positions.real) < 128) & (np.abs(strip_positions.imag) < 20)).any(axis=1)


def test_empty_input_gives_no_strips():
    assert len(plan_conductor_strips()) == 0


def test_isolated_point_gives_no_strips():
    assert len(plan_conductor_strips(sample_conductor((100, 100), (110, 100)))) == 0


@pytest.mark.parametrize("end_xy", [(4000, 0), (0, 4000), (3000, 2600), (-3000, 2600)])
@pytest.mark.parametrize("width_px", [4, 12, 60])
def test_strips_cover_conductor_with_bounded_overlap(end_xy, width_px):
    strips = plan_conductor_strips(sample_conductor((0, 0), end_xy, width_px))
    assert is_covered(np.linspace((0, 0), end_xy, 999), strips).all()
    scale = min(STRIP_CROP.conductor_width_px / width_px, STRIP_CROP.max_zoom)
    assert len(strips) <= 1.5 * 4000 * scale / 256 + 1


def test_crossing_conductors_get_separate_strips():
    horizontal, vertical = sample_conductor((0, 500), (1000, 500)), sample_conductor((500, 0), (500, 1000))
    strips = plan_conductor_strips(horizontal, vertical)
    is_horizontal = np.abs(np.sin(strips.headings_rad)) < 0.05
    assert is_covered(horizontal, strips[is_horizontal]).all()
    assert is_covered(vertical, strips[~is_horizontal]).all()


def test_nan_attention_output_raises_error():
    class NanNetwork:
        backend = "stub"

        def run_batch(self, batch):
            return [np.full((1, 6, 4, 4), np.nan, np.float32)]

    with pytest.raises(UserError, match="NaN"):
        find_conductors(NanNetwork(), ImagePyramid(np.zeros((128, 128, 3), np.uint8)))
