"""Describes the unreviewed part of an image by rectangles, which label formats and losses can ignore."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, SizeWH
from grid_perception.datasets.samples import Annotation


def compute_complement(xyxy: Floats, size_wh: SizeWH) -> Floats:
    """Return disjoint N x 4 boxes that cover exactly what `xyxy` leaves of an image of `size_wh`."""
    width, height = size_wh
    xyxy = boxes.clip_boxes(xyxy, size_wh)
    xyxy = xyxy[boxes.compute_areas(xyxy) > 0]
    sorted_boxes = sorted(xyxy.tolist())
    band_edges = sorted({0, height, *xyxy[:, 1::2].ravel().tolist()})
    complement = []
    for top, bottom in zip(band_edges, band_edges[1:]):
        left = 0
        for x1, y1, x2, y2 in [*sorted_boxes, [width, 0, width, height]]:
            if y1 < bottom and y2 > top:
                if x1 > left:
                    complement.append((left, top, x1, bottom))
                left = max(left, x2)
    return np.array(complement, np.float32).reshape(-1, 4)


def stack_boxes(annotations: Sequence[Annotation]) -> Floats:
    """Return the boxes of `annotations` as an N x 4 array."""
    return np.array([annotation.box for annotation in annotations], np.float32).reshape(-1, 4)
