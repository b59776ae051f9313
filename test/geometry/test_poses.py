import math

import pytest

from grid_perception.core.clock import SECOND_NS, Clock
from grid_perception.geometry.poses import METRES_PER_DEGREE, Pose, PoseHistory


def test_gps_distance_wraps_at_antimeridian():
    distance_m = Pose(179.9995, 0, gps=True).compute_distance_m(Pose(-179.9995, 0, gps=True))
    assert distance_m == pytest.approx(0.001 * METRES_PER_DEGREE)


def test_distance_between_map_pose_and_gps_position_is_infinite():
    assert Pose(0, 0).compute_distance_m(Pose(0, 0, gps=True)) == math.inf


@pytest.mark.parametrize(
    ("is_gps", "stamp_s", "expected_x"),
    [
        pytest.param(False, 999, None, id="before the first pose"),
        pytest.param(False, 1001, 1, id="between poses"),
        pytest.param(False, 2000, 2, id="old map pose"),
        pytest.param(True, 1008, None, id="expired fix"),
        pytest.param(False, 0, 2, id="unstamped frame"),
        pytest.param(False, 5, 2, id="different clock"),
    ],
)
def test_get_pose_at_returns_last_valid_pose(is_gps, stamp_s, expected_x):
    history = PoseHistory(Clock())
    history.add_pose(1000 * SECOND_NS, Pose(1, 0, gps=is_gps))
    history.add_pose(1002 * SECOND_NS, Pose(2, 0, gps=is_gps))
    expected = None if expected_x is None else Pose(expected_x, 0, gps=is_gps)
    assert history.get_pose_at(stamp_s * SECOND_NS) == expected
