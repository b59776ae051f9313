"""Reads the review file that `dataset export` writes beside the labels of reviewed alarms."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from grid_perception.core.taxonomy import is_fault_class
from grid_perception.datasets.review_file import REVIEW_FILE_NAME, ImageReview, ReviewFile
from grid_perception.training.data.dataset import Label, LabelledPhoto, PhotoReview
from grid_perception.training.data.formats.files import ClassesAndPhotos

_MAX_ROUNDING_ERROR_PX = 0.5


def attach_reviews(source: Path, classes: list[str], photos: list[LabelledPhoto]) -> ClassesAndPhotos:
    """Return `classes` and `photos`, with the reviews of the dataset whose labels are in `source`, if any.

    Operators review faults only, so the other classes do not count as labelled exhaustively.

    Raises:
        ValueError: The review file is invalid.
    """
    directory = source if source.is_dir() else source.absolute().parent
    path = (directory.parent if directory.name == "annotations" else directory) / REVIEW_FILE_NAME
    if not path.is_file():
        return classes, photos
    reviews = ReviewFile.model_validate_json(path.read_bytes()).images
    photos = [_attach_review(photo, reviews.get(photo.path.stem)) for photo in photos]
    if not any(photo.review for photo in photos):
        return classes, photos
    rejected_classes = [label.name for photo in photos for label in photo.select_hard_negatives()]
    return list(filter(is_fault_class, dict.fromkeys(classes + rejected_classes))), photos


def _attach_review(photo: LabelledPhoto, review: ImageReview | None) -> LabelledPhoto:
    if review is None:
        return photo
    labels = []
    for label in photo.labels:
        errors_px = [
            math.dist(each.box, label.xyxy) for each in review.confirmed if each.class_name == label.name
        ]
        labels.append(replace(label, is_detection=min(errors_px, default=math.inf) < _MAX_ROUNDING_ERROR_PX))
    hard_negatives = tuple(Label(finding.class_name, finding.box) for finding in review.hard_negatives)
    return replace(photo, labels=tuple(labels), review=PhotoReview(hard_negatives, review.is_complete))
