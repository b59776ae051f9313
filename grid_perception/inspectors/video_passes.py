"""Multi-scale inference on video, with the passes distributed over consecutive frames."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size
from grid_perception.inference.detector import COARSEST_STRIDE, Detector
from grid_perception.inspectors.box_propagation import propagate_detections
from grid_perception.inspectors.close_up import CloseUpDetector
from grid_perception.inspectors.fusion import fuse_detections
from grid_perception.inspectors.tile_scan import TileScan

_MAX_PROPAGATION_INTERVAL_NS = SECOND_NS * 6 // 10  # a later frame is inspected independently
_MAX_ALTERNATION_INTERVAL_NS = SECOND_NS // 14  # at a higher frame rate, a CPU alternates the passes
_MAX_LOST_FRACTION = 0.4  # of the propagated boxes; more indicates a cut or fast motion
_TILE_ZOOM = 2.0  # relative to the whole-frame pass


class VideoPassScheduler:
    """Runs a bounded number of passes on each frame, and propagates the results of the other passes.

    The passes are the whole frame, the close-up network, and one magnified tile for small hardware.

    Args:
        detector: Applies the bundle's thresholds.
        candidate_detector: The same network with a low threshold.
        close_up_detector: The bundle's close-up detector, if it has one.
        long_side: The long side of the whole-frame pass, in pixels.
    """

    def __init__(
        self,
        detector: Detector,
        candidate_detector: Detector,
        close_up_detector: CloseUpDetector | None,
        long_side: int,
    ) -> None:
        self._detector = detector
        self._candidate_detector = candidate_detector
        self._close_up_detector = close_up_detector
        self._long_side = long_side
        self._stream: object = None
        self._stamp_ns = 0
        self._grey: Pixels | None = None
        self._has_fresh_candidates = False
        self._candidates = self._defects = Detections(detector.class_names)
        self._tile_scan: TileScan | None = None

    def inspect_frame(self, frame: Frame) -> Detections:
        """Return the detections in the next video frame, in source pixels."""
        interval_ns = frame.stamp_ns - self._stamp_ns
        is_continuous = self._propagate_results(frame, interval_ns)
        scale = self._long_side / max(frame.size_wh)
        if not is_continuous or self._tile_scan is None:
            self._tile_scan = TileScan(self._candidate_detector, frame.size_wh, _TILE_ZOOM * scale)
        is_alternating = (
            is_continuous
            and interval_ns <= _MAX_ALTERNATION_INTERVAL_NS
            and not self._detector.network.backend.startswith("tensorrt")
        )
        runs_whole_frame = not (is_alternating and self._has_fresh_candidates)
        self._has_fresh_candidates = runs_whole_frame
        if runs_whole_frame:
            self._candidates = self._candidate_detector.detect_frame(frame)
        if not (is_alternating and runs_whole_frame):
            if self._close_up_detector:
                self._defects = self._close_up_detector.detect_frame(frame)
            if is_continuous:
                self._tile_scan.scan_next_tile(frame, self._candidates)
        detections = self._fuse_tiles(self._tile_scan, scale)
        if self._close_up_detector is None:
            return detections
        return self._close_up_detector.merge_detections(detections, self._defects)

    def _propagate_results(self, frame: Frame, interval_ns: int) -> bool:
        """Move the stored results onto `frame`, and return whether they remain valid there."""
        previous_grey, stream = self._grey, (frame.source, frame.size_wh)
        pixels = frame.get_resized_pixels(fit_size(frame.size_wh, self._long_side, COARSEST_STRIDE))
        self._grey = grey = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), np.uint8)
        is_consecutive = stream == self._stream and 0 < interval_ns <= _MAX_PROPAGATION_INTERVAL_NS
        self._stream, self._stamp_ns = stream, frame.stamp_ns
        if not is_consecutive or previous_grey is None or self._tile_scan is None:
            return False
        groups = self._candidates, self._defects, self._tile_scan.detections
        propagation = propagate_detections(groups, previous_grey, grey, frame.size_wh)
        self._candidates, self._defects, tile_detections = propagation.groups
        self._tile_scan.move_results(tile_detections, propagation.median_offset)
        # A reported defect that cannot be followed is searched for again, so that its track has no gap.
        return propagation.lost_fraction <= _MAX_LOST_FRACTION and len(self._defects) == len(groups[1])

    def _fuse_tiles(self, tile_scan: TileScan, scale: float) -> Detections:
        rois = tile_scan.get_scanned_regions()
        if not len(rois):
            return self._detector.filter_detections(self._candidates)
        is_refinable = tile_scan.is_refinable(self._candidates)
        refined = fuse_detections(
            [self._candidates[is_refinable], tile_scan.detections], [scale, tile_scan.scale], rois
        )
        return self._detector.filter_detections(
            Detections.concatenate([self._candidates[~is_refinable], refined])
        )
