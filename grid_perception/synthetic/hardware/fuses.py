"""Meshes of drop-out fuses. The body is centred on the origin, and the fuse tube is towards +z."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from grid_perception.synthetic.hardware.insulators import build_ribbed_body
from grid_perception.synthetic.hardware.materials import (
    BRASS_PALETTE,
    Material,
    sample_material,
    sample_porcelain,
    sample_rubber,
)
from grid_perception.synthetic.hardware.meshes import (
    ORIGIN,
    Mesh,
    X,
    Y,
    Z,
    build_bar,
    build_ring,
    build_rod,
    build_tube,
    evaluate_bezier,
    label_meshes,
    make_alignment_rotation,
    make_rotation,
    transform_meshes,
)
from grid_perception.synthetic.hardware.styles import choose_style

TUBE_PALETTE = {(190, 190, 188): 4, (130, 128, 125): 3, (55, 75, 150): 2, (90, 140, 170): 1, (45, 45, 55): 2}
# By style: the range of core radius over shed radius, the range of the shed count, and the rim fraction.
_BODY_PARAMETERS = {
    "ribbed": ((0.62, 0.78), (7, 13), 0.35),
    "barrel": ((0.8, 0.92), (5, 11), 0.4),
    "deep_shed": ((0.5, 0.65), (4, 8), 0.25),
    "polymer": ((0.3, 0.5), (5, 10), 0.12),
    "alternating": ((0.4, 0.6), (7, 12), 0.2),
}
MISSING_TUBE_PROBABILITY = 0.35  # for an open fuse, since line workers often remove the tube


@dataclass(frozen=True, eq=False)
class Fuse:
    """The parts of one fuse design, upright. `build_meshes` tilts them by about `tilt_deg`."""

    style: str
    fixed_parts: list[Mesh]  # the body and both contacts
    fuse_tube: list[Mesh]  # with its pivot at the origin, extending along -y
    hinge_position: np.ndarray
    contact_position: np.ndarray
    body_length_mm: float
    tilt_deg: float

    @classmethod
    def sample_random(cls, rng: np.random.Generator, held_out: bool) -> Fuse:
        """Return a fuse with a random style, dimensions and materials."""
        style = choose_style(rng, "fuse", held_out)
        length = rng.uniform(260, 380)
        metal = sample_material(rng, BRASS_PALETTE, max_gloss=0.4)
        hinge = np.array([0, -length / 2 - rng.uniform(20, 75), rng.uniform(95, 150)])
        contact = np.array([0, length / 2 + rng.uniform(-45, 20), hinge[2] + rng.uniform(0, 65)])
        fixed_parts = [
            *_build_body(rng, style, length, metal),
            *_build_upper_contact(rng, length, contact, metal),
            *_build_lower_contact(rng, length, hinge, metal),
        ]
        fuse_tube = _build_fuse_tube(rng, float(np.linalg.norm(contact - hinge)), metal)
        return cls(style, fixed_parts, fuse_tube, hinge, contact, length, rng.uniform(8, 38))

    def build_meshes(self, rng: np.random.Generator, is_open: bool) -> tuple[list[Mesh], np.ndarray]:
        """Return the tilted, labelled fuse, and the `(2, 3)` positions of its upper and lower terminals."""
        tilt_deg = self.tilt_deg + rng.normal(0, 2.5)
        # A stiff hinge can stop an open tube far from vertical.
        swing_deg = rng.normal(-8, 12) if rng.random() < 0.8 else rng.uniform(-85, -25)
        if is_open:
            tube_rotation = make_rotation(X, -tilt_deg + swing_deg)
        else:
            tube_rotation = make_alignment_rotation(
                self.contact_position - self.hinge_position
            ) @ make_rotation(Y, 180)
        meshes = list(self.fixed_parts)
        is_tube_missing = is_open and rng.random() < MISSING_TUBE_PROBABILITY
        if not is_tube_missing:
            meshes += transform_meshes(self.fuse_tube, self.hinge_position, tube_rotation)
        tilt = make_rotation(X, tilt_deg)
        class_name = "fuse_open" if is_open else "fuse_closed"
        terminals = np.outer((1, -1), tilt @ Y * (self.body_length_mm / 2 + 25))
        return label_meshes(transform_meshes(meshes, rotation=tilt), class_name, self.style), terminals


def _build_body(rng: np.random.Generator, style: str, length: float, metal: Material) -> list[Mesh]:
    """Return the insulator with its end caps. A porcelain one may have a mounting band."""
    core_fraction_range, shed_count_range, rim_fraction = _BODY_PARAMETERS[style]
    radius = rng.uniform(42, 66)
    shed_count = int(rng.integers(*shed_count_range))
    core_radius = radius * rng.uniform(*core_fraction_range)
    is_polymer = style == "polymer" or (style == "alternating" and rng.random() < 0.5)
    shed_radii = (radius * 1.15, radius * 0.8) if style == "alternating" else (radius,)
    material = sample_rubber(rng) if is_polymer else sample_porcelain(rng)
    body = build_ribbed_body(length, core_radius, shed_radii, shed_count, material, rim_fraction)
    meshes = transform_meshes([body], Y * length / 2)
    for sign in (1, -1):
        meshes.append(
            build_rod(Y * sign * (length / 2 - 5), Y * sign * (length / 2 + 28), 0.8 * core_radius, metal)
        )
    if not is_polymer and rng.random() < 0.6:
        meshes.append(build_rod(Y * 20, Y * -20, radius * rng.uniform(0.85, 1.03), metal, 12))
    return meshes


def _build_upper_contact(
    rng: np.random.Generator, body_length: float, contact: np.ndarray, metal: Material
) -> list[Mesh]:
    """Return the contact arm, its spring cover and terminal, and sometimes hooks for a load-break tool."""
    base = Y * (body_length / 2 + 22)
    tip = contact + Y * 22 + Z * rng.uniform(10, 45)
    arm = build_bar(base - Z * 40, tip, rng.uniform(28, 45), rng.uniform(8, 22), metal)
    cover_start = base + (tip - base) * rng.uniform(0.25, 0.6)
    cover = build_bar(cover_start, tip, rng.uniform(40, 65), rng.uniform(18, 46), metal)
    terminal = build_rod(base - Z * 20, base - Z * 20 + Y * rng.uniform(20, 45), 10, metal)
    meshes = [arm, cover, terminal]
    if rng.random() < 0.6:
        extension = Z * rng.uniform(30, 70)
        for side in (X * 20, X * -20):
            path = evaluate_bezier(
                tip + side, tip + side + extension - Y * 40, tip + 1.5 * side + extension, point_count=5
            )
            meshes.append(build_tube(path, 4.5, metal))
    return meshes


def _build_lower_contact(
    rng: np.random.Generator, body_length: float, hinge: np.ndarray, metal: Material
) -> list[Mesh]:
    """Return the lower terminal and the hinge bracket on which the fuse tube pivots."""
    base = -Y * (body_length / 2 + 18)
    depth = rng.uniform(12, 45)
    bend = (base + hinge) / 2 - Y * rng.uniform(15, 65)
    meshes = [
        build_bar(base - Z * 45, base + Z * 60, 40, 18, metal),
        build_rod(base - Z * 25, base - Z * 40 - Y * rng.uniform(25, 55), 11, metal),
        build_rod(hinge - X * 36, hinge + X * 36, rng.uniform(8, 18), metal),
    ]
    for side in np.outer((1, -1), X * rng.uniform(16, 30)):
        jaw_path = [base + side, bend + side, hinge + side - Y * 25, hinge + side + Z * 25]
        meshes.append(build_bar(base + side, hinge + side, 8, depth, metal))
        meshes.append(build_tube(jaw_path, 7, metal))
    return meshes


def _build_fuse_tube(rng: np.random.Generator, length: float, metal: Material) -> list[Mesh]:
    """Return the fuse tube with its ferrules and pull ring."""
    radius = rng.uniform(11, 18)
    ring_radius = rng.uniform(15, 24)
    ring_position = -Y * (length - 45) - Z * (radius + ring_radius + 6)
    return [
        build_rod(ORIGIN, -Y * length, radius, sample_material(rng, TUBE_PALETTE, 0.4, 0.08)),
        build_rod(Y * 15, -Y * rng.uniform(40, 85), radius + 5, metal),
        build_rod(-Y * (length - rng.uniform(35, 65)), -Y * (length + 12), radius + 4, metal),
        build_bar(-Y * 50, Z * 40 + Y * 5, 22, 22, metal),
        *transform_meshes(
            [build_ring(ring_radius, ring_radius, 4.5, metal)], ring_position, make_rotation(Y, 90)
        ),
    ]
