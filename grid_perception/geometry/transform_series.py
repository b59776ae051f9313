"""Rigid transforms, and their interpolation at an image's stamp."""

from __future__ import annotations

import bisect
import math
from typing import Any, NamedTuple

from grid_perception.core.capture import Quaternion, Vector
from grid_perception.core.clock import SECOND_NS
from grid_perception.geometry.clock_offsets import ImageTime, LagEstimator
from grid_perception.geometry.rotations import (
    IDENTITY,
    compute_rotation_angle_deg,
    interpolate_quaternions,
    invert_quaternion,
    multiply_quaternions,
    rotate_vector,
)

MAX_SAMPLE_AGE_S = 5.0  # of a periodic source
_MIN_SAMPLE_INTERVAL_NS = 20_000_000
_MIN_HISTORY_LENGTH = 4000  # over a minute at that interval, which covers a photo's time in the queue
_MAX_EXTRAPOLATION_S = 0.25
# Typical of a drone and of a gimbal. They bound the error of a straight line between two samples.
_ACCELERATION_M_S2, _ACCELERATION_DEG_S2 = 1.0, 30.0


class Transform(NamedTuple):
    """Holds the pose of a child frame in its parent, with the errors that its timing adds."""

    translation_m: Vector = (0.0, 0.0, 0.0)
    rotation: Quaternion = IDENTITY
    sigma_m: float = 0.0
    sigma_deg: float = 0.0

    def compose(self, child: Transform) -> Transform:
        """Return the pose in this transform's parent of `child`, which is given in its child frame."""
        (x, y, z), (dx, dy, dz) = self.translation_m, rotate_vector(self.rotation, child.translation_m)
        return Transform(
            (x + dx, y + dy, z + dz),
            multiply_quaternions(self.rotation, child.rotation),
            math.hypot(self.sigma_m, child.sigma_m),
            math.hypot(self.sigma_deg, child.sigma_deg),
        )

    def invert(self) -> Transform:
        """Return the pose of the parent in the child frame."""
        rotation = invert_quaternion(self.rotation)
        x, y, z = rotate_vector(rotation, self.translation_m)
        return self._replace(translation_m=(-x, -y, -z), rotation=rotation)


def parse_transform(translation: Any, q: Any) -> Transform | None:
    """Return the transform of a message's vector and quaternion, or None if they are invalid."""
    norm = math.hypot(q.x, q.y, q.z, q.w)
    translation_m = float(translation.x), float(translation.y), float(translation.z)
    if not (norm and math.isfinite(norm + sum(translation_m))):
        return None
    return Transform(translation_m, (q.x / norm, q.y / norm, q.z / norm, q.w / norm))


class TransformSeries:
    """Holds the recent samples of one moving transform.

    Args:
        max_age_s: The time for which a sample stays valid. It is infinite for a source, such as AMCL, that
            is silent while the robot is stationary.

    Attributes:
        lag: The offset of the source's clock.
        arrival_ns: The arrival time of the latest sample.
    """

    def __init__(self, max_age_s: float = MAX_SAMPLE_AGE_S) -> None:
        self.lag = LagEstimator()
        self.arrival_ns = 0
        self._max_age_s = max_age_s
        self._stamps_ns: list[int] = []
        self._transforms: list[Transform] = []

    @property
    def latest_sample(self) -> tuple[int, Transform]:
        """Return the stamp and the transform of the last sample, which must exist."""
        return self._stamps_ns[-1], self._transforms[-1]

    def add_sample(self, stamp_ns: int, arrival_ns: int, transform: Transform) -> None:
        """Append a sample, discarding those with later stamps. A zero `stamp_ns` means `arrival_ns`."""
        stamp_ns, stamps_ns = stamp_ns or arrival_ns, self._stamps_ns
        self.lag.add_sample(stamp_ns, arrival_ns)
        self.arrival_ns = arrival_ns
        index = bisect.bisect_left(stamps_ns, stamp_ns)
        if index > 1 and stamps_ns[index - 1] - stamps_ns[index - 2] < _MIN_SAMPLE_INTERVAL_NS:
            index -= 1
        stamps_ns[index:], self._transforms[index:] = [stamp_ns], [transform]
        if len(stamps_ns) > 1.25 * _MIN_HISTORY_LENGTH:
            del stamps_ns[:-_MIN_HISTORY_LENGTH], self._transforms[:-_MIN_HISTORY_LENGTH]

    def interpolate(self, time: ImageTime) -> Transform | None:
        """Return the transform at the exposure, or None if no sample is near enough to it."""
        stamps_ns = self._stamps_ns
        if not stamps_ns:
            return None
        offset_ns = time.compute_offset_ns(self.lag)
        stamp_ns = time.stamp_ns + offset_ns
        if (stamps_ns[0] - stamp_ns) / SECOND_NS > _MAX_EXTRAPOLATION_S:
            return None
        end_index = min(max(bisect.bisect_left(stamps_ns, stamp_ns), 1), len(stamps_ns) - 1)
        start_index = max(end_index - 1, 0)
        start, end = self._transforms[start_index], self._transforms[end_index]
        since_start_s = (stamp_ns - stamps_ns[start_index]) / SECOND_NS
        since_end_s = (stamp_ns - stamps_ns[end_index]) / SECOND_NS
        age_s = min(abs(since_start_s), abs(since_end_s))
        if age_s > self._max_age_s:
            return None
        if start_index == end_index:
            return end

        interval_s = (stamps_ns[end_index] - stamps_ns[start_index]) / SECOND_NS
        is_periodic = math.isfinite(self._max_age_s)
        # Extrapolating by more than one interval would amplify the samples' noise.
        margin_s = min(interval_s, _MAX_EXTRAPOLATION_S) if is_periodic else 0.0
        elapsed_s = min(max(since_start_s, -margin_s), interval_s + margin_s)
        fraction = elapsed_s / interval_s
        # The uncertain part of the step between the two samples.
        step_error = abs(since_start_s - elapsed_s) / interval_s
        if not is_periodic:
            step_error = min(step_error, 0.5)
        step_error += time.arrival_sigma_s / interval_s if offset_ns else 0.0
        curvature_s2 = abs(elapsed_s * (interval_s - elapsed_s)) / 2
        step_m = math.dist(start.translation_m, end.translation_m)
        step_deg = compute_rotation_angle_deg(start.rotation, end.rotation)
        x, y, z = (a + fraction * (b - a) for a, b in zip(start.translation_m, end.translation_m))
        return Transform(
            (x, y, z),
            interpolate_quaternions(start.rotation, end.rotation, fraction),
            step_error * step_m + min(step_m / 2, curvature_s2 * _ACCELERATION_M_S2),
            step_error * step_deg + min(step_deg / 2, curvature_s2 * _ACCELERATION_DEG_S2),
        )
