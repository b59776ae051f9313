"""Control panels with a regular grid layout, and video of them, for the demo and the alarm tests."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from grid_perception.core.frame import Frame
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.outlines import make_rectangle
from grid_perception.synthetic.rendering.palettes import sample_colour
from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch.fittings import build_key_lock, build_lamp, build_name_plate
from grid_perception.synthetic.switch.panel import MountedSwitch, Panel
from grid_perception.synthetic.switch.rasteriser import Lighting
from grid_perception.synthetic.switch.solids import Part
from grid_perception.synthetic.switch.switches import build_switch

BAY_SIZE_MM = (250.0, 235.0)  # width, height
FIRST_STAMP_NS = 1_700_000_000 * 10**9


def build_control_panel(
    seed: int, angles_deg: Sequence[float], style: str = "pistol_grip", column_count: int = 3
) -> Panel:
    """Build a grid of bays centred on the origin, each with a switch, two lamps, a lock and a name plate.

    Args:
        seed: The seed for the colours and the part models.
        angles_deg: The handle angle of each switch, in row-major order.
        style: The handle style, a key of ``handles.SHAPE_SAMPLERS``.
        column_count: The number of bays per row. Each bay measures ``BAY_SIZE_MM``.
    """
    rng = np.random.default_rng(seed)
    colour = sample_colour(rng, "light grey")
    switch = build_switch(rng, style)
    row_count = math.ceil(len(angles_deg) / column_count)
    width, height = BAY_SIZE_MM
    markings = [(make_rectangle(column_count * width + 6, row_count * height + 6), colour * 0.25)]
    switches: list[MountedSwitch] = []
    fittings: list[tuple[Part, tuple[float, float]]] = []
    for index, angle_deg in enumerate(angles_deg):
        row, column = divmod(index, column_count)
        x = (column - (column_count - 1) / 2) * width
        y = ((row_count - 1) / 2 - row) * height
        markings.append((make_rectangle(width - 4, height - 4, 3, (x, y)), colour * 1.04))
        markings.append((make_rectangle(6, height - 4, 0, (x - 90, y)), sample_colour(rng, "yellow")))
        switches.append(MountedSwitch(switch, (x + 22, y - 18), angle_deg))
        fittings.append((build_name_plate(rng, f"FEEDER {index + 1}"), (x + 22, y + 88)))
        lit_colour_name = "red" if index % 2 else "green"
        for colour_name, offset_y in (("red", 62), ("green", 12)):
            lit_probability = 1.0 if colour_name == lit_colour_name else 0.0
            lamp = build_lamp(np.random.default_rng(seed), sample_colour(rng, colour_name), lit_probability)
            fittings.append((lamp, (x - 90, y + offset_y)))
        fittings.append((build_key_lock(np.random.default_rng(seed)), (x - 90, y - 75)))
    lighting = Lighting(np.array([[-0.33, 0.5, 0.8]]), np.array([0.5]))
    return Panel(colour, lighting, switches, fittings, markings)


def render_frames(
    panel: Panel, views: Iterable[View], seed: int = 0, rate_hz: float = 5.0
) -> Iterator[Frame]:
    """Yield one video frame of ``panel`` per view, with default camera effects, stamped at ``rate_hz``."""
    for index, view in enumerate(views):
        pixels, _ = panel.render(view)
        pixels = CameraEffects().apply_to_image(pixels, np.random.default_rng([seed, index]))
        stamp_ns = FIRST_STAMP_NS + round(index * 1e9 / rate_hz)
        yield Frame(pixels, stamp_ns, "camera", f"rendered patrol {seed}", still=False)


def render_patrol_frames(seed: int = 0) -> Iterator[Frame]:
    """Render 5 s of video in which the camera stops at six switches, one in an intermediate position."""
    panel = build_control_panel(seed, [90, 180, 90, 180, 132, 90], style="paddle")
    remaining_fractions = np.linspace(1, 0, 25) ** 3
    views = (
        View((1280, 720), 1.36, 1100, (-60 * remaining, 0), yaw_deg=-10 - 8 * remaining, pitch_deg=4)
        for remaining in remaining_fractions
    )
    return render_frames(panel, views, seed)
