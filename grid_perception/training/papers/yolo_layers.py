"""YOLOv5's CSPDarknet backbone and path aggregation neck, and BiFPN as an alternative neck."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from grid_perception.training.networks.layers import build_conv_block, build_separable_block
from grid_perception.training.papers.backbones import FeatureStages

_FUSION_EPSILON = 1e-5
_build_conv = partial(build_conv_block, activation=nn.SiLU)
_upsample_2x = partial(functional.interpolate, scale_factor=2.0)
_downsample_2x = partial(functional.max_pool2d, kernel_size=2)


class CspBlock(nn.Module):
    """A cross-stage partial block: half of the channels pass through bottlenecks, and half bypass them."""

    def __init__(
        self, in_channels: int, out_channels: int, depth: int = 1, has_shortcuts: bool = True
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self._has_shortcuts = has_shortcuts
        self.through = _build_conv(in_channels, hidden_channels, 1)
        self.round = _build_conv(in_channels, hidden_channels, 1)  # the bypass branch
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(
                _build_conv(hidden_channels, hidden_channels, 1),
                _build_conv(hidden_channels, hidden_channels, 3),
            )
            for _ in range(depth)
        )
        self.join = _build_conv(2 * hidden_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Apply both branches and project their concatenation to `out_channels`."""
        hidden = self.through(features)
        for bottleneck in self.bottlenecks:
            hidden = hidden + bottleneck(hidden) if self._has_shortcuts else bottleneck(hidden)
        output: Tensor = self.join(torch.cat([hidden, self.round(features)], dim=1))
        return output


class SpatialPyramidPooling(nn.Module):
    """SPP with kernel sizes 5, 9 and 13, computed as three successive 5 x 5 max poolings."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.narrow = _build_conv(channel_count, channel_count // 2, 1)
        self.join = _build_conv(2 * channel_count, channel_count, 1)
        self.pools = FeatureStages([nn.Identity(), *[nn.MaxPool2d(5, 1, 2)] * 3])

    def forward(self, features: Tensor) -> Tensor:
        """Concatenate the feature map with its pooled versions, and project back to the input shape."""
        output: Tensor = self.join(torch.cat(self.pools(self.narrow(features)), dim=1))
        return output


def build_csp_darknet(channel_counts: list[int]) -> FeatureStages:
    """Build a backbone that returns feature maps at strides 8, 16 and 32.

    Args:
        channel_counts: The five channel counts at strides 2, 4, 8, 16 and 32.
    """
    stem = Conv2dNormActivation(3, channel_counts[0], 6, 2, padding=2, activation_layer=nn.SiLU)
    stage1, stage2, stage3, stage4 = (
        nn.Sequential(
            _build_conv(in_channels, out_channels, 3, 2), CspBlock(out_channels, out_channels, depth)
        )
        for in_channels, out_channels, depth in zip(channel_counts, channel_counts[1:], (1, 2, 3, 1))
    )
    stage4.append(SpatialPyramidPooling(channel_counts[-1]))
    return FeatureStages([nn.Sequential(stem, stage1, stage2), stage3, stage4])


class PathAggregationNeck(nn.Module):
    """PANet: a top-down and then a bottom-up pathway, which merge feature maps by concatenation."""

    def __init__(self, channel_counts: list[int]) -> None:
        super().__init__()
        self.channel_counts = channel_counts
        fine_channels, middle_channels, coarse_channels = channel_counts
        self.narrow_coarse = _build_conv(coarse_channels, middle_channels, 1)
        self.narrow_middle = _build_conv(middle_channels, fine_channels, 1)
        self.shrink_fine = _build_conv(fine_channels, fine_channels, 3, 2)
        self.shrink_middle = _build_conv(middle_channels, middle_channels, 3, 2)
        self.down_to_middle = CspBlock(2 * middle_channels, middle_channels, has_shortcuts=False)
        self.down_to_fine = CspBlock(2 * fine_channels, fine_channels, has_shortcuts=False)
        self.up_to_middle = CspBlock(2 * fine_channels, middle_channels, has_shortcuts=False)
        self.up_to_coarse = CspBlock(2 * middle_channels, coarse_channels, has_shortcuts=False)

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Return the aggregated feature maps at strides 8, 16 and 32."""
        fine, middle, coarse = feature_maps
        coarse = self.narrow_coarse(coarse)
        middle = self.narrow_middle(self.down_to_middle(torch.cat([middle, _upsample_2x(coarse)], dim=1)))
        fine = self.down_to_fine(torch.cat([fine, _upsample_2x(middle)], dim=1))
        middle = self.up_to_middle(torch.cat([middle, self.shrink_fine(fine)], dim=1))
        return [fine, middle, self.up_to_coarse(torch.cat([coarse, self.shrink_middle(middle)], dim=1))]


class WeightedFusion(nn.Module):
    """BiFPN's fast normalised fusion: a weighted mean with learned non-negative weights."""

    def __init__(self, input_count: int, channel_count: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(input_count))
        self.mix = build_separable_block(channel_count, channel_count, activation=nn.SiLU)

    def forward(self, *feature_maps: Tensor) -> Tensor:
        """Apply a separable convolution to the weighted mean of `feature_maps`, which have equal shapes."""
        normalised_weights = self.weights.relu() / (self.weights.relu().sum() + _FUSION_EPSILON)
        terms = [features * normalised_weights[index] for index, features in enumerate(feature_maps)]
        output: Tensor = self.mix(sum(terms[1:], terms[0]))
        return output


class BiFpnLayer(nn.Module):
    """A top-down and a bottom-up pathway of weighted fusions, with a skip connection at the middle level."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.down_to_middle = WeightedFusion(2, channel_count)
        self.down_to_fine = WeightedFusion(2, channel_count)
        self.up_to_middle = WeightedFusion(3, channel_count)
        self.up_to_coarse = WeightedFusion(2, channel_count)

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Return the fused feature maps at strides 8, 16 and 32."""
        fine, middle, coarse = feature_maps
        top_down_middle = self.down_to_middle(middle, _upsample_2x(coarse))
        fine = self.down_to_fine(fine, _upsample_2x(top_down_middle))
        middle = self.up_to_middle(middle, top_down_middle, _downsample_2x(fine))
        return [fine, middle, self.up_to_coarse(coarse, _downsample_2x(middle))]


class BiFpn(nn.Module):
    """A bidirectional feature pyramid network. All levels get the channel count of the finest level."""

    def __init__(self, channel_counts: list[int], layer_count: int) -> None:
        super().__init__()
        out_channels = channel_counts[0]
        self.channel_counts = [out_channels] * len(channel_counts)
        self.laterals = nn.ModuleList(_build_conv(count, out_channels, 1) for count in channel_counts)
        self.layers = nn.Sequential(*(BiFpnLayer(out_channels) for _ in range(layer_count)))

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Apply the lateral convolutions and the BiFPN layers, and return one feature map per level."""
        projected = [lateral(features) for lateral, features in zip(self.laterals, feature_maps)]
        fused: list[Tensor] = self.layers(projected)
        return fused
