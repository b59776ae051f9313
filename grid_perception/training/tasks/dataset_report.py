"""Reports label counts, reader warnings and train/val leakage before training starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from grid_perception.training.data.dataset import LabelledDataset, count_hard_negatives, count_labels
from grid_perception.training.data.duplicates import find_near_duplicates
from grid_perception.training.data.formats import read_validation_split
from grid_perception.training.tasks.detector import TrainingPlan

_MIN_RECOMMENDED_LABEL_COUNT = 20


def format_dataset_report(plan: TrainingPlan, dataset_paths: Sequence[Path]) -> Iterator[str]:
    """Yield the lines of the report. The val splits of `dataset_paths` are read for the report only."""
    if plan.base_bundle:
        source = f"the bundle in {plan.base_bundle.bundle.directory}"
    else:
        source = f"the {plan.recipe.name} recipe"
    yield f"Training a {plan.task} detector from {source}."
    validation_datasets = [dataset for dataset in map(read_validation_split, dataset_paths) if dataset]
    for dataset in plan.datasets + validation_datasets:
        label_counts = count_labels([dataset])
        class_counts = [f"{label_counts[name]} {name}" for name in plan.classes if name in dataset.classes]
        yield ", ".join([f"{dataset.name}: {len(dataset.photos)} photos", *class_counts])
        for warning in dataset.warnings:
            yield f"  {warning}"
    yield from _format_class_report(plan)
    yield from _format_duplicate_report(plan.datasets, validation_datasets)


def _format_class_report(plan: TrainingPlan) -> Iterator[str]:
    label_counts = count_labels(plan.datasets)
    close_up_plan = plan.create_close_up_plan()
    close_up_classes = close_up_plan.classes if close_up_plan else []
    untrained_classes = set(label_counts).difference(plan.classes, close_up_classes)
    classes_by_heading = {
        "Labelled, but not trained (see --classes)": sorted(untrained_classes),
        "Trained in the close-up network": close_up_classes,
        "Only rejected, which can lower recall": sorted(
            set(count_hard_negatives(plan.datasets)).intersection(plan.classes + close_up_classes)
            - set(label_counts)
        ),
        f"Fewer than {_MIN_RECOMMENDED_LABEL_COUNT} labels": [
            name for name in plan.classes if label_counts[name] < _MIN_RECOMMENDED_LABEL_COUNT
        ],
    }
    if plan.base_bundle:
        base_classes = plan.base_bundle.bundle.manifest.classes
        classes_by_heading["New"] = [name for name in plan.classes if name not in base_classes]
        inherited_heading = "Inherited from the base network, which will run alongside the new one"
        inherited_classes = plan.base_bundle.inherited_classes
        classes_by_heading[inherited_heading] = [
            name for name in inherited_classes if name not in close_up_classes
        ]
    for heading, class_names in classes_by_heading.items():
        if class_names:
            yield f"{heading}: {', '.join(class_names)}"


def _format_duplicate_report(
    training_datasets: list[LabelledDataset], validation_datasets: list[LabelledDataset]
) -> Iterator[str]:
    if not validation_datasets:
        yield "No val split could be read, so evaluate the model on other photos."
        return
    training_paths = [photo.path for dataset in training_datasets for photo in dataset.photos]
    validation_paths = [photo.path for dataset in validation_datasets for photo in dataset.photos]
    duplicates = list(find_near_duplicates(training_paths, validation_paths))
    suffix = ", which will inflate the metrics:" if duplicates else "."
    yield f"{len(duplicates)} of {len(validation_paths)} val photos have a near-duplicate in train{suffix}"
    for validation_path, training_path in duplicates:
        yield f"  {validation_path} matches {training_path}"
