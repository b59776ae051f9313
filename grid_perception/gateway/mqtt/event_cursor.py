"""Reads the journal's events in order, from a position that is stored across restarts."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import NamedTuple

from grid_perception.alarms.records import AlarmEvent
from grid_perception.gateway.link_status import LinkStatus
from grid_perception.journal.database import Journal

_EVENT_ID = re.compile(r"[1-9]\d{0,17}-[0-9a-f]{8}")


class IdentifiedEvent(NamedTuple):
    """An event with its public id, and that of its predecessor, which is None if that is not known."""

    id: str
    previous_id: str | None
    event: AlarmEvent


class EventCursor:
    """Has a read position, and a stored position to which it returns when a connection fails."""

    def __init__(self, path: Path, status: LinkStatus) -> None:
        """Load the position in `path`. If that is missing or damaged, the position is the journal's start."""
        self._path = path
        self._status = status
        self.is_new = not path.exists()
        try:
            text = path.read_text("ascii", errors="replace")
        except OSError:
            text = ""
        self._stored_id = text if _EVENT_ID.fullmatch(text) else None
        self._read_id = self._stored_id

    def rewind(self) -> None:
        """Return to the stored position."""
        self._read_id = self._stored_id

    def skip_history(self, journal: Journal) -> None:
        """Move both positions to the journal's last event."""
        rows = journal.read_events_after(journal.get_last_event_id() - 1, 1)
        self.store_position(_make_event_id(*rows[0]) if rows else None)
        self.rewind()

    def read_events(self, journal: Journal, limit: int) -> list[IdentifiedEvent]:
        """Return at most `limit` events after the read position, and advance it.

        If the event at that position is not in the journal, it was evicted, or this is another journal.
        Reading then restarts at the oldest event, since ids of different journals cannot be compared.
        """
        previous_id = self._read_id
        if previous_id:
            rows = journal.read_events_after(int(previous_id.partition("-")[0]) - 1, limit + 1)
            if not rows or _make_event_id(*rows.pop(0)) != previous_id:
                previous_id = None
        if not previous_id:
            rows = journal.read_events_after(0, limit)
            if rows and self._read_id:
                message = (
                    f"event {self._read_id} is no longer in the journal, so later ones may be missing too"
                )
                self._status.report_warning("gap", message)
        events = []
        for row_id, event in rows:
            self._read_id = _make_event_id(row_id, event)
            events.append(IdentifiedEvent(self._read_id, previous_id, event))
            previous_id = self._read_id
        return events

    def store_position(self, event_id: str | None) -> None:
        """Record that the events up to `event_id` are delivered.

        The file is not synced, since an outdated or empty one causes only repeats.
        """
        self._stored_id, self.is_new = event_id, False
        partial_path = self._path.with_suffix(".partial")
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            partial_path.write_text(event_id or "", "ascii")
            partial_path.replace(self._path)
        except OSError as error:
            self._status.report_warning("cursor", f"{self._path} cannot be written: {error.strerror}")


def _make_event_id(row_id: int, event: AlarmEvent) -> str:
    """Return the row id with a checksum, since journals of earlier releases all count from 1."""
    identity = f"{event.alarm.id} {event.alarm.kind} {event.event} {event.stamp_ns}"
    return f"{row_id}-{zlib.crc32(identity.encode()):08x}"
