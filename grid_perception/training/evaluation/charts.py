"""Plots precision-recall curves, a confusion matrix and the photos with the most errors."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from grid_perception.core.drawing import draw_detections
from grid_perception.core.frame import fit_size
from grid_perception.sources.photos import read_photo
from grid_perception.training.evaluation.evaluator import BACKGROUND_CLASS, Evaluation

_GALLERY_ROWS, _GALLERY_COLUMNS = 3, 4


def write_charts(evaluation: Evaluation, output_directory: Path) -> None:
    """Write precision_recall.png, confusion.png and worst.jpg to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    _plot_precision_recall(evaluation).savefig(output_directory / "precision_recall.png")

    confusions_by_photo = evaluation.count_confusions()
    class_names = [*evaluation.results, BACKGROUND_CLASS]
    total_confusions: Counter[tuple[str, str]] = sum(confusions_by_photo, Counter())
    _plot_confusion_matrix(class_names, total_confusions).savefig(output_directory / "confusion.png")

    error_counts = [
        sum(count for (actual, predicted), count in confusions.items() if actual != predicted)
        for confusions in confusions_by_photo
    ]
    _plot_error_gallery(evaluation, error_counts).savefig(output_directory / "worst.jpg")


def _plot_precision_recall(evaluation: Evaluation) -> Figure:
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    for name, result in evaluation.results.items():
        if not result.instance_count:
            continue
        true_positive_counts = np.cumsum(result.is_true_positive)
        recalls = true_positive_counts / result.instance_count
        precisions = true_positive_counts / np.arange(1, len(true_positive_counts) + 1)
        label = f"{name}: AP50 {result.ap50:.3f} of {result.instance_count}"
        (line,) = axes.plot(recalls, precisions, label=label)
        precision, recall = result.compute_precision_recall(evaluation.thresholds[name])
        axes.plot(recall, precision, "o", color=line.get_color())
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title(f"{evaluation.dataset.name}; dots mark the bundle's thresholds", parse_math=False)
    axes.legend(loc="lower left")
    return figure


def _plot_confusion_matrix(class_names: list[str], confusions: Counter[tuple[str, str]]) -> Figure:
    figure = Figure((7, 6), layout="constrained")
    axes = figure.subplots()
    matrix = np.array(
        [[confusions[actual, predicted] for predicted in class_names] for actual in class_names]
    )
    axes.imshow(matrix, cmap="Blues")
    for (row, column), count in np.ndenumerate(matrix):
        colour = "white" if count > matrix.max() / 2 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(class_names)), class_names, rotation=30, ha="right")
    axes.set_yticks(range(len(class_names)), class_names)
    axes.set(xlabel="found as", ylabel="labelled as")
    return figure


def _plot_error_gallery(evaluation: Evaluation, error_counts: list[int]) -> Figure:
    figure = Figure((5 * _GALLERY_COLUMNS, 3.8 * _GALLERY_ROWS), layout="constrained")
    figure.suptitle("The photos with the most errors. Labels are dashed.")
    photo_indices = [index for index, count in enumerate(error_counts) if count]
    photo_indices.sort(key=lambda index: -error_counts[index])
    for subplot_number, index in enumerate(photo_indices[: _GALLERY_ROWS * _GALLERY_COLUMNS], start=1):
        photo = evaluation.dataset.photos[index]
        pixels = read_photo(photo.path).get_resized_pixels(fit_size(photo.size_wh, 640))
        image = draw_detections(pixels, evaluation.detections[index], photo.size_wh)
        axes = figure.add_subplot(_GALLERY_ROWS, _GALLERY_COLUMNS, subplot_number)
        axes.imshow(image[..., ::-1], extent=(0, photo.size_wh[0], photo.size_wh[1], 0))
        for x1, y1, x2, y2 in (label.xyxy for label in photo.labels if label.name in evaluation.results):
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="yellow", linestyle="--"))
        axes.set_title(f"{photo.path.name[:40]}: {error_counts[index]} wrong", parse_math=False)
        axes.set_axis_off()
    return figure
