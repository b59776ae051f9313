"""Follows the alarm node's journal: its open alarms, and whether the node keeps it current."""

from __future__ import annotations

import math
import sqlite3
import time
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence

from grid_perception.alarms.records import Alarm
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.errors import UserError
from grid_perception.gateway.link_status import LinkStatus
from grid_perception.journal.command_queue import read_stored_site
from grid_perception.journal.database import Journal

JOURNAL_ERRORS = (UserError, sqlite3.Error, OSError)
WRITER_TIMEOUT_S = 15.0  # three periods of the alarm node's flush


class JournalConnection:
    """One thread's connection to a journal that may not exist yet, and that a recovery may replace."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._journal: Journal | None = None

    def get_journal(self) -> Journal:
        """Return a connection to the file that is now in the directory, or raise one of `JOURNAL_ERRORS`."""
        if self._journal and self._journal.is_replaced():
            self.close()
        if self._journal is None:
            journal = Journal(self._data_dir)
            if not (journal.is_writable or journal.damage):  # A read-only connection may be a fixed snapshot.
                journal.close()
                raise UserError(f"{journal.path} is read-only; run the gateway as the alarm node's user")
            self._journal = journal
        return self._journal

    def close(self) -> None:
        """Close the connection, if it is open."""
        if self._journal:
            self._journal.close()
            self._journal = None


class AlarmSnapshot(NamedTuple):
    """The open alarms, which are None if the journal is unreadable."""

    alarms: Sequence[Alarm] | None = None
    is_current: bool = False  # false if no alarm node writes the journal, or it is damaged


class JournalMonitor:
    """Keeps `snapshot` current. It is replaced when it changes, so any thread may read it."""

    def __init__(self, data_dir: Path, status: LinkStatus) -> None:
        self.snapshot = AlarmSnapshot()
        self._data_dir = data_dir
        self._connection = JournalConnection(data_dir)
        self._status = status
        self._version: tuple[Journal, int] | None = None
        self._alive_ns: int | None = None
        self._last_write_s = -math.inf

    def poll_journal(self) -> None:
        """Update `snapshot` and the link's status."""
        alarms = self.snapshot.alarms
        try:
            journal = self._connection.get_journal()
            version = journal, journal.get_last_event_id()
            if version != self._version:
                alarms, self._version = journal.read_alarms(), version
            fault = self._check_writer(journal)
        except JOURNAL_ERRORS as error:
            alarms, self._version, fault = None, None, str(error)
        if alarms is not self.snapshot.alarms or self.snapshot.is_current == bool(fault):
            self.snapshot = AlarmSnapshot(alarms, not fault)
        if fault:
            self._status.report_fault(fault)
        else:
            self._status.report_up()

    def list_unknown_assets(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the alarm node's site lacks, or none if it cannot be read."""
        try:
            assets = read_stored_site(self._connection.get_journal()).assets
        except (*JOURNAL_ERRORS, ValueError):
            return []
        return [name for name in names if name not in assets]

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def _check_writer(self, journal: Journal) -> str:
        """Return why the journal's alarms may be outdated, or ""."""
        alive_ns, now_s = journal.get_metadata("alive_ns", 0), time.monotonic()
        if alive_ns != self._alive_ns:
            # Later changes count whatever their value, since the node may be on simulated time.
            age_s = abs(time.time_ns() - alive_ns) / SECOND_NS if self._alive_ns is None else 0
            self._alive_ns, self._last_write_s = alive_ns, now_s - age_s
        if journal.damage:
            return f"{journal.path} is damaged ({journal.damage})"
        if now_s - self._last_write_s > WRITER_TIMEOUT_S:
            return f"no alarm node is writing to {self._data_dir}"
        return ""
