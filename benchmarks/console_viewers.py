"""Detection latency with five viewers of the console's live video, against the same nodes with none."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import socket
import sys
import tempfile
import time
import urllib.request
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np
from sensor_msgs.msg import Image

from benchmarks import tables
from benchmarks.live import record_latencies
from benchmarks.processes import create_image_message, read_cpu_time_s, spin_camera_node
from grid_perception.core.heap import configure_heap_retention
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.deployment.process_plan import plan_processes
from grid_perception.deployment.supervisor import Supervisor
from grid_perception.nodes.conversions import to_time_message
from grid_perception.synthetic.conductor import render_flight_frames

_TASKS = ("component", "safety")
_TOPIC = "/camera/image_raw"
_VIEWER_COUNT = 5
_SETTLING_TIME_S = 1.5
_UNSUBSCRIBE_TIME_S = 5.5  # The console keeps a camera open for 5 s after its last viewer.
_STARTUP_TIMEOUT_S = 120


def watch_camera(url: str, is_enabled: Synchronized, frame_count: Synchronized) -> None:
    """Make the requests of one live screen while `is_enabled`, and count the frames that arrive."""
    os.nice(19)  # It stands for another machine.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    frame_id, next_status_s = "0", 0.0
    while True:
        if not is_enabled.value:
            time.sleep(0.2)
            continue
        try:
            if time.monotonic() >= next_status_s:
                next_status_s = time.monotonic() + 1
                opener.open(f"{url}/api/status").read()
            frame = json.load(opener.open(f"{url}/api/frame?camera={_TOPIC}&after={frame_id}")).get("frame")
        except OSError:  # The console is starting, or has not found the camera yet.
            time.sleep(0.5)
            continue
        if frame and frame["jpeg"]:
            frame_id = frame["id"]
            with frame_count.get_lock():
                frame_count.value += 1


@contextlib.contextmanager
def start_nodes(port: int) -> Iterator[Supervisor]:
    """Run the detectors, the alarm node and the console, as `console:=true` does."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CONFIG_HOME"] = directory  # without the user's accounts
        profile_path, parameter_path = Path(directory, "profile.yaml"), Path(directory, "parameters.yaml")
        profile_path.write_text(json.dumps({"detectors": _TASKS}))
        parameter_path.write_text(json.dumps({"console": {"ros__parameters": {"port": port}}}))
        arguments = {"console": "true", "data_dir": directory, "params_file": str(parameter_path)}
        with Supervisor(plan_processes(str(profile_path), arguments), sys.stderr.buffer) as supervisor:
            yield supervisor


def main() -> None:
    """Alternate between no viewer and five, and print the latency from a frame's stamp to its detections."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=15, help="of the raw 1080p camera, in Hz")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--duration", type=float, default=9, help="of each measurement, in seconds")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("fork")  # before ROS starts its threads
    is_enabled, frame_count = context.Value("b", True), context.Value("i", 0)
    for _ in range(_VIEWER_COUNT):
        context.Process(
            target=watch_camera, args=(f"http://127.0.0.1:{port}", is_enabled, frame_count), daemon=True
        ).start()
    configure_heap_retention()
    messages = [
        create_image_message(cv2.resize(frame.pixels, (1920, 1080))) for frame in render_flight_frames()
    ]
    images = itertools.cycle(messages + messages[-2:0:-1])

    with isolate_dds_domain(), spin_camera_node() as node, start_nodes(port) as supervisor:
        publisher = node.create_publisher(Image, _TOPIC, 2)
        task_latencies_ms = [record_latencies(node, task) for task in _TASKS]
        console_pid = supervisor.children["console"].pid

        def publish_images(duration_s: float, rate_hz: float = options.rate) -> None:
            for due_s in np.arange(0, duration_s, 1 / rate_hz) + time.monotonic():
                time.sleep(max(0, due_s - time.monotonic()))
                image = next(images)
                image.header.stamp = to_time_message(time.time_ns())
                publisher.publish(image)

        deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
        while not (all(task_latencies_ms) and frame_count.value):
            assert time.monotonic() < deadline_s, (
                f"no video in {_STARTUP_TIMEOUT_S} s; it needs idle CPU time"
            )
            publish_images(1, min(options.rate, 4))

        measurements: dict[int, list[tuple[np.ndarray, int, float]]] = {0: [], _VIEWER_COUNT: []}
        for viewer_count in [_VIEWER_COUNT, 0] * options.rounds:
            is_enabled.value = bool(viewer_count)
            publish_images(_SETTLING_TIME_S if viewer_count else _UNSUBSCRIBE_TIME_S)
            for latencies_ms in task_latencies_ms:
                latencies_ms.clear()
            frame_count.value, start_cpu_s = 0, read_cpu_time_s(console_pid)
            publish_images(options.duration)
            cpu_s = read_cpu_time_s(console_pid) - start_cpu_s
            measurements[viewer_count].append((np.concatenate(task_latencies_ms), frame_count.value, cpu_s))

    total_s, p99s_ms = options.rounds * options.duration, []
    tables.print_header(
        "Viewers", "Results", "Median, ms", "p99, ms", "Frames per viewer-second", "Console CPU"
    )
    for viewer_count, rounds in measurements.items():
        latency_arrays, frame_counts, cpu_times_s = zip(*rounds)
        all_latencies_ms = np.concatenate(latency_arrays)
        median_ms, p99_ms = np.percentile(all_latencies_ms, [50, 99])
        p99s_ms.append(p99_ms)
        frame_rate_hz = sum(frame_counts) / _VIEWER_COUNT / total_s
        tables.print_row(
            str(viewer_count),
            str(len(all_latencies_ms)),
            median_ms,
            p99_ms,
            frame_rate_hz,
            f"{sum(cpu_times_s) / total_s:.0%}",
        )
    print(f"\np99 ratio: {p99s_ms[1] / p99s_ms[0]:.2f}")


if __name__ == "__main__":
    main()
