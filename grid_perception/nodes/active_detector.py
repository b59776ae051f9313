"""The resources of a detector in the active lifecycle state: camera subscriptions and a worker thread."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from rclpy.node import Node

from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.rotation import parse_rotation
from grid_perception.core.translation import N_
from grid_perception.nodes.camera import CameraFeed, CameraFeedRegistry, resolve_camera, resolve_topic
from grid_perception.nodes.conversions import ObservationMessageBuilder
from grid_perception.nodes.detector_publishers import DetectorPublishers
from grid_perception.nodes.detector_settings import DetectorSettings
from grid_perception.nodes.diagnostics import ERROR, OK, WARN
from grid_perception.perception.frame_processor import CAMERA_TIMEOUT_S, FrameProcessor
from grid_perception.perception.worker import DECODE_ERROR, FRAME_DROP, INSPECTION_ERROR, InspectionWorker

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector

_WARNING_LIFETIME_S = 5.0  # how long a transient error stays in the diagnostics
_STOP_TIMEOUT_S = 1.0


class ActiveDetector:
    """Inspects the frames of the topics in `settings`, from construction until `stop`."""

    def __init__(
        self,
        node: Node,
        settings: DetectorSettings,
        inspector: Inspector,
        feed_registry: CameraFeedRegistry,
        publishers: DetectorPublishers,
    ) -> None:
        self._node = node
        self._reliability = settings.reliability
        self._rotation_deg = parse_rotation(settings.rotation_deg)
        self._feed_registry = feed_registry
        self._publishers = publishers
        camera_topic = resolve_topic(node, settings.camera_topic)
        photo_topic = settings.photo_topic and resolve_topic(node, settings.photo_topic)
        self._has_video = camera_topic != photo_topic
        camera_timeout_s = settings.camera_timeout_s if self._has_video else math.inf
        self._processor = FrameProcessor(inspector, camera_topic, camera_timeout_s)
        self._last_video_observation: Observation | None = None
        # Each worker has its own builder, because a worker that times out in `stop` keeps running.
        self._message_builder = ObservationMessageBuilder()
        self._worker = InspectionWorker(
            self._processor, self._publish_observation, self._report_idle, settings.photo_queue
        )
        self._last_photo_publisher_s = time.monotonic()
        self._photo_topic = photo_topic
        self._feeds = [self._subscribe_worker(settings.camera_topic, is_photo=not self._has_video)]
        if photo_topic and self._has_video:
            self._feeds.append(self._subscribe_worker(settings.photo_topic, is_photo=True))
        self._worker.start()

    @property
    def is_running(self) -> bool:
        """Return whether the worker thread is alive, which it remains during a hung inspection."""
        return self._worker.is_running

    @property
    def inspection_duration_s(self) -> float:
        """Return how long the current inspection has taken, or 0 if there is none."""
        busy_since_s = self._worker.busy_since_s
        return 0.0 if busy_since_s is None else time.monotonic() - busy_since_s

    def check_photo_input(self) -> None:
        """Publish NO_PHOTOS if the photo topic has no usable publisher. Call it once a second."""
        if self._photo_topic and self._feeds[-1].has_publisher:
            self._last_photo_publisher_s = time.monotonic()
        if reason := self._get_photo_input_fault():
            stamp_ns = self._node.get_clock().now().nanoseconds
            status = self._processor.build_status_observation(FrameStatus.NO_PHOTOS, reason, stamp_ns, True)
            self._publishers.publish_status(replace(status, camera=self._photo_topic))

    def stop(self) -> None:
        """Unsubscribe from the cameras and stop the worker."""
        self._feed_registry.remove_listener(self._worker.submit_frame)
        self._worker.stop(_STOP_TIMEOUT_S)

    def set_inspector(self, inspector: Inspector) -> None:
        """Use `inspector` from the next frame on. Tracks are kept."""
        self._processor.inspector = inspector

    def get_health(self) -> tuple[bytes, str]:
        """Return the diagnostic level and message of the most severe current condition."""
        worker, observation = self._worker, self._last_video_observation
        if error := worker.warnings.get_warning(INSPECTION_ERROR, _WARNING_LIFETIME_S):
            return ERROR, f"the detector failed: {error}"
        if observation is not None and observation.frame_status is not FrameStatus.CLEAR:
            return ERROR, observation.detail
        if reason := self._get_photo_input_fault():
            return ERROR, f"no photos: {reason}"
        if error := worker.warnings.get_warning(DECODE_ERROR, _WARNING_LIFETIME_S):
            return WARN, f"a frame was refused: {error}"
        if warning := worker.warnings.get_warning(FRAME_DROP, _WARNING_LIFETIME_S):
            return WARN, warning
        if not self._has_video:
            return OK, "inspecting photos"
        if observation is None:
            return WARN, "waiting for the first frame"
        if observation.stamp_ns == 0:
            return WARN, "the camera's stamps are zero, so frames are timed by their arrival"
        return OK, "inspecting"

    def get_diagnostic_values(self) -> dict[str, object]:
        """Return the back end, subscriptions, frame counters and latencies, by diagnostic key."""
        inspector, worker = self._processor.inspector, self._worker
        return {
            "backend": inspector.backend,
            "model_hash": inspector.model_hash,
            "subscriptions": ", ".join(feed.describe_subscription() for feed in self._feeds),
            **worker.counts,
            "photos_waiting": worker.queued_photo_count,
            "inspection_ms": round(worker.inspection_ms, 1),
            "result_age_ms": round(worker.result_age_ms, 1),
        }

    def _get_photo_input_fault(self) -> str:
        """Return the cause if the photo topic has had no usable publisher for `CAMERA_TIMEOUT_S`, or ""."""
        has_timed_out = time.monotonic() - self._last_photo_publisher_s > CAMERA_TIMEOUT_S
        feed = self._feeds[-1]
        is_faulty = self._photo_topic and has_timed_out and not feed.has_publisher
        return feed.no_frames_reason if is_faulty else ""

    def _subscribe_worker(self, topic: str, is_photo: bool) -> CameraFeed:
        camera = resolve_camera(self._node, topic)
        return self._feed_registry.add_listener(
            self._node, camera, is_photo, self._reliability, self._worker.submit_frame, self._rotation_deg
        )

    def _publish_observation(self, observation: Observation, frame: Frame | None) -> None:
        if not observation.is_photo and observation.frame_status is not FrameStatus.NOT_INSPECTED:
            self._last_video_observation = observation
        if frame is None:
            self._publishers.publish_status(observation)
        else:
            message = self._message_builder.build(observation)
            self._publishers.publish_result(message, frame, observation, self._processor)

    def _report_idle(self) -> None:
        decode_error = self._worker.warnings.get_warning(DECODE_ERROR, _WARNING_LIFETIME_S)
        reason = self._feeds[0].no_frames_reason
        if decode_error:
            reason = N_("all are refused: {cause}").format(cause=decode_error)
        detail = N_("no frames: {reason}").format(reason=reason)
        stamp_ns = self._node.get_clock().now().nanoseconds
        observation = self._processor.report_idle(time.monotonic_ns(), stamp_ns, detail)
        if observation is not None:
            self._publish_observation(observation, None)
