"""Generators of outer-strand defects near x = 0. Lengths are in conductor diameters."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable

import numpy as np

from grid_perception.core.taxonomy import BROKEN_STRAND, LOOSE_STRAND, STRAND_CLASSES
from grid_perception.synthetic.conductor.conductor import (
    POINT_SPACING,
    Conductor,
    make_coordinates,
    make_straight_path,
)
from grid_perception.synthetic.conductor.tubes import Tube
from grid_perception.synthetic.rendering.sampling import sample_log_uniform

CLASS_NAMES = STRAND_CLASSES


@dataclass
class Defect:
    """The geometry of one defect of a conductor."""

    class_name: str
    strand_paths: dict[int, list[np.ndarray]] = field(default_factory=dict)  # by index of changed strand
    displaced_paths: list[np.ndarray] = field(default_factory=list)  # their parts outside the outer layer

    def build_tubes(self, conductor: Conductor, x: np.ndarray) -> list[Tube]:
        """Build the core and all strands of ``conductor`` at the coordinates ``x``, with this defect."""
        tubes = [conductor.build_core_tube(x)]
        for strand_index in range(conductor.strand_count):
            paths = self.strand_paths.get(strand_index) or [conductor.compute_helix(strand_index, x)]
            tubes += [conductor.build_strand_tube(strand_index, path) for path in paths]
        return tubes

    def compute_protruding_points(self, conductor: Conductor) -> np.ndarray:
        """Return the displaced strands' outer edge points (N x 2) outside the conductor's silhouette."""
        points = np.vstack(self.displaced_paths)[:, :2]
        points[:, 1] += np.sign(points[:, 1]) * conductor.strand_radius
        return points[np.abs(points[:, 1]) > 0.56]


def generate_broken_strands(
    conductor: Conductor, x: np.ndarray, rng: np.random.Generator, max_count: int = 7
) -> Defect:
    """Generate up to ``max_count`` strands that are broken near x = 0, with bent or unwound ends."""
    defect = Defect(BROKEN_STRAND)
    broken_count = min(int(rng.choice((1, 1, 1, 2, 2, 3, 4, 5, 7))), conductor.strand_count - 2, max_count)
    free_length = sample_log_uniform(rng, 3, 8 if broken_count > 2 else 14)
    displaced_sides = (-1, 1) if rng.random() < 0.55 else (int(rng.choice((-1, 1))),)
    first_index = rng.integers(conductor.strand_count)
    index_stride = rng.choice((1, 1, 2, 3))
    for break_index in range(broken_count):
        strand_index = int(first_index + break_index * index_stride) % conductor.strand_count
        break_x = rng.normal(0, 0.4)
        defect.strand_paths[strand_index] = []
        for side in (-1, 1):
            is_displaced = side in displaced_sides and (break_index == 0 or rng.random() < 0.85)
            root_x = break_x + side * (free_length * rng.uniform(0.6, 1.15) if is_displaced else 0.3)
            path = conductor.compute_helix(strand_index, make_coordinates(side * x[-1], root_x))
            if is_displaced:
                generate_end = _generate_unwound_end if rng.random() < 0.2 else _generate_bent_end
                end_length = abs(root_x - break_x) * rng.uniform(0.75, 1.1)
                end_path = generate_end(path, end_length, conductor.lay_length, rng)
                defect.displaced_paths.append(end_path)
                path = np.vstack([path, end_path])
            defect.strand_paths[strand_index].append(path)
    return defect


def generate_single_broken_strand(conductor: Conductor, x: np.ndarray, rng: np.random.Generator) -> Defect:
    """Generate exactly one broken strand. Training oversamples this case, which resembles a twig."""
    return generate_broken_strands(conductor, x, rng, max_count=1)


def generate_lifted_strands(
    conductor: Conductor, x: np.ndarray, rng: np.random.Generator, max_height: float = 1.3
) -> Defect:
    """Generate up to three unbroken strands that arch about ``max_height`` at most above the surface."""
    defect = Defect(LOOSE_STRAND)
    height = sample_log_uniform(rng, 0.22, max_height)
    half_length = rng.uniform(3, 8) + 2.5 * height
    # The strand nearest to the silhouette at x = 0 protrudes furthest in the image.
    axis_distances = [
        abs(np.cos(conductor.compute_strand_angle(strand_index, np.zeros(1))[0]))
        for strand_index in range(conductor.strand_count)
    ]
    first_index = int(np.argmax(axis_distances))
    untwist = rng.uniform(0.2, 1)  # at 1, the strand bows to one side instead of following the helix
    for lift_index in range(rng.choice((1, 1, 1, 2, 2, 3))):
        strand_index = (first_index + lift_index) % conductor.strand_count
        arch = _compute_arch_profile(x, rng.normal(0, 0.3), half_length)
        height_factor = 1 if lift_index == 0 else rng.uniform(0.4, 1.1)
        path = conductor.compute_helix(strand_index, x * (1 - untwist * arch), height * arch * height_factor)
        path[:, 0] = x
        defect.strand_paths[strand_index] = [path]
        defect.displaced_paths.append(path[arch > 0])
    return defect


def generate_slightly_lifted_strands(conductor: Conductor, x: np.ndarray, rng: np.random.Generator) -> Defect:
    """Generate lifted strands with a low arch. Training oversamples this case, the hardest to detect."""
    return generate_lifted_strands(conductor, x, rng, max_height=0.45)


def generate_birdcage(conductor: Conductor, x: np.ndarray, rng: np.random.Generator) -> Defect:
    """Generate birdcaging, in which every strand of the outer layer is displaced radially."""
    defect = Defect(LOOSE_STRAND)
    height, half_length = rng.uniform(0.2, 0.9), rng.uniform(2.5, 8)
    jitter_sigma, untwist = rng.uniform(0.05, 0.45), rng.uniform(0, 0.8)
    for strand_index in range(conductor.strand_count):
        arch = _compute_arch_profile(x, rng.normal(0, jitter_sigma), half_length)
        radial_offset = height * arch * abs(rng.normal(1, jitter_sigma))
        helix_x = x * (1 - untwist * arch) + rng.normal(0, jitter_sigma) * arch
        path = conductor.compute_helix(strand_index, helix_x, radial_offset)
        path[:, 0] = x
        defect.strand_paths[strand_index] = [path]
        defect.displaced_paths.append(path[arch > 0])
    return defect


DefectGenerator = Callable[[Conductor, np.ndarray, np.random.Generator], Defect]
DEFECT_PROBABILITIES: dict[DefectGenerator, float] = {
    generate_broken_strands: 0.54,
    generate_lifted_strands: 0.32,
    generate_birdcage: 0.14,
}
_MIN_PROTRUSIONS: dict[DefectGenerator, float] = {
    generate_broken_strands: 0.8,
    generate_single_broken_strand: 0.8,
    generate_lifted_strands: 0.22,
    generate_slightly_lifted_strands: 0.2,
    generate_birdcage: 0.3,
}


def sample_defect(
    conductor: Conductor,
    x: np.ndarray,
    rng: np.random.Generator,
    min_protrusion: float,
    generator: DefectGenerator | None = None,
) -> Defect:
    """Generate a visible defect by rejection sampling.

    Args:
        conductor: The conductor to damage.
        x: The coordinates of the conductor's points, symmetric about 0.
        rng: The random number generator.
        min_protrusion: The minimum distance that the defect extends beyond the silhouette, in diameters.
        generator: The defect type; None samples it from ``DEFECT_PROBABILITIES`` on each attempt.
    """
    while True:
        generate_defect = generator or _sample_defect_generator(rng)
        defect = generate_defect(conductor, x, rng)
        protrusion = np.abs(defect.compute_protruding_points(conductor)[:, 1]).max(initial=0) - 0.5
        if protrusion >= max(min_protrusion, _MIN_PROTRUSIONS[generate_defect]):
            return defect


def _sample_defect_generator(rng: np.random.Generator) -> DefectGenerator:
    index = rng.choice(len(DEFECT_PROBABILITIES), p=list(DEFECT_PROBABILITIES.values()))
    return list(DEFECT_PROBABILITIES)[index]


def _compute_arch_profile(x: np.ndarray, centre: float, half_length: float) -> np.ndarray:
    offset = (x - centre) / half_length
    return np.where(np.abs(offset) < 1, (1 - offset**2) ** 2, 0)


def _generate_bent_end(
    intact_path: np.ndarray, length: float, lay_length: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a continuation of ``intact_path`` that bends outwards, droops and keeps a residual helix."""
    root = intact_path[-1]
    distances = make_coordinates(POINT_SPACING, length)[:, None]
    tangent = (root - intact_path[-2]) / np.linalg.norm(root - intact_path[-2])
    outward = root * (0, 1, 1) / np.hypot(root[1], root[2])
    outward[1] += 0.5 * np.sign(outward[1])
    max_bend_rad = rng.uniform(0.6, 1.9) if rng.random() < 0.3 else rng.uniform(0.05, 0.5)
    bend_rad = max_bend_rad * np.minimum(distances / rng.uniform(0.3, 2.0), 1)
    droop = rng.normal((0, 0.15, 0), 0.4) * (distances / length) * (2.5 if rng.random() < 0.2 else 1)
    phase_rad = 2 * np.pi * distances / lay_length + rng.uniform(0, 2 * np.pi)
    residual_helix = rng.uniform(0, 0.25) * np.hstack([0 * phase_rad, np.cos(phase_rad), np.sin(phase_rad)])
    directions = tangent * np.cos(bend_rad) + outward * np.sin(bend_rad) + droop + residual_helix
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return root + directions.cumsum(axis=0) * POINT_SPACING


def _generate_unwound_end(
    intact_path: np.ndarray, length: float, lay_length: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a continuation of ``intact_path`` as a helix with a growing radius and a longer pitch."""
    root = intact_path[-1]
    distances = make_coordinates(POINT_SPACING, length)
    x_sign = np.sign(root[0] - intact_path[-2, 0])
    radius = np.hypot(root[1], root[2]) + rng.uniform(0.7, 2.5) * (distances / length) ** 1.3
    angle = np.arctan2(root[2], root[1]) + x_sign * 2 * np.pi * distances / lay_length * rng.uniform(0.3, 0.9)
    points = make_straight_path(root[0] + x_sign * distances)
    points[:, 1] = radius * np.cos(angle)
    points[:, 2] = radius * np.sin(angle)
    return points
