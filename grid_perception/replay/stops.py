"""Finds the stops of a recorded patrol, and the directions in which the camera rested at each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

import cv2
import numpy as np

from grid_perception.alarms.inspection_scheduler import MIN_STOP_DURATION_S
from grid_perception.core.arrays import Pixels
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.frame import Frame
from grid_perception.geometry.poses import Pose
from grid_perception.replay.inputs import PoseUpdate, Recording
from grid_perception.site.camera_direction import CameraDirection, get_camera_direction, has_turned
from grid_perception.site.registration import is_same_view, make_thumbnail

_SETTLING_TIME_S = 0.5  # the first frames of a stop may have been captured while moving


@dataclass
class Stop:
    """Represents a photo, or an interval of video in which the camera is stationary."""

    pose: Pose | None
    thumbnail: Pixels
    start_ns: int
    sharpest_frame: Frame
    direction: CameraDirection | None  # of the first frame
    sharpness: float = -1.0
    duration_s: float = 0.0

    @property
    def is_long_enough(self) -> bool:
        """Return whether a video stop lasts long enough to count as a view."""
        return self.duration_s >= MIN_STOP_DURATION_S - _SETTLING_TIME_S

    def add_frame(self, frame: Frame, time_ns: int, sharpness: float) -> None:
        """Extend the stop to `time_ns`, and keep `frame` if it is the sharpest since the camera settled."""
        self.duration_s = (time_ns - self.start_ns) / SECOND_NS
        if self.duration_s >= _SETTLING_TIME_S and sharpness > self.sharpness:
            self.sharpest_frame, self.sharpness = frame, sharpness


def find_stops(recording: Recording) -> Iterator[Stop]:
    """Yield each photo, and each long enough interval with a constant pose and camera direction.

    Without tf, the image shows whether the camera has turned. Flicker or a passer-by may keep the image from
    ever being still, so a stop of the robot that has no still interval is yielded whole.
    """
    pose: Pose | None = None
    robot_stop: Stop | None = None  # None once one of its intervals has been yielded
    camera_stop: Stop | None = None

    def finish_stops(has_robot_moved: bool) -> Iterator[Stop]:
        nonlocal robot_stop
        if camera_stop and camera_stop.is_long_enough:
            robot_stop = None
            yield camera_stop
        elif has_robot_moved and robot_stop and robot_stop.is_long_enough:
            yield robot_stop

    arrival_pose: Pose | None = None
    for time_ns, content in recording:
        if isinstance(content, PoseUpdate):
            pose = content.pose
        if not isinstance(content, Frame):
            continue
        grey = np.asarray(cv2.cvtColor(content.get_resized_pixels((640, 360)), cv2.COLOR_BGR2GRAY), np.uint8)
        fields = pose, make_thumbnail(grey), time_ns, content, get_camera_direction(content.capture)
        candidate = Stop(*fields)
        if content.is_photo:
            yield candidate
            continue
        has_robot_moved = pose is not None and not pose.is_within_noise(arrival_pose)
        if camera_stop is None or has_robot_moved or not _is_same_direction(camera_stop, candidate):
            yield from finish_stops(has_robot_moved)
            camera_stop = candidate
        if has_robot_moved:
            arrival_pose, robot_stop = pose, None if candidate.direction else Stop(*fields)
        sharpness = float(cv2.Laplacian(grey, cv2.CV_32F).var())
        for stop in filter(None, (camera_stop, robot_stop)):
            stop.add_frame(content, time_ns, sharpness)
    yield from finish_stops(has_robot_moved=True)


def _is_same_direction(stop: Stop, candidate: Stop) -> bool:
    if stop.direction or candidate.direction:
        return not has_turned(stop.direction, candidate.direction)
    return is_same_view(stop.thumbnail, candidate.thumbnail)
