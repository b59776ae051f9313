import math

import pytest

from alarm_driver import AlarmDriver, make_switch
from grid_perception.site.switch_positions import (
    BAD,
    GOOD,
    INTERMEDIATE,
    INVALID,
    OFF,
    ON,
    QUESTIONABLE,
    PositionClassifier,
)

QUARTER_TURN_POSITIONS = {"on": 90, "off": 0}
THREE_WAY_POSITIONS = {"a": 0, "b": 120, "c": 240}


@pytest.mark.parametrize(
    ("positions", "angle_deg", "uncertainty_deg", "is_directed", "expected"),
    [
        ({}, 45, 2, False, ("positions unknown", None, BAD, INVALID)),
        ({}, 297, 2, True, ("positions unknown", None, BAD, INVALID)),
        ({}, 75, 2, False, ("intermediate", False, INTERMEDIATE, GOOD)),
        ({}, 75, 9, False, ("positions unknown", None, BAD, INVALID)),
        (QUARTER_TURN_POSITIONS, math.nan, math.nan, False, ("unreadable", None, BAD, INVALID)),
        (QUARTER_TURN_POSITIONS, 178, 2, False, ("off", True, OFF, GOOD)),
        (QUARTER_TURN_POSITIONS, 272, 2, True, ("on", True, ON, GOOD)),
        (QUARTER_TURN_POSITIONS, 8, 2, False, ("uncertain", None, INTERMEDIATE, QUESTIONABLE)),
        (QUARTER_TURN_POSITIONS, 0, 20, False, ("uncertain", None, INTERMEDIATE, QUESTIONABLE)),
        (QUARTER_TURN_POSITIONS, 15, 2, False, ("intermediate", False, INTERMEDIATE, GOOD)),
        ({"Open": 45, "Closed": -45}, 135, 2, False, ("Closed", True, ON, GOOD)),
        ({"horizontal": 0, "vertical": 90}, 90, 2, False, ("vertical", True, BAD, INVALID)),
        (THREE_WAY_POSITIONS, 240, 2, True, ("c", True, BAD, INVALID)),
        (THREE_WAY_POSITIONS, 60, 2, True, ("intermediate", False, INTERMEDIATE, GOOD)),
        (THREE_WAY_POSITIONS, 60, 2, False, ("uncertain", None, BAD, INVALID)),
        (THREE_WAY_POSITIONS, 30, 2, False, ("intermediate", False, INTERMEDIATE, GOOD)),
    ],
)
def test_classify_angle_returns_position_and_double_point(
    positions, angle_deg, uncertainty_deg, is_directed, expected
):
    position = PositionClassifier(positions, 7).classify_angle(angle_deg, uncertainty_deg, is_directed)
    assert (position.name, position.is_seated, position.double_point, position.validity) == expected


@pytest.mark.parametrize(("angle_deg", "expected_fraction"), [(0, 0), (30, 1 / 3), (90, 1), (150, 1 / 3)])
def test_throw_fraction_runs_from_off_to_on(angle_deg, expected_fraction):
    assert PositionClassifier(QUARTER_TURN_POSITIONS, 7).classify_angle(
        angle_deg, 2, False
    ).throw_fraction == pytest.approx(expected_fraction)


def test_unlisted_positions_setting_applies_to_selectors(tmp_path):
    driver = AlarmDriver(tmp_path, unlisted_positions_deg=[45, 135])
    states = driver.feed_frames(
        [make_switch(45, "a", kind="selector"), make_switch(90, "b", (300, 100), "selector")], 3
    )
    assert [state.position.name for state in states] == ["45°", "intermediate"]
    assert len(driver.raised_alarms) == 1
