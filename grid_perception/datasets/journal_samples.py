"""Turns the reviewed evidence images of journals into samples."""

from __future__ import annotations

import hashlib
import io
import logging
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

import numpy as np
from PIL import Image

from grid_perception.alarms.records import Evidence
from grid_perception.core import boxes
from grid_perception.core.arrays import SizeWH
from grid_perception.core.taxonomy import HEAD_CLASSES, SWITCH_STATE_CLASSES, get_detector_class
from grid_perception.datasets.samples import Annotation, ReviewCoverage, Sample
from grid_perception.journal.database import Journal, open_journal
from grid_perception.journal.reviews import Review, get_review_key, read_reviews, resolve_review

_logger = logging.getLogger(__name__)

_SAME_OBJECT_IOU = 0.7


class _Finding(NamedTuple):
    evidence: Evidence
    review: Review | None


def generate_journal_samples(data_dirs: Sequence[Path]) -> Iterator[Sample]:
    """Yield a sample for each stored image that has a reviewed finding, and log what is left out.

    Raises:
        UserError: If a journal is missing or unreadable.
    """
    missing_count = pixelated_count = 0
    with ExitStack() as stack:
        journals = [stack.enter_context(open_journal(data_dir)) for data_dir in data_dirs]
        findings_by_image = defaultdict(list)
        for journal in journals:
            for finding in _read_findings(journal):
                findings_by_image[finding.evidence.picture].append(finding)
        for image_name, findings in findings_by_image.items():
            reviewed = [finding.evidence for finding in findings if finding.review]
            if not reviewed:
                continue
            jpeg = next(filter(None, (journal.get_image(image_name) for journal in journals)), None)
            if jpeg is None:
                missing_count += len(reviewed)
                continue
            digest = hashlib.sha1(jpeg).hexdigest()
            if digest != image_name:  # An image is named before it is anonymised.
                pixelated_count += sum(evidence.class_name in HEAD_CLASSES for evidence in reviewed)
            yield _create_sample(f"{reviewed[0].stamp_ns // 10**6}-{digest[:12]}", jpeg, findings)
    if missing_count:
        _logger.warning("%d reviewed findings are left out, since their images are not stored", missing_count)
    if pixelated_count:
        _logger.warning(
            "%d reviewed heads have pixelated faces, so only the top of each head teaches the model",
            pixelated_count,
        )


def _read_findings(journal: Journal) -> list[_Finding]:
    """Return each detection that was an alarm's evidence, with the review that is in force for it."""
    with journal.begin_transaction():
        # An alarm that is raised again replaces its evidence, so only the events hold the earlier verdicts.
        alarms = {get_review_key(event.alarm): event.alarm for event in journal.read_events()}
        for alarm in journal.read_alarms(False) + journal.read_alarms():
            alarms[get_review_key(alarm)] = alarm
        reviews = read_reviews(journal)
    findings = [
        _Finding(alarm.evidence, resolve_review(alarm, reviews.pop(key, None)))
        for key, alarm in alarms.items()
        if alarm.evidence.box
    ]
    return findings + [_Finding(review.evidence, review) for review in reviews.values()]


def _create_sample(name: str, jpeg: bytes, findings: list[_Finding]) -> Sample:
    size_wh = Image.open(io.BytesIO(jpeg)).size
    labels: list[Annotation] = []
    hard_negatives: list[Annotation] = []
    unreviewed: list[Annotation] = []
    for evidence, review in findings:
        assert evidence.box is not None
        detection = [Annotation(evidence.class_name, evidence.box, round(evidence.score, 4))]
        if review is None:
            _add_annotations(unreviewed, detection, evidence.size_wh, size_wh)
            continue
        # A rejected switch alarm disputes the angle. The switch itself must not become background.
        if review.verdict == "rejected":
            is_switch = evidence.class_name in SWITCH_STATE_CLASSES
            _add_annotations(
                unreviewed if is_switch else hard_negatives, detection, evidence.size_wh, size_wh
            )
        objects = [Annotation(label.class_name, label.box) for label in review.added_boxes]
        corrected = Annotation(review.class_name or evidence.class_name, review.box or evidence.box)
        if review.verdict == "confirmed" or corrected.class_name != evidence.class_name:
            is_unchanged = (corrected.class_name, corrected.box) == (evidence.class_name, evidence.box)
            objects.insert(0, detection[0] if is_unchanged else corrected)
        _add_annotations(labels, objects, evidence.size_wh, size_wh)
    is_complete = any(review.is_complete for _, review in findings if review)
    coverage = ReviewCoverage(tuple(hard_negatives), tuple(unreviewed), is_complete)
    return Sample(name, ".jpg", jpeg, size_wh, tuple(labels), coverage)


def _add_annotations(
    annotations: list[Annotation], objects: list[Annotation], frame_wh: SizeWH, image_wh: SizeWH
) -> None:
    """Append those `objects` that `annotations` lacks, scaled from the frame to the stored image."""
    for class_name, box, score in objects:
        class_name = get_detector_class(class_name)
        xyxy = boxes.clip_boxes(
            boxes.rescale_boxes(np.array([box], np.float32), frame_wh, image_wh), image_wh
        )
        others = [other.box for other in annotations if other.class_name == class_name]
        ious = boxes.compute_iou(xyxy, np.array(others, np.float32).reshape(-1, 4))
        if ious.max(initial=0) < _SAME_OBJECT_IOU:
            x1, y1, x2, y2 = (round(value, 2) for value in xyxy[0].tolist())
            annotations.append(Annotation(class_name, (x1, y1, x2, y2), score))
