"""One profile's node processes for the soak test, with a simulated camera and output subscriptions."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import IO, Any, Iterator

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from grid_perception.msg import AlarmEvent
from grid_perception.srv import Acknowledge
from sensor_msgs.msg import Image

from benchmarks.processes import create_image_message, read_memory_mb
from grid_perception.core.arrays import Pixels
from grid_perception.deployment.process_plan import plan_processes
from grid_perception.deployment.supervisor import Supervisor
from grid_perception.journal.database import open_journal
from grid_perception.nodes.conversions import to_time_message
from grid_perception.sources.encodings import get_stamp_ns


class SimulatedRobot:
    """Runs the nodes of `profile`, publishes their camera images, and records their events and diagnostics.

    `faulty_pixels` must raise an alarm of `alarm_kind`, and `normal_pixels` none.

    Attributes:
        scene: The image that the camera publishes: "normal", "faulty", or None to disconnect the camera.
        events: The AlarmEvent messages received.
        diagnostic_messages: The messages of the received diagnostics whose level is not OK.
    """

    def __init__(
        self, node: Any, profile: str, alarm_kind: str, normal_pixels: Pixels, faulty_pixels: Pixels
    ) -> None:
        self.profile = profile
        self.alarm_kind = alarm_kind
        self.scene: str | None = "normal"
        self.events: list[Any] = []
        self.diagnostic_messages: list[str] = []
        self._node = node
        self._image_publisher: Any = None
        self._images = {
            "normal": _cycle_noisy_images(normal_pixels),
            "faulty": _cycle_noisy_images(faulty_pixels),
        }
        self._acknowledge_client = node.create_client(Acknowledge, f"/{profile}/alarm_node/acknowledge")
        node.create_subscription(AlarmEvent, f"/{profile}/alarm_node/events", self.events.append, 100)

    @contextlib.contextmanager
    def run_nodes(self, parent_directory: Path, log_file: IO[bytes]) -> Iterator[None]:
        """Run the profile's processes within a `with` block, with their journal under `parent_directory`."""
        self._data_directory = parent_directory / self.profile
        arguments = {
            "namespace": self.profile,
            "camera_topic": "image",
            "data_dir": str(self._data_directory),
            "use_sim_time": "true",
        }
        with Supervisor(plan_processes(self.profile, arguments), log_file) as self.supervisor:
            yield

    def on_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        """Record the messages of this robot's statuses whose level is not OK."""
        for status in diagnostics.status:
            if status.name.startswith(self.profile) and status.level != status.OK:
                self.diagnostic_messages.append(status.message)

    def publish_frame(self, stamp_ns: int) -> None:
        """Publish an image of `scene`, or destroy the publisher if `scene` is None."""
        if self.scene is None:
            if self._image_publisher is not None:
                self._node.destroy_publisher(self._image_publisher)
                self._image_publisher = None
            return
        if self._image_publisher is None:
            self._image_publisher = self._node.create_publisher(Image, f"/{self.profile}/image", 2)
        image = next(self._images[self.scene])
        image.header.stamp = to_time_message(stamp_ns)
        self._image_publisher.publish(image)

    def find_events(self, event_name: str, alarm_kind: str) -> list[Any]:
        """Return the received events named `event_name` for alarms of `alarm_kind`."""
        return [
            event for event in self.events if event.event == event_name and event.alarm.kind == alarm_kind
        ]

    def get_open_alarm_ids(self) -> set[str]:
        """Return the ids of the alarms of `alarm_kind` that were raised and not closed."""
        raised_ids = {event.alarm.id for event in self.find_events("raised", self.alarm_kind)}
        closed_ids = {event.alarm.id for event in self.find_events("closed", self.alarm_kind)}
        return raised_ids - closed_ids

    def close_alarms(self) -> None:
        """Request that the open alarms be closed, so that the next fault raises a new alarm."""
        for alarm_id in self.get_open_alarm_ids():
            self._acknowledge_client.call_async(Acknowledge.Request(id=alarm_id, user="soak", close=True))

    def read_heap_sizes_mb(self) -> dict[str, float]:
        """Return the anonymous memory of each node process, by profile and process name."""
        return {
            f"{self.profile}: {name}": read_memory_mb(process.pid, "Anonymous")
            for name, process in self.supervisor.children.items()
        }

    def find_lost_events(self) -> list[tuple[str, str, int]]:
        """Return the (alarm id, event name, stamp) of each published event missing from the journal."""
        with open_journal(self._data_directory) as journal:
            stored_keys = {(event.alarm.id, event.event, event.stamp_ns) for event in journal.read_events()}
        published_keys = [(event.alarm.id, event.event, get_stamp_ns(event.header)) for event in self.events]
        return [key for key in published_keys if key not in stored_keys]


def _cycle_noisy_images(pixels: Pixels) -> Iterator[Image]:
    """Return an endless cycle of noisy copies of `pixels`. Identical frames would be reported as frozen."""
    noise_images = np.random.default_rng(0).integers(-2, 3, (7, *pixels.shape), np.int16)
    messages = [
        create_image_message((pixels + noise).clip(0, 255).astype(np.uint8)) for noise in noise_images
    ]
    return itertools.cycle(messages)
