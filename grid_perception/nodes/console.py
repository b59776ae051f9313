"""The console node: serves the operator's console with live video and the health of the other nodes."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import List

import cv2
from diagnostic_msgs.msg import DiagnosticArray
from pydantic import Field
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from grid_perception.console.anonymizer_process import IdleProcessAnonymizer
from grid_perception.console.journal_source import JournalSource
from grid_perception.console.live_view import LiveView
from grid_perception.console.node_health import Level, NodeHealth, NodeStatus
from grid_perception.console.server import serve_console
from grid_perception.console.settings import ConsoleSettings
from grid_perception.core.heap import configure_heap_retention
from grid_perception.inspectors import TASKS
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.journal.files import get_default_data_dir
from grid_perception.nodes.camera import resolve_topic
from grid_perception.nodes.console_cameras import CameraConnector
from grid_perception.nodes.diagnostics import OK, WARN, DiagnosticsPublisher
from grid_perception.nodes.parameters import declare_profile, declare_settings
from grid_perception.nodes.process import create_steady_timer, run_nodes

_SUBSCRIPTION_PERIOD_S = 0.2
_DIAGNOSTICS_PERIOD_S = 1.0
_DETECTOR_NAMES = tuple(f"{task}_detector" for task in TASKS)
_LEVELS: dict[bytes, Level] = {OK: "ok", WARN: "warning"}


class ConsoleNodeSettings(ConsoleSettings):
    """The server's settings, and what it shows."""

    data_dir: str = Field(
        default="", description="Directory of the journal, until the alarm node reports its own"
    )
    camera_topic: str = Field(default="", description="RTSP URL of the camera; a topic is found without it")
    photo_topic: str = Field(default="", description="Topic of the photos to show; empty for none")
    other_namespaces: List[str] = Field(
        default=[], description="Further namespaces on this machine whose alarms and cameras are shown"
    )
    video_rate_hz: float = Field(default=5.0, gt=0, description="Maximum frame rate of each live camera")
    video_uses_idle_cpu_only: bool = Field(
        default=True, description="Encode live video only with the CPU time that no other process needs"
    )
    safety_model: str = Field(default="", description="Custom bundle that finds further faces to pixelate")


class ConsoleNode(Node):
    """Follows the nodes of its namespace on /diagnostics, and serves the console from other threads."""

    def __init__(self) -> None:
        super().__init__("console")
        profile = declare_profile(self)
        defaults = ConsoleNodeSettings()
        if profile is not None:
            safety_model = profile.get_model_settings("safety").model
            defaults = ConsoleNodeSettings(
                **profile.model_dump(include={"data_dir", "camera_topic", "photo_topic"}),
                safety_model=safety_model,
            )
        settings = declare_settings(self, defaults)

        own_namespace = self.get_namespace().strip("/")
        namespaces = [own_namespace, *(name.strip("/") for name in settings.other_namespaces)]
        self._sources = {
            name: JournalSource(get_default_data_dir() / name, f"/{name}") for name in namespaces
        }
        if settings.data_dir:
            self._sources[own_namespace].data_dir = Path(settings.data_dir)
        expected_names = [
            f"{own_namespace}/{task}_detector" for task in (profile.detectors if profile else ())
        ]
        expected_names += [f"{name}/alarm_node" for name in self._sources]
        self._health = NodeHealth(name.lstrip("/") for name in expected_names)
        anonymizer_class = IdleProcessAnonymizer if settings.video_uses_idle_cpu_only else FaceAnonymizer
        self._live_view = LiveView(anonymizer_class(settings.safety_model), settings.video_rate_hz)
        photo_topic = settings.photo_topic and resolve_topic(self, settings.photo_topic)
        self._cameras = CameraConnector(self, self._live_view, settings.camera_topic, photo_topic)

        self._cleanup = contextlib.ExitStack()
        self._url = self._cleanup.enter_context(
            serve_console(settings, list(self._sources.values()), self._health, self._live_view)
        )
        self.get_logger().info(f"Console: {self._url}")

        self._diagnostics = DiagnosticsPublisher(self)
        qos = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, qos)
        create_steady_timer(self, _SUBSCRIPTION_PERIOD_S, self._cameras.update_subscriptions)
        create_steady_timer(self, _DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    def destroy_node(self) -> None:
        """Stop the server, then destroy the node."""
        self._cleanup.close()
        super().destroy_node()

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            namespace, _, node_name = status.name.rpartition("/")
            if namespace not in self._sources or node_name not in (*_DETECTOR_NAMES, "alarm_node", "gateway"):
                continue
            values = {pair.key: pair.value for pair in status.values}
            level = _LEVELS.get(status.level, "error")
            self._health.record_status(status.name, NodeStatus(level, status.message, values))
            if node_name in _DETECTOR_NAMES:
                self._cameras.add_detector(status.name, status.hardware_id)
            elif node_name == "alarm_node" and "data_dir" in values:
                # A parameter file may have given it a directory that this node did not get.
                self._sources[namespace].data_dir = Path(values["data_dir"])

    def _publish_diagnostics(self) -> None:
        values = {
            "url": self._url,
            "watched_cameras": self._cameras.watched_camera_count,
            "encoded_frames": self._live_view.encoded_frame_count,
        }
        errors = "; ".join(source.error for source in self._sources.values() if source.error)
        self._diagnostics.publish_status(WARN if errors else OK, errors or "serving", values)


def main() -> None:
    """Run the console node until SIGINT or SIGTERM."""
    configure_heap_retention()
    cv2.setNumThreads(1)  # OpenCV's thread pool would compete with the detectors.
    run_nodes(lambda: [ConsoleNode()])
