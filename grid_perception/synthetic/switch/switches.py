"""Switch models: a handle mounted on a face plate, a bezel or a housing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from grid_perception.synthetic.rendering.outlines import SQUARE_CORNERS, make_circle, make_rectangle
from grid_perception.synthetic.rendering.palettes import (
    FRAME_PALETTE,
    HANDLE_PALETTE,
    PLATE_PALETTE,
    sample_colour,
)
from grid_perception.synthetic.rendering.sampling import choose_weighted, keep_with_probability
from grid_perception.synthetic.switch.handles import Handle, build_handle
from grid_perception.synthetic.switch.solids import Part, Solid, make_bevel_profile, make_dome_profile
from grid_perception.synthetic.switch.textures import Texture

# The sampling weight of each handle style.
TRAINING_STYLES = {
    "cam_lever": 5.0,
    "wing_pointer": 3.0,
    "arrow": 2.0,
    "knob": 3.5,
    "oval": 1.0,
    "any_pointer": 6.0,
    "any_grip": 3.0,
    "pistol_grip": 3.0,
    "bar": 2.5,
    "isolator": 1.5,
}
HELD_OUT_STYLES = {"teardrop": 1.0, "paddle": 1.0, "dumbbell": 1.0}  # excluded from training
QUARTER_TURN_STYLES = frozenset({"pistol_grip", "any_grip", "bar", "isolator", "paddle", "dumbbell"})


@dataclass(frozen=True, eq=False)
class Switch:
    """A switch model in local coordinates: the shaft is at the origin and the handle points along +x."""

    style: str
    mount: list[Solid]
    handle: Handle
    plate_corners_mm: np.ndarray  # 4 x 3, clockwise from the top left; for a bezel, its bounding square

    @property
    def kind(self) -> str:
        """The switch type: ``handle`` for quarter-turn styles, otherwise ``selector``."""
        return "handle" if self.style in QUARTER_TURN_STYLES else "selector"

    @property
    def part(self) -> Part:
        """The drawable part, with the mount as its base and the handle as its raised layer."""
        return Part(self.mount, self.handle.solids)


def build_switch(rng: np.random.Generator, style: str, cabinet_colour: np.ndarray | None = None) -> Switch:
    """Build a random switch model.

    Args:
        rng: The random number generator.
        style: The handle style, a key of ``handles.SHAPE_SAMPLERS``.
        cabinet_colour: If given, the BGR colour that the mount matches with a probability of 0.2.
    """
    is_quarter_turn = style in QUARTER_TURN_STYLES
    half_width = rng.uniform(24, 36) if is_quarter_turn else rng.uniform(21, 32)
    frame_colour = sample_colour(rng, FRAME_PALETTE)
    plate_colour = sample_colour(rng, PLATE_PALETTE)
    handle_colour = sample_colour(rng, HANDLE_PALETTE)
    if cabinet_colour is not None and rng.random() < 0.2:
        frame_colour = cabinet_colour * rng.uniform(0.8, 1.05)
        plate_colour = cabinet_colour * rng.uniform(0.7, 1.05)
    if style == "isolator" or (is_quarter_turn and rng.random() < 0.12):
        handle_colour = sample_colour(rng, "red")
        plate_colour = sample_colour(rng, "yellow")
        if rng.random() < 0.7:
            frame_colour = plate_colour

    mount_type = _sample_mount_type(rng, style)
    if mount_type == "bezel":
        if not is_quarter_turn:
            half_width *= 0.7
        bezel_palette = {"black": 5, "silver": 3, "grey": 1}
        bezel_colour = plate_colour if style == "isolator" else sample_colour(rng, bezel_palette)
        profile = make_dome_profile(0, rng.uniform(3, 8), half_width * rng.uniform(0.06, 0.2))
        mount = [Solid(make_circle(half_width), profile, bezel_colour, gloss=rng.uniform(0.2, 1))]
    elif mount_type == "housing":
        half_width *= 0.8
        housing_colour = frame_colour if rng.random() < 0.4 else sample_colour(rng, "light grey")
        mount = _build_housing(rng, half_width, housing_colour)
        thickness = rng.uniform(0.4, 2)
        mount += _build_face_plate(rng, half_width, mount[0].top_z, plate_colour, plate_colour, thickness)
    else:
        thickness = rng.uniform(2, 9)
        mount = _build_face_plate(rng, half_width, 0, frame_colour, plate_colour, thickness)

    min_xy, max_xy = mount[0].outline.min(axis=0), mount[0].outline.max(axis=0)
    corners_xy = (min_xy + max_xy) / 2 + SQUARE_CORNERS * (max_xy - min_xy) / 2
    handle = build_handle(rng, style, half_width, mount[-1].top_z, handle_colour)
    return Switch(style, mount, handle, np.c_[corners_xy, np.full(4, mount[0].top_z)])


def _sample_mount_type(rng: np.random.Generator, style: str) -> str:
    if style == "knob" and rng.random() < 0.7:
        return "bezel"
    if style in QUARTER_TURN_STYLES:
        return choose_weighted(rng, {"plate": 7.0, "housing": 0.8, "bezel": 0.8})
    return choose_weighted(rng, {"plate": 7.0, "housing": 2.5})


def _build_face_plate(
    rng: np.random.Generator,
    half_width: float,
    bottom_z: float,
    frame_colour: np.ndarray,
    plate_colour: np.ndarray,
    thickness: float,
) -> list[Solid]:
    """Build a framed square plate with position legends and an optional title strip."""
    header_height = half_width * rng.uniform(0.25, 0.6)
    has_header = bottom_z == 0 and rng.random() < 0.18
    if not has_header:
        header_height = 0.0
    corner_radius = half_width * rng.uniform(0.02, 0.25)
    top_z = bottom_z + thickness
    side = 2 * half_width
    outline = make_rectangle(side, side + header_height, corner_radius, (0, header_height / 2))
    solids = [Solid(outline, make_bevel_profile(bottom_z, top_z, rng.uniform(0.3, 1.2)), frame_colour)]
    inner_side = side * rng.uniform(0.86, 0.99)
    decal_profile = [(0, top_z), (0, top_z + 0.1)]
    if has_header:
        title = Texture(rng, plate_colour, inner_side / (0.8 * header_height))
        title.draw_paragraph(1)
        outline = make_rectangle(inner_side, 0.8 * header_height, 0, (0, half_width + 0.4 * header_height))
        solids.append(Solid(outline, decal_profile, plate_colour, texture=title.pixels))
    texture = Texture(rng, plate_colour, shading_sigma=rng.uniform(0.01, 0.16))
    if rng.random() < 0.9:
        texture.draw_position_legends()
    if rng.random() < 0.25:
        for screw_centre in 0.8 * SQUARE_CORNERS:
            texture.fill_polygon(make_circle(0.08, screw_centre), plate_colour * 0.45)
    outline = make_rectangle(inner_side, inner_side, 0.7 * corner_radius)
    gloss = rng.uniform(0, 0.45)
    return [*solids, Solid(outline, decal_profile, plate_colour, gloss, texture.pixels)]


def _build_housing(rng: np.random.Generator, plate_half_width: float, colour: np.ndarray) -> list[Solid]:
    """Build a moulded housing, usually with a name window or two lamps above the plate."""
    margin = plate_half_width * rng.uniform(0.15, 0.55)
    top_z = rng.uniform(3, 10)
    header_height = keep_with_probability(rng, plate_half_width * rng.uniform(0.3, 0.9), 0.8)
    side = 2 * (plate_half_width + margin)
    corner_radius = plate_half_width * rng.uniform(0.05, 0.25)
    outline = make_rectangle(side, side + header_height, corner_radius, (0, header_height / 2))
    profile = make_dome_profile(0, top_z, rng.uniform(1, 3))
    solids = [Solid(outline, profile, colour, gloss=rng.uniform(0, 0.3))]
    if not header_height:
        return solids
    header_y = plate_half_width + (margin + header_height) / 2
    if rng.random() < 0.4:
        for x in (-0.6 * plate_half_width, 0.6 * plate_half_width):
            is_lit = rng.random() < 0.4
            lamp_colour = sample_colour(rng, {"red": 1, "green": 1}) * (1.5 if is_lit else 0.5)
            outline = make_circle(0.17 * plate_half_width, (x, header_y))
            profile = make_dome_profile(top_z, top_z + 3, 2)
            solids.append(Solid(outline, profile, lamp_colour, gloss=0.5, is_emissive=is_lit))
    else:
        window_colour = (colour * rng.uniform(0.7, 1.15)).clip(0, 255)
        window = Texture(rng, window_colour, 2 * plate_half_width / header_height, shading_sigma=0.1)
        if rng.random() < 0.5:
            window.draw_paragraph(1)
        outline = make_rectangle(2 * plate_half_width, 0.8 * header_height, 1, (0, header_y))
        profile = make_bevel_profile(top_z, top_z + 0.6)
        solids.append(Solid(outline, profile, colour * 0.6, texture=window.pixels))
    return solids
