"""Preprocessing and output decoding for the switch angle regressor (the bundle's `reader` network).

The network predicts the direction of the handle's axis, not the line from the plate's centre to the
handle's tip. In an oblique view parallax translates a raised handle but does not rotate its axis, so
projecting onto the plate's axes removes perspective and roll exactly.
"""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.detections import SwitchReadings
from grid_perception.core.errors import UserError
from grid_perception.core.frame import resize_image
from grid_perception.inference.manifest import AngleRegressorSettings
from grid_perception.inference.network import Network
from grid_perception.inspectors.switch.edge_refinement import align_axes_to_context, refine_directions

CROP_PX = 112
PADDING_BGR = (114, 114, 114)

# The columns of the regressor's output. Directions have y up.
AXIS = slice(0, 2)  # cosine and sine of twice the handle's angle in the image
POINTING = slice(2, 4)  # its component along the axis is the logit that this end is the pointer
PLATE = slice(4, 7)  # rotation of the plate's x and y axes (radians), log of the ratio of their lengths
CORNERS = slice(7, 15)  # x, y of four corners; the crop spans -1 to 1, y down
IS_SWITCH, IS_LEGIBLE, IS_HANDLE = 15, 16, 17  # logits
LOG_ERROR = 18  # log of the expected error of the plate angle, in degrees
LOG_PLATE_ERROR = 19  # log of the expected error of the plate's axes alone, in degrees
OUTPUT_SIZE = 20

_MIN_LEGIBLE_SIZE_PX = 20
_UNCERTAINTY_PER_MEAN_ERROR = 2.3  # the 90th percentile of a Laplace distribution's absolute value
_MAX_UNCERTAINTY_DEG = 20.0  # above it, a measurement cannot distinguish detents 45° apart
_CONTEXT_ALIGNMENT_THRESHOLD_DEG = 2.5  # plate axes with a larger expected error are aligned to the context
_MAX_ALIGNMENT_UNCERTAINTY_DEG = 6.0  # above it, any diagonal line near the switch could attract its axes
_MIN_HANDLE_LOGIT = -1.0  # biased towards "handle", since an unlisted selector never raises an alarm
_MIN_POINTING_LOGIT = 2.5  # a probability of 92%, since a wrong direction is worse than none


def measure_switches(
    regressor: Network, settings: AngleRegressorSettings, pixels: np.ndarray, xyxy: np.ndarray
) -> tuple[SwitchReadings, np.ndarray]:
    """Measure the handle angle and the plate geometry of the switch in each box.

    Args:
        regressor: The bundle's `reader` network.
        settings: The crop context and score calibration of `regressor`.
        pixels: The full-resolution BGR image.
        xyxy: N x 4 boxes in `pixels`.

    Returns:
        The readings, with NaN angles for illegible switches, and the probability that each box is a switch.

    Raises:
        UserError: If the network's output is not finite.
    """
    if not len(xyxy):
        return _create_empty_readings(), np.empty(0, np.float32)
    matrices = np.array([compute_crop_matrix(box, settings.context) for box in xyxy])
    crops = np.stack([extract_crop(pixels, matrix) for matrix in matrices])
    outputs, edge_logits = regressor.run_batch(crops)
    if not (np.isfinite(outputs).all() and np.isfinite(edge_logits).all()):
        raise UserError(f"the switch angle regressor returned NaN or infinity on backend {regressor.backend}")
    directions = refine_directions(crops, decode_coarse_directions(outputs), edge_logits)

    plate_errors_deg = np.exp(outputs[:, LOG_PLATE_ERROR])
    needs_alignment = (plate_errors_deg > _CONTEXT_ALIGNMENT_THRESHOLD_DEG) & (outputs[:, IS_SWITCH] > 0)
    for index in np.flatnonzero(needs_alignment):
        uncertainty_rad = np.radians(min(plate_errors_deg[index], _MAX_ALIGNMENT_UNCERTAINTY_DEG))
        plate_axes = directions[index, 1:]
        directions[index, 1:] = align_axes_to_context(pixels, xyxy[index], plate_axes, uncertainty_rad)

    handle_axes = directions[:, 0]
    pointing_x, pointing_y = outputs[:, POINTING].T
    pointing_logits = pointing_x * np.cos(handle_axes) + pointing_y * np.sin(handle_axes)
    image_angles = handle_axes + np.pi * (pointing_logits < 0)
    plate_angles = project_onto_plate(image_angles, build_plate_parameters(directions, outputs))
    is_directed = np.abs(pointing_logits) > _MIN_POINTING_LOGIT
    uncertainties_deg = _UNCERTAINTY_PER_MEAN_ERROR * np.exp(outputs[:, LOG_ERROR])
    is_legible = (
        (outputs[:, IS_LEGIBLE] > 0)
        & (uncertainties_deg <= _MAX_UNCERTAINTY_DEG)
        & (boxes.compute_sizes_wh(xyxy).max(axis=1) >= _MIN_LEGIBLE_SIZE_PX)
    )

    def to_wrapped_degrees(angles_rad: np.ndarray) -> np.ndarray:
        angles_deg = np.degrees(angles_rad) % np.where(is_directed, 360, 180)
        return np.where(is_legible, angles_deg, np.nan).astype(np.float32)

    crop_corners = (outputs[:, CORNERS].reshape(-1, 4, 2) + 1) * CROP_PX / 2
    readings = SwitchReadings(
        kinds=np.where(outputs[:, IS_HANDLE] > _MIN_HANDLE_LOGIT, "handle", "selector"),
        plate_angles_deg=to_wrapped_degrees(plate_angles),
        image_angles_deg=to_wrapped_degrees(image_angles),
        uncertainties_deg=np.where(is_legible, uncertainties_deg, np.nan).astype(np.float32),
        is_directed=is_directed & is_legible,
        plate_corners=((crop_corners - matrices[:, None, :, 2]) / matrices[:, :1, :1]).astype(np.float32),
    )
    # This form of the sigmoid cannot overflow.
    switch_probabilities = (1 + np.tanh((outputs[:, IS_SWITCH] - settings.even_odds_logit) / 2)) / 2
    return readings, switch_probabilities


