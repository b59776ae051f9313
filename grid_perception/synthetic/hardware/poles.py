"""Scenes of distribution poles. The top is at the origin, the arms run along x and the line along z."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.hardware.fuses import Fuse
from grid_perception.synthetic.hardware.insulators import (
    DiscInsulator,
    build_composite_insulator,
    build_ribbed_body,
    build_upright_insulator,
)
from grid_perception.synthetic.hardware.materials import (
    CONCRETE_PALETTE,
    sample_glass,
    sample_material,
    sample_porcelain,
    sample_rubber,
    sample_steel,
)
from grid_perception.synthetic.hardware.meshes import (
    Mesh,
    X,
    Y,
    Z,
    build_angle_iron,
    build_bar,
    build_revolved_solid,
    build_ring,
    build_rod,
    build_tube,
    evaluate_bezier,
    label_meshes,
    make_alignment_rotation,
    make_rotation,
    transform_meshes,
)
from grid_perception.synthetic.hardware.scene_setup import SceneSetup, add_aerial_effects, make_outdoor_setup
from grid_perception.synthetic.rendering.sampling import choose_weighted
from grid_perception.synthetic.rendering.view import View

IMAGE_SIZE_WEIGHTS = {(640, 432): 6, (640, 480): 2, (432, 640): 2}
TRANSFORMER_PALETTE = {(170, 170, 165): 4, (110, 115, 110): 2, (140, 120, 70): 1, (70, 75, 75): 1}
FUSE_LENGTH_MM = 480  # the approximate long side of a fuse's bounding box
FUSE_LENGTHS_PX = (28, 70, 190)  # minimum, mode and maximum of a log-triangular distribution


def sample_fuse_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a ground-level scene of up to three fuses. One scene in seven has only hard negatives."""
    pole = PoleBuilder(rng, held_out)
    pole.add_line_arm()
    target = pole.add_fuse_arm() if rng.random() < 6 / 7 else pole.add_arrester_arm()
    pole.add_auxiliary_equipment()
    # The yaw is limited because from behind the body occludes the fuse tube, which shows the state.
    yaw_deg = pole.fuse_yaw_deg + rng.choice([-1, 1]) * rng.triangular(0, 60, 135)
    px_per_mm = np.exp(rng.triangular(*np.log(FUSE_LENGTHS_PX))) / FUSE_LENGTH_MM
    return make_outdoor_setup(rng, pole.meshes, target, _sample_view(rng, px_per_mm, yaw_deg))


