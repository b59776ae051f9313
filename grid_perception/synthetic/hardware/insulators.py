"""Insulator meshes, and the ribbed body that fuses, arresters and bushings also use."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from grid_perception.synthetic.hardware.materials import (
    Material,
    sample_porcelain,
    sample_rubber,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    ORIGIN,
    Mesh,
    Y,
    build_revolved_solid,
    build_rod,
    label_meshes,
    transform_meshes,
)
from grid_perception.synthetic.hardware.styles import choose_style

# Profiles list (y, radius) for a disc 255 mm in diameter, from the cap over the rim and back to the pin.
_RIB_PROFILE = [
    (-118, 118),
    (-106, 106),
    (-124, 94),
    (-102, 82),
    (-122, 66),
    (-98, 52),
    (-116, 36),
    (-100, 12),
]
_SHED_PROFILES = {
    "standard": [(-72, 44), (-80, 66), (-87, 95), (-96, 117), (-106, 127), (-116, 127), *_RIB_PROFILE],
    "flat": [(-74, 44), (-82, 70), (-87, 110), (-92, 140), (-98, 148), (-104, 144), (-98, 90), (-106, 12)],
    "double_shed": [
        *[(-68, 44), (-74, 70), (-84, 120), (-90, 129), (-96, 124), (-92, 66)],
        *[(-106, 62), (-120, 112), (-127, 120), (-132, 114), (-118, 50), (-104, 12)],
    ],
    "fog": [(-68, 44), (-74, 72), (-88, 104), (-112, 124), (-140, 132), (-146, 126), *_RIB_PROFILE[1:]],
}
_CAP_PROFILE = [(0, 0), (-1, 22), (-8, 30), (-26, 32), (-36, 42), (-66, 47), (-76, 53), (-80, 44)]


@dataclass(frozen=True, eq=False)
class DiscInsulator:
    """The shape and materials of a cap-and-pin insulator, with the top of its cap at the origin."""

    style: str
    shed_profile: np.ndarray
    pitch_mm: float  # the spacing of consecutive discs in a string
    shed_material: Material
    metal: Material

    @classmethod
    def sample_random(
        cls, rng: np.random.Generator, held_out: bool, shed_material: Material
    ) -> DiscInsulator:
        """Return a disc of a random style, with its shed scaled randomly in height and radius."""
        style = choose_style(rng, "disc", held_out)
        profile = np.array(_SHED_PROFILES[style], float)
        profile[:, 0] = -72 + (profile[:, 0] + 72) * rng.uniform(0.8, 1.25)
        profile[:, 1] = 44 + (profile[:, 1] - 44) * rng.uniform(0.9, 1.2)
        return cls(style, profile, rng.uniform(130, 160), shed_material, sample_steel(rng))

    def build_cap_and_pin(self, side_count: int = 10) -> list[Mesh]:
        """Return the metal parts of one disc. `side_count` sets the resolution of the cap."""
        return [
            build_revolved_solid(_CAP_PROFILE, self.metal, side_count),
            build_revolved_solid([(-95, 11), (-self.pitch_mm - 2, 11)], self.metal, 6),
        ]

    def build_string(self, disc_count: int) -> tuple[list[Mesh], float]:
        """Return a labelled string of `disc_count` discs below the origin, and its length in millimetres."""
        disc = [*self.build_cap_and_pin(), build_revolved_solid(self.shed_profile, self.shed_material, 18)]
        meshes = [_repeat_mesh(mesh, disc_count, self.pitch_mm) for mesh in disc]
        return label_meshes(meshes, "insulator", self.style), disc_count * self.pitch_mm


def build_ribbed_body(
    length: float,
    core_radius: float,
    shed_radii: tuple[float, ...],
    shed_count: int,
    material: Material,
    rim_fraction: float = 0.3,
) -> Mesh:
    """Return a cylinder with evenly spaced sheds that extends from the origin along -y.

    Args:
        length: The total length, in millimetres.
        core_radius: The radius between the sheds.
        shed_radii: The outer radii of successive sheds, repeated cyclically.
        shed_count: The number of sheds.
        material: The material of the whole body.
        rim_fraction: The thickness of a shed's rim, as a fraction of the shed spacing.
    """
    pitch = length / shed_count
    profile = [(0.0, 0.0)]
    for index in range(shed_count):
        top = -index * pitch
        rim_radius = shed_radii[index % len(shed_radii)]
        shed_profile = (
            (0, core_radius),
            (0.5 - rim_fraction, core_radius + 0.15 * (rim_radius - core_radius)),
            (0.8 - rim_fraction, rim_radius),
            (0.8, rim_radius),
            (0.9, core_radius),
        )
        profile += [(top - fraction * pitch, radius) for fraction, radius in shed_profile]
    return build_revolved_solid([*profile, (-length, core_radius), (-length, 0)], material, 12)


def build_composite_insulator(rng: np.random.Generator, length: float) -> list[Mesh]:
    """Return a labelled composite long-rod insulator that extends `length` millimetres below the origin."""
    metal = sample_steel(rng)
    shed_radius = rng.uniform(50, 85)
    fitting_length = min(110, length / 5)
    body_length = length - 2 * fitting_length
    shed_count = max(3, int(body_length / rng.uniform(42, 75)))
    shed_radii = (shed_radius, shed_radius * rng.choice([1, 0.72]))
    body = build_ribbed_body(
        body_length, rng.uniform(14, 24), shed_radii, shed_count, sample_rubber(rng), 0.1
    )
    end_fittings = [
        build_rod(-Y * start, -Y * (start + fitting_length), 20, metal)
        for start in (0, length - fitting_length)
    ]
    return label_meshes(
        [*transform_meshes([body], -Y * fitting_length), *end_fittings], "insulator", "composite"
    )


def build_upright_insulator(rng: np.random.Generator) -> tuple[list[Mesh], float]:
    """Return an unlabelled pin or post insulator with its base at the origin, and its height in mm."""
    porcelain = sample_porcelain(rng)
    if rng.random() < 0.4:
        height = rng.uniform(130, 190)
        scale = rng.uniform(0.7, 1.1)
        head_profile = [(0, 0), (-3, 30), (-18, 38), (-32, 27), (-44, 42), (-62, 76), (-76, 80), (-72, 46)]
        body = build_revolved_solid(
            np.array([*head_profile, (-105, 60), (-118, 60), (-108, 0)]) * scale, porcelain
        )
    else:
        height = rng.uniform(190, 380)
        shed_radius = rng.uniform(48, 75)
        material = porcelain if rng.random() < 0.7 else sample_rubber(rng)
        core_radius = shed_radius * rng.uniform(0.45, 0.7)
        body = build_ribbed_body(height - 35, core_radius, (shed_radius,), int(rng.integers(3, 8)), material)
    pin = build_rod(Y * 90, ORIGIN, rng.uniform(10, 30), sample_steel(rng))
    return [*transform_meshes([body], Y * height), pin], height


def _repeat_mesh(mesh: Mesh, copy_count: int, pitch_mm: float) -> Mesh:
    """Return one mesh that holds `copy_count` copies of `mesh`, spaced `pitch_mm` apart along -y."""
    indices = np.arange(copy_count)[:, None, None]
    vertices = mesh.vertices - indices * pitch_mm * Y
    quads = mesh.quads + indices * len(mesh.vertices)
    return replace(mesh, vertices=vertices.reshape(-1, 3), quads=quads.reshape(-1, 4))
