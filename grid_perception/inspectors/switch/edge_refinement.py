"""Refinement of the angle regressor's coarse directions with image gradients.

The network can attribute edges to the handle or the plate, but its angles are accurate only to a few
degrees. Gradients are accurate to a fraction of a degree, but have no attribution. The correction is
therefore a mean of the patches' gradient orientations, with weights that the network predicts.
"""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core.frame import fit_size, resize_image

PATCH_PX = 4
# Gaussian gates around the coarse directions: the handle, whose sides may taper, and the plate's x and y.
_GATE_SIGMAS_RAD = np.radians([[13.0], [7.0], [7.0]]).astype(np.float32)
_MEAN_SHIFT_LOGIT_SCALE = 0.4
_MEAN_SHIFT_SIGMA_RAD = 0.14
_CONTEXT_SCALE = 7  # the context window's side, as a multiple of the box's long side
_CONTEXT_SIZE_PX = 160  # after resizing
_MIN_PEAK_RATIO = 1.6  # relative to the median of the orientation histogram
_BIN_ANGLES_RAD = np.radians(np.arange(180))
_HISTOGRAM_KERNEL = np.exp(-0.5 * (np.sin(_BIN_ANGLES_RAD - _BIN_ANGLES_RAD[:, None]) / np.radians(1.5)) ** 2)


def measure_edge_orientations(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edge orientation (radians, y up) and strength of each patch, from its structure tensor."""
    grey = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY).astype(np.float32), (3, 3), 0)
    gradient_x, gradient_y = cv2.Scharr(grey, cv2.CV_32F, 1, 0), cv2.Scharr(grey, cv2.CV_32F, 0, 1)
    grid_wh = pixels.shape[1] // PATCH_PX, pixels.shape[0] // PATCH_PX
    products: list[np.ndarray] = [gradient_x * gradient_x, gradient_y * gradient_y, gradient_x * gradient_y]
    xx, yy, xy = (resize_image(product, grid_wh) for product in products)
    anisotropy, doubled_orientations = cv2.cartToPolar(yy - xx, 2 * xy)
    coherence = anisotropy / (xx + yy + 1)
    return doubled_orientations.ravel() / 2, (np.sqrt(anisotropy) * coherence**2).ravel() + 1e-3


def compute_axis_difference(angles: np.ndarray, reference: np.ndarray | float) -> np.ndarray:
    """Return `angles - reference` for undirected axes, in radians from -pi/2 to pi/2."""
    differences = angles - reference
    return np.asarray(differences - np.pi * np.rint(differences / np.pi))


def compute_edge_corrections(
    crops: np.ndarray, coarse_directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each patch's correction to each coarse direction.

    Args:
        crops: N x H x W x 3, BGR.
        coarse_directions: N x 3 radians: the handle axis, and the plate's x and y axes.

    Returns:
        The corrections in radians, and their log weights. Both are N x 3 x patch count.
    """
    measurements = np.array([measure_edge_orientations(crop) for crop in crops])
    orientations, strengths = measurements[:, :1], measurements[:, 1:]
    corrections = compute_axis_difference(orientations, coarse_directions[..., None].astype(np.float32))
    return corrections, np.log(strengths / 100) - 0.5 * (corrections / _GATE_SIGMAS_RAD) ** 2


def refine_directions(
    crops: np.ndarray, coarse_directions: np.ndarray, edge_logits: np.ndarray
) -> np.ndarray:
    """Return `coarse_directions` plus the weighted mean of the edge corrections, as N x 3 radians.

    Args:
        crops: N x H x W x 3, BGR.
        coarse_directions: N x 3 radians: the handle axis, and the plate's x and y axes.
        edge_logits: The regressor's log weight for each crop, direction and patch.
    """
    corrections, log_weights = compute_edge_corrections(crops, coarse_directions)
    edge_logits = edge_logits.reshape(log_weights.shape)
    mean_corrections = _compute_weighted_mean(corrections, log_weights + edge_logits)
    # On real handles the coarse axis can have a large error, and the network then favours edges that
    # agree with it. One mean-shift step moves the axis towards the dominant orientation of the handle.
    handle_corrections = corrections[:, 0]
    log_strengths = log_weights[:, 0] + 0.5 * (handle_corrections / _GATE_SIGMAS_RAD[0]) ** 2
    log_kernel = -0.5 * ((handle_corrections - mean_corrections[:, :1]) / _MEAN_SHIFT_SIGMA_RAD) ** 2
    handle_log_weights = log_strengths + _MEAN_SHIFT_LOGIT_SCALE * edge_logits[:, 0] + log_kernel
    mean_corrections[:, 0] = _compute_weighted_mean(handle_corrections, handle_log_weights)
    return np.asarray(coarse_directions + mean_corrections)


def _compute_weighted_mean(corrections: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights.clip(-40, 40))
    # The 1 is the prior weight of a zero correction, which dominates if all edge weights are small.
    return np.asarray((weights * corrections).sum(axis=-1) / (1 + weights.sum(axis=-1)))


def align_axes_to_context(
    pixels: np.ndarray, xyxy: np.ndarray, plate_axes: np.ndarray, uncertainty_rad: float
) -> np.ndarray:
    """Rotate a plate's axes towards the dominant edge orientations around its box, if any are close.

    A circular bezel does not reveal camera roll, but the seams and labels of its cabinet do.

    Args:
        pixels: The full-resolution BGR image.
        xyxy: The switch's box in `pixels`.
        plate_axes: The directions of the plate's x and y axes, in radians.
        uncertainty_rad: The expected error of `plate_axes`.

    Returns:
        The two corrected directions, in radians.
    """
    centre = (xyxy[:2] + xyxy[2:]) / 2
    half_side = _CONTEXT_SCALE * (xyxy[2:] - xyxy[:2]).max() / 2
    (left, top), (right, bottom) = np.maximum([centre - half_side, centre + half_side], 0).astype(int)
    window = pixels[top:bottom, left:right]
    size_wh = fit_size((window.shape[1], window.shape[0]), _CONTEXT_SIZE_PX, PATCH_PX)
    orientations, strengths = measure_edge_orientations(resize_image(window, size_wh))
    bin_indices = np.rint(np.degrees(orientations)).astype(int) % 180
    # The square root prevents one bright cable or reflection from outweighing many low-contrast seams.
    histogram = np.bincount(bin_indices, np.sqrt(strengths), 180) @ _HISTOGRAM_KERNEL
    differences = compute_axis_difference(_BIN_ANGLES_RAD, plate_axes[:, None])
    peaks = np.maximum(histogram / np.median(histogram + 1e-6) - _MIN_PEAK_RATIO, 0) ** 2
    weights = peaks * np.exp(-0.5 * (differences / (2 * uncertainty_rad)) ** 2)
    correction_sums, weight_sums = (weights * differences).sum(axis=1), weights.sum(axis=1)
    # Roll rotates both axes equally, so it is the prior for an axis that has no nearby peak.
    roll = correction_sums.sum() / (weight_sums.sum() + 0.2)
    return np.asarray(plate_axes + (correction_sums + roll) / (weight_sums + 1))
