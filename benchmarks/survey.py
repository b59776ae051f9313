"""Compare `survey` with the `detect` runs that it replaces, or measure its peak memory at two input sizes."""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import tables
from benchmarks.inputs import BenchmarkInputs
from grid_perception.profiles.profile import load_profile
from grid_perception.sources.files import list_inputs

_MEMORY_PHOTO_COUNTS = (100, 1000)


class _Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def _measure_command(*arguments: object) -> _Usage:
    start_s = time.perf_counter()
    command = [sys.executable, "-m", "grid_perception", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command  # 1 reports an unusable photo
    return _Usage(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _copy_photos(source_directory: Path, output_directory: Path, count: int) -> Path:
    """Fill `output_directory` with `count` copies of the photos in `source_directory`, in rotation."""
    output_directory.mkdir()
    for index, path in zip(range(count), itertools.cycle(list_inputs(source_directory))):
        (output_directory / f"{index:04}{path.suffix}").write_bytes(path.read_bytes())
    return output_directory


def _compare_speed(photos: Path, directory: Path, profile: str, draw: bool) -> None:
    survey = _measure_command("survey", photos, "--output", directory / "survey", "--profile", profile)
    options = ["--draw", directory / "annotated"] if draw else []
    runs = [_measure_command("detect", task, photos, *options) for task in load_profile(profile).detectors]
    wall_s, cpu_s = sum(run.wall_s for run in runs), sum(run.cpu_s for run in runs)
    tables.print_header("Time", f"`detect{' --draw' if draw else ''}` runs, s", "`survey`, s", "Ratio")
    tables.print_row("Wall clock", wall_s, survey.wall_s, f"{wall_s / survey.wall_s:.2f}x")
    tables.print_row("CPU", cpu_s, survey.cpu_s, f"{cpu_s / survey.cpu_s:.2f}x")


def _compare_memory(photos: Path, directory: Path, profile: str) -> None:
    tables.print_header("Photos", "Peak memory, MB", "CPU s")
    for count in _MEMORY_PHOTO_COUNTS:
        copies = _copy_photos(photos, directory / f"photos_{count}", count)
        usage = _measure_command("survey", copies, "--output", directory / str(count), "--profile", profile)
        tables.print_row(count, usage.peak_mb, usage.cpu_s)


def main() -> None:
    """Run the comparison that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="by default, rendered conductors at 24 MP")
    parser.add_argument("--enlarge", action="store_true", help="re-encode the photos as noisy 24 MP JPEGs")
    parser.add_argument("--draw", action="store_true", help="make `detect` save images, as `survey` does")
    parser.add_argument("--memory", action="store_true", help="measure memory on copies of the photos")
    parser.add_argument("--profile", default="xavier_drone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, photos = Path(name), options.photos
        if options.enlarge or not photos:
            photos = BenchmarkInputs(directory, survey_source=photos).large_photo_directory
        if options.memory:
            _compare_memory(photos, directory, options.profile)
        else:
            _compare_speed(photos, directory, options.profile, options.draw)


if __name__ == "__main__":
    main()
