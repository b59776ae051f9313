"""Subscriptions that keep a transform buffer up to date."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from grid_perception.geometry.camera_mount import find_z_up_ancestor
from grid_perception.geometry.transforms import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE, TransformBuffer
from grid_perception.nodes.conversions import get_message_class
from grid_perception.nodes.threaded_subscription import ThreadedSubscription

_QUEUE_DEPTH = 100
_MOVING_QOS = QoSProfile(depth=_QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)


class TransformListener:
    """Reads /tf_static into `buffer`, and /tf only while it is needed. Without tf2_msgs it does nothing.

    /tf carries hundreds of messages a second, which are costly in Python and irrelevant to a fixed camera.
    """

    def __init__(self, node: Node, buffer: TransformBuffer) -> None:
        self._node = node
        self._buffer = buffer
        self._static_buffer = TransformBuffer()
        self._subscriptions: dict[str, ThreadedSubscription] = {}
        self._message_class = None
        with contextlib.suppress(ImportError):
            self._message_class = get_message_class(TF_TYPE)
        qos = QoSProfile(depth=_QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._subscribe_topic(STATIC_TF_TOPIC, self._on_static_transforms, qos)

    def follow_frame(self, frame_id: str) -> None:
        """Subscribe to /tf if `frame_id` has no static chain to the base, and otherwise unsubscribe."""
        if frame_id and not find_z_up_ancestor(self._static_buffer, frame_id):
            self._subscribe_topic(TF_TOPIC, self._buffer.add_transforms, _MOVING_QOS)
        elif TF_TOPIC in self._subscriptions:
            self._subscriptions.pop(TF_TOPIC).close()

    def record_history(self, get_time_ns: Callable[[], int]) -> None:
        """Subscribe to /tf for good, and store each transform with its arrival time for lookups by stamp."""
        self._subscribe_topic(
            TF_TOPIC, lambda message: self._buffer.add_transforms(message, get_time_ns()), _MOVING_QOS
        )

    def close(self) -> None:
        """Destroy the subscriptions."""
        while self._subscriptions:
            self._subscriptions.popitem()[1].close()

    def _subscribe_topic(self, topic: str, callback: Any, qos: QoSProfile) -> None:
        if self._message_class is not None and topic not in self._subscriptions:
            subscription = ThreadedSubscription(self._node, self._message_class, topic, callback, qos)
            self._subscriptions[topic] = subscription

    def _on_static_transforms(self, message: Any) -> None:
        self._static_buffer.add_transforms(message)
        self._buffer.add_transforms(message)
