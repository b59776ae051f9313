"""The geometry of a stranded conductor of unit diameter along the x axis: helices around a core."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from grid_perception.synthetic.conductor.tubes import Light, Tube

# Strand counts of the outer layer. The held-out counts are used only in evaluation and in the demo.
TRAINING_STRAND_COUNTS = (6, 6, 10, 12, 12, 16, 18, 24)
HELD_OUT_STRAND_COUNTS = (7, 9, 15, 20)
POINT_SPACING = 0.25  # between the points of a strand, in conductor diameters


@dataclass(frozen=True)
class Conductor:
    """The construction, colour and lighting of one conductor."""

    strand_count: int
    lay_length: float  # the pitch of the helix; its sign is the handedness
    phase_rad: float  # the angle of strand 0 at x = 0
    colour_bgr: np.ndarray
    strand_brightness: np.ndarray  # one factor per strand
    light: Light
    displaced_brightness: float = 0.9  # the factor for strand segments outside the outer layer

    @classmethod
    def sample_random(cls, rng: np.random.Generator, held_out: bool = False) -> Conductor:
        """Return a random conductor, with one of ``HELD_OUT_STRAND_COUNTS`` if ``held_out``.

        The colours cover new, weathered, blackened and rusty metal.
        """
        strand_count = int(rng.choice(HELD_OUT_STRAND_COUNTS if held_out else TRAINING_STRAND_COUNTS))
        grey_level = rng.uniform(25, 90) if rng.random() < 0.3 else rng.uniform(110, 250)
        red_tint = rng.uniform(0.08, 0.25) if rng.random() < 0.15 else rng.normal(0, 0.035)
        return cls(
            strand_count=strand_count,
            lay_length=rng.uniform(6, 16) * rng.choice((-1, 1)),
            phase_rad=rng.uniform(0, 2 * np.pi),
            colour_bgr=grey_level * np.array([1 - red_tint, 1, 1 + red_tint]),
            strand_brightness=1 + rng.normal(0, rng.uniform(0.02, 0.12), strand_count),
            light=Light.sample_random(rng),
        )

    @property
    def strand_radius(self) -> float:
        """The radius at which adjacent outer strands touch, in conductor diameters."""
        sine = np.sin(np.pi / self.strand_count)
        return float(0.5 * sine / (1 + sine))

    def compute_strand_angle(self, strand_index: int, x: np.ndarray) -> np.ndarray:
        """Return a strand's angle about the axis at ``x``: 0 is down, and pi / 2 faces the camera."""
        return self.phase_rad + 2 * np.pi * (strand_index / self.strand_count + x / self.lay_length)

    def compute_helix(
        self, strand_index: int, x: np.ndarray, radial_offset: float | np.ndarray = 0.0
    ) -> np.ndarray:
        """Return a strand's centre line (N x 3) at ``x``, displaced outwards by ``radial_offset``."""
        radius = 0.5 - self.strand_radius + radial_offset
        angle = self.compute_strand_angle(strand_index, x)
        return np.column_stack([x, radius * np.cos(angle), radius * np.sin(angle)])

    def build_strand_tube(self, strand_index: int, points: np.ndarray) -> Tube:
        """Build a strand along ``points`` (N x 3).

        Points within the outer layer are also shaded by the whole conductor's surface normal.
        """
        radius = np.hypot(points[:, 1], points[:, 2]) + 1e-6
        surface_shading = self.light.compute_diffuse(points * (0, 1, 1) / radius[:, None])
        displacement = np.clip((radius - 0.5) * 2, 0, 1)
        brightness = (
            self.strand_brightness[strand_index]
            * (surface_shading ** (0.7 * (1 - displacement)))
            * (1 + (self.displaced_brightness - 1) * np.minimum(4 * displacement, 1))
        )
        return Tube(points, self.strand_radius, self.colour_bgr, brightness)

    def build_core_tube(self, x: np.ndarray) -> Tube:
        """Build one dark tube for the inner layers, which are visible between the outer strands."""
        radius = 0.5 - 1.8 * self.strand_radius
        return Tube(make_straight_path(x), radius, self.colour_bgr, 0.55)

    def build_intact_tubes(self, x: np.ndarray) -> list[Tube]:
        """Build the core and all strands of an undamaged conductor at the coordinates ``x``."""
        tubes = [self.build_core_tube(x)]
        for strand_index in range(self.strand_count):
            tubes.append(self.build_strand_tube(strand_index, self.compute_helix(strand_index, x)))
        return tubes


def make_coordinates(start: float, end: float) -> np.ndarray:
    """Return evenly spaced values from ``start`` to ``end``, at most ``POINT_SPACING`` apart."""
    return np.linspace(start, end, int(abs(end - start) / POINT_SPACING) + 2)


def make_straight_path(x: np.ndarray, y: float = 0.0, z: float = 0.0) -> np.ndarray:
    """Return points (N x 3) at the coordinates ``x``, with constant ``y`` and ``z``."""
    return np.column_stack([x, np.full_like(x, y), np.full_like(x, z)])
