"""The three multi-scale feature extractors for SSD. Each takes normalised images."""

from __future__ import annotations

import math

import torch
from timm.layers.cbam import CbamModule
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from grid_perception.training.networks.architecture import ModelArguments
from grid_perception.training.networks.layers import (
    build_conv_block,
    build_separable_block,
    scale_channel_count,
)
from grid_perception.training.papers.backbones import (
    FeatureStages,
    build_mobilenet_layers,
    build_vgg16_stages,
)

_EXTRA_CHANNEL_COUNTS = (512, 256, 256, 256)  # conv8_2 to conv11_2


class VggFeatureExtractor(nn.Module):
    """SSD's VGG16 extractor, optionally with CBAM after conv3 and after each of conv7 to conv10."""

    def __init__(self, arguments: ModelArguments, use_cbam: bool) -> None:
        super().__init__()
        self._arguments = arguments
        attention_type = CbamModule if use_cbam else nn.Identity
        conv1, conv2, conv3, conv4, conv5 = build_vgg16_stages(arguments)
        conv3_channels = scale_channel_count(256, arguments.width)
        conv4_channels = scale_channel_count(512, arguments.width)
        pool5 = nn.MaxPool2d(3, 1, 1)
        conv6 = self._build_conv(512, 1024, 3, dilation=6)
        self.stages = FeatureStages(
            [
                nn.Sequential(conv1, conv2, conv3, attention_type(conv3_channels), conv4),
                nn.Sequential(conv5, pool5, conv6, self._build_conv(1024, 1024, 1)),
                *self._build_extra_stages(),
            ]
        )
        for stage, channel_count in zip(self.stages[1:-1], (1024, *_EXTRA_CHANNEL_COUNTS)):
            assert isinstance(stage, nn.Sequential)
            stage.append(attention_type(scale_channel_count(channel_count, arguments.width)))
        # conv4_3 has larger activations than the later maps, so SSD L2-normalises it and learns a scale.
        self.scale = nn.Parameter(torch.full((1, conv4_channels, 1, 1), 20 * math.sqrt(arguments.width)))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps conv4_3, conv7 and conv8_2 to conv11_2."""
        conv4_3, *coarser_maps = self.stages(pixels)
        return [functional.normalize(conv4_3, eps=1e-3) * self.scale, *coarser_maps]

    def _build_extra_stages(self) -> list[nn.Module]:
        stages: list[nn.Module] = []
        map_size = math.ceil(self._arguments.side / 16)
        channel_pairs = zip((1024, *_EXTRA_CHANNEL_COUNTS), _EXTRA_CHANNEL_COUNTS)
        for index, (in_channels, out_channels) in enumerate(channel_pairs):
            # The last two stages are unpadded, unless the feature map is smaller than the kernel.
            is_unpadded = index >= 2 and map_size >= 3
            # On a 1 x 1 map the stride does not affect the output, but stride 2 makes torch compute
            # an incorrect bfloat16 gradient.
            stride = 1 if is_unpadded or map_size == 1 else 2
            padding = 0 if is_unpadded else 1
            downsampling = self._build_conv(
                out_channels // 2, out_channels, 3, stride=stride, padding=padding
            )
            stages.append(nn.Sequential(self._build_conv(in_channels, out_channels // 2, 1), downsampling))
            map_size = map_size - 2 if is_unpadded else math.ceil(map_size / 2)
        return stages

    def _build_conv(self, in_channels: int, out_channels: int, kernel_size: int, **options: int) -> nn.Module:
        width = self._arguments.width
        block: nn.Module = Conv2dNormActivation(
            scale_channel_count(in_channels, width),
            scale_channel_count(out_channels, width),
            kernel_size,
            norm_layer=None if width == 1 else nn.BatchNorm2d,  # as in `build_vgg16_stages`
            **options,
        )
        return block


def build_separable_feature_extractor(arguments: ModelArguments) -> nn.Module:
    """Build an extractor of six feature maps: two from MobileNetV2 and four from separable blocks."""
    layers = build_mobilenet_layers(arguments)
    channel_counts = [scale_channel_count(count, arguments.width) for count in (320, *_EXTRA_CHANNEL_COUNTS)]
    extra_stages = [
        build_separable_block(in_channels, out_channels, 3, 2, nn.ReLU6)
        for in_channels, out_channels in zip(channel_counts, channel_counts[1:])
    ]
    return FeatureStages([layers[:14], layers[14:], *extra_stages])


class PfModule(nn.Module):
    """Fuses a 3 x 3 and a 5 x 5 depthwise-separable branch.

    The paper's text adds the branches, but its tensor shapes imply concatenation, which is used here.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.near = build_separable_block(in_channels, in_channels, 3, 1, nn.ReLU)
        self.far = build_separable_block(in_channels, in_channels, 5, 1, nn.Hardswish)
        self.fuse = build_conv_block(2 * in_channels, out_channels, 3, 1, nn.Hardswish)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fused feature map, then the outputs of the 3 x 3 and 5 x 5 branches."""
        branch_3x3 = self.near(features)
        branch_5x5 = self.far(features)
        return self.fuse(torch.cat([branch_3x3, branch_5x5], dim=1)), branch_3x3, branch_5x5


class MspfFeatureExtractor(nn.Module):
    """EPNets with a PF-Module on each of its layers 7, 14 and 18."""

    def __init__(self, arguments: ModelArguments) -> None:
        super().__init__()
        layers = build_mobilenet_layers(arguments, epnets=True)
        self.stages = FeatureStages([layers[:7], layers[7:14], layers[14:]])
        out_channels = scale_channel_count(128, arguments.width)
        self.fusers = nn.ModuleList(
            PfModule(scale_channel_count(count, arguments.width), out_channels) for count in (32, 96, 320)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the three fused feature maps, then the two branch outputs of the last PF-Module."""
        fine, middle, coarse = (fuser(features) for fuser, features in zip(self.fusers, self.stages(pixels)))
        return [fine[0], middle[0], *coarse]
