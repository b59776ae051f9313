"""Tests of a detector process against camera topics of different types, QoS settings and names."""

import array

import cv2
import numpy as np
import pytest

from fixed_box_bundle import FRACTIONS_XYXY, write_fixed_box_bundle
from ros_rig import create_image_message, wait_until
from synthetic_images import render_red_boxes

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.msg import Observation
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import String
from vision_msgs.msg import Detection2DArray

from grid_perception.nodes.process import spin_background_node
from grid_perception.sources.encodings import get_stamp_ns

START_NS = 1_700_000_000 * 10**9


@pytest.fixture
def model(tmp_path):
    return write_fixed_box_bundle(tmp_path / "model")


def create_frame(index, size_wh=(320, 240)):
    return create_image_message(render_red_boxes(seed=index, size_wh=size_wh), START_NS + index * 10**8)


def to_xyxy(detection):
    box = detection.bbox
    centre = np.array([box.center.position.x, box.center.position.y])
    half_size = np.array([box.size_x, box.size_y]) / 2
    return np.concatenate([centre - half_size, centre + half_size])


def has_frame_result(observations):
    """Return whether any of `observations` is the result of a frame, and not only a status."""
    return any(observation.width for observation in observations)


def connect_camera(ros, camera, create_message, results):
    """Publish until a result arrives, then drain the pipeline, so that no later frame is skipped."""
    with ros.stream_messages(camera, create_message):
        wait_until(lambda: results, "the first result")
    last_message = create_message(10_000)
    camera.publish(last_message)
    wait_until(lambda: results[-1].header == last_message.header, "the result of the last frame")
    results.clear()


def publish_and_get_result(camera, message, results):
    camera.publish(message)
    return wait_until(lambda: results and results.pop(), "the frame's result")


@pytest.mark.parametrize("camera_first", [True, False], ids=["camera first", "node first"])
@pytest.mark.parametrize("reliable", [True, False], ids=["reliable", "best effort"])
def test_detections_keep_image_header_for_any_qos_and_start_order(ros, model, reliable, camera_first):
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    diagnostics = ros.monitor_diagnostics("safety_detector")
    camera = ros.create_camera(reliable=reliable) if camera_first else None
    ros.start_node("safety_detector", model=model)
    diagnostics.wait_for_key("backend")
    with ros.stream_messages(camera or ros.create_camera(reliable=reliable), create_frame):
        wait_until(
            lambda: len(results) >= 3 and diagnostics.get_value("message") == "inspecting", "detections"
        )
    assert ("reliable" if reliable else "best effort") in diagnostics.get_value("subscriptions")
    for result in results:
        (detection,) = result.detections
        assert detection.header == result.header
        assert result.header.frame_id == "camera"
        assert result.header.stamp.sec >= START_NS // 10**9
        assert result.header.stamp.nanosec % 10**8 == 0
        assert detection.results[0].hypothesis.class_id == "no_helmet"
        assert detection.id == results[0].detections[0].id != ""


def test_diagnostics_explain_missing_frames_and_detector_resubscribes_to_new_camera(ros, model):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    observations = ros.collect_messages(Observation, "/safety_detector/observations")
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    ros.start_node("safety_detector", model=model)
    diagnostics.wait_for_message("no publisher on /camera/image_raw")

    with spin_background_node("not_a_camera") as other_node:
        other_node.create_publisher(String, "/camera/image_raw", 1)
        diagnostics.wait_for_message("wrong type: /camera/image_raw carries std_msgs")
    idle_camera = ros.create_camera()
    diagnostics.wait_for_message("lost in transport")
    wait_until(lambda: observations, "a heartbeat")
    assert {observation.sight for observation in observations} == {Observation.SIGHT_NO_FRAMES}
    assert not results

    ros.node.destroy_publisher(idle_camera)
    with ros.stream_messages(ros.create_camera(reliable=False), create_frame):
        wait_until(lambda: results, "detections from the best-effort camera")


def test_diagnostics_report_incompatible_reliability_parameter(ros, model):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    ros.start_node("safety_detector", model=model, reliability="reliable")
    with ros.stream_messages(ros.create_camera(reliable=False), create_frame):
        diagnostics.wait_for_message("incompatible QoS")
    assert diagnostics.get_value("received") == 0


def test_detector_accepts_size_changes_and_rejects_malformed_frames(ros, model):
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    diagnostics = ros.monitor_diagnostics("safety_detector")
    camera = ros.create_camera()
    ros.start_node("safety_detector", model=model)
    connect_camera(ros, camera, create_frame, results)

    for index, size_wh in enumerate([(1920, 1080), (720, 1280), (1277, 719), (33, 17)], 10_001):
        (detection,) = publish_and_get_result(camera, create_frame(index, size_wh), results).detections
        np.testing.assert_allclose(to_xyxy(detection), FRACTIONS_XYXY * (size_wh * 2), atol=1)

    invalid_fields = [{"height": 241}, {"step": 0}, {"width": 0, "height": 0}, {"encoding": "32FC1"}]
    for count, overrides in enumerate(invalid_fields, 1):
        camera.publish(create_image_message(render_red_boxes(), START_NS, **overrides))
        wait_until(lambda count=count: diagnostics.get_value("refused") == count, "the frame's rejection")
    diagnostics.wait_for_message("'32FC1' is a depth image")
    assert not results
    assert len(publish_and_get_result(camera, create_frame(10_005), results).detections) == 1


