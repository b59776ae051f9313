"""The single-shot detector (SSD), which predicts class scores and box offsets for each prior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection._utils import SSDMatcher
from torchvision.models.detection.ssd import SSDHead
from torchvision.models.detection.ssdlite import SSDLiteHead
from torchvision.ops import box_convert, sigmoid_focal_loss

from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.networks.architecture import ModelArguments, PaperDetector
from grid_perception.training.papers import targets
from grid_perception.training.papers.backbones import ImageNetNormalisation
from grid_perception.training.papers.priors import cluster_aspect_ratios, compute_prior_sizes, tile_priors
from grid_perception.training.papers.ssd_features import (
    MspfFeatureExtractor,
    VggFeatureExtractor,
    build_separable_feature_extractor,
)

BASE_ASPECT_RATIOS = (1, 2, 1 / 2)
EXTENDED_ASPECT_RATIOS = (*BASE_ASPECT_RATIOS, 3, 1 / 3)
_NEGATIVES_PER_POSITIVE = 3
_INITIAL_SCORE = 0.005  # low, so that the background loss does not dominate the first steps


@dataclass(frozen=True)
class Ssd:
    """The SSD architecture. The defaults give SSD300."""

    feature_extractor: Literal["vgg16", "vgg16_cbam", "separable", "mspf"] = "vgg16"
    # The prior size of each feature map as a fraction of the input size, and one more value for the
    # last feature map's extra square prior.
    scales: tuple[float, ...] = (0.1, 0.2, 0.37, 0.54, 0.71, 0.88, 1.05)
    # The aspect ratios of each feature map. None selects them by k-means on the training boxes.
    aspect_ratios: tuple[tuple[float, ...], ...] | None = (
        BASE_ASPECT_RATIOS,
        *[EXTENDED_ASPECT_RATIOS] * 3,
        BASE_ASPECT_RATIOS,
        BASE_ASPECT_RATIOS,
    )
    use_focal_loss: bool = False  # instead of softmax loss with hard negative mining

    def build_model(self, arguments: ModelArguments) -> SsdDetector:
        """Build an untrained detector."""
        if self.feature_extractor == "mspf":
            extractor: nn.Module = MspfFeatureExtractor(arguments)
        elif self.feature_extractor == "separable":
            extractor = build_separable_feature_extractor(arguments)
        else:
            extractor = VggFeatureExtractor(arguments, use_cbam=self.feature_extractor == "vgg16_cbam")
        return SsdDetector(self, extractor, arguments)

    def compute_prior_sizes_by_level(self, arguments: ModelArguments) -> list[Tensor]:
        """Return the prior sizes (priors x 2, in input pixels) of each feature map.

        A feature map has one prior per aspect ratio at its scale, and a square prior at the geometric
        mean of its scale and the next.
        """
        level_count = len(self.scales) - 1
        ratios_by_level = self.aspect_ratios or (cluster_aspect_ratios(arguments.sizes_wh),) * level_count
        sizes_by_level = []
        for scale, next_scale, aspect_ratios in zip(self.scales, self.scales[1:], ratios_by_level):
            sizes_wh = compute_prior_sizes(scale, aspect_ratios)
            sizes_wh += compute_prior_sizes(math.sqrt(scale * next_scale), [1])
            sizes_by_level.append(arguments.side * torch.tensor(sizes_wh))
        return sizes_by_level


class SsdDetector(PaperDetector):
    """An SSD network for square inputs of exactly `arguments.side` pixels."""

    priors: Tensor

    def __init__(self, architecture: Ssd, extractor: nn.Module, arguments: ModelArguments) -> None:
        super().__init__()
        self._use_focal_loss = architecture.use_focal_loss
        self.maps = nn.Sequential(ImageNetNormalisation(), extractor)
        with torch.no_grad():
            feature_maps = self.maps.eval()(torch.zeros(1, 3, arguments.side, arguments.side))
        sizes_by_level = architecture.compute_prior_sizes_by_level(arguments)
        priors = [
            tile_priors(sizes_wh, features, arguments.side / features.shape[2])
            for sizes_wh, features in zip(sizes_by_level, feature_maps)
        ]
        self.register_buffer("priors", box_convert(torch.cat(priors), "cxcywh", "xyxy"))

        initial_logits = [math.log(_INITIAL_SCORE)] * arguments.class_count
        if not self._use_focal_loss:
            initial_logits.insert(0, 0.0)  # Softmax has a background class.
        channel_counts = [features.shape[1] for features in feature_maps]
        prior_counts = [len(sizes_wh) for sizes_wh in sizes_by_level]
        if architecture.feature_extractor == "separable":
            self.head = SSDLiteHead(channel_counts, prior_counts, len(initial_logits), nn.BatchNorm2d)
        else:
            self.head = SSDHead(channel_counts, prior_counts, len(initial_logits))
        for predictor, prior_count in zip(self.head.classification_head.module_list, prior_counts):
            *_, last_layer = predictor.modules()
            last_layer.bias = nn.Parameter(torch.tensor(initial_logits * prior_count))
        self.train()

    def run_head(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits (batch x priors x logits) and box offsets (batch x priors x 4)."""
        outputs = self.head(self.maps(pixels))
        return outputs["cls_logits"].float(), outputs["bbox_regression"].float()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (batch x classes x priors) and xyxy boxes (batch x 4 x priors)."""
        logits, offsets = self.run_head(pixels)
        scores = logits.sigmoid() if self._use_focal_loss else logits.softmax(dim=2)[..., 1:]
        return scores.transpose(1, 2), targets.decode_boxes(offsets, self.priors).transpose(1, 2)

    def compute_loss(self, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the multibox loss: class loss plus offset loss, divided by the positive prior count."""
        logits, offsets = self.run_head(pixels)
        target_classes, target_offsets = targets.match_priors(self.priors, ground_truth, SSDMatcher(0.5))
        compute_class_loss = compute_focal_loss if self._use_focal_loss else compute_mined_softmax_loss
        loss = compute_class_loss(logits, target_classes, ground_truth.is_class_labelled[:, None])
        loss += targets.compute_offset_loss(offsets, target_offsets, target_classes)
        return loss / (target_classes > targets.BACKGROUND).sum().clamp(min=1)


