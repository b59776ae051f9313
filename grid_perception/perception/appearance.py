"""A colour descriptor that distinguishes the objects in a video."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats
from grid_perception.core.frame import Frame

_COLUMN_COUNT, _ROW_COUNT = 4, 6  # of cells
_CELL_SIDE = 3  # in samples
_CELL_COUNT = _COLUMN_COUNT * _ROW_COUNT
# The grid has a margin of one sample, so that the cells can be shifted by that much, the error of a box.
_GRID_WIDTH, _GRID_HEIGHT = _COLUMN_COUNT * _CELL_SIDE + 2, _ROW_COUNT * _CELL_SIDE + 2
# Sample coordinates in box sizes. They omit the sides of the box, which are mostly background, and the
# clothing below a head, which uniforms make identical.
_SAMPLE_XS = np.linspace(0.04, 0.96, _GRID_WIDTH, dtype=np.float32)
_SAMPLE_YS = np.linspace(0.0, 1.05, _GRID_HEIGHT, dtype=np.float32)
# Maps a box's x1, y1, x2 and y2 to the x and y of each sample, in row-major order.
_SAMPLE_MATRIX = np.hstack(
    [[[1 - x, 0], [0, 1 - y], [x, 0], [0, y]] for y in _SAMPLE_YS for x in _SAMPLE_XS]
).astype(np.float32)
_SHIFTS_XY = [(x, y) for y in (0, -1, 1) for x in (0, -1, 1)]  # in samples; the first is zero
# The index of the centre sample of each cell, for each shift.
_CELL_INDICES = np.array(
    [
        [
            (2 + y + row * _CELL_SIDE) * _GRID_WIDTH + 2 + x + column * _CELL_SIDE
            for row, column in np.ndindex(_ROW_COUNT, _COLUMN_COUNT)
        ]
        for x, y in _SHIFTS_XY
    ]
)
_COMPARED_CELL_COUNT = 18  # The other cells, which differ most, may be occluded.
# Matrix products compute these sums several times faster than reductions along a short axis.
_IS_COMPARED_RANK = (np.arange(_CELL_COUNT) < _COMPARED_CELL_COUNT).astype(np.float32)
_CHANNEL_SUM_MATRIX = np.eye(_CELL_COUNT, dtype=np.float32).repeat(3, axis=0)
_MID_GREY = 110.0  # the grey level whose log brightness is 0
_BLACK_OFFSET = 30.0  # in grey levels; it keeps the noise of dark cells from dominating the logarithm
_LOG_LEVELS = np.log((np.arange(256, dtype=np.float32) + _BLACK_OFFSET) / (_MID_GREY + _BLACK_OFFSET))
# Maps log BGR to brightness and two opponent colours. Colour has more weight, as shadows do not change it.
_OPPONENT_MATRIX = np.array([[1 / 3, 0, 1], [1 / 3, -2, -0.5], [1 / 3, 2, -0.5]], np.float32)
_MEAN_BRIGHTNESS_WEIGHT = 0.3  # It is below 1 because illumination changes the mean more than the pattern.
_MIN_SQUARED_NORM = 1.0  # It keeps the noise of a uniform grey object from dominating the distance.
# Maps the cells' log BGR to the descriptor, in which the mean brightness has the reduced weight.
_DESCRIPTOR_MATRIX = (
    np.kron(np.eye(_CELL_COUNT), _OPPONENT_MATRIX)
    - np.tile(_OPPONENT_MATRIX * (1 - _MEAN_BRIGHTNESS_WEIGHT, 0, 0), (_CELL_COUNT, _CELL_COUNT))
    / _CELL_COUNT
).astype(np.float32)


def compute_descriptors(frame: Frame, xyxy: Floats) -> Floats:
    """Return the log colours of a grid of cells on each box, as N x 9 shifts x 72 values.

    Args:
        frame: The image.
        xyxy: At least one box, in source pixels.
    """
    height, width = frame.pixels.shape[:2]
    if frame.size_wh != (width, height):
        xyxy = boxes.rescale_boxes(xyxy, frame.size_wh, (width, height))
    sample_xy = (xyxy @ _SAMPLE_MATRIX - 0.5).astype(np.float32, copy=False).reshape(len(xyxy), -1, 2)
    samples = cv2.remap(frame.pixels, sample_xy, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    means = cv2.blur(samples.reshape(-1, _GRID_WIDTH, 3), (_CELL_SIDE, _CELL_SIDE))
    cells = np.asarray(means, np.uint8).reshape(len(xyxy), -1, 3).take(_CELL_INDICES, axis=1)
    descriptors: Floats = _LOG_LEVELS.take(cells).reshape(-1, 3 * _CELL_COUNT) @ _DESCRIPTOR_MATRIX
    return descriptors.reshape(len(xyxy), len(_SHIFTS_XY), -1)


def compute_descriptor_distances(first: Floats, second: Floats) -> Floats:
    """Return the normalised squared distance between corresponding descriptors, at their best alignment.

    It is 0 for equal objects, and about 0.2 for two different heads.
    """
    differences = (second - first[:, :1]).reshape(-1, 3 * _CELL_COUNT)
    cell_distances = np.square(differences, out=differences) @ _CHANNEL_SUM_MATRIX
    cell_distances.sort()
    sums = (cell_distances @ _IS_COMPARED_RANK).reshape(second.shape[:2])
    squared_norms = np.einsum("nsk,nsk->ns", second, second) + np.square(first[:, :1]).sum(axis=2)
    distances: Floats = (sums / (squared_norms + _MIN_SQUARED_NORM)).min(axis=1)
    return distances
