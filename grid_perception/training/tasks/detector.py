"""Trains a detector on labelled datasets, and writes it as a bundle."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import fit_size
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inference.detector import COARSEST_STRIDE
from grid_perception.inference.manifest import Manifest, NetworkSpec
from grid_perception.inference.preprocessing import preprocess_batch
from grid_perception.inspectors.base import Inspector
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.crops import CropSampler
from grid_perception.training.data.dataset import LabelledDataset, stack_label_boxes
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.data.mosaic import build_mosaics
from grid_perception.training.evaluation.defect_metrics import group_defect_classes, select_defect_threshold
from grid_perception.training.evaluation.metrics import (
    MIN_EVALUATION_SCORE,
    ClassResult,
    evaluate_detections,
    select_threshold,
)
from grid_perception.training.export.exporter import export_network
from grid_perception.training.loop import BatchFactory, Budget, train_model
from grid_perception.training.networks.aligned_loss import compute_aligned_loss
from grid_perception.training.networks.anchor_free import AnchorFreeDetector
from grid_perception.training.networks.architecture import ModelArguments, PaperDetector
from grid_perception.training.networks.backbone import Backbone
from grid_perception.training.recipe import Recipe
from grid_perception.training.tasks.distillation import DistillationLoss, JointTraining
from grid_perception.training.tasks.fine_tuning import BaseBundle

_CALIBRATION_PIXELS = 96 * 256**2
_MAX_CALIBRATION_BATCHES = 24
_MAX_HOLDOUT_PHOTOS = 400  # per dataset, for threshold selection

_HoldoutDetections = list[tuple[LabelledDataset, list[Detections]]]


@dataclass(frozen=True)
class TrainingPlan:
    """Holds the resolved inputs of a training run: recipe, classes, datasets and optional base bundle."""

    task: str
    recipe: Recipe
    classes: list[str]  # the trained classes, excluding inherited ones
    datasets: list[LabelledDataset]
    base_bundle: BaseBundle | None = None

    def create_close_up_plan(self) -> TrainingPlan | None:
        """Return the classes and recipe of the base bundle's close-up network, if that is trained too."""
        if not (self.base_bundle and self.base_bundle.trains_close_up):
            return None
        recipe = self.base_bundle.create_close_up_recipe(self.recipe)
        return replace(self, recipe=recipe, classes=self.base_bundle.list_close_up_classes())

    def create_sampler(self) -> CropSampler:
        """Create a crop sampler over the datasets, excluding their holdout splits."""
        pass_pixels = self.recipe.batch_pixels // self.recipe.compute_accumulation_count()
        settings = replace(self.recipe, batch_pixels=pass_pixels)
        return CropSampler(self._select_training_splits(), self.classes, settings)

    def create_batch_factory(self, sampler: CropSampler | None = None) -> BatchFactory[GroundTruth]:
        """Return a function that samples a batch and applies the recipe's mosaic and preprocessing."""
        sampler = sampler or self.create_sampler()

        def make_batch(rng: Generator) -> tuple[Pixels, GroundTruth]:
            pixels, crops = sampler.sample_batch(rng)
            if self.recipe.mosaic:
                crops = build_mosaics(crops, rng)
                pixels = np.stack([crop.pixels for crop in crops])
            return preprocess_batch(pixels, self.recipe.preprocessing), GroundTruth.from_crops(crops)

        return make_batch

    def build_model(self, pretrained: bool = True) -> nn.Module:
        """Build the network with a fixed seed. `pretrained` loads ImageNet weights, except in fine-tuning.

        If the close-up network is trained too, the result is a ModuleList of the detector and that network.
        """
        torch.manual_seed(0)
        recipe = self.recipe
        if self.base_bundle:
            detector = self.base_bundle.restore_model(self.classes)
            if self.base_bundle.trains_close_up:
                return nn.ModuleList([detector, self.base_bundle.restore_close_up_model()])
            return detector
        if recipe.architecture is None:
            backbone = Backbone(4 * 2 ** len(recipe.neck_widths), pretrained)
            return AnchorFreeDetector(len(self.classes), recipe.neck_widths, backbone)
        arguments = ModelArguments(
            class_count=len(self.classes),
            side=max(self.compute_input_hwc()[:2]),
            sizes_wh=self._compute_box_sizes(),
            width=recipe.width,
            pretrained=pretrained and recipe.width == 1,
        )
        return recipe.architecture.build_model(arguments)

    def compute_input_hwc(self) -> tuple[int, int, int]:
        """Return the typical input shape: that of a sliding window, a square, or a 16:9 video frame."""
        recipe = self.recipe
        if self.base_bundle and recipe.long_side == self.base_bundle.bundle.manifest.long_side:
            return self.base_bundle.bundle.get_network_spec("detector").input_hwc
        if recipe.window:
            return recipe.window, recipe.window, 3
        if recipe.square and recipe.long_side:
            return recipe.long_side, recipe.long_side, 3
        width, height = fit_size((1920, 1080), recipe.long_side or 640, COARSEST_STRIDE)
        return height, width, 3

    def _select_training_splits(self) -> list[LabelledDataset]:
        splits = [dataset.split_holdout()[0] for dataset in self.datasets]
        if not self.recipe.square:
            return splits
        side = 2 * self.compute_input_hwc()[0]  # twice the input side preserves detail for zoom augmentation
        return [
            replace(split, photos=[photo.rescale_labels((side, side)) for photo in split.photos])
            for split in splits
        ]

    def _compute_box_sizes(self) -> Floats:
        """Return the (N, 2) width and height of the training boxes, in input pixels."""
        sizes_wh = []
        for split in self._select_training_splits():
            for photo in split.photos:
                xyxy = stack_label_boxes(photo.select_trainable_labels(self.classes))
                sizes_wh.append(boxes.compute_sizes_wh(xyxy) * self.recipe.compute_base_scale(photo))
        return np.concatenate(sizes_wh)


