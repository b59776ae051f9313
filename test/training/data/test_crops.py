"""Tests the positions and scales at which CropSampler samples crops."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.training.data.crops import CropSampler, CropSettings
from grid_perception.training.data.dataset import Label, LabelledDataset, LabelledPhoto

SETTINGS = CropSettings(long_side=1024, crop_sides=(64, 256), zoom=(1, 1), max_roll_deg=0)
CLASSES = ("small", "large")
SMALL_BOX, LARGE_BOX, GLARE_BOX = (100, 100, 120, 120), (800, 100, 950, 250), (490, 790, 520, 820)
CROP_COUNT = 200


@pytest.fixture
def dataset(tmp_path):
    """Return one black photo with a small label, a large label and an unlabelled white square."""
    pixels = np.zeros((1024, 1024, 3), np.uint8)
    cv2.rectangle(pixels, GLARE_BOX[:2], GLARE_BOX[2:], (255, 255, 255), -1)
    cv2.imwrite(str(tmp_path / "a.png"), pixels)
    labels = Label("small", SMALL_BOX), Label("large", LARGE_BOX)
    return LabelledDataset("set", CLASSES, [LabelledPhoto(tmp_path / "a.png", (1024, 1024), labels)])


def sample_crops(sampler, side, count=CROP_COUNT):
    rng = np.random.default_rng(0)
    return [sampler.sample_crop(rng, side) for _ in range(count)]


@pytest.mark.parametrize(("side", "expected_class_id"), [(64, 0), (256, 1)])
def test_sampler_prefers_objects_that_match_crop_size(dataset, side, expected_class_id):
    crops = sample_crops(CropSampler([dataset], list(CLASSES), SETTINGS), side, 4 * CROP_COUNT)
    counts = np.bincount(np.concatenate([crop.class_ids for crop in crops]), minlength=2)
    assert counts[expected_class_id] > 2 * counts[1 - expected_class_id]


def test_small_object_zoom_magnifies_only_small_objects(dataset):
    def measure_max_width(settings, class_id):
        crops = sample_crops(CropSampler([dataset], list(CLASSES), settings), 256)
        return max(np.ptp(box[::2]) for crop in crops for box in crop.xyxy[crop.class_ids == class_id])

    assert measure_max_width(SETTINGS, 0) < 25
    zoom_settings = replace(SETTINGS, small_object_zoom=4)
    assert 55 < measure_max_width(zoom_settings, 0) < 85
    assert measure_max_width(zoom_settings, 1) < 175


def test_hard_example_mining_oversamples_false_positives(dataset):
    sampler = CropSampler([dataset], list(CLASSES), SETTINGS)

    def measure_glare_fraction():
        background_crops = [crop for crop in sample_crops(sampler, 64) if not len(crop.xyxy)]
        return sum(np.ptp(crop.pixels[8:-8, 8:-8]) > 130 for crop in background_crops) / CROP_COUNT

    assert measure_glare_fraction() < 0.05
    xyxy = np.float32([SMALL_BOX, LARGE_BOX, GLARE_BOX])
    detections = Detections(CLASSES, xyxy, np.float32([0.9] * 3), np.array([0, 1, 0]))
    sampler.mine_hard_examples(lambda frame: detections)
    assert 0.15 < measure_glare_fraction() < 0.35


def test_dataset_zoom_scales_its_objects(dataset):
    crops = sample_crops(CropSampler([replace(dataset, zoom=0.5)], list(CLASSES), SETTINGS), 256)
    widths = [np.ptp(box[::2]) for crop in crops for box in crop.xyxy[crop.class_ids == 1]]
    assert np.median(widths) == pytest.approx(75, rel=0.1)


def test_sky_backgrounds_replace_white_in_a_quarter_of_the_crops(dataset, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((1024, 1024, 3), 255, np.uint8))
    cv2.imwrite(str(tmp_path / "terrain.png"), np.zeros((64, 64, 3), np.uint8))
    dataset = replace(dataset, sky_backgrounds=(tmp_path / "terrain.png",))
    crops = sample_crops(CropSampler([dataset], list(CLASSES), SETTINGS), 64)
    assert np.mean([np.median(crop.pixels) < 80 for crop in crops]) == pytest.approx(0.25, abs=0.08)
