"""Tests that no invalid, blocked or stale value becomes a good one, and of the link's timers."""

import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from benchmarks.gateway_rig import write_event
from grid_perception.alarms.settings import ALARM_KINDS
from grid_perception.alarms.storage import JournalBatch
from grid_perception.gateway.iec104.rtu_positions import PositionMapper
from grid_perception.gateway.journal_monitor import AlarmSnapshot, JournalMonitor
from grid_perception.gateway.link_status import LinkState, LinkStatus
from grid_perception.gateway.point_list import Point
from grid_perception.gateway.point_values import ALARM_ADDRESSES, PointValue, Quality
from grid_perception.gateway.server_points import build_server_points
from grid_perception.gateway.settings import ServerSettings
from grid_perception.gateway.switch_table import SwitchTable
from grid_perception.journal.database import Journal
from grid_perception.site.switch_positions import BAD, GOOD, INTERMEDIATE, INVALID, OFF, ON, QUESTIONABLE

SERVER = ServerSettings(common_address=1, points=[Point(ioa=1001, asset="Q1")])
UNKNOWN = Quality.INVALID | Quality.NOT_TOPICAL


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0.0)


def make_state(double_point, validity=GOOD):
    return SimpleNamespace(
        asset="Q1",
        position="",
        double_point=double_point,
        validity=validity,
        expected="",
        verification="",
        angle_deg=0,
    )


def get_switch_point(table):
    return build_server_points(SERVER, {}, AlarmSnapshot(), table.get_measurements())[1001]


@pytest.mark.parametrize(
    ("state", "age_s", "expected_point"),
    [
        (None, 0, PointValue(BAD, UNKNOWN)),
        (make_state(ON), 0, PointValue(ON)),
        (make_state(INTERMEDIATE), 0, PointValue(INTERMEDIATE)),
        (make_state(INTERMEDIATE, QUESTIONABLE), 0, PointValue(INTERMEDIATE, Quality.INVALID)),
        (make_state(ON, INVALID), 0, PointValue(ON, Quality.INVALID)),
        (make_state(ON, validity=9), 0, PointValue(ON, Quality.INVALID)),
        (make_state(OFF), 30, PointValue(OFF, Quality.NOT_TOPICAL)),
        (make_state(INTERMEDIATE, QUESTIONABLE), 30, PointValue(BAD, UNKNOWN)),
    ],
)
def test_switch_validity_maps_to_quality(clock, state, age_s, expected_point):
    table = SwitchTable(30, lambda: clock.now_s)
    table.update_switches([state] if state else [], age_s)
    clock.now_s = 1
    assert get_switch_point(table) == expected_point


def test_switch_ignores_one_misread_frame_and_follows_lasting_change(clock):
    table, values = SwitchTable(30, lambda: clock.now_s), []
    for double_point in (ON, ON, ON, OFF, ON, OFF, OFF, OFF):
        table.update_switches([make_state(double_point)], 0)
        values.append(get_switch_point(table).value)
        clock.now_s += 0.25
    assert values == [BAD, BAD, ON, ON, ON, ON, ON, OFF]


@pytest.mark.parametrize(
    ("points", "values", "expected_position"),
    [
        ([{}], [], ""),
        ([{}], [PointValue(ON)], "on"),
        ([{}], [PointValue(OFF)], "off"),
        ([{}], [PointValue(INTERMEDIATE)], "intermediate"),
        ([{}], [PointValue(BAD)], ""),
        *(([{}], [PointValue(ON, bit)], "") for bit in Quality if bit),
        ([{"invert": True}], [PointValue(ON)], "off"),
        ([{"position": "Open"}], [PointValue(OFF)], "on"),
        ([{"position": "remote"}], [PointValue(OFF)], ""),
        ([{}, {"position": "off"}], [PointValue(OFF), PointValue(ON)], "off"),
        ([{}, {"position": "off"}], [PointValue(OFF), PointValue(OFF)], "intermediate"),
        ([{}, {"position": "off"}], [PointValue(ON), PointValue(ON)], ""),
        ([{}, {"position": "off"}], [PointValue(ON)], ""),
    ],
)
def test_rtu_points_map_to_position(points, values, expected_position):
    mapper = PositionMapper([Point(ioa=ioa, asset="Q1", **fields) for ioa, fields in enumerate(points, 1)], 7)
    positions = mapper.compute_positions({(7, ioa): value for ioa, value in enumerate(values, 1)})
    assert positions == {"Q1": expected_position}


def test_every_alarm_kind_has_its_own_address():
    assert set(ALARM_ADDRESSES) == set(ALARM_KINDS)
    assert len(set(ALARM_ADDRESSES.values())) == len(ALARM_KINDS)


def test_alarm_points_are_good_only_while_node_writes_journal(data_dir, monkeypatch):
    status = LinkStatus("journal", 0)

    def poll_points():
        monitor.poll_journal()
        links = {"journal": status.get_state(), "server": LinkState("down", "no master")}
        points = build_server_points(SERVER, links, monitor.snapshot, {})
        return points[1].value, points[ALARM_ADDRESSES["no_helmet"]][:2]

    def write_alive_time(alive_ns):
        with closing(Journal(data_dir)) as journal:
            journal.write_batch(JournalBatch(metadata={"alive_ns": alive_ns}))

    with closing(JournalMonitor(data_dir, status)) as monitor:
        assert poll_points() == (OFF, (OFF, UNKNOWN))
        write_event(data_dir, 1, is_open=True)
        write_alive_time(1)
        assert poll_points() == (OFF, (ON, Quality.NOT_TOPICAL))
        write_alive_time(2)
        assert poll_points() == (ON, (ON, Quality.GOOD))
        later_s = time.monotonic() + 16
        monkeypatch.setattr(time, "monotonic", lambda: later_s)
        assert poll_points() == (OFF, (ON, Quality.NOT_TOPICAL))


def test_link_is_down_after_timeout_or_stall(clock):
    status = LinkStatus("mqtt", 10, lambda: clock.now_s)
    status.report_fault("refused\n\x1b")
    assert status.get_state() == ("connecting", "refused \\x1b")
    clock.now_s = 10
    assert status.get_state().state == "down"
    status.report_up()
    assert status.get_state() == ("up", "")
    clock.now_s = 41
    assert status.get_state() == ("down", "its thread is stalled")


def test_retry_delay_doubles_to_limit_and_resets():
    status = LinkStatus("mqtt", 10)
    for limit_s in (0.25, 0.5, 1, 2, 4, 8, 8):
        assert limit_s / 2 <= status.take_retry_delay_s() <= limit_s
    status.report_up()
    assert status.take_retry_delay_s() <= 0.25
