"""Looks up the structure or span at a GPS position, and the structures that a photo shows."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Iterable, Iterator, Sequence

import numpy as np
import pymap3d

from grid_perception.geometry.poses import Pose, compute_angle_difference_deg
from grid_perception.site.structures import Span, Structure, StructureLocation, normalize_structure_name

MAX_LINE_DISTANCE_M = 60.0  # from a structure or span, for an object or a camera that belongs to it
# Cross-arms and tension strings extend this far along a span, or a quarter of a short span.
_STRUCTURE_RADIUS_M, _STRUCTURE_SPAN_FRACTION = 15.0, 0.25
_SHARED_STRUCTURE_DISTANCE_M = 3.0  # each circuit of a multi-circuit tower has its own entry
_MAX_SPAN_LENGTH_M = 3000.0
_MAX_BRANCH_CANDIDATES = 500
# A height outside this range shows that the two altitudes have different datums.
_MIN_HEIGHT_M, _MAX_HEIGHT_M = -5.0, 400.0
_DEFAULT_FIELD_OF_VIEW_DEG = 84.0


class StructureIndex:
    """An immutable spatial index of structures and their spans."""

    def __init__(self, structures: Sequence[Structure]) -> None:
        self._structures = list(structures)
        coordinates_deg = np.array([(each.latitude, each.longitude) for each in structures]).reshape(-1, 2)
        self._points = _convert_to_ecef(*coordinates_deg.T)
        self._span_indices = np.array(list(self._generate_span_indices()), int).reshape(-1, 2)
        starts, ends = self._points[self._span_indices.T]
        self._span_lengths_m = np.linalg.norm(ends - starts, axis=1)
        self._structure_spheres = _BoundingSpheres(self._points, np.zeros(len(self._points)))
        self._span_spheres = _BoundingSpheres((starts + ends) / 2, self._span_lengths_m / 2)

    def list_spans(self) -> list[Span]:
        """Return the spans of each line, in their order along it."""
        return [
            Span(self._structures[start], self._structures[end], length_m)
            for (start, end), length_m in zip(self._span_indices.tolist(), self._span_lengths_m.tolist())
        ]

    def locate_position(
        self,
        latitude: float,
        longitude: float,
        altitude_m: float | None = None,
        max_distance_m: float = MAX_LINE_DISTANCE_M,
    ) -> StructureLocation | None:
        """Return the structure or span at a position, or None if none is within `max_distance_m`.

        Args:
            latitude: In degrees.
            longitude: In degrees.
            altitude_m: Above the WGS 84 ellipsoid, or None if that is unknown.
            max_distance_m: The maximum horizontal distance from a structure or a span.
        """
        point = _convert_to_ecef(latitude, longitude)
        index, distance_m = next(iter(self._list_nearby(point, max_distance_m)), (None, max_distance_m))
        span_index, offset_m, along_m = self._find_nearest_span(point, max_distance_m)
        span = None
        if span_index is not None:
            start, end = self._span_indices[span_index].tolist()
            length_m = float(self._span_lengths_m[span_index])
            radius_m = min(_STRUCTURE_RADIUS_M, _STRUCTURE_SPAN_FRACTION * length_m)
            # An object on a cross-arm may be nearer to another line's span than to its own tower's centre.
            is_on_other_structure = index not in (None, start, end) and distance_m <= offset_m + radius_m / 2
            if not is_on_other_structure:
                index = start if along_m <= length_m / 2 else end
                if radius_m < along_m < length_m - radius_m:
                    span = self._structures[start].name, self._structures[end].name
        if index is None:
            return None
        structure = self._structures[index]
        return StructureLocation(
            line=structure.line,
            structure=structure.name,
            distance_m=round(math.dist(point, self._points[index]), 1),
            span=span,
            along_span_m=round(along_m, 1) if span else None,
            height_m=_compute_height_m(structure, altitude_m),
            shared_with=[other.label for other in self.list_shared_entries(structure)[1:]],
        )

    def find_photographed_structures(
        self,
        latitude: float,
        longitude: float,
        heading_deg: float | None = None,
        field_of_view_deg: float | None = None,
    ) -> list[Structure]:
        """Return the nearest structure in view of a camera, followed by its entries on other lines.

        Args:
            latitude: Of the camera, in degrees.
            longitude: Of the camera, in degrees.
            heading_deg: Of the optical axis, clockwise from north. None if it is unknown or vertical.
            field_of_view_deg: Horizontal. None assumes a wide-angle lens.

        Returns:
            An empty list if no structure within `MAX_LINE_DISTANCE_M` is in view.
        """
        camera = Pose(longitude, latitude, gps=True)
        for index, distance_m in self._list_nearby(
            _convert_to_ecef(latitude, longitude), MAX_LINE_DISTANCE_M
        ):
            if heading_deg is not None and distance_m > _SHARED_STRUCTURE_DISTANCE_M:
                bearing_deg = math.degrees(math.atan2(*camera.compute_offset_m(self._structures[index].pose)))
                half_extent_deg = math.degrees(math.asin(min(_STRUCTURE_RADIUS_M / distance_m, 1)))
                max_error_deg = (field_of_view_deg or _DEFAULT_FIELD_OF_VIEW_DEG) / 2 + half_extent_deg
                if compute_angle_difference_deg(bearing_deg, heading_deg) > max_error_deg:
                    continue
            return self.list_shared_entries(self._structures[index])
        return []

    def list_shared_entries(self, structure: Structure) -> list[Structure]:
        """Return `structure`, followed by the structures of other lines at its position."""
        point = _convert_to_ecef(structure.latitude, structure.longitude)
        others = (
            self._structures[index] for index, _ in self._list_nearby(point, _SHARED_STRUCTURE_DISTANCE_M)
        )
        return [structure, *(other for other in others if other.line != structure.line)]

    def describe_mismatch(self, latitude: float, longitude: float) -> str:
        """Return the likely reason that a flight at this position is near no structure."""
        for reason, position in (
            ("their latitudes and longitudes appear to be swapped", (longitude, latitude)),
            ("their longitudes appear to lack a minus sign", (latitude, -longitude)),
            ("their latitudes appear to lack a minus sign", (-latitude, longitude)),
            ("their coordinates appear to lack minus signs", (-latitude, -longitude)),
        ):
            if abs(position[0]) <= 90 and self.locate_position(*position, max_distance_m=_MAX_SPAN_LENGTH_M):
                return f"no image is near the site's structures: {reason}"
        distances_m = np.linalg.norm(self._points - _convert_to_ecef(latitude, longitude), axis=1)
        return (
            f"no image is near the site's structures: the nearest is {distances_m.min(initial=np.inf):.0f} m "
            "away. Check that they are in WGS 84 or CGCS2000, and not in GCJ-02 or BD-09"
        )

    def list_unphotographed(self, photographed_labels: Iterable[str]) -> list[Structure]:
        """Return the structures whose label is not in `photographed_labels`, in the site's order."""
        labels = set(photographed_labels)
        return [structure for structure in self._structures if structure.label not in labels]

    def _list_nearby(self, point: np.ndarray, max_distance_m: float) -> list[tuple[int, float]]:
        """Return (index, distance in metres) of the structures near `point`, nearest first."""
        indices = self._structure_spheres.find_indices(point, max_distance_m).tolist()
        distances_m = [math.dist(point, self._points[index]) for index in indices]
        return sorted(zip(indices, distances_m), key=lambda pair: pair[1])

    def _find_nearest_span(self, point: np.ndarray, max_distance_m: float) -> tuple[int | None, float, float]:
        """Return the nearest span's index or None, the distance to it, and the distance along it."""
        indices = self._span_spheres.find_indices(point, max_distance_m)
        if not len(indices):
            return None, 0.0, 0.0
        starts, ends = self._points[self._span_indices[indices].T]
        lengths_m = self._span_lengths_m[indices]
        directions = (ends - starts) / lengths_m[:, None]
        along_m = np.sum((point - starts) * directions, axis=1).clip(0, lengths_m)
        offsets_m = np.linalg.norm(starts + along_m[:, None] * directions - point, axis=1)
        nearest = int(np.argmin(offsets_m))
        span_index = int(indices[nearest]) if offsets_m[nearest] <= max_distance_m else None
        return span_index, float(offsets_m[nearest]), float(along_m[nearest])

    def _generate_span_indices(self) -> Iterator[tuple[int, int]]:
        """Yield the structure indices of each span's ends."""
        indices_by_line = defaultdict(list)
        for index, structure in enumerate(self._structures):
            indices_by_line[normalize_structure_name(structure.line)].append(index)
        name_keys = [split_numbers(structure.name) for structure in self._structures]
        for listed_order in indices_by_line.values():
            # A table may be sorted as text (1, 10, 2), and names may be asset numbers in no order.
            order = min(
                sorted(listed_order, key=name_keys.__getitem__), listed_order, key=self._measure_path_m
            )
            points = self._points[order]
            for rank in range(1, len(order)):
                start_rank = rank - 1
                if not _is_successor(name_keys[order[start_rank]], name_keys[order[rank]]):
                    # A branch, such as 12-1, starts or ends here.
                    candidates = points[max(rank - _MAX_BRANCH_CANDIDATES, 0) : rank][::-1]
                    start_rank -= int(np.argmin(np.square(candidates - points[rank]).sum(axis=1)))
                if 0 < math.dist(points[start_rank], points[rank]) <= _MAX_SPAN_LENGTH_M:
                    yield order[start_rank], order[rank]

    def _measure_path_m(self, indices: list[int]) -> float:
        return float(np.linalg.norm(np.diff(self._points[indices], axis=0), axis=1).sum())


