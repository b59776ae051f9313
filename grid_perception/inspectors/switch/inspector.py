"""The switch inspector: detection on the downscaled frame, angle regression on full-resolution crops."""

from __future__ import annotations

from functools import partial

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.frame import Frame, fit_size, resize_image
from grid_perception.core.taxonomy import SWITCH_INTERMEDIATE, SWITCH_STATE_CLASSES, SWITCH_UNREADABLE
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.detector import COARSEST_STRIDE, rescale_detections
from grid_perception.inspectors.base import Inspector
from grid_perception.inspectors.switch.angle_regressor import measure_switches
from grid_perception.inspectors.switch.video_cache import VideoCache

_CLASS_IDS = {name: class_id for class_id, name in enumerate(SWITCH_STATE_CLASSES)}
_AXIS_TOLERANCE_DEG = 10.0  # for the classes switch_horizontal and switch_vertical
_MIN_CANDIDATE_SCORE = 0.2  # the detector score from which a box is passed to the regressor
_DUPLICATE_IOS = 0.7
_CONFIDENT_SCORE = 0.5
_FULL_PANEL_SWITCH_COUNT = 4  # this many confident detections rule out a close-up
_THUMBNAIL_LONG_SIDE_PX = 160
_MIN_CLOSE_UP_FRACTION = 0.4  # of the frame's long side: the largest size in the detector's training data


class SwitchInspector(Inspector):
    """Detects rotary switches, measures their handle angles and classifies them by angle."""

    def __init__(
        self,
        bundle: Bundle,
        backend: str = "auto",
        threads: int = 1,
        min_score: float | None = None,
    ) -> None:
        bundle.get_network_spec("reader")  # Raises a descriptive UserError if the network is missing.
        self._min_score = min(bundle.manifest.get_class_thresholds(min_score))
        super().__init__(bundle, backend, threads, min(self._min_score, _MIN_CANDIDATE_SCORE))
        self.class_names = SWITCH_STATE_CLASSES
        self.max_input_side = None
        self._video_cache = VideoCache()

    def inspect(self, frame: Frame) -> Detections:
        """Return the switches in `frame` by descending score, with their readings in `.switches`."""
        measure_boxes = partial(
            measure_switches, self.networks["reader"], self.bundle.manifest.reading, frame.pixels
        )
        if frame.is_photo:
            candidates = self._detect_candidates(frame)
            return self._select_switches(candidates, *measure_boxes(candidates.xyxy))
        cache = self._video_cache
        candidates = cache.get_candidates(frame, self._get_detector_input(frame), self._detect_candidates)
        return self._select_switches(
            candidates, *cache.get_measurement(frame, candidates.xyxy, measure_boxes)
        )

    def _detect_candidates(self, frame: Frame) -> Detections:
        candidates = self.detector.detect_frame(frame)
        if (candidates.scores > _CONFIDENT_SCORE).sum() >= _FULL_PANEL_SWITCH_COUNT:
            return candidates
        return Detections.concatenate([candidates, self._detect_close_ups(frame)])

    def _get_detector_input(self, frame: Frame) -> Pixels:
        long_side = self.bundle.manifest.long_side or max(frame.size_wh)
        return frame.get_resized_pixels(fit_size(frame.size_wh, long_side, COARSEST_STRIDE))

    def _select_switches(
        self, candidates: Detections, readings: SwitchReadings, probabilities: Floats
    ) -> Detections:
        """Rescore `candidates`, and remove those that score too low or are duplicates."""
        xyxy = candidates.xyxy
        # The regressor's input has several times the resolution, so its probability has more weight.
        scores = np.sqrt(candidates.scores) * probabilities
        class_ids = classify_angles(readings.plate_angles_deg)
        switches = Detections(SWITCH_STATE_CLASSES, xyxy, scores, class_ids, switches=readings)
        score_order = np.argsort(-scores)
        indices = score_order[scores[score_order] >= self._min_score]
        # A long handle may be detected with and without its grip, and a close-up along with its parts.
        is_overlapping = boxes.compute_ios(xyxy[indices], xyxy[indices]) > _DUPLICATE_IOS
        is_duplicate = np.triu(is_overlapping, 1).any(axis=0)
        return switches[indices[~is_duplicate]]

    def _detect_close_ups(self, frame: Frame) -> Detections:
        """Detect switches that fill most of `frame`, by running the detector on a thumbnail."""
        detector_input = self._get_detector_input(frame)
        thumbnail_wh = fit_size(frame.size_wh, _THUMBNAIL_LONG_SIDE_PX, COARSEST_STRIDE)
        (detections,) = self.detector.detect_batch(resize_image(detector_input, thumbnail_wh)[None])
        detections = rescale_detections(detections, thumbnail_wh, frame.size_wh)
        lengths_px = boxes.compute_sizes_wh(detections.xyxy).max(axis=1)
        return detections[lengths_px > _MIN_CLOSE_UP_FRACTION * max(frame.size_wh)]


def classify_angles(plate_angles_deg: np.ndarray) -> np.ndarray:
    """Return each angle's index into `SWITCH_STATE_CLASSES`; NaN gives switch_unreadable.

    The classes describe only the angle: a selector may be correctly seated at an intermediate one.
    """
    tilts_deg = np.abs((plate_angles_deg + 90) % 180 - 90)
    is_readable = np.isfinite(tilts_deg)
    class_ids = np.where(is_readable, _CLASS_IDS[SWITCH_INTERMEDIATE], _CLASS_IDS[SWITCH_UNREADABLE])
    class_ids[tilts_deg <= _AXIS_TOLERANCE_DEG] = _CLASS_IDS["switch_horizontal"]
    class_ids[tilts_deg >= 90 - _AXIS_TOLERANCE_DEG] = _CLASS_IDS["switch_vertical"]
    return class_ids
