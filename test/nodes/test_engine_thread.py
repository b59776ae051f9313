"""Tests that slow jobs delay neither the engine's thread nor other streams. These tests need no ROS."""

import threading

import pytest

from alarm_driver import (
    START_NS,
    FakeDetection,
    make_observation,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.alarms import frame_queue
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.errors import UserError
from grid_perception.journal.database import open_journal
from grid_perception.journal.writer import JournalWriter
from grid_perception.nodes.engine_thread import EngineThread
from grid_perception.site import asset_matching
from grid_perception.site.model import NO_SITE

TIMEOUT_S = 120


class ThreadedEngine:
    """Runs an engine as the alarm node does, and records its outputs."""

    def __init__(self, directory, anonymizer=None, site=NO_SITE):
        self.events, self.errors, self.matched_assets = [], [], []
        settings = AlarmSettings(pixelate_faces=anonymizer is not None)

        def create_engine(run_job):
            journal = JournalWriter(directory, 100)
            return AlarmEngine(journal, anonymizer, self.events.extend, settings, site, run_job=run_job)

        self.thread = EngineThread(create_engine, self.errors.append)

    def submit_observation(self, detections, index=0, **fields):
        """Wait until the engine's thread has accepted an observation."""
        observation = make_observation(detections, START_NS + index * 10**8, **fields)

        def record_states(states):
            self.matched_assets += [state.asset for state in states[:1]]

        self.thread.submit(lambda engine: engine.submit_observation(observation, record_states)).result(
            TIMEOUT_S
        )


@pytest.fixture
def release_event(monkeypatch):
    """Block feature extraction for asset matching until the returned event is set."""
    event, extract_features = threading.Event(), asset_matching.extract_features

    def extract_after_release(*arguments):
        assert event.wait(TIMEOUT_S)
        return extract_features(*arguments)

    monkeypatch.setattr(asset_matching, "extract_features", extract_after_release)
    yield event
    event.set()


def test_event_is_stored_before_its_image_and_close_waits_for_the_image(tmp_path, release_event):
    engine = ThreadedEngine(tmp_path, lambda jpeg, *_: release_event.wait(TIMEOUT_S) and render_wall_jpeg(1))
    engine.submit_observation([FakeDetection("broken_strand")], jpeg=render_wall_jpeg())
    (event,) = engine.events
    with open_journal(tmp_path) as journal:
        assert event.stored and journal.get_image(event.evidence.picture) is None
        release_event.set()
        engine.thread.close(TIMEOUT_S)
        assert journal.get_image(event.evidence.picture) == render_wall_jpeg(1)


def test_registration_delays_only_its_own_stream_whose_overflow_is_a_gap(
    tmp_path, release_event, monkeypatch
):
    monkeypatch.setattr(frame_queue, "MAX_WAITING_FRAMES", 2)
    engine = ThreadedEngine(tmp_path, site=make_two_station_site(tmp_path))
    for index in range(4):
        engine.submit_observation(make_switch_row(0, 0, 0), index, jpeg=None if index else render_wall_jpeg())
    engine.submit_observation([FakeDetection("broken_strand")])
    assert ([event.alarm.kind for event in engine.events], engine.matched_assets) == (["strand_defect"], [])
    release_event.set()
    engine.thread.close(TIMEOUT_S)
    assert (engine.matched_assets, engine.errors) == (["Q1"] * 3, [])
    with open_journal(tmp_path) as journal:
        assert [gap.reason for gap in journal.read_gaps()] == ["the alarm node was overloaded"]


def test_failed_job_is_a_gap_and_later_frames_are_processed(tmp_path, monkeypatch):
    monkeypatch.setattr(asset_matching, "extract_features", lambda *_: 1 / 0)
    engine = ThreadedEngine(tmp_path, site=make_two_station_site(tmp_path))
    for index in range(3):
        engine.submit_observation(make_switch_row(0), index, jpeg=None if index else render_wall_jpeg())
    engine.thread.close(TIMEOUT_S)
    assert ([type(error) for error in engine.errors], len(engine.matched_assets)) == ([ZeroDivisionError], 2)
    with open_journal(tmp_path) as journal:
        assert [gap.reason for gap in journal.read_gaps()] == ["the alarm node failed: ZeroDivisionError"]


def test_constructor_propagates_start_up_error():
    def create_engine(_):
        raise UserError("invalid site file")

    with pytest.raises(UserError, match="invalid site file"):
        EngineThread(create_engine, pytest.fail)
