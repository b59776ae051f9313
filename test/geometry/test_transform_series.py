import math

import pytest

from grid_perception.core.clock import SECOND_NS
from grid_perception.geometry.clock_offsets import ImageTime, LagEstimator
from grid_perception.geometry.rotations import build_quaternion, compute_rotation_angle_deg
from grid_perception.geometry.transform_series import Transform, TransformSeries


def build_series(max_age_s):
    """Return a series from 100 s to 101 s, at 5 m/s and turning through 180 degrees at 20 degrees/s."""
    series = TransformSeries(max_age_s)
    for step in range(6):
        stamp_ns = 100 * SECOND_NS + step * SECOND_NS // 5
        yaw_deg = math.remainder(170 + 4 * step, 360)
        series.add_sample(stamp_ns, stamp_ns, Transform((float(step), 0.0, 0.0), build_quaternion(yaw_deg)))
    return series


@pytest.mark.parametrize(
    ("max_age_s", "stamp_s", "expected_x_m", "expected_sigma_m"),
    [
        pytest.param(5, 99, None, None, id="before the first sample"),
        pytest.param(5, 100.5, 2.5, 0, id="interpolated"),
        pytest.param(5, 101.1, 5.5, 0, id="extrapolated"),
        pytest.param(5, 103, 6, 9, id="overdue"),
        pytest.param(5, 107, None, None, id="expired"),
        pytest.param(math.inf, 900, 5, 0.5, id="silent while stationary"),
    ],
)
def test_transform_is_interpolated_at_stamp(max_age_s, stamp_s, expected_x_m, expected_sigma_m):
    transform = build_series(max_age_s).interpolate(ImageTime(round(stamp_s * SECOND_NS)))
    if expected_x_m is None:
        assert transform is None
        return
    assert transform.translation_m[0] == pytest.approx(expected_x_m)
    assert compute_rotation_angle_deg(transform.rotation, build_quaternion(170 + 4 * expected_x_m)) < 1e-6
    assert transform.sigma_m == pytest.approx(expected_sigma_m, abs=0.05)


def test_fast_series_keeps_a_minute_of_history():
    series = TransformSeries()
    for stamp_ms in range(1000, 201_000, 5):
        series.add_sample(stamp_ms * 10**6, stamp_ms * 10**6, Transform((stamp_ms / 1000, 0.0, 0.0)))
    assert series.interpolate(ImageTime(140 * SECOND_NS)).translation_m[0] == pytest.approx(140)
    assert series.interpolate(ImageTime(2 * SECOND_NS)) is None


@pytest.mark.parametrize(
    ("image_lag_s", "sensor_lag_s", "is_photo", "expected_offset_s"),
    [
        pytest.param(0.3, 0.05, False, 0, id="synchronised"),
        pytest.param(0.3, -1, False, 0, id="future-dated AMCL transform"),
        pytest.param(-37, 0.05, False, -37, id="camera on TAI"),
        pytest.param(0.3, -18, False, 18, id="sensor on GPS time"),
        pytest.param(18, 0.05, False, 18, id="camera behind"),
        pytest.param(40, 0.05, True, 0, id="late photo"),
        pytest.param(40, -18, True, 18, id="late photo and sensor on GPS time"),
        pytest.param(1e6, 1e6 - 20, False, 0, id="old bag played slowly"),
        pytest.param(-1e6, -1e6, False, 0, id="wrong clock of the receiver"),
        pytest.param(1e6, -18, False, 1e6 + 18, id="uptime and GPS time"),
    ],
)
def test_clock_offset_is_told_from_delivery_time(image_lag_s, sensor_lag_s, is_photo, expected_offset_s):
    sensor = LagEstimator()
    for arrival_ns in (10**18, 10**18 + SECOND_NS):
        sensor.add_sample(arrival_ns - round(sensor_lag_s * SECOND_NS), arrival_ns)
    time = ImageTime(0, round(image_lag_s * SECOND_NS), is_photo)
    assert time.compute_offset_ns(sensor) == expected_offset_s * SECOND_NS


def test_latched_poses_and_backlog_after_stall_are_no_clock_offset():
    latched, stalled = LagEstimator(), LagEstimator()
    for stamp_s in range(100, 110):
        latched.add_sample(stamp_s * SECOND_NS, 500 * SECOND_NS)
        stalled.add_sample(stamp_s * SECOND_NS, (stamp_s if stamp_s < 102 else 140) * SECOND_NS)
    assert [ImageTime(0).compute_offset_ns(sensor) for sensor in (latched, stalled)] == [0, 0]
