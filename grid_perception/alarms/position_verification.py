"""Verifies by position that two sightings are of one line defect.

Agreement within the uncertainty does not suffice, since the next disc or conductor may agree too. The
positions must prove that the sightings are closer together than two separate defects can be.
"""

from __future__ import annotations

import itertools
from typing import Iterator, Sequence, Tuple

from grid_perception.alarms.records import Alarm, AlarmState
from grid_perception.geometry.locations import Location
from grid_perception.geometry.object_location import triangulate_location
from grid_perception.geometry.separation import compute_view_angle_deg, is_comparable, measure_separation

_MIN_VIEW_ANGLE_DEG = 8.0  # between any two of three bearings, for each to check the others
_MAX_BEARING_COUNT = 5  # of the candidates whose pairs are triangulated

_LocatedAlarm = Tuple[Alarm, Location]


def find_coincident_alarms(
    location: Location,
    class_name: str,
    candidates: Sequence[Alarm],
    neighbours: Sequence[Location],
    min_spacing_m: float,
) -> list[Alarm]:
    """Return the alarms that are verified to be of the defect at `location`.

    Args:
        location: The bearing or position of a detection.
        class_name: Its class, which a verified alarm must have.
        candidates: The alarms of its kind that it may repeat, nearest first.
        neighbours: The other defects of its kind in the same frame. One that may be at the same position
            makes the association ambiguous.
        min_spacing_m: The smallest distance between two separate defects of that kind.

    Returns:
        The only triangulated candidate, or the untriangulated ones whose bearings pass through the position
        of `location`, or the only pair whose bearings intersect its bearing at one point.
    """
    located = [
        (alarm, alarm.location)
        for alarm in candidates
        if alarm.location and is_comparable(location, alarm.location)
    ]
    triangulated = [pair for pair in located if pair[1].position]
    # No crew is sent to a rejected alarm, so only an image may add a sighting to it.
    eligible = [
        (alarm, other)
        for alarm, other in triangulated or located
        if alarm.evidence.class_name == class_name and alarm.state is not AlarmState.SUPPRESSED
    ]
    if len(triangulated) > 1:
        return []
    if triangulated or location.position:
        position = triangulated[0][1] if triangulated else location
        matches = [pair for pair in eligible if _is_coincident(location, pair[1], min_spacing_m)]
    else:
        intersections = list(_generate_intersections(location, eligible[:_MAX_BEARING_COUNT], min_spacing_m))
        if len(intersections) != 1:
            return []
        position, matches = intersections[0]
    if not matches or not all(measure_separation(position, other).is_excluded for other in neighbours):
        return []
    # Two detections in one image are two defects.
    views = [
        (ray.pose, ray.stamp_ns) for other in (location, *(pair[1] for pair in matches)) for ray in other.rays
    ]
    return [alarm for alarm, _ in matches] if len(set(views)) == len(views) else []


def _is_coincident(first: Location, second: Location, min_spacing_m: float) -> bool:
    """Return whether the objects are closer together than `min_spacing_m`, or than their own size."""
    spacing_m = max(min_spacing_m, first.size_m, second.size_m)
    return measure_separation(first, second).upper_bound_m <= spacing_m


def _generate_intersections(
    bearing: Location, others: Sequence[_LocatedAlarm], min_spacing_m: float
) -> Iterator[tuple[Location, list[_LocatedAlarm]]]:
    """Yield each point at which two of `others` and `bearing` coincide, with those two."""
    for first, second in itertools.combinations(others, 2):
        bearings = bearing, first[1], second[1]
        angles_deg = [compute_view_angle_deg(bearings[index - 1], bearings[index - 2]) for index in range(3)]
        if min(angles_deg) < _MIN_VIEW_ANGLE_DEG:
            continue
        # The pair that is nearest to a right angle gives the point, and the third bearing checks it.
        index = min(range(3), key=lambda index: abs(angles_deg[index] - 90))
        position = triangulate_location([bearings[index - 1].rays[0], bearings[index - 2].rays[0]])
        if position and all(_is_coincident(position, each, min_spacing_m) for each in bearings):
            yield position, [first, second]
