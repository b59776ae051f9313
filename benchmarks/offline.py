"""The speed comparisons of `make bench` that do not need ROS."""

from __future__ import annotations

import sys
from typing import Iterable, Sequence

from benchmarks import peers, tables
from benchmarks.comparison import RunnerPool, Timings, time_cold_starts
from benchmarks.inputs import BenchmarkInputs

_PEER_DETECT_SCRIPT = """
import sys, ultralytics
(result,) = ultralytics.YOLO(sys.argv[1], task="detect").predict(sys.argv[2], imgsz=(384, 640))
print(result.boxes.xyxy.tolist(), flush=True)
"""


def benchmark_frames(inputs: BenchmarkInputs) -> None:
    """Print the inference time per decoded 1080p frame, with one and two threads."""
    _print_header()
    models = peers.export_models((384, 640), inputs.frame_directory)
    cases = (
        ("frames", ["safety", "component"], inputs.frame_directory, "an independent 1080p frame"),
        ("video", ["component"], inputs.panning_directory, "panning video at 30 Hz"),
        ("frames", ["switch"], inputs.panel_directory, "an independent 1080p frame"),
        ("video", ["switch"], inputs.standing_panel_directory, "a stationary camera at 30 Hz"),
    )
    for thread_count, thread_label in ((1, "1 thread"), (2, "2 threads")):
        with RunnerPool(models.values(), thread_count) as pool:
            for kind, tasks, directory, title in cases:
                own_timings, peer_timings = pool.time_workload(kind, tasks, directory, inputs.scale_count(5))
                for task, timings in zip(tasks, own_timings):
                    _print_comparison(f"{task}, {title}, {thread_label}", timings, peer_timings, models)


def benchmark_strands(inputs: BenchmarkInputs) -> None:
    """Print the time per high-resolution photo of the strand inspector and of SAHI."""
    _print_header()
    models = peers.export_models((1024, 1024), inputs.frame_directory)
    with RunnerPool(models.values(), thread_count=2) as pool:
        (timings,), peer_timings = pool.time_workload(
            "strands", ["strand"], inputs.line_photo_directory, inputs.scale_count(2)
        )
    _print_comparison("strand, a large photo, 2 threads", timings, peer_timings, models)


def benchmark_files(inputs: BenchmarkInputs) -> None:
    """Print the time per image of `detect` on a directory and of `replay` on a bag, including decoding."""
    _print_header()
    models = peers.export_models((384, 640), inputs.frame_directory)
    round_count = inputs.scale_count(3)
    tasks = ["safety", "component"]
    peer_methods = {"directory": "one inference pass", "multi_scale": "SAHI at our highest resolution"}
    with RunnerPool(models.values(), thread_count=2) as pool:
        for kind, peer_method in peer_methods.items():
            own_timings, peer_timings = pool.time_workload(
                kind, tasks, inputs.large_photo_directory, round_count
            )
            for task, timings in zip(tasks, own_timings):
                title = f"`detect {task}`, a 24 MP JPEG of a directory; against {peer_method}"
                _print_comparison(title, timings, peer_timings, models, show_cores=True)
        (timings,), peer_timings = pool.time_workload(
            "bag", ["component,safety"], inputs.bag_path, round_count
        )
        title = "`replay` through component and safety, a 1080p JPEG"
        _print_comparison(title, timings, peer_timings, models, show_cores=True)


def benchmark_startup(inputs: BenchmarkInputs) -> None:
    """Print the time from process start to the first detection result."""
    _print_header()
    models = peers.export_models((384, 640), inputs.frame_directory)
    photo_path = min(inputs.frame_directory.iterdir())
    own_command = [sys.executable, "-m", "grid_perception", "detect", "safety", photo_path]
    peer_commands = [
        [peers.PYTHON_PATH, "-c", _PEER_DETECT_SCRIPT, path, photo_path] for path in models.values()
    ]
    timings, *peer_timings = time_cold_starts([own_command, *peer_commands], inputs.scale_count(3))
    _print_comparison("From a command's start to its first result", timings, peer_timings, models)


def _print_header() -> None:
    tables.print_header("Workload", "Ours", "Fastest peer", "Ratio", "Peer's default", "Ratio")


def _print_comparison(
    title: str,
    own_timings: Timings,
    peer_timings: Sequence[Timings],
    peer_names: Iterable[str],
    show_cores: bool = False,
) -> None:
    """Print a row that compares `own_timings` with the fastest peer and the default peer, which is last."""

    def format_cell(timings: Timings) -> str:
        return f"{timings}, {timings.busy_cores:.1f} cores busy" if show_cores else str(timings)

    fastest_name, fastest = min(zip(peer_names, peer_timings), key=lambda pair: sum(pair[1].durations_s))
    default = peer_timings[-1]
    tables.print_row(
        title,
        format_cell(own_timings),
        f"{fastest_name}: {format_cell(fastest)}",
        fastest.format_ratio(own_timings),
        format_cell(default),
        default.format_ratio(own_timings),
    )
