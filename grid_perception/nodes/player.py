"""Publishes recorded messages at their recorded rate, with /clock."""

from __future__ import annotations

import importlib.util
import time
from dataclasses import replace
from typing import Any, Callable, Iterable, Iterator, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock

from grid_perception.core.errors import UserError
from grid_perception.geometry.camera_info import CAMERA_INFO_TYPE
from grid_perception.geometry.pose_messages import POSE_TYPES
from grid_perception.geometry.transforms import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE, is_static_tf_topic
from grid_perception.messages.alarms import SCADA_TYPE
from grid_perception.nodes.conversions import get_message_class, to_time_message
from grid_perception.nodes.diagnostics import START_FAILURE_PREFIX
from grid_perception.sources.bag_cameras import select_camera_topic
from grid_perception.sources.bag_frames import decode_bag
from grid_perception.sources.bag_writer import create_image_message
from grid_perception.sources.bags import Bag, BagMessage
from grid_perception.sources.camera_topics import derive_camera_info_topic
from grid_perception.sources.encodings import IMAGE_TYPES, RAW_IMAGE
from grid_perception.sources.message_types import get_typestore
from grid_perception.sources.read_errors import ErrorHandler

_CLOCK_PERIOD_S = 0.05
_START_UP_TIMEOUT_S = 120.0
# The alarm node polls for its pose topic, and the two ends of a topic complete discovery at different times.
_DISCOVERY_DELAY_S = 1.5


def route_bag_messages(
    bag: Bag, camera_topic: str, photo_topic: str
) -> tuple[dict[str, str], Iterator[BagMessage]]:
    """Select a bag's images, CameraInfo, poses, tf and SCADA positions, remapped to the nodes' topics.

    All other topics, such as recorded alarms and commands to a robot, are left out.

    Returns:
        The message type of each output topic, and the remapped messages.
    """
    remappings = _build_remappings(bag, camera_topic, photo_topic)
    for topic in remappings.keys() & bag.list_topics(IMAGE_TYPES):
        info_topic = bag.find_topic(derive_camera_info_topic(topic))
        if info_topic and bag.topic_types[info_topic] == CAMERA_INFO_TYPE:
            remappings[info_topic] = derive_camera_info_topic(remappings[topic])
    if importlib.util.find_spec("tf2_msgs"):
        for topic in bag.list_topics([TF_TYPE]):
            remappings[topic] = STATIC_TF_TOPIC if is_static_tf_topic(topic) else TF_TOPIC
    topic_types = {output_topic: bag.topic_types[topic] for topic, output_topic in remappings.items()}
    messages = bag.read_messages(list(remappings))
    return topic_types, (replace(message, topic=remappings[message.topic]) for message in messages)


def route_decoded_bag_messages(
    bag: Bag, camera_topic: str, photo_topic: str, on_error: ErrorHandler
) -> tuple[dict[str, str], Iterator[BagMessage]]:
    """Route as `route_bag_messages` does, but convert each frame to one upright Image, so without tf."""
    remappings = _build_remappings(bag, camera_topic, photo_topic)
    image_topics = remappings.keys() & bag.list_topics(IMAGE_TYPES)
    topic_types = {
        output_topic: RAW_IMAGE if topic in image_topics else bag.topic_types[topic]
        for topic, output_topic in remappings.items()
    }

    def generate_messages() -> Iterator[BagMessage]:
        for message, content in decode_bag(bag, image_topics, remappings.keys() - image_topics):
            if content is None:
                yield replace(message, topic=remappings[message.topic])
            elif isinstance(content, UserError):
                on_error(content)
            else:
                payload = bytes(get_typestore().serialize_cdr(create_image_message(content), RAW_IMAGE))
                yield BagMessage(remappings[message.topic], RAW_IMAGE, message.time_ns, payload)

    return topic_types, generate_messages()


def _build_remappings(bag: Bag, camera_topic: str, photo_topic: str) -> dict[str, str]:
    """Return the output topic of each recorded image, pose and SCADA topic that is played."""
    remappings = {topic: topic for topic in bag.list_topics(POSE_TYPES)}
    remappings.update(dict.fromkeys(bag.list_topics([SCADA_TYPE]), "alarm_node/scada_positions"))
    remappings[select_camera_topic(bag, camera_topic, photo_topic)] = camera_topic
    remappings[bag.find_topic(photo_topic) or ""] = photo_topic
    return {topic: output_topic for topic, output_topic in remappings.items() if topic in bag.topic_types}


