"""BGR colours of electrical equipment, and palettes that map colour names to sampling weights."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from grid_perception.synthetic.rendering.sampling import choose_weighted

COLOURS = {
    "black": (22, 21, 21),
    "charcoal": (52, 50, 48),
    "grey": (128, 128, 125),
    "silver": (182, 178, 176),
    "light grey": (190, 196, 194),
    "cream": (180, 208, 218),
    "white": (232, 232, 230),
    "yellow": (30, 195, 230),
    "orange": (20, 115, 215),
    "red": (30, 30, 185),
    "green": (75, 135, 20),
    "blue": (165, 90, 25),
    "pale blue": (205, 185, 150),
    "pale green": (160, 185, 150),
    "brass": (80, 150, 180),
}

CABINET_PALETTE = {
    "light grey": 8,
    "grey": 3,
    "cream": 3,
    "white": 3,
    "orange": 1,
    "charcoal": 1,
    "pale blue": 1,
    "pale green": 1,
    "blue": 1,
    "yellow": 1,
}
PLATE_PALETTE = {"silver": 6, "white": 4, "cream": 3, "grey": 3, "yellow": 2, "black": 3, "pale blue": 1}
FRAME_PALETTE = {"black": 6, "light grey": 3, "cream": 2, "grey": 2, "silver": 1}
HANDLE_PALETTE = {"black": 14, "charcoal": 5, "red": 3, "grey": 2, "light grey": 1, "blue": 1}
SIGNAL_PALETTE = {"red": 5, "green": 5, "yellow": 2, "white": 1, "blue": 1, "black": 3, "orange": 1}
METAL_PALETTE = {"silver": 6, "grey": 2, "brass": 1, "black": 3}
LABEL_PALETTE = {"white": 7, "silver": 2, "yellow": 2, "black": 1, "red": 1, "blue": 1}


def sample_colour(rng: np.random.Generator, palette: str | Mapping[str, float]) -> np.ndarray:
    """Return a BGR colour (floats from 0 to 250) with random brightness and tint jitter.

    Args:
        rng: The random number generator.
        palette: A key of ``COLOURS``, or a mapping from such keys to sampling weights.
    """
    colour_name = palette if isinstance(palette, str) else choose_weighted(rng, palette)
    tint = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.025, 3))
    return np.asarray((np.array(COLOURS[colour_name]) * tint).clip(0, 250))


def sample_text_colour(rng: np.random.Generator, background_colour: np.ndarray) -> np.ndarray:
    """Return a BGR colour that contrasts with ``background_colour``."""
    if background_colour.mean() < 95:
        return sample_colour(rng, "white")
    return sample_colour(rng, {"black": 6, "charcoal": 4, "red": 1})
