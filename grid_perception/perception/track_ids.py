"""Generation of track ids."""

from __future__ import annotations

import uuid


class TrackIdGenerator:
    """Creates track ids that are unique across generators and runs."""

    def __init__(self) -> None:
        self._prefix = uuid.uuid4().hex[:12]
        self._created_count = 0

    def create_id(self) -> str:
        """Return a new track id."""
        self._created_count += 1
        return f"{self._prefix}-{self._created_count}"
