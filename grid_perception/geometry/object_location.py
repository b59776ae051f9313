"""Builds an object's `Location` from its rays."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from grid_perception.core.capture import EARTH_FRAME, CameraPose, Vector
from grid_perception.geometry.geodesy import compute_level_orientation, to_geodetic_position
from grid_perception.geometry.locations import Location, Point
from grid_perception.geometry.rays import Ray
from grid_perception.geometry.rotations import compute_yaw_and_elevation_deg, invert_quaternion, rotate_vector
from grid_perception.geometry.triangulation import triangulate_rays


def build_bearing_location(ray: Ray) -> Location:
    """Return the location that has only the camera's position of `ray`, and its bearing if that is known."""
    pose, azimuth_deg, elevation_deg = ray.pose, None, None
    if ray.direction is not None:
        into_level_axes = invert_quaternion(compute_level_orientation(pose.frame_id, pose.position_m))
        yaw_deg, elevation_deg = compute_yaw_and_elevation_deg(rotate_vector(into_level_axes, ray.direction))
        azimuth_deg = (90 - yaw_deg) % 360
    return Location(
        camera=_build_point(pose.position_m, pose),
        azimuth_deg=azimuth_deg,
        elevation_deg=elevation_deg,
        frame_id="" if pose.frame_id == EARTH_FRAME else pose.frame_id,
        takeoff_altitude_m=ray.takeoff_altitude_m,
        rays=(ray,),
    )


def triangulate_location(rays: Sequence[Ray]) -> Location | None:
    """Return the triangulated location, whose bearing is the first inlier's, or None if there is none.

    Rays without a direction are ignored, and so are those whose frame or datum is not that of the last.
    """
    usable_rays = [ray for ray in rays if ray.direction is not None and ray.has_same_datum(rays[-1])]
    triangulation = triangulate_rays(usable_rays)
    if triangulation is None:
        return None
    ray = triangulation.inliers[0]
    x, y, z = triangulation.position_m.tolist()
    fields = {
        "position": _build_point((x, y, z), ray.pose),
        "covariance": tuple(triangulation.covariance.ravel().tolist()),
        "view_count": len(triangulation.inliers),
        "size_m": triangulation.size_m,
    }
    return build_bearing_location(ray).model_copy(update=fields)


def thin_rays(rays: list[Ray], max_count: int) -> None:
    """Remove the rays that are nearest to their neighbours, never the first or last, down to `max_count`."""
    while len(rays) > max_count:
        positions_m = [ray.pose.position_m for ray in rays]
        del rays[1 + int(np.argmin(list(map(math.dist, positions_m, positions_m[2:]))))]


def _build_point(position_m: Vector, pose: CameraPose) -> Point:
    """Return the point at `position_m` in the frame and datum of `pose`."""
    if pose.frame_id != EARTH_FRAME:
        return Point(*position_m)
    latitude_deg, longitude_deg, altitude_m = to_geodetic_position(position_m)
    return Point(longitude_deg, latitude_deg, None if pose.altitude_datum == "none" else altitude_m, gps=True)
