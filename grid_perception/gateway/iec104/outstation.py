"""A controlled station that reports points, and refuses every request but a general interrogation."""

from __future__ import annotations

import asyncio
import ipaddress
from typing import Callable, Mapping

from hat.drivers.iec60870.apci import Connection

from grid_perception.gateway.iec104 import codec
from grid_perception.gateway.iec104.connections import (
    CONNECTION_ERRORS,
    describe_error,
    listen_for_masters,
    run_until_first_exit,
)
from grid_perception.gateway.link_status import LinkError, LinkStatus
from grid_perception.gateway.point_values import PointValue
from grid_perception.gateway.settings import ServerSettings

MAX_MASTER_COUNT = 8
_POLL_PERIOD_S = 0.05


class Outstation:
    """Serves the points that `get_points` returns by IOA. It must return a new mapping after a change."""

    def __init__(
        self, settings: ServerSettings, status: LinkStatus, get_points: Callable[[], Mapping[int, PointValue]]
    ) -> None:
        self._settings = settings
        self._status = status
        self._get_points = get_points
        self._connections: list[Connection] = []

    async def run_forever(self) -> None:
        """Listen until the task is cancelled. The link is up while a master has started data transfer."""
        endpoint = f"{self._settings.address}:{self._settings.port}"
        while True:
            try:
                server = await listen_for_masters(self._settings, self._serve_master)
                break
            except OSError as error:
                self._status.report_fault(f"cannot listen on {endpoint}: {describe_error(error)}")
                await asyncio.sleep(self._status.take_retry_delay_s())
        try:
            while True:
                if any(connection.is_enabled for connection in self._connections):
                    self._status.report_up()
                else:
                    self._status.report_fault(f"no master is connected to {endpoint}")
                await asyncio.sleep(_POLL_PERIOD_S)
        finally:
            server.close()

    async def _serve_master(self, connection: Connection) -> None:
        peer = ipaddress.ip_address(connection.info.remote_addr.host)
        allowed_peers = self._settings.allowed_peers
        self._connections.append(connection)
        try:
            if allowed_peers and not any(peer in network for network in allowed_peers):
                raise LinkError("it is not in allowed_peers")
            if len(self._connections) > MAX_MASTER_COUNT:
                raise LinkError(f"{MAX_MASTER_COUNT} masters are connected already")
            session = _Session(connection, self._settings, self._status, self._get_points)
            await run_until_first_exit(session.answer_requests(), session.report_changes())
        except CONNECTION_ERRORS as error:
            if isinstance(error, LinkError):
                self._status.report_warning("peer", f"disconnected {peer}: {error}")
        finally:
            self._connections.remove(connection)
            connection.close()


class _Session:
    """The connection of one master."""

    def __init__(
        self,
        connection: Connection,
        settings: ServerSettings,
        status: LinkStatus,
        get_points: Callable[[], Mapping[int, PointValue]],
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._status = status
        self._get_points = get_points
        self._reported_points = get_points()
        # Without it, a change could be overtaken by the older value in an interrogation's reply.
        self._send_lock = asyncio.Lock()

    async def answer_requests(self) -> None:
        """Answer each request, until the connection fails."""
        while True:
            request = bytes(await self._connection.receive())
            header = codec.decode_header(request)
            refusal_cause = self._find_refusal_cause(header, request)
            if refusal_cause:
                peer = self._connection.info.remote_addr.host
                self._status.report_warning(
                    "request", f"refused an ASDU of type {header.type_id} from {peer}"
                )
                await self._connection.send(codec.encode_reply(request, refusal_cause, is_negative=True))
            else:
                await self._answer_interrogation(header, request)

    async def report_changes(self) -> None:
        """Send the points that change, with time tags. After STOPDT, they are held until STARTDT."""
        while True:
            async with self._send_lock:
                await self._send_changes()
            await asyncio.sleep(_POLL_PERIOD_S)

    def _find_refusal_cause(self, header: codec.Header, request: bytes) -> int:
        """Return the cause of the negative reply, or 0 for a general interrogation of this station."""
        if header.type_id != codec.INTERROGATION:
            return codec.UNKNOWN_TYPE
        if header.common_address not in (self._settings.common_address, codec.BROADCAST_ADDRESS):
            return codec.UNKNOWN_COMMON_ADDRESS
        if header.cause != codec.ACTIVATION:
            return codec.UNKNOWN_CAUSE
        information_object = request[codec.HEADER_SIZE :]
        if any(information_object[:3]):
            return codec.UNKNOWN_IOA
        return 0 if information_object == codec.STATION_INTERROGATION else codec.CONFIRMATION

    async def _answer_interrogation(self, header: codec.Header, request: bytes) -> None:
        address, send = self._settings.common_address, self._connection.send
        async with self._send_lock:
            await self._send_changes()
            await send(codec.encode_reply(request, codec.CONFIRMATION, common_address=address))
            points = self._reported_points
            for asdu in codec.encode_points(
                points, address, codec.INTERROGATED, originator=header.originator
            ):
                await send(asdu)
            await send(codec.encode_reply(request, codec.TERMINATION, common_address=address))

    async def _send_changes(self) -> None:
        points = self._get_points()
        if points is self._reported_points or not self._connection.is_enabled:
            return
        changes = {ioa: value for ioa, value in points.items() if self._reported_points.get(ioa) != value}
        now = codec.get_clock_time(self._settings.time_zone)
        for asdu in codec.encode_points(changes, self._settings.common_address, codec.SPONTANEOUS, now):
            await self._connection.send(asdu)
        await self._connection.drain()
        if self._connection.is_enabled:  # hat-drivers discards what is still queued at a STOPDT.
            self._reported_points = points
