"""Converts labelled shapes to their axis-aligned enclosing boxes."""

from __future__ import annotations

import math
from collections.abc import Iterable

from grid_perception.training.data.dataset import Box

Point = tuple[float, float]


def enclose_points(points: Iterable[Point]) -> Box:
    """Return the box that encloses `points`, or raise ValueError if there are none."""
    xs, ys = zip(*points)
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rotated_box(xyxy: Box, rotation_deg: float) -> Box:
    """Return the box that encloses `xyxy` after a rotation about its centre, which is how CVAT stores one."""
    if not rotation_deg:
        return xyxy
    x1, y1, x2, y2 = xyxy
    cosine, sine = abs(math.cos(math.radians(rotation_deg))), abs(math.sin(math.radians(rotation_deg)))
    half_width = ((x2 - x1) * cosine + (y2 - y1) * sine) / 2
    half_height = ((x2 - x1) * sine + (y2 - y1) * cosine) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - half_width, y - half_height, x + half_width, y + half_height
