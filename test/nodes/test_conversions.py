"""Tests of the conversions between observations and rclpy messages."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.observation import FrameStatus, Observation

pytest.importorskip("rclpy", reason="needs ROS")
from rclpy.serialization import deserialize_message, serialize_message

from grid_perception.nodes.conversions import (
    ObservationMessageBuilder,
    create_ros_message,
    from_observation_message,
    to_observation_message,
)

SWITCHES = Detections(
    ("switch_vertical", "switch_unreadable"),
    np.float32([[10, 20, 50.5, 80], [100, 0, 140, 30]]),
    np.float32([0.9, 0.6]),
    np.intp([0, 1]),
    np.array(["a-1", "a-2"]),
    SwitchReadings(
        np.array(["handle", "selector"]),
        np.float32([91.5, np.nan]),
        np.float32([88, np.nan]),
        np.float32([2, np.nan]),
        np.array([True, False]),
        np.arange(16, dtype=np.float32).reshape(2, 4, 2),
    ),
)


def test_message_field_checks_are_enabled():
    with pytest.raises(AssertionError, match="'x' field"):
        create_ros_message("vision_msgs/msg/Point2D", x=1)


@pytest.mark.parametrize(("indices", "jpeg"), [([], None), ([0, 1], b"\xff\xd8\x00")])
@pytest.mark.parametrize("status", FrameStatus)
def test_observation_round_trips_through_serialization(indices, jpeg, status):
    detections = SWITCHES[np.intp(indices)]
    expected = Observation(
        "switch", "/cam", 10**18 + 1, "lens", (640, 480), "abc", True, status, detections, jpeg, "why"
    )
    message = to_observation_message(expected)
    assert getattr(message, f"SIGHT_{status.name}") == message.sight
    actual = from_observation_message(deserialize_message(serialize_message(message), type(message)))
    np.testing.assert_equal(asdict(actual), asdict(expected))


def test_reused_message_retains_no_field_of_previous_observation():
    two_switches = Observation(
        "switch", "/a", 1, "lens", (64, 48), "abc", True, FrameStatus.DARK, SWITCHES, b"\xff", "why"
    )
    one_switch = Observation(
        "switch", "/b", 2, "", (32, 24), "def", False, FrameStatus.CLEAR, SWITCHES[np.intp([1])]
    )
    empty = replace(one_switch, task="safety", detections=Detections(("helmet",)))
    builder = ObservationMessageBuilder()
    for expected in (two_switches, one_switch, empty, two_switches):
        message = builder.build(expected)
        np.testing.assert_equal(asdict(from_observation_message(message)), asdict(expected))
        assert message.detections.header == message.header
        assert all(detection.header == message.header for detection in message.detections.detections)
