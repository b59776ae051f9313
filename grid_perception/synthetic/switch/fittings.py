"""Models of panel components other than switches, which serve as negative examples.

Dimensions are in millimetres, and each component is built around the origin.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from grid_perception.synthetic.rendering.outlines import make_circle, make_rectangle, make_rotation_matrix
from grid_perception.synthetic.rendering.palettes import (
    CABINET_PALETTE,
    FRAME_PALETTE,
    LABEL_PALETTE,
    METAL_PALETTE,
    PLATE_PALETTE,
    SIGNAL_PALETTE,
    sample_colour,
)
from grid_perception.synthetic.rendering.sampling import choose_weighted, keep_with_probability
from grid_perception.synthetic.switch.solids import Part, Solid, make_bevel_profile, make_dome_profile
from grid_perception.synthetic.switch.textures import CHARACTERS, FONTS, Texture, make_unit_vectors

_DECAL_PROFILE = tuple(make_bevel_profile(0, 0.2, 0.1))


def build_lamp(
    rng: np.random.Generator, colour: np.ndarray | None = None, lit_probability: float = 0.4
) -> Part:
    """Build a signal lamp or push button; ``colour`` defaults to a sample of ``SIGNAL_PALETTE``."""
    radius, bezel_top_z = rng.uniform(11, 19), rng.uniform(3, 10)
    if colour is None:
        colour = sample_colour(rng, SIGNAL_PALETTE)
    is_lit = bool(colour.max() > 80 and rng.random() < lit_probability)
    colour = colour * (255 / colour.max() if is_lit else rng.uniform(0.45, 1))
    texture = Texture(rng, colour, shading_sigma=rng.uniform(0, 0.15), max_side_px=48)
    if is_lit:
        centre_whiteness = rng.uniform(0.3, 1)
        for fraction in np.linspace(0.2, 1, 5):
            disc_colour = colour + (255 - colour) * fraction * centre_whiteness
            texture.fill_polygon(make_circle(1.15 - 0.7 * fraction), disc_colour)
    elif rng.random() < 0.25:
        texture.draw_random_word(0, 0, 0.3)
    elif rng.random() < 0.4:
        highlight = rng.normal(0, 0.3, 2) + rng.normal(0, 0.15, (2, 2))
        texture.draw_polylines(highlight, 0.05, sample_colour(rng, "silver"))
    lens_radius = radius * rng.uniform(0.7, 0.92)
    lens_top_z = bezel_top_z + rng.uniform(1, 11)
    lens_profile = make_dome_profile(bezel_top_z, lens_top_z, lens_radius * rng.uniform(0.08, 0.5))
    bezel_colour = sample_colour(rng, METAL_PALETTE)
    bezel = Solid(
        make_circle(radius), make_dome_profile(0, bezel_top_z, 2), bezel_colour, rng.uniform(0.3, 1)
    )
    gloss = rng.uniform(0.1, 0.7)
    lens = Solid(make_circle(lens_radius), lens_profile, colour, gloss, texture.pixels, is_emissive=is_lit)
    return Part([bezel, lens])


def build_plated_button(rng: np.random.Generator) -> Part:
    """Build a push button or key lock on a plate that resembles a switch's face plate."""
    side = rng.uniform(40, 65)
    colour = sample_colour(rng, PLATE_PALETTE)
    texture = Texture(rng, colour)
    texture.draw_random_word(0, 0.78, 0.12, 5)
    outline = make_rectangle(side, side, 3) if rng.random() < 0.7 else make_circle(side / 2)
    plate = Solid(outline, make_bevel_profile(0, 2.5), colour, texture=texture.pixels)
    button = build_lamp(rng, lit_probability=0) if rng.random() < 0.7 else build_key_lock(rng)
    return Part([plate], button.base)


def build_key_lock(rng: np.random.Generator) -> Part:
    """Build a cylinder lock with a slotted or round keyhole."""
    radius = rng.uniform(8, 20)
    colour = sample_colour(rng, {"silver": 6, "brass": 1, "grey": 2})
    texture = Texture(rng, colour, shading_sigma=0.25, max_side_px=64)
    groove = make_unit_vectors(np.linspace(0, 360, 20)) * rng.uniform(0.5, 0.85)
    texture.draw_polylines(groove, 0.04, colour * 0.4)
    slot = make_rectangle(*rng.uniform((0.4, 0.1), (1.0, 0.3))) @ make_rotation_matrix(rng.uniform(0, 180))
    texture.fill_polygon(slot if rng.random() < 0.7 else make_circle(0.35), colour * 0.15)
    profile = make_dome_profile(0, rng.uniform(3, 9), 2.5)
    return Part([Solid(make_circle(radius), profile, colour, 0.9, texture.pixels)])


