"""A blocking action client in which every wait has a timeout."""

from __future__ import annotations

import time
from typing import Any, Callable

import rclpy
from rclpy.action import ActionClient
from rclpy.node import Node

from grid_perception.core.errors import UserError


def spin_until(node: Node, condition: Callable[[], object], timeout_s: float) -> bool:
    """Spin `node` until `condition` returns a true value or `timeout_s` has elapsed, and return which."""
    deadline_s = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline_s:
        rclpy.spin_once(node, timeout_sec=0.1)
    return bool(condition())


class BlockingActionClient:
    """Runs one goal at a time on the action `name`, whose server must respond within `response_timeout_s`."""

    def __init__(self, node: Node, action_type: Any, name: str, response_timeout_s: float) -> None:
        self._node = node
        self._name = name
        self._response_timeout_s = response_timeout_s
        self._client = ActionClient(node, action_type, name)

    def wait_for_server(self) -> None:
        """Wait until the server is discovered, and raise UserError on a timeout."""
        if not self._client.wait_for_server(self._response_timeout_s):
            raise UserError(f"no node serves the action {self._name}")

    def run_goal(self, goal: Any, timeout_s: float) -> Any:
        """Send `goal` and wait for its result. After `timeout_s` or a signal, cancel it and wait for its end.

        A cancel request is accepted before its goal ends, and Nav2 would end a goal sent in between too.

        Returns:
            The response, with `status` and `result`, or None if the goal was rejected or timed out.

        Raises:
            UserError: If the server does not respond to the goal, or does not end it when cancelled.
        """
        self.wait_for_server()
        handle = self._wait_for_response(self._client.send_goal_async(goal), "respond to a goal")
        if not handle.accepted:
            return None
        result_future, is_done = handle.get_result_async(), False
        try:
            is_done = spin_until(self._node, result_future.done, timeout_s)
        finally:
            if not is_done:
                handle.cancel_goal_async()
                self._wait_for_response(result_future, "end a cancelled goal")
        return result_future.result() if is_done else None

    def _wait_for_response(self, future: Any, description: str) -> Any:
        if not spin_until(self._node, future.done, self._response_timeout_s):
            raise UserError(f"{self._name} did not {description} within {self._response_timeout_s:g} s")
        return future.result()
