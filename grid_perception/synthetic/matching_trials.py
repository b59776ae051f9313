"""Trials of asset matching on rendered panels, viewed from a pose that is offset from the reference pose."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from grid_perception.core.arrays import Floats
from grid_perception.site.registration import Features, extract_features, register_image
from grid_perception.sources.photos import encode_jpeg
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch import Panel

HANDLE_STYLES = ("pistol_grip", "bar", "cam_lever", "paddle")
_REFERENCE_DISTANCE_M = 1.3
_MIN_VISIBLE_FRACTION = 0.7


def make_offset_view(right_m: float, forward_m: float, yaw_deg: float) -> View:
    """Return the view of a 65° camera that is offset from the reference pose, 1.3 m in front of the panel.

    Args:
        right_m: The displacement to the right, parallel to the panel.
        forward_m: The displacement towards the panel.
        yaw_deg: The rotation to the left.
    """
    yaw_rad = math.radians(yaw_deg)
    depth_mm = 1000 * (_REFERENCE_DISTANCE_M - forward_m)
    distance_mm = depth_mm / math.cos(yaw_rad)
    target_mm = (1000 * right_m - depth_mm * math.tan(yaw_rad), 0)
    return View((1280, 720), 1000 / distance_mm, distance_mm, target_mm, yaw_deg=yaw_deg)


def count_asset_matches(
    reference_panel: Panel, inspected_panel: Panel, offset: tuple[float, float, float]
) -> Counter[str]:
    """Register an offset image of `inspected_panel` to one of `reference_panel`, using ground truth boxes.

    Args:
        reference_panel: The panel at commissioning.
        inspected_panel: The same panel at inspection, whose handles may have moved.
        offset: The arguments of `make_offset_view` for the inspection image.

    Returns:
        The numbers of "correct" and "incorrect" assignments, and of "unmatched" switches in both images.
    """
    reference_features, reference_xyxy, reference_ids = _capture_panel(
        reference_panel, make_offset_view(0, 0, 0), seed=0
    )
    features, detected_xyxy, detected_ids = _capture_panel(inspected_panel, make_offset_view(*offset), seed=1)
    registration = register_image(reference_features, reference_xyxy, features, detected_xyxy)
    assignments = registration.assignments if registration else {}
    correct_count = sum(
        reference_ids[reference_index] == detected_ids[detection_index]
        for reference_index, detection_index in assignments.items()
    )
    common_count = len(set(reference_ids) & set(detected_ids))
    return Counter(
        correct=correct_count,
        incorrect=len(assignments) - correct_count,
        unmatched=max(common_count - len(assignments), 0),
    )


def _capture_panel(panel: Panel, view: View, seed: int) -> tuple[Features, Floats, list[int]]:
    """Return the features of a rendered image, and the boxes and panel indices of its visible switches."""
    pixels, ground_truths = panel.render(view)
    indices = [
        index for index, truth in enumerate(ground_truths) if truth.visible_fraction > _MIN_VISIBLE_FRACTION
    ]
    jpeg = encode_jpeg(CameraEffects().apply_to_image(pixels, np.random.default_rng(seed)), 85)
    xyxy = np.array([ground_truths[index].xyxy for index in indices], np.float32)
    return extract_features(jpeg), xyxy, indices
