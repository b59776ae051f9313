"""Geometry variants of each part. One variant of each part is held out of training, for evaluation."""

from __future__ import annotations

import numpy as np

from grid_perception.synthetic.rendering.sampling import choose_weighted

# Sampling weights, by part and style.
TRAINING_STYLES = {
    "fuse": {"ribbed": 4, "barrel": 2, "deep_shed": 2, "polymer": 3},
    "seal": {"mound": 3, "slab": 2, "framed": 2, "lumps": 2},
    "opening": {"round": 4, "slot": 3, "square": 2, "ragged": 1},
    "disc": {"standard": 4, "double_shed": 1, "flat": 1},
    "damper": {"cylinder": 4, "fork": 3, "hook": 2, "bell": 1},
}
HELD_OUT_STYLES = {
    "fuse": "alternating",
    "seal": "terraced",
    "opening": "oval",
    "disc": "fog",
    "damper": "dog_bone",
}


def choose_style(rng: np.random.Generator, part: str, held_out: bool) -> str:
    """Return the held-out style of `part` if `held_out` is true, and otherwise a random training style."""
    return HELD_OUT_STYLES[part] if held_out else choose_weighted(rng, TRAINING_STYLES[part])
