"""Evaluates a bundle on a labelled dataset with the inference code that `detect` uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from grid_perception.batch.inspector_pool import inspect_inputs
from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.taxonomy import STRAND_CLASSES, SWITCH_DETECTOR_CLASSES
from grid_perception.inspectors.base import Inspector
from grid_perception.training.data.dataset import LabelledDataset, LabelledPhoto, stack_label_boxes
from grid_perception.training.evaluation.defect_metrics import (
    DefectResult,
    evaluate_defects,
    group_defect_classes,
)
from grid_perception.training.evaluation.metrics import ClassResult, evaluate_detections

BACKGROUND_CLASS = "(nothing)"  # the confusion matrix entry for false positives and false negatives


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Holds the metrics and detections of one model on one dataset."""

    dataset: LabelledDataset
    results: dict[str, ClassResult]  # for the classes that the dataset and the model have in common
    thresholds: dict[str, float]
    detections: list[Detections]  # per photo, filtered by `thresholds`
    model_hash: str
    backend: str
    defect_results: dict[str, DefectResult] = field(default_factory=dict)  # by alarm kind

    def build_summary(self) -> dict[str, Any]:
        """Return the JSON object that `evaluate` prints. Undefined metrics are None."""
        class_summaries = {}
        for name, result in self.results.items():
            precision, recall = result.compute_precision_recall(self.thresholds[name])
            class_summaries[name] = {
                "instances": result.instance_count,
                "ap50": round(result.ap50, 4) if result.instance_count else None,
                "threshold": self.thresholds[name],
                "precision": round(precision, 4),
                "recall": round(recall, 4) if result.instance_count else None,
            }
        ap50_values = [result.ap50 for result in self.results.values() if result.instance_count]
        return {
            "set": self.dataset.name,
            "photos": len(self.detections),
            "model": self.model_hash,
            "backend": self.backend,
            "map50": round(float(np.mean(ap50_values)), 4) if ap50_values else None,
            "classes": class_summaries,
            "defects": {
                name: {
                    "instances": result.instance_count,
                    "precision": round(result.precision, 4),
                    "recall": round(result.recall, 4) if result.instance_count else None,
                }
                for name, result in self.defect_results.items()
            },
        }

    def count_confusions(self) -> list[Counter[tuple[str, str]]]:
        """Count the (labelled class, predicted class) pairs of each photo."""
        return [
            Counter(self._match_classes(photo, detections))
            for photo, detections in zip(self.dataset.photos, self.detections)
        ]

    def _match_classes(self, photo: LabelledPhoto, detections: Detections) -> Iterator[tuple[str, str]]:
        """Match detections to labels greedily at IoU 0.5, and yield (labelled class, predicted class)."""
        labels = photo.select_trainable_labels(list(self.results))
        ignored_xyxy = stack_label_boxes([label for label in photo.labels if label.ignore])
        ignored_areas = boxes.compute_intersection_areas(detections.xyxy, ignored_xyxy)
        is_ignored = (ignored_areas > boxes.compute_areas(detections.xyxy)[:, None] / 2).any(axis=1)
        ious = boxes.compute_iou(detections.xyxy, stack_label_boxes(labels))
        unmatched_indices = set(range(len(labels)))
        for detection_index, name in enumerate(detections.names):
            label_ious = ious[detection_index]
            candidates = [index for index in unmatched_indices if label_ious[index] >= 0.5]
            if candidates:
                best_index = max(
                    candidates, key=lambda index: (labels[index].name == name, label_ious[index])
                )
                unmatched_indices.remove(best_index)
                yield labels[best_index].name, name
            elif not is_ignored[detection_index]:
                yield BACKGROUND_CLASS, name
        for index in unmatched_indices:
            yield labels[index].name, BACKGROUND_CLASS


def evaluate_dataset(
    dataset: LabelledDataset,
    load_inspector: Callable[[int], Inspector],
    thread_count: int = 1,
    load_thresholded_inspector: Callable[[int], Inspector] | None = None,
) -> Evaluation:
    """Run an inspector on every photo of `dataset`, and compute its metrics.

    Args:
        dataset: The labelled photos.
        load_inspector: Creates an inspector for a thread count, with `min_score=MIN_EVALUATION_SCORE`.
        thread_count: The total number of inference threads.
        load_thresholded_inspector: Creates the inspector with the bundle's thresholds. The defect metrics
            of the strand task need it, since low-scoring boxes would enlarge the boxes that they merge with.

    Raises:
        UserError: A photo is unreadable, or the dataset and the model have no class in common.
    """
    inspectors: list[Inspector] = []

    def load_and_record_inspector(inspector_thread_count: int) -> Inspector:
        inspector = load_inspector(inspector_thread_count)
        inspectors.append(inspector)
        return inspector

    detections_by_photo = _inspect_photos(dataset, load_and_record_inspector, thread_count)
    inspector = inspectors[0]
    thresholds = dict(inspector.bundle.manifest.thresholds)
    if inspector.task == "switch":
        # A dataset may label the detector's single class instead of the switch states.
        if SWITCH_DETECTOR_CLASSES[0] in dataset.classes:
            detections_by_photo = [
                replace(detections, class_names=SWITCH_DETECTOR_CLASSES, class_ids=detections.class_ids * 0)
                for detections in detections_by_photo
            ]
        # The state is classified after detection, so all states share the detector's threshold.
        thresholds = dict.fromkeys(detections_by_photo[0].class_names, min(thresholds.values()))
    model_classes = detections_by_photo[0].class_names
    classes = [name for name in model_classes if name in dataset.classes]
    if not classes:
        raise UserError(
            f"{dataset.name} labels {', '.join(dataset.classes)}, "
            f"but the model detects {', '.join(model_classes)}"
        )
    min_scores = np.array([thresholds[name] if name in classes else np.inf for name in model_classes])
    confident_detections = [
        detections[detections.scores >= min_scores[detections.class_ids]]
        for detections in detections_by_photo
    ]
    results = evaluate_detections(dataset.photos, detections_by_photo, classes)
    if inspector.task == "strand" and load_thresholded_inspector:
        detections_by_photo = _inspect_photos(dataset, load_thresholded_inspector, thread_count)
    defect_results = _evaluate_alarm_kinds(dataset, detections_by_photo, classes, thresholds)
    return Evaluation(
        dataset,
        results,
        thresholds,
        confident_detections,
        inspector.model_hash,
        inspector.backend,
        defect_results,
    )


def _inspect_photos(
    dataset: LabelledDataset, load_inspector: Callable[[int], Inspector], thread_count: int
) -> list[Detections]:
    detections_by_photo = []
    for outcome in inspect_inputs([photo.path for photo in dataset.photos], load_inspector, thread_count):
        if isinstance(outcome, UserError):
            raise outcome
        _, detections = outcome
        detections_by_photo.append(detections)
    return detections_by_photo


def _evaluate_alarm_kinds(
    dataset: LabelledDataset,
    detections_by_photo: list[Detections],
    classes: list[str],
    thresholds: dict[str, float],
) -> dict[str, DefectResult]:
    """Return the defect metrics of each alarm kind, and of broken and loose strands without sheath damage."""
    results = {}
    for kind, names in group_defect_classes(classes).items():
        kind_thresholds = {name: thresholds[name] for name in names}
        results[kind] = evaluate_defects(dataset.photos, detections_by_photo, kind_thresholds)
        if set(STRAND_CLASSES) < set(names):
            strand_thresholds = {name: thresholds[name] for name in STRAND_CLASSES}
            results["broken_or_loose_strand"] = evaluate_defects(
                dataset.photos, detections_by_photo, strand_thresholds
            )
    return results
