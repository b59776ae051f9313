"""Write rendered images and their labels as a COCO dataset."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

JPEG_QUALITY = 95


@dataclass(frozen=True)
class Label:
    """The ground-truth annotation of one object.

    Attributes:
        class_name: The object's class.
        xyxy: Its bounding box in pixels.
        ignore: Whether it is too truncated or occluded to count in training or evaluation.
        attributes: Additional keys for its COCO annotation.
    """

    class_name: str
    xyxy: Sequence[float]
    ignore: bool = False
    attributes: Mapping[str, Any] = field(default_factory=dict)


def write_coco_dataset(
    output_directory: Path,
    split: str,
    class_names: Sequence[str],
    samples: Iterable[tuple[np.ndarray, Sequence[Label]]],
) -> Path:
    """Write ``images/<split>_<index>.jpg`` and ``<split>.json`` under ``output_directory``.

    Args:
        output_directory: The dataset's root directory, created if it does not exist.
        split: The name of the split, such as ``train`` or ``val``.
        class_names: The categories, whose IDs count from 1.
        samples: Pairs of a BGR uint8 image and its labels. ``Label.ignore`` is stored as ``iscrowd``.

    Returns:
        The path of the annotation file.
    """
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    category_ids = {name: category_id for category_id, name in enumerate(class_names, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (pixels, labels) in enumerate(samples):
        file_name = f"images/{split}_{image_id:06d}.jpg"
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        (output_directory / file_name).write_bytes(encoded.tobytes())
        height, width = pixels.shape[:2]
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for label in labels:
            x1, y1, x2, y2 = (float(coordinate) for coordinate in label.xyxy)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[label.class_name],
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "iscrowd": int(label.ignore),
                    **label.attributes,
                }
            )
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    coco_path = output_directory / f"{split}.json"
    coco_path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return coco_path
