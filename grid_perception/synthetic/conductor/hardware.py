"""Models of intact line fittings, which are hard negatives because they protrude as defects do.

Lengths are in conductor diameters, and each fitting is built near x = 0.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from grid_perception.synthetic.conductor.conductor import Conductor, make_coordinates, make_straight_path
from grid_perception.synthetic.conductor.tubes import Tube
from grid_perception.synthetic.rendering.sampling import keep_with_probability


def build_damper(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build a Stockbridge damper: one or two weights on a messenger wire below a clamp."""
    colour = _sample_metal_colour(conductor, rng)
    wire_y, half_length = rng.uniform(1.5, 3.5), rng.uniform(4, 9)
    weight_length, weight_radius = half_length * rng.uniform(0.3, 0.6), rng.uniform(0.5, 1.1)
    tubes = [
        _make_cylinder((0, -0.9, 0.5), (0, wire_y + 0.4, 0.5), rng.uniform(0.4, 0.8), colour),
        _make_cylinder((-half_length, wire_y, 0), (half_length, wire_y, 0), rng.uniform(0.12, 0.25), colour),
    ]
    if rng.random() < 0.6:
        tubes += build_clamp(conductor, rng)
    weight_sides = (-1, 1) if rng.random() < 0.85 else (-1,)
    radii = weight_radius * np.sqrt(np.linspace(0.4, 2, 8).clip(0, 1))
    for side in weight_sides:
        x = side * (half_length - weight_length * np.linspace(0, 1, 8))
        tubes.append(Tube(make_straight_path(x, wire_y), radii, colour))
    return tubes


