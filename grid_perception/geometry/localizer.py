"""Locates the robot, and the camera at each exposure, from tf, pose messages and CameraInfo."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import (
    EARTH_FRAME,
    MAP_FRAME,
    AltitudeDatum,
    CameraModel,
    CameraPose,
    Capture,
)
from grid_perception.core.clock import SECOND_NS
from grid_perception.geometry.camera_info import parse_camera_info, resize_camera_model
from grid_perception.geometry.camera_mount import is_optical_frame
from grid_perception.geometry.camera_pose import to_gps_pose
from grid_perception.geometry.clock_offsets import ImageTime, LagEstimator
from grid_perception.geometry.geodesy import compute_level_orientation
from grid_perception.geometry.heading_check import HeadingCheck
from grid_perception.geometry.pose_messages import (
    MAP_ACCURACY,
    POSE_WITH_COVARIANCE,
    Accuracy,
    PoseSample,
    parse_pose_message,
)
from grid_perception.geometry.pose_sources import PoseSource
from grid_perception.geometry.poses import Pose, PoseUpdate
from grid_perception.geometry.rotations import OPTICAL_IN_BODY, compute_yaw_and_elevation_deg, rotate_vector
from grid_perception.geometry.transform_series import MAX_SAMPLE_AGE_S, Transform, TransformSeries
from grid_perception.geometry.transforms import TF_TOPIC, TransformBuffer, get_header_stamp_ns

_MIN_TF_POSE_INTERVAL_NS = 50_000_000
_UNKNOWN_MOUNT_SIGMA_M = 0.5
_MOUNT_SIGMA_DEG = 0.5  # of a gimbal's encoders, or of a mount's calibration


class ImageHeader(NamedTuple):
    """Holds what identifies an image's camera and exposure."""

    camera: str
    frame_id: str
    stamp_ns: int
    received_ns: int
    source_size_wh: SizeWH
    is_photo: bool = False
    consumer: str = ""  # separates the copies of one camera's stream, which arrive in any order


class _RobotPose(NamedTuple):
    frame_id: str
    child_frame_id: str
    transform: Transform
    accuracy: Accuracy


class _TopicHistory(NamedTuple):
    series: TransformSeries
    latest: PoseSample


