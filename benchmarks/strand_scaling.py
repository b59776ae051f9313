"""Measure how the strand inspector's time and memory scale from a 12 MP photo to a 48 MP one.

    python benchmarks/strand_scaling.py DATA

Each `full_resolution` photo is resized to 12 MP. The 48 MP photo is four mirrored copies of that,
so it contains four times the conductor length at the same conductor width.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import typer

from grid_perception.core.frame import resize_image
from grid_perception.inspectors import load_inspector
from grid_perception.sources.photos import read_photo

WIDTH_PX, HEIGHT_PX = 4000, 3000


def measure_peak_memory_mb(photo_directory: Path) -> float:
    """Run `detect strand` on `photo_directory` in a new process, and return its peak resident memory."""
    command = [sys.executable, "-m", "grid_perception", "detect", "strand", str(photo_directory)]
    _, wait_status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if wait_status:
        raise SystemExit(f"`detect strand {photo_directory}` failed with wait status {wait_status}")
    return usage.ru_maxrss / 1024


def main(data: Path) -> None:
    """Print the CPU time per photo at 12 MP and 48 MP, and the peak memory."""
    cv2.setNumThreads(1)
    inspector = load_inspector("strand", backend="onnxruntime")
    mean_times_s = {12: 0.0, 48: 0.0}  # by megapixels
    photo_paths = sorted((data / "full_resolution/images").iterdir())
    with tempfile.TemporaryDirectory() as directory:
        for photo_path in photo_paths:
            small_image = resize_image(read_photo(photo_path).pixels, (WIDTH_PX, HEIGHT_PX))
            large_image = cv2.copyMakeBorder(small_image, 0, HEIGHT_PX, 0, WIDTH_PX, cv2.BORDER_REFLECT)
            for megapixels, pixels in ((12, small_image), (48, large_image)):
                path = Path(directory, f"{photo_path.stem}_{megapixels}.jpg")
                cv2.imwrite(str(path), pixels)
                start_s = time.process_time()
                inspector.inspect(read_photo(path))
                mean_times_s[megapixels] += (time.process_time() - start_s) / len(photo_paths)
        peak_mb = measure_peak_memory_mb(Path(directory))
    small_s, large_s = mean_times_s[12], mean_times_s[48]
    print(f"CPU time from file to boxes: {small_s:.3f} s at 12 MP, {large_s:.3f} s at 48 MP")
    print(f"4 times the pixels take {large_s / small_s:.2f} times as long; peak memory {peak_mb:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
