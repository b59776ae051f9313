"""The richer convolutional features (RCF) edge detector, trained on the edges of defects only."""

from __future__ import annotations

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.networks.architecture import ModelArguments
from grid_perception.training.papers.backbones import build_vgg16_stages

_SIDE_OUTPUT_CHANNELS = 21
_BACKGROUND_WEIGHT = 1.1  # RCF's lambda
# The paper gives no value. At 1, a defect that the edge map misses would be erased from the input.
_MAX_BACKGROUND_ATTENUATION = 0.5
_CANNY_THRESHOLDS = 60, 150
_IGNORED = -1


class Rcf(nn.Module):
    """VGG16 with one side output per stage, and a 1 x 1 convolution that fuses the five side outputs."""

    def __init__(self, arguments: ModelArguments) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(_SideOutputStage, build_vgg16_stages(arguments)))
        self.fuse = nn.Conv2d(len(self.stages), 1, 1)
        nn.init.constant_(self.fuse.weight, 1 / len(self.stages))

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return edge logits at the input resolution: the five side outputs, then the fused output."""
        side_outputs = []
        for level, stage in enumerate(self.stages):
            features, side_output = stage(features)
            if level > 0:
                side_output = functional.interpolate(side_output, scale_factor=2.0**level, mode="bilinear")
            side_outputs.append(side_output)
        return [*side_outputs, self.fuse(torch.cat(side_outputs, dim=1))]


class _SideOutputStage(nn.Module):
    """A VGG16 stage whose side output sums a projection of each convolution's activation."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers
        convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
        self.taps = nn.ModuleList(
            nn.Conv2d(convolution.out_channels, _SIDE_OUTPUT_CHANNELS, 1) for convolution in convolutions
        )
        self.side = nn.Conv2d(_SIDE_OUTPUT_CHANNELS, 1, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stage's feature map and its side output logits."""
        projections: list[Tensor] = []
        for layer in self.layers:
            features = layer(features)
            if isinstance(layer, nn.ReLU):
                projections.append(self.taps[len(projections)](features))
        return features, self.side(sum(projections[1:], projections[0]))


def append_edge_channel(normalised: Tensor, fused_logits: Tensor) -> Tensor:
    """Attenuate the image background, and append the background probability as a fourth channel.

    Args:
        normalised: Normalised images, batch x 3 x height x width.
        fused_logits: The RCF's fused output, batch x 1 x height x width.
    """
    background_probability = 1 - fused_logits.sigmoid()
    attenuated = normalised * (1 - _MAX_BACKGROUND_ATTENUATION * background_probability)
    return torch.cat([attenuated, background_probability], dim=1)


def build_edge_targets(pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
    """Derive per-pixel edge targets from box labels.

    Returns:
        Batch x height x width: 1 on Canny edges inside a defect's box, 0 outside every box, and
        -1 (ignored) elsewhere.
    """
    images = pixels.permute(0, 2, 3, 1).byte().cpu().numpy()
    edge_targets = np.zeros(images.shape[:3], np.float32)
    ignored_boxes = ground_truth.ignored_xyxy.round().clamp(min=0).int().tolist()
    defect_boxes = ground_truth.xyxy.round().clamp(min=0).int().tolist()
    for target, image, ignored_xyxy, defect_xyxy in zip(edge_targets, images, ignored_boxes, defect_boxes):
        is_edge = cv2.Canny(image, *_CANNY_THRESHOLDS) > 0
        for x1, y1, x2, y2 in ignored_xyxy:
            target[y1:y2, x1:x2] = _IGNORED
        for x1, y1, x2, y2 in defect_xyxy:
            target[y1:y2, x1:x2] = np.where(is_edge[y1:y2, x1:x2], 1, _IGNORED)
    return torch.as_tensor(edge_targets, device=pixels.device)


def compute_edge_loss(outputs: list[Tensor], edge_targets: Tensor) -> Tensor:
    """Return the class-balanced binary cross-entropy, averaged over the RCF's `outputs`."""
    is_edge = edge_targets == 1
    is_background = edge_targets == 0
    edge_weights = is_edge / is_edge.sum().clamp(min=1)
    background_weights = _BACKGROUND_WEIGHT * is_background / is_background.sum().clamp(min=1)
    weights = edge_weights + background_weights
    losses = [
        functional.binary_cross_entropy_with_logits(
            logits[:, 0].float(), is_edge.float(), weights, reduction="sum"
        )
        for logits in outputs
    ]
    return torch.stack(losses).mean()
