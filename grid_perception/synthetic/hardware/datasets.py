"""Generators of labelled images, one for each hardware scene of the `render` command."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from grid_perception.core.taxonomy import COMPONENT_CLASSES, INSULATOR_CLASSES, SAFETY_CLASSES
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.hardware.cabinets import sample_cabinet_scene
from grid_perception.synthetic.hardware.close_ups import sample_insulator_string_scene
from grid_perception.synthetic.hardware.poles import sample_fuse_scene, sample_pole_scene
from grid_perception.synthetic.hardware.scene_setup import SceneSetup, render_scene
from grid_perception.synthetic.hardware.towers import (
    sample_span_scene,
    sample_suspension_scene,
    sample_tension_scene,
)
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.sampling import choose_weighted


@dataclass(frozen=True)
class SceneDataset:
    """A weighted mixture of scene samplers, whose images are exhaustively labelled for `class_names`."""

    class_names: tuple[str, ...]
    sampler_weights: Mapping[Callable[[np.random.Generator, bool], SceneSetup], float]

    def generate_labelled_images(
        self, seed: int, count: int, backgrounds: BackgroundSampler, held_out: bool = False
    ) -> Iterator[tuple[np.ndarray, list[Label]]]:
        """Yield `count` BGR images with their labels.

        Args:
            seed: Seeds each image together with its index, so an image does not depend on `count`.
            count: The number of images.
            backgrounds: The source of the background images.
            held_out: Whether to use the held-out part styles, and layouts distinct from the training ones.
        """
        for index in range(count):
            rng = np.random.default_rng([seed, index, held_out])
            sample_scene = choose_weighted(rng, self.sampler_weights)
            pixels, labels = render_scene(sample_scene(rng, held_out), backgrounds, rng)
            yield pixels, [label for label in labels if label.class_name in self.class_names]


# The safety scenes render no heads. Listing the head classes makes red putty a hard negative for helmets.
SCENE_DATASETS = {
    "fuse": SceneDataset(SAFETY_CLASSES, {sample_fuse_scene: 1}),
    "plate": SceneDataset(SAFETY_CLASSES, {sample_cabinet_scene: 1}),
    "component": SceneDataset(
        COMPONENT_CLASSES,
        {sample_suspension_scene: 4, sample_tension_scene: 2.5, sample_pole_scene: 2.5, sample_span_scene: 1},
    ),
    "insulator": SceneDataset(INSULATOR_CLASSES, {sample_insulator_string_scene: 1}),
}
