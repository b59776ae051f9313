"""Target assignment and losses for priors, with support for ignore regions and unlabelled classes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.ops import box_iou

from grid_perception.training.data.ground_truth import GroundTruth

# Special target classes. An object's target class is its class id plus 1.
IGNORED = -1
BACKGROUND = 0
_BOX_CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))
_IGNORE_IOU_THRESHOLD = 0.3


def match_priors(
    xyxy: Tensor, ground_truth: GroundTruth, matcher: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Match priors to ground-truth objects and return their training targets.

    Args:
        xyxy: The priors, N x 4 or batch x N x 4.
        ground_truth: The labels of the batch.
        matcher: A torchvision matcher, which maps an IoU matrix to one object index per prior.

    Returns:
        Target classes (batch x N; IGNORED, BACKGROUND or class id + 1) and target offsets (batch x N x 4).
    """
    xyxy = xyxy.expand(len(ground_truth.xyxy), -1, 4)
    unmatched = torch.full(xyxy.shape[1:2], Matcher.BELOW_LOW_THRESHOLD, device=xyxy.device)
    object_indices = torch.stack(
        [
            matcher(ious[:object_count]) if object_count else unmatched
            for ious, object_count in zip(box_iou(ground_truth.xyxy, xyxy), ground_truth.object_counts)
        ]
    )
    target_xyxy, class_ids = ground_truth.gather_assigned(object_indices.clamp(min=0))
    is_ignored = compute_ignore_mask(xyxy, ground_truth) | (object_indices == Matcher.BETWEEN_THRESHOLDS)
    unmatched_classes = torch.where(is_ignored, IGNORED, BACKGROUND)
    target_classes = torch.where(object_indices >= 0, class_ids + 1, unmatched_classes)
    target_offsets = _BOX_CODER.encode_single(target_xyxy.flatten(0, 1), xyxy.flatten(0, 1))
    return target_classes, target_offsets.view(xyxy.shape)


def compute_ignore_mask(xyxy: Tensor, ground_truth: GroundTruth) -> Tensor:
    """Return whether each box (batch x N x 4) is inside an ignore region or has IoU > 0.3 with one."""
    regions = ground_truth.ignored_xyxy[:, :, None]
    boxes = xyxy[:, None]
    is_inside = ((regions[..., :2] <= boxes[..., :2]) & (boxes[..., 2:] <= regions[..., 2:])).all(dim=3)
    is_overlapping = box_iou(ground_truth.ignored_xyxy, xyxy) > _IGNORE_IOU_THRESHOLD
    mask: Tensor = (is_inside | is_overlapping).any(dim=1)
    return mask


def decode_boxes(offsets: Tensor, priors_xyxy: Tensor) -> Tensor:
    """Apply `offsets` (batch x N x 4) to the priors and return xyxy boxes of the same shape."""
    priors = priors_xyxy.expand_as(offsets).reshape(-1, 4)
    xyxy: Tensor = _BOX_CODER.decode_single(offsets.reshape(-1, 4), priors).reshape(offsets.shape)
    return xyxy


def compute_softmax_losses(logits: Tensor, target_classes: Tensor, is_class_labelled: Tensor) -> Tensor:
    """Return the cross-entropy of each prior (batch x N), which is 0 for IGNORED priors.

    Args:
        logits: Batch x N x (1 + classes), with the background first.
        target_classes: Batch x N, from `match_priors`.
        is_class_labelled: Batch x 1 x classes. A background prior may contain an object of an unlabelled
            class, so the probabilities of those classes are added to the background probability.
    """
    log_probabilities = logits.log_softmax(dim=-1)
    is_excluded = functional.pad(is_class_labelled, (1, 0))
    background_terms = log_probabilities.masked_fill(is_excluded, -math.inf).logsumexp(dim=-1)
    object_terms = log_probabilities.gather(-1, target_classes.clamp(min=0)[..., None])[..., 0]
    log_likelihoods = torch.where(target_classes == BACKGROUND, background_terms, object_terms)
    return -log_likelihoods * (target_classes != IGNORED)


def compute_offset_loss(offsets: Tensor, target_offsets: Tensor, target_classes: Tensor) -> Tensor:
    """Return the smooth L1 loss, summed over the positive priors."""
    is_positive = target_classes > BACKGROUND
    return functional.smooth_l1_loss(offsets[is_positive], target_offsets[is_positive], reduction="sum")
