"""Parsing of the pose messages, from rclpy or from a bag."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from grid_perception.core.capture import EARTH_FRAME, AltitudeDatum
from grid_perception.geometry.geodesy import GeodeticPosition, is_valid_fix, to_earth_frame
from grid_perception.geometry.transform_series import Transform, parse_transform

POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
NAV_SAT_FIX = "sensor_msgs/msg/NavSatFix"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE_TYPES = (POSE_WITH_COVARIANCE, NAV_SAT_FIX, ODOMETRY, POSE_STAMPED)  # in order of preference

# Jazzy's default status is -2, "unknown", which drivers that never set it send with every valid fix.
_STATUS_NO_FIX, _STATUS_GROUND_BASED_AUGMENTATION = -1, 2


class Accuracy(NamedTuple):
    """Holds the standard deviations of a position along each horizontal axis and vertically, and of a yaw."""

    horizontal_m: float
    vertical_m: float
    heading_deg: float


# For sources that state no accuracy.
MAP_ACCURACY = Accuracy(0.1, 0.1, 0.5)
GPS_ACCURACY = Accuracy(2.0, 4.0, 2.0)
RTK_ACCURACY = Accuracy(0.1, 0.2, 0.5)
UNKNOWN_ALTITUDE_SIGMA_M = 100.0


class PoseSample(NamedTuple):
    """Holds the content of a valid pose message."""

    frame_id: str  # EARTH_FRAME for a GPS fix, which has no rotation
    child_frame_id: str  # what has the pose: the antenna, or odometry's child frame; "" for the robot's base
    transform: Transform
    accuracy: Accuracy
    fix: GeodeticPosition | None = None
    altitude_datum: AltitudeDatum = "none"


def parse_pose_message(message: Any) -> PoseSample | None:
    """Return the content of a message of `POSE_TYPES`, or None if it has no fix or an invalid value."""
    frame_id = message.header.frame_id.lstrip("/")
    if hasattr(message, "latitude"):
        return _parse_fix(message, frame_id)
    pose = getattr(message.pose, "pose", message.pose)
    transform = parse_transform(pose.position, pose.orientation)
    if transform is None:
        return None
    accuracy = MAP_ACCURACY
    if hasattr(message.pose, "covariance"):
        variances = message.pose.covariance[::7]
        accuracy = Accuracy(
            _to_sigma(max(variances[:2]), accuracy.horizontal_m),
            _to_sigma(variances[2], accuracy.vertical_m),
            math.degrees(_to_sigma(variances[5], math.radians(accuracy.heading_deg))),
        )
    return PoseSample(frame_id, getattr(message, "child_frame_id", "").lstrip("/"), transform, accuracy)


def build_gps_accuracy(horizontal_m: float, vertical_m: float) -> Accuracy:
    """Return the accuracy of a fix. The heading is as good as RTK's if the position is."""
    is_rtk = horizontal_m <= RTK_ACCURACY.horizontal_m
    return Accuracy(horizontal_m, vertical_m, (RTK_ACCURACY if is_rtk else GPS_ACCURACY).heading_deg)


def _parse_fix(message: Any, antenna_frame_id: str) -> PoseSample | None:
    status = message.status.status
    if status == _STATUS_NO_FIX or not is_valid_fix(message.latitude, message.longitude):
        return None
    default = RTK_ACCURACY if status == _STATUS_GROUND_BASED_AUGMENTATION else GPS_ACCURACY
    variances = message.position_covariance[::4]
    has_altitude = math.isfinite(message.altitude)
    accuracy = build_gps_accuracy(
        _to_sigma(max(variances[:2]), default.horizontal_m),
        _to_sigma(variances[2], default.vertical_m) if has_altitude else UNKNOWN_ALTITUDE_SIGMA_M,
    )
    fix = GeodeticPosition(message.latitude, message.longitude, message.altitude if has_altitude else 0.0)
    transform = Transform(to_earth_frame(fix))
    datum: AltitudeDatum = "ellipsoid" if has_altitude else "none"
    return PoseSample(EARTH_FRAME, antenna_frame_id, transform, accuracy, fix, datum)


def _to_sigma(variance: float, default: float) -> float:
    # Drivers mark an unknown or unused variance with 0, -1 or a huge value.
    return math.sqrt(variance) if 0 < variance < 1e5 else default
