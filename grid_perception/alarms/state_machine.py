"""The ISA-18.2 alarm state machine: the open alarms and all their transitions."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, Callable, Iterable, Mapping

from grid_perception.alarms.open_alarms import OpenAlarms
from grid_perception.alarms.placement import find_placement
from grid_perception.alarms.records import Alarm, AlarmEvent, AlarmState, Evidence, OperatorCommand, Subject
from grid_perception.alarms.settings import PRIORITIES, AlarmSettings
from grid_perception.core.clock import SECOND_NS, Clock
from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.geometry.locations import Location
from grid_perception.site.structure_index import StructureIndex

ASSET_KINDS = ("switch_not_thrown", "switch_mismatch", "asset_not_seen")
_MAX_OTHER_FRAME_IDS = 16
_CLOSED_FIELDS: dict[str, Any] = {
    "active": False,
    "acknowledged": True,
    "shelved_until_ns": None,
    "out_of_service": False,
}
_REJECTED_FIELDS: dict[str, Any] = {
    "verdict": "rejected",
    "acknowledged": True,
    "shelved_until_ns": None,
    "out_of_service": False,
}


def sort_by_urgency(alarms: Iterable[Alarm]) -> list[Alarm]:
    """Return `alarms` with those that require action first, then by priority, state and time raised."""

    def get_sort_key(alarm: Alarm) -> tuple[bool, int, int, int]:
        state_index = list(AlarmState).index(alarm.state)
        return not alarm.requires_action, PRIORITIES.index(alarm.priority), state_index, alarm.raised_ns

    return sorted(alarms, key=get_sort_key)


def collapse_floods(alarms: Iterable[Alarm]) -> list[Alarm]:
    """Return `alarms` sorted by urgency, with the members of each flood replaced by one summary entry."""
    entries: dict[str, Alarm] = {}
    for alarm in sort_by_urgency(alarms):
        if not alarm.group:
            entries[alarm.id] = alarm
            continue
        count = alarm.count + (entries[alarm.group].count if alarm.group in entries else 0)
        summary_fields = {
            "id": alarm.group,
            "count": count,
            "message": N_("{count} more {kind} alarms").format(count=count, kind=alarm.kind),
            "subject": Subject(key=alarm.group),
        }
        entries[alarm.group] = entries.get(alarm.group, alarm).model_copy(update=summary_fields)
    return list(entries.values())


class AlarmStateMachine:
    """Holds the open alarms, and queues an `AlarmEvent` for every change to one."""

    def __init__(
        self,
        settings: AlarmSettings,
        clock: Clock,
        station_of_asset: Mapping[str, str],
        get_wall_time_ns: Callable[[], int] = time.time_ns,
        structures: StructureIndex | None = None,
    ) -> None:
        self.next_id = 1
        self.open_alarms = OpenAlarms()
        self._structures = structures
        self._settings = settings
        self._clock = clock
        self._station_of_asset = station_of_asset
        self._get_wall_time_ns = get_wall_time_ns
        self._events: list[AlarmEvent] = []
        self._unacknowledged_counts: Counter[str] = Counter()  # by kind

    def restore_alarms(self, alarms: Iterable[Alarm], next_id: int) -> None:
        """Add the open alarms of an earlier run without emitting events, and continue its id sequence."""
        self.next_id = max(self.next_id, next_id)
        for alarm in alarms:
            # The same subject may have alarmed again while the journal was unreadable.
            if (alarm.kind, alarm.subject.key) in self.open_alarms:
                subject = alarm.subject.model_copy(update={"key": f"earlier:{alarm.id}"})
                alarm = alarm.model_copy(update={"subject": subject})
            self._store_alarm(alarm)

    def drain_events(self) -> list[AlarmEvent]:
        """Return the queued events, and clear the queue."""
        events, self._events = self._events, []
        return events

    def is_active(self, kind: str, key: str) -> bool:
        """Return whether the subject `key` has an active alarm of `kind`."""
        alarm = self.open_alarms.get((kind, key))
        return alarm is not None and alarm.active

    def count_unacknowledged(self, kinds: Iterable[str]) -> int:
        """Return the number of alarms of `kinds` that await acknowledgement."""
        return sum(self._unacknowledged_counts[kind] for kind in kinds)

    # Transitions caused by observations.

    def activate_alarm(
        self,
        kind: str,
        subject: Subject,
        message: str,
        stamp_ns: int,
        evidence: Evidence,
        is_confirmed: bool = True,
        possible_repeat_of: str = "",
    ) -> None:
        """Raise an alarm of `kind` for `subject`, unless one is already active.

        `possible_repeat_of` is the id of an earlier alarm that may be of the same object, or "".
        """
        alarm = self.open_alarms.get((kind, subject.key))
        if alarm and alarm.active:
            return
        if alarm is None:
            is_flood = self._unacknowledged_counts[kind] >= self._settings.flood_limit
            fields = {"group": f"flood:{kind}" if is_flood else "", "possible_repeat_of": possible_repeat_of}
            alarm = self._create_alarm(kind, subject).model_copy(update=fields)
        is_triangulated = alarm.location is not None and alarm.location.position is not None
        self._update_alarm(
            alarm,
            "raised",
            stamp_ns,
            evidence,
            message=message,
            raised_ns=stamp_ns,
            evidence=evidence.strip_jpeg(),
            active=True,
            acknowledged=False,
            confirmed=is_confirmed,
            verdict="",
            **({} if is_triangulated else self._get_location_fields(alarm, evidence.build_location())),
        )

    def deactivate_alarm(self, kind: str, key: str, stamp_ns: int, evidence: Evidence | None = None) -> None:
        """Return the alarm of `kind` for the subject `key` to normal, if it is active."""
        alarm = self.open_alarms.get((kind, key))
        # A stored alarm may count several objects, and is not cleared by one of them.
        if alarm and alarm.active and alarm.count == 1:
            self._update_alarm(alarm, "returned", stamp_ns, evidence, active=False)

    def confirm_alarm(self, alarm: Alarm, stamp_ns: int) -> None:
        """Mark an alarm that a single frame raised as confirmed."""
        self._update_alarm(alarm, "confirmed", stamp_ns, confirmed=True)

    def record_suppression(self, alarm: Alarm, evidence: Evidence) -> None:
        """Count a verified re-sighting of the object of a rejected alarm, and journal its `evidence`."""
        suppressed_count = alarm.suppressed_count + 1
        self._update_alarm(
            alarm, "suppressed", evidence.stamp_ns, evidence, suppressed_count=suppressed_count
        )

    def locate_alarm(self, alarm: Alarm, location: Location) -> None:
        """Replace the alarm's location and placement."""
        self._update_alarm(alarm, "located", self._clock.now_ns, **self._get_location_fields(alarm, location))

    def record_sighting(
        self, alarm: Alarm, evidence: Evidence, location: Location | None, is_photo: bool
    ) -> None:
        """Count a further verified photo or track of the alarm's object, and journal its `evidence`."""
        fields = _get_sighting_fields(alarm, 1, [evidence.frame_id] if is_photo else [])
        fields.update(self._get_location_fields(alarm, location))
        self._update_alarm(alarm, "resighted", evidence.stamp_ns, evidence, **fields)

    def merge_alarm(self, duplicate: Alarm, survivor: Alarm, location: Location | None) -> None:
        """Close `duplicate`, and add its sightings to `survivor`, whose new location is `location`."""
        now_ns, frame_ids = self._clock.now_ns, [duplicate.evidence.frame_id, *duplicate.other_frame_ids]
        fields = _get_sighting_fields(survivor, duplicate.sighting_count, frame_ids)
        fields.update(self._get_location_fields(survivor, location))
        fields["suppressed_count"] = survivor.suppressed_count + (survivor.state is AlarmState.SUPPRESSED)
        self._update_alarm(
            survivor, "resighted", now_ns, confirmed=survivor.confirmed or duplicate.confirmed, **fields
        )
        self._update_alarm(duplicate, "merged", now_ns, merged_into=survivor.id, **_CLOSED_FIELDS)

    def attach_image(self, alarm: Alarm, evidence: Evidence) -> None:
        """Replace the alarm's evidence with `evidence`, which has an image."""
        self._update_alarm(alarm, "pictured", evidence.stamp_ns, evidence, evidence=evidence.strip_jpeg())

    def reassign_alarm(self, alarm: Alarm, subject: Subject, stamp_ns: int) -> None:
        """Move an unmatched object's alarm to an asset, or close it if the asset has one of that kind."""
        asset_alarm = self.open_alarms.get((alarm.kind, subject.key))
        if asset_alarm:
            self._update_alarm(alarm, "merged", stamp_ns, merged_into=asset_alarm.id, **_CLOSED_FIELDS)
        else:
            self._store_alarm(alarm.model_copy(update=_CLOSED_FIELDS))
            self._update_alarm(alarm, "named", stamp_ns, subject=subject)

    # Transitions caused by timeouts.

    def close_alarm(self, alarm: Alarm) -> None:
        """Close the acknowledged alarm of a person whose track has ended."""
        self._update_alarm(alarm, "closed", self._clock.now_ns, active=False)

    def expire_shelved_alarms(self) -> None:
        """Unshelve every alarm whose `shelved_until_ns` has passed on the wall clock."""
        for alarm in self.open_alarms.list_expired(self._get_wall_time_ns()):
            self._update_alarm(alarm, "shelf_expired", self._clock.now_ns, **_get_restored_fields(alarm))

    # Transitions caused by operators.

    def execute_command(self, command: OperatorCommand) -> str:
        """Apply `command` to its target alarms, and return a reply that lists those that changed.

        Raises:
            UserError: If the command is invalid, its target is unknown, or it applies to no target alarm.
        """
        self._validate_command(command)
        action, alarms = command.verb, self._select_target_alarms(command)
        audit_fields: dict[str, Any] = {
            "user": command.user.strip(),
            "user_ns": self._get_wall_time_ns(),
            "note": command.note,
        }
        changed_ids = []
        for alarm in alarms:
            event_name, fields = self._get_transition(command, alarm)
            if fields:
                self._update_alarm(alarm, event_name, self._clock.now_ns, **fields, **audit_fields)
                changed_ids.append(alarm.id)
        if changed_ids:
            return f"{event_name.replace('_', ' ')}: {', '.join(changed_ids)}"
        states = {alarm.state.value for alarm in alarms}
        if command.target == "all" or (action == "acknowledge" and states == {"acknowledged"}):
            return f"nothing left to {action}"
        if action in ("confirm", "reject"):
            if any(alarm.evidence.box for alarm in alarms):
                return f"nothing left to {action}"
            raise UserError(f"cannot {action} {command.target}: it was not raised by a detection")
        raise UserError(f"cannot {action} {command.target}: it is {' and '.join(sorted(states))}")

    def _validate_command(self, command: OperatorCommand) -> None:
        if not command.user.strip():
            raise UserError("say who you are: the user is empty")
        limit_s = self._settings.max_shelve_s
        if command.verb == "shelve" and not 0 < command.duration_s <= limit_s:
            raise UserError(f"a shelving lasts more than 0 and at most {limit_s:g} s (max_shelve_s)")
        if command.target == "all" and command.verb not in ("acknowledge", "restore"):
            raise UserError(f"name what to {command.verb}: 'all' would silence every alarm")

    def _select_target_alarms(self, command: OperatorCommand) -> list[Alarm]:
        """Resolve `command.target` as "all", then as an alarm or flood id, then as an asset name."""
        target = command.target
        if target == "all":
            return list(self.open_alarms.values())
        id_matches = self.open_alarms.list_by_id(target) if target else []
        if id_matches:
            return id_matches
        if target not in self._station_of_asset:
            raise UserError(N_("no open alarm has the id or asset name {name}").format(name=repr(target)))
        if command.verb in ("shelve", "out_of_service"):
            # Planned maintenance suppresses an asset's alarms before they are raised.
            subject = Subject.from_asset(target, self._station_of_asset[target])
            return [
                self.open_alarms.get((kind, subject.key)) or self._create_alarm(kind, subject)
                for kind in ASSET_KINDS
            ]
        asset_alarms = [alarm for alarm in self.open_alarms.list_resident() if alarm.subject.asset == target]
        if not asset_alarms:
            raise UserError(f"{target} has no open alarm")
        return asset_alarms

    def _get_transition(self, command: OperatorCommand, alarm: Alarm) -> tuple[str, dict[str, Any]]:
        """Return the event name and the fields to update, which are empty if `command` does not apply."""
        if command.verb == "acknowledge":
            return "acknowledged", {"acknowledged": True} if alarm.awaits_acknowledgement else {}
        if command.verb == "close":
            return "closed", _CLOSED_FIELDS
        if command.verb == "confirm":
            is_applicable = alarm.evidence.box is not None and alarm.verdict != "confirmed"
            fields = {"verdict": "confirmed", "confirmed": True, "acknowledged": True}
            return "operator_confirmed", fields if is_applicable else {}
        if command.verb == "reject":
            is_applicable = alarm.evidence.box is not None and alarm.verdict != "rejected"
            return "rejected", _REJECTED_FIELDS if is_applicable else {}
        if alarm.state is AlarmState.SUPPRESSED:
            is_restored = command.verb == "restore" and command.target != "all"
            event_name = {"shelve": "shelved", "restore": "restored"}.get(command.verb, command.verb)
            return event_name, {"verdict": "", "acknowledged": False} if is_restored else {}
        if command.verb == "shelve":
            until_ns = self._get_wall_time_ns() + int(command.duration_s * SECOND_NS)
            return "shelved", {} if alarm.out_of_service else {"shelved_until_ns": until_ns}
        if command.verb == "out_of_service":
            return "out_of_service", {"out_of_service": True, "shelved_until_ns": None}
        is_suppressed = alarm.state in (AlarmState.SHELVED, AlarmState.OUT_OF_SERVICE)
        return "restored", _get_restored_fields(alarm) if is_suppressed else {}

    def _get_location_fields(self, alarm: Alarm, location: Location | None) -> dict[str, Any]:
        if location is None or self._structures is None:
            return {"location": location}
        return {"location": location, "placement": find_placement(self._structures, alarm.kind, location)}

    def _create_alarm(self, kind: str, subject: Subject) -> Alarm:
        """Return a new alarm in the normal state."""
        alarm_id = f"alarm-{self.next_id}"  # the prefix avoids collisions with asset names such as 7 or A7
        self.next_id += 1
        return Alarm(
            id=alarm_id,
            kind=kind,
            priority=self._settings.get_rule(kind).priority,
            subject=subject,
            message=N_("Silenced before any alarm"),
            raised_ns=self._clock.now_ns,
            evidence=Evidence(stamp_ns=self._clock.now_ns),
            active=False,
            acknowledged=True,
        )

    def _update_alarm(
        self, alarm: Alarm, event_name: str, stamp_ns: int, cause: Evidence | None = None, **fields: Any
    ) -> None:
        """Replace `alarm` by a copy with `fields` updated, and queue an event with the evidence `cause`."""
        alarm = alarm.model_copy(update=fields)
        self._store_alarm(alarm)
        self._events.append(AlarmEvent(event=event_name, stamp_ns=stamp_ns, alarm=alarm, evidence=cause))

    def _store_alarm(self, alarm: Alarm) -> None:
        """Insert or replace `alarm` in `open_alarms`, or remove it if its state is normal."""
        previous = self.open_alarms.store_alarm(alarm)
        was_unacknowledged = previous is not None and previous.awaits_acknowledgement
        self._unacknowledged_counts[alarm.kind] += alarm.awaits_acknowledgement - was_unacknowledged


def _get_sighting_fields(alarm: Alarm, count: int, frame_ids: list[str]) -> dict[str, Any]:
    """Return the fields that add `count` sightings, in the frames `frame_ids`, to `alarm`."""
    other_ids = dict.fromkeys([*alarm.other_frame_ids, *frame_ids])
    return {
        "sighting_count": alarm.sighting_count + count,
        "other_frame_ids": tuple(name for name in other_ids if name not in ("", alarm.evidence.frame_id))[
            -_MAX_OTHER_FRAME_IDS:
        ],
    }


def _get_restored_fields(alarm: Alarm) -> dict[str, Any]:
    """Return the fields that end a suppression. An alarm that is still active becomes unacknowledged."""
    return {"shelved_until_ns": None, "out_of_service": False, "acknowledged": not alarm.active}
