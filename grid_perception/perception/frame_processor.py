"""Conversion of frames to observations, shared by the live nodes and by replay."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from grid_perception.core.clock import StreamClock
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.core.translation import N_
from grid_perception.perception.frame_status import FrozenFrameDetector, classify_frame_status
from grid_perception.perception.tracker import Tracker
from grid_perception.sources.photos import encode_jpeg

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector

CAMERA_TIMEOUT_S = 3.0  # default time without a decodable frame after which NO_FRAMES is reported
HEARTBEAT_PERIOD_S = 1.0  # between status-only observations
MAX_SKIPPED_S = 2.0  # a longer interval of skipped video is reported as NOT_INSPECTED

# A stamp difference outside this range, as when a bag loops, resets the tracker.
_MIN_STAMP_STEP_S = -0.25
_MAX_STAMP_STEP_S = 30.0

_VIDEO_EVIDENCE_SIDE_PX = 1920
_PHOTO_EVIDENCE_SIDE_PX = 4608
_EVIDENCE_JPEG_QUALITY = 85


class FrameProcessor:
    """Runs inspection, tracking, frame status checks and evidence encoding for one detector and camera.

    All `arrival_ns` and `now_ns` arguments must come from one clock: `time.monotonic_ns` in a live node,
    and the recording's clock in replay.

    Args:
        inspector: Produces the detections. If it is replaced, the next frame uses the new one.
        camera: Identifies the camera in observations, usually by its topic.
        camera_timeout_s: Time without a decodable video frame after which the camera is reported as failed.
    """

    def __init__(self, inspector: Inspector, camera: str, camera_timeout_s: float = CAMERA_TIMEOUT_S) -> None:
        self.inspector = inspector
        self.camera = camera
        self._camera_timeout_s = camera_timeout_s
        self._tracker = Tracker()
        self._video_freeze_detector = FrozenFrameDetector()
        self._photo_repeat_detector = FrozenFrameDetector()
        self._evidence_limiter = _EvidenceRateLimiter()
        self._video_clock = StreamClock(is_zero_stamp_valid=True)
        self._last_video_stamp_ns = 0
        self._last_photo_stamp_ns = 0
        self._last_arrival_ns: int | None = None
        self._last_heartbeat_ns: int | None = None
        self._skipped_since_ns: int | None = None  # the first stamp of an unreported interval
        self._skip_lock = threading.Lock()  # guards `_skipped_since_ns`

    def process_frame(
        self, frame: Frame, arrival_ns: int | None = None, detections: Detections | None = None
    ) -> Observation | None:
        """Return the result of `analyze_frame`, with the JPEG from `encode_evidence` attached."""
        observation = self.analyze_frame(frame, arrival_ns, detections)
        if observation is None:
            return None
        return replace(observation, jpeg=self.encode_evidence(frame, observation.detections))

    def analyze_frame(
        self, frame: Frame, arrival_ns: int | None = None, detections: Detections | None = None
    ) -> Observation | None:
        """Inspect `frame`, update the tracks and classify the frame's status.

        No JPEG is attached, so that a node can publish the detections before it encodes one.

        Args:
            frame: A video frame or a photo. Each photo gets new track ids.
            arrival_ns: When the frame was received. None means `time.monotonic_ns()`.
            detections: The inspector's result for `frame`, if it has been computed already.

        Returns:
            The observation, or None if `frame` duplicates the previous one and must not be counted twice.
        """
        if frame.is_photo:
            is_duplicate = self._register_photo(frame)
            is_frozen = False
        else:
            arrival_ns = time.monotonic_ns() if arrival_ns is None else arrival_ns
            is_duplicate, is_frozen = self._register_video_frame(frame, arrival_ns)
        if is_duplicate:
            return None

        inspector = self.inspector  # Another thread may replace it during the inspection.
        if detections is None:
            detections = inspector.inspect(frame)
        if frame.is_photo:
            detections = self._tracker.assign_new_ids(detections)
        else:
            detections = self._tracker.update_tracks(detections, frame, self._video_clock.elapsed_s)
        status, detail = classify_frame_status(frame, is_frozen, detections)
        return Observation(
            task=inspector.task,
            camera=self.camera,
            stamp_ns=frame.stamp_ns,
            frame_id=frame.frame_id,
            size_wh=frame.size_wh,
            rotation_deg=frame.rotation_deg,
            received_ns=frame.received_ns,
            capture=frame.capture,
            model_hash=inspector.model_hash,
            is_photo=frame.is_photo,
            frame_status=status,
            detections=detections,
            detail=detail,
        )

    def encode_evidence(self, frame: Frame, detections: Detections) -> bytes | None:
        """Return a JPEG of the frame that was last analysed, or None if the video rate limit denies it."""
        if not frame.is_photo:
            is_due = self._evidence_limiter.acquire_token(detections, self._video_clock.elapsed_s)
            if not is_due:
                return None
        # A strand is about two pixels wide, so downscaling would erase it.
        needs_detail = frame.is_photo or self.inspector.task == "strand"
        max_side = _PHOTO_EVIDENCE_SIDE_PX if needs_detail else _VIDEO_EVIDENCE_SIDE_PX
        size_wh = fit_size(frame.size_wh, min(max_side, max(frame.size_wh)))
        return encode_jpeg(frame.get_resized_pixels(size_wh), _EVIDENCE_JPEG_QUALITY)

    def report_idle(
        self, now_ns: int, stamp_ns: int, reason: str = N_("the camera sends no frames")
    ) -> Observation | None:
        """Return a NO_FRAMES observation if one is due. Call it repeatedly while there is no video.

        Observations start after `camera_timeout_s` or 3 s, whichever is shorter, and repeat every second.
        Until `camera_timeout_s` has elapsed they have `is_photo` set, which marks them as heartbeats only.

        Args:
            now_ns: The current time, on the clock of `arrival_ns`.
            stamp_ns: The observation's stamp.
            reason: The observation's `detail`.
        """
        if self._last_arrival_ns is None:
            self._last_arrival_ns = now_ns
        idle_s = (now_ns - self._last_arrival_ns) / 1e9
        if idle_s < min(self._camera_timeout_s, CAMERA_TIMEOUT_S):
            return None
        last_heartbeat_ns = self._last_heartbeat_ns
        if last_heartbeat_ns is not None and now_ns - last_heartbeat_ns < HEARTBEAT_PERIOD_S * 1e9:
            return None
        self._last_heartbeat_ns = now_ns
        is_heartbeat_only = idle_s < self._camera_timeout_s
        return self.build_status_observation(FrameStatus.NO_FRAMES, reason, stamp_ns, is_heartbeat_only)

    def report_skipped_frame(
        self, stamp_ns: int, is_photo: bool, reason: str = N_("the detector was busy")
    ) -> Observation | None:
        """Record a dropped or undecodable frame. Any thread may call it, also during `analyze_frame`.

        Returns:
            A NOT_INSPECTED observation for every photo, and for video whenever more than `MAX_SKIPPED_S`
            of consecutive frames have been skipped. Otherwise None.
        """
        if is_photo:
            detail = N_("a photo was not inspected: {reason}").format(reason=reason)
        else:
            with self._skip_lock:
                if self._skipped_since_ns is None or stamp_ns < self._skipped_since_ns:
                    self._skipped_since_ns = stamp_ns
                skipped_s = (stamp_ns - self._skipped_since_ns) / 1e9
                if skipped_s <= MAX_SKIPPED_S:
                    return None
                self._skipped_since_ns = stamp_ns
            detail = N_("{seconds} s of video were skipped: {reason}").format(
                seconds=f"{skipped_s:.1f}", reason=reason
            )
        return self.build_status_observation(FrameStatus.NOT_INSPECTED, detail, stamp_ns, is_photo)

    def build_status_observation(
        self, status: FrameStatus, detail: str, stamp_ns: int, is_photo: bool = False
    ) -> Observation:
        """Return an observation that carries only `status` and `detail`, with no frame or detections."""
        return Observation(
            task=self.inspector.task,
            camera=self.camera,
            stamp_ns=stamp_ns,
            frame_id="",
            size_wh=(0, 0),
            model_hash=self.inspector.model_hash,
            is_photo=is_photo,
            frame_status=status,
            detections=Detections(self.inspector.class_names),
            detail=detail,
        )

    def _register_photo(self, frame: Frame) -> bool:
        """Record a photo, and return whether `frame` repeats the last photo's stamp and pixels."""
        has_same_stamp = frame.stamp_ns == self._last_photo_stamp_ns
        self._last_photo_stamp_ns = frame.stamp_ns
        is_repeat = self._photo_repeat_detector.add_frame(frame.pixels, frame.grey_sample, 0.0)
        return is_repeat and has_same_stamp

    def _register_video_frame(self, frame: Frame, arrival_ns: int) -> tuple[bool, bool]:
        """Advance the video clock, and return whether `frame` is a duplicate and whether it is frozen."""
        stamp_step_s = (frame.stamp_ns - self._last_video_stamp_ns) / 1e9
        self._last_video_stamp_ns = frame.stamp_ns
        if not _MIN_STAMP_STEP_S <= stamp_step_s <= _MAX_STAMP_STEP_S:
            self._tracker.reset_tracks()
        interval_s = 0.0 if self._last_arrival_ns is None else (arrival_ns - self._last_arrival_ns) / 1e9
        self._video_clock.advance(frame.stamp_ns, interval_s)
        self._last_arrival_ns = arrival_ns
        with self._skip_lock:
            self._skipped_since_ns = None

        time_s = self._video_clock.elapsed_s
        is_repeat = self._video_freeze_detector.add_frame(frame.pixels, frame.grey_sample, time_s)
        is_frozen = self._video_freeze_detector.is_frozen(time_s)
        # Unstamped frames all have stamp 0, so equal stamps identify a duplicate only if non-zero.
        has_same_stamp = stamp_step_s == 0 and frame.stamp_ns != 0
        return is_repeat and has_same_stamp and not is_frozen, is_frozen


