"""A scan of a video at high resolution, one tile at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, resize_image
from grid_perception.inference.detector import Detector, rescale_detections
from grid_perception.inspectors.roi_refinement import has_refinable_class

_TILE_WH = (384, 288)  # in network input pixels
_MARGIN_PX = 20  # of a tile, in network input pixels; an object whose centre is there may be truncated
_MAX_OBJECT_SIZE_PX = 110  # in network input pixels; a longer object needs no magnification
_CANDIDATE_PRIORITY = 3.0  # a tile with candidates is scanned up to this many times more often


class TileScan:
    """Holds the latest detections of small hardware in each tile of a stream.

    Args:
        detector: Has a low threshold, since its scores are fused with those of the whole frame.
        size_wh: The size of the frames.
        scale: Network input pixels per source pixel.

    Attributes:
        detections: In the source pixels of the latest frame.
    """

    def __init__(self, detector: Detector, size_wh: SizeWH, scale: float) -> None:
        self.scale = scale
        self.detections = Detections(detector.class_names)
        self._detector = detector
        self._windows, self._cells = _plan_tiles(size_wh, scale)
        self._ages = np.full(len(self._cells), float(len(self._cells)))  # in scanned tiles
        self._is_scanned = np.zeros(len(self._cells), bool)
        self._scanned_regions = self._cells.copy()

    def get_scanned_regions(self) -> Floats:
        """Return the N x 4 regions of the latest frame in which `detections` is complete."""
        return self._scanned_regions[self._is_scanned]

    def is_refinable(self, detections: Detections) -> Mask:
        """Return which of `detections` are small hardware, which tiles detect better than a whole frame."""
        lengths_px = boxes.compute_sizes_wh(detections.xyxy).max(axis=1) * self.scale
        return has_refinable_class(detections) & (lengths_px < _MAX_OBJECT_SIZE_PX)

    def move_results(self, detections: Detections, offset: Floats) -> None:
        """Store the propagated `detections`, and translate the scanned regions by the xyxy `offset`."""
        self.detections = detections
        self._scanned_regions += offset

    def scan_next_tile(self, frame: Frame, candidates: Detections) -> None:
        """Scan the tile with the highest product of age and priority, which `candidates` in it raise."""
        candidates = candidates[self.is_refinable(candidates)]
        candidate_scores = candidates.scores @ _has_centre_in(candidates.xyxy, self._cells)
        index = int((self._ages * (1 + (_CANDIDATE_PRIORITY - 1) * candidate_scores.clip(0, 1))).argmax())
        self._ages += 1
        self._ages[index], self._is_scanned[index] = 0, True
        window, cell = self._windows[index], self._cells[[index]]
        self._scanned_regions[index] = window
        detections = self._detect_in_window(frame, window)
        is_kept = self.is_refinable(detections) & _has_centre_in(detections.xyxy, cell)[:, 0]
        is_outdated = _has_centre_in(self.detections.xyxy, cell)[:, 0]
        self.detections = Detections.concatenate([self.detections[~is_outdated], detections[is_kept]])

    def _detect_in_window(self, frame: Frame, window: Floats) -> Detections:
        left, top, right, bottom = np.rint(window * frame.pixels.shape[1] / frame.size_wh[0]).astype(int)
        tile = resize_image(frame.pixels[top:bottom, left:right], _TILE_WH)
        (detections,) = self._detector.detect_batch(np.ascontiguousarray(tile)[None])
        detections = rescale_detections(detections, _TILE_WH, tuple(window[2:] - window[:2]))
        return replace(detections, xyxy=detections.xyxy + np.tile(window[:2], 2))


def _plan_tiles(size_wh: SizeWH, scale: float) -> tuple[Floats, Floats]:
    """Return N x 4 overlapping windows, and the N x 4 cells inside them that partition the frame."""
    windows_by_axis, cells_by_axis = [], []
    for length, tile_length in zip(size_wh, _TILE_WH):
        window_length = min(tile_length / scale, length)
        stride = (tile_length - 2 * _MARGIN_PX) / scale
        starts = np.linspace(0, length - window_length, 1 + int(np.ceil((length - window_length) / stride)))
        edges = np.r_[0, (starts[1:] + starts[:-1] + window_length) / 2, length]
        windows_by_axis.append(list(zip(starts, starts + window_length)))
        cells_by_axis.append(list(zip(edges[:-1], edges[1:])))
    windows, cells = (
        np.array([(left, top, right, bottom) for top, bottom in rows for left, right in columns], np.float32)
        for columns, rows in (windows_by_axis, cells_by_axis)
    )
    return windows, cells


def _has_centre_in(xyxy: Floats, regions: Floats) -> Mask:
    return boxes.compute_containment(np.tile(boxes.compute_centres(xyxy), 2), regions)
