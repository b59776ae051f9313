"""The publishers of a detector's results."""

from __future__ import annotations

from dataclasses import replace

from rclpy.duration import Duration
from rclpy.node import Node
from vision_msgs.msg import Detection2DArray

from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.rotation import unrotate_detections
from grid_perception.messages.detections import DetectionArrayBuilder
from grid_perception.msg import Observation as ObservationMessage
from grid_perception.nodes.conversions import create_ros_message, to_observation_message
from grid_perception.nodes.debug_image import DebugImagePublisher
from grid_perception.perception.frame_processor import FrameProcessor
from grid_perception.perception.photo_outbox import MAX_RESULT_COUNT, PhotoOutbox

_PERIODIC_STATUSES = (FrameStatus.NO_FRAMES, FrameStatus.NO_PHOTOS)


class DetectorPublishers:
    """Publishes `~/detections`, `~/observations` and `~/debug_image/compressed` on `node`."""

    def __init__(self, node: Node, debug_rate_hz: float, pixelate_faces: bool) -> None:
        self._node = node
        self._detection_publisher = node.create_publisher(Detection2DArray, "~/detections", 10)
        self._detection_builder = DetectionArrayBuilder(create_ros_message)
        self._observation_publisher = node.create_publisher(ObservationMessage, "~/observations", 100)
        # Photos have their own publisher, so that video cannot displace them while the alarm node stalls.
        photo_publisher = node.create_publisher(ObservationMessage, "~/observations", 2 * MAX_RESULT_COUNT)
        self.photo_outbox = PhotoOutbox(
            lambda observation: photo_publisher.publish(to_observation_message(observation)),
            lambda: photo_publisher.wait_for_all_acked(Duration(nanoseconds=10**6)),
        )
        self._debug_publisher = DebugImagePublisher(node, debug_rate_hz, pixelate_faces)

    @property
    def debug_image_count(self) -> int:
        """The number of debug images published."""
        return self._debug_publisher.published_count

    def list_observation_subscribers(self) -> list[str]:
        """Return the sorted names of the discovered nodes that subscribe to `~/observations`."""
        subscriptions = self._node.get_subscriptions_info_by_topic(self._observation_publisher.topic_name)
        return sorted(subscription.node_name for subscription in subscriptions)

    def deliver_photo_results(self) -> None:
        """Update `photo_outbox` with the alarm node's subscriptions. Call it about once a second."""
        subscriptions = self._node.get_subscriptions_info_by_topic(self._observation_publisher.topic_name)
        self.photo_outbox.update_receivers(
            {bytes(entry.endpoint_gid) for entry in subscriptions if entry.node_name == "alarm_node"}
        )

    def publish_status(self, observation: Observation) -> None:
        """Publish an observation that has no frame.

        No Detection2DArray is published, because an empty array would mean an empty scene.
        """
        if observation.is_photo and observation.frame_status not in _PERIODIC_STATUSES:
            self.photo_outbox.publish_result(observation)
        else:
            self._observation_publisher.publish(to_observation_message(observation))

    def publish_result(
        self, message: ObservationMessage, frame: Frame, observation: Observation, processor: FrameProcessor
    ) -> None:
        """Publish the result of `frame` on each topic that has a subscriber, and retain that of a photo.

        rclpy converts a message even without subscribers. Also, `processor` rate-limits evidence images,
        so the first image of a fault must not be encoded until a subscriber can receive it.
        """
        detections = observation.detections
        if self._detection_publisher.get_subscription_count():
            detection_array = message.detections
            if frame.rotation_deg:  # Subscribers overlay the boxes on the camera's own images.
                source_detections = unrotate_detections(detections, frame.size_wh, frame.rotation_deg)
                detection_array = self._detection_builder.build(source_detections, message.header)
            self._detection_publisher.publish(detection_array)
        if observation.is_photo:
            jpeg = processor.encode_evidence(frame, detections)
            self.photo_outbox.publish_result(replace(observation, jpeg=jpeg))
        elif self._observation_publisher.get_subscription_count():
            message.jpeg.frombytes(processor.encode_evidence(frame, detections) or b"")
            self._observation_publisher.publish(message)
        self._debug_publisher.submit_frame(frame, detections, message.header)

    def close(self) -> None:
        """Stop the thread that draws debug images."""
        self._debug_publisher.close()
