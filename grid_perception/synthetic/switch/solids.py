"""The geometric primitives of a panel: 2D outlines extruded along z, the panel's normal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grid_perception.synthetic.rendering.outlines import make_rotation_matrix


@dataclass(frozen=True, eq=False)
class Solid:
    """An outline (counter-clockwise, mm) extruded along a side profile and closed by a flat top."""

    outline: np.ndarray
    profile: Sequence[tuple[float, float]]  # (inset, z) of each vertex ring, from bottom to top
    colour: np.ndarray  # BGR, 0 to 255
    gloss: float = 0.2  # specular coefficient
    texture: np.ndarray | None = None  # a BGR image mapped onto the top face
    slope: float = 0.0  # dz/dx of the top face
    is_emissive: bool = False  # drawn without diffuse shading, and with bloom
    is_segment: bool = False  # adjoins other solids along x, so the inset applies to y only

    @property
    def bottom_z(self) -> float:
        """The height of the lowest vertex ring, in millimetres."""
        return self.profile[0][1]

    @property
    def top_z(self) -> float:
        """The height of the top face, in millimetres."""
        return self.profile[-1][1]


@dataclass(frozen=True, eq=False)
class Part:
    """One component of a panel, in two layers of solids.

    The ``base`` layer casts shadows on the panel. The ``raised`` layer rotates about the origin and
    casts shadows on the base.
    """

    base: Sequence[Solid]
    raised: Sequence[Solid] = ()

    def compute_vertices_mm(self, angle_deg: float = 0) -> np.ndarray:
        """Return the top vertices (N x 3) of all solids, with ``raised`` rotated by ``angle_deg``."""
        rotation = make_rotation_matrix(angle_deg).T
        outlines = [(solid.outline, solid.top_z) for solid in self.base]
        outlines += [(solid.outline @ rotation, solid.top_z) for solid in self.raised]
        return np.concatenate([np.insert(outline, 2, top_z, axis=1) for outline, top_z in outlines])

    @property
    def half_extent_mm(self) -> np.ndarray:
        """The half width and half height to reserve for the part, at any rotation of ``raised``."""
        base_extent = np.abs(np.concatenate([solid.outline for solid in self.base])).max(axis=0)
        sweep_radii = [np.hypot(*solid.outline.T).max() for solid in self.raised]
        return np.asarray(np.maximum(base_extent, 0.8 * max(sweep_radii, default=0)))


def make_bevel_profile(bottom_z: float, top_z: float, bevel: float = 0.6) -> list[tuple[float, float]]:
    """Return a ``Solid.profile`` with vertical sides and a top edge bevelled by ``bevel`` mm."""
    return [(0, bottom_z), (0, max(top_z - bevel, (bottom_z + top_z) / 2)), (bevel, top_z)]


def make_dome_profile(bottom_z: float, top_z: float, fillet_radius: float) -> list[tuple[float, float]]:
    """Return a ``Solid.profile`` whose top edge is rounded with ``fillet_radius`` mm."""
    fillet_height = min(fillet_radius, 0.9 * (top_z - bottom_z))
    unit_arc = [(0, 1), (0.13, 0.5), (0.5, 0.13), (1, 0)]
    fillet = [(inset * fillet_radius, top_z - depth * fillet_height) for inset, depth in unit_arc]
    return [(0, bottom_z), *fillet]


def make_symmetric_outline(control_points: Sequence[tuple[float, float]], roundness: float) -> np.ndarray:
    """Return an outline that is symmetric about the x axis, smoothed by Chaikin corner cutting.

    Args:
        control_points: Pairs (x, half width) in ascending order of x.
        roundness: The corner cutting ratio, from 0 (sharp corners) to 0.25 (a smooth curve).
    """
    upper_half = np.array(control_points, float)
    vertices = _cut_corners(np.concatenate([upper_half * (1, -1), upper_half[::-1]]), roundness)
    if roundness >= 0.12:
        vertices = _cut_corners(vertices, 0.25)
    return vertices


def _cut_corners(vertices: np.ndarray, ratio: float) -> np.ndarray:
    next_vertices = np.roll(vertices, -1, axis=0)
    offsets = ratio * (next_vertices - vertices)
    return np.stack([vertices + offsets, next_vertices - offsets], 1).reshape(-1, 2)
