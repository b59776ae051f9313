"""Inserts records into the tables of a journal, or of the replacement that a recovery builds."""

from __future__ import annotations

import sqlite3
import time
from typing import Iterable, Sequence

from grid_perception.alarms.records import Alarm, AlarmEvent
from grid_perception.alarms.storage import JournalBatch
from grid_perception.journal import schema


def insert_batch(
    connection: sqlite3.Connection, batch: JournalBatch, last_event_id: int, alarms: Iterable[Alarm] = ()
) -> None:
    """Insert `alarms` and the rows of `batch`, whose events get ids above `last_event_id`."""
    wall_ns, metadata = time.time_ns(), dict(batch.metadata)
    if batch.events:
        # Ids follow the wall clock in microseconds, so that they also increase from one file to the next.
        first_event_id = max(last_event_id + 1, wall_ns // 1000)
        insert_events(connection, batch.events, first_event_id, wall_ns)
        last_event_id = first_event_id + len(batch.events) - 1
    if last_event_id:
        metadata["last_event_id"] = last_event_id
    alarm_rows = map(schema.encode_alarm_row, [*alarms, *(event.alarm for event in batch.events)])
    result_rows = [(result.asset, schema.encode_record(result)) for result in batch.results]
    gap_rows = [(gap.id, schema.encode_record(gap)) for gap in batch.gaps]
    route_rows = [(stamp_ns, *pose[:4]) for stamp_ns, pose in batch.route]
    connection.executemany("INSERT OR IGNORE INTO pictures VALUES (?, ?)", batch.images.items())
    connection.executemany("REPLACE INTO alarms VALUES (?, ?, ?, ?)", alarm_rows)
    connection.executemany("REPLACE INTO results VALUES (?, ?)", result_rows)
    connection.executemany("REPLACE INTO gaps VALUES (?, ?)", gap_rows)
    connection.executemany("INSERT INTO route VALUES (?, ?, ?, ?, ?)", route_rows)
    connection.executemany("REPLACE INTO facts VALUES (?, ?)", schema.encode_metadata(metadata))


def insert_events(
    connection: sqlite3.Connection, events: Sequence[AlarmEvent], first_event_id: int, wall_ns: int
) -> None:
    """Insert `events` with consecutive ids from `first_event_id`."""
    rows = [
        (event_id, event.alarm.id, wall_ns, schema.encode_record(event))
        for event_id, event in enumerate(events, first_event_id)
    ]
    connection.executemany("INSERT INTO changes (rowid, alarm, wall_ns, record) VALUES (?, ?, ?, ?)", rows)
