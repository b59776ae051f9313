"""Rays, directions and uncertainties of a located camera."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME, CameraPose, Quaternion, Vector
from grid_perception.core.observation import Observation
from grid_perception.core.rotation import unrotate_points
from grid_perception.geometry.camera_model import unproject_pixels
from grid_perception.geometry.geodesy import (
    GeodeticPosition,
    compute_enu_orientation,
    compute_level_orientation,
    to_geodetic_position,
)
from grid_perception.geometry.poses import Pose
from grid_perception.geometry.rotations import (
    OPTICAL_IN_BODY,
    build_quaternion,
    compute_yaw_and_elevation_deg,
    invert_quaternion,
    multiply_quaternions,
    rotate_vector,
    to_rotation_matrix,
)


def compute_rays(observation: Observation, points_xy: ArrayLike) -> NDArray[np.float64] | None:
    """Return the unit direction of each point, in the frame of `observation.capture.pose`.

    Args:
        observation: Supplies the camera's pose and model, and the image's size and rotation.
        points_xy: N x 2 pixels of the upright image, like the observation's boxes.

    Returns:
        An N x 3 array, or None if the camera's orientation or model is unknown.
    """
    pose, model = observation.capture.pose, observation.capture.model
    if pose is None or pose.orientation is None or model is None:
        return None
    points = np.asarray(points_xy, np.float32).reshape(-1, 2)
    source_points = unrotate_points(points, observation.size_wh, observation.rotation_deg)
    return unproject_pixels(model, source_points) @ to_rotation_matrix(pose.orientation).T


def compute_view_direction_deg(pose: CameraPose) -> tuple[float, float] | None:
    """Return the optical axis's yaw, counter-clockwise from x or east, and its elevation, if known."""
    if pose.orientation is None:
        return None
    into_level_axes = invert_quaternion(compute_level_orientation(pose.frame_id, pose.position_m))
    orientation = multiply_quaternions(into_level_axes, pose.orientation)
    return compute_yaw_and_elevation_deg(rotate_vector(orientation, (0.0, 0.0, 1.0)))


def to_gps_pose(position_m: Vector) -> Pose:
    """Return the latitude and longitude of a position in the `earth` frame."""
    position = to_geodetic_position(position_m)
    # Nine decimals are 0.1 mm, and remove the rounding errors of the conversion.
    return Pose(round(position.longitude_deg, 9), round(position.latitude_deg, 9), gps=True)


def to_planar_pose(pose: CameraPose) -> Pose:
    """Return the camera's horizontal position, with its yaw unless it is a GPS position."""
    if pose.frame_id == EARTH_FRAME:
        return to_gps_pose(pose.position_m)
    direction_deg = compute_view_direction_deg(pose)
    frame_id = "" if pose.frame_id == MAP_FRAME else pose.frame_id
    return Pose(*pose.position_m[:2], direction_deg[0] if direction_deg else None, frame_id=frame_id)


def build_gimbal_orientation(
    position: GeodeticPosition, heading_deg: float, elevation_deg: float, roll_deg: float = 0.0
) -> Quaternion:
    """Return `CameraPose.orientation` in the `earth` frame for a gimbal's angles.

    Args:
        position: The camera's position.
        heading_deg: Clockwise from true north.
        elevation_deg: Up from the horizon.
        roll_deg: Clockwise, as seen from behind the camera.
    """
    body_orientation = build_quaternion(90 - heading_deg, -elevation_deg, roll_deg)
    return multiply_quaternions(compute_enu_orientation(position), body_orientation, OPTICAL_IN_BODY)