def build_spacer(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build a bundle spacer: a clamp with arms to one or two parallel conductors."""
    colour = _sample_metal_colour(conductor, rng)
    tubes = [_make_cylinder((-0.9, 0, 0), (0.9, 0, 0), rng.uniform(0.7, 1.1), colour)]
    for _ in range(rng.integers(1, 3)):
        arm_end = np.array([rng.normal(0, 4), rng.uniform(4, 14) * rng.choice((-1, 1)), 0])
        tubes.append(_make_cylinder((0, 0, 0), arm_end, rng.uniform(0.3, 0.7), colour))
        tubes.append(Tube(make_straight_path(np.array([-0.9, 0.9])) + arm_end, 0.9, colour))
        parallel_path = make_straight_path(np.linspace(-200, 200, 24), z=-1) + arm_end
        tubes.append(Tube(parallel_path, 0.5, conductor.colour_bgr))
    return tubes


def build_armour_rods(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build armour rods: an additional helical layer with a shorter lay length."""
    colour = _sample_metal_colour(conductor, rng)
    rods = replace(conductor, colour_bgr=colour, lay_length=conductor.lay_length * 0.6)
    x = make_coordinates(0, rng.uniform(8, 40))
    scale = rng.uniform(1.25, 1.6)
    return [
        replace(tube, points=tube.points * (1, scale, scale), radius=tube.radius * scale)
        for tube in rods.build_intact_tubes(x)
    ]


def build_splice_sleeve(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build a compression splice with tapered or square ends."""
    radius = rng.uniform(0.65, 1.1)
    radii = np.array([0.5, *[radius] * 8, rng.choice((0.5, radius))])
    path = make_straight_path(np.linspace(-1, 1, 10) * rng.uniform(2, 10))
    return [Tube(path, radii, _sample_metal_colour(conductor, rng))]


def build_jumper(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build a jumper conductor that branches off at a bolted clamp."""
    distances = make_coordinates(0, 60)
    initial_heading = keep_with_probability(rng, rng.uniform(0, 1.3), 0.6)
    headings = initial_heading + np.minimum(distances / rng.uniform(8, 40), 1.2)
    steps = np.column_stack([np.cos(headings), np.sin(headings), np.zeros_like(headings)]) * distances[1]
    path = steps.cumsum(axis=0) + np.array([0, 0.6, 0])
    colour = _sample_metal_colour(conductor, rng)
    tubes = [
        Tube(path, rng.uniform(0.38, 0.55), conductor.colour_bgr, 0.85),
        _make_cylinder((-2.5, 0.3, 0.2), (1, 0.3, 0.2), rng.uniform(0.8, 1.2), colour),
    ]
    bolt_count = rng.integers(4)
    for x in (-1.9, -0.7, 0.5)[:bolt_count]:
        tubes.append(_make_cylinder((x, -1.5, 0), (x, 1.9, 0), 0.22, colour))
    return tubes


def build_grading_ring(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build an obliquely viewed grading ring around a splice sleeve."""
    angles = np.linspace(0, 2 * np.pi, 60)
    radius = rng.uniform(3, 8)
    path = radius * np.column_stack([np.cos(angles) * rng.uniform(0.2, 1.5), np.sin(angles), np.cos(angles)])
    ring = Tube(path, rng.uniform(0.3, 0.7), _sample_metal_colour(conductor, rng))
    return [ring, *build_splice_sleeve(conductor, rng)]


def build_clamp(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build a generic cast clamp with random lugs and bolts."""
    colour = _sample_metal_colour(conductor, rng)
    half_length = rng.uniform(0.6, 1.8)
    tubes = [_make_capsule((-half_length, 0, 0), (half_length, 0, 0), rng.uniform(0.65, 1.1), colour)]
    for _ in range(rng.integers(1, 6)):
        start = rng.normal(0, (half_length, 0.4, 0.4))
        end = start + rng.normal(0, (0.6 * half_length, 1.1 * half_length, 0.3))
        tubes.append(_make_capsule(start, end, rng.uniform(0.25, 0.8), colour * rng.uniform(0.6, 1.2)))
    return tubes


def build_twin_conductor(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build the second conductor of a twin bundle, behind the first and usually with a spacer."""
    spacing = rng.uniform(0.8, 4)
    x = np.linspace(-90, 90, 60)
    points = make_straight_path(x, spacing, -1)
    points[:, 1] += x * rng.normal(0, 0.04) + x**2 * rng.normal(0, 0.0006)
    tubes = [Tube(points, rng.uniform(0.35, 0.55), conductor.colour_bgr, rng.uniform(0.6, 1))]
    if rng.random() < 0.75:
        colour = _sample_metal_colour(conductor, rng)
        tubes += [_make_capsule((-1, y, 0), (1, y, 0), rng.uniform(0.7, 1.3), colour) for y in (0, spacing)]
        tubes.append(_make_cylinder((0, 0, 0), (0, spacing, 0), rng.uniform(0.3, 0.7), colour))
    return tubes


def build_shackles(conductor: Conductor, rng: np.random.Generator) -> list[Tube]:
    """Build the chain of shackles between a dead-end clamp and its insulator string."""
    angles = np.linspace(0, 2 * np.pi, 24)
    pitch = rng.uniform(2.5, 5)
    colour = _sample_metal_colour(conductor, rng)
    tubes = []
    for link_index in range(rng.integers(2, 6)):
        roll_rad = link_index * np.pi / 2 + rng.normal(0, 0.4)
        lateral = rng.uniform(0.8, 1.5) * np.sin(angles)
        x = pitch * (link_index + 0.65 * np.cos(angles))
        path = np.column_stack([x, lateral * np.cos(roll_rad), lateral * np.sin(roll_rad)])
        tubes.append(Tube(path, rng.uniform(0.3, 0.5), colour))
    return tubes


# Sampled uniformly, so a repeated entry has twice the probability.
HARDWARE_BUILDERS = (
    build_damper,
    build_damper,
    build_spacer,
    build_armour_rods,
    build_splice_sleeve,
    build_jumper,
    build_grading_ring,
    build_clamp,
    build_clamp,
    build_twin_conductor,
    build_twin_conductor,
    build_shackles,
)


def _sample_metal_colour(conductor: Conductor, rng: np.random.Generator) -> np.ndarray:
    return conductor.colour_bgr * rng.uniform(0.6, 1.2) * rng.normal(1, 0.03, 3)


def _make_capsule(start: ArrayLike, end: ArrayLike, radius: float, colour_bgr: np.ndarray) -> Tube:
    """Return a cylinder with rounded ends."""
    radii = radius * np.sqrt(1.1 - np.linspace(-1, 1, 24) ** 4)
    return replace(_make_cylinder(start, end, radius, colour_bgr), radius=radii)


def _make_cylinder(start: ArrayLike, end: ArrayLike, radius: float, colour_bgr: np.ndarray) -> Tube:
    return Tube(np.linspace(np.asarray(start), np.asarray(end), 24), radius, colour_bgr)
