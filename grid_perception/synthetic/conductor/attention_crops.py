"""Training crops for the attention network, which locates conductors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from grid_perception.synthetic.conductor.conductor import Conductor
from grid_perception.synthetic.conductor.crop_generator import CropGenerator, SamplePool, get_image_size
from grid_perception.synthetic.conductor.photos import TrainingPhoto
from grid_perception.synthetic.conductor.sprites import (
    Sprite,
    SpriteTransform,
    paste_sprite,
    render_conductor_sprite,
)
from grid_perception.synthetic.rendering.sampling import sample_log_uniform


class AttentionCropGenerator(CropGenerator):
    """Generates attention network inputs: conductors at a quarter of their full-resolution size."""

    CROP_SIZE_PX = 160

    def __init__(self, photos: Sequence[TrainingPhoto], rng: np.random.Generator) -> None:
        super().__init__([photo for photo in photos if photo.wire_points is None], rng)
        annotated_photos = [photo for photo in photos if photo.wire_points is not None]
        self.wire_photos = [
            photo.resize_by_factor(factor) for photo in annotated_photos for factor in (1, 0.55, 0.35)
        ]
        self._conductor_pool = SamplePool(self._render_conductor, rng, mean_use_count=60)

    def generate_crop(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """Generate a square crop with real and synthetic wires.

        Returns:
            The BGR image, its wire points in the format of ``TrainingPhoto.wire_points``, and whether
            those points cover every wire in the image.
        """
        rng = self.rng
        size_wh = self.CROP_SIZE_PX, self.CROP_SIZE_PX
        selector = rng.random()
        is_fully_labelled = selector < 0.35
        if selector < 0.22 and self.wire_photos:
            photo = self.wire_photos[rng.integers(len(self.wire_photos))]
            assert photo.wire_points is not None
            anchor_xy = rng.uniform(0.3, 0.7, 2) * get_image_size(photo.pixels)
            transform = self._sample_transform(size_wh, rng.uniform(0.8, 1.3), margin=0.5)
            pixels = photo.extract_crop(transform, anchor_xy, size_wh)
            wire_points = [_transform_wire_points(photo.wire_points - (*anchor_xy, 0, 0), transform)]
        else:
            pixels = self._sample_background(size_wh, rng.uniform(0.5, 1.2))
            wire_points = [np.empty((0, 4))]
            if is_fully_labelled:  # the blur removes any unlabelled wires from the photo
                pixels = cv2.blur(pixels, (25, 25))
        lattice_probability = 0.25 if is_fully_labelled else 0.05
        for _ in range(2 if is_fully_labelled else 1):
            self._add_clutter(pixels, 0.25, lattice_probability, scale=rng.uniform(0.55, 1.2))
        transform = self._sample_transform(size_wh)
        conductor_count = rng.choice((0, 1, 1) if is_fully_labelled else (0, 1, 1, 1, 2, 2, 3))
        for _ in range(conductor_count):
            sprite = self._conductor_pool.get_sample()
            parallel_heading_rad = transform.heading_rad + rng.normal(0, 0.05)
            transform = self._sample_transform(size_wh, rng.uniform(0.85, 1.15), margin=0.1)
            if rng.random() < 0.5:
                transform = replace(transform, heading_rad=parallel_heading_rad)
            paste_sprite(pixels, sprite, transform, self._sample_colour_gain())
            wire_points.append(_transform_wire_points(_compute_wire_points(sprite), transform))
        return self._apply_camera_effects(pixels, severity=0.25), np.vstack(wire_points), is_fully_labelled

    def _render_conductor(self) -> Sprite:
        rng = self.rng
        max_width_px = 44 if rng.random() < 0.5 else 11
        width_px = sample_log_uniform(rng, 0.7, max_width_px)
        scale = int(np.clip(np.ceil(4 / width_px), 1, 4))
        size_wh = 384 * scale, int(np.clip(width_px * 16, 48, 160)) * scale
        conductor = Conductor.sample_random(rng)
        sprite = render_conductor_sprite(
            conductor, rng, width_px * scale, size_wh, defect=rng.random() < 0.5, hardware_probability=0.15
        )
        bgra = cv2.resize(sprite.bgra, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        if rng.random() < 0.35:  # models defocus, and strands that are too fine to resolve
            bgra = cv2.GaussianBlur(bgra, (0, 0), width_px * rng.uniform(0.04, 0.15))
        return Sprite(bgra, width_px, sprite.axis / scale)


def _compute_wire_points(sprite: Sprite) -> np.ndarray:
    x = np.arange(sprite.axis[0, 0], sprite.axis[-1, 0], 3)
    y = np.interp(x, *sprite.axis.T)
    return np.column_stack([x, y, np.arctan(np.gradient(y, x)), np.full_like(x, sprite.width_px)])


def _transform_wire_points(wire_points: np.ndarray, transform: SpriteTransform) -> np.ndarray:
    positions = transform.transform_points(wire_points[:, :2])
    headings = (-wire_points[:, 2] if transform.is_mirrored else wire_points[:, 2]) + transform.heading_rad
    return np.column_stack([positions, headings, wire_points[:, 3] * transform.scale])
