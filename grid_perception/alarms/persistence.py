"""Writes the alarm engine's changes to the journal, and then publishes their events."""

from __future__ import annotations

import functools
from typing import Callable

from grid_perception.alarms.evidence_images import EvidenceImageQueue
from grid_perception.alarms.jobs import JobRunner
from grid_perception.alarms.records import AlarmEvent
from grid_perception.alarms.storage import AlarmJournal, JournalBatch
from grid_perception.core.arrays import SizeWH
from grid_perception.core.detections import Detections, label_boxes

# Given a JPEG, the alarms' boxes and the size of their frame, returns the JPEG with its faces pixelated.
Anonymizer = Callable[[bytes, Detections, SizeWH], bytes]


class BatchCommitter:
    """Commits batches. No unanonymised image reaches the journal or a subscriber."""

    def __init__(
        self,
        journal: AlarmJournal,
        anonymizer: Anonymizer | None,
        publish: Callable[[list[AlarmEvent]], None],
        run_job: JobRunner,
        on_image_ready: Callable[[], None],
    ) -> None:
        """Create a committer. `on_image_ready` must commit a batch, which stores the anonymised image."""
        self._journal = journal
        self._anonymizer = anonymizer
        self._publish = publish
        self._images = EvidenceImageQueue(run_job, on_image_ready)

    @property
    def image_error(self) -> str:
        """Return why the last image was not stored, or ""."""
        return self._images.error

    def write_batch(self, batch: JournalBatch) -> None:
        """Move the JPEGs of the batch's events to the image queue, and write it with the finished images."""
        self._submit_new_images(batch.events)
        batch.events = [_strip_event_jpeg(event) for event in batch.events]
        batch.images = self._images.drain_images()
        self._journal.write_batch(batch)
        self._images.error = self._journal.image_error or self._images.error

    def publish_events(self, events: list[AlarmEvent]) -> None:
        """Publish the `events` of the last batch, each with whether that batch was stored."""
        if events:
            fields = {"stored": not self._journal.storage_error}
            self._publish([_strip_event_jpeg(event).model_copy(update=fields) for event in events])

    def get_registration_image(self, name: str) -> bytes | None:
        """Return the JPEG called `name`, which is unanonymised while it is queued, or None."""
        return self._images.get_original(name) or self._journal.get_image(name)

    def _submit_new_images(self, events: list[AlarmEvent]) -> None:
        """Queue the evidence images of `events` that the journal lacks."""
        evidence_list = [event.evidence for event in events if event.evidence]
        for evidence in evidence_list:
            if evidence.jpeg and not self.get_registration_image(evidence.picture):
                same_image = [other for other in evidence_list if other.picture == evidence.picture]
                detections = label_boxes([(other.class_name, other.box) for other in same_image if other.box])
                anonymize = functools.partial(self._anonymize_image, detections, evidence.size_wh)
                self._images.submit_image(evidence.picture, evidence.jpeg, anonymize)

    def _anonymize_image(self, detections: Detections, source_wh: SizeWH, jpeg: bytes) -> bytes:
        return self._anonymizer(jpeg, detections, source_wh) if self._anonymizer else jpeg


def _strip_event_jpeg(event: AlarmEvent) -> AlarmEvent:
    """Return a copy of `event` without the unanonymised JPEG of its evidence."""
    return event.model_copy(update={"evidence": event.evidence and event.evidence.strip_jpeg()})
