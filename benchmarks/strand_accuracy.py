"""Measure the strand inspector's recall on rendered and real defects, and its false positives.

    python benchmarks/strand_accuracy.py DATA [--model BUNDLE] [--reference]

DATA contains the datasets `full_resolution` and `strands`. The rendered photos are cached.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Optional

import cv2
import numpy as np
import typer

from grid_perception.core import boxes
from grid_perception.core.frame import Frame, resize_image
from grid_perception.core.taxonomy import STRAND_CLASSES
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inspectors.strand.crops import ImagePyramid
from grid_perception.inspectors.strand.inspector import StrandInspector
from grid_perception.sources.photos import read_photo
from grid_perception.synthetic.coco_writer import Label, write_coco_dataset
from grid_perception.synthetic.conductor.spans import draw_span

CACHE_DIRECTORY = Path.home() / ".cache/grid_perception/strand_benchmark"
MIN_IOU = 0.3
MAX_WIDTH_PX = 40
WIDTH_BINS_PX = ((4, 8), (8, 16), (16, 24), (24, MAX_WIDTH_PX))
SPANS_PER_PHOTO = 3
CONDUCTORS_PER_SPAN = 6


def read_labelled_photos(coco_file: Path) -> Iterator[tuple[Frame, np.ndarray, list[dict]]]:
    """Yield each photo of `coco_file` with its `(N, 4)` xyxy boxes and its COCO annotations."""
    coco = json.loads(coco_file.read_text())
    for image in coco["images"]:
        annotations = [
            annotation for annotation in coco["annotations"] if annotation["image_id"] == image["id"]
        ]
        xywh = np.array([annotation["bbox"] for annotation in annotations], np.float32).reshape(-1, 4)
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
        yield read_photo(coco_file.parent / image["file_name"]), xyxy, annotations


def render_defects(clean_coco_file: Path) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """Yield clean photos overlaid with defective conductors of held-out styles, 4 to 40 px wide."""
    rng = np.random.default_rng(2024)
    for frame, _, _ in read_labelled_photos(clean_coco_file):
        for _ in range(SPANS_PER_PHOTO):
            pixels = frame.pixels.copy()
            widths_px = rng.uniform(4, MAX_WIDTH_PX, CONDUCTORS_PER_SPAN).tolist()
            labels = draw_span(pixels, rng, widths_px, defect_probability=1, held_out=True)
            yield pixels, labels


def report_recall(inspector: StrandInspector, rendered_coco_file: Path) -> None:
    """Print the recall on the rendered defects, overall and by conductor width."""
    widths_px, is_detected, is_covered = [], [], []
    unmatched_count = 0
    for frame, true_xyxy, coco_labels in read_labelled_photos(rendered_coco_file):
        matches = boxes.compute_iou(true_xyxy, inspector.inspect(frame).xyxy) >= MIN_IOU
        widths_px += [label["conductor_width_px"] for label in coco_labels]
        is_detected += matches.any(axis=1).tolist()
        unmatched_count += int((~matches.any(axis=0)).sum())
        is_covered += compute_crop_coverage(inspector, frame, true_xyxy).tolist()
    recall = np.mean(is_detected)
    print(f"windows: {inspector.windows}: {recall:.1%} of {len(is_detected)} rendered defects detected")
    print(f"  {np.mean(is_covered):.1%} covered by a planned crop; {unmatched_count} unmatched boxes")
    for low, high in WIDTH_BINS_PX:
        bin_results = [
            result
            for result, width_px in zip(is_detected, widths_px)
            if low <= width_px < high or width_px == high == MAX_WIDTH_PX
        ]
        print(f"  {low} to {high} px: {sum(bin_results)} of {len(bin_results)}")


def compute_crop_coverage(inspector: StrandInspector, frame: Frame, true_xyxy: np.ndarray) -> np.ndarray:
    """Return, for each box, whether the centre line of a crop that `inspector` plans passes through it."""
    if inspector.windows == "all":
        return np.ones(len(true_xyxy), bool)
    crop_spec, crop_points = inspector.plan_crops(ImagePyramid(frame.pixels), frame.size_wh)
    half_lengths = crop_spec.size_wh[0] / 2 / crop_spec.compute_scales(crop_points)
    offsets = crop_points.directions * half_lengths[:, None]
    samples = np.linspace(crop_points.centres - offsets, crop_points.centres + offsets, 32).reshape(-1, 2)
    is_inside = ((samples >= true_xyxy[:, None, :2]) & (samples <= true_xyxy[:, None, 2:])).all(axis=2)
    return is_inside.any(axis=1)


def report_false_positives(inspector: StrandInspector, clean_coco_file: Path) -> None:
    """Print the number of detections in each photo that has no defect."""
    counts = [len(inspector.inspect(frame)) for frame, _, _ in read_labelled_photos(clean_coco_file)]
    print(f"windows: {inspector.windows}: {np.mean(counts):.2f} false positives per clean photo {counts}")


def generate_variants(
    pixels: np.ndarray, true_xyxy: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name, image and first box for each combination of three scales, a flip and 90° rotations.

    The first variant is the unmodified image.
    """
    mask = np.zeros(pixels.shape[:2], np.uint8)
    left, top, right, bottom = true_xyxy[0].astype(int)
    mask[top:bottom, left:right] = 255
    for scale in (1, 0.5, 2):
        size_wh = int(pixels.shape[1] * scale), int(pixels.shape[0] * scale)
        image_with_mask = np.dstack([resize_image(pixels, size_wh), resize_image(mask, size_wh)])
        for prefix, flipped in (("", image_with_mask), ("mirrored ", image_with_mask[:, ::-1])):
            for quarter_turns in range(4):
                rotated = np.rot90(flipped, quarter_turns)
                x, y, width, height = cv2.boundingRect(rotated[..., 3].copy())
                xyxy = np.array([[x, y, x + width, y + height]], np.float32)
                yield f"x{scale} {prefix}{quarter_turns * 90}°", rotated[..., :3].copy(), xyxy


