"""Resolves the options of a training run, and locates its configuration and checkpoints in the cache."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from grid_perception.core.cache import get_cache_directory
from grid_perception.core.errors import UserError
from grid_perception.core.taxonomy import BUILT_IN_CLASSES, CLASSES_BY_TASK
from grid_perception.inference.bundle import Bundle
from grid_perception.inspectors import check_task
from grid_perception.training.data.dataset import LabelledDataset, count_hard_negatives, count_labels
from grid_perception.training.data.formats import read_dataset, read_unlabelled_dataset
from grid_perception.training.tasks.detector import TrainingPlan
from grid_perception.training.tasks.fine_tuning import BaseBundle, open_base_bundle
from grid_perception.training.tasks.recipes import LINE_RECIPE, get_recipe

_CONFIG_FILE_NAME = "request.json"


class TrainingConfig(BaseModel):
    """Holds the options of `train`. It is stored as JSON, so that `export` can rebuild the plan."""

    task: str | None = None
    recipe: str = "default"
    classes: list[str] = []
    data: list[Path]
    negatives: list[Path] = []  # datasets or photo directories without unlabelled instances of any class
    absent: dict[Path, list[str]] = {}  # per dataset in `data`: the classes that do not occur in it
    weights: dict[Path, float] = {}  # per dataset: the multiplier of its sampling probability
    zooms: dict[Path, float] = {}  # per dataset: the multiplier of its scale
    sky_backgrounds: dict[Path, Path] = {}  # per dataset: the dataset whose photos replace its white sky
    # The task whose shipped bundle is fine-tuned, or a bundle directory.
    base_model: str | None = Field(
        default=None, validation_alias=AliasChoices("base_model", "origin"), serialization_alias="origin"
    )
    baseline: bool = False
    muon: bool = False
    scaling: dict[str, Any] = {}  # the keyword arguments of Recipe.apply_scaling

    def create_plan(self) -> TrainingPlan:
        """Read the datasets, and resolve the task, classes and recipe.

        Raises:
            UserError: A dataset is unreadable, the options conflict, or a requested class has no label.
        """
        self._check_dataset_references()
        datasets = [
            read_dataset(path).add_absent_classes(tuple(self.absent.get(path, ()))) for path in self.data
        ]
        if self.base_model:
            plan, label_counts = self._create_fine_tuning_plan(open_base_bundle(self.base_model), datasets)
        else:
            label_counts = count_labels(datasets)
            plan = self._create_recipe_plan(label_counts)
        self._check_label_counts(plan.classes, label_counts)
        datasets += [_read_negatives(path).add_absent_classes(tuple(plan.classes)) for path in self.negatives]
        weighted_datasets = [
            self._apply_dataset_options(dataset, path)
            for path, dataset in zip(self.data + self.negatives, datasets)
        ]
        return replace(plan, recipe=plan.recipe.apply_scaling(**self.scaling), datasets=weighted_datasets)

    def _apply_dataset_options(self, dataset: LabelledDataset, path: Path) -> LabelledDataset:
        dataset = replace(dataset, weight=self.weights.get(path, 1.0), zoom=self.zooms.get(path, 1.0))
        if path not in self.sky_backgrounds:
            return dataset
        backgrounds = _read_negatives(self.sky_backgrounds[path]).photos
        return replace(dataset, sky_backgrounds=tuple(photo.path for photo in backgrounds))

    def _check_dataset_references(self) -> None:
        for path in self.absent:
            if path not in self.data:
                raise UserError(f"--absent names {path}, which is not among the --data sets")
        options: dict[str, dict[Path, Any]] = {
            "--weight": self.weights,
            "--zoom": self.zooms,
            "--replace-sky": self.sky_backgrounds,
        }
        for option, values_by_path in options.items():
            for path in values_by_path:
                if path not in self.data + self.negatives:
                    raise UserError(
                        f"{option} names {path}, which is not among the --data or --negatives sets"
                    )

    def _check_label_counts(self, trained_classes: list[str], label_counts: Counter[str]) -> None:
        if not trained_classes:
            labelled_classes = ", ".join(label_counts) or "no labels"
            raise UserError(f"the data labels no class to train; it has {labelled_classes}")
        absent_classes = [name for names in self.absent.values() for name in names]
        for name in trained_classes + absent_classes:
            if not label_counts[name]:
                raise UserError(f"the data labels no {name}; it has {', '.join(sorted(label_counts))}")

    def _create_recipe_plan(self, label_counts: Counter[str]) -> TrainingPlan:
        task = self.task or _infer_task(label_counts)
        check_task(task)
        other_task_classes = BUILT_IN_CLASSES.difference(CLASSES_BY_TASK[task])
        classes = self.classes or sorted(set(label_counts) - other_task_classes)
        recipe = get_recipe(task, self.recipe, self.baseline)
        return TrainingPlan(task, recipe.use_muon_schedule() if self.muon else recipe, classes, [])

    def _create_fine_tuning_plan(
        self, bundle: Bundle, datasets: list[LabelledDataset]
    ) -> tuple[TrainingPlan, Counter[str]]:
        """Return the plan without its datasets, and the number of examples of each class."""
        task, base_classes = bundle.manifest.task, bundle.manifest.classes
        if self.task not in (None, task):
            raise UserError(f"the bundle in {bundle.directory} is for {task}, not {self.task}")
        if self.recipe not in ("default", LINE_RECIPE.name) or self.baseline or self.scaling.get("width"):
            raise UserError(
                "--from keeps the bundle's network, so it takes no --recipe, --baseline or --width, "
                f"except --recipe {LINE_RECIPE.name}"
            )
        label_counts = _count_fine_tuning_examples(bundle, datasets)
        classes = self.classes or sorted({*base_classes, *label_counts})
        has_reviews = any(dataset.has_reviews for dataset in datasets)
        base_bundle = BaseBundle.from_examples(bundle, classes, set(label_counts), has_reviews)
        trained_classes = [name for name in classes if name not in base_bundle.inherited_classes]
        is_line_recipe = self.recipe == LINE_RECIPE.name
        recipe = LINE_RECIPE if is_line_recipe else base_bundle.create_recipe(trained_classes)
        return TrainingPlan(task, recipe, trained_classes, [], base_bundle), label_counts


def save_config(config: TrainingConfig, output_directory: Path) -> None:
    """Store `config` in the cache directory of the run that writes to `output_directory`."""
    run_directory = _get_run_directory(output_directory)
    run_directory.mkdir(parents=True, exist_ok=True)
    (run_directory / _CONFIG_FILE_NAME).write_text(config.model_dump_json(by_alias=True), encoding="utf-8")


def load_config(output_directory: Path) -> TrainingConfig:
    """Load the configuration of the latest run that wrote to `output_directory`.

    Raises:
        UserError: The cache contains no such run.
    """
    config_path = _get_run_directory(output_directory) / _CONFIG_FILE_NAME
    try:
        return TrainingConfig.model_validate_json(config_path.read_bytes())
    except OSError as error:
        raise UserError(f"no training run on this machine had --output {output_directory}") from error


def get_checkpoint_path(plan: TrainingPlan, output_directory: Path) -> Path:
    """Return the run's checkpoint path. It depends on recipe and labels, so a change starts a new run."""
    labels = [
        (dataset.classes, dataset.photos, dataset.weight, dataset.zoom, dataset.sky_backgrounds)
        for dataset in plan.datasets
    ]
    base_hash = plan.base_bundle.bundle.model_hash if plan.base_bundle else None
    reviews = [photo.review for dataset in plan.datasets for photo in dataset.photos if photo.review]
    digest = compute_digest((plan.recipe, plan.classes, labels, base_hash, *reviews))
    return _get_run_directory(output_directory) / f"{digest}.pt"


