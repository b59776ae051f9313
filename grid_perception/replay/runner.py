"""Replay of a recording through the detectors and the alarm engine, on the recording's clock."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Iterable, Iterator, Mapping, NamedTuple

from grid_perception.alarms.engine import ALL_TASKS, AlarmEngine
from grid_perception.alarms.records import AlarmEvent
from grid_perception.batch.inspector_pool import prefetch_items
from grid_perception.core.clock import SECOND_NS, TICK_PERIOD_S
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import PoseUpdate
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.inspectors.base import Inspector
from grid_perception.journal.database import JOURNAL_NAME, open_journal
from grid_perception.journal.writer import JournalWriter
from grid_perception.perception.frame_processor import FrameProcessor
from grid_perception.perception.scheduler import FrameScheduler
from grid_perception.profiles.profile import Profile
from grid_perception.replay.inputs import RecordedInput, Recording, ScadaUpdate, UndecodableFrame
from grid_perception.site.model import Site
from grid_perception.site.switch_positions import SwitchState

_TICK_PERIOD_NS = round(TICK_PERIOD_S * SECOND_NS)
_PREFETCH_FRAME_COUNT = 4
_MAX_SIMULATED_GAP_NS = 600 * SECOND_NS  # all delays have expired by then, so later ticks are skipped


class ReplayListener:
    """Receives the outputs that the live nodes would publish. Both callbacks do nothing by default."""

    def on_observation(
        self, observation: Observation, states: list[SwitchState] | None, replay: ReplayRunner
    ) -> None:
        """Handle an observation and its switch states, which are None if it has no new frame."""

    def on_alarm_events(self, events: list[AlarmEvent], replay: ReplayRunner) -> None:
        """Handle alarm events, after they have been written to the journal."""


class _QueuedFrame(NamedTuple):
    arrival_ns: int
    frame: Frame

    @property
    def is_photo(self) -> bool:
        """Return whether the frame is a photo."""
        return self.frame.is_photo


class _SimulatedDetector:
    """Simulates a detector node on the recording's clock.

    With `as_live`, an inspection takes its measured duration on that clock, so frames can be dropped.
    Otherwise it takes no time.
    """

    def __init__(self, processor: FrameProcessor, as_live: bool) -> None:
        self.processor = processor
        self.dropped_frame_count = 0
        self._as_live = as_live
        self._scheduler: FrameScheduler[_QueuedFrame] = FrameScheduler()
        self._busy_until_ns = 0
        self._pending_observation: Observation | None = None
        self._executor = ThreadPoolExecutor(1)
        self._prefetched_detections: deque[Future[Detections]] = deque()

    @property
    def is_busy(self) -> bool:
        """Return whether a frame is queued or an observation has not been collected yet."""
        return self._pending_observation is not None or self._scheduler.has_frames

    def prefetch_detections(self, frame: Frame) -> None:
        """Start inference on a frame that will be submitted later, unless `as_live` might drop it."""
        if not self._as_live:
            self._prefetched_detections.append(self._executor.submit(self.processor.inspector.inspect, frame))

    def submit_frame(self, arrival_ns: int, frame: Frame) -> Observation | None:
        """Queue `frame`, and return the NOT_INSPECTED observation of the frame it displaces, if due."""
        dropped = self._scheduler.submit_frame(_QueuedFrame(arrival_ns, frame))
        if dropped is None:
            return None
        self.dropped_frame_count += 1
        dropped_frame = dropped.frame.frame
        return self.processor.report_skipped_frame(
            dropped_frame.stamp_ns, dropped_frame.is_photo, dropped.reason
        )

    def collect_observations(self, now_ns: int) -> Iterator[Observation]:
        """Inspect queued frames, and yield the observations that are complete by `now_ns`."""
        while self._busy_until_ns <= now_ns:
            if self._pending_observation is not None:
                yield self._pending_observation
                self._pending_observation = None
            queued = self._scheduler.pop_next_frame()
            if queued is None:
                return
            self._inspect_frame(queued)

    def close(self) -> None:
        """Wait for prefetched inference to finish, and stop its thread."""
        self._executor.shutdown()

    def _inspect_frame(self, queued: _QueuedFrame) -> None:
        start_ns = time.perf_counter_ns()
        detections = None if self._as_live else self._prefetched_detections.popleft().result()
        self._pending_observation = self.processor.process_frame(queued.frame, queued.arrival_ns, detections)
        if self._as_live:
            duration_ns = time.perf_counter_ns() - start_ns
            self._busy_until_ns = max(self._busy_until_ns, queued.arrival_ns) + duration_ns


class ReplayRunner:
    """Runs a recording through one simulated detector per task and an alarm engine.

    Args:
        recording: The inputs.
        profile: Supplies the alarm settings, the camera timeout and the model that detects faces.
        site: The stations and assets.
        inspectors: The inspector of each task.
        data_dir: Directory of the journal. The journal of an earlier replay in it is deleted.
        listeners: Receive the observations and alarm events.
        as_live: Whether to drop the frames that a live detector on this machine would drop.

    Raises:
        UserError: If `data_dir` holds a robot's journal, is in use by another replay, or is not writable.
    """

    def __init__(
        self,
        recording: Recording,
        profile: Profile,
        site: Site,
        inspectors: Mapping[str, Inspector],
        data_dir: Path,
        listeners: Iterable[ReplayListener] = (),
        as_live: bool = False,
    ) -> None:
        self.start_ns = 0
        self.now_ns = 0
        self.frame_count = 0
        self._next_tick_ns: int | None = None
        self._recording = recording
        self._listeners = list(listeners)
        self._detectors: dict[str, _SimulatedDetector] = {}
        for task, inspector in inspectors.items():
            processor = FrameProcessor(inspector, recording.camera, profile.camera_timeout_s)
            self._detectors[task] = _SimulatedDetector(processor, as_live)
        _delete_previous_journal(data_dir)
        # A recording has no heartbeat of the gateway.
        settings = profile.alarms.model_copy(update={"gateway_mode": "ignored"})
        if not recording.photo_topic:  # The interval between two files is not a camera frame period.
            settings = settings.model_copy(update={"photo_timeout_s": sys.float_info.max})
        self.engine = AlarmEngine(
            JournalWriter(data_dir, profile.alarms.journal_limit_mb),
            FaceAnonymizer(profile.get_model_settings("safety").model),
            self._publish_events,
            settings,
            site,
            tasks=inspectors,
            recording=recording.name,
        )
        if self.journal_error:
            raise UserError(self.journal_error)
        self.engine.set_pose_topic(recording.pose_topic)

    @property
    def elapsed_s(self) -> float:
        """Return the recording time since its first input, in seconds."""
        return (self.now_ns - self.start_ns) / SECOND_NS

    @property
    def journal_error(self) -> str:
        """Return the reason why the journal cannot be written, or "" if it can."""
        return self.engine.storage_error

    def format_summary(self) -> list[str]:
        """Return lines that give the frame count, the topics, the dropped frames and any warnings."""
        recording = self._recording
        poses = recording.describe_pose_source()
        lines = [f"{self.frame_count} frames from {recording.camera} in {self.elapsed_s:.1f} s, with {poses}"]
        for task, detector in self._detectors.items():
            if detector.dropped_frame_count:
                lines.append(f"the {task} detector dropped {detector.dropped_frame_count} frames")
        if self.journal_error:
            lines.append(self.journal_error)
        return [*lines, *recording.list_pose_warnings(), *self.engine.get_warnings(max_age_s=math.inf)]

    def run(self) -> None:
        """Replay the whole recording, record unread parts as coverage gaps, and close the journal.

        Raises:
            UserError: If the recording has no decodable frame.
        """
        is_complete = False
        try:
            for batch in prefetch_items(self._read_input_batches(), _PREFETCH_FRAME_COUNT):
                for recorded_input in batch:
                    self._advance_clock(recorded_input.time_ns)
                    self._dispatch_input(recorded_input)
            while any(detector.is_busy for detector in self._detectors.values()):
                self._advance_clock(self.now_ns + _TICK_PERIOD_NS)
            self.engine.finish_inspection()
            is_complete = True
        finally:
            gap_reasons = list(self._recording.read_errors)
            if not is_complete:
                gap_reasons.append(N_("the replay was stopped before the end of the recording"))
            for reason in gap_reasons:
                self.engine.record_gap(ALL_TASKS, reason, self.now_ns)
            self.engine.close()
            for detector in self._detectors.values():
                detector.close()
        if not self.frame_count:
            raise UserError(f"{self._recording.name} contains no decodable frame")

    def _read_input_batches(self) -> Iterator[list[RecordedInput]]:
        """Yield the inputs in batches that each end with a frame, whose inference starts immediately."""
        batch = []
        for recorded_input in self._recording:
            batch.append(recorded_input)
            if isinstance(recorded_input.content, Frame):
                for detector in self._detectors.values():
                    detector.prefetch_detections(recorded_input.content)
                yield batch
                batch = []
        yield batch

    def _advance_clock(self, time_ns: int) -> None:
        """Run every engine tick up to `time_ns`, and then run the detectors up to it."""
        if self._next_tick_ns is None:
            self._next_tick_ns = self.start_ns = time_ns
        last_tick_ns = min(time_ns, self._next_tick_ns + _MAX_SIMULATED_GAP_NS)
        while self._next_tick_ns <= last_tick_ns:
            self._run_detectors(self._next_tick_ns)
            self._report_idle_detectors()
            self.engine.advance_time(self.now_ns)
            self._next_tick_ns += _TICK_PERIOD_NS
        # The recording's clock may jump in either direction.
        self._next_tick_ns = min(max(self._next_tick_ns, time_ns), time_ns + _TICK_PERIOD_NS)
        self._run_detectors(time_ns)

    def _dispatch_input(self, recorded_input: RecordedInput) -> None:
        time_ns, content = recorded_input
        if isinstance(content, PoseUpdate):
            self.engine.update_pose(content.stamp_ns, content.pose)
        elif isinstance(content, ScadaUpdate):
            self.engine.update_scada_positions(content.stamp_ns, content.positions)
        elif isinstance(content, UndecodableFrame):
            for detector in self._detectors.values():
                self._forward_observation(
                    detector.processor.report_skipped_frame(time_ns, content.is_photo, content.reason)
                )
        else:
            self.frame_count += 1
            for detector in self._detectors.values():
                self._forward_observation(detector.submit_frame(time_ns, content))
            self._run_detectors(time_ns)

    def _run_detectors(self, now_ns: int) -> None:
        self.now_ns = now_ns
        self.engine.set_time(now_ns)
        for detector in self._detectors.values():
            for observation in detector.collect_observations(now_ns):
                self._forward_observation(observation)

    def _report_idle_detectors(self) -> None:
        for detector in self._detectors.values():
            if not self._recording.has_video:
                heartbeat = detector.processor.build_status_observation(
                    FrameStatus.NO_FRAMES, N_("waiting for photos"), self.now_ns, is_photo=True
                )
                self._forward_observation(heartbeat)
            elif not detector.is_busy:
                self._forward_observation(detector.processor.report_idle(self.now_ns, self.now_ns))

    def _forward_observation(self, observation: Observation | None) -> None:
        if observation is None:
            return
        states = self.engine.process_observation(observation)
        for listener in self._listeners:
            listener.on_observation(observation, states, self)

    def _publish_events(self, events: list[AlarmEvent]) -> None:
        for listener in self._listeners:
            listener.on_alarm_events(events, self)


def _delete_previous_journal(data_dir: Path) -> None:
    """Delete the journal of a finished replay in `data_dir`, and raise UserError for any other journal."""
    if not (data_dir / JOURNAL_NAME).exists():
        return
    with open_journal(data_dir) as journal:
        if not journal.get_metadata("recording"):
            raise UserError(f"{data_dir} holds a robot's journal; pass a different --data-dir for the replay")
        if not journal.acquire_lock():
            raise UserError(f"another replay is writing to {data_dir}")
    for suffix in ("", "-wal", "-shm"):
        (data_dir / f"{JOURNAL_NAME}{suffix}").unlink(missing_ok=True)
