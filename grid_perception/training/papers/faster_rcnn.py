"""Faster R-CNN on VGG16, with a fixed proposal count and only operators that TensorRT 8.5 supports."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, Matcher
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import box_convert

from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.networks.architecture import ModelArguments, PaperDetector
from grid_perception.training.networks.layers import scale_channel_count
from grid_perception.training.papers import targets
from grid_perception.training.papers.backbones import ImageNetNormalisation, build_vgg16_stages
from grid_perception.training.papers.priors import compute_prior_sizes, flatten_predictions, tile_priors
from grid_perception.training.papers.rcf import (
    Rcf,
    append_edge_channel,
    build_edge_targets,
    compute_edge_loss,
)

PROPOSAL_COUNT = 100
_PRE_NMS_COUNT = 600
_PROPOSAL_MAX_IOU = 0.7
_FEATURE_STRIDE = 16
_POOLED_SIZE = 7
_ANCHORS_WH = [wh for size in (32, 64, 128, 256) for wh in compute_prior_sizes(size, (1 / 2, 1, 2))]
_SAMPLED_ANCHORS_PER_IMAGE = 256
_SAMPLED_PROPOSALS_PER_IMAGE = 32


@dataclass(frozen=True)
class FasterRcnn:
    """The Faster R-CNN architecture."""

    rcf: bool = False  # use an RCF edge map of the defects as a fourth input channel

    def build_model(self, arguments: ModelArguments) -> FasterRcnnDetector:
        """Build an untrained detector."""
        return FasterRcnnDetector(arguments, self.rcf)


class FasterRcnnDetector(PaperDetector):
    """Faster R-CNN with class-agnostic box regression, as the bundle format requires."""

    is_ranked = True
    anchors_wh: Tensor

    def __init__(self, arguments: ModelArguments, use_rcf: bool) -> None:
        super().__init__()
        feature_channels = scale_channel_count(512, arguments.width)
        hidden_size = scale_channel_count(1024, arguments.width)
        self.normalise = ImageNetNormalisation()
        self.rcf = Rcf(arguments) if use_rcf else None
        self.backbone = nn.Sequential(*build_vgg16_stages(arguments, fourth_channel=use_rcf))
        self.register_buffer("anchors_wh", torch.tensor(_ANCHORS_WH))
        self.proposer = RPNHead(feature_channels, len(_ANCHORS_WH))
        self.describer = TwoMLPHead(feature_channels * _POOLED_SIZE**2, hidden_size)
        self.classifier = nn.Linear(hidden_size, 1 + arguments.class_count)
        self.refiner = nn.Linear(hidden_size, 4)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (batch x classes x PROPOSAL_COUNT) and xyxy boxes (batch x 4 x PROPOSAL_COUNT)."""
        features, _ = self._extract_features(pixels)
        proposals = select_proposals(*self._run_rpn_head(features))
        logits, offsets = self._run_roi_head(features, proposals)
        scores = logits.softmax(dim=2)[..., 1:].transpose(1, 2)
        return scores, targets.decode_boxes(offsets, proposals).transpose(1, 2)

    def compute_loss(self, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the sum of the RPN loss, the RoI head loss and, with an RCF, the edge loss."""
        features, edge_logits = self._extract_features(pixels)
        objectness, offsets, anchors = self._run_rpn_head(features)
        proposals = select_proposals(objectness.detach(), offsets.detach(), anchors)
        loss = _compute_rpn_loss(objectness, offsets, anchors, ground_truth)
        loss += self._compute_roi_loss(features, proposals, ground_truth)
        if edge_logits:
            loss = loss + compute_edge_loss(edge_logits, build_edge_targets(pixels, ground_truth))
        return loss

    def _extract_features(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the backbone's feature map, and the RCF's logits (an empty list without an RCF)."""
        normalised = self.normalise(pixels)
        if self.rcf is None:
            return self.backbone(normalised), []
        edge_logits = self.rcf(normalised)
        # The paper trains the two networks separately, so the detection loss has no gradient to the RCF.
        return self.backbone(append_edge_channel(normalised, edge_logits[-1].detach())), edge_logits

    def _run_rpn_head(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return objectness logits (batch x N), offsets (batch x N x 4) and xyxy anchors (N x 4)."""
        (objectness,), (offsets,) = self.proposer([features])
        anchors = box_convert(tile_priors(self.anchors_wh, features, _FEATURE_STRIDE), "cxcywh", "xyxy")
        return flatten_predictions(objectness, 1)[..., 0], flatten_predictions(offsets, 4), anchors

    def _run_roi_head(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and the box offsets of each proposal."""
        embeddings = self.describer(pool_regions(features.float(), proposals / _FEATURE_STRIDE))
        embeddings = embeddings.reshape(-1, proposals.shape[1], self.refiner.in_features)
        return self.classifier(embeddings).float(), self.refiner(embeddings).float()

    def _compute_roi_loss(self, features: Tensor, proposals: Tensor, ground_truth: GroundTruth) -> Tensor:
        xyxy, target_classes, target_offsets = _sample_proposals(proposals, ground_truth)
        logits, offsets = self._run_roi_head(features, xyxy)
        is_class_labelled = ground_truth.is_class_labelled[:, None]
        class_losses = targets.compute_softmax_losses(logits, target_classes, is_class_labelled)
        offset_loss = targets.compute_offset_loss(offsets, target_offsets, target_classes)
        return class_losses.mean() + offset_loss / target_classes.numel()


def select_proposals(objectness: Tensor, offsets: Tensor, anchors: Tensor) -> Tensor:
    """Select the highest-scoring decoded boxes by Fast NMS.

    Greedy NMS has no static output shape. In Fast NMS a suppressed box still suppresses other boxes.

    Args:
        objectness: Logits, batch x N.
        offsets: Batch x N x 4.
        anchors: xyxy, N x 4.

    Returns:
        xyxy boxes, batch x PROPOSAL_COUNT x 4.
    """
    # The padding is for small images, which have fewer than _PRE_NMS_COUNT anchors.
    scores, indices = functional.pad(objectness.sigmoid(), (0, _PRE_NMS_COUNT)).topk(_PRE_NMS_COUNT)
    decoded_xyxy = functional.pad(targets.decode_boxes(offsets, anchors), (0, 0, 0, _PRE_NMS_COUNT))
    xyxy = _gather_boxes(decoded_xyxy, indices)
    min_xy, max_xy = xyxy[..., :2], xyxy[..., 2:]
    intersection_wh = (
        torch.min(max_xy[:, None], max_xy[:, :, None]) - torch.max(min_xy[:, None], min_xy[:, :, None])
    ).relu()
    intersections = intersection_wh[..., 0] * intersection_wh[..., 1]
    areas = (max_xy - min_xy)[..., 0] * (max_xy - min_xy)[..., 1]
    is_overlapping = intersections > _PROPOSAL_MAX_IOU * (areas[:, None] + areas[:, :, None] - intersections)
    ranks = torch.arange(_PRE_NMS_COUNT, device=xyxy.device)
    is_suppressed = (is_overlapping & (ranks[:, None] < ranks)).float().amax(dim=1)
    return _gather_boxes(xyxy, (scores - is_suppressed).topk(PROPOSAL_COUNT).indices)


def pool_regions(features: Tensor, xyxy: Tensor) -> Tensor:
    """Apply RoIAlign with one sample per bin.

    Args:
        features: Batch x channels x height x width.
        xyxy: Batch x regions x 4, in feature map cells.

    Returns:
        (batch * regions) x channels x 7 x 7.
    """
    bin_centres = (torch.arange(_POOLED_SIZE, device=xyxy.device).float() + 0.5) / _POOLED_SIZE
    x1, y1, x2, y2 = (xyxy[..., index, None] for index in range(4))
    xs = (x1 + bin_centres * (x2 - x1)) * 2 / features.shape[3] - 1
    ys = (y1 + bin_centres * (y2 - y1)) * 2 / features.shape[2] - 1
    grid = torch.stack(torch.broadcast_tensors(xs[..., None, :], ys[..., None]), dim=4)  # type: ignore[no-untyped-call]
    samples = functional.grid_sample(features, grid.flatten(2, 3), padding_mode="border", align_corners=False)
    return samples.transpose(1, 2).reshape(-1, features.shape[1], _POOLED_SIZE, _POOLED_SIZE)


def _gather_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    return boxes.gather(1, torch.stack([indices] * 4, dim=2))


def _compute_rpn_loss(
    objectness: Tensor, offsets: Tensor, anchors: Tensor, ground_truth: GroundTruth
) -> Tensor:
    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)
    target_classes, target_offsets = targets.match_priors(anchors, ground_truth, matcher)
    sampled = _sample_balanced_mask(target_classes, _SAMPLED_ANCHORS_PER_IMAGE, 0.5).nonzero(as_tuple=True)
    is_object = (target_classes[sampled] > targets.BACKGROUND).float()
    loss = functional.binary_cross_entropy_with_logits(objectness[sampled], is_object, reduction="sum")
    loss += targets.compute_offset_loss(offsets[sampled], target_offsets[sampled], target_classes[sampled])
    return loss / max(len(is_object), 1)


def _sample_proposals(proposals: Tensor, ground_truth: GroundTruth) -> tuple[Tensor, Tensor, Tensor]:
    """Sample proposals, at most 25% positive. Return their boxes, target classes and target offsets."""
    # The ground-truth boxes provide positives while the RPN is still untrained.
    xyxy = torch.cat([proposals, ground_truth.xyxy], dim=1)
    target_classes, target_offsets = targets.match_priors(xyxy, ground_truth, Matcher(0.5, 0.5))
    for image_classes, object_count in zip(target_classes, ground_truth.object_counts):
        image_classes[PROPOSAL_COUNT + object_count :] = targets.IGNORED
    mask = _sample_balanced_mask(target_classes, _SAMPLED_PROPOSALS_PER_IMAGE, 0.25)
    indices = mask.topk(_SAMPLED_PROPOSALS_PER_IMAGE).indices
    return (
        _gather_boxes(xyxy, indices),
        target_classes.gather(1, indices),
        _gather_boxes(target_offsets, indices),
    )


def _sample_balanced_mask(target_classes: Tensor, sample_count: int, positive_fraction: float) -> Tensor:
    """Return a mask (batch x N) that is 1 at up to `sample_count` random boxes of each image."""
    sampler = BalancedPositiveNegativeSampler(sample_count, positive_fraction)
    positive_masks, negative_masks = sampler(list(target_classes))
    return torch.stack(positive_masks) | torch.stack(negative_masks)
