"""Surface materials of line and cabinet hardware. Colours are BGR at full illumination."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Tuple

import numpy as np

from grid_perception.synthetic.rendering.sampling import choose_weighted

Palette = Mapping[Tuple[int, int, int], float]  # BGR colour to sampling weight

STEEL_PALETTE = {
    (170, 168, 165): 5,
    (120, 120, 120): 4,
    (205, 203, 200): 2,
    (68, 68, 72): 2,
    (60, 78, 110): 1,
}
BRASS_PALETTE = {(95, 135, 165): 2, (70, 90, 115): 2, (150, 150, 150): 3, (65, 68, 70): 3}
GLAZE_PALETTE = {(222, 222, 220): 4, (185, 180, 172): 3, (32, 40, 82): 4, (35, 62, 145): 1, (34, 32, 42): 3}
RUBBER_PALETTE = {(55, 60, 150): 4, (75, 80, 125): 2, (150, 145, 142): 3, (75, 72, 72): 2}
GLASS_PALETTE = {(190, 200, 140): 4, (165, 165, 105): 2, (200, 215, 190): 2, (150, 185, 155): 1}
CONCRETE_PALETTE = {(175, 180, 182): 4, (135, 150, 165): 3, (105, 110, 115): 2, (205, 208, 208): 2}
SHEATH_PALETTE = {(30, 30, 30): 16, (110, 110, 110): 2, (40, 40, 170): 1, (40, 180, 200): 1, (70, 125, 40): 1}


@dataclass(frozen=True, eq=False)
class Material:
    """The shading parameters of a surface."""

    colour: np.ndarray
    gloss: float = 0.1  # specular strength
    stain_sigma: float = 0.1  # standard deviation of the stain texture, relative to `colour`
    transparency: float = 0.0  # fraction of the background that is transmitted at normal incidence


def sample_material(
    rng: np.random.Generator, palette: Palette, max_gloss: float = 0.2, max_stain_sigma: float = 0.16
) -> Material:
    """Return an opaque material with a random colour from `palette`, plus brightness and hue jitter."""
    colour = np.array(choose_weighted(rng, palette)) * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.025, 3))
    gloss = max_gloss * rng.uniform(0.3, 1)
    stain_sigma = max_stain_sigma * rng.uniform(0.2, 1)
    return Material(colour.clip(0, 250), gloss, stain_sigma)


def sample_steel(rng: np.random.Generator) -> Material:
    """Return a random galvanised or rusted steel material."""
    return sample_material(rng, STEEL_PALETTE, max_gloss=0.25, max_stain_sigma=0.2)


def sample_porcelain(rng: np.random.Generator) -> Material:
    """Return a random glazed porcelain material."""
    return sample_material(rng, GLAZE_PALETTE, max_gloss=1.0, max_stain_sigma=0.08)


def sample_rubber(rng: np.random.Generator) -> Material:
    """Return a random silicone rubber material, as used on composite insulators."""
    return sample_material(rng, RUBBER_PALETTE, max_gloss=0.25, max_stain_sigma=0.08)


def sample_glass(rng: np.random.Generator) -> Material:
    """Return a random, partly transparent glass material."""
    colour = sample_material(rng, GLASS_PALETTE).colour
    return Material(
        colour, gloss=1.0, stain_sigma=rng.uniform(0.08, 0.2), transparency=rng.uniform(0.1, 0.35)
    )
