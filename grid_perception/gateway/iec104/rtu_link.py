"""The controlling station that reads switch positions from an RTU. It sends only general interrogations."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Callable, Mapping

from hat.drivers.iec60870.apci import Connection

from grid_perception.gateway.iec104 import codec
from grid_perception.gateway.iec104.connections import (
    CONNECTION_ERRORS,
    connect_to_station,
    describe_error,
    run_until_first_exit,
)
from grid_perception.gateway.iec104.rtu_positions import Address, PositionMapper
from grid_perception.gateway.link_status import LinkError, LinkStatus
from grid_perception.gateway.point_values import PointValue
from grid_perception.gateway.settings import RtuSettings

_PUBLISH_PERIOD_S = 0.05  # changes are coalesced over this time
_REPEAT_PERIOD_S = 1.0
_MIN_INTERROGATION_INTERVAL_S = 0.5
_MAX_EVENT_AGE_S = 10.0


class RtuLink:
    """Connects to the RTU, again after each failure, and publishes the position of every listed asset."""

    def __init__(
        self,
        settings: RtuSettings,
        status: LinkStatus,
        publish_positions: Callable[[Mapping[str, str]], None],
    ) -> None:
        """Create the link. `publish_positions` gets "" for each position that is not known to be good."""
        self._settings = settings
        self._status = status
        self._publish_positions = publish_positions
        self._mapper = PositionMapper(settings.points, settings.common_address)

    async def run_forever(self) -> None:
        """Maintain the connection until the task is cancelled."""
        settings = self._settings
        while True:
            try:
                async with connect_to_station(settings) as connection:
                    session = _Session(connection, settings, self._mapper, self._status)
                    await run_until_first_exit(
                        session.receive_asdus(),
                        session.interrogate_periodically(),
                        self._publish_periodically(session),
                    )
            except CONNECTION_ERRORS as error:
                self._status.report_fault(f"{settings.host}:{settings.port}: {describe_error(error)}")
            self._publish_positions(self._mapper.compute_positions({}))
            await asyncio.sleep(self._status.take_retry_delay_s())

    async def _publish_periodically(self, session: _Session) -> None:
        await session.first_interrogation.wait()
        next_repeat_s = 0.0
        while True:
            self._status.report_up()
            if session.has_changes or time.monotonic() >= next_repeat_s:
                session.has_changes, next_repeat_s = False, time.monotonic() + _REPEAT_PERIOD_S
                self._publish_positions(self._mapper.compute_positions(session.values))
            await asyncio.sleep(_PUBLISH_PERIOD_S)


class _Session:
    """The point values of one connection."""

    def __init__(
        self, connection: Connection, settings: RtuSettings, mapper: PositionMapper, status: LinkStatus
    ) -> None:
        self.values: dict[Address, PointValue] = {}
        self.has_changes = False
        self.first_interrogation = asyncio.Event()  # is set when that has finished
        self._connection = connection
        self._settings = settings
        self._points = mapper.points
        self._status = status
        self._interrogation_request = asyncio.Event()
        self._interrogation: tuple[int, asyncio.Future[str]] | None = None  # the station, and its failure
        self._unreported_addresses: set[Address] = set()

    async def receive_asdus(self) -> None:
        """Apply each received ASDU, until the connection fails."""
        while True:
            asdu = await self._connection.receive()
            header = codec.decode_header(asdu)
            if header.is_test:
                continue
            if header.type_id in codec.POINT_TYPES:
                self._apply_points(header, codec.decode_points(asdu))
            elif header.type_id == codec.INTERROGATION:
                self._apply_interrogation_reply(header)
            elif header.type_id == codec.END_OF_INITIALIZATION:
                self._discard_values({key for key in self.values if key[0] == header.common_address})
                self._interrogation_request.set()

    async def interrogate_periodically(self) -> None:
        """Interrogate each station now, then periodically and on request. Raise LinkError if all fail."""
        common_addresses = sorted({common_address for common_address, _ in self._points})
        while True:
            self._interrogation_request.clear()
            failures = [await self._interrogate_station(address) for address in common_addresses]
            if all(failures):
                raise LinkError(failures[0])
            for failure in filter(None, failures):
                self._status.report_warning("interrogation", failure)
            self.first_interrogation.set()
            await asyncio.sleep(_MIN_INTERROGATION_INTERVAL_S)
            with suppress(asyncio.TimeoutError):
                timeout_s = self._settings.interrogation_period_s - _MIN_INTERROGATION_INTERVAL_S
                await asyncio.wait_for(self._interrogation_request.wait(), timeout_s)

    async def _interrogate_station(self, common_address: int) -> str:
        """Interrogate one station, discard the points that it omits, and return why it failed, or ""."""
        self._unreported_addresses = {address for address in self._points if address[0] == common_address}
        completion: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._interrogation = common_address, completion
        await self._connection.send(codec.encode_interrogation(common_address))
        try:
            failure = await asyncio.wait_for(completion, self._settings.interrogation_timeout_s)
        except asyncio.TimeoutError:
            failure = f"did not finish within {self._settings.interrogation_timeout_s:g} s"
        self._discard_values(self._unreported_addresses)
        if failure:
            return f"the interrogation of common address {common_address} {failure}"
        if self._unreported_addresses:
            count, (_, ioa) = len(self._unreported_addresses), min(self._unreported_addresses)
            self._status.report_warning(
                "points", f"{count} listed points were not reported, such as IOA {ioa}"
            )
        return ""

    def _apply_interrogation_reply(self, header: codec.Header) -> None:
        if self._interrogation is None:
            return
        common_address, completion = self._interrogation
        if header.common_address != common_address or completion.done():
            return
        if header.is_negative or header.cause >= codec.UNKNOWN_TYPE:
            completion.set_result(f"was refused with cause {header.cause}")
        elif header.cause == codec.TERMINATION:
            completion.set_result("")

    def _apply_points(self, header: codec.Header, points: list[codec.ReceivedPoint]) -> None:
        now = codec.get_clock_time(self._settings.time_zone)
        for ioa, value, tag_time in points:
            address = header.common_address, ioa
            if address not in self._points:
                continue
            self._unreported_addresses.discard(address)
            self.values[address], self.has_changes = value, True
            age_s = (now - tag_time).total_seconds() if tag_time else 0
            if header.cause < codec.INTERROGATED and abs(age_s) > _MAX_EVENT_AGE_S:
                # An RTU replays its event buffer after an outage, possibly after newer values.
                del self.values[address]
                self._interrogation_request.set()
                message = f"the time tag of IOA {ioa} is {age_s:.0f} s old; check time_zone and both clocks"
                self._status.report_warning("time", message)

    def _discard_values(self, addresses: set[Address]) -> None:
        for address in addresses:
            self.values.pop(address, None)
        self.has_changes = True
