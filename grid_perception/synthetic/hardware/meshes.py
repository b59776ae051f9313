"""Quad mesh primitives and rigid transforms. Coordinates are in millimetres, with +y up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from grid_perception.synthetic.hardware.materials import Material
from grid_perception.synthetic.rendering.outlines import make_rectangle

X, Y, Z = np.eye(3)
ORIGIN = np.zeros(3)
# The rasteriser does not clip quads, so a long one costs samples outside the frame.
MAX_QUAD_LENGTH_MM = 300


@dataclass(frozen=True, eq=False)
class Instance:
    """One labelled object. Instances compare by identity, so each one yields its own bounding box."""

    class_name: str
    style: str = ""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A quad mesh with counter-clockwise front faces. Normals are interpolated across shared vertices."""

    vertices: np.ndarray
    quads: np.ndarray
    material: Material
    vertex_colours: np.ndarray | None = None  # overrides `material.colour`
    instances: tuple[Instance, ...] = ()  # the labelled objects that contain this mesh

    def to_flat_shaded(self) -> Mesh:
        """Return a copy in which no quads share vertices, without vertex colours or instances."""
        vertices = self.vertices[self.quads].reshape(-1, 3)
        return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 4), self.material)


def label_meshes(meshes: Iterable[Mesh], class_name: str, style: str = "") -> list[Mesh]:
    """Return copies of `meshes` that all belong to one new instance of `class_name`."""
    instance = Instance(class_name, style)
    return [replace(mesh, instances=(*mesh.instances, instance)) for mesh in meshes]


def transform_meshes(
    meshes: Iterable[Mesh], translation: ArrayLike = ORIGIN, rotation: np.ndarray | None = None
) -> list[Mesh]:
    """Return copies of `meshes` rotated about the origin by the 3x3 `rotation`, then translated."""
    offset = np.asarray(translation)
    transformed = []
    for mesh in meshes:
        vertices = mesh.vertices if rotation is None else mesh.vertices @ rotation.T
        transformed.append(replace(mesh, vertices=vertices + offset))
    return transformed


def make_rotation(axis: np.ndarray, angle_deg: float) -> np.ndarray:
    """Return the 3x3 matrix of a right-handed rotation by `angle_deg` about the unit vector `axis`."""
    return cv2.Rodrigues(axis * np.radians(angle_deg))[0]


def make_alignment_rotation(direction: ArrayLike) -> np.ndarray:
    """Return the 3x3 rotation matrix that maps -y onto `direction` and keeps the x axis horizontal."""
    x, y, z = -np.asarray(direction) / np.linalg.norm(direction)
    horizontal_norm = np.hypot(x, z)
    sine, cosine = (x / horizontal_norm, z / horizontal_norm) if horizontal_norm > 1e-6 else (0, 1)
    return np.array([[cosine, x, y * sine], [0, y, -horizontal_norm], [-sine, z, y * cosine]])


@lru_cache
def make_unit_circle(side_count: int) -> np.ndarray:
    """Return `(side_count, 3)` unit vectors evenly spaced around the y axis, from +z towards +x."""
    angles = np.linspace(0, 2 * np.pi, side_count, endpoint=False)
    return np.column_stack([np.sin(angles), np.zeros(side_count), np.cos(angles)])


def evaluate_bezier(*control_points: ArrayLike, point_count: int = 14) -> np.ndarray:
    """Return `(point_count, 3)` points on a Bézier curve, computed by De Casteljau's algorithm."""
    fractions = np.linspace(0, 1, point_count)[:, None]
    points = np.array(control_points, float)[:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - fractions) + points[1:] * fractions
    return points[0]


def build_surface(
    grid: np.ndarray, material: Material, vertex_colours: np.ndarray | None = None, is_closed: bool = True
) -> Mesh:
    """Return the mesh that connects a grid of vertices.

    Args:
        grid: Vertices, of shape `(rows, columns, 3)`.
        material: The material of the surface.
        vertex_colours: BGR colours that broadcast to `grid.shape`, or None to use the material's colour.
        is_closed: Whether the last column is connected to the first.
    """
    if vertex_colours is not None:
        vertex_colours = np.broadcast_to(vertex_colours, grid.shape).reshape(-1, 3)
    return Mesh(grid.reshape(-1, 3), _make_quad_indices(*grid.shape[:2], is_closed), material, vertex_colours)


def build_revolved_solid(profile: ArrayLike, material: Material, side_count: int = 14) -> Mesh:
    """Return a solid of revolution about the y axis. `profile` lists (y, radius) pairs from the top down."""
    heights, radii = np.asarray(profile, float).T[..., None, None]
    return build_surface(heights * Y + radii * make_unit_circle(side_count), material)


