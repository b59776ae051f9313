"""Defines the strand detector with its batches and loss.

Two differences from the default detector speed up training on a CPU. All its convolutions are dense.
And its positive cells come from the renderer's defect points, whereas the task-aligned loss would have
to find them inside a mostly empty box.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from grid_perception.core.arrays import Floats, Pixels, SizeWH
from grid_perception.core.taxonomy import STRAND_CLASSES
from grid_perception.synthetic.conductor.crop_generator import SamplePool
from grid_perception.synthetic.conductor.detector_crops import DefectCrop, DetectorCropGenerator
from grid_perception.training.networks.anchor_free import AnchorFreeDetector
from grid_perception.training.networks.backbone import Backbone
from grid_perception.training.networks.layers import build_conv_block

_STRIDE = 8
_BATCH_PIXELS = 20 * 256 * 96


class _CropFormat(NamedTuple):
    """Describes the crops of one kind of batch."""

    size_wh: SizeWH
    is_horizontal: bool  # whether the conductor is aligned with the x axis
    probability: float


# The inspector extracts horizontal crops. The rotated ones train the detector for the sliding-window scan.
_CROP_FORMATS = (
    _CropFormat((256, 64), True, 0.35),
    _CropFormat((256, 128), True, 0.53),
    _CropFormat((160, 128), False, 0.12),
)


class _ContextBackbone(nn.Module):
    """Produces one feature map at stride 8, with a receptive field of about 300 px."""

    strides = (_STRIDE,)
    channels = (64,)

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.fine = Backbone(_STRIDE, pretrained)
        self.fine.stem[1:].requires_grad_(True)  # ImageNet features respond weakly to one-pixel lines.
        self.middle = _build_downsampling_stage(64)
        self.coarse = _build_downsampling_stage(64)
        self.mixer = build_conv_block(64, 64)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the stride 8 features, summed with the upsampled features of strides 16 and 32."""
        (fine,) = self.fine(pixels)
        middle = self.middle(fine)
        middle = self.mixer(middle + functional.interpolate(self.coarse(middle), scale_factor=2.0))
        return [fine + functional.interpolate(middle, scale_factor=2.0)]


def _build_downsampling_stage(channels: int) -> nn.Module:
    return nn.Sequential(*(build_conv_block(channels, channels, stride=stride) for stride in (2, 1, 1)))


