"""Parametric models of switch handles. Each has its shaft at the origin and points along +x."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from grid_perception.synthetic.rendering.outlines import make_circle, make_rectangle
from grid_perception.synthetic.rendering.palettes import sample_colour, sample_text_colour
from grid_perception.synthetic.rendering.sampling import choose_weighted, keep_with_probability
from grid_perception.synthetic.switch.solids import (
    Solid,
    make_bevel_profile,
    make_dome_profile,
    make_symmetric_outline,
)
from grid_perception.synthetic.switch.textures import Texture


@dataclass(frozen=True)
class HandleShape:
    """The front outline of a handle, in units of its face plate's half width."""

    control_points: list[tuple[float, float]]  # (x, half width) from tail to tip
    hub_radius: float  # of the disc under the grip
    marker_probability: float  # of a direction marker at the tip
    is_symmetric: bool = False  # under a rotation by 180 degrees


def _sample_cam_lever(rng: np.random.Generator) -> HandleShape:
    hub_radius, width = rng.uniform(0.38, 0.66), rng.uniform(0.13, 0.26)
    tail_length, tip_length = rng.uniform(0.75, 1.35), hub_radius * rng.uniform(0.9, 1.15)
    tail_width, tip_width = width * rng.uniform((0.7, 0.45), (1.15, 1.0))
    points = [(-tail_length, tail_width), (0, width), (tip_length, tip_width)]
    return HandleShape(points, hub_radius, marker_probability=0.85)


def _sample_wing_pointer(rng: np.random.Generator) -> HandleShape:
    hub_radius, width = rng.uniform(0.3, 0.6), rng.uniform(0.13, 0.3)
    tail_length, tip_length = rng.uniform(0.6, 1.0, 2)
    tail_width, tip_width = width * rng.uniform((0.5, 0.25), (1.0, 0.7))
    points = [(-tail_length, tail_width), (0, width), (tip_length, tip_width)]
    return HandleShape(points, hub_radius, marker_probability=1.0)


def _sample_arrow(rng: np.random.Generator) -> HandleShape:
    width = rng.uniform(0.15, 0.3)
    tail_length, tip_length = rng.uniform((0.55, 0.55), (1.2, 0.9))
    tail_width = width * rng.uniform(0.7, 1.3)
    points = [(-tail_length, tail_width), (tip_length * rng.uniform(0.2, 0.6), width), (tip_length, 0.03)]
    return HandleShape(points, hub_radius=rng.uniform(0.25, 0.6), marker_probability=0.6)


def _sample_knob(rng: np.random.Generator) -> HandleShape:
    hub_radius, width = rng.uniform(0.62, 0.85), rng.uniform(0.14, 0.28)
    tail_length = hub_radius * (rng.uniform(1.1, 1.7) if rng.random() < 0.3 else 1)
    points = [(-tail_length, width), (0, width), (hub_radius, width * rng.uniform(0.6, 1))]
    return HandleShape(points, hub_radius, marker_probability=0.95)


def _sample_oval(rng: np.random.Generator) -> HandleShape:
    half_length, width = rng.uniform(0.7, 1.05), rng.uniform(0.3, 0.46)
    points = _mirror_control_points([(half_length / 2, width), (half_length, 0.4 * width)])
    return HandleShape(points, hub_radius=rng.uniform(0.2, 0.4), marker_probability=1.0)


def _sample_teardrop(rng: np.random.Generator) -> HandleShape:
    width, tip_length = rng.uniform(0.3, 0.4), rng.uniform(0.8, 1.05)
    points = [(-0.6, 0.5 * width), (-0.3, width), (0.1, 0.8 * width), (tip_length, 0.06)]
    return HandleShape(points, hub_radius=rng.uniform(0.4, 0.55), marker_probability=0.8)


def _sample_pistol_grip(rng: np.random.Generator) -> HandleShape:
    hub_radius, width = rng.uniform(0.4, 0.85), rng.uniform(0.19, 0.4)
    tail_length, tip_length = rng.uniform(1.5, 3.0), rng.uniform(0.4, 1.0)
    tail_width, grip_width, tip_width = width * rng.uniform((0.6, 0.75, 0.3), (1.1, 1.1, 1.0))
    points = [(-tail_length, tail_width), (-tail_length / 2, grip_width), (0, width), (tip_length, tip_width)]
    return HandleShape(points, hub_radius, marker_probability=0.5)