def build_crank_socket(rng: np.random.Generator) -> Part:
    """Build the socket for a racking or earthing crank."""
    radius = rng.uniform(14, 40)
    rim_colour = sample_colour(rng, METAL_PALETTE)
    texture = Texture(rng, sample_colour(rng, "black"), shading_sigma=0.15, max_side_px=64)
    for _ in range(rng.integers(1, 5)):
        highlight_colour = sample_colour(rng, METAL_PALETTE) * rng.uniform(0.3, 1)
        polygon = make_unit_vectors(np.linspace(0, 360, rng.choice([5, 7, 16])) + rng.uniform(0, 90))
        polygon = polygon * rng.uniform(0.1, 0.6) + rng.normal(0, 0.15, 2)
        texture.draw_polylines(polygon, 0.06, highlight_colour)
    profile = [(0, 0), (0, 3), (radius * rng.uniform(0.05, 0.3), 4)]
    return Part([Solid(make_circle(radius), profile, rim_colour, 0.7, texture.pixels)])


def build_latch(rng: np.random.Generator) -> Part:
    """Build a flush door latch or hinge."""
    width, height = rng.uniform((14, 45), (34, 130))
    colour = sample_colour(rng, METAL_PALETTE)
    body = Solid(make_rectangle(width, height, rng.uniform(1, 14)), make_dome_profile(0, 6, 2), colour, 0.8)
    flap_outline = make_rectangle(0.65 * width, 0.55 * height, 3, (0, 0.14 * height))
    flap = Solid(flap_outline, make_bevel_profile(6, 8, 1.2), colour * 0.85, 0.8)
    barrel_outline = make_circle(0.28 * width, (0, -0.3 * height))
    barrel = Solid(barrel_outline, make_bevel_profile(6, 8), sample_colour(rng, "silver"), 0.9)
    return Part([body, flap, barrel])


def build_padlock(rng: np.random.Generator) -> Part:
    """Build a padlock in front of a round cover."""
    radius = rng.uniform(14, 28)
    steel_colour = sample_colour(rng, "silver")
    cover = Solid(make_circle(radius, (0, 12)), make_dome_profile(0, 4, 2), steel_colour, 0.9)
    bars = [make_rectangle(4, 30, 1.5, (x, 0)) for x in (-9, 9)] + [make_rectangle(22, 4, 1.5, (0, 14))]
    shackle = [Solid(bar, make_dome_profile(8, 12, 1.5), steel_colour * 0.7, 1) for bar in bars]
    body_colour = sample_colour(rng, METAL_PALETTE)
    body = Solid(make_rectangle(32, 26, 4, (0, -22)), make_dome_profile(8, 20, 3), body_colour, 0.6)
    return Part([cover], [*shackle, body])


def build_analogue_meter(rng: np.random.Generator) -> Part:
    """Build a round or square meter with a scale and a needle."""
    side = rng.uniform(45, 96)
    is_round = rng.random() < 0.35
    texture = Texture(rng, sample_colour(rng, {"white": 5, "cream": 1}), shading_sigma=0.08)
    if is_round or rng.random() < 0.4:
        pivot, radius, angle_range_deg = np.zeros(2), 0.8, (-40, 220)
    else:
        pivot, radius, angle_range_deg = np.array([0.62, -0.62]), 1.35, (90, 180)
    tick_directions = make_unit_vectors(np.linspace(*angle_range_deg, 21))
    texture.draw_polylines(pivot + tick_directions[:, None] * [[0.88 * radius], [radius]], 0.012)
    for x, y in pivot + 0.72 * radius * tick_directions[::5]:
        texture.draw_text(str(rng.integers(10) * 10), x, y, 0.07)
    needle_tip = pivot + 0.9 * radius * tick_directions[rng.integers(21)]
    texture.draw_polylines(np.array([pivot, needle_tip]), 0.018)
    texture.fill_polygon(make_circle(rng.uniform(0.06, 0.25), pivot), sample_colour(rng, "black"))
    outline = make_circle(side / 2) if is_round else make_rectangle(side, side, 3)
    profile = make_bevel_profile(0, rng.uniform(6, 14), rng.uniform(2, 5))
    return Part([Solid(outline, profile, sample_colour(rng, FRAME_PALETTE), 0.4, texture.pixels)])