class StrandDetector(AnchorFreeDetector):
    """Predicts two logits per cell: whether a defect is present, and whether it is a loose strand."""

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__(len(STRAND_CLASSES), widths=(40,), backbone=_ContextBackbone(pretrained))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (batch, 2, cells) and xyxy boxes (batch, 4, cells)."""
        logits, xyxy, _ = self.predict_logits(pixels)
        presence = logits[:, :1].sigmoid()
        loose_probability = logits[:, 1:].sigmoid()
        # The more likely class gets the full presence score, so class uncertainty cannot suppress a defect.
        class_factors = (2 * torch.cat([1 - loose_probability, loose_probability], dim=1)).clamp(max=1)
        return presence * class_factors, xyxy


class DetectorBatchFactory:
    """Samples batches that reuse each crop with random flips, since rendering is slower than training."""

    def __init__(self, crops: DetectorCropGenerator) -> None:
        self._crops = crops
        self._pools = [
            SamplePool(
                partial(crops.generate_crop, size_wh, is_horizontal),
                crops.rng,
                mean_use_count=3,
                size=int(3000 * probability),
            )
            for size_wh, is_horizontal, probability in _CROP_FORMATS
        ]

    def __call__(self, rng: np.random.Generator) -> tuple[Pixels, Floats]:
        """Return a batch of one random crop format, and its targets from `build_cell_targets`."""
        self._crops.reseed_from(rng)
        probabilities = [crop_format.probability for crop_format in _CROP_FORMATS]
        format_index = rng.choice(len(_CROP_FORMATS), p=probabilities)
        width, height = _CROP_FORMATS[format_index].size_wh
        images, targets = [], []
        for _ in range(_BATCH_PIXELS // (width * height)):
            crop = self._pools[format_index].get_sample()
            pixels, target = apply_random_flips(crop.pixels, build_cell_targets(crop), rng)
            images.append(pixels)
            targets.append(target)
        return np.stack(images), np.stack(targets)


def build_cell_targets(crop: DefectCrop) -> Floats:
    """Return (7, rows, columns) targets: defect point mask, near-defect mask, class id, and xyxy box."""
    height, width = crop.pixels.shape[:2]
    target = np.zeros((7, height // _STRIDE, width // _STRIDE), np.float32)
    if crop.label:
        left, top, right, bottom = (int(edge // _STRIDE) for edge in crop.label.xyxy)
        columns, rows = (crop.defect_points // _STRIDE).astype(int).T
        target[0, rows, columns] = not crop.label.ignore
        target[1, max(top - 1, 0) : bottom + 2, max(left - 1, 0) : right + 2] = 1
        target[2:] = np.reshape([STRAND_CLASSES.index(crop.label.class_name), *crop.label.xyxy], (5, 1, 1))
    return target


def apply_random_flips(pixels: Pixels, target: Floats, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Flip `pixels` and their cell `target` along x and along y, each with probability 0.5."""
    for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():  # 0 is x, 1 is y
        pixels = cv2.flip(pixels, 1 - axis)  # type: ignore[assignment]
        target = np.flip(target, 2 - axis).copy()
        target[[3 + axis, 5 + axis]] = pixels.shape[1 - axis] - target[[5 + axis, 3 + axis]]
    return pixels, target


def compute_strand_loss(model: StrandDetector, pixels: Tensor, targets: Floats) -> Tensor:
    """Return the sum of the presence, box and class losses, averaged over the batch."""
    logits, xyxy, _ = model.predict_logits(pixels)
    with torch.autocast(pixels.device.type, enabled=False):
        target = torch.as_tensor(targets, device=pixels.device).flatten(2)
        presence_logits = logits[:, 0]
        defect_mask, near_mask = target[:, 0], target[:, 1]
        defect_cell_counts = defect_mask.sum(dim=1, keepdim=True)
        has_defect = defect_cell_counts > 0
        # Every defect has the same total weight, regardless of its number of cells.
        positive_weights = defect_mask / defect_cell_counts.clamp(min=1)
        positive_losses = positive_weights * functional.softplus(-presence_logits)
        cell_losses = positive_losses + 0.1 * (1 - near_mask) * functional.softplus(presence_logits)
        # Inference classifies a crop by its maximum score, so the maxima have their own loss terms.
        max_positive_logits = (presence_logits - 1e3 * (1 - defect_mask)).amax(dim=1)
        max_positive_losses = functional.softplus(-max_positive_logits) * has_defect[:, 0]
        max_negative_losses = functional.softplus((presence_logits - 1e3 * near_mask).amax(dim=1))

        # Any cell near a defect may activate, so it must predict the box in proportion to its score.
        is_near = near_mask > 0
        box_weights = (defect_mask + near_mask * presence_logits.detach().sigmoid()) * has_defect
        box_weights = (box_weights / box_weights.sum(dim=1, keepdim=True).clamp(min=1))[is_near]
        near_targets = target.transpose(1, 2)[is_near]
        box_losses = generalized_box_iou_loss(xyxy.transpose(1, 2)[is_near], near_targets[:, 3:])
        class_losses = functional.binary_cross_entropy_with_logits(
            logits[:, 1][is_near], near_targets[:, 2], reduction="none"
        )
        loss: Tensor = (
            cell_losses.sum()
            + 0.3 * max_positive_losses.sum()
            + 1.3 * max_negative_losses.sum()
            + box_weights @ (3 * box_losses + 0.5 * class_losses)
        )
    return loss / len(pixels)
