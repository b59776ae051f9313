"""Compare the audit's counts with the known totals of rendered flights.

Run `python -m benchmarks.audit_counts`. The first three result columns use ground truth boxes, and so
evaluate only the counting. The last runs `grid-perception audit` on video files, including the detector.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from benchmarks import tables
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import MATERIAL_CLASSES
from grid_perception.reports.audit.views import extract_views
from grid_perception.synthetic.audit_flight import FRAME_RATE_HZ, FRAME_SIZE_WH, AuditFlight

_MISS_PROBABILITY = 0.3


def main() -> None:
    """Print the true and the counted number of each material."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=5)
    parser.add_argument("--model", help="a bundle's directory; by default, the shipped one")
    options = parser.parse_args()
    expected_counts: Counter[str] = Counter()
    titles = [
        "True boxes",
        "A third of the frames",
        f"{_MISS_PROBABILITY:.0%} of the boxes missed",
        "`audit`",
    ]
    column_counts: list[Counter[str]] = [Counter() for _ in titles]
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(options.flights):
            flight = AuditFlight(seed)
            expected_counts += flight.class_counts
            ground_truth = _write_video(flight, Path(directory, f"{seed}.avi"))
            rng = np.random.default_rng(seed)
            with_misses = [
                (frame, detections[rng.random(len(detections)) > _MISS_PROBABILITY])
                for frame, detections in ground_truth
            ]
            for counts, frame_results in zip(column_counts, (ground_truth, ground_truth[::3], with_misses)):
                for view in extract_views(frame_results, np.asarray):
                    counts.update(counted_object.material for counted_object in view.objects)
        column_counts[-1] = _run_audit(directory, options.model)

    tables.print_header("Material", "On the line", *titles)
    for name in MATERIAL_CLASSES:
        cells = [_format_count(counts[name], expected_counts[name]) for counts in column_counts]
        tables.print_row(name, expected_counts[name], *cells)


def _write_video(flight: AuditFlight, path: Path) -> list[tuple[Frame, Detections]]:
    """Write `flight` to `path`, and return each frame's ground truth, with blank pixels to save memory."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FRAME_RATE_HZ, FRAME_SIZE_WH)
    blank_pixels = np.zeros((*FRAME_SIZE_WH[::-1], 3), np.uint8)
    ground_truth = []
    for frame, detections in flight:
        writer.write(frame.pixels)
        ground_truth.append((Frame(blank_pixels, frame.stamp_ns), detections))
    writer.release()
    return ground_truth


def _run_audit(video_directory: str, model_directory: str | None) -> Counter[str]:
    """Run `grid-perception audit` on `video_directory`, and return its counts by material."""
    command = [
        sys.executable,
        "-m",
        "grid_perception",
        "audit",
        video_directory,
        "--output",
        f"{video_directory}/audit",
    ]
    if model_directory:
        command += ["--model", model_directory]
    records = map(json.loads, subprocess.check_output(command).splitlines())
    return Counter({record["material"]: record["counted"] for record in records})


def _format_count(count: int, expected_count: int) -> str:
    """Return `count` followed by its relative error, which is omitted if `expected_count` is 0."""
    return f"{count} ({count / expected_count - 1:+.0%})" if expected_count else str(count)


if __name__ == "__main__":
    main()
