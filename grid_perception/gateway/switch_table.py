"""The last measured position of each named switch, with its validity."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, Iterable, NamedTuple

from grid_perception.core.clock import SECOND_NS
from grid_perception.site import switch_positions

GOOD, QUESTIONABLE, INVALID, STALE = "good", "questionable", "invalid", "stale"
# SwitchState's numbers differ from IEC 61850's and from the quality bits, so they are mapped by name.
_VALIDITY_NAMES = {switch_positions.GOOD: GOOD, switch_positions.QUESTIONABLE: QUESTIONABLE}
_SETTLE_TIME_S = 0.5  # so that one misread frame does not reach the control room


class SwitchValue(NamedTuple):
    """The discrete fields of a SwitchState message, with the validity as a name."""

    position: str
    double_point: int
    validity: str
    expected: str
    verification: str


class SwitchMeasurement(NamedTuple):
    """A switch's value, and when it was last measured."""

    value: SwitchValue
    angle_deg: float
    wall_time_ns: int
    monotonic_s: float


class SwitchTable:
    """Debounces and ages the measurements. Thread-safe."""

    def __init__(self, stale_s: float, get_time_s: Callable[[], float] = time.monotonic) -> None:
        """Create an empty table, in which a measurement older than `stale_s` is STALE."""
        self._stale_s = stale_s
        self._get_time_s = get_time_s
        self._lock = threading.Lock()
        self._accepted: dict[str, SwitchMeasurement] = {}
        # By asset: since when its measurements have differed from the accepted value, and the latest one.
        self._pending: dict[str, tuple[float, SwitchMeasurement]] = {}

    def update_switches(self, states: Iterable[Any], age_s: float) -> None:
        """Record SwitchState messages of a frame that is `age_s` old. Those without an asset are ignored."""
        now_s, wall_time_ns = self._get_time_s(), time.time_ns() - int(age_s * SECOND_NS)
        with self._lock:
            for state in states:
                if not state.asset:
                    continue
                validity = _VALIDITY_NAMES.get(state.validity, INVALID)
                value = SwitchValue(
                    state.position, state.double_point, validity, state.expected, state.verification
                )
                measurement = SwitchMeasurement(value, state.angle_deg, wall_time_ns, now_s - age_s)
                since_s, _ = self._pending.pop(state.asset, (now_s, None))
                accepted = self._accepted.get(state.asset)
                if accepted and accepted.value == value:
                    self._accepted[state.asset] = measurement
                else:
                    self._pending[state.asset] = since_s, measurement

    def get_measurements(self) -> dict[str, SwitchMeasurement]:
        """Return the measurement of each switch that has been seen since start-up, by asset name."""
        now_s = self._get_time_s()
        with self._lock:
            for name, (since_s, _) in list(self._pending.items()):
                if now_s - since_s >= _SETTLE_TIME_S:
                    self._accepted[name] = self._pending.pop(name)[1]
            measurements = dict(self._accepted)
        for name, measurement in measurements.items():
            if now_s - measurement.monotonic_s > self._stale_s:
                value = measurement.value._replace(
                    validity=STALE, verification=switch_positions.CANNOT_VERIFY
                )
                if measurement.value.validity != GOOD:  # It must not pass for the last good position.
                    value = value._replace(double_point=switch_positions.BAD)
                measurements[name] = measurement._replace(value=value)
        return measurements
