"""VGG16, MobileNetV2 and EPNets backbones with a width multiplier, for BGR input."""

from __future__ import annotations

from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import vgg

from grid_perception.core.errors import UserError
from grid_perception.training.networks.architecture import ModelArguments
from grid_perception.training.networks.layers import (
    Activation,
    build_conv_block,
    build_depthwise_block,
    scale_channel_count,
)

_VGG_STAGE_CHANNELS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
# Channel count, block count, stride of the first block, and kernel size in EPNets. The paper's table of
# kernel sizes is not available, so the 5 x 5 kernels are in the same stages as in MnasNet.
_MOBILENET_STAGES = (
    (16, 1, 1, 3),
    (24, 2, 2, 3),
    (32, 3, 2, 5),
    (64, 4, 2, 5),
    (96, 3, 1, 3),
    (160, 3, 2, 5),
    (320, 1, 1, 3),
)
_EXPANSION_RATIO = 6


class ImageNetNormalisation(nn.Module):
    """Normalises BGR values in [0, 255] with the ImageNet mean and standard deviation."""

    mean: Tensor
    spread: Tensor  # standard deviation

    def __init__(self) -> None:
        super().__init__()
        for name, rgb in (("mean", IMAGENET_DEFAULT_MEAN), ("spread", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, 255 * torch.tensor(rgb[::-1]).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the normalised `pixels` (batch x 3 x height x width)."""
        return (pixels - self.mean) / self.spread


class FeatureStages(nn.ModuleList):
    """A sequential container that also returns its intermediate feature maps."""

    def forward(self, features: Tensor) -> list[Tensor]:
        """Apply the stages in order and return the output of each."""
        outputs = []
        for stage in self:
            features = stage(features)
            outputs.append(features)
        return outputs


def build_vgg16_stages(arguments: ModelArguments, fourth_channel: bool = False) -> list[nn.Sequential]:
    """Build the five convolutional stages of VGG16. All but the first start with max pooling.

    A width other than 1 has no ImageNet weights, so it gets batch norm in order to converge.

    Args:
        arguments: Supplies `width` and `pretrained`.
        fourth_channel: Add a fourth input channel, whose weights are initialised to zero.
    """
    stages: list[Any] = []
    in_channels = 4 if fourth_channel else 3
    for full_width_counts in _VGG_STAGE_CHANNELS:
        channel_counts = [scale_channel_count(count, arguments.width) for count in full_width_counts]
        stage = vgg.make_layers([*channel_counts], batch_norm=arguments.width != 1)
        stage[0] = nn.Conv2d(in_channels, channel_counts[0], 3, padding=1)
        if stages:
            stage = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), *stage)
        stages.append(stage)
        in_channels = channel_counts[-1]
    if arguments.pretrained:
        load_imagenet_weights(nn.Sequential(*stages), "vgg16.tv_in1k")
    nn.init.zeros_(stages[0][0].weight[:, 3:])
    return stages


def build_mobilenet_layers(arguments: ModelArguments, epnets: bool = False) -> nn.Sequential:
    """Build the 18 layers of MobileNetV2.

    Args:
        arguments: Supplies `width` and `pretrained`.
        epnets: Build the EPNets variant, which uses h-swish in its stem and in its 5 x 5 blocks.
    """
    in_channels = scale_channel_count(32, arguments.width)
    layers = nn.Sequential(build_conv_block(3, in_channels, 3, 2, nn.Hardswish if epnets else nn.ReLU6))
    for full_width_count, block_count, first_stride, epnets_kernel_size in _MOBILENET_STAGES:
        out_channels = scale_channel_count(full_width_count, arguments.width)
        kernel_size = 3
        activation: Activation = nn.ReLU6
        if epnets:
            kernel_size = epnets_kernel_size
            activation = nn.Hardswish if kernel_size == 5 else nn.ReLU
        for block_index in range(block_count):
            stride = first_stride if block_index == 0 else 1
            expansion_ratio = _EXPANSION_RATIO if len(layers) > 1 else 1
            layers.append(
                InvertedResidual(in_channels, out_channels, expansion_ratio, kernel_size, stride, activation)
            )
            in_channels = out_channels
    if arguments.pretrained:
        load_imagenet_weights(layers, "mobilenetv2_100.ra_in1k")
    return layers


class InvertedResidual(nn.Module):
    """MobileNetV2's linear bottleneck: 1 x 1 expansion, depthwise convolution, linear 1 x 1 projection."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        expansion_ratio: int,
        kernel_size: int,
        stride: int,
        activation: Activation,
    ) -> None:
        super().__init__()
        hidden_channels = in_channels * expansion_ratio
        expansion: nn.Module = nn.Identity()
        if expansion_ratio > 1:
            expansion = build_conv_block(in_channels, hidden_channels, 1, 1, activation)
        self.layers = nn.Sequential(
            expansion,
            build_depthwise_block(hidden_channels, kernel_size, stride, activation),
            build_conv_block(hidden_channels, out_channels, 1, 1, None),
        )
        self._has_shortcut = stride == 1 and in_channels == out_channels

    def forward(self, features: Tensor) -> Tensor:
        """Apply the block, and add its input if the shapes match."""
        residual: Tensor = self.layers(features)
        return features + residual if self._has_shortcut else residual


def load_imagenet_weights(layers: nn.Module, model_name: str) -> None:
    """Copy the pretrained weights of the timm model `model_name` into `layers`.

    Raises:
        UserError: The weights cannot be downloaded.
    """
    try:
        source = timm.create_model(model_name, pretrained=True)
    except OSError as error:
        raise UserError(f"cannot download the ImageNet weights timm/{model_name}: {error}") from error
    copy_weights(source, layers)


@torch.no_grad()
def copy_weights(source: nn.Module, destination: nn.Module) -> None:
    """Copy the leading tensors of the RGB network `source` into the BGR network `destination`, in order.

    Kernels are zero-padded where `destination` has a larger kernel size or more input channels.
    """
    first_kernel, *other_tensors = source.state_dict().values()
    source_tensors = [first_kernel.flip(1), *other_tensors]
    for target, weights in zip(destination.state_dict().values(), source_tensors):
        if target.ndim == 4:
            spatial_padding = (target.shape[2] - weights.shape[2]) // 2
            channel_padding = target.shape[1] - weights.shape[1]
            weights = functional.pad(weights, [spatial_padding] * 4 + [0, channel_padding])
        target.copy_(weights)
