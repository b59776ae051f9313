"""Re-identifies the objects that match no asset.

A detection takes the key of an earlier alarm, and can then suppress or clear it, only if an unbroken track,
image registration or a triangulated position verifies the association.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Callable, NamedTuple

import numpy as np

from grid_perception.alarms.candidates import CandidateFinder
from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.image_verification import (
    VerificationJob,
    VerificationRequest,
    compute_coincidence,
)
from grid_perception.alarms.localization import ObjectLocator, combine_locations
from grid_perception.alarms.position_verification import find_coincident_alarms
from grid_perception.alarms.records import Alarm, AlarmState, Evidence
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.tracks import PERSON_KIND, Track, TrackTable, list_alarm_kinds
from grid_perception.core.clock import Clock, ObservationClock
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.geometry.locations import Location
from grid_perception.geometry.separation import compute_view_angle_deg, is_comparable, measure_separation

_MAX_CANDIDATE_COUNT = 8  # registered for each frame and alarm kind
_FIRST_RETRY_S, _MAX_RETRY_S = 0.3, 8.0  # exponential backoff of a track's registrations
_MAX_ALARMED_REGISTRATION_COUNT = 6  # after these, a track that has its own alarm is not registered again
_MAX_DIFFERENT_KEY_COUNT = 500
_MAX_VIEW_ANGLE_DEG = 40.0  # between two images that registration may align


class Association(NamedTuple):
    """The identity of a detected object."""

    key: str  # the `Subject.key` of the object's alarms
    is_verified: bool  # False if `key` is only that of an alarm that the detection may repeat


class AssociationPlan(NamedTuple):
    """The tracks of one frame, and the registrations that may associate them with earlier alarms."""

    frame: FrameContext
    tracks: list[Track]  # one for each detection
    job: VerificationJob | None


class ObjectReidentifier:
    """Associates detections with subject keys, so that one object keeps one alarm across tracks."""

    def __init__(
        self,
        settings: AlarmSettings,
        clock: Clock,
        state_machine: AlarmStateMachine,
        get_image: Callable[[str], bytes | None],
    ) -> None:
        """Create a re-identifier. `get_image` returns the stored JPEG for an `Evidence.picture`, or None."""
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._get_image = get_image
        self._tracks = TrackTable(clock, state_machine)
        self._candidates = CandidateFinder(settings, clock, state_machine, self._tracks)
        self._locator = ObjectLocator(clock, state_machine)

    def plan_association(self, frame: FrameContext, stream_clock: ObservationClock) -> AssociationPlan:
        """Extend the tracks with `frame`, and return the plan to pass to `apply_association`."""
        tracks = self._tracks.extend_tracks(frame, stream_clock)
        self._locator.add_frame(frame, tracks)
        requests = self._list_requests(frame, tracks) if frame.observation.jpeg else []
        job = VerificationJob(frame.observation, requests) if requests else None
        return AssociationPlan(frame, tracks, job)

    def apply_association(self, plan: AssociationPlan) -> None:
        """Give each verified track the key of its alarm. Runs the plan's job unless it has already run."""
        frame, tracks, job = plan
        matches: dict[int, list[Alarm]] = {}  # by detection index
        for alarm, same_indices, different_indices in job.get_results() if job else ():
            for index in different_indices:
                tracks[index].different_keys.add(alarm.subject.key)
            for index in same_indices:
                if self._is_view_consistent(alarm, frame, tracks[index]):
                    matches.setdefault(index, []).append(alarm)
        for index, alarms in matches.items():
            # An image that matches two separate objects verifies neither.
            if not any(self._candidates.are_separate(*pair) for pair in itertools.combinations(alarms, 2)):
                for alarm in alarms:
                    self._assign_alarm(plan, index, alarm.kind, alarm.subject.key)
        kinds = list_alarm_kinds(frame)
        defect_indices = [index for index, kind in enumerate(kinds) if kind in LINE_DEFECT_KINDS]
        if len(defect_indices) > 1:
            self._compare_defects_in_frame(plan, kinds, defect_indices)
        self._locator.update_locations()
        for index in defect_indices:
            if tracks[index].is_location_unchecked:
                neighbours = [tracks[other] for other in defect_indices if kinds[other] == kinds[index]]
                self._verify_position(plan, index, kinds[index], neighbours)

    def associate_detection(self, kind: str, frame: FrameContext, track: Track) -> Association:
        """Return the identity of a track that is about to raise an alarm of `kind`, last seen in `frame`.

        Returns:
            An unverified association with the nearest alarm that the track may repeat, if there is one,
            and otherwise the track's own key.
        """
        if (kind, track.key) not in self._state_machine.open_alarms:
            for alarm in self._candidates.list_candidates(kind, frame, track, track.location):
                return Association(alarm.subject.key, is_verified=False)
        return Association(track.key, is_verified=True)

    def is_verifiable(self, alarm: Alarm, frame: FrameContext) -> bool:
        """Return whether an image could verify that a detection in `frame` is the object of `alarm`."""
        if alarm.kind == PERSON_KIND or not alarm.evidence.picture or frame.is_pose_stale:
            return False
        return alarm.kind in LINE_DEFECT_KINDS or (alarm.evidence.pose is None) == (frame.pose is None)

    def expire_objects(self) -> None:
        """Close the acknowledged alarms of people who have left, and locate the objects that have left."""
        for alarm in self._state_machine.open_alarms.list_resident():
            is_handled = alarm.kind == PERSON_KIND and alarm.state in (
                AlarmState.ACKNOWLEDGED,
                AlarmState.SUPPRESSED,
            )
            if is_handled and not self._candidates.is_recently_seen(alarm):
                self._state_machine.close_alarm(alarm)
        self._locator.update_locations()

    def flush_locations(self) -> None:
        """Triangulate every track that is still in view, as before a shutdown."""
        self._locator.update_locations(is_final=True)

    # Verified associations.

    def _assign_alarm(self, plan: AssociationPlan, index: int, kind: str, key: str) -> None:
        """Give `key` to the track of detection `index`, unless that would hide a different fault.

        If the track has raised a line defect's alarm of its own, the later alarm merges into the earlier.
        """
        frame, track, state_machine = plan.frame, plan.tracks[index], self._state_machine
        class_name = frame.observation.detections.names[index]
        alarm, own_alarm = (state_machine.open_alarms.get((kind, each)) for each in (key, track.key))
        if key == track.key or (alarm is None and all(other.key != key for other in plan.tracks)):
            return
        is_rejected = alarm is not None and alarm.state is AlarmState.SUPPRESSED
        is_same_class = alarm is not None and alarm.evidence.class_name in ("", class_name)
        # Rejecting flashover marks does not apply to a broken disc at the same location.
        if is_rejected and kind in LINE_DEFECT_KINDS and not is_same_class:
            return
        if own_alarm:
            if alarm and kind in LINE_DEFECT_KINDS:
                self._merge_alarms(track, own_alarm, alarm)
            return
        if alarm and all(other.key != key for other in plan.tracks):
            evidence = Evidence.from_observation(frame.observation, frame.pose, index)
            if is_rejected and is_same_class:
                state_machine.record_suppression(alarm, evidence)
            elif kind in LINE_DEFECT_KINDS:
                location = combine_locations(alarm, track.location)
                state_machine.record_sighting(alarm, evidence, location, frame.observation.is_photo)
        self._tracks.set_key(track, key)

    def _merge_alarms(self, track: Track, first: Alarm, second: Alarm) -> None:
        """Close the later of two alarms of the object of `track`, unless an operator has acted on it."""
        survivor, duplicate = sorted((first, second), key=lambda alarm: (len(alarm.id), alarm.id))
        is_untouched = duplicate.state is AlarmState.UNACKNOWLEDGED and not duplicate.user
        is_other_class = survivor.evidence.class_name != duplicate.evidence.class_name
        if survivor.state is AlarmState.SUPPRESSED and is_other_class:
            return
        if is_untouched and not self._candidates.are_separate(first, second):
            self._state_machine.merge_alarm(
                duplicate, survivor, combine_locations(survivor, duplicate.location)
            )
            self._tracks.set_key(track, survivor.subject.key)

    def _compare_defects_in_frame(self, plan: AssociationPlan, kinds: list[str], indices: list[int]) -> None:
        """Give one key to the boxes on one line defect, and record that the other boxes are other defects."""
        tracks, open_alarms = plan.tracks, self._state_machine.open_alarms
        has_alarm = {index: (kinds[index], tracks[index].key) in open_alarms for index in indices}
        indices = sorted(indices, key=lambda index: not has_alarm[index])
        xyxy = plan.frame.observation.detections.xyxy[indices]
        merged_indices: set[int] = set()
        for row, column in np.argwhere(np.triu(compute_coincidence(xyxy, xyxy), 1)).tolist():
            first, second = indices[row], indices[column]
            if kinds[first] == kinds[second] and merged_indices.isdisjoint((first, second)):
                if not has_alarm[second]:
                    self._assign_alarm(plan, second, kinds[first], tracks[first].key)
                merged_indices.add(second)
        if not plan.frame.observation.is_photo:
            keys = {tracks[index].key for index in indices}
            for index in indices:
                if len(tracks[index].different_keys) < _MAX_DIFFERENT_KEY_COUNT:
                    tracks[index].different_keys |= keys - {tracks[index].key}

    def _verify_position(self, plan: AssociationPlan, index: int, kind: str, neighbours: list[Track]) -> None:
        """Associate a line defect with the alarms that its new bearing or position verifies."""
        frame, track = plan.frame, plan.tracks[index]
        track.is_location_unchecked, location = False, track.location
        own_alarm = self._state_machine.open_alarms.get((kind, track.key))
        if own_alarm and frame.observation.is_photo:
            location = own_alarm.location  # It includes this photo.
        if location is None or frame.is_pose_stale or (own_alarm and own_alarm.verdict == "rejected"):
            return
        for alarm in find_coincident_alarms(
            location,
            frame.observation.detections.names[index],
            self._candidates.list_candidates(kind, frame, track, location),
            [other.location for other in neighbours if other.location and other.key != track.key],
            getattr(self._settings, kind).min_spacing_m,
        ):
            self._assign_alarm(plan, index, kind, alarm.subject.key)

    def _is_view_consistent(self, alarm: Alarm, frame: FrameContext, track: Track) -> bool:
        """Return False for equipment that has moved in the image, if no pose rules out an identical one."""
        if alarm.kind in LINE_DEFECT_KINDS or frame.pose is not None:
            return True
        return self._candidates.compute_box_offset(alarm, track) < 0.5

    # Registration requests.

    def _list_requests(self, frame: FrameContext, tracks: list[Track]) -> list[VerificationRequest]:
        """Return the registrations that may associate the tracks that are due a retry."""
        requests: dict[str, VerificationRequest] = {}  # by alarm id
        request_counts: Counter[str] = Counter()  # by kind
        for index, (kind, track) in enumerate(zip(list_alarm_kinds(frame), tracks)):
            if kind in ("", PERSON_KIND) or not self._is_registration_due(kind, track):
                continue
            bearing, is_requested = self._locator.get_bearing(track), False
            for alarm in self._candidates.list_candidates(kind, frame, track, track.location):
                is_new = alarm.id not in requests and request_counts[kind] < _MAX_CANDIDATE_COUNT
                if not (self.is_verifiable(alarm, frame) and _has_similar_view(alarm, bearing)):
                    continue
                jpeg = self._get_image(alarm.evidence.picture) if is_new else None
                if jpeg:
                    requests[alarm.id] = VerificationRequest(alarm, jpeg, [], [])
                    request_counts[kind] += 1
                if alarm.id in requests:
                    requests[alarm.id].detection_indices.append(index)
                    if measure_separation(alarm.location, track.location).is_colocated:
                        requests[alarm.id].colocated_indices.append(index)
                    is_requested = True
            if is_requested:
                interval_s = _FIRST_RETRY_S * 2 ** min(track.registration_count, 16)
                track.next_registration_s = track.stream_time_s + min(interval_s, _MAX_RETRY_S)
                track.registration_count += 1
        return list(requests.values())

    def _is_registration_due(self, kind: str, track: Track) -> bool:
        if track.stream_time_s < track.next_registration_s:
            return False
        alarm = self._state_machine.open_alarms.get((kind, track.key))
        # A drone may reach the viewpoint of the earlier image only after the alarm was due.
        return alarm is None or (
            kind in LINE_DEFECT_KINDS
            and bool(alarm.possible_repeat_of)
            and alarm.sighting_count == 1
            and track.location is not None
            and track.registration_count < _MAX_ALARMED_REGISTRATION_COUNT
        )


def _has_similar_view(alarm: Alarm, bearing: Location | None) -> bool:
    """Return False if the alarm's image is known to be from too different a direction for registration."""
    if bearing is None or alarm.location is None or not is_comparable(alarm.location, bearing):
        return True
    return compute_view_angle_deg(alarm.location, bearing) <= _MAX_VIEW_ANGLE_DEG
