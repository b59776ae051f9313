"""Monotonic clocks derived from node time, bag time and frame stamps, any of which may jump."""

from __future__ import annotations

from collections import deque
from datetime import datetime, timezone

from grid_perception.core.observation import Observation

SECOND_NS = 1_000_000_000
TICK_PERIOD_S = 0.2  # interval at which the alarm node and replay update their Clock
_MAX_STEP_NS = SECOND_NS
_YEAR_NS = 365 * 86400 * SECOND_NS
_DUPLICATE_HISTORY_LENGTH = 8


def format_timestamp(stamp_ns: int) -> str:
    """Format `stamp_ns` as a UTC date, or as seconds if it is under a year (simulations, video files)."""
    if stamp_ns < _YEAR_NS:
        return f"{stamp_ns / SECOND_NS:.1f} s"
    return datetime.fromtimestamp(stamp_ns // SECOND_NS, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")


class Clock:
    """Tracks node or bag time in `now_ns`, and derives the monotonic `elapsed_s` for delays and timeouts.

    One update adds between 0 and 1 s to `elapsed_s`, so a looping bag, a clock adjustment or a stall of
    this process cannot trigger the timeout of a healthy detector.
    """

    def __init__(self) -> None:
        self.now_ns = 0
        self._elapsed_ns = 0

    @property
    def elapsed_s(self) -> float:
        """Return the monotonic time in seconds."""
        return self._elapsed_ns / SECOND_NS

    def set_time(self, now_ns: int) -> None:
        """Set `now_ns`, and advance `elapsed_s` by the difference, clamped to 0 to 1 s."""
        self._elapsed_ns += min(max(now_ns - self.now_ns, 0), _MAX_STEP_NS)
        self.now_ns = now_ns


class StreamClock:
    """Measures the monotonic time of one stream: by stamps while they increase, otherwise by arrival.

    Only differences between values of `elapsed_s` are meaningful.

    Args:
        is_zero_stamp_valid: True if a stamp of 0 is the origin of the stream, as in a video file.
            False if it means "not stamped", so that the interval after it is measured by arrival.
    """

    def __init__(self, is_zero_stamp_valid: bool = False) -> None:
        self.elapsed_s = 0.0
        self._is_zero_stamp_valid = is_zero_stamp_valid
        self._previous_stamp_ns = 0

    def advance(self, stamp_ns: int, arrival_interval_s: float) -> None:
        """Advance `elapsed_s` by one frame.

        Args:
            stamp_ns: The frame's header stamp.
            arrival_interval_s: Time since the previous frame arrived, on a monotonic clock.
        """
        has_previous_stamp = self._is_zero_stamp_valid or self._previous_stamp_ns > 0
        if has_previous_stamp and stamp_ns > self._previous_stamp_ns:
            self.elapsed_s += (stamp_ns - self._previous_stamp_ns) / SECOND_NS
        else:
            self.elapsed_s += arrival_interval_s
        self._previous_stamp_ns = stamp_ns


class ObservationClock:
    """Measures the stream time and frame count of one detector's observations, excluding duplicates."""

    def __init__(self, arrival_clock: Clock) -> None:
        self.frame_count = 0
        self._arrival_clock = arrival_clock
        self._stream_clock = StreamClock()
        self._recent_fingerprints: deque[tuple[int, bytes]] = deque(maxlen=_DUPLICATE_HISTORY_LENGTH)
        self._previous_arrival_s = 0.0

    @property
    def elapsed_s(self) -> float:
        """Return the stream time in seconds."""
        return self._stream_clock.elapsed_s

    def advance(self, observation: Observation) -> bool:
        """Advance the clock by one frame, unless `observation` is a duplicate.

        Returns:
            False if a recent observation had the same non-zero stamp and the same boxes.
        """
        fingerprint = observation.stamp_ns, observation.detections.xyxy.tobytes()
        if observation.stamp_ns and fingerprint in self._recent_fingerprints:
            return False
        self._recent_fingerprints.append(fingerprint)
        arrival_s = self._arrival_clock.elapsed_s
        self._stream_clock.advance(observation.stamp_ns, arrival_s - self._previous_arrival_s)
        self._previous_arrival_s = arrival_s
        self.frame_count += 1
        return True
