"""Trains the switch angle regressor on synthetic close-ups, and adds it to a detector's bundle."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from grid_perception.core import boxes
from grid_perception.core.cache import get_cache_directory
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import SWITCH_DETECTOR_CLASSES
from grid_perception.inference.backends import open_network
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.detector import Detector
from grid_perception.inference.manifest import NetworkSpec
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.switch.angle_regressor import CROP_PX
from grid_perception.sources.photos import read_photo
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.switch import generate_labelled_images
from grid_perception.synthetic.switch.close_ups import CloseUp, crop_hard_negative, render_random_close_up
from grid_perception.training.export.exporter import export_network
from grid_perception.training.loop import Budget, train_model
from grid_perception.training.tasks.runs import compute_digest
from grid_perception.training.tasks.switch_network import AngleRegressor, compute_regressor_loss
from grid_perception.training.tasks.switch_samples import REGRESSOR_SETTINGS, SwitchSample, augment_close_up

_NETWORK_NAME = "reader"  # the regressor's key in the manifest
_BATCH_SIZE = 48
_LEARNING_RATE = 2e-3
_MAX_INFERENCE_BATCH_SIZE = 16
_CALIBRATION_BATCH_COUNT = 16
_MIN_MINING_SCORE = 0.03
_MAX_HARD_NEGATIVES_PER_PHOTO = 3
_THRESHOLD_SEED = 77
_THRESHOLD_IMAGE_COUNT = 40
_MIN_THRESHOLD = 0.4  # accepts a low-scoring box if the regressor is confident that it is a switch
_MAX_FALSE_POSITIVES_PER_IMAGE = 0.05


def train_angle_regressor(
    bundle_directory: Path, background_paths: list[Path], close_up_count: int, steps: int
) -> None:
    """Train the regressor, resuming from its checkpoint, and update the bundle's regressor and threshold.

    Args:
        bundle_directory: A switch bundle, which is modified in place.
        background_paths: COCO files of photos, used as backgrounds and for hard negative mining.
        close_up_count: The number of close-ups to render.
        steps: The number of training steps.
    """
    bundle = Bundle.from_directory(bundle_directory)
    backgrounds = BackgroundSampler(background_paths)
    digest = compute_digest((bundle_directory.resolve(), backgrounds.photo_paths, close_up_count))
    run_directory = get_cache_directory("runs") / f"switch-regressor-{digest}"
    run_directory.mkdir(parents=True, exist_ok=True)
    close_ups = _render_close_ups(close_up_count, backgrounds, run_directory / "close_ups.pickle")
    close_ups += _mine_hard_negatives(bundle, backgrounds.photo_paths)
    torch.manual_seed(0)
    model = train_model(
        AngleRegressor(),
        partial(sample_batch, close_ups),
        compute_regressor_loss,
        Budget(steps),
        run_directory / "regressor.pt",
        _LEARNING_RATE,
    )
    add_regressor(bundle, export_regressor(model, close_ups, bundle_directory))
    _calibrate_threshold(bundle_directory, backgrounds)


def sample_batch(
    close_ups: Sequence[CloseUp], rng: np.random.Generator, batch_size: int = _BATCH_SIZE
) -> tuple[np.ndarray, list[SwitchSample]]:
    """Return the stacked crops and the samples of `batch_size` randomly chosen, augmented close-ups."""
    indices = rng.integers(len(close_ups), size=batch_size).tolist()
    samples = [augment_close_up(close_ups[index], rng) for index in indices]
    return np.stack([sample.crop for sample in samples]), samples


def export_regressor(
    model: AngleRegressor, close_ups: Sequence[CloseUp], output_directory: Path
) -> NetworkSpec:
    """Export `model` to `output_directory`, with int8 calibration on `close_ups`."""
    rng = np.random.default_rng(0)
    calibration = [
        sample_batch(close_ups, rng, _MAX_INFERENCE_BATCH_SIZE)[0] for _ in range(_CALIBRATION_BATCH_COUNT)
    ]
    # The probe is stored in the bundle, so it must not contain a background photo.
    probe_close_ups = [render_random_close_up(rng, BackgroundSampler()) for _ in range(2)]
    probe, _ = sample_batch(probe_close_ups, rng, 2)
    input_hwc = CROP_PX, CROP_PX, 3
    return export_network(
        model, _NETWORK_NAME, output_directory, calibration, input_hwc, _MAX_INFERENCE_BATCH_SIZE, probe
    )


def add_regressor(bundle: Bundle, network_spec: NetworkSpec) -> None:
    """Save the manifest of `bundle` with `network_spec` as its angle regressor."""
    networks = {**bundle.manifest.networks, _NETWORK_NAME: network_spec}
    manifest = bundle.manifest.model_copy(update={"networks": networks, "reading": REGRESSOR_SETTINGS})
    Bundle(bundle.directory, manifest).save_manifest()


def _render_close_ups(count: int, backgrounds: BackgroundSampler, cache_path: Path) -> list[CloseUp]:
    """Render `count` seeded close-ups and cache them in `cache_path`, or load them if it exists."""
    if cache_path.exists():
        cached_close_ups: list[CloseUp] = pickle.loads(cache_path.read_bytes())
        return cached_close_ups
    close_ups = [
        render_random_close_up(np.random.default_rng([index, 7]), backgrounds) for index in range(count)
    ]
    temporary_path = cache_path.with_suffix(".part")
    temporary_path.write_bytes(pickle.dumps(close_ups))
    temporary_path.replace(cache_path)
    return close_ups


def _mine_hard_negatives(bundle: Bundle, photo_paths: Sequence[Path]) -> list[CloseUp]:
    """Return crops of the detector's false positives in real photos, which vary more than synthetic ones."""
    detector = Detector(open_network(bundle, "detector"), bundle.manifest, _MIN_MINING_SCORE)
    return [
        crop_hard_negative(frame.pixels, xyxy)
        for frame in map(read_photo, photo_paths)
        for xyxy in detector.detect_frame(frame).xyxy[:_MAX_HARD_NEGATIVES_PER_PHOTO]
        if (xyxy[2:] - xyxy[:2]).min() > 4
    ]


def _calibrate_threshold(bundle_directory: Path, backgrounds: BackgroundSampler) -> None:
    """Save the lowest threshold at which the inspector meets the false positive limit on synthetic panels."""
    inspector = load_inspector("switch", bundle_directory, min_score=_MIN_THRESHOLD)
    false_positive_scores = []
    for pixels, labels in generate_labelled_images(_THRESHOLD_SEED, _THRESHOLD_IMAGE_COUNT, backgrounds):
        detections = inspector.inspect(Frame(pixels))
        label_xyxy = np.array([label.xyxy for label in labels]).reshape(-1, 4)
        overlaps = boxes.compute_ios(detections.xyxy, label_xyxy).max(axis=1, initial=0)
        false_positive_scores += detections.scores[overlaps < 0.5].tolist()
    allowed_count = int(_THRESHOLD_IMAGE_COUNT * _MAX_FALSE_POSITIVES_PER_IMAGE)
    rejected_scores = sorted(false_positive_scores, reverse=True)[allowed_count:]
    threshold = round(max(rejected_scores, default=_MIN_THRESHOLD), 2)
    thresholds = dict.fromkeys(SWITCH_DETECTOR_CLASSES, threshold)
    manifest = inspector.bundle.manifest.model_copy(update={"thresholds": thresholds})
    Bundle(bundle_directory, manifest).save_manifest()
