"""Compare this package with Ultralytics and SAHI, and print Markdown tables. Run it on an idle machine."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import command_scaling, live, offline
from benchmarks.inputs import BenchmarkInputs

_BENCHMARKS = {
    "frames": offline.benchmark_frames,
    "strands": offline.benchmark_strands,
    "files": offline.benchmark_files,
    "start": offline.benchmark_startup,
    "live": live.benchmark_nodes,
    "overhead": live.benchmark_overhead,
    "growth": command_scaling.benchmark_command_scaling,
}


def main() -> None:
    """Run the benchmarks named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(_BENCHMARKS)}; by default, all")
    parser.add_argument("--frames", type=Path, help="photos for the safety and component detectors")
    parser.add_argument("--survey", type=Path, help="large photos of power lines")
    parser.add_argument("--effort", type=float, default=1, help="scales the inputs and rounds; 0 for a trial")
    options = parser.parse_args()
    unknown_names = [name for name in options.parts if name not in _BENCHMARKS]
    if unknown_names:
        parser.error(f"unknown part: {', '.join(unknown_names)}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = BenchmarkInputs(Path(temporary_directory), options.effort, options.frames, options.survey)
        for name in options.parts or _BENCHMARKS:
            start_s = time.monotonic()
            _BENCHMARKS[name](inputs)
            print(f"{name} took {time.monotonic() - start_s:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
