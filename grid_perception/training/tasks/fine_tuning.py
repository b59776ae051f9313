"""Fine-tunes the detector of an existing bundle.

Training on photos that do not label a class degrades that class. A copy of the detector is therefore
trained on the labelled classes, and the unchanged base detector stays in the bundle for the others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from grid_perception.core.errors import UserError
from grid_perception.inference.backends import open_network
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inference.detector import Detector
from grid_perception.inference.manifest import InheritedDetector, Manifest
from grid_perception.inspectors import TASKS
from grid_perception.training.networks.restored import RestoredDetector
from grid_perception.training.recipe import Recipe
from grid_perception.training.tasks.recipes import get_recipe

_FINE_TUNABLE_RECIPES = ("default", "tiny", "line", "strand", "fine-tuned")
_NEW_CLASS_LEARNING_RATE = 1e-3
_EXISTING_CLASS_LEARNING_RATE = 1e-4  # low, to avoid overfitting a few photos of one site
_NEW_CLASS_INITIAL_SCORE = 0.002
_MIN_MINING_SCORE = 0.15
# Findings are small and the rest of their photos is unreviewed, so larger crops would only cost time.
_REVIEW_CROP_SIDES = (128, 160, 192, 256)
_REVIEW_BATCH_PIXELS = 12 * 160 * 160
_CLOSE_UP_ZOOM = (0.65, 1.7)  # of its long side, which spans its inference passes on photos
# Maps the strand detector's logits (defect present, defect is a loose strand) to one logit per class.
_STRAND_LOGIT_WEIGHTS = ((1.0, -0.1), (1.0, 0.1))


def open_base_bundle(task_or_directory: str) -> Bundle:
    """Open the shipped bundle of a task, or the bundle in a directory, for fine-tuning.

    Raises:
        UserError: There is no such bundle, or it was trained with a paper's recipe.
    """
    if task_or_directory in TASKS:
        bundle = Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task_or_directory)
    else:
        bundle = Bundle.from_directory(Path(task_or_directory))
    if bundle.manifest.recipe not in _FINE_TUNABLE_RECIPES:
        raise UserError(
            f"a {bundle.manifest.recipe} bundle cannot be fine-tuned; retrain it on all the datasets"
        )
    return bundle


@dataclass(frozen=True)
class BaseBundle:
    """Holds the bundle that is fine-tuned, and those of its classes that are inherited without training."""

    bundle: Bundle
    inherited_classes: list[str]
    has_reviews: bool = False  # whether any training data is an export of reviewed alarms
    trains_close_up: bool = False

    @classmethod
    def from_examples(
        cls, bundle: Bundle, classes: list[str], example_classes: set[str], has_reviews: bool
    ) -> BaseBundle:
        """Decide which of `classes` are inherited, given the classes that have labels or hard negatives.

        Reviews also train the close-up network, which may have raised the alarms. The detector then
        leaves the classes that only that network has to it, unless there is nothing else to train.
        """
        close_up = bundle.manifest.close_up
        trained_classes = example_classes.intersection(classes)
        trains_close_up = bool(has_reviews and close_up and trained_classes.intersection(close_up.classes))
        if close_up and trains_close_up:
            trained_classes = trained_classes.difference(close_up.additional_classes) or trained_classes
        inherited_classes = [
            name for name in classes if name in bundle.manifest.classes and name not in trained_classes
        ]
        return cls(bundle, inherited_classes, has_reviews, trains_close_up)

    def create_recipe(self, trained_classes: list[str]) -> Recipe:
        """Return the task's default recipe, with the bundle's inference settings and a fine-tuning rate."""
        manifest = self.bundle.manifest
        has_existing_class = self.has_any_class(trained_classes)
        recipe = get_recipe(manifest.task)
        if self.has_reviews:
            recipe = replace(recipe, crop_sides=_REVIEW_CROP_SIDES, batch_pixels=_REVIEW_BATCH_PIXELS)
        return replace(
            recipe,
            name="fine-tuned",
            long_side=manifest.long_side,
            exclusive_classes=manifest.exclusive_classes,
            max_iou=manifest.max_iou,
            learning_rate=_EXISTING_CLASS_LEARNING_RATE if has_existing_class else _NEW_CLASS_LEARNING_RATE,
        )

    def create_close_up_recipe(self, detector_recipe: Recipe) -> Recipe:
        """Return `detector_recipe` at the scales of the close-up network."""
        assert self.bundle.manifest.close_up is not None
        long_side = self.bundle.manifest.close_up.long_side
        return replace(detector_recipe, long_side=long_side, zoom=_CLOSE_UP_ZOOM, small_object_zoom=1.0)

    def list_close_up_classes(self) -> list[str]:
        """Return the classes of the close-up network, without its discarded channels."""
        assert self.bundle.manifest.close_up is not None
        return [name for name in self.bundle.manifest.close_up.classes if name]

    def restore_close_up_model(self) -> RestoredDetector:
        """Restore the close-up network, with the outputs of `list_close_up_classes`."""
        assert self.bundle.manifest.close_up is not None
        return self._restore_network(
            "close_up", self.bundle.manifest.close_up.classes, self.list_close_up_classes()
        )

    def has_any_class(self, classes: list[str]) -> bool:
        """Return whether the bundle already detects at least one of `classes`."""
        return not set(classes).isdisjoint(self.bundle.manifest.classes)

    def load_detector(self) -> Detector:
        """Load the unmodified detector with a low score threshold, for hard example mining."""
        network = open_network(self.bundle, "detector", "onnxruntime")
        return Detector(network, self.bundle.manifest, _MIN_MINING_SCORE)

    def restore_model(self, trained_classes: list[str]) -> RestoredDetector:
        """Restore the detector that covers most of `trained_classes`, with its outputs remapped to them."""
        classes_by_detector = self.bundle.manifest.get_classes_by_detector()
        detector_name = max(
            classes_by_detector, key=lambda name: len(set(trained_classes) & set(classes_by_detector[name]))
        )
        return self._restore_network(detector_name, classes_by_detector[detector_name], trained_classes)

    def merge_base_networks(self, manifest: Manifest, output_directory: Path) -> Manifest:
        """Add the inherited classes' detectors to `manifest`, and the close-up network if it lacks one."""
        base_manifest = self.bundle.manifest
        inherited: dict[str, InheritedDetector] = {}
        for base_name, classes in base_manifest.get_classes_by_detector().items():
            if set(classes) & set(self.inherited_classes):
                new_name = f"inherited{len(inherited) + 1}"
                inherited[new_name] = InheritedDetector(
                    network=self.bundle.copy_network(base_name, output_directory, new_name),
                    classes=[name if name in self.inherited_classes else None for name in classes],
                    recipe=self._get_recipe_name(base_name),
                )
        inherited_thresholds = {name: base_manifest.thresholds[name] for name in self.inherited_classes}
        networks, close_up = manifest.networks, base_manifest.close_up
        if close_up:
            if "close_up" in networks:
                close_up = close_up.model_copy(update={"classes": self.list_close_up_classes()})
            else:
                networks = networks | {
                    "close_up": self.bundle.copy_network("close_up", output_directory, "close_up")
                }
            additional_classes = [
                name for name in close_up.additional_classes if name in self.inherited_classes
            ]
            close_up = close_up.model_copy(update={"additional_classes": additional_classes})
        return manifest.model_copy(
            update={
                "networks": networks,
                "close_up": close_up,
                "classes": manifest.classes + self.inherited_classes,
                "thresholds": manifest.thresholds | inherited_thresholds,
                "training_data": list(dict.fromkeys(base_manifest.training_data + manifest.training_data)),
                "inherited": inherited,
            }
        )

    def _restore_network(
        self, network_name: str, base_classes: list[str | None], trained_classes: list[str]
    ) -> RestoredDetector:
        model = RestoredDetector(self.bundle.read_file(self.bundle.get_network_spec(network_name).float16))
        class_weights = torch.tensor([[float(new == old) for old in base_classes] for new in trained_classes])
        logit_offsets = math.log(_NEW_CLASS_INITIAL_SCORE) * (1 - class_weights.sum(dim=1))
        if network_name != "close_up" and self._get_recipe_name(network_name) == "strand":
            class_weights @= torch.tensor(_STRAND_LOGIT_WEIGHTS)
        model.remap_classes(class_weights, logit_offsets)
        return model

    def _get_recipe_name(self, detector_name: str) -> str:
        manifest = self.bundle.manifest
        if detector_name in manifest.inherited:
            return manifest.inherited[detector_name].recipe
        return manifest.recipe
