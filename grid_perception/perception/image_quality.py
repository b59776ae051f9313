"""Detection of images in which nothing can be inspected: dark, washed out, noisy, fogged, blurred or covered.

The limits were set on the training splits of real photo sets. `benchmarks.image_quality` measures them.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.observation import FrameStatus
from grid_perception.core.translation import N_

_SAMPLE_WH = (160, 120)
_MARGIN = 10  # in samples. Detail in the margin is ignored, as it may be a text overlay or a gap in a cover.
_CELL_SIDE = 10
_GRID_WH = ((_SAMPLE_WH[0] - 2 * _MARGIN) // _CELL_SIDE, (_SAMPLE_WH[1] - 2 * _MARGIN) // _CELL_SIDE)
_DIRECTIONS_XY = ((1, 0), (0, 1), (1, 1), (1, -1), (2, 1), (1, 2), (2, -1), (1, -2))

# Grey levels, from 0 to 255.
_DARK_LEVEL = 24
_WHITE_LEVEL = 240
_MIN_FOG_LEVEL = 100
_MAX_FOG_CONTRAST = 45
_MIN_NOISE_SIGMA = 4
_MIN_EDGE_THRESHOLD, _MAX_EDGE_THRESHOLD = 5, 30
_MIN_STRUCTURE_LEVEL = 12  # of the Laplacian of the cell means

_OUTLIER_FRACTION = 0.0003  # of the samples; a thin conductor covers more
_LAMP_FRACTION = 0.015  # of the samples, which lamps may occupy in a dark image
_MAX_NOISE_SIGMA_RATIO = 0.2  # of cell means to samples; 0.1 for white noise
_EDGE_TO_NOISE_RATIO = 6
_EDGE_TO_CONTRAST_RATIO = 0.08
_MIN_EDGE_EXTENT = 0.7  # of the rows or of the columns of cells; one conductor across the sky gives 1
_MIN_EDGE_CELL_COUNT = 4
_MAX_SCATTERED_EDGE_FRACTION = 0.4  # of the cells
_MIN_DIRECTIONAL_EDGE_FRACTION, _ABUNDANT_EDGE_FRACTION = 0.002, 0.03  # of the samples
_MIN_STRUCTURE_FRACTION, _DENSE_STRUCTURE_FRACTION = 0.4, 0.75  # of the cells
_MIN_EDGE_FRACTION = 0.03  # of the samples, in an image with dense structure


def classify_image_quality(pixels: Pixels) -> tuple[FrameStatus, str]:
    """Return the status of a BGR image, and its cause, which is empty for CLEAR.

    Open sky and a plain wall have no detail, and so are not CLEAR: one image cannot distinguish them
    from a covered lens.
    """
    sample = _sample_green_channel(pixels)
    interior = _crop_interior(sample)
    cumulative_counts = cv2.calcHist([interior], [0], None, [256], [0, 256]).cumsum()
    fractions = np.array([_OUTLIER_FRACTION, 1 - _LAMP_FRACTION, 1 - _OUTLIER_FRACTION])
    darkest, high, brightest = cumulative_counts.searchsorted(fractions * interior.size).tolist()
    contrast = brightest - darkest
    if high < _DARK_LEVEL:
        cause = N_("the image is dark: nearly all of it is below {level} of 255")
        return FrameStatus.DARK, cause.format(level=high + 1)
    if darkest > _WHITE_LEVEL:
        cause = N_("the image is washed out: all of it is above {level} of 255")
        return FrameStatus.WASHED_OUT, cause.format(level=darkest - 1)

    cell_means = _compute_cell_means(interior)
    sigma = cv2.meanStdDev(interior)[1].item()
    if sigma >= _MIN_NOISE_SIGMA and cv2.meanStdDev(cell_means)[1].item() < _MAX_NOISE_SIGMA_RATIO * sigma:
        return FrameStatus.NOISE, N_("the image is only noise: the lens may be capped")
    if contrast < _MAX_FOG_CONTRAST and darkest > _MIN_FOG_LEVEL:
        cause = N_("the contrast is {contrast} of 255: the lens may be fogged or covered")
        return FrameStatus.FOGGED, cause.format(contrast=contrast)
    return _classify_sharpness(sample, cell_means, contrast)


def _sample_green_channel(pixels: Pixels) -> Any:
    """Return point samples, which keep edges sharp and take the same time at any resolution."""
    x_step, x_remainder = divmod(pixels.shape[1], _SAMPLE_WH[0])
    y_step, y_remainder = divmod(pixels.shape[0], _SAMPLE_WH[1])
    if x_remainder or y_remainder:
        return cv2.extractChannel(cv2.resize(pixels, _SAMPLE_WH, interpolation=cv2.INTER_NEAREST), 1)
    return pixels[::y_step, ::x_step, 1].copy()  # three times faster, for all common video sizes


def _classify_sharpness(sample: Any, cell_means: Any, contrast: int) -> tuple[FrameStatus, str]:
    """Return BLURRED if there is coarse structure without sharp edges, and OBSTRUCTED if there is neither."""
    half_sample = sample >> 1
    responses = [_compute_edge_response(half_sample, *direction) for direction in _DIRECTIONS_XY[:2]]
    noise_level = min(cv2.mean(response)[0] for response in responses)
    threshold = max(_EDGE_TO_NOISE_RATIO * noise_level, _EDGE_TO_CONTRAST_RATIO * contrast)
    threshold = min(max(threshold, _MIN_EDGE_THRESHOLD), _MAX_EDGE_THRESHOLD)
    edges = _apply_threshold(cv2.max(*responses), threshold)
    edge_cells = _compute_cell_means(edges)
    edge_cell_count = cv2.countNonZero(edge_cells)
    is_structured = np.abs(cv2.Laplacian(cell_means, cv2.CV_16S)) >= _MIN_STRUCTURE_LEVEL
    structure_fraction = np.count_nonzero(is_structured) / is_structured.size
    if structure_fraction < _MIN_STRUCTURE_FRACTION:
        # A conductor against the sky is thinner than the sample spacing, so its edge cells have gaps.
        if edge_cell_count >= _MIN_EDGE_CELL_COUNT and _spans_image(*cv2.boundingRect(edge_cells)[2:]):
            return FrameStatus.CLEAR, ""
        cause = N_("most of the image has no detail: the lens may be covered or defocused")
        return FrameStatus.OBSTRUCTED, cause

    if edge_cell_count < _MAX_SCATTERED_EDGE_FRACTION * edge_cells.size:
        # An object against a defocused background has a connected edge. The gaps between drops do not.
        regions = cv2.connectedComponentsWithStats(edge_cells)[2][1:].tolist()
        is_connected = any(_spans_image(width, height) for _, _, width, height, _ in regions)
        is_sparse = cv2.countNonZero(edges) < _MIN_EDGE_FRACTION * edges.size
        if not is_connected or (is_sparse and structure_fraction >= _DENSE_STRUCTURE_FRACTION):
            cause = N_("the image has few sharp edges: the lens may be out of focus or wet")
            return FrameStatus.BLURRED, cause
    if _has_motion_blur(half_sample, responses, threshold):
        return FrameStatus.BLURRED, N_("the image has no sharp edges in one direction: motion blur")
    return FrameStatus.CLEAR, ""


def _has_motion_blur(half_sample: Any, axis_responses: list[Any], threshold: float) -> bool:
    """Return whether one of `_DIRECTIONS_XY` has almost no response above `threshold`."""
    min_fraction = 1.0
    for index, direction in enumerate(_DIRECTIONS_XY):
        if (
            index == 4 and min_fraction > _ABUNDANT_EDGE_FRACTION
        ):  # The intermediate directions can be skipped.
            break
        response = axis_responses[index] if index < 2 else _compute_edge_response(half_sample, *direction)
        min_fraction = min(
            min_fraction, cv2.countNonZero(_apply_threshold(response, threshold)) / response.size
        )
    return min_fraction < _MIN_DIRECTIONAL_EDGE_FRACTION


def _spans_image(column_count: int, row_count: int) -> bool:
    return max(column_count / _GRID_WH[0], row_count / _GRID_WH[1]) >= _MIN_EDGE_EXTENT


def _crop_interior(sample: Any, x: int = 0, y: int = 0) -> Any:
    """Return `sample` without its margin, displaced by `x` and `y`."""
    return sample[_MARGIN + y : y - _MARGIN, _MARGIN + x : x - _MARGIN]


def _compute_edge_response(half_sample: Any, x: int, y: int) -> Any:
    """Return half the absolute second difference along (`x`, `y`), which ignores smooth shading."""
    # Halved grey levels can be added in 8 bits, which is several times faster than a weighted sum.
    centre = _crop_interior(half_sample)
    neighbour_sum = cv2.add(_crop_interior(half_sample, x, y), _crop_interior(half_sample, -x, -y))
    return cv2.absdiff(cv2.add(centre, centre), neighbour_sum)


def _compute_cell_means(image: Any) -> Any:
    return cv2.resize(image, _GRID_WH, interpolation=cv2.INTER_AREA)


def _apply_threshold(response: Any, threshold: float) -> Any:
    return cv2.threshold(response, threshold, 255, cv2.THRESH_BINARY)[1]
