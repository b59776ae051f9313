"""One journal that the console serves: its cached alarms, and the state of its writer."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Sequence

from grid_perception.alarms.records import Alarm
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.core.clock import SECOND_NS, Clock
from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters
from grid_perception.journal.alarm_cache import AlarmCache
from grid_perception.journal.database import open_journal
from grid_perception.journal.files import JOURNAL_NAME

_METADATA_PERIOD_S = 2.0
_WRITER_TIMEOUT_S = 20.0  # A running alarm node writes `alive_ns` every 5 s.


class JournalSource:
    """A journal that may be missing, read-only, or written by an alarm node meanwhile.

    Attributes:
        data_dir: Its directory. Another thread may assign it; it applies from the next `refresh`.
        name: Distinguishes it from the other journals on the page.
        alarms: The open and closed alarms by id. `refresh` replaces this dictionary.
        error: Why the last `refresh` failed, or "".
        is_recording: Whether it is the result of a replay or a survey.
        is_writable: Whether commands can be stored.
        max_shelve_s: The writer's limit on the duration of a shelve command.
    """

    def __init__(self, data_dir: Path, name: str) -> None:
        self.data_dir = data_dir
        self.name = escape_control_characters(name)
        self.cache = AlarmCache(data_dir)
        self.alarms: dict[str, Alarm] = {}
        self.error = ""
        self.is_recording = False
        self.is_writable = True
        self.max_shelve_s = AlarmSettings().max_shelve_s
        self._metadata_time_s = -_METADATA_PERIOD_S
        self._alive_ns: int | None = None
        self._last_write_s = -_WRITER_TIMEOUT_S
        self._next_shelf_expiry_ns = float("inf")

    @property
    def has_writer(self) -> bool:
        """Return whether an alarm node has written to the journal recently."""
        return time.monotonic() - self._last_write_s < _WRITER_TIMEOUT_S

    def refresh(self) -> bool:
        """Read the journal's changes, and return whether `alarms` or their reviews changed. It blocks."""
        is_moved = self.cache.data_dir != self.data_dir
        if is_moved:
            self.cache = AlarmCache(self.data_dir)
        has_changes = is_moved or time.time_ns() >= self._next_shelf_expiry_ns
        try:
            has_changes |= bool(self.cache.refresh())
            if time.monotonic() - self._metadata_time_s >= _METADATA_PERIOD_S:
                self._read_metadata()
            self.error = ""
        except (UserError, OSError) as error:
            self.error = escape_control_characters(str(error))
        if has_changes:
            self.alarms = self._expire_shelves(self.cache.alarms)
        return has_changes

    def _read_metadata(self) -> None:
        with open_journal(self.data_dir) as journal:
            self.is_recording = bool(journal.get_metadata("recording", ""))
            self.is_writable = journal.is_writable or bool(journal.damage)
            self.max_shelve_s = journal.get_metadata("settings", {}).get("max_shelve_s", self.max_shelve_s)
            alive_ns = journal.get_metadata("alive_ns", 0)
        self._metadata_time_s = time.monotonic()
        # The stamp is on the node's clock, which may be simulated, so a change counts as well as its age.
        if self._alive_ns is None:
            self._last_write_s = self._metadata_time_s - abs(time.time_ns() - alive_ns) / SECOND_NS
        elif alive_ns != self._alive_ns:
            self._last_write_s = self._metadata_time_s
        self._alive_ns = alive_ns

    def _expire_shelves(self, alarms: dict[str, Alarm]) -> dict[str, Alarm]:
        """Return `alarms` with the expired shelves ended, which the journal lacks while no node runs."""
        now_ns = time.time_ns()
        shelved_alarms = [alarm for alarm in alarms.values() if alarm.shelved_until_ns is not None]
        expiry_times_ns = (alarm.shelved_until_ns or 0 for alarm in shelved_alarms)
        self._next_shelf_expiry_ns = min((ns for ns in expiry_times_ns if ns > now_ns), default=float("inf"))
        state_machine = AlarmStateMachine(AlarmSettings(), Clock(), {}, lambda: now_ns)
        state_machine.restore_alarms(shelved_alarms, next_id=1)
        state_machine.expire_shelved_alarms()
        return {**alarms, **{event.alarm.id: event.alarm for event in state_machine.drain_events()}}


def open_sources(data_dirs: Sequence[Path]) -> list[JournalSource]:
    """Return a source for each distinct journal, named by its path below the common parent directory.

    Raises:
        UserError: If a path is not a readable journal or its directory.
    """
    paths = [path.expanduser().resolve() for path in data_dirs]
    directories = list(dict.fromkeys(path.parent if path.name == JOURNAL_NAME else path for path in paths))
    common_parent = os.path.commonpath([directory.parent for directory in directories])
    for directory in directories:
        with open_journal(directory):
            pass
    return [JournalSource(directory, str(directory.relative_to(common_parent))) for directory in directories]
