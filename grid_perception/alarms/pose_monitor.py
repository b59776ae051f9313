"""The health of the pose input. A stale pose is withheld from the rest of the alarm logic."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from grid_perception.alarms.input_health import InputHealth, InputState
from grid_perception.alarms.view_change import ViewChange, ViewChangeDetector
from grid_perception.core.capture import EARTH_FRAME
from grid_perception.core.clock import Clock
from grid_perception.core.observation import Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.camera_pose import to_planar_pose
from grid_perception.geometry.poses import Pose, PoseHistory
from grid_perception.geometry.transforms import TF_TOPIC
from grid_perception.site.asset_matching import AssetMatches
from grid_perception.site.model import NO_SITE, Site

_PERIODIC_TIMEOUT_S = 5.0
# A source that sends this many messages, over this time, while the robot is stationary is periodic.
# AMCL is not: it publishes only after the robot has moved.
_MIN_STATIONARY_MESSAGES, _MIN_STATIONARY_DURATION_S = 5, 2.0


def get_site_frame(site: Site) -> str:
    """Return the frame of the stations' poses, else EARTH_FRAME if the site has GPS positions, else ""."""
    poses = [station.target_pose for station in site.stations if station.target_pose]
    if any(not pose.gps for pose in poses):
        return site.frame_id
    return EARTH_FRAME if poses or site.structures else ""


class PoseMonitor:
    """Wraps a `PoseHistory`, and returns no pose while the monitored topic is stale."""

    def __init__(
        self, clock: Clock, history: PoseHistory, is_camera_fixed: bool, site: Site = NO_SITE
    ) -> None:
        """Monitor nothing until `set_topic`. With `is_camera_fixed`, a changed view implies robot motion."""
        self._site_frame_id = get_site_frame(site)
        self._clock = clock
        self._history = history
        self._is_camera_fixed = is_camera_fixed
        self._topic = ""
        self._connection_fault = ""
        self._message_fault = ""  # until the next valid pose
        self._last_pose_s = -math.inf
        self._is_periodic = False
        self._stationary_message_count = 0
        self._views: dict[str, ViewChangeDetector] = defaultdict(ViewChangeDetector)  # by camera

    def set_topic(self, topic: str, connection_fault: str) -> None:
        """Monitor `topic`. `connection_fault` states why it cannot deliver poses, or is ""."""
        if self._topic and topic != self._topic:
            self._history.clear_poses()
            self._message_fault, self._is_periodic = "", False
        self._topic, self._connection_fault = topic, connection_fault

    def on_pose(self, stamp_ns: int, pose: Pose | None) -> None:
        """Record a message, whose `pose` is None if it has no fix or is not finite."""
        if pose is None:
            self._message_fault = N_("{topic} has no valid fix").format(topic=self._topic)
            return
        self._history.add_pose(stamp_ns, pose)
        self._message_fault, self._last_pose_s = "", self._clock.elapsed_s
        self._views.clear()
        stationary_s = self._history.stationary_duration_s
        self._stationary_message_count = self._stationary_message_count + 1 if stationary_s else 0
        self._is_periodic |= (
            pose.gps
            or self._topic == TF_TOPIC
            or (
                self._stationary_message_count >= _MIN_STATIONARY_MESSAGES
                and stationary_s >= _MIN_STATIONARY_DURATION_S
            )
        )

    def check_view(self, observation: Observation, matches: AssetMatches) -> ViewChange:
        """Return how the switch detector's view has changed since the last pose message."""
        if not (self._topic and self._is_camera_fixed and self.latest_pose) or observation.is_photo:
            return ViewChange.NONE
        return self._views[observation.camera].add_frame(observation, matches, self._clock.elapsed_s)

    def invalidate_pose(self, reason: str) -> None:
        """Make the pose stale until the next message, because of the evidence `reason`."""
        self._message_fault = N_("{topic} is silent, although {reason}").format(
            topic=self._topic, reason=reason
        )

    @property
    def health(self) -> InputHealth:
        """Return the input's state, and the cause if it is not OK."""
        if not self._topic:
            return InputHealth(InputState.UNUSED)
        cause = self._connection_fault or self._message_fault
        pose = self._history.latest_pose
        if pose is None:
            return InputHealth(
                InputState.WAITING, cause or N_("no pose has arrived on {topic}").format(topic=self._topic)
            )
        if (
            not cause
            and self._is_periodic
            and self._clock.elapsed_s - self._last_pose_s > _PERIODIC_TIMEOUT_S
        ):
            cause = N_("{topic} has stopped").format(topic=self._topic)
        if cause:
            return InputHealth(InputState.STALE, cause)
        if not self.is_usable(pose):
            message = N_(
                "{topic} gives poses in frame {frame}, which tf does not connect to the stations' frame"
            )
            return InputHealth(InputState.OK, message.format(topic=self._topic, frame=pose.frame_id))
        return InputHealth(InputState.OK)

    @property
    def is_stale(self) -> bool:
        """Return whether the input has delivered poses, and the last one is no longer valid."""
        return self.health.state is InputState.STALE

    @property
    def latest_pose(self) -> Pose | None:
        """Return the most recent pose, or None if there is none or it is stale."""
        pose = self._history.latest_pose
        return pose if pose and self.is_usable(pose) and not self.is_stale else None

    @property
    def stationary_duration_s(self) -> float:
        """Return the time since the robot last moved, in seconds."""
        return self._history.stationary_duration_s

    def get_pose_at(self, stamp_ns: int) -> Pose | None:
        """Return the pose at `stamp_ns`, or None if it is unknown or stale.

        A GPS fix stays valid for the frames near its own stamp, since the history limits its age.
        """
        pose = self._history.get_pose_at(stamp_ns)
        return pose if pose and self.is_usable(pose) and (pose.gps or not self.is_stale) else None

    def get_frame_pose(self, observation: Observation) -> Pose | None:
        """Return the robot's pose at the exposure of a frame, or None if it is unknown or stale."""
        stamp_ns = observation.capture.pose_stamp_ns or observation.stamp_ns
        return self.get_file_pose(observation) or self.get_pose_at(stamp_ns)

    def get_file_pose(self, observation: Observation) -> Pose | None:
        """Return the pose that a frame's own file records, if no topic supplies the robot's."""
        if self._topic or observation.capture.pose is None:
            return None
        pose = to_planar_pose(observation.capture.pose)
        return pose if self.is_usable(pose) else None

    def validate_capture(self, observation: Observation) -> Observation:
        """Return `observation` without its camera's pose if that is a stale one. A GPS fix expires itself."""
        capture = observation.capture
        if capture.pose is None or capture.pose.frame_id == EARTH_FRAME or not self.is_stale:
            return observation
        return replace(observation, capture=replace(capture, pose=None))

    def is_usable(self, pose: Pose) -> bool:
        """Return False for a pose in a frame such as odom if the site's stations are in another frame."""
        return not pose.frame_id or self._site_frame_id in ("", EARTH_FRAME)
