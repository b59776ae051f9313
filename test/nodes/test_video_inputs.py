"""End-to-end tests of video topics, tf and RTSP cameras."""

import array
import json
import signal

import numpy as np
import pytest

from batch_runs import start_command
from encoded_video import SIZE_WH, encode_packets, get_stamp_ns, read_index
from fixed_box_bundle import FRACTIONS_XYXY, write_fixed_box_bundle
from grid_perception.core.errors import UserError
from ros_rig import TIMEOUT_S, wait_until
from rtsp_server import PASSWORD, RtspServer
from tf_messages import create_tf_message

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.msg import AlarmEvent
from rcl_interfaces.srv import GetParameters
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CompressedImage
from vision_msgs.msg import Detection2DArray

from grid_perception.nodes.camera import open_feed
from grid_perception.nodes.conversions import create_ros_message, to_header_message, to_time_message

PACKETS = encode_packets(20)


def create_packet_message(index):
    data = array.array("B", PACKETS[index % len(PACKETS)])
    return CompressedImage(header=to_header_message(get_stamp_ns(index), "camera"), format="h264", data=data)


def test_feed_decodes_every_packet_of_foxglove_transport_and_follows_moving_tf_frame(ros):
    video_class = pytest.importorskip("foxglove_msgs.msg").CompressedVideo
    tf_class = pytest.importorskip("tf2_msgs.msg").TFMessage

    def create_video_message(index):
        data, timestamp = create_packet_message(index).data, to_time_message(get_stamp_ns(index))
        return video_class(timestamp=timestamp, frame_id="camera", data=data, format="h264")

    images = []
    camera = ros.create_camera("/gimbal/foxglove", video_class)
    feed = open_feed(ros.node, "/gimbal")
    feed.listeners.append(images.append)
    try:
        with ros.stream_messages(camera, create_video_message):
            wait_until(lambda: len(images) >= 7, "frames")
            indices = [read_index(image.decode_frame().pixels) for image in images[:7]]
            assert indices[0] % 5 == 0 and indices == [(indices[0] + step) % 20 for step in range(7)]
            camera.publish(video_class(frame_id="camera", data=bytes(99), format="h264"))
            lost_image = wait_until(lambda: next((i for i in images if not i.stamp_ns), None), "the loss")
            with pytest.raises(UserError, match="damaged"):
                lost_image.decode_frame()
            wait_until(lambda: len(images) > images.index(lost_image) + 6, "the next key frame")
            tf_publisher = ros.node.create_publisher(tf_class, "/tf", 1)
            with ros.stream_messages(tf_publisher, lambda _: create_tf_message(create_ros_message, 0, 180)):
                wait_until(lambda: images[-1].decode_frame().rotation_deg == 180, "the rotation")
    finally:
        feed.close()


def test_detector_inspects_h264_topic_upright_and_publishes_boxes_in_source_pixels(ros, tmp_path):
    tf_class = pytest.importorskip("tf2_msgs.msg").TFMessage
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    ros.node.create_publisher(tf_class, "/tf_static", qos).publish(
        create_tf_message(create_ros_message, 0, 90)
    )
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    ros.start_node("safety_detector", model=write_fixed_box_bundle(tmp_path / "model"))
    x1, y1, x2, y2 = FRACTIONS_XYXY
    expected_centre = np.array([(y1 + y2) / 2, 1 - (x1 + x2) / 2]) * SIZE_WH

    def has_expected_box():
        centre = results and results[-1].detections[0].bbox.center.position
        return centre and np.allclose([centre.x, centre.y], expected_centre, atol=0.5)

    with ros.stream_messages(ros.create_camera(message_class=CompressedImage), create_packet_message):
        wait_until(has_expected_box, "a box in source pixels")


def test_dead_rtsp_camera_raises_camera_blind_and_password_appears_nowhere(ros, tmp_path):
    server = RtspServer(tmp_path)
    model = write_fixed_box_bundle(tmp_path / "model")
    profile = {
        "detectors": ["safety"],
        "camera_topic": server.url,
        "models": {"safety": {"model": str(model)}},
    }
    (tmp_path / "profile.yaml").write_text(json.dumps(profile))
    events = ros.collect_messages(AlarmEvent, "/alarm_node/events")
    diagnostics = ros.monitor_diagnostics("safety_detector")
    with server.serve_camera():
        process = ros.run_profile(tmp_path / "profile.yaml")
        wait_until(lambda: diagnostics.get_value("inspected", 0) > 0, "an inspected frame")
    response = ros.call_service(GetParameters, "/safety_detector/get_parameters", names=["camera_topic"])
    assert response.values[0].string_value == server.name
    diagnostics.wait_for_message(f"{server.name}: Connection refused")
    wait_until(lambda: any(event.alarm.kind == "camera_blind" for event in events), "camera_blind")
    assert PASSWORD not in repr([events, diagnostics.get_status(), process.log])
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (tmp_path / "data").glob("journal*"))


def test_detect_prints_frames_of_rtsp_url_in_source_pixels_until_interrupted(tmp_path):
    server = RtspServer(tmp_path)
    model = write_fixed_box_bundle(tmp_path / "model")
    with server.serve_camera():
        process = start_command("detect", "safety", server.url, "--model", model, "--rotation-deg", "180")
        line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=TIMEOUT_S)
    record = json.loads(line)
    assert (record["source"], record["rotation_deg"]) == (server.name, 180)
    expected_box = (1 - FRACTIONS_XYXY[[2, 3, 0, 1]]) * (2 * SIZE_WH)
    np.testing.assert_allclose(record["detections"][0]["box"], expected_box, atol=0.5)
    assert PASSWORD not in stderr and "Traceback" not in stderr
