"""The JSON documents that describe an alarm to the page, in the operator's language."""

from __future__ import annotations

from typing import Any

from grid_perception.alarms.records import Alarm, AlarmEvent
from grid_perception.console.alarm_index import AlarmEntry
from grid_perception.console.journal_source import JournalSource
from grid_perception.console.protocol import translate_text
from grid_perception.core.taxonomy import CLASSES_BY_TASK, SWITCH_DETECTOR_CLASSES
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import N_, translate_message
from grid_perception.journal.command_queue import read_stored_site
from grid_perception.journal.database import open_journal
from grid_perception.reports.route_map import format_coordinates
from grid_perception.reports.work_list.descriptions import describe_placement, describe_position
from grid_perception.reports.work_list.model import Entry
from grid_perception.site.model import Asset
from grid_perception.site.switch_positions import STANDARD_DETENTS_DEG

MAX_HISTORY_LENGTH = 200


def to_milliseconds(stamp_ns: int | None) -> int | None:
    """Return `stamp_ns` in milliseconds, which a JavaScript number holds exactly."""
    return None if stamp_ns is None else stamp_ns // 10**6


def build_alarm_row(entry: AlarmEntry, language: str) -> dict[str, Any]:
    """Return what the alarm list shows of `entry`."""
    alarm = entry.alarm
    return {
        **alarm.model_dump(include={"id", "kind", "priority", "confirmed", "group", "user", "note"}),
        "source": entry.source_index,
        "version": entry.version,
        "state": alarm.state.value,
        "verdict": entry.verdict,
        "message": translate_message(alarm.message, language),
        "location": _format_location(alarm, language),
        "raised_ms": to_milliseconds(alarm.raised_ns),
        "shelved_until_ms": to_milliseconds(alarm.shelved_until_ns),
        "picture": alarm.evidence.picture,
        "is_reviewable": entry.is_reviewable,
    }


def read_alarm_detail(entry: AlarmEntry, source: JournalSource, language: str) -> dict[str, Any]:
    """Return the row of `entry` with its evidence, review, switch positions and history. It blocks."""
    alarm, evidence = entry.alarm, entry.alarm.evidence
    with open_journal(source.data_dir) as journal:
        events = journal.read_alarm_events(alarm.id)
        switch = None
        if evidence.angle_deg is not None:
            asset = read_stored_site(journal).assets.get(alarm.subject.asset)
            switch = _build_switch(alarm, asset, journal.get_metadata("settings", {}))
    review = source.cache.get_review(alarm)
    return {
        **build_alarm_row(entry, language),
        **alarm.model_dump(include={"possible_repeat_of", "merged_into", "suppressed_count"}),
        "evidence": evidence.model_dump(
            include={"camera", "frame_id", "model_hash", "size_wh", "box", "class_name", "score"}
        ),
        "coordinates": describe_position(Entry(0, alarm), language) if alarm.location else "",
        "switch": switch,
        "review": review and review.model_dump(include={"box", "class_name", "added_boxes", "is_complete"}),
        "class_names": _list_class_names(evidence.class_name),
        "history": _build_history([event for _, event in events]),
        "event_count": len(events),
    }


def _format_location(alarm: Alarm, language: str) -> str:
    """Return the most specific name of where the alarm is: a tower, an asset, coordinates or the image."""
    finding, evidence = Entry(0, alarm), alarm.evidence
    names = " · ".join(filter(None, (alarm.subject.station, alarm.subject.asset)))
    if alarm.placement and finding.object_pose:
        return describe_placement(finding, language)
    if alarm.placement:
        return translate_text(N_("Near {structure}"), language, structure=alarm.placement.label)
    if names:
        return names
    if finding.object_pose:
        return format_coordinates(finding.object_pose)
    if finding.camera_pose:
        position = format_coordinates(finding.camera_pose)
        return translate_text(N_("Camera at {position}"), language, position=position)
    is_file_name = "." in evidence.frame_id
    return escape_control_characters(evidence.frame_id if is_file_name else evidence.camera)


def _build_switch(alarm: Alarm, asset: Asset | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the measured angle, and the positions that it was compared with, as (name, degrees) pairs."""
    positions = list(asset.positions.items()) if asset else []
    if not positions:
        angles_deg = (not asset and settings.get("unlisted_positions_deg")) or STANDARD_DETENTS_DEG
        positions = [("", angle_deg) for angle_deg in angles_deg]
    return {
        **alarm.evidence.model_dump(include={"angle_deg", "angle_uncertainty_deg", "is_angle_directed"}),
        "positions": positions,
        "tolerance_deg": (asset and asset.tolerance_deg) or settings.get("switch_tolerance_deg"),
    }


def _build_history(events: list[AlarmEvent]) -> list[dict[str, Any]]:
    """Return the last `MAX_HISTORY_LENGTH` events, newest first."""
    history, previous_user_ns = [], 0
    for event in events:
        # Every event carries the last operator's name, and only a new `user_ns` marks an operator's own.
        alarm = event.alarm
        if alarm.user_ns == previous_user_ns:
            history.append({"event": event.event, "time_ms": to_milliseconds(event.stamp_ns)})
        else:
            time_ms = to_milliseconds(alarm.user_ns)
            history.append({"event": event.event, "time_ms": time_ms, "user": alarm.user, "note": alarm.note})
        previous_user_ns = alarm.user_ns
    return history[::-1][:MAX_HISTORY_LENGTH]


def _list_class_names(class_name: str) -> list[str]:
    """Return the classes of the task that detects `class_name`."""
    class_names = next((names for names in CLASSES_BY_TASK.values() if class_name in names), (class_name,))
    return [name for name in class_names if name not in SWITCH_DETECTOR_CLASSES]
