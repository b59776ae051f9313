"""Reads the Pascal VOC format: one XML file per photo."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from lxml import etree

from grid_perception.core.errors import UserError
from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.data.formats.files import (
    ALL_SPLIT_NAMES,
    SPLIT_NAMES,
    find_first_match,
    normalise_class_name,
    read_lines,
)
from grid_perception.training.data.formats.shapes import enclose_rotated_box

_IMAGE_SET_PATTERN = "imagesets/main/{}.txt"


def select_image_set(directory: Path, split: str, paths: list[Path]) -> list[Path]:
    """Return those of `paths` that the image set of `split` lists, or all if `directory` has no splits.

    Raises:
        UserError: `directory` has only the image sets of other splits.
    """
    image_set_path = find_first_match(directory, *map(_IMAGE_SET_PATTERN.format, SPLIT_NAMES[split]))
    if image_set_path is None:
        if find_first_match(directory, *map(_IMAGE_SET_PATTERN.format, ALL_SPLIT_NAMES)):
            raise UserError(f"{directory} has no {split} split")
        return paths
    # An entry is a path without a suffix, below JPEGImages or Annotations.
    entries = {PurePosixPath(line).parts for line in read_lines(image_set_path)}
    part_counts = set(map(len, entries))
    return [
        path for path in paths if any(path.with_suffix("").parts[-count:] in entries for count in part_counts)
    ]


def attach_voc_labels(photo: LabelledPhoto, xml_path: Path, warnings: list[str]) -> LabelledPhoto:
    """Return `photo` with the labels of `xml_path`, and append each correction to `warnings`.

    Raises:
        ValueError: The file is not valid VOC XML.
    """
    try:
        root = etree.fromstring(xml_path.read_bytes().lstrip())
    except etree.XMLSyntaxError as error:
        raise ValueError(error.msg) from error
    if etree.QName(root).localname != "annotation":
        raise ValueError(f"expected a VOC <annotation> root element, found <{root.tag}>")
    labels = tuple(map(_parse_object, root.findall("{*}object")))
    if [_find_text(root, "size", tag) for tag in ("width", "height")] != list(map(str, photo.size_wh)):
        warnings.append(f"{xml_path}: size taken from the photo")
    if PureWindowsPath(_find_text(root, "filename")).stem != photo.path.stem:
        warnings.append(f"{xml_path}: filename corrected to {photo.path.name}")
    return replace(photo, labels=labels)


def _parse_object(element: etree._Element) -> Label:
    x1, y1, x2, y2 = (float(_find_text(element, "bndbox", tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
    cvat_attributes = {
        _find_text(attribute, "name"): _find_text(attribute, "value")
        for attribute in element.findall("{*}attributes/{*}attribute")
    }
    xyxy = enclose_rotated_box((x1, y1, x2, y2), float(cvat_attributes.get("rotation") or 0))
    is_difficult = _find_text(element, "difficult").lower() in ("1", "true")
    return Label(normalise_class_name(_find_text(element, "name")), xyxy, is_difficult)


def _find_text(element: etree._Element, *tags: str) -> str:
    """Return the stripped text at the path `tags` in any XML namespace, or "" if it is missing."""
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()
