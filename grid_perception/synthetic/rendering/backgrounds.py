"""Background images for rendered objects: crops of real photos, or procedural clutter."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from grid_perception.core.errors import UserError
from grid_perception.synthetic.coco_writer import Label

HOLDOUT_INTERVAL = 8
MAX_PHOTO_SIDE_PX = 1280


class BackgroundSampler:
    """Samples backgrounds from the photos listed in COCO files, or generates them if there are none.

    Args:
        coco_files: COCO annotation files. Directories are not accepted, because a directory may also
            contain validation photos.
        held_out: Whether to use the holdout split (every eighth photo) instead of the training split.

    Raises:
        UserError: If a path in ``coco_files`` is not a readable COCO file.
    """

    def __init__(self, coco_files: Sequence[Path] = (), held_out: bool = False) -> None:
        entries = [entry for coco_file in coco_files for entry in _read_coco_entries(Path(coco_file))]
        self._labels_by_path = dict(entries)
        self.photo_paths: list[Path] = []
        for index, (path, _) in enumerate(entries):
            is_in_holdout = index % HOLDOUT_INTERVAL == 0
            if is_in_holdout == held_out:
                self.photo_paths.append(path)

    def sample_image(self, rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
        """Return a new BGR uint8 background image of size ``size_wh``."""
        return self.sample_labelled_image(rng, size_wh)[0]

    def sample_labelled_image(
        self, rng: np.random.Generator, size_wh: tuple[int, int]
    ) -> tuple[np.ndarray, list[Label]]:
        """Return a new background image, and an ignore region for each annotated object in it.

        Raises:
            UserError: If the sampled photo cannot be read.
        """
        if not self.photo_paths:
            return generate_clutter_image(rng, size_wh), []
        path = self.photo_paths[rng.integers(len(self.photo_paths))]
        photo, photo_scale = _load_downscaled_photo(path)
        height, width = photo.shape[:2]
        crop_scale = min(width / size_wh[0], height / size_wh[1]) * rng.uniform(0.45, 1)
        crop_width, crop_height = (max(1, int(side * crop_scale)) for side in size_wh)
        left = rng.integers(width - crop_width + 1)
        top = rng.integers(height - crop_height + 1)
        crop = cv2.resize(photo[top : top + crop_height, left : left + crop_width], size_wh)
        is_mirrored = rng.random() < 0.5
        if is_mirrored:
            crop = cv2.flip(crop, 1)
        ignore_regions = []
        for label in self._labels_by_path[path]:
            corners = (np.reshape(label.xyxy, (2, 2)) * photo_scale - (left, top)) / (crop_width, crop_height)
            if is_mirrored:
                corners[:, 0] = 1 - corners[::-1, 0]
            corners = corners.clip(0, 1) * size_wh
            if (corners[1] > corners[0]).all():
                ignore_regions.append(Label(label.class_name, corners.ravel().tolist(), ignore=True))
        return crop, ignore_regions


def generate_clutter_image(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """Generate a blurred BGR uint8 image of random rectangles and lines in desaturated colours."""
    colour_grid = rng.uniform(40, 190) + rng.normal(0, 25, (3, 3, 1)) + rng.normal(0, 8, (3, 3, 3))
    pixels = cv2.resize(colour_grid.clip(0, 255).astype(np.uint8), size_wh)
    for _ in range(rng.integers(8, 30)):
        colour = (rng.uniform(10, 220) + rng.normal(0, 18, 3)).tolist()
        start = rng.random(2) * size_wh
        end = start + rng.normal(0, 0.2, 2) * size_wh
        corners = start.astype(int).tolist(), end.astype(int).tolist()
        if rng.random() < 0.6:
            cv2.rectangle(pixels, *corners, colour, cv2.FILLED)
        else:
            cv2.line(pixels, *corners, colour, int(rng.integers(1, 7)))
    return cv2.blur(pixels, (3, 3))


def _read_coco_entries(coco_file: Path) -> list[tuple[Path, list[Label]]]:
    """Return the path and the labels of each image in ``coco_file``."""
    try:
        coco = json.loads(coco_file.read_bytes())
        images = coco["images"]
        class_names = {category["id"]: category["name"] for category in coco.get("categories", ())}
        labels_by_image_id: dict[int, list[Label]] = {}
        for annotation in coco.get("annotations", ()):
            x, y, width, height = annotation["bbox"]
            label = Label(class_names[annotation["category_id"]], (x, y, x + width, y + height))
            labels_by_image_id.setdefault(annotation["image_id"], []).append(label)
        return [
            (coco_file.parent / image["file_name"], labels_by_image_id.get(image.get("id"), []))
            for image in images
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{coco_file} is not a COCO file that lists photos: {error}") from error


@lru_cache(maxsize=1024)
def _load_downscaled_photo(path: Path) -> tuple[np.ndarray, float]:
    """Return the photo, downscaled to at most ``MAX_PHOTO_SIDE_PX``, and the scale factor."""
    photo = cv2.imread(str(path))
    if photo is None:
        raise UserError(f"cannot read the background photo {path}")
    scale = min(1.0, MAX_PHOTO_SIDE_PX / max(photo.shape))
    return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), scale
