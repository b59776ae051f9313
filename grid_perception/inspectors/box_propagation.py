"""Propagation of boxes from one video frame to the next, by sparse optical flow."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels, SizeWH
from grid_perception.core.detections import Detections

_WINDOW_WH = (15, 15)
_PYRAMID_LEVEL_COUNT = 3
_TERMINATION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05)
_MAX_WINDOW_ERROR = 14  # the mean absolute difference of a matched window, in 8-bit levels


class Propagation(NamedTuple):
    """Holds the boxes that optical flow could follow."""

    groups: list[Detections]
    median_offset: Floats  # x, y, x, y in source pixels
    lost_fraction: float  # of the boxes, weighted by score


def propagate_detections(
    groups: Sequence[Detections], previous_grey: Pixels, grey: Pixels, size_wh: SizeWH
) -> Propagation:
    """Translate each box by the optical flow at its own centre, which allows for parallax.

    Args:
        groups: Detections in the previous frame, in source pixels.
        previous_grey: The previous frame, downscaled.
        grey: The current frame, at the same size.
        size_wh: The size of the source.
    """
    detections = Detections.concatenate(groups)
    if not len(detections):
        return Propagation(list(groups), np.zeros(4, np.float32), 0.0)
    scale_xy = np.divide(grey.shape[::-1], size_wh, dtype=np.float32)
    flow_xy, errors = _compute_flow(previous_grey, grey, boxes.compute_centres(detections.xyxy) * scale_xy)
    is_textureless = np.isinf(errors)
    if is_textureless.any():  # A uniform centre has no measurable flow, but the box's outline has.
        corners = detections.xyxy[is_textureless, :2] * scale_xy
        flow_xy[is_textureless], errors[is_textureless] = _compute_flow(previous_grey, grey, corners)
    is_followed = errors <= _MAX_WINDOW_ERROR
    offsets = np.tile(flow_xy / scale_xy, 2)
    xyxy = boxes.clip_boxes(detections.xyxy + offsets, size_wh)
    is_followed &= boxes.compute_areas(xyxy) > 0
    boundaries = np.cumsum([len(group) for group in groups])[:-1]
    moved_groups = [
        replace(group, xyxy=group_xyxy)[is_group_followed]
        for group, group_xyxy, is_group_followed in zip(
            groups, np.split(xyxy, boundaries), np.split(is_followed, boundaries)
        )
    ]
    median_offset = np.median(offsets[is_followed], axis=0) if is_followed.any() else np.zeros(4, np.float32)
    return Propagation(
        moved_groups, median_offset, float(np.average(~is_followed, weights=detections.scores))
    )


def _compute_flow(previous_grey: Pixels, grey: Pixels, points_xy: Floats) -> tuple[Floats, Floats]:
    """Return the N x 2 displacements of `points_xy`, and their errors, which are infinite on failure."""
    points_xy = points_xy.astype(np.float32)
    moved_xy, statuses, errors = cv2.calcOpticalFlowPyrLK(
        previous_grey,
        grey,
        points_xy,
        points_xy.copy(),
        winSize=_WINDOW_WH,
        maxLevel=_PYRAMID_LEVEL_COUNT,
        criteria=_TERMINATION,
    )
    return np.asarray(moved_xy - points_xy, np.float32), np.where(statuses == 1, errors, np.inf).ravel()
