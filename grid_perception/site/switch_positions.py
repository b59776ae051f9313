"""Classifies a handle angle as a switch position, and verifies it against the expected position."""

from __future__ import annotations

import math
from typing import Iterable, Mapping, NamedTuple

from grid_perception.core.observation import Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import compute_angle_difference_deg
from grid_perception.site.model import Asset, normalize_position_name
from grid_perception.site.scada_reports import ScadaReports

# IEC 61850 double-point values, and their validity.
INTERMEDIATE, OFF, ON, BAD = range(4)
INVALID, QUESTIONABLE, GOOD = range(3)
AGREES, DISAGREES, CANNOT_VERIFY = "agrees", "disagrees", "cannot verify"
POSITIONS_UNKNOWN = "positions unknown"
SCADA_SOURCE = "SCADA reports"  # in the message of a mismatch
HANDLE_POSITIONS = {"horizontal": 0.0, "vertical": 90.0}
# Cam selectors step by 30°, 45°, 60° or 90°. These are the axes of all their detents.
STANDARD_DETENTS_DEG = (0, 30, 45, 60, 90, 120, 135, 150)
_DOUBLE_POINTS = {"off": OFF, "on": ON}
_SORT_KEYS = {"off": -1, "on": 1}  # so that the throw fraction runs from off to on
# Positions within this arc are distinguished by the handle's axis (modulo 180°), which is measured more
# reliably than its direction.
_MAX_UNDIRECTED_SPAN_DEG = 150.0


class SwitchPosition(NamedTuple):
    """The classification of one handle angle."""

    name: str
    is_seated: bool | None = None  # None if the measurement is inconclusive
    throw_fraction: float = math.nan  # 0 at the first position, 1 at the last
    double_point: int = BAD
    validity: int = INVALID
    deviation_deg: float = math.nan  # from the nearest position


class SwitchState(NamedTuple):
    """A detected switch's measured position, and its comparison with the expected one."""

    track_id: str
    asset: str  # empty if the detection matches no asset
    angle_deg: float
    uncertainty_deg: float
    position: SwitchPosition
    expected: str = ""
    verification: str = ""
    is_expected_from_scada: bool = False

    def describe_fault(self) -> str:
        """Return the fault's description for an inspection result, or "" if there is no fault."""
        if self.position.is_seated is False:
            template = N_("not fully thrown: {angle}° from the nearest position")
        elif self.verification != DISAGREES:
            return ""
        elif self.is_expected_from_scada:
            template = N_("{position}, but SCADA reports {expected}")
        else:
            template = N_("{position}, but the site file expects {expected}")
        return template.format(**self._get_template_values())

    def format_alarm_message(self) -> str:
        """Return the fault as a sentence that names the switch. The state must have a fault."""
        if self.position.is_seated is not False:
            template = (
                N_("{asset} is {position}, but SCADA reports {expected}")
                if self.is_expected_from_scada
                else N_("{asset} is {position}, but the site file expects {expected}")
            )
        elif self.asset:
            template = N_("{asset} is not fully thrown: {angle}° from the nearest position")
        else:
            template = N_("A switch is not fully thrown: {angle}° from the nearest position")
        return template.format(asset=self.asset, **self._get_template_values())

    def _get_template_values(self) -> dict[str, str]:
        angle = f"{self.position.deviation_deg:.0f}"
        return {"angle": angle, "position": self.position.name, "expected": self.expected}


def find_nearest_detent_deg(angle_deg: float) -> int:
    """Return the element of `STANDARD_DETENTS_DEG` that is nearest to the axis at `angle_deg`."""
    return min(STANDARD_DETENTS_DEG, key=lambda detent: compute_angle_difference_deg(angle_deg, detent, 180))


