"""Measure the component inspector on photos that are played as panning 1080p video, one second each."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks import tables
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.frame import Frame
from grid_perception.core.heap import configure_heap_retention
from grid_perception.inspectors import load_inspector
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.evaluation.metrics import evaluate_detections

_VIDEO_WH = (1920, 1080)
_PAN_XY = np.array([48, 16])  # over one photo, in video pixels


def generate_panning_frames(
    pixels: np.ndarray, rate_hz: int
) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
    """Yield one second of frames, each with the scale and the xyxy offset that map the photo into it."""
    scale = float(np.min((_VIDEO_WH - _PAN_XY) / pixels.shape[1::-1]))
    resized = cv2.resize(
        pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    height, width = resized.shape[:2]
    for left, top in np.linspace(0, _PAN_XY, rate_hz).astype(int):
        canvas = np.full((*_VIDEO_WH[::-1], 3), 114, np.uint8)
        canvas[top : top + height, left : left + width] = resized
        yield canvas, scale, np.array([left, top, left, top], np.float32)


def main(annotation_file: Path, rate_hz: int = 30, model: Path | None = None, stride: int = 1) -> None:
    """Print precision and recall over all frames, and in the last frame of each photo."""
    configure_heap_retention()
    cv2.setNumThreads(1)
    inspector = load_inspector("component", model)
    dataset = read_dataset(annotation_file)
    photos, detections_by_frame, cpu_s = [], [], 0.0
    for photo in dataset.photos[::stride]:
        for pixels, scale, offset in generate_panning_frames(read_photo(photo.path).pixels, rate_hz):
            start_s = time.thread_time()
            detections = inspector.inspect(Frame(pixels, len(photos) * SECOND_NS // rate_hz))
            cpu_s += time.thread_time() - start_s
            photos.append(photo)
            detections_by_frame.append(replace(detections, xyxy=(detections.xyxy - offset) / scale))
    print(f"{1000 * cpu_s / len(photos):.1f} ms of CPU per frame at {rate_hz} Hz")
    tables.print_header("Frames", "Class", "Recall", "Precision")
    class_names = [name for name in dataset.classes if name in inspector.class_names]
    for title, selection in (("all", slice(None)), ("last", slice(rate_hz - 1, None, rate_hz))):
        results = evaluate_detections(photos[selection], detections_by_frame[selection], class_names)
        for name, result in results.items():
            precision, recall = result.compute_precision_recall(0)
            tables.print_row(title, name, f"{recall:.2f}", f"{precision:.2f}")


if __name__ == "__main__":
    typer.run(main)
