"""Quaternions in x, y, z, w order. They are tuples, since NumPy is slower for four numbers."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from grid_perception.core.capture import Quaternion, Vector

IDENTITY: Quaternion = (0.0, 0.0, 0.0, 1.0)
# The orientation of an optical frame (x right, y down, z forward) in its body frame (x forward, z up).
OPTICAL_IN_BODY: Quaternion = (-0.5, 0.5, -0.5, 0.5)


def multiply_quaternions(first: Quaternion, *others: Quaternion) -> Quaternion:
    """Return the product of the arguments, which applies the last rotation first."""
    x, y, z, w = first
    for bx, by, bz, bw in others:
        x, y, z, w = (
            w * bx + x * bw + y * bz - z * by,
            w * by - x * bz + y * bw + z * bx,
            w * bz + x * by - y * bx + z * bw,
            w * bw - x * bx - y * by - z * bz,
        )
    return x, y, z, w


def invert_quaternion(quaternion: Quaternion) -> Quaternion:
    """Return the opposite rotation."""
    x, y, z, w = quaternion
    return -x, -y, -z, w


def rotate_vector(quaternion: Quaternion, vector: Vector) -> Vector:
    """Return `vector` rotated by `quaternion`."""
    return multiply_quaternions(quaternion, (*vector, 0.0), invert_quaternion(quaternion))[:3]


def to_rotation_matrix(quaternion: Quaternion) -> NDArray[np.float64]:
    """Return the 3x3 matrix that rotates column vectors as `quaternion` does."""
    return np.array([rotate_vector(quaternion, axis) for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]).T


def build_quaternion(yaw_deg: float, pitch_deg: float = 0.0, roll_deg: float = 0.0) -> Quaternion:
    """Return the right-handed rotation about z, then the new y, then the new x. Positive pitch is down."""
    yaw, pitch, roll = (math.radians(angle_deg) / 2 for angle_deg in (yaw_deg, pitch_deg, roll_deg))
    return multiply_quaternions(
        (0.0, 0.0, math.sin(yaw), math.cos(yaw)),
        (0.0, math.sin(pitch), 0.0, math.cos(pitch)),
        (math.sin(roll), 0.0, 0.0, math.cos(roll)),
    )


def compute_rotation_angle_deg(first: Quaternion, second: Quaternion) -> float:
    """Return the angle of the shortest rotation from `first` to `second`."""
    x, y, z, w = multiply_quaternions(invert_quaternion(first), second)
    return math.degrees(2 * math.atan2(math.hypot(x, y, z), abs(w)))


def interpolate_quaternions(first: Quaternion, second: Quaternion, fraction: float) -> Quaternion:
    """Interpolate along the shortest arc. A `fraction` outside 0 to 1 extrapolates."""
    x, y, z, w = multiply_quaternions(invert_quaternion(first), second)
    sine = math.hypot(x, y, z)
    if not sine:
        return first
    half_angle = fraction * math.atan2(sine, abs(w))
    scale = math.copysign(1.0, w) * math.sin(half_angle) / sine
    return multiply_quaternions(first, (scale * x, scale * y, scale * z, math.cos(half_angle)))


def compute_yaw_and_elevation_deg(direction: Vector) -> tuple[float, float]:
    """Return the angles of `direction`: counter-clockwise from x, and up from the x-y plane."""
    x, y, z = direction
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))