def sample_pole_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a scene of the top of a pole, with its cross-arms and insulators."""
    pole = PoleBuilder(rng, held_out)
    target = pole.add_line_arm()
    if rng.random() < 0.35:
        pole.add_line_arm()
    if rng.random() < 0.35:
        pole.add_fuse_arm()
    if rng.random() < 0.3:
        pole.add_auxiliary_equipment()
    px_per_mm = np.exp(rng.uniform(np.log(0.09), np.log(0.33)))
    view = _sample_view(rng, px_per_mm, rng.choice([0, 180]) + rng.normal(0, 42))
    return add_aerial_effects(make_outdoor_setup(rng, pole.meshes, target - Y * 250, view), rng)


def _sample_view(rng: np.random.Generator, px_per_mm: float, yaw_deg: float) -> View:
    pitch_deg = rng.triangular(-60, -22, 0) if rng.random() < 0.85 else rng.uniform(0, 35)
    size_wh = choose_weighted(rng, IMAGE_SIZE_WEIGHTS)
    return View(size_wh, px_per_mm, yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=rng.normal(0, 5))


class PoleBuilder:
    """Accumulates the meshes of one pole. Each arm is added below the previous one."""

    def __init__(self, rng: np.random.Generator, held_out: bool) -> None:
        self._rng = rng
        self._held_out = held_out
        self._metal = sample_steel(rng)
        self._wire_material = sample_material(rng, {(30, 30, 30): 3, (130, 130, 130): 1})
        self._wire_radius_mm = rng.uniform(4, 10)
        self._top_radius_mm = rng.uniform(75, 110)
        self._next_arm_y = -rng.uniform(100, 550)
        self.fuse_yaw_deg = 0.0
        profile = [(0, 0), *((-depth, self._top_radius_mm + depth / 150) for depth in range(0, 8000, 400))]
        concrete = sample_material(rng, CONCRETE_PALETTE, max_gloss=0.05, max_stain_sigma=0.14)
        self.meshes: list[Mesh] = [build_revolved_solid(profile, concrete)]
        if rng.random() < 0.25:  # A second pole forms an H-frame.
            self.meshes += transform_meshes(self.meshes, X * rng.choice([-1, 1]) * rng.uniform(1700, 2500))

    def add_line_arm(self) -> np.ndarray:
        """Add an arm with pin insulators or strain insulator strings, and return its centre."""
        rng = self._rng
        is_strain = rng.random() < 0.45
        is_top_arm = self._next_arm_y > -600
        mount_count = int(rng.choice([2, 2, 3, 4]))
        mounts = self._add_cross_arm(mount_count, is_double=rng.random() < (0.7 if is_strain else 0.2))
        centre = mounts.mean(axis=0)
        if is_top_arm and rng.random() < 0.6:
            top_mount = (0, 60, self._top_radius_mm)
            self.meshes.append(build_bar((0, -300, self._top_radius_mm), top_mount, 70, 25, self._metal))
            mounts = np.vstack([mounts, top_mount])
        insulator, height = build_upright_insulator(rng)
        for mount in mounts:
            if not is_strain or rng.random() < 0.4:
                self.meshes += label_meshes(transform_meshes(insulator, mount), "insulator", "pin")
            if not is_strain:
                self._add_span(mount + Y * height, Z)
                self._add_span(mount + Y * height, -Z)
        if is_strain:
            self._add_dead_ends(mounts)
        return centre

    def add_fuse_arm(self) -> np.ndarray:
        """Add an arm with one to three fuses, set `fuse_yaw_deg`, and return the centre of the fuses."""
        rng = self._rng
        fuse = Fuse.sample_random(rng, self._held_out)
        mounts = self._add_cross_arm(int(rng.choice([3, 3, 3, 3, 2, 1])))
        if rng.random() < 0.7:
            self.fuse_yaw_deg = rng.normal(0, 10)
        else:
            self.fuse_yaw_deg = rng.choice([-1, 1]) * rng.uniform(40, 90)
        open_probability = rng.choice([0, 0.4, 1], p=[0.36, 0.4, 0.24])
        bracket_offset = np.array([0, rng.uniform(-90, 50), rng.uniform(140, 260)])
        for mount in mounts:
            rotation = make_rotation(Y, self.fuse_yaw_deg + rng.normal(0, 5))
            position = mount + Z * 40 + rotation @ bracket_offset
            meshes, terminals = fuse.build_meshes(rng, is_open=bool(rng.random() < open_probability))
            self.meshes += transform_meshes(meshes, position, rotation)
            self.meshes.append(build_bar(mount, position, 40, rng.uniform(10, 30), self._metal))
            for terminal, sign in zip(terminals @ rotation.T + position, (1, -1)):
                self._add_lead(terminal, mount + Y * sign * rng.uniform(700, 1300) + rng.normal(0, 180, 3))
        return mounts.mean(axis=0) + Z * 150

    def add_arrester_arm(self) -> np.ndarray:
        """Add an arm with three arresters or posts, as hard negatives for fuses, and return their centre."""
        rng = self._rng
        mounts = self._add_cross_arm(3)
        length = rng.uniform(220, 420)
        shed_radius = rng.uniform(40, 62)
        material = sample_rubber(rng) if rng.random() < 0.5 else sample_porcelain(rng)
        core_radius = shed_radius * rng.uniform(0.4, 0.8)
        arrester = [
            build_ribbed_body(length, core_radius, (shed_radius,), int(rng.integers(4, 11)), material),
            build_rod(Y * 45, -Y * (length + 45), 13, self._metal),
            build_rod(Y * 15, -Y * 10, shed_radius * 0.6, self._metal),
        ]
        tilt_deg = choose_weighted(rng, {0.0: 3, rng.uniform(10, 50): 2, 90.0: 1, 180.0: 1})
        rotation = make_rotation(X, tilt_deg)
        for mount in mounts:
            top = mount + rotation @ Y * (length + 30)
            self.meshes += label_meshes(transform_meshes(arrester, top, rotation), "insulator", "post")
            self._add_lead(top, top + Y * 800 + rng.normal(0, 220, 3))
        return mounts.mean(axis=0) + Y * 100

    def add_auxiliary_equipment(self) -> None:
        """Add a random subset of arresters, a transformer, guy wires and service cables."""
        rng = self._rng
        if rng.random() < 0.5:
            self.add_arrester_arm()
        if rng.random() < 0.5:
            self._add_transformer()
        for _ in range(rng.integers(6)):
            start = Y * rng.uniform(self._next_arm_y, 0)
            self._add_span(start, make_rotation(Y, rng.uniform(0, 360)) @ Z - Y * rng.choice([0, 0.3, 1.5]))

    def _add_cross_arm(self, mount_count: int, is_double: bool = False) -> np.ndarray:
        """Add a cross-arm, and return `(mount_count, 3)` mounting points on top of it."""
        rng = self._rng
        arm_y = self._next_arm_y
        self._next_arm_y -= rng.uniform(650, 1100)
        half_length = rng.uniform(550, 1050)
        width = rng.uniform(55, 90)
        cantilever_x = rng.choice([-1, 1]) * (half_length - 150)
        centre_x = cantilever_x if rng.random() < 0.25 else 0.0
        ends = np.array([(centre_x - half_length, arm_y, 0), (centre_x + half_length, arm_y, 0)])
        face_offset = Z * (self._top_radius_mm - arm_y / 150 + width / 2)
        section_sign = int(rng.choice([-1, 1]))
        is_box_section = rng.random() < 0.25

        beam_ends = [ends + face_offset]
        if is_double:
            beam_ends.append(ends[::-1] - face_offset)
        if is_box_section:
            arm = [build_bar(start, end, width, width, self._metal) for start, end in beam_ends]
        else:
            arm = [build_angle_iron(start, end, width, self._metal, section_sign) for start, end in beam_ends]
        if is_double:
            for end in ends * (0.92, 1, 1):
                arm.append(build_bar(end - 1.4 * face_offset, end + 1.4 * face_offset, 60, 14, self._metal))
        self.meshes += label_meshes(arm, "cross_arm")

        brace_y = arm_y - rng.uniform(350, 700)
        band_radius = face_offset[2] - width / 2
        band = [build_ring(band_radius, band_radius, 12, self._metal)]
        for band_y in (arm_y, brace_y):
            self.meshes += transform_meshes(band, Y * band_y, make_rotation(X, 90))
        if rng.random() < 0.5:
            for end in ends * (0.6, 1, 1):
                self.meshes.append(
                    build_bar(end + face_offset, Y * brace_y + face_offset, 10, 42, self._metal)
                )

        mount_xs = np.linspace(-1, 1, mount_count) * (half_length - 60) + centre_x
        mount_xs[np.abs(mount_xs) < 200] += 280  # to clear the pole
        return np.outer(mount_xs, X) + face_offset + Y * (arm_y + width / 2)

    def _add_dead_ends(self, mounts: np.ndarray) -> None:
        """Add strain strings, clamps and spans on one or both sides of each of `mounts`."""
        rng = self._rng
        shed_material = sample_porcelain(rng) if rng.random() < 0.8 else sample_glass(rng)
        disc = DiscInsulator.sample_random(rng, self._held_out, shed_material)
        disc_count = int(rng.choice([2, 2, 3]))
        is_composite = rng.random() < 0.25
        both_directions = [Z, make_rotation(Y, rng.normal(180, 25)) @ Z]
        directions = both_directions[: rng.integers(1, 3)]
        for mount in mounts:
            terminals = []
            for direction in directions:
                string, length = (
                    (build_composite_insulator(rng, 450), 450)
                    if is_composite
                    else disc.build_string(disc_count)
                )
                axis = direction - Y * rng.uniform(0.03, 0.2)
                start = mount - Y * 30 + direction * 180
                end = start + axis / np.linalg.norm(axis) * length
                terminals.append(end + direction * 220 - Y * 70)
                self.meshes += transform_meshes(string, start, make_alignment_rotation(axis))
                self.meshes.append(build_bar(mount - Y * 30, start, 30, 22, self._metal))
                clamp = [
                    build_bar(end, end + direction * 240, 28, 45, self._metal),
                    build_rod(end + direction * 110, terminals[-1], 18, self._metal),
                ]
                self.meshes += label_meshes(clamp, "fitting", "strain_clamp")
                self._add_span(end, direction)
            self._add_lead(terminals[0], terminals[1] if len(terminals) > 1 else mount - Y * 900)

    def _add_transformer(self) -> None:
        """Add a transformer tank with its platform, cooling fins and bushings."""
        rng = self._rng
        paint = sample_material(rng, TRANSFORMER_PALETTE, max_gloss=0.3)
        top = np.array([rng.choice([-1, 1]) * 650, self._next_arm_y - 300, 0])
        self.meshes.append(build_bar(top, top - Y * 850, 850, 520, paint))
        self.meshes.append(
            build_bar(top - Y * 900 - X * 1100, top - Y * 900 + X * 1100, 500, 100, self._metal)
        )
        for x in np.linspace(-350, 350, 9).tolist():
            self.meshes.append(build_bar(top + X * x - Y * 120, top + X * x - Y * 740, 16, 780, paint))
        bushing = build_ribbed_body(
            240, 30, (rng.uniform(42, 60),), int(rng.integers(3, 6)), sample_porcelain(rng)
        )
        for x in (-260, 0, 260):
            terminal = top + X * x + Y * 240
            self.meshes += transform_meshes([bushing], terminal)
            self._add_lead(terminal, terminal + Y * 800 + rng.normal(0, 150, 3))

    def _add_span(self, start: np.ndarray, direction: np.ndarray) -> None:
        """Add a sagging wire from `start` along `direction`."""
        midpoint = start + direction * 4000 - Y * 300
        end = start + direction * 8000 - Y * 300
        path = evaluate_bezier(start, midpoint, end, point_count=24)
        self.meshes.append(build_tube(path, self._wire_radius_mm, self._wire_material, 4))

    def _add_lead(self, start: np.ndarray, end: np.ndarray) -> None:
        """Add a randomly curved wire from `start` to `end`."""
        control_points = np.linspace(start, end, 4)[1:3] + self._rng.normal(0, 130, (2, 3))
        if abs(start[1] - end[1]) < 300:  # A lead between level terminals is a jumper, which sags.
            control_points -= Y * 500
        path = evaluate_bezier(start, *control_points, end)
        self.meshes.append(build_tube(path, 0.8 * self._wire_radius_mm, self._wire_material, 4))
