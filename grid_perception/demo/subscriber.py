"""The demo's subscriber, which prints alarms and writes annotated images."""

from __future__ import annotations

import queue
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Sequence

from grid_perception.batch.detection_output import AnnotatedImageWriter, encode_annotated_image
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections, label_boxes
from grid_perception.core.drawing import draw_detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.demo.inputs import PHOTO_TOPIC, DemoInput
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.msg import AlarmEvent
from grid_perception.msg import Observation as ObservationMessage
from grid_perception.nodes.conversions import from_observation_message
from grid_perception.sources.bags import BagMessage
from grid_perception.sources.encodings import IMAGE_TYPES, get_stamp_ns
from grid_perception.sources.read_errors import ErrorHandler

_RESULT_TIMEOUT_S = 120.0
_ALARM_IDLE_TIMEOUT_S = 2.0  # With no event for this long, the alarm node has processed the last frame.
_IMAGE_PERIOD_NS = SECOND_NS  # between annotated video frames that show no new violation


class DemoSubscriber:
    """Subscribes to the observations of each detector in `tasks`, and to the alarm events."""

    def __init__(
        self,
        node: Any,
        tasks: Sequence[str],
        demo_input: DemoInput,
        image_directory: Path,
        on_error: ErrorHandler,
    ) -> None:
        self.frame_count = 0
        self.alarm_count = 0
        self._input = demo_input
        self._image_writer = AnnotatedImageWriter(image_directory)
        self._anonymizer = FaceAnonymizer()
        self._on_error = on_error
        self._class_counts_by_track: dict[str, Counter[str]] = defaultdict(Counter)
        self._last_payloads: dict[str, bytes] = {}  # by topic
        self._last_image_ns = 0
        self._last_event_s = 0.0
        self._result_queues: list[queue.Queue[Any]] = [queue.Queue() for _ in tasks]
        for task, result_queue in zip(tasks, self._result_queues):
            callback = _create_enqueue_callback(result_queue)
            node.create_subscription(ObservationMessage, f"{task}_detector/observations", callback, 100)
        node.create_subscription(AlarmEvent, "alarm_node/events", self._on_alarm_event, 100)

    def count_objects_by_class(self) -> Counter[str]:
        """Return the number of tracks of each class. A track counts once, under its most frequent class."""
        return Counter(counts.most_common(1)[0][0] for counts in self._class_counts_by_track.values())

    def collect_results(self, message: BagMessage) -> None:
        """Wait for every detector's result for a published message, so that a slow machine skips no frame.

        Raises:
            UserError: A detector published no result before the timeout.
        """
        if message.type_name not in IMAGE_TYPES:
            return
        if self._last_payloads.get(message.topic) == message.payload:
            return  # Detectors publish no result for a duplicate frame.
        self._last_payloads[message.topic] = message.payload
        try:
            frame = message.decode_frame(is_photo=message.topic == PHOTO_TOPIC)
        except UserError as error:
            self._on_error(error)
            return
        frame = replace(frame, source=self._input.photo_paths.get(frame.stamp_ns, self._input.name))
        results = [_wait_for_result(result_queue, frame.stamp_ns) for result_queue in self._result_queues]
        self.frame_count += 1
        has_new_violation = False
        for result in results:
            if result.frame_status is FrameStatus.FAILED:
                description = f"{frame.source}: the {result.task} detector failed: {result.detail}"
                self._on_error(UserError(description))
            has_new_violation |= self._update_class_counts(result.detections)
        is_image_due = abs(message.time_ns - self._last_image_ns) >= _IMAGE_PERIOD_NS
        if has_new_violation or frame.is_photo or is_image_due:
            self._last_image_ns = message.time_ns
            self._write_annotated_image(frame, [result.detections for result in results])

    def wait_for_last_alarms(self) -> None:
        """Block until no alarm event has arrived for `_ALARM_IDLE_TIMEOUT_S`."""
        self._last_event_s = time.monotonic()
        while time.monotonic() - self._last_event_s < _ALARM_IDLE_TIMEOUT_S:
            time.sleep(0.1)

    def _update_class_counts(self, detections: Detections) -> bool:
        """Count each track's class, and return whether a track has a violation class for the first time."""
        if detections.track_ids is None:
            return False
        has_new_violation = False
        for track_id, class_name in zip(detections.track_ids.tolist(), detections.names):
            class_counts = self._class_counts_by_track[track_id]
            class_counts[class_name] += 1
            if class_name in VIOLATION_CLASSES and class_counts[class_name] == 1:
                has_new_violation = True
        return has_new_violation

    def _write_annotated_image(self, frame: Frame, layers: list[Detections]) -> None:
        """Write `frame` with its faces pixelated, and every detector's detections. Violations are on top."""
        frame = replace(frame, pixels=self._anonymizer.pixelate_faces(frame.pixels, _merge_layers(layers)))
        *lower_layers, top_layer = sorted(layers, key=_has_violation)
        for detections in lower_layers:
            frame = replace(frame, pixels=draw_detections(frame.pixels, detections))
        self._image_writer.write_image(frame.source, frame.is_photo, encode_annotated_image(frame, top_layer))

    def _on_alarm_event(self, event: Any) -> None:
        self._last_event_s = time.monotonic()
        if event.event != "raised":
            return
        self.alarm_count += 1
        alarm = event.alarm
        photo_path = self._input.photo_paths.get(get_stamp_ns(event.header))
        suffix = f" [{photo_path}]" if photo_path else ""
        print(f"  ALARM {alarm.kind} ({alarm.priority}): {alarm.message}{suffix}")


def _merge_layers(layers: list[Detections]) -> Detections:
    """Return the boxes of all `layers`, whose class lists differ, as one set of detections."""
    return label_boxes([pair for layer in layers for pair in zip(layer.names, layer.xyxy.tolist())])


def _has_violation(detections: Detections) -> bool:
    return not VIOLATION_CLASSES.isdisjoint(detections.names)


def _wait_for_result(result_queue: queue.Queue[Any], stamp_ns: int) -> Observation:
    """Return the observation of the frame at `stamp_ns`, discarding heartbeats and older results."""
    deadline_s = time.monotonic() + _RESULT_TIMEOUT_S
    while True:
        try:
            message = result_queue.get(timeout=max(0.0, deadline_s - time.monotonic()))
        except queue.Empty:
            raise UserError(f"a detector gave no result within {_RESULT_TIMEOUT_S:.0f} s") from None
        result = from_observation_message(message)
        has_frame = result.size_wh[0] > 0
        if result.stamp_ns == stamp_ns and (has_frame or result.frame_status is FrameStatus.FAILED):
            return result


def _create_enqueue_callback(result_queue: queue.Queue[Any]) -> Callable[[Any], None]:
    """Return a one-argument callback, since rclpy would pass its message info as `block` to `Queue.put`."""
    return lambda message: result_queue.put(message)
