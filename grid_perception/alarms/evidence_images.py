"""Anonymises evidence images in the background, so that their events need not wait."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from typing import Callable

from grid_perception.alarms.jobs import Job, JobRunner, Worker

_MAX_PENDING_BYTES = 200_000_000


class EvidenceImageQueue:
    """Holds each image from its event until its anonymised copy is drained into the journal."""

    def __init__(self, run_job: JobRunner, on_ready: Callable[[], None]) -> None:
        """Create an empty queue. `on_ready` is called when a job finishes after `submit_image` returned."""
        self.error = ""  # why the last image was dropped
        self._run_job = run_job
        self._on_ready = on_ready
        self._is_submitting = False
        self._originals: dict[str, bytes] = {}  # by name
        self._anonymized: dict[str, bytes] = {}

    def submit_image(self, name: str, jpeg: bytes, anonymize: Callable[[bytes], bytes]) -> None:
        """Start to anonymise `jpeg`, unless the image called `name` is already queued."""
        if name in self._originals:
            return
        if sum(map(len, self._originals.values())) > _MAX_PENDING_BYTES:
            self.error = "images are not being stored: they arrive faster than faces can be pixelated"
            return
        self._originals[name] = jpeg
        job = Job(Worker.ANONYMIZATION, functools.partial(anonymize, jpeg))
        self._is_submitting = True
        self._run_job(job, functools.partial(self._on_job_done, name))
        self._is_submitting = False

    def get_original(self, name: str) -> bytes | None:
        """Return the unanonymised image called `name` while it is queued. It is for registration only."""
        return self._originals.get(name)

    def drain_images(self) -> dict[str, bytes]:
        """Return the images that were anonymised since the last call, by name."""
        images, self._anonymized = self._anonymized, {}
        for name in images:
            del self._originals[name]
        return images

    def _on_job_done(self, name: str, future: Future[bytes]) -> None:
        error = future.exception()
        if error:  # any failure drops the image, and must not drop the alarm
            self.error = f"images are not being stored, since faces cannot be pixelated: {error}"
            del self._originals[name]
            return
        self.error = ""
        self._anonymized[name] = future.result()
        if not self._is_submitting:
            self._on_ready()
