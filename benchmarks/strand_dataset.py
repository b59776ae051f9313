"""A synthetic dataset for the paper on strand defects, whose own dataset is private."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import cv2
import numpy as np

from grid_perception.core.cache import get_cache_directory
from grid_perception.core.taxonomy import STRAND_CLASSES
from grid_perception.synthetic.coco_writer import Label, write_coco_dataset
from grid_perception.synthetic.conductor.conductor import Conductor
from grid_perception.synthetic.conductor.sprites import (
    SpriteTransform,
    compute_sprite_labels,
    paste_sprite,
    render_conductor_sprite,
)
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.camera_effects import CameraEffects

_IMAGE_SIZE_WH = (256, 256)
_SPRITE_SIZE_WH = (448, 160)
_DEFECT_PROBABILITY = 0.8


def render_strand_dataset(data_directory: Path, image_count: int) -> Path:
    """Render `image_count` images, split 9:1, unless they are cached, and return the dataset's directory.

    The backgrounds come from the training split of the `wires` dataset in `data_directory`.
    """
    directory = get_cache_directory("methods") / f"strands-{image_count}"
    for seed, (split, fraction) in enumerate({"train": 0.9, "val": 0.1}.items()):
        if not (directory / f"{split}.json").exists():
            backgrounds = BackgroundSampler(
                [data_directory / "wires" / "train.json"], held_out=split == "val"
            )
            samples = generate_conductor_images(seed, round(fraction * image_count), backgrounds)
            write_coco_dataset(directory, split, STRAND_CLASSES, samples)
    return directory


def generate_conductor_images(
    seed: int, count: int, backgrounds: BackgroundSampler
) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """Yield `count` labelled images, each of one conductor in front of a blurred, hazy background."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        has_defect = rng.random() < _DEFECT_PROBABILITY
        width_px = rng.uniform(12, 18)
        sprite = render_conductor_sprite(
            Conductor.sample_random(rng), rng, width_px, _SPRITE_SIZE_WH, has_defect
        )
        x, y = rng.uniform(0.35, 0.65, 2) * _IMAGE_SIZE_WH
        # Near-horizontal conductors have tight boxes, which stay valid under rotation augmentation.
        transform = SpriteTransform((x, y), rng.normal(0, 0.12))
        pixels = cv2.GaussianBlur(backgrounds.sample_image(rng, _IMAGE_SIZE_WH), (0, 0), rng.uniform(2, 4))
        pixels = cv2.convertScaleAbs(pixels, None, 0.6, 60)
        paste_sprite(pixels, sprite, transform)
        yield (
            CameraEffects().apply_to_image(pixels, rng),
            compute_sprite_labels(sprite, transform, _IMAGE_SIZE_WH),
        )
