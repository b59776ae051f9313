"""The direction of a pan-tilt camera relative to the robot."""

from __future__ import annotations

import math
from typing import NamedTuple

from grid_perception.core.capture import Capture
from grid_perception.geometry.poses import Pose

DIRECTION_NOISE_DEG = 2.0  # a smaller change is not camera motion


class CameraDirection(NamedTuple):
    """The direction of the optical axis in the robot's base frame."""

    pan_deg: float  # to the left of the x axis
    tilt_deg: float  # above the horizontal

    def compute_angle_deg(self, other: CameraDirection) -> float:
        """Return the angle between the two directions, from 0 to 180 degrees."""
        tilt, other_tilt = math.radians(self.tilt_deg), math.radians(other.tilt_deg)
        pan_cosine = math.cos(math.radians(self.pan_deg - other.pan_deg))
        cosine = math.sin(tilt) * math.sin(other_tilt) + math.cos(tilt) * math.cos(other_tilt) * pan_cosine
        return math.degrees(math.acos(max(-1.0, min(cosine, 1.0))))

    def convert_to_pose(self, source: Pose | None, target: Pose | None) -> CameraDirection:
        """Return the pan at which a robot at `target` looks as this one does at `source`, with the same tilt.

        The direction is unchanged if either yaw is unknown.
        """
        if source is None or target is None or source.yaw_deg is None or target.yaw_deg is None:
            return self
        return self._replace(pan_deg=self.pan_deg + (source.yaw_deg - target.yaw_deg + 180) % 360 - 180)


def get_camera_direction(capture: Capture) -> CameraDirection | None:
    """Return the direction that tf gave for an image, or None."""
    pan_tilt_deg = capture.pan_tilt_deg
    return CameraDirection(*pan_tilt_deg) if pan_tilt_deg else None


def has_turned(first: CameraDirection | None, second: CameraDirection | None) -> bool:
    """Return whether two directions differ by more than noise, or only one of them is known."""
    if first is None or second is None:
        return first is not second
    return first.compute_angle_deg(second) > DIRECTION_NOISE_DEG
