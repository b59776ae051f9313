"""2D outlines (N x 2 vertex arrays, y up) and their rotation."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

# Clockwise from the top left.
SQUARE_CORNERS = np.array([[-1.0, 1.0], [1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]])
_CIRCLE_ANGLES_RAD = np.linspace(0, 2 * np.pi, 28, endpoint=False)
_UNIT_CIRCLE = np.c_[np.cos(_CIRCLE_ANGLES_RAD), np.sin(_CIRCLE_ANGLES_RAD)]


def make_rotation_matrix(angle_deg: float) -> np.ndarray:
    """Return the 2 x 2 matrix that rotates by ``angle_deg``, counter-clockwise when y is up."""
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return np.array([[cos, -sin], [sin, cos]])


def make_circle(radius: float, centre: ArrayLike = (0, 0)) -> np.ndarray:
    """Return a counter-clockwise circular outline: 28 vertices, or 14 if ``radius`` is at most 4."""
    vertices = _UNIT_CIRCLE if radius > 4 else _UNIT_CIRCLE[::2]
    return np.asarray(vertices * radius + np.asarray(centre))


def make_rectangle(
    width: float, height: float, corner_radius: float = 0, centre: ArrayLike = (0, 0)
) -> np.ndarray:
    """Return a counter-clockwise rectangular outline, rounded unless ``corner_radius`` is 0."""
    corner_radius = min(corner_radius, 0.49 * width, 0.49 * height)
    vertices = SQUARE_CORNERS[[1, 0, 3, 2]] * (width / 2 - corner_radius, height / 2 - corner_radius)
    if corner_radius:
        angles_rad = np.radians([0, 30, 60, 90]) + np.arange(4)[:, None] * np.pi / 2
        arcs = corner_radius * np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=-1)
        vertices = (vertices[:, None] + arcs).reshape(-1, 2)
    return np.asarray(vertices + np.asarray(centre))
