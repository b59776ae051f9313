"""Scenes of a cabinet floor viewed through the open door. The floor is y = 0, and the door is towards +z."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.synthetic.hardware.cable_entries import (
    PUTTY_PALETTE,
    build_open_entry,
    build_sealed_entry,
)
from grid_perception.synthetic.hardware.materials import (
    CONCRETE_PALETTE,
    SHEATH_PALETTE,
    STEEL_PALETTE,
    Material,
    sample_material,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    ORIGIN,
    Mesh,
    X,
    Y,
    Z,
    build_bar,
    build_rod,
    build_surface,
    build_tube,
    evaluate_bezier,
    make_unit_circle,
    transform_meshes,
)
from grid_perception.synthetic.hardware.scene_setup import SceneSetup
from grid_perception.synthetic.hardware.shading import Light
from grid_perception.synthetic.rendering.palettes import CABINET_PALETTE, SIGNAL_PALETTE, sample_colour
from grid_perception.synthetic.rendering.sampling import choose_weighted
from grid_perception.synthetic.rendering.view import View

IMAGE_SIZE_WEIGHTS = {(640, 360): 4, (640, 480): 1, (360, 640): 1}
CABINET_HEIGHT_MM = 900


def sample_cabinet_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a scene of a grid of sealed cable entries, open cable entries and hard negatives."""
    cabinet = CabinetBuilder(rng)
    column_count = int(rng.choice([1, 2, 2, 3, 3, 4, 5]))
    row_count = int(rng.choice([1, 1, 2]))
    cell_half_size = cabinet.half_size / (column_count, row_count)
    open_probability = rng.choice([0, 0.5, 1], p=[0.25, 0.5, 0.25])
    for cell in np.ndindex(column_count, row_count):
        half_size = np.minimum(cell_half_size * rng.uniform(0.42, 0.8, 2), (260, 130))
        half_size[1] = min(half_size[1], 1.2 * half_size[0])
        cell_centre = (2 * np.array(cell) + 1) * cell_half_size - cabinet.half_size
        x, z = cell_centre + rng.uniform(-0.6, 0.6, 2) * (cell_half_size - half_size)
        position = np.array([x, 0, z])
        if rng.random() < 0.25:
            cabinet.add_hard_negative(position, half_size)
        else:
            cabinet.add_entry(position, half_size, bool(rng.random() < open_probability), held_out)
    cabinet.add_wiring()

    size_wh = choose_weighted(rng, IMAGE_SIZE_WEIGHTS)
    field_of_view_mm = 2 * cabinet.half_size[0] * np.exp(rng.uniform(-0.3, 0.75))
    yaw_deg = rng.normal(0, 15)
    pitch_deg = rng.uniform(25, 68)
    distance_mm = max(650, field_of_view_mm * rng.uniform(0.9, 1.8))
    view = View(size_wh, 640 / field_of_view_mm, distance_mm, (0, 0), yaw_deg, pitch_deg, rng.normal(0, 5))
    intensity = rng.uniform(0.1, 0.7)
    light = Light(
        yaw_deg=yaw_deg + rng.normal(0, 22),
        pitch_deg=rng.uniform(25, 70),
        intensity=intensity,
        ambient=rng.uniform(0.65, 1.05) - 0.8 * intensity,
        shadow_softness_px=rng.uniform(0.4, 2),
    )
    target = rng.normal((0, 50, 0), (0.07 * field_of_view_mm, 30, 40))
    return SceneSetup(cabinet.meshes, target, view, light, supersampling=1)


