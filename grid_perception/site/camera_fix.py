"""The GPS position and horizontal view of a camera, which decide the structure that an image shows."""

from __future__ import annotations

import math
from typing import NamedTuple, Optional

from grid_perception.core.capture import EARTH_FRAME, Capture
from grid_perception.core.rotation import rotate_size
from grid_perception.geometry.camera_pose import compute_view_direction_deg
from grid_perception.geometry.geodesy import to_geodetic_position
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure

_MAX_ELEVATION_DEG = 70.0  # A steeper view covers every heading.


class CameraFix(NamedTuple):
    """Where a camera was and which way it looked. The values are plain, so a JSON list restores it."""

    latitude: float
    longitude: float
    altitude_m: Optional[float] = None  # None unless it is above the ellipsoid
    heading_deg: Optional[float] = None  # clockwise from north; None if it is unknown or the view is vertical
    field_of_view_deg: Optional[float] = None  # horizontal, of the upright image

    def find_structures(self, index: StructureIndex) -> list[Structure]:
        """Return the result of `index.find_photographed_structures` for this camera."""
        return index.find_photographed_structures(
            self.latitude, self.longitude, self.heading_deg, self.field_of_view_deg
        )


def compute_camera_fix(capture: Capture, rotation_deg: int) -> CameraFix | None:
    """Return the fix of an image that `rotation_deg` made upright, or None if it has no GPS position."""
    pose, model = capture.pose, capture.model
    if pose is None or pose.frame_id != EARTH_FRAME:
        return None
    latitude, longitude, altitude_m = to_geodetic_position(pose.position_m)
    yaw_deg, elevation_deg = compute_view_direction_deg(pose) or (0.0, 90.0)
    field_of_view_deg = None
    if model:
        width, _ = rotate_size(model.size_wh, rotation_deg)
        field_of_view_deg = 2 * math.degrees(math.atan2(width / 2, model.focal_length_xy[0]))
    return CameraFix(
        latitude,
        longitude,
        altitude_m if pose.altitude_datum == "ellipsoid" else None,
        90 - yaw_deg if abs(elevation_deg) <= _MAX_ELEVATION_DEG else None,
        field_of_view_deg,
    )
