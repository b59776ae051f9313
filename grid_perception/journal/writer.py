"""The alarm engine's journal writer, which buffers and retries while the disk is unavailable."""

from __future__ import annotations

import sqlite3
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from grid_perception.alarms.records import OperatorCommand
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.storage import JournalBatch
from grid_perception.journal.connection import SQLITE_ERRORS, UnsupportedFormatError, is_damage
from grid_perception.journal.database import Journal
from grid_perception.journal.handle import create_lock_error
from grid_perception.journal.recovery import mark_damage_reported, raise_damage_alarm, recover_journal
from grid_perception.journal.retention import enforce_size_limit

_LOCK_TIMEOUT_S = 5.0  # the command line holds the lock briefly when no node is running
_POLL_INTERVAL_S = 0.05
_MAX_PENDING_ROWS = 2000  # of each table
_MAX_PENDING_IMAGES = 16


class JournalWriter:
    """Implements `AlarmJournal` on the SQLite journal in `data_dir`, whose size is kept under `limit_mb`."""

    _state_machine: AlarmStateMachine  # set by `open`

    def __init__(self, data_dir: Path | str, limit_mb: float) -> None:
        self.storage_error = ""
        self.image_error = ""
        self._data_dir = data_dir
        self._limit_bytes = int(limit_mb * 1e6)
        self._journal: Journal | None = None
        self._pending = JournalBatch()

    def open(self, state_machine: AlarmStateMachine, metadata: dict[str, Any]) -> None:
        """Open or create the journal, restore its open alarms into `state_machine`, and store `metadata`.

        A disk error or an unsupported format sets `storage_error`, and each `write_batch` retries.
        A journal that is damaged or deleted, now or later, is recovered, and `journal_damaged` is raised
        in `state_machine`.

        Raises:
            UserError: If another process holds the lock.
        """
        self._state_machine = state_machine
        self.write_batch(JournalBatch(metadata=metadata))
        if self._journal is None:
            state_machine.next_id = int(time.time())  # above every id that the unreadable journal may hold

    def write_batch(self, batch: JournalBatch) -> None:
        """Write `batch` after any buffered rows, or buffer it and set `storage_error`."""
        self.image_error = ""
        self._pending.merge_batch(batch)
        if not self._pending:
            return
        try:
            self._write_with_recovery(self._journal or self._open_database())
        except (*SQLITE_ERRORS, OSError, UnsupportedFormatError) as error:
            self.storage_error = f"alarms are not being stored in {self._data_dir}: {error}"
            _truncate_batch(self._pending)
        else:
            self._pending = JournalBatch()
            self.storage_error = ""

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return the stored value of `name`, or `default` if it has none or the journal is not open."""
        with suppress(sqlite3.Error):
            if self._journal:
                return self._journal.get_metadata(name, default)
        return default

    def get_image(self, name: str) -> bytes | None:
        """Return the buffered or stored JPEG called `name`, or None."""
        with suppress(sqlite3.Error):
            if self._journal and name not in self._pending.images:
                return self._journal.get_image(name)
        return self._pending.images.get(name)

    def process_pending_commands(self, execute: Callable[[OperatorCommand], tuple[bool, str]]) -> None:
        """Call `execute` on each queued command, and store its result as the reply."""
        if self._journal is None:
            return
        with suppress(sqlite3.Error):  # the submitter reports the missing reply as a timeout
            for command_id, command in self._journal.read_pending_commands():
                is_accepted, message = execute(command)
                self._journal.write_reply(command_id, is_accepted, message)

    def close(self) -> None:
        """Close the journal and release its lock."""
        if self._journal:
            self._journal.close()

    def _open_database(self) -> Journal:
        """Open and lock the journal, and restore its open alarms into the state machine."""
        journal = Journal(self._data_dir, create=True)
        deadline_s = time.monotonic() + _LOCK_TIMEOUT_S
        while not journal.acquire_lock():
            if time.monotonic() > deadline_s:
                journal.close()
                raise create_lock_error(self._data_dir)
            time.sleep(_POLL_INTERVAL_S)
        try:
            if journal.is_replaced():  # The previous holder of the lock has recovered it.
                journal.close()
                return self._open_database()
            journal.check_integrity()
            if journal.damage:
                recover_journal(journal)
            self._state_machine.restore_alarms(journal.read_alarms(), journal.get_metadata("next_id", 1))
            raise_damage_alarm(journal, self._state_machine)
        except BaseException:
            journal.close()
            raise
        self._journal = journal
        return journal

    def _write_with_recovery(self, journal: Journal) -> None:
        """Write the buffered batch, to a recovered journal if the present one is damaged or deleted."""
        journal.check_files()
        if not journal.damage:
            try:
                self._write_pending_rows(journal)
            except SQLITE_ERRORS as error:
                if not is_damage(error):
                    raise
                journal.record_damage(str(error))
            else:
                return
        journal.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not journal.acquire_lock():
            raise OSError(str(create_lock_error(self._data_dir)))
        recover_journal(journal, self._state_machine)
        raise_damage_alarm(journal, self._state_machine)
        self._write_pending_rows(journal)

    def _write_pending_rows(self, journal: Journal) -> None:
        """Write the buffered batch, without its images if they exceed the size limit or the disk space."""
        batch = self._pending
        image_bytes = sum(len(jpeg) for jpeg in batch.images.values())
        do_images_fit = enforce_size_limit(journal, self._limit_bytes, image_bytes)
        if batch.images and not do_images_fit:
            self.image_error = "images are not being stored: open alarms fill journal_limit_mb"
            batch.images.clear()
        batch.metadata["next_id"] = self._state_machine.next_id
        mark_damage_reported(batch)
        try:
            journal.write_batch(batch)
        except sqlite3.Error as error:
            if not batch.images or is_damage(error):
                raise
            # A disk that is too full for the images may still have space for the alarms.
            journal.write_batch(replace(batch, images={}))
            self.image_error = "images are not being stored: the disk is full"


def _truncate_batch(batch: JournalBatch) -> None:
    """Bound the memory of a buffered batch, keeping each alarm's last event, which a restart needs."""
    if len(batch.events) > 2 * _MAX_PENDING_ROWS:
        older, newer = batch.events[:-_MAX_PENDING_ROWS], batch.events[-_MAX_PENDING_ROWS:]
        last_event_by_alarm = {event.alarm.id: event for event in older}
        batch.events = [*last_event_by_alarm.values(), *newer]
    for rows in (batch.results, batch.gaps, batch.route):
        del rows[:-_MAX_PENDING_ROWS]
    batch.images = dict(list(batch.images.items())[-_MAX_PENDING_IMAGES:])
