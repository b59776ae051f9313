"""Camera feeds. The detectors of a process share one subscription or connection, and one decode."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any, Callable, NamedTuple

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy
from rclpy.validate_topic_name import validate_topic_name

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.deployment.middleware import format_large_frame_advice
from grid_perception.geometry.transforms import TransformBuffer
from grid_perception.nodes.conversions import get_message_class
from grid_perception.nodes.process import create_steady_timer
from grid_perception.nodes.threaded_subscription import ThreadedSubscription
from grid_perception.nodes.transform_listener import TransformListener
from grid_perception.sources.encodings import (
    IMAGE_TYPES,
    RAW_IMAGE,
    TRANSPORT_SUFFIXES,
    get_stamp_and_frame_id,
)
from grid_perception.sources.image_messages import ImageMessageDecoder, PendingImage, create_lost_image
from grid_perception.sources.streams import StreamReader, is_stream_url, redact_url

_DISCONNECTED_POLL_PERIOD_S = 0.1
_CONNECTED_POLL_PERIOD_S = 1.0
# The queue buffers messages while this process stalls; the worker still takes only the newest frame.
_RAW_QUEUE_DEPTH = 8
_COMPRESSED_QUEUE_DEPTH = 60  # One lost video packet corrupts every frame up to the next key frame.


class ReceivedImage:
    """An image that is converted lazily and at most once, so a skipped frame costs no conversion."""

    def __init__(self, image: PendingImage, topic: str, is_photo: bool, received_ns: int = 0) -> None:
        self.arrival_ns = time.monotonic_ns()
        self.stamp_ns = image.stamp_ns
        self.is_photo = is_photo
        self._image = image
        self._received_ns = received_ns  # the node's time
        self._topic = topic
        self._frame: Frame | None = None
        self._decode_lock = threading.Lock()

    def decode_frame(self) -> Frame:
        """Return the decoded frame, or raise UserError for a malformed message. It is thread-safe."""
        with self._decode_lock:
            if self._frame is None:
                frame = self._image.decode_frame(self._topic, self.is_photo)
                self._frame = replace(frame, received_ns=self._received_ns)
            return self._frame


ImageListener = Callable[[ReceivedImage], None]


class CameraFeed:
    """Defines a source of images, which is a topic or a stream.

    Attributes:
        topic: The fully qualified topic, or the URL without credentials.
        listeners: Callbacks that receive each image, on the feed's thread.
        has_publisher: Whether the topic has a usable publisher, or the stream is delivering frames.
        no_frames_reason: The most likely cause if no frames arrive.
    """

    def __init__(self, node: Node, topic: str, is_photo: bool) -> None:
        self.topic = topic
        self.listeners: list[ImageListener] = []
        self.has_publisher = False
        self.no_frames_reason = ""
        self._is_photo = is_photo
        self._clock = node.get_clock()

    def describe_subscription(self) -> str:
        """Return the connection's name and properties as text, or "none"."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop receiving images."""
        raise NotImplementedError

    def _notify_listeners(self, image: PendingImage) -> None:
        received_image = ReceivedImage(image, self.topic, self._is_photo, self._clock.now().nanoseconds)
        for listener in self.listeners:
            listener(received_image)


class StreamFeed(CameraFeed):
    """Reads an RTSP stream, and stamps each frame with the node's time of its arrival."""

    def __init__(self, node: Node, url: str, rotation_deg: int) -> None:
        super().__init__(node, redact_url(url), is_photo=False)
        self.no_frames_reason = f"{self.topic} has sent no key frame"
        self._reader = StreamReader(
            url, self._on_image, self._on_error, lambda: self._clock.now().nanoseconds, rotation_deg
        )

    def describe_subscription(self) -> str:
        """Return the URL without credentials, or "none" during an outage."""
        return f"{self.topic} (RTSP)" if self.has_publisher else "none"

    def close(self) -> None:
        """Close the connection."""
        self._reader.close()

    def _on_image(self, image: PendingImage) -> None:
        self.has_publisher = True
        self.no_frames_reason = f"{self.topic} has stopped sending decodable frames"
        self._notify_listeners(image)

    def _on_error(self, error: UserError) -> None:
        self.has_publisher = False
        self.no_frames_reason = str(error)


