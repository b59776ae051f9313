"""Opens IEC 60870-5-104 connections with the configured timeouts and windows."""

from __future__ import annotations

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Any, AsyncIterator, Awaitable, Callable, Coroutine

from hat.drivers import net
from hat.drivers.iec60870 import apci
from hat.drivers.iec60870.apci import Connection

from grid_perception.gateway.link_status import LinkError
from grid_perception.gateway.settings import Iec104Settings, RtuSettings, ServerSettings

CONNECTION_ERRORS = (OSError, LinkError)


@asynccontextmanager
async def connect_to_station(settings: RtuSettings) -> AsyncIterator[Connection]:
    """Yield a connection whose data transfer has started, or raise one of `CONNECTION_ERRORS`."""
    address = net.TcpAddress(settings.host, settings.port)
    try:
        # hat-drivers has no timeout for the TCP handshake, which is the standard's t0.
        connection = await asyncio.wait_for(apci.connect(address, **_get_options(settings)), settings.t1_s)
    except asyncio.TimeoutError as error:
        raise LinkError(f"no answer within {settings.t1_s:g} s") from error
    except OSError:
        raise
    except Exception as error:  # hat-drivers raises the base class for an invalid frame.
        raise LinkError(f"the peer does not speak IEC 60870-5-104: {error}") from error
    try:
        yield connection
    finally:
        connection.close()  # `async_close` would wait for a dead peer to accept the buffered bytes.


async def listen_for_masters(settings: ServerSettings, serve: Callable[[Connection], Awaitable[None]]) -> Any:
    """Return a server that awaits `serve` for each connection, or raise OSError."""
    address = net.TcpAddress(str(settings.address), settings.port)
    return await apci.listen(serve, address, **_get_options(settings))


async def run_until_first_exit(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Run `coroutines` until one returns or raises, cancel the others, and raise its exception if any."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in finished_tasks:
        task.result()


def describe_error(error: Exception) -> str:
    """Return the cause of one of `CONNECTION_ERRORS`."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or "the connection was closed, or timed out"


def _get_options(settings: Iec104Settings) -> dict[str, Any]:
    return {
        "response_timeout": settings.t1_s,
        "supervisory_timeout": settings.t2_s,
        "test_timeout": settings.t3_s,
        "send_window_size": settings.k,
        "receive_window_size": settings.w,
    }
