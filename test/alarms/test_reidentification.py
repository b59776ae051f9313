from dataclasses import replace

import pytest

from alarm_driver import (
    AWAY,
    NORTH,
    AlarmDriver,
    FakeDetection,
    make_observation,
    make_switch,
    make_switch_row,
    render_wall_jpeg,
)
from grid_perception.core.capture import CameraPose, Capture
from grid_perception.geometry.poses import Pose

NEAR_NORTH = Pose(0.2, 0.1, 80)
TOWER, NEXT_SPAN = Pose(114.3, 30.6, gps=True), Pose(114.301, 30.6, gps=True)


@pytest.fixture
def driver(tmp_path):
    return AlarmDriver(tmp_path)


def drive_lap(driver, number, pose, *angles_deg, shift_px=0, has_images=True):
    """Leave the station, return to `pose`, and feed a switch row with new track ids."""
    driver.move_to(AWAY)
    driver.feed_frames([], 4)
    driver.move_to(pose)
    driver.feed_frames(
        make_switch_row(*angles_deg, shift_px=shift_px, lap=number),
        4,
        jpeg=render_wall_jpeg(0, shift_px) if has_images else None,
    )


@pytest.mark.parametrize("has_images", [True, False])
def test_neighbour_at_the_same_pixels_does_not_clear_alarm(driver, has_images):
    drive_lap(driver, 1, NORTH, 0, 45, 0, has_images=has_images)
    drive_lap(driver, 2, NEAR_NORTH, 0, None, 0, shift_px=120, has_images=has_images)
    assert driver.event_names == ["raised"]


@pytest.mark.parametrize("original_angle_deg", [None, 0, 45])
def test_new_fault_beside_existing_fault_raises_its_own_alarm(driver, original_angle_deg):
    drive_lap(driver, 1, NORTH, 0, 45, 0)
    drive_lap(driver, 2, NEAR_NORTH, 45, original_angle_deg, 0, shift_px=120)
    assert len(driver.raised_alarms) == 2


def test_track_that_survives_a_pose_jump_does_not_clear_alarm(driver):
    driver.move_to(NORTH)
    driver.feed_frames([make_switch(45)], 3)
    driver.move_to(AWAY)
    driver.feed_frames([make_switch(0)], 3)
    assert driver.event_names == ["raised"]


def test_fast_drone_with_odometry_keeps_its_tracks(driver):
    for step in range(10):
        driver.move_to(Pose(2 * step, 0, 0))
        driver.feed_frames([FakeDetection("broken_strand", centre_xy=(50 * step, 100))])
    assert driver.event_names == ["raised", "confirmed"]


def test_acknowledged_alarm_stays_open_while_in_view(driver):
    driver.feed_frames([FakeDetection("fuse_open")], 1)
    driver.execute_command("acknowledge")
    driver.feed_frames([FakeDetection("fuse_open")], 30)
    assert driver.event_names == ["raised", "acknowledged"]


def fly_past(driver, track_id, jpeg, centre_xy=(100, 100), north_m=0, class_name="broken_strand"):
    """Arrive at the tower from the next span, and detect one defect for 2 s."""
    driver.move_to(NEXT_SPAN)
    driver.advance_time(6)
    for _ in range(2):
        driver.move_to(TOWER._replace(y=TOWER.y + north_m / 111_195))
        driver.feed_frames([FakeDetection(class_name, track_id, centre_xy)], 1, jpeg=jpeg)


def list_links(driver):
    """Return `possible_repeat_of` for each open alarm that a detection raised."""
    return [alarm.possible_repeat_of for alarm in driver.fault_alarms]


def test_fragmented_track_of_a_person_raises_linked_alarms(driver):
    for track_id in "ab":
        driver.feed_frames([FakeDetection("no_helmet", track_id)], 2, jpeg=render_wall_jpeg())
        driver.feed_frames([], 1, task="safety")
    assert list_links(driver) == ["", "alarm-1"]


def test_object_is_reidentified_on_the_next_lap(driver):
    drive_lap(driver, 1, NORTH, 0, 45, 0)
    driver.execute_command("acknowledge")
    drive_lap(driver, 2, NEAR_NORTH, 0, 45, 0, shift_px=120)
    assert driver.event_names == ["raised", "acknowledged"]


def test_repair_between_laps_clears_alarm(driver):
    drive_lap(driver, 1, NORTH, 0, 45, 0)
    drive_lap(driver, 2, NEAR_NORTH, 0, 0, 0, shift_px=120)
    assert driver.event_names == ["raised", "returned"]


