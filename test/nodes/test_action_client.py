"""Tests the timeouts of `patrol`'s clients, against a real action server and a real lifecycle node."""

import pytest

from ros_rig import TIMEOUT_S

pytest.importorskip("rclpy", reason="needs ROS")

import rclpy
from grid_perception.action import Inspect
from rclpy.action import ActionServer, CancelResponse
from rclpy.lifecycle import LifecycleNode
from rclpy.task import Future

from grid_perception.core.errors import UserError
from grid_perception.nodes.action_client import BlockingActionClient
from grid_perception.nodes.patrol import wait_until_active


@pytest.fixture
def node():
    """Yield a node that is both client and server, so that the client's spinning runs the server."""
    rclpy.init()
    node = LifecycleNode("navigator")
    yield node
    node.destroy_node()
    rclpy.shutdown()


def serve_endless_goals(node, stop_tick_count):
    """Serve goals that end `stop_tick_count` timer ticks after a cancel request. Return the ended goals."""
    ended_goals = []

    async def execute_goal(handle):
        stopped, cancelled_ticks = Future(executor=node.executor), []

        def count_tick():
            cancelled_ticks.extend([None] * handle.is_cancel_requested)
            if len(cancelled_ticks) == stop_tick_count:
                stopped.set_result(None)

        node.create_timer(0.05, count_tick)
        await stopped
        handle.canceled()
        ended_goals.append(handle.request.station)
        return Inspect.Result()

    ActionServer(node, Inspect, "drive", execute_goal, cancel_callback=lambda _: CancelResponse.ACCEPT)
    return ended_goals


def test_timed_out_goal_has_ended_before_run_goal_returns(node):
    ended_goals = serve_endless_goals(node, stop_tick_count=5)
    client = BlockingActionClient(node, Inspect, "drive", TIMEOUT_S)
    assert client.run_goal(Inspect.Goal(station="North"), 0.1) is None
    assert ended_goals == ["North"]


@pytest.mark.parametrize(
    ("action_name", "expected_message"), [("drive", "did not"), ("absent", "no node serves")]
)
def test_unresponsive_or_absent_server_times_out(node, action_name, expected_message):
    serve_endless_goals(node, stop_tick_count=-1)
    BlockingActionClient(node, Inspect, "drive", TIMEOUT_S).wait_for_server()
    with pytest.raises(UserError, match=expected_message):
        BlockingActionClient(node, Inspect, action_name, 0.5).run_goal(Inspect.Goal(), 0.1)


def test_wait_until_active_times_out_until_the_node_is_activated(node):
    with pytest.raises(UserError, match="navigator did not become active"):
        wait_until_active(node, "navigator", 0.5)
    node.trigger_configure()
    node.trigger_activate()
    wait_until_active(node, "navigator", TIMEOUT_S)