def report_real_defects(inspector: StrandInspector, real_coco_file: Path) -> None:
    """Print, for each real defect, the variants in which it is missed and those with an extra detection."""
    for frame, true_xyxy, coco_labels in read_labelled_photos(real_coco_file):
        missed_variants, extra_box_variants, scores = [], [], []
        for name, pixels, xyxy in generate_variants(frame.pixels, true_xyxy):
            detections = inspector.inspect(Frame(pixels))
            matches = boxes.compute_iou(xyxy, detections.xyxy)[0] >= MIN_IOU
            scores.append(detections.scores[matches].max(initial=0))
            if not matches.any():
                missed_variants.append(name)
            if len(detections) > (1 if matches.any() else 0):
                extra_box_variants.append(name)
        detected_count = len(scores) - len(missed_variants)
        print(f"real {STRAND_CLASSES[coco_labels[0]['category_id'] - 1]}: score {scores[0]:.2f} unmodified")
        print(f"  detected in {detected_count} of {len(scores)} variants; missed in {missed_variants}")
        print(f"  an extra box in {len(extra_box_variants)}: {extra_box_variants}")


def main(
    data: Path,
    model: Path = SHIPPED_MODELS_DIRECTORY / "strand",
    reference: bool = False,
    min_score: Optional[float] = None,
) -> None:
    """Evaluate attention-guided crops, and with --reference also exhaustive sliding windows."""
    clean_coco_file = data / "full_resolution/val.json"
    rendered_coco_file = CACHE_DIRECTORY / "val.json"
    if not rendered_coco_file.exists():
        write_coco_dataset(CACHE_DIRECTORY, "val", STRAND_CLASSES, render_defects(clean_coco_file))
    window_modes = ("attention", "all") if reference else ("attention",)
    for windows in window_modes:
        inspector = StrandInspector(Bundle.from_directory(model), min_score=min_score, windows=windows)
        report_recall(inspector, rendered_coco_file)
        report_false_positives(inspector, clean_coco_file)
        if windows == "attention":
            report_real_defects(inspector, data / "strands/val.json")


if __name__ == "__main__":
    typer.run(main)