class _EvidenceRateLimiter:
    """Allows one image per second while there are detections, plus token-bucket bursts for new violations."""

    _PERIOD_S = 1.0
    _BUCKET_CAPACITY = 5.0
    _TOKENS_PER_S = 3.0
    _MAX_HISTORY_LENGTH = 1024

    def __init__(self) -> None:
        self._token_count = self._BUCKET_CAPACITY
        self._last_image_s = -math.inf
        self._captured_violations: dict[tuple[str, str], None] = {}  # an ordered set of (track id, class)

    def acquire_token(self, detections: Detections, time_s: float) -> bool:
        """Return whether an evidence image is due at `time_s`, and if so consume one token."""
        if detections.track_ids is None or not len(detections):
            return False
        violations = [
            (track_id, class_name)
            for track_id, class_name in zip(detections.track_ids.tolist(), detections.names)
            if class_name in VIOLATION_CLASSES
        ]
        has_new_violation = any(violation not in self._captured_violations for violation in violations)
        elapsed_s = time_s - self._last_image_s
        token_count = min(self._BUCKET_CAPACITY, self._token_count + elapsed_s * self._TOKENS_PER_S)
        if elapsed_s < self._PERIOD_S and (token_count < 1 or not has_new_violation):
            return False
        self._token_count = token_count - 1
        self._last_image_s = time_s
        history = [*self._captured_violations, *violations]
        self._captured_violations = dict.fromkeys(history[-self._MAX_HISTORY_LENGTH :])
        return True
