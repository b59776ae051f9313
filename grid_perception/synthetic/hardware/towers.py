"""Aerial scenes of one transmission line phase at its tower. The line runs along z.

Labels follow the real datasets: a connected assembly of links, yokes and dead ends is one fitting, and two
strings that overlap in the image are one insulator.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.synthetic.hardware.insulators import DiscInsulator, build_composite_insulator
from grid_perception.synthetic.hardware.lattices import build_pole_arm, build_tower_arm
from grid_perception.synthetic.hardware.line_fittings import (
    build_damper,
    build_dead_end,
    build_grading_ring,
    build_links,
    build_spacer,
    build_suspension_clamp,
    build_yoke,
)
from grid_perception.synthetic.hardware.materials import (
    sample_glass,
    sample_porcelain,
    sample_rubber,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    ORIGIN,
    Mesh,
    X,
    Y,
    Z,
    build_bar,
    build_tube,
    evaluate_bezier,
    label_meshes,
    make_alignment_rotation,
    make_rotation,
    transform_meshes,
)
from grid_perception.synthetic.hardware.scene_setup import SceneSetup, add_aerial_effects, make_outdoor_setup
from grid_perception.synthetic.hardware.styles import choose_style
from grid_perception.synthetic.rendering.sampling import choose_weighted
from grid_perception.synthetic.rendering.view import View

IMAGE_SIZE_WEIGHTS = {(640, 360): 3, (640, 432): 2}
DISC_DIAMETER_MM = 270
HANGER_LENGTH_MM = 150  # from the conductor in a clamp up to the clamp's attachment point
# By conductor count: the (x, y) of each conductor, in units of the spacing, from the bundle's top centre.
BUNDLE_LAYOUTS: dict[int, list[tuple[float, float]]] = {
    1: [(0, 0)],
    2: [(-0.5, 0), (0.5, 0)],
    4: [(-0.5, 0), (0.5, 0), (0.5, -1), (-0.5, -1)],
    6: [(-0.5, 0), (0.5, 0), (1, -0.87), (0.5, -1.73), (-0.5, -1.73), (-1, -0.87)],
}


def sample_suspension_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a scene of suspension clamps under a single, double or V string, or on an earth wire."""
    phase = PhaseBuilder(rng, held_out, {1: 5, 2: 2, 4: 1.5, 6: 1})
    attachment = phase.add_suspension_set()
    clamp_positions = phase.add_clamps(attachment)
    if rng.random() < 0.65:
        return phase.make_setup(clamp_positions.mean(axis=0) + Y * 200, (0.06, 0.3))
    extent_mm = max(1500, -attachment[1] + 900)
    return phase.make_setup(attachment * rng.uniform(0.2, 0.7), (250 / extent_mm, 620 / extent_mm))


def sample_tension_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a scene of a tension set on each side of an arm, connected by jumpers."""
    phase = PhaseBuilder(rng, held_out, {1: 4, 2: 4, 4: 1.5})
    phase.meshes += build_tower_arm(rng) if rng.random() < 0.85 else build_pole_arm(rng)
    directions = [
        make_rotation(Y, yaw_deg + rng.normal(0, 10)) @ Z - Y * rng.uniform(0.03, 0.3) for yaw_deg in (0, 180)
    ]
    front_lugs = phase.add_tension_set(directions[0])
    back_lugs = phase.add_tension_set(directions[1])
    sag = Y * rng.uniform(0.35, 0.6) * np.linalg.norm(front_lugs[0] - back_lugs[0])
    if len(back_lugs) > 1:
        # The sets face opposite ways, so swap each left and right lug to keep the jumpers from crossing.
        back_lugs = back_lugs[np.arange(len(back_lugs)) ^ 1]
    for start, end in zip(front_lugs, back_lugs):
        jumper_path = evaluate_bezier(start, start - sag, end - sag, end, point_count=24)
        phase.meshes.append(build_tube(jumper_path, phase.conductor_radius_mm, phase.conductor_material))
    extent_mm = float(np.linalg.norm(front_lugs[0])) + 1200
    return phase.make_setup(front_lugs[0] * rng.uniform(0.2, 1.1), (330 / extent_mm, 950 / extent_mm))


def sample_span_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a scene of dampers on a span, sometimes with a tower in the background."""
    phase = PhaseBuilder(rng, held_out, {1: 5, 2: 2, 4: 1})
    direction = Z + Y * rng.normal(0, 0.15)
    phase.add_span(phase.conductor_offsets, direction, min_damper_count=1)
    phase.add_span(phase.conductor_offsets, -direction)
    if rng.random() < 0.35:
        phase.meshes += transform_meshes(
            build_tower_arm(rng), -phase.camera_direction * 4000 + rng.normal(0, 900, 3)
        )
    return phase.make_setup(direction * 1200, (0.06, 0.4), background_blur_px=rng.uniform(0.5, 4))


