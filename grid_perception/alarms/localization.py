"""Collects the rays of each faulty object's track, and keeps its alarm's location up to date."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.records import Alarm
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.tracks import PERSON_KIND, Track, list_alarm_kinds
from grid_perception.core.clock import Clock
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.geometry.locations import Location, Point
from grid_perception.geometry.object_location import build_bearing_location, thin_rays, triangulate_location
from grid_perception.geometry.rays import Ray, build_rays

_MAX_TRACK_RAYS, _MAX_PHOTO_RAYS = 32, 8
_MIN_CAMERA_STEP_M = 0.1  # between two rays of a track
_FIT_PERIOD_S = 1.0
_IDLE_TIMEOUT_S = 3.0  # after which a track's last triangulation is stored, and its rays are dropped
_MAX_FITS_PER_CALL = 2  # each takes a few milliseconds of the engine's thread
_MAX_BUFFER_COUNT = 200
_MIN_IMPROVEMENT = 2.0  # of the uncertainty, for a `located` event while the object is in view


@dataclass
class _RayBuffer:
    """The rays of one track that is in view."""

    kind: str
    rays: list[Ray] = field(default_factory=list)
    has_new_rays: bool = False
    fit_s: float = -math.inf  # the time of the last triangulation
    stored_position: Point | None = None  # the last one that this track gave to its alarm


class ObjectLocator:
    """Sets `Track.location`, and triangulates the objects of open alarms. People move, and are skipped."""

    def __init__(self, clock: Clock, state_machine: AlarmStateMachine) -> None:
        self._clock = clock
        self._state_machine = state_machine
        self._buffers: dict[Track, _RayBuffer] = {}

    def add_frame(self, frame: FrameContext, tracks: list[Track]) -> None:
        """Add the rays of the frame's line defects, and of its other objects that have an alarm."""
        observation, pose = frame.observation, frame.observation.capture.pose
        if pose is None:
            return
        kinds, indices = list_alarm_kinds(frame), []
        for index, (kind, track) in enumerate(zip(kinds, tracks)):
            is_alarmed = kind != PERSON_KIND and (kind, track.key) in self._state_machine.open_alarms
            if kind in LINE_DEFECT_KINDS or is_alarmed:
                buffer = self._buffers.get(track)
                step_m = math.dist(buffer.rays[-1].pose.position_m, pose.position_m) if buffer else math.inf
                if step_m >= _MIN_CAMERA_STEP_M:
                    indices.append(index)
        for index, ray in build_rays(observation, indices).items():
            track = tracks[index]
            track.is_location_unchecked |= track.location is None
            if track.location is None or track.location.position is None:
                track.location = build_bearing_location(ray)
            if not observation.is_photo:
                buffer = self._buffers.setdefault(track, _RayBuffer(kinds[index]))
                buffer.rays.append(ray)
                buffer.has_new_rays = len(buffer.rays) > 1
                thin_rays(buffer.rays, _MAX_TRACK_RAYS)

    def get_bearing(self, track: Track) -> Location | None:
        """Return the bearing of the latest view of `track`, or None."""
        buffer = self._buffers.get(track)
        return build_bearing_location(buffer.rays[-1]) if buffer else track.location

    def update_locations(self, is_final: bool = False) -> None:
        """Triangulate a few of the tracks that are due, or with `is_final` all tracks. Call it often."""
        now_s, fit_count = self._clock.elapsed_s, 0
        for track, buffer in sorted(self._buffers.items(), key=lambda item: item[1].fit_s):
            is_forced = is_final or len(self._buffers) > _MAX_BUFFER_COUNT
            has_ended = is_forced or now_s - track.last_seen_s > _IDLE_TIMEOUT_S
            if buffer.has_new_rays and (has_ended or now_s - buffer.fit_s >= _FIT_PERIOD_S):
                if fit_count >= _MAX_FITS_PER_CALL and not is_forced:
                    continue
                fit_count += 1
                self._triangulate_track(track, buffer)
                self._store_location(track, buffer, is_final=False)
            if has_ended:
                self._store_location(track, buffer, is_final=True)
                del self._buffers[track]
                track.location = None

    def _triangulate_track(self, track: Track, buffer: _RayBuffer) -> None:
        buffer.has_new_rays, buffer.fit_s = False, self._clock.elapsed_s
        location = triangulate_location(buffer.rays)
        if location is not None:
            track.location, track.is_location_unchecked = location, True

    def _store_location(self, track: Track, buffer: _RayBuffer, is_final: bool) -> None:
        """Give the track's triangulation to its alarm, if that improves the alarm's enough for an event."""
        alarm, location = self._state_machine.open_alarms.get((buffer.kind, track.key)), track.location
        if alarm is None or location is None or location.position is None:
            return
        stored_position = alarm.location.position if alarm.location else None
        if location.position == stored_position:
            return
        # A track's last fit has all its rays, so it replaces the earlier ones even if it is less certain.
        is_update = is_final and stored_position == buffer.stored_position
        min_improvement = 1.0 if is_final else _MIN_IMPROVEMENT
        if is_update or min_improvement * _get_uncertainty_m(location) < _get_uncertainty_m(alarm.location):
            buffer.stored_position = location.position
            self._state_machine.locate_alarm(alarm, _copy_position(location, alarm.location))


def combine_locations(alarm: Alarm, addition: Location | None) -> Location | None:
    """Return the location of `alarm` with a further, verified view or triangulation of its object."""
    location = alarm.location
    if addition is None or (location and addition.azimuth_deg is None):
        return location
    if location is None or location.azimuth_deg is None:
        return addition
    if not location.rays[0].has_same_datum(addition.rays[0]):
        return min(location, addition, key=_get_uncertainty_m)
    rays = [*location.rays, *addition.rays]
    thin_rays(rays, _MAX_PHOTO_RAYS)
    # A triangulation from video keeps one of its rays only, so it competes with the new one.
    candidates = [triangulate_location(rays), location, addition]
    best = min(filter(None, candidates), key=_get_uncertainty_m)
    return _copy_position(best, location).model_copy(update={"rays": tuple(rays)})


def _copy_position(source: Location, target: Location | None) -> Location:
    """Return `target`, whose bearing is that of the alarm's evidence, with the position of `source`."""
    if target is None or target.azimuth_deg is None or not (target.rays[0].has_same_datum(source.rays[0])):
        return source
    names = "position", "covariance", "view_count", "size_m"
    return target.model_copy(update={name: getattr(source, name) for name in names})


def _get_uncertainty_m(location: Location | None) -> float:
    return (location.uncertainty_m if location else None) or math.inf
