"""Measure a live alarm node's latency from observation to event, while it stores evidence and runs SIFT.

Run `python -m benchmarks.alarm_latency` with ROS. Each safety observation has a violation and 1080p image,
which is anonymised and stored. A 30 Hz switch stream changes its view every second, which is registered.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from grid_perception.msg import AlarmEvent, Observation
from rclpy.node import Node
from std_msgs.msg import Bool

from benchmarks import tables
from benchmarks.alarm_engine import FRAME_RATE_HZ, make_observation, render_wall_jpeg
from grid_perception.core.detections import Detections
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.journal.database import open_journal
from grid_perception.nodes.conversions import to_observation_message
from grid_perception.nodes.process import spin_background_node
from grid_perception.sources.encodings import get_stamp_ns

_START_TIMEOUT_S = 120.0


def main() -> None:
    """Print the latency percentiles, and the longest interval between two heartbeats of the hold."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration-s", type=int, default=40)
    parser.add_argument("--violations-per-s", type=int, default=3)
    options = parser.parse_args()
    latencies_ms: list[float] = []
    heartbeat_times_s: list[float] = []

    def on_event(event: Any) -> None:
        if event.event == "raised" and event.alarm.kind == "no_helmet":
            latencies_ms.append((time.time_ns() - get_stamp_ns(event.header)) / 1e6)

    with tempfile.TemporaryDirectory() as name, isolate_dds_domain(), spin_background_node(
        "benchmark"
    ) as node:
        directory = Path(name)
        node.create_subscription(AlarmEvent, "/alarm_node/events", on_event, 1000)
        node.create_subscription(
            Bool, "/alarm_node/hold", lambda _: heartbeat_times_s.append(time.monotonic()), 100
        )
        with _run_alarm_node(directory):
            violation_count = _publish_observations(
                node, heartbeat_times_s, options.duration_s, options.violations_per_s
            )
            longest_interval_ms = np.diff(heartbeat_times_s).max() * 1e3
        with open_journal(directory) as journal:
            image_names = [
                alarm.evidence.picture for alarm in journal.read_alarms() if alarm.kind == "no_helmet"
            ]
            stored_count = sum(journal.get_image(image_name) is not None for image_name in image_names)
    tables.print_header(
        "Violations",
        "Events",
        "Images stored",
        "Median ms",
        "99th percentile",
        "Longest heartbeat interval, ms",
    )
    statistics_ms = (*np.percentile(latencies_ms, [50, 99]), longest_interval_ms)
    tables.print_row(
        *map(str, (violation_count, len(latencies_ms), stored_count)),
        *(f"{value:.1f}" for value in statistics_ms),
    )


@contextlib.contextmanager
def _run_alarm_node(directory: Path) -> Iterator[None]:
    """Run an alarm node with a site of one station, and its journal in `directory`."""
    (directory / "wall.jpg").write_bytes(render_wall_jpeg())
    boxes = make_observation("switch").detections.xyxy.tolist()
    assets = [{"name": f"Q{index}", "box": box} for index, box in enumerate(boxes)]
    site = {"stations": [{"name": "S", "picture": "wall.jpg", "assets": assets}]}
    (directory / "site.yaml").write_text(json.dumps(site))
    command = [
        sys.executable,
        "-m",
        "grid_perception.nodes",
        "alarm_node",
        "--ros-args",
        "--log-level",
        "error",
    ]
    command += ["-p", f"data_dir:={directory}", "-p", f"site:={directory}/site.yaml"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def _publish_observations(
    node: Node, heartbeat_times_s: list[float], duration_s: int, violations_per_s: int
) -> int:
    """Publish both streams for `duration_s`, and return the number of violations."""
    publishers = {
        task: node.create_publisher(Observation, f"/{task}_detector/observations", 100)
        for task in ("switch", "safety")
    }
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while len(heartbeat_times_s) < 5 or not all(
        publisher.get_subscription_count() for publisher in publishers.values()
    ):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"the alarm node did not start within {_START_TIMEOUT_S:g} s")
        time.sleep(0.1)
    heartbeat_times_s.clear()
    jpegs = [render_wall_jpeg(seed) for seed in range(2)]
    switches = make_observation("switch")
    switch_messages = [to_observation_message(replace(switches, jpeg=jpeg)) for jpeg in (*jpegs, None)]
    start_s, violation_count = time.monotonic(), 0
    for index in range(duration_s * FRAME_RATE_HZ):
        time.sleep(max(start_s + index / FRAME_RATE_HZ - time.monotonic(), 0))
        second, frame_index = divmod(index, FRAME_RATE_HZ)
        messages = {"switch": switch_messages[-1 if frame_index else second % 2]}
        if index * violations_per_s % FRAME_RATE_HZ < violations_per_s:
            violation_count += 1
            messages["safety"] = _build_violation_message(index, jpegs[1])
        for task, message in messages.items():
            message.header.stamp = node.get_clock().now().to_msg()
            publishers[task].publish(message)
    return violation_count


def _build_violation_message(index: int, jpeg: bytes) -> Any:
    """Return a photo of a new bare head. The suffix makes its JPEG unique, so that it is stored."""
    xyxy, scores = np.array([[900, 500, 980, 580]], np.float32), np.ones(1, np.float32)
    detections = Detections(("no_helmet",), xyxy, scores, np.zeros(1, np.intp), np.array([f"head-{index}"]))
    observation = replace(
        make_observation("safety"), is_photo=True, detections=detections, jpeg=jpeg + str(index).encode()
    )
    return to_observation_message(observation)


if __name__ == "__main__":
    main()
