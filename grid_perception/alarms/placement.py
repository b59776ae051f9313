"""Finds the tower or span of an alarm's object."""

from __future__ import annotations

from grid_perception.geometry.locations import Location
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import StructureLocation

_BEARING_TOLERANCE_DEG = 10.0
_MAX_BEARING_ELEVATION_DEG = 70.0  # the azimuth of a steeper bearing selects no tower


def find_placement(structures: StructureIndex, kind: str, location: Location) -> StructureLocation | None:
    """Return the tower or span of an object of the alarm kind `kind`, or None if none is near.

    Without a triangulated position it is the tower on the bearing, or else the tower or span of the camera.
    """
    point = location.position or location.camera
    if not point.gps:
        return None
    if location.position is not None:
        altitude_m = point.z if location.altitude_datum == "ellipsoid" else None
        return structures.locate_position(point.y, point.x, altitude_m)
    # A conductor's defect may be anywhere between the camera and the tower behind it.
    is_level = abs(location.elevation_deg or 0) < _MAX_BEARING_ELEVATION_DEG
    if kind != "strand_defect" and location.azimuth_deg is not None and is_level:
        for tower in structures.find_photographed_structures(
            point.y, point.x, location.azimuth_deg, _BEARING_TOLERANCE_DEG
        ):
            return structures.locate_position(tower.latitude, tower.longitude)
    return structures.locate_position(point.y, point.x)
