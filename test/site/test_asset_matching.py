import pytest

from grid_perception.synthetic.matching_trials import count_asset_matches
from grid_perception.synthetic.switch import build_control_panel


@pytest.mark.slow
@pytest.mark.parametrize("offset", [(0.25, 0, 0), (-0.25, 0, 14), (0.25, 0, 11), (0.18, 0.18, -14)])
def test_registration_is_not_shifted_by_a_row_of_identical_drawers(offset):
    """Check a 25 cm drawer pitch, at which the first offset nearly reproduces the reference image."""
    panel = build_control_panel(40, [90] * 24, "cam_lever", column_count=12)
    counts = count_asset_matches(panel, panel, offset)
    assert counts["correct"] >= 6
    assert counts["incorrect"] == counts["unmatched"] == 0
