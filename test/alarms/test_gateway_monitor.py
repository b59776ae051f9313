"""Tests of the `input_stale` alarms for a dead gateway and its dead links."""

from contextlib import closing

import pytest

from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.clock import SECOND_NS
from grid_perception.journal.writer import JournalWriter


@pytest.fixture
def run_engine(tmp_path):
    """Return a function that restarts an engine on one journal, and runs phases of (seconds, link faults).

    Faults of None mean no heartbeat. It returns the keys of the active alarms after each phase.
    """

    def run(*phases, mode="auto"):
        settings = AlarmSettings(pixelate_faces=False, gateway_mode=mode, start_up_s=8)
        results, now_ns = [], SECOND_NS
        with closing(AlarmEngine(JournalWriter(tmp_path, 10), None, lambda _: None, settings)) as engine:
            for duration_s, faults in phases:
                for _ in range(2 * duration_s):
                    now_ns += SECOND_NS // 2
                    if faults is not None:
                        engine.update_gateway_status(faults)
                    engine.advance_time(now_ns)
                results.append({alarm.subject.key for alarm in engine.open_alarms if alarm.active})
        return results

    return run


@pytest.mark.parametrize(("mode", "expected_keys"), [("auto", set()), ("required", {"gateway"})])
def test_gateway_that_never_reports_alarms_only_if_required(run_engine, mode, expected_keys):
    assert run_engine((7, None), (6, None), mode=mode) == [set(), expected_keys]


def test_each_link_has_own_alarm_which_outlasts_gateway(run_engine):
    healthy, faulty = {"mqtt": "", "rtu": ""}, {"mqtt": "refused", "rtu": ""}
    assert run_engine((10, healthy), (4, faulty), (15, None), (2, faulty), (2, healthy)) == [
        set(),
        {"gateway_mqtt"},
        {"gateway_mqtt", "gateway"},
        {"gateway_mqtt"},
        set(),
    ]


def test_link_that_is_not_up_yet_waits_for_start_up(run_engine):
    assert run_engine((7, {"server": "no master"}), (6, {"server": "no master"})) == [
        set(),
        {"gateway_server"},
    ]


def test_gateway_stays_required_after_restart_until_ignored(run_engine):
    run_engine((1, {"mqtt": ""}))
    assert run_engine((13, None)) == [{"gateway"}]
    assert run_engine((13, None), mode="ignored") == [set()]
    assert run_engine((13, None)) == [set()]
