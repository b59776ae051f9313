"""Builds the convolution blocks that several networks share."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

Activation = Callable[..., nn.Module]


def build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    stride: int = 1,
    activation: Activation | None = nn.ReLU,
) -> nn.Module:
    """Build a convolution with batch norm and `activation`. With ReLU it exports as one int8 operator."""
    block: nn.Module = Conv2dNormActivation(
        in_channels, out_channels, kernel_size, stride, activation_layer=activation
    )
    return block


def build_depthwise_block(
    channels: int, kernel_size: int = 3, stride: int = 1, activation: Activation = nn.ReLU
) -> nn.Module:
    """Build a depthwise convolution with batch norm and `activation`."""
    block: nn.Sequential = Conv2dNormActivation(
        channels, channels, kernel_size, stride, groups=channels, activation_layer=activation
    )
    if (kernel_size, stride) != (3, 1):
        block[0].__class__ = _Float32Conv2d
    return block


def build_separable_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    stride: int = 1,
    activation: Activation = nn.ReLU,
) -> nn.Module:
    """Build a depthwise-separable convolution: a depthwise block followed by a pointwise block."""
    return nn.Sequential(
        build_depthwise_block(in_channels, kernel_size, stride, activation),
        build_conv_block(in_channels, out_channels, 1, 1, activation),
    )


def scale_channel_count(channel_count: int, width: float) -> int:
    """Scale `channel_count` by `width`, rounded to a multiple of 8 for the int8 kernels."""
    return 8 * max(1, round(channel_count * width / 8))


def optimise_depthwise_training(layer: nn.Conv2d) -> None:
    """Avoid the slowest gradients of a pretrained depthwise `layer`.

    A kernel other than 3 x 3 is frozen, and a strided layer runs in float32 on the CPU.
    """
    if layer.kernel_size != (3, 3):
        layer.requires_grad_(False)
    if layer.stride != (1, 1):
        layer.__class__ = _Float32Conv2d


class _Float32Conv2d(nn.Conv2d):
    """Convolves in float32 on the CPU.

    The bfloat16 gradients of large or strided depthwise kernels are up to 20 times slower there.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Return the convolution of `features`, in their dtype."""
        if features.dtype == torch.float32 or features.is_cuda:
            return super().forward(features)  # Export fuses batch norm only into a plain convolution.
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float()).to(features.dtype)
