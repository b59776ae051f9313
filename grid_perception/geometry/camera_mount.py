"""The orientation of a camera on its robot: the axis convention of its frame, and its image rotation."""

from __future__ import annotations

import math
import re

from grid_perception.core.capture import Vector
from grid_perception.geometry.rotations import invert_quaternion, rotate_vector
from grid_perception.geometry.transforms import TransformBuffer, is_base_frame, is_world_frame

_NOT_Z_UP_FRAME_PATTERN = re.compile(r"optical|(\b|_)(ned|frd|ecef|earth)$")
# Below this, the optical axis is within 20 degrees of vertical, and no side of the image is the top.
_MIN_UP_COMPONENT = math.sin(math.radians(20))
# The margin to 45 degrees keeps a rolling gimbal from alternating between two rotations.
_MAX_ROLL_ERROR_DEG = 35.0


def find_z_up_ancestor(transforms: TransformBuffer, frame_id: str) -> str:
    """Return the nearest base_link, base_footprint, odom or map at or above `frame_id`, or ""."""
    ancestors = transforms.list_ancestors(frame_id)
    return next((name for name in ancestors if is_base_frame(name) or is_world_frame(name)), "")


def compute_image_rotation_deg(transforms: TransformBuffer, frame_id: str) -> int | None:
    """Return the clockwise rotation that makes an image in `frame_id` upright: 0, 90, 180 or 270.

    Returns:
        None if the frame is unknown, or the camera points nearly vertically or is rolled diagonally.
    """
    up_vector = _compute_up_vector(transforms, frame_id)
    if up_vector is None:
        return None
    up_x, up_y, up_z = up_vector
    if _is_optical(frame_id, up_vector):
        return _select_quarter_turn_deg(up_x, up_y)
    return _select_quarter_turn_deg(-up_y, -up_z)


def is_optical_frame(transforms: TransformBuffer, frame_id: str) -> bool:
    """Return whether a camera's frame has z forward and y down, as opposed to x forward and z up."""
    up_vector = _compute_up_vector(transforms, frame_id)
    return "optical" in frame_id if up_vector is None else _is_optical(frame_id, up_vector)


def _is_optical(frame_id: str, up_vector: Vector) -> bool:
    # sensor_msgs requires an optical frame, but many drivers name a body frame.
    up_x, up_y, up_z = up_vector
    if "optical" in frame_id or _select_quarter_turn_deg(up_x, up_y) == 0:
        return True
    return _select_quarter_turn_deg(-up_y, -up_z) != 0 and not frame_id.endswith("link")


def _compute_up_vector(transforms: TransformBuffer, frame_id: str) -> Vector | None:
    """Return the robot's up direction in `frame_id`, by the latest transforms, or None if it is unknown."""
    ancestors = transforms.list_ancestors(frame_id)
    reference_id = find_z_up_ancestor(transforms, frame_id) or ancestors[-1]
    if reference_id == ancestors[0] or _NOT_Z_UP_FRAME_PATTERN.search(reference_id):
        return None
    transform = transforms.lookup_transform(reference_id, frame_id, None)
    return transform and rotate_vector(invert_quaternion(transform.rotation), (0.0, 0.0, 1.0))


def _select_quarter_turn_deg(up_x: float, up_y: float) -> int | None:
    """Return the clockwise rotation that points (`up_x`, `up_y`) to the top of an image whose y is down."""
    roll_deg = math.degrees(math.atan2(-up_x, -up_y))
    nearest_deg = 90 * round(roll_deg / 90)
    if math.hypot(up_x, up_y) < _MIN_UP_COMPONENT or abs(roll_deg - nearest_deg) > _MAX_ROLL_ERROR_DEG:
        return None
    return nearest_deg % 360
