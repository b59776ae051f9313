"""Timestamped warnings, so that diagnostics report a transient fault for a limited time."""

from __future__ import annotations

import math
import threading
import time
from typing import Callable, NamedTuple


class _Warning(NamedTuple):
    message: str
    recorded_s: float


class ExpiringWarnings:
    """Stores the latest warning for each key, with the time of its recording. Thread-safe.

    Args:
        get_time_s: Returns the current time in seconds, on a monotonic clock.
    """

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._get_time_s = get_time_s
        self._warnings: dict[str, _Warning] = {}
        self._lock = threading.Lock()

    def record_warning(self, message: str, key: str | None = None) -> None:
        """Store `message` with the current time, replacing the warning under `key` (default: `message`)."""
        with self._lock:
            self._warnings[message if key is None else key] = _Warning(message, self._get_time_s())

    def get_warning(self, key: str, max_age_s: float = math.inf) -> str:
        """Return the message under `key` if it is younger than `max_age_s`, otherwise ""."""
        with self._lock:
            warning = self._select_unexpired(max_age_s).get(key)
        return "" if warning is None else warning.message

    def list_warnings(self, max_age_s: float = math.inf) -> list[str]:
        """Return the messages younger than `max_age_s`, in the order in which their keys were added."""
        with self._lock:
            return [warning.message for warning in self._select_unexpired(max_age_s).values()]

    def remove_expired(self, max_age_s: float) -> None:
        """Delete the warnings aged `max_age_s` or more, which bounds memory when keys do not repeat."""
        with self._lock:
            self._warnings = self._select_unexpired(max_age_s)

    def _select_unexpired(self, max_age_s: float) -> dict[str, _Warning]:
        now_s = self._get_time_s()
        return {
            key: warning for key, warning in self._warnings.items() if now_s - warning.recorded_s < max_age_s
        }
