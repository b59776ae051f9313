"""The projection of the report's SVG route map, which needs no tile server."""

from __future__ import annotations

import math
from typing import Iterable

from grid_perception.geometry.poses import Pose

# In SVG user units.
_WIDTH = 1000
_MAX_HEIGHT = 480
_MARGIN = 80
_MAX_POLYLINE_POINTS = 4000


def format_coordinates(pose: Pose) -> str:
    """Return "latitude, longitude" for a GPS position, and otherwise x and y with any frame but the map."""
    if pose.gps:
        return f"{pose.y:.6f}, {pose.x:.6f}"
    return f"x {pose.x:.1f} m, y {pose.y:.1f} m" + (f" ({pose.frame_id})" if pose.frame_id else "")


class RouteMap:
    """Projects poses to SVG coordinates at a uniform scale, with north or +y up."""

    def __init__(self, poses: list[Pose]) -> None:
        """Fit the map to `poses`. The last pose selects the coordinate system: GPS or a tf frame."""
        self._origin = poses[-1]
        self.is_gps = self._origin.gps
        offsets_m = [self._origin.compute_offset_m(pose) for pose in poses if self.can_project(pose)]
        east_m, north_m = zip(*offsets_m)
        width_m = max(east_m) - min(east_m)
        height_m = max(north_m) - min(north_m)
        min_width_m = 40 if self.is_gps else 4
        self._units_per_metre = min(
            (_WIDTH - 2 * _MARGIN) / max(width_m, min_width_m),
            (_MAX_HEIGHT - 2 * _MARGIN) / max(height_m, min_width_m / 4),
        )
        self._centre_m = (max(east_m) + min(east_m)) / 2, (max(north_m) + min(north_m)) / 2
        self.width = _WIDTH
        self.height = round(height_m * self._units_per_metre) + 2 * _MARGIN + 20
        max_bar_m = _WIDTH / 4 / self._units_per_metre
        decade_m = 10 ** math.floor(math.log10(max_bar_m))
        self.scale_bar_m = max(step * decade_m for step in (1, 2, 5) if step * decade_m <= max_bar_m)
        self.scale_bar_length = round(self.scale_bar_m * self._units_per_metre)

    def can_project(self, pose: Pose | None) -> bool:
        """Return whether `pose` is in the map's coordinate system."""
        return pose is not None and math.isfinite(self._origin.compute_distance_m(pose))

    def project_pose(self, pose: Pose) -> tuple[float, float]:
        """Return the SVG coordinates (x, y) of `pose`."""
        east_m, north_m = self._origin.compute_offset_m(pose)
        x = (east_m - self._centre_m[0]) * self._units_per_metre
        y = (self._centre_m[1] - north_m) * self._units_per_metre
        return round(self.width / 2 + x, 1), round(self.height / 2 + y - 10, 1)

    def format_polyline(self, poses: Iterable[Pose | None]) -> str:
        """Return the `points` attribute of an SVG polyline through `poses`, subsampled if they are many."""
        projectable = [pose for pose in poses if pose and self.can_project(pose)]
        step = 1 + len(projectable) // _MAX_POLYLINE_POINTS
        points = [self.project_pose(pose) for pose in projectable[::step] + projectable[-1:]]
        return " ".join(f"{x},{y}" for x, y in points)
