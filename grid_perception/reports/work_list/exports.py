"""Exports the work list as CSV, GeoJSON and KML."""

from __future__ import annotations

import html
from typing import Any, Mapping, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import load_translations, translate_identifier, translate_message
from grid_perception.geometry.poses import Pose
from grid_perception.reports.exports import build_feature, encode_csv, encode_feature_collection
from grid_perception.reports.local_time import format_local_time
from grid_perception.reports.work_list.descriptions import describe_placement, describe_position
from grid_perception.reports.work_list.model import Entry, WorkList

_ENTRY_COLUMNS = (
    *("number", "priority", "description", "class", "line", "tower", "span_from", "span_to", "along_span_m"),
    *("height_m", "height_above_takeoff_m", "position_method", "latitude", "longitude", "x_m", "y_m"),
    *("uncertainty_m", "camera_latitude", "camera_longitude", "bearing_deg", "tower_latitude"),
    *("tower_longitude", "time", "source", "other_sources", "score", "state", "confirmed", "verdict"),
    *("possible_repeat_of", "user", "note", "alarm_id", "close_up_image", "context_image"),
)
_UNINSPECTED_COLUMNS = ("type", "line", "tower", "source", "reason", "detectors", "from", "to")
_KML_COLOURS = {"high": "ff2a2ac2", "medium": "ff1a9ae5", "low": "ffb05f2a", "tower": "ffcccccc"}  # ABGR


class ImageFiles(NamedTuple):
    """The paths of an entry's two images, relative to the report's directory."""

    context: str
    close_up: str


def encode_entries_csv(work_list: WorkList, images: Mapping[str, ImageFiles], language: str) -> bytes:
    """Return one row per entry, in the page's order. `images` is keyed by alarm id."""
    rows = (_build_entry_row(work_list, entry, images, language) for entry in work_list.entries)
    return encode_csv(_ENTRY_COLUMNS, rows)


def encode_uninspected_csv(work_list: WorkList, language: str) -> bytes:
    """Return one row per structure that was not photographed, input that was not inspected, and fault."""
    rows: list[dict[str, Any]] = [
        {"type": "not_photographed", "line": structure.line, "tower": structure.name}
        for structure in work_list.unphotographed
    ]
    rows += [
        {
            "type": "not_inspected",
            "source": gap.source,
            "reason": translate_message(gap.reason, language),
            "detectors": " ".join(tasks),
            "from": format_local_time(gap.start_ns),
            "to": format_local_time(gap.end_ns),
        }
        for gap, tasks in work_list.uninspected_inputs
    ]
    rows += [
        {
            "type": alarm.kind,
            "reason": translate_message(alarm.message, language),
            "from": format_local_time(alarm.raised_ns),
        }
        for alarm in work_list.faults
    ]
    return encode_csv(_UNINSPECTED_COLUMNS, rows)


def encode_geojson(work_list: WorkList, images: Mapping[str, ImageFiles], language: str) -> bytes:
    """Return the entries, the structures and the route as a GeoJSON FeatureCollection.

    An entry is in the layer "defect" only if it was triangulated, and otherwise in the layer "camera".
    """
    features = [
        build_feature(
            "defect" if entry.object_pose else "camera",
            [entry.object_pose or entry.camera_pose],
            _build_entry_row(work_list, entry, images, language),
        )
        for entry in work_list.entries
    ]
    unphotographed = set(work_list.unphotographed)
    for structure in work_list.site.structures:
        is_photographed = structure not in unphotographed
        properties = {"line": structure.line, "tower": structure.name, "photographed": is_photographed}
        features.append(build_feature("tower", [structure.pose], properties))
    if work_list.route:
        features.append(build_feature("route", work_list.route, {}))
    return encode_feature_collection(features)


