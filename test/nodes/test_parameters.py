"""Tests of the parameters that each node declares."""

import pytest

pytest.importorskip("rclpy", reason="needs ROS")
from rclpy.node import Node
from rclpy.parameter import Parameter

from grid_perception.nodes.alarm_node import AlarmNodeSettings
from grid_perception.nodes.bag_player import PlayerSettings
from grid_perception.nodes.detector_settings import DetectorSettings
from grid_perception.nodes.parameters import declare_profile, declare_settings
from grid_perception.nodes.patrol import PatrolSettings
from grid_perception.profiles.profile import CameraSettings


@pytest.mark.parametrize(
    "settings_class", [DetectorSettings, AlarmNodeSettings, PlayerSettings, PatrolSettings]
)
def test_every_parameter_has_a_description(ros, settings_class):
    builtin_names = set(ros.node.get_parameters_by_prefix(""))
    declare_profile(ros.node)
    declare_settings(ros.node, settings_class())
    names = set(ros.node.get_parameters_by_prefix("")) - builtin_names
    assert {name.split(".")[0] for name in names} == {"profile", *settings_class.model_fields}
    assert [name for name in names if not ros.node.describe_parameter(name).description] == []


def test_stream_url_override_is_declared_without_credentials(ros):
    url = "rtsp://user:secret@127.0.0.1/stream"
    node = Node(
        "camera", context=ros.node.context, parameter_overrides=[Parameter("camera_topic", value=url)]
    )
    try:
        assert declare_settings(node, CameraSettings()).camera_topic == url
        assert node.get_parameter("camera_topic").value == "rtsp://127.0.0.1/stream"
    finally:
        node.destroy_node()
