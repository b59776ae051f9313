"""The translated descriptions of an entry's location, which the page and the exports share."""

from __future__ import annotations

from grid_perception.core.translation import load_translations
from grid_perception.reports.route_map import format_coordinates
from grid_perception.reports.work_list.model import Entry


def describe_placement(entry: Entry, language: str) -> str:
    """Return the tower or span of `entry` with the distance along it and the height, or "" without one."""
    _ = load_translations("reports", language).gettext
    placement = entry.alarm.placement
    if placement is None:
        return ""
    parts = [" / ".join([placement.label, *placement.shared_with])]
    if placement.span and placement.along_span_m is not None:
        values = {"distance": placement.along_span_m, "tower": placement.span[0]}
        parts.append(_("%(distance).0f m from %(tower)s") % values)
    if placement.height_m is not None:
        parts.append(_("%(height).1f m above its base") % {"height": placement.height_m})
    if entry.object_pose is None:
        parts.append(_("estimated from the camera's position"))
    return " · ".join(parts)


def describe_position(entry: Entry, language: str) -> str:
    """Return the coordinates of the object, or else those of the camera, and say which they are."""
    _ = load_translations("reports", language).gettext
    location = entry.alarm.location
    if location and entry.object_pose:
        description = _("%(coordinates)s ± %(uncertainty).1f m, triangulated from %(count)d views") % {
            "coordinates": format_coordinates(entry.object_pose),
            "uncertainty": location.uncertainty_m or 0,
            "count": location.view_count,
        }
        height_m, placement = location.height_above_takeoff_m, entry.alarm.placement
        if height_m is not None and (placement is None or placement.height_m is None):
            description += " · " + _("%(height).1f m above the take-off point") % {"height": height_m}
        return description
    if entry.camera_pose is None:
        return _("Unknown: the image has no position")
    values = {"coordinates": format_coordinates(entry.camera_pose), "bearing": entry.azimuth_deg}
    if entry.azimuth_deg is None:
        return _("Not measured. The camera was at %(coordinates)s") % values
    return _("Not measured. Bearing %(bearing).0f° from the camera at %(coordinates)s") % values
