"""Videos of people cut from real photos, with ground truth and simulated detector errors."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NamedTuple

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.detections import Detections

SIZE_WH = (640, 360)
CLASS_NAMES = ("helmet", "no_helmet")
DURATION_S = 12
FRAME_RATE_HZ = 30
_HEAD_SIZE_M = 0.24
_PERSON_COUNT = 8
_MISS_PROBABILITY = 0.1
_WRONG_CLASS_PROBABILITY = 0.02
_BOX_ERROR_SIGMA = 0.05  # of each edge, in box sizes


class Sprite(NamedTuple):
    """A head and the two head heights below it, with the index of its class."""

    pixels: Pixels
    class_id: int


class SceneFrame(NamedTuple):
    """One frame, its detections, and the index of the person in each detection."""

    pixels: Pixels
    detections: Detections
    person_indices: list[int]


@dataclass
class _Person:
    sprite: Sprite
    size_px: float
    centre_time_s: float  # at which the person is in the middle of the view
    centre_xy: tuple[float, float]
    speed_px_per_s: float
    phase: float
    dropout_start_s: float
    dropout_duration_s: float

    def compute_centre(self, time_s: float) -> tuple[float, float]:
        """Return the head's centre in the background, with a varying speed and the bounce of the gait."""
        elapsed_s = time_s - self.centre_time_s
        x = self.speed_px_per_s * (elapsed_s + 0.2 * math.sin(elapsed_s + self.phase))
        y = 0.08 * self.size_px * math.sin(11 * time_s + self.phase)
        return self.centre_xy[0] + x, self.centre_xy[1] + y


def load_photos(label_path: Path, rng: np.random.Generator) -> tuple[list[Sprite], list[Pixels]]:
    """Return 60 sprites and their photos, from a COCO file with `CLASS_NAMES` that is beside `images/`."""
    document = json.loads(label_path.read_bytes())
    class_names = {category["id"]: category["name"] for category in document["categories"]}
    file_names = {image["id"]: Path(image["file_name"]).name for image in document["images"]}
    sprites, photos = [], []
    for class_id, class_name in enumerate(CLASS_NAMES):
        labels = [
            label
            for label in document["annotations"]
            if class_names[label["category_id"]] == class_name
            and not label.get("iscrowd")
            and min(label["bbox"][2:]) >= 24
        ]
        for index in rng.permutation(len(labels))[:30]:
            photo = cv2.imread(str(label_path.parent / "images" / file_names[labels[index]["image_id"]]))
            x, y, width, height = labels[index]["bbox"]
            crop = cv2.getRectSubPix(photo, (int(width), int(3 * height)), (x + width / 2, y + 1.5 * height))
            sprites.append(Sprite(cv2.resize(crop, (32, 96), interpolation=cv2.INTER_AREA), class_id))
            photos.append(photo)
    return sprites, photos


def render_scene(
    sprites: list[Sprite], photo: Pixels, is_panning: bool, has_uniforms: bool, rng: np.random.Generator
) -> Iterator[SceneFrame]:
    """Yield `DURATION_S` of video in which 8 people cross the view at 0.3 to 2 m/s, in both directions.

    Args:
        sprites: The people to choose from.
        photo: The background.
        is_panning: Whether the camera swings sideways, at up to a quarter of the image width per second.
        has_uniforms: Whether all people wear the same clothes.
        rng: The source of all random values.
    """
    width, height = SIZE_WH
    background = cv2.resize(photo, (2 * width, 2 * height))
    chosen = [sprites[index] for index in rng.permutation(len(sprites))[:_PERSON_COUNT]]
    if has_uniforms:
        chosen = [Sprite(np.vstack([own[:32], chosen[0].pixels[32:]]), class_id) for own, class_id in chosen]
    people = sorted((_create_person(sprite, rng) for sprite in chosen), key=lambda person: person.size_px)
    for frame_index in range(DURATION_S * FRAME_RATE_HZ):
        time_s = frame_index / FRAME_RATE_HZ
        left = round(width / 2 + is_panning * (200 * math.sin(0.8 * time_s) + rng.normal(0, 1)))
        top = round(height / 2 + is_panning * (10 * math.sin(5 * time_s) + rng.normal(0, 1)))
        pixels = background[top : top + height, left : left + width].copy()
        owners = np.full((height, width), -1, np.int8)
        centres = np.array([person.compute_centre(time_s) for person in people]) - (left, top)
        for index, person in enumerate(people):
            _draw_person(pixels, owners, index, person, centres[index], time_s)
        yield SceneFrame(pixels, *_simulate_detector(people, centres, owners, time_s, rng))


