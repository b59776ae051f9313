"""A synthetic dataset for the paper on switches, whose own dataset is private."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import numpy as np

from grid_perception.core.cache import get_cache_directory
from grid_perception.core.taxonomy import SWITCH_STATE_CLASSES
from grid_perception.inspectors.switch.inspector import classify_angles
from grid_perception.synthetic.coco_writer import Label, write_coco_dataset
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.switch import generate_labelled_images

PAPER_CLASSES = SWITCH_STATE_CLASSES[:2]  # horizontal and vertical
_PANEL_SIZE_WH = (960, 540)
_MAX_CROPS_PER_PANEL = 3


def render_switch_dataset(panel_count: int) -> Path:
    """Render crops of `panel_count` panels, split 9:1, unless they are cached, and return their directory."""
    directory = get_cache_directory("methods") / f"switches-{panel_count}"
    for seed, (split, fraction) in enumerate({"train": 0.9, "val": 0.1}.items()):
        if not (directory / f"{split}.json").exists():
            samples = generate_switch_crops(seed, round(fraction * panel_count))
            write_coco_dataset(directory, split, PAPER_CLASSES, samples)
    return directory


def generate_switch_crops(seed: int, panel_count: int) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """Yield labelled square crops around the horizontal and vertical switches of rendered panels."""
    rng = np.random.default_rng(seed)
    width, height = _PANEL_SIZE_WH
    for pixels, switches in generate_labelled_images(
        seed, panel_count, BackgroundSampler(), size_wh=_PANEL_SIZE_WH
    ):
        labels = [label for switch in switches for label in to_state_labels(switch)]
        targets = [label for label in labels if not label.ignore]
        for target in targets[:_MAX_CROPS_PER_PANEL]:
            min_xy, max_xy = np.reshape(target.xyxy, (2, 2))
            side = min(height, round(rng.uniform(2, 4) * max(max_xy - min_xy)))
            origin = (min_xy + max_xy) / 2 - side * rng.uniform(0.3, 0.7, 2)
            x, y = np.clip(origin, 0, (width - side, height - side)).astype(int)
            yield pixels[y : y + side, x : x + side], list(crop_labels(labels, x, y, side))


def to_state_labels(switch: Label) -> list[Label]:
    """Return a label with the switch's state, or an ignore region for each class if it has neither state."""
    (state_index,) = classify_angles(np.array([switch.attributes["plate_angle_deg"]]))
    if state_index < len(PAPER_CLASSES) and not switch.ignore and not switch.attributes["hidden"]:
        return [Label(PAPER_CLASSES[state_index], switch.xyxy)]
    return [Label(class_name, switch.xyxy, ignore=True) for class_name in PAPER_CLASSES]


def crop_labels(labels: list[Label], x: int, y: int, side: int) -> Iterator[Label]:
    """Yield `labels` clipped to the square crop whose top left corner is (`x`, `y`).

    As in the paper, an object is ignored unless more than half of its box is inside the crop.
    """
    for label in labels:
        corners = np.reshape(label.xyxy, (2, 2)) - (x, y)
        clipped_corners = corners.clip(0, side)
        visible_fraction = np.diff(clipped_corners, axis=0).prod() / np.diff(corners, axis=0).prod()
        if visible_fraction > 0:
            yield Label(
                label.class_name, clipped_corners.ravel().tolist(), label.ignore or visible_fraction <= 0.5
            )
