"""Implements the task-aligned loss, which assigns each object to the cells that already predict it best."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, complete_box_iou

from grid_perception.training.data.ground_truth import GroundTruth

_CELLS_PER_OBJECT = 9
_BOX_LOSS_WEIGHT = 5.0
_MIN_HALF_SIZE_PX = 6.0  # so that an object smaller than a cell still has candidate cells


def compute_aligned_loss(logits: Tensor, xyxy: Tensor, centres: Tensor, ground_truth: GroundTruth) -> Tensor:
    """Return the binary cross-entropy of the scores plus the CIoU loss weighted by the target scores.

    Args:
        logits: Class logits of shape (batch, classes, cells).
        xyxy: Predicted boxes of shape (batch, 4, cells).
        centres: Cell centres of shape (2, cells), in input pixels.
        ground_truth: The labels, on the same device.
    """
    target_scores, target_xyxy, loss_mask = assign_targets(
        logits.detach().sigmoid(), xyxy.detach().mT, centres, ground_truth
    )
    class_loss = functional.binary_cross_entropy_with_logits(
        logits, target_scores, loss_mask, reduction="sum"
    )
    quality = target_scores.amax(dim=1)
    # The box of a background cell can collapse to zero area, for which CIoU is undefined.
    is_positive = quality[..., None] > 0
    unit_box = torch.arange(4, device=xyxy.device) // 2
    box_losses = compute_ciou_losses(
        xyxy.mT.where(is_positive, unit_box), target_xyxy.where(is_positive, unit_box)
    )
    total_loss = class_loss + _BOX_LOSS_WEIGHT * (box_losses * quality).sum()
    return total_loss / quality.sum().clamp(min=len(logits))


def compute_ciou_losses(xyxy: Tensor, target_xyxy: Tensor) -> Tensor:
    """Return 1 - CIoU for each pair of boxes in two (..., 4) tensors.

    torchvision's `complete_box_iou_loss` is avoided because it synchronises with the GPU five times.
    """
    losses: Tensor = 1 - complete_box_iou(xyxy[..., None, :], target_xyxy[..., None, :])[..., 0, 0]
    return losses


def assign_targets(
    scores: Tensor, predicted_xyxy: Tensor, centres: Tensor, ground_truth: GroundTruth
) -> tuple[Tensor, Tensor, Tensor]:
    """Assign each object to the cells with the best combination of score and IoU.

    Args:
        scores: Predicted scores of shape (batch, classes, cells).
        predicted_xyxy: Predicted boxes of shape (batch, cells, 4).
        centres: Cell centres of shape (2, cells), in input pixels.
        ground_truth: The labels, on the same device.

    Returns:
        The target scores, the target boxes, and a loss mask in the shape of `scores` that is 0 for
        unlabelled classes and ignore regions.
    """
    ious = box_iou(ground_truth.xyxy, predicted_xyxy)  # (batch, objects, cells), as is `alignment`
    class_scores = scores.take_along_dim(ground_truth.class_ids[..., None], dim=1)
    is_inside = _compute_containment(ground_truth.xyxy, centres)
    alignment = class_scores.sqrt() * ious.square().square() * is_inside
    min_alignment = alignment.topk(_CELLS_PER_OBJECT, dim=2).values[..., -1:]
    is_assigned = (alignment >= min_alignment) & (alignment > 0)
    # A cell that several objects select is assigned to the one with the highest IoU.
    object_indices = (ious * is_assigned).max(dim=1).indices
    is_assigned &= object_indices[:, None] == torch.arange(ious.shape[1], device=scores.device)[:, None]
    alignment = alignment * is_assigned
    # The lower bound stops an object that no cell predicts yet from being trained as background.
    best_ious = (ious * is_assigned).amax(dim=2, keepdim=True).clamp(min=0.2)
    quality = (alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30) * best_ious).amax(dim=1)
    target_xyxy, class_ids = ground_truth.gather_assigned(object_indices)
    target_scores = torch.zeros_like(scores).scatter_(1, class_ids[:, None], quality[:, None])
    is_ignored = _compute_containment(ground_truth.ignored_xyxy, centres).any(dim=1, keepdim=True)
    is_supervised = ground_truth.is_class_labelled[..., None] & ~is_ignored
    return target_scores, target_xyxy, (is_supervised | (target_scores > 0)).float()


def _compute_containment(xyxy: Tensor, points: Tensor) -> Tensor:
    """Return whether each of `points` (2, N) is inside each box, with shape (batch, boxes, N)."""
    box_centres = (xyxy[..., :2] + xyxy[..., 2:]) / 2
    half_sizes = (xyxy[..., 2:] - box_centres).clamp(min=_MIN_HALF_SIZE_PX)
    inside_x, inside_y = ((points - box_centres[..., None]).abs() < half_sizes[..., None]).unbind(dim=2)
    return inside_x & inside_y
