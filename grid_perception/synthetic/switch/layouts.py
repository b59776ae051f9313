"""Random panel layouts that fill a view."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.rendering.outlines import SQUARE_CORNERS, make_rectangle
from grid_perception.synthetic.rendering.palettes import CABINET_PALETTE, sample_colour
from grid_perception.synthetic.rendering.sampling import choose_weighted, keep_with_probability
from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch.fittings import build_name_plate, build_random_fitting
from grid_perception.synthetic.switch.panel import MountedSwitch, Panel
from grid_perception.synthetic.switch.rasteriser import Lighting
from grid_perception.synthetic.switch.solids import Part
from grid_perception.synthetic.switch.switches import HELD_OUT_STYLES, TRAINING_STYLES, build_switch

HELD_OUT_CABINET_PALETTE = {"brass": 1, "green": 1, "silver": 2}  # excluded from training
MIMIC_DIAGRAM_PALETTE = {"yellow": 3, "orange": 2, "red": 3, "green": 3, "black": 2, "blue": 1}


class PanelBuilder:
    """Builds ``panel`` by adding non-overlapping switches and fittings to a random empty cabinet.

    Args:
        rng: The random number generator.
        view: The camera, whose field of view bounds the layout.
        held_out: Whether to use the handle styles and cabinet colours that training excludes.
    """

    def __init__(self, rng: np.random.Generator, view: View, held_out: bool = False) -> None:
        self.rng = rng
        self.view = view
        self.held_out = held_out
        self._style_weights = HELD_OUT_STYLES if held_out else TRAINING_STYLES
        colour = sample_colour(rng, HELD_OUT_CABINET_PALETTE if held_out else CABINET_PALETTE)
        view_corners_mm = view.unproject_to_plane((SQUARE_CORNERS + 1) / 2 * view.size_wh)
        self._min_mm = view_corners_mm.min(axis=0)
        self._max_mm = view_corners_mm.max(axis=0)
        self._occupied_boxes: list[tuple[np.ndarray, np.ndarray]] = []  # centre, half extent
        self.panel = Panel(
            colour=colour,
            lighting=Lighting.sample_random(rng),
            switches=[],
            markings=self._generate_markings(colour),
            outline_mm=self._sample_cabinet_outline(),
            noise_amplitude=rng.uniform(0, 0.05),
            reflectance=keep_with_probability(rng, rng.uniform(0.08, 0.35), 0.15),
        )

    def add_switch(
        self,
        position_mm: tuple[float, float] | None = None,
        copy_count: int = 1,
        is_axis_aligned: bool = False,
    ) -> None:
        """Add a row of identical switches, omitting those that would overlap another part.

        Args:
            position_mm: The position of the first switch; None for a random free position.
            copy_count: The number of switches in the row.
            is_axis_aligned: Whether to restrict the handle angles to multiples of 90 degrees.
        """
        rng = self.rng
        switch = build_switch(rng, choose_weighted(rng, self._style_weights), self.panel.colour)
        half_extent = switch.part.half_extent_mm
        name_plate = build_name_plate(rng) if rng.random() < 0.6 else None
        name_plate_offset = rng.choice([-1, -1, 1]) * (half_extent[1] + rng.uniform(12, 28))
        for x, y in self._allocate_row(half_extent, position_mm, copy_count):
            is_occluded = rng.random() < 0.04
            # The default is uniform, so that the angle regressor has no bias towards detent angles.
            angle_deg = 90.0 * rng.integers(4) if is_axis_aligned else rng.uniform(0, 360)
            self.panel.switches.append(MountedSwitch(switch, (x, y), angle_deg, is_occluded))
            if name_plate is not None:
                self.add_fitting(name_plate, (x, y + name_plate_offset))

    def add_fitting(
        self, part: Part | None = None, position_mm: tuple[float, float] | None = None, copy_count: int = 1
    ) -> None:
        """Add a row of identical fittings, omitting those that would overlap another part.

        Args:
            part: The fitting; None for a random one.
            position_mm: The position of the first fitting; None for a random free position.
            copy_count: The number of fittings in the row.
        """
        if part is None:
            part = build_random_fitting(self.rng)
        for position in self._allocate_row(part.half_extent_mm, position_mm, copy_count):
            self.panel.fittings.append((part, position))

    def _allocate_row(
        self, half_extent: np.ndarray, start_mm: tuple[float, float] | None, copy_count: int
    ) -> list[tuple[float, float]]:
        """Reserve and return up to ``copy_count`` free positions in a horizontal row."""
        if start_mm is None:
            candidates_px = self.rng.uniform(-0.02, 1.02, (6, 2)) * self.view.size_wh
            candidates = self.view.unproject_to_plane(candidates_px)
            free_positions = [position for position in candidates if self._is_free(position, half_extent)]
            if not free_positions:
                return []
            start_mm = free_positions[0]
        step = np.array([half_extent[0] * self.rng.uniform(2.2, 3.6) * self.rng.choice([-1, 1]), 0])
        row = start_mm + np.arange(copy_count)[:, None] * step
        positions = [position for position in row if self._is_free(position, half_extent)]
        self._occupied_boxes += [(position, half_extent) for position in positions]
        return [(x, y) for x, y in positions]

    def _is_free(self, position: np.ndarray, half_extent: np.ndarray) -> bool:
        if (position + half_extent < self._min_mm).any() or (position - half_extent > self._max_mm).any():
            return False
        return all(
            (np.abs(position - other_position) > half_extent + other_half_extent + 2).any()
            for other_position, other_half_extent in self._occupied_boxes
        )

    def _sample_cabinet_outline(self) -> np.ndarray | None:
        """Return a ``Panel.outline_mm``: unbounded (55%), empty (15%) or a rectangle (30%)."""
        selector = self.rng.random()
        if selector < 0.55:
            return None
        if selector < 0.7:
            return np.empty((0, 2))
        view_size_mm = self._max_mm - self._min_mm
        centre = (self._min_mm + self._max_mm) / 2 + self.rng.normal(0, 0.12, 2) * view_size_mm
        width, height = view_size_mm * self.rng.uniform(0.6, 1.1, 2)
        return make_rectangle(width, height, centre=centre)

    def _generate_markings(self, cabinet_colour: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the outlines and colours of random seams, mimic diagram lines, doors and louvres."""
        rng = self.rng
        max_side_mm = (self._max_mm - self._min_mm).max()
        markings = []
        for _ in range(rng.integers(0, 4 + int(max_side_mm / 90))):
            centre = rng.uniform(self._min_mm, self._max_mm)
            is_vertical = rng.random() < 0.45
            kind = choose_weighted(rng, {"seam": 4, "mimic": 3, "door": 1.5, "louvres": 0.7})
            length = 1.3 * max_side_mm
            strip_count = 1
            colour = cabinet_colour * rng.uniform(0.1, 0.7)
            width = rng.uniform(1, 5)
            if kind == "mimic":
                length = length * rng.uniform(0.15, 1)
                width = rng.uniform(3, 10)
                strip_count = int(rng.choice([1, 1, 2, 3]))
                colour = sample_colour(rng, MIMIC_DIAGRAM_PALETTE)
            elif kind == "door":
                width = rng.uniform(30, 160)
                colour = cabinet_colour * rng.uniform(0.7, 1.12)
            elif kind == "louvres":
                length = rng.uniform(20, 90)
                strip_count = int(rng.integers(4, 9))
            for offset in np.arange(strip_count) * width * rng.uniform(1.8, 3):
                strip = make_rectangle(length, width, centre=(0, offset))
                if is_vertical:
                    strip = strip[:, ::-1]
                markings.append((strip + centre, colour))
        return markings
