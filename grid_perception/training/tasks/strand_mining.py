"""Mines hard negatives for the strand detector from real photos without defects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.inference.detector import Detector
from grid_perception.inference.network import Network
from grid_perception.inspectors.strand.conductors import find_conductors, plan_strips
from grid_perception.inspectors.strand.crops import ImagePyramid
from grid_perception.inspectors.strand.inspector import STRIP_CROP
from grid_perception.synthetic.conductor.photos import CropLocation, TrainingPhoto
from grid_perception.synthetic.conductor.sprites import SpriteTransform

UPSCALE_FACTOR = 2  # training photos have a much lower resolution than drone photos


def find_conductor_locations(photos: Sequence[TrainingPhoto], attention: Network) -> list[CropLocation]:
    """Return the locations of the strips that the inspector would extract from the upscaled `photos`."""
    locations = []
    for photo in photos:
        pyramid = ImagePyramid(photo.resize_by_factor(UPSCALE_FACTOR).pixels)
        strips = plan_strips(*find_conductors(attention, pyramid), STRIP_CROP)
        centres = strips.centres / UPSCALE_FACTOR
        scales = STRIP_CROP.compute_scales(strips) * UPSCALE_FACTOR
        for centre_xy, heading_rad, scale in zip(centres, strips.headings_rad, scales):
            locations.append(CropLocation(photo, centre_xy, heading_rad, scale))
    return locations


def mine_hard_negatives(
    locations: Sequence[CropLocation], detector: Detector, rng: np.random.Generator
) -> list[CropLocation]:
    """Return the locations of false positives near `locations`, repeated 1 to 9 times according to score."""
    hard_negatives = []
    for location in locations:
        scale = max(location.scale * rng.uniform(0.5, 1.6), 0.5)
        transform = SpriteTransform((128, 48), -location.heading_rad, scale)
        crop = location.photo.extract_crop(transform, location.centre_xy, (256, 96))
        (detections,) = detector.detect_batch(crop[None])
        if len(detections):
            crop_offset = boxes.compute_centres(detections.xyxy)[0] - transform.centre_xy
            photo_offset = np.linalg.solve(transform.linear, crop_offset)
            hard_negative = replace(location, centre_xy=location.centre_xy + photo_offset, scale=scale)
            hard_negatives += [hard_negative] * int(1 + 8 * detections.scores[0] ** 4)
    return hard_negatives
