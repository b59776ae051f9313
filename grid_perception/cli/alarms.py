"""The `grid-perception alarms` command."""

import getpass
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, ContextManager, Dict, List, Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters

if TYPE_CHECKING:
    from grid_perception.alarms.records import Alarm
    from grid_perception.journal.database import Journal

app = typer.Typer(help="List, acknowledge and shelve alarms, whether or not the alarm node is running.")

DataDir = Annotated[Optional[Path], Option(help="The journal's directory; by default, the alarm node's.")]
Targets = Annotated[List[str], Argument(help="Ids of alarms or floods, or names of assets.")]
User = Annotated[Optional[str], Option(help="Who does it; by default, the login name.")]
Note = Annotated[str, Option(help="Why.")]
AsJson = Annotated[bool, Option("--json", help="One JSON line an alarm, with floods unfolded.")]


@app.callback(invoke_without_command=True)
def _handle_group_options(context: typer.Context, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    context.obj = data_dir
    if context.invoked_subcommand is None:
        list_alarms(context, data_dir, as_json)


@app.command("list", help="The open alarms, most urgent first.")
def list_alarms(context: typer.Context, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Print the open alarms as a table or as JSON lines, most urgent first."""
    from grid_perception.alarms.state_machine import sort_by_urgency

    with _open_journal(context, data_dir) as journal:
        if as_json:
            for alarm in sort_by_urgency(journal.read_alarms()):
                print(json.dumps(alarm.to_summary()))
        else:
            _print_alarm_table(journal.read_alarms())


def _print_alarm_table(alarms: List["Alarm"]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from grid_perception.alarms.state_machine import collapse_floods
    from grid_perception.core.clock import format_timestamp

    unwrapped_columns = [Column(title, no_wrap=True) for title in ("id", "priority", "state", "raised", "by")]
    table = Table(*unwrapped_columns, "message", box=None)
    for alarm in collapse_floods(alarms):
        message = alarm.message if alarm.confirmed else f"{alarm.message} (unconfirmed)"
        if alarm.placement and alarm.count == 1:
            preposition = "at" if alarm.location and alarm.location.position else "near"
            message += f" {preposition} {alarm.placement.format_description()}"
        if alarm.possible_repeat_of and not alarm.group:
            message += f" (may repeat {alarm.possible_repeat_of})"
        raised_time = format_timestamp(alarm.raised_ns)
        cells = alarm.id, alarm.priority, alarm.state.value, raised_time, alarm.user, message
        table.add_row(*(escape_control_characters(cell).replace("\n", "\\n") for cell in cells))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, 120) if console.is_terminal else 250
    console.print(table if alarms else "No open alarms.")


@app.command("history", help="Every change in the journal, oldest first, one JSON line each.")
def print_history(context: typer.Context, data_dir: DataDir = None) -> None:
    """Print every alarm event in the journal as one JSON line, oldest first."""
    with _open_journal(context, data_dir) as journal:
        for event in journal.read_events():
            print(json.dumps(event.to_summary()))


def _register_action(action: str, help_text: str) -> None:
    """Add a subcommand that submits the operator command `action`."""

    @app.command(action.replace("_", "-"), help=help_text)
    def run_action(
        context: typer.Context, targets: Targets, user: User = None, note: Note = "", data_dir: DataDir = None
    ) -> None:
        _submit_commands(context, data_dir, targets, user, verb=action, note=note)


_register_action("acknowledge", "Say that you have seen these alarms, or `all`.")
_register_action("close", "Declare them repaired. A fault that is seen again alarms again.")
_register_action("out_of_service", "Silence them until they are restored, as for maintenance.")
_register_action("restore", "Take them off the shelf, put them back in service, or withdraw a rejection.")
_register_action("confirm", "Record that the detections are real faults, and acknowledge them.")
_register_action("reject", "Record that the detections are false. The same objects do not alarm again.")


@app.command("shelve", help="Silence them for a while.")
def shelve_alarms(
    context: typer.Context,
    targets: Targets,
    minutes: Annotated[float, Option(help="Duration, after which the alarms are unshelved.")] = 60,
    user: User = None,
    note: Note = "",
    data_dir: DataDir = None,
) -> None:
    """Shelve the alarms in `targets` for `minutes`."""
    _submit_commands(context, data_dir, targets, user, verb="shelve", note=note, duration_s=minutes * 60)


def _open_journal(context: typer.Context, data_dir: Optional[Path]) -> ContextManager["Journal"]:
    """Open the journal in the subcommand's --data-dir, else the group's, else the default directory."""
    from grid_perception.journal.database import open_journal
    from grid_perception.journal.files import find_default_data_dir

    return open_journal(data_dir or context.obj or find_default_data_dir())


def _submit_commands(
    context: typer.Context,
    data_dir: Optional[Path],
    targets: List[str],
    user: Optional[str],
    note: str,
    **fields: Any,
) -> None:
    """Submit one OperatorCommand with `fields` per target, and print each response.

    Raises:
        UserError: With the reasons for the targets that were rejected. The other targets are changed.
    """
    from grid_perception.alarms.records import OperatorCommand
    from grid_perception.journal.command_queue import submit_commands

    commands = []
    user_name = getpass.getuser() if user is None else user
    for target in targets:
        # An argument that is not UTF-8 holds lone surrogates, which JSON cannot store.
        texts: Dict[str, Any] = {"target": target, "user": user_name, "note": note}
        texts = {name: escape_control_characters(text) for name, text in texts.items()}
        commands.append(OperatorCommand(**texts, **fields))
    with _open_journal(context, data_dir) as journal:
        replies = submit_commands(journal, commands)
    for is_accepted, message in replies:
        if is_accepted:
            print(message)
    errors = [message for is_accepted, message in replies if not is_accepted]
    if errors:
        raise UserError("; ".join(dict.fromkeys(errors)))
