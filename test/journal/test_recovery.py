"""Recovery of damaged and deleted journals, and event ids."""

import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from alarm_driver import NORTH, AlarmDriver, FakeDetection, render_wall_jpeg
from grid_perception.alarms.records import AlarmEvent, OperatorCommand
from grid_perception.alarms.storage import JournalBatch
from grid_perception.journal import files, recovery
from grid_perception.journal.command_queue import submit_command
from grid_perception.journal.damage_alarm import create_damage_alarm
from grid_perception.journal.database import JOURNAL_NAME, Journal, open_journal
from grid_perception.journal.retention import enforce_size_limit
from grid_perception.reports.patrol import write_report

PAGE_SIZE = 4096
VERSION_OFFSET = 60  # of the big-endian `user_version` in SQLite's file header
BACKUP_NAME = "journal-damaged-0001.sqlite3"


def raise_alarm(driver, class_name, jpeg=None):
    driver.feed_frames([FakeDetection(class_name, class_name)], is_photo=True, jpeg=jpeg)


def split_alarms(alarms):
    """Return the alarms about faults, by id, and the messages of the `journal_damaged` alarms."""
    faults = {alarm.id: alarm for alarm in alarms if alarm.kind != "journal_damaged"}
    return faults, [alarm.message for alarm in alarms if alarm.kind == "journal_damaged"]


