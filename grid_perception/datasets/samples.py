"""The format-independent description of one exported image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from grid_perception.core.arrays import SizeWH
from grid_perception.site.model import Box


class Annotation(NamedTuple):
    """A box in the pixels of the exported image."""

    class_name: str
    box: Box
    score: float | None = None  # of a detection whose box and class no operator has changed


class ReviewCoverage(NamedTuple):
    """States how much of an image an operator has reviewed, apart from its labels."""

    hard_negatives: tuple[Annotation, ...]  # the rejected findings
    unreviewed: tuple[Annotation, ...]  # the findings that are neither a label nor a hard negative
    is_complete: bool  # whether the rest of the image shows no fault


@dataclass(frozen=True)
class Sample:
    """An image file and its labels."""

    name: str  # the file's relative POSIX path, without the suffix
    suffix: str
    content: bytes
    size_wh: SizeWH
    labels: tuple[Annotation, ...]
    coverage: ReviewCoverage | None = None  # None for pre-labels
