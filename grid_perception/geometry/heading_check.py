"""A check that a local frame has east and north axes, by comparing the robot's track in it with GPS."""

from __future__ import annotations

import math

from grid_perception.core.capture import Vector
from grid_perception.geometry.geodesy import GeodeticPosition, compute_enu_offset_m
from grid_perception.geometry.poses import compute_angle_difference_deg

_MIN_BASELINE_M, _MIN_BASELINE_SIGMAS = 5.0, 10.0
_MAX_ERROR_DEG = 15.0


class HeadingCheck:
    """Compares the direction of each long displacement in the local frame with its direction by GPS.

    Attributes:
        is_aligned: The result for the latest displacement, or None before the first.
    """

    def __init__(self) -> None:
        self.is_aligned: bool | None = None
        self._start: tuple[GeodeticPosition, Vector] | None = None

    def add_position(self, fix: GeodeticPosition, sigma_m: float, local_position_m: Vector) -> None:
        """Record the robot's position by GPS, with its horizontal accuracy, and in the local frame."""
        start_fix, (start_x, start_y, _) = self._start = self._start or (fix, local_position_m)
        x_m, y_m = local_position_m[0] - start_x, local_position_m[1] - start_y
        # A tree that carries only the attitude never moves, so it gives no result.
        if math.hypot(x_m, y_m) < max(_MIN_BASELINE_M, _MIN_BASELINE_SIGMAS * sigma_m):
            return
        self._start = fix, local_position_m
        east_m, north_m, _ = compute_enu_offset_m(start_fix, fix)
        if 0.5 < math.hypot(east_m, north_m) / math.hypot(x_m, y_m) < 2:  # Otherwise one of them has jumped.
            headings_deg = math.degrees(math.atan2(north_m, east_m)), math.degrees(math.atan2(y_m, x_m))
            self.is_aligned = compute_angle_difference_deg(*headings_deg) <= _MAX_ERROR_DEG
