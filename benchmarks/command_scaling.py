"""The CPU time of each command on a typical input and on one that is ten times as large."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator, Sequence

import cv2
from PIL import ExifTags, Image

from benchmarks import tables
from benchmarks.inputs import BenchmarkInputs
from grid_perception.alarms.records import Alarm, AlarmEvent, AssetResult, Evidence, Gap, Subject
from grid_perception.alarms.storage import JournalBatch
from grid_perception.cli import build_app
from grid_perception.core.frame import Frame
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import Journal
from grid_perception.site.model import Site
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.synthetic.conductor import render_flight_frames
from grid_perception.synthetic.switch import View, build_control_panel, render_frames

Commands = Iterator[tuple[str, Sequence[object]]]  # (title, arguments) pairs
# Writes an input of the given size to the given directory, and yields the commands to time on it.
PrepareCommands = Callable[[Path, int], Commands]


def benchmark_command_scaling(inputs: BenchmarkInputs) -> None:
    """Print each command's CPU time at two input sizes.

    `train` is omitted because its duration is an option; `run`, `doctor` and `export` have no input size.
    """
    tables.print_header("Command", "Typical input", "CPU s", "At ten times that", "Ratio")
    cases: list[tuple[PrepareCommands, int, str]] = [
        (_prepare_photo_commands, 30, "photos"),
        (_prepare_bag_commands, 30, "frames"),
        (_prepare_commission_command, 3, "photos"),
        (_prepare_journal_commands, 50, "stations of 6 assets, with 5 alarms each"),
        (_prepare_dataset_commands, 4, "images"),
    ]
    for prepare_commands, default_size, unit in cases:
        size = inputs.scale_count(default_size)
        _time_commands(prepare_commands, inputs.temporary_directory, 1)  # imports the commands' modules
        small_times_s = _time_commands(prepare_commands, inputs.temporary_directory, size)
        large_times_s = _time_commands(prepare_commands, inputs.temporary_directory, 10 * size)
        for title, small_s in small_times_s.items():
            large_s = large_times_s[title]
            tables.print_row(
                title, f"{size} {unit}", f"{small_s:.2f}", f"{large_s:.2f}", f"{large_s / small_s:.1f}x"
            )


def _time_commands(prepare_commands: PrepareCommands, parent_directory: Path, size: int) -> dict[str, float]:
    """Run the commands in process on an input of `size` items, and return their CPU seconds by title."""
    times_s = {}
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        for title, command in prepare_commands(Path(directory), size):
            arguments = list(map(str, command))
            output = io.StringIO()
            start_s = time.process_time()
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                exit_code = build_app(arguments)(arguments, standalone_mode=False)
            assert not exit_code, output.getvalue()
            times_s[title] = time.process_time() - start_s
    return times_s


def _prepare_photo_commands(directory: Path, photo_count: int) -> Commands:
    """Write geotagged photos, three for each tower of a line that runs east."""
    photo = Image.fromarray(next(render_flight_frames()).get_resized_pixels((960, 540))[..., ::-1])
    photo_directory = directory / "photos"
    photo_directory.mkdir()
    for index in range(photo_count):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (30.0, 0.0, 0.0), 3: "E", 4: (114.0, index // 3 / 10, 0.0)}
        photo.save(photo_directory / f"{index}.jpg", exif=exif)
    yield "`detect`", ["detect", "component", photo_directory]
    yield "`audit` and its report", ["audit", photo_directory, "--output", directory / "audit"]


def _prepare_bag_commands(directory: Path, frame_count: int) -> Commands:
    images = [frame.get_resized_pixels((640, 360)) for frame in itertools.islice(render_flight_frames(), 4)]
    bag_path = directory / "bag"
    with BagWriter(bag_path) as writer:
        for index in range(frame_count):
            writer.write_frame(
                "/camera", Frame(images[index % len(images)], 10**18 + index * 10**8), compressed=True
            )
    yield "`audit` of a bag", ["audit", bag_path, "--output", directory / "audit"]
    yield "`replay`", ["replay", bag_path, "--profile", "xavier_drone", "--data-dir", directory / "journal"]


def _prepare_commission_command(directory: Path, photo_count: int) -> Commands:
    pixels = next(
        render_frames(build_control_panel(0, [0, 90, 90]), [View((960, 540), px_per_mm=1.0)])
    ).pixels
    photo_directory = directory / "photos"
    photo_directory.mkdir()
    for index in range(photo_count):
        cv2.imwrite(str(photo_directory / f"{index}.jpg"), pixels)
    yield "`commission`", ["commission", photo_directory, "--output", directory / "site.yaml"]


def _prepare_journal_commands(directory: Path, station_count: int) -> Commands:
    batch = JournalBatch()
    stations = []
    for index in range(station_count):
        station_name = f"S{index}"
        pose = Pose(2.0 * index, 0, 0)
        stamp_ns = 10**18 + index * 10**10
        asset_names = [f"{station_name}-{asset_index}" for asset_index in range(6)]
        assets = [{"name": name, "box": (0, 0, 9, 9)} for name in asset_names]
        stations.append(
            {"name": station_name, "pose": {"x": pose.x, "y": 0}, "picture": "-", "assets": assets}
        )
        batch.results += [
            AssetResult(
                asset=name,
                station=station_name,
                result="normal",
                verification="cannot verify",
                stamp_ns=stamp_ns,
            )
            for name in asset_names
        ]
        batch.route += [(stamp_ns + step, pose._replace(x=pose.x + step / 4)) for step in range(8)]
        batch.gaps.append(Gap(task="switch", reason="dark", start_ns=stamp_ns, end_ns=stamp_ns + 4))
        for name in asset_names[1:]:
            alarm = Alarm(
                id=f"alarm-{name}",
                kind="switch_not_thrown",
                priority="high",
                subject=Subject.from_asset(name, station_name),
                message=f"{name} is not fully thrown",
                raised_ns=stamp_ns,
                evidence=Evidence(stamp_ns=stamp_ns, pose=pose),
            )
            batch.events.append(AlarmEvent(event="raised", stamp_ns=stamp_ns, alarm=alarm))
    site = Site.model_validate({"stations": stations})
    batch.metadata = {"site": site.model_dump(mode="json"), "frames": {"switch": station_count}}
    with contextlib.closing(Journal(directory, create=True)) as journal:
        journal.write_batch(batch)
    yield "`report`", ["report", directory, "--output", directory / "report"]
    for arguments in (["list"], ["history"], ["acknowledge", "all"]):
        yield f"`alarms {' '.join(arguments)}`", ["alarms", *arguments, "--data-dir", directory]


def _prepare_dataset_commands(directory: Path, image_count: int) -> Commands:
    dataset_path = directory / "dataset"
    yield "`render`", ["render", "component", dataset_path, "--count", image_count, "--held-out"]
    yield "`evaluate`", ["evaluate", "component", "--data", dataset_path]