class _SubscriptionSpec(NamedTuple):
    """The topic, type and QoS of a subscription that matches a camera's publishers."""

    topic: str
    type_name: str
    is_reliable: bool
    is_latched: bool


class TopicFeed(CameraFeed):
    """Polls the ROS graph for a topic's publishers, and subscribes with their type and QoS.

    Polling works on both Humble and Jazzy. A best-effort subscription would match any publisher, but it
    loses most large frames, so the subscription is reliable whenever every publisher is.
    """

    def __init__(
        self, node: Node, topic: str, is_photo: bool, reliability: str, rotation_deg: int | None
    ) -> None:
        super().__init__(node, topic, is_photo)
        self._node = node
        transforms = TransformBuffer()
        self._transform_listener = TransformListener(node, transforms) if rotation_deg is None else None
        self._decoder = ImageMessageDecoder(topic, rotation_deg, transforms)
        self._reliability = reliability
        self._spec: _SubscriptionSpec | None = None
        self._subscription: ThreadedSubscription | None = None
        self._is_closed = False
        # The timer may run on a different thread from the one that creates and closes the feed.
        self._lock = threading.Lock()
        with self._lock:
            self._timer = create_steady_timer(node, _DISCONNECTED_POLL_PERIOD_S, self._poll_publishers)
            self._update_subscription()

    def describe_subscription(self) -> str:
        """Return the subscription's topic, type and reliability as text, or "none"."""
        if self._spec is None:
            return "none"
        reliability = "reliable" if self._spec.is_reliable else "best effort"
        return f"{self._spec.topic} ({self._spec.type_name}, {reliability})"

    def close(self) -> None:
        """Stop polling and destroy the subscription."""
        with self._lock:
            self._is_closed = True
            self._node.destroy_timer(self._timer)
            self._destroy_subscription()
            if self._transform_listener:
                self._transform_listener.close()

    def _poll_publishers(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._update_subscription()
            if self._transform_listener:
                self._transform_listener.follow_frame(self._decoder.frame_id)

    def _update_subscription(self) -> None:
        spec, self.no_frames_reason = self._match_publishers()
        self.has_publisher = spec is not None
        poll_period_s = _DISCONNECTED_POLL_PERIOD_S if spec is None else _CONNECTED_POLL_PERIOD_S
        self._timer.timer_period_ns = int(1e9 * poll_period_s)
        # The subscription outlives its publisher, so that a restarted camera is matched immediately.
        if spec is None or spec == self._spec:
            return
        self._destroy_subscription()
        qos = QoSProfile(
            history=HistoryPolicy.KEEP_ALL if self._is_photo else HistoryPolicy.KEEP_LAST,
            depth=_RAW_QUEUE_DEPTH if spec.type_name == RAW_IMAGE else _COMPRESSED_QUEUE_DEPTH,
            reliability=ReliabilityPolicy.RELIABLE if spec.is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if spec.is_latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = ThreadedSubscription(
            self._node, get_message_class(spec.type_name), spec.topic, self._on_message, qos
        )
        self._spec = spec

    def _match_publishers(self) -> tuple[_SubscriptionSpec | None, str]:
        """Return the subscription to create (None without an image publisher), and `no_frames_reason`."""
        for suffix in TRANSPORT_SUFFIXES:
            topic = self.topic + suffix
            if publishers := self._node.get_publishers_info_by_topic(topic):
                break
        else:
            return None, f"no publisher on {self.topic}"
        cameras = [publisher for publisher in publishers if publisher.topic_type in IMAGE_TYPES]
        if not cameras:
            return None, f"wrong type: {topic} carries {publishers[0].topic_type}, not an image or video type"
        type_name = min(camera.topic_type for camera in cameras)
        try:
            get_message_class(type_name)
        except ImportError:
            return None, f"{topic} carries {type_name}, but {type_name.split('/')[0]} is not installed"

        offered_qos = [camera.qos_profile for camera in cameras]
        are_all_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offered_qos)
        is_latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offered_qos)
        is_reliable = are_all_reliable if self._reliability == "auto" else self._reliability == "reliable"
        if is_reliable and not are_all_reliable:
            reason = f"incompatible QoS: {topic} is best effort, but the reliability parameter is reliable"
        elif self._decoder.is_waiting_for_key_frame:
            reason = f"{topic} carries video, but has sent no decodable key frame"
        else:
            reason = f"{topic} has a publisher, but it sends no frames or they are lost in transport"
        if not is_reliable:
            reason += f". {format_large_frame_advice(rclpy.get_rmw_implementation_identifier())}"
        return _SubscriptionSpec(topic, type_name, is_reliable, is_latched), reason

    def _destroy_subscription(self) -> None:
        if self._subscription is not None:
            self._subscription.close()
        self._subscription = None
        self._spec = None

    def _on_message(self, message: Any) -> None:
        decoder = self._decoder
        previous_loss_count = decoder.lost_frame_count
        images = decoder.decode_message(message)
        if decoder.lost_frame_count > previous_loss_count and not decoder.is_waiting_for_key_frame:
            self._notify_listeners(create_lost_image(get_stamp_and_frame_id(message)[0]))
        for image in images:
            self._notify_listeners(image)


