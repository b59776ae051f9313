"""Tests that the shipped Fast DDS profile delivers large raw frames from a best-effort camera."""

import os
import sys

import pytest

from fixed_box_bundle import write_fixed_box_bundle
from ros_rig import wait_until

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.deployment.middleware import LARGE_IMAGES_PROFILE

STREAM_DURATION_S = float(os.environ.get("GRID_PERCEPTION_TEST_STREAM_S", 20))
# The camera is open-loop, like a real driver: it gets no feedback from the detector, and never resends.
# Receiving a frame costs more CPU time than publishing it. The camera therefore runs at a lower priority,
# so that an overloaded machine reduces its rate. On an idle machine the priority has no effect.
CAMERA_PROGRAM = """
import array, os, sys, time
import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from grid_perception.core.heap import configure_heap_retention

configure_heap_retention()
width, height, rate_hz, frame_count = map(int, sys.argv[1:])
rclpy.init()
node = rclpy.create_node("camera")
publisher = node.create_publisher(Image, "/camera/image_raw", qos_profile_sensor_data)
frame = Image(width=width, height=height, step=3 * width, encoding="bgr8")
frame.data = array.array("B", bytes(3 * width * height))
# The detector subscribes only after it has discovered this publisher, so a match completes discovery.
while not publisher.get_subscription_count():
    time.sleep(0.1)
os.nice(5)
start_s = time.monotonic()
for index in range(frame_count):
    next_frame_s = time.monotonic() + 1 / rate_hz
    frame.header.stamp.sec = index + 1
    publisher.publish(frame)
    print("#", end="", flush=True)
    time.sleep(max(0.0, next_frame_s - time.monotonic()))
print(f" {frame_count / (time.monotonic() - start_s):.1f} Hz", flush=True)
# Exiting would remove the shared memory that holds the last frames.
while rclpy.ok():
    time.sleep(0.1)
"""


@pytest.mark.skipif(
    "cyclone" in os.environ.get("RMW_IMPLEMENTATION", ""), reason="the profile is for Fast DDS"
)
@pytest.mark.parametrize(("width", "height", "rate_hz"), [(1920, 1080, 30), (3840, 2160, 15)])
def test_detector_receives_99_percent_of_frames(ros, tmp_path, width, height, rate_hz):
    frame_count = int(STREAM_DURATION_S * rate_hz)
    diagnostics = ros.monitor_diagnostics("safety_detector")
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(LARGE_IMAGES_PROFILE)  # The `ros` fixture restores it.
    ros.start_node("safety_detector", model=write_fixed_box_bundle(tmp_path / "model"))
    diagnostics.wait_for_key("received")
    camera = ros.start_process(sys.executable, "-c", CAMERA_PROGRAM, width, height, rate_hz, frame_count)
    for count in range(1, frame_count + 1):  # The timeout applies to each frame, not to the whole stream.
        wait_until(lambda count=count: camera.log.count("#") >= count, f"the camera to publish frame {count}")
    print(diagnostics.get_status())
    wait_until(lambda: diagnostics.get_value("received", 0) >= 0.99 * frame_count, "99% of the frames")