def build_digital_instrument(rng: np.random.Generator) -> Part:
    """Build a protection relay or voltage indicator: a box with a display, keys and text."""
    width, height = rng.uniform((48, 36), (170, 110))
    colour = sample_colour(rng, {"black": 4, "charcoal": 2, "light grey": 2, "pale blue": 2, "white": 1})
    texture = Texture(rng, colour, width / height, max_side_px=200)
    if rng.random() < 0.8:
        centre = rng.uniform((-0.35, 0), (0.1, 0.4))
        display_colour = sample_colour(rng, {"black": 4, "grey": 2, "pale green": 1, "blue": 1})
        display = make_rectangle(rng.uniform(0.7, 1.4), rng.uniform(0.5, 1.0), 0, centre)
        texture.fill_polygon(display, display_colour)
        if rng.random() < 0.5:
            original_text_colour = texture.text_colour
            texture.text_colour = sample_colour(rng, {"red": 2, "green": 1, "white": 1})
            texture.draw_text(str(rng.integers(1000)), centre[0], centre[1], 0.2)
            texture.text_colour = original_text_colour
    key_outline = make_circle(rng.uniform(0.07, 0.16)) if rng.random() < 0.6 else make_rectangle(0.3, 0.2)
    key_colour = sample_colour(rng, LABEL_PALETTE)
    key_y = rng.uniform(-0.6, 0)
    for x in np.linspace(-0.6, 0.6, rng.integers(2, 6)):
        texture.fill_polygon(key_outline * (height / width, 1) + (x, key_y), key_colour)
    texture.draw_random_word(0, rng.choice([-0.8, 0.84]), 0.09, 12)
    profile = make_bevel_profile(0, rng.uniform(4, 16), rng.uniform(1, 4))
    frame_colour = sample_colour(rng, FRAME_PALETTE)
    return Part([Solid(make_rectangle(width, height, 3), profile, frame_colour, 0.3, texture.pixels)])


def build_circuit_breakers(rng: np.random.Generator) -> Part:
    """Build a row of miniature circuit breakers on a DIN rail."""
    pole_count, pitch = int(rng.integers(1, 7)), rng.uniform(12, 19)
    colour = sample_colour(rng, {"white": 4, "light grey": 3, "black": 1})
    pole_texture = Texture(rng, colour, pitch / 80, max_side_px=96)
    for y in (-0.78, 0.78):
        pole_texture.fill_polygon(make_circle(0.55) * (1, pitch / 80) + (0, y), colour * 0.2)
    pole_texture.draw_polylines(np.array([[1, -1], [1, 1]]), 0.02, colour * 0.4)
    pole_texture.draw_random_word(0, 0.38, 0.05, 3)
    pole_texture.fill_polygon(make_rectangle(1.2, 0.4, 0, (0, -0.1)), colour * 0.5)
    width = pole_count * pitch
    rail = Solid(make_rectangle(width + 40, 32), make_bevel_profile(0, 4), sample_colour(rng, "silver"), 0.7)
    texture = np.tile(pole_texture.pixels, (1, pole_count, 1))
    housing = Solid(make_rectangle(width, 80), make_bevel_profile(4, 26), colour, texture=texture)
    toggle_colour = sample_colour(rng, {"black": 3, "blue": 2, "grey": 2, "orange": 1, "red": 1})
    toggles = []
    for x in (np.arange(pole_count) - (pole_count - 1) / 2) * pitch:
        outline = make_rectangle(0.7 * pitch, 8, 0, (x, rng.choice([-9, 1])))
        toggles.append(Solid(outline, make_bevel_profile(26, 35), toggle_colour))
    return Part([rail, housing], toggles)


def build_name_plate(rng: np.random.Generator, text: str = "") -> Part:
    """Build a white name plate with ``text``, or a random name plate if ``text`` is empty."""
    width, height = (66.0, 17.0) if text else rng.uniform((30, 10), (75, 24))
    colour = sample_colour(rng, "white" if text else LABEL_PALETTE)
    texture = Texture(rng, colour, width / height)
    if text:
        texture.draw_text(text, 0, 0, 0.42)
    else:
        texture.draw_paragraph(1)
    profile = make_bevel_profile(0, rng.uniform(0.3, 4), 0.4)
    return Part([Solid(make_rectangle(width, height), profile, colour, 0.1, texture.pixels)])


