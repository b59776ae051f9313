"""Tests of the cursor on journals that are pruned, recovered and replaced."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from benchmarks.gateway_rig import write_event
from grid_perception.gateway.link_status import LinkStatus
from grid_perception.gateway.mqtt.event_cursor import EventCursor
from grid_perception.journal.database import JOURNAL_NAME, open_journal
from grid_perception.journal.recovery import recover_journal


@pytest.fixture
def read_new_events(tmp_path, data_dir):
    """Return a function that reloads a cursor, and returns (alarm id, has previous_id) of each new event."""

    def read():
        cursor = EventCursor(tmp_path / "cursor", LinkStatus("mqtt", 0))
        with open_journal(data_dir) as journal:
            events = cursor.read_events(journal, 100)
        if events:
            cursor.store_position(events[-1].id)
        return [(entry.event.alarm.id, entry.previous_id is not None) for entry in events]

    for number in (1, 2):
        write_event(data_dir, number)
    assert read() == [("A1", False), ("A2", True)]
    return read


def execute_sql(data_dir, script):
    with closing(sqlite3.connect(data_dir / JOURNAL_NAME)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("last_evicted", "expected_events"),
    [("A1", [("A3", True), ("A4", True)]), ("A2", [("A3", False), ("A4", True)]), ("A3", [("A4", False)])],
)
def test_eviction_breaks_chain_only_if_events_may_be_missing(
    data_dir, read_new_events, last_evicted, expected_events
):
    for number in (3, 4):
        write_event(data_dir, number)
    execute_sql(data_dir, f"DELETE FROM changes WHERE alarm <= '{last_evicted}'")
    assert read_new_events() == expected_events
    assert read_new_events() == []


def test_recovered_journal_continues_at_cursor(data_dir, read_new_events):
    write_event(data_dir, 3)
    with open_journal(data_dir) as journal:
        journal.acquire_lock()
        recover_journal(journal)
    assert read_new_events() == [("A3", True)]


def test_other_journal_with_lower_or_equal_row_ids_is_read_from_start(data_dir, read_new_events):
    for first_number in (10, 20):
        shutil.rmtree(data_dir)
        write_event(data_dir, first_number)
        write_event(data_dir, first_number + 1)
        execute_sql(data_dir, "UPDATE changes SET rowid = 1 + substr(alarm, 3)")
        assert read_new_events() == [(f"A{first_number}", False), (f"A{first_number + 1}", True)]


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"9" * 30 + b"-00000000"])
def test_damaged_cursor_repeats_events(tmp_path, read_new_events, content):
    (tmp_path / "cursor").write_bytes(content)
    assert read_new_events() == [("A1", False), ("A2", True)]