def _create_person(sprite: Sprite, rng: np.random.Generator) -> _Person:
    size_px = rng.uniform(16, 28)
    return _Person(
        sprite,
        size_px,
        centre_time_s=rng.uniform(1, DURATION_S - 1),
        centre_xy=(SIZE_WH[0], SIZE_WH[1] + rng.uniform(-60, 20)),
        speed_px_per_s=rng.choice([-1, 1]) * rng.uniform(0.3, 2) * size_px / _HEAD_SIZE_M,
        phase=rng.uniform(0, 2 * math.pi),
        dropout_start_s=rng.uniform(0, DURATION_S),
        dropout_duration_s=rng.uniform(0.2, 1),
    )


def _draw_person(
    pixels: Pixels, owners: np.ndarray, index: int, person: _Person, centre: np.ndarray, time_s: float
) -> None:
    """Draw `person` with a varying tilt and illumination, and set its pixels of `owners` to `index`."""
    tilt_deg = 8 * math.sin(3 * time_s + person.phase)
    matrix = cv2.getRotationMatrix2D((16, 16), tilt_deg, person.size_px / 32)
    left, top = np.clip(centre - (40, 24), 0, SIZE_WH).astype(int)
    region = np.s_[top : top + 110, left : left + 80]
    if not pixels[region].size:
        return
    matrix[:, 2] += centre - (left + 16, top + 16)
    size_wh = pixels[region].shape[1::-1]
    lit = cv2.convertScaleAbs(person.sprite.pixels, alpha=1 + 0.15 * math.sin(1.5 * time_s + person.phase))
    mask = cv2.warpAffine(np.ones(lit.shape[:2], np.uint8), matrix, size_wh).astype(bool)
    pixels[region][mask] = cv2.warpAffine(lit, matrix, size_wh, borderMode=cv2.BORDER_REPLICATE)[mask]
    owners[region][mask] = index


def _simulate_detector(
    people: list[_Person], centres: np.ndarray, owners: np.ndarray, time_s: float, rng: np.random.Generator
) -> tuple[Detections, list[int]]:
    """Return noisy detections of the heads whose centres are visible, and the index of each person."""
    indices = [
        index
        for index, (person, (x, y)) in enumerate(zip(people, centres))
        if 0 <= x < SIZE_WH[0]
        and owners[int(y), int(x)] == index
        and not 0 <= time_s - person.dropout_start_s < person.dropout_duration_s
        and rng.random() > _MISS_PROBABILITY
    ]
    sizes_px = np.array([people[index].size_px for index in indices]).reshape(-1, 1)
    corner_offsets = rng.normal((-0.5, -0.5, 0.5, 0.5), _BOX_ERROR_SIGMA, (len(indices), 4))
    xyxy = np.tile(centres[indices], 2) + sizes_px * corner_offsets
    is_wrong = rng.random(len(indices)) < _WRONG_CLASS_PROBABILITY
    class_ids = np.array([people[index].sprite.class_id for index in indices], np.intp) ^ is_wrong
    scores = np.where(is_wrong, 0.45, rng.uniform(0.5, 0.9, len(indices)))
    return Detections(CLASS_NAMES, xyxy.astype(np.float32), scores.astype(np.float32), class_ids), indices
