"""Connects the console's live view to the detectors' cameras, only while somebody watches."""

from __future__ import annotations

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from grid_perception.console.live_view import LiveCamera, LiveView, lower_thread_priority
from grid_perception.core.translation import N_
from grid_perception.msg import Observation as ObservationMessage
from grid_perception.nodes.camera import CameraFeed, open_feed
from grid_perception.nodes.conversions import from_observation_message
from grid_perception.nodes.threaded_subscription import ThreadedSubscription
from grid_perception.sources.streams import is_stream_url, redact_url

_UNCONFIGURED_STREAM_REASON = N_("the console's parameter camera_topic is not the URL of this stream")
# A detector never waits for a best-effort subscriber.
_OBSERVATION_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)


class CameraConnector:
    """Feeds images and detection results to `live_view`.

    Args:
        node: Owns the subscriptions.
        live_view: Gets a camera for each one that a detector reports.
        stream_url: The only RTSP URL that is opened. Detectors report theirs without credentials.
        photo_topic: The fully qualified topic of the photos, or "".
    """

    def __init__(self, node: Node, live_view: LiveView, stream_url: str, photo_topic: str) -> None:
        self._node = node
        self._live_view = live_view
        self._stream_url = stream_url
        self._photo_topic = photo_topic
        self._detector_names: set[str] = set()
        self._feeds: dict[str, CameraFeed] = {}  # by camera name
        self._subscriptions: dict[str, ThreadedSubscription] = {}  # by detector name

    @property
    def watched_camera_count(self) -> int:
        """Return the number of cameras whose images are being received."""
        return len(self._feeds)

    def add_detector(self, detector_name: str, camera_name: str) -> None:
        """Show the camera `camera_name`, with the results of the node `detector_name`."""
        self._detector_names.add(detector_name)
        for name in (camera_name, self._photo_topic):
            if name and name not in self._live_view.cameras:
                camera = LiveCamera(name, is_photo=name == self._photo_topic)
                self._live_view.cameras = {**self._live_view.cameras, name: camera}

    def update_subscriptions(self) -> None:
        """Open the feeds of the watched cameras and the detectors' results, and close the others."""
        for camera in self._live_view.cameras.values():
            self._update_feed(camera)
        for name in self._detector_names:
            if self._feeds and name not in self._subscriptions:
                self._subscriptions[name] = ThreadedSubscription(
                    self._node,
                    ObservationMessage,
                    f"/{name}/observations",
                    self._on_observation,
                    _OBSERVATION_QOS,
                )
            elif not self._feeds and name in self._subscriptions:
                self._subscriptions.pop(name).close()

    def _update_feed(self, camera: LiveCamera) -> None:
        name = camera.name
        if is_stream_url(name) and name != redact_url(self._stream_url):
            camera.no_frames_reason = _UNCONFIGURED_STREAM_REASON
        elif not camera.is_watched:
            if name in self._feeds:
                self._feeds.pop(name).close()
        elif name in self._feeds:
            feed = self._feeds[name]
            camera.no_frames_reason = "" if feed.has_publisher else feed.no_frames_reason
        else:
            # Photos are opened as video, whose bounded queue cannot block their publisher.
            feed = open_feed(self._node, self._stream_url if is_stream_url(name) else name, rotation_deg=0)
            feed.listeners += [lambda _: lower_thread_priority(), camera.submit_image]
            self._feeds[name] = feed

    def _on_observation(self, message: ObservationMessage) -> None:
        lower_thread_priority()
        camera = self._live_view.cameras.get(message.camera)
        if camera is not None and message.width:
            del message.jpeg[:]  # Its faces are not pixelated, so it must not reach the console.
            camera.submit_observation(from_observation_message(message))
