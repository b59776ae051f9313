"""Samples random augmented crops around the objects of several labelled datasets."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices, Mask, Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size, resize_image
from grid_perception.core.taxonomy import is_fault_class
from grid_perception.datasets.regions import compute_complement
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.dataset import Label, LabelledDataset, LabelledPhoto, stack_label_boxes
from grid_perception.training.data.photometry import augment_photometry
from grid_perception.training.data.sky_replacement import replace_sky

_MAX_CACHE_BYTES = 5 << 30
_OBJECT_CROP_PROBABILITY = 0.82
_HARD_EXAMPLE_PROBABILITY = 0.25
_SKY_REPLACEMENT_PROBABILITY = 0.25
_PREFERRED_OBJECT_FRACTION = (0.2, 0.75)  # range of object length / crop side
_CONFIDENT_SCORE = 0.5  # an object detected with a lower score is a hard example
_BACKGROUND_DATASET_WEIGHT = 0.12  # of a dataset without objects, relative to one with objects
_MIN_VISIBLE_FRACTION = 0.35  # a more truncated object becomes an ignore region, not background
_MIN_BOX_SIDE_PX = 3.0
_MAX_MAGNIFIED_LENGTH_PX = 72  # longer objects do not benefit from `small_object_zoom`


@dataclass(frozen=True, kw_only=True)
class CropSettings:
    """Configures the size, scale and augmentation of training crops."""

    long_side: int | None = 640  # photos are scaled to this long side; None keeps the full resolution
    # Each batch samples one side. Small crops give more steps per hour; large crops contain long objects.
    crop_sides: tuple[int, ...] = (128, 160, 192, 224, 256, 384)
    batch_pixels: int = 16 * 224 * 224
    zoom: tuple[float, float] = (0.5, 1.4)
    small_object_zoom: float = 1.0  # maximum zoom for small objects, which ROI refinement magnifies
    max_roll_deg: float = 8.0
    quarter_turns: bool = False  # also rotate by multiples of 90 degrees, for top-down views
    hue_shift_deg: float = 20.0

    def compute_base_scale(self, photo: LabelledPhoto) -> float:
        """Return the factor that scales `photo` to `long_side`, before any random zoom."""
        return (self.long_side or max(photo.size_wh)) / max(photo.size_wh)


@dataclass(frozen=True, eq=False)
class Crop:
    """Holds one augmented training image and its boxes, in crop pixels."""

    pixels: Pixels
    xyxy: Floats
    class_ids: Indices
    ignored_xyxy: Floats
    is_class_labelled: Mask  # per class: whether the source dataset labels it
    is_detection: Mask | None = None  # per box: `Label.is_detection`; None if all are false


@dataclass(frozen=True, eq=False)
class _CropTarget:
    """Identifies the region to crop around: the box `xyxy` of a photo, or any position if it is None."""

    photo: LabelledPhoto
    dataset: LabelledDataset
    weight: float
    xyxy: Floats | None = None

    def compute_base_scale(self, settings: CropSettings) -> float:
        """Return the photo's scale before any random zoom, including the zoom of its dataset."""
        return settings.compute_base_scale(self.photo) * self.dataset.zoom


class _TargetSampler:
    """Samples targets whose size fits the crop side, since a small object in a large crop wastes compute."""

    def __init__(self, targets: list[_CropTarget], settings: CropSettings) -> None:
        self.targets = targets
        self._settings = settings
        self._cumulative_weights_by_side: dict[int, Floats] = {}

    def sample_target(self, rng: Generator, side: int) -> _CropTarget:
        """Return a weighted random target for a crop of `side` pixels."""
        if side not in self._cumulative_weights_by_side:
            weights = [target.weight * self._compute_size_weight(target, side) for target in self.targets]
            self._cumulative_weights_by_side[side] = np.cumsum(weights)
        cumulative_weights = self._cumulative_weights_by_side[side]
        index = np.searchsorted(cumulative_weights[:-1], rng.random() * cumulative_weights[-1])
        return self.targets[int(index)]

    def _compute_size_weight(self, target: _CropTarget, side: int) -> float:
        if target.xyxy is None:
            return 1.0
        length = _compute_box_length(target.xyxy) * target.compute_base_scale(self._settings)
        min_length, max_length = np.multiply(_PREFERRED_OBJECT_FRACTION, side)
        if side <= min(self._settings.crop_sides):
            min_length = 1  # Objects that are too small for every crop side must still be sampled.
        return float(min(1, length / min_length, (max_length / length) ** 2))


