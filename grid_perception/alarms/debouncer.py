"""Debounces detections: an alarm is raised or cleared once enough evidence has accumulated."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Callable, Iterator, NamedTuple, Tuple

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.records import Evidence, Subject, make_asset_key
from grid_perception.alarms.reidentification import AssociationPlan, ObjectReidentifier
from grid_perception.alarms.settings import AlarmSettings, DefectRule, DetectionRule
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.tracks import Track
from grid_perception.core.clock import Clock, ObservationClock
from grid_perception.core.observation import FrameStatus
from grid_perception.core.taxonomy import ALARM_EVIDENCE_BY_CLASS
from grid_perception.site.switch_positions import AGREES, DISAGREES

# A pending transition expires when its object has been undetected for both of the first two limits,
# or for the third.
_MAX_MISSED_FRAMES, _SOFT_TIMEOUT_S, _HARD_TIMEOUT_S = 5, 2.0, 10.0
# A confident fault that has not completed its on-delay is raised unconfirmed once it has been undetected for
# the first limit, or is overdue by the second.
_OUT_OF_VIEW_S, _MAX_OVERDUE_S = 1.0, 2.5
_CORRELATION_TIME_S = 0.3  # the scores within this interval count as one measurement
# At a low frame rate a brief fault is in one frame only, so a frame that stands for more than the first limit
# weighs more in the noisy-OR, up to the second. At that weight, a score of 0.5 counts as 0.6.
_UNIT_WEIGHT_INTERVAL_S, _MAX_FRAME_WEIGHT = 0.6, 4 / 3
_NORMAL_SCORE_TIME_CONSTANT_S = 2.0  # of the exponential decay of the scores that precede a fault
_MIN_SCORE_RATIO = 2.0  # of the agreeing to the contradicting scores, to complete a transition
_VERIFICATION_TIMEOUT_S = 1.5  # the longest wait for an image that verifies a possible repeat

_AlarmKey = Tuple[str, str]  # the kind and the subject key


class _Sample(NamedTuple):
    """The value of one alarm condition for one detection in one frame."""

    frame: FrameContext
    detection_index: int
    kind: str
    is_fault: bool
    score: float


@dataclass
class _PendingTransition:
    """The accumulated samples that disagree with an object's current alarm state."""

    last_sample: _Sample  # `is_fault` is True towards raising the alarm, and False towards clearing it
    track: Track
    start_s: float
    prior_score: float  # the decayed scores of the normal samples before `start_s`
    last_sample_s: float = 0.0
    last_arrival_s: float = 0.0
    last_frame_number: int = -1
    sample_count: int = 0
    agreeing_score: float = 0.0
    contradicting_score: float = 0.0
    consecutive_contradiction_count: int = 0
    peak_scores: dict[int, float] = field(default_factory=dict)  # by interval of `_CORRELATION_TIME_S`
    last_image_sample: _Sample | None = None
    deferred_since_s: float | None = None  # when the alarm became due, while it waits for verification
    is_raised: bool = False  # an unconfirmed alarm was raised, which the same samples must not raise again

    def is_confident(self, min_confidence: float, frame_weight: float) -> bool:
        """Return whether the scores outweigh the contradicting ones, and their noisy-OR reaches the limit."""
        confidence = 1 - math.prod(1 - score for score in self.peak_scores.values()) ** frame_weight
        is_majority = self.agreeing_score > self.contradicting_score + self.prior_score
        return is_majority and confidence >= min_confidence

    def select_evidence(self) -> Evidence:
        """Return evidence from the last sample with an image (they are rate-limited), or the last sample."""
        frame, detection_index, *_ = self.last_image_sample or self.last_sample
        return Evidence.from_observation(frame.observation, frame.pose, detection_index)


