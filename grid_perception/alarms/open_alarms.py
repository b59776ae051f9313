"""Holds any number of open alarms in bounded memory.

A survey raises thousands of line defects that only an operator closes. They are members of a flood, so
they are not listed singly, and all but the most recently changed ones are paged out to a temporary file.
"""

from __future__ import annotations

import math
import sqlite3
import weakref
from contextlib import suppress
from typing import Any, Iterator, Mapping, Tuple

from grid_perception.alarms.records import Alarm, AlarmState
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.geometry.poses import METRES_PER_DEGREE, Pose

AlarmKey = Tuple[str, str]  # the kind and the subject key
MAX_RESIDENT_FLOOD_MEMBERS = 200
_STATE_RANKS = {state: rank for rank, state in enumerate(AlarmState)}
_SCHEMA = """
PRAGMA cache_size = -500;
CREATE TABLE alarms (
    kind, key, id, flood, state_rank, raised_ns, shelved_until_ns, x, y, record, UNIQUE (kind, key)
);
CREATE INDEX by_id ON alarms (id);
CREATE INDEX by_urgency ON alarms (flood, state_rank, raised_ns);
CREATE INDEX by_expiry ON alarms (shelved_until_ns);
CREATE INDEX by_position ON alarms (kind, y, x);
"""


class OpenAlarms(Mapping[AlarmKey, Alarm]):
    """A mapping of the open alarms. Iterating reads every paged-out alarm, unlike the other methods."""

    def __init__(self) -> None:
        self._resident: dict[AlarmKey, Alarm] = {}
        self._pageable_keys: dict[AlarmKey, None] = {}  # an ordered set, the least recently changed first
        self._database: sqlite3.Connection | None = None  # opened when the first alarm is paged out
        self._paged_counts: dict[str, int] = {}  # by flood id

    def __len__(self) -> int:
        return len(self._resident) + sum(self._paged_counts.values())

    def __iter__(self) -> Iterator[AlarmKey]:
        if self._database is not None:
            yield from self._database.execute("SELECT kind, key FROM alarms ORDER BY rowid")
        yield from self._resident

    def __contains__(self, alarm_key: Any) -> bool:
        return self.get(alarm_key) is not None

    def __getitem__(self, alarm_key: AlarmKey) -> Alarm:
        alarm = self.get(alarm_key)
        if alarm is None:
            raise KeyError(alarm_key)
        return alarm

    def get(self, alarm_key: AlarmKey, default: Any = None) -> Any:
        """Return the alarm with `alarm_key`, or `default`."""
        alarm = self._resident.get(alarm_key)
        if alarm is None and self._paged_counts and alarm_key[0] in LINE_DEFECT_KINDS:
            return next(iter(self._read_alarms("kind = ? AND key = ?", *alarm_key)), default)
        return alarm or default

    def store_alarm(self, alarm: Alarm) -> Alarm | None:
        """Insert or replace `alarm`, or remove it if its state is normal. Return the one that it replaces."""
        alarm_key = alarm.kind, alarm.subject.key
        previous: Alarm | None = self.get(alarm_key)
        if previous and alarm_key not in self._resident and self._database is not None:
            self._database.execute("DELETE FROM alarms WHERE kind = ? AND key = ?", alarm_key)
            self._paged_counts[previous.group] -= 1
        self._pageable_keys.pop(alarm_key, None)
        if alarm.state is AlarmState.NORMAL:
            self._resident.pop(alarm_key, None)
            return previous
        self._resident[alarm_key] = alarm
        if alarm.group and alarm.kind in LINE_DEFECT_KINDS and alarm.count == 1:
            self._pageable_keys[alarm_key] = None
        if len(self._pageable_keys) > MAX_RESIDENT_FLOOD_MEMBERS:
            with suppress(sqlite3.OperationalError):  # If the disk is full, the alarm stays in memory.
                self._page_out_alarm(next(iter(self._pageable_keys)))
        return previous

    def list_resident(self) -> list[Alarm]:
        """Return the alarms in memory, which include all but the flooded line defects."""
        return list(self._resident.values())

    def list_representatives(self) -> list[Alarm]:
        """Return each flood's most urgent paged-out alarm, whose `count` is the number of them."""
        return [
            alarm.model_copy(update={"count": count})
            for flood_id, count in self._paged_counts.items()
            for alarm in self._read_alarms("flood = ? ORDER BY state_rank, raised_ns LIMIT 1", flood_id)
        ]

    def list_by_id(self, alarm_id: str) -> list[Alarm]:
        """Return the alarm called `alarm_id`, or the members of the flood of that name."""
        resident = [alarm for alarm in self._resident.values() if alarm_id in (alarm.id, alarm.group)]
        return self._read_alarms("id = ? OR flood = ?", alarm_id, alarm_id) + resident

    def list_expired(self, wall_time_ns: int) -> list[Alarm]:
        """Return the alarms that are shelved until `wall_time_ns` or earlier."""
        resident = [
            alarm
            for alarm in self._resident.values()
            if alarm.shelved_until_ns is not None and alarm.shelved_until_ns <= wall_time_ns
        ]
        return self._read_alarms("shelved_until_ns <= ?", wall_time_ns) + resident

    def list_nearby(self, kind: str, pose: Pose | None, radius_m: float, max_count: int) -> list[Alarm]:
        """Return the resident alarms of `kind`, and up to `max_count` paged-out ones raised near `pose`."""
        resident = [alarm for (alarm_kind, _), alarm in self._resident.items() if alarm_kind == kind]
        if pose is None:
            return resident
        radius = radius_m / METRES_PER_DEGREE if pose.gps else radius_m
        x_weight = math.cos(math.radians(pose.y)) ** 2 if pose.gps else 1.0
        distance = "(x - ?2) * (x - ?2) * ?5 + (y - ?3) * (y - ?3)"
        condition = f"kind = ?1 AND y BETWEEN ?3 - ?4 AND ?3 + ?4 AND {distance} <= ?4 * ?4"
        parameters = kind, pose.x, pose.y, radius, x_weight, max_count
        return self._read_alarms(f"{condition} ORDER BY {distance} LIMIT ?6", *parameters) + resident

    def _page_out_alarm(self, alarm_key: AlarmKey) -> None:
        if self._database is None:
            # An empty path is a private file that the system deletes, also after a crash.
            database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, database.close)
            database.executescript(_SCHEMA)
            self._database = database
        alarm = self._resident[alarm_key]
        x, y = alarm.evidence.pose[:2] if alarm.evidence.pose else (None, None)
        row = alarm.id, alarm.group, _STATE_RANKS[alarm.state], alarm.raised_ns, alarm.shelved_until_ns, x, y
        self._database.execute(
            "INSERT INTO alarms VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*alarm_key, *row, alarm.model_dump_json()),
        )
        del self._resident[alarm_key], self._pageable_keys[alarm_key]
        self._paged_counts[alarm.group] = self._paged_counts.get(alarm.group, 0) + 1

    def _read_alarms(self, condition: str, *parameters: Any) -> list[Alarm]:
        if self._database is None:
            return []
        rows = self._database.execute(f"SELECT record FROM alarms WHERE {condition}", parameters)
        return [Alarm.model_validate_json(record) for (record,) in rows]
