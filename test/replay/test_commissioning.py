"""The `commission` command, on rendered photos and bags."""

import json
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from alarm_driver import make_observation, make_switch, make_switch_row, render_wall_jpeg
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.profiles.profile import Profile
from grid_perception.replay.commissioning import draft_site
from grid_perception.replay.inputs import Recording
from grid_perception.site.model import load_site
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.sources.message_types import create_header, create_message
from grid_perception.sources.photos import decode_photo, encode_jpeg
from tf_messages import create_tf_message

pytestmark = pytest.mark.slow


def run_command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "grid_perception", *map(str, arguments)], capture_output=True, text=True
    )


def create_geometry_message(name, **fields):
    return create_message(f"geometry_msgs/msg/{name}", **fields)


def create_pose_message(stamp_ns, x):
    position = create_geometry_message("Point", x=x, y=0, z=0)
    orientation = create_geometry_message("Quaternion", x=0, y=0, z=0, w=1)
    pose = create_geometry_message("Pose", position=position, orientation=orientation)
    pose = create_geometry_message("PoseWithCovariance", pose=pose, covariance=np.zeros(36))
    return create_geometry_message("PoseWithCovarianceStamped", header=create_header(stamp_ns), pose=pose)


def confirm_site(site_path):
    """Assert that the draft is rejected, then confirm its stations and return the loaded site."""
    with pytest.raises(UserError, match="still a draft"):
        load_site(site_path)
    site_path.write_text(site_path.read_text().replace("confirmed: false", "confirmed: true"))
    return load_site(site_path)


def test_unseated_handle_is_not_recorded_as_expected_position(tmp_path):
    from rendered_patrol import STOP_OFFSETS, capture_image

    site_path, photo_directory = tmp_path / "site.yaml", tmp_path / "photos"
    photo_directory.mkdir()
    for station_index in (0, 3):
        (photo_directory / f"{station_index}.jpg").write_bytes(encode_jpeg(capture_image(station_index)))
    assert "CHECK S1-5" in run_command("commission", photo_directory, "--output", site_path).stderr
    assert (tmp_path / "site_pictures" / "S2.labelled.jpg").exists()
    positions = [asset.expected for asset in confirm_site(site_path).stations[0].assets]
    assert positions[:5] == ["vertical", "horizontal", "vertical", "horizontal", ""]
    assert "exists already" in run_command("commission", photo_directory, "--output", site_path).stderr

    patrol_photo = tmp_path / "patrol.jpg"
    patrol_photo.write_bytes(encode_jpeg(capture_image(0, STOP_OFFSETS[0])))
    options = ["--profile", "patrol_robot", "--site", site_path, "--data-dir", tmp_path / "data"]
    events = map(json.loads, run_command("replay", patrol_photo, *options).stdout.splitlines())
    assert [(event["kind"], event["asset"]) for event in events] == [("switch_not_thrown", "S1-5")]


@pytest.mark.parametrize(
    ("angle_deg", "expected_positions_deg", "is_off_detent"),
    [(43, [45, 135], False), (92, [0, 90], False), (210, [30, 90, 150], False), (73, [60, 120], True)],
)
def test_selector_gets_proposed_positions_and_no_expected_one(
    tmp_path, angle_deg, expected_positions_deg, is_off_detent
):
    (tmp_path / "photo.jpg").write_bytes(render_wall_jpeg())
    detections = make_observation([make_switch(angle_deg, kind="selector")], 1).detections
    profile = Profile(detectors=["switch"], alarms={"pixelate_faces": False})
    recording = Recording(tmp_path / "photo.jpg", profile, pytest.fail)
    messages = draft_site(
        recording, profile, SimpleNamespace(inspect=lambda _: detections), tmp_path / "site.yaml"
    )
    assert "a proposal" in messages[0] and ("off every standard detent" in messages[0]) == is_off_detent
    (asset,) = confirm_site(tmp_path / "site.yaml").assets.values()
    assert (list(asset.positions.values()), asset.expected) == (expected_positions_deg, "")


def test_each_distinct_stop_in_bag_gives_one_station(tmp_path):
    from rendered_patrol import capture_image

    with BagWriter(tmp_path / "bag") as bag:
        for step, x in enumerate([0] * 5 + [1, 2, 3] + [4] * 5 + [2] + [0.1] * 5):
            stamp_ns = 10**18 + step * 5 * 10**8
            bag.write_message("/amcl_pose", stamp_ns, create_pose_message(stamp_ns, x))
            pixels = capture_image(int(x > 2), has_faults=False, seed=step)
            bag.write_frame("/camera", Frame(pixels, stamp_ns), compressed=True)
    assert run_command("commission", tmp_path / "bag", "--output", tmp_path / "site.yaml").returncode == 0
    stations = confirm_site(tmp_path / "site.yaml").stations
    assert [station.pose.x for station in stations] == [0, 4]


def commission_stop(directory, frames):
    """Commission a bag of one stop at 2 Hz, from (pan in degrees or None, pixels), and return the station."""
    with BagWriter(directory / "bag") as bag:
        for step, (pan_deg, pixels) in enumerate(frames):
            stamp_ns = 10**18 + step * 5 * 10**8
            bag.write_message("/amcl_pose", stamp_ns, create_pose_message(stamp_ns, 0))
            if pan_deg is not None:
                message = create_tf_message(create_message, stamp_ns, roll_deg=0)
                mount = message.transforms[0].transform.rotation
                mount.z, mount.w = math.sin(math.radians(pan_deg / 2)), math.cos(math.radians(pan_deg / 2))
                bag.write_message("/tf", stamp_ns, message)
            bag.write_frame("/camera", Frame(pixels, stamp_ns + 1, "camera"), compressed=True)
    detections = make_observation(make_switch_row(0, 90, 0), 1).detections
    profile = Profile(detectors=["switch"], alarms={"pixelate_faces": False})
    recording = Recording(directory / "bag", profile, pytest.fail)
    draft_site(recording, profile, SimpleNamespace(inspect=lambda _: detections), directory / "site.yaml")
    (station,) = confirm_site(directory / "site.yaml").stations
    return station


@pytest.mark.parametrize(
    ("pans_deg", "wall_seeds", "expected_pans_deg"),
    [([35, 0, -35, 0], [0, 0, 0, 0], [35, 0, -35]), ([None] * 3, [0, 1, 2], [None] * 3)],
)
def test_three_pan_tilt_views_from_one_pose_are_all_drafted(
    tmp_path, pans_deg, wall_seeds, expected_pans_deg
):
    views = [(pan_deg, decode_photo(render_wall_jpeg(seed))) for pan_deg, seed in zip(pans_deg, wall_seeds)]
    station = commission_stop(tmp_path, [view for view in views for _ in range(5)])
    assert [view.pan_deg for view in station.views] == expected_pans_deg
    assert len(station.all_assets) == 9 and (tmp_path / "site_pictures" / "S1-V3.labelled.jpg").exists()


@pytest.mark.parametrize("left_edges_px", [[0, 40, 80, 120, 160, 200], [0] * 5 + [500] * 5])
def test_passer_by_neither_hides_a_stop_nor_adds_a_view(tmp_path, left_edges_px):
    images = [decode_photo(render_wall_jpeg()).copy() for _ in left_edges_px]
    for pixels, left_px in zip(images, left_edges_px):
        pixels[:, left_px : left_px + 60] = 40
    station = commission_stop(tmp_path, [(None, pixels) for pixels in images])
    assert (len(station.assets), station.views) == (3, [])