def compute_mined_softmax_loss(logits: Tensor, target_classes: Tensor, is_class_labelled: Tensor) -> Tensor:
    """Sum the softmax loss over the positives and each image's hardest negatives, three per positive.

    The arguments are those of `targets.compute_softmax_losses`.
    """
    losses = targets.compute_softmax_losses(logits, target_classes, is_class_labelled)
    is_positive = target_classes > targets.BACKGROUND
    ranks = losses.masked_fill(is_positive, -1).argsort(dim=1, descending=True).argsort(dim=1)
    # The clamp lets an image with no object contribute hard negatives.
    is_hard_negative = ranks < _NEGATIVES_PER_POSITIVE * is_positive.sum(dim=1, keepdim=True).clamp(min=1)
    return (losses * (is_positive | is_hard_negative)).sum()


def compute_focal_loss(logits: Tensor, target_classes: Tensor, is_class_labelled: Tensor) -> Tensor:
    """Sum the sigmoid focal loss (alpha 0.25, gamma 2) over all labelled classes of all priors.

    Args:
        logits: Batch x N x classes, with no background class.
        target_classes: Batch x N, from `targets.match_priors`. IGNORED priors contribute no loss.
        is_class_labelled: Batch x 1 x classes.
    """
    one_hot_targets = functional.one_hot(target_classes.clamp(min=0), logits.shape[2] + 1)[..., 1:].float()
    loss_mask = is_class_labelled & (target_classes != targets.IGNORED)[..., None]
    loss: Tensor = (sigmoid_focal_loss(logits, one_hot_targets) * loss_mask).sum()
    return loss
