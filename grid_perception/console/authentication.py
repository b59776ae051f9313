"""Log-in, log-out, and the roles that requests need."""

from __future__ import annotations

import getpass
import logging

from aiohttp import web
from pydantic import Field

from grid_perception.console.accounts import (
    MAX_NAME_LENGTH,
    MAX_PASSWORD_LENGTH,
    UNKNOWN_ACCOUNT,
    AccountFile,
)
from grid_perception.console.middleware import SAFE_METHODS
from grid_perception.console.protocol import (
    Handler,
    RequestError,
    create_json_response,
    read_body,
    run_in_thread,
)
from grid_perception.console.sessions import LoginRateLimiter, Session, SessionStore
from grid_perception.console.settings import ConsoleSettings
from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import N_

_PUBLIC_ENDPOINTS = ("/api/session", "/api/translations")
_logger = logging.getLogger(__name__)


class _Credentials(StrictModel):
    name: str = Field(max_length=MAX_NAME_LENGTH)
    password: str = Field(max_length=MAX_PASSWORD_LENGTH)


class Authenticator:
    """Requires a log-in if accounts exist at start-up. Otherwise every local user is an operator."""

    def __init__(self, settings: ConsoleSettings) -> None:
        """Read the account file.

        Raises:
            UserError: If it is invalid, or it has no account although `settings` name it or need one.
        """
        self._account_file = AccountFile(settings.accounts)
        # This is decided once, so that deleting the file cannot open the console.
        self._requires_login = bool(self._account_file.read_accounts())
        if not self._requires_login and (settings.accounts or not settings.is_local_only):
            cause = "" if settings.is_local_only else ", and access from other machines needs one"
            raise UserError(
                f"{self._account_file.path} has no account{cause}; "
                "create it with `grid-perception accounts add NAME --role operator`"
            )
        self._sessions = SessionStore()
        self._rate_limiter = LoginRateLimiter()

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes that read, create and delete the browser's session."""
        return [
            web.get("/api/session", self._get_session),
            web.post("/api/session", self._log_in),
            web.delete("/api/session", self._log_out),
        ]

    @web.middleware
    async def check_role(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Require a session to read any data, and the operator role to change any."""
        resource = request.match_info.route.resource
        path = resource.canonical if resource else ""
        if self._requires_login and path.startswith("/api/") and path not in _PUBLIC_ENDPOINTS:
            session = self._require_session(request)
            if request.method not in SAFE_METHODS and session.account.role != "operator":
                raise RequestError(403, N_("A viewer cannot change alarms."))
        return await handler(request)

    def get_operator_name(self, request: web.Request, typed_name: str) -> str:
        """Return the name for the journal: the account's, or without accounts `typed_name`."""
        if self._requires_login:
            return self._require_session(request).name
        if not typed_name.strip():
            raise RequestError(400, N_("Enter your name at the top of the page."))
        return escape_control_characters(typed_name.strip())

    def _find_session(self, request: web.Request) -> Session | None:
        token = request.cookies.get(_get_cookie_name(request), "")
        return self._sessions.resume_session(token, self._account_file.read_accounts()) if token else None

    def _require_session(self, request: web.Request) -> Session:
        session = self._find_session(request)
        if session is None:
            raise RequestError(401, N_("You are not logged in."))
        return session

    async def _get_session(self, request: web.Request) -> web.Response:
        if not self._requires_login:
            return create_json_response(
                {"has_accounts": False, "name": _get_login_name(), "role": "operator"}
            )
        session = self._find_session(request)
        identity = {"name": session.name, "role": session.account.role} if session else {}
        return create_json_response({"has_accounts": True, **identity})

    async def _log_in(self, request: web.Request) -> web.Response:
        credentials = await read_body(request, _Credentials)
        address, name = request.remote or "", credentials.name.strip()
        if not self._rate_limiter.admit_attempt(address, name):
            raise RequestError(429, N_("Too many attempts. Try again in a minute."))
        account = self._account_file.read_accounts().get(name, UNKNOWN_ACCOUNT)
        if not await run_in_thread(account.verify_password, credentials.password):
            _logger.warning("failed log-in from %s", address)  # The name may be a misplaced password.
            raise RequestError(403, N_("The name or the password is wrong."))
        self._rate_limiter.record_success(address, name)
        response = create_json_response({})
        response.set_cookie(
            _get_cookie_name(request),
            self._sessions.create_session(name, account),
            httponly=True,
            samesite="Strict",
            secure=request.headers["Origin"].startswith("https:"),  # also behind a proxy that ends TLS
        )
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        self._sessions.delete_session(request.cookies.get(_get_cookie_name(request), ""))
        response = create_json_response({})
        response.del_cookie(_get_cookie_name(request))
        return response


def _get_login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""


def _get_cookie_name(request: web.Request) -> str:
    """Return a name that includes the port, since two consoles on one host share their cookies."""
    port = request.host.rpartition(":")[2]
    return f"grid_perception_session_{port if port.isascii() and port.isdigit() else ''}"
