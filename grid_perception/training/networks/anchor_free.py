"""Defines the default detector: a top-down feature pyramid with anchor-free prediction heads."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.training.networks.layers import build_conv_block

_PRIOR_SCORE = 0.01  # initial score, so that the background loss does not dominate the first steps
_MAX_LOG_DISTANCE = 4.0


class AnchorFreeDetector(nn.Module):
    """Predicts class scores and the distances to the four box edges at each feature map cell.

    Args:
        class_count: The number of classes.
        widths: The neck's channel count for each feature map of `backbone`.
        backbone: A module that returns a list of feature maps and has `strides` and `channels` attributes.
    """

    def __init__(self, class_count: int, widths: tuple[int, ...], backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.laterals = nn.ModuleList(
            build_conv_block(channels, width, 1) for channels, width in zip(self.backbone.channels, widths)
        )
        self.narrowers = nn.ModuleList(
            build_conv_block(coarse, fine, 1) for fine, coarse in zip(widths, widths[1:])
        )
        self.mixers = nn.ModuleList(build_conv_block(width, width) for width in widths)
        self.towers = nn.ModuleList(build_conv_block(width, width) for width in widths)
        self.predictors = nn.ModuleList(_build_predictor(width, class_count) for width in widths)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (batch, classes, cells) and xyxy boxes (batch, 4, cells)."""
        logits, xyxy, _ = self.predict_logits(pixels)
        return logits.sigmoid(), xyxy

    def predict_logits(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits (batch, classes, cells), xyxy boxes (batch, 4, cells) and cell centres (2, cells)."""
        feature_maps = self._fuse_features(self.backbone(pixels))
        outputs = [
            predictor(tower(features))
            for features, tower, predictor in zip(feature_maps, self.towers, self.predictors)
        ]
        grids = [_build_cell_grid(output, stride) for output, stride in zip(outputs, self.backbone.strides)]
        cells = torch.cat(grids, dim=1)
        centres, strides = cells[:2], cells[2:]
        # Decode in float32, because half precision cannot resolve pixel coordinates.
        predictions = torch.cat([output.flatten(2) for output in outputs], dim=2).float()
        distances = predictions[:, :4].clamp(max=_MAX_LOG_DISTANCE).exp() * strides
        xyxy = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], dim=1)
        return predictions[:, 4:], xyxy, centres

    def _fuse_features(self, feature_maps: list[Tensor]) -> list[Tensor]:
        fused_maps: list[Tensor] = []
        for level in reversed(range(len(feature_maps))):
            features = self.laterals[level](feature_maps[level])
            if fused_maps:
                coarser_features = self.narrowers[level](fused_maps[0])
                features = features + functional.interpolate(coarser_features, scale_factor=2.0)
            fused_maps.insert(0, self.mixers[level](features))
        return fused_maps


def _build_predictor(width: int, class_count: int) -> nn.Conv2d:
    layer = nn.Conv2d(width, 4 + class_count, 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor([math.log(2.5)] * 4 + [math.log(_PRIOR_SCORE)] * class_count))
    return layer


def _build_cell_grid(output: Tensor, stride: int) -> Tensor:
    """Return the centre x, centre y and stride of each cell of `output`, as (3, cells) in input pixels."""
    ys, xs = ((torch.arange(side, device=output.device).float() + 0.5) * stride for side in output.shape[2:])
    x = xs[None, :] + 0 * ys[:, None]
    y = ys[:, None] + 0 * xs[None, :]
    return torch.stack([x, y, 0 * x + stride]).flatten(1)
