"""Reads the COCO format: one JSON file per split."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from grid_perception.training.data.dataset import Label
from grid_perception.training.data.formats.files import (
    ClassesAndPhotos,
    find_existing_path,
    normalise_class_name,
    read_json,
    read_photo_headers,
)
from grid_perception.training.data.formats.shapes import enclose_rotated_box


def read_coco(path: Path, warnings: list[str]) -> ClassesAndPhotos:
    """Read the COCO file at `path`, and append a message to `warnings` for each unreadable photo.

    Raises:
        ValueError: The file is not in COCO format, an image id is duplicated, or an annotation is invalid.
    """
    document = read_json(path)
    if not isinstance(document, dict) or not {"images", "categories", "annotations"} <= set(document):
        raise ValueError(
            "expected COCO's images, categories and annotations. From Label Studio, export as COCO; "
            "for LabelMe, give the directory"
        )
    # Ids are compared as strings, because converters mix numeric and string ids.
    class_names_by_id = {
        str(category["id"]): normalise_class_name(category.get("name")) for category in document["categories"]
    }
    labels_by_image_id: dict[str, list[Label]] = {str(image["id"]): [] for image in document["images"]}
    if len(labels_by_image_id) < len(document["images"]):
        raise ValueError("two images have the same id")
    for number, annotation in enumerate(document["annotations"], start=1):
        try:
            label = _parse_annotation(annotation, class_names_by_id)
            labels_by_image_id[str(annotation["image_id"])].append(label)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"annotation {number} needs a listed image_id and category_id, and a bbox"
            ) from error

    photos = []
    photo_paths = _locate_photos(path, [image["file_name"] for image in document["images"]])
    for image, photo_path in zip(document["images"], photo_paths):
        for photo in read_photo_headers([photo_path], warnings):
            photos.append(replace(photo, labels=tuple(labels_by_image_id[str(image["id"])])))
    return _list_classes(document, class_names_by_id), photos


def _locate_photos(path: Path, file_names: list[str]) -> Iterator[Path]:
    """Yield the path of each of the `file_names` of the COCO file at `path`, whether or not it exists."""
    root, subset = path.parent.parent, path.stem.partition("_")[2] or path.stem
    directories = [path.parent, path.parent / "images", root / "images"]
    for name in (subset, subset.rpartition("_")[2]):
        directories += [root / name, root / "images" / name]
    # Label Studio writes a path or a URL of its own storage, but exports the photo to images/.
    base_names = [PureWindowsPath(unquote(file_name).rpartition("?d=")[2]).name for file_name in file_names]
    base_name_counts = Counter(base_names)
    for file_name, base_name in zip(file_names, base_names):
        candidates = [directory / PureWindowsPath(file_name).as_posix() for directory in directories]
        if base_name_counts[base_name] == 1:
            candidates += [path.parent / "images" / name for name in (base_name, candidates[0].name)]
        yield find_existing_path(candidates) or candidates[0]


def _list_classes(document: dict[str, Any], class_names_by_id: dict[str, str]) -> list[str]:
    """Return the class names, without the unused parent category that Roboflow lists first."""
    used_ids = {str(annotation["category_id"]) for annotation in document["annotations"]}
    parent_ids = {
        str(parent["id"])
        for parent in document["categories"]
        if parent.get("supercategory") == "none"
        and any(category.get("supercategory") == parent["name"] for category in document["categories"])
    }
    names = (name for key, name in class_names_by_id.items() if key in used_ids or key not in parent_ids)
    return list(dict.fromkeys(names))


def _parse_annotation(annotation: dict[str, Any], class_names_by_id: dict[str, str]) -> Label:
    x, y, width, height = map(float, annotation["bbox"])
    rotation_deg = float(dict(annotation.get("attributes") or {}).get("rotation") or 0)
    xyxy = enclose_rotated_box((x, y, x + width, y + height), rotation_deg)
    is_crowd = bool(int(annotation.get("iscrowd") or 0))
    return Label(class_names_by_id[str(annotation["category_id"])], xyxy, is_crowd)
