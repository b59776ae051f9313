"""The endpoints that change alarms: operator commands and reviews.

A request names the version of each alarm that the operator saw, so that nobody overrides a colleague's
action, or acts on an alarm that was raised again, without having seen that.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, List, Literal, Optional

from aiohttp import web
from pydantic import Field

from grid_perception.alarms.records import OperatorCommand
from grid_perception.console.accounts import MAX_NAME_LENGTH
from grid_perception.console.alarm_index import AlarmEntry, AlarmIndex
from grid_perception.console.authentication import Authenticator
from grid_perception.console.protocol import (
    RequestError,
    create_json_response,
    get_language,
    read_body,
    run_in_thread,
)
from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import N_, translate_identifier, translate_message
from grid_perception.journal.command_queue import submit_commands
from grid_perception.journal.database import open_journal
from grid_perception.journal.reviews import LabelledBox, ReviewVerdict, submit_review
from grid_perception.site.model import Box

MAX_NOTE_LENGTH = 1000
MAX_TARGET_COUNT = 500
_REVIEW_QUEUE_PAGE_SIZE = 200


class _Target(StrictModel):
    source: int
    id: str = Field(max_length=200)
    version: str = Field(max_length=100)
    includes_flood: bool = False  # acknowledge every member of this alarm's flood


class _SignedRequest(StrictModel):
    user: str = Field(default="", max_length=MAX_NAME_LENGTH)  # ignored if the console has accounts
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)


class _CommandRequest(_SignedRequest):
    action: Literal["acknowledge", "shelve", "out_of_service", "close", "restore"]
    targets: List[_Target] = Field(min_length=1, max_length=MAX_TARGET_COUNT)
    duration_s: float = 0.0


class _ReviewRequest(_SignedRequest):
    target: _Target
    verdict: ReviewVerdict
    picture: str
    box: Optional[Box] = None
    class_name: str = ""
    added_boxes: List[LabelledBox] = Field(default=[])
    is_complete: bool = False


class CommandRoutes:
    """Executes commands and reviews, through the alarm node if one is running."""

    def __init__(self, index: AlarmIndex, authenticator: Authenticator) -> None:
        self._index = index
        self._authenticator = authenticator

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes of this class."""
        return [
            web.post("/api/commands", self._post_command),
            web.get("/api/reviews", self._get_review_queue),
            web.post("/api/reviews", self._post_review),
        ]

    async def _post_command(self, request: web.Request) -> web.Response:
        """Apply the command to each target, and list those that failed, with their current versions."""
        body, language = await read_body(request, _CommandRequest), get_language(request)
        template = OperatorCommand(
            verb=body.action,
            target="",
            user=self._authenticator.get_operator_name(request, body.user),
            note=escape_control_characters(body.note),
            duration_s=body.duration_s,
        )
        errors: dict[_Target, str] = {}
        for source_index in sorted({target.source for target in body.targets}):
            targets = [target for target in body.targets if target.source == source_index]
            errors.update(await self._execute_commands(source_index, targets, template, language))
        failures = [
            {
                **target.model_dump(),
                "version": self._get_version(target),
                "error": escape_control_characters(error),
            }
            for target, error in errors.items()
        ]
        return create_json_response({"failures": failures})

    async def _execute_commands(
        self, source_index: int, targets: list[_Target], template: OperatorCommand, language: str
    ) -> dict[_Target, str]:
        """Execute `template` on `targets` of one journal, and return the error of each that failed."""
        errors, commands = {}, {}
        async with self._index.lock_source(source_index) as source:
            for target in targets:
                try:
                    alarm = self._get_unchanged_entry(target, language).alarm
                except RequestError as error:
                    errors[target] = error.translate(language)
                else:
                    is_flood = target.includes_flood and alarm.group and template.verb == "acknowledge"
                    commands[target] = template.model_copy(
                        update={"target": alarm.group if is_flood else alarm.id}
                    )
            replies = await run_in_thread(_submit_commands, source.data_dir, list(commands.values()))
        for target, (is_stored, message) in zip(commands, replies):
            if not is_stored:
                errors[target] = translate_message(message, language)
        return errors

    async def _get_review_queue(self, request: web.Request) -> web.Response:
        queue = self._index.review_queue
        findings = [
            {"source": entry.source_index, "id": entry.alarm.id} for entry in queue[:_REVIEW_QUEUE_PAGE_SIZE]
        ]
        return create_json_response({"findings": findings})

    async def _post_review(self, request: web.Request) -> web.Response:
        body = await read_body(request, _ReviewRequest)
        user = self._authenticator.get_operator_name(request, body.user)
        labels: dict[str, Any] = {
            name: getattr(body, name)
            for name in ("picture", "box", "class_name", "added_boxes", "is_complete")
        }
        submit = functools.partial(submit_review, note=escape_control_characters(body.note), **labels)
        async with self._index.lock_source(body.target.source) as source:
            self._get_unchanged_entry(body.target, get_language(request))
            await run_in_thread(submit, source.data_dir, body.target.id, body.verdict, user)
        return create_json_response({})

    def _get_version(self, target: _Target) -> str:
        is_known = target.id in self._index.sources[target.source].alarms
        return self._index.get_entry(target.source, target.id).version if is_known else target.version

    def _get_unchanged_entry(self, target: _Target, language: str) -> AlarmEntry:
        """Return the entry of `target`, or raise RequestError if it is gone or has another version."""
        entry = self._index.get_entry(target.source, target.id)
        if entry.version == target.version:
            return entry
        alarm = entry.alarm
        if not target.version.startswith(f"{alarm.raised_ns}-"):
            raise RequestError(409, N_("{id} has been raised again. Check it, then try again."), id=alarm.id)
        review = self._index.sources[target.source].cache.get_review(alarm)
        user = review.user if review and review.reviewed_ns > alarm.user_ns else alarm.user
        state = translate_identifier(alarm.state.value, language)
        template = N_("{user} has just changed {id}, which is now {state}. Check it, then try again.")
        raise RequestError(409, template, user=user, id=alarm.id, state=state)


def _submit_commands(data_dir: Path, commands: list[OperatorCommand]) -> list[tuple[bool, str]]:
    """Return whether each command was accepted, and its reply. An unusable journal fails them all."""
    if not commands:
        return []
    try:
        with open_journal(data_dir) as journal:
            return submit_commands(journal, commands)
    except UserError as error:
        return [(False, str(error))] * len(commands)
