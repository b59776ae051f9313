"""Groups views by structure, so that an object that appears in several photos is counted once."""

from __future__ import annotations

import itertools
import math
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from grid_perception.core.errors import UserError
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.reports.audit.towers import TowerDirectory
from grid_perception.reports.audit.views import CountedObject, View
from grid_perception.site.camera_fix import CameraFix

GROUPINGS = ("auto", "position", "folder", "photo")
_VIDEO_RULE = "video: each track once"


class StructureCount(NamedTuple):
    """The deduplicated objects of a tower, a part of a span, a directory, a photo or a recording."""

    name: str
    rule: str  # describes the deduplication method, for the report
    objects: list[CountedObject]
    tower: str = ""  # its label in the `TowerDirectory`, or "" if it is not identified


class _PhotoCluster(NamedTuple):
    views: list[View]
    points: set[tuple[int, ...]]  # ECEF, rounded to metres, which bounds their number


def group_structures(
    views: Iterable[View],
    grouping: str = "auto",
    max_distance_m: float = 25.0,
    towers: TowerDirectory | None = None,
) -> list[StructureCount]:
    """Group `views` into structures and deduplicate their objects.

    Args:
        views: One per photo or recording.
        grouping: Groups photos by EXIF "position", by "folder", or not at all ("photo"). "auto" uses the
            tower or the position where a photo has one, and otherwise the directory if there are several.
        max_distance_m: The maximum distance between two photos of one structure that is not in `towers`.
        towers: Identifies a view's tower by its position, or else by its path.

    Raises:
        UserError: `grouping` is unknown, or it is "position" and a photo has no EXIF position.
    """
    if grouping not in GROUPINGS:
        raise UserError(f"unknown grouping {grouping!r}; choose from {', '.join(GROUPINGS)}")
    towers = towers or TowerDirectory()
    structures = []
    geotagged_views = []
    views_by_tower = defaultdict(list)
    views_by_directory = defaultdict(list)
    for view, tower in _identify_towers(list(views), towers, prefers_path=grouping == "folder"):
        if view.is_photo and grouping == "position" and not view.cameras:
            raise UserError(f"{view.source} has no EXIF position to group it by")
        if tower and grouping in ("auto", "position"):
            views_by_tower[tower].append(view)
        elif not view.is_photo:
            structures.append(StructureCount(tower or view.source, _VIDEO_RULE, view.objects, tower))
        elif grouping in ("auto", "position") and view.cameras:
            geotagged_views.append(view)
        else:
            views_by_directory[Path(view.source).parent].append((view, tower))

    for tower, group in views_by_tower.items():
        structures.append(_merge_views(tower, "views of one tower", group, tower))
    for group in _cluster_by_position(geotagged_views, max_distance_m):
        name = _describe_camera(group[0].cameras[0], towers) or group[0].source
        structures.append(_merge_views(name, f"photos within {max_distance_m:g} m", group))
    # A single directory gives no information about which photos show the same structure.
    group_by_directory = grouping == "folder" or (grouping == "auto" and len(views_by_directory) > 1)
    for directory, pairs in views_by_directory.items():
        if group_by_directory:
            tower_counts = Counter(tower for _, tower in pairs if tower)
            tower = max(tower_counts, key=tower_counts.__getitem__, default="")
            group = [view for view, _ in pairs]
            structures.append(_merge_views(tower or str(directory), "photos in one folder", group, tower))
        else:
            structures += [
                StructureCount(tower or view.source, "each photo alone", view.objects, tower)
                for view, tower in pairs
            ]
    return structures


def _identify_towers(
    views: list[View], towers: TowerDirectory, prefers_path: bool
) -> Iterator[tuple[View, str]]:
    """Yield each view with its tower's label or "". A recording is split into one view for each tower."""
    paths = [Path(view.source).absolute() for view in views]
    # The directories above the inputs may be dates, which look like tower numbers.
    root = Path(os.path.commonpath([path.parent for path in paths] or [Path("/")])).parent
    for view, path in zip(views, paths):
        names = path.parent.relative_to(root).parts
        path_tower = towers.identify_path(names if view.is_photo else [*names, path.stem])
        objects_by_tower: dict[str, list[CountedObject]] = {
            towers.identify_camera(camera): [] for camera in view.cameras
        }
        if not any(objects_by_tower) or (prefers_path and path_tower):
            yield view, path_tower
            continue
        for counted in view.objects:
            objects_by_tower.setdefault(towers.identify_camera(counted.camera), []).append(counted)
        for tower, objects in objects_by_tower.items():
            if tower or objects:
                yield view._replace(objects=objects), tower


def _describe_camera(camera: CameraFix, towers: TowerDirectory) -> str:
    """Return the span or tower at the camera's position, or "" if there is none."""
    location = towers.index.locate_position(camera.latitude, camera.longitude)
    return f"camera at {location.format_description()}" if location else ""


def _cluster_by_position(geotagged_views: list[View], max_distance_m: float) -> list[list[View]]:
    """Cluster views greedily with complete linkage. Single linkage would merge a whole flight."""
    clusters: list[_PhotoCluster] = []
    # A spatial hash of each cluster's first point.
    cluster_indices_by_cell: dict[tuple[int, ...], list[int]] = {}
    for view in geotagged_views:
        camera = view.cameras[0]
        point = tuple(map(round, to_earth_frame(GeodeticPosition(camera.latitude, camera.longitude))))
        cell = tuple(int(coordinate_m // max(max_distance_m, 1)) for coordinate_m in point)
        candidate_indices = []
        for neighbour in itertools.product(*((index - 1, index, index + 1) for index in cell)):
            candidate_indices += cluster_indices_by_cell.get(neighbour, [])
        for cluster_index in sorted(candidate_indices, reverse=True):  # newest first
            cluster = clusters[cluster_index]
            if all(math.dist(point, other) <= max_distance_m for other in cluster.points):
                break
        else:
            cluster = _PhotoCluster([], set())
            cluster_indices_by_cell.setdefault(cell, []).append(len(clusters))
            clusters.append(cluster)
        cluster.views.append(view)
        cluster.points.add(point)
    return [cluster.views for cluster in clusters]


def _merge_views(name: str, rule: str, views: list[View], tower: str = "") -> StructureCount:
    """Build a structure that takes each material from the view with the highest count of it."""
    objects: list[CountedObject] = []
    for material in sorted({counted.material for view in views for counted in view.objects}):
        objects_by_view = [
            [counted for counted in view.objects if counted.material == material] for view in views
        ]
        fullest_view = max(objects_by_view, key=len)
        objects.extend(fullest_view)
    return StructureCount(name, f"{rule}: the fullest view of each material", objects, tower)
