"""The `grid-perception run` command."""

from __future__ import annotations

import logging
import signal
import time
from typing import List, Optional

from typer import Argument
from typing_extensions import Annotated

from grid_perception.core.errors import UserError

_POLL_PERIOD_S = 0.1


def run_run(
    profile: Annotated[str, Argument(help="xavier_drone, patrol_robot, replay, or the path of a profile.")],
    arguments: Annotated[
        Optional[List[str]],
        Argument(
            metavar="[NAME:=VALUE]...", help="The launch files' arguments, such as camera_topic:=/image."
        ),
    ] = None,
) -> None:
    """Start a profile's nodes as its launch file does, and restart any that dies."""
    # The handlers are installed before the slow imports, so that an early signal also exits cleanly.
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: received_signals.append(number))

    from grid_perception.deployment.process_plan import plan_processes
    from grid_perception.deployment.supervisor import Supervisor
    from grid_perception.sources.streams import redact_url

    launch_arguments = {}
    for argument in arguments or []:
        name, separator, value = argument.partition(":=")
        if not separator:
            raise UserError(f"{redact_url(argument)!r} is not of the form name:=value")
        launch_arguments[name] = value
    logging.basicConfig(level=logging.INFO, format="[run] %(message)s")
    with Supervisor(plan_processes(profile, launch_arguments)) as supervisor:
        while not received_signals:
            supervisor.poll_processes()
            time.sleep(_POLL_PERIOD_S)