def build_sign(rng: np.random.Generator) -> Part:
    """Build a sign with several lines of text, or with a symbol in a circle or triangle."""
    width, height = rng.uniform(35, 130, 2)
    colour = sample_colour(rng, LABEL_PALETTE)
    texture = Texture(rng, colour, width / height, max_side_px=200)
    if rng.random() < 0.6:
        texture.draw_paragraph(int(rng.integers(2, 8)))
    else:
        border = make_unit_vectors(np.linspace(90, 450, rng.choice([4, 24]))) * 0.75
        texture.draw_polylines(border, 0.05, sample_colour(rng, {"black": 1, "red": 1}))
        symbol = rng.uniform(-0.45, 0.45, (rng.integers(2, 6), 2))
        texture.draw_polylines(symbol, rng.uniform(0.02, 0.07))
    return Part([Solid(make_rectangle(width, height), _DECAL_PROFILE, colour, 0.1, texture.pixels)])


def build_screw(rng: np.random.Generator) -> Part:
    """Build a slotted or cross-recessed screw head."""
    colour = sample_colour(rng, METAL_PALETTE)
    texture = Texture(rng, colour, shading_sigma=0.2, max_side_px=24)
    rotation = make_rotation_matrix(rng.uniform(0, 180))
    slots = np.array([[[-0.7, 0], [0.7, 0]], [[0, -0.7], [0, 0.7]]]) @ rotation
    texture.draw_polylines(slots[: rng.integers(1, 3)], 0.12, colour * 0.3)
    outline = make_circle(rng.uniform(3, 7))
    return Part([Solid(outline, make_dome_profile(0, 3, 1.5), colour, 0.8, texture.pixels)])


def build_logo(rng: np.random.Generator) -> Part:
    """Build a decal of five large characters, whose strokes can resemble a handle."""
    colour = sample_colour(rng, LABEL_PALETTE if rng.random() < 0.6 else CABINET_PALETTE)
    texture = Texture(rng, colour, 2, max_side_px=240)
    if rng.random() < 0.4:
        texture.text_colour = sample_colour(rng, SIGNAL_PALETTE)
    size, line_width = rng.uniform(0.3, 0.55), rng.uniform(0.015, 0.07)
    for x in np.arange(-2, 3) * size * rng.uniform(0.7, 1.1):
        if texture.uses_ideographs:
            texture.draw_ideograph(x, 0, size, line_width * 0.6)
        else:
            character = rng.choice(list(CHARACTERS))
            texture.draw_text(character, x, 0, size, FONTS[rng.integers(3)], 14 * line_width / size)
    if rng.random() < 0.25:
        emblem = rng.normal(0, (0.12, 0.3), (rng.integers(3, 7), 2))
        texture.fill_polygon(emblem, sample_colour(rng, SIGNAL_PALETTE))
    width = rng.uniform(80, 200)
    return Part([Solid(make_rectangle(width, width / 2), _DECAL_PROFILE, colour, 0.1, texture.pixels)])


def build_bolt(rng: np.random.Generator) -> Part:
    """Build a dark, domed bolt head in a slot, which also resembles a recessed terminal screw."""
    colour = sample_colour(rng, METAL_PALETTE) * rng.uniform(0.25, 0.9)
    radius = rng.uniform(5, 10)
    slot_width, slot_height = radius * rng.uniform(1.5, 2.8), radius * rng.uniform(1, 2.2)
    slot_outline = make_rectangle(slot_width, slot_height, radius, rng.normal(0, 2, 2))
    texture = Texture(rng, colour, shading_sigma=0.3, max_side_px=24)
    scratches = rng.normal(0, 0.4, (rng.integers(1, 4), 2, 2))
    texture.draw_polylines(scratches, 0.12, colour * rng.uniform(0.2, 2))
    profile = make_dome_profile(0, rng.uniform(2, 8), 0.5 * radius)
    head = Solid(make_circle(radius), profile, colour, rng.random(), texture.pixels)
    return Part([Solid(slot_outline, _DECAL_PROFILE, sample_colour(rng, "black"), 0), head])


