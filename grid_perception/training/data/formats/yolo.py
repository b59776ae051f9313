"""Reads the YOLO format: one text file per photo, with coordinates normalised to the photo size."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from grid_perception.core.arrays import SizeWH
from grid_perception.core.errors import UserError
from grid_perception.sources import list_inputs
from grid_perception.training.data.dataset import Label
from grid_perception.training.data.formats.files import (
    ALL_SPLIT_NAMES,
    SPLIT_NAMES,
    ClassesAndPhotos,
    find_existing_path,
    normalise_class_name,
    read_lines,
    read_photo_headers,
)
from grid_perception.training.data.formats.shapes import enclose_points
from grid_perception.training.data.formats.sidecars import select_one_photo_per_label_file

_MAX_COORDINATE = 1.5  # allows for rounding errors and boxes that extend beyond the photo


def read_yolo_config(path: Path, split: str, warnings: list[str]) -> ClassesAndPhotos:
    """Read `split` of the dataset that the YOLO data file (data.yaml) at `path` describes.

    Raises:
        ValueError: The file has no `names` entry.
        UserError: The split or one of its paths does not exist, or a label file is invalid.
    """
    # BaseLoader keeps class names such as `on`, `off` and `007` as strings.
    config = yaml.load(path.read_bytes(), yaml.BaseLoader)
    if not isinstance(config, dict) or not isinstance(config.get("names"), (list, dict)):
        raise ValueError("the list of class `names` is missing")
    names = config["names"]
    classes = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
    entries = _get_split_entry(path, config, split)
    if isinstance(entries, str):
        entries = [entries]
    photo_paths: list[Path] = []
    for raw_entry in entries:
        entry = PureWindowsPath(raw_entry).as_posix()
        # Roboflow writes "../train/images" for a directory that is next to the data file.
        entry_path = find_existing_path(
            [path.parent / entry.removeprefix("../"), path.parent / config.get("path", "") / entry]
        )
        if entry_path is None:
            raise UserError(f"{path}: {split}: {entry} does not exist")
        if entry_path.is_dir():
            photo_paths += list_inputs(entry_path)
        elif entry_path.suffix.lower() == ".txt":
            photo_paths += _read_photo_list(entry_path)
        else:
            photo_paths.append(entry_path)
    return read_yolo(photo_paths, classes, warnings, has_keypoints="kpt_shape" in config)


def read_darknet_config(path: Path, split: str, warnings: list[str]) -> ClassesAndPhotos:
    """Read `split` of the dataset that the Darknet data file (obj.data of CVAT's YOLO 1.1) describes.

    Raises:
        ValueError: The file has no `names` entry.
        UserError: The split does not exist, or a label file is invalid.
    """
    config = {
        key.strip(): value.strip() for key, _, value in (row.partition("=") for row in read_lines(path))
    }
    if "names" not in config:
        raise ValueError("the path of the class `names` is missing")
    # CVAT exports a task that belongs to no subset as `train`.
    has_splits = [key for key in config if key.lower() in ALL_SPLIT_NAMES] != ["train"]
    entry = _get_split_entry(path, config, split) if has_splits else config["train"]
    classes = read_lines(_resolve_listed_path(path.parent, config["names"]))
    return read_yolo(_read_photo_list(_resolve_listed_path(path.parent, entry)), classes, warnings)


def read_yolo(
    photo_paths: list[Path], classes: list[str], warnings: list[str], has_keypoints: bool = False
) -> ClassesAndPhotos:
    """Read the label file of each photo. A missing file means no objects, and is reported in `warnings`.

    With `has_keypoints`, the values after each box are ignored.

    Raises:
        UserError: A label file contains an invalid row.
    """
    classes = [normalise_class_name(name) for name in classes]
    pairs = [(path, label_path) for path in photo_paths if (label_path := _find_label_file(path))]
    label_paths_by_photo = select_one_photo_per_label_file(pairs)
    labelled_stems = {path.stem for path in label_paths_by_photo}
    labelled_directories = {path.parent for path in label_paths_by_photo}
    duplicate_paths = {path for path, _ in pairs} - set(label_paths_by_photo)
    photos = []
    for photo in read_photo_headers(photo_paths, warnings):
        is_derived = photo.path.stem in labelled_stems and photo.path.parent not in labelled_directories
        if is_derived or photo.path in duplicate_paths:
            warnings.append(f"{photo.path}: skipped: the label file of that name belongs to another photo")
            continue
        label_path = label_paths_by_photo.get(photo.path)
        if label_path is None:
            warnings.append(f"{photo.path}: no label file; treated as background")
        try:
            rows = read_lines(label_path) if label_path else []
            labels = tuple(_parse_row(row, classes, photo.size_wh, has_keypoints) for row in rows)
        except ValueError as error:
            raise UserError(f"{label_path}: {error}") from error
        photos.append(replace(photo, labels=labels))
    return classes, photos


def _get_split_entry(path: Path, config: dict[str, Any], split: str) -> Any:
    """Return the value of `split` in the data file `path`. CVAT's keys are subset names, such as `Train`."""
    for key, value in config.items():
        if key.lower() in SPLIT_NAMES[split] and value:
            return value
    raise UserError(f"{path} has no {split} split")


def _read_photo_list(path: Path) -> list[Path]:
    return [_resolve_listed_path(path.parent, line) for line in read_lines(path)]


def _resolve_listed_path(directory: Path, entry: str) -> Path:
    """Return `directory / entry`, without any leading directories that the export lacks, such as data/."""
    parts = Path(PureWindowsPath(entry).as_posix()).parts
    candidates = (directory.joinpath(*parts[index:]) for index in range(len(parts)))
    return find_existing_path(candidates) or directory / entry


def _find_label_file(photo_path: Path) -> Path | None:
    sidecar_path = photo_path.absolute().with_suffix(".txt")
    labels_directory_path = Path("/labels/".join(sidecar_path.as_posix().rsplit("/images/", 1)))
    candidates = [labels_directory_path, sidecar_path]
    return find_existing_path(candidates + [path.with_suffix(".TXT") for path in candidates])


def _parse_row(row: str, classes: list[str], size_wh: SizeWH, has_keypoints: bool) -> Label:
    class_id, *coordinates = map(float, row.split())
    if has_keypoints:
        coordinates = coordinates[:4]
    elif len(coordinates) % 2 and coordinates[-1].is_integer():
        coordinates.pop()  # CVAT's track id
    if class_id not in range(len(classes)):
        raise ValueError(f"class {class_id:g} is out of range for {len(classes)} class names")
    if len(coordinates) == 4:
        x, y, box_width, box_height = coordinates
        xs, ys = [x - box_width / 2, x + box_width / 2], [y - box_height / 2, y + box_height / 2]
    elif len(coordinates) >= 6 and len(coordinates) % 2 == 0:
        xs, ys = coordinates[::2], coordinates[1::2]
    else:
        raise ValueError(f"{row!r} is neither a box nor a polygon")
    if max(coordinates) > _MAX_COORDINATE:
        raise ValueError(f"{row!r} is in pixels; YOLO labels are fractions of the photo's size")
    width, height = size_wh
    xyxy = enclose_points((x * width, y * height) for x, y in zip(xs, ys))
    return Label(classes[int(class_id)], xyxy)
