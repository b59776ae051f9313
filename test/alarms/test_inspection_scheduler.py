"""Tests asset matching, SCADA verification and inspections, on a site with two stations."""

import math

import pytest

from alarm_driver import (
    AWAY,
    NORTH,
    SOUTH,
    AlarmDriver,
    make_switch,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.core.errors import UserError
from grid_perception.geometry.poses import Pose


@pytest.fixture
def driver(tmp_path):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path))
    driver.move_to(NORTH)
    return driver


def feed_station_frames(driver, *angles_deg, duration_s=4, shift_px=0, seed=0, **fields):
    """Feed frames of a switch row in front of the wall `seed`, and return the last switch states."""
    return driver.feed_frames(
        make_switch_row(*angles_deg, shift_px=shift_px),
        duration_s,
        jpeg=render_wall_jpeg(seed, shift_px),
        **fields,
    )


def get_statuses(inspection):
    """Return "normal", "abnormal" or "not_seen" for each asset of a finished inspection."""
    return [result.result for result in inspection.final_results]


def test_inspection_reports_each_asset_as_normal_abnormal_or_not_seen(driver):
    inspection = driver.engine.request_inspection("North", 5)
    feed_station_frames(driver, 0, 45, None)
    assert driver.engine.is_motion_lock_required
    feed_station_frames(driver, 0, 45, None, duration_s=1.2)
    assert not driver.engine.is_motion_lock_required
    assert get_statuses(inspection) == ["normal", "abnormal", "not_seen"]
    assert driver.raised_alarms == [("switch_not_thrown", "Q2"), ("asset_not_seen", "Q3")]
    feed_station_frames(driver, 0, 45, 0)
    assert driver.alarm_states == ["unacknowledged", "returned_unacknowledged"]


def test_stop_at_station_starts_inspection_without_goal(driver):
    feed_station_frames(driver, 90, 0, math.nan)
    assert not driver.engine.is_motion_lock_required
    driver.move_to(AWAY)
    assert driver.raised_alarms == [("switch_mismatch", "Q1"), ("asset_not_seen", "Q3")]
    assert "unreadable" in driver.open_alarms[1].message


def test_inspection_at_start_up_waits_for_the_detector(driver):
    driver.advance_time(20)
    feed_station_frames(driver, 0, 0, 0, duration_s=12)
    assert driver.events == []


def test_parked_robot_repeats_inspection(driver):
    feed_station_frames(driver, 0, 0, 0)
    driver.feed_frames(make_switch_row(0, 0, None), 620)
    assert driver.raised_alarms == [("asset_not_seen", "Q3")]


def test_driving_past_station_raises_no_alarm(driver):
    for step in range(60):
        driver.move_to(Pose(step / 8, 0, 90))
    assert driver.events == []


def test_assets_are_matched_by_registration_not_pixel_position(driver):
    """Shift the row by one pitch and add an unlisted switch, so that the boxes are unchanged."""
    states = feed_station_frames(driver, None, 0, 0, 0, shift_px=-120)
    assert [state.asset for state in states] == ["Q2", "Q3", ""]


def test_camera_motion_between_keyframes_discards_matches(driver):
    feed_station_frames(driver, 0, 0, 0)
    assert [state.asset for state in driver.feed_frames(make_switch_row(0, 0, 0, shift_px=120))] == [""] * 3


def test_unregistered_image_matches_no_asset(driver):
    inspection = driver.engine.request_inspection("North", 3)
    feed_station_frames(driver, 0, 0, 0, seed=1)
    assert get_statuses(inspection) == ["not_seen"] * 3


def test_identical_cabinets_are_matched_only_with_a_pose(tmp_path):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path, wall_seeds=(0, 0)))
    assert feed_station_frames(driver, 0, 0, 0)[0].asset == ""
    driver.move_to(SOUTH)
    assert feed_station_frames(driver, 0, 0, 0)[0].asset == "Q4"


def test_photo_selects_its_station_without_a_pose(tmp_path):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path))
    feed_station_frames(driver, 0, 45, 0, duration_s=0.2, seed=1, is_photo=True)
    assert driver.raised_alarms == [("switch_not_thrown", "Q5")]


def test_unmatched_alarm_is_reassigned_to_matched_asset(driver):
    driver.feed_frames([make_switch(45, "lap1-1", (320, 180))], 4)
    feed_station_frames(driver, 0, 45, 0)
    assert driver.event_names == ["raised", "named", "pictured"]
    assert [alarm.subject.asset for alarm in driver.open_alarms] == ["Q2"]


