"""Reuse of switch detections and readings between video frames whose pixels have not changed."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Callable, Tuple

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.frame import Frame, resize_image
from grid_perception.inspectors.switch.angle_regressor import compute_crop_matrix, extract_crop

Measurement = Tuple[SwitchReadings, Floats]  # the readings of some boxes, and their switch probabilities

# Results expire, so that one marginal score is not repeated for as long as the camera is stationary.
_MAX_FRAME_COUNT = 10
_MAX_AGE_NS = SECOND_NS // 2
_CELL_PX = 4  # images are compared by the means of cells, which suppresses sensor noise
_CHANGE_CONTRAST_FRACTION = 0.06  # of an image's range of values
_CHANGE_THRESHOLD_RANGE = (2, 8)  # in 8-bit levels
_CHANGE_BRIGHTNESS_FRACTION = 0.04  # of a cell; added, since clipped highlights do not follow the gain
_ILLUMINATION_WINDOW_CELLS = (15, 15)
_MAX_GAIN = 1.3  # Flicker and automatic exposure up to this factor are no change.
_CROP_CONTEXT = 1.3
_SAME_SWITCH_IOU = 0.8


class _Snapshot:
    """Holds the cell means of an image, for comparison with later images."""

    def __init__(self, pixels: Pixels) -> None:
        size_wh = pixels.shape[1] // _CELL_PX, pixels.shape[0] // _CELL_PX
        self._cells = resize_image(pixels, size_wh).astype(np.float32)
        self._illumination = cv2.blur(self._cells, _ILLUMINATION_WINDOW_CELLS) + 1
        threshold = np.clip(_CHANGE_CONTRAST_FRACTION * np.ptp(self._cells), *_CHANGE_THRESHOLD_RANGE)
        self._thresholds = np.float32(threshold) + _CHANGE_BRIGHTNESS_FRACTION * self._cells

    def is_equivalent_to(self, other: _Snapshot) -> bool:
        """Return whether no cell differs from `other`, apart from noise and a smooth change of brightness."""
        if self._cells.shape != other._cells.shape:
            return False
        gains = (self._illumination / other._illumination).clip(1 / _MAX_GAIN, _MAX_GAIN)
        return bool((np.abs(self._cells - gains * other._cells) <= self._thresholds).all())


@dataclass(frozen=True, eq=False)
class _CachedSwitch:
    """Holds the measurement of one box, and the full-resolution crop on which it was made."""

    xyxy: Floats
    snapshot: _Snapshot
    measurement: Measurement


class VideoCache:
    """Skips the detector while a frame is unchanged, and the regressor while a switch's crop is unchanged.

    Each frame is compared with the one that gave the cached result, so gradual changes accumulate.
    """

    def __init__(self) -> None:
        self._first_stamp_ns = 0
        self._frame_count = 0
        self._source: object = None
        self._snapshot: _Snapshot | None = None
        self._candidates: Detections | None = None
        self._switches: list[_CachedSwitch] = []

    def get_candidates(
        self, frame: Frame, detector_input: Pixels, detect_candidates: Callable[[Frame], Detections]
    ) -> Detections:
        """Return the cached candidates if `frame` is unchanged, and otherwise `detect_candidates(frame)`.

        Call it once for each frame, before `get_measurement`. `detector_input` is the downscaled frame.
        """
        self._expire_results(frame)
        cached_count = len(self._switches)
        self._switches = [
            switch
            for switch in self._switches
            if switch.snapshot.is_equivalent_to(_capture_crop(frame, switch.xyxy))
        ]
        snapshot = _Snapshot(detector_input)
        is_unchanged = len(self._switches) == cached_count and (
            self._snapshot is not None and self._snapshot.is_equivalent_to(snapshot)
        )
        if self._candidates is None or not is_unchanged:
            self._candidates = None  # so that stale candidates are not reused if the detector raises
            self._candidates, self._snapshot = detect_candidates(frame), snapshot
        return self._candidates

    def get_measurement(
        self, frame: Frame, xyxy: Floats, measure_boxes: Callable[[Floats], Measurement]
    ) -> Measurement:
        """Return the measurement of the N x 4 `xyxy`, calling `measure_boxes` for those not in the cache."""
        switches = [self._find_switch(box) for box in xyxy]
        new_indices = [index for index, switch in enumerate(switches) if switch is None]
        readings, probabilities = measure_boxes(xyxy[new_indices])
        for row, index in enumerate(new_indices):
            measurement = readings[np.array([row])], probabilities[[row]]
            switches[index] = _CachedSwitch(xyxy[index], _capture_crop(frame, xyxy[index]), measurement)
        self._switches = [switch for switch in switches if switch is not None]
        if len(new_indices) == len(xyxy):
            return readings, probabilities
        return _concatenate_measurements([switch.measurement for switch in self._switches])

    def _expire_results(self, frame: Frame) -> None:
        source = frame.source, frame.size_wh
        is_recent = 0 <= frame.stamp_ns - self._first_stamp_ns < _MAX_AGE_NS
        if source != self._source or not is_recent or self._frame_count >= _MAX_FRAME_COUNT:
            self._source, self._first_stamp_ns, self._frame_count = source, frame.stamp_ns, 0
            self._candidates, self._switches = None, []
        self._frame_count += 1

    def _find_switch(self, xyxy: Floats) -> _CachedSwitch | None:
        if not self._switches:
            return None
        (ious,) = boxes.compute_iou(xyxy[None], np.array([switch.xyxy for switch in self._switches]))
        return self._switches[ious.argmax()] if ious.max() >= _SAME_SWITCH_IOU else None


def _capture_crop(frame: Frame, xyxy: Floats) -> _Snapshot:
    return _Snapshot(extract_crop(frame.pixels, compute_crop_matrix(xyxy, _CROP_CONTEXT)))


def _concatenate_measurements(measurements: list[Measurement]) -> Measurement:
    columns = (
        np.concatenate([getattr(readings, column.name) for readings, _ in measurements])
        for column in fields(SwitchReadings)
    )
    return SwitchReadings(*columns), np.concatenate([probabilities for _, probabilities in measurements])
