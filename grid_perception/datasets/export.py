"""Exports journals or `detect` outputs as one dataset directory."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence

from grid_perception.core.errors import UserError
from grid_perception.datasets.detection_samples import generate_detection_samples
from grid_perception.datasets.formats import FORMATS, DatasetFormat, mask_unreviewed_regions, write_file
from grid_perception.datasets.journal_samples import generate_journal_samples
from grid_perception.datasets.review_file import REVIEW_FILE_NAME, Finding, ImageReview, ReviewFile
from grid_perception.datasets.samples import Annotation, Sample
from grid_perception.journal.files import JOURNAL_NAME


class ExportCounts(NamedTuple):
    """The size of an exported dataset."""

    image_count: int
    label_count: int
    hard_negative_count: int


def export_dataset(inputs: Sequence[Path], format_name: str, output_directory: Path) -> ExportCounts:
    """Write a dataset that only its owner can read. A failure leaves no partial dataset.

    Args:
        inputs: Journals or their directories; or else files with the output of `detect`.
        format_name: A key of `FORMATS`.
        output_directory: A directory that is missing or empty.

    Raises:
        UserError: If an argument is invalid, there is nothing to export, or a file cannot be written.
    """
    if format_name not in FORMATS:
        raise UserError(f"unknown format {format_name!r}; choose from {', '.join(FORMATS)}")
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path}: no such file or directory")
    is_journal = [path.is_dir() or path.name == JOURNAL_NAME for path in inputs]
    if any(is_journal) and not all(is_journal):
        raise UserError("export journals and the output of `detect` separately: only the first is reviewed")
    generate_samples = generate_journal_samples if all(is_journal) else generate_detection_samples
    try:
        if output_directory.exists() and any(output_directory.iterdir()):
            raise UserError(f"{output_directory} is not empty; choose another --output")
        output_directory = output_directory.resolve()
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=output_directory.parent) as temporary_name:
            staged_directory = Path(temporary_name, "dataset")
            staged_directory.mkdir(0o700)
            samples = _write_dataset(generate_samples(inputs), FORMATS[format_name], staged_directory)
            if not samples:
                cause = (
                    "no stored image has a confirmed or rejected finding" if all(is_journal) else "no line"
                )
                raise UserError(f"nothing to export from {', '.join(map(str, inputs))}: {cause}")
            staged_directory.replace(output_directory)
    except OSError as error:
        raise UserError(f"cannot export to {output_directory}: {error.strerror}") from error
    return ExportCounts(
        len(samples),
        sum(len(sample.labels) for sample in samples),
        sum(len(sample.coverage.hard_negatives) for sample in samples if sample.coverage),
    )


def _write_dataset(samples: Iterable[Sample], dataset_format: DatasetFormat, directory: Path) -> list[Sample]:
    """Write the images, the labels and the review file, and return the samples without their content."""
    written_samples = []
    class_names: set[str] = set()
    reviews = {}
    for sample in samples:
        content = sample.content if dataset_format.has_ignore_regions else mask_unreviewed_regions(sample)
        write_file(directory / dataset_format.image_directory / (sample.name + sample.suffix), content)
        written_samples.append(replace(sample, content=b""))
        class_names.update(label.class_name for label in sample.labels)
        if sample.coverage:
            class_names.update(finding.class_name for finding in sample.coverage.hard_negatives)
            reviews[sample.name] = ImageReview(
                confirmed=_list_findings(label for label in sample.labels if label.score is not None),
                hard_negatives=_list_findings(sample.coverage.hard_negatives),
                is_complete=sample.coverage.is_complete,
            )
    dataset_format.write_labels(directory, written_samples, sorted(class_names))
    if reviews:
        write_file(directory / REVIEW_FILE_NAME, ReviewFile(images=reviews).model_dump_json())
    return written_samples


def _list_findings(annotations: Iterable[Annotation]) -> list[Finding]:
    return [Finding(class_name=annotation.class_name, box=annotation.box) for annotation in annotations]