def test_scada_overrides_site_file_and_allows_travel_time(driver):
    driver.engine.update_scada_positions(driver.now_ns, {"Q1": "CLOSED", "Q2": "on", "Q9": "on"})
    feed_station_frames(driver, 0, 0, 0, duration_s=1.6)
    states = feed_station_frames(driver, 90, 0, 0)
    assert [state.verification for state in states] == ["agrees", "disagrees", "agrees"]
    assert [alarm.message for alarm in driver.open_alarms] == ["Q2 is off, but SCADA reports on"]
    assert "Q9" in driver.engine.get_warnings()[0]


@pytest.mark.parametrize(("stamp_age_s", "wait_s", "position"), [(0, 31, "on"), (31, 0, "on"), (0, 0, "bad")])
def test_stale_or_invalid_scada_position_cannot_verify(driver, stamp_age_s, wait_s, position):
    driver.move_to(AWAY)
    driver.engine.update_scada_positions(driver.now_ns - stamp_age_s * 10**9, {"Q1": position})
    driver.advance_time(wait_s)
    driver.move_to(NORTH)
    assert feed_station_frames(driver, 0, 0, 0)[0].verification == "cannot verify"
    assert driver.raised_alarms == [("input_stale", "")]


def test_scada_timeout_does_not_clear_mismatch(driver):
    driver.engine.update_scada_positions(driver.now_ns, {"Q1": "on"})
    feed_station_frames(driver, 0, 0, 0, duration_s=40)
    assert driver.event_names == ["raised", "raised"]
    assert driver.raised_alarms == [("switch_mismatch", "Q1"), ("input_stale", "")]


def test_inspection_ignores_frames_stamped_before_its_goal(driver):
    feed_station_frames(driver, 0, 0, 0)
    before_ns = driver.now_ns - 10**9
    inspection = driver.engine.request_inspection("", 3)
    for frame_index in range(20):
        feed_station_frames(driver, 0, 0, 0, duration_s=0.2, stamp_ns=before_ns + frame_index + 1)
    assert get_statuses(inspection) == ["not_seen"] * 3


def test_cancelled_inspection_releases_motion_lock_and_raises_no_alarm(driver):
    driver.engine.request_inspection("North", 5)
    driver.engine.cancel_inspection()
    driver.advance_time(20)
    assert (driver.engine.is_motion_lock_required, driver.events) == (False, [])


def test_unreachable_station_reports_assets_not_seen(driver):
    feed_station_frames(driver, 0, 0, 0)
    assert get_statuses(driver.engine.request_inspection("South", 5, is_unreachable=True)) == ["not_seen"] * 3
    driver.advance_time(0.2)
    assert [asset for _, asset in driver.raised_alarms] == ["Q4", "Q5", "Q6"]


def test_goal_for_another_station_ignores_visible_switches(driver):
    inspection = driver.engine.request_inspection("South", 3)
    feed_station_frames(driver, 0, 0, 0)
    assert {result.detail for result in inspection.final_results} == {"the robot was not at the station"}


@pytest.mark.parametrize(
    ("station", "timeout_s", "expected_message"), [("Nort", 5, "did you mean North"), ("North", 0, "timeout")]
)
def test_invalid_goal_is_rejected(driver, station, timeout_s, expected_message):
    with pytest.raises(UserError, match=expected_message):
        driver.engine.request_inspection(station, timeout_s)


@pytest.mark.parametrize(("kinds", "expected_lock"), [([], False), (["switch_not_thrown"], True)])
def test_hold_kinds_require_motion_lock_until_acknowledged(tmp_path, kinds, expected_lock):
    driver = AlarmDriver(tmp_path, hold_kinds=kinds)
    driver.feed_frames([make_switch(45)], 3)
    assert driver.engine.is_motion_lock_required == expected_lock
    driver.execute_command("acknowledge")
    assert not driver.engine.is_motion_lock_required


def test_out_of_service_asset_suppresses_later_alarms(driver):
    assert driver.execute_command("out_of_service", "Q2")[0]
    feed_station_frames(driver, 0, 45, 0)
    assert set(driver.alarm_states) == {"out_of_service"}
    driver.execute_command("restore", "Q2")
    assert driver.alarm_states == ["unacknowledged"]
