import os
import random
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from alarm_driver import NORTH, SOUTH, AlarmDriver, FakeDetection, make_observation, render_wall_jpeg
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.records import OperatorCommand
from grid_perception.core.errors import UserError
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.journal import writer
from grid_perception.journal.command_queue import submit_command
from grid_perception.journal.database import JOURNAL_NAME, open_journal
from grid_perception.journal.writer import JournalWriter


def feed_violation_photo(driver, seed=0):
    """Feed a photo of a new bare-headed person before the wall `seed`. People need no image registration."""
    driver.feed_frames(
        [FakeDetection("no_helmet", uuid.uuid4().hex)], is_photo=True, jpeg=render_wall_jpeg(seed)
    )


def test_event_is_stored_before_it_is_published(tmp_path):
    was_stored = []

    def publish_events(events):
        with open_journal(tmp_path) as journal:
            was_stored.append(journal.read_alarms() == [events[0].alarm])

    journal_writer = JournalWriter(tmp_path, limit_mb=1000)
    engine = AlarmEngine(journal_writer, FaceAnonymizer(), publish_events)
    engine.process_observation(make_observation([FakeDetection("broken_strand")], 1))
    assert was_stored == [True]
    assert journal_writer._journal.query_value("PRAGMA synchronous") == 2  # FULL


def test_restart_restores_state_user_and_next_id(tmp_path):
    driver = AlarmDriver(tmp_path)
    feed_violation_photo(driver)
    driver.execute_command("shelve", duration_s=600, note="crew on the way")
    driver.engine.close()
    restarted = AlarmDriver(tmp_path)
    assert restarted.open_alarms == driver.open_alarms
    assert driver.open_alarms[0].user == "operator"
    assert abs(driver.open_alarms[0].user_ns - time.time_ns()) < 600e9
    feed_violation_photo(restarted, seed=1)
    assert restarted.open_alarms[1].id == "alarm-2"


