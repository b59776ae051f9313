"""Tracking of stationary objects in a recorded video, for counting them."""

from __future__ import annotations

from dataclasses import replace
from typing import Tuple

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices
from grid_perception.core.detections import Detections
from grid_perception.perception.track_ids import TrackIdGenerator

_GATING_DISTANCE = 1.0  # the maximum distance from a track's prediction, in box sizes
_MOTION_SAMPLE_COUNT = 8  # camera motion is estimated from this many of the highest-scoring objects
_MAX_SHIFT_CANDIDATES = 24
_VELOCITY_GAIN = 0.6  # the fraction of the innovation that is added to the velocity

_Matches = Tuple[Indices, Indices]  # track indices, and the indices of their detections
_NO_INDICES = np.empty(0, np.intp)


class StaticObjectTracker:
    """Tracks stationary objects of constant class from a camera that may move fast, by their boxes alone.

    It is biased towards merging tracks rather than splitting them, which suits counting but not alarms.

    Args:
        max_missed_frames: A track ends once it is unmatched for more frames than this.
        max_camera_motion_px: The unpredicted shift per frame whose penalty equals one perfect match.
    """

    def __init__(self, max_missed_frames: int, max_camera_motion_px: float) -> None:
        self._max_missed_frames = max_missed_frames
        self._max_camera_motion_px = max_camera_motion_px
        self._id_generator = TrackIdGenerator()
        self._track_ids = np.empty(0, np.str_)
        self._xyxy: Floats = np.empty((0, 4), np.float32)
        self._velocities: Floats = np.empty((0, 2), np.float32)  # pixels per frame
        self._miss_counts: Indices = np.empty(0, np.intp)
        self._hit_counts: Indices = np.empty(0, np.intp)
        self._class_ids: Indices = np.empty(0, np.intp)

    def update_tracks(self, detections: Detections) -> Detections:
        """Match the next frame's `detections` with the tracks, and return them with `track_ids` set."""
        detection_count = len(detections)
        predicted_xyxy = _shift_boxes(self._xyxy, self._velocities)
        track_indices = detection_indices = _NO_INDICES
        if len(predicted_xyxy) and detection_count:
            predicted_xyxy, matches = self._associate_detections(predicted_xyxy, detections)
            track_indices, detection_indices = matches

        matched_ids = dict(zip(detection_indices.tolist(), self._track_ids[track_indices].tolist()))
        track_ids = np.array(
            [matched_ids.get(index) or self._id_generator.create_id() for index in range(detection_count)],
            np.str_,
        )
        velocities = np.zeros((detection_count, 2), np.float32)
        if len(detection_indices):
            measured_centres = boxes.compute_centres(detections.xyxy[detection_indices])
            innovations = measured_centres - boxes.compute_centres(predicted_xyxy[track_indices])
            innovations /= 1 + self._miss_counts[track_indices, None]
            # Unmatched and new tracks get the median motion, since most motion is the camera's.
            predicted_xyxy = _shift_boxes(predicted_xyxy, _compute_median(innovations))
            matched_velocities = self._velocities[track_indices] + _VELOCITY_GAIN * innovations
            self._velocities[:] = velocities[:] = _compute_median(matched_velocities)
            velocities[detection_indices] = matched_velocities
        is_coasting = self._miss_counts < self._max_missed_frames
        is_coasting[track_indices] = False
        miss_counts = np.zeros(detection_count, np.intp)
        hit_counts = np.ones(detection_count, np.intp)
        hit_counts[detection_indices] += self._hit_counts[track_indices]

        self._track_ids = np.concatenate([track_ids, self._track_ids[is_coasting]])
        self._xyxy = np.concatenate([detections.xyxy, predicted_xyxy[is_coasting]])
        self._velocities = np.concatenate([velocities, self._velocities[is_coasting]])
        self._miss_counts = np.concatenate([miss_counts, self._miss_counts[is_coasting] + 1])
        self._hit_counts = np.concatenate([hit_counts, self._hit_counts[is_coasting]])
        self._class_ids = np.concatenate([detections.class_ids, self._class_ids[is_coasting]])
        return replace(detections, track_ids=track_ids)

    def _associate_detections(
        self, predicted_xyxy: Floats, detections: Detections
    ) -> tuple[Floats, _Matches]:
        """Return the predicted boxes after the best global shift, and their matches."""
        elapsed_frames = 1 + int(self._miss_counts.min())
        shift = self._select_shift(predicted_xyxy, detections, elapsed_frames)
        self._velocities += _VELOCITY_GAIN * shift / elapsed_frames
        predicted_xyxy = _shift_boxes(predicted_xyxy, shift)
        costs = self._compute_costs(predicted_xyxy, detections)
        # A duplicate box starts a second track. Unless young tracks are penalised, the two are matched
        # alternately and the object is counted twice.
        age_penalties = _GATING_DISTANCE / np.sqrt(self._hit_counts[:, None], dtype=np.float32)
        costs = np.where(costs < _GATING_DISTANCE, (costs + age_penalties) / 2, costs)
        return predicted_xyxy, _assign_detections(costs)

    def _select_shift(self, predicted_xyxy: Floats, detections: Detections, elapsed_frames: int) -> Floats:
        """Return the shift that maximises the match quality minus a penalty on its length."""
        sample_centres = boxes.compute_centres(detections.xyxy[:_MOTION_SAMPLE_COUNT])
        offsets = sample_centres - boxes.compute_centres(predicted_xyxy)[:, None]
        is_same_class = self._class_ids[:, None] == detections.class_ids[:_MOTION_SAMPLE_COUNT]
        shifts = np.vstack([np.zeros(2, np.float32), offsets[is_same_class]])
        penalties = np.hypot(*shifts.T) / (self._max_camera_motion_px * np.sqrt(elapsed_frames))
        candidate_indices = np.argsort(penalties, kind="stable")[:_MAX_SHIFT_CANDIDATES]
        match_qualities = [
            _GATING_DISTANCE
            - self._compute_costs(_shift_boxes(predicted_xyxy, shift), detections).min(axis=0)
            for shift in shifts[candidate_indices]
        ]
        scores = np.clip(match_qualities, 0, None).sum(axis=1) - penalties[candidate_indices]
        best_shift: Floats = shifts[candidate_indices[scores.argmax()]]
        return best_shift

    def _compute_costs(self, predicted_xyxy: Floats, detections: Detections) -> Floats:
        costs: Floats = _compute_box_distances(predicted_xyxy, detections.xyxy)
        costs[self._class_ids[:, None] != detections.class_ids] += _GATING_DISTANCE / 2
        return costs


