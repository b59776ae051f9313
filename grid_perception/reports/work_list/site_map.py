"""The layout of the work list's map: towers, spans and numbered markers, without overlapping labels."""

from __future__ import annotations

import math
from typing import NamedTuple, Tuple

from grid_perception.alarms.settings import PRIORITIES
from grid_perception.reports.route_map import RouteMap
from grid_perception.reports.work_list.model import Entry, WorkList
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure

MapPoint = Tuple[float, float]

# In SVG user units.
_MARKER_SPACING = 27
_LABEL_HEIGHT = 16
_CHARACTER_WIDTH = 9


class Tower(NamedTuple):
    """A structure on the map."""

    structure: Structure
    point: MapPoint
    is_photographed: bool
    has_label: bool


class Marker(NamedTuple):
    """The entries that are too close together to be drawn separately, at the first one's position."""

    point: MapPoint
    entries: list[Entry]  # highest priority first


class SiteMap(NamedTuple):
    """Everything that the map shows, in SVG coordinates."""

    projection: RouteMap
    towers: list[Tower]
    spans: list[tuple[MapPoint, MapPoint]]
    markers: list[Marker]


def build_site_map(work_list: WorkList) -> SiteMap | None:
    """Return the map of the inspected area, or None if no position is known.

    A site may span a province, so the map extends only one span beyond the photographed structures.
    """
    structures, unphotographed = work_list.site.structures, set(work_list.unphotographed)
    spans = StructureIndex(structures).list_spans()
    entries = sorted(work_list.entries, key=lambda entry: PRIORITIES.index(entry.alarm.priority))
    entry_poses = [(entry, pose) for entry in entries if (pose := entry.object_pose or entry.camera_pose)]
    poses = [*work_list.route, *(pose for _, pose in entry_poses)]
    poses += [structure.pose for structure in structures if structure not in unphotographed]
    for start, end, _ in spans:
        if not unphotographed.issuperset((start, end)):
            poses += [start.pose, end.pose]
    poses = poses or [structure.pose for structure in structures]
    if not poses:
        return None
    projection = RouteMap(poses)
    markers: list[Marker] = []
    for entry, pose in entry_poses:
        if projection.can_project(pose):
            _add_to_markers(markers, entry, projection.project_pose(pose))
    if not projection.is_gps:
        return SiteMap(projection, [], [], markers)
    points = {structure: projection.project_pose(structure.pose) for structure in structures}
    visible_points = {
        structure: (x, y)
        for structure, (x, y) in points.items()
        if 0 <= x <= projection.width and 0 <= y <= projection.height
    }
    defective = {work_list.find_structure(entry) for entry in entries}
    towers: list[Tower] = []
    labelled_towers: list[Tower] = []
    for structure in sorted(
        visible_points, key=lambda each: (each not in defective, each not in unphotographed)
    ):
        tower = Tower(structure, points[structure], structure not in unphotographed, has_label=False)
        if not any(_do_labels_overlap(tower, other) for other in labelled_towers):
            tower = tower._replace(has_label=True)
            labelled_towers.append(tower)
        towers.append(tower)
    visible_spans = [
        (points[start], points[end])
        for start, end, _ in spans
        if start in visible_points or end in visible_points
    ]
    return SiteMap(projection, towers, visible_spans, markers)


def _add_to_markers(markers: list[Marker], entry: Entry, point: MapPoint) -> None:
    for marker in markers:
        if math.dist(marker.point, point) < _MARKER_SPACING:
            marker.entries.append(entry)
            return
    markers.append(Marker(point, [entry]))


def _do_labels_overlap(first: Tower, second: Tower) -> bool:
    min_distance_x = _CHARACTER_WIDTH * (len(first.structure.name) + len(second.structure.name) + 1) / 2
    distance_x, distance_y = (abs(a - b) for a, b in zip(first.point, second.point))
    return distance_x < min_distance_x and distance_y < _LABEL_HEIGHT
