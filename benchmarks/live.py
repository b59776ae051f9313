"""Throughput, latency and memory of detector node processes on one raw 1080p topic at 30 Hz."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from benchmarks import peers, tables
from benchmarks.inputs import BenchmarkInputs
from benchmarks.processes import create_image_message, read_cpu_time_s, read_memory_mb, spin_camera_node
from grid_perception.core.frame import fit_size
from grid_perception.core.heap import configure_heap_retention
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.inference.detector import COARSEST_STRIDE
from grid_perception.inspectors import load_inspector
from grid_perception.nodes.conversions import to_time_message
from grid_perception.sources import read_frames
from grid_perception.sources.encodings import get_stamp_ns

_TASKS = ("component", "safety")
_FRAME_PERIOD_S = 1 / 30
_STARTUP_TIMEOUT_S = 120
_NETWORK_RUN_COUNT = 60
_NODE_COMMAND = (sys.executable, "-m", "grid_perception.nodes")
Command = Sequence[object]


class Scenario(NamedTuple):
    """The processes that subscribe to the camera in one measurement."""

    measured_commands: Sequence[Command]  # their CPU time and memory are reported
    background_commands: Sequence[Command] = ()  # they only add load
    tasks: Sequence[str] = _TASKS
    use_large_images_profile: bool = True  # whether the camera uses the shipped DDS profile
    has_alarm_node: bool = False  # a subscribed alarm node makes the detectors encode evidence images


class Measurement(NamedTuple):
    """The results of one scenario."""

    results_per_second: float
    results_per_cpu_second: float
    p99_latency_ms: float  # from a frame's stamp to the arrival of its result
    memory_mb: float


def benchmark_nodes(inputs: BenchmarkInputs) -> None:
    """Print the throughput, latency and memory of this package's nodes and of the peers' nodes."""
    tables.print_header(
        "Nodes", "Results per second", "Results per CPU second", "p99 from stamp to result, ms", "Memory, MB"
    )
    own_scenario = Scenario([_make_detector_command(*_TASKS)])
    scenarios = {
        "Ours": own_scenario,
        "Ours, with the alarm node": own_scenario._replace(has_alarm_node=True),
        "Ours, with the strand detector": own_scenario._replace(
            background_commands=[_make_detector_command("strand")]
        ),
    }
    models = peers.export_models((384, 640), inputs.frame_directory)
    for name, model_path in models.items():
        scenarios[name] = Scenario([_make_peer_command(task, model_path) for task in _TASKS])
    for name in ("Ours", next(iter(models))):
        scenarios[f"{name}; camera on DDS's defaults"] = scenarios[name]._replace(
            use_large_images_profile=False
        )
    scenarios["One rclpy node that detects nothing"] = _make_no_op_scenario()
    for name, scenario in scenarios.items():
        tables.print_row(name, *_measure_in_subprocess(scenario, inputs))


def benchmark_overhead(inputs: BenchmarkInputs) -> None:
    """Print the nodes' CPU time per frame, split into network inference and overhead."""
    tables.print_header("CPU ms per frame", "Network", "Overhead", "Overhead / network", "Of which rclpy's")
    rclpy_ms = 1e3 / _measure_in_subprocess(_make_no_op_scenario(), inputs).results_per_cpu_second
    for tasks in (["safety"], _TASKS):
        scenario = Scenario([_make_detector_command(*tasks)], tasks=tasks, has_alarm_node=True)
        measurement = _measure_in_subprocess(scenario, inputs)
        network_ms = sum(_time_network_ms(task, inputs.frame_directory) for task in tasks)
        overhead_ms = 1e3 * len(tasks) / measurement.results_per_cpu_second - network_ms
        tables.print_row(
            " and ".join(tasks), network_ms, overhead_ms, f"{overhead_ms / network_ms:.0%}", rclpy_ms
        )


def _make_detector_command(*tasks: str) -> Command:
    return [*_NODE_COMMAND, "detectors", *tasks]


def _make_no_op_scenario() -> Scenario:
    return Scenario([_make_peer_command("safety")], tasks=["safety"])


def _make_peer_command(task: str, model_path: Path | None = None) -> Command:
    """Return the command line of `peer_node.py`, which detects nothing if `model_path` is None."""
    command = [sys.executable, Path(__file__).with_name("peer_node.py"), f"{task}_detector"]
    if model_path:
        command += [model_path, *peers.PYTHON_PATH.parents[1].glob("lib/python3*/site-packages")]
    return command


