"""The alarm node's subscriptions to tf, pose topics and CameraInfo, and its choice of a pose source."""

from __future__ import annotations

import functools
import time
from dataclasses import replace
from typing import Any, Callable

from rclpy.node import Node
from rclpy.qos import QoSProfile

from grid_perception.core.observation import Observation
from grid_perception.core.rotation import rotate_size
from grid_perception.core.translation import N_
from grid_perception.geometry.camera_info import CAMERA_INFO_TYPE
from grid_perception.geometry.localizer import ImageHeader, Localizer
from grid_perception.geometry.pose_messages import POSE_TYPES, parse_pose_message
from grid_perception.geometry.pose_sources import (
    AmbiguousSourceError,
    PoseSource,
    PoseSourceFinder,
    may_locate_robot,
)
from grid_perception.geometry.poses import PoseUpdate
from grid_perception.geometry.transforms import TF_TOPIC, TransformBuffer
from grid_perception.nodes.camera import resolve_topic
from grid_perception.nodes.conversions import get_message_class
from grid_perception.nodes.transform_listener import TransformListener
from grid_perception.sources.camera_topics import derive_camera_info_topic

_DISCOVERY_PERIOD_S = 1.0
_QUEUE_DEPTH = 50


class PoseInputs:
    """Locates the robot and its cameras. Call every method on the executor's thread.

    Args:
        node: Owns the subscriptions.
        pose_topic: The topic that the user has chosen, or "" to select one.
        camera_info_topic: The video's CameraInfo topic, or "" for the one beside the images.
        photo_topic: The detectors' photo topic, or "". Observations name only the video's.
        site_frame_id: The frame of the site's positions, as for `PoseSourceFinder`.
        get_time_ns: Returns the node's time, on any thread.
        on_pose: Receives the source's topic and each pose of the robot.
    """

    def __init__(
        self,
        node: Node,
        pose_topic: str,
        camera_info_topic: str,
        photo_topic: str,
        site_frame_id: str,
        get_time_ns: Callable[[], int],
        on_pose: Callable[[str, PoseUpdate], None],
    ) -> None:
        self._node = node
        self._pose_topic = pose_topic if pose_topic in ("", TF_TOPIC) else resolve_topic(node, pose_topic)
        self._camera_info_topic = camera_info_topic and resolve_topic(node, camera_info_topic)
        self._photo_topic = photo_topic and resolve_topic(node, photo_topic)
        self._get_time_ns = get_time_ns
        self._on_pose = on_pose
        transforms = TransformBuffer(site_frame_id)
        self._localizer = Localizer(transforms)
        self._finder = PoseSourceFinder(transforms, self._pose_topic, site_frame_id)
        self._transform_listener = TransformListener(node, transforms)
        self._transform_listener.record_history(get_time_ns)
        self._pose_subscriptions: dict[str, Any] = {}  # by topic
        self._info_subscriptions: dict[str, Any] = {}  # by camera
        self._cameras = {self._photo_topic} - {""}
        self._discovered_topics: list[str] = []
        self._next_discovery_s = 0.0
        self._ambiguity = ""
        self._select_source()

    @property
    def topic(self) -> str:
        """Return the topic of the pose source, or "" if there is none."""
        return self._localizer.source.topic

    def list_warnings(self) -> list[str]:
        """Return the current clock offsets and contradictions, and why no source can be selected."""
        return [warning for warning in (self._ambiguity, *self._localizer.warnings.values()) if warning]

    def describe_camera_poses(self) -> str:
        """Return "ok" if the latest image of each camera gave rays, and otherwise what was missing."""
        limitations = self._localizer.limitations
        if not (self.topic and limitations):
            return "unused"
        return "; ".join(f"{camera}: {cause}" for camera, cause in limitations.items() if cause) or "ok"

    def close(self) -> None:
        """Stop the threads that read tf."""
        self._transform_listener.close()

    def poll_inputs(self) -> str:
        """Update the source and the subscriptions. Return why the source cannot deliver poses, or ""."""
        if time.monotonic() >= self._next_discovery_s:
            self._next_discovery_s = time.monotonic() + _DISCOVERY_PERIOD_S
            # Other namespaces belong to other robots.
            prefix = self._node.get_namespace().rstrip("/") + "/"
            self._discovered_topics = [
                topic
                for topic, type_names in self._node.get_topic_names_and_types()
                if topic.startswith(prefix) and any(may_locate_robot(topic, name) for name in type_names)
            ]
        self._select_source()
        self._poll_tf_pose()
        for camera in self._cameras:
            self._connect_camera_info(camera)
        # One valid message is enough to rank a topic, and further ones would only cost CPU time.
        topics = {topic for topic in self._discovered_topics if not self._finder.has_valid_pose(topic)}
        topics.update(set(self._localizer.source) - {"", TF_TOPIC})
        for topic in self._pose_subscriptions.keys() - topics:
            self._node.destroy_subscription(self._pose_subscriptions.pop(topic))
        faults = {topic: self._connect_pose_topic(topic) for topic in topics}
        return faults.get(self.topic, "")

    def locate_observation(self, observation: Observation) -> Observation:
        """Return `observation` with the capture of its frame, if it has one."""
        self._cameras.add(observation.camera)
        if not all(observation.size_wh):
            return observation
        self._poll_tf_pose()
        now_ns = self._get_time_ns()
        image = ImageHeader(
            camera=self._photo_topic if observation.is_photo and self._photo_topic else observation.camera,
            frame_id=observation.frame_id,
            stamp_ns=observation.stamp_ns,
            received_ns=min(observation.received_ns or now_ns, now_ns),  # A detector's clock may be ahead.
            source_size_wh=rotate_size(observation.size_wh, observation.rotation_deg),
            is_photo=observation.is_photo,
            consumer=observation.task,
        )
        return replace(observation, capture=self._localizer.locate_image(image))

    def _select_source(self) -> None:
        try:
            source, self._ambiguity = self._finder.select_source(self._localizer.camera_frame_id), ""
        except AmbiguousSourceError as error:
            source, self._ambiguity = PoseSource(), f"set pose_topic to one of {error}"
        if source.topic and source != self._localizer.source:
            attitude = f", with the attitude from {source.attitude_topic}" if source.attitude_topic else ""
            self._node.get_logger().info(f"poses from {source.topic}{attitude}")
        self._localizer.set_source(source)

    def _poll_tf_pose(self) -> None:
        if update := self._localizer.poll_tf_pose():
            self._on_pose(TF_TOPIC, update)

    def _on_pose_message(self, topic: str, type_name: str, message: Any) -> None:
        if not self._finder.has_valid_pose(topic):
            self._finder.add_sample(topic, type_name, parse_pose_message(message))
            self._select_source()
        if topic in self._localizer.source:
            update = self._localizer.add_pose_message(topic, type_name, message, self._get_time_ns())
            if update:
                self._on_pose(topic, update)

    def _connect_pose_topic(self, topic: str) -> str:
        """Subscribe once `topic` has a pose publisher. Return why it has none, or ""."""
        fault = N_("no publisher on {topic}").format(topic=topic)
        for publisher in self._node.get_publishers_info_by_topic(topic):
            if publisher.topic_type in POSE_TYPES:
                if topic not in self._pose_subscriptions:
                    callback = functools.partial(self._on_pose_message, topic, publisher.topic_type)
                    self._pose_subscriptions[topic] = self._subscribe_topic(topic, publisher, callback)
                return ""
            fault = N_("{topic} carries {type}, which is not a pose").format(
                topic=topic, type=publisher.topic_type
            )
        return fault

    def _connect_camera_info(self, camera: str) -> None:
        topic = "" if camera == self._photo_topic else self._camera_info_topic
        if not topic and camera.startswith("/"):  # A stream's URL has no topic beside it.
            topic = derive_camera_info_topic(camera)
        if not topic or camera in self._info_subscriptions:
            return
        for publisher in self._node.get_publishers_info_by_topic(topic):
            if publisher.topic_type == CAMERA_INFO_TYPE:
                callback = functools.partial(self._localizer.add_camera_info, camera)
                self._info_subscriptions[camera] = self._subscribe_topic(topic, publisher, callback)
                return

    def _subscribe_topic(self, topic: str, publisher: Any, callback: Callable[[Any], None]) -> Any:
        """Subscribe with the type and QoS of `publisher`. A stationary AMCL has only a latched pose."""
        offered = publisher.qos_profile
        qos = QoSProfile(depth=_QUEUE_DEPTH, reliability=offered.reliability, durability=offered.durability)
        return self._node.create_subscription(get_message_class(publisher.topic_type), topic, callback, qos)
