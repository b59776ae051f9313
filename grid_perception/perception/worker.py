"""The inspection thread of a live detector."""

from __future__ import annotations

import threading
import time
from collections import Counter
from contextlib import contextmanager
from typing import Callable, Iterator, Protocol

from grid_perception.core.errors import UserError
from grid_perception.core.expiring_warnings import ExpiringWarnings
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.translation import N_
from grid_perception.perception.frame_processor import HEARTBEAT_PERIOD_S, FrameProcessor
from grid_perception.perception.scheduler import DroppedFrame, FrameScheduler

# Keys of `InspectionWorker.warnings`.
DECODE_ERROR = "decode_error"
INSPECTION_ERROR = "inspection_error"
FRAME_DROP = "frame_drop"

# These are published as diagnostic keys. "refused" counts the frames that could not be decoded.
_COUNTER_NAMES = ("received", "inspected", "skipped", "duplicates", "refused", "failed", "photos_dropped")
_IDLE_POLL_PERIOD_S = HEARTBEAT_PERIOD_S / 4


class PendingFrame(Protocol):
    """Describes a received image, which is decoded only if it is scheduled for inspection."""

    arrival_ns: int  # from time.monotonic_ns
    stamp_ns: int
    is_photo: bool

    def decode_frame(self) -> Frame:
        """Decode the image, and raise UserError if it is invalid."""