def _sample_bar(rng: np.random.Generator) -> HandleShape:
    half_length, width = rng.uniform(1.0, 1.9), rng.uniform(0.17, 0.38)
    end_width = width * rng.uniform(0.65, 1.05)
    points = [(-half_length, end_width), (0, width), (half_length, end_width)]
    return HandleShape(points, hub_radius=rng.uniform(0.3, 0.8), marker_probability=0.25, is_symmetric=True)


def _sample_isolator(rng: np.random.Generator) -> HandleShape:
    hub_radius, width = rng.uniform(0.68, 0.92), rng.uniform(0.16, 0.28)
    tail_length, tip_length = hub_radius * rng.uniform((1, 0.95), (1.4, 1.1))
    points = [(-tail_length, width), (0.6 * tip_length, width), (tip_length, 0.5 * width)]
    return HandleShape(points, hub_radius, marker_probability=0.5)


def _sample_paddle(rng: np.random.Generator) -> HandleShape:
    tail_length, width = rng.uniform(1.6, 2.4), rng.uniform(0.2, 0.26)
    points = [(-tail_length, 1.6 * width), (-0.65 * tail_length, 1.5 * width), (-0.4, width), (0.6, width)]
    return HandleShape(points, hub_radius=rng.uniform(0.5, 0.7), marker_probability=0.5)


def _sample_dumbbell(rng: np.random.Generator) -> HandleShape:
    half_length, width = rng.uniform(1.2, 1.7), rng.uniform(0.18, 0.25)
    points = _mirror_control_points(
        [(0.3 * half_length, width), (0.75 * half_length, 1.45 * width), (half_length, 1.3 * width)]
    )
    return HandleShape(points, hub_radius=rng.uniform(0.4, 0.6), marker_probability=0.0, is_symmetric=True)


def _sample_freeform_shape(
    rng: np.random.Generator, tail_length: float, tip_length: float, marker_probability: float
) -> HandleShape:
    """Sample an arbitrary outline, so that a model learns the symmetry axis instead of fixed shapes."""
    x = np.linspace(-tail_length, tip_length, rng.integers(2, 6))
    widths = rng.uniform(0.1, 0.42, len(x))
    widths[-1] *= rng.uniform(0.3, 1)
    return HandleShape(list(zip(x, widths)), rng.uniform(0.25, 0.65), marker_probability)


def _sample_freeform_pointer(rng: np.random.Generator) -> HandleShape:
    return _sample_freeform_shape(rng, rng.uniform(0.5, 1.15), rng.uniform(0.55, 1.0), marker_probability=1.0)


def _sample_freeform_grip(rng: np.random.Generator) -> HandleShape:
    return _sample_freeform_shape(rng, rng.uniform(1.6, 2.6), rng.uniform(0.45, 1.2), marker_probability=0.5)


