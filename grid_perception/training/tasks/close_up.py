"""Adds a detector that was trained on close-ups of line defects to a component or strand bundle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from grid_perception.core.errors import UserError
from grid_perception.core.taxonomy import CLASSES_BY_TASK
from grid_perception.inference.backends import open_network
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.manifest import CloseUpSettings, Manifest
from grid_perception.inspectors.close_up import CloseUpDetector
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.dataset import LabelledPhoto
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.evaluation.defect_metrics import (
    CANDIDATE_THRESHOLDS,
    group_defect_classes,
    select_defect_threshold,
)
from grid_perception.training.tasks.fine_tuning import open_base_bundle

_LONG_SIDE = 384  # At this scale a whole insulator or joint fits in a training crop.
_INPUT_HWC = (224, _LONG_SIDE, 3)  # of a 16:9 frame
_PHOTO_SIDES = [256, 448, 640]
_TASKS = ("component", "strand")


def add_close_up_network(
    base_model: str, network_directory: Path, data: Sequence[Path], output_directory: Path
) -> Bundle:
    """Write a copy of a bundle with the detector of another bundle as its `close_up` network.

    Args:
        base_model: "component" or "strand" for the shipped bundle, or the directory of such a bundle.
        network_directory: The bundle whose detector has defect classes of that task.
        data: Datasets that label those defects or show none. Their holdout parts calibrate the scores.
        output_directory: The directory of the new bundle.

    Raises:
        UserError: A bundle has the wrong task or classes, or an alarm kind has under 10 holdout labels.
    """
    base, source = open_base_bundle(base_model), Bundle.from_directory(network_directory)
    if base.manifest.task not in _TASKS:
        raise UserError(
            f"the bundle in {base.directory} is for {base.manifest.task}, not component or strand"
        )
    if output_directory.resolve() in (base.directory.resolve(), source.directory.resolve()):
        raise UserError(f"{output_directory} holds an input bundle; choose another output directory")
    photos = [photo for path in data for photo in read_dataset(path).split_holdout()[1].photos]
    uncalibrated = Bundle(output_directory, _copy_networks(base, source, output_directory))
    bundle = Bundle(output_directory, _calibrate_scores(uncalibrated, photos))
    bundle.save_manifest()
    return bundle


def _copy_networks(base: Bundle, source: Bundle, output_directory: Path) -> Manifest:
    """Copy the networks of `base` and the detector of `source`, and return the uncalibrated manifest."""
    task = base.manifest.task
    task_defects = [name for names in group_defect_classes(CLASSES_BY_TASK[task]).values() for name in names]
    source_classes = source.manifest.get_classes_by_detector()["detector"]
    channel_classes = [name if name in task_defects else None for name in source_classes]
    if not any(channel_classes):
        raise UserError(f"the detector in {source.directory} has none of {', '.join(task_defects)}")
    for name in base.manifest.get_all_networks():
        base.copy_network(name, output_directory, name)
    network_spec = source.copy_network("detector", output_directory, "close_up")

    previous_classes = base.manifest.close_up.additional_classes if base.manifest.close_up else []
    main_classes = [name for name in base.manifest.classes if name not in previous_classes]
    additional_classes = [name for name in channel_classes if name and name not in main_classes]
    thresholds = {name: base.manifest.thresholds[name] for name in main_classes}
    return base.manifest.model_copy(
        update={
            "classes": main_classes + additional_classes,
            "thresholds": thresholds | dict.fromkeys(additional_classes, 1.0),
            "networks": base.manifest.networks
            | {"close_up": network_spec.model_copy(update={"input_hwc": _INPUT_HWC})},
            "training_data": list(dict.fromkeys(base.manifest.training_data + source.manifest.training_data)),
            "close_up": CloseUpSettings(
                classes=channel_classes,
                additional_classes=additional_classes,
                long_side=_LONG_SIDE,
                photo_sides=_PHOTO_SIDES,
            ),
        }
    )


def _calibrate_scores(bundle: Bundle, photos: list[LabelledPhoto]) -> Manifest:
    """Return the manifest with the score exponent and the thresholds that are best on `photos`.

    The exponent maps the best raw threshold onto the main detector's threshold for the same alarm kind.
    """
    manifest, settings = bundle.manifest, bundle.manifest.close_up
    assert settings is not None
    network = open_network(bundle, "close_up", "onnxruntime")
    detector = CloseUpDetector(network, manifest, float(CANDIDATE_THRESHOLDS[0]))
    detections = [detector.detect_frame(read_photo(photo.path)) for photo in photos]
    score_exponent, raw_thresholds = 1.0, {}
    for kind, class_names in group_defect_classes(manifest.classes).items():
        if set(class_names).isdisjoint(settings.classes):
            continue
        raw_threshold = select_defect_threshold(photos, detections, class_names)
        if raw_threshold is None:
            raise UserError(
                f"the holdout parts of --data have under 10 labels for {kind}; calibration needs 10"
            )
        raw_thresholds.update(dict.fromkeys(class_names, raw_threshold))
        main_classes = set(class_names).difference(settings.additional_classes)
        if main_classes:
            main_threshold = min(manifest.thresholds[name] for name in main_classes)
            score_exponent = round(math.log(main_threshold) / math.log(raw_threshold), 3)
    thresholds = {
        name: round(raw_thresholds[name] ** score_exponent, 2) for name in settings.additional_classes
    }
    settings = settings.model_copy(update={"score_exponent": score_exponent})
    return manifest.model_copy(update={"thresholds": manifest.thresholds | thresholds, "close_up": settings})
