"""Conductor localisation with the attention network, and greedy coverage of conductors with strip crops."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core.arrays import Floats
from grid_perception.core.errors import UserError
from grid_perception.inference.network import Network
from grid_perception.inspectors.strand.crops import CropSpec, ImagePyramid, OrientedPoints

ATTENTION_LEVEL = 2  # the pyramid level of the network's input: a quarter of the resolution
CELL_PX = 8  # the network's output stride, at that level
_MIN_INPUT_SIDE_PX = 128  # in a smaller input, no conductor is long enough to distinguish from clutter
_INPUT_MULTIPLE = 16
_MIN_LOGIT = -0.5

# Limits within which a point belongs to a strip. Distances are in strip pixels.
_MAX_LATERAL_OFFSET_PX = 16
_END_MARGIN_PX = 16  # half the spacing of the points, so it is scaled where the strip is upscaled
_MAX_HEADING_DIFFERENCE_RAD = np.radians(25)
_MAX_SCALE_RATIO = 1.6
_MIN_CONFIDENCE_SUM = 3.5  # over the collinear points, since a conductor spans many cells


def find_conductors(attention: Network, pyramid: ImagePyramid) -> tuple[OrientedPoints, Floats]:
    """Return points on conductors, at most one per output cell, and their confidences.

    Raises:
        UserError: If the output of the `attention` network is not finite.
    """
    level = ATTENTION_LEVEL
    if max(pyramid.get_level(level).shape[:2]) < _MIN_INPUT_SIDE_PX:
        level -= 1
    image = pyramid.get_level(level)
    bottom_padding, right_padding = (-side % _INPUT_MULTIPLE for side in image.shape[:2])
    padded: np.ndarray = cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)
    cells = attention.run_batch(padded[None])[0][0]
    if not np.isfinite(cells).all():
        raise UserError(f"the attention network returned NaN or infinity on backend {attention.backend}")
    return decode_attention(cells, level)


def decode_attention(cells: Floats, level: int = ATTENTION_LEVEL) -> tuple[OrientedPoints, Floats]:
    """Decode the attention network's output into points in source pixels, and their confidences.

    Args:
        cells: 6 x H x W. The channels are the logit, the x and y offsets to the conductor's axis in cells,
            the cosine and sine of twice the heading, and the log of the width in input pixels.
        level: The pyramid level of the network's input.
    """
    rows, columns = np.nonzero(cells[0] > _MIN_LOGIT)
    logit, offset_x, offset_y, cosine, sine, log_width = cells[:, rows, columns]
    downscale = 2**level
    centres = np.column_stack([columns + 0.5 + offset_x, rows + 0.5 + offset_y]) * (CELL_PX * downscale)
    headings_rad = np.arctan2(sine, cosine) / 2
    points = OrientedPoints(centres.astype(np.float32), headings_rad, np.exp(log_width) * downscale)
    return points, 1 / (1 + np.exp(-logit))


def plan_strips(points: OrientedPoints, confidences: Floats, crop_spec: CropSpec) -> OrientedPoints:
    """Cover each conductor with consecutive strips, seeded greedily by descending confidence.

    Args:
        points: Points on conductors, from `find_conductors`.
        confidences: The confidence of each point, from 0 to 1.
        crop_spec: The size and scale of a strip.

    Returns:
        The centre, heading and conductor width of each strip.
    """
    # With complex numbers, rotation into a strip's coordinates is one multiplication.
    positions = points.centres[:, 0] + 1j * points.centres[:, 1]
    doubled_headings = np.exp(2j * points.headings_rad)
    scales = crop_spec.compute_scales(points)
    usable_lengths = crop_spec.size_wh[0] - 2 * _END_MARGIN_PX * np.maximum(scales, 1)
    is_uncovered = np.ones(len(points), bool)
    strips = []
    for seed in np.argsort(-confidences).tolist():
        if not is_uncovered[seed]:
            continue
        usable_length = usable_lengths[seed]
        neighbours = np.flatnonzero(np.abs(positions - positions[seed]) * scales[seed] < usable_length)
        to_strip = scales[seed] / np.sqrt(doubled_headings[seed])
        local_positions = (positions[neighbours] - positions[seed]) * to_strip
        doubled_differences = doubled_headings[neighbours] / doubled_headings[seed]
        is_collinear = (
            (np.abs(local_positions.imag) < _MAX_LATERAL_OFFSET_PX + 0.05 * np.abs(local_positions.real))
            & (doubled_differences.real > np.cos(2 * _MAX_HEADING_DIFFERENCE_RAD))
            & (np.abs(np.log(scales[neighbours] / scales[seed])) < np.log(_MAX_SCALE_RATIO))
        )
        neighbours, axial_positions = neighbours[is_collinear], local_positions.real[is_collinear]
        if confidences[neighbours].sum() < _MIN_CONFIDENCE_SUM:
            continue
        # Of the strips that contain the seed, use the one that starts at the furthest uncovered point.
        start = axial_positions[is_uncovered[neighbours]].min()
        members = neighbours[(axial_positions >= start) & (axial_positions <= start + usable_length)]
        is_uncovered[members] = False
        weights = confidences[members] / confidences[members].sum()
        direction = np.sqrt(doubled_headings[members] @ weights)
        centroid = positions[members] @ weights
        offsets = ((positions[members] - centroid) / direction).real
        centre = centroid + direction * (offsets.min() + offsets.max()) / 2
        strips.append((centre.real, centre.imag, np.angle(direction), points.widths[members] @ weights))
    table = np.array(strips, np.float32).reshape(-1, 4)
    return OrientedPoints(table[:, :2], table[:, 2], table[:, 3])
