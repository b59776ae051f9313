"""Measure the safety inspector on photos that are darkened, and shrunk until their heads are 16 px long."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks import tables
from grid_perception.core import boxes
from grid_perception.core.frame import Frame
from grid_perception.inspectors import load_inspector
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.dataset import stack_label_boxes
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.evaluation.metrics import evaluate_detections

_CLASS_NAMES = ["helmet", "no_helmet"]
_HEAD_PX = 16  # the median of a photo, in a frame at the network's input size
_FRAME_SIDE = 640
_GAIN = 0.4
_NOISE_SIGMA = 2


def main(annotation_files: list[Path], model: Path | None = None) -> None:
    """Print the recall and precision of single-pass inference at the bundle's thresholds."""
    inspector = load_inspector("safety", model)
    rng = np.random.default_rng(0)
    photos, detections_by_photo = [], []
    for photo in (photo for path in annotation_files for photo in read_dataset(path).photos):
        xyxy = stack_label_boxes(photo.select_trainable_labels(_CLASS_NAMES))
        if not len(xyxy):
            continue
        median_px = float(np.median(boxes.compute_sizes_wh(xyxy).max(axis=1)))
        scale = min(_HEAD_PX / median_px, _FRAME_SIDE / max(photo.size_wh))
        pixels = cv2.resize(read_photo(photo.path).pixels, None, None, scale, scale, cv2.INTER_AREA)
        canvas = np.zeros((32 * (1 + (len(pixels) - 1) // 32), _FRAME_SIDE, 3), np.uint8)
        noisy_pixels = _GAIN * pixels + rng.normal(0, _NOISE_SIGMA, pixels.shape)
        canvas[: pixels.shape[0], : pixels.shape[1]] = noisy_pixels.clip(0, 255)
        detections = inspector.inspect(Frame(canvas))
        photos.append(photo)
        detections_by_photo.append(replace(detections, xyxy=detections.xyxy / scale))
    tables.print_header("Class", "Instances", "Recall", "Precision")
    for name, result in evaluate_detections(photos, detections_by_photo, _CLASS_NAMES).items():
        precision, recall = result.compute_precision_recall(0)
        tables.print_row(name, str(result.instance_count), f"{recall:.2f}", f"{precision:.2f}")


if __name__ == "__main__":
    typer.run(main)