def _create_empty_readings() -> SwitchReadings:
    empty = np.empty(0, np.float32)
    return SwitchReadings(
        kinds=empty.astype(str),
        plate_angles_deg=empty,
        image_angles_deg=empty,
        uncertainties_deg=empty,
        is_directed=np.empty(0, bool),
        plate_corners=empty.reshape(0, 4, 2),
    )


def decode_coarse_directions(outputs: np.ndarray) -> np.ndarray:
    """Return the predicted directions of the handle axis and the plate's x and y axes, as N x 3 radians."""
    cosine, sine = outputs[:, AXIS].T
    x_rotation, y_rotation, _ = outputs[:, PLATE].T
    return np.stack([np.arctan2(sine, cosine) / 2, x_rotation, y_rotation + np.pi / 2], axis=1)


def build_plate_parameters(directions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the `PLATE` columns of `outputs`, with their rotations taken from the N x 3 `directions`."""
    return np.stack([directions[:, 1], directions[:, 2] - np.pi / 2, outputs[:, PLATE][:, 2]], axis=1)


def compute_crop_matrix(xyxy: np.ndarray, context: float) -> np.ndarray:
    """Return the 2 x 3 affine transform from source pixels to the square crop centred on a box.

    Args:
        xyxy: One box, in source pixels.
        context: The crop's side as a multiple of the box's long side.
    """
    x1, y1, x2, y2 = xyxy.tolist()
    scale = CROP_PX / (context * max(x2 - x1, y2 - y1, 1))
    left, top = (CROP_PX - scale * (x1 + x2)) / 2, (CROP_PX - scale * (y1 + y2)) / 2
    return np.array([[scale, 0, left], [0, scale, top]])


def extract_crop(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Warp `pixels` by the 2 x 3 `matrix` to a `CROP_PX` square, in a time independent of the box size."""
    oversampling = 2 if abs(matrix[0, 0]) < 0.4 else 1
    warp = matrix * oversampling
    warp[:, 2] += 0.5 * warp[:, :2].sum(axis=1) - 0.5  # OpenCV's origin is a pixel centre
    side = CROP_PX * oversampling
    crop = cv2.warpAffine(pixels, warp, (side, side), borderValue=PADDING_BGR)
    return resize_image(np.asarray(crop), (CROP_PX, CROP_PX))


def encode_plate_axes(panel_axes: np.ndarray) -> np.ndarray:
    """Encode a plate's axes as the three `PLATE` values.

    Args:
        panel_axes: 2 x 2. The columns are the image vectors (y down) of the plate's right and up directions.
    """
    (right_x, up_x), (right_y, up_y) = panel_axes
    length_ratio = np.hypot(right_x, right_y) / np.hypot(up_x, up_y)
    return np.array([np.arctan2(-right_y, right_x), np.arctan2(-up_x, -up_y), np.log(length_ratio)])


def project_onto_plate(image_angles: np.ndarray, plate_parameters: np.ndarray) -> np.ndarray:
    """Convert N angles in the image to angles on their plates (N x 3 `PLATE` values), in radians."""
    x_rotation, y_rotation, log_length_ratio = plate_parameters.T
    plate_x, plate_y = np.cos(image_angles - y_rotation), np.sin(image_angles - x_rotation)
    return np.asarray(np.arctan2(plate_y * np.exp(log_length_ratio), plate_x))
