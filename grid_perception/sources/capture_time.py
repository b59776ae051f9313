"""Conversion of a camera's local time to Unix time."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

_DATE_TIME_PATTERN = re.compile(r"(\d{4})[-:.](\d\d?)[-:.](\d\d?)[ T](\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,6}))?")
_UTC_OFFSET_PATTERN = re.compile(r"([+-])(\d\d):?(\d\d)")
_MAX_UTC_OFFSET_S = 14 * 3600
_TIME_ZONE_STEP_S = 900
_MAX_CLOCK_ERROR_S = 120


def find_date_time(text: str) -> datetime | None:
    """Return the first date and time in `text`, without a time zone, or None if it is absent or invalid."""
    match = _DATE_TIME_PATTERN.search(text)
    if not match:
        return None
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    try:
        time = datetime(year, month, day, hour, minute, second, int((match[7] or "").ljust(6, "0")))
    except ValueError:
        return None
    return time if 1990 <= year < 2200 else None  # A camera whose clock was never set writes 1970 or 1980.


def parse_utc_offset_s(text: str) -> int | None:
    """Return the seconds of an offset such as "+08:00", or None if `text` is not one."""
    match = _UTC_OFFSET_PATTERN.fullmatch(text)
    offset_s = match and int(match[1] + "1") * (int(match[2]) * 3600 + int(match[3]) * 60)
    return offset_s if offset_s is not None and abs(offset_s) <= _MAX_UTC_OFFSET_S else None


def infer_utc_offset_s(local_time: datetime, utc_time: datetime) -> int | None:
    """Return the UTC offset between two readings of one moment, or None if it is no time zone's."""
    difference_s = (local_time - utc_time).total_seconds()
    offset_s = round(difference_s / _TIME_ZONE_STEP_S) * _TIME_ZONE_STEP_S
    is_valid = abs(offset_s) <= _MAX_UTC_OFFSET_S and abs(difference_s - offset_s) <= _MAX_CLOCK_ERROR_S
    return offset_s if is_valid else None


def to_unix_time_ns(local_time: datetime, utc_offset_s: int | None) -> int:
    """Return the Unix time of `local_time`. Without `utc_offset_s`, this machine's time zone applies."""
    if utc_offset_s is not None:
        local_time = local_time.replace(tzinfo=timezone(timedelta(seconds=utc_offset_s)))
    return round(local_time.timestamp() * 10**6) * 1000