class AlarmDebouncer:
    """Applies the on-delays and off-delays to the frames of one detector on one camera."""

    def __init__(
        self,
        settings: AlarmSettings,
        clock: ObservationClock,
        arrival_clock: Clock,
        state_machine: AlarmStateMachine,
        reidentifier: ObjectReidentifier,
    ) -> None:
        """Create a debouncer. `arrival_clock` times the pending alarms while `clock` gets no frames."""
        self._settings = settings
        self._clock = clock
        self._arrival_clock = arrival_clock
        self._state_machine = state_machine
        self._reidentifier = reidentifier
        self._transitions: dict[_AlarmKey, _PendingTransition] = {}
        self._plan: AssociationPlan | None = None
        self._last_video_frame_s: float | None = None
        self._frame_weight = 1.0

    def plan_registration(self, frame: FrameContext) -> Callable[[], None] | None:
        """Return the image registration that `process_frame(frame)` needs as a job for any thread, or None.

        Calling this is optional: `process_frame` runs a job that has not run.
        """
        self._plan = self._reidentifier.plan_association(frame, self._clock)
        return self._plan.job

    def process_frame(self, frame: FrameContext) -> None:
        """Raise, confirm and clear alarms from one frame. The clock must already have advanced to it."""
        observation, plan, self._plan = frame.observation, self._plan, None
        if plan is None or plan.frame.observation is not observation:
            plan = self._reidentifier.plan_association(frame, self._clock)
        self._reidentifier.apply_association(plan)
        if not observation.is_photo:
            self._update_frame_weight()
        keys = self._resolve_subject_keys(frame, plan.tracks)
        if self._transitions:
            self._update_idle_transitions(dict(zip(plan.tracks, keys)))
        generate_samples = _generate_switch_samples if frame.switch_states else _generate_class_samples
        for sample in generate_samples(frame):
            rule, index = getattr(self._settings, sample.kind), sample.detection_index
            # A degraded frame can raise an alarm, but cannot clear one.
            is_usable = sample.is_fault or observation.frame_status is FrameStatus.CLEAR
            if is_usable and sample.score >= rule.min_score:
                self._process_sample(sample, (sample.kind, keys[index]), plan.tracks[index])

    def check_timeouts(self) -> None:
        """Raise the pending alarms of a stream that has stopped. Call it periodically."""
        if self._plan is None:
            for alarm_key, transition in list(self._transitions.items()):
                if self._arrival_clock.elapsed_s - transition.last_arrival_s > _MAX_OVERDUE_S:
                    self._raise_pending_alarm(alarm_key, transition)

    def flush_pending_alarms(self) -> None:
        """Raise every pending alarm that is confident or waits for verification, as before a shutdown."""
        for alarm_key, transition in list(self._transitions.items()):
            self._raise_pending_alarm(alarm_key, transition)

    def _update_frame_weight(self) -> None:
        """Set the weight of a score from the interval between the last two video frames."""
        now_s = self._clock.elapsed_s
        interval_s = 0.0 if self._last_video_frame_s is None else now_s - self._last_video_frame_s
        self._frame_weight = min(max(interval_s / _UNIT_WEIGHT_INTERVAL_S, 1.0), _MAX_FRAME_WEIGHT)
        self._last_video_frame_s = now_s

    def _resolve_subject_keys(self, frame: FrameContext, tracks: list[Track]) -> list[str]:
        """Return each detection's subject key, and move the alarms of newly matched switches to assets."""
        keys = [track.key for track in tracks]
        for index, asset in frame.matches.assets.items():
            alarm = self._state_machine.open_alarms.get(("switch_not_thrown", keys[index]))
            if alarm:
                subject = _make_subject(frame, index, "")
                self._state_machine.reassign_alarm(alarm, subject, frame.observation.stamp_ns)
            keys[index] = make_asset_key(asset.name)
        return keys

    def _update_idle_transitions(self, keys_by_track: dict[Track, str]) -> None:
        """Drop the transitions of re-identified tracks, and resolve those whose objects are out of view."""
        for alarm_key, transition in list(self._transitions.items()):
            key = alarm_key[1]
            is_reidentified = keys_by_track.get(transition.track, key) != key
            if is_reidentified and not transition.last_sample.frame.matches.assets.get(
                transition.last_sample.detection_index
            ):
                del self._transitions[alarm_key]
                continue
            idle_s = self._clock.elapsed_s - transition.last_sample_s
            missed_frames = self._clock.frame_count - transition.last_frame_number - 1
            has_expired = idle_s > _HARD_TIMEOUT_S or (
                idle_s > _SOFT_TIMEOUT_S and missed_frames >= _MAX_MISSED_FRAMES
            )
            if has_expired or (idle_s > _OUT_OF_VIEW_S and missed_frames > 0):
                self._raise_pending_alarm(alarm_key, transition)
            if has_expired:
                self._transitions.pop(alarm_key, None)

    def _process_sample(self, sample: _Sample, alarm_key: _AlarmKey, track: Track) -> None:
        """Count `sample` for or against its pending transition, and apply a transition that is due."""
        frame, now_s = sample.frame, self._clock.elapsed_s
        observation = frame.observation
        alarm = self._state_machine.open_alarms.get(alarm_key)
        is_active = alarm is not None and alarm.active
        if alarm and is_active and sample.is_fault and observation.jpeg and not alarm.evidence.picture:
            evidence = Evidence.from_observation(observation, frame.pose, sample.detection_index)
            self._state_machine.attach_image(alarm, evidence)
        if not sample.is_fault:
            track.normal_score = _decay_normal_score(track, now_s) + sample.score
            track.normal_score_time_s = now_s
        is_confirmable = alarm is not None and is_active and not (alarm.confirmed or alarm.verdict)
        if sample.is_fault == is_active and not is_confirmable:
            self._count_contradiction(alarm_key, sample)
            return

        transition = self._extend_transition(alarm_key, sample, track)
        is_complete = self._is_complete(transition)
        if not sample.is_fault:
            if is_complete:
                del self._transitions[alarm_key]
                evidence = transition.select_evidence()
                self._state_machine.deactivate_alarm(*alarm_key, observation.stamp_ns, evidence)
            return
        # A rule without an on-delay is for defects that a drone may see in one frame only.
        delay_s = self._get_delay_s(sample)
        is_overdue = delay_s == 0 or now_s - transition.start_s > delay_s + _MAX_OVERDUE_S
        is_due = is_complete or (is_overdue and not is_active and self._is_confident(transition))
        if is_due and not self._defer_alarm(transition):
            self._raise_alarm(alarm_key, transition)

    def _count_contradiction(self, alarm_key: _AlarmKey, sample: _Sample) -> None:
        """Count `sample` against the pending transition, if any, and cancel one that it outweighs."""
        transition = self._transitions.get(alarm_key)
        if transition is None:
            return
        transition.contradicting_score += sample.score
        transition.consecutive_contradiction_count += 1
        # One misclassified frame restarts the off-delay, but not the on-delay. A handle that is seated
        # in two frames has ended its travel, however long that was.
        is_outweighed = transition.consecutive_contradiction_count > 1 and (
            bool(sample.frame.switch_states) or transition.contradicting_score >= transition.agreeing_score
        )
        if sample.is_fault or is_outweighed:
            del self._transitions[alarm_key]

    def _extend_transition(self, alarm_key: _AlarmKey, sample: _Sample, track: Track) -> _PendingTransition:
        """Add `sample` to the pending transition in its direction, starting one if necessary."""
        transition, now_s = self._transitions.get(alarm_key), self._clock.elapsed_s
        if transition is None or transition.last_sample.is_fault != sample.is_fault:
            transition = _PendingTransition(sample, track, now_s, _decay_normal_score(track, now_s))
            self._transitions[alarm_key] = transition
        is_new_frame = transition.last_frame_number != self._clock.frame_count
        if not is_new_frame and sample.score <= transition.last_sample.score:
            return transition  # a second box on the same object
        transition.last_sample, transition.track = sample, track
        transition.last_sample_s, transition.last_arrival_s = now_s, self._arrival_clock.elapsed_s
        transition.last_frame_number = self._clock.frame_count
        transition.sample_count += is_new_frame
        transition.agreeing_score += sample.score
        transition.consecutive_contradiction_count = 0
        interval = int((now_s - transition.start_s) / _CORRELATION_TIME_S)
        transition.peak_scores[interval] = max(sample.score, transition.peak_scores.get(interval, 0.0))
        if sample.frame.observation.jpeg:
            transition.last_image_sample = sample
        return transition

    def _get_delay_s(self, sample: _Sample) -> float:
        if not sample.is_fault:
            return self._settings.clear_delay_s
        asset = sample.frame.matches.assets.get(sample.detection_index)
        if asset is not None and asset.travel_time_s is not None:
            return asset.travel_time_s
        return self._settings.get_rule(sample.kind).delay_s

    def _is_complete(self, transition: _PendingTransition) -> bool:
        """Return whether `transition` is from a photo, or has reached its rule's frame count and delay."""
        sample = transition.last_sample
        rule: DetectionRule = getattr(self._settings, sample.kind)
        is_consistent = bool(sample.frame.switch_states) or (
            transition.agreeing_score >= _MIN_SCORE_RATIO * transition.contradicting_score
        )
        return sample.frame.observation.is_photo or (
            is_consistent
            and transition.sample_count >= rule.frames
            and transition.last_sample_s - transition.start_s >= self._get_delay_s(sample)
        )

    def _is_confident(self, transition: _PendingTransition) -> bool:
        """Return whether `transition` justifies an unconfirmed alarm. A switch may be in travel, so never."""
        rule = self._settings.get_rule(transition.last_sample.kind)
        return isinstance(rule, DefectRule) and transition.is_confident(
            rule.confident_score, self._frame_weight
        )

    def _defer_alarm(self, transition: _PendingTransition) -> bool:
        """Return whether a due alarm waits for a later frame, whose image may verify it as a repeat."""
        frame, index, kind, *_ = transition.last_sample
        if frame.observation.is_photo or index in frame.matches.assets:
            return False
        if transition.deferred_since_s is not None:
            if self._clock.elapsed_s - transition.deferred_since_s >= _VERIFICATION_TIMEOUT_S:
                return False
            if not frame.observation.jpeg:
                return True
        key, is_verified = self._reidentifier.associate_detection(kind, frame, transition.track)
        if is_verified or not self._reidentifier.is_verifiable(
            self._state_machine.open_alarms[kind, key], frame
        ):
            return False
        if transition.deferred_since_s is None:
            transition.deferred_since_s = self._clock.elapsed_s
        return True

    def _raise_pending_alarm(self, alarm_key: _AlarmKey, transition: _PendingTransition) -> None:
        """Raise the alarm of a transition that gets no more samples, if it is deferred or confident."""
        is_due = transition.deferred_since_s is not None or self._is_confident(transition)
        if is_due and transition.last_sample.is_fault and not transition.is_raised:
            self._raise_alarm(alarm_key, transition)

    def _raise_alarm(self, alarm_key: _AlarmKey, transition: _PendingTransition) -> None:
        """Raise or confirm the transition's alarm. An incomplete transition is kept, to confirm it later."""
        (kind, key), (frame, index, *_) = alarm_key, transition.last_sample
        stamp_ns, open_alarms = frame.observation.stamp_ns, self._state_machine.open_alarms
        is_confirmed = self._is_complete(transition)
        transition.deferred_since_s, transition.is_raised = None, True
        if is_confirmed:
            del self._transitions[alarm_key]
        alarm = open_alarms.get(alarm_key)
        if alarm and alarm.active:
            if is_confirmed and not alarm.confirmed:
                self._state_machine.confirm_alarm(alarm, stamp_ns)
            return
        possible_repeat_of = ""
        if index not in frame.matches.assets:
            association = self._reidentifier.associate_detection(kind, frame, transition.track)
            possible_repeat_of = "" if association.is_verified else open_alarms[kind, association.key].id
        subject, message = _make_subject(frame, index, key), _format_alarm_message(frame, index)
        self._state_machine.activate_alarm(
            kind, subject, message, stamp_ns, transition.select_evidence(), is_confirmed, possible_repeat_of
        )


