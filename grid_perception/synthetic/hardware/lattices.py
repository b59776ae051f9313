"""Support structures for insulator strings. The arm's tip is at the origin, and the tower is towards -x."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.hardware.materials import (
    CONCRETE_PALETTE,
    Material,
    sample_material,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    Mesh,
    X,
    Y,
    build_angle_iron,
    build_bar,
    build_plate,
    build_rod,
    label_meshes,
)

_CORNER_SIGNS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def build_tower_arm(rng: np.random.Generator) -> list[Mesh]:
    """Return a lattice arm and its tower, unlabelled because the real datasets do not label them."""
    metal = sample_steel(rng)
    chord_width = rng.uniform(55, 100)
    arm_length = rng.uniform(1800, 4200)
    half_width = rng.uniform(500, 1000)
    tip_corners = np.insert(_CORNER_SIGNS * (50, rng.uniform(50, 400)), 0, 0, axis=1) + Y * 80
    root_corners = np.insert(_CORNER_SIGNS * (0.8 * half_width, half_width), 0, -arm_length, axis=1)
    root_corners += Y * (0.8 * half_width + 30)
    tower_section = np.insert(_CORNER_SIGNS * half_width, 1, 0, axis=1)
    tower_centre = -X * (arm_length + half_width)
    top_corners = 0.8 * tower_section + tower_centre + Y * 3000
    bottom_corners = 1.9 * tower_section + tower_centre - Y * 11000
    return [
        build_plate([(-220, 130), (130, 130), (50, -30), (-70, -30)], 20, metal),
        *_build_truss(tip_corners, root_corners, int(rng.integers(3, 5)), chord_width, metal),
        *_build_truss(top_corners, bottom_corners, 8, 1.3 * chord_width, metal),
    ]


def build_pole_arm(rng: np.random.Generator) -> list[Mesh]:
    """Return a concrete pole with a labelled steel cross-arm and its stay."""
    metal = sample_steel(rng)
    arm_length = rng.uniform(900, 1700)
    arm_width = rng.uniform(80, 130)
    pole_centre = -X * arm_length
    concrete = sample_material(rng, CONCRETE_PALETTE, max_gloss=0.05)
    pole = [
        build_rod(pole_centre + Y * top, pole_centre + Y * (top - 1100), 150, concrete, 14)
        for top in range(1200, -6000, -1000)
    ]
    arm = build_angle_iron((100, 50, 60), (-2 * arm_length - 100, 50, 170), arm_width, metal)
    stay = build_rod(Y * 80, pole_centre + Y * 1000, 10, metal)
    return [*pole, *label_meshes([arm], "cross_arm"), stay]


def _build_truss(
    start_corners: np.ndarray, end_corners: np.ndarray, bay_count: int, chord_width: float, metal: Material
) -> list[Mesh]:
    """Return four chords between two `(4, 3)` arrays of corners, with zigzag bracing on each face."""
    sections = np.linspace(start_corners, end_corners, bay_count + 1)
    meshes = [
        build_angle_iron(start, end, chord_width, metal) for start, end in zip(start_corners, end_corners)
    ]
    brace_depth = 0.4 * chord_width
    for bay, side in np.ndindex(bay_count, 4):
        start, end = (side, side - 1) if bay % 2 else (side - 1, side)
        meshes.append(
            build_bar(sections[bay, start], sections[bay + 1, end], 0.6 * chord_width, brace_depth, metal)
        )
        if bay % 2:
            meshes.append(
                build_bar(sections[bay, side], sections[bay, side - 1], 0.5 * chord_width, brace_depth, metal)
            )
    return meshes
