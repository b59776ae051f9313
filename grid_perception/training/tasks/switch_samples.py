"""Converts rendered close-ups into augmented crops and targets for the switch angle regressor."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from grid_perception.inference.manifest import AngleRegressorSettings
from grid_perception.inspectors.switch.angle_regressor import (
    CROP_PX,
    PADDING_BGR,
    compute_crop_matrix,
    encode_plate_axes,
    extract_crop,
)
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.outlines import SQUARE_CORNERS, make_rotation_matrix
from grid_perception.synthetic.switch.close_ups import CloseUp
from grid_perception.synthetic.switch.panel import (
    compute_fraction_inside,
    compute_intersection_box,
    is_plate_covered_by_tag,
)

# The manifest settings of a regressor that is trained on these samples.
REGRESSOR_SETTINGS = AngleRegressorSettings(context=1.1, even_odds_logit=2.0)
_TRUNCATION_PROBABILITY = 0.3  # by the frame edge or by an occluder
_MIN_LEGIBLE_FRACTION = 0.3  # visible fraction of the handle's length
_MAX_LEGIBLE_BLUR = 0.08  # relative to the handle's length


class SwitchSample(NamedTuple):
    """Holds one crop and its targets. Points are normalised to -1..1 across the crop, with y down."""

    crop: np.ndarray
    handle_axis: np.ndarray  # (2, 2): tail and tip
    corners: np.ndarray  # (4, 2): the plate's corners
    plate: np.ndarray  # from `encode_plate_axes`
    is_switch: bool
    is_legible: bool
    is_handle: bool
    is_directed: bool


def augment_close_up(close_up: CloseUp, rng: np.random.Generator) -> SwitchSample:
    """Apply random camera effects, mirroring, rotation and truncation to `close_up` and its labels."""
    pixels = np.asarray(cv2.imdecode(np.frombuffer(close_up.jpeg, np.uint8), cv2.IMREAD_COLOR))
    side = len(pixels)
    handle_length = np.linalg.norm(close_up.handle_axis[1] - close_up.handle_axis[0])
    effects = CameraEffects.sample_random(rng, severity=side / 160)
    if rng.random() < 0.05:
        effects = replace(effects, blur_px=side * rng.uniform(0.015, 0.12))
    pixels = effects.apply_to_image(_jitter_colours(pixels, rng), rng)

    is_mirrored = rng.random() < 0.5
    stretch = np.exp(rng.normal(0, 0.03, 2)) * (-1 if is_mirrored else 1, 1)
    rotation = make_rotation_matrix(rng.uniform(-12, 12))
    linear = (rotation * stretch) @ _sample_off_axis_stretch(close_up.panel_axes, rng)
    silhouette = close_up.silhouette @ linear.T
    handle_axis = close_up.handle_axis @ linear.T
    visible_region = _sample_visible_region(silhouette, rng)
    box = compute_intersection_box(silhouette, visible_region)
    box = box + rng.normal(0, 0.035, 4) * (box[2:] - box[:2]).max()
    crop_matrix = compute_crop_matrix(box, REGRESSOR_SETTINGS.context)

    def to_crop_pixels(points: np.ndarray) -> np.ndarray:
        return np.asarray(points @ crop_matrix[:, :2].T + crop_matrix[:, 2])

    crop = extract_crop(pixels, np.c_[crop_matrix[:, :2] @ linear, crop_matrix[:, 2]])
    _fill_outside_region(crop, to_crop_pixels(visible_region), rng)
    corners = close_up.plate_corners @ linear.T
    panel_axes = linear @ close_up.panel_axes
    if is_mirrored:
        corners = corners[[1, 0, 3, 2]]
        panel_axes = panel_axes * (-1, 1)
    is_handle_visible = (
        not close_up.is_occluded
        and compute_fraction_inside(handle_axis, visible_region) >= _MIN_LEGIBLE_FRACTION
    )
    is_plate_covered = close_up.is_occluded and is_plate_covered_by_tag(handle_axis, corners)
    is_sharp = effects.blur_px < _MAX_LEGIBLE_BLUR * handle_length
    return SwitchSample(
        crop,
        to_crop_pixels(handle_axis) * 2 / CROP_PX - 1,
        to_crop_pixels(corners) * 2 / CROP_PX - 1,
        encode_plate_axes(panel_axes),
        is_switch=close_up.kind is not None and not is_plate_covered,
        is_legible=bool(close_up.kind and is_handle_visible and is_sharp),
        is_handle=close_up.kind == "handle",
        is_directed=close_up.is_directed,
    )


def _sample_off_axis_stretch(panel_axes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random 2 x 2 stretch that simulates a switch near the edge of a wide-angle frame.

    There, a plate can appear square although the view is oblique. Close-ups are rendered at the frame
    centre, so without this stretch the network would learn that a square plate implies no parallax.
    """
    directions, scales, _ = np.linalg.svd(panel_axes)
    strength = rng.uniform(0.3, 1.1)
    if rng.random() >= 0.5:
        strength = 0.0
    return np.asarray(directions * (scales[0] / scales) ** strength @ directions.T)


def _jitter_colours(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomise saturation, channel order and black level, to avoid overfitting the renderer's palette."""
    saturation = rng.uniform(0, 1.4) if rng.random() < 0.4 else 1.0
    permutation = np.eye(3)[rng.permutation(3)] if rng.random() < 0.15 else np.eye(3)
    haze = rng.uniform(-0.08, 0.2)
    colour_matrix = (saturation * permutation + (1 - saturation) / 3) * (1 - haze)
    return cv2.transform(pixels, np.c_[colour_matrix, np.full(3, 200 * haze)])


def _sample_visible_region(silhouette: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (4, 2) corners of a region that contains `silhouette` loosely, tightly or partially."""
    lower, upper = silhouette.min(axis=0), silhouette.max(axis=0)
    margins = np.full(4, 2.0)  # left, top, right, bottom, relative to the silhouette's size
    selector = rng.random()
    if selector < _TRUNCATION_PROBABILITY:
        margin = rng.uniform(-0.68, 0.1)
        margins[rng.choice(4, p=(0.17, 0.33, 0.17, 0.33))] = margin
    elif selector < _TRUNCATION_PROBABILITY + 0.07:
        margins = rng.uniform(-0.02, 0.15, 4)
    top_left = lower - margins[:2] * (upper - lower)
    bottom_right = upper + margins[2:] * (upper - lower)
    corners = top_left + (SQUARE_CORNERS + 1) / 2 * (bottom_right - top_left)
    centre = (lower + upper) / 2
    angle_deg = rng.uniform(-15, 15)
    if rng.random() >= 0.35:
        angle_deg = 0.0
    return np.asarray((corners - centre) @ make_rotation_matrix(angle_deg) + centre)


def _fill_outside_region(crop: np.ndarray, visible_region: np.ndarray, rng: np.random.Generator) -> None:
    """Fill `crop` in place outside the polygon `visible_region` with padding, black or a random colour."""
    colours = (PADDING_BGR, (0, 0, 0), (rng.uniform(0, 230) + rng.uniform(0, 25, 3)).tolist())
    outside_mask = np.ones(crop.shape[:2], np.uint8)
    cv2.fillConvexPoly(outside_mask, np.rint(visible_region - 0.5).astype(np.int32), (0,))
    fill_image = np.empty_like(crop)
    cv2.rectangle(fill_image, (0, 0), (CROP_PX, CROP_PX), colours[rng.choice(3, p=(0.7, 0.15, 0.15))], -1)
    cv2.copyTo(fill_image, outside_mask, crop)
