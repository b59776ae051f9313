"""Measure the image quality check on real photos, with and without simulated lens faults.

Run `python -m benchmarks.image_quality LABELS.json...`, with COCO files that are beside `images/`.
No detections are used, although a confident detection would override most false positives.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import tables
from benchmarks.lens_faults import LENS_FAULTS, apply_lens_fault
from grid_perception.core.arrays import Pixels
from grid_perception.core.frame import fit_size, resize_image
from grid_perception.core.observation import FrameStatus
from grid_perception.perception.image_quality import classify_image_quality

_FAULT_PHOTOS_PER_SET = 3


def main() -> None:
    """Print the false positives of each set, the detection rate of each fault, and the time per frame."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, nargs="+")
    cv2.setNumThreads(1)
    fault_photos = []
    tables.print_header("Set", "Photos", "Not clear", "Longest run")
    for label_path in parser.parse_args().labels:
        names = sorted(
            Path(image["file_name"]).name for image in json.loads(label_path.read_bytes())["images"]
        )
        is_flagged = []
        for index, name in enumerate(names):
            pixels = cv2.imread(str(label_path.parent / "images" / name))
            is_flagged.append(_is_flagged(pixels))
            if index < _FAULT_PHOTOS_PER_SET:
                fault_photos.append(resize_image(pixels, fit_size(pixels.shape[1::-1], 640)))
        longest_run = max((sum(run) for _, run in itertools.groupby(is_flagged)), default=0)
        tables.print_row(label_path.parent.name, len(names), sum(is_flagged), longest_run)

    rng = np.random.default_rng(0)
    tables.print_header("Simulated fault", "Photos", "Detected")
    for name in LENS_FAULTS:
        detected_count = sum(_is_flagged(apply_lens_fault(photo, name, rng)) for photo in fault_photos)
        tables.print_row(name, len(fault_photos), detected_count)
    print(f"\nMedian time for a 1080p frame: {_measure_duration_ms(fault_photos):.2f} ms")


def _is_flagged(pixels: Pixels) -> bool:
    return classify_image_quality(pixels)[0] is not FrameStatus.CLEAR


def _measure_duration_ms(photos: list[Pixels]) -> float:
    """Return the median CPU time of one check, cycling through more frames than the CPU cache holds."""
    frames = [resize_image(photo, (1920, 1080)) for photo in photos[:20]]
    durations_ms = []
    for pixels in frames * 10:
        start_ns = time.process_time_ns()
        classify_image_quality(pixels)
        durations_ms.append((time.process_time_ns() - start_ns) / 1e6)
    return statistics.median(durations_ms)


if __name__ == "__main__":
    main()