def compute_digest(value: object) -> str:
    """Return the first 12 hex digits of the SHA-256 of `repr(value)`, for use as a cache key."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _count_fine_tuning_examples(bundle: Bundle, datasets: list[LabelledDataset]) -> Counter[str]:
    """Count the labels and hard negatives by class, except the reviews of other tasks' findings."""
    manifest = bundle.manifest
    other_task_classes = BUILT_IN_CLASSES.difference(CLASSES_BY_TASK[manifest.task], manifest.classes)
    reviewed = [dataset for dataset in datasets if dataset.has_reviews]
    counts = count_labels([dataset for dataset in datasets if not dataset.has_reviews])
    counts.update(
        {name: count for name, count in count_labels(reviewed).items() if name not in other_task_classes}
    )
    counts.update(
        {name: count for name, count in count_hard_negatives(reviewed).items() if name in manifest.classes}
    )
    return counts


def _infer_task(label_counts: Counter[str]) -> str:
    """Return the task with the most labels; a tie is resolved alphabetically."""
    return max(
        sorted(CLASSES_BY_TASK), key=lambda task: sum(label_counts[name] for name in CLASSES_BY_TASK[task])
    )


def _read_negatives(path: Path) -> LabelledDataset:
    """Read a directory of photos, or only the train split of a labelled dataset, to avoid val leakage."""
    has_annotation_file = path.is_file() or any(path.glob("*.json")) or any(path.glob("data*.y*ml"))
    if has_annotation_file or (path / "train").is_dir():
        return read_dataset(path)
    return read_unlabelled_dataset(path)


def _get_run_directory(output_directory: Path) -> Path:
    resolved_directory = output_directory.resolve()
    return get_cache_directory("runs") / f"{resolved_directory.name}-{compute_digest(resolved_directory)}"
