"""The JSON document of the site screen: asset results, and map features in metres from one origin."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any, Iterable, Sequence

from grid_perception.alarms.records import AssetResult
from grid_perception.console.alarm_documents import to_milliseconds
from grid_perception.core.translation import translate_message
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import Journal
from grid_perception.reports.findings import Findings
from grid_perception.reports.work_list.model import Entry, WorkList, has_work_list
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure

MAX_RESULT_AGE_H = 24.0  # the default of `grid-perception report`
_MAX_ROUTE_POINTS = 4000
_MAX_GAP_COUNT = 500
_RESULTS_BY_SEVERITY = ("abnormal", "not_seen", "unverified", "normal")


class _Projection:
    """Projects the poses that share a coordinate system with `origin`."""

    def __init__(self, origin: Pose | None) -> None:
        self._origin = origin

    def project_pose(self, pose: Pose | None) -> list[float] | None:
        """Return [east, north] or [x, y] in metres, or None for a pose in another coordinate system."""
        origin = self._origin
        if pose is None or origin is None or (pose.gps, pose.frame_id) != (origin.gps, origin.frame_id):
            return None
        return [round(offset_m, 2) for offset_m in origin.compute_offset_m(pose)]

    def project_path(self, poses: Sequence[Pose]) -> list[list[float]]:
        """Return the points of `poses`, subsampled if they are many."""
        step = 1 + len(poses) // _MAX_ROUTE_POINTS
        return list(filter(None, map(self.project_pose, [*poses[::step], *poses[-1:]])))


def read_site_map(data_dir: Path, language: str) -> dict[str, Any]:
    """Return the stations with their assets, and the towers, route, gaps and alarms of a journal."""
    with closing(Journal(data_dir)) as journal, journal.begin_transaction():
        findings = Findings.from_journal(journal, MAX_RESULT_AGE_H)
        work_list = WorkList.from_journal(journal, MAX_RESULT_AGE_H) if has_work_list(journal) else None
    unphotographed = set(work_list.unphotographed if work_list else ())
    site, route = findings.site, findings.get_route_poses()
    entries = [Entry(0, alarm) for alarm in findings.urgent_alarms]
    alarm_poses = [entry.object_pose or entry.camera_pose for entry in entries]
    # A shelved or out-of-service alarm is off the map, but its tower is not normal.
    faults = (alarm for alarm in findings.open_alarms if alarm.active and alarm.verdict != "rejected")
    placements = filter(None, (alarm.placement for alarm in faults))
    abnormal_structures = {(placement.line, placement.structure) for placement in placements}

    def get_structure_result(structure: Structure) -> str:
        if (structure.line, structure.name) in abnormal_structures:
            return "abnormal"
        return "not_seen" if structure in unphotographed else "normal"

    station_poses = {station.name: station.target_pose for station in site.stations}
    structure_poses = [structure.pose for structure in site.structures]
    origin = next(filter(None, [*alarm_poses, *station_poses.values(), *route[::-1], *structure_poses]), None)
    projection = _Projection(origin)
    assets_by_station = {**{name: [] for name in station_poses}, **findings.assets_by_station}
    return {
        "name": site.name,
        "is_gps": bool(origin and origin.gps),
        "has_work_list": work_list is not None,
        "stations": [
            {
                "name": name,
                "point": projection.project_pose(station_poses.get(name)),
                "result": _get_station_result(assets, name in findings.unvisited_stations),
                "assets": [_build_asset(asset, language) for asset in assets],
            }
            for name, assets in assets_by_station.items()
        ],
        "towers": [
            {
                "name": structure.label,
                "point": projection.project_pose(structure.pose),
                "result": get_structure_result(structure),
            }
            for structure in site.structures
        ],
        "spans": [
            [projection.project_pose(span.start.pose), projection.project_pose(span.end.pose)]
            for span in StructureIndex(site.structures).list_spans()
        ],
        "route": projection.project_path(route),
        "gaps": [
            projection.project_path(findings.get_gap_poses(gap)) for gap in findings.gaps[-_MAX_GAP_COUNT:]
        ],
        "gap_count": len(findings.gaps),
        "alarms": [
            {
                "id": alarm.id,
                "priority": alarm.priority,
                "message": translate_message(alarm.message, language),
                "point": projection.project_pose(pose),
            }
            for alarm, pose in zip(findings.urgent_alarms, alarm_poses)
        ],
    }


def _get_station_result(assets: Iterable[AssetResult], is_unvisited: bool) -> str:
    """Return the most severe result of a station's assets. An unvisited station is at best not seen."""
    results = [asset.result for asset in assets] + ["not_seen" if is_unvisited else "normal"]
    return min(results, key=_RESULTS_BY_SEVERITY.index)


def _build_asset(asset: AssetResult, language: str) -> dict[str, Any]:
    return {
        "name": asset.asset,
        "result": asset.result,
        "position": asset.position,
        "detail": translate_message(asset.detail, language),
        "time_ms": to_milliseconds(asset.stamp_ns or None),
    }
