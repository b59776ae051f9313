import math
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alarm_driver import AlarmDriver, FakeDetection, make_switch
from grid_perception.alarms.records import Evidence, OperatorCommand, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine, collapse_floods
from grid_perception.core.clock import Clock
from grid_perception.core.errors import UserError

NORMAL, UNACKED, ACKED, RETURNED = "normal", "unacknowledged", "acknowledged", "returned_unacknowledged"
SHELVED, OUT_OF_SERVICE = "shelved", "out_of_service"
# The ISA-18.2 transition table, independent of the implementation.
# "?" is unacknowledged if the fault is active, and otherwise normal.
TRANSITIONS = {
    "fault": {NORMAL: UNACKED, RETURNED: UNACKED},
    "repair": {UNACKED: RETURNED, ACKED: NORMAL},
    "acknowledge": {UNACKED: ACKED, RETURNED: NORMAL},
    "shelve": dict.fromkeys([NORMAL, UNACKED, ACKED, RETURNED], SHELVED),
    "expire": {SHELVED: "?"},
    "out_of_service": dict.fromkeys([NORMAL, UNACKED, ACKED, RETURNED, SHELVED], OUT_OF_SERVICE),
    "restore": {SHELVED: "?", OUT_OF_SERVICE: "?"},
    "close": dict.fromkeys([UNACKED, ACKED, RETURNED, SHELVED, OUT_OF_SERVICE], NORMAL),
}
ASSETS = {"Q1": "North", "Q2": "North", "Q3": "North"}
# A step is a handle angle, None for an unreadable handle, or an operator command.
EVENT_NAME_BY_STEP = {0: "returned", 45: "raised", None: "closed", "acknowledge": "acknowledged"}


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from([*TRANSITIONS, "restart"]), st.sampled_from(list(ASSETS))),
        min_size=15,
        max_size=60,
    )
)
def test_any_event_sequence_follows_the_transition_table(events):
    wall_ns = [0]
    kind, alarm_settings = "switch_not_thrown", AlarmSettings(flood_limit=1)
    state_machine = AlarmStateMachine(alarm_settings, Clock(), ASSETS, lambda: wall_ns[0])
    states, has_fault, published_alarms = dict.fromkeys(ASSETS, NORMAL), dict.fromkeys(ASSETS, False), {}
    for event, asset in events:
        subject = Subject.from_asset(asset, "North")
        if event == "restart":
            stored = [
                alarm.model_validate_json(alarm.model_dump_json()) for alarm in published_alarms.values()
            ]
            next_id = state_machine.next_id
            state_machine = AlarmStateMachine(alarm_settings, Clock(), ASSETS, lambda: wall_ns[0])
            state_machine.restore_alarms([alarm for alarm in stored if alarm.state != NORMAL], next_id)
        elif event == "fault":
            state_machine.activate_alarm(kind, subject, "", 1, Evidence(stamp_ns=1))
        elif event == "repair":
            state_machine.deactivate_alarm(kind, subject.key, 1)
        elif event == "expire":
            wall_ns[0] += 61 * 10**9
            state_machine.expire_shelved_alarms()
        else:
            try:
                state_machine.execute_command(
                    OperatorCommand(verb=event, target=asset, user="operator", duration_s=60)
                )
            except UserError:
                assert states[asset] not in TRANSITIONS[event]
        has_fault[asset] = {"fault": True, "repair": False, "close": False}.get(event, has_fault[asset])
        for name in ASSETS if event == "expire" else [asset]:
            state = TRANSITIONS.get(event, {}).get(states[name], states[name])
            states[name] = (UNACKED if has_fault[name] else NORMAL) if state == "?" else state

        # A subscriber must be able to reconstruct the expected states from the events alone.
        published_alarms.update({update.alarm.id: update.alarm for update in state_machine.drain_events()})
        open_states = [
            (alarm.subject.asset, alarm.state.value)
            for alarm in published_alarms.values()
            if alarm.kind == kind and alarm.state != NORMAL
        ]
        assert sorted(open_states) == [(name, state) for name, state in states.items() if state != NORMAL]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 45, None, "acknowledge"]), st.sampled_from([0.2, 0.6, 3])),
        min_size=8,
        max_size=20,
    )
)
def test_alarm_changes_state_only_on_evidence(steps):
    with tempfile.TemporaryDirectory() as directory:
        driver = AlarmDriver(directory)
        for step, duration_s in steps:
            previous_event_count = len(driver.events)
            if step == "acknowledge":
                driver.execute_command("acknowledge", "all")
            else:
                driver.feed_frames([make_switch(math.nan if step is None else step)], duration_s)
            assert set(driver.event_names[previous_event_count:]) <= {EVENT_NAME_BY_STEP[step], "closed"}
            assert all(event.alarm.user for event in driver.events if event.event == "closed")
            assert len(driver.open_alarms) <= 1
            if duration_s == 3 and step in (0, 45):
                assert any(alarm.active for alarm in driver.open_alarms) == (step == 45)
        assert driver.read_stored_alarms() == driver.open_alarms
        driver.engine.close()


