"""The builder of vision_msgs/Detection2DArray messages, for rclpy and for bags."""

from __future__ import annotations

from typing import Any

import numpy as np

from grid_perception.core.detections import Detections
from grid_perception.messages.header import MessageFactory


class DetectionArrayBuilder:
    """Converts detections to Detection2DArray messages. It is not thread-safe.

    The Detection2D elements are pooled, because allocating one creates a dozen Python objects.
    """

    def __init__(self, create_message: MessageFactory) -> None:
        self._create_message = create_message
        self._pool: list[Any] = []

    def build(self, detections: Detections, header: Any) -> Any:
        """Return the Detection2DArray for `detections`, which is valid until the next call.

        Args:
            detections: Boxes in source pixels. Without track ids, each element's `id` is empty.
            header: The std_msgs/Header of the array and of each element.
        """
        count = len(detections)
        while len(self._pool) < count:
            self._pool.append(self._allocate_element(header))
        elements = self._pool[:count]
        track_ids = [""] * count if detections.track_ids is None else detections.track_ids.tolist()
        # Centres and sizes are computed in float64, so that a subscriber recovers the float32 corners.
        columns = detections.names, detections.scores.tolist(), track_ids, detections.xyxy.tolist()
        for element, class_name, score, track_id, (x1, y1, x2, y2) in zip(elements, *columns):
            hypothesis, box = element.results[0].hypothesis, element.bbox
            element.header, element.id = header, track_id
            hypothesis.class_id, hypothesis.score = class_name, score
            box.center.position.x, box.center.position.y = (x1 + x2) / 2, (y1 + y2) / 2
            box.size_x, box.size_y = x2 - x1, y2 - y1
        return self._create_message("vision_msgs/msg/Detection2DArray", header=header, detections=elements)

    def _allocate_element(self, header: Any) -> Any:
        """Return an empty Detection2D. Every field is given, because rosbags classes have no defaults."""
        create = self._create_message
        hypothesis = create("vision_msgs/msg/ObjectHypothesis", class_id="", score=0.0)
        result = create(
            "vision_msgs/msg/ObjectHypothesisWithPose",
            hypothesis=hypothesis,
            pose=self._build_identity_pose(),
        )
        position = create("vision_msgs/msg/Point2D", x=0.0, y=0.0)
        centre = create("vision_msgs/msg/Pose2D", position=position, theta=0.0)
        box = create("vision_msgs/msg/BoundingBox2D", center=centre, size_x=0.0, size_y=0.0)
        return create("vision_msgs/msg/Detection2D", header=header, results=[result], bbox=box, id="")

    def _build_identity_pose(self) -> Any:
        create = self._create_message
        position = create("geometry_msgs/msg/Point", x=0.0, y=0.0, z=0.0)
        orientation = create("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
        pose = create("geometry_msgs/msg/Pose", position=position, orientation=orientation)
        return create("geometry_msgs/msg/PoseWithCovariance", pose=pose, covariance=np.zeros(36))
