"""The health states of the pose, SCADA, photo and gateway inputs, and their `input_stale` alarms."""

from __future__ import annotations

from enum import Enum
from typing import Mapping, NamedTuple

from grid_perception.alarms.records import Evidence, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.core.clock import Clock
from grid_perception.core.translation import N_

POSE_INPUT, SCADA_INPUT, PHOTO_INPUT = "pose", "scada", "photos"
_STALE_MESSAGES = {
    POSE_INPUT: N_("The pose input is stale: {cause}"),
    SCADA_INPUT: N_("The SCADA input is stale: {cause}"),
    PHOTO_INPUT: N_("The photo input is stale: {cause}"),
    "gateway": N_("The gateway input is stale: {cause}"),
    "gateway_journal": N_("The gateway's journal input is stale: {cause}"),
    "gateway_mqtt": N_("The gateway's MQTT input is stale: {cause}"),
    "gateway_rtu": N_("The gateway's RTU input is stale: {cause}"),
    "gateway_server": N_("The gateway's IEC 104 server input is stale: {cause}"),
}


class InputState(str, Enum):
    """The health of one input."""

    UNUSED = "unused"
    WAITING = "waiting"  # it is required, and has delivered nothing since start-up
    OK = "ok"
    STALE = "stale"


class InputHealth(NamedTuple):
    """An input's state, with the cause if it is WAITING or STALE."""

    state: InputState
    cause: str = ""


class InputAlarms:
    """Raises and clears one `input_stale` alarm per input, whose name is the alarm's subject key."""

    def __init__(self, settings: AlarmSettings, clock: Clock, state_machine: AlarmStateMachine) -> None:
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._conditions: dict[str, tuple[bool, float]] = {}  # by input: is it faulty, and since when

    def update_alarms(self, health_by_input: Mapping[str, InputHealth]) -> None:
        """Apply the on-delay and off-delay to the current health of each input."""
        now_s, now_ns = self._clock.elapsed_s, self._clock.now_ns
        is_starting = now_s < self._settings.start_up_s
        for name, (state, cause) in health_by_input.items():
            # An alarm from before a restart stays until its input has had time to report.
            if is_starting and state in (InputState.WAITING, InputState.UNUSED):
                continue
            is_faulty = state in (InputState.WAITING, InputState.STALE)
            was_faulty, since_s = self._conditions.get(name, (is_faulty, now_s))
            since_s = since_s if is_faulty == was_faulty else now_s
            self._conditions[name] = is_faulty, since_s
            if is_faulty and now_s - since_s >= self._settings.input_stale.delay_s:
                message = _STALE_MESSAGES[name].format(cause=cause)
                self._state_machine.activate_alarm(
                    "input_stale", Subject(key=name), message, now_ns, Evidence(stamp_ns=now_ns)
                )
            elif not is_faulty and now_s - since_s >= self._settings.clear_delay_s:
                self._state_machine.deactivate_alarm("input_stale", name, now_ns)
