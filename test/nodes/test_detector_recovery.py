"""Tests of a detector's recovery from a hung network, a failed model change and an absent alarm node."""

import time

import numpy as np
import pytest

from fixed_box_bundle import write_fixed_box_bundle
from ros_rig import create_image_message, wait_until
from synthetic_images import render_red_boxes

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.msg import Observation
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter


def test_detector_recovers_from_hung_network_and_failed_model_change(ros, tmp_path):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    model = write_fixed_box_bundle(
        tmp_path / "model", delay_iterations=10**9
    )  # It hangs unless all is black.
    damaged_model = write_fixed_box_bundle(tmp_path / "damaged")
    (damaged_model / "fixed.onnx").write_bytes(b"damaged")
    process = ros.start_node("safety_detector", model=model, inspection_timeout_s=1, camera_timeout_s=600)
    diagnostics.wait_for_key("backend")

    parameters = [Parameter("model", value=str(damaged_model)).to_parameter_msg()]
    response = ros.call_service(SetParameters, "/safety_detector/set_parameters", parameters=parameters)
    assert response.results[0].successful
    wait_until(lambda: "fixed.onnx" in process.log, "the load to fail")
    response = ros.call_service(GetParameters, "/safety_detector/get_parameters", names=["model"])
    assert response.values[0].string_value == str(model)

    def create_frame(_):
        has_hung = "one inspection has taken" in process.log
        pixels = np.zeros((32, 32, 3), np.uint8) if has_hung else render_red_boxes()
        return create_image_message(pixels, time.time_ns())

    with ros.stream_messages(ros.create_camera(), create_frame):
        wait_until(lambda: diagnostics.get_value("restarts", 0) > 0, "a restart")
        wait_until(lambda: diagnostics.get_value("inspected", 0) > 0, "an inspection")


def test_dead_photo_topic_is_reported_and_photo_results_wait_for_alarm_node(ros, tmp_path):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    observations = ros.collect_messages(Observation, "/safety_detector/observations")
    model = write_fixed_box_bundle(tmp_path / "model")
    ros.start_node("safety_detector", model=model, camera_topic="/photos", photo_topic="/photos")
    diagnostics.wait_for_message("no photos: no publisher on /photos")
    wait_until(lambda: any(message.sight == "no_photos" for message in observations), "a status observation")

    def create_photo(index):
        return create_image_message(render_red_boxes(seed=index), index + 1)

    with ros.stream_messages(ros.create_camera("/photos"), create_photo):
        first_result = wait_until(lambda: [message for message in observations if message.width], "a result")[
            0
        ]
    delivered = []
    alarm_node = Node("alarm_node", context=ros.node.context)
    ros.node.executor.add_node(alarm_node)
    alarm_node.create_subscription(Observation, "/safety_detector/observations", delivered.append, 1000)
    try:
        wait_until(lambda: first_result in delivered, "the retained result")
        wait_until(lambda: diagnostics.get_value("photo_results_waiting") == 0, "the acknowledgement")
    finally:
        ros.node.executor.remove_node(alarm_node)
        alarm_node.destroy_node()
    assert first_result.jpeg
