"""Reads LabelMe's format: one JSON file of shapes per photo."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.data.formats.files import normalise_class_name, read_json
from grid_perception.training.data.formats.shapes import Point, enclose_points

_SHAPE_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SEGMENT_SHAPE_TYPES = ("polygon", "mask")
_RESERVED_LABELS = ("__ignore__", "_background_")


def attach_labelme_labels(photo: LabelledPhoto, json_path: Path, warnings: list[str]) -> LabelledPhoto:
    """Return `photo` with the enclosing box of each object in the LabelMe file at `json_path`.

    Raises:
        ValueError: The file is not in LabelMe's format.
    """
    document = read_json(json_path)
    # The parts of an occluded object are segments with the same label and group_id.
    points_by_object: dict[tuple[str, str], list[Point]] = {}
    try:
        for index, shape in enumerate(document["shapes"]):
            name, shape_type = normalise_class_name(shape["label"]), shape.get("shape_type") or "polygon"
            if shape_type in _SHAPE_TYPES_WITHOUT_AREA:
                warnings.append(f"{json_path}: {name} skipped: a {shape_type} has no area")
            elif name not in _RESERVED_LABELS:
                is_grouped = shape_type in _SEGMENT_SHAPE_TYPES and shape.get("group_id") is not None
                object_id = f"group {shape['group_id']}" if is_grouped else f"shape {index}"
                points_by_object.setdefault((name, object_id), []).extend(_list_extreme_points(shape))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("expected LabelMe's list of shapes, each with a label and points") from error
    labelled_size_wh = tuple(int(document.get(key) or 0) for key in ("imageWidth", "imageHeight"))
    if all(labelled_size_wh) and labelled_size_wh != photo.size_wh:
        raise ValueError(f"it labels an image of size {labelled_size_wh}, but the photo is {photo.size_wh}")
    labels = (Label(name, enclose_points(points)) for (name, _), points in points_by_object.items())
    return replace(photo, labels=tuple(labels))


def _list_extreme_points(shape: dict[str, Any]) -> list[Point]:
    """Return points whose enclosing box is that of `shape`."""
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if shape.get("shape_type") != "circle":
        return points
    (x, y), point_on_circle = points
    radius = math.dist((x, y), point_on_circle)
    return [(x - radius, y - radius), (x + radius, y + radius)]
