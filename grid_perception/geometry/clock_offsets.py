"""Detection of sensors whose stamps are on different clocks, such as TAI, GPS time or uptime."""

from __future__ import annotations

from typing import NamedTuple

from grid_perception.core.clock import SECOND_NS

# The lag of a message is its arrival time minus its stamp. These are the limits for a synchronised sensor.
_MIN_LAG_NS = -5 * SECOND_NS // 2  # AMCL dates its transform 1 s ahead.
_MAX_LAG_NS = 5 * SECOND_NS
_MAX_PHOTO_LAG_NS = 600 * SECOND_NS  # A driver may download a photo long after the exposure.
_MAX_BURST_NS = SECOND_NS // 10  # Latched messages arrive at once, and may be old on any clock.
_MAX_CLOCK_DRIFT = 1e-3
_VIDEO_ARRIVAL_SIGMA_S, _PHOTO_ARRIVAL_SIGMA_S = 0.1, 2.0


class LagEstimator:
    """Tracks the minimum lag of one stream, which is its clock offset plus its shortest delivery time.

    Attributes:
        lag_ns: The estimate.
        observed_ns: The time between the first and the last arrival that it is based on.
    """

    def __init__(self) -> None:
        self.lag_ns = 0
        self.observed_ns = 0
        self._first_arrival_ns: int | None = None
        self._previous_stamp_ns = 0

    def add_sample(self, stamp_ns: int, arrival_ns: int) -> None:
        """Update `lag_ns`. A stamp that jumps backwards starts a new estimate."""
        step_ns = stamp_ns - self._previous_stamp_ns
        self._previous_stamp_ns = stamp_ns
        lag_ns = arrival_ns - stamp_ns
        if self._first_arrival_ns is None or step_ns < -SECOND_NS:
            self._first_arrival_ns = arrival_ns
        else:
            lag_ns = min(lag_ns, self.lag_ns + round(max(step_ns, 0) * _MAX_CLOCK_DRIFT))
        self.lag_ns, self.observed_ns = lag_ns, arrival_ns - self._first_arrival_ns


class ImageTime(NamedTuple):
    """Holds an image's stamp, and the lag of its camera."""

    stamp_ns: int
    lag_ns: int = 0
    is_photo: bool = False

    @property
    def arrival_sigma_s(self) -> float:
        """Return the uncertainty of an exposure time that is inferred from the arrival time."""
        return _PHOTO_ARRIVAL_SIGMA_S if self.is_photo else _VIDEO_ARRIVAL_SIGMA_S

    def compute_offset_ns(self, sensor: LagEstimator) -> int:
        """Return what to add to the stamp to put it on the clock of `sensor`; 0 if they share a clock."""
        if sensor.observed_ns < _MAX_BURST_NS and sensor.lag_ns >= 0:
            return 0
        max_image_lag_ns = _MAX_PHOTO_LAG_NS if self.is_photo else _MAX_LAG_NS
        is_only_sensor_ahead = sensor.lag_ns < _MIN_LAG_NS <= self.lag_ns
        difference_ns = self.lag_ns - sensor.lag_ns
        if _MIN_LAG_NS <= difference_ns <= (_MAX_LAG_NS if is_only_sensor_ahead else max_image_lag_ns):
            return 0
        # A bag that plays slowly without simulated time makes both lags large, and unequal.
        if min(self.lag_ns, sensor.lag_ns) > _MAX_LAG_NS and abs(difference_ns) < _MAX_PHOTO_LAG_NS:
            return 0
        # The lag of a synchronised stream is only its delivery time, so its stamps stay as they are.
        image_offset_ns = 0 if _MIN_LAG_NS <= self.lag_ns <= max_image_lag_ns else self.lag_ns
        sensor_offset_ns = 0 if _MIN_LAG_NS <= sensor.lag_ns <= _MAX_LAG_NS else sensor.lag_ns
        return image_offset_ns - sensor_offset_ns