@pytest.mark.parametrize(("angle_deg", "expected_links"), [(0, [""]), (45, ["", "alarm-1"])])
def test_pose_alone_neither_clears_nor_suppresses(driver, angle_deg, expected_links):
    drive_lap(driver, 1, NORTH, 0, 45, 0, has_images=False)
    drive_lap(driver, 2, NORTH, 0, angle_deg, 0, has_images=False)
    assert list_links(driver) == expected_links
    assert all(alarm.active for alarm in driver.fault_alarms)


def test_identical_cabinet_does_not_clear_alarm_without_a_pose(driver):
    driver.feed_frames(make_switch_row(0, 45, 0), 3, jpeg=render_wall_jpeg())
    driver.feed_frames([], 6)
    driver.feed_frames(make_switch_row(0, 0, 0, lap=2), 3, jpeg=render_wall_jpeg())
    assert driver.event_names == ["raised"]


@pytest.mark.parametrize(("wall_seed", "expected_links"), [(0, [""]), (1, ["", "alarm-1"])])
def test_restart_duplicates_alarm_only_for_another_view(driver, tmp_path, wall_seed, expected_links):
    driver.feed_frames([make_switch(45, "before")], 3, jpeg=render_wall_jpeg())
    driver.engine.close()
    restarted = AlarmDriver(tmp_path)
    restarted.advance_time(10)
    restarted.feed_frames([make_switch(45, "after")], 5, jpeg=render_wall_jpeg(wall_seed))
    assert list_links(restarted) == expected_links


@pytest.mark.parametrize(
    ("north_m", "wall_seed", "centre_xy", "expected_links"),
    [
        pytest.param(7, 0, (220, 100), [""], id="same defect"),
        pytest.param(7, 0, (500, 250), ["", ""], id="another defect in the same view"),
        pytest.param(7, 1, (100, 100), ["", "alarm-1"], id="unrelated image"),
        pytest.param(2, 1, (100, 100), ["", "alarm-1"], id="unrelated image 2 m away"),
        pytest.param(50, 0, (220, 100), ["", ""], id="identical image at another tower"),
    ],
)
def test_second_flight_suppresses_only_a_verified_defect(
    driver, north_m, wall_seed, centre_xy, expected_links
):
    fly_past(driver, "first", render_wall_jpeg())
    fly_past(driver, "second", render_wall_jpeg(wall_seed, shift_px=120), centre_xy, north_m)
    assert list_links(driver) == expected_links


def test_possible_repeat_waits_for_an_image(driver):
    fly_past(driver, "first", render_wall_jpeg())
    driver.feed_frames([FakeDetection("broken_strand", "second")], 0.8)
    driver.feed_frames([FakeDetection("broken_strand", "second")], 4, jpeg=render_wall_jpeg())
    driver.engine.close()
    assert list_links(driver) == [""]


def test_possible_repeat_is_raised_if_no_image_follows(driver):
    fly_past(driver, "first", render_wall_jpeg())
    driver.feed_frames([FakeDetection("broken_strand", "second")])
    driver.feed_frames([], 1.4, task="strand")
    assert list_links(driver) == ["", "alarm-1"]


def test_two_boxes_on_one_disc_raise_one_alarm(driver):
    detections = [
        FakeDetection("insulator_broken", "a"),
        FakeDetection("insulator_flashover", "b", (105, 103)),
        FakeDetection("insulator_broken", "next disc", (100, 135)),
    ]
    driver.feed_frames(detections, 1)
    driver.feed_frames(detections[1:], 1)
    assert len(driver.raised_alarms) == 2


@pytest.mark.parametrize(
    ("class_name", "wall_seed", "expected_states"),
    [
        ("broken_strand", 0, [("suppressed", 1)]),
        ("broken_strand", 1, [("suppressed", 0), ("unacknowledged", 0)]),
        ("loose_strand", 0, [("suppressed", 0), ("unacknowledged", 0)]),
    ],
)
def test_rejection_suppresses_only_a_verified_resighting(
    driver, tmp_path, class_name, wall_seed, expected_states
):
    fly_past(driver, "first", render_wall_jpeg())
    driver.execute_command("reject")
    driver.engine.close()
    restarted = AlarmDriver(tmp_path)
    fly_past(restarted, "second", render_wall_jpeg(wall_seed), class_name=class_name)
    assert [
        (alarm.state.value, alarm.suppressed_count) for alarm in restarted.fault_alarms
    ] == expected_states


def test_photo_without_a_pose_that_matches_two_towers_verifies_neither(driver):
    for index, tower_x_m in enumerate((0, 200, None)):
        pose = None if tower_x_m is None else CameraPose("map", (tower_x_m, 0, 20), 0.1, 0.1)
        detections = [FakeDetection("broken_strand", str(index))]
        observation = make_observation(
            detections, driver.now_ns + 10**9, is_photo=True, jpeg=render_wall_jpeg()
        )
        driver.feed_observation(replace(observation, capture=Capture(pose)))
    assert list_links(driver) == ["", "", "alarm-2"]
