"""Rendering of cap-and-pin disc insulator strings."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.conductor.sprites import Sprite, SpriteTransform, paste_sprite
from grid_perception.synthetic.conductor.tubes import Light, Tube, render_tubes

DISC_PITCH = 3.9  # in conductor diameters

# Profiles of (axial position, radius), in conductor diameters.
_CAP_PROFILE = ((-2.5, 0.1), (-2.4, 0.8), (-1.7, 1.0), (-0.9, 1.25), (-0.2, 1.45))
_SHED_PROFILE = (
    (-0.3, 1.4),
    (-0.1, 2.6),
    (0.2, 3.6),
    (0.6, 4.15),
    (1.0, 4.2),
    (1.15, 4.0),
    (0.7, 3.7),
    (0.6, 0.4),
)
_PIN_PROFILE = ((0.6, 0.4), (2.2, 0.35))
_STEEL_BGR = (150, 150, 148)
_AMBIENT_ONLY_LIGHT = Light(np.array([0.0, 0.0, 1.0]), ambient=1, specular=0, edge_darkening=0)


def draw_insulator_string(
    pixels: np.ndarray,
    start_xy: np.ndarray,
    heading_rad: float,
    disc_count: int,
    px_per_unit: float,
    colour_bgr: tuple[int, int, int],
    light: Light,
) -> None:
    """Draw an insulator string into the BGR image ``pixels``.

    Args:
        pixels: The image, which is modified in place.
        start_xy: The pixel position of the string's tower end.
        heading_rad: The string's direction, clockwise from +x.
        disc_count: The number of discs.
        px_per_unit: The number of pixels per conductor diameter.
        colour_bgr: The colour of the sheds.
        light: The shading parameters.
    """
    parts = ((_CAP_PROFILE, _STEEL_BGR), (_SHED_PROFILE, colour_bgr), (_PIN_PROFILE, _STEEL_BGR))
    tubes = [_revolve_profile(profile, colour, light, px_per_unit) for profile, colour in parts]
    side_px = int(10 * px_per_unit)
    disc = Sprite(render_tubes(tubes, _AMBIENT_ONLY_LIGHT, (side_px, side_px), px_per_unit))
    step = DISC_PITCH * px_per_unit * np.array([np.cos(heading_rad), np.sin(heading_rad)])
    for index in reversed(range(disc_count)):  # back to front
        paste_sprite(pixels, disc, SpriteTransform(tuple(start_xy + step * (index + 0.6)), heading_rad))


def _revolve_profile(
    profile: tuple[tuple[float, float], ...],
    colour_bgr: tuple[int, int, int],
    light: Light,
    px_per_unit: float,
) -> Tube:
    """Approximate a shaded surface of revolution with one thin, dense helical tube."""
    vertices = np.array(profile)
    edges = np.diff(vertices, axis=0)
    vertex_distances = np.append(0, np.linalg.norm(edges, axis=1).cumsum())
    turn_count = int(vertex_distances[-1] * px_per_unit * 2)
    distances = np.linspace(0, vertex_distances[-1], turn_count * 48)
    x = np.interp(distances, vertex_distances, vertices[:, 0])
    radius = np.interp(distances, vertex_distances, vertices[:, 1])
    azimuth = np.linspace(0, 2 * np.pi * turn_count, len(distances))
    edge_slopes = np.unwrap(np.arctan2(edges[:, 1], edges[:, 0]))
    slope = np.interp(distances, (vertex_distances[1:] + vertex_distances[:-1]) / 2, edge_slopes)
    cosine, sine = np.cos(0.3), np.sin(0.3)  # the view is 0.3 rad towards the tower end
    rotation = np.array([[cosine, 0, -sine], [0, 1, 0], [sine, 0, cosine]])
    points = np.column_stack([x, radius * np.cos(azimuth), radius * np.sin(azimuth)]) @ rotation
    normals = np.column_stack(
        [-np.sin(slope), np.cos(slope) * np.cos(azimuth), np.cos(slope) * np.sin(azimuth)]
    )
    normals = normals @ rotation
    specular = np.maximum(normals @ light.direction, 0) ** 30 + 0.4 * (1 - np.abs(normals[:, 2])) ** 4
    brightness = light.compute_diffuse(normals) + 0.7 * specular
    return Tube(points, 0.5 / px_per_unit, np.array(colour_bgr), brightness)
