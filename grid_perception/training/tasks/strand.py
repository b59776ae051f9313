"""Trains the strand bundle on synthetic conductors and on real photos without defects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from grid_perception.core.cache import get_cache_directory
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import STRAND_CLASSES
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.manifest import Manifest
from grid_perception.inspectors.strand.inspector import STRIP_CROP, StrandInspector
from grid_perception.synthetic.conductor.attention_crops import AttentionCropGenerator
from grid_perception.synthetic.conductor.detector_crops import DetectorCropGenerator
from grid_perception.synthetic.conductor.photos import TrainingPhoto, load_photos
from grid_perception.training.export.exporter import export_network
from grid_perception.training.loop import Budget, train_model
from grid_perception.training.schedule import Schedule
from grid_perception.training.tasks.runs import compute_digest
from grid_perception.training.tasks.strand_attention import (
    AttentionNetwork,
    compute_attention_loss,
    sample_attention_batch,
)
from grid_perception.training.tasks.strand_detector import (
    DetectorBatchFactory,
    StrandDetector,
    compute_strand_loss,
)
from grid_perception.training.tasks.strand_mining import (
    UPSCALE_FACTOR,
    find_conductor_locations,
    mine_hard_negatives,
)

# Half of the acceptable rate, because the holdout count is small and noisy.
_MAX_FALSE_POSITIVES_PER_MEGAPIXEL = 0.1 / 14
_MIN_THRESHOLD = 0.5  # drone photos contain finer clutter than the holdout photos
_MIN_MINING_SCORE = 0.1
_CALIBRATION_BATCH_COUNT = 8
_ATTENTION_LEARNING_RATE = 3e-3


class _TrainingRound(NamedTuple):
    """Configures one round of detector training."""

    step_fraction: float
    learning_rate: float
    batch_norm_freeze_fraction: float


_ROUNDS = (_TrainingRound(0.45, 2e-3, 1.0), _TrainingRound(0.3, 1e-3, 0.0), _TrainingRound(0.25, 6e-4, 0.0))


def train_strand_bundle(
    output_directory: Path,
    coco_paths: list[Path],
    excluded_paths: list[Path] | None,
    attention_steps: int,
    detector_steps: int,
) -> None:
    """Train the attention network and the detector, resuming from their checkpoints, and write the bundle.

    The detector is trained in rounds, with hard negative mining between them.

    Args:
        output_directory: The bundle's directory.
        coco_paths: COCO files that list photos without strand defects.
        excluded_paths: Listed photos to skip, because they may contain a defect.
        attention_steps: The number of training steps of the attention network.
        detector_steps: The number of training steps of the detector, over all rounds.

    Raises:
        UserError: No training photo can be used as a background.
    """
    training_photos = load_photos(coco_paths, False, excluded_paths or [])
    holdout_photos = load_photos(coco_paths, True, excluded_paths or [])
    if all(photo.wire_points is not None for photo in training_photos):
        raise UserError("--photos must list several photos without an edge map, for backgrounds")
    digest = compute_digest((output_directory.resolve(), coco_paths, excluded_paths))
    run_directory = get_cache_directory("runs") / f"strand-{digest}"
    dataset_names = [path.parent.name for path in coco_paths]
    rng = np.random.default_rng(0)
    torch.manual_seed(0)

    attention_crops = AttentionCropGenerator(training_photos, rng)
    attention = train_model(
        AttentionNetwork(),
        partial(sample_attention_batch, attention_crops),
        compute_attention_loss,
        Budget(attention_steps),
        run_directory / "attention.pt",
        _ATTENTION_LEARNING_RATE,
    )

    detector = StrandDetector()
    crops = DetectorCropGenerator(training_photos, rng)
    for round_index, training_round in enumerate(_ROUNDS):
        bundle = _export_networks(attention, detector, training_photos, dataset_names, run_directory)
        inspector = StrandInspector(bundle, "onnxruntime", 1, _MIN_MINING_SCORE)
        if not crops.conductor_locations:
            crops.conductor_locations = find_conductor_locations(
                training_photos, inspector.networks["attention"]
            )
        if round_index > 0:
            hard_negatives = mine_hard_negatives(crops.conductor_locations, inspector.detector, rng)
            crops.hard_negative_locations = [*crops.hard_negative_locations[::2], *hard_negatives]
        detector = train_model(
            detector,
            DetectorBatchFactory(crops),
            compute_strand_loss,
            Budget(round(training_round.step_fraction * detector_steps)),
            run_directory / f"detector{round_index}.pt",
            training_round.learning_rate,
            schedule=Schedule(batch_norm_freeze_fraction=training_round.batch_norm_freeze_fraction),
        )
    bundle = _export_networks(attention, detector, training_photos, dataset_names, output_directory)
    _calibrate_threshold(bundle, holdout_photos).save_manifest()


def _export_networks(
    attention: AttentionNetwork,
    detector: StrandDetector,
    photos: Sequence[TrainingPhoto],
    dataset_names: list[str],
    output_directory: Path,
) -> Bundle:
    """Export both networks to `output_directory`, and return their bundle without saving its manifest."""
    rng = np.random.default_rng(0)
    attention_crops = AttentionCropGenerator(photos, rng)
    make_detector_batch = DetectorBatchFactory(DetectorCropGenerator(photos, rng))
    attention_batches = [
        sample_attention_batch(attention_crops, rng)[0] for _ in range(_CALIBRATION_BATCH_COUNT)
    ]
    detector_batches = [make_detector_batch(rng)[0] for _ in range(_CALIBRATION_BATCH_COUNT)]
    width, height = STRIP_CROP.size_wh
    networks = {
        "attention": export_network(
            attention, "attention", output_directory, attention_batches, (272, 480, 3)
        ),
        "detector": export_network(
            detector, "detector", output_directory, detector_batches, (height, width, 3), max_batch=8
        ),
    }
    manifest = Manifest(
        task="strand",
        classes=list(STRAND_CLASSES),
        thresholds=dict.fromkeys(STRAND_CLASSES, _MIN_THRESHOLD),
        long_side=None,
        max_iou=0.7,  # keeps several boxes for the verification pass to average
        exclusive_classes=True,
        networks=networks,
        recipe="strand",
        training_data=["rendered conductors", *dataset_names],
    )
    return Bundle(output_directory, manifest)


def _calibrate_threshold(bundle: Bundle, holdout_photos: Sequence[TrainingPhoto]) -> Bundle:
    """Return `bundle` with the lowest threshold that meets the false positive limit on `holdout_photos`."""
    inspector = StrandInspector(bundle, "onnxruntime")
    false_positive_scores = []
    megapixels = 0.0
    for photo in holdout_photos:
        pixels = photo.resize_by_factor(UPSCALE_FACTOR).pixels
        false_positive_scores += inspector.inspect(Frame(pixels)).scores.tolist()
        megapixels += pixels.size / 3e6
    allowed_count = int(megapixels * _MAX_FALSE_POSITIVES_PER_MEGAPIXEL)
    rejected_scores = sorted(false_positive_scores, reverse=True)[allowed_count:]
    threshold = round(max(rejected_scores, default=_MIN_THRESHOLD) + 0.005, 2)
    thresholds = dict.fromkeys(STRAND_CLASSES, threshold)
    return Bundle(bundle.directory, bundle.manifest.model_copy(update={"thresholds": thresholds}))
