"""Log-in sessions, and the rate limit on log-in attempts. Both are kept in memory."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass
from typing import Callable, Mapping

from grid_perception.console.accounts import Account

SESSION_IDLE_TIMEOUT_S = 12 * 3600.0
LOGIN_WINDOW_S = 60.0
MAX_ATTEMPTS_PER_ADDRESS = 5
MAX_ATTEMPTS_PER_NAME = 20  # higher, so that one client cannot lock an operator out


@dataclass
class Session:
    """One log-in to the account `name`."""

    name: str
    account: Account  # as it was at log-in
    last_request_s: float


class SessionStore:
    """Maps random tokens to sessions."""

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._get_time_s = get_time_s
        self._sessions: dict[str, Session] = {}

    def create_session(self, name: str, account: Account) -> str:
        """Start a session, and return its token."""
        self._sessions = {
            token: session for token, session in self._sessions.items() if not self._is_expired(session)
        }
        token = secrets.token_urlsafe(32)
        self._sessions[token] = Session(name, account, self._get_time_s())
        return token

    def resume_session(self, token: str, accounts: Mapping[str, Account]) -> Session | None:
        """Return the session of `token`, unless it has expired, or its entry in `accounts` has changed."""
        session = self._sessions.get(token)
        if session is None or self._is_expired(session) or accounts.get(session.name) != session.account:
            return None
        session.last_request_s = self._get_time_s()
        return session

    def delete_session(self, token: str) -> None:
        """End the session of `token`, if there is one."""
        self._sessions.pop(token, None)

    def _is_expired(self, session: Session) -> bool:
        return self._get_time_s() - session.last_request_s > SESSION_IDLE_TIMEOUT_S


class LoginRateLimiter:
    """Limits the unsuccessful log-in attempts in a sliding window, by client address and by account name."""

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._get_time_s = get_time_s
        self._attempts: list[tuple[float, str, str]] = []  # (time in seconds, address, name)

    def admit_attempt(self, address: str, name: str) -> bool:
        """Return whether an attempt is within the limits. It counts as failed until `record_success`."""
        now_s = self._get_time_s()
        self._attempts = [attempt for attempt in self._attempts if now_s - attempt[0] < LOGIN_WINDOW_S]
        address_count = sum(attempt[1] == address for attempt in self._attempts)
        name_count = sum(attempt[2] == name for attempt in self._attempts)
        if address_count >= MAX_ATTEMPTS_PER_ADDRESS or name_count >= MAX_ATTEMPTS_PER_NAME:
            return False
        self._attempts.append((now_s, address, name))
        return True

    def record_success(self, address: str, name: str) -> None:
        """Discard the attempts from `address` for `name`. Its attempts for other names still count."""
        self._attempts = [attempt for attempt in self._attempts if attempt[1:] != (address, name)]
