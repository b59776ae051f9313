"""The state of one link, and the back-off between its connection attempts."""

from __future__ import annotations

import logging
import random
import time
from typing import Callable, NamedTuple

from grid_perception.core.expiring_warnings import ExpiringWarnings
from grid_perception.core.text import escape_control_characters

UP, CONNECTING, DOWN, UNUSED = "up", "connecting", "down", "unused"
_MIN_RETRY_DELAY_S = 0.25
_MAX_RETRY_DELAY_S = 8.0
_STALL_TIMEOUT_S = 30.0  # without a report from the link's thread
_WARNING_DURATION_S = 60.0
_MAX_MESSAGE_LENGTH = 300
_logger = logging.getLogger(__name__)


class LinkError(Exception):
    """The peer has refused a request, or has violated the protocol."""


class LinkState(NamedTuple):
    """UP, CONNECTING or DOWN, with the cause unless it is UP."""

    state: str
    cause: str = ""


class LinkStatus:
    """Is written by one link's thread, and read by the others. Changes are logged."""

    def __init__(self, name: str, timeout_s: float, get_time_s: Callable[[], float] = time.monotonic) -> None:
        """Create the status of a link that is DOWN once it has not been up for `timeout_s`."""
        self._name = name
        self._timeout_s = timeout_s
        self._get_time_s = get_time_s
        self._last_up_s = get_time_s()
        self._cause = "not connected yet"
        self._retry_delay_s = _MIN_RETRY_DELAY_S
        self._warnings = ExpiringWarnings(get_time_s)

    def report_up(self) -> None:
        """Record that the link works now. The link calls this continually, so that a stall is detected."""
        if self._cause:
            _logger.info("%s: up", self._name)
        self._last_up_s, self._cause, self._retry_delay_s = self._get_time_s(), "", _MIN_RETRY_DELAY_S

    def report_fault(self, cause: str) -> None:
        """Record why the link does not work."""
        cause = _sanitize_message(cause)
        if cause != self._cause:
            _logger.warning("%s: %s", self._name, cause)
        self._cause = cause

    def report_warning(self, key: str, message: str) -> None:
        """Record a problem that does not stop the link. Each `key` is logged at most once a minute."""
        message = _sanitize_message(message)
        if not self._warnings.get_warning(key, _WARNING_DURATION_S):
            _logger.warning("%s: %s", self._name, message)
            self._warnings.record_warning(message, key)

    def take_retry_delay_s(self) -> float:
        """Return the jittered delay before the next attempt, which doubles until the link is up."""
        delay_s, self._retry_delay_s = self._retry_delay_s, min(2 * self._retry_delay_s, _MAX_RETRY_DELAY_S)
        return delay_s * random.uniform(0.5, 1)

    def get_state(self) -> LinkState:
        """Return the current state."""
        cause, age_s = self._cause, self._get_time_s() - self._last_up_s
        if cause:
            return LinkState(CONNECTING if age_s < self._timeout_s else DOWN, cause)
        return LinkState(UP) if age_s < _STALL_TIMEOUT_S else LinkState(DOWN, "its thread is stalled")

    def list_warnings(self) -> list[str]:
        """Return the warnings of the last minute."""
        return self._warnings.list_warnings(_WARNING_DURATION_S)


def _sanitize_message(message: str) -> str:
    """Return `message`, which may quote a peer, as one line of bounded length."""
    return escape_control_characters(message[:_MAX_MESSAGE_LENGTH]).replace("\n", " ")
