"""A simulated RTU and a minimal master, with which the links can be tried on one machine."""

from __future__ import annotations

import asyncio
import math
import re
import threading
from typing import Callable, Iterable

from grid_perception.core.errors import UserError
from grid_perception.gateway.iec104 import codec
from grid_perception.gateway.iec104.connections import CONNECTION_ERRORS, connect_to_station, describe_error
from grid_perception.gateway.iec104.outstation import Outstation
from grid_perception.gateway.link_status import LinkError, LinkStatus
from grid_perception.gateway.point_list import MAX_IOA
from grid_perception.gateway.point_values import DOUBLE_POINT_NAMES, PointValue, Quality
from grid_perception.gateway.settings import RtuSettings, ServerSettings

_VALUES = {name: value for value, name in DOUBLE_POINT_NAMES.items()}
_QUALITIES = {name.lower(): bit for name, bit in Quality.__members__.items()}


def parse_assignment(text: str) -> tuple[int, PointValue]:
    """Return the IOA and the double point's value in "1001=on" or "1001=on,blocked", or raise UserError."""
    match = re.fullmatch(r"(\d{1,8})=(\w+)(?:,(\w+))?", text.strip().lower())
    if not (
        match and 1 <= int(match[1]) <= MAX_IOA and match[2] in _VALUES and match[3] in (None, *_QUALITIES)
    ):
        raise UserError(
            f"{text.strip()!r} is not IOA=VALUE[,QUALITY], with a VALUE of {', '.join(_VALUES)} "
            f"and a QUALITY of {', '.join(_QUALITIES)}"
        )
    return int(match[1]), PointValue(_VALUES[match[2]], _QUALITIES[match[3] or "good"])


def simulate_rtu(
    settings: ServerSettings,
    assignments: Iterable[str],
    lines: Iterable[str],
    print_line: Callable[[str], None],
) -> None:
    """Serve the points of `assignments` forever, and apply each of `lines` as a spontaneous change."""
    points = dict(map(parse_assignment, assignments))

    def apply_lines() -> None:
        nonlocal points
        for line in filter(str.strip, lines):
            try:
                points = dict([*points.items(), parse_assignment(line)])
            except UserError as error:
                print_line(str(error))

    threading.Thread(target=apply_lines, daemon=True).start()
    asyncio.run(Outstation(settings, LinkStatus("rtu", math.inf), lambda: points).run_forever())


async def monitor_station(settings: RtuSettings, follow: bool, print_line: Callable[[str], None]) -> None:
    """Print each point of a general interrogation, and with `follow` each later change.

    Raises:
        UserError: If the connection fails, or the station refuses the interrogation.
    """
    try:
        async with connect_to_station(settings) as connection:
            await connection.send(codec.encode_interrogation(settings.common_address))
            timeout_s: float | None = settings.interrogation_timeout_s
            while follow or timeout_s:
                asdu = await asyncio.wait_for(connection.receive(), timeout_s)
                header = codec.decode_header(asdu)
                if header.type_id in codec.POINT_TYPES:
                    for ioa, value, tag_time in codec.decode_points(asdu):
                        suffix = f" at {tag_time.isoformat(timespec='milliseconds')}" if tag_time else ""
                        print_line(f"{ioa} {value.format_state()}{suffix}")
                elif header.is_negative:
                    raise LinkError(f"the interrogation was refused with cause {header.cause}")
                elif header.cause == codec.TERMINATION:
                    timeout_s = None
    except (*CONNECTION_ERRORS, asyncio.TimeoutError) as error:
        raise UserError(f"{settings.host}:{settings.port}: {describe_error(error)}") from error