def build_protection_link(rng: np.random.Generator) -> Part:
    """Build a pivoting strap between two thumb nuts. When open, it resembles an intermediate handle."""
    pitch, width = rng.uniform(24, 40), rng.uniform(14, 24)
    colour = sample_colour(rng, {"cream": 3, "red": 2, "yellow": 2, "light grey": 1, "black": 1})
    base_outline = make_rectangle(width, pitch + width, rng.uniform(0, 9))
    base = Solid(base_outline, make_dome_profile(0, 6, 1.5), colour, 0.2)
    rotation = make_rotation_matrix(keep_with_probability(rng, rng.uniform(-100, 100), 0.7))

    def make_strap_outline(half_width: float, start: float, end: float) -> np.ndarray:
        outline = make_rectangle(2 * half_width, end - start, 2, (0, (start + end) / 2))
        return np.asarray(outline @ rotation - (0, pitch / 2))

    strap_outline = make_strap_outline(rng.uniform(3, 7), -6, pitch + 6)
    solids = [Solid(strap_outline, make_bevel_profile(10, 11.5), sample_colour(rng, "silver"), 0.9)]
    if rng.random() < 0.7:
        grip_outline = make_strap_outline(6, 0.3 * pitch, 0.7 * pitch)
        solids.append(Solid(grip_outline, make_dome_profile(11.5, 19, 1.5), colour, 0.2))
    nut_radius = width * rng.uniform(0.28, 0.42)
    nut_profile = make_dome_profile(6, rng.uniform(18, 30), 1.5)
    for y in (-pitch / 2, pitch / 2):
        solids.append(Solid(make_circle(nut_radius, (0, y)), nut_profile, colour, 0.3))
    return Part([base], solids)


def build_generic_assembly(rng: np.random.Generator) -> Part:
    """Build a stack of random blocks and cylinders that represents brackets, covers and other parts."""
    colours = [sample_colour(rng, palette) for palette in (METAL_PALETTE, CABINET_PALETTE, LABEL_PALETTE)]
    solids = []
    bottom_z = 0.0
    for _ in range(rng.integers(3, 9)):
        centre = rng.normal(0, 11, 2)
        width, height = rng.uniform(5, 38, 2)
        if rng.random() < 0.4:
            outline = make_circle(width / 3)
        else:
            outline = make_rectangle(width, height, rng.uniform(0, 8))
        angle_deg = keep_with_probability(rng, rng.uniform(0, 180), 0.3)
        outline = outline @ make_rotation_matrix(angle_deg) + centre
        top_z = bottom_z + rng.uniform(2, 6)
        colour = colours[rng.integers(3)] * rng.uniform(0.6, 1)
        texture = Texture(rng, colour, shading_sigma=0.2, max_side_px=32)
        if rng.random() < 0.4:
            arc = make_unit_vectors(np.linspace(0, rng.uniform(120, 360), 14)) * rng.uniform(0.3, 0.9)
            texture.draw_polylines(arc, 0.08)
        profile = make_dome_profile(bottom_z, top_z, 1.5)
        solids.append(Solid(outline, profile, colour, rng.random(), texture.pixels))
        bottom_z = top_z
    return Part(solids[:2], solids[2:])


def build_tag(rng: np.random.Generator, half_side_mm: float) -> Part:
    """Build a square tag 40 mm in front of the panel, for occluding a switch handle."""
    colour = sample_colour(rng, {"white": 3, "yellow": 2, "red": 2, "cream": 1, "grey": 1})
    texture = Texture(rng, colour, shading_sigma=0.08)
    texture.draw_paragraph(int(rng.integers(2, 5)))
    outline = make_rectangle(2 * half_side_mm, 2 * half_side_mm, half_side_mm * rng.uniform(0, 0.3))
    return Part([Solid(outline, make_bevel_profile(40, 41, 0.2), colour, 0.1, texture.pixels)])


FITTING_WEIGHTS: dict[Callable[[np.random.Generator], Part], float] = {
    build_lamp: 8,
    build_plated_button: 2,
    build_key_lock: 2,
    build_crank_socket: 1.2,
    build_latch: 1.2,
    build_padlock: 1,
    build_analogue_meter: 2,
    build_digital_instrument: 2.5,
    build_circuit_breakers: 1.5,
    build_name_plate: 2,
    build_sign: 2,
    build_screw: 1.5,
    build_logo: 4,
    build_bolt: 3,
    build_protection_link: 3,
    build_generic_assembly: 4,
}


def build_random_fitting(rng: np.random.Generator) -> Part:
    """Build a fitting whose type is sampled from ``FITTING_WEIGHTS``."""
    build_fitting = choose_weighted(rng, FITTING_WEIGHTS)
    return build_fitting(rng)
