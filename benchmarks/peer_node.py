"""A detector node with the structure of yolo_ros: convert with cv_bridge, call `predict`, publish.

Usage: peer_node.py NAME [MODEL SITE_PACKAGES], in this package's ROS environment. SITE_PACKAGES is the
peers' package directory. Without a model, it publishes an empty result for each frame, which measures the
minimum cost of an rclpy node.
"""

import contextlib
import sys
from typing import Callable, Iterator

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose


def load_detector(model_path: str, site_packages: str) -> Callable[[Image], Iterator[Detection2D]]:
    """Return a function that runs the Ultralytics model at `model_path` on an Image message."""
    sys.path.insert(0, site_packages)  # cv_bridge is compatible with the peers' OpenCV version.
    from cv_bridge import CvBridge
    from ultralytics import YOLO

    bridge = CvBridge()
    yolo = YOLO(model_path, task="detect")

    def detect_objects(image: Image) -> Iterator[Detection2D]:
        (result,) = yolo.predict(bridge.imgmsg_to_cv2(image, "bgr8"), imgsz=(384, 640), verbose=False)
        for (x, y, width, height), score in zip(result.boxes.xywh.tolist(), result.boxes.conf.tolist()):
            detection = Detection2D(results=[ObjectHypothesisWithPose()])
            detection.results[0].hypothesis.score = score
            box = detection.bbox
            box.center.position.x, box.center.position.y = x, y
            box.size_x, box.size_y = width, height
            yield detection

    return detect_objects


def main(node_name: str, model_path: str = "", site_packages: str = "") -> None:
    """Spin the node until the process is terminated."""
    detect_objects = load_detector(model_path, site_packages) if model_path else None
    rclpy.init()
    node = Node(node_name)
    publisher = node.create_publisher(Detection2DArray, "~/detections", 10)

    def on_image(image: Image) -> None:
        detections = list(detect_objects(image)) if detect_objects else []
        publisher.publish(Detection2DArray(header=image.header, detections=detections))

    node.create_subscription(Image, "/camera/image_raw", on_image, 1)
    with contextlib.suppress(ExternalShutdownException, RuntimeError):  # raised on SIGTERM
        rclpy.spin(node)


if __name__ == "__main__":
    main(*sys.argv[1:])