class PhaseBuilder:
    """Accumulates the meshes of one phase, whose materials, part styles and view are sampled once.

    Args:
        rng: The source of every random choice.
        held_out: Whether to use the held-out part styles.
        bundle_size_weights: Sampling weights by conductor count, with keys from `BUNDLE_LAYOUTS`.
    """

    def __init__(
        self, rng: np.random.Generator, held_out: bool, bundle_size_weights: dict[int, float]
    ) -> None:
        self._rng = rng
        self._held_out = held_out
        self.meshes: list[Mesh] = []
        self._metal = sample_steel(rng)
        self.conductor_material = sample_steel(rng)
        self._bundle_size = choose_weighted(rng, bundle_size_weights)
        self.conductor_offsets = np.insert(BUNDLE_LAYOUTS[self._bundle_size], 2, 0, axis=1) * rng.uniform(
            380, 460
        )
        self.conductor_radius_mm = rng.uniform(7, 15)
        self._is_earth_wire = self._bundle_size == 1 and rng.random() < 0.2
        self._string, self._string_length_mm = self._sample_string()
        self._damper_style = choose_style(rng, "damper", held_out)
        self._damper = build_damper(rng, self._damper_style)
        # The camera is outside the tower. It views a large bundle obliquely, so that every clamp is visible.
        min_obliquity_deg = 30 if self._bundle_size > 2 else 0
        yaw_deg = 90 + rng.choice([-1, 1]) * rng.uniform(min_obliquity_deg, 68)
        pitch_deg = rng.triangular(-35, 10, 55)
        size_wh = choose_weighted(rng, IMAGE_SIZE_WEIGHTS)
        self._view = View(size_wh, yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=rng.normal(0, 4))
        self.camera_direction = self._view.position / self._view.distance_mm

    def make_setup(
        self, target: np.ndarray, px_per_mm_range: tuple[float, float], background_blur_px: float = 0.0
    ) -> SceneSetup:
        """Return an aerial setup of the meshes, at a scale sampled log-uniformly from `px_per_mm_range`."""
        view = replace(self._view, px_per_mm=np.exp(self._rng.uniform(*np.log(px_per_mm_range))))
        setup = make_outdoor_setup(self._rng, self.meshes, target, view, background_blur_px)
        return add_aerial_effects(setup, self._rng)

    def add_suspension_set(self) -> np.ndarray:
        """Add a support arm, links and insulator strings, and return the attachment point for the clamps."""
        rng = self._rng
        link_length = rng.uniform(130, 380)
        if self._bundle_size > 2 and rng.random() < 0.6:
            return self._add_v_string(link_length)
        is_on_pole = self._bundle_size == 1 and rng.random() < 0.35
        self.meshes += build_pole_arm(rng) if is_on_pole else build_tower_arm(rng)
        if self._is_earth_wire:
            self._add_fitting(build_links(rng, link_length, self._metal), "links")
            return -Y * link_length
        string_spacing = 420 if rng.random() < 0.2 else 0
        rotation = make_rotation(X, rng.normal(0, 2)) @ make_rotation(Y, 90)
        string_start = self._add_arm_links(link_length, string_spacing, rotation)
        string_end = self._add_strings(string_start, rotation, string_spacing)
        if not string_spacing:
            return string_end
        yoke = build_yoke(string_spacing / 2, 130, self._metal)
        self._add_fitting(
            transform_meshes(yoke, string_end - Y * 150, rotation @ make_rotation(Z, 180)), "yoke"
        )
        return string_end - Y * 160

    def add_clamps(self, attachment: np.ndarray) -> np.ndarray:
        """Add the clamps below `attachment`, their yoke and both spans. Return the clamp positions."""
        rng = self._rng
        is_bundled = self._bundle_size > 1
        positions = self.conductor_offsets + attachment - Y * (HANGER_LENGTH_MM + (170 if is_bundled else 0))
        clamp = build_suspension_clamp(rng, self._metal)
        accessories = [
            build_bar(
                Y * (HANGER_LENGTH_MM + 15), Y * 50, rng.uniform(35, 65), rng.uniform(30, 48), self._metal
            )
        ]
        slope = rng.uniform(0.03, 0.22)
        if rng.random() < 0.4:
            armour_rod_path = 700 * np.array([(0, -slope, -1), ORIGIN, (0, -slope, 1)])
            accessories.append(
                build_tube(armour_rod_path, self.conductor_radius_mm + 6, self.conductor_material)
            )
        for position in positions:
            self.meshes += label_meshes(transform_meshes(clamp, position), "suspension_clamp")
            self.meshes += transform_meshes(accessories, position)
        if is_bundled:
            yoke = transform_meshes(
                build_yoke(self.conductor_offsets[1, 0], 150, self._metal), attachment - Y * 20
            )
            for hanger_top in positions[2:] + Y * HANGER_LENGTH_MM:
                junction = np.array([0, hanger_top[1] + 130, attachment[2]])
                yoke.append(build_bar(attachment, junction, 110, 20, self._metal))
                yoke.append(build_bar(junction, hanger_top, 20, 90, self._metal))
            self._add_fitting(yoke, "yoke")
        for direction in (Z, -Z):
            self.add_span(positions, direction - Y * slope)
        return positions

    def add_tension_set(self, direction: np.ndarray) -> np.ndarray:
        """Add a tension set and its span along `direction`, and return the tips of its jumper lugs."""
        rng = self._rng
        is_bundled = self._bundle_size > 1
        rotation = make_alignment_rotation(direction)
        axis = -rotation[:, 1]
        is_double = not self._is_earth_wire and rng.random() < (0.8 if is_bundled else 0.3)
        string_spacing = 440 if is_double else 0
        link_length = rng.uniform(250, 800)
        fitting: list[Mesh] = []
        if self._is_earth_wire:
            fitting += transform_meshes(build_links(rng, link_length, self._metal), ORIGIN, rotation)
            end = axis * link_length
        else:
            string_start = self._add_arm_links(link_length, string_spacing, rotation)
            end = self._add_strings(string_start, rotation, string_spacing)
        if is_double:
            end = end + axis * 190
            string_yoke = build_yoke(string_spacing / 2, 170, self._metal)
            fitting += transform_meshes(string_yoke, end, rotation @ make_rotation(Z, 180))
        if is_bundled:
            fitting += transform_meshes(build_links(rng, 150, self._metal), end, rotation)
            bundle_yoke = build_yoke(self.conductor_offsets[1, 0], 140, self._metal)
            fitting += transform_meshes(bundle_yoke, end + axis * 150, rotation)
            end = end + axis * 290
        if self._bundle_size > 2:
            ring = build_grading_ring(rng, rng.uniform(330, 450), self._metal)
            fitting += transform_meshes(ring, end - axis * 450, rotation)
        lateral_offsets = self.conductor_offsets[:, :1] * rotation[:, 0]
        vertical_offsets = (self.conductor_offsets[:, 1:2] - self.conductor_offsets[:, 1].mean()) * Y
        clamp_positions = end + lateral_offsets + vertical_offsets
        clamp, lug_tip = build_dead_end(rng, self._metal)
        lug_down_rotation = rotation if rotation[1, 2] > 0 else rotation @ make_rotation(Y, 180)
        for position in clamp_positions:
            fitting += transform_meshes(clamp, position, lug_down_rotation)
        self._add_fitting(fitting, "dead_end")
        self.add_span(clamp_positions + axis * 350, direction)
        return clamp_positions + lug_down_rotation @ lug_tip

    def add_span(self, start_points: np.ndarray, direction: np.ndarray, min_damper_count: int = 0) -> None:
        """Add a 12 m conductor from each of `start_points` along `direction`, with dampers and a spacer."""
        rng = self._rng
        is_bundled = len(start_points) > 1
        axis = direction / np.linalg.norm(direction)
        upright_rotation = make_alignment_rotation(axis) @ make_rotation(X, 90)
        if upright_rotation[1, 1] <= 0:
            upright_rotation = upright_rotation @ make_rotation(Z, 180)
        damper_count = max(min_damper_count, int(rng.choice([0, 0, 1] if is_bundled else [0, 1, 1, 2, 3])))
        damper_distances = rng.uniform(700, 1300) + np.arange(damper_count) * rng.uniform(600, 1100)
        for start in start_points:
            path = np.linspace(start, start + axis * 12000, 30)
            self.meshes.append(build_tube(path, self.conductor_radius_mm, self.conductor_material))
            for distance in damper_distances:
                damper = self._damper if is_bundled else build_damper(rng, self._damper_style)
                rotation = upright_rotation @ make_rotation(Z, rng.normal(0, 8))
                damper = transform_meshes(damper, start + axis * distance, rotation)
                self.meshes += label_meshes(damper, "damper", self._damper_style)
        if is_bundled and rng.random() < 0.6:
            spacer_distance = damper_distances.max(initial=600) + rng.uniform(500, 1500)
            self._add_fitting(build_spacer(rng, start_points + axis * spacer_distance, self._metal), "spacer")

    def _sample_string(self) -> tuple[list[Mesh], float]:
        """Return a labelled glass, porcelain or composite insulator string, and its length in millimetres."""
        rng = self._rng
        disc_count = int(rng.integers(3, 15) if self._bundle_size == 1 else rng.integers(12, 25))
        sample_shed_material = choose_weighted(
            rng, {sample_glass: 4, sample_porcelain: 4, sample_rubber: 2.5}
        )
        if sample_shed_material is sample_rubber:
            length = max(disc_count, 6) * 150
            return build_composite_insulator(rng, length), length
        return DiscInsulator.sample_random(rng, self._held_out, sample_shed_material(rng)).build_string(
            disc_count
        )

    def _add_v_string(self, link_length: float) -> np.ndarray:
        """Add a tower arm with two strings in a V, and return the point where the strings meet."""
        rng = self._rng
        half_angle_deg = rng.uniform(35, 50)
        leg_length = link_length + self._string_length_mm + 200
        vertex = -Y * leg_length * np.cos(np.radians(half_angle_deg))
        for rotation in (make_rotation(Z, half_angle_deg), make_rotation(Z, -half_angle_deg)):
            start = rotation @ Y * leg_length + vertex
            self._add_fitting(
                transform_meshes(build_links(rng, link_length, self._metal), start, rotation), "links"
            )
            self._add_strings(start - rotation @ Y * link_length, rotation, spacing=0)
            lower_links = build_links(rng, 200, self._metal)
            self.meshes += transform_meshes(lower_links, start - rotation @ Y * (leg_length - 200), rotation)
        self.meshes += transform_meshes(
            build_tower_arm(rng), X * leg_length * np.sin(np.radians(half_angle_deg))
        )
        return vertex

    def _add_arm_links(self, length: float, string_spacing: float, rotation: np.ndarray) -> np.ndarray:
        """Add the links from the arm, with a yoke for a double string, and return their end point."""
        links = build_links(self._rng, length, self._metal)
        if string_spacing:
            links += transform_meshes(build_yoke(string_spacing / 2, 150, self._metal), -Y * length)
            length += 180
        self._add_fitting(transform_meshes(links, ORIGIN, rotation), "links")
        return -rotation[:, 1] * length

    def _add_strings(self, start: np.ndarray, rotation: np.ndarray, spacing: float) -> np.ndarray:
        """Add two strings `spacing` apart, or one if `spacing` is 0, and return their mean end point."""
        rng = self._rng
        lateral_axis, up_axis, _ = rotation.T
        style = self._string[0].instances[0].style
        unlabelled_string = [replace(mesh, instances=()) for mesh in self._string]
        offsets = (-spacing / 2, spacing / 2) if spacing else (0,)
        positions = [start + lateral_axis * offset for offset in offsets]
        strings = [transform_meshes(unlabelled_string, position, rotation) for position in positions]
        # Two strings that overlap in the image share one label.
        image_axis = np.cross(up_axis, self.camera_direction)
        if spacing and spacing * abs(lateral_axis @ image_axis) < DISC_DIAMETER_MM * np.linalg.norm(
            image_axis
        ):
            strings = [strings[0] + strings[1]]
        for string in strings:
            self.meshes += label_meshes(string, "insulator", style)
        if style == "composite" and rng.random() < 0.7:
            ring = build_grading_ring(rng, rng.uniform(120, 200), self._metal)
            for position in positions:
                ring_position = position - up_axis * (self._string_length_mm - 150)
                self._add_fitting(transform_meshes(ring, ring_position, rotation), "ring")
        return start - up_axis * self._string_length_mm

    def _add_fitting(self, meshes: list[Mesh], style: str) -> None:
        self.meshes += label_meshes(meshes, "fitting", style)