def _decay_normal_score(track: Track, now_s: float) -> float:
    """Return the sum of the scores of the track's normal samples, each decayed to `now_s`."""
    return track.normal_score * math.exp((track.normal_score_time_s - now_s) / _NORMAL_SCORE_TIME_CONSTANT_S)


def _generate_class_samples(frame: FrameContext) -> Iterator[_Sample]:
    """Yield a sample for each detection whose class is evidence for an alarm kind."""
    detections = frame.observation.detections
    for index, (class_name, score) in enumerate(zip(detections.names, detections.scores.tolist())):
        evidence = ALARM_EVIDENCE_BY_CLASS.get(class_name)
        if evidence is not None:
            yield _Sample(frame, index, evidence.alarm_kind, evidence.violation_message is not None, score)


def _generate_switch_samples(frame: FrameContext) -> Iterator[_Sample]:
    """Yield the `switch_not_thrown` and `switch_mismatch` samples of each switch with a definite position."""
    scores = frame.observation.detections.scores.tolist()
    for index, state in enumerate(frame.switch_states):
        is_seated = state.position.is_seated
        if is_seated is None:
            continue
        if state.asset or not (frame.is_match_pending or index in frame.matches.other_station_indices):
            yield _Sample(frame, index, "switch_not_thrown", not is_seated, scores[index])
        # An unseated switch disagrees with every position, and already has its own alarm.
        if is_seated and state.verification in (AGREES, DISAGREES):
            yield _Sample(frame, index, "switch_mismatch", state.verification == DISAGREES, scores[index])


def _make_subject(frame: FrameContext, detection_index: int, fallback_key: str) -> Subject:
    """Return the subject of the detection's asset, or one with `fallback_key` if it matches none."""
    asset, station = frame.matches.assets.get(detection_index), frame.matches.station
    if asset and station:
        return Subject.from_asset(asset.name, station.name)
    return Subject(key=fallback_key, station=frame.station_name)


def _format_alarm_message(frame: FrameContext, detection_index: int) -> str:
    if not frame.switch_states:
        class_name = frame.observation.detections.names[detection_index]
        return ALARM_EVIDENCE_BY_CLASS[class_name].violation_message or ""
    return frame.switch_states[detection_index].format_alarm_message()