def _time_network_ms(task: str, image_directory: Path) -> float:
    """Return the mean CPU time of the task's network, with pauses because a tight loop would run faster."""
    inspector = load_inspector(task)
    network = inspector.detector.network
    long_side = inspector.bundle.manifest.long_side
    batches = [
        frame.get_resized_pixels(fit_size(frame.size_wh, long_side, COARSEST_STRIDE))[None]
        for frame in read_frames(image_directory)
    ]
    network.run_batch(batches[0])
    total_s = 0.0
    for batch in itertools.islice(itertools.cycle(batches), _NETWORK_RUN_COUNT):
        time.sleep(_FRAME_PERIOD_S / 2)
        start_s = time.thread_time()
        network.run_batch(batch)
        total_s += time.thread_time() - start_s
    return 1e3 * total_s / _NETWORK_RUN_COUNT


def _measure_in_subprocess(scenario: Scenario, inputs: BenchmarkInputs) -> Measurement:
    """Measure `scenario` from a new camera process, because Fast DDS reads its profile once per process."""
    with isolate_dds_domain(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(
            _measure_scenario, scenario, inputs.frame_directory, inputs.scale_count(8)
        ).result()


def _measure_scenario(scenario: Scenario, image_directory: Path, duration_s: float) -> Measurement:
    """Start the scenario's processes, warm them up, and measure them while publishing for `duration_s`."""
    configure_heap_retention()
    images = itertools.cycle([create_image_message(frame.pixels) for frame in read_frames(image_directory)])
    with spin_camera_node(scenario.use_large_images_profile) as node, contextlib.ExitStack() as stack:
        publisher = node.create_publisher(Image, "/camera/image_raw", 2)
        task_latencies_ms = [record_latencies(node, task) for task in scenario.tasks]
        measured_pids = [_start_process(command, stack) for command in scenario.measured_commands]
        for command in scenario.background_commands:
            _start_process(command, stack)
        if scenario.has_alarm_node:
            data_directory = stack.enter_context(tempfile.TemporaryDirectory())
            _start_process(
                [*_NODE_COMMAND, "alarm_node", "--ros-args", "-p", f"data_dir:={data_directory}"], stack
            )

        def are_nodes_ready() -> bool:
            is_alarm_node_subscribed = all(
                node.count_subscribers(f"/{task}_detector/observations") for task in scenario.tasks
            )
            subscriber_count = len(scenario.measured_commands) + len(scenario.background_commands)
            return (
                all(task_latencies_ms)
                and publisher.get_subscription_count() >= subscriber_count
                and is_alarm_node_subscribed == scenario.has_alarm_node
            )

        def publish_images(total_s: float, period_s: float = _FRAME_PERIOD_S) -> None:
            for due_s in np.arange(0, total_s, period_s) + time.monotonic():
                time.sleep(max(0, due_s - time.monotonic()))
                image = next(images)
                image.header.stamp = to_time_message(time.time_ns())
                publisher.publish(image)

        deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
        while not are_nodes_ready():
            assert time.monotonic() < deadline_s, f"the nodes did not start within {_STARTUP_TIMEOUT_S} s"
            publish_images(0.5, period_s=0.25)
        publish_images(1.5)
        for task_latencies in task_latencies_ms:
            task_latencies.clear()

        start_cpu_s = sum(map(read_cpu_time_s, measured_pids))
        start_s = time.monotonic()
        publish_images(duration_s)
        cpu_s = sum(map(read_cpu_time_s, measured_pids)) - start_cpu_s
        latencies_ms = np.concatenate(task_latencies_ms)
        return Measurement(
            results_per_second=len(latencies_ms) / (time.monotonic() - start_s),
            results_per_cpu_second=len(latencies_ms) / cpu_s,
            p99_latency_ms=float(np.percentile(latencies_ms, 99)),
            memory_mb=sum(map(read_memory_mb, measured_pids)),
        )


def _start_process(command: Command, stack: contextlib.ExitStack) -> int:
    """Start `command` and return its PID. The process is terminated when `stack` closes."""
    process = stack.enter_context(
        subprocess.Popen(list(map(str, command)), stdout=sys.stderr, env=peers.ENVIRONMENT)
    )
    stack.callback(process.terminate)
    return process.pid


def record_latencies(node: Any, task: str) -> list[float]:
    """Subscribe to the task's detections, and return a list to which each latency in ms is appended."""
    latencies_ms: list[float] = []

    def on_detections(message: Detection2DArray) -> None:
        latencies_ms.append((time.time_ns() - get_stamp_ns(message.header)) / 1e6)

    node.create_subscription(Detection2DArray, f"/{task}_detector/detections", on_detections, 50)
    return latencies_ms