def read_event_ids(data_dir):
    with open_journal(data_dir) as journal:
        return [(event_id, event.event) for event_id, event in journal.read_events_after(0, 10**6)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Return the bytes of a journal with two open alarms and a closed one, and the open alarms by id."""
    driver = AlarmDriver(tmp_path_factory.mktemp("original"))
    raise_alarm(driver, "broken_strand", render_wall_jpeg(0))
    raise_alarm(driver, "insulator_broken")
    driver.execute_command("close", "alarm-2")
    raise_alarm(driver, "fuse_open", render_wall_jpeg(1))
    driver.execute_command("acknowledge", "alarm-1")
    driver.engine.close()
    # A truncation then removes the same rows, whatever the size of a record.
    with open_journal(driver.data_dir) as journal:
        journal.write_batch(JournalBatch(images={"last": render_wall_jpeg(2)}))
    alarms, _ = split_alarms(driver.open_alarms)
    assert sorted(alarms) == ["alarm-1", "alarm-3"]
    return (driver.data_dir / JOURNAL_NAME).read_bytes(), alarms


def overwrite(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def change_alarm_row(content, text, replacement):
    """Overwrite the last `text` on the root page of the `alarms` table, which is the fourth page."""
    return overwrite(content, content.rindex(text, 3 * PAGE_SIZE, 4 * PAGE_SIZE), replacement)


DAMAGE_BY_NAME = {
    "invalid_json": lambda content: change_alarm_row(content, b"fuse is open", b'"'),
    "valid_json": lambda content: change_alarm_row(content, b"fuse is open", b"m"),
    "invalid_utf8": lambda content: change_alarm_row(content, b"fuse is open", b"\xff"),
    "last_page_cut": lambda content: content[:-PAGE_SIZE],
    "cut_inside_page": lambda content: content[:-5000],
    "alarm_page_zeroed": lambda content: overwrite(content, 3 * PAGE_SIZE, bytes(PAGE_SIZE)),
    "metadata_page_zeroed": lambda content: overwrite(content, PAGE_SIZE, bytes(PAGE_SIZE)),
    "header_zeroed": lambda content: overwrite(content, 0, bytes(PAGE_SIZE)),
    "version_low_byte": lambda content: overwrite(content, VERSION_OFFSET + 3, b"\x41"),
    "version_high_byte": lambda content: overwrite(content, VERSION_OFFSET, b"\x01"),
    "version_negative": lambda content: overwrite(content, VERSION_OFFSET, b"\x80"),
    "schema_changed": lambda content: overwrite(content, content.index(b"picture TEXT"), b"\xfe"),
    "metadata_changed": lambda content: overwrite(content, content.index(b'"stations"'), b'"x'),
}


@pytest.mark.parametrize("damage_name", DAMAGE_BY_NAME)
def test_damaged_journal_is_readable_then_kept_aside_and_recovered(tmp_path, original, damage_name):
    content, expected_alarms = original
    damaged_content = DAMAGE_BY_NAME[damage_name](content)
    (tmp_path / JOURNAL_NAME).write_bytes(damaged_content)
    assert write_report(tmp_path, tmp_path / "report")[0].read_text().count("fuse is open")
    with open_journal(tmp_path) as journal:
        assert split_alarms(journal.read_alarms())[0] == expected_alarms

    driver = AlarmDriver(tmp_path)
    alarms, (message,) = split_alarms(driver.open_alarms)
    assert alarms == expected_alarms
    assert BACKUP_NAME in message
    assert (tmp_path / BACKUP_NAME).read_bytes() == damaged_content
    assert stat.S_IMODE((tmp_path / JOURNAL_NAME).stat().st_mode) == 0o600
    assert driver.engine.get_evidence_image(alarms["alarm-1"].evidence.picture) == render_wall_jpeg(0)

    raise_alarm(driver, "plate_unsealed")
    assert driver.raised_alarms == [("journal_damaged", ""), ("plate_unsealed", "")]
    assert all(event.stored for event in driver.events)
    assert len({"alarm-2", *(alarm.id for alarm in driver.open_alarms)}) == 5
    driver.engine.close()
    restarted = AlarmDriver(tmp_path)
    assert split_alarms(restarted.open_alarms) == split_alarms(driver.open_alarms)
    assert not restarted.events


@pytest.mark.slow
def test_any_changed_byte_keeps_the_open_alarms(tmp_path, original):
    content, expected_alarms = original
    rng = random.Random(0)
    # Page headers and cell pointers are few bytes, so they are sampled separately.
    offsets = [page * PAGE_SIZE + rng.randrange(12) for page in range(16) for _ in range(2)]
    offsets += rng.sample([offset for offset in range(100, 7 * PAGE_SIZE) if content[offset]], 40)
    for index, offset in enumerate(offsets):
        data_dir = tmp_path / str(index)
        data_dir.mkdir()
        changed_byte = bytes([content[offset] ^ rng.randrange(1, 256)])
        (data_dir / JOURNAL_NAME).write_bytes(overwrite(content, offset, changed_byte))
        driver = AlarmDriver(data_dir)
        driver.engine.close()
        assert split_alarms(driver.open_alarms)[0] == expected_alarms, offset
        assert not driver.engine.storage_error, offset


@pytest.mark.parametrize("content", [b"", b"not a database" * 1000], ids=["empty", "text"])
def test_unreadable_file_raises_an_alarm(tmp_path, content):
    (tmp_path / JOURNAL_NAME).write_bytes(content)
    with open_journal(tmp_path) as journal:
        assert [alarm.kind for alarm in journal.read_alarms()] == ["journal_damaged"]
    driver = AlarmDriver(tmp_path)
    assert [alarm.kind for alarm in driver.read_stored_alarms()] == ["journal_damaged"]


JPEG_DAMAGE_BY_NAME = {
    "empty": lambda jpeg: b"",
    "excessive_size": lambda jpeg: overwrite(jpeg, jpeg.index(b"\xff\xc0") + 5, b"\xf0\x00" * 2),
    "one_pixel": lambda jpeg: overwrite(jpeg, jpeg.index(b"\xff\xc0") + 5, b"\x00\x01" * 2),
    "truncated": lambda jpeg: jpeg[:1000],
}


@pytest.mark.parametrize("damage_name", JPEG_DAMAGE_BY_NAME)
def test_damaged_evidence_image_gives_an_unverified_alarm(tmp_path, damage_name):
    def inspect_defect(track_name):
        driver = AlarmDriver(tmp_path)
        driver.move_to(NORTH)
        driver.feed_frames([FakeDetection("broken_strand", track_name)], duration_s=3, jpeg=jpeg)
        driver.engine.close()
        return driver

    jpeg = render_wall_jpeg(0)
    inspect_defect("first")
    with closing(sqlite3.connect(tmp_path / JOURNAL_NAME)) as connection, connection:
        connection.execute("UPDATE pictures SET jpeg = ?", [JPEG_DAMAGE_BY_NAME[damage_name](jpeg)])
    jpeg += b"\0"  # the same view under another image name

    assert [alarm.id for alarm in inspect_defect("second").open_alarms] == ["alarm-1", "alarm-2"]


def test_events_on_both_sides_of_a_damaged_page_keep_their_ids(tmp_path):
    with closing(Journal(tmp_path, create=True)) as journal:
        for batch_index in range(10):
            alarms = [create_damage_alarm(f"event {batch_index}-{index}") for index in range(10)]
            journal.write_batch(
                JournalBatch([AlarmEvent(event="raised", stamp_ns=0, alarm=a) for a in alarms])
            )
    event_ids = read_event_ids(tmp_path)
    content = (tmp_path / JOURNAL_NAME).read_bytes()
    page_offset = content.index(b"event 5-5") // PAGE_SIZE * PAGE_SIZE
    lost_count = content[page_offset : page_offset + PAGE_SIZE].count(b'"event":"raised"')
    (tmp_path / JOURNAL_NAME).write_bytes(overwrite(content, page_offset, bytes(PAGE_SIZE)))
    readable_ids = read_event_ids(tmp_path)
    assert 0 < lost_count == 100 - len(readable_ids)
    assert set(readable_ids) < set(event_ids)

    AlarmDriver(tmp_path).engine.close()
    *recovered_ids, new_id = read_event_ids(tmp_path)
    assert recovered_ids == readable_ids
    assert new_id > event_ids[-1]


def test_event_ids_increase_after_eviction_and_a_clock_reset(tmp_path, monkeypatch):
    batch = JournalBatch([AlarmEvent(event="raised", stamp_ns=0, alarm=create_damage_alarm("any"))])
    with closing(Journal(tmp_path, create=True)) as journal:
        journal.write_batch(batch)
        cursor = journal.get_last_event_id()
        enforce_size_limit(journal, 1, 0)
        assert journal.read_events_after(0, 10) == []
        monkeypatch.setattr("time.time_ns", lambda: 0)
        journal.write_batch(batch)
        assert journal.read_events_after(cursor, 10) == [(cursor + 1, batch.events[0])]


FILE_OPERATIONS = {
    "directory_deleted": shutil.rmtree,
    "database_deleted": lambda data_dir: (data_dir / JOURNAL_NAME).unlink(),
    "wal_deleted": lambda data_dir: (data_dir / f"{JOURNAL_NAME}-wal").unlink(),
    "database_emptied": lambda data_dir: (data_dir / JOURNAL_NAME).write_bytes(b""),
}


@pytest.mark.parametrize("operation_name", FILE_OPERATIONS)
def test_running_engine_stores_its_open_alarms_in_a_new_journal(tmp_path, operation_name):
    data_dir = tmp_path / "data"
    driver = AlarmDriver(data_dir)
    raise_alarm(driver, "broken_strand", render_wall_jpeg())
    cursor, _ = read_event_ids(data_dir)[-1]
    FILE_OPERATIONS[operation_name](data_dir)
    raise_alarm(driver, "fuse_open")
    driver.advance_time(0.2)

    assert all(event.stored for event in driver.events)
    with open_journal(data_dir) as journal:
        assert not journal.acquire_lock()
        stored_alarms = {alarm.kind: alarm for alarm in journal.read_alarms()}
        assert sorted(stored_alarms) == ["fuse_open", "journal_damaged", "strand_defect"]
        assert stored_alarms == {alarm.kind: alarm for alarm in driver.open_alarms}
        assert journal.get_image(stored_alarms["strand_defect"].evidence.picture) == render_wall_jpeg()
        assert journal.get_metadata("settings")
        new_events = [event for _, event in journal.read_events_after(cursor, 10) if event.event == "raised"]
        assert [event.alarm.kind for event in new_events] == ["fuse_open", "journal_damaged"]
    assert stat.S_IMODE(data_dir.stat().st_mode) == 0o700


def test_command_recovers_a_damaged_journal_without_a_node(tmp_path, original):
    (tmp_path / JOURNAL_NAME).write_bytes(original[0][:-PAGE_SIZE])
    with open_journal(tmp_path) as journal:
        command = OperatorCommand(verb="acknowledge", target="all", user="operator")
        assert submit_command(journal, command) == "acknowledged: alarm-3"
    unacknowledged_kinds = [
        alarm.kind for alarm in AlarmDriver(tmp_path).open_alarms if not alarm.acknowledged
    ]
    assert unacknowledged_kinds == ["journal_damaged"]


def test_recovery_that_is_interrupted_between_renames_is_completed(tmp_path, original, monkeypatch):
    def move_aside_and_exit(path, backup_path):
        path.replace(backup_path)
        raise SystemExit

    (tmp_path / JOURNAL_NAME).write_bytes(original[0][:-PAGE_SIZE])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(files, "install_staged_database", move_aside_and_exit)
        AlarmDriver(tmp_path)
    alarms, messages = split_alarms(AlarmDriver(tmp_path).open_alarms)
    assert (alarms, len(messages)) == (original[1], 1)


def test_recovery_omits_the_history_if_the_disk_is_too_full(tmp_path, original, monkeypatch):
    def raise_disk_full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    (tmp_path / JOURNAL_NAME).write_bytes(original[0][:-PAGE_SIZE])
    monkeypatch.setattr(recovery, "insert_events", raise_disk_full)
    alarms, (message,) = split_alarms(AlarmDriver(tmp_path).read_stored_alarms())
    assert alarms == original[1]
    assert "no history" in message


def test_only_the_last_three_damaged_files_are_kept(tmp_path):
    for _ in range(5):
        (tmp_path / JOURNAL_NAME).write_bytes(b"")
        AlarmDriver(tmp_path).engine.close()
    assert sorted(path.stem[-1] for path in tmp_path.glob("journal-damaged-*.sqlite3")) == ["3", "4", "5"]
