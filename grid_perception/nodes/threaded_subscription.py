"""A subscription that a dedicated thread serves, instead of the node's executor."""

from __future__ import annotations

import threading
from typing import Any, Callable

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile

_WAIT_TIMEOUT_NS = 200_000_000  # bounds the time that `close` blocks


class _DisabledCallbackGroup(ReentrantCallbackGroup):
    """A callback group whose entities the node's executor never runs."""

    def can_execute(self, entity: Any) -> bool:
        """Return False, so that the executor skips `entity`."""
        return False


class ThreadedSubscription:
    """Waits on one subscription, as `wait_for_message` does, and runs `callback` on its own thread.

    rclpy's executor rebuilds its wait set in Python for each message, which costs about 1 ms a frame.
    """

    def __init__(
        self, node: Node, message_class: Any, topic: str, callback: Callable[[Any], None], qos: QoSProfile
    ) -> None:
        self._node = node
        self._subscription = node.create_subscription(
            message_class, topic, callback, qos, callback_group=_DisabledCallbackGroup()
        )
        self._is_closed = False
        self._thread = threading.Thread(target=self._receive_messages, name="subscription", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Join the thread and destroy the subscription."""
        self._is_closed = True
        self._thread.join()
        self._node.destroy_subscription(self._subscription)

    def _receive_messages(self) -> None:
        # The arguments are the entity counts: one subscription, and nothing else.
        wait_set = rclpy_implementation.WaitSet(1, 0, 0, 0, 0, 0, self._node.context.handle)
        # Keep the handle in use, because its node may be destroyed while another node still has a listener.
        with self._subscription.handle:
            while not self._is_closed:
                try:
                    self._dispatch_next_message(wait_set)
                except Exception as error:  # One malformed message must not end the subscription.
                    self._node.get_logger().error(f"a message was lost: {error!r}", throttle_duration_sec=5.0)

    def _dispatch_next_message(self, wait_set: Any) -> None:
        subscription = self._subscription
        wait_set.clear_entities()
        wait_set.add_subscription(subscription.handle)
        wait_set.wait(_WAIT_TIMEOUT_NS)
        if message_and_info := subscription.handle.take_message(subscription.msg_type, False):
            subscription.callback(message_and_info[0])
