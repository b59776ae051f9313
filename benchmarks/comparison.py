"""Interleaved timing of this package and the peers, on the same cores and inputs."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from benchmarks import peers

_RUNNER_PATH = Path(__file__).with_name("runner.py")
_ENVIRONMENT = {**peers.ENVIRONMENT, "YOLO_VERBOSE": "false"}


@dataclass
class Timings:
    """The measurements of one implementation on one workload."""

    durations_s: list[float] = field(default_factory=list)  # seconds per item, for each round
    peak_memory_mb: float = 0.0
    busy_cores: float = 0.0  # CPU time divided by wall time, in the last round

    def __str__(self) -> str:
        return f"{statistics.median(self.durations_s) * 1e3:,.1f} ms, {self.peak_memory_mb:,.0f} MB"

    def format_ratio(self, reference: Timings) -> str:
        """Return the median and range of the per-round ratios of these durations to those of `reference`."""
        ratios = [
            duration_s / reference_s
            for duration_s, reference_s in zip(self.durations_s, reference.durations_s)
        ]
        return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


class RunnerPool(contextlib.ExitStack):
    """Keeps one runner process for each peer model, pinned to `thread_count` cores, within a `with` block."""

    def __init__(self, model_paths: Iterable[Path], thread_count: int) -> None:
        super().__init__()
        self._thread_count = thread_count
        self.enter_context(_limit_cpu_affinity(thread_count))
        self._peer_processes = [
            self.enter_context(self._start_runner(peers.PYTHON_PATH, path)) for path in model_paths
        ]

    def time_workload(
        self, kind: str, tasks: Sequence[str], path: Path, round_count: int
    ) -> tuple[list[Timings], list[Timings]]:
        """Time a workload in every runner, one runner at a time.

        Args:
            kind: A workload kind of `benchmarks.runner`.
            tasks: Each gets a new runner of this package. The peers run only the first.
            path: The input directory or bag.
            round_count: The number of measurements for each runner.

        Returns:
            This package's timings for each of `tasks`, and the timings of each peer.
        """
        with contextlib.ExitStack() as stack:
            runners = [(stack.enter_context(self._start_runner(sys.executable)), task) for task in tasks]
            runners += [(process, tasks[0]) for process in self._peer_processes]
            results = [Timings() for _ in runners]
            for process, task in runners:  # Every runner is warmed up before any is timed.
                _send_request(process, kind, task, path, is_timed=False)
            for _ in range(round_count):
                for (process, task), timings in zip(runners, results):
                    time.sleep(0.2)  # lets the previous runner's threads stop busy-waiting
                    duration_s, busy_cores, peak_kb = _send_request(process, kind, task, path, is_timed=True)
                    timings.durations_s.append(duration_s)
                    timings.busy_cores = busy_cores
                    timings.peak_memory_mb = peak_kb / 1024
        return results[: len(tasks)], results[len(tasks) :]

    def _start_runner(self, python_path: Path | str, model_path: Path | None = None) -> subprocess.Popen[str]:
        command = [str(python_path), str(_RUNNER_PATH), str(self._thread_count)]
        if model_path:
            command.append(str(model_path))
        environment = {
            **_ENVIRONMENT,
            "OMP_NUM_THREADS": str(self._thread_count),
            "PARENT_SYS_PATH": os.pathsep.join(sys.path),
        }
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )


def _send_request(
    process: subprocess.Popen[str], kind: str, task: str, path: Path, is_timed: bool
) -> list[float]:
    """Send one request to a runner, and return the numbers in its response."""
    assert process.stdout is not None
    print(json.dumps([kind, task, str(path), is_timed]), file=process.stdin, flush=True)
    response = process.stdout.readline()
    assert response, f"runner {process.args!r} exited without a response"
    return [float(value) for value in response.split()]


def time_cold_starts(commands: Sequence[Sequence[object]], round_count: int) -> list[Timings]:
    """Time each command from process start to its first line of output, with a warm page cache."""
    results = [Timings() for _ in commands]
    for command in commands:
        _time_first_line(command)  # fills the page cache
    for _ in range(round_count):
        for command, timings in zip(commands, results):
            duration_s, timings.peak_memory_mb = _time_first_line(command)
            timings.durations_s.append(duration_s)
    return results


def _time_first_line(command: Sequence[object]) -> tuple[float, float]:
    """Run `command`, and return the seconds until its first line of output and its peak memory in MB."""
    with tempfile.NamedTemporaryFile("r") as peak_kb_file:
        # GNU time starts the command, because a direct child would inherit this process's peak memory.
        arguments = ["/usr/bin/time", "--format", "%M", "--output", peak_kb_file.name, *map(str, command)]
        start_s = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=_ENVIRONMENT) as process:
            assert process.stdout is not None
            process.stdout.readline()
            duration_s = time.perf_counter() - start_s
        assert process.returncode == 0, f"{command} exited with code {process.returncode}"
        return duration_s, int(peak_kb_file.read()) / 1024


@contextlib.contextmanager
def _limit_cpu_affinity(core_count: int) -> Iterator[None]:
    """Restrict this process and its new children to `core_count` cores, which sets OpenVINO's pool size."""
    original_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(original_cores)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_cores)
