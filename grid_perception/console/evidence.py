"""Evidence images and their thumbnails, with the faces pixelated."""

from __future__ import annotations

import functools
import threading
from contextlib import closing
from pathlib import Path

from grid_perception.alarms.records import Evidence
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.journal.database import Journal
from grid_perception.reports.evidence import load_evidence_views

_THUMBNAIL_SIZE_PX = 128
_THUMBNAIL_CACHE_SIZE = 2000  # about 10 MB

_anonymizer = FaceAnonymizer()  # It loads its model on first use.
_anonymizer_lock = threading.Lock()


class AnonymizedJournal(Journal):
    """A journal whose images have pixelated faces, even if any of its writers had `pixelate_faces` off."""

    def get_image(self, name: str) -> bytes | None:
        """Return the JPEG called `name`, or None. If its faces cannot be pixelated, that raises."""
        jpeg = super().get_image(name)
        if jpeg is None or self._has_only_anonymized_images:
            return jpeg
        with _anonymizer_lock:
            return _anonymizer(jpeg)

    @functools.cached_property
    def _has_only_anonymized_images(self) -> bool:
        is_enabled = self.get_metadata("settings", {}).get("pixelate_faces", False)
        return is_enabled and not self.get_metadata("has_unpixelated_images", False) and not self.damage


def read_image(data_dir: Path, evidence: Evidence) -> bytes:
    """Return the evidence's JPEG, or raise KeyError if it is not stored, or not yet."""
    with closing(AnonymizedJournal(data_dir)) as journal:
        jpeg = journal.get_image(evidence.picture)
    if jpeg is None:
        raise KeyError(evidence.picture)
    return jpeg


@functools.lru_cache(maxsize=_THUMBNAIL_CACHE_SIZE)
def read_thumbnail(data_dir: Path, evidence: Evidence) -> bytes:
    """Return a small JPEG of the surroundings of the evidence's box. See `read_image`."""
    with closing(AnonymizedJournal(data_dir)) as journal:
        views = load_evidence_views(journal, evidence)
    if not views:
        raise KeyError(evidence.picture)
    return views[-1].encode_jpeg(_THUMBNAIL_SIZE_PX)
