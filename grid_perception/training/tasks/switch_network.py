"""Defines the network and the loss of the switch angle regressor."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, pad, smooth_l1_loss

from grid_perception.inspectors.switch import angle_regressor as regressor
from grid_perception.inspectors.switch.edge_refinement import (
    compute_axis_difference,
    compute_edge_corrections,
)
from grid_perception.training.networks.backbone import Backbone
from grid_perception.training.networks.layers import build_conv_block
from grid_perception.training.tasks.switch_samples import SwitchSample

_FEATURE_CHANNELS = 128
_STEM_CHANNELS = 32
_ATTENTION_HEAD_COUNT = 4
_STRIDE = 16


class AngleRegressor(nn.Module):
    """Regresses the handle and plate geometry from attention-pooled features of a crop.

    Separate attention heads can follow the handle and the plate's edges, and the pooling averages out
    most of the int8 quantisation noise.
    """

    cell_centres: Tensor

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        self.backbone = Backbone(_STRIDE, pretrained)
        fine_channels, coarse_channels = self.backbone.channels
        self.fine_lateral = build_conv_block(fine_channels, _FEATURE_CHANNELS, stride=2)
        self.coarse_lateral = build_conv_block(coarse_channels, _FEATURE_CHANNELS, 1)
        self.mixer = build_conv_block(_FEATURE_CHANNELS, _FEATURE_CHANNELS)
        self.attention = nn.Linear(_FEATURE_CHANNELS, _ATTENTION_HEAD_COUNT)
        self.hidden = nn.Sequential(
            nn.Linear(_ATTENTION_HEAD_COUNT * (_FEATURE_CHANNELS + 2), 192), nn.ReLU()
        )
        self.output_head = nn.Linear(192, regressor.OUTPUT_SIZE)
        self.auxiliary_head = nn.Linear(_FEATURE_CHANNELS, 3)  # used only by `_compute_auxiliary_loss`
        self.edges_coarse = build_conv_block(_FEATURE_CHANNELS, 32, 1)
        self.edges_fine = build_conv_block(fine_channels, 32, 1)
        self.edges_mixer = build_conv_block(32, 16)
        self.edges_finest = build_conv_block(_STEM_CHANNELS, 16, 1)
        self.edges_last = build_conv_block(16, 16)
        self.edge_weight_head = nn.Conv2d(16, 3, 1)
        cell_count = regressor.CROP_PX // _STRIDE
        coordinates = (2 * torch.arange(cell_count) + 1) / cell_count - 1
        self.register_buffer("cell_centres", torch.cartesian_prod(coordinates, coordinates).flip(1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs (batch, OUTPUT_SIZE) and the edge weight logits (batch, 3, rows, columns)."""
        features, edge_logits = self.extract_features(pixels)
        return self.regress_outputs(features), edge_logits

    def extract_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features (batch, cells, channels) and the edge weight logits, in float32."""
        finest = self.backbone.stem(pixels)
        fine = self.backbone.stages[0](finest)
        features = self.mixer(self.fine_lateral(fine) + self.coarse_lateral(self.backbone.stages[1](fine)))
        edges = self.edges_fine(fine) + interpolate(self.edges_coarse(features), scale_factor=2.0)
        edges = self.edges_finest(finest) + interpolate(self.edges_mixer(edges), scale_factor=2.0)
        cell_features = features.flatten(2).transpose(1, 2).float()
        return cell_features, self.edge_weight_head(self.edges_last(edges)).float()

    def regress_outputs(self, features: Tensor) -> Tensor:
        """Pool `features` (batch, cells, channels) by attention, and return (batch, OUTPUT_SIZE) outputs."""
        weights = self.attention(features).transpose(1, 2).softmax(dim=2)
        pooled = torch.cat([weights @ features, 3 * weights @ self.cell_centres], dim=2)
        outputs: Tensor = self.output_head(self.hidden(pooled.flatten(1)))
        return outputs


def compute_regressor_loss(model: AngleRegressor, pixels: Tensor, samples: list[SwitchSample]) -> Tensor:
    """Return the sum of the handle, plate and switch classification losses, averaged over `samples`."""
    features, edge_logits = model.extract_features(pixels)
    crops, *label_arrays = (np.array(field_values) for field_values in zip(*samples))
    handle_axis, corners, plate, is_switch, is_legible, is_handle, is_directed = (
        torch.as_tensor(array, device=pixels.device).float() for array in label_arrays
    )
    with torch.autocast(pixels.device.type, enabled=False):  # bfloat16 cannot resolve one degree.
        outputs = model.regress_outputs(features)
        delta_x, delta_y = (handle_axis[:, 1] - handle_axis[:, 0]).T
        angles = torch.atan2(-delta_y, delta_x)
        target_axis = _to_unit_vectors(2 * angles)
        predicted_axis = outputs[:, regressor.AXIS]
        direction_errors, angle_errors = _compute_refined_errors(crops, outputs, edge_logits, angles, plate)
        refinement_losses = _compute_smooth_l1(
            direction_errors.clamp(-0.3, 0.3), torch.zeros_like(direction_errors)
        )
        # The perpendicular component changes the angle, so it has more weight than the parallel one.
        perpendicular = predicted_axis[:, 0] * target_axis[:, 1] - predicted_axis[:, 1] * target_axis[:, 0]
        pointing_logits = (outputs[:, regressor.POINTING] * _to_unit_vectors(angles)).sum(dim=1)
        handle_losses = (
            3 * _compute_smooth_l1(perpendicular, torch.zeros_like(perpendicular))
            + 1.5 * _compute_smooth_l1((predicted_axis * target_axis).sum(dim=1), torch.ones_like(angles))
            + 8 * refinement_losses[:, 0]
            + 0.2 * _compute_cross_entropy(pointing_logits, 0.5 + is_directed / 2)
            + 0.2 * _compute_cross_entropy(outputs[:, regressor.IS_HANDLE], is_handle)
            + 0.15 * _compute_laplace_nll(outputs[:, regressor.LOG_ERROR], angle_errors)
            + 0.5 * _compute_auxiliary_loss(model, features, handle_axis, target_axis)
        )
        plate_axis_errors = direction_errors[:, 1:].abs().mean(dim=1)
        plate_losses = (
            3 * _compute_smooth_l1(outputs[:, regressor.PLATE], plate).sum(dim=1)
            + 6 * refinement_losses[:, 1:].sum(dim=1)
            + 0.05 * _compute_laplace_nll(outputs[:, regressor.LOG_PLATE_ERROR], plate_axis_errors)
            + 2 * _compute_smooth_l1(outputs[:, regressor.CORNERS], corners.flatten(1)).mean(dim=1)
            + 0.5 * _compute_cross_entropy(outputs[:, regressor.IS_LEGIBLE], is_legible)
        )
        # Panels have far more distractors than illegible switches, so the latter are down-weighted.
        switch_weights = 1 - 0.75 * (is_switch - is_legible)
        switch_losses = switch_weights * _compute_cross_entropy(outputs[:, regressor.IS_SWITCH], is_switch)
        return (is_legible * handle_losses + is_switch * plate_losses + switch_losses).mean()


def _compute_refined_errors(
    crops: np.ndarray, outputs: Tensor, edge_logits: Tensor, angles: Tensor, plate: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the errors, in radians, that remain after edge refinement.

    Returns:
        The (batch, 3) errors of the handle axis and both plate axes, differentiable in `edge_logits`,
        and the (batch,) errors of the resulting handle angle on the plate.
    """
    output_array, angle_array, plate_array = (
        tensor.detach().cpu().numpy() for tensor in (outputs, angles, plate)
    )
    coarse_directions = regressor.decode_coarse_directions(output_array)
    corrections, log_weights = map(outputs.new_tensor, compute_edge_corrections(crops, coarse_directions))
    weights = pad(log_weights + edge_logits.flatten(2), (1, 0)).softmax(dim=2)[..., 1:]
    target_directions = np.stack([angle_array, plate_array[:, 0], plate_array[:, 1] + np.pi / 2], axis=1)
    coarse_errors = outputs.new_tensor(compute_axis_difference(coarse_directions, target_directions))
    direction_errors = coarse_errors + (weights * corrections).sum(dim=2)
    refined_directions = target_directions + direction_errors.detach().cpu().numpy()
    refined_plates = regressor.build_plate_parameters(refined_directions, output_array)
    predicted_angles = regressor.project_onto_plate(refined_directions[:, 0], refined_plates)
    target_angles = regressor.project_onto_plate(angle_array, plate_array)
    return direction_errors, outputs.new_tensor(compute_axis_difference(predicted_angles, target_angles))


