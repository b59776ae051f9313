"""Face pixelation in the debug image and in the demo's images."""

import numpy as np
import pytest

from ros_rig import wait_until

pytest.importorskip("rclpy", reason="needs ROS")
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from grid_perception.core.detections import label_boxes
from grid_perception.core.frame import Frame
from grid_perception.demo.inputs import DemoInput
from grid_perception.demo.subscriber import DemoSubscriber
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.nodes.debug_image import DebugImagePublisher
from grid_perception.sources.photos import decode_photo

NOISE_FRAME = Frame(np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8), source="noise")
BARE_HEAD = label_boxes([("no_helmet", (200, 100, 400, 300))])


def is_face_pixelated(jpeg):
    pixels = decode_photo(bytes(jpeg))
    return pixels[180:290, 210:390].std() < 0.2 * pixels[:, :100].std()


@pytest.mark.parametrize("pixelate_faces", [True, False])
def test_debug_image_is_pixelated_unless_disabled(ros, pixelate_faces):
    publisher = DebugImagePublisher(ros.node, 1e9, pixelate_faces)
    messages = ros.collect_messages(CompressedImage, "/test/debug_image/compressed")
    wait_until(lambda: messages or publisher.submit_frame(NOISE_FRAME, BARE_HEAD, Header()), "a debug image")
    publisher.close()
    assert is_face_pixelated(messages[0].data) == pixelate_faces


def test_debug_image_is_withheld_if_pixelation_fails(ros, monkeypatch):
    attempts = []

    def fail_pixelation(*_):
        attempts.append(True)
        raise RuntimeError("no model")

    monkeypatch.setattr(FaceAnonymizer, "pixelate_faces", fail_pixelation)
    publisher = DebugImagePublisher(ros.node, 1e9)
    ros.collect_messages(CompressedImage, "/test/debug_image/compressed")
    wait_until(lambda: attempts or publisher.submit_frame(NOISE_FRAME, BARE_HEAD, Header()), "an attempt")
    publisher.close()
    assert publisher.published_count == 0


def test_demo_image_is_pixelated(ros, tmp_path):
    subscriber = DemoSubscriber(ros.node, [], DemoInput("noise", {}, [], {}), tmp_path / "images", print)
    subscriber._write_annotated_image(NOISE_FRAME, [label_boxes([]), BARE_HEAD])
    (path,) = (tmp_path / "images").iterdir()
    assert is_face_pixelated(path.read_bytes())
