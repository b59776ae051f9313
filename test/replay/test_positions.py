"""The robot's and the camera's positions in replays of bags, photos and videos."""

import sys

import numpy as np
import pytest

from alarm_driver import START_NS
from encoded_video import write_video
from geotagged_photos import UNIX_TIME_S, write_geotagged_photo
from grid_perception.alarms.pose_monitor import get_site_frame
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_pixels
from grid_perception.geometry.camera_pose import compute_rays
from grid_perception.geometry.geodesy import (
    GeodeticPosition,
    compute_enu_orientation,
    compute_level_orientation,
    to_earth_frame,
)
from grid_perception.geometry.pose_messages import NAV_SAT_FIX, ODOMETRY, POSE_STAMPED, POSE_WITH_COVARIANCE
from grid_perception.geometry.poses import METRES_PER_DEGREE, Pose
from grid_perception.geometry.rotations import build_quaternion, to_rotation_matrix
from grid_perception.journal.database import open_journal
from grid_perception.profiles.profile import Profile
from grid_perception.replay.expectations import RaisedAlarmCollector
from grid_perception.replay.inputs import Recording
from grid_perception.replay.runner import ReplayListener, ReplayRunner
from grid_perception.site.model import NO_SITE, Site
from grid_perception.sources import read_frames
from grid_perception.sources.message_types import get_typestore
from grid_perception.sources.read_errors import raise_error
from pose_messages import FOCAL_LENGTH_PX, ORIGIN, MessageBuilder, compute_direction, to_enu
from synthetic_images import RedBoxInspector, render_red_boxes

if sys.version_info < (3, 10):
    pytest.skip("writing bags requires a rosbags release for Python 3.10 or later", allow_module_level=True)

from grid_perception.sources.bag_writer import BagWriter, create_image_message

PROFILE = Profile(detectors=["safety"], alarms={"pixelate_faces": False})
BUILDER = MessageBuilder()
IMAGES = [render_red_boxes((200, 40, 240, 80), seed=index) for index in range(6)]
PERIOD_NS = 10**8
GPS_POSE = Pose(ORIGIN[1], ORIGIN[0], gps=True)
CAMERA = {"/tf_static": BUILDER.build_mount(), "/camera/camera_info": BUILDER.build_camera_info()}


class RoundingRedBoxInspector(RedBoxInspector):
    """Finds the red boxes of a JPEG too."""

    def inspect(self, frame):
        return super().inspect(Frame(np.where(frame.pixels > 150, 255, 0).astype(np.uint8)))


class Replay(ReplayListener):
    """Replays `path`, and holds the alarms, the observations of frames, the route and the summary."""

    def __init__(self, path, site=NO_SITE, **options):
        self.observations = []
        collector, data_dir = RaisedAlarmCollector(), path.parent / "data"
        self.recording = Recording(path, PROFILE, raise_error, site_frame_id=get_site_frame(site), **options)
        runner = ReplayRunner(
            self.recording, PROFILE, site, {"safety": RoundingRedBoxInspector()}, data_dir, [collector, self]
        )
        runner.run()
        self.alarms = [raised.alarm for raised in collector.alarms]
        self.summary = "\n".join(runner.format_summary())
        with open_journal(data_dir) as journal:
            self.route = [pose for _, pose in journal.read_route()]

    def on_observation(self, observation, states, replay):
        if states is not None:
            self.observations.append(observation)


def write_bag(path, topics, camera_offset_s=0, start_s=0, rotation_deg=0, empty_topics=()):
    """Write `IMAGES` at 10 Hz from `start_s`, half a period after the messages of `topics`.

    Each value of `topics` is a function of the time in nanoseconds, or a message that is written once, last.
    `empty_topics` has (topic, type) pairs.
    """
    with BagWriter(path) as bag:
        for topic, type_name in empty_topics:
            bag._writer.add_connection(topic, type_name, typestore=get_typestore())
        for index in range(-10 * start_s, len(IMAGES) + 1):
            time_ns = START_NS + index * PERIOD_NS
            for topic, content in topics.items():
                if callable(content) or index == len(IMAGES):
                    bag.write_message(topic, time_ns, content(time_ns) if callable(content) else content)
            if 0 <= index < len(IMAGES):
                time_ns += PERIOD_NS // 2
                pixels = rotate_pixels(IMAGES[index], -rotation_deg % 360)
                frame = Frame(pixels, time_ns + camera_offset_s * 10**9, "camera_optical")
                bag.write_message("/camera/image_raw", time_ns, create_image_message(frame))
    return path


