"""YOLOv5s, implemented from its description. Each anchor predicts a box, objectness and class scores."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.networks.aligned_loss import compute_ciou_losses
from grid_perception.training.networks.architecture import ModelArguments, PaperDetector
from grid_perception.training.networks.layers import scale_channel_count
from grid_perception.training.papers.backbones import ImageNetNormalisation
from grid_perception.training.papers.priors import (
    MAX_SIDE_RATIO,
    fit_anchors,
    flatten_predictions,
    tile_priors,
)
from grid_perception.training.papers.targets import compute_ignore_mask
from grid_perception.training.papers.yolo_layers import BiFpn, PathAggregationNeck, build_csp_darknet

# The COCO anchors published with YOLOv3.
DEFAULT_ANCHORS_WH = np.array(
    [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)],
    np.float32,
)
_STRIDES = (8, 16, 32)
_ANCHORS_PER_CELL = 3
_OBJECTNESS_WEIGHTS = (4.0, 1.0, 0.4)  # of the mean loss at each stride
_BOX_WEIGHT = 0.05
_CLASS_WEIGHT = 0.1
_INITIAL_OBJECTNESS = 0.005


@dataclass(frozen=True)
class Yolo:
    """The YOLOv5s architecture."""

    bifpn_repeats: int = 0  # 0 selects YOLOv5's path aggregation neck
    label_smoothing: float = 0.0

    def build_model(self, arguments: ModelArguments) -> YoloDetector:
        """Build an untrained detector."""
        return YoloDetector(self, arguments)


class YoloDetector(PaperDetector):
    """A YOLOv5s network with anchors fitted to the training boxes."""

    anchors_wh: Tensor

    def __init__(self, architecture: Yolo, arguments: ModelArguments) -> None:
        super().__init__()
        self._label_smoothing = architecture.label_smoothing
        self._values_per_anchor = 5 + arguments.class_count
        channel_counts = [scale_channel_count(count, arguments.width) for count in (32, 64, 128, 256, 512)]
        neck: BiFpn | PathAggregationNeck
        if architecture.bifpn_repeats:
            neck = BiFpn(channel_counts[2:], architecture.bifpn_repeats)
        else:
            neck = PathAggregationNeck(channel_counts[2:])
        self.maps = nn.Sequential(ImageNetNormalisation(), build_csp_darknet(channel_counts), neck)
        anchors_wh = fit_anchors(DEFAULT_ANCHORS_WH, arguments.sizes_wh)
        self.register_buffer("anchors_wh", torch.tensor(anchors_wh).view(len(_STRIDES), _ANCHORS_PER_CELL, 2))
        self.predictors = nn.ModuleList(
            nn.Conv2d(count, _ANCHORS_PER_CELL * self._values_per_anchor, 1) for count in neck.channel_counts
        )
        initial_logits = [0.0] * 4 + [math.log(_INITIAL_OBJECTNESS)] + [0.0] * arguments.class_count
        for predictor in self.predictors:
            predictor.bias = nn.Parameter(torch.tensor(initial_logits * _ANCHORS_PER_CELL))

    def run_head(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the predictions for all N anchors.

        Returns:
            Logits (batch x N x (1 + classes), objectness first), xyxy boxes (batch x N x 4),
            cxcywh anchors (N x 4) and the stride of each anchor (N x 1).
        """
        outputs = [predictor(features) for predictor, features in zip(self.predictors, self.maps(pixels))]
        anchors_by_level = [
            tile_priors(self.anchors_wh[level], outputs[level], stride)
            for level, stride in enumerate(_STRIDES)
        ]
        strides = torch.cat(
            [0 * level_anchors[:, :1] + stride for level_anchors, stride in zip(anchors_by_level, _STRIDES)]
        )
        anchors = torch.cat(anchors_by_level)
        predictions = torch.cat(
            [flatten_predictions(output, self._values_per_anchor) for output in outputs], dim=1
        )
        # A centre is offset by at most one cell, and a side is scaled by at most 4.
        offsets = 2 * predictions[..., :4].sigmoid()
        centres = anchors[:, :2] + (offsets[..., :2] - 1) * strides
        half_sizes = anchors[:, 2:] * offsets[..., 2:] * offsets[..., 2:] / 2
        logits = predictions[..., 4:]
        return logits, torch.cat([centres - half_sizes, centres + half_sizes], dim=2), anchors, strides

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (batch x classes x N) and xyxy boxes (batch x 4 x N)."""
        logits, xyxy, _, _ = self.run_head(pixels)
        probabilities = logits.sigmoid().transpose(1, 2)
        return probabilities[:, :1] * probabilities[:, 1:], xyxy.transpose(1, 2)

    def compute_loss(self, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the weighted sum of the CIoU, class and objectness losses."""
        logits, xyxy, anchors, strides = self.run_head(pixels)
        is_positive, object_indices = assign_anchors(anchors, strides, ground_truth)
        positives = is_positive.nonzero(as_tuple=True)
        assigned_xyxy, assigned_class_ids = ground_truth.gather_assigned(object_indices)
        class_ids = assigned_class_ids[positives]
        is_class_labelled = ground_truth.is_class_labelled[:, None]

        box_losses = compute_ciou_losses(xyxy[positives], assigned_xyxy[positives])
        class_losses = functional.binary_cross_entropy_with_logits(
            logits[positives][:, 1:],
            smooth_labels(class_ids, is_class_labelled.shape[2], self._label_smoothing),
            ground_truth.is_class_labelled[positives[0]].float(),
            reduction="none",
        ).mean(dim=1)
        positive_losses = _BOX_WEIGHT * box_losses + _CLASS_WEIGHT * class_losses
        positive_loss = positive_losses.sum() / max(len(class_ids), 1)

        # The objectness target of a positive anchor is its CIoU.
        target_objectness = torch.zeros_like(logits[..., 0]).masked_scatter(
            is_positive, (1 - box_losses.detach()).relu()
        )
        # A negative anchor may contain an object of an unlabelled class, so its weight is the fraction
        # of its predicted probability that falls on labelled classes.
        class_probabilities = logits[..., 1:].detach().sigmoid() + 1e-9
        weights = (class_probabilities * is_class_labelled).sum(dim=2) / class_probabilities.sum(dim=2)
        weights *= ~compute_ignore_mask(xyxy.detach(), ground_truth)
        objectness_losses = functional.binary_cross_entropy_with_logits(
            logits[..., 0], target_objectness, weights.masked_fill(is_positive, 1), reduction="none"
        )
        level_losses = []
        for stride, level_weight in zip(_STRIDES, _OBJECTNESS_WEIGHTS):
            level_mask = strides[:, 0] == stride
            mean_loss = (objectness_losses.mean(dim=0) * level_mask).sum() / level_mask.sum()
            level_losses.append(level_weight * mean_loss)
        loss: Tensor = positive_loss + sum(level_losses)
        return loss


