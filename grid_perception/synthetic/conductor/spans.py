"""Full-size images of the conductors of a span over a background, with defect labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.conductor.conductor import Conductor
from grid_perception.synthetic.conductor.sprites import (
    SpriteTransform,
    compute_sprite_labels,
    paste_sprite,
    render_conductor_sprite,
)
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.sampling import sample_log_uniform

IMAGE_SIZE_WH = (1024, 768)


def generate_labelled_images(
    seed: int, count: int, backgrounds: BackgroundSampler, held_out: bool = False
) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """Yield ``count`` BGR uint8 images of one to three conductors, each image with its defect labels.

    A conductor is 3 to 150 px wide, and has a defect with a probability of 0.6. Each image is seeded by
    ``seed`` and its index. ``held_out`` selects the strand counts that training excludes.
    """
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        pixels = backgrounds.sample_image(rng, IMAGE_SIZE_WH)
        width_px = sample_log_uniform(rng, 3, 150)
        conductor_count = 1 if width_px > 25 else int(rng.integers(1, 4))
        labels = draw_span(
            pixels, rng, [width_px] * conductor_count, defect_probability=0.6, held_out=held_out
        )
        yield CameraEffects.sample_random(rng, severity=0.6).apply_to_image(pixels, rng), labels


def draw_span(
    pixels: np.ndarray,
    rng: np.random.Generator,
    widths_px: Sequence[float],
    defect_probability: float,
    held_out: bool,
) -> list[Label]:
    """Draw nearly parallel conductors across an image, and return the labels of their defects.

    Args:
        pixels: The BGR uint8 image, which is modified in place.
        rng: The random number generator.
        widths_px: The diameter of each conductor in pixels.
        defect_probability: The probability that a conductor has one defect.
        held_out: Whether to use the strand counts that training excludes.
    """
    size_wh = pixels.shape[1], pixels.shape[0]
    heading_rad = rng.uniform(0, np.pi)
    tangent = np.array([np.cos(heading_rad), np.sin(heading_rad)])
    normal = np.array([-np.sin(heading_rad), np.cos(heading_rad)])
    labels = []
    for index, width_px in enumerate(widths_px):
        offset = normal * ((index + 0.5) / len(widths_px) - 0.5) * 0.8 + tangent * rng.uniform(-0.2, 0.2)
        centre = np.array(size_wh) / 2 + offset * min(size_wh)
        length_px = 2 * np.hypot(*np.maximum(centre, size_wh - centre))
        sprite_size_wh = int(length_px), int(min(24 * width_px, min(size_wh)))
        conductor = Conductor.sample_random(rng, held_out)
        has_defect = rng.random() < defect_probability
        sprite = render_conductor_sprite(
            conductor, rng, width_px, sprite_size_wh, has_defect, hardware_probability=0.25
        )
        sprite = replace(sprite, bgra=cv2.GaussianBlur(sprite.bgra, (0, 0), rng.uniform(0.4, 0.8)))
        transform = SpriteTransform(tuple(centre), heading_rad + rng.normal(0, 0.02))
        paste_sprite(pixels, sprite, transform)
        labels += compute_sprite_labels(sprite, transform, size_wh)
    return labels
