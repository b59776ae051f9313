"""Division of a large image into overlapping square tiles."""

from __future__ import annotations

import numpy as np

from grid_perception.core.arrays import Indices, SizeWH


def compute_tile_origins(size_wh: SizeWH, tile_size: int, stride: int) -> Indices:
    """Return the top-left corners of square tiles that cover an image of `size_wh`.

    Args:
        size_wh: The image size in pixels.
        tile_size: The side of a tile in pixels.
        stride: The distance between neighbouring tiles in pixels. The last row and the last column
            are shifted back so that they end at the image border.

    Returns:
        N x 2 coordinates (x, y) in row-major order.
    """
    width, height = size_wh
    x_offsets = _compute_tile_offsets(width, tile_size, stride)
    y_offsets = _compute_tile_offsets(height, tile_size, stride)
    return np.array([(x, y) for y in y_offsets for x in x_offsets], np.intp)


def _compute_tile_offsets(length: int, tile_size: int, stride: int) -> list[int]:
    last_offset = max(length - tile_size, 0)
    return [*range(0, last_offset, stride), last_offset]