@pytest.mark.parametrize(
    ("action", "fields", "expected_message"),
    [
        ("acknowledge", {"target": "alarm-9"}, "no open alarm"),
        ("acknowledge", {"target": ""}, "no open alarm"),
        ("acknowledge", {"user": " "}, "who you are"),
        ("shelve", {"duration_s": float("nan")}, "max_shelve_s"),
        ("shelve", {"duration_s": 10**6}, "max_shelve_s"),
        ("shelve", {"target": "all", "duration_s": 60}, "every alarm"),
        ("restore", {}, "it is unacknowledged"),
    ],
)
def test_invalid_command_is_rejected_with_its_reason(tmp_path, action, fields, expected_message):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([FakeDetection("no_helmet")], 1)
    is_accepted, message = driver.execute_command(action, **fields)
    assert not is_accepted and expected_message in message
    assert driver.event_names == ["raised"]


def make_crowd(count, prefix=""):
    """Return `count` no_helmet detections on a grid, with track ids that start with `prefix`."""
    return [
        FakeDetection("no_helmet", f"{prefix}{index}", (50 * (index % 12), 50 * (index // 12)))
        for index in range(count)
    ]


def test_flood_collapses_to_one_entry_and_hides_no_other_kind(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames(make_crowd(50), 1)
    driver.feed_frames([make_switch(45, "handle")], 3)
    entries = collapse_floods(driver.open_alarms)
    assert [(alarm.id, alarm.count) for alarm in entries[10:]] == [("flood:no_helmet", 40), ("alarm-51", 1)]
    assert len(driver.read_stored_alarms()) == 51
    driver.execute_command("acknowledge", "flood:no_helmet")
    assert driver.alarm_states.count("acknowledged") == 40


def test_flood_groups_only_while_enough_alarms_are_unacknowledged(tmp_path):
    driver = AlarmDriver(tmp_path, flood_limit=2)
    driver.feed_frames(make_crowd(3), 1)
    driver.execute_command("acknowledge", "all")
    driver.feed_frames([*make_crowd(3), FakeDetection("no_helmet", "late", (300, 300))], 1)
    assert [alarm.group for alarm in driver.open_alarms] == ["", "", "flood:no_helmet", ""]


@pytest.mark.parametrize(
    ("actions", "expected_state", "expected_verdict"),
    [
        (["confirm"], "acknowledged", "confirmed"),
        (["reject"], "suppressed", "rejected"),
        (["reject", "reject"], "suppressed", "rejected"),
        (["shelve", "reject"], "suppressed", "rejected"),
        (["reject", "confirm"], "acknowledged", "confirmed"),
        (["reject", "restore"], "unacknowledged", ""),
        (["reject", "close"], "normal", "rejected"),
        (["confirm", "close"], "normal", "confirmed"),
    ],
)
def test_verdict_is_stored_with_the_alarm(tmp_path, actions, expected_state, expected_verdict):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([FakeDetection("broken_strand")])
    for action in actions:
        assert driver.execute_command(action, duration_s=60)[0]
    alarm = driver.events[-1].alarm
    assert (alarm.state.value, alarm.verdict) == (expected_state, expected_verdict)
    assert driver.read_stored_alarms() == ([] if expected_state == "normal" else [alarm])


def test_rejected_equipment_alarms_again_after_it_was_seen_normal(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([make_switch(45)], 3)
    driver.execute_command("reject")
    driver.execute_command("restore", "all")
    for angle_deg in (45, 0, 45):
        driver.feed_frames([make_switch(angle_deg)], 3)
    assert driver.event_names == ["raised", "rejected", "returned", "raised"]
    assert [(alarm.id, alarm.verdict) for alarm in driver.open_alarms] == [("alarm-2", "")]


def test_alarm_without_a_detection_cannot_be_rejected():
    state_machine = AlarmStateMachine(AlarmSettings(), Clock(), {})
    state_machine.activate_alarm("camera_blind", Subject(key="camera"), "", 1, Evidence(stamp_ns=1))
    with pytest.raises(UserError, match="not raised by a detection"):
        state_machine.execute_command(OperatorCommand(verb="reject", target="alarm-1", user="operator"))
