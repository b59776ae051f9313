"""Reads COCO, VOC, YOLO and LabelMe datasets in the directory layouts of common labelling tools."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import yaml

from grid_perception.core.errors import UserError
from grid_perception.sources import list_inputs
from grid_perception.training.data.dataset import LabelledDataset, LabelledPhoto
from grid_perception.training.data.formats.coco import read_coco
from grid_perception.training.data.formats.files import (
    ALL_SPLIT_NAMES,
    SPLIT_NAMES,
    ClassesAndPhotos,
    find_first_match,
    read_lines,
    read_photo_headers,
)
from grid_perception.training.data.formats.labelme import attach_labelme_labels
from grid_perception.training.data.formats.reviews import attach_reviews
from grid_perception.training.data.formats.sidecars import read_sidecar_files
from grid_perception.training.data.formats.voc import attach_voc_labels, select_image_set
from grid_perception.training.data.formats.yolo import read_darknet_config, read_yolo, read_yolo_config

_SPLIT_FILE_PATTERNS = ("{}.json", "annotations/instances_{}*.json", "{}/*.coco.json")
_EXPORT_FILE_PATTERNS = (
    "annotations/instances_default.json",  # CVAT
    "obj.data",  # CVAT
    "*.coco.json",  # Roboflow
    "result.json",  # Label Studio
    "annotations.json",  # labelme2coco
)
_CLASS_LIST_PATTERNS = ("**/classes.txt", "**/obj.names", "**/_darknet.labels")


def read_dataset(path: Path, split: str = "train") -> LabelledDataset:
    """Read a labelled dataset, and clip its boxes to the photos.

    Args:
        path: A COCO file, a YOLO data file, or a directory in COCO, VOC, YOLO or LabelMe format.
        split: "train" or "val". Ignored if the dataset has no splits.

    Raises:
        UserError: `path` or `split` does not exist, the labels are invalid, or no photo is usable.
    """
    if not path.exists():
        raise UserError(f"no such dataset: {path}")
    source = _locate_split(path, split) if path.is_dir() else path
    warnings: list[str] = []
    try:
        if source.is_dir():
            classes, photos = _read_sidecar_labels(source, split, warnings)
        elif source.suffix.lower() == ".json":
            classes, photos = read_coco(source, warnings)
        elif source.suffix.lower() == ".data":
            classes, photos = read_darknet_config(source, split, warnings)
        else:
            classes, photos = read_yolo_config(source, split, warnings)
        classes, photos = attach_reviews(source, classes, photos)
    except (ValueError, LookupError, TypeError, AttributeError, OSError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the labels in {source}: {type(error).__name__}: {error}") from error
    if not photos:
        raise UserError("\n".join([f"{source} contains no usable {split} photo", *warnings[:5]]))
    photos = [_clip_labels(photo, warnings) for photo in photos]
    return LabelledDataset(_format_dataset_name(path, split), tuple(classes), photos, warnings)


def read_validation_split(path: Path) -> LabelledDataset | None:
    """Return the val split of the dataset at `path`, or None if it is unreadable or equals train."""
    try:
        training = read_dataset(path)
        validation = read_dataset(path.parent if path.suffix == ".json" else path, "val")
    except UserError:
        return None
    return None if validation.photos == training.photos else validation


def read_unlabelled_dataset(directory: Path) -> LabelledDataset:
    """Read the photos in `directory` as a dataset without classes or labels."""
    warnings: list[str] = []
    photos = list(read_photo_headers(list_inputs(directory), warnings))
    return LabelledDataset(directory.resolve().name, (), photos, warnings)


def _format_dataset_name(path: Path, split: str) -> str:
    if path.suffix.lower() in (".yaml", ".yml", ".data"):
        return f"{path.resolve().parent.name}/{split}"
    if path.is_dir():
        return f"{path.resolve().name}/{split}"
    return f"{path.resolve().parent.name}/{path.stem}"


def _locate_split(directory: Path, split: str) -> Path:
    """Return the annotation file of `split`, or else the directory with its photos and label files."""
    split_names = SPLIT_NAMES[split]
    split_patterns = [pattern.format(name) for name in split_names for pattern in _SPLIT_FILE_PATTERNS]
    if match := find_first_match(directory, *split_patterns, "data*.y*ml", *_EXPORT_FILE_PATTERNS):
        return match
    if split_directory := find_first_match(directory, *split_names):
        return find_first_match(split_directory, *_EXPORT_FILE_PATTERNS) or split_directory
    child_names = {child.stem.lower() for child in directory.iterdir() if child.suffix in ("", ".json")}
    if child_names.intersection(ALL_SPLIT_NAMES):
        raise UserError(f"{directory} has no {split} split")
    return directory


def _read_sidecar_labels(directory: Path, split: str, warnings: list[str]) -> ClassesAndPhotos:
    """Read one VOC, LabelMe or YOLO label file per photo."""
    photo_paths = list_inputs(directory)
    photo_stems = {path.stem for path in photo_paths}
    all_paths = sorted(directory.rglob("[!.]*"))
    xml_paths, json_paths = (
        [path for path in all_paths if path.suffix.lower() == suffix] for suffix in (".xml", ".json")
    )
    if any(path.stem in photo_stems for path in xml_paths):
        photo_paths, xml_paths = (
            select_image_set(directory, split, paths) for paths in (photo_paths, xml_paths)
        )
        return read_sidecar_files(photo_paths, xml_paths, attach_voc_labels, warnings)
    # Cameras also write a JSON file beside each photo.
    if any(path.stem in photo_stems and b'"shapes"' in path.read_bytes() for path in json_paths):
        return read_sidecar_files(photo_paths, json_paths, attach_labelme_labels, warnings)
    if class_list_path := find_first_match(directory, *_CLASS_LIST_PATTERNS):
        if (directory / "images").is_dir() and (directory / "labels").is_dir():
            photo_paths = list_inputs(directory / "images")
        return read_yolo(photo_paths, read_lines(class_list_path), warnings)
    if cvat_path := find_first_match(directory, "**/annotations.xml"):
        raise UserError(f"{cvat_path} appears to be in CVAT's native format; export as COCO 1.0 instead")
    if len(json_paths) == 1:
        return read_coco(json_paths[0], warnings)
    raise UserError(
        f"{directory} contains no COCO, VOC, YOLO or LabelMe labels "
        "(a COCO .json, an .xml or .json file per photo, data.yaml or classes.txt)"
    )


def _clip_labels(photo: LabelledPhoto, warnings: list[str]) -> LabelledPhoto:
    labels = []
    for label in photo.labels:
        x1, y1, x2, y2 = (min(max(value, 0), limit) for value, limit in zip(label.xyxy, photo.size_wh * 2))
        if not (x2 > x1 and y2 > y1):
            warnings.append(f"{photo.path}: {label.name} skipped: its box has no area in the photo")
            continue
        if math.dist(label.xyxy, (x1, y1, x2, y2)) > 0.01:
            warnings.append(f"{photo.path}: {label.name} clipped to the photo")
        labels.append(replace(label, xyxy=(x1, y1, x2, y2)))
    return replace(photo, labels=tuple(labels))