class Localizer:
    """Combines the messages that locate a camera. Only `transforms` and `add_camera_info` are thread-safe.

    Args:
        transforms: The tf tree, which the caller keeps up to date.

    Attributes:
        camera_frame_id: The frame of the latest image.
        warnings: The current clock offsets and contradictions, by subject.
        limitations: Why the latest image of each camera has no rays, or "", by camera.
    """

    def __init__(self, transforms: TransformBuffer) -> None:
        self.transforms = transforms
        self.source = PoseSource()
        self.camera_frame_id = ""
        self.warnings: dict[str, str] = {}
        self.limitations: dict[str, str] = {}
        self._histories: dict[str, _TopicHistory] = {}
        self._camera_infos: dict[str, tuple[CameraModel | None, str]] = {}  # with their frame ids
        self._camera_lags: dict[tuple[str, bool, str], LagEstimator] = defaultdict(LagEstimator)
        self._heading_check = HeadingCheck()
        self._tf_pose_stamp_ns = 0

    def set_source(self, source: PoseSource) -> None:
        """Locate the robot by `source` from now on."""
        if source != self.source:
            self.source, self._heading_check = source, HeadingCheck()
            self._histories = {
                topic: history for topic, history in self._histories.items() if topic in source
            }

    def add_camera_info(self, camera: str, message: Any) -> None:
        """Store the CameraInfo of the images of `camera`."""
        self._camera_infos[camera] = parse_camera_info(message, camera), message.header.frame_id

    def add_pose_message(
        self, topic: str, type_name: str, message: Any, arrival_ns: int
    ) -> PoseUpdate | None:
        """Record a message of one of the source's topics.

        Returns:
            The robot's planar pose, or None if `topic` gives only the attitude.
        """
        stamp_ns, sample = get_header_stamp_ns(message.header), parse_pose_message(message)
        if sample:
            history = self._histories.get(topic)
            if history and history.latest.frame_id == sample.frame_id:
                series = history.series
            else:
                series = TransformSeries(math.inf if type_name == POSE_WITH_COVARIANCE else MAX_SAMPLE_AGE_S)
            series.add_sample(stamp_ns, arrival_ns, sample.transform)
            self._histories[topic] = _TopicHistory(series, sample)
        if topic != self.source.topic:
            return None
        if sample is None:
            return PoseUpdate(stamp_ns, None)
        if sample.fix is None:
            return PoseUpdate(stamp_ns, self._get_planar_pose())
        if local_pose := self._locate_robot(self.source.attitude_topic, None):
            local_position_m = local_pose.transform.translation_m
            self._heading_check.add_position(sample.fix, sample.accuracy.horizontal_m, local_position_m)
        return PoseUpdate(stamp_ns, Pose(sample.fix.longitude_deg, sample.fix.latitude_deg, gps=True))

    def poll_tf_pose(self) -> PoseUpdate | None:
        """Return the robot's planar pose if the source is tf and has a new one, at up to 20 Hz."""
        series = self._get_source_series() if self.source.topic == TF_TOPIC else None
        if series is None:
            return None
        stamp_ns, _ = series.latest_sample
        if 0 <= stamp_ns - self._tf_pose_stamp_ns < _MIN_TF_POSE_INTERVAL_NS:
            return None
        self._tf_pose_stamp_ns = stamp_ns
        return PoseUpdate(stamp_ns, self._get_planar_pose())

    def locate_image(self, image: ImageHeader) -> Capture:
        """Return the camera's pose and model at the exposure of `image`, as far as they are known."""
        lag = self._camera_lags[image.camera, image.is_photo, image.consumer]
        lag.add_sample(image.stamp_ns or image.received_ns, image.received_ns)
        time = ImageTime(image.stamp_ns or image.received_ns, lag.lag_ns, image.is_photo)
        model, info_frame_id = self._camera_infos.get(image.camera, (None, ""))
        if model:
            # A CameraInfo that is shared with the video may be of another lens than the photo's.
            is_applicable = not image.is_photo or model.size_wh == image.source_size_wh
            model = resize_camera_model(model, image.source_size_wh) if is_applicable else None
        self.camera_frame_id = frame_id = (image.frame_id or info_frame_id).lstrip("/")
        pose = self._locate_camera(frame_id, time)
        mount = self._lookup_mount(self.transforms.find_base_frame(frame_id), frame_id, time)
        pan_tilt_deg = mount and compute_yaw_and_elevation_deg(rotate_vector(mount.rotation, (0.0, 0.0, 1.0)))
        offset_ns = self._check_clock_offset(image.camera, time)
        capture = Capture(
            pose, model, pan_tilt_deg, pose_stamp_ns=time.stamp_ns + offset_ns if offset_ns else 0
        )
        self.limitations[image.camera] = self._describe_limitation(image, capture)
        return capture

    def _get_source_series(self) -> TransformSeries | None:
        if self.source.topic != TF_TOPIC:
            history = self._histories.get(self.source.topic)
            return history.series if history else None
        base_id = self.transforms.find_base_frame(self.camera_frame_id)
        return self.transforms.find_moving_series(self.transforms.find_world_frame(base_id), base_id)

    def _get_planar_pose(self) -> Pose | None:
        robot = self._locate_source(None)
        if robot is None:
            return None
        if robot.frame_id == EARTH_FRAME:
            return to_gps_pose(robot.transform.translation_m)
        x_m, y_m, _ = robot.transform.translation_m
        yaw_deg, _ = compute_yaw_and_elevation_deg(rotate_vector(robot.transform.rotation, (1.0, 0.0, 0.0)))
        return Pose(
            x_m, y_m, yaw_deg, frame_id="" if self.transforms.is_map_frame(robot.frame_id) else robot.frame_id
        )

    def _locate_source(self, time: ImageTime | None) -> _RobotPose | None:
        """Return `_locate_robot` of the source, in the `earth` frame if tf and the site allow that."""
        robot = self._locate_robot(self.source.topic, time)
        if robot and self.transforms.is_map_frame(robot.frame_id) and not self.transforms.has_site_map:
            map_in_earth = self.transforms.lookup_transform(EARTH_FRAME, robot.frame_id, None)
            if map_in_earth:
                return robot._replace(frame_id=EARTH_FRAME, transform=map_in_earth.compose(robot.transform))
        return robot

    def _locate_robot(self, topic: str, time: ImageTime | None) -> _RobotPose | None:
        """Return the pose by `topic` at `time`, or else its latest, in the map frame if tf leads there."""
        transforms = self.transforms
        base_id = transforms.find_base_frame(self.camera_frame_id)
        if topic == TF_TOPIC:
            world_id = transforms.find_world_frame(base_id)
            transform = transforms.lookup_transform(world_id, base_id, time) if base_id != world_id else None
            return transform and _RobotPose(world_id, base_id, transform, MAP_ACCURACY)
        if topic not in self._histories:
            return None
        series, latest = self._histories[topic]
        transform = series.interpolate(time) if time else latest.transform
        frame_id = latest.frame_id
        world_id = frame_id if latest.fix else transforms.find_world_frame(frame_id)
        if transform and world_id != frame_id and self.transforms.is_map_frame(world_id):
            frame_in_map = transforms.lookup_transform(world_id, frame_id, time)
            frame_id, transform = world_id, frame_in_map and frame_in_map.compose(transform)
        return transform and _RobotPose(
            frame_id, latest.child_frame_id or base_id, transform, latest.accuracy
        )

    def _locate_camera(self, frame_id: str, time: ImageTime) -> CameraPose | None:
        robot = self._locate_source(time)
        if robot is None:
            return None
        history = self._histories.get(self.source.topic)
        datum: AltitudeDatum = "ellipsoid" if robot.frame_id == EARTH_FRAME else "none"
        if history and history.latest.fix:
            datum = history.latest.altitude_datum
            camera = self._locate_camera_by_gps(robot, frame_id, time)
        else:
            mount = self._lookup_mount(robot.child_frame_id, frame_id, time)
            camera = mount and robot.transform.compose(mount)
        position = camera or robot.transform
        extra_sigma_m = math.hypot(position.sigma_m, 0.0 if camera else _UNKNOWN_MOUNT_SIGMA_M)
        return CameraPose(
            frame_id=MAP_FRAME if self.transforms.is_map_frame(robot.frame_id) else robot.frame_id,
            position_m=position.translation_m,
            horizontal_sigma_m=math.hypot(robot.accuracy.horizontal_m, extra_sigma_m),
            vertical_sigma_m=math.hypot(robot.accuracy.vertical_m, extra_sigma_m),
            orientation=camera.rotation if camera else None,
            orientation_sigma_deg=math.hypot(_MOUNT_SIGMA_DEG, position.sigma_deg),
            heading_sigma_deg=robot.accuracy.heading_deg,
            altitude_datum=datum,
        )

    def _locate_camera_by_gps(self, antenna: _RobotPose, frame_id: str, time: ImageTime) -> Transform | None:
        """Return the camera's pose in the `earth` frame, or None if its orientation is unknown."""
        attitude = self._locate_robot(self.source.attitude_topic, time)
        if attitude is None:
            return None
        is_aligned = self._heading_check.is_aligned
        self.warnings["heading"] = ""
        if is_aligned is False:
            self.warnings["heading"] = (
                f"the x axis of frame {attitude.frame_id} does not point east, so cameras have no orientation"
            )
        # REP 105 aligns the map with east and north where there is GPS. Odometry may start at any heading.
        if not (self.transforms.is_map_frame(attitude.frame_id) if is_aligned is None else is_aligned):
            return None
        mount = self._lookup_mount(attitude.child_frame_id, frame_id, time)
        if mount is None:
            return None
        antenna_mount = self.transforms.lookup_transform(
            attitude.child_frame_id, antenna.child_frame_id, time
        )
        antenna_to_base = Transform(antenna_mount.translation_m).invert() if antenna_mount else Transform()
        enu_orientation = compute_level_orientation(EARTH_FRAME, antenna.transform.translation_m)
        rotation = Transform(rotation=attitude.transform.rotation, sigma_deg=attitude.transform.sigma_deg)
        enu_axes = antenna.transform._replace(rotation=enu_orientation)
        return enu_axes.compose(rotation).compose(antenna_to_base).compose(mount)

    def _lookup_mount(self, base_id: str, frame_id: str, time: ImageTime) -> Transform | None:
        """Return the pose of the camera's optical axes in `base_id`, or None if tf does not have it."""
        mount = self.transforms.lookup_transform(base_id, frame_id, time) if base_id and frame_id else None
        if mount is None or is_optical_frame(self.transforms, frame_id):
            return mount
        return mount.compose(Transform(rotation=OPTICAL_IN_BODY))

    def _check_clock_offset(self, camera: str, time: ImageTime) -> int:
        """Return the offset from the clock of `camera` to that of the source, and update its warning."""
        series = self._get_source_series()
        offset_ns = time.compute_offset_ns(series.lag) if series else 0
        self.warnings[camera] = ""
        if offset_ns:
            self.warnings[camera] = (
                f"the clock of {camera} is {abs(offset_ns) / SECOND_NS:.0f} s "
                f"{'behind' if offset_ns > 0 else 'ahead of'} that of {self.source.topic}, "
                "so images are matched with poses by arrival time"
            )
        return offset_ns

    def _describe_limitation(self, image: ImageHeader, capture: Capture) -> str:
        pose = capture.pose
        if pose is None:
            return "no pose at the image's stamp"
        if pose.orientation is None and capture.pan_tilt_deg is None:
            return f"tf does not connect frame {self.camera_frame_id!r} to the robot"
        if pose.orientation is None:
            return "neither tf nor a pose topic gives the robot's attitude in east-north-up axes"
        if capture.model is None:
            return "no calibrated CameraInfo for {}x{} pixels".format(*image.source_size_wh)
        return ""
