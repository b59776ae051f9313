"""The checks and headers that apply to every request: Host, Origin, content security policy and errors."""

from __future__ import annotations

import socket
import sqlite3
from typing import Any

from aiohttp import web

from grid_perception.console.protocol import Handler, RequestError, create_json_response, get_language
from grid_perception.console.settings import ConsoleSettings, is_loopback_host, parse_ip_address
from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import N_, translate_message

MAX_REQUEST_BYTES = 256 * 1024
SAFE_METHODS = ("GET", "HEAD")
_SECURITY_HEADERS = {
    # Trusted Types make the browser refuse any string that a script assigns to innerHTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Add the security headers to `response`. Static files are revalidated, so that an upgrade applies."""
    response.headers.update(_SECURITY_HEADERS)
    is_data = request.path.startswith("/api/")
    response.headers.setdefault("Cache-Control", "no-store" if is_data else "no-cache")
    response.headers["Server"] = "grid-perception"


@web.middleware
async def convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Return each expected error as `{"error": message}` in the request's language."""
    language = get_language(request)
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        error = RequestError(413, N_("The request exceeds {limit} kB."), limit=MAX_REQUEST_BYTES // 1024)
        status, message = error.status, error.translate(language)
    except RequestError as error:
        status, message = error.status, error.translate(language)
    except UserError as error:
        status, message = 409, translate_message(str(error), language)
    except sqlite3.Error as error:
        status, message = 503, str(error)
    return create_json_response({"error": escape_control_characters(message)}, status)


def create_origin_check(settings: ConsoleSettings) -> Any:
    """Return a middleware that refuses DNS rebinding, by Host, and other sites' requests, by Origin."""
    allowed_names = {name.lower() for name in settings.allowed_hosts}
    if not settings.is_local_only:
        machine_name = socket.gethostname().lower()
        allowed_names |= {settings.host.lower(), machine_name, f"{machine_name}.local"}

    def is_host_allowed(host: str) -> bool:
        is_public_address = not settings.is_local_only and parse_ip_address(host) is not None
        return is_loopback_host(host) or is_public_address or host in allowed_names

    @web.middleware
    async def check_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
        authority = request.headers.get("Host", "").lower()
        # The port is not checked, since a tunnel or a proxy changes it.
        name, _, port = authority.rpartition(":")
        host = (name if port.isdigit() else authority).strip("[]")
        if not is_host_allowed(host):
            template = N_("The console does not answer to the name {host}. Add it to the allowed hosts.")
            raise RequestError(421, template, host=host)
        origin = request.headers.get("Origin")
        if origin is None and request.method in SAFE_METHODS:
            fetch_site = request.headers.get("Sec-Fetch-Site", "none")
            is_allowed = fetch_site in ("none", "same-origin") or request.path == "/"
        else:
            is_allowed = origin in (f"{request.scheme}://{authority}", f"https://{authority}")
        if not is_allowed:
            raise RequestError(403, N_("The request does not come from the console's own page."))
        return await handler(request)

    return check_origin
