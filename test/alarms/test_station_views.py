"""Tests asset matching and inspections at a station with several views, and stations at a GPS position."""

import pytest

from alarm_driver import AWAY, NORTH, AlarmDriver, FakeDetection
from grid_perception.core.errors import UserError
from grid_perception.geometry.poses import Pose
from grid_perception.site.model import Site, load_site
from pan_tilt_station import PANS_DEG, make_view_observation, write_pan_tilt_site


def start_driver(directory, wall_seeds=(0, 0, 0), pose=NORTH):
    driver = AlarmDriver(directory, load_site(write_pan_tilt_site(directory, wall_seeds)))
    driver.move_to(pose)
    return driver


def feed_view(driver, pan_deg, angles_deg=(0, 0, 0), wall_seed=0, duration_s=4):
    """Feed frames with an image on one per second, and return the last frame's asset names."""
    for index in range(round(5 * duration_s)):
        driver.advance_time(0.2)
        seed = None if index % 5 else wall_seed
        states = driver.engine.process_observation(
            make_view_observation(driver.now_ns, pan_deg, angles_deg, seed)
        )
    return [state.asset for state in states]


@pytest.mark.parametrize(
    ("yaw_error_deg", "pan_deg", "expected_asset"),
    [(0, 40, "Q1"), (0, -33, "Q7"), (22, -22, "Q4"), (0, 20, ""), (0, 80, ""), (0, None, "")],
)
def test_tf_selects_among_identical_cabinets(tmp_path, yaw_error_deg, pan_deg, expected_asset):
    driver = start_driver(tmp_path, pose=Pose(0, 0, 90 + yaw_error_deg))
    assert feed_view(driver, pan_deg, duration_s=0.2)[0] == expected_asset


def test_matches_do_not_survive_a_turn_between_two_images(tmp_path):
    driver = start_driver(tmp_path)
    assert feed_view(driver, 40, duration_s=1)[0] == "Q1"
    assert feed_view(driver, 0, wall_seed=None, duration_s=0.2) == [""] * 3


def test_registration_selects_the_view_without_tf(tmp_path):
    driver = start_driver(tmp_path, wall_seeds=(0, 1, 2))
    assert feed_view(driver, None, wall_seed=2, duration_s=1)[0] == "Q7"


def test_identical_cabinet_neither_clears_an_alarm_nor_stands_in_for_a_view(tmp_path):
    driver = start_driver(tmp_path)
    feed_view(driver, 40, (0, 45, 0))
    feed_view(driver, 0, duration_s=12)
    assert (driver.raised_alarms, driver.alarm_states) == ([("switch_not_thrown", "Q2")], ["unacknowledged"])
    driver.move_to(AWAY)
    assert [alarm.message for alarm in driver.open_alarms[1:]] == [
        f"Q{number} was not seen: the camera showed another view of the station" for number in (7, 8, 9)
    ]


def test_parked_camera_times_out_on_the_other_views(tmp_path):
    driver = start_driver(tmp_path)
    feed_view(driver, 0, duration_s=65)
    assert [asset for _, asset in driver.raised_alarms] == ["Q1", "Q2", "Q3", "Q7", "Q8", "Q9"]


def test_goal_for_each_view_gives_its_own_results_and_no_alarm(tmp_path):
    driver = start_driver(tmp_path)
    for name, pan_deg in PANS_DEG.items():
        feed_view(driver, 90, wall_seed=None, duration_s=18)
        inspection = driver.engine.request_inspection("North", 5, view_name=name)
        feed_view(driver, pan_deg)
        assert inspection.is_all_normal and len(inspection.final_results) == 3
        assert driver.engine.completed_inspection_count == (name == "right")
    driver.move_to(AWAY)
    assert driver.events == []


def test_requested_view_that_was_not_shown_is_not_seen(tmp_path):
    driver = start_driver(tmp_path)
    left = driver.engine.request_inspection("North", 3, view_name="left")
    feed_view(driver, 0)
    right = driver.engine.request_inspection("North", 3, is_unreachable=True, view_name="right")
    driver.move_to(AWAY)
    assert not left.is_all_normal and not right.is_all_normal
    assert {result.detail for result in right.final_results} == {"the camera could not be aimed"}
    assert [asset for _, asset in driver.raised_alarms] == ["Q1", "Q2", "Q3", "Q7", "Q8", "Q9"]


def test_views_without_a_goal_are_not_seen_when_the_robot_leaves(tmp_path):
    driver = start_driver(tmp_path)
    driver.engine.request_inspection("North", 3, view_name="left")
    feed_view(driver, 40, duration_s=2)
    driver.move_to(AWAY)
    assert [asset for _, asset in driver.raised_alarms] == [f"Q{number}" for number in range(4, 10)]


def test_unknown_view_is_rejected(tmp_path):
    with pytest.raises(UserError, match="no view lft; did you mean left"):
        start_driver(tmp_path).engine.request_inspection("North", 3, view_name="lft")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("name: right", "name: left", "view left of station North is listed twice"),
        ("name: Q9", "name: Q1", "asset Q1 is listed twice"),
        ("    pan_deg: 40\n", "", "both pan_deg and tilt_deg"),
        ("  views:", "  picture: left.jpg\n  views:", "belong in a view"),
        ("right.jpg", "lost.jpg", "lost.jpg: No such file"),
    ],
)
def test_invalid_view_is_rejected(tmp_path, old_text, new_text, expected_message):
    path = write_pan_tilt_site(tmp_path)
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(UserError, match=expected_message):
        load_site(path)


@pytest.mark.parametrize(("north_deg", "expected_station"), [(0.0003, "Tower 12"), (0.0006, None)])
def test_defect_within_a_gps_station_names_it(tmp_path, north_deg, expected_station):
    station = {"name": "Tower 12", "pose": {"latitude": 30, "longitude": 114}, "tolerance_m": 50}
    driver = AlarmDriver(tmp_path, Site(stations=[station]))
    driver.move_to(Pose(114, 30 + north_deg, gps=True))
    driver.feed_frames([FakeDetection("insulator_broken")], 3)
    assert [alarm.to_summary()["station"] for alarm in driver.fault_alarms] == [expected_station]