class Player:
    """Publishes bag messages on `node`. Its methods block, so another thread must spin the node."""

    def __init__(self, node: Node, topic_types: dict[str, str]) -> None:
        """Create a publisher for each topic in `topic_types`, which maps topics to message types."""
        self._node = node
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1)
        self._publishers = {}
        self._camera_topics = []
        for topic, type_name in topic_types.items():
            if type_name in IMAGE_TYPES:
                durability = DurabilityPolicy.VOLATILE
                self._camera_topics.append(node.resolve_topic_name(topic))
            else:  # AMCL latches its pose, so a subscriber may request that durability.
                durability = DurabilityPolicy.TRANSIENT_LOCAL
            qos = QoSProfile(depth=10, durability=durability)
            try:
                message_class = get_message_class(type_name)
            except ImportError as error:
                raise UserError(
                    f"the bag has {type_name} messages, but {error.name} is not installed"
                ) from error
            self._publishers[topic] = node.create_publisher(message_class, topic, qos)
        self._statuses: dict[str, DiagnosticStatus] = {}  # by fully qualified node name
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 20)

    def wait_for_nodes(self, tasks: Sequence[str]) -> None:
        """Block until each task's detector has discovered the cameras and the alarm node.

        Raises:
            UserError: A detector's model did not load, or the nodes were not ready before the timeout.
        """
        deadline_s = time.monotonic() + _START_UP_TIMEOUT_S
        while pending_tasks := [task for task in tasks if not self._is_detector_ready(f"{task}_detector")]:
            if time.monotonic() > deadline_s:
                raise UserError(
                    f"the {' and '.join(pending_tasks)} detector, or the alarm node, "
                    f"did not start within {_START_UP_TIMEOUT_S:.0f} s"
                )
            time.sleep(0.1)
        time.sleep(_DISCOVERY_DELAY_S)

    def play_messages(
        self, messages: Iterable[BagMessage], on_published: Callable[[BagMessage], Any] = lambda _: None
    ) -> None:
        """Publish `messages` at their recorded intervals, and call `on_published` after each.

        A slow callback delays all later messages; playback does not speed up to compensate.
        """
        previous_time_ns = None  # the recorded time of the previous message
        previous_publish_s = time.monotonic()
        for message in messages:
            payload = message.to_cdr()
            if previous_time_ns is None:
                previous_time_ns = message.time_ns
            due_s = previous_publish_s + (message.time_ns - previous_time_ns) / 1e9
            while (remaining_s := due_s - time.monotonic()) > _CLOCK_PERIOD_S:
                self._publish_clock(max(previous_time_ns, message.time_ns - int(remaining_s * 1e9)))
                time.sleep(_CLOCK_PERIOD_S)
            time.sleep(max(0.0, remaining_s))
            previous_time_ns = message.time_ns
            previous_publish_s = max(due_s, time.monotonic() - _CLOCK_PERIOD_S)
            self._publish_clock(message.time_ns)
            self._publishers[message.topic].publish(payload)
            on_published(message)
        # Destroying a publisher discards the messages that it has not delivered.
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=5))

    def _publish_clock(self, time_ns: int) -> None:
        self._clock_publisher.publish(Clock(clock=to_time_message(time_ns)))

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            self._statuses[f"/{status.name}"] = status

    def _is_detector_ready(self, node_name: str) -> bool:
        status = self._statuses.get(self._node.resolve_topic_name(node_name), DiagnosticStatus())
        if status.message.startswith(START_FAILURE_PREFIX):
            raise UserError(f"{node_name} {status.message}")
        # Use the detector's diagnostics: this node may discover the alarm node seconds before it does.
        values = {pair.key: pair.value.split() for pair in status.values}
        is_subscribed = all(topic in values.get("subscriptions", ()) for topic in self._camera_topics)
        return is_subscribed and "alarm_node" in values.get("heard_by", ())
