"""Checks that files written by an earlier version are read in full. See fixtures/README.md."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from alarm_driver import AlarmDriver
from grid_perception.alarms.records import (
    Alarm,
    AlarmEvent,
    AssetResult,
    Evidence,
    Gap,
    OperatorCommand,
    Subject,
)
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.inference.bundle import MANIFEST_NAME, Bundle
from grid_perception.journal.command_queue import read_stored_site
from grid_perception.journal.database import JOURNAL_NAME, Journal, open_journal
from grid_perception.profiles.profile import load_profile
from grid_perception.site.model import load_site

FIXTURES = Path(__file__).resolve().parent / "fixtures"
EXPECTED_JOURNAL = json.loads((FIXTURES / "journal_expected.json").read_bytes())
EXPECTED_MODEL_HASHES = json.loads((FIXTURES / "model_hashes.json").read_bytes())
FIELDS_ADDED_LATER = {
    "possible_repeat_of",
    "verdict",
    "suppressed_count",
    "class_name",
    "location",
    "placement",
    "merged_into",
    "angle_deg",
    "angle_uncertainty_deg",
    "is_angle_directed",
    "sighting_count",
    "other_frame_ids",
    "source",
}


@pytest.fixture
def data_dir(tmp_path):
    """Return a directory with a copy of the fixture journal."""
    shutil.copyfile(FIXTURES / JOURNAL_NAME, tmp_path / JOURNAL_NAME)
    return tmp_path


@pytest.fixture
def journal(data_dir):
    """Yield a connection to a copy of the fixture journal."""
    with open_journal(data_dir) as journal:
        yield journal


def dump_records(records):
    """Return the fields that each pydantic record was stored with, as JSON values."""
    dumps = [record.model_dump_json(exclude_unset=True) for record in records]
    return [json.loads(text, object_hook=remove_pose_frame_id) for text in dumps]


def remove_pose_frame_id(fields):
    """Remove the fifth element of each pose in `fields`, which is newer than the fixture and must be ""."""
    for name in fields.keys() & {"pose", "start_pose", "end_pose"}:
        if fields[name] is not None:
            assert fields[name].pop(4) == ""
    return fields


def select_stored_keys(loaded, stored):
    """Return the nested dictionary `loaded` without the keys that `stored` lacks, the newer settings."""
    if isinstance(stored, list):
        assert len(loaded) == len(stored)
        return list(map(select_stored_keys, loaded, stored))
    if not isinstance(stored, dict):
        return loaded
    return {key: select_stored_keys(loaded[key], value) for key, value in stored.items()}


def read_schema(data_dir):
    """Return the format version and the SQL definitions of the journal in `data_dir`."""
    with closing(sqlite3.connect(data_dir / JOURNAL_NAME)) as connection:
        version = connection.execute("PRAGMA user_version").fetchone()
        return version, connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()


def test_journal_alarms_keep_every_field_and_their_state(journal):
    open_alarms, closed_alarms = journal.read_alarms(), journal.read_alarms(is_open=False)
    assert dump_records(open_alarms) == EXPECTED_JOURNAL["open_alarms"]
    assert dump_records(closed_alarms) == EXPECTED_JOURNAL["closed_alarms"]
    states = {alarm.id: alarm.state.value for alarm in open_alarms + closed_alarms}
    assert states == EXPECTED_JOURNAL["states"]
    assert set(states.values()) == {"unacknowledged", "acknowledged", "shelved", "out_of_service", "normal"}


def test_journal_history_keeps_every_field(journal):
    assert dump_records(journal.read_events()) == EXPECTED_JOURNAL["events"]
    assert dump_records(journal.read_results()) == EXPECTED_JOURNAL["results"]
    assert dump_records(journal.read_gaps()) == EXPECTED_JOURNAL["gaps"]
    route = [[stamp_ns, pose.to_summary()] for stamp_ns, pose in journal.read_route()]
    assert route == EXPECTED_JOURNAL["route"]


def test_journal_pending_command_keeps_every_field(journal):
    commands = [[command_id, command.model_dump()] for command_id, command in journal.read_pending_commands()]
    assert commands == EXPECTED_JOURNAL["pending_commands"]


def test_journal_images_are_unchanged(journal):
    image_names = {alarm.evidence.picture for alarm in journal.read_alarms()} - {""}
    digests = {name: hashlib.sha256(journal.get_image(name)).hexdigest() for name in image_names}
    assert digests == EXPECTED_JOURNAL["image_sha256"]


def test_journal_metadata_keeps_every_field(journal):
    expected = EXPECTED_JOURNAL["metadata"]
    assert {name: journal.get_metadata(name) for name in expected} == expected
    site = read_stored_site(journal).model_dump(mode="json")
    assert select_stored_keys(site, expected["site"]) == expected["site"]
    settings = AlarmSettings(**journal.get_metadata("settings")).model_dump()
    assert select_stored_keys(settings, expected["settings"]) == expected["settings"]


def test_fixture_journal_has_a_non_default_value_for_every_stored_field(journal):
    """Guard the comparisons above, which cannot detect the loss of a field that holds its default."""
    events = list(journal.read_events())
    alarms = [event.alarm for event in events]
    records_by_class = {
        AlarmEvent: events,
        Alarm: alarms,
        Evidence: [alarm.evidence for alarm in alarms],
        Subject: [alarm.subject for alarm in alarms],
        AssetResult: journal.read_results(),
        Gap: journal.read_gaps(),
        OperatorCommand: [command for _, command in journal.read_pending_commands()],
    }
    for record_class, records in records_by_class.items():
        for name, field in record_class.model_fields.items():
            if not field.exclude and name not in FIELDS_ADDED_LATER:
                assert any(getattr(record, name) != field.default for record in records), (record_class, name)


def test_journal_is_undamaged_and_keeps_its_event_ids(journal):
    journal.check_integrity()
    event_ids = [event_id for event_id, _ in journal.read_events_after(0, 1000)]
    assert event_ids == list(range(1, len(EXPECTED_JOURNAL["events"]) + 1))
    assert not journal.damage


def test_alarm_row_without_a_checksum_is_recovered_from_its_last_event(data_dir):
    with closing(sqlite3.connect(data_dir / JOURNAL_NAME)) as connection, connection:
        connection.execute("UPDATE alarms SET record = replace(record, '{', '[') WHERE id = 'alarm-2'")
    driver = AlarmDriver(data_dir)
    expected = [alarm for alarm in EXPECTED_JOURNAL["open_alarms"] if alarm["id"] != "alarm-1"]
    assert all(alarm["id"] in {restored.id for restored in driver.open_alarms} for alarm in expected)
    assert driver.raised_alarms == [("journal_damaged", "")]


def test_new_journal_has_the_fixture_schema(data_dir):
    Journal(data_dir / "new", create=True).close()
    assert read_schema(data_dir / "new") == read_schema(data_dir)


def test_engine_restores_the_journal_and_executes_its_pending_command(data_dir):
    driver = AlarmDriver(data_dir)
    driver.engine.close()
    shelved, *unchanged = driver.open_alarms
    assert driver.event_names == ["shelved"]
    assert (shelved.id, shelved.user, shelved.note) == ("alarm-1", "dispatcher", "planned work")
    assert dump_records(unchanged) == EXPECTED_JOURNAL["open_alarms"][1:]
    with open_journal(data_dir) as journal:
        assert journal.read_reply(1) == (True, "shelved: alarm-1")
        assert journal.get_metadata("next_id") == EXPECTED_JOURNAL["metadata"]["next_id"]


def test_site_file_keeps_every_field():
    expected = yaml.safe_load((FIXTURES / "site.yaml").read_bytes())
    expected["stations"][0]["picture"] = str(FIXTURES / "north.jpg")
    site = load_site(FIXTURES / "site.yaml").model_dump(mode="json")
    assert select_stored_keys(site, expected) == expected


def test_profile_keeps_every_field():
    expected = yaml.safe_load((FIXTURES / "profile.yaml").read_bytes())
    expected["site"] = str(FIXTURES / "site.yaml")
    expected["data_dir"] = str(FIXTURES / "data")
    expected["models"]["strand"]["model"] = str(FIXTURES / "manifests" / "strand")
    profile = load_profile(FIXTURES / "profile.yaml").model_dump(mode="json")
    assert select_stored_keys(profile, expected) == expected


@pytest.mark.parametrize("task", ["switch", "component", "strand", "safety"])
def test_manifest_keeps_every_field_and_its_model_hash(task):
    directory = FIXTURES / "manifests" / task
    bundle = Bundle.from_directory(directory)
    assert dump_records([bundle.manifest]) == [json.loads((directory / MANIFEST_NAME).read_bytes())]
    assert bundle.model_hash == EXPECTED_MODEL_HASHES[task]
