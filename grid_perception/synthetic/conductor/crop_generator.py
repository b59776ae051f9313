"""The base class for generating training crops from real photos and pools of sprites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from grid_perception.synthetic.conductor.clutter import render_lattice_sprite, render_twig_sprite
from grid_perception.synthetic.conductor.photos import TrainingPhoto
from grid_perception.synthetic.conductor.sprites import SpriteTransform, paste_sprite
from grid_perception.synthetic.rendering.camera_effects import CameraEffects

Item = TypeVar("Item")


class SamplePool(Generic[Item]):
    """A cache of samples that are expensive to generate, with random replacement.

    Args:
        factory: The function that generates a sample.
        rng: The random number generator for slot selection and replacement.
        mean_use_count: The mean number of times that a sample is returned before it is replaced.
        size: The number of slots, which are filled lazily.
    """

    def __init__(
        self, factory: Callable[[], Item], rng: np.random.Generator, mean_use_count: int, size: int = 300
    ) -> None:
        self._factory = factory
        self._rng = rng
        self._mean_use_count = mean_use_count
        self._items: list[Item | None] = [None] * size

    def get_sample(self) -> Item:
        """Return the sample in a random slot, regenerated with probability 1 / ``mean_use_count``."""
        index = self._rng.integers(len(self._items))
        item = self._items[index]
        if item is None or self._rng.random() * self._mean_use_count < 1:
            item = self._factory()
            self._items[index] = item
        return item


class CropGenerator:
    """Background sampling and augmentation shared by the attention and detector crop generators."""

    def __init__(self, photos: Sequence[TrainingPhoto], rng: np.random.Generator) -> None:
        self.rng = rng
        self.photos = photos
        self.wire_photos = [
            photo for photo in photos if photo.wire_points is not None and len(photo.wire_points)
        ]
        self._twig_pool = SamplePool(lambda: render_twig_sprite(rng, 288), rng, mean_use_count=40, size=100)
        self._lattice_pool = SamplePool(
            lambda: render_lattice_sprite(rng, 288), rng, mean_use_count=40, size=50
        )

    def reseed_from(self, source_rng: np.random.Generator) -> None:
        """Reseed ``rng`` in place from ``source_rng``, so that each loader process gets distinct crops."""
        self.rng.bit_generator.state = np.random.PCG64(source_rng.integers(2**63)).state

    def _sample_transform(
        self, size_wh: tuple[int, int], scale: float = 1.0, margin: float = 0.0
    ) -> SpriteTransform:
        """Return a random transform centred at least ``margin`` of ``size_wh`` from each border."""
        x, y = self.rng.uniform(margin, 1 - margin, 2) * size_wh
        return SpriteTransform((x, y), self.rng.uniform(0, 2 * np.pi), scale, self.rng.random() < 0.5)

    def _sample_background(self, size_wh: tuple[int, int], scale: float) -> np.ndarray:
        photo = self.photos[int(self.rng.integers(len(self.photos)))]
        anchor_xy = self.rng.uniform(0.12, 0.88, 2) * get_image_size(photo.pixels)
        return photo.extract_crop(self._sample_transform(size_wh, scale, margin=0.5), anchor_xy, size_wh)

    def _add_clutter(
        self, pixels: np.ndarray, twig_probability: float, lattice_probability: float, scale: float
    ) -> None:
        for pool, probability in (
            (self._twig_pool, twig_probability),
            (self._lattice_pool, lattice_probability),
        ):
            if self.rng.random() < probability:
                sprite = pool.get_sample()
                transform = self._sample_transform(get_image_size(pixels), scale, margin=0.3)
                paste_sprite(pixels, sprite, transform, self._sample_colour_gain())

    def _sample_colour_gain(self) -> np.ndarray:
        return self.rng.uniform(0.75, 1.25) * self.rng.normal(1, 0.025, 3)

    def _apply_camera_effects(self, pixels: np.ndarray, severity: float) -> np.ndarray:
        effects = CameraEffects.sample_random(self.rng, severity)
        gain_bgr = np.array(effects.gain_bgr) / np.mean(effects.gain_bgr) * self.rng.uniform(0.7, 1.25)
        effects = replace(effects, gain_bgr=tuple(gain_bgr))
        if effects.jpeg_quality is not None:
            effects = replace(effects, jpeg_quality=max(effects.jpeg_quality, 65))
        return effects.apply_to_image(pixels, self.rng)


def get_image_size(pixels: np.ndarray) -> tuple[int, int]:
    """Return the width and height of the image ``pixels``."""
    return pixels.shape[1], pixels.shape[0]
