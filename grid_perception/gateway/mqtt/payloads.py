"""The JSON of the messages that the gateway publishes."""

from __future__ import annotations

import datetime
from typing import Any, Mapping

from pydantic import TypeAdapter

from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence
from grid_perception.alarms.state_machine import collapse_floods
from grid_perception.gateway.journal_monitor import AlarmSnapshot
from grid_perception.gateway.link_status import LinkState
from grid_perception.gateway.point_values import DOUBLE_POINT_NAMES
from grid_perception.gateway.switch_table import SwitchMeasurement

FORMAT_VERSION = 1
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_json_adapter: TypeAdapter[Any] = TypeAdapter(Any)  # Unlike `json`, it writes NaN as null.


def encode_payload(**fields: Any) -> bytes:
    """Return `fields` as a JSON object, preceded by the format's version."""
    return _json_adapter.dump_json({"version": FORMAT_VERSION, **fields})


def format_time(time_ns: int) -> str:
    """Return a Unix time in nanoseconds as RFC 3339 text in UTC, with milliseconds."""
    time = _EPOCH + datetime.timedelta(microseconds=time_ns // 1000)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encode_event(event_id: str, previous_id: str | None, event: AlarmEvent) -> bytes:
    """Return the payload of the `events` topic."""
    return encode_payload(
        id=event_id,
        previous_id=previous_id,
        event=event.event,
        time=format_time(event.stamp_ns),
        alarm=_describe_alarm(event.alarm),
        evidence=event.evidence and _describe_evidence(event.evidence),
    )


def describe_alarms(snapshot: AlarmSnapshot) -> dict[str, Any]:
    """Return the fields of the `alarms` topic."""
    alarms = None if snapshot.alarms is None else list(map(_describe_alarm, collapse_floods(snapshot.alarms)))
    return {"current": snapshot.is_current, "alarms": alarms}


def describe_switches(measurements: Mapping[str, SwitchMeasurement]) -> dict[str, Any]:
    """Return the fields of the `switches` topic."""
    switches = {
        name: {
            **measurement.value._asdict(),
            "double_point": DOUBLE_POINT_NAMES[measurement.value.double_point],
            "angle_deg": round(measurement.angle_deg, 1),
            "time": format_time(measurement.wall_time_ns),
        }
        for name, measurement in measurements.items()
    }
    return {"switches": switches}


def describe_status(link_states: Mapping[str, LinkState]) -> dict[str, Any]:
    """Return the fields of the `status` topic, which omit the MQTT link itself."""
    links = {name: state._asdict() for name, state in link_states.items() if name != "mqtt"}
    return {"online": True, "links": links}


def _describe_alarm(alarm: Alarm) -> dict[str, Any]:
    return {
        **alarm.to_summary(),
        "active": alarm.active,
        "raised": format_time(alarm.raised_ns),
        "image": alarm.evidence.picture or None,
    }


def _describe_evidence(evidence: Evidence) -> dict[str, Any]:
    return {
        "time": format_time(evidence.stamp_ns),
        **evidence.model_dump(
            include={"camera", "frame_id", "model_hash", "size_wh", "box", "class_name", "score", "angle_deg"}
        ),
        "pose": evidence.pose._asdict() if evidence.pose else None,
        "image": evidence.picture or None,
    }