def fly_north(time_ns):
    """Return the east, north and up position at 5 m/s."""
    return 0, 5 * (time_ns - START_NS) / 1e9, 0


def send_pose(type_name, frame_id="map", xyz=(12, 5, 0)):
    return lambda time_ns: BUILDER.build_pose(type_name, time_ns, frame_id, xyz)


def send_tf(*links):
    return lambda time_ns: BUILDER.build_tf(time_ns, *links)


def build_site(**fields):
    return Site(stations=[{"name": "S1", "pose": {"x": 2, "y": 1}, "assets": []}], **fields)


def compute_level_ray(observation, point_xy):
    pose = observation.capture.pose
    axes = to_rotation_matrix(compute_level_orientation(pose.frame_id, pose.position_m))
    return compute_rays(observation, [point_xy])[0] @ axes


ODOM = {"/odom": send_pose(ODOMETRY, "odom", (2, 1, 0))}
MAP_TO_ODOM = ("map", "odom", (10, 4, 0))
TF = {"/tf": send_tf(MAP_TO_ODOM, ("odom", "base_link", (2, 1, 0)))}
GPS = {"/fix": BUILDER.build_fix}
MAP_POSE = Pose(12, 5, 0)


@pytest.mark.parametrize(
    ("topics", "expected_topic", "expected_pose"),
    [
        pytest.param({"/pose": send_pose(POSE_STAMPED)}, "/pose", MAP_POSE, id="PoseStamped"),
        pytest.param({**ODOM, **TF}, "/tf", MAP_POSE, id="tf beside odometry"),
        pytest.param({"/tf": send_tf(MAP_TO_ODOM), **ODOM}, "/odom", MAP_POSE, id="odometry in the map"),
        pytest.param(ODOM, "/odom", Pose(2, 1, 0, frame_id="odom"), id="only odometry"),
        pytest.param(
            {**GPS, "/amcl_pose": send_pose(POSE_WITH_COVARIANCE)}, "/amcl_pose", MAP_POSE, id="AMCL and GPS"
        ),
        pytest.param(
            {
                "/mavros/local_position/pose_cov": send_pose(POSE_WITH_COVARIANCE),
                "/mavros/global_position/global": BUILDER.build_fix,
                "/mavros/global_position/raw/fix": BUILDER.build_fix,
                **TF,
            },
            "/mavros/global_position/global",
            GPS_POSE,
            id="MAVROS",
        ),
        pytest.param(
            {
                f"/psdk/{name}": BUILDER.build_fix
                for name in ("gps_position", "gps_position_fused", "home_point")
            },
            "/psdk/gps_position_fused",
            GPS_POSE,
            id="DJI",
        ),
        pytest.param(
            {**ODOM, "/fix": lambda time_ns: BUILDER.build_fix(time_ns, status=-1)},
            "/odom",
            Pose(2, 1, 0, frame_id="odom"),
            id="GPS indoors",
        ),
        pytest.param(
            {"/goal_pose": send_pose(POSE_STAMPED), "/object": send_pose(POSE_STAMPED, "camera_optical")},
            "",
            None,
            id="poses of other things",
        ),
        pytest.param(
            {"/fix": lambda time_ns: BUILDER.build_fix(time_ns, status=-2)},
            "/fix",
            GPS_POSE,
            id="status unset",
        ),
        pytest.param(
            {"/fix": lambda time_ns: BUILDER.build_fix(time_ns, latitude=0.0, longitude=0.0)},
            "/fix",
            None,
            id="zero coordinates",
        ),
    ],
)
def test_alarm_has_pose_of_best_source(tmp_path, topics, expected_topic, expected_pose):
    replay = Replay(write_bag(tmp_path / "bag", topics))
    (alarm,) = replay.alarms
    assert replay.recording.pose_topic == expected_topic
    assert alarm.evidence.pose == (expected_pose and pytest.approx(expected_pose))


