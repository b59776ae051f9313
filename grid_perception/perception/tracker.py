"""Multi-object tracking with a Kalman filter, camera motion compensation and an appearance cue."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices, Mask, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import HEAD_CLASSES
from grid_perception.perception.appearance import compute_descriptor_distances, compute_descriptors
from grid_perception.perception.assignment import solve_assignment
from grid_perception.perception.camera_motion import estimate_image_shift, extract_background
from grid_perception.perception.track_ids import TrackIdGenerator

LOST_TRACK_TIMEOUT_S = 2.5  # A track ends once its object has been missing from the frames for this long.
_MAX_FRAME_INTERVAL_S = 10.0  # No track continues across a longer interval without frames.
_MAX_PREDICTION_S = 1.25  # Velocity is not extrapolated across a longer interval without frames.
_OCCLUSION_S = 0.35  # After a longer miss, a match requires the same class and appearance.
_MAX_LOST_TRACK_COUNT = 256
_BORDER_PX = 2  # A box this close to the edge of the image may be truncated by it.
_MIN_TRUNCATED_FRACTION = 0.25  # A head with less than this outside the image has a usable descriptor.
_MAX_TRUNCATED_Y_OFFSET = 0.4  # in box heights, from the prediction, for a match despite the appearance
# Maps a head's box to its person's, three heads wide and seven tall, which camera motion must ignore.
_HEAD_TO_BODY_MATRIX = np.array([[2, 0, -1, 0], [0, 1, 0, -6], [-1, 0, 2, 0], [0, 0, 0, 7]], np.float32)

# Standard deviations of the motion model, in box sizes and seconds. A person walks at 6 head sizes a second.
_MEASUREMENT_SIGMA = 0.12
_INITIAL_VELOCITY_SIGMA = 6.0
_ACCELERATION_SIGMA = 2.5  # the change of velocity in one second
_HEAD_SIGMA_SCALES = np.array([1, 0.35], np.float32)  # of those two in x and y: people walk horizontally
_LOG_SIZE_SIGMA = 0.25
# Standard deviations of the camera motion, in image sizes.
_MEASURED_SHIFT_SIGMA = 0.003
_UNMEASURED_SHIFT_SIGMA = 0.1  # in one second

# Costs are negative log-likelihood ratios. A pair whose sum is above _MAX_MATCH_COST is not matched.
_MAX_MATCH_COST = 6.0
_CLASS_CHANGE_COST = 1.5
_MISS_COST_PER_S = 1.0
_INTERVAL_COST_PER_S = 2.5  # The longer the frame interval, the more likely that another object has entered.
_MAX_SIZE_COST = 4.0
_NEUTRAL_APPEARANCE_DISTANCE = 0.055  # equally likely for one object and for two
_APPEARANCE_COST_SLOPE = 90.0
_MIN_APPEARANCE_COST, _MAX_APPEARANCE_COST = -3.0, 6.0
_MAX_TRUNCATED_APPEARANCE_COST = 1.0
_APPEARANCE_TIME_CONSTANT_S = 1.0


@dataclass
class _Tracks:
    """The state of N tracks as parallel arrays. The filter treats x and y, the N x 2 columns, separately."""

    ids: NDArray[np.object_]
    class_names: NDArray[np.object_]
    missed_s: Floats  # from the last matched frame to the latest frame
    is_truncated: Mask
    descriptors: Floats
    sizes_wh: Floats
    variance_scales: Floats  # convert the motion model's variances to square pixels
    centres: Floats
    velocities: Floats  # relative to the background, in pixels per second
    centre_variances: Floats
    covariances: Floats  # between centre and velocity
    velocity_variances: Floats

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, selection: Indices | Mask) -> _Tracks:
        return _Tracks(*(getattr(self, name)[selection] for name in _COLUMN_NAMES))

    def concatenate(self, other: _Tracks) -> _Tracks:
        """Return these tracks followed by `other`."""
        return _Tracks(
            *(np.concatenate([getattr(self, name), getattr(other, name)]) for name in _COLUMN_NAMES)
        )


_COLUMN_NAMES = [column.name for column in fields(_Tracks)]


class _FrameState(NamedTuple):
    background: Floats
    size_wh: SizeWH
    time_s: float


class _CameraMotion(NamedTuple):
    """A hypothesis for the x and y translation of the background since the previous frame, in pixels."""

    shift: Floats
    variance: Floats


class Tracker:
    """Assigns each detection of one video a track id that is unique across trackers and runs.

    An alarm treats a track as one object, so an uncertain match starts a new track. A track that is
    detected continuously may change class, as when a person removes a helmet.
    """

    def __init__(self) -> None:
        self._id_generator = TrackIdGenerator()
        self._tracks: _Tracks | None = None
        self._previous_frame: _FrameState | None = None
        self._camera_velocity: Floats = np.zeros(2, np.float32)  # in pixels per second

    def reset_tracks(self) -> None:
        """End all tracks, so that no later detection is matched with an earlier one."""
        self._tracks = None

    def assign_new_ids(self, detections: Detections) -> Detections:
        """Return the `detections` of a photo, each with a new track id. The tracks are unaffected."""
        track_ids = [self._id_generator.create_id() for _ in range(len(detections))]
        return replace(detections, track_ids=np.array(track_ids, np.str_))

    def update_tracks(self, detections: Detections, frame: Frame, time_s: float) -> Detections:
        """Match the next frame's `detections` with the tracks, and return them with `track_ids` set.

        Args:
            detections: The detections in `frame`.
            frame: The video frame, which supplies the camera motion and the objects' appearance.
            time_s: The frame's time, on a monotonic clock.
        """
        if self._tracks is None and not len(detections):
            return self.assign_new_ids(detections)
        is_head = np.array([class_name in HEAD_CLASSES for class_name in detections.names], bool)
        background = extract_background(frame, detections.xyxy[is_head] @ _HEAD_TO_BODY_MATRIX)
        previous, self._previous_frame = self._previous_frame, _FrameState(background, frame.size_wh, time_s)
        current = _initialise_tracks(detections, is_head, frame) if len(detections) else None
        lost = None
        if self._tracks is None:
            self._camera_velocity[:] = 0
        elif previous is not None and previous.size_wh == frame.size_wh:
            interval_s = time_s - previous.time_s
            if interval_s <= _MAX_FRAME_INTERVAL_S:
                shift = estimate_image_shift(previous.background, background)
                motions = self._propose_camera_motions(shift, frame.size_wh, interval_s)
                lost = self._continue_tracks(self._tracks, current, motions, interval_s, frame.size_wh)
        if current is None:
            self._tracks = lost
            return self.assign_new_ids(detections)
        current.ids[:] = [track_id or self._id_generator.create_id() for track_id in current.ids]
        self._tracks = current if lost is None else current.concatenate(lost)
        return replace(detections, track_ids=current.ids.astype(np.str_))

    def _propose_camera_motions(
        self, shift: Floats | None, frame_size_wh: SizeWH, interval_s: float
    ) -> list[_CameraMotion]:
        """Return the measured `shift` if there is one, then the motion at the previous camera velocity.

        The measurement alone is insufficient: it follows a large moving object instead of the background.
        """
        size_wh = np.array(frame_size_wh, np.float32)
        duration_s = min(interval_s, _MAX_PREDICTION_S)
        unmeasured_variance = np.square(_UNMEASURED_SHIFT_SIGMA * size_wh) * duration_s
        extrapolated = _CameraMotion(self._camera_velocity * duration_s, unmeasured_variance)
        if shift is None:
            return [extrapolated]
        variance = np.square(_MEASURED_SHIFT_SIGMA * size_wh) * bool(shift.any())
        return [_CameraMotion(shift * size_wh, variance), extrapolated]

    def _continue_tracks(
        self,
        tracks: _Tracks,
        current: _Tracks | None,
        motions: list[_CameraMotion],
        interval_s: float,
        size_wh: SizeWH,
    ) -> _Tracks | None:
        """Merge the matched `tracks` into `current`, and return the unmatched ones that have not ended."""
        _predict_tracks(tracks, min(interval_s, _MAX_PREDICTION_S))
        motion = motions[0]
        matches: dict[int, int] = {}
        if current is not None:
            motion, matches = _select_matches(tracks, current, motions, interval_s)
        tracks.centres += motion.shift
        tracks.centre_variances += motion.variance
        tracks.missed_s += interval_s
        if interval_s > 0:
            self._camera_velocity = motion.shift / interval_s
        if current is not None and matches:
            _correct_tracks(tracks[np.array(list(matches))], current, np.array(list(matches.values())))
        if len(matches) == len(tracks):
            return None
        # The next object to enter where one has left the image is probably a different one.
        is_in_image = ((tracks.centres >= 0) & (tracks.centres <= size_wh)).all(axis=1)
        is_lost = is_in_image & (tracks.missed_s < LOST_TRACK_TIMEOUT_S)
        is_lost[list(matches)] = False
        return tracks[is_lost.nonzero()[0][:_MAX_LOST_TRACK_COUNT]] if is_lost.any() else None


def _initialise_tracks(detections: Detections, is_head: Mask, frame: Frame) -> _Tracks:
    """Return a track without an id for each detection, with an unknown velocity."""
    xyxy = detections.xyxy
    sizes_wh = np.maximum(boxes.compute_sizes_wh(xyxy), 1)
    centres = boxes.compute_centres(xyxy)
    # A head that enters or leaves the view is completed to a square, outside the image.
    is_at_start, is_at_end = xyxy[:, :2] <= _BORDER_PX, xyxy[:, 2:] + _BORDER_PX >= frame.size_wh
    is_truncated = is_head & (is_at_start | is_at_end).any(axis=1)
    if is_truncated.any():
        directions = np.subtract(is_at_end, is_at_start, dtype=np.float32) * is_truncated[:, None]
        extensions = (sizes_wh.max(axis=1, keepdims=True) - sizes_wh) * directions
        centres += extensions / 2
        sizes_wh += np.abs(extensions)
        is_truncated &= (np.abs(extensions) >= _MIN_TRUNCATED_FRACTION * sizes_wh).any(axis=1)
    variance_scales = sizes_wh * sizes_wh[:, ::-1] * np.where(is_head[:, None], _HEAD_SIGMA_SCALES**2, 1)
    return _Tracks(
        ids=np.full(len(detections), "", object),
        class_names=np.array(detections.names, object),
        missed_s=np.zeros(len(detections), np.float32),
        is_truncated=is_truncated,
        descriptors=compute_descriptors(frame, xyxy),
        sizes_wh=sizes_wh,
        variance_scales=variance_scales,
        centres=centres,
        velocities=np.zeros_like(sizes_wh),
        centre_variances=np.square(_MEASUREMENT_SIGMA * sizes_wh),
        covariances=np.zeros_like(sizes_wh),
        velocity_variances=_INITIAL_VELOCITY_SIGMA**2 * variance_scales,
    )


def _predict_tracks(tracks: _Tracks, interval_s: float) -> None:
    """Apply the Kalman prediction for constant velocity with white-noise acceleration."""
    noise = _ACCELERATION_SIGMA**2 * interval_s * tracks.variance_scales
    tracks.centres += interval_s * tracks.velocities
    tracks.centre_variances += interval_s * (
        2 * tracks.covariances + interval_s * (tracks.velocity_variances + noise / 3)
    )
    tracks.covariances += interval_s * (tracks.velocity_variances + noise / 2)
    tracks.velocity_variances += noise


def _correct_tracks(matched: _Tracks, current: _Tracks, indices: Indices) -> None:
    """Apply the Kalman update to `matched`, and store the result at `indices` of `current`."""
    innovation_variances = matched.centre_variances + current.centre_variances[indices]
    innovations = current.centres[indices] - matched.centres
    centre_gains = matched.centre_variances / innovation_variances
    velocity_gains = matched.covariances / innovation_variances
    current.ids[indices] = matched.ids
    current.centres[indices] = matched.centres + centre_gains * innovations
    current.velocities[indices] = matched.velocities + velocity_gains * innovations
    current.centre_variances[indices] = (1 - centre_gains) * matched.centre_variances
    current.covariances[indices] = (1 - centre_gains) * matched.covariances
    current.velocity_variances[indices] = matched.velocity_variances - velocity_gains * matched.covariances
    old_weights = np.exp(matched.missed_s[:, None, None] / -_APPEARANCE_TIME_CONSTANT_S)
    current.descriptors[indices] += old_weights * (matched.descriptors - current.descriptors[indices])


def _select_matches(
    tracks: _Tracks, current: _Tracks, motions: list[_CameraMotion], interval_s: float
) -> tuple[_CameraMotion, dict[int, int]]:
    """Return the camera motion with the lowest total cost, and its index in `current` for each track."""
    results = []
    for motion in motions:
        costs = _compute_match_costs(tracks, current, motion, interval_s)
        matches = solve_assignment((*pair, cost) for pair, cost in costs.items())
        results.append((sum(costs[pair] for pair in matches.items()), motion, matches))
        if len(matches) == len(current):
            break
    return min(results, key=lambda result: result[0])[1:]


def _compute_match_costs(
    tracks: _Tracks, current: _Tracks, motion: _CameraMotion, interval_s: float
) -> dict[tuple[int, int], float]:
    """Return the cost minus `_MAX_MATCH_COST`, by track and detection index, where that is negative."""
    variances = tracks.centre_variances + motion.variance + np.square(_MEASUREMENT_SIGMA * tracks.sizes_wh)
    track_costs = 0.5 * np.log(variances / np.square(tracks.sizes_wh)).sum(axis=1)
    interval_cost = _INTERVAL_COST_PER_S * min(interval_s, _MAX_PREDICTION_S)
    track_costs += _MISS_COST_PER_S * tracks.missed_s + (interval_cost - _MAX_MATCH_COST)
    offsets = current.centres - (tracks.centres + motion.shift)[:, None]
    motion_costs = (np.square(offsets) @ (0.5 / variances)[:, :, None])[..., 0] + track_costs[:, None]
    rows, columns = (motion_costs < -_MIN_APPEARANCE_COST).nonzero()

    log_size_ratios = np.log(tracks.sizes_wh[rows] / current.sizes_wh[columns])
    size_costs = np.square(log_size_ratios).sum(axis=1) * (0.5 / _LOG_SIZE_SIGMA**2)
    distances = compute_descriptor_distances(tracks.descriptors[rows], current.descriptors[columns])
    appearance_costs = _APPEARANCE_COST_SLOPE * (distances - _NEUTRAL_APPEARANCE_DISTANCE)
    is_truncated = tracks.is_truncated[rows] | current.is_truncated[columns]
    if is_truncated.any():
        is_truncated &= (
            np.abs(offsets[rows, columns, 1]) < _MAX_TRUNCATED_Y_OFFSET * current.sizes_wh[columns, 1]
        )
    # A truncated head's appearance cannot offset `interval_cost`, so the limit does.
    max_truncated_cost = _MAX_TRUNCATED_APPEARANCE_COST - interval_cost
    max_appearance_costs = np.where(is_truncated, max_truncated_cost, _MAX_APPEARANCE_COST)
    is_class_change = tracks.class_names[rows] != current.class_names[columns]
    costs = (
        motion_costs[rows, columns]
        + np.minimum(size_costs, _MAX_SIZE_COST)
        + appearance_costs.clip(_MIN_APPEARANCE_COST, max_appearance_costs)
        + _CLASS_CHANGE_COST * is_class_change
    )
    was_occluded = (tracks.missed_s[rows] > _OCCLUSION_S) | (interval_s > _MAX_PREDICTION_S)
    costs[was_occluded & (is_class_change | (appearance_costs > 0))] = 0
    pairs = zip(rows.tolist(), columns.tolist())
    return {pair: cost for pair, cost in zip(pairs, costs.tolist()) if cost < 0}
