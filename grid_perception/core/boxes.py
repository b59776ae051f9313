"""Geometry of axis-aligned boxes, as N x 4 arrays of x1, y1, x2, y2 in pixels.

Pairwise functions return a matrix with a row for each box of their first argument, and a column for each
box of their second.
"""

from __future__ import annotations

import numpy as np

from grid_perception.core.arrays import Floats, Mask, SizeWH

_EPSILON = np.float32(1e-9)


def compute_sizes_wh(xyxy: Floats) -> Floats:
    """Return the width and height of each box, as N x 2."""
    return xyxy[:, 2:] - xyxy[:, :2]


def compute_centres(xyxy: Floats) -> Floats:
    """Return the x and y of each box's centre, as N x 2."""
    return (xyxy[:, :2] + xyxy[:, 2:]) * np.float32(0.5)


def compute_areas(xyxy: Floats) -> Floats:
    """Return the area of each box in square pixels."""
    widths, heights = compute_sizes_wh(xyxy).T
    areas: Floats = widths * heights
    return areas


def clip_boxes(xyxy: Floats, size_wh: SizeWH) -> Floats:
    """Clip the boxes to an image of `size_wh`."""
    return np.clip(xyxy, 0, _to_xyxy_extent(size_wh))


def expand_boxes(xyxy: Floats, margin_fraction: float | Floats) -> Floats:
    """Move each edge outward by `margin_fraction` (a scalar, or one value per box) of the box's size."""
    margins = compute_sizes_wh(xyxy) * np.asarray(margin_fraction, np.float32).reshape(-1, 1)
    return xyxy + np.hstack([-margins, margins])


def rescale_boxes(xyxy: Floats, from_wh: SizeWH, to_wh: SizeWH) -> Floats:
    """Map the boxes from an image of size `from_wh` to the same image resized to `to_wh`."""
    return xyxy * (_to_xyxy_extent(to_wh) / _to_xyxy_extent(from_wh))


def compute_containment(inner: Floats, outer: Floats) -> Mask:
    """Return whether each box of `inner` lies entirely inside each box of `outer`."""
    is_top_left_inside = inner[:, None, :2] >= outer[:, :2]
    is_bottom_right_inside = inner[:, None, 2:] <= outer[:, 2:]
    is_contained: Mask = (is_top_left_inside & is_bottom_right_inside).all(axis=2)
    return is_contained


def compute_intersection_areas(first: Floats, second: Floats) -> Floats:
    """Return the pairwise intersection areas in square pixels."""
    widths = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    heights = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    areas: Floats = np.maximum(widths, 0) * np.maximum(heights, 0)
    return areas


def compute_iou(first: Floats, second: Floats) -> Floats:
    """Return the pairwise intersection over union."""
    intersection_areas = compute_intersection_areas(first, second)
    union_areas: Floats = compute_areas(first)[:, None] + compute_areas(second) - intersection_areas
    return intersection_areas / (union_areas + _EPSILON)


def compute_ios(first: Floats, second: Floats) -> Floats:
    """Return the pairwise intersection over the smaller area, which is 1 for a box inside another."""
    smaller_areas: Floats = np.minimum(compute_areas(first)[:, None], compute_areas(second))
    return compute_intersection_areas(first, second) / (smaller_areas + _EPSILON)


def compute_diou(first: Floats, second: Floats) -> Floats:
    """Return the pairwise distance IoU: IoU - (centre distance / diagonal of the enclosing box) ** 2."""
    centre_offsets = compute_centres(first)[:, None] - compute_centres(second)
    enclosing_top_left = np.minimum(first[:, None, :2], second[:, :2])
    enclosing_bottom_right = np.maximum(first[:, None, 2:], second[:, 2:])
    squared_diagonals = np.square(enclosing_bottom_right - enclosing_top_left).sum(axis=2)
    penalties: Floats = np.square(centre_offsets).sum(axis=2) / (squared_diagonals + _EPSILON)
    return compute_iou(first, second) - penalties


def _to_xyxy_extent(size_wh: SizeWH) -> Floats:
    width, height = size_wh
    return np.array([width, height, width, height], np.float32)
