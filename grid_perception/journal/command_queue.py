"""Submits operator commands from outside the alarm node, whether or not one is running."""

from __future__ import annotations

import time
from typing import Sequence

from grid_perception.alarms.records import OperatorCommand
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.clock import Clock
from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.journal.database import Journal
from grid_perception.journal.recovery import mark_damage_reported, raise_damage_alarm, recover_journal
from grid_perception.site.model import NO_SITE, Site

_REPLY_TIMEOUT_S = 30.0
_POLL_INTERVAL_S = 0.05


def submit_command(journal: Journal, command: OperatorCommand) -> str:
    """Execute one command with `submit_commands`, and return its reply.

    Raises:
        UserError: If the command is rejected, the journal is read-only, or the node does not reply in time.
    """
    [(is_accepted, message)] = submit_commands(journal, [command])
    if not is_accepted:
        raise UserError(message)
    return message


def submit_commands(journal: Journal, commands: Sequence[OperatorCommand]) -> list[tuple[bool, str]]:
    """Execute `commands` in order: through the queue if a node holds the journal's lock, or else directly.

    Returns:
        For each command, whether it was accepted and the reply, once the effects are on the disk.
        A command that the node does not answer in time is withdrawn, and not accepted.

    Raises:
        UserError: If the journal is read-only, or is damaged and cannot be recovered.
    """
    if not (journal.is_writable or journal.damage):
        raise UserError(N_("{path} is read-only, so its alarms cannot be changed").format(path=journal.path))
    if journal.acquire_lock():
        return _execute_commands_directly(journal, commands)
    with journal.begin_transaction("IMMEDIATE"):
        command_ids = [journal.enqueue_command(command) for command in commands]
    try:
        replies = _wait_for_replies(journal, command_ids)
    finally:
        with journal.begin_transaction("IMMEDIATE"):
            for command_id in command_ids:
                journal.delete_command(command_id)
    unanswered_commands = commands[len(replies) :]
    if unanswered_commands and journal.acquire_lock():  # the node has exited meanwhile
        return replies + _execute_commands_directly(journal, unanswered_commands)
    message = N_("the alarm node that holds {path} did not answer within {seconds} s").format(
        path=journal.path, seconds=f"{_REPLY_TIMEOUT_S:g}"
    )
    return replies + [(False, message)] * len(unanswered_commands)


def read_stored_site(journal: Journal) -> Site:
    """Return the site that the journal's last writer used, or an empty site if none is stored."""
    return Site.model_validate(journal.get_metadata("site", NO_SITE))


def _wait_for_replies(journal: Journal, command_ids: list[int]) -> list[tuple[bool, str]]:
    """Return the replies to `command_ids`, up to the first that the node leaves unanswered."""
    replies: list[tuple[bool, str]] = []
    for command_id in command_ids:
        deadline_s = time.monotonic() + _REPLY_TIMEOUT_S
        while (reply := journal.read_reply(command_id)) is None:
            if journal.acquire_lock() or time.monotonic() > deadline_s:
                return replies
            time.sleep(_POLL_INTERVAL_S)
        replies.append(reply)
    return replies


def _execute_commands_directly(
    journal: Journal, commands: Sequence[OperatorCommand]
) -> list[tuple[bool, str]]:
    """Apply `commands` to the stored alarms, and return the replies. The caller holds the journal's lock."""
    journal.check_integrity()
    if journal.damage:
        try:
            recover_journal(journal)
        except OSError as error:
            raise UserError(
                f"{journal.path} is damaged, and cannot be recovered: {error.strerror}"
            ) from error
    clock = Clock()
    clock.set_time(time.time_ns())
    settings = AlarmSettings(**journal.get_metadata("settings", {}))
    state_machine = AlarmStateMachine(settings, clock, read_stored_site(journal).station_of_asset)
    state_machine.restore_alarms(journal.read_alarms(), journal.get_metadata("next_id", 1))
    state_machine.expire_shelved_alarms()
    replies = []
    for command in commands:
        try:
            replies.append((True, state_machine.execute_command(command)))
        except UserError as error:
            replies.append((False, str(error)))
    raise_damage_alarm(journal, state_machine)  # after the commands, so that "all" cannot acknowledge it
    batch = JournalBatch(state_machine.drain_events(), metadata={"next_id": state_machine.next_id})
    mark_damage_reported(batch)
    journal.write_batch(batch)
    return replies
