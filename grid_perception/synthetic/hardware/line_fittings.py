"""Unlabelled meshes of transmission line fittings. Conductors run along z, and links extend along -y."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.hardware.materials import Material, sample_material, sample_steel
from grid_perception.synthetic.hardware.meshes import (
    ORIGIN,
    Mesh,
    X,
    Y,
    Z,
    build_bar,
    build_plate,
    build_revolved_solid,
    build_ring,
    build_rod,
    build_tube,
    evaluate_bezier,
    make_alignment_rotation,
    make_rotation,
    make_unit_circle,
    transform_meshes,
)

DAMPER_WEIGHT_PALETTE = {(160, 160, 158): 4, (95, 95, 98): 2, (55, 62, 88): 3, (42, 42, 46): 2}
_MISSING_WEIGHT_PROBABILITY = 0.08


def build_damper(rng: np.random.Generator, style: str) -> list[Mesh]:
    """Return a Stockbridge damper clamped at the origin. Each arm may droop or lack its weight."""
    steel = sample_steel(rng)
    iron = sample_material(rng, DAMPER_WEIGHT_PALETTE, max_gloss=0.25)
    clamp_height = rng.uniform(55, 100)
    clamp_width = rng.uniform(36, 58)
    arm_length = rng.uniform(180, 260)
    meshes = [
        build_bar(Y * rng.uniform(18, 48), -Y * (clamp_height + 14), 30, clamp_width, steel),
        build_rod(-Z * clamp_width / 2, Z * clamp_width / 2, 21, steel),
        build_rod(-Y * clamp_height / 2 - X * 28, -Y * clamp_height / 2 + X * 28, 9, steel, 6),
    ]
    weight_length = arm_length * rng.uniform(0.5, 0.78)
    weight_radius = rng.uniform(19, 29)
    for yaw_deg in (0, 180):
        scale = 1 if style == "cylinder" else rng.uniform(0.8, 1.1)
        arm = [build_rod(ORIGIN, -Y * arm_length * scale * 0.9, 5.5, iron, 5)]
        if rng.random() > _MISSING_WEIGHT_PROBABILITY:
            weight = _build_damper_weight(style, weight_length * scale, weight_radius * scale, iron)
            arm += transform_meshes(weight, -Y * arm_length * scale)
        droop = rng.exponential(0.07)
        rotation = make_rotation(Y, yaw_deg) @ make_alignment_rotation(Z - Y * droop)
        meshes += transform_meshes(arm, -Y * clamp_height, rotation)
    return meshes


def build_suspension_clamp(rng: np.random.Generator, metal: Material) -> list[Mesh]:
    """Return the body, keeper and U-bolts of a suspension clamp whose conductor passes through the origin."""
    half_length = rng.uniform(100, 150)
    radius = rng.uniform(24, 34)
    droop = rng.uniform(8, 35)
    fractions = np.linspace(-1, 1, 11)
    body_radii = radius * np.array([0, 0.75, 0.7, 0.85, 1.05, 1.15, 1.05, 0.85, 0.7, 0.75, 0])
    body_path = np.outer(np.clip(fractions * 1.24, -1, 1) * half_length, Z) - np.outer(
        5 + droop * fractions**2, Y
    )
    meshes = [
        build_tube(body_path, body_radii, metal, 8),
        build_bar(Y * 24 - Z * half_length * 0.5, Y * 24 + Z * half_length * 0.5, 36, 26, metal),
    ]
    if rng.random() < 0.6:
        outline = [(-half_length * 0.5, -15), (half_length * 0.5, -15), (20, 72), (-20, 72)]
        meshes += transform_meshes([build_plate(outline, 2 * radius, metal)], rotation=make_rotation(Y, 90))
    top = rng.uniform(42, 68)
    for z in np.array([-1, 1]) * half_length * rng.uniform(0.35, 0.55):
        bolt_path = [
            (radius, top, z),
            (radius, -20, z),
            (0, -radius - 14, z),
            (-radius, -20, z),
            (-radius, top, z),
        ]
        meshes.append(build_tube(bolt_path, 8, metal))
        meshes.append(build_bar((-radius - 12, top - 18, z), (radius + 12, top - 18, z), 26, 18, metal))
    meshes.append(build_rod(Y * 58 - X * (radius + 16), Y * 58 + X * (radius + 16), 13, metal, 6))
    return meshes


def build_links(rng: np.random.Generator, length: float, metal: Material) -> list[Mesh]:
    """Return a chain of shackles and bolted straps, each rotated by 90° from the previous one."""
    link_count = max(1, round(length / rng.uniform(100, 170)))
    pitch = length / link_count
    meshes = []
    for index in range(link_count):
        width = rng.uniform(20, 34)
        if rng.random() < 0.5:
            link = transform_meshes(
                [build_ring(width, pitch / 2 + 12, rng.uniform(8, 12), metal)], -Y * pitch / 2
            )
        else:
            link = [build_bar(Y * 18, -Y * (pitch + 18), rng.uniform(14, 40), 1.8 * width, metal)]
        link.append(build_rod(-X * (width + 22), X * (width + 22), 12, metal, 6))
        meshes += transform_meshes(link, -Y * index * pitch, make_rotation(Y, 90 * index))
    return meshes


def build_yoke(half_width: float, height: float, metal: Material) -> list[Mesh]:
    """Return a triangular yoke plate with one bolt at the origin and two at `(±half_width, -height)`."""
    right_outline = [(30, 30), (half_width + 35, 15 - height), (half_width + 25, -35 - height)]
    left_outline = [(-x, y) for x, y in reversed(right_outline)]
    bolt_positions = ((0, 0, 0), (half_width, -height, 0), (-half_width, -height, 0))
    bolts = [build_rod(position - Z * 32, position + Z * 32, 15, metal, 6) for position in bolt_positions]
    return [build_plate(right_outline + left_outline, 18, metal), *bolts]


def build_grading_ring(rng: np.random.Generator, radius: float, metal: Material) -> list[Mesh]:
    """Return a grading ring around the y axis, supported from below by two or four struts."""
    rim = make_unit_circle(20) * radius
    strut_stride = rng.choice([5, 10])
    struts = [build_rod(-Y * 0.6 * radius, point, 8, metal, 5) for point in rim[::strut_stride]]
    return [build_tube(rim[np.arange(-1, 21) % 20], rng.uniform(13, 26), metal), *struts]


def build_spacer(rng: np.random.Generator, conductor_positions: np.ndarray, metal: Material) -> list[Mesh]:
    """Return a bundle spacer with one clamp at each of the `(N, 3)` `conductor_positions`."""
    centre = conductor_positions.mean(axis=0)
    frame_corners = centre + (conductor_positions - centre) * rng.uniform(0.45, 0.75)
    meshes = [build_rod(position - Z * 45, position + Z * 45, 30, metal) for position in conductor_positions]
    for index, position in enumerate(conductor_positions):
        meshes.append(build_rod(position, frame_corners[index], 17, metal, 6))
        meshes.append(build_rod(frame_corners[index - 1], frame_corners[index], 17, metal, 6))
    return meshes


def build_dead_end(rng: np.random.Generator, metal: Material) -> tuple[list[Mesh], np.ndarray]:
    """Return a compression dead-end clamp below the origin, and the tip of its jumper lug, towards -z."""
    length = rng.uniform(380, 600)
    radius = rng.uniform(17, 26)
    lug_base = -Y * rng.uniform(110, 200)
    lug_tip = lug_base - Z * rng.uniform(180, 300) + Y * rng.uniform(-90, 130)
    meshes = [
        *build_links(rng, 100, metal),
        build_rod(-Y * 90, -Y * length, radius, metal),
        build_rod(lug_base, lug_tip, 0.85 * radius, metal),
        build_bar(lug_base, (lug_base + lug_tip) / 2, 22, 70, metal),
    ]
    return meshes, lug_tip


def _build_damper_weight(style: str, length: float, radius: float, iron: Material) -> list[Mesh]:
    """Return a damper weight that is attached at the origin and extends along +y, towards the clamp."""
    if style == "cylinder":
        return [build_rod(ORIGIN, Y * length, radius, iron, 10)]
    if style == "bell":
        unit_profile = np.array([(1, 0), (1, 1.15), (0.5, 1.05), (0.15, 0.8), (0, 0.4), (0, 0)])
        return [build_revolved_solid(unit_profile * (length, radius), iron, 10)]
    if style == "dog_bone":
        ends = np.outer((1, -1), X * 2 * radius + Y * radius) + Y * radius
        return [
            build_rod(ends[0], ends[1], radius / 2, iron),
            *(build_rod(end - Y * radius, end + Y * radius, 1.2 * radius, iron) for end in ends),
        ]
    prong_radii = radius * np.array([0, 0.9, 0.7, 0.55, 0.6, 0.75, 0.9, 0])
    offsets = (X * 1.2 * radius, X * -1.2 * radius) if style == "fork" else (Z * -1.7 * radius,)
    meshes = [build_rod(-Y * 8, Y * 45, radius, iron)]
    for offset in offsets:
        path = evaluate_bezier(ORIGIN, offset, offset, offset + Y * length, point_count=8)
        meshes.append(build_tube(path, prong_radii, iron))
    return meshes
