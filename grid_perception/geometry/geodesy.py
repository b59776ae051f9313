"""Conversions between WGS 84 coordinates, the `earth` frame (ECEF) and local east-north-up axes."""

from __future__ import annotations

from typing import NamedTuple

import pymap3d

from grid_perception.core.capture import EARTH_FRAME, Quaternion, Vector
from grid_perception.geometry.rotations import IDENTITY, build_quaternion


class GeodeticPosition(NamedTuple):
    """Holds a WGS 84 position. The altitude keeps the datum of its source."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float = 0.0


def is_valid_fix(latitude_deg: float, longitude_deg: float) -> bool:
    """Return whether both values are in range, and are not the zeros that receivers send without a fix."""
    is_null_island = abs(latitude_deg) < 1e-6 and abs(longitude_deg) < 1e-6
    return abs(latitude_deg) <= 90 and abs(longitude_deg) <= 180 and not is_null_island


def to_earth_frame(position: GeodeticPosition) -> Vector:
    """Return the ECEF coordinates of `position` in metres."""
    x, y, z = pymap3d.geodetic2ecef(*position)
    return float(x), float(y), float(z)


def to_geodetic_position(position_m: Vector) -> GeodeticPosition:
    """Return the latitude, longitude and altitude of ECEF coordinates."""
    return GeodeticPosition(*map(float, pymap3d.ecef2geodetic(*position_m)))


def compute_enu_offset_m(origin: GeodeticPosition, position: GeodeticPosition) -> Vector:
    """Return the vector from `origin` to `position` along the east, north and up axes at `origin`."""
    east, north, up = pymap3d.geodetic2enu(*position, *origin)
    return float(east), float(north), float(up)


def compute_enu_orientation(position: GeodeticPosition) -> Quaternion:
    """Return the rotation from the east, north and up axes at `position` into the `earth` frame."""
    return build_quaternion(position.longitude_deg + 90, roll_deg=90 - position.latitude_deg)


def compute_level_orientation(frame_id: str, position_m: Vector) -> Quaternion:
    """Return the rotation from z-up axes at `position_m` into `frame_id`: east-north-up for `earth`."""
    return compute_enu_orientation(to_geodetic_position(position_m)) if frame_id == EARTH_FRAME else IDENTITY
