"""Adapts MobileNetV4-conv-small to unnormalised BGR input."""

from __future__ import annotations

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from grid_perception.training.networks.layers import optimise_depthwise_training

_TIMM_MODEL_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
_CHANNELS_BY_STRIDE = {8: 64, 16: 96, 32: 128}


class Backbone(nn.Module):
    """Extracts feature maps at strides from 8 to `last_stride`.

    The layers up to stride 4 are frozen: low-level features transfer without fine-tuning, and the
    largest feature maps are the most expensive to back-propagate through.
    """

    def __init__(self, last_stride: int = 32, pretrained: bool = True) -> None:
        super().__init__()
        source: Any = timm.create_model(_TIMM_MODEL_NAME, pretrained=pretrained).eval()
        self.strides = [stride for stride in _CHANNELS_BY_STRIDE if stride <= last_stride]
        self.channels = [_CHANNELS_BY_STRIDE[stride] for stride in self.strides]
        convolutions = [fuse_conv_bn_eval(source.conv_stem, source.bn1)]
        convolutions += [fuse_conv_bn_eval(block.conv, block.bn1) for block in source.blocks[0]]
        _fold_normalisation(convolutions[0], source.pretrained_cfg["mean"], source.pretrained_cfg["std"])
        self.stem = nn.Sequential()
        for convolution in convolutions:
            self.stem.extend([convolution, nn.ReLU(inplace=True)])
        self.stem.requires_grad_(False)
        self.stages = nn.ModuleList(source.blocks[1 : 1 + len(self.strides)]).train()
        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                optimise_depthwise_training(layer)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return one feature map per stride for the NCHW batch `pixels`, which is BGR from 0 to 255."""
        feature_maps = [self.stem(pixels)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


@torch.no_grad()
def _fold_normalisation(first_layer: nn.Conv2d, mean_rgb: list[float], std_rgb: list[float]) -> None:
    """Fold ImageNet normalisation and BGR-to-RGB conversion into the weights of `first_layer`."""
    assert first_layer.bias is not None
    mean = 255 * torch.tensor(mean_rgb).view(1, 3, 1, 1)
    std = 255 * torch.tensor(std_rgb).view(1, 3, 1, 1)
    weight = first_layer.weight / std
    first_layer.bias -= (weight * mean).sum(dim=(1, 2, 3))
    first_layer.weight.copy_(weight.flip(1))
