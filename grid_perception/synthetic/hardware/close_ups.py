"""Telephoto scenes of a porcelain insulator string, with or without defects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.synthetic.hardware.damage import ShedBuilder
from grid_perception.synthetic.hardware.insulators import DiscInsulator
from grid_perception.synthetic.hardware.lattices import build_tower_arm
from grid_perception.synthetic.hardware.line_fittings import build_links, build_suspension_clamp
from grid_perception.synthetic.hardware.materials import sample_material
from grid_perception.synthetic.hardware.meshes import (
    Mesh,
    Y,
    Z,
    build_revolved_solid,
    build_tube,
    label_meshes,
    make_rotation,
    transform_meshes,
)
from grid_perception.synthetic.hardware.scene_setup import SceneSetup
from grid_perception.synthetic.hardware.shading import Light
from grid_perception.synthetic.rendering.view import View

IMAGE_SIZE_WH = (640, 360)
GLAZE_PALETTE = {
    (18, 45, 125): 4,
    (15, 70, 170): 1.5,
    (35, 38, 90): 3,
    (36, 30, 45): 2,
    (80, 90, 155): 1,
    (205, 192, 178): 3,
    (215, 215, 212): 2,
    (140, 135, 128): 1,
}
CAP_PALETTE = {(205, 205, 203): 6, (150, 150, 150): 3, (95, 135, 175): 1.5, (70, 75, 85): 1}
# Each string draws one condition: the probabilities that a disc is broken, and that it has a flashover mark.
_STRING_CONDITIONS = ((0, 0), (0.2, 0), (0, 0.4), (0.12, 0.25))
_CONDITION_PROBABILITIES = (0.22, 0.33, 0.33, 0.12)


def sample_insulator_string_scene(rng: np.random.Generator, held_out: bool) -> SceneSetup:
    """Return a close-up of one suspension string of 6 to 18 discs."""
    glaze = replace(sample_material(rng, GLAZE_PALETTE, max_stain_sigma=0.07), gloss=rng.uniform(0.6, 1.2))
    disc = replace(DiscInsulator.sample_random(rng, held_out, glaze), metal=sample_material(rng, CAP_PALETTE))
    pitch_deg = rng.triangular(8, 25, 58) if rng.random() < 0.9 else rng.uniform(-35, 0)
    disc_count = int(rng.integers(6, 19))
    length = disc_count * disc.pitch_mm
    string = _build_string_with_defects(rng, disc, disc_count, is_top_visible=pitch_deg > 0)
    meshes = label_meshes(string, "insulator", disc.style)
    meshes += transform_meshes(build_links(rng, 220, disc.metal), Y * 220)
    meshes += transform_meshes(build_links(rng, 120, disc.metal), -Y * length)
    clamp = build_suspension_clamp(rng, disc.metal)
    conductor = build_tube(np.linspace(Z * -4000, Z * 4000, 20), 13, disc.metal)
    meshes += transform_meshes(
        [*clamp, conductor], -Y * (length + 180), make_rotation(Y, rng.uniform(0, 180))
    )
    if rng.random() < 0.5:
        meshes += transform_meshes(build_tower_arm(rng), Y * 220, make_rotation(Y, rng.uniform(-130, 0)))

    px_per_mm = np.exp(rng.triangular(*np.log([0.15, 0.29, 0.7])))
    roll_deg = rng.normal(0, 4) if rng.random() < 0.6 else rng.uniform(-110, 110)
    view = View(IMAGE_SIZE_WH, px_per_mm, rng.uniform(6000, 15000), (0, 0), 0, pitch_deg, roll_deg)
    target = -Y * length * rng.uniform(0.2, 0.8) + rng.normal(0, (60, 0, 0)) / px_per_mm
    is_sunny = rng.random() < 0.75
    intensity = rng.uniform(0.6, 1.1) if is_sunny else 0.15
    ambient = rng.uniform(0.35, 0.65) if is_sunny else rng.uniform(0.6, 1)
    light = Light(
        rng.normal(0, 55), rng.uniform(10, 50), intensity, ambient, reflection_level=rng.uniform(0, 120)
    )
    return SceneSetup(meshes, target, view, light, background_blur_px=rng.uniform(0.4, 4))


def _build_string_with_defects(
    rng: np.random.Generator, disc: DiscInsulator, disc_count: int, is_top_visible: bool
) -> list[Mesh]:
    """Return a string with random labelled defects. Its flashover marks share an azimuth, as from one arc."""
    condition_index = rng.choice(len(_STRING_CONDITIONS), p=_CONDITION_PROBABILITIES)
    break_probability, flashover_probability = _STRING_CONDITIONS[condition_index]
    arc_azimuth_rad = rng.normal(0, 0.7)
    is_soiled = rng.random() < 0.3
    clean_shed = build_revolved_solid(disc.shed_profile, disc.shed_material, 36)
    cap_and_pin = disc.build_cap_and_pin(16)
    meshes = []
    for index in range(disc_count):
        defect_sample = rng.random()
        if defect_sample < break_probability:
            builder = ShedBuilder(disc, rng, rng.normal(0, 0.9))
            is_broken = rng.random() < 0.85 or not is_top_visible
            shed = builder.build_broken_shed() if is_broken else builder.build_chipped_shed()
        elif defect_sample < break_probability + flashover_probability and is_top_visible:
            builder = ShedBuilder(disc, rng, arc_azimuth_rad + rng.normal(0, 0.45))
            shed = builder.build_flashover_shed(severity=rng.random())
        elif is_soiled:
            shed = ShedBuilder(disc, rng, rng.uniform(-3, 3)).build_soiled_shed()
        else:
            shed = [clean_shed]
        meshes += transform_meshes(
            shed + cap_and_pin, -Y * index * disc.pitch_mm, make_rotation(Z, rng.normal(0, 1))
        )
    return meshes
