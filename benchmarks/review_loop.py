"""Measure how far fine-tuning on an operator's verdicts cuts the component model's false alarms.

Run `python -m benchmarks.review_loop DATA/line_defects WORK_DIRECTORY`. It replays 200 photos, confirms or
rejects each alarm as the labels imply, exports the verdicts, fine-tunes, and runs both models on other
photos. Each step is a `grid-perception` command, and a step whose output is in WORK_DIRECTORY is skipped.
Interrupted training resumes.

The reviewed photos come from the holdout part of `train`, which the shipped networks were not trained on.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import print_header, print_row
from grid_perception.core.detections import Detections, label_boxes
from grid_perception.core.taxonomy import CLASSES_BY_TASK
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY
from grid_perception.training.data.dataset import LabelledPhoto
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.evaluation.defect_metrics import (
    DefectResult,
    evaluate_defects,
    group_defect_classes,
)

TASK = "component"
REVIEWED_PHOTO_COUNT = 200
RESAMPLE_COUNT = 2000


def run_command(*arguments: object) -> str:
    """Run a `grid-perception` command on one thread, report its CPU time, and return its output."""
    start_s = os.times().children_user + os.times().children_system
    command = [sys.executable, "-m", "grid_perception", *map(str, arguments)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    cpu_s = os.times().children_user + os.times().children_system - start_s
    print(f"{arguments[0]} took {cpu_s:.0f} CPU-seconds", file=sys.stderr)
    return output


def score_detections(photo: LabelledPhoto, objects: list[tuple[str, Any]]) -> DefectResult:
    """Match (class name, box) pairs to the labels of `photo` by the defect matching rule, kind by kind."""
    detections: Detections = label_boxes(objects)
    results = [
        evaluate_defects([photo], [detections], dict.fromkeys(class_names, 0.0))
        for class_names in group_defect_classes(CLASSES_BY_TASK[TASK]).values()
    ]
    return sum(results, DefectResult())


def review_photos(photos: list[LabelledPhoto], model: Path, work_directory: Path) -> None:
    """Replay `photos` into the journal, and give each alarm the verdict that the labels imply."""
    photo_directory, data_dir = work_directory / "photos", work_directory / "journal"
    photo_directory.mkdir(parents=True)
    for photo in photos:
        (photo_directory / photo.path.name).symlink_to(photo.path.resolve())
    profile = work_directory / "profile.yaml"
    profile.write_text(f"format_version: 1\ndetectors: [{TASK}]\n")
    options = "--profile", profile, "--model", f"{TASK}={model}", "--data-dir", data_dir, "--threads", 1
    run_command("replay", photo_directory, *options)
    photos_by_name = {photo.path.name: photo for photo in photos}
    ids_by_action: dict[str, list[str]] = {"confirm": [], "reject": []}
    for alarm in map(json.loads, run_command("alarms", "--data-dir", data_dir, "--json").splitlines()):
        if alarm["box"]:
            result = score_detections(
                photos_by_name[alarm["frame_id"]], [(alarm["class_name"], alarm["box"])]
            )
            if result.true_positive_count or result.false_positive_count:  # Neither, in an ignore region.
                ids_by_action["confirm" if result.true_positive_count else "reject"].append(alarm["id"])
    for action, alarm_ids in ids_by_action.items():
        run_command("alarms", action, *alarm_ids, "--user", "benchmark", "--data-dir", data_dir)


def count_errors(photos: list[LabelledPhoto], model: Path, records_path: Path) -> np.ndarray:
    """Return the labelled defects, those found, and the false alarms of each photo, as N x 3."""
    if not records_path.exists():
        paths = [photo.path for photo in photos]
        records_path.write_text(run_command("detect", TASK, *paths, "--model", model, "--threads", 1))
    records = {record["source"]: record for record in map(json.loads, records_path.read_text().splitlines())}
    counts = []
    for photo in photos:
        detections = records[str(photo.path)]["detections"]
        result = score_detections(photo, [(each["class"], each["box"]) for each in detections])
        counts.append((result.instance_count, result.found_instance_count, result.false_positive_count))
    return np.array(counts)


def print_comparison(before: np.ndarray, after: np.ndarray) -> None:
    """Print both models' totals, and each change with its 95% interval from resampling the photos."""
    indices = np.random.default_rng(0).integers(len(before), size=(RESAMPLE_COUNT, len(before)))
    print_header(
        f"{len(before)} photos, {before[:, 0].sum()} defects", "Before", "After", "Change", "95% interval"
    )
    for title, column in (("False alarms", 2), ("Defects found", 1)):
        old, new = before[:, column], after[:, column]
        low, high = np.percentile(new[indices].sum(axis=1) / old[indices].sum(axis=1) - 1, [2.5, 97.5])
        print_row(
            title, old.sum(), new.sum(), f"{new.sum() / old.sum() - 1:+.0%}", f"{low:+.0%} to {high:+.0%}"
        )


def main() -> None:
    """Run the loop, and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a labelled set of line defects, with a val split")
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--model", type=Path, default=SHIPPED_MODELS_DIRECTORY / TASK)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--split", choices=["val", "train"], default="val", help="train: the rest of the holdout, for tuning"
    )
    options = parser.parse_args()
    directory = options.work_directory
    holdout_photos = read_dataset(options.dataset).split_holdout()[1].photos
    if not (directory / "dataset").exists():
        review_photos(holdout_photos[:REVIEWED_PHOTO_COUNT], options.model, directory)
        run_command("dataset", "export", directory / "journal", "--output", directory / "dataset")
    tuned_model = directory / f"tuned-{options.steps}"
    if not (tuned_model / "manifest.json").exists():
        training_options = "--steps", options.steps, "--output", tuned_model
        run_command("train", "--from", options.model, "--data", directory / "dataset", *training_options)
    photos = holdout_photos[REVIEWED_PHOTO_COUNT:]
    if options.split == "val":
        photos = read_dataset(options.dataset, "val").photos
    print_comparison(
        count_errors(photos, options.model, directory / f"base-{options.split}.jsonl"),
        count_errors(photos, tuned_model, directory / f"{tuned_model.name}-{options.split}.jsonl"),
    )


if __name__ == "__main__":
    main()
