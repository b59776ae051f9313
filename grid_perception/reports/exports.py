"""Exports patrol findings as CSV and GeoJSON."""

from __future__ import annotations

import csv
import io
import json
from typing import Any, Iterable, Sequence

from grid_perception.alarms.records import Alarm
from grid_perception.core.clock import format_timestamp
from grid_perception.geometry.poses import Pose
from grid_perception.reports.findings import Findings
from grid_perception.sources.file_order import escape_invalid_utf8

_POSE_COLUMNS = ("x_m", "y_m", "yaw_deg", "latitude", "longitude")
_ALARM_COLUMNS = (
    *("id", "priority", "kind", "state", "confirmed", "count", "station", "asset", "message", "raised"),
    *(*_POSE_COLUMNS, "camera", "frame_id", "score", "model_hash", "user", "user_time", "note"),
    *("verdict", "possible_repeat_of", "pose_frame"),
)
_ASSET_COLUMNS = ("station", "asset", "result", "position", "verification", "detail", "time")


def encode_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> bytes:
    """Encode `rows` as CSV for Excel: UTF-8 with a byte order mark, and escaped against formula injection.

    Args:
        columns: The header, and the keys to read from each row.
        rows: A missing key gives an empty cell.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for row in rows:
        cells = (row.get(column) for column in columns)
        writer.writerow([f"'{cell}" if _is_formula(cell) else cell for cell in cells])
    return escape_invalid_utf8(buffer.getvalue()).encode("utf-8-sig")


def encode_alarms_csv(findings: Findings) -> bytes:
    """Return a CSV file with one row per alarm, open alarms first."""
    return encode_csv(_ALARM_COLUMNS, map(_build_alarm_row, findings.all_alarms))


def encode_assets_csv(findings: Findings) -> bytes:
    """Return a CSV file with one row per asset, unlisted selector and unvisited station."""
    rows = [
        {**asset.model_dump(), "time": format_timestamp(asset.stamp_ns) if asset.stamp_ns else ""}
        for asset in findings.assets
    ]
    rows += [{"station": name, "result": "not_visited"} for name in findings.unvisited_stations]
    return encode_csv(_ASSET_COLUMNS, rows)


def encode_geojson(findings: Findings) -> bytes:
    """Return the route, alarms, assets, unvisited stations and gaps as a GeoJSON FeatureCollection.

    GeoJSON coordinates are longitude and latitude, so a feature with only map-frame poses has a null
    geometry, and its coordinates are in the property `map_xy`.
    """
    features = []
    if findings.route:
        features.append(build_feature("route", findings.get_route_poses(), {}))
    for alarm in findings.all_alarms:
        features.append(build_feature("alarm", [alarm.evidence.pose], _build_alarm_row(alarm)))
    poses_by_station = {station.name: station.target_pose for station in findings.site.stations}
    for asset in findings.assets:
        properties = asset.model_dump(exclude={"stamp_ns"})
        features.append(build_feature("asset", [poses_by_station.get(asset.station)], properties))
    for name in findings.unvisited_stations:
        features.append(build_feature("not_visited", [poses_by_station[name]], {"station": name}))
    for gap in findings.gaps:
        properties = {
            "task": gap.task,
            "source": gap.source,
            "reason": gap.reason,
            "from": format_timestamp(gap.start_ns),
            "to": format_timestamp(gap.end_ns),
        }
        features.append(build_feature("not_inspected", findings.get_gap_poses(gap), properties))
    return encode_feature_collection(features)


def encode_feature_collection(features: list[dict[str, Any]]) -> bytes:
    """Return a GeoJSON file of `features`, which come from `build_feature`."""
    return json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False).encode()


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def _build_alarm_row(alarm: Alarm) -> dict[str, Any]:
    row = {
        **alarm.to_summary(),
        "raised": format_timestamp(alarm.raised_ns),
        "score": round(alarm.evidence.score, 3),
        "user_time": format_timestamp(alarm.user_ns) if alarm.user else None,
    }
    pose = alarm.evidence.pose
    if pose and pose.gps:
        row.update(longitude=pose.x, latitude=pose.y)
    elif pose:
        yaw_deg = None if pose.yaw_deg is None else round(pose.yaw_deg, 1)
        row.update(x_m=round(pose.x, 3), y_m=round(pose.y, 3), yaw_deg=yaw_deg, pose_frame=pose.frame_id)
    return {column: row.get(column) for column in _ALARM_COLUMNS}


def build_feature(layer: str, poses: Sequence[Pose | None], properties: dict[str, Any]) -> dict[str, Any]:
    """Return a GeoJSON point or line through the GPS poses, with the map poses in the property `map_xy`."""
    gps_coordinates = [[pose.x, pose.y] for pose in poses if pose and pose.gps]
    map_coordinates = [[round(pose.x, 3), round(pose.y, 3)] for pose in poses if pose and not pose.gps]
    geometry: dict[str, Any] | None = None
    if len(gps_coordinates) > 1:
        geometry = {"type": "LineString", "coordinates": gps_coordinates}
    elif gps_coordinates:
        geometry = {"type": "Point", "coordinates": gps_coordinates[0]}
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"layer": layer, **properties, "map_xy": map_coordinates or None},
    }