class InspectionWorker:
    """Inspects submitted frames on a background thread, in the order given by a `FrameScheduler`.

    Args:
        processor: Converts frames to observations.
        publish: Receives each observation and its frame, or None for a status-only observation.
            It is called on the worker thread, and for dropped frames on the thread that drops them.
        report_idle: Called while there is no decodable video to inspect. It runs on the worker thread,
            so that the heartbeat stops if an inspection hangs.
        photo_queue_size: The maximum number of queued photos.

    Attributes:
        counts: Frame counters by diagnostic key.
        warnings: The latest message for each of DECODE_ERROR, INSPECTION_ERROR and FRAME_DROP.
        busy_since_s: The `time.monotonic` at which the current inspection began, or None when idle.
        inspection_ms: Time from decoding to publication, for the latest frame.
        result_age_ms: Time from arrival to publication, for the latest frame.
    """

    def __init__(
        self,
        processor: FrameProcessor,
        publish: Callable[[Observation, Frame | None], None],
        report_idle: Callable[[], None],
        photo_queue_size: int,
    ) -> None:
        self.counts = Counter(dict.fromkeys(_COUNTER_NAMES, 0))
        self.warnings = ExpiringWarnings()
        self.busy_since_s: float | None = None
        self.inspection_ms = 0.0
        self.result_age_ms = 0.0
        self._processor = processor
        self._publish_callback = publish
        self._report_idle = report_idle
        self._scheduler: FrameScheduler[PendingFrame] = FrameScheduler(photo_queue_size)
        self._condition = threading.Condition()  # guards the scheduler and `_is_stopping`
        self._is_stopping = False
        self._is_abandoned = False
        self._current_frame: PendingFrame | None = None
        self._thread = threading.Thread(target=self._run_loop, name=processor.inspector.task, daemon=True)

    @property
    def queued_photo_count(self) -> int:
        """Return the number of photos that await inspection."""
        return self._scheduler.queued_photo_count

    @property
    def is_running(self) -> bool:
        """Return whether the thread is alive, which it remains during an abandoned inspection."""
        return self._thread.is_alive()

    def start(self) -> None:
        """Start the worker thread."""
        self._thread.start()

    def submit_frame(self, pending: PendingFrame) -> None:
        """Queue `pending` without waiting for the worker, and report the frame that it displaces, if any."""
        with self._condition:
            self.counts["received"] += 1
            dropped = self._scheduler.submit_frame(pending)
            self._condition.notify()
        if dropped is not None:
            self._record_drop(dropped)

    def stop(self, timeout_s: float) -> None:
        """Report the queued photos as not inspected, and stop the worker thread.

        An inspection that is still running after `timeout_s` is abandoned. Its result is not published,
        and its frame is reported as skipped.
        """
        with self._condition:
            self._is_stopping = True
            dropped_photos = self._scheduler.drop_queued_photos(N_("the detector was stopped"))
            self._condition.notify()
        for dropped in dropped_photos:
            self._record_drop(dropped)
        self._thread.join(timeout_s)
        abandoned_frame = self._current_frame
        if abandoned_frame is not None:
            self._record_drop(DroppedFrame(abandoned_frame, N_("its inspection did not finish")))
        self._is_abandoned = True

    def _run_loop(self) -> None:
        while not self._is_stopping:
            with self._condition:
                pending = None if self._is_stopping else self._scheduler.pop_next_frame()
            if pending is not None:
                self._inspect_frame(pending)
            # A camera that sends only undecodable frames keeps the queue full, but must still time out.
            has_decode_error = bool(self.warnings.get_warning(DECODE_ERROR, HEARTBEAT_PERIOD_S))
            if has_decode_error or not self._scheduler.has_video_frame:
                with self._record_callback_error():
                    self._report_idle()
            with self._condition:
                self._condition.wait_for(
                    lambda: self._scheduler.has_frames or self._is_stopping, _IDLE_POLL_PERIOD_S
                )

    def _inspect_frame(self, pending: PendingFrame) -> None:
        self.busy_since_s = start_s = time.monotonic()
        self._current_frame = pending
        try:
            frame = self._decode_frame(pending)
            if frame is None:
                return
            observation = self._processor.analyze_frame(frame, pending.arrival_ns)
            if observation is None:
                self.counts["duplicates"] += 1
                return
            self.counts["inspected"] += 1
            self._publish(observation, frame)
            self.inspection_ms = (time.monotonic() - start_s) * 1e3
            self.result_age_ms = (time.monotonic_ns() - pending.arrival_ns) / 1e6
        except Exception as error:  # The error may be transient, and must not stop the other detectors.
            self._report_failure(pending, f"{type(error).__name__}: {error}")
        finally:
            self.busy_since_s = self._current_frame = None

    def _decode_frame(self, pending: PendingFrame) -> Frame | None:
        """Return the decoded frame, or report the error and return None."""
        try:
            return pending.decode_frame()
        except UserError as error:
            self.counts["refused"] += 1
            self.warnings.record_warning(str(error), DECODE_ERROR)
            self._report_skipped_frame(pending, str(error))
            return None

    def _report_failure(self, pending: PendingFrame, detail: str) -> None:
        self.counts["failed"] += 1
        self.warnings.record_warning(detail, INSPECTION_ERROR)
        observation = self._processor.build_status_observation(
            FrameStatus.FAILED, detail, pending.stamp_ns, pending.is_photo
        )
        with self._record_callback_error():
            self._publish(observation, None)

    def _record_drop(self, dropped: DroppedFrame[PendingFrame]) -> None:
        self.counts["photos_dropped" if dropped.frame.is_photo else "skipped"] += 1
        self._report_skipped_frame(dropped.frame, dropped.reason)

    def _report_skipped_frame(self, pending: PendingFrame, reason: str) -> None:
        observation = self._processor.report_skipped_frame(pending.stamp_ns, pending.is_photo, reason)
        if observation is not None:
            self.warnings.record_warning(observation.detail, FRAME_DROP)
            with self._record_callback_error():
                self._publish(observation, None)

    def _publish(self, observation: Observation, frame: Frame | None) -> None:
        if not self._is_abandoned:
            self._publish_callback(observation, frame)

    @contextmanager
    def _record_callback_error(self) -> Iterator[None]:
        """Record an exception as INSPECTION_ERROR, so that it does not end the calling thread."""
        try:
            yield
        except Exception as error:
            self.warnings.record_warning(f"{type(error).__name__}: {error}", INSPECTION_ERROR)
