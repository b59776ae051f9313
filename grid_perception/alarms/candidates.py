"""Proposes the earlier alarms that a detection may repeat. A proposal verifies nothing."""

from __future__ import annotations

import math

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.records import Alarm
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.tracks import PERSON_KIND, Track, TrackTable, compute_relative_distance
from grid_perception.core.clock import Clock
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.geometry.locations import Location
from grid_perception.geometry.poses import Pose
from grid_perception.geometry.separation import is_comparable, measure_separation

_RECENTLY_SEEN_S = 5.0  # without a pose, only the objects that were detected this recently are candidates
_MAX_YAW_DIFFERENCE_DEG = 30.0
_MAX_EQUIPMENT_GPS_DISTANCE_M = 3.0  # further away, the image may show an identical cabinet
_MAX_CAMERA_DISTANCE_M = 80.0  # between two views of one line defect
_MAX_LINE_DEFECT_COUNT = 32  # of the nearest ones, whose locations are compared with a detection's


class CandidateFinder:
    """Selects open alarms by pose, by time and by location."""

    def __init__(
        self, settings: AlarmSettings, clock: Clock, state_machine: AlarmStateMachine, tracks: TrackTable
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._tracks = tracks
        self._frame: FrameContext | None = None
        self._keys_by_kind: dict[str, list[str]] = {}  # a cache for `_frame`

    def list_candidates(
        self, kind: str, frame: FrameContext, track: Track, location: Location | None
    ) -> list[Alarm]:
        """Return the open alarms of `kind` that may be of the object of `track`, nearest first.

        Args:
            kind: The alarm kind.
            frame: The last frame of `track`.
            track: Its own alarm is never a candidate.
            location: The object's bearing or position, which rules out the line defects that are elsewhere.
        """
        candidates = []
        for key in self._list_nearby_keys(kind, frame):
            alarm = self._state_machine.open_alarms.get((kind, key))
            if alarm is None or key == track.key or key in track.different_keys:
                continue
            if kind not in LINE_DEFECT_KINDS:
                is_candidate = kind != PERSON_KIND or self.compute_box_offset(alarm, track) < 1
            elif location and alarm.location and is_comparable(location, alarm.location):
                is_candidate = not measure_separation(alarm.location, location).is_excluded
            else:
                is_candidate = self._is_near(alarm, frame)
            if is_candidate:
                candidates.append(alarm)
        return candidates

    def are_separate(self, first: Alarm, second: Alarm) -> bool:
        """Return whether two alarms are known to be of different line defects."""
        if first.kind not in LINE_DEFECT_KINDS:
            return False
        evidence, other = first.evidence, second.evidence
        if evidence.picture and (evidence.picture, evidence.stamp_ns) == (other.picture, other.stamp_ns):
            return True
        if first.location and second.location and is_comparable(first.location, second.location):
            return measure_separation(first.location, second.location).is_excluded
        return _compute_pose_distance_m(evidence.pose, other.pose) > 2 * self._settings.same_place_gps_m

    def is_recently_seen(self, alarm: Alarm) -> bool:
        """Return whether the object of `alarm` was detected in the last few seconds."""
        track = self._tracks.get_track(alarm.subject.key)
        # The object of an alarm that was restored after a restart counts as seen until the detectors start.
        last_seen_s = track.last_seen_s if track else self._settings.start_up_s
        return self._clock.elapsed_s - last_seen_s <= _RECENTLY_SEEN_S

    def compute_box_offset(self, alarm: Alarm, track: Track) -> float:
        """Return the distance of `track` from the last box of the object of `alarm`, in box sizes."""
        last_track = self._tracks.get_track(alarm.subject.key)
        last_box = last_track.box if last_track else alarm.evidence.box
        return compute_relative_distance(last_box, track.box) if last_box else math.inf

    def _list_nearby_keys(self, kind: str, frame: FrameContext) -> list[str]:
        """Return the keys of the alarms whose objects may be in `frame` under new keys, nearest first."""
        if frame is not self._frame:
            self._frame, self._keys_by_kind = frame, {}
        if kind not in self._keys_by_kind:
            pose, visible_keys = frame.pose, self._tracks.list_keys(frame)
            has_rays = kind in LINE_DEFECT_KINDS and frame.observation.capture.pose is not None
            radius_m = max(self._settings.same_place_gps_m, _MAX_CAMERA_DISTANCE_M * has_rays)
            alarms = [
                alarm
                for alarm in self._state_machine.open_alarms.list_nearby(
                    kind, pose, radius_m, _MAX_LINE_DEFECT_COUNT
                )
                if alarm.subject.key not in visible_keys
                and not alarm.subject.asset
                and alarm.evidence.box is not None
                and (
                    (has_rays and pose and pose.is_near(alarm.evidence.pose, radius_m))
                    or self._is_near(alarm, frame)
                )
            ]
            alarms.reverse()  # The newest comes first among equal distances.
            alarms.sort(key=lambda alarm: _compute_pose_distance_m(alarm.evidence.pose, pose))
            max_count = _MAX_LINE_DEFECT_COUNT if kind in LINE_DEFECT_KINDS else None
            self._keys_by_kind[kind] = [alarm.subject.key for alarm in alarms[:max_count]]
        return self._keys_by_kind[kind]

    def _is_near(self, alarm: Alarm, frame: FrameContext) -> bool:
        """Return whether the pose, or else the time, suggests that `frame` shows the object of `alarm`."""
        evidence, pose, settings = alarm.evidence, frame.pose, self._settings
        if alarm.kind in LINE_DEFECT_KINDS:
            is_near = evidence.pose is not None and evidence.pose.is_near(pose, settings.same_place_gps_m)
            # In video, a fast drone may leave the search radius while it still detects the defect.
            is_decided_by_pose = frame.observation.is_photo and evidence.pose is not None and pose is not None
            return is_near or (not is_decided_by_pose and self.is_recently_seen(alarm))
        if evidence.camera != frame.observation.camera:
            return False
        if alarm.kind == PERSON_KIND or evidence.pose is None or pose is None:
            return self.is_recently_seen(alarm)
        gps_distance_m = min(settings.same_place_gps_m, _MAX_EQUIPMENT_GPS_DISTANCE_M)
        max_distance_m = gps_distance_m if pose.gps else settings.same_place_m
        # The robot may have raised the alarm on its approach, and stopped further on.
        last_track = self._tracks.get_track(alarm.subject.key)
        return any(
            pose.is_near(earlier_pose, max_distance_m, _MAX_YAW_DIFFERENCE_DEG)
            for earlier_pose in (evidence.pose, last_track.pose if last_track else None)
        )


def _compute_pose_distance_m(first: Pose | None, second: Pose | None) -> float:
    return first.compute_distance_m(second) if first and second else 0.0
