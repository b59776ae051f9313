"""Defines the attention network, which locates conductors, with its targets and loss."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.inspectors.strand.conductors import CELL_PX
from grid_perception.synthetic.conductor.attention_crops import AttentionCropGenerator
from grid_perception.training.networks.backbone import Backbone
from grid_perception.training.networks.layers import build_conv_block

_BATCH_SIZE = 12
_MAX_POSITIVE_DISTANCE_PX = 4.5  # slightly over half a cell, so that every wire has positive cells
_MIN_NEGATIVE_DISTANCE_PX = 8.0
_DISTANT_WIRE_POINT = (1e4, 1e4, 0, 1)  # sentinel, so that a crop without wires has a nearest point


class AttentionNetwork(nn.Module):
    """Predicts the map that `inspectors.strand.conductors.decode_attention` decodes."""

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        self.backbone = Backbone(CELL_PX, pretrained)
        # Only length distinguishes a wire from a twig or a brace, so a large receptive field is needed.
        self.context = nn.Sequential(
            build_conv_block(64, 48, stride=2),
            build_conv_block(48, 48),
            build_conv_block(48, 48),
            build_conv_block(48, 32),
        )
        self.lateral = build_conv_block(64, 32, 1)
        self.mixer = build_conv_block(32, 32)
        self.predictor = nn.Conv2d(32, 6, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return a presence logit and five geometry values per cell, as (batch, 6, rows, columns)."""
        (features,) = self.backbone(pixels)
        context = functional.interpolate(self.context(features), scale_factor=2.0)
        attention: Tensor = self.predictor(self.mixer(self.lateral(features) + context))
        return attention


def sample_attention_batch(crops: AttentionCropGenerator, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Return a batch of synthetic crops and their targets from `build_attention_target`."""
    crops.reseed_from(rng)
    images, targets = [], []
    for _ in range(_BATCH_SIZE):
        pixels, wire_points, is_fully_labelled = crops.generate_crop()
        images.append(pixels)
        targets.append(build_attention_target(wire_points, is_fully_labelled, crops.CROP_SIZE_PX))
    return np.stack(images), np.stack(targets)


def build_attention_target(wire_points: np.ndarray, is_fully_labelled: bool, side: int) -> Floats:
    """Build the per-cell training target of a square crop.

    Args:
        wire_points: Points on the wires, as (N, 4) rows of x, y, heading in radians and width in pixels.
        is_fully_labelled: Whether `wire_points` covers every wire in the crop.
        side: The crop side in pixels.

    Returns:
        An (8, rows, columns) array: the positive, negative and assumed-negative masks, then for the nearest
        wire the x and y offset in cells, the cosine and sine of twice its heading, and its log width.
    """
    cell_count = side // CELL_PX
    grid = np.mgrid[:cell_count, :cell_count][::-1].reshape(2, -1)
    cell_x, cell_y = (grid + 0.5).astype(np.float32) * CELL_PX
    is_near_crop = (np.abs(wire_points[:, :2] - side / 2) < side / 2 + 16).all(axis=1)
    points = np.vstack([wire_points[is_near_crop], _DISTANT_WIRE_POINT]).astype(np.float32)
    x, y, _, width = points.T
    # Subtracting part of the width assigns the cells that a thick cable covers to that cable.
    distances = np.sqrt((x - cell_x[:, None]) ** 2 + (y - cell_y[:, None]) ** 2) - 0.2 * width
    min_distances = distances.min(axis=1)
    x, y, heading, width = points[distances.argmin(axis=1)].T
    is_positive = min_distances < _MAX_POSITIVE_DISTANCE_PX
    is_negative = min_distances > _MIN_NEGATIVE_DISTANCE_PX + 0.2 * width
    normal_offset = ((y - cell_y) * np.cos(heading) - (x - cell_x) * np.sin(heading)) / CELL_PX
    channels = [
        is_positive,
        is_negative & is_fully_labelled,
        is_negative & (not is_fully_labelled),
        -normal_offset * np.sin(heading),
        normal_offset * np.cos(heading),
        np.cos(2 * heading),
        np.sin(2 * heading),
        np.log(width),
    ]
    return np.array(channels, np.float32).reshape(-1, cell_count, cell_count)


def compute_attention_loss(model: AttentionNetwork, pixels: Tensor, targets: Floats) -> Tensor:
    """Return the presence loss plus the geometry loss, divided by the number of positive cells."""
    output = model(pixels).float()
    target = torch.as_tensor(targets, device=pixels.device)
    logits = output[:, 0]
    positive, negative, assumed_negative = target[:, :3].unbind(1)
    presence_loss = 1.5 * positive * functional.softplus(-logits) + negative * functional.softplus(logits)
    # Most photos contain unlabelled real wires. The loss of their cells is bounded, or the network would
    # learn to detect only rendered wires.
    presence_loss = presence_loss - assumed_negative * torch.log1p(-0.96 * logits.sigmoid())
    geometry_loss = functional.smooth_l1_loss(output[:, 1:], target[:, 3:], reduction="none", beta=0.1)
    # The width sets the scale of the detector's crop, so it has triple weight.
    geometry_loss = geometry_loss.sum(dim=1) + 2 * geometry_loss[:, -1]
    # A cell at the edge of a cable may also activate, and must then predict the geometry of that cable.
    geometry_weights = positive + (1 - positive - negative - assumed_negative) * logits.detach().sigmoid()
    loss: Tensor = (presence_loss + geometry_weights * geometry_loss).sum() / positive.sum().clamp(min=1)
    return loss