class _BoundingSpheres:
    """Spheres that are sorted along their axis of greatest extent, for range queries by bisection."""

    def __init__(self, centres: np.ndarray, radii_m: np.ndarray) -> None:
        self._axis = int(np.argmax(np.ptp(centres, axis=0))) if len(centres) else 0
        self._order = np.argsort(centres[:, self._axis], kind="stable")
        self._centres, self._radii_m = centres[self._order], radii_m[self._order]
        self._keys = self._centres[:, self._axis].copy()
        self._max_radius_m = float(radii_m.max(initial=0))

    def find_indices(self, point: np.ndarray, max_distance_m: float) -> np.ndarray:
        """Return, in ascending order, the indices of the spheres within `max_distance_m` of `point`."""
        key, reach_m = point[self._axis], self._max_radius_m + max_distance_m
        window = slice(*self._keys.searchsorted([key - reach_m, key + reach_m]))
        distances_m = np.linalg.norm(self._centres[window] - point, axis=1) - self._radii_m[window]
        return np.sort(self._order[window][distances_m <= max_distance_m])


def split_numbers(name: str) -> tuple[str | int, ...]:
    """Return the natural sort key of a structure's name: its text and its numbers, alternating."""
    parts = re.split(r"([0-9]+)", normalize_structure_name(name))
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def _is_successor(previous_key: tuple[str | int, ...], key: tuple[str | int, ...]) -> bool:
    """Return whether two results of `split_numbers` differ only in the last number, by one."""
    if len(key) < 3 or (previous_key[:-2], previous_key[-1]) != (key[:-2], key[-1]):
        return False
    return abs(int(key[-2]) - int(previous_key[-2])) == 1


def _convert_to_ecef(latitude: float | np.ndarray, longitude: float | np.ndarray) -> np.ndarray:
    """Return the Earth-centred coordinates, in metres, of positions on the ellipsoid."""
    return np.stack(pymap3d.geodetic2ecef(latitude, longitude, 0.0), axis=-1)


def _compute_height_m(structure: Structure, altitude_m: float | None) -> float | None:
    if altitude_m is None or structure.altitude_m is None:
        return None
    height_m = altitude_m - structure.altitude_m
    return round(height_m, 1) if _MIN_HEIGHT_M <= height_m <= _MAX_HEIGHT_M else None