def test_empty_pose_topic_loses_to_gps(tmp_path):
    path = write_bag(
        tmp_path / "bag", GPS, empty_topics=[("/pose_cov", POSE_WITH_COVARIANCE), ("/fix2", NAV_SAT_FIX)]
    )
    assert Replay(path).alarms[0].evidence.pose == pytest.approx(GPS_POSE)


def test_site_frame_decides_between_map_and_gps(tmp_path):
    path = write_bag(tmp_path / "bag", {**GPS, **TF})
    assert [Replay(path, site).recording.pose_topic for site in (NO_SITE, build_site())] == ["/fix", "/tf"]


def test_earth_frame_georeferences_map_unless_site_is_on_map(tmp_path):
    origin = GeodeticPosition(*ORIGIN)
    earth_to_map = "earth", "map", to_earth_frame(origin), compute_enu_orientation(origin)
    path = write_bag(tmp_path / "bag", {"/tf_static": BUILDER.build_tf(0, earth_to_map), **TF})
    replay = Replay(path)
    assert to_enu(replay.observations[0].capture.pose.position_m) == pytest.approx((12, 5, 0), abs=1e-6)
    assert GPS_POSE.compute_offset_m(replay.alarms[0].evidence.pose) == pytest.approx((12, 5), abs=0.1)
    assert Replay(path, build_site()).alarms[0].evidence.pose == MAP_POSE


def test_equal_topics_need_option(tmp_path, caplog):
    path = write_bag(
        tmp_path / "bag", {"/a": send_pose(POSE_STAMPED), "/b": send_pose(POSE_STAMPED, xyz=(1, 1, 0))}
    )
    with pytest.raises(UserError, match="--pose-topic to one of /a, /b"):
        Replay(path)
    assert Replay(path, pose_topic="/b").alarms[0].evidence.pose == Pose(1, 1, 0)
    assert [frame.capture.pose for frame in read_frames(path)] == [None] * len(IMAGES)
    assert "/a, /b" in caplog.text


def test_odometry_is_compared_with_stations_only_if_they_are_in_its_frame(tmp_path):
    path = write_bag(tmp_path / "bag", ODOM)
    replay = Replay(path, build_site())
    assert (replay.alarms[0].evidence.pose, replay.route) == (None, [])
    assert "frame odom" in replay.summary
    assert Replay(path, build_site(frame_id="odom")).alarms[0].evidence.pose == Pose(2, 1, 0)


@pytest.mark.parametrize(
    ("camera_offset_s", "gps_offset_s"), [(0, 0), (37, 0), (0, 18), (-18, 0), (-(10**9), 0)]
)
def test_clock_offset_gives_true_position_and_warning(tmp_path, camera_offset_s, gps_offset_s):
    topics = {"/fix": lambda time_ns: BUILDER.build_fix(time_ns + gps_offset_s * 10**9, fly_north(time_ns))}
    replay = Replay(write_bag(tmp_path / "bag", topics, camera_offset_s, start_s=20))
    assert to_enu(replay.observations[2].capture.pose.position_m) == pytest.approx((0, 1.25, 0), abs=0.02)
    assert 0 <= round((replay.alarms[0].evidence.pose.y - ORIGIN[0]) * METRES_PER_DEGREE, 3) < 3
    assert ("the clock of /camera/image_raw" in replay.summary) == bool(camera_offset_s or gps_offset_s)


@pytest.mark.parametrize("rotation_deg", [0, 90, 180])
def test_rays_follow_gps_attitude_mount_and_image_rotation(tmp_path, rotation_deg):
    mount = BUILDER.build_mount(yaw_deg=-30, pitch_deg=20, roll_deg=rotation_deg, xyz=(0.5, 0, -0.2))
    mount.transforms.extend(BUILDER.build_tf(0, ("base_link", "gps", (0, 0, 0.3))).transforms)
    topics = {
        "/fix": lambda time_ns: BUILDER.build_fix(
            time_ns, fly_north(time_ns), variance=0.0004, frame_id="gps"
        ),
        "/mavros/local_position/pose": lambda time_ns: BUILDER.build_pose(POSE_STAMPED, time_ns, yaw_deg=90),
        "/tf_static": mount,
        "/camera/camera_info": BUILDER.build_camera_info((240, 320) if rotation_deg == 90 else (320, 240)),
    }
    path = write_bag(tmp_path / "bag", topics, rotation_deg=rotation_deg)
    observation = Replay(path).observations[2]
    pose = observation.capture.pose
    assert observation.rotation_deg == rotation_deg
    assert to_enu(pose.position_m) == pytest.approx((0, 1.75, -0.5), abs=1e-3)
    assert (pose.horizontal_sigma_m, pose.altitude_datum) == (pytest.approx(0.02, abs=1e-3), "ellipsoid")
    assert observation.capture.pan_tilt_deg == pytest.approx((-30, -20))
    point_above_centre = 160, 120 - FOCAL_LENGTH_PX * np.tan(np.radians(15))
    assert compute_level_ray(observation, point_above_centre) == pytest.approx(
        compute_direction(60, -5), abs=1e-5
    )
    assert list(read_frames(path))[2].capture == observation.capture


