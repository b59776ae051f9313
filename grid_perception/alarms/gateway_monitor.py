"""The health of the gateway process and of its links, from its heartbeat."""

from __future__ import annotations

from typing import Mapping

from grid_perception.alarms.input_health import InputHealth, InputState
from grid_perception.core.clock import Clock
from grid_perception.core.translation import N_

GATEWAY_INPUT = "gateway"
LINK_INPUTS = {link: f"gateway_{link}" for link in ("journal", "mqtt", "rtu", "server")}
HEARTBEAT_TIMEOUT_S = 10.0
_START_UP_S = 10.0  # A gateway that started first reports a fault until this node's first flush.


class GatewayMonitor:
    """Reports one input for the gateway process, and one for each of its links.

    Attributes:
        is_required: Whether a missing heartbeat is a fault. The engine stores it, so it survives a restart.
    """

    def __init__(self, clock: Clock, mode: str) -> None:
        """Create a monitor for the setting `gateway_mode`: "auto", "required" or "ignored"."""
        self.is_required = mode == "required"
        self._clock = clock
        self._is_ignored = mode == "ignored"
        self._heartbeat_s: float | None = None
        self._faults: Mapping[str, str] = {}

    def restore_requirement(self, was_required: bool) -> None:
        """Apply the `is_required` of the previous run."""
        self.is_required |= was_required and not self._is_ignored

    def on_heartbeat(self, faults: Mapping[str, str]) -> None:
        """Record a heartbeat. `faults` has the fault of each configured link, or "" if it has none."""
        if self._is_ignored:
            return
        self.is_required = True
        self._heartbeat_s = self._clock.elapsed_s
        self._faults = faults

    def get_health(self) -> dict[str, InputHealth]:
        """Return the health by input name. A silent gateway's links are omitted, so their alarms stay."""
        if not self.is_required:
            return dict.fromkeys([GATEWAY_INPUT, *LINK_INPUTS.values()], InputHealth(InputState.UNUSED))
        if self._heartbeat_s is None:
            return {GATEWAY_INPUT: InputHealth(InputState.WAITING, N_("the gateway has not reported"))}
        if self._clock.elapsed_s - self._heartbeat_s > HEARTBEAT_TIMEOUT_S:
            cause = N_("the gateway has stopped reporting, so alarms do not reach the control room")
            return {GATEWAY_INPUT: InputHealth(InputState.STALE, cause)}
        link_health = {name: self._get_link_health(link) for link, name in LINK_INPUTS.items()}
        return {GATEWAY_INPUT: InputHealth(InputState.OK), **link_health}

    def _get_link_health(self, link: str) -> InputHealth:
        if link not in self._faults:
            return InputHealth(InputState.UNUSED)
        if not self._faults[link]:
            return InputHealth(InputState.OK)
        is_starting = self._clock.elapsed_s < _START_UP_S
        return InputHealth(InputState.WAITING if is_starting else InputState.STALE, self._faults[link])
