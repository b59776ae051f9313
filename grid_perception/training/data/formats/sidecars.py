"""Pairs photos with label files, for the formats that have one label file per photo."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from grid_perception.training.data.dataset import LabelledPhoto
from grid_perception.training.data.formats.files import ClassesAndPhotos, read_photo_headers

LabelReader = Callable[[LabelledPhoto, Path, list[str]], LabelledPhoto]
_PHOTO_DIRECTORY_NAMES = {"images", "jpegimages"}


def read_sidecar_files(
    photo_paths: list[Path], label_paths: list[Path], attach_labels: LabelReader, warnings: list[str]
) -> ClassesAndPhotos:
    """Read each label file with its photo, and append a message to `warnings` for each skipped file.

    Files are paired by stem, because the file name inside a label file is often wrong.

    Args:
        photo_paths: The images of the export, which may include masks and previews.
        label_paths: The label files.
        attach_labels: Returns the photo with the labels of a file, or raises ValueError.
        warnings: Receives the messages.
    """
    label_paths_by_stem = defaultdict(list)
    for label_path in label_paths:
        label_paths_by_stem[label_path.stem].append(label_path)
    pairs = [
        (path, max(label_paths_by_stem[path.stem], key=lambda other: _compute_path_similarity(path, other)))
        for path in photo_paths
        if path.stem in label_paths_by_stem
    ]
    label_paths_by_photo = select_one_photo_per_label_file(pairs)
    photos = []
    for photo in read_photo_headers(photo_paths, warnings):
        if photo.path not in label_paths_by_photo:
            warnings.append(f"{photo.path}: skipped: it has no label file of its own")
            continue
        try:
            photos.append(attach_labels(photo, label_paths_by_photo[photo.path], warnings))
        except ValueError as error:
            warnings.append(f"{label_paths_by_photo[photo.path]}: skipped: {error}")
    for label_path in sorted(set(label_paths) - set(label_paths_by_photo.values())):
        warnings.append(f"{label_path}: skipped: no photo has its name")
    return sorted({label.name for photo in photos for label in photo.labels}), photos


def select_one_photo_per_label_file(pairs: Iterable[tuple[Path, Path]]) -> dict[Path, Path]:
    """Return the label file by photo, from (image, label file) `pairs` that may repeat a label file.

    Exports give masks and previews the stem of their photo. The photo is the image nearest to the label
    file, then the one in an image directory, then the one that the label file names.
    """
    candidates_by_label_path = defaultdict(list)
    for photo_path, label_path in pairs:
        candidates_by_label_path[label_path].append(photo_path)
    return {
        _select_photo(label_path, candidates): label_path
        for label_path, candidates in candidates_by_label_path.items()
    }


def _select_photo(label_path: Path, candidates: list[Path]) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    content = label_path.read_bytes()
    return max(
        candidates,
        key=lambda path: (
            _compute_path_similarity(path, label_path),
            sum(part.lower() in _PHOTO_DIRECTORY_NAMES for part in path.parts),
            os.fsencode(path.name) in content,
        ),
    )


def _compute_path_similarity(first: Path, second: Path) -> tuple[int, int]:
    """Return a sort key that is higher for more similar directories, since cameras reuse file names."""
    first, second = first.absolute().parent, second.absolute().parent
    return len(set(first.parts) & set(second.parts)), len(os.path.commonpath([first, second]))
