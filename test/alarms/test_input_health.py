"""Tests that a dead pose, SCADA or photo input raises `input_stale`, and never reads as normal."""

from dataclasses import replace

import pytest

from alarm_driver import (
    NORTH,
    AlarmDriver,
    make_observation,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.observation import FrameStatus
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import open_journal

GPS_FIX = Pose(114, 30, gps=True)
WALL_JPEG = render_wall_jpeg()


def start_at_north(directory, wall_seeds=(0, 1), **settings):
    driver = AlarmDriver(directory, make_two_station_site(directory, wall_seeds), **settings)
    driver.engine.set_pose_topic("/pose")
    driver.move_to(NORTH)
    return driver


def get_active_kinds(driver):
    return sorted(alarm.kind for alarm in driver.open_alarms if alarm.active)


def get_state(driver, input_name):
    return driver.engine.get_input_health()[input_name].state.value


def inspect_north(driver, *angles_deg):
    """Return a finished inspection of the north station."""
    inspection = driver.engine.request_inspection("North", 4)
    driver.feed_frames(make_switch_row(*angles_deg), 4.4, jpeg=WALL_JPEG)
    return inspection


def send_poses(driver, pose, duration_s):
    for _ in range(round(duration_s * 5)):
        driver.move_to(pose)


@pytest.mark.parametrize(("wall_seeds", "shift_px"), [((0, 0), 0), ((0, 0), 40), ((0, 1), 40)])
def test_identical_cabinet_clears_nothing_after_the_pose_topic_dies(tmp_path, wall_seeds, shift_px):
    """With the seeds (0, 1), the identical cabinet is not in the site file."""
    driver = start_at_north(tmp_path, wall_seeds)
    driver.feed_frames(make_switch_row(0, 45, 0), 4, jpeg=WALL_JPEG)
    driver.feed_frames([], 5)
    driver.feed_frames(
        make_switch_row(0, 0, 0, shift_px=shift_px, lap=2), 5, jpeg=render_wall_jpeg(0, shift_px)
    )
    assert get_active_kinds(driver) == ["input_stale", "switch_not_thrown"]
    inspection = inspect_north(driver, 0, 0, 0)
    assert {result.detail for result in inspection.final_results} == {"the pose input was stale"}
    assert not inspection.is_visited

    driver.move_to(NORTH)
    driver.feed_frames(make_switch_row(0, 0, 0, lap=3), 4, jpeg=WALL_JPEG)
    assert get_active_kinds(driver) == []


def test_silent_pose_of_parked_robot_stays_valid_through_an_occlusion(tmp_path):
    driver = start_at_north(tmp_path)
    driver.feed_frames(make_switch_row(0, 45, 0), 40, jpeg=WALL_JPEG)
    driver.feed_frames([], 5)
    driver.feed_frames(make_switch_row(0, 0, 0, lap=2), 5, jpeg=WALL_JPEG)
    assert (driver.event_names, get_state(driver, "pose")) == (["raised", "returned"], "ok")


@pytest.mark.parametrize(
    ("is_pose_alive", "pan_tilt_camera", "expected_kinds"),
    [(False, False, ["input_stale"]), (True, False, []), (False, True, [])],
)
def test_sliding_view_requires_poses_unless_the_camera_pans(
    tmp_path, is_pose_alive, pan_tilt_camera, expected_kinds
):
    driver = AlarmDriver(tmp_path, pan_tilt_camera=pan_tilt_camera)
    driver.engine.set_pose_topic("/pose")
    for step in range(50):
        if step == 0 or (is_pose_alive and step % 5 == 0):
            driver.move_to(Pose(step / 20, 0, 90))
        driver.feed_frames(make_switch_row(0, 0, shift_px=300 - 40 * (step % 10), lap=step // 10))
    assert get_active_kinds(driver) == expected_kinds


@pytest.mark.parametrize("pose", [GPS_FIX, NORTH])
def test_periodic_pose_source_that_stops_raises_input_stale(tmp_path, pose):
    driver = AlarmDriver(tmp_path)
    driver.engine.set_pose_topic("/pose")
    send_poses(driver, pose, 4)
    driver.advance_time(9)
    assert [alarm.message for alarm in driver.open_alarms] == ["The pose input is stale: /pose has stopped"]


@pytest.mark.parametrize(("outage_s", "expected_events"), [(2, []), (7, ["raised", "returned"])])
def test_lost_gps_fix_is_diagnosed_and_raises_input_stale_unless_brief(tmp_path, outage_s, expected_events):
    driver = AlarmDriver(tmp_path)
    driver.engine.set_pose_topic("/gps")
    send_poses(driver, GPS_FIX, 1)
    send_poses(driver, None, outage_s)
    assert driver.engine.get_warnings() == ["pose: /gps has no valid fix"]
    send_poses(driver, GPS_FIX, 2)
    assert (driver.event_names, driver.engine.get_warnings()) == (expected_events, [])


def test_required_inputs_that_never_deliver_raise_input_stale_after_start_up(tmp_path):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path), scada_mode="required")
    driver.engine.set_pose_topic("/misspelt")
    driver.advance_time(25)
    assert driver.events == []
    driver.advance_time(10)
    assert [alarm.subject.key for alarm in driver.open_alarms] == ["pose", "scada"]


def test_stale_scada_gives_unverified_result_until_it_reports_again(tmp_path):
    driver = start_at_north(tmp_path, scada_stale_s=6)
    driver.engine.update_scada_positions(driver.now_ns, {"Q1": "on"})
    assert inspect_north(driver, 90, 0, 0).is_all_normal
    driver.advance_time(2)
    inspection = inspect_north(driver, 0, 0, 0)
    assert [result.result for result in inspection.final_results] == ["unverified", "normal", "normal"]
    assert not inspection.is_all_normal
    assert (get_active_kinds(driver), driver.engine.unverified_count) == (["input_stale"], 1)

    driver.engine.update_scada_positions(driver.now_ns, {"Q1": "off"})
    assert inspect_north(driver, 0, 0, 0).is_all_normal
    assert (get_active_kinds(driver), driver.engine.unverified_count) == ([], 0)


@pytest.mark.parametrize(
    ("downtime_s", "has_stored_reports", "scada_mode", "expected_verification"),
    [
        (1, True, "auto", "disagrees"),
        (600, True, "auto", "cannot verify"),
        (1, False, "auto", "cannot verify"),
        (1, True, "ignored", "agrees"),
    ],
)
def test_scada_mismatch_survives_a_restart(
    tmp_path, downtime_s, has_stored_reports, scada_mode, expected_verification
):
    driver = start_at_north(tmp_path)
    driver.now_ns -= (downtime_s + 4) * 10**9
    driver.move_to(NORTH)
    driver.engine.update_scada_positions(driver.now_ns, {"Q1": "on"})
    driver.feed_frames(make_switch_row(0, 0, 0), 3.6, jpeg=WALL_JPEG)
    driver.engine.close()
    if not has_stored_reports:
        with open_journal(tmp_path) as journal:
            journal.write_batch(JournalBatch(metadata={"scada": {}}))

    driver = start_at_north(tmp_path, scada_mode=scada_mode)
    states = driver.feed_frames(make_switch_row(0, 0, 0, lap=2), 4, jpeg=WALL_JPEG)
    assert states[0].verification == expected_verification
    assert get_active_kinds(driver) == ([] if scada_mode == "ignored" else ["switch_mismatch"])


def test_photo_topic_without_publisher_raises_input_stale_beside_healthy_video(tmp_path):
    driver = AlarmDriver(tmp_path, start_up_s=3)
    for _ in range(8):
        driver.feed_frames([], 1, task="strand")
        report = make_observation([], driver.now_ns, "strand", FrameStatus.NO_PHOTOS, True, camera="/phtoos")
        driver.engine.process_observation(replace(report, detail="no publisher"))
    assert [alarm.message for alarm in driver.open_alarms] == [
        "The photo input is stale: /phtoos: no publisher"
    ]
    driver.feed_frames([], 5, task="strand")
    assert get_active_kinds(driver) == []


@pytest.mark.parametrize(("has_video", "expected_kinds"), [(False, ["input_stale"]), (True, [])])
def test_photo_timeout_applies_to_detectors_without_video(tmp_path, has_video, expected_kinds):
    driver = AlarmDriver(tmp_path, photo_timeout_s=5)
    driver.feed_frames([], task="strand", is_photo=True)
    status = FrameStatus.CLEAR if has_video else FrameStatus.NO_FRAMES
    driver.feed_frames([], 9, task="strand", status=status, is_photo=not has_video)
    assert get_active_kinds(driver) == expected_kinds
