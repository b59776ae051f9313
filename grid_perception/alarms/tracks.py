"""The alarm engine's record of each object that a detector follows."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field
from typing import Sequence

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.core.clock import Clock, ObservationClock
from grid_perception.core.taxonomy import ALARM_EVIDENCE_BY_CLASS
from grid_perception.geometry.locations import Location
from grid_perception.geometry.poses import Pose

PERSON_KIND = "no_helmet"
_MAX_TRACK_GAP_S = 2.5  # after a longer gap, the tracker may have given the id to another object
_MAX_TRACK_COUNT = 2000  # above this, only the newest half of that number is kept
# By task: the robot's motion between two detections, in metres and degrees, above which a track may have
# switched to a similar object.
_MAX_POSE_STEP = {"switch": (0.4, 20.0), "safety": (3.0, 45.0)}


@dataclass(eq=False)
class Track:
    """An unbroken sequence of detections of one object."""

    key: str  # the `Subject.key` of the object's alarms
    box: Sequence[float] = (0, 0, 0, 0)
    pose: Pose | None = None
    last_seen_s: float = 0.0  # on the engine's clock
    stream_time_s: float = 0.0
    frame_number: int = 0
    next_registration_s: float = -math.inf
    registration_count: int = 0
    different_keys: set[str] = field(default_factory=set)  # of the alarms verified to be other objects
    normal_score: float = 0.0  # the decayed sum of the scores of its normal detections
    normal_score_time_s: float = 0.0  # the stream time of the last one
    # From this track's own rays, while it is in view: the triangulation, or else the latest bearing.
    location: Location | None = None
    is_location_unchecked: bool = False  # its first bearing or a new triangulation may verify an association


class TrackTable:
    """Holds a bounded number of tracks, and breaks any that may have changed its object."""

    def __init__(self, clock: Clock, state_machine: AlarmStateMachine) -> None:
        self._clock = clock
        self._state_machine = state_machine
        self._tracks: dict[str, Track] = {}  # by track id
        self._tracks_by_key: dict[str, Track] = {}  # the last detected one

    def get_track(self, key: str) -> Track | None:
        """Return the track that last had the subject key `key`, or None."""
        return self._tracks_by_key.get(key)

    def list_keys(self, frame: FrameContext) -> set[str]:
        """Return the subject keys of the objects in `frame`."""
        return {self._tracks[name].key for name in frame.track_ids if name in self._tracks}

    def set_key(self, track: Track, key: str) -> None:
        """Give `track` the subject key `key`."""
        track.key = key
        self._tracks_by_key[key] = track

    def extend_tracks(self, frame: FrameContext, stream_clock: ObservationClock) -> list[Track]:
        """Return the track of each detection. One that may have changed its object gets a new key."""
        if len(self._tracks) > _MAX_TRACK_COUNT or len(self._tracks_by_key) > _MAX_TRACK_COUNT:
            oldest_first = sorted(self._tracks.items(), key=lambda item: item[1].last_seen_s)
            self._tracks = dict(oldest_first[-_MAX_TRACK_COUNT // 2 :])
            self._tracks_by_key = {track.key: track for track in self._tracks.values()}
        observation, pose, tracks = frame.observation, frame.pose, []
        now_s = self._clock.elapsed_s
        stream_time_s, frame_number = stream_clock.elapsed_s, stream_clock.frame_count
        has_jumped_by_pose: dict[Pose | None, bool] = {}
        for track_id, box in zip(frame.track_ids, observation.detections.xyxy.tolist()):
            track = self._tracks.get(track_id)
            if track is None:
                # After a restart, the gap since the last detection of a person is unknown.
                is_earlier_person = (PERSON_KIND, track_id) in self._state_machine.open_alarms
                track = Track(uuid.uuid4().hex if is_earlier_person else track_id)
            else:
                if track.pose not in has_jumped_by_pose:
                    has_jumped_by_pose[track.pose] = _has_pose_jumped(observation.task, track.pose, pose)
                # A slow detector misses no frame in a long gap, but a person can be replaced meanwhile.
                has_gap = stream_time_s - track.stream_time_s > _MAX_TRACK_GAP_S and (
                    frame_number - track.frame_number > 1 or observation.task == "safety"
                )
                if has_gap or has_jumped_by_pose[track.pose] or self._has_lost_key(track, box):
                    track = Track(uuid.uuid4().hex)
            track.box, track.pose, track.last_seen_s = box, pose, now_s
            track.stream_time_s, track.frame_number = stream_time_s, frame_number
            self._tracks[track_id] = self._tracks_by_key[track.key] = track
            tracks.append(track)
        return tracks

    def _has_lost_key(self, track: Track, box: Sequence[float]) -> bool:
        """Return whether another track has taken over the key of `track`, and is elsewhere in the image."""
        owner = self._tracks_by_key.get(track.key, track)
        return owner is not track and compute_relative_distance(owner.box, box) > 1


def list_alarm_kinds(frame: FrameContext) -> list[str]:
    """Return the kind of alarm that each detection raises or clears if it is no asset, or else ""."""
    if frame.switch_states:
        return ["switch_not_thrown"] * len(frame.switch_states)
    evidence_list = map(ALARM_EVIDENCE_BY_CLASS.get, frame.observation.detections.names)
    return [evidence.alarm_kind if evidence else "" for evidence in evidence_list]


def compute_relative_distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the Chebyshev distance between two box centres, divided by the longest side of either box."""
    size = max(first[2] - first[0], first[3] - first[1], second[2] - second[0], second[3] - second[1], 1)
    offset_x = (first[0] + first[2] - second[0] - second[2]) / 2
    offset_y = (first[1] + first[3] - second[1] - second[3]) / 2
    return max(abs(offset_x), abs(offset_y)) / size


def _has_pose_jumped(task: str, previous: Pose | None, current: Pose | None) -> bool:
    if task not in _MAX_POSE_STEP or previous is None or current is None or current.gps:
        return False
    return not current.is_near(previous, *_MAX_POSE_STEP[task])