@pytest.mark.parametrize("topic", ["/left/sensor/jpeg", "/left/sensor/jpeg/compressed"])
def test_detector_reads_compressed_images_on_remapped_topic_in_namespace(ros, model, topic):
    def create_compressed_frame(index, suffix=".jpg", max_bytes=None):
        encoded = cv2.imencode(suffix, render_red_boxes(seed=index))[1][:max_bytes]
        header = create_frame(index).header
        return CompressedImage(header=header, format=suffix[1:], data=array.array("B", encoded))

    results = ros.collect_messages(Detection2DArray, "/left/safety_detector/detections")
    camera = ros.create_camera(topic, CompressedImage)
    diagnostics = ros.monitor_diagnostics("left/safety_detector")
    remappings = ["-r", "__ns:=/left", "-r", "/camera/image_raw:=sensor/jpeg"]
    ros.start_node("safety_detector", *remappings, model=model)
    connect_camera(ros, camera, create_compressed_frame, results)
    camera.publish(create_compressed_frame(10_001, max_bytes=900))
    wait_until(lambda: diagnostics.get_value("refused") == 1, "the truncated frame's rejection")
    assert not results
    for index, suffix in enumerate([".jpg", ".png"], 10_002):
        (detection,) = publish_and_get_result(
            camera, create_compressed_frame(index, suffix), results
        ).detections
        np.testing.assert_allclose(to_xyxy(detection), FRACTIONS_XYXY * (320, 240, 320, 240), atol=1)


def test_namespaces_separate_two_cameras(ros, model):
    sizes_wh = {"left": (320, 240), "right": (200, 100)}
    observations = {}
    for namespace in sizes_wh:
        topic = f"/{namespace}/safety_detector/observations"
        observations[namespace] = ros.collect_messages(Observation, topic)
        ros.start_node("safety_detector", "-r", f"__ns:=/{namespace}", model=model, camera_topic="image")

    def stream_camera(namespace):
        camera = ros.create_camera(f"/{namespace}/image")
        return ros.stream_messages(camera, lambda index: create_frame(index, sizes_wh[namespace]))

    with stream_camera("left"), stream_camera("right"):
        wait_until(lambda: all(map(has_frame_result, observations.values())), "results for both cameras")
    for namespace, (width, _) in sizes_wh.items():
        sources = {(message.camera, message.width) for message in observations[namespace] if message.width}
        assert sources == {(f"/{namespace}/image", width)}


def test_detectors_in_one_process_share_subscription_and_tolerate_failed_detector(ros, model, tmp_path):
    parameters = {
        "safety_detector:model": model,
        "component_detector:model": write_fixed_box_bundle(tmp_path / "component", "component"),
        "switch_detector:model": "/absent",
    }
    observations = {
        task: ros.collect_messages(Observation, f"/{task}_detector/observations")
        for task in ("switch", "safety", "component")
    }
    process = ros.start_node("detectors switch safety component", **parameters)
    camera = ros.create_camera()
    with ros.stream_messages(camera, create_frame):
        failure = wait_until(lambda: observations["switch"], "the switch detector's status")[0]
        wait_until(lambda: has_frame_result(observations["safety"]), "a safety result")
        wait_until(lambda: has_frame_result(observations["component"]), "a component result")
    assert camera.get_subscription_count() == 1
    assert failure.sight == Observation.SIGHT_FAILED
    assert "/absent" in failure.detail
    assert "no model bundle in /absent" in process.log
    # The node that owns the shared subscription is destroyed before the other listener's node.
    assert process.stop() == 0
    assert "was lost" not in process.log


def test_photo_burst_is_queued_and_every_photo_gets_an_observation(ros, tmp_path):
    model = write_fixed_box_bundle(tmp_path / "slow", delay_iterations=600)
    observations = ros.collect_messages(Observation, "/safety_detector/observations")
    diagnostics = ros.monitor_diagnostics("safety_detector")
    camera = ros.create_camera("/photos")
    ros.start_node(
        "safety_detector", model=model, camera_topic="/photos", photo_topic="/photos", photo_queue=4
    )
    assert wait_until(lambda: observations, "a heartbeat")[0].still
    # The detector subscribes only after it has discovered the publisher, so these two cover both directions.
    wait_until(lambda: "/photos" in diagnostics.get_value("subscriptions", ""), "the detector to subscribe")
    wait_until(camera.get_subscription_count, "the publisher to match the subscription")
    wait_until(lambda: diagnostics.get_value("message") == "inspecting photos", "the diagnostics")
    photos = [create_frame(index) for index in range(1, 21)]
    for photo in photos:
        camera.publish(photo)

    def list_photo_results():
        return [message for message in observations if message.sight != Observation.SIGHT_NO_FRAMES]

    wait_until(lambda: len(list_photo_results()) == len(photos), "an observation for each photo")
    results = sorted(list_photo_results(), key=lambda result: get_stamp_ns(result.header))
    assert [result.header.stamp for result in results] == [photo.header.stamp for photo in photos]
    assert [result.sight for result in results[-4:]] == [Observation.SIGHT_CLEAR] * 4
    assert all(result.jpeg for result in results[-4:])
    assert Observation.SIGHT_NOT_INSPECTED in [result.sight for result in results]
