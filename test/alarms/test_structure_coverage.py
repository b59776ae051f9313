"""Tests of the journal's record of photographed structures."""

from dataclasses import replace

import pytest

from alarm_driver import START_NS, AlarmDriver, make_observation
from grid_perception.core.capture import EARTH_FRAME, CameraPose, Capture
from grid_perception.core.observation import FrameStatus
from grid_perception.geometry.camera_pose import build_gimbal_orientation
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.journal.database import open_journal
from survey_flights import make_gps_pose, make_line_site


def record_photo(data_dir, east_m, heading_deg=0, elevation_deg=0, status=FrameStatus.CLEAR):
    """Run an engine on one photo from 40 m south of the line, and return the photographed labels."""
    pose = make_gps_pose(east_m, -40)
    position = GeodeticPosition(pose.y, pose.x, 50)
    orientation = build_gimbal_orientation(position, heading_deg, elevation_deg)
    capture = Capture(CameraPose(EARTH_FRAME, to_earth_frame(position), 1, 1, orientation))
    driver = AlarmDriver(data_dir, make_line_site())
    observation = make_observation([], START_NS, "component", status, is_photo=True)
    driver.feed_observation(replace(observation, capture=capture))
    driver.engine.close()
    with open_journal(data_dir) as journal:
        return sorted(journal.get_metadata("photographed", {}))


@pytest.mark.parametrize(
    ("photo", "expected_labels"),
    [
        ({"east_m": 200}, ["East N2"]),
        ({"east_m": 200, "heading_deg": 180, "elevation_deg": -90}, ["East N2"]),
        ({"east_m": 200, "heading_deg": 180}, []),
        ({"east_m": 100}, []),
        ({"east_m": 200, "status": FrameStatus.BLURRED}, []),
    ],
)
def test_only_a_clear_view_of_a_nearby_tower_counts(tmp_path, photo, expected_labels):
    assert record_photo(tmp_path, **photo) == expected_labels


def test_photographed_towers_survive_a_restart(tmp_path):
    record_photo(tmp_path, 0)
    assert record_photo(tmp_path, 400) == ["East N1", "East N3"]