def _compute_laplace_nll(log_scale_deg: Tensor, errors_rad: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood of `errors_rad`, differentiable only in the scale."""
    log_scale_deg = log_scale_deg.clamp(-2, 4)
    return errors_rad.detach().abs().rad2deg().clamp(max=30) / log_scale_deg.exp() + log_scale_deg


def _compute_auxiliary_loss(
    model: AngleRegressor, features: Tensor, handle_axis: Tensor, target_axis: Tensor
) -> Tensor:
    """Return a dense loss in which each cell predicts its proximity to the handle and the handle's axis."""
    predictions = model.auxiliary_head(features)
    tail = handle_axis[:, :1]
    direction = handle_axis[:, 1:] - tail
    offsets = model.cell_centres - tail
    projections = ((offsets * direction).sum(dim=2) / direction.square().sum(dim=2)).clamp(0, 1)
    proximity = torch.exp(-(offsets - projections[..., None] * direction).square().sum(dim=2) / 0.05)
    cell_targets = target_axis[:, None].expand(-1, len(model.cell_centres), -1)
    cell_losses = _compute_smooth_l1(predictions[..., 1:], cell_targets).sum(dim=2)
    axis_losses = (cell_losses * proximity).sum(dim=1) / proximity.sum(dim=1).clamp(min=1)
    return axis_losses + 2 * _compute_cross_entropy(predictions[..., 0], proximity).mean(dim=1)


def _to_unit_vectors(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def _compute_smooth_l1(predictions: Tensor, targets: Tensor) -> Tensor:
    return smooth_l1_loss(predictions, targets, reduction="none", beta=0.005)


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")