def open_feed(
    node: Node,
    camera: str,
    is_photo: bool = False,
    reliability: str = "auto",
    rotation_deg: int | None = None,
) -> CameraFeed:
    """Start receiving images on `node`.

    Args:
        node: Owns the subscriptions, and supplies the clock of a stream.
        camera: A fully qualified topic, or an RTSP URL with its credentials.
        is_photo: Whether a topic's images are independent photos.
        reliability: A topic's reliability QoS: auto, reliable or best_effort.
        rotation_deg: The clockwise rotation that makes the images upright. None takes it from tf.
    """
    if is_stream_url(camera):
        return StreamFeed(node, camera, rotation_deg or 0)
    return TopicFeed(node, camera, is_photo, reliability, rotation_deg)


class CameraFeedRegistry:
    """The camera feeds of one process. A feed is open for as long as it has a listener."""

    def __init__(self) -> None:
        self._feeds: dict[tuple[str, bool, str, int | None], CameraFeed] = {}

    def add_listener(
        self,
        node: Node,
        topic: str,
        is_photo: bool,
        reliability: str,
        listener: ImageListener,
        rotation_deg: int | None = None,
    ) -> CameraFeed:
        """Add `listener` to the matching feed and return that feed. A new feed comes from `open_feed`."""
        key = topic, is_photo, reliability, rotation_deg
        if key not in self._feeds:
            self._feeds[key] = open_feed(node, *key)
        self._feeds[key].listeners.append(listener)
        return self._feeds[key]

    def remove_listener(self, listener: ImageListener) -> None:
        """Remove `listener` from every feed, and close the feeds that have no listener left."""
        for key, feed in list(self._feeds.items()):
            feed.listeners = [other for other in feed.listeners if other != listener]
            if not feed.listeners:
                self._feeds.pop(key).close()


def resolve_camera(node: Node, camera: str) -> str:
    """Return the `camera` argument of `open_feed` for a topic or URL. It may contain a password."""
    return camera if is_stream_url(camera) else resolve_topic(node, camera)


def resolve_topic(node: Node, topic: str) -> str:
    """Return the fully qualified name of `topic`, after the node's namespace and remappings.

    An RTSP URL is returned without its credentials.

    Raises:
        UserError: `topic` is not a valid topic name.
    """
    if is_stream_url(topic):
        return redact_url(topic)
    try:
        validate_topic_name(topic)
    except InvalidTopicNameException as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"{redact_url(topic)!r} is not a topic name: {reason}") from None
    return str(node.resolve_topic_name(topic))
