"""Provides a dataset that any network learns in seconds, and an in-process runner for the CLI."""

import cv2
import numpy as np
from typer.testing import CliRunner

from grid_perception.cli import build_app
from synthetic_images import render_red_boxes


def write_box_dataset(directory, seed, photo_count, class_name="patch"):
    """Write a YOLO dataset of 128 x 96 photos, each with one red box of `class_name`."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    (directory / "classes.txt").write_text(f"{class_name}\n")
    for index in range(photo_count):
        x, y, width, height = rng.integers([0, 0, 16, 16], [88, 56, 40, 40]).tolist()
        pixels = render_red_boxes(
            (x, y, x + width, y + height), size_wh=(128, 96), seed=index, has_grid=False
        )
        cv2.imwrite(str(directory / f"{index}.png"), pixels)
        (directory / f"{index}.txt").write_text(
            f"0 {(x + width / 2) / 128} {(y + height / 2) / 96} {width / 128} {height / 96}"
        )


def run_command(*arguments):
    """Run `grid-perception` with `arguments`, assert that it succeeds, and return the result."""
    arguments = list(map(str, arguments))
    result = CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
