"""Assembles the console's web application, and serves it from a thread of its own."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import socket
import ssl
import threading
from pathlib import Path
from typing import AsyncIterator, Iterator, Sequence

from aiohttp import web

from grid_perception.console import middleware
from grid_perception.console.alarm_index import AlarmIndex
from grid_perception.console.authentication import Authenticator
from grid_perception.console.journal_source import JournalSource
from grid_perception.console.live_view import LiveView
from grid_perception.console.node_health import NodeHealth
from grid_perception.console.routes.alarms import AlarmRoutes
from grid_perception.console.routes.commands import CommandRoutes
from grid_perception.console.routes.live import LiveRoutes
from grid_perception.console.routes.site import SiteRoutes
from grid_perception.console.routes.status import StatusRoutes
from grid_perception.console.settings import ConsoleSettings, is_loopback_host, parse_ip_address
from grid_perception.core.errors import UserError

STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SHUTDOWN_TIMEOUT_S = 1.5
_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def serve_console(
    settings: ConsoleSettings,
    sources: Sequence[JournalSource],
    health: NodeHealth | None = None,
    live_view: LiveView | None = None,
) -> Iterator[str]:
    """Serve the console for the duration of a `with` block, and yield its URL.

    Args:
        settings: The address, accounts and certificate.
        sources: The journals, whose alarms form one list.
        health: The nodes' statuses, or None without ROS.
        live_view: The cameras, or None without ROS.

    Raises:
        UserError: If the settings are unsafe or invalid, or the address is in use.
    """
    authenticator = Authenticator(settings)
    ssl_context = _create_ssl_context(settings)
    if ssl_context is None and not is_loopback_host(settings.host):
        _logger.warning("without a TLS certificate, passwords and images cross the network unencrypted")

    async def start_server(listener: socket.socket) -> web.AppRunner:
        application = _create_application(settings, authenticator, AlarmIndex(sources), health, live_view)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_TIMEOUT_S)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=ssl_context).start()
        return runner

    with _bind_socket(settings) as listener, _run_event_loop() as loop:
        runner = asyncio.run_coroutine_threadsafe(start_server(listener), loop).result()
        try:
            yield _format_url(settings.host, listener.getsockname()[1], ssl_context is not None)
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()


def _create_application(
    settings: ConsoleSettings,
    authenticator: Authenticator,
    index: AlarmIndex,
    health: NodeHealth | None,
    live_view: LiveView | None,
) -> web.Application:
    async def follow_journals(_: web.Application) -> AsyncIterator[None]:
        await index.refresh()  # An empty list must never stand for one that is still loading.
        gc.freeze()  # Otherwise each full collection traverses every alarm, and delays a response.
        task = asyncio.ensure_future(index.follow_journals())
        yield
        task.cancel()
        await asyncio.wait([task])

    application = web.Application(
        middlewares=[
            middleware.convert_errors,
            middleware.create_origin_check(settings),
            authenticator.check_role,
        ],
        client_max_size=middleware.MAX_REQUEST_BYTES,
    )
    application.on_response_prepare.append(middleware.add_security_headers)
    application.cleanup_ctx.append(follow_journals)
    application.add_routes(
        [
            *_list_static_routes(),
            *authenticator.list_routes(),
            *StatusRoutes(index, health, live_view).list_routes(),
            *AlarmRoutes(index).list_routes(),
            *CommandRoutes(index, authenticator).list_routes(),
            *SiteRoutes(index).list_routes(),
            *(LiveRoutes(live_view).list_routes() if live_view else ()),
        ]
    )
    return application


def _list_static_routes() -> Iterator[web.RouteDef]:
    """Yield a route for each file of the page. `web.static` would refuse colcon's symbolic links."""

    def create_route(url_path: str, path: Path, **extra_headers: str) -> web.RouteDef:
        headers = {"Content-Type": f"{_CONTENT_TYPES[path.suffix]}; charset=utf-8", **extra_headers}

        async def get_file(_: web.Request) -> web.FileResponse:
            return web.FileResponse(path, headers=headers)

        return web.get(url_path, get_file)

    # Without preloading, a browser discovers the modules one level of imports at a time.
    module_paths = (path.relative_to(STATIC_DIRECTORY) for path in STATIC_DIRECTORY.rglob("*.js"))
    links = ", ".join(f"<{path}>; rel=modulepreload" for path in module_paths)
    yield create_route("/", STATIC_DIRECTORY / "index.html", Link=links)
    for path in STATIC_DIRECTORY.rglob("*"):
        if path.suffix in _CONTENT_TYPES:
            yield create_route(f"/{path.relative_to(STATIC_DIRECTORY)}", path)


def _create_ssl_context(settings: ConsoleSettings) -> ssl.SSLContext | None:
    if not (settings.tls_certificate or settings.tls_key):
        return None
    if not settings.tls_certificate:
        raise UserError("a TLS key needs its certificate")
    paths = [Path(path).expanduser() for path in (settings.tls_certificate, settings.tls_key) if path]
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(paths[0], paths[-1], password="")  # An encrypted key must not prompt.
    except OSError as error:
        names = " and ".join(map(str, paths))
        raise UserError(
            f"cannot load a PEM certificate and its unencrypted key from {names}: {error}"
        ) from error
    return context


def _bind_socket(settings: ConsoleSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise UserError(
            f"the console cannot listen on {settings.host}, port {settings.port}: {error}"
        ) from error


@contextlib.contextmanager
def _run_event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="console", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _format_url(host: str, port: int, has_tls: bool) -> str:
    address = parse_ip_address(host)
    if address and address.is_unspecified:
        host = socket.gethostname()
    return f"{'https' if has_tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
