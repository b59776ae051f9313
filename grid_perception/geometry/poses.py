"""Planar robot poses, and their lookup by timestamp."""

from __future__ import annotations

import bisect
import math
from typing import Any, NamedTuple, Optional

from grid_perception.core.clock import SECOND_NS, Clock

METRES_PER_DEGREE = 111_195.0
_MIN_HISTORY_LENGTH = 4000  # over a minute at 50 Hz, which covers a photo's time in the queue
# Map poses do not expire, since AMCL publishes nothing while the robot is stationary.
_MAX_GPS_FIX_AGE_NS = 5 * SECOND_NS
# A frame stamped this long before the oldest pose is assumed to use a different clock.
_CLOCK_MISMATCH_NS = 600 * SECOND_NS
_MAP_NOISE_M, _GPS_NOISE_M, _YAW_NOISE_DEG = 0.05, 1.5, 2.0


def compute_angle_difference_deg(first_deg: float, second_deg: float, period_deg: float = 360.0) -> float:
    """Return the smallest absolute difference between two angles. Use `period_deg=180` for axes."""
    return abs((first_deg - second_deg + period_deg / 2) % period_deg - period_deg / 2)


class Pose(NamedTuple):
    """Represents a planar pose in the map frame, or a GPS position if `gps` is true."""

    x: float  # metres, or degrees of longitude
    y: float  # metres, or degrees of latitude
    yaw_deg: Optional[float] = None
    gps: bool = False
    frame_id: str = ""  # set only for a frame other than the map, such as odom

    def to_summary(self) -> dict[str, Any]:
        """Return the fields by name for JSON output, without an empty `frame_id`."""
        return {name: value for name, value in self._asdict().items() if value != ""}

    def compute_offset_m(self, other: Pose) -> tuple[float, float]:
        """Return the vector to `other` in metres: (x, y) in the map frame, or (east, north) for GPS."""
        if not self.gps:
            return other.x - self.x, other.y - self.y
        east_deg = (other.x - self.x + 180) % 360 - 180
        east_m = east_deg * math.cos(math.radians(self.y)) * METRES_PER_DEGREE
        return east_m, (other.y - self.y) * METRES_PER_DEGREE

    def compute_distance_m(self, other: Pose) -> float:
        """Return the distance to `other` in metres, or infinity if it is in another frame."""
        has_same_frame = self.gps == other.gps and self.frame_id == other.frame_id
        return math.hypot(*self.compute_offset_m(other)) if has_same_frame else math.inf

    def compute_yaw_difference_deg(self, other: Pose) -> float:
        """Return the absolute yaw difference, from 0 to 180 degrees, or 0 if either yaw is unknown."""
        if self.yaw_deg is None or other.yaw_deg is None:
            return 0.0
        return compute_angle_difference_deg(self.yaw_deg, other.yaw_deg)

    def is_near(
        self, other: Pose | None, max_distance_m: float, max_yaw_difference_deg: float = 180.0
    ) -> bool:
        """Return whether `other` is within both limits. None is never near."""
        return (
            other is not None
            and self.compute_distance_m(other) <= max_distance_m
            and self.compute_yaw_difference_deg(other) <= max_yaw_difference_deg
        )

    def is_within_noise(self, other: Pose | None) -> bool:
        """Return whether `other` differs by no more than the localisation noise of a stationary robot."""
        return self.is_near(other, _GPS_NOISE_M if self.gps else _MAP_NOISE_M, _YAW_NOISE_DEG)


class PoseUpdate(NamedTuple):
    """Holds the robot's pose by one message. `pose` is None if the message has no valid pose."""

    stamp_ns: int
    pose: Optional[Pose]


class PoseHistory:
    """Buffers recent poses for lookup by frame stamp, and tracks how long the robot is stationary."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stamps_ns: list[int] = []
        self._poses: list[Pose] = []
        self._stationary_pose: Pose | None = None
        self._stationary_since_s = 0.0

    def clear_poses(self) -> None:
        """Discard every pose."""
        self._stamps_ns, self._poses = [], []

    def add_pose(self, stamp_ns: int, pose: Pose) -> None:
        """Append `pose`, discarding any poses with later stamps, which are stale after a bag restarts."""
        index = bisect.bisect_right(self._stamps_ns, stamp_ns)
        self._stamps_ns[index:] = [stamp_ns]
        self._poses[index:] = [pose]
        if len(self._stamps_ns) > 2 * _MIN_HISTORY_LENGTH:
            del self._stamps_ns[:_MIN_HISTORY_LENGTH]
            del self._poses[:_MIN_HISTORY_LENGTH]
        if not pose.is_within_noise(self._stationary_pose):
            self._stationary_pose = pose
            self._stationary_since_s = self._clock.elapsed_s

    @property
    def latest_pose(self) -> Pose | None:
        """Return the most recent pose, or None if there is none."""
        return self._poses[-1] if self._poses else None

    @property
    def stationary_duration_s(self) -> float:
        """Return the time since the robot last moved, in seconds."""
        return self._clock.elapsed_s - self._stationary_since_s

    def get_pose_at(self, stamp_ns: int) -> Pose | None:
        """Return the last pose at or before `stamp_ns`.

        Later poses are not used, since a live node may not have received them yet.

        Returns:
            The latest pose if the stamps are not comparable (zero, or from different clocks).
            None if no pose precedes `stamp_ns`, or if that pose is a GPS fix more than 5 s older.
        """
        if not self._poses:
            return None
        if not stamp_ns or not self._stamps_ns[-1] or stamp_ns < self._stamps_ns[0] - _CLOCK_MISMATCH_NS:
            return self.latest_pose
        index = bisect.bisect_right(self._stamps_ns, stamp_ns) - 1
        if index < 0:
            return None
        pose = self._poses[index]
        if pose.gps and stamp_ns - self._stamps_ns[index] > _MAX_GPS_FIX_AGE_NS:
            return None
        return pose
