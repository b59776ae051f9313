"""Implements the loss of fine-tuning on partly reviewed photos.

Reviews cover a few boxes of each photo. Without a target for the other cells, a network could meet the
reviews by raising or lowering every score, so those cells are distilled from the base network.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.core.arrays import Pixels
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.loop import BatchFactory, to_input_tensor
from grid_perception.training.networks.aligned_loss import assign_targets, compute_aligned_loss
from grid_perception.training.networks.anchor_free import AnchorFreeDetector

# A confirmed detection matches the base network's own box, so as a label its target score would be near 1,
# far above the threshold. Its target is therefore the base network's logit plus this gain.
_CONFIRMED_LOGIT_GAIN = 1.0


class DistillationLoss:
    """Adds the cross-entropy with a frozen copy of `base_model` wherever the labels give no target."""

    def __init__(self, base_model: nn.Module) -> None:
        self._teacher: Any = copy.deepcopy(base_model).eval().requires_grad_(False)

    def __call__(self, model: AnchorFreeDetector, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
        ground_truth = ground_truth.to(pixels.device)
        logits, xyxy, centres = model.predict_logits(pixels)
        labels = ground_truth.ignore_detections()
        with torch.no_grad():
            teacher_logits, _, _ = self._teacher.to(pixels.device).predict_logits(pixels)
            is_confirmed = _compute_confirmed_mask(ground_truth, centres)
            teacher_scores = (teacher_logits + _CONFIRMED_LOGIT_GAIN * is_confirmed).sigmoid()
            target_scores, _, is_supervised = assign_targets(logits.sigmoid(), xyxy.mT, centres, labels)
        distillation_loss = functional.binary_cross_entropy_with_logits(
            logits, teacher_scores, 1 - is_supervised, reduction="sum"
        )
        normaliser = target_scores.amax(dim=1).sum().clamp(min=len(logits))  # that of the aligned loss
        return compute_aligned_loss(logits, xyxy, centres, labels) + distillation_loss / normaliser


def _compute_confirmed_mask(ground_truth: GroundTruth, centres: Tensor) -> Tensor:
    """Return whether each cell is inside a confirmed detection of each class, as (batch, classes, cells)."""
    corners = ground_truth.xyxy[..., None]
    is_inside = ((corners[:, :, :2] < centres) & (centres < corners[:, :, 2:])).all(dim=2)
    is_confirmed = is_inside & ground_truth.is_detection[..., None]
    has_class = functional.one_hot(ground_truth.class_ids, ground_truth.is_class_labelled.shape[1]).bool()
    return (has_class[..., None] & is_confirmed[:, :, None]).any(dim=1)


_JointTargets = tuple[GroundTruth, Pixels, GroundTruth]  # the detector's labels, and the close-up batch


class JointTraining:
    """Trains the detector and the close-up network in one loop, so that they share a budget and a checkpoint.

    Args:
        base_models: A ModuleList of the two networks, before training.
        make_detector_batch: Samples crops at the detector's scales.
        make_close_up_batch: Samples crops at the close-up network's scales.
    """

    def __init__(
        self,
        base_models: nn.Module,
        make_detector_batch: BatchFactory[GroundTruth],
        make_close_up_batch: BatchFactory[GroundTruth],
    ) -> None:
        self._detector_loss, self._close_up_loss = map(DistillationLoss, base_models.children())
        self._make_detector_batch = make_detector_batch
        self._make_close_up_batch = make_close_up_batch

    def make_batch(self, rng: Generator) -> tuple[Pixels, _JointTargets]:
        """Return the detector's pixels, and the rest of both batches as their targets."""
        pixels, ground_truth = self._make_detector_batch(rng)
        return pixels, (ground_truth, *self._make_close_up_batch(rng))

    def compute_loss(
        self, models: Sequence[AnchorFreeDetector], pixels: Tensor, targets: _JointTargets
    ) -> Tensor:
        """Return the sum of the two networks' losses on a batch from `make_batch`."""
        ground_truth, close_up_pixels, close_up_ground_truth = targets
        close_up_input = to_input_tensor(close_up_pixels, pixels.device)
        detector_loss = self._detector_loss(models[0], pixels, ground_truth)
        return detector_loss + self._close_up_loss(models[1], close_up_input, close_up_ground_truth)
