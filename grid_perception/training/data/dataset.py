"""Defines the format-independent representation of labelled photos."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, SizeWH

Box = tuple[float, float, float, float]

_MAX_HOLDOUT_BLOCK_SIZE = 8


@dataclass(frozen=True)
class Label:
    """Holds the class name and pixel box of one annotated object."""

    name: str
    xyxy: Box
    ignore: bool = False  # a crowd or an ambiguous object, excluded from training and evaluation
    is_detection: bool = field(default=False, repr=False)  # an operator confirmed it without a change


@dataclass(frozen=True)
class PhotoReview:
    """Holds an operator's review of an evidence image, apart from its labels."""

    hard_negatives: tuple[Label, ...]  # rejected findings, whose boxes show no fault
    is_complete: bool  # if false, only the boxes of faults and hard negatives are known


@dataclass(frozen=True)
class LabelledPhoto:
    """Holds the path, size and labels of one photo."""

    path: Path
    size_wh: SizeWH
    labels: tuple[Label, ...] = ()
    # The repr names a run's checkpoint, so it omits this field and `is_detection`, which most photos lack.
    review: PhotoReview | None = field(default=None, repr=False)

    def rescale_labels(self, size_wh: SizeWH) -> LabelledPhoto:
        """Return a copy with size and labels scaled to `size_wh`. The caller resizes the pixels."""

        def rescale(labels: tuple[Label, ...]) -> tuple[Label, ...]:
            xyxy = boxes.rescale_boxes(stack_label_boxes(list(labels)), self.size_wh, size_wh).tolist()
            return tuple(replace(label, xyxy=tuple(box)) for label, box in zip(labels, xyxy))

        review = self.review and replace(self.review, hard_negatives=rescale(self.review.hard_negatives))
        return LabelledPhoto(self.path, size_wh, rescale(self.labels), review)

    def select_hard_negatives(self, classes: list[str] | None = None) -> list[Label]:
        """Return the rejected findings of `classes`, or of every class if it is None."""
        hard_negatives = self.review.hard_negatives if self.review else ()
        return [label for label in hard_negatives if classes is None or label.name in classes]

    def select_trainable_labels(self, classes: list[str]) -> list[Label]:
        """Return the labels of `classes` that do not have the `ignore` flag."""
        return [label for label in self.labels if label.name in classes and not label.ignore]


@dataclass(frozen=True)
class LabelledDataset:
    """Holds photos in which `classes` are labelled exhaustively. Other classes may appear unlabelled."""

    name: str
    classes: tuple[str, ...]
    photos: list[LabelledPhoto]
    warnings: list[str] = field(default_factory=list)  # one per label or file that was corrected or skipped
    weight: float = 1.0  # scales the dataset's sampling probability
    zoom: float = 1.0  # scales the dataset's photos in training; under 1 for close-ups
    sky_backgrounds: tuple[Path, ...] = ()  # photos that replace white sky in some training crops

    @property
    def has_reviews(self) -> bool:
        """Return whether the dataset is an export of reviewed alarms."""
        return any(photo.review for photo in self.photos)

    def add_absent_classes(self, classes: tuple[str, ...]) -> LabelledDataset:
        """Return a copy in which `classes` count as labelled, because no unlabelled instance exists."""
        return replace(self, classes=tuple(dict.fromkeys(self.classes + classes)))

    def split_holdout(self, block_interval: int = 12) -> tuple[LabelledDataset, LabelledDataset]:
        """Split the photos into a training part and a holdout part for threshold selection.

        Consecutive photos often show the same scene, so they are held out in blocks.

        Args:
            block_interval: One block in this many is held out.

        Returns:
            (training, holdout). Both are the whole dataset if it has fewer than `block_interval` photos.
            The holdout of reviewed alarms labels no class: it lacks the images without an alarm, so
            it would bias the thresholds.
        """
        if self.has_reviews:
            return self, replace(self, classes=(), photos=self.photos[:1])
        block_size = min(_MAX_HOLDOUT_BLOCK_SIZE, len(self.photos) // block_interval)
        if block_size == 0:
            return self, self
        training_photos, holdout_photos = [], []
        for index, photo in enumerate(self.photos):
            if index // block_size % block_interval == block_interval // 2:
                holdout_photos.append(photo)
            else:
                training_photos.append(photo)
        return replace(self, photos=training_photos), replace(self, photos=holdout_photos)


def stack_label_boxes(labels: list[Label]) -> Floats:
    """Return the boxes of `labels` as an (N, 4) xyxy array."""
    return np.array([label.xyxy for label in labels], np.float32).reshape(-1, 4)


def count_hard_negatives(datasets: list[LabelledDataset]) -> Counter[str]:
    """Count the rejected findings in `datasets` by class name."""
    photos = (photo for dataset in datasets for photo in dataset.photos)
    return Counter(label.name for photo in photos for label in photo.select_hard_negatives())


def count_labels(datasets: list[LabelledDataset]) -> Counter[str]:
    """Count the labels in `datasets` by class name, excluding those with the `ignore` flag."""
    photos = (photo for dataset in datasets for photo in dataset.photos)
    return Counter(label.name for photo in photos for label in photo.labels if not label.ignore)
