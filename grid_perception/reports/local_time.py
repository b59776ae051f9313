"""Formats timestamps in the local time zone."""

from __future__ import annotations

from datetime import datetime, timezone

from grid_perception.core.clock import SECOND_NS

MIN_DATE_NS = 365 * 86400 * SECOND_NS  # Smaller stamps count from the start of a simulation or a video.


def format_local_time(stamp_ns: int) -> str:
    """Return `stamp_ns` as "2026-05-04 10:12:03+08:00", as "12.5 s" if it is no date, or "" if it is 0."""
    if stamp_ns < MIN_DATE_NS:
        return f"{stamp_ns / SECOND_NS:.1f} s" if stamp_ns else ""
    return datetime.fromtimestamp(stamp_ns // SECOND_NS, timezone.utc).astimezone().isoformat(" ")