class CabinetBuilder:
    """Accumulates the meshes of one cabinet. Every `half_size` is an (x, z) pair in millimetres."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.half_size = rng.uniform((250, 150), (520, 320))
        self._wall_material = Material(
            sample_colour(rng, CABINET_PALETTE), rng.uniform(0.05, 0.3), rng.uniform(0.01, 0.06)
        )
        self._floor_material = replace(self._wall_material, stain_sigma=rng.uniform(0.02, 0.14))
        if rng.random() < 0.55:
            self._floor_material = sample_material(rng, {**STEEL_PALETTE, **CONCRETE_PALETTE}, 0.35, 0.14)
        self._putty = sample_material(rng, PUTTY_PALETTE, 0.4, 0.12)
        self.meshes: list[Mesh] = []
        self._add_enclosure()

    def add_entry(self, position: np.ndarray, half_size: np.ndarray, is_open: bool, held_out: bool) -> None:
        """Add a labelled cable entry centred on `position`, usually with cables through it."""
        rng = self._rng
        if is_open:
            entry = build_open_entry(rng, held_out, half_size, self._floor_material, self._putty)
        else:
            entry = build_sealed_entry(rng, held_out, half_size, self._putty)
        self.meshes += transform_meshes(entry, position)
        if rng.random() < 0.15:
            return  # A spare entry has no cables.
        extent = np.abs(entry[0].vertices).max(axis=0)
        cable_radius = min(extent[2] * rng.uniform(0.1, 0.4), rng.uniform(8, 28))
        cable_count = int(rng.integers(1, max(2, min(7, 0.55 * extent[0] / cable_radius))))
        for x in np.linspace(-0.75, 0.75, cable_count + 2)[1:-1] * extent[0]:
            base = position + X * x + Z * rng.normal(-0.1, 0.15) * extent[2]
            self._add_cable(base, cable_radius * rng.uniform(0.7, 1.1), has_dark_base=is_open)

    def add_hard_negative(self, position: np.ndarray, half_size: np.ndarray) -> None:
        """Add an unlabelled object that resembles a cable entry: a vent, stain, cover, box or loose cable."""
        variants = (
            self._add_vent,
            self._add_stain,
            self._add_bolted_cover,
            self._add_box,
            self._add_loose_cable,
        )
        add_variant = variants[self._rng.integers(len(variants))]
        add_variant(position, half_size)

    def add_wiring(self) -> None:
        """Add an earth bar, terminal blocks and loose wires to the back wall."""
        rng = self._rng
        half_width, half_depth = self.half_size
        left, right = np.outer((-1, 1), X * 0.9 * half_width) - Z * (half_depth - 25)
        if rng.random() < 0.6:
            bar_offset = Y * rng.uniform(50, 170)
            copper = sample_material(rng, {(70, 115, 185): 2, (170, 170, 170): 1}, max_gloss=0.6)
            self.meshes.append(build_bar(left + bar_offset, right + bar_offset, 6, 28, copper))
            for position in np.linspace(left, right, 9) + bar_offset:
                self.meshes.append(build_rod(position + Z * 14, position, 7, self._floor_material, 6))
        for height in rng.uniform(200, 600, rng.integers(3)):
            plastic = Material(sample_colour(rng, {"grey": 3, "white": 3, "blue": 1, "black": 1}))
            for position in np.linspace(left, right, rng.integers(10, 22)) + Y * height:
                self.meshes.append(
                    build_bar(position + Y * 30, position - Y * 30, half_width / 13, 50, plastic)
                )
        for _ in range(rng.integers(7)):
            control_points = (
                left
                + (right - left) * rng.random((4, 1))
                + np.outer((500, 50, 0, 150), Y)
                + Z * rng.uniform(0, 120, (4, 1))
            )
            radius = rng.uniform(1.5, 4)
            insulation = Material(sample_colour(rng, SIGNAL_PALETTE), gloss=0.3)
            self.meshes.append(build_tube(evaluate_bezier(*control_points), radius, insulation, 4))

    def _add_vent(self, position: np.ndarray, half_size: np.ndarray) -> None:
        half_width, half_depth = half_size
        slot_material = Material(np.full(3, self._rng.uniform(10, 50)))
        for z in np.arange(-half_depth, half_depth, self._rng.uniform(13, 22)):
            centre = position + Z * z
            self.meshes.append(
                build_bar(centre - X * half_width, centre + X * half_width, 6, 6, slot_material)
            )

    def _add_stain(self, position: np.ndarray, half_size: np.ndarray) -> None:
        fractions = np.linspace(0, 1, 6)[:, None, None]
        outline = make_unit_circle(20) * self._rng.uniform(0.7, 1.2, (20, 1)) * half_size[[0, 0, 1]]
        stain_colour = sample_material(self._rng, {(45, 45, 45): 2, (45, 70, 120): 1}).colour
        colours = stain_colour + (self._floor_material.colour - stain_colour) * (0.2 + 0.8 * fractions**2)
        self.meshes.append(
            build_surface(position + outline * fractions + Y * 2.5, self._floor_material, colours)
        )

    def _add_bolted_cover(self, position: np.ndarray, half_size: np.ndarray) -> None:
        radius = half_size.min()
        steel = sample_steel(self._rng)
        self.meshes.append(build_rod(position + Y * 6, position, radius, steel, 24))
        for bolt_position in position + make_unit_circle(4) * radius * 0.78:
            self.meshes.append(build_rod(bolt_position + Y * 12, bolt_position, 6, steel))

    def _add_box(self, position: np.ndarray, half_size: np.ndarray) -> None:
        half_width, half_depth = half_size
        plastic = Material(sample_colour(self._rng, SIGNAL_PALETTE), gloss=0.4, stain_sigma=0.03)
        top = position + Y * self._rng.uniform(15, 70)
        self.meshes.append(build_bar(top, position, 1.3 * half_width, half_depth, plastic))

    def _add_loose_cable(self, position: np.ndarray, _half_size: np.ndarray) -> None:
        """Add a cable that crosses the whole floor near `position`."""
        rng = self._rng
        left, right = np.outer((-1, 1), X * self.half_size[0]) + Z * position[2]
        path = (
            evaluate_bezier(left + Y * 200, left, position + Z * rng.normal(0, 90), right, point_count=20)
            + Y * 14
        )
        self.meshes.append(build_tube(path, rng.uniform(6, 16), sample_material(rng, SHEATH_PALETTE, 0.4), 8))

    def _add_enclosure(self) -> None:
        """Add the floor, three walls, the door frame, and screws and debris on the floor."""
        rng, walls = self._rng, self._wall_material
        right, front, up = X * self.half_size[0], Z * self.half_size[1], Y * CABINET_HEIGHT_MM
        self._add_panel(-right - front, 2 * front, 2 * right, self._floor_material)
        self._add_panel(-right - front + up, -up, 2 * right, walls)
        self._add_panel(-right + front + up, -up, -2 * front, walls)
        self._add_panel(right - front + up, -up, 2 * front, walls)
        sill_height = rng.uniform(15, 60)
        jamb_width = rng.uniform(25, 70)
        self.meshes.append(
            build_bar(front - right - Y * 40, front + right - Y * 40, 24, 80 + sill_height, walls)
        )
        for side in (right, -right):
            self.meshes.append(build_bar(front + side - Y * 100, front + side + up, jamb_width, 30, walls))
        for position in rng.uniform(-1, 1, (rng.integers(14), 3)) * (right + front):
            self.meshes.append(build_rod(position + Y * 6, position, rng.uniform(2, 8), sample_steel(rng), 6))

    def _add_panel(
        self, corner: np.ndarray, row_edge: np.ndarray, column_edge: np.ndarray, material: Material
    ) -> None:
        """Add the rectangle spanned by two edge vectors at `corner`, with baked ambient occlusion."""
        fractions = np.linspace(0, 1, 15)
        grid = corner + fractions[:, None, None] * row_edge + fractions[:, None] * column_edge
        edge_falloff = 1 - 0.3 * np.exp(-14 * np.minimum(fractions, 1 - fractions))
        brightness = np.outer(edge_falloff, edge_falloff) * (0.92 + 0.12 * grid[..., 2] / self.half_size[1])
        self.meshes.append(
            build_surface(grid, material, material.colour * brightness[..., None], is_closed=False)
        )

    def _add_cable(self, base: np.ndarray, radius: float, has_dark_base: bool) -> None:
        """Add a cable from `base` to the top of the back wall, sometimes with coloured tape or a tag."""
        rng = self._rng
        sheath = sample_material(rng, SHEATH_PALETTE, 0.45, 0.15)
        top = np.array([0.8 * base[0] + rng.normal(0, 50), CABINET_HEIGHT_MM, 40 - self.half_size[1]])
        bend = base + rng.normal((0, 250, 0), (25, 50, 15))
        path = evaluate_bezier(base - Y * 10, base + Y * 60, bend, top, point_count=18)
        cable = build_tube(path, radius, sheath, 10)
        if has_dark_base:
            brightness = (0.25 + cable.vertices[:, 1:2] / 60).clip(0.1, 1)
            cable = replace(cable, vertex_colours=sheath.colour * brightness)
        self.meshes.append(cable)
        if rng.random() < 0.3:
            tape = Material(sample_colour(rng, SIGNAL_PALETTE), gloss=0.3)
            self.meshes.append(build_tube(path[6:8], radius + 2, tape, 10))
        if rng.random() < 0.3:
            tag = build_bar(ORIGIN, rng.normal((0, -60, 10), 8), 32, 2, Material(sample_colour(rng, "white")))
            self.meshes += transform_meshes([tag], path[rng.integers(5, 9)] + Z * (radius + 4))