def encode_kml(work_list: WorkList, images: Mapping[str, ImageFiles], language: str) -> bytes:
    """Return the entries and structures that have a GPS position as KML, clamped to the ground."""
    _ = load_translations("reports", language).gettext
    root = ElementTree.Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add_element(root, "Document")
    _add_element(document, "name", f"{_('Work list')} {work_list.recording or work_list.site.name}".strip())
    for style_id, colour in _KML_COLOURS.items():
        _add_element(document, "Style/IconStyle/color", colour)
        document[-1].set("id", style_id)
    defect_folder, camera_folder, unphotographed_folder, tower_folder = (
        _add_folder(document, name)
        for name in (_("Defects"), _("Camera positions"), _("Towers not photographed"), _("Towers"))
    )
    for entry in work_list.entries:
        alarm = entry.alarm
        name = f"{entry.number}. {translate_message(alarm.message, language)}"
        description = _describe_entry_in_html(entry, images.get(alarm.id), language)
        if entry.object_pose:
            _add_placemark(defect_folder, name, description, alarm.priority, entry.object_pose)
        elif entry.camera_pose:
            name = _("%(name)s (camera position)") % {"name": name}
            _add_placemark(camera_folder, name, description, alarm.priority, entry.camera_pose)
    unphotographed = set(work_list.unphotographed)
    for structure in work_list.site.structures:
        folder = unphotographed_folder if structure in unphotographed else tower_folder
        _add_placemark(folder, structure.label, "", "tower", structure.pose)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _build_entry_row(
    work_list: WorkList, entry: Entry, images: Mapping[str, ImageFiles], language: str
) -> dict[str, Any]:
    alarm = entry.alarm
    evidence, location, placement = alarm.evidence, alarm.location, alarm.placement
    row = {
        **alarm.model_dump(include={"priority", "confirmed", "verdict", "user", "note"}),
        "number": entry.number,
        "description": translate_message(alarm.message, language),
        "class": evidence.class_name,
        "position_method": location.method if location else "camera" if entry.camera_pose else "none",
        "bearing_deg": _round_optional(entry.azimuth_deg),
        "uncertainty_m": _round_optional(location.uncertainty_m if location else None),
        "height_above_takeoff_m": _round_optional(location.height_above_takeoff_m if location else None),
        "time": format_local_time(evidence.stamp_ns),
        "source": evidence.frame_id,
        "other_sources": "; ".join(alarm.other_frame_ids),
        "score": round(evidence.score, 3),
        "state": alarm.state.value,
        "possible_repeat_of": work_list.numbers_by_alarm_id.get(alarm.possible_repeat_of),
        "alarm_id": alarm.id,
    }
    if placement:
        row.update(
            placement.model_dump(include={"line", "along_span_m", "height_m"}), tower=placement.structure
        )
        row.update(zip(("span_from", "span_to"), placement.span or ()))
    structure = work_list.find_structure(entry)
    tower_pose = structure.pose if structure else None
    for prefix, pose in (("", entry.object_pose), ("camera_", entry.camera_pose), ("tower_", tower_pose)):
        if pose and pose.gps:
            row.update({f"{prefix}latitude": round(pose.y, 7), f"{prefix}longitude": round(pose.x, 7)})
    if entry.object_pose and not entry.object_pose.gps:
        row.update(x_m=round(entry.object_pose.x, 2), y_m=round(entry.object_pose.y, 2))
    row.update(zip(("context_image", "close_up_image"), images.get(alarm.id, ())))
    return {column: row.get(column) for column in _ENTRY_COLUMNS}


def _round_optional(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def _describe_entry_in_html(entry: Entry, image_files: ImageFiles | None, language: str) -> str:
    _ = load_translations("reports", language).gettext
    evidence = entry.alarm.evidence
    lines = [
        _("%(priority)s priority") % {"priority": translate_identifier(entry.alarm.priority, language)},
        describe_placement(entry, language),
        describe_position(entry, language),
        evidence.frame_id,
        format_local_time(evidence.stamp_ns),
    ]
    images = [f'<img src="{quote(path)}" width="400">' for path in reversed(image_files or ())]
    return "<br>".join([*(html.escape(line) for line in lines if line), *images])


def _add_element(parent: ElementTree.Element, path: str, text: str = "") -> ElementTree.Element:
    """Append one new element for each tag of `path`, nested, and return the innermost, which holds `text`."""
    for tag in path.split("/"):
        parent = ElementTree.SubElement(parent, tag)
    parent.text = escape_control_characters(text)
    return parent


def _add_folder(document: ElementTree.Element, name: str) -> ElementTree.Element:
    folder = _add_element(document, "Folder")
    _add_element(folder, "name", name)
    return folder


def _add_placemark(
    folder: ElementTree.Element, name: str, description: str, style_id: str, pose: Pose
) -> None:
    """Append a point to `folder`, unless `pose` is no GPS position."""
    if pose.gps:
        placemark = _add_element(folder, "Placemark")
        _add_element(placemark, "name", name)
        _add_element(placemark, "description", description)
        _add_element(placemark, "styleUrl", f"#{style_id}")
        _add_element(placemark, "Point/coordinates", f"{pose.x:.7f},{pose.y:.7f}")