def test_moving_gimbal_is_interpolated_at_image_stamp(tmp_path):
    def send_gimbal(time_ns):
        pan = build_quaternion(100 * (time_ns - START_NS) / 1e9)
        return BUILDER.build_tf(
            time_ns,
            ("map", "base_link", (12, 5, 0), build_quaternion(90)),
            ("base_link", "camera_link", (0, 0, 1), pan),
        )

    optical_link = BUILDER.build_mount()
    del optical_link.transforms[0]
    topics = {"/tf": send_gimbal, "/tf_static": optical_link, "/calibration": BUILDER.build_camera_info()}
    path = write_bag(tmp_path / "bag", topics)
    assert "no calibrated CameraInfo for 320x240" in Replay(path).summary
    observation = Replay(path, camera_info_topic="/calibration").observations[2]
    assert (observation.capture.pose.frame_id, observation.capture.pose.position_m) == (
        "map",
        pytest.approx((12, 5, 1)),
    )
    assert compute_level_ray(observation, (160, 120)) == pytest.approx(compute_direction(115, 0))


@pytest.mark.parametrize(
    ("frame_id", "track_yaw_deg", "start_s", "has_orientation"),
    [("map", 90, 0, True), ("map", 0, 2, False), ("odom", 90, 0, False), ("odom", 90, 2, True)],
    ids=["map", "map that is not aligned", "unverified odometry", "verified odometry"],
)
def test_attitude_is_used_only_in_east_north_axes(
    tmp_path, frame_id, track_yaw_deg, start_s, has_orientation
):
    topics = {
        "/fix": lambda time_ns: BUILDER.build_fix(time_ns, fly_north(time_ns), variance=0.01),
        "/tf": lambda time_ns: BUILDER.build_tf(
            time_ns, (frame_id, "base_link", fly_north(time_ns)[1] * compute_direction(track_yaw_deg, 0))
        ),
    }
    replay = Replay(write_bag(tmp_path / "bag", {**topics, **CAMERA}, start_s=start_s))
    assert (replay.observations[0].capture.pose.orientation is not None) == has_orientation
    assert ("gives no object positions" in replay.summary) != has_orientation


def test_photos_have_own_position_time_and_relative_path(tmp_path):
    for index, tower in enumerate(["N1", "N2"]):
        write_geotagged_photo(tmp_path / "flight" / tower / "DJI_0001.JPG", IMAGES[index])
    write_geotagged_photo(tmp_path / "flight" / "N3" / "DJI_0001.JPG", IMAGES[2], gps={})
    replay = Replay(tmp_path / "flight")
    assert [(alarm.evidence.frame_id, alarm.evidence.pose) for alarm in replay.alarms] == [
        ("N1/DJI_0001.JPG", GPS_POSE),
        ("N2/DJI_0001.JPG", GPS_POSE),
        ("N3/DJI_0001.JPG", None),
    ]
    assert {alarm.raised_ns // 10**9 for alarm in replay.alarms} == {UNIX_TIME_S}
    assert replay.route == [GPS_POSE]


def test_video_with_subtitles_has_route(tmp_path):
    path = write_video(tmp_path / "DJI_0002.MP4", 4, format_name="mp4")
    path.with_suffix(".SRT").write_text("1\n00:00:00,000 --> 00:00:01,000\nGPS(8.2,47.1,16) BAROMETER:30.0\n")
    replay = Replay(path)
    assert replay.route == [GPS_POSE]
    assert "poses from the files' metadata" in replay.summary