def _shift_boxes(xyxy: Floats, shifts: Floats) -> Floats:
    shifted_xyxy: Floats = xyxy + np.concatenate([shifts, shifts], axis=-1)
    return shifted_xyxy


def _compute_median(rows: Floats) -> Floats:
    """Return the median of each column, ten times faster than `np.median` for a few rows."""
    sorted_rows = np.sort(rows, axis=0)
    median: Floats = (sorted_rows[(len(rows) - 1) // 2] + sorted_rows[len(rows) // 2]) / 2
    return median


def _compute_box_distances(predicted_xyxy: Floats, detected_xyxy: Floats) -> Floats:
    """Return pairwise costs: the centre distance in box sizes, plus a penalty on the log size ratio."""
    predicted_wh = np.maximum(boxes.compute_sizes_wh(predicted_xyxy), 1)[:, None]
    detected_wh = np.maximum(boxes.compute_sizes_wh(detected_xyxy), 1)
    offsets_px = boxes.compute_centres(predicted_xyxy)[:, None] - boxes.compute_centres(detected_xyxy)
    offsets = offsets_px * 2 / (predicted_wh + detected_wh)
    log_ratios = np.abs(np.log(predicted_wh / detected_wh))
    size_penalties = 0.25 * (log_ratios[..., 0] + log_ratios[..., 1])
    costs: Floats = np.hypot(offsets[..., 0], offsets[..., 1]) + size_penalties
    return costs


def _assign_detections(costs: Floats) -> _Matches:
    """Match tracks (rows) with detections (columns) greedily by ascending cost, within the gate."""
    track_indices, detection_indices = (costs < _GATING_DISTANCE).nonzero()
    order = costs[track_indices, detection_indices].argsort(kind="stable")
    detection_by_track: dict[int, int] = {}
    matched_detections = set()
    for track_index, detection_index in zip(track_indices[order].tolist(), detection_indices[order].tolist()):
        if track_index not in detection_by_track and detection_index not in matched_detections:
            detection_by_track[track_index] = detection_index
            matched_detections.add(detection_index)
    return np.array(list(detection_by_track), np.intp), np.array(list(detection_by_track.values()), np.intp)
