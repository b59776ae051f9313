"""Replaces a damaged or deleted journal by a new one with its readable rows."""

from __future__ import annotations

import sqlite3
import time
from contextlib import suppress
from typing import Iterable

from grid_perception.alarms.records import Alarm, AlarmEvent, AlarmState
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.translation import N_
from grid_perception.journal.damage_alarm import DAMAGE_KIND, create_damage_alarm
from grid_perception.journal.database import Journal
from grid_perception.journal.files import create_backup_path, list_backup_paths, stage_database
from grid_perception.journal.inserts import insert_batch, insert_events

# The metadata that holds the alarm about a recovery until it is stored, so that a crash cannot lose it.
_PENDING_ALARM_NAME = "pending_damage_alarm"
_MAX_BACKUP_COUNT = 3


def recover_journal(journal: Journal, state_machine: AlarmStateMachine | None = None) -> None:
    """Rebuild `journal`, whose lock the caller holds, and keep the damaged file beside it.

    The history is omitted if the journal was deleted, or if the disk has no space for a second copy.

    Args:
        journal: Is connected to the new file on return.
        state_machine: A running node's. Its open alarms take precedence over the stored ones.
    """
    if not journal.is_replaced():
        with suppress(sqlite3.OperationalError):
            return _rebuild_journal(journal, state_machine, keeps_history=True)
    return _rebuild_journal(journal, state_machine, keeps_history=False)


def raise_damage_alarm(journal: Journal, state_machine: AlarmStateMachine) -> None:
    """Raise `journal_damaged` if `journal` was recovered and holds no alarm about that yet."""
    fields = journal.get_metadata(_PENDING_ALARM_NAME)
    if fields:
        alarm = Alarm.model_validate(fields)
        state_machine.activate_alarm(
            alarm.kind, alarm.subject, alarm.message, alarm.raised_ns, alarm.evidence
        )


def mark_damage_reported(batch: JournalBatch) -> None:
    """If `batch` raises `journal_damaged`, make it also clear the pending alarm."""
    if any(event.event == "raised" and event.alarm.kind == DAMAGE_KIND for event in batch.events):
        batch.metadata[_PENDING_ALARM_NAME] = None


def _rebuild_journal(journal: Journal, state_machine: AlarmStateMachine | None, keeps_history: bool) -> None:
    alarms = journal.salvage_alarms()
    metadata = journal.read_metadata()
    # If the counter is lost, the time in seconds exceeds every id that was issued.
    metadata["next_id"] = (
        state_machine.next_id if state_machine else metadata.get("next_id", int(time.time()))
    )
    if state_machine:
        alarms.update((alarm.id, alarm) for alarm in state_machine.open_alarms.values())
    open_alarms = {alarm.id: alarm for alarm in alarms.values() if alarm.state is not AlarmState.NORMAL}
    backup_path = create_backup_path(journal.path)
    message = _describe_recovery(journal, keeps_history, backup_path.name)
    metadata[_PENDING_ALARM_NAME] = create_damage_alarm(message).model_dump(mode="json")

    with stage_database(journal.path) as connection:
        connection.execute("BEGIN")
        unrecorded_alarms = dict(open_alarms)  # those whose state is not that of their last readable event
        last_event_id = journal.get_last_event_id()
        batch = JournalBatch(results=journal.read_results(), metadata=metadata)
        if keeps_history:
            batch.gaps, batch.route = journal.read_gaps(), journal.read_route()
            for event_id, wall_ns, event in journal.salvage_events():
                insert_events(connection, [event], event_id, wall_ns)
                last_event_id = max(last_event_id, event_id)
                if event.alarm.id in open_alarms:
                    unrecorded_alarms[event.alarm.id] = open_alarms[event.alarm.id]
                    if event.alarm == open_alarms[event.alarm.id]:
                        del unrecorded_alarms[event.alarm.id]
        evidence_names = {alarm.evidence.picture for alarm in open_alarms.values()}
        images = (image for image in journal.salvage_images() if keeps_history or image[0] in evidence_names)
        connection.executemany("INSERT OR IGNORE INTO pictures VALUES (?, ?)", images)
        batch.events = _create_recovery_events(unrecorded_alarms.values())
        insert_batch(connection, batch, last_event_id, (alarms if keeps_history else open_alarms).values())
        connection.execute("COMMIT")
    journal.install_staged_database(backup_path)
    for old_path in list_backup_paths(journal.path)[:-_MAX_BACKUP_COUNT]:
        for path in old_path.parent.glob(f"{old_path.name}*"):
            path.unlink()


def _describe_recovery(journal: Journal, keeps_history: bool, backup_name: str) -> str:
    message = N_("The journal was damaged ({cause}), and rebuilt from its readable rows").format(
        cause=journal.damage
    )
    if journal.is_replaced():
        message = N_("The journal was deleted or replaced, and recreated")
    if not keeps_history:
        message = N_("{detail}, with the open alarms but no history").format(detail=message)
    if journal.path.exists():
        message = N_("{detail}. The previous file is {name}").format(detail=message, name=backup_name)
    return message


def _create_recovery_events(alarms: Iterable[Alarm]) -> list[AlarmEvent]:
    return [AlarmEvent(event="recovered", stamp_ns=time.time_ns(), alarm=alarm) for alarm in alarms]
