"""Reads and writes a journal's alarms, events, evidence images and operator commands."""

from __future__ import annotations

import io
import itertools
import logging
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

from PIL import Image

from grid_perception.alarms.records import Alarm, AlarmEvent, AlarmState, AssetResult, Gap, OperatorCommand
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.errors import UserError
from grid_perception.core.heap import pause_garbage_collection
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import Pose
from grid_perception.journal import schema
from grid_perception.journal.connection import salvage_rows
from grid_perception.journal.damage_alarm import create_damage_alarm
from grid_perception.journal.files import JOURNAL_NAME, find_default_data_dir, get_default_data_dir
from grid_perception.journal.handle import JournalHandle
from grid_perception.journal.inserts import insert_batch
from grid_perception.journal.schema import RecordType
from grid_perception.sources.photos import check_image_size

__all__ = ["JOURNAL_NAME", "Journal", "find_default_data_dir", "get_default_data_dir", "open_journal"]

_logger = logging.getLogger(__name__)


class Journal(JournalHandle):
    """A connection to a journal.

    Any process may read it, enqueue commands and store reviews. Only the holder of the lock writes anything
    else. Reads skip damaged rows and pages.
    """

    def write_batch(self, batch: JournalBatch) -> None:
        """Write `batch` in one transaction, which is synced to the disk before this returns."""
        with self.begin_transaction("IMMEDIATE"):
            insert_batch(self._connection, batch, self.get_last_event_id() if batch.events else 0)

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return the decoded JSON value stored under `name`, or `default` if none is readable."""
        query = "SELECT value, (SELECT value FROM facts WHERE name = ?) FROM facts WHERE name = ?"
        rows = self._query_tolerantly(query, schema.METADATA_CHECKSUM_PREFIX + name, name)
        if rows is None:
            return self.read_metadata().get(name, default)
        return self._decode_metadata({name: rows[0]}).get(name, default) if rows else default

    def read_metadata(self, name_prefix: str = "") -> dict[str, Any]:
        """Return every readable metadata value whose name starts with `name_prefix`, by name."""
        prefix = schema.METADATA_CHECKSUM_PREFIX
        texts = {
            name: text for _, name, text in self._read_rows("facts", "name, value") if _is_valid_name(name)
        }
        names = [name for name in texts if name.startswith(name_prefix) and not name.startswith(prefix)]
        return self._decode_metadata({name: (texts[name], texts.get(prefix + name)) for name in names})

    def get_image(self, name: str) -> bytes | None:
        """Return the JPEG that `Evidence.picture` calls `name`, or None if it is not stored or readable."""
        rows = self._query_tolerantly("SELECT jpeg FROM pictures WHERE name = ?", name)
        return rows[0][0] if rows and _has_valid_image_header(rows[0][0]) else None

    def read_alarms(self, is_open: bool = True) -> list[Alarm]:
        """Return the open alarms, or the closed ones, in the order of their last event.

        If damage has been found, the open alarms end with a `journal_damaged` alarm that is not stored.
        """
        rows = self._query_tolerantly(
            "SELECT rowid, record FROM alarms WHERE open = ? ORDER BY rowid", is_open
        )
        alarms = [alarm for _, alarm in self._decode_rows(Alarm, rows or [])]
        if not self.damage:
            return alarms
        message = N_("The journal is damaged ({cause}), so alarms may be missing").format(cause=self.damage)
        alarms = [*self.salvage_alarms().values(), create_damage_alarm(message)]
        return [alarm for alarm in alarms if (alarm.state is not AlarmState.NORMAL) == is_open]

    def read_alarm(self, alarm_id: str) -> Alarm | None:
        """Return the open or closed alarm with the id `alarm_id`, or None."""
        rows = self._query_tolerantly("SELECT rowid, record FROM alarms WHERE id = ?", alarm_id)
        alarm = next((alarm for _, alarm in self._decode_rows(Alarm, rows or [])), None)
        return self.salvage_alarms().get(alarm_id) if self.damage else alarm

    def count_alarms(self) -> int:
        """Return the number of open and closed alarms, or 0 if they cannot be counted."""
        rows = self._query_tolerantly("SELECT count(*) FROM alarms")
        return rows[0][0] if rows else 0

    def get_review_version(self) -> object:
        """Return a value that changes whenever a review is stored."""
        query = "SELECT count(*), max(rowid) FROM facts WHERE name GLOB ?"
        return self._query_tolerantly(query, f"{schema.REVIEW_PREFIX}*")

    def read_alarm_events(self, alarm_id: str) -> list[tuple[int, AlarmEvent]]:
        """Return the wall time in nanoseconds and the content of each event of one alarm, oldest first."""
        query = "SELECT wall_ns, record FROM changes WHERE alarm = ? ORDER BY rowid"
        rows = self._query_tolerantly(query, alarm_id)
        if rows is None:
            return [
                (wall_ns, event) for _, wall_ns, event in self.salvage_events() if event.alarm.id == alarm_id
            ]
        return list(self._decode_rows(AlarmEvent, rows))

    def read_events(self) -> Iterator[AlarmEvent]:
        """Return an iterator over the alarm events, oldest first."""
        return self._read_records(AlarmEvent, "changes")

    def read_events_after(self, event_id: int, limit: int) -> list[tuple[int, AlarmEvent]]:
        """Return the id and content of the first `limit` events whose id exceeds `event_id`.

        Ids are positive, stable and strictly increasing, but not consecutive.
        """
        with closing(self._read_rows("changes", "record", event_id)) as rows:
            return list(itertools.islice(self._decode_rows(AlarmEvent, rows), limit))

    def get_last_event_id(self) -> int:
        """Return the highest event id that was issued, even if its event has been evicted, or 0."""
        rows = self._query_tolerantly("SELECT coalesce(max(rowid), 0) FROM changes")
        return int(max(rows[0][0] if rows else 0, self.get_metadata("last_event_id", 0)))

    def read_results(self) -> list[AssetResult]:
        """Return the latest inspection result of each asset."""
        return list(self._read_records(AssetResult, "results"))

    def read_gaps(self) -> list[Gap]:
        """Return the coverage gaps, in the order of their last update."""
        return list(self._read_records(Gap, "gaps"))

    def read_route(self) -> list[tuple[int, Pose]]:
        """Return the robot's route as (stamp_ns, pose) pairs, oldest first."""
        return [
            (stamp_ns, Pose(x, y, yaw_deg, bool(gps)))
            for _, stamp_ns, x, y, yaw_deg, gps in self._read_rows("route", "stamp_ns, x, y, yaw_deg, gps")
            if isinstance(stamp_ns, int) and isinstance(x, float) and isinstance(y, float)
        ]

    # The command queue, through which other processes reach the alarm node without ROS.

    def enqueue_command(self, command: OperatorCommand) -> int:
        """Append `command` to the queue, and return its id."""
        query = "INSERT INTO orders (record) VALUES (?)"
        return self._connection.execute(query, [command.model_dump_json()]).lastrowid or 0

    def read_pending_commands(self) -> list[tuple[int, OperatorCommand]]:
        """Return the id and content of each queued command that has no reply."""
        rows = self._read_rows("orders", "record, reply")
        return list(self._decode_rows(OperatorCommand, (row[:2] for row in rows if row[2] is None)))

    def write_reply(self, command_id: int, is_accepted: bool, message: str) -> None:
        """Store the reply to a queued command."""
        query = "UPDATE orders SET accepted = ?, reply = ? WHERE id = ?"
        self._connection.execute(query, (is_accepted, message, command_id))

    def read_reply(self, command_id: int) -> tuple[bool, str] | None:
        """Return (is_accepted, message) for a queued command, or None while it is pending."""
        query = "SELECT accepted, reply FROM orders WHERE id = ? AND reply IS NOT NULL"
        row = self._connection.execute(query, [command_id]).fetchone()
        return (bool(row[0]), row[1]) if row else None

    def delete_command(self, command_id: int) -> None:
        """Remove a command and its reply from the queue."""
        self._connection.execute("DELETE FROM orders WHERE id = ?", [command_id])

    # Detection of damage, and the reads of a recovery.

    def check_integrity(self) -> None:
        """Check every page and the records that a restart needs, and set `damage` on a failure."""
        if self._query_tolerantly("PRAGMA integrity_check(1)") != [("ok",)]:
            self.record_damage(N_("SQLite's integrity check failed"))
        if not self.damage:
            self.read_metadata()
            self.read_results()
            self.read_alarms()

    def salvage_alarms(self) -> dict[str, Alarm]:
        """Return the open and closed alarms, by id. One whose row is lost is taken from its last event."""
        rows = salvage_rows(self._connection, "alarms", "record")
        stored_alarms = {alarm.id: alarm for _, alarm in self._decode_rows(Alarm, rows)}
        event_alarms = {
            event.alarm.id: event.alarm
            for _, _, event in self.salvage_events()
            if event.alarm.id not in stored_alarms
        }
        return {**event_alarms, **stored_alarms}

    def salvage_events(self) -> Iterator[tuple[int, int, AlarmEvent]]:
        """Yield the id, wall time in nanoseconds and content of each readable event, oldest first."""
        for event_id, wall_ns, text in salvage_rows(self._connection, "changes", "wall_ns, record"):
            for _, event in self._decode_rows(AlarmEvent, [(event_id, text)]):
                yield event_id, wall_ns if isinstance(wall_ns, int) else 0, event

    def salvage_images(self) -> Iterator[tuple[str, bytes]]:
        """Return an iterator over the name and JPEG of each readable image, oldest first."""
        rows = salvage_rows(self._connection, "pictures", "name, jpeg")
        return ((name, jpeg) for _, name, jpeg in rows if _is_valid_name(name) and isinstance(jpeg, bytes))

    def _read_records(self, record_class: type[RecordType], table: str) -> Iterator[RecordType]:
        return (record for _, record in self._decode_rows(record_class, self._read_rows(table, "record")))

    def _decode_rows(
        self, record_class: type[RecordType], rows: Iterable[Sequence[Any]]
    ) -> Iterator[tuple[int, RecordType]]:
        """Yield the rowid and record of each valid row of `rows`, which holds (rowid, JSON) pairs."""
        for row_id, text in rows:
            try:
                record = schema.decode_record(record_class, text)
            except ValueError:
                self.record_damage(N_("an invalid {name} record").format(name=record_class.__name__))
            else:
                yield row_id, record

    def _decode_metadata(self, rows_by_name: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        metadata = {}
        for name, (text, checksum) in rows_by_name.items():
            try:
                metadata[name] = schema.decode_metadata(text, checksum)
            except ValueError:
                self.record_damage(N_("an invalid value of {name}").format(name=name))
        return metadata


@contextmanager
def open_journal(data_dir: Path | str, logs_damage: bool = True) -> Iterator[Journal]:
    """Open an existing journal for the `with` block, and pause garbage collection meanwhile.

    With `logs_damage`, damage that the block's reads skipped is logged as a warning.

    Raises:
        UserError: If the journal is missing, or in place of any SQLite error inside the block.
    """
    try:
        try:
            journal = Journal(data_dir)
        except OSError as error:
            raise UserError(f"the journal in {data_dir} cannot be read: {error.strerror}") from error
        with closing(journal), pause_garbage_collection():
            yield journal
    except sqlite3.Error as error:
        raise UserError(f"the journal in {data_dir} cannot be used: {error}") from error
    if journal.damage and logs_damage:
        _logger.warning("%s is damaged (%s); only its readable rows were used", journal.path, journal.damage)


def _has_valid_image_header(content: object) -> bool:
    """Return whether `content` is safe to decode. OpenCV raises for empty data or an excessive size."""
    if not isinstance(content, bytes):
        return False
    try:
        check_image_size(Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]).size)
    except (OSError, ValueError, UserError):
        return False
    return True


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable()