def assign_anchors(anchors: Tensor, strides: Tensor, ground_truth: GroundTruth) -> tuple[Tensor, Tensor]:
    """Assign each object to the anchors within MAX_SIDE_RATIO in its cell and the two nearest cells.

    Args:
        anchors: cxcywh, N x 4.
        strides: The stride of each anchor, N x 1.
        ground_truth: The labels of the batch.

    Returns:
        Whether each anchor is positive, and the index of its object; both batch x N.
    """
    x, y, width, height = box_convert(ground_truth.xyxy, "xyxy", "cxcywh")[..., None].unbind(dim=2)
    dx_cells = (x - anchors[:, 0]).abs() / strides[:, 0]
    dy_cells = (y - anchors[:, 1]).abs() / strides[:, 0]
    is_near = (dx_cells.minimum(dy_cells) <= 0.5) & (dx_cells.maximum(dy_cells) < 1)
    log_width_ratios = (width.log() - anchors[:, 2].log()).abs()
    log_height_ratios = (height.log() - anchors[:, 3].log()).abs()
    log_ratios = log_width_ratios.maximum(log_height_ratios)
    best_log_ratios, object_indices = log_ratios.masked_fill(~is_near, math.inf).min(dim=1)
    return best_log_ratios < math.log(MAX_SIDE_RATIO), object_indices


def smooth_labels(class_ids: Tensor, class_count: int, smoothing: float) -> Tensor:
    """Return one-hot targets with binary label smoothing: `smoothing` / 2 and 1 - `smoothing` / 2."""
    return functional.one_hot(class_ids, class_count) * (1 - smoothing) + smoothing / 2