def test_evidence_has_the_pose_at_the_frame_stamp(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.move_to(NORTH)
    capture_ns = driver.now_ns
    driver.move_to(SOUTH)
    driver.feed_frames([FakeDetection("broken_strand")], stamp_ns=capture_ns, is_photo=True)
    assert driver.open_alarms[0].evidence.pose == NORTH


def test_files_are_accessible_to_their_owner_only(tmp_path):
    driver = AlarmDriver(tmp_path / "data")
    feed_violation_photo(driver)
    paths = [tmp_path / "data", *(tmp_path / "data").iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600, 0o600]


def test_size_limit_holds_and_open_alarms_keep_their_images(tmp_path):
    driver = AlarmDriver(tmp_path, journal_limit_mb=1)
    for seed in range(80):
        feed_violation_photo(driver, seed)
        if seed:
            driver.execute_command("close", f"alarm-{seed + 1}")
    feed_violation_photo(driver, 99)
    assert [driver.engine.get_evidence_image(alarm.evidence.picture) for alarm in driver.open_alarms] == [
        render_wall_jpeg(0),
        render_wall_jpeg(99),
    ]
    driver.engine.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10**6


def test_new_alarms_are_stored_without_images_when_open_alarms_fill_the_journal(tmp_path):
    driver = AlarmDriver(tmp_path, journal_limit_mb=1)
    for seed in range(40):
        feed_violation_photo(driver, seed)
    assert len(driver.read_stored_alarms()) == 40
    assert driver.engine.get_evidence_image(driver.open_alarms[0].evidence.picture) == render_wall_jpeg(0)
    assert "journal_limit_mb" in driver.engine.get_warnings()[0]


@contextmanager
def simulate_full_disk():
    """Set RLIMIT_FSIZE to 0 for the `with` block, so that every write to a file fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_alarms_are_published_on_a_full_disk_and_stored_later(tmp_path, is_full_at_start):
    driver = None if is_full_at_start else AlarmDriver(tmp_path)
    with simulate_full_disk():
        driver = driver or AlarmDriver(tmp_path)
        feed_violation_photo(driver)
        storage_error = driver.engine.storage_error
    assert "not being stored" in storage_error
    assert [event.stored for event in driver.events] == [False]
    driver.advance_time(6)
    assert (driver.engine.storage_error, driver.read_stored_alarms()) == ("", driver.open_alarms)


def test_image_is_not_stored_when_anonymization_fails(tmp_path):
    events = []
    anonymizer = FaceAnonymizer(str(tmp_path / "missing"))
    engine = AlarmEngine(JournalWriter(tmp_path, limit_mb=1000), anonymizer, events.extend)
    engine.process_observation(make_observation([FakeDetection("broken_strand")], 1, jpeg=render_wall_jpeg()))
    assert events[0].stored and engine.get_evidence_image(events[0].alarm.evidence.picture) is None
    assert "faces cannot be pixelated" in engine.get_warnings()[0]


def test_second_writer_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LOCK_TIMEOUT_S", 0)
    driver = AlarmDriver(tmp_path)
    with pytest.raises(UserError, match="another alarm node"):
        AlarmDriver(tmp_path)
    driver.engine.close()


@pytest.mark.parametrize(
    "migration", ["PRAGMA user_version = 2", "PRAGMA user_version = 99; CREATE TABLE notes (text TEXT)"]
)
def test_newer_format_is_rejected_and_unmodified_while_alarms_are_published(tmp_path, migration):
    data_dir = tmp_path / "copy"
    AlarmDriver(tmp_path / "original").engine.close()
    with closing(sqlite3.connect(tmp_path / "original" / JOURNAL_NAME)) as connection:
        connection.executescript(migration)
        shutil.copytree(tmp_path / "original", data_dir)  # with the migration still in the WAL
    paths = [data_dir / JOURNAL_NAME, data_dir / f"{JOURNAL_NAME}-wal"]
    expected_contents = [path.read_bytes() for path in paths]

    with pytest.raises(UserError, match="has format"), open_journal(data_dir):
        pass
    driver = AlarmDriver(data_dir)
    feed_violation_photo(driver)
    driver.engine.close()

    assert driver.events and not any(event.stored for event in driver.events)
    assert "not being stored" in driver.engine.storage_error
    assert "has format" in driver.engine.storage_error
    assert [path.read_bytes() for path in paths] == expected_contents


@pytest.mark.parametrize("is_node_running", [False, True])
def test_submit_command_works_with_or_without_a_running_node(tmp_path, is_node_running):
    driver, replies = AlarmDriver(tmp_path), []
    feed_violation_photo(driver)

    def submit_shelve_command():
        with open_journal(tmp_path) as journal:
            command = OperatorCommand(verb="shelve", target="alarm-1", user="operator", duration_s=600)
            replies.append(submit_command(journal, command))

    if not is_node_running:
        driver.engine.close()
    thread = threading.Thread(target=submit_shelve_command)
    thread.start()
    while is_node_running and thread.is_alive():
        driver.advance_time(0.2)
        time.sleep(0.02)
    thread.join()
    assert replies == ["shelved: alarm-1"]
    assert (driver if is_node_running else AlarmDriver(tmp_path)).alarm_states == ["shelved"]


def run_writer_loop(directory, pipe):
    """Raise and acknowledge alarms until killed, logging each published or accepted one to `pipe`."""

    def publish_events(events):
        for event in events:
            if event.event == "raised":
                os.write(pipe, f"raised {event.alarm.id}\n".encode())

    driver = AlarmDriver(directory, on_events=publish_events, flood_limit=10**6)
    os.write(pipe, b"started -\n")
    while True:
        feed_violation_photo(driver, random.randrange(4))
        alarm = driver.open_alarms[-1]
        if random.random() < 0.8 and driver.execute_command("acknowledge", alarm.id)[0]:
            os.write(pipe, f"acknowledged {alarm.id}\n".encode())


def kill_writers_repeatedly(directory):
    """Start and SIGKILL a writer 100 times, and print their logs. Forking avoids repeated imports."""
    rng, log_entries = random.Random(1), []
    for _ in range(100):
        read_descriptor, write_descriptor = os.pipe()
        child_pid = os.fork()
        if child_pid == 0:
            try:
                run_writer_loop(directory, write_descriptor)
            finally:
                os._exit(1)
        os.close(write_descriptor)
        with os.fdopen(read_descriptor) as pipe:
            lines = [pipe.readline() for _ in range(rng.randrange(5))]  # 0 lines: killed during start-up
            time.sleep(rng.uniform(0, 0.01))
            os.kill(child_pid, signal.SIGKILL)
            assert os.WIFSIGNALED(os.waitpid(child_pid, 0)[1])
            log_entries += lines + pipe.readlines()
    print("".join(log_entries), end="")


def test_sigkill_loses_no_published_alarm_or_accepted_acknowledgement(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    output = subprocess.check_output([sys.executable, __file__, tmp_path], env=environment, text=True)
    log_entries = [line.split() for line in output.splitlines()]
    raised_ids = [alarm_id for event, alarm_id in log_entries if event == "raised"]
    acknowledged = {alarm_id for event, alarm_id in log_entries if event == "acknowledged"}
    assert len(raised_ids) == len(set(raised_ids)) > 50 and len(acknowledged) > 20

    with open_journal(tmp_path) as journal:
        stored = {alarm.id: alarm for alarm in journal.read_alarms() + journal.read_alarms(is_open=False)}
        assert all(journal.get_image(stored[alarm_id].evidence.picture) for alarm_id in raised_ids)
        assert all(stored[alarm_id].acknowledged for alarm_id in acknowledged)
        assert journal.query_value("PRAGMA integrity_check") == "ok"


if __name__ == "__main__":
    kill_writers_repeatedly(sys.argv[1])