class PositionClassifier:
    """Classifies angles against the named positions of one switch.

    Without positions, an angle off every standard detent is "intermediate". Any other is "positions unknown",
    since a detent of one selector is half a throw of another.
    """

    def __init__(self, angles_deg: Mapping[str, float], tolerance_deg: float) -> None:
        self._names = sorted(angles_deg, key=lambda name: _SORT_KEYS.get(normalize_position_name(name), 0))
        self._angles_deg = [angles_deg[name] for name in self._names]
        self._double_points = [_DOUBLE_POINTS.get(normalize_position_name(name), BAD) for name in self._names]
        self._tolerance_deg = tolerance_deg
        spans_deg = [max((angle - start) % 360 for angle in self._angles_deg) for start in self._angles_deg]
        self._requires_direction = min(spans_deg, default=0) > _MAX_UNDIRECTED_SPAN_DEG

    def classify_angle(self, angle_deg: float, uncertainty_deg: float, is_directed: bool) -> SwitchPosition:
        """Return the position of a handle at `angle_deg`.

        Args:
            angle_deg: The angle on the face plate, counter-clockwise from +x. NaN gives "unreadable".
            uncertainty_deg: The measurement's uncertainty. NaN gives "unreadable".
            is_directed: False if `angle_deg` is known only modulo 180°.
        """
        if not math.isfinite(angle_deg + uncertainty_deg):
            return SwitchPosition("unreadable")
        if not self._names:
            deviation_deg = compute_angle_difference_deg(angle_deg, find_nearest_detent_deg(angle_deg), 180)
            if deviation_deg > self._tolerance_deg + uncertainty_deg:
                return SwitchPosition("intermediate", False, math.nan, INTERMEDIATE, GOOD, deviation_deg)
            return SwitchPosition(POSITIONS_UNKNOWN)
        period_deg = 360 if self._requires_direction else 180
        position = self._classify_periodic_angle(angle_deg, uncertainty_deg, period_deg)
        if is_directed or not self._requires_direction:
            return position
        opposite = self._classify_periodic_angle(angle_deg + 180, uncertainty_deg, period_deg)
        if opposite.name == position.name:
            deviation_deg = min(position.deviation_deg, opposite.deviation_deg)
            return position._replace(throw_fraction=math.nan, deviation_deg=deviation_deg)
        return SwitchPosition("uncertain", True if position.is_seated and opposite.is_seated else None)

    def _classify_periodic_angle(
        self, angle_deg: float, uncertainty_deg: float, period_deg: float
    ) -> SwitchPosition:
        ranked = sorted(
            (compute_angle_difference_deg(angle_deg, position_deg, period_deg), index)
            for index, position_deg in enumerate(self._angles_deg)
        )
        deviation_deg, nearest = ranked[0]
        fraction = math.nan
        if len(ranked) > 1:
            second_deviation_deg, second = ranked[1]
            index_offset = (second - nearest) * deviation_deg / (deviation_deg + second_deviation_deg)
            fraction = (nearest + index_offset) / (len(ranked) - 1)
        tolerance_deg = self._tolerance_deg
        if deviation_deg > tolerance_deg + uncertainty_deg:
            return SwitchPosition("intermediate", False, fraction, INTERMEDIATE, GOOD, deviation_deg)
        if deviation_deg > tolerance_deg or deviation_deg + uncertainty_deg > 2 * tolerance_deg:
            return SwitchPosition("uncertain", None, fraction, INTERMEDIATE, QUESTIONABLE, deviation_deg)
        double_point = self._double_points[nearest]
        validity = INVALID if double_point == BAD else GOOD
        return SwitchPosition(self._names[nearest], True, fraction, double_point, validity, deviation_deg)


class SwitchStateEstimator:
    """Estimates the state of each detected switch, and verifies it against SCADA or the site file."""

    def __init__(
        self,
        scada_reports: ScadaReports,
        assets: Mapping[str, Asset],
        *,
        tolerance_deg: float,
        unlisted_positions_deg: Iterable[float],
    ) -> None:
        """Create a position classifier for each asset.

        Args:
            scada_reports: The expected positions that override those of the site file.
            assets: The site's assets, by name.
            tolerance_deg: The maximum deviation of a seated switch, unless its asset sets one.
            unlisted_positions_deg: The positions of the switches that match no asset. May be empty.
        """
        self._scada_reports = scada_reports
        self._asset_classifiers = {
            name: PositionClassifier(asset.positions, asset.tolerance_deg or tolerance_deg)
            for name, asset in assets.items()
        }
        unlisted_positions = {f"{angle_deg % 360:g}°": angle_deg for angle_deg in unlisted_positions_deg}
        self._handle_classifier = PositionClassifier(unlisted_positions or HANDLE_POSITIONS, tolerance_deg)
        self._selector_classifier = PositionClassifier(unlisted_positions, tolerance_deg)
        self._expected_names = {name: asset.find_position(asset.expected) for name, asset in assets.items()}

    def estimate_states(
        self, observation: Observation, track_ids: list[str], assets: Mapping[int, Asset]
    ) -> list[SwitchState]:
        """Return the state of each detection, or an empty list if `observation` has no switch readings.

        Args:
            observation: The frame's detections.
            track_ids: One for each detection.
            assets: The matched assets, by detection index.
        """
        readings = observation.detections.switches
        if readings is None:
            return []
        measurements = zip(
            readings.kinds.tolist(),
            readings.plate_angles_deg.tolist(),
            readings.uncertainties_deg.tolist(),
            readings.is_directed.tolist(),
        )
        states = []
        for index, (kind, angle_deg, uncertainty_deg, is_directed) in enumerate(measurements):
            asset = assets.get(index)
            if asset is None:
                classifier = self._handle_classifier if kind == "handle" else self._selector_classifier
                position = classifier.classify_angle(angle_deg, uncertainty_deg, is_directed)
                verification = CANNOT_VERIFY if position.name == POSITIONS_UNKNOWN else ""
                states.append(
                    SwitchState(track_ids[index], "", angle_deg, uncertainty_deg, position, "", verification)
                )
                continue
            classifier = self._asset_classifiers[asset.name]
            position = classifier.classify_angle(angle_deg, uncertainty_deg, is_directed)
            expected, verification = self._verify_position(asset, position, observation.stamp_ns)
            states.append(
                SwitchState(
                    track_ids[index],
                    asset.name,
                    angle_deg,
                    uncertainty_deg,
                    position,
                    expected,
                    verification,
                    is_expected_from_scada=asset.name in self._scada_reports,
                )
            )
        return states

    def _verify_position(self, asset: Asset, position: SwitchPosition, stamp_ns: int) -> tuple[str, str]:
        """Return the expected position's name, and the result of comparing `position` with it."""
        if asset.name in self._scada_reports:
            # A stale report does not fall back to the site file, which may be out of date too.
            expected = self._scada_reports.get_position(asset.name, stamp_ns)
            if not expected or not asset.positions:
                return "", CANNOT_VERIFY
        elif asset.expected:
            expected = self._expected_names[asset.name]
        else:
            return "", "" if asset.positions else CANNOT_VERIFY
        if position.name in ("unreadable", "uncertain"):
            return expected, CANNOT_VERIFY
        return expected, AGREES if position.name == expected else DISAGREES
