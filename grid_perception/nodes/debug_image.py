"""Annotated JPEG images for a viewer."""

from __future__ import annotations

import array
import time
from concurrent.futures import Future, ThreadPoolExecutor

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from grid_perception.core.detections import Detections
from grid_perception.core.drawing import draw_detections
from grid_perception.core.frame import Frame, fit_size
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.sources.photos import encode_jpeg

_MAX_LONG_SIDE_PX = 1280


class DebugImagePublisher:
    """Draws and publishes `~/debug_image/compressed` on its own thread, so it never blocks detection.

    With `pixelate_faces`, an image whose faces cannot be pixelated is not published.
    """

    def __init__(self, node: Node, max_rate_hz: float, pixelate_faces: bool = True) -> None:
        self.published_count = 0
        self._anonymizer = FaceAnonymizer() if pixelate_faces else None
        self._logger = node.get_logger()
        self._publisher = node.create_publisher(CompressedImage, "~/debug_image/compressed", 1)
        self._period_s = 1 / max_rate_hz
        self._next_publish_s = 0.0
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._pending_image: Future[None] | None = None

    def submit_frame(self, frame: Frame, detections: Detections, header: Header) -> None:
        """Schedule a debug image, if the topic has a subscriber, the rate allows it and none is pending."""
        now_s = time.monotonic()
        is_busy = self._pending_image is not None and not self._pending_image.done()
        if now_s < self._next_publish_s or is_busy:
            return
        if self._publisher.get_subscription_count():
            self._next_publish_s = now_s + self._period_s
            self._pending_image = self._executor.submit(self._publish_image, frame, detections, header)

    def close(self) -> None:
        """Wait for the pending image, and stop the thread."""
        self._executor.shutdown()

    def _publish_image(self, frame: Frame, detections: Detections, header: Header) -> None:
        try:
            size_wh = fit_size(frame.size_wh, min(_MAX_LONG_SIDE_PX, max(frame.size_wh)))
            pixels = frame.get_resized_pixels(size_wh)
            if self._anonymizer:
                pixels = self._anonymizer.pixelate_faces(pixels, detections, frame.size_wh)
            pixels = draw_detections(pixels, detections, frame.size_wh)
            jpeg = array.array("B", encode_jpeg(pixels))
            self._publisher.publish(CompressedImage(header=header, format="jpeg", data=jpeg))
            self.published_count += 1
        except Exception as error:  # The future's result is never read, so the error is logged here.
            self._logger.error(f"cannot draw the debug image: {error!r}", throttle_duration_sec=30.0)
