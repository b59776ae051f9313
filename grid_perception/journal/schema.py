"""The journal's stored format: its tables, and the checksums of their rows."""

from __future__ import annotations

import functools
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from grid_perception.alarms.records import Alarm, AlarmState, Record
from grid_perception.alarms.settings import PRIORITIES

RecordType = TypeVar("RecordType", bound=Record)

JOURNAL_FORMAT = 1
# The table names are part of the stored format: `facts` holds metadata, `changes` alarm events,
# `pictures` evidence images and `orders` operator commands.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE alarms (id TEXT PRIMARY KEY, open INTEGER NOT NULL, picture TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX alarms_by_state ON alarms (open, picture);
CREATE TABLE changes (alarm TEXT NOT NULL, wall_ns INTEGER NOT NULL, record TEXT NOT NULL);
CREATE TABLE pictures (name TEXT PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE results (asset TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE gaps (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE route (stamp_ns INTEGER NOT NULL, x REAL, y REAL, yaw_deg REAL, gps INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT, accepted INTEGER, reply TEXT);
PRAGMA user_version = {JOURNAL_FORMAT};
COMMIT;
"""
# Checksums are optional, so rows that lack one need no migration. A record's is its first JSON key,
# and a metadata value's is a second row.
_CHECKSUM_PREFIX = '{"crc32":"'
_CHECKSUM_HEADER_LENGTH = len(_CHECKSUM_PREFIX + '01234567",')
METADATA_CHECKSUM_PREFIX = "crc32:"
REVIEW_PREFIX = "review:"  # A review is the metadata value `review:IMAGE_NAME:ALARM_ID`.


def create_database(path: Path) -> sqlite3.Connection:
    """Create an empty journal with mode 0600 in place of any file at `path`. Its writes are not synced."""
    path.unlink(missing_ok=True)
    path.touch(0o600)  # SQLite gives its WAL and shared-memory files the same mode
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        connection.executescript(f"PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; {_SCHEMA}")
    except BaseException:
        connection.close()
        raise
    return connection


def has_expected_schema(connection: sqlite3.Connection) -> bool:
    """Return whether the database has every table and index of a journal, unchanged."""
    return _get_expected_definitions() <= _read_definitions(connection)


def has_additional_definitions(connection: sqlite3.Connection) -> bool:
    """Return whether the database has a table or index that is new or changed since `JOURNAL_FORMAT`."""
    return not _read_definitions(connection) <= _get_expected_definitions()


@functools.lru_cache(maxsize=1)
def _get_expected_definitions() -> set[tuple[Any, ...]]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.executescript(_SCHEMA)
        return _read_definitions(connection)


def _read_definitions(connection: sqlite3.Connection) -> set[tuple[Any, ...]]:
    return set(connection.execute("SELECT type, name, tbl_name, sql FROM sqlite_master"))


def encode_record(record: Record) -> str:
    """Return the JSON of `record`, with the checksum of its other keys as the first key."""
    body = record.model_dump_json()[1:]
    return f'{_CHECKSUM_PREFIX}{_compute_checksum(body)}",{body}'


def decode_record(record_class: type[RecordType], text: object) -> RecordType:
    """Parse a stored record, and raise ValueError if it is invalid or its checksum is wrong."""
    if not isinstance(text, str):
        raise ValueError(f"expected text, found {type(text).__name__}")
    checksum = _compute_checksum(text[_CHECKSUM_HEADER_LENGTH:])
    if text.startswith(_CHECKSUM_PREFIX) and not text.startswith(checksum, len(_CHECKSUM_PREFIX)):
        raise ValueError("wrong checksum")
    record = record_class.model_validate_json(text)
    if isinstance(record, Alarm) and record.priority not in PRIORITIES:
        raise ValueError(f"unknown priority {record.priority!r}")
    return record


def encode_metadata(metadata: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the `facts` rows for `metadata`: each value's JSON, and its checksum."""
    rows = [(name, json.dumps(value)) for name, value in metadata.items()]
    return rows + [(METADATA_CHECKSUM_PREFIX + name, _compute_checksum(text)) for name, text in rows]


def decode_metadata(text: object, checksum: object) -> Any:
    """Parse a stored metadata value, and raise ValueError if it is invalid or `checksum` is wrong."""
    if not isinstance(text, str) or checksum not in (None, _compute_checksum(text)):
        raise ValueError("wrong checksum")
    return json.loads(text)


def encode_alarm_row(alarm: Alarm) -> tuple[str, bool, str, str]:
    """Return the `alarms` row of `alarm`."""
    return alarm.id, alarm.state is not AlarmState.NORMAL, alarm.evidence.picture, encode_record(alarm)


def _compute_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