class CropSampler:
    """Samples augmented crops from `datasets`, with class ids that index `classes`."""

    def __init__(self, datasets: list[LabelledDataset], classes: list[str], settings: CropSettings) -> None:
        self._classes = classes
        self._settings = settings
        photos = (photo for dataset in datasets for photo in dataset.photos)
        self._label_counts = Counter(label.name for photo in photos for label in self._select_objects(photo))
        photo_targets = [target for dataset in datasets for target in self._create_photo_targets(dataset)]
        object_targets = [target for photo in photo_targets for target in self._create_object_targets(photo)]
        self._photo_sampler = _TargetSampler(photo_targets, settings)
        self._object_sampler = _TargetSampler(object_targets, settings)
        hard_negative_targets = [
            replace(target, weight=1.0, xyxy=stack_label_boxes([label]))
            for target in photo_targets
            for label in target.photo.select_hard_negatives(classes)
        ]
        self._hard_example_sampler = _TargetSampler(hard_negative_targets, settings)
        self._pixel_cache: dict[Path, Pixels] = {}
        self._cached_bytes = 0

    def mine_hard_examples(self, detect_frame: Callable[[Frame], Detections]) -> None:
        """Run `detect_frame` on every photo without a review, and centre some later crops on its errors."""
        hard_examples = list(self._hard_example_sampler.targets)
        for target in self._photo_sampler.targets:
            if target.photo.review:
                continue
            frame = Frame(self._load_pixels(target.photo))
            detections = detect_frame(frame)
            photo_xyxy = boxes.rescale_boxes(detections.xyxy, frame.size_wh, target.photo.size_wh)
            detections = replace(detections, xyxy=photo_xyxy)
            for name in set(self._classes) & set(target.dataset.classes) & set(detections.class_names):
                labels = [label for label in target.photo.labels if label.name == name]
                errors = _find_detection_errors(detections[np.isin(detections.names, [name])], labels)
                hard_examples += [replace(target, weight=weight, xyxy=box[None]) for box, weight in errors]
        self._hard_example_sampler = _TargetSampler(hard_examples, self._settings)

    def sample_batch(self, rng: Generator) -> tuple[Pixels, list[Crop]]:
        """Return crops of one random side, stacked as (batch, side, side, 3) and as a list."""
        side = int(rng.choice(self._settings.crop_sides))
        batch_size = max(2, self._settings.batch_pixels // side**2)
        crops = [self.sample_crop(rng, side) for _ in range(batch_size)]
        return np.stack([crop.pixels for crop in crops]), crops

    def sample_crop(self, rng: Generator, side: int) -> Crop:
        """Return one augmented square crop of `side` pixels."""
        sampler = self._object_sampler if rng.random() < _OBJECT_CROP_PROBABILITY else self._photo_sampler
        if self._hard_example_sampler.targets and rng.random() < _HARD_EXAMPLE_PROBABILITY:
            sampler = self._hard_example_sampler
        target = sampler.sample_target(rng, side)
        transform = self._sample_transform(rng, target, side)
        pixels = self._warp_photo(target.photo, transform, side, fill_bgr=rng.integers(0, 256, 3).tolist())
        backgrounds = target.dataset.sky_backgrounds
        if backgrounds and rng.random() < _SKY_REPLACEMENT_PROBABILITY:
            pixels = replace_sky(pixels, read_photo(backgrounds[rng.integers(len(backgrounds))]).pixels, rng)

        labels = [label for label in target.photo.labels if label.name in self._classes]
        full_xyxy = transform_boxes(stack_label_boxes(labels), transform)
        visible_xyxy = boxes.clip_boxes(full_xyxy, (side, side))
        visible_areas = boxes.compute_areas(visible_xyxy)
        is_trainable = (
            np.array([not label.ignore for label in labels], bool)
            & (visible_areas >= _MIN_VISIBLE_FRACTION * boxes.compute_areas(full_xyxy))
            & (boxes.compute_sizes_wh(visible_xyxy).min(axis=1) >= _MIN_BOX_SIDE_PX)
        )
        class_ids = np.array([self._classes.index(label.name) for label in labels], np.intp)
        ignored_xyxy = visible_xyxy[(visible_areas > 0) & ~is_trainable]
        if target.photo.review and not target.photo.review.is_complete:
            # The photo's own ignore regions would have gaps between them after a rotation.
            is_fault = np.array([is_fault_class(label.name) for label in labels], bool)
            rejected_xyxy = transform_boxes(
                stack_label_boxes(target.photo.select_hard_negatives()), transform
            )
            reviewed_xyxy = np.vstack([visible_xyxy[is_trainable & is_fault], rejected_xyxy])
            ignored_xyxy = compute_complement(reviewed_xyxy, (side, side))
        return Crop(
            pixels=augment_photometry(pixels, rng, self._settings.hue_shift_deg),
            xyxy=visible_xyxy[is_trainable],
            class_ids=class_ids[is_trainable],
            ignored_xyxy=ignored_xyxy,
            is_class_labelled=np.array([name in target.dataset.classes for name in self._classes]),
            is_detection=np.array([label.is_detection for label in labels], bool)[is_trainable],
        )

    def _select_objects(self, photo: LabelledPhoto) -> list[Label]:
        """Return the labels and hard negatives around which crops of `photo` are sampled."""
        return photo.select_trainable_labels(self._classes) + photo.select_hard_negatives(self._classes)

    def _compute_label_weight(self, label: Label) -> float:
        return float(self._label_counts[label.name] ** -0.5)

    def _create_photo_targets(self, dataset: LabelledDataset) -> list[_CropTarget]:
        """Return one target per photo, weighted to oversample small datasets and rare classes."""
        weights = [
            sum(map(self._compute_label_weight, self._select_objects(photo))) ** 0.5
            for photo in dataset.photos
        ]
        dataset_weight = dataset.weight * math.sqrt(len(weights))
        if not any(weights):
            dataset_weight *= _BACKGROUND_DATASET_WEIGHT
        empty_photo_weight = min((weight for weight in weights if weight), default=1.0)
        weights = [weight or empty_photo_weight for weight in weights]
        scale = dataset_weight / sum(weights)
        return [_CropTarget(photo, dataset, weight * scale) for photo, weight in zip(dataset.photos, weights)]

    def _create_object_targets(self, photo_target: _CropTarget) -> list[_CropTarget]:
        """Divide the weight of `photo_target` among its objects, or return it as is if it has none."""
        labels = self._select_objects(photo_target.photo)
        if not labels:
            return [photo_target]
        weights = [self._compute_label_weight(label) for label in labels]
        scale = photo_target.weight / sum(weights)
        return [
            replace(photo_target, weight=weight * scale, xyxy=stack_label_boxes([label]))
            for label, weight in zip(labels, weights)
        ]

    def _compute_scale_range(self, target: _CropTarget) -> tuple[float, float]:
        settings = self._settings
        base_scale = target.compute_base_scale(settings)
        min_scale, max_scale = (base_scale * zoom for zoom in settings.zoom)
        if target.xyxy is None:
            return min_scale, max_scale
        max_useful_scale = _MAX_MAGNIFIED_LENGTH_PX / _compute_box_length(target.xyxy)
        return min_scale, max(max_scale, min(max_useful_scale, base_scale * settings.small_object_zoom))

    def _sample_transform(self, rng: Generator, target: _CropTarget, side: int) -> Floats:
        """Return a random 2 x 3 affine transform from photo pixels to crop pixels."""
        settings = self._settings
        photo_wh = np.array(target.photo.size_wh)
        scale = math.exp(rng.uniform(*np.log(self._compute_scale_range(target))))
        centre = rng.uniform(0, photo_wh)
        if target.xyxy is not None:
            box_wh = np.maximum(boxes.compute_sizes_wh(target.xyxy)[0], 1)
            scale = min(scale, side * rng.uniform(0.8, 1.25) / box_wh.max())
            max_offset = np.maximum(side / scale - box_wh, 0.2 * side / scale) / 2
            centre = boxes.compute_centres(target.xyxy)[0] + rng.uniform(-max_offset, max_offset)
        # Keep the crop mostly inside the photo, since padding costs compute and gives no training signal.
        margin = np.minimum(0.45 * side / scale, photo_wh / 2)
        centre = np.clip(centre, margin, photo_wh - margin)

        angle_deg = rng.uniform(-1, 1) * settings.max_roll_deg
        if rng.random() >= 0.5:
            angle_deg = 0.0
        if settings.quarter_turns and rng.random() < 0.5:
            angle_deg += 90 * int(rng.integers(4))
        stretch = math.exp(rng.uniform(-0.12, 0.12))
        linear = cv2.getRotationMatrix2D((0, 0), angle_deg, scale)[:, :2]
        linear = linear * [stretch * rng.choice([-1, 1]), 1 / stretch]
        return np.column_stack([linear, side / 2 - linear @ centre]).astype(np.float32)

    def _warp_photo(self, photo: LabelledPhoto, transform: Floats, side: int, fill_bgr: list[int]) -> Pixels:
        pixels = self._load_pixels(photo)
        linear = transform[:, :2] * (np.array(photo.size_wh) / pixels.shape[1::-1])
        # OpenCV's origin is the centre of the first pixel; the origin of boxes is its corner.
        translation = transform[:, 2] + linear.sum(axis=1) / 2 - 0.5
        matrix = np.column_stack([linear, translation])
        return cv2.warpAffine(pixels, matrix, (side, side), borderValue=fill_bgr)  # type: ignore[return-value]

    def _load_pixels(self, photo: LabelledPhoto) -> Pixels:
        if photo.path in self._pixel_cache:
            return self._pixel_cache[photo.path]
        settings = self._settings
        pixels = read_photo(photo.path).pixels
        if settings.long_side:
            max_long_side = round(settings.long_side * max(settings.zoom[1], settings.small_object_zoom))
            pixels = resize_image(pixels, fit_size(photo.size_wh, min(max_long_side, max(photo.size_wh))))
        if self._cached_bytes < _MAX_CACHE_BYTES:
            self._pixel_cache[photo.path] = pixels
            self._cached_bytes += pixels.nbytes
        return pixels


def _compute_box_length(xyxy: Floats) -> float:
    return float(boxes.compute_sizes_wh(xyxy).max(initial=1))


def _find_detection_errors(detections: Detections, labels: list[Label]) -> list[tuple[Floats, float]]:
    """Return (box, sampling weight) for each false positive and false negative of one class in one photo."""
    label_xyxy = stack_label_boxes([label for label in labels if not label.ignore])
    is_match = boxes.compute_iou(label_xyxy, detections.xyxy) >= 0.5
    best_scores = (detections.scores * is_match).max(axis=1, initial=0)
    is_missed = best_scores < _CONFIDENT_SCORE
    label_overlaps = boxes.compute_ios(detections.xyxy, stack_label_boxes(labels)).max(axis=1, initial=0)
    false_positives = detections[label_overlaps < 0.5]
    return [
        *zip(false_positives.xyxy, false_positives.scores.tolist()),
        *zip(label_xyxy[is_missed], (_CONFIDENT_SCORE - best_scores[is_missed]).tolist()),
    ]


def transform_boxes(xyxy: Floats, transform: Floats) -> Floats:
    """Apply the 2 x 3 affine `transform` to (N, 4) boxes.

    Objects seldom fill the corners of their boxes, so each result bounds the transformed inscribed ellipse.
    """
    linear = transform[:, :2]
    centres = boxes.compute_centres(xyxy) @ linear.T + transform[:, 2]
    half_sizes = np.sqrt((boxes.compute_sizes_wh(xyxy) / 2) ** 2 @ linear.T**2)
    return np.hstack([centres - half_sizes, centres + half_sizes]).astype(np.float32)
