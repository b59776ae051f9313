"""Meshes of sealed and open cable entries, centred on the origin of a floor at y = 0.

Every `half_size` is an (x, z) pair in millimetres.
"""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from grid_perception.synthetic.hardware.materials import (
    CONCRETE_PALETTE,
    SHEATH_PALETTE,
    Material,
    sample_material,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    Mesh,
    Y,
    build_bar,
    build_surface,
    label_meshes,
    make_unit_circle,
    transform_meshes,
)
from grid_perception.synthetic.hardware.styles import choose_style
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise

PUTTY_PALETTE = {
    (50, 60, 165): 5,
    (52, 62, 112): 3,
    (60, 100, 200): 1,
    (105, 110, 112): 2,
    (48, 50, 54): 1.5,
    (85, 150, 175): 1,
    (190, 198, 200): 1,
}
_SIDE_COUNT = 56
# By style. An exponent of 2 gives an ellipse, and larger ones approach a rectangle.
_SUPERELLIPSE_EXPONENTS = {
    "round": 2,
    "oval": 2,
    "ragged": 2.6,
    "slot": 5,
    "square": 14,
    "mound": 2.2,
    "lumps": 2.4,
    "terraced": 3,
    "slab": 7,
    "framed": 20,
}
_FLAT_SEAL_STYLES = ("slab", "framed")


def build_sealed_entry(
    rng: np.random.Generator, held_out: bool, half_size: np.ndarray, putty: Material
) -> list[Mesh]:
    """Return a putty seal of a random style, labelled `plate_sealed`."""
    style = choose_style(rng, "seal", held_out)
    height = rng.uniform(10, 28) if style in _FLAT_SEAL_STYLES else half_size.min() * rng.uniform(0.3, 0.9)
    meshes = [_build_putty(rng, style, half_size, height, putty)]
    if style == "framed":
        steel = sample_steel(rng)
        corner_signs = np.array([(1, 0, 1), (1, 0, -1), (-1, 0, -1), (-1, 0, 1)])
        corners = corner_signs * half_size[[0, 0, 1]] + Y * height / 2
        meshes += [build_bar(corners[side - 1], corners[side], 5, height, steel) for side in range(4)]
    return label_meshes(meshes, "plate_sealed", style)


def build_open_entry(
    rng: np.random.Generator, held_out: bool, half_size: np.ndarray, floor_material: Material, putty: Material
) -> list[Mesh]:
    """Return a hole over a dark trench, labelled `plate_unsealed`. Some have a grommet or putty remnants."""
    style = choose_style(rng, "opening", held_out)
    if style == "round":
        half_size = np.full(2, half_size.min())
    elif style == "oval":
        half_size = half_size[0] * np.array([1, 0.6 * min(1, half_size[1] / half_size[0])])
    outline = _sample_outline(rng, style, half_size, roughness=0.1 if style == "ragged" else 0.003)
    grid = outline * np.linspace(0, 1, 12)[:, None, None] + Y * 3
    # The gradient simulates light on the trench's far wall, and the noise simulates rubble.
    brightness = (
        1 + 0.3 * _generate_floor_noise(rng, grid, 14)[..., None] - 0.7 * grid[..., 2:] / half_size[1]
    )
    trench_colour = sample_material(rng, CONCRETE_PALETTE).colour * rng.uniform(0.02, 0.2)
    trench_material = Material(trench_colour, gloss=0, stain_sigma=0.2)
    meshes = [build_surface(grid, trench_material, trench_colour * brightness.clip(0))]

    rim_material = sample_material(rng, SHEATH_PALETTE) if rng.random() < 0.2 else floor_material
    if rng.random() < 0.65:
        rim_width, rim_height = rng.uniform(2, 4), 4.0
    else:
        rim_width, rim_height = rng.uniform(4, 9), rng.uniform(6, 20)
    rim_profile = ((0, 2), (0.5, rim_height), (rim_width, rim_height), (rim_width + 1, 0))
    rim_rings = [outline * (1 + offset / half_size.min()) + Y * height for offset, height in rim_profile]
    meshes.append(build_surface(np.array(rim_rings), rim_material))
    if rng.random() < 0.22:
        for _ in range(rng.integers(1, 3)):
            remnant = _build_putty(
                rng, "lumps", half_size * rng.uniform(0.3, 0.55, 2), rng.uniform(10, 22), putty
            )
            meshes += transform_meshes([remnant], outline[rng.integers(_SIDE_COUNT)] * 0.85)
    return label_meshes(meshes, "plate_unsealed", style)


def _sample_outline(
    rng: np.random.Generator, style: str, half_size: np.ndarray, roughness: float
) -> np.ndarray:
    """Return the superellipse of `style` in the xz plane, with radial noise of relative size `roughness`."""
    directions = make_unit_circle(_SIDE_COUNT)
    exponent = _SUPERELLIPSE_EXPONENTS[style]
    radii = (np.abs(directions) ** exponent).sum(axis=1) ** (-1 / exponent)
    radii *= 1 + roughness * _generate_floor_noise(rng, directions, 7)
    return directions * radii[:, None] * half_size[[0, 0, 1]]


def _build_putty(
    rng: np.random.Generator, style: str, half_size: np.ndarray, height: float, putty: Material
) -> Mesh:
    """Return a dome of putty with noise displacement, darkened in its dents and along its base."""
    radial_fractions = np.sin(np.linspace(0, np.pi / 2, 26))[:, None]
    is_flat = style in _FLAT_SEAL_STYLES
    outline = _sample_outline(rng, style, half_size, roughness=0.012 if is_flat else rng.uniform(0.02, 0.07))
    grid = outline * radial_fractions[..., None]
    height_fractions = (1 - radial_fractions ** (14 if is_flat else rng.uniform(1.5, 4))) ** 0.6
    if style == "terraced":
        height_fractions = height_fractions + 0.05 * np.sin(height_fractions * 6 * np.pi)
    coarse_amplitude = {"lumps": 9, "mound": 3.5}.get(style, 1.2)
    coarse_noise = (np.abs(_generate_floor_noise(rng, grid, 7)) - 0.6) * coarse_amplitude
    displacement = coarse_noise + _generate_floor_noise(rng, grid, 18) * rng.uniform(0.4, 1.8)
    grid[..., 1] = (height * height_fractions + displacement * np.sqrt(height_fractions.clip(0))).clip(0)
    brightness = (1 + 0.03 * displacement).clip(0.6, 1.15) * (0.55 + 0.45 * (3 * height_fractions).clip(0, 1))
    material = replace(putty, gloss=putty.gloss * rng.uniform(0.7, 1.3))
    return build_surface(grid, material, putty.colour * brightness[..., None])


def _generate_floor_noise(rng: np.random.Generator, points: np.ndarray, cell_count: int) -> np.ndarray:
    """Return smooth noise at the (x, z) of each of `points`, with `cell_count` cells across their extent."""
    x, z = ((points[..., axis] / np.abs(points).max() * 31 + 31.5).astype(np.float32) for axis in (0, 2))
    return cv2.remap(generate_smooth_noise(rng, (64, 64), cell_count), x, z, cv2.INTER_LINEAR).reshape(
        x.shape
    )