def _mirror_control_points(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    return [(-x, half_width) for x, half_width in reversed(points)] + points


SHAPE_SAMPLERS: dict[str, Callable[[np.random.Generator], HandleShape]] = {
    "cam_lever": _sample_cam_lever,
    "wing_pointer": _sample_wing_pointer,
    "arrow": _sample_arrow,
    "knob": _sample_knob,
    "oval": _sample_oval,
    "any_pointer": _sample_freeform_pointer,
    "teardrop": _sample_teardrop,
    "pistol_grip": _sample_pistol_grip,
    "bar": _sample_bar,
    "isolator": _sample_isolator,
    "any_grip": _sample_freeform_grip,
    "paddle": _sample_paddle,
    "dumbbell": _sample_dumbbell,
}


@dataclass(frozen=True, eq=False)
class Handle:
    """The solids of a switch handle, and its ground-truth axis."""

    solids: list[Solid]
    axis_mm: np.ndarray  # 2 x 3: the tail and the tip, at the height of the grip
    is_directed: bool  # whether the tip is distinguishable from the tail


def build_handle(
    rng: np.random.Generator, style: str, plate_half_width_mm: float, bottom_z: float, colour: np.ndarray
) -> Handle:
    """Build a random handle model.

    Args:
        rng: The random number generator.
        style: A key of ``SHAPE_SAMPLERS``.
        plate_half_width_mm: The face plate's half width, which scales the handle.
        bottom_z: The height of the face plate's surface, in millimetres.
        colour: The grip's BGR colour.
    """
    shape = SHAPE_SAMPLERS[style](rng)
    points = [(x * plate_half_width_mm, width * plate_half_width_mm) for x, width in shape.control_points]
    outline = make_symmetric_outline(points, rng.uniform(0.03, 0.25))
    tail_x, tip_x, half_width = outline[:, 0].min(), outline[:, 0].max(), outline[:, 1].max()
    hub_radius = shape.hub_radius * plate_half_width_mm
    gloss = rng.uniform(0.08, 0.75)
    hub_top_z = bottom_z + plate_half_width_mm * rng.uniform(0.12, 0.5)
    top_z = hub_top_z + plate_half_width_mm * rng.uniform(0.25, 0.9)

    hub_colour = colour if rng.random() < 0.85 else sample_colour(rng, {"black": 2, "silver": 1, "grey": 1})
    hub_profile = make_dome_profile(bottom_z, hub_top_z, hub_radius * rng.uniform(0.04, 0.35))
    hub_texture = Texture(rng, hub_colour, shading_sigma=rng.uniform(0, 0.1), max_side_px=48)
    if style == "isolator" and rng.random() < 0.6:
        for x in (-0.45, 0, 0.45):
            padlock_hole = make_circle(0.12, (x, np.sqrt(0.6 - x * x)))
            hub_texture.fill_polygon(padlock_hole, colour * 0.2)
    solids = [Solid(make_circle(hub_radius), hub_profile, hub_colour, gloss, hub_texture.pixels)]
    if -tail_x > hub_radius * 1.2 and rng.random() < 0.5:
        support_length = -tail_x - 0.95 * hub_radius
        support_width = 2 * min(points[0][1], points[1][1])
        support = make_rectangle(support_length, support_width, 1, ((tail_x - 0.95 * hub_radius) / 2, 0))
        solids.append(Solid(support, [(0, bottom_z), (0, hub_top_z)], colour, gloss))

    if rng.random() < 0.5:
        profile = make_dome_profile(hub_top_z, top_z, half_width * rng.uniform(0.15, 0.65))
    else:
        flare = half_width * rng.uniform(0, 0.35)
        upper_profile = make_bevel_profile(0.6 * hub_top_z + 0.4 * top_z, top_z, rng.uniform(0.3, 1.2))
        profile = [(-flare, hub_top_z), *upper_profile]
    has_marker = rng.random() < shape.marker_probability
    texture = _render_grip_texture(rng, colour, (tail_x, tip_x, half_width), has_marker, style == "knob")
    slope = rng.uniform(-0.7, 0.3) * (top_z - hub_top_z) / (tip_x - tail_x)
    if shape.is_symmetric:
        slope = 0.0
    grip = Solid(outline, profile, colour, gloss, texture)
    if rng.random() < 0.45:
        solids += _split_grip(rng, grip, slopes_at_tail=shape.is_symmetric or rng.random() < 0.3)
    else:
        solids.append(replace(grip, slope=keep_with_probability(rng, slope, 0.5)))
    if rng.random() < 0.07:
        solids.append(_build_tape(rng, grip, half_width))
    axis_mm = np.array([[tail_x, 0, top_z], [tip_x, 0, top_z]])
    return Handle(solids, axis_mm, is_directed=has_marker or not shape.is_symmetric)


def _split_grip(rng: np.random.Generator, grip: Solid, slopes_at_tail: bool) -> list[Solid]:
    """Split ``grip`` into a flat segment and segments that slope down to the tip and optionally the tail.

    In an oblique view, parallax then displaces the direction marker from the handle's axis.
    """
    assert grip.texture is not None
    tail_x, tip_x = grip.outline[:, 0].min(), grip.outline[:, 0].max()
    flat_fraction = rng.uniform(0.15, 0.5)
    descent = rng.uniform(0.3, 0.8)
    flat_start = flat_fraction * tail_x if slopes_at_tail else tail_x
    flat_end = flat_fraction * tip_x
    segments = [(flat_start, flat_end, 0.0), (flat_end, tip_x, -descent)]
    if slopes_at_tail:
        segments.append((tail_x, flat_start, descent))
    upper_edge = np.unique(grip.outline[grip.outline[:, 1] > 0], axis=0)
    bottom_z, texture_width = grip.bottom_z, grip.texture.shape[1]
    solids = []
    for start_x, end_x, rise in segments:
        x = grip.outline[:, 0].clip(start_x, end_x)
        first_column = round((start_x - tail_x) / (tip_x - tail_x) * texture_width)
        last_column = round((end_x - tail_x) / (tip_x - tail_x) * texture_width)
        segment = replace(
            grip,
            outline=np.c_[x, np.interp(x, *upper_edge.T) * np.sign(grip.outline[:, 1])],
            profile=[(inset, bottom_z + (z - bottom_z) * (1 - abs(rise) / 2)) for inset, z in grip.profile],
            texture=grip.texture[:, first_column : last_column + 1],
            slope=rise * (grip.top_z - bottom_z) / (end_x - start_x),
            is_segment=True,
        )
        solids.append(segment)
    return solids


def _render_grip_texture(
    rng: np.random.Generator,
    colour: np.ndarray,
    extent_mm: tuple[float, float, float],
    has_marker: bool,
    is_knob: bool,
) -> np.ndarray:
    """Render the top face of a grip whose ``extent_mm`` is (tail x, tip x, half width)."""
    tail_x, tip_x, half_width = extent_mm
    aspect_ratio = (tip_x - tail_x) / (2 * half_width)
    texture = Texture(rng, colour, aspect_ratio, shading_sigma=rng.uniform(0, 0.16), max_side_px=96)
    circle_scale = (1 / aspect_ratio, 1)
    if rng.random() < 0.2:
        inlay_colour = sample_colour(rng, {"charcoal": 3, "grey": 2, "silver": 1, "red": 1})
        inlay = make_rectangle(*rng.uniform((0.6, 0.6), (1.6, 1.3)))
        texture.fill_polygon(inlay, (inlay_colour + colour) / 2)
    if has_marker:
        marker_colour = sample_text_colour(rng, colour) * rng.uniform(0.55, 1)
        marker_weights = {"dash": 4, "stripe": 8 if is_knob else 1.5, "triangle": 1.5, "dot": 1}
        marker_type = choose_weighted(rng, marker_weights)
        start_x = rng.uniform(-0.8, 0.3) if marker_type == "stripe" else rng.uniform(0.45, 0.72)
        marker_half_width = rng.uniform(0.15, 0.85 if is_knob else 0.55)
        end_x = rng.uniform(0.88, 1)
        if marker_type == "dot":
            marker = make_circle(0.5) * circle_scale + (0.72, 0)
        elif marker_type == "triangle":
            marker = np.array([[start_x, -0.65], [end_x, 0], [start_x, 0.65]])
        else:
            marker = make_rectangle(end_x - start_x, 2 * marker_half_width, 0, ((start_x + end_x) / 2, 0))
        texture.fill_polygon(marker, marker_colour)
    if rng.random() < 0.45:
        screw_x = -(tail_x + tip_x) / (tip_x - tail_x)
        # Sampled for every style, because seeded images depend on the sequence of RNG calls.
        knob_offset = rng.uniform(0, 0.5)
        if is_knob:
            screw_x += knob_offset
        texture.fill_polygon(make_circle(0.68) * circle_scale + (screw_x, 0), colour * 0.35)
        if rng.random() < 0.7:
            screw_colour = sample_colour(rng, "silver") * rng.uniform(0.3, 1)
            texture.fill_polygon(make_circle(0.4) * circle_scale + (screw_x, 0), screw_colour)
    return texture.pixels


def _build_tape(rng: np.random.Generator, grip: Solid, half_width: float) -> Solid:
    """Build a band of coloured tape around ``grip``, such as operators use to mark handles."""
    length = np.ptp(grip.outline[:, 0]) * rng.uniform(0.2, 0.6)
    colour = sample_colour(rng, {"blue": 1, "red": 1, "yellow": 1, "white": 1, "green": 1})
    outline = make_rectangle(length, 2.1 * half_width, 1.5, (rng.normal(0, half_width), 0))
    profile = make_bevel_profile(grip.top_z - 2, grip.top_z + 0.5)
    return replace(grip, outline=outline, profile=profile, colour=colour, texture=None, slope=0)
