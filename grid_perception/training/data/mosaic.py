"""Implements mosaic augmentation, which assembles each image from quadrants of four crops."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.random import Generator

from grid_perception.core import boxes
from grid_perception.training.data.crops import Crop

_MIN_VISIBLE_FRACTION = 0.4  # an object truncated further by a seam becomes an ignore region, not background


def build_mosaics(crops: list[Crop], rng: Generator) -> list[Crop]:
    """Return one mosaic per crop. Groups of four crops exchange quadrants, so every pixel is used once."""
    # A mosaic has a single `is_class_labelled` mask, so only crops with equal masks can be combined.
    crops_by_mask: dict[bytes, list[Crop]] = defaultdict(list)
    for crop in crops:
        crops_by_mask[crop.is_class_labelled.tobytes()].append(crop)
    mosaics = []
    for compatible_crops in crops_by_mask.values():
        for start in range(0, len(compatible_crops), 4):
            mosaics += _exchange_quadrants(compatible_crops[start : start + 4], rng)
    return mosaics


def _exchange_quadrants(crops: list[Crop], rng: Generator) -> list[Crop]:
    side = len(crops[0].pixels)
    x, y = rng.integers(side // 4, side - side // 4, 2).tolist()
    if len(crops) == 1:
        return crops
    quadrants = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
    mosaics = []
    for offset in range(len(crops)):
        sources = [crops[(offset + index) % len(crops)] for index in range(len(quadrants))]
        mosaics.append(_assemble_mosaic(sources, quadrants))
    return mosaics


def _assemble_mosaic(sources: list[Crop], quadrants: list[tuple[int, int, int, int]]) -> Crop:
    pixels = np.empty_like(sources[0].pixels)
    xyxy, class_ids, ignored_xyxy = [], [], []
    for crop, (x1, y1, x2, y2) in zip(sources, quadrants):
        pixels[y1:y2, x1:x2] = crop.pixels[y1:y2, x1:x2]
        lower, upper = np.array([[x1, y1] * 2, [x2, y2] * 2], np.float32)
        visible_xyxy = crop.xyxy.clip(lower, upper)
        min_areas = _MIN_VISIBLE_FRACTION * boxes.compute_areas(crop.xyxy)
        is_trainable = boxes.compute_areas(visible_xyxy) >= min_areas
        xyxy.append(visible_xyxy[is_trainable])
        class_ids.append(crop.class_ids[is_trainable])
        ignore_regions = np.vstack([visible_xyxy[~is_trainable], crop.ignored_xyxy.clip(lower, upper)])
        ignored_xyxy.append(ignore_regions[boxes.compute_areas(ignore_regions) > 0])
    return Crop(
        pixels,
        np.vstack(xyxy),
        np.concatenate(class_ids),
        np.vstack(ignored_xyxy),
        sources[0].is_class_labelled,
    )
