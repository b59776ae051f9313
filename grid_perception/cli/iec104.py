"""The `grid-perception iec104` commands."""

from __future__ import annotations

import functools
import logging
import sys
from typing import List

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.core.errors import UserError

app = typer.Typer(no_args_is_help=True, help="Try the gateway's IEC 60870-5-104 links.")
Port = Annotated[int, Option(min=1, max=65535, help="The station's TCP port.")]
CommonAddress = Annotated[int, Option(min=1, max=65534, help="The station's common address.")]
_print_line = functools.partial(print, flush=True)


@app.command("simulate", help="Be an RTU on loopback. Each further IOA=VALUE that you type is a change.")
def run_simulator(
    points: Annotated[List[str], Argument(help="Double points, such as 1001=on or 1002=off,blocked.")],
    port: Port = 2404,
    common_address: CommonAddress = 1,
) -> None:
    """Serve `points` on loopback until interrupted."""
    with require_extra("iec104"):
        from grid_perception.gateway.iec104.commissioning import simulate_rtu
    from grid_perception.gateway.settings import ServerSettings

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    simulate_rtu(ServerSettings(port=port, common_address=common_address), points, sys.stdin, _print_line)


@app.command("monitor", help="Print a station's single and double points, and then each change.")
def run_monitor(
    host: Annotated[str, Argument(help="The station's name or IP address.")],
    port: Port = 2404,
    common_address: CommonAddress = 1,
    once: Annotated[bool, Option("--once", help="Exit after the general interrogation.")] = False,
) -> None:
    """Interrogate the station at `host`, and print its points."""
    import asyncio

    with require_extra("iec104"):
        from grid_perception.gateway.iec104.commissioning import monitor_station
    from grid_perception.gateway.settings import RtuSettings

    try:
        settings = RtuSettings(host=host, port=port, common_address=common_address)
    except ValueError as error:
        raise UserError("HOST must be a name or an IP address; give the port as --port") from error
    asyncio.run(monitor_station(settings, not once, _print_line))
