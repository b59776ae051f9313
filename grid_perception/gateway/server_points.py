"""The points that the IEC 60870-5-104 server offers: health, alarm kinds and switch positions."""

from __future__ import annotations

from typing import Mapping

from grid_perception.gateway import switch_table
from grid_perception.gateway.journal_monitor import AlarmSnapshot
from grid_perception.gateway.link_status import UP, LinkState
from grid_perception.gateway.point_values import (
    ALARM_ADDRESSES,
    GATEWAY_ADDRESS,
    LINK_ADDRESSES,
    PointValue,
    Quality,
)
from grid_perception.gateway.settings import ServerSettings
from grid_perception.site.switch_positions import BAD

_QUALITY_BY_VALIDITY = {
    switch_table.GOOD: Quality.GOOD,
    switch_table.QUESTIONABLE: Quality.INVALID,
    switch_table.INVALID: Quality.INVALID,
    switch_table.STALE: Quality.NOT_TOPICAL,
}
_UNKNOWN_QUALITY = Quality.INVALID | Quality.NOT_TOPICAL
_UNSEEN_SWITCH = PointValue(BAD, _UNKNOWN_QUALITY)


def build_server_points(
    settings: ServerSettings,
    link_states: Mapping[str, LinkState],
    snapshot: AlarmSnapshot,
    measurements: Mapping[str, switch_table.SwitchMeasurement],
) -> dict[int, PointValue]:
    """Return the value of every point, by IOA. `link_states` has only the configured links."""
    is_up_by_link = {name: link_states[name].state == UP for name in LINK_ADDRESSES if name in link_states}
    status_points = {GATEWAY_ADDRESS: PointValue.from_flag(all(is_up_by_link.values()))}
    for name, is_up in is_up_by_link.items():
        status_points[LINK_ADDRESSES[name]] = PointValue.from_flag(is_up)
    quality = Quality.GOOD if snapshot.is_current else Quality.NOT_TOPICAL
    if snapshot.alarms is None:
        quality = _UNKNOWN_QUALITY
    active_kinds = {alarm.kind for alarm in snapshot.alarms or () if alarm.requires_action}
    for kind, address in ALARM_ADDRESSES.items():
        status_points[address] = PointValue.from_flag(kind in active_kinds, quality)
    points = {settings.status_offset + address: value for address, value in status_points.items()}
    for point in settings.points:
        points[point.ioa] = _UNSEEN_SWITCH
        if point.asset in measurements:
            value = measurements[point.asset].value
            quality = _QUALITY_BY_VALIDITY[value.validity]
            if value.double_point == BAD:
                quality |= Quality.INVALID
            points[point.ioa] = PointValue(value.double_point, quality)
    return points


def describe_server_points(settings: ServerSettings, link_names: list[str]) -> dict[int, tuple[str, str]]:
    """Return the type and meaning of every point, by IOA, for a gateway that has the links `link_names`."""
    meanings = {
        GATEWAY_ADDRESS: "gateway healthy",
        **{address: f"{name} link up" for name, address in LINK_ADDRESSES.items() if name in link_names},
        **{address: f"alarm {kind}" for kind, address in ALARM_ADDRESSES.items()},
    }
    return {
        **{settings.status_offset + address: ("single", meaning) for address, meaning in meanings.items()},
        **{point.ioa: ("double", point.asset) for point in settings.points},
    }
