"""The live alarm node's choice of a pose source, and its use of tf and CameraInfo."""

import time
from dataclasses import replace

import pytest

from alarm_driver import FakeDetection, make_observation
from grid_perception.geometry.pose_messages import ODOMETRY, POSE_STAMPED
from pose_messages import IMAGE_WH, MessageBuilder
from ros_rig import wait_until

pytest.importorskip("rclpy", reason="needs ROS")

import grid_perception.msg as messages
from rclpy.qos import DurabilityPolicy, QoSProfile

from grid_perception.nodes.conversions import create_ros_message, to_observation_message

BUILDER = MessageBuilder(create_ros_message)
CAMERA_OFFSET_NS = 37 * 10**9


def test_node_without_pose_topic_moves_from_odometry_to_tf_and_corrects_camera_clock(ros):
    def stream_topic(topic, create_message):
        publisher = ros.node.create_publisher(type(create_message(0)), topic, 10)
        return ros.stream_messages(publisher, lambda _: create_message(time.time_ns()))

    def create_observation(now_ns):
        observation = make_observation(detections, now_ns + CAMERA_OFFSET_NS, "safety")
        fields = {"camera": "/front/image_raw", "frame_id": "camera_optical", "size_wh": IMAGE_WH}
        return to_observation_message(replace(observation, received_ns=now_ns, **fields))

    def wait_for_value(key, expected):
        wait_until(lambda: expected in diagnostics.get_value(key, ""), f"{expected!r} in {key}")

    detections = []
    links = ("map", "odom", (10, 4, 0)), ("odom", "base_link", (2, 1, 0))
    mount = BUILDER.build_mount()
    latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    ros.node.create_publisher(type(mount), "/tf_static", latched_qos).publish(mount)
    goal = BUILDER.build_pose(POSE_STAMPED, 0)
    ros.node.create_publisher(type(goal), "/goal_pose", latched_qos).publish(goal)
    diagnostics = ros.monitor_diagnostics("alarm_node")
    alarm_lists = ros.collect_messages(messages.AlarmList, "/alarm_node/alarms", latched=True)
    process = ros.start_node("alarm_node", data_dir=ros.directory / "data", pixelate_faces=False)

    with stream_topic("/odom", lambda now_ns: BUILDER.build_pose(ODOMETRY, now_ns, "odom", (2, 1, 0))):
        wait_for_value("pose_source", "/odom")
    transforms = stream_topic("/tf", lambda now_ns: BUILDER.build_tf(now_ns, *links))
    with transforms, stream_topic("/safety_detector/observations", create_observation):
        wait_for_value("pose_source", "/tf")
        wait_for_value("camera_pose", "no calibrated CameraInfo")
        with stream_topic("/front/camera_info", lambda _: BUILDER.build_camera_info()):
            wait_until(lambda: diagnostics.get_value("camera_pose") == "ok", "the camera's model")
        wait_for_value("message", "s ahead of that of /tf")
        detections.append(FakeDetection("no_helmet"))
        alarm = wait_until(
            lambda: next((alarm for alarm in alarm_lists[-1].alarms if alarm.kind == "no_helmet"), None),
            "the alarm",
        )
    assert [(pose.x, pose.y, pose.frame_id) for pose in alarm.pose] == [(12, 5, "")]
    assert "poses from /tf" in process.log
