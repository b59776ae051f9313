"""A pinhole camera model that is aimed at a point of the plane z = 0.

World coordinates are in millimetres: x to the right, y up, z out of the plane.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grid_perception.synthetic.rendering.outlines import make_rotation_matrix


@dataclass(frozen=True)
class View:
    """The intrinsics and pose of a camera whose optical axis passes through ``target_mm``."""

    size_wh: tuple[int, int] = (1920, 1080)
    px_per_mm: float = 2.0  # at the target
    distance_mm: float = 900.0
    target_mm: tuple[float, float] = (0.0, 0.0)
    yaw_deg: float = 0.0  # positive: the camera is to the right of the target
    pitch_deg: float = 0.0  # positive: the camera is above the target
    roll_deg: float = 0.0  # positive: the image rotates counter-clockwise

    @cached_property
    def position(self) -> np.ndarray:
        """The camera centre (x, y, z) in millimetres."""
        return np.array([*self.target_mm, 0.0]) - self.distance_mm * self._rotation_matrix[2]

    @cached_property
    def _rotation_matrix(self) -> np.ndarray:
        yaw, pitch = np.radians([self.yaw_deg, self.pitch_deg])
        backward = np.array([np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
        right = np.array([np.cos(yaw), 0, -np.sin(yaw)])
        right, up = make_rotation_matrix(self.roll_deg) @ [right, np.cross(backward, right)]
        return np.array([right, -up, -backward])

    @cached_property
    def _projection_matrix(self) -> np.ndarray:
        focal_px = self.px_per_mm * self.distance_mm
        width, height = self.size_wh
        intrinsics = np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])
        return intrinsics @ self._rotation_matrix

    def project(self, points_mm: np.ndarray) -> np.ndarray:
        """Project world points (... x 3) to pixel coordinates (... x 2).

        The top left pixel covers the coordinates from 0 to 1.
        """
        homogeneous = (points_mm - self.position) @ self._projection_matrix.T
        return np.asarray(homogeneous[..., :2] / np.maximum(homogeneous[..., 2:], 1.0))

    def unproject_to_plane(self, pixels_xy: np.ndarray) -> np.ndarray:
        """Back-project pixel coordinates (N x 2) to points (N x 2, mm) of the plane z = 0."""
        rays = np.c_[pixels_xy, np.ones(len(pixels_xy))] @ np.linalg.inv(self._projection_matrix).T
        return np.asarray(self.position[:2] - rays[:, :2] * self.position[2] / rays[:, 2:])

    def compute_off_axis_deg(self, point_mm: np.ndarray) -> float:
        """Return the angle between the z axis and the direction from ``point_mm`` to the camera."""
        to_camera = self.position - point_mm
        return float(np.degrees(np.arccos(to_camera[2] / np.linalg.norm(to_camera))))


def sample_view(
    rng: np.random.Generator, size_wh: tuple[int, int], px_per_mm: float, max_tilt_deg: float = 45
) -> View:
    """Return a random view within ``max_tilt_deg`` of the z axis, from wide-angle to telephoto."""
    tilt_deg = max_tilt_deg * rng.random()
    azimuth_rad = rng.uniform(0, 2 * np.pi)
    field_of_view_mm = max(size_wh) / px_per_mm
    return View(
        size_wh,
        px_per_mm,
        distance_mm=max(220.0, field_of_view_mm * np.exp(rng.uniform(0.1, 1.6))),
        yaw_deg=tilt_deg * np.cos(azimuth_rad),
        pitch_deg=tilt_deg * np.sin(azimuth_rad),
        roll_deg=float(np.clip(rng.normal(0, 6), -18, 18)),
    )