def build_rod(
    start: ArrayLike, end: ArrayLike, radius: float, material: Material, side_count: int = 8
) -> Mesh:
    """Return a cylinder from `start` to `end`, with bevelled end caps."""
    axis = np.asarray(end) - np.asarray(start)
    length = float(np.linalg.norm(axis))
    bevel = 0.3 * min(radius, length)
    top_cap = [(0, 0), (0, radius - bevel), (-bevel, radius)]
    bottom_cap = [(-length - y, cap_radius) for y, cap_radius in reversed(top_cap)]
    cylinder = build_revolved_solid(top_cap + bottom_cap, material, side_count)
    return transform_meshes([cylinder], start, make_alignment_rotation(axis))[0]


def build_tube(path: ArrayLike, radius: ArrayLike, material: Material, side_count: int = 6) -> Mesh:
    """Return a circle swept along the `(N, 3)` polyline `path`. `radius` is a scalar or has shape `(N,)`."""
    points = np.asarray(path, float)
    tangents = np.gradient(points, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    # The direction least aligned with the tangents gives normals that do not flip along the path.
    reference = np.linalg.eigh(tangents.T @ tangents)[1][:, 0]
    normals = reference - tangents * (tangents @ reference)[:, None]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    sines, _, cosines = make_unit_circle(side_count).T[..., None]
    rings = normals[:, None] * cosines + np.cross(normals, tangents)[:, None] * sines
    return build_surface(points[:, None] + rings * np.reshape(radius, (-1, 1, 1)), material)


def build_ring(half_width: float, half_height: float, wire_radius: float, material: Material) -> Mesh:
    """Return a torus or a stadium-shaped chain link in the xy plane, centred on the origin."""
    outline = make_rectangle(2 * half_width, 2 * half_height, min(half_width, half_height))
    closed_outline = outline[np.arange(-1, len(outline) + 1) % len(outline)]
    return build_tube(np.insert(closed_outline, 2, 0, axis=1), wire_radius, material)


def build_beam(start: ArrayLike, end: ArrayLike, cross_section: np.ndarray, material: Material) -> Mesh:
    """Return a prism from `start` to `end`.

    `cross_section` is an `(N, 2)` counter-clockwise polygon, whose first axis stays horizontal.
    """
    axis = np.asarray(end) - np.asarray(start)
    fractions = np.linspace(0, 1, int(np.linalg.norm(axis) / MAX_QUAD_LENGTH_MM) + 2)
    ring = cross_section @ make_alignment_rotation(axis).T[[0, 2]] * -1
    grid = np.asarray(start) + fractions[:, None, None] * axis + ring[::-1]
    start_cap, end_cap = (np.broadcast_to(row.mean(axis=0), (1, *row.shape)) for row in grid[[0, -1]])
    return build_surface(np.concatenate([start_cap, grid, end_cap]), material).to_flat_shaded()


def build_bar(start: ArrayLike, end: ArrayLike, width: float, depth: float, material: Material) -> Mesh:
    """Return a beam with a rectangular cross-section, whose `width` is horizontal."""
    return build_beam(start, end, make_rectangle(width, depth), material)


def build_angle_iron(
    start: ArrayLike, end: ArrayLike, width: float, material: Material, sign: int = 1
) -> Mesh:
    """Return a beam with an L-shaped cross-section, which a `sign` of -1 rotates by 180°."""
    unit_section = np.array(
        [(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (-0.38, -0.5), (-0.38, 0.38), (0.5, 0.38)]
    )
    return build_beam(start, end, unit_section * width * sign, material)


def build_plate(outline: ArrayLike, thickness: float, material: Material) -> Mesh:
    """Return an xy polygon extruded along z. `outline` must be star-shaped about the mean of its corners."""
    corners = np.asarray(outline, np.float32)
    if cv2.contourArea(corners, oriented=True) < 0:
        corners = corners[::-1]
    centre = np.broadcast_to(corners.mean(axis=0), corners.shape)
    layers = ((centre, 0.5), (corners, 0.5), (corners, -0.5), (centre, -0.5))
    grid = np.array([np.insert(ring, 2, side * thickness, axis=1) for ring, side in layers])
    return build_surface(grid, material).to_flat_shaded()


@lru_cache
def _make_quad_indices(row_count: int, column_count: int, is_closed: bool) -> np.ndarray:
    """Return the `(quads, 4)` vertex indices of a row-major vertex grid."""
    indices = np.arange(row_count * column_count).reshape(row_count, column_count)
    if is_closed:
        indices = np.column_stack([indices, indices[:, 0]])
    corners = [indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]]
    return np.stack(corners, -1).reshape(-1, 4)
