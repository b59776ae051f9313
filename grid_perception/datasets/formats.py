"""Writes label files in the layouts that `train` and CVAT's COCO, Ultralytics YOLO and VOC importers read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence
from xml.etree import ElementTree

import numpy as np
import yaml

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats
from grid_perception.core.taxonomy import is_fault_class
from grid_perception.datasets.regions import compute_complement, stack_boxes
from grid_perception.datasets.samples import Annotation, Sample
from grid_perception.sources.photos import decode_photo, encode_jpeg

_CONTEXT_MARGIN_FRACTION = 1.0  # of a reviewed box's size, which masking leaves visible on each side
_MASK_GREY = 114  # YOLO's padding value
_JPEG_QUALITY = 95


class DatasetFormat(NamedTuple):
    """Describes a label format. `write_labels` takes the directory, the samples and the class names."""

    image_directory: str
    write_labels: Callable[[Path, Sequence[Sample], list[str]], None]
    has_ignore_regions: bool


def mask_unreviewed_regions(sample: Sample) -> bytes:
    """Return the sample's image with the unreviewed findings, and all that is far from a review, in grey."""
    coverage = sample.coverage
    if coverage is None or (coverage.is_complete and not coverage.unreviewed):
        return sample.content
    reviewed_xyxy = stack_boxes([*sample.labels, *coverage.hard_negatives])
    is_visible = np.full(sample.size_wh[::-1], coverage.is_complete)
    for xyxy, value in (
        (boxes.expand_boxes(reviewed_xyxy, _CONTEXT_MARGIN_FRACTION), True),
        (stack_boxes(coverage.unreviewed), False),
        (reviewed_xyxy, True),
    ):
        for x1, y1, x2, y2 in boxes.clip_boxes(xyxy, sample.size_wh).round().astype(int).tolist():
            is_visible[y1:y2, x1:x2] = value
    pixels = decode_photo(sample.content)
    pixels[~is_visible] = _MASK_GREY
    return encode_jpeg(pixels, _JPEG_QUALITY)


def _generate_objects(sample: Sample, class_names: list[str]) -> Iterator[tuple[Annotation, bool]]:
    """Yield each label with False, and each ignore region with True. Metrics need one region per class."""
    yield from ((label, False) for label in sample.labels)
    if sample.coverage is None:
        return
    fault_xyxy = _compute_unreviewed_regions(sample)
    image_xyxy = compute_complement(stack_boxes([]), sample.size_wh)
    for name in class_names:
        regions = fault_xyxy if is_fault_class(name) else image_xyxy
        yield from ((Annotation(name, tuple(box)), True) for box in regions.tolist())


def _compute_unreviewed_regions(sample: Sample) -> Floats:
    assert sample.coverage is not None
    if sample.coverage.is_complete:
        return stack_boxes(sample.coverage.unreviewed)
    faults = [label for label in sample.labels if is_fault_class(label.class_name)]
    return compute_complement(stack_boxes([*faults, *sample.coverage.hard_negatives]), sample.size_wh)


def _write_coco(directory: Path, samples: Sequence[Sample], class_names: list[str]) -> None:
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(samples, start=1):
        width, height = sample.size_wh
        images.append(
            {"id": image_id, "file_name": sample.name + sample.suffix, "width": width, "height": height}
        )
        for (class_name, (x1, y1, x2, y2), score), is_ignored in _generate_objects(sample, class_names):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_names.index(class_name) + 1,
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "segmentation": [],
                    "iscrowd": int(is_ignored),
                    **({} if score is None else {"score": score}),
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(class_names, start=1)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    write_file(directory / "annotations" / "instances_train.json", json.dumps(document))


def _write_yolo(directory: Path, samples: Sequence[Sample], class_names: list[str]) -> None:
    for sample in samples:
        xyxy = stack_boxes(sample.labels)
        fractions = np.hstack([boxes.compute_centres(xyxy), boxes.compute_sizes_wh(xyxy)]) / (
            sample.size_wh * 2
        )
        rows = (
            f"{class_names.index(label.class_name)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for label, (x, y, width, height) in zip(sample.labels, fractions)
        )
        write_file(directory / "labels" / "train" / f"{sample.name}.txt", "".join(rows))
    config = {"train": "images/train", "names": dict(enumerate(class_names))}
    write_file(directory / "data.yaml", yaml.safe_dump(config, allow_unicode=True))


def _write_voc(directory: Path, samples: Sequence[Sample], class_names: list[str]) -> None:
    for sample in samples:
        root = ElementTree.Element("annotation")
        width, height = sample.size_wh
        _add_elements(root, filename=sample.name + sample.suffix)
        _add_elements(ElementTree.SubElement(root, "size"), width=width, height=height, depth=3)
        for annotation, is_ignored in _generate_objects(sample, class_names):
            element = ElementTree.SubElement(root, "object")
            _add_elements(element, name=annotation.class_name, difficult=int(is_ignored))
            x1, y1, x2, y2 = (round(value, 2) for value in annotation.box)
            _add_elements(ElementTree.SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        write_file(directory / "Annotations" / f"{sample.name}.xml", ElementTree.tostring(root))
    write_file(directory / "ImageSets/Main/train.txt", "".join(f"{sample.name}\n" for sample in samples))
    write_file(directory / "labelmap.txt", "".join(f"{name}:::\n" for name in class_names))


def _add_elements(parent: ElementTree.Element, **values: object) -> None:
    for tag, value in values.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def write_file(path: Path, content: bytes | str) -> None:
    """Write `content` to `path`, text as UTF-8, and create the missing directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


FORMATS = {
    "coco": DatasetFormat("images/train", _write_coco, has_ignore_regions=True),
    "yolo": DatasetFormat("images/train", _write_yolo, has_ignore_regions=False),
    "voc": DatasetFormat("JPEGImages", _write_voc, has_ignore_regions=True),
}
