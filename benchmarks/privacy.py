"""Measure how many faces the anonymizer pixelates, and how many photos of equipment it changes.

Run `python -m benchmarks.privacy DATA_DIRECTORY`, which holds the COCO sets `helmets`, `line_defects` and
`switches`. The anonymizer gets no detections, so it has no defect box to protect and no alarm to rely on.
A changed photo of equipment is then processed again with its labels as detections, as evidence is.
"""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from typing import Iterator

import numpy as np

from grid_perception.core.detections import label_boxes
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.sources.photos import read_photo

# Regions of a labelled head, as xyxy fractions of its box.
FACE = (0.1, 0.4, 0.9, 1.0)
TOP_OF_HEAD = (0.2, 0.0, 0.8, 0.2)
WHOLE_BOX = (0.0, 0.0, 1.0, 1.0)
MIN_COVERAGE = 0.8  # the pixelated share of a hidden face, and the sharp share of a visible top of a head


def read_labelled_photos(coco_path: Path, max_count: int | None) -> Iterator[tuple[Path, list[list[float]]]]:
    """Yield the path and xywh boxes of at most `max_count` evenly spaced photos."""
    coco = json.loads(coco_path.read_bytes())
    images = coco["images"]
    for index in np.linspace(0, len(images) - 1, min(max_count or len(images), len(images))).astype(int):
        labels = [label for label in coco["annotations"] if label["image_id"] == images[index]["id"]]
        xywh = [label["bbox"] for label in labels if not label.get("iscrowd")]
        yield coco_path.parent / images[index]["file_name"], xywh


def measure_coverage(mask: np.ndarray, xywh: list[float], region: tuple[float, ...]) -> float:
    """Return the fraction of `region` of the box `xywh` that `mask` covers."""
    corners = (np.tile(xywh[:2], 2) + np.tile(xywh[2:], 2) * region).round().astype(int)
    x1, y1 = np.clip(corners[:2], 0, np.array(mask.shape[::-1]) - 1)
    return float(mask[y1 : max(corners[3], y1 + 1), x1 : max(corners[2], x1 + 1)].mean())


def measure_set(anonymizer: FaceAnonymizer, coco_path: Path, max_count: int | None) -> str:
    """Print each photo with an error, and return the summary of the set."""
    has_people, counts = coco_path.parent.name == "helmets", Counter[str]()
    start_s = time.process_time()
    for path, labels in read_labelled_photos(coco_path, max_count):
        pixels = read_photo(path).pixels
        _, mask = anonymizer.find_faces(pixels)
        counts.update(photos=1, boxes=len(labels), changed_photos=int(mask.any()))
        if mask.any() and not has_people:
            print(f"changed: {path}", flush=True)
            # All protected classes have the same effect.
            detections = label_boxes([("insulator_broken", (x, y, x + w, y + h)) for x, y, w, h in labels])
            _, evidence_mask = anonymizer.find_faces(pixels, detections)
            coverages = [measure_coverage(evidence_mask, xywh, WHOLE_BOX) for xywh in labels]
            counts["changed_detected_boxes"] += np.count_nonzero(coverages)
        for xywh in labels:
            is_hidden = measure_coverage(mask, xywh, FACE) >= MIN_COVERAGE
            counts["hidden_faces"] += is_hidden
            counts["sharp_tops"] += 1 - measure_coverage(mask, xywh, TOP_OF_HEAD) >= MIN_COVERAGE
            counts["changed_boxes"] += measure_coverage(mask, xywh, WHOLE_BOX) > 0
            if has_people and not is_hidden:
                print(f"visible face: {path} {xywh}", flush=True)
    ratios = [("changed_photos", "photos"), ("changed_boxes", "boxes"), ("changed_detected_boxes", "boxes")]
    if has_people:
        ratios = [("hidden_faces", "boxes"), ("sharp_tops", "boxes")]
    figures = [
        f"{name} {counts[name]}/{counts[total]} ({counts[name] / counts[total]:.1%})"
        for name, total in ratios
    ]
    cpu_ms = 1000 * (time.process_time() - start_s) / counts["photos"]
    return f"{coco_path.parent.name}/{coco_path.stem}: {', '.join(figures)}; {cpu_ms:.0f} ms of CPU a photo"


def main() -> None:
    """Print the figures of each set that has the chosen split."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", default="val", help="choose thresholds on train, and only measure on val")
    parser.add_argument("--max-count", type=int, help="photos of each set; by default, all")
    options = parser.parse_args()
    anonymizer = FaceAnonymizer()
    for name in ("switches", "helmets", "line_defects"):
        coco_path = options.data_directory / name / f"{options.split}.json"
        if coco_path.exists():
            print(measure_set(anonymizer, coco_path, options.max_count), flush=True)


if __name__ == "__main__":
    main()
