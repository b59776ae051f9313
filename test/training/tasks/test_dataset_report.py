"""Tests the dataset report and the dataset options of `train`."""

import cv2
import numpy as np
import pytest

from grid_perception.core.errors import UserError
from grid_perception.training.tasks.dataset_report import format_dataset_report
from grid_perception.training.tasks.runs import TrainingConfig
from training_runs import run_command, write_box_dataset


def render_landscape(seed):
    """Return smooth noise over a vertical gradient that is the same for every `seed`."""
    noise = cv2.resize(np.random.default_rng(seed).uniform(0, 70, (12, 16, 3)), (320, 240))
    return (noise + np.linspace(170, 10, 240)[:, None, None]).astype(np.uint8)


def test_report_lists_counts_warnings_and_only_true_near_duplicates(tmp_path):
    duplicates = [
        cv2.resize(render_landscape(0), (200, 150)),
        render_landscape(1)[:, ::-1] // 2,
        render_landscape(2)[3:-3, 4:-4],
    ]
    images_by_split = {
        "train": [render_landscape(seed) for seed in range(8)],
        "val": [*duplicates, render_landscape(9)],
    }
    for split, images in images_by_split.items():
        (tmp_path / split).mkdir()
        (tmp_path / split / "classes.txt").write_text("helmet\ninsulator")
        for index, pixels in enumerate(images):
            cv2.imwrite(str(tmp_path / split / f"{index}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 50])
            (tmp_path / split / f"{index}.txt").write_text("0 .5 .5 .2 .2")
    (tmp_path / "train/0.txt").write_text("0 .5 .5 .2 1.1\n0 .2 .2 .1 .1\n1 .5 .5 .2 .2")

    lines = format_dataset_report(TrainingConfig(data=[tmp_path]).create_plan(), [tmp_path])
    assert [line.replace(f"{tmp_path}/", "").replace(tmp_path.name, "set") for line in lines] == [
        "Training a safety detector from the default recipe.",
        "set/train: 8 photos, 9 helmet",
        "  train/0.jpg: helmet clipped to the photo",
        "set/val: 4 photos, 4 helmet",
        "Labelled, but not trained (see --classes): insulator",
        "Fewer than 20 labels: helmet",
        "3 of 4 val photos have a near-duplicate in train, which will inflate the metrics:",
        *(f"  val/{index}.jpg matches train/{index}.jpg" for index in range(3)),
    ]


def test_report_skips_duplicate_check_without_val_split(tmp_path):
    paths = [tmp_path / "set"]
    write_box_dataset(paths[0], 0, 3)
    *_, last_line = format_dataset_report(TrainingConfig(data=paths).create_plan(), paths)
    assert last_line.startswith("No val split")


def test_weight_option_applies_to_its_dataset_and_rejects_invalid_values(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        write_box_dataset(path, 0, 1)
    plan = TrainingConfig(data=paths, weights={paths[1]: 0.4}).create_plan()
    assert [dataset.weight for dataset in plan.datasets] == [1, 0.4]
    for value in (f"0={paths[0]}", "0.4", f"0.4={paths[1]}"):
        with pytest.raises(UserError, match="--weight"):
            run_command("train", "--data", paths[0], "--weight", value, "--output", tmp_path / "bundle")
