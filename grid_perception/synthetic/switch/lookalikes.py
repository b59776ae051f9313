"""Panel fittings that resemble a rotary switch. One style of each is held out from training."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.rendering.outlines import make_circle, make_rectangle, make_rotation_matrix
from grid_perception.synthetic.rendering.palettes import (
    FRAME_PALETTE,
    HANDLE_PALETTE,
    LABEL_PALETTE,
    METAL_PALETTE,
    PLATE_PALETTE,
    SIGNAL_PALETTE,
    sample_colour,
)
from grid_perception.synthetic.rendering.sampling import choose_weighted
from grid_perception.synthetic.switch.solids import Part, Solid, make_bevel_profile, make_dome_profile
from grid_perception.synthetic.switch.textures import Texture, make_unit_vectors


def build_dial_meter(rng: np.random.Generator, held_out: bool) -> Part:
    """Build a square analogue meter, whose needle and pivot cover resemble a handle."""
    style = "wide_angle" if held_out else choose_weighted(rng, {"corner": 3, "half_cover": 2, "centre": 2})
    pivot_xy, radius, sweep_deg = {
        "corner": ((0.6, -0.6), 1.3, (90, 180)),
        "half_cover": ((0, -0.55), 1.15, (45, 135)),
        "centre": ((0, 0), 0.8, (-30, 210)),
        "wide_angle": ((0, 0), 0.85, (0, 270)),
    }[style]
    pivot, frame_colour = np.array(pivot_xy), sample_colour(rng, FRAME_PALETTE)
    texture = Texture(
        rng, sample_colour(rng, {"white": 6, "cream": 2, "light grey": 3, "black": 0.5}), shading_sigma=0.12
    )
    ticks = make_unit_vectors(np.linspace(*sweep_deg, rng.integers(11, 41)))
    texture.draw_polylines(pivot + ticks[:, None] * [[rng.uniform(0.8, 0.93) * radius], [radius]], 0.01)
    if rng.random() < 0.6:
        texture.draw_polylines(pivot + ticks * radius, rng.uniform(0.005, 0.025))
    for x, y in pivot + rng.choice([0.7, 1.1]) * radius * ticks[::5]:
        texture.draw_text(str(rng.integers(30) * 10), x, y, rng.uniform(0.05, 0.09))
    unit = str(rng.choice(["A", "V", "kV", "kW", "Hz"]))
    unit_x, unit_y = rng.uniform((-0.75, 0.3), (0, 0.75))
    texture.draw_text(unit, unit_x, unit_y, 0.13)
    needle = np.array([pivot, pivot + 0.95 * radius * ticks[rng.integers(len(ticks))]])
    texture.draw_polylines(needle, rng.uniform(0.008, 0.04), sample_colour(rng, {"black": 4, "red": 1}))
    cover_colour = sample_colour(rng, {"black": 4, "grey": 2, "white": 2, "silver": 1})
    cover_size = rng.uniform(0.25, 0.9)
    if style == "half_cover":
        texture.fill_polygon(make_rectangle(2, rng.uniform(0.7, 1.1), 0, (0, -0.75)), cover_colour)
    elif style == "wide_angle":
        texture.fill_polygon(np.array([[-0.25, 0], [0, 0.25], [1, -0.6], [0.6, -1]]), cover_colour)
    elif rng.random() < 0.5:
        texture.fill_polygon(make_rectangle(cover_size, cover_size, 0.1, pivot), cover_colour)
    else:
        texture.fill_polygon(make_circle(cover_size / 2, pivot), cover_colour)
    side, depth = rng.uniform(45, 100), rng.uniform(5, 16)
    case = Solid(
        make_rectangle(side, side, 3),
        make_bevel_profile(0, depth, rng.uniform(1.5, 7)),
        frame_colour,
        0.5,
        texture.pixels,
    )
    adjuster = Solid(
        make_circle(rng.uniform(2, 5), pivot * side / 2.2),
        make_dome_profile(depth, depth + 2, 1),
        cover_colour,
    )
    return Part([case], [adjuster])


def build_buzzer(rng: np.random.Generator, held_out: bool) -> Part:
    """Build a sounder with a perforated or slotted cap."""
    style = (
        "spokes" if held_out else choose_weighted(rng, {"holes": 3, "slots": 2, "rings": 2, "one_hole": 2})
    )
    colour = sample_colour(rng, {"black": 5, "charcoal": 2, "red": 3, "grey": 1, "cream": 1})
    texture = Texture(rng, colour, shading_sigma=0.15, max_side_px=96)
    opening_colour = colour * 0.25 if colour.max() > 45 else colour + rng.uniform(15, 70)
    directions = make_unit_vectors(
        np.linspace(0, 360, rng.integers(4, 10), endpoint=False) + rng.uniform(0, 90)
    )
    if style == "holes":
        for centre in [(0, 0), *(directions * rng.uniform(0.35, 0.65))]:
            texture.fill_polygon(make_circle(0.11, centre), opening_colour)
    elif style == "slots":
        offsets = np.linspace(-0.5, 0.5, rng.integers(1, 6))
        slots = np.array([[[-0.6, y], [0.6, y]] for y in offsets]) @ make_rotation_matrix(rng.uniform(0, 180))
        texture.draw_polylines(slots, rng.uniform(0.04, 0.08), opening_colour)
    elif style == "rings":
        for ring_radius in np.linspace(0.2, 0.8, rng.integers(2, 5)):
            texture.draw_polylines(
                make_unit_vectors(np.linspace(0, 360, 24)) * ring_radius, 0.04, opening_colour
            )
    elif style == "spokes":
        texture.draw_polylines(directions[:, None] * [[0.25], [0.75]], 0.06, opening_colour)
    else:
        texture.fill_polygon(make_circle(rng.uniform(0.12, 0.4)), opening_colour)
    radius = rng.uniform(12, 28)
    cap = Solid(
        make_circle(radius * rng.uniform(0.75, 0.95)),
        make_dome_profile(3, rng.uniform(7, 22), 2),
        colour,
        0.4,
        texture.pixels,
    )
    outline = make_circle(radius) if rng.random() < 0.6 else make_rectangle(2.3 * radius, 2.3 * radius, 3)
    return Part([Solid(outline, make_bevel_profile(0, 3), sample_colour(rng, FRAME_PALETTE))], [cap])


def build_membrane_keypad(rng: np.random.Generator, held_out: bool) -> Part:
    """Build flat keys, each printed with an arrow, a bar or a word."""
    layout = "cross" if held_out else choose_weighted(rng, {"grid": 3, "row": 2, "single": 2})
    row_count = {"grid": 2, "cross": 3}.get(layout, 1)
    column_count = {"single": 1, "cross": 3}.get(layout, int(rng.integers(2, 5)))
    pitch, key_colour = (
        rng.uniform(18, 45),
        sample_colour(rng, {**LABEL_PALETTE, **SIGNAL_PALETTE, "grey": 4}),
    )
    key_size = pitch * rng.uniform(0.6, 0.9)
    outline = make_rectangle(key_size, key_size * rng.uniform(0.65, 1), key_size * rng.uniform(0, 0.5))
    sheet = make_rectangle((column_count + 0.3) * pitch, (row_count + 0.3) * pitch, 3)
    solids = [Solid(sheet, make_bevel_profile(0, 1), sample_colour(rng, {**PLATE_PALETTE, "blue": 3}))]
    for row, column in np.ndindex(row_count, column_count):
        if layout == "cross" and row != 1 and column != 1:
            continue
        texture = Texture(rng, key_colour, max_side_px=64)
        turn, symbol = make_rotation_matrix(90 * int(rng.integers(4))), rng.integers(4)
        if symbol == 0:
            texture.fill_polygon(np.array([[0.55, 0], [-0.4, 0.5], [-0.4, -0.5]]) @ turn, texture.text_colour)
        elif symbol == 1:
            texture.draw_polylines(
                np.array([[-0.55, 0], [0.55, 0], [0.1, 0.35], [0.55, 0], [0.1, -0.35]]) @ turn, 0.08
            )
        elif symbol == 2:
            texture.draw_polylines(np.array([[-0.5, 0], [0.5, 0]]) @ turn, rng.uniform(0.06, 0.15))
        else:
            texture.draw_random_word(0, 0, 0.3)
        centre = (np.array([column, row]) - (np.array([column_count, row_count]) - 1) / 2) * pitch
        solids.append(
            Solid(
                outline + centre,
                make_dome_profile(1, 2.5, 1),
                key_colour * rng.uniform(0.4, 1),
                0.3,
                texture.pixels,
            )
        )
    return Part(solids)


def build_toggle_switch(rng: np.random.Generator, held_out: bool) -> Part:
    """Build a toggle or a rocker, neither of which has an angle to read."""
    style = "slider" if held_out else choose_weighted(rng, {"bat": 3, "rocker": 3})
    metal, plate_colour = sample_colour(rng, "silver"), sample_colour(rng, PLATE_PALETTE)
    texture = Texture(rng, plate_colour)
    for y in (-0.75, 0.75):
        texture.draw_random_word(0, y, 0.13)
    width, height = rng.uniform((20, 28), (38, 48))
    base = [
        Solid(
            make_rectangle(width, height, 2), make_bevel_profile(0, 1.5), plate_colour, texture=texture.pixels
        )
    ]
    throw = int(rng.choice([-1, 1]))
    if style == "bat":
        nut = Solid(
            make_unit_vectors(np.arange(6) * 60.0 + rng.uniform(0, 60)) * 8,
            make_bevel_profile(1.5, 4),
            metal,
            0.9,
        )
        bat_colour = metal if rng.random() < 0.7 else sample_colour(rng, HANDLE_PALETTE)
        bat = Solid(make_rectangle(4, 11, 2, (0, 4 * throw)), make_dome_profile(4, 17, 1.5), bat_colour, 1)
        return Part([*base[: rng.integers(2)], nut], [bat])
    colour = sample_colour(rng, SIGNAL_PALETTE)
    recess = Solid(
        make_rectangle(0.7 * width, 0.62 * height, 1), make_bevel_profile(1.5, 3), sample_colour(rng, "black")
    )
    marks = Texture(rng, colour, 0.7, shading_sigma=0.25, max_side_px=48)
    marks.draw_text("I", 0, 0.5, 0.22)
    marks.draw_text("O", 0, -0.5, 0.22)
    length, offset = (0.54, 0) if style == "rocker" else (0.24, 0.15 * throw)
    outline = make_rectangle(0.56 * width, length * height, 1, (0, offset * height))
    actuator = Solid(
        outline, make_dome_profile(3, 7, 1), colour, 0.4, marks.pixels if style == "rocker" else None
    )
    return Part([*base, recess], [actuator])


def build_relay_case(rng: np.random.Generator, held_out: bool) -> Part:
    """Build a relay whose coil, contacts and wires show through a clear cover."""
    width, height = rng.uniform((28, 35), (95, 110))
    interior = sample_colour(
        rng, {"charcoal": 3, "grey": 3, "light grey": 2, "brass": 2, "orange": 1, "pale blue": 1}
    )
    texture = Texture(rng, interior, width / height, shading_sigma=0.25)
    for _ in range(rng.integers(3, 10)):
        colour, centre = (
            sample_colour(rng, {**METAL_PALETTE, "orange": 2, "white": 3}),
            rng.uniform(-0.6, 0.6, 2),
        )
        if rng.random() < 0.65:
            part_width, part_height = rng.uniform(0.1, 0.9, 2)
            texture.fill_polygon(make_rectangle(part_width, part_height, 0, centre), colour)
        else:
            texture.draw_polylines(centre + rng.normal(0, 0.25, (3, 2)), rng.uniform(0.01, 0.04), colour)
    texture.draw_random_word(0, rng.choice([-0.75, 0.75]), 0.1, 7)
    corner_radius = 0.4 * min(width, height) if held_out else rng.uniform(0, 5)
    socket = Solid(
        make_rectangle(width + 8, height + rng.uniform(4, 30), 2),
        make_bevel_profile(0, 8),
        sample_colour(rng, FRAME_PALETTE),
    )
    rings = make_bevel_profile(8, rng.uniform(20, 45), rng.uniform(1, 4))
    return Part(
        [socket], [Solid(make_rectangle(width, height, corner_radius), rings, interior, 0.8, texture.pixels)]
    )


_BUILDER_WEIGHTS = {
    build_dial_meter: 3.0,
    build_buzzer: 2.0,
    build_membrane_keypad: 2.0,
    build_toggle_switch: 2.0,
    build_relay_case: 2.0,
}


def sample_lookalike(rng: np.random.Generator, held_out: bool = False) -> Part:
    """Return a random look-alike, in a held-out style or in a training style."""
    return choose_weighted(rng, _BUILDER_WEIGHTS)(rng, held_out)
