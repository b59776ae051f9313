"""Conversions between the package's data types and rclpy messages."""

from __future__ import annotations

import array
import functools
import importlib
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from std_msgs.msg import Header

from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.messages.detections import DetectionArrayBuilder
from grid_perception.messages.header import build_header, build_time
from grid_perception.msg import Observation as ObservationMessage
from grid_perception.msg import SwitchReading
from grid_perception.sources.encodings import get_stamp_ns


@functools.lru_cache(maxsize=None)
def get_message_class(type_name: str) -> Any:
    """Return the rclpy class of a type such as "sensor_msgs/msg/Image"."""
    module_name, _, class_name = type_name.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module_name), class_name)


def create_ros_message(type_name: str, **fields: Any) -> Any:
    """Create an rclpy message. This is the `MessageFactory` that nodes pass to the message builders."""
    return get_message_class(type_name)(**fields)


def to_time_message(stamp_ns: int) -> Time:
    """Return `stamp_ns` as an rclpy Time message."""
    return build_time(create_ros_message, stamp_ns)


def to_header_message(stamp_ns: int, frame_id: str = "") -> Header:
    """Return `stamp_ns` and `frame_id` as an rclpy Header message."""
    return build_header(create_ros_message, stamp_ns, frame_id)


class ObservationMessageBuilder:
    """Converts observations by reusing one message, which avoids allocations. It is not thread-safe."""

    def __init__(self) -> None:
        self._message = ObservationMessage()
        self._detection_builder = DetectionArrayBuilder(create_ros_message)

    def build(self, observation: Observation) -> ObservationMessage:
        """Return the message for `observation`, which is valid until the next call."""
        message, detections = self._message, observation.detections
        message.header = to_header_message(observation.stamp_ns, observation.frame_id)
        message.task = observation.task
        message.camera = observation.camera
        message.width, message.height = observation.size_wh
        message.rotation_deg = observation.rotation_deg
        message.received = to_time_message(observation.received_ns)
        message.model_hash = observation.model_hash
        message.still = observation.is_photo
        message.sight = observation.frame_status.value
        message.detail = observation.detail
        message.class_names = list(detections.class_names)
        message.detections = self._detection_builder.build(detections, message.header)
        message.switches = [] if detections.switches is None else _to_switch_messages(detections.switches)
        # array.array is the only type that rclpy does not validate byte by byte.
        message.jpeg = array.array("B", observation.jpeg or b"")
        return message


def to_observation_message(observation: Observation) -> ObservationMessage:
    """Return `observation` as a new Observation message."""
    return ObservationMessageBuilder().build(observation)


def from_observation_message(message: ObservationMessage) -> Observation:
    """Return the observation that an Observation message holds."""
    return Observation(
        task=message.task,
        camera=message.camera,
        stamp_ns=get_stamp_ns(message.header),
        frame_id=message.header.frame_id,
        size_wh=(message.width, message.height),
        model_hash=message.model_hash,
        is_photo=message.still,
        frame_status=FrameStatus(message.sight),
        detections=_extract_detections(message),
        jpeg=bytes(message.jpeg) or None,
        detail=message.detail,
        rotation_deg=message.rotation_deg,
        received_ns=message.received.sec * SECOND_NS + message.received.nanosec,
    )


def _extract_detections(message: ObservationMessage) -> Detections:
    class_names = tuple(message.class_names)
    elements = message.detections.detections
    hypotheses = [element.results[0].hypothesis for element in elements]
    boxes = [element.bbox for element in elements]
    centres = np.array([(box.center.position.x, box.center.position.y) for box in boxes]).reshape(-1, 2)
    half_sizes = np.array([(box.size_x, box.size_y) for box in boxes]).reshape(-1, 2) / 2
    has_switches = bool(message.switches) or message.task == "switch"
    return Detections(
        class_names,
        np.hstack([centres - half_sizes, centres + half_sizes]).astype(np.float32),
        np.array([hypothesis.score for hypothesis in hypotheses], np.float32),
        np.array([class_names.index(hypothesis.class_id) for hypothesis in hypotheses], np.intp),
        np.array([element.id for element in elements], np.str_),
        _from_switch_messages(message.switches) if has_switches else None,
    )


def _to_switch_messages(switches: SwitchReadings) -> list[SwitchReading]:
    return [
        SwitchReading(
            kind=str(kind),
            plate_angle_deg=float(switches.plate_angles_deg[index]),
            image_angle_deg=float(switches.image_angles_deg[index]),
            uncertainty_deg=float(switches.uncertainties_deg[index]),
            directed=bool(switches.is_directed[index]),
            plate_corners=switches.plate_corners[index].astype(np.float32).ravel(),
        )
        for index, kind in enumerate(switches.kinds)
    ]


def _from_switch_messages(readings: list[SwitchReading]) -> SwitchReadings:
    return SwitchReadings(
        kinds=np.array([reading.kind for reading in readings], np.str_),
        plate_angles_deg=np.array([reading.plate_angle_deg for reading in readings], np.float32),
        image_angles_deg=np.array([reading.image_angle_deg for reading in readings], np.float32),
        uncertainties_deg=np.array([reading.uncertainty_deg for reading in readings], np.float32),
        is_directed=np.array([reading.directed for reading in readings], bool),
        plate_corners=np.array([reading.plate_corners for reading in readings], np.float32).reshape(-1, 4, 2),
    )