def train_detector(plan: TrainingPlan, budget: Budget, checkpoint: Path, device: str = "auto") -> nn.Module:
    """Train the network of `plan`, and return its averaged weights. See `train_model` for the arguments."""
    sampler = plan.create_sampler()
    if plan.recipe.hard_example_mining and plan.base_bundle and plan.base_bundle.has_any_class(plan.classes):
        sampler.mine_hard_examples(plan.base_bundle.load_detector().detect_frame)
    model = plan.build_model()
    make_batch: BatchFactory[Any] = plan.create_batch_factory(sampler)
    compute_loss: Callable[[Any, Tensor, Any], Tensor] = compute_detector_loss
    if close_up_plan := plan.create_close_up_plan():
        joint_training = JointTraining(model, make_batch, close_up_plan.create_batch_factory())
        make_batch, compute_loss = joint_training.make_batch, joint_training.compute_loss
    elif plan.base_bundle and plan.base_bundle.has_reviews:
        compute_loss = DistillationLoss(model)
    return train_model(
        model,
        make_batch,
        compute_loss,
        budget,
        checkpoint,
        plan.recipe.learning_rate,
        device,
        plan.recipe.schedule,
        plan.recipe.compute_accumulation_count(),
    )


def compute_detector_loss(model: nn.Module, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
    """Return the loss of a PaperDetector, or the task-aligned loss of an AnchorFreeDetector."""
    if isinstance(model, PaperDetector):
        return model.compute_loss(pixels, ground_truth.to(pixels.device))
    assert isinstance(model, AnchorFreeDetector)
    return compute_aligned_loss(*model.predict_logits(pixels), ground_truth.to(pixels.device))


def write_bundle(plan: TrainingPlan, model: nn.Module, output_directory: Path) -> Bundle:
    """Export `model` to `output_directory`, with score thresholds selected on the holdout splits."""
    recipe = plan.recipe
    detector, *close_up_models = model.children() if isinstance(model, nn.ModuleList) else [model]
    manifest = Manifest(
        task=plan.task,
        classes=plan.classes,
        thresholds=dict.fromkeys(plan.classes, MIN_EVALUATION_SCORE),
        long_side=recipe.long_side,
        max_iou=recipe.max_iou,
        exclusive_classes=recipe.exclusive_classes,
        networks={"detector": _export_detector(plan, detector, output_directory)},
        recipe=recipe.name,
        training_data=[dataset.name for dataset in plan.datasets],
        square=recipe.square,
        window=recipe.window,
        preprocessing=recipe.preprocessing,
        suppression=recipe.suppression,
        # A paper's method runs as published, except that switch alarms require the angle regressor.
        detector_only=recipe.architecture is not None and plan.task != "switch",
    )
    holdouts = _inspect_holdout_splits(plan, Inspector(Bundle(output_directory, manifest), "onnxruntime"))
    results = {
        holdout.name: evaluate_detections(
            holdout.photos, detections, [name for name in plan.classes if name in holdout.classes]
        )
        for holdout, detections in holdouts
    }
    thresholds = _select_thresholds(plan, results) | _select_defect_thresholds(plan, holdouts)
    manifest = manifest.model_copy(update={"thresholds": thresholds, "figures": _summarise_ap50(results)})
    if not manifest.detector_only:
        manifest = _copy_auxiliary_networks(plan, manifest, output_directory)
    if close_up_plan := plan.create_close_up_plan():
        close_up_spec = _export_close_up(close_up_plan, close_up_models[0], output_directory)
        manifest = manifest.model_copy(update={"networks": manifest.networks | {"close_up": close_up_spec}})
    if plan.base_bundle:
        manifest = plan.base_bundle.merge_base_networks(manifest, output_directory)
    bundle = Bundle(output_directory, manifest)
    bundle.save_manifest()
    return bundle


def _generate_calibration_batches(plan: TrainingPlan) -> Iterator[Pixels]:
    """Yield small batches, because the quantiser may keep the outputs of all layers in memory."""
    crop_sides = tuple(side if plan.recipe.square else min(side, 512) for side in plan.recipe.crop_sides)
    batch_pixels = _CALIBRATION_PIXELS // _MAX_CALIBRATION_BATCHES
    recipe = replace(plan.recipe, crop_sides=crop_sides, batch_pixels=batch_pixels)
    make_batch = replace(plan, recipe=recipe).create_batch_factory()
    rng = np.random.default_rng(0)
    pixel_count = 0
    for _ in range(_MAX_CALIBRATION_BATCHES):
        batch = make_batch(rng)[0][:4]
        yield batch
        pixel_count += batch[..., 0].size
        if pixel_count >= _CALIBRATION_PIXELS:
            return


def _export_detector(plan: TrainingPlan, model: nn.Module, output_directory: Path) -> NetworkSpec:
    return export_network(
        model,
        "detector",
        output_directory,
        _generate_calibration_batches(plan),
        plan.compute_input_hwc(),
        max_batch=plan.base_bundle.bundle.get_network_spec("detector").max_batch if plan.base_bundle else 1,
        has_dynamic_size=not plan.recipe.square,
        is_ranked=isinstance(model, PaperDetector) and model.is_ranked,
    )


def _export_close_up(plan: TrainingPlan, model: nn.Module, output_directory: Path) -> NetworkSpec:
    assert plan.base_bundle is not None
    input_hwc = plan.base_bundle.bundle.get_network_spec("close_up").input_hwc
    return export_network(model, "close_up", output_directory, _generate_calibration_batches(plan), input_hwc)


def _inspect_holdout_splits(plan: TrainingPlan, inspector: Inspector) -> _HoldoutDetections:
    """Return each dataset's holdout split, with the detections of each of its photos."""
    holdouts = []
    for dataset in plan.datasets:
        _, holdout = dataset.split_holdout()
        photos = holdout.photos[:: math.ceil(len(holdout.photos) / _MAX_HOLDOUT_PHOTOS)]
        detections = [inspector.inspect(read_photo(photo.path)) for photo in photos]
        holdouts.append((replace(holdout, photos=photos), detections))
    return holdouts


def _select_defect_thresholds(plan: TrainingPlan, holdouts: _HoldoutDetections) -> dict[str, float]:
    """Return one threshold for the defect classes of each alarm kind, from the datasets that label them."""
    thresholds = {}
    for class_names in group_defect_classes(plan.classes).values():
        labelled = [entry for entry in holdouts if set(class_names) <= set(entry[0].classes)]
        photos = [photo for holdout, _ in labelled for photo in holdout.photos]
        detections = [each for _, detections_by_photo in labelled for each in detections_by_photo]
        threshold = select_defect_threshold(photos, detections, class_names)
        if threshold is not None:
            thresholds.update(dict.fromkeys(class_names, threshold))
    return thresholds


def _select_thresholds(plan: TrainingPlan, results: dict[str, dict[str, ClassResult]]) -> dict[str, float]:
    previous_thresholds = plan.base_bundle.bundle.manifest.thresholds if plan.base_bundle else {}
    thresholds = {}
    for name in plan.classes:
        class_results = [by_class[name] for by_class in results.values() if name in by_class]
        thresholds[name] = select_threshold(class_results, previous_thresholds.get(name))
    return thresholds


def _summarise_ap50(results: dict[str, dict[str, ClassResult]]) -> dict[str, float]:
    """Return the manifest's `figures`. The wording of the keys is part of the stored format."""
    return {
        f"AP50 of {class_name} on the kept-back part of {dataset_name}": round(result.ap50, 3)
        for dataset_name, results_by_class in results.items()
        for class_name, result in results_by_class.items()
        if result.instance_count
    }


def _copy_auxiliary_networks(plan: TrainingPlan, manifest: Manifest, output_directory: Path) -> Manifest:
    """Copy the other networks (such as the angle regressor) from the base or shipped bundle of the task."""
    if plan.base_bundle:
        source = plan.base_bundle.bundle
    elif (SHIPPED_MODELS_DIRECTORY / plan.task).exists():
        source = Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / plan.task)
    else:
        return manifest
    auxiliary_networks = {
        name: source.copy_network(name, output_directory, name)
        for name in source.manifest.networks
        if name not in ("detector", "close_up")
    }
    return manifest.model_copy(
        update={"networks": auxiliary_networks | manifest.networks, "reading": source.manifest.reading}
    )
