"""Measure the alarm engine's time per frame of 50 objects, with 0 and with 100,000 rows in the journal.

Run `python -m benchmarks.alarm_engine`. `--soak` measures memory over 100,000 frames of short-lived tracks.
"""

from __future__ import annotations

import argparse
import contextlib
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Callable

import cv2
import numpy as np

from benchmarks import tables
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import Journal
from grid_perception.journal.writer import JournalWriter
from grid_perception.site.model import NO_SITE, Site
from grid_perception.sources.photos import encode_jpeg

OBJECT_COUNT = 50
FAULT_COUNT = 5
FRAME_RATE_HZ = 30
_FRAMES_PER_TICK = FRAME_RATE_HZ // 5
# After the warm-up, every fault has raised its alarm and the station's image is registered.
_WARM_UP_FRAME_COUNT = 5 * FRAME_RATE_HZ
_SOAK_FRAME_COUNT = 100_000
_SOAK_FRAMES_PER_ROW = 20_000
_XYXY = np.array(
    [(x, y, x + 80, y + 80) for y in range(120, 1000, 190) for x in range(100, 1900, 180)],
    np.float32,
)


def main() -> None:
    """Run the latency benchmark or the soak benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=3000)
    parser.add_argument("--soak", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    options = parser.parse_args()
    get_time_s = time.process_time if options.cpu_time else time.perf_counter
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        if options.soak:
            _benchmark_memory(Path(directory), get_time_s)
        else:
            _benchmark_latency(Path(directory), options.frames, get_time_s)


def _benchmark_latency(directory: Path, frame_count: int, get_time_s: Callable[[], float]) -> None:
    """Print the steady-state time per frame for each kind of object and journal size."""
    jpeg = render_wall_jpeg()
    image_path = directory / "wall.jpg"
    image_path.write_bytes(jpeg)
    assets = [
        {"name": f"Q{index}", "box": box, "positions": {"off": 0, "on": 90}, "expected": "off"}
        for index, box in enumerate(_XYXY.tolist())
    ]
    station = {"name": "S", "pose": {"x": 0, "y": 0}, "picture": image_path, "assets": assets}
    cases = {
        "heads": ("safety", NO_SITE),
        "unlisted switches": ("switch", NO_SITE),
        "named switches": ("switch", Site.model_validate({"stations": [station]})),
    }
    tables.print_header("50 objects", "Journal rows", "Mean ms per frame", "Median", "99th percentile")
    for row_count in (0, 100_000):
        for name, (task, site) in cases.items():
            data_directory = directory / f"{name}{row_count}"
            _populate_journal(data_directory, row_count)
            engine = _create_engine(data_directory, site)
            observation = make_observation(task)
            observation_with_jpeg = replace(observation, jpeg=jpeg)
            durations_ms = []
            for index in range(_WARM_UP_FRAME_COUNT + frame_count):
                current = observation_with_jpeg if index % FRAME_RATE_HZ == 0 else observation
                durations_ms.append(_time_frame_ms(engine, current, index, get_time_s))
            has_asset = [bool(alarm.subject.asset) for alarm in engine.open_alarms]
            assert has_asset == [site is not NO_SITE] * FAULT_COUNT
            steady_ms = durations_ms[_WARM_UP_FRAME_COUNT:]
            statistics_ms = (np.mean(steady_ms), np.median(steady_ms), np.percentile(steady_ms, 99))
            tables.print_row(name, f"{row_count:,}", *(f"{value:.2f}" for value in statistics_ms))
            engine.close()


def _benchmark_memory(directory: Path, get_time_s: Callable[[], float]) -> None:
    """Print time and peak memory while all tracks are replaced every second and no alarm is acknowledged."""
    engine = _create_engine(directory, NO_SITE)
    observation = make_observation("safety")
    tables.print_header("Frames", "Mean ms per frame", "Peak memory, MB")
    for start_index in range(0, _SOAK_FRAME_COUNT, _SOAK_FRAMES_PER_ROW):
        end_index = start_index + _SOAK_FRAMES_PER_ROW
        total_ms = 0.0
        for index in range(start_index, end_index):
            if index % FRAME_RATE_HZ == 0:
                track_ids = np.array([f"{index}-{object_index}" for object_index in range(OBJECT_COUNT)])
                xyxy = np.roll(observation.detections.xyxy, FAULT_COUNT, axis=0)
                detections = replace(observation.detections, xyxy=xyxy, track_ids=track_ids)
                observation = replace(observation, detections=detections)
            total_ms += _time_frame_ms(
                engine, observation, index, get_time_s, robot_x_m=index / FRAME_RATE_HZ
            )
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        tables.print_row(f"{end_index:,}", f"{total_ms / _SOAK_FRAMES_PER_ROW:.2f}", f"{peak_mb:.0f}")
    engine.close()


def _time_frame_ms(
    engine: AlarmEngine,
    observation: Observation,
    frame_index: int,
    get_time_s: Callable[[], float],
    robot_x_m: float = 0.0,
) -> float:
    """Return the milliseconds that `engine` takes for one observation, its pose and any timer tick due."""
    stamp_ns = 10**18 + frame_index * 10**9 // FRAME_RATE_HZ
    observation = replace(observation, stamp_ns=stamp_ns)
    start_s = get_time_s()
    if frame_index % _FRAMES_PER_TICK == 0:
        engine.advance_time(stamp_ns)
    engine.update_pose(stamp_ns, Pose(robot_x_m, 0.0, 0.0))
    engine.process_observation(observation)
    return (get_time_s() - start_s) * 1e3


def _create_engine(data_directory: Path, site: Site) -> AlarmEngine:
    settings = AlarmSettings(pixelate_faces=False)
    journal = JournalWriter(data_directory, settings.journal_limit_mb)
    return AlarmEngine(journal, anonymizer=None, publish=lambda events: None, settings=settings, site=site)


def make_observation(task: str) -> Observation:
    """Return an observation of `OBJECT_COUNT` switches or heads, of which `FAULT_COUNT` are violations."""
    is_faulty = np.arange(OBJECT_COUNT) < FAULT_COUNT
    ones = np.ones(OBJECT_COUNT, np.float32)
    class_names, readings = ("helmet", "no_helmet"), None
    if task == "switch":
        class_names = ("switch_horizontal", "switch_intermediate")
        angles_deg = np.where(is_faulty, 45, 0).astype(np.float32)
        plate_corners = np.zeros((OBJECT_COUNT, 4, 2), np.float32)
        readings = SwitchReadings(
            np.full(OBJECT_COUNT, "handle"), angles_deg, angles_deg, ones, is_faulty, plate_corners
        )
    track_ids = np.array([f"track-{index}" for index in range(OBJECT_COUNT)])
    detections = Detections(class_names, _XYXY, ones, is_faulty.astype(np.intp), track_ids, readings)
    return Observation(
        task, "/camera", 0, "camera", (1920, 1080), "0" * 16, False, FrameStatus.CLEAR, detections
    )


def render_wall_jpeg(seed: int = 0) -> bytes:
    """Return a 1080p JPEG of random text on a grey wall, which provides keypoints for registration."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(165, 172, (1080, 1920, 3), np.uint8)
    for x, y, number in rng.integers(0, [1920, 1080, 10**4], (150, 3)).tolist():
        cv2.putText(pixels, f"K{number}", (x, y), cv2.FONT_HERSHEY_DUPLEX, 1.2, (30, 30, 30), 3)
    return encode_jpeg(pixels, 85)


def _populate_journal(data_directory: Path, alarm_count: int) -> None:
    """Create a journal that holds `alarm_count` closed alarms, with one event each."""
    alarm = Alarm(
        id="",
        kind="fuse_open",
        priority="low",
        subject=Subject(key=""),
        message="",
        raised_ns=1,
        evidence=Evidence(stamp_ns=1),
        active=False,
        acknowledged=True,
    )
    events = [
        AlarmEvent(event="closed", stamp_ns=1, alarm=alarm.model_copy(update={"id": f"old-{index}"}))
        for index in range(alarm_count)
    ]
    with contextlib.closing(Journal(data_directory, create=True)) as journal:
        journal.write_batch(JournalBatch(events))


if __name__ == "__main__":
    main()
