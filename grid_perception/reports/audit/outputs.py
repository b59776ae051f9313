"""Writes the audit's HTML page and CSV tables."""

from __future__ import annotations

import functools
from collections import Counter
from pathlib import Path
from typing import Any, Sequence

from grid_perception.reports.audit.comparison import ComparisonRow
from grid_perception.reports.audit.counting import StructureCount
from grid_perception.reports.audit.towers import TowerDirectory
from grid_perception.reports.audit.views import CountedObject
from grid_perception.reports.exports import encode_csv
from grid_perception.reports.pages import render_template, write_private_files
from grid_perception.sources.file_order import escape_invalid_utf8

_STRUCTURE_COLUMNS = ("structure", "rule", "material", "counted", "camera_height_m")


def write_audit(
    output_directory: Path,
    rows: Sequence[ComparisonRow],
    structures: Sequence[StructureCount],
    errors: Sequence[str],
    towers: TowerDirectory | None = None,
) -> list[Path]:
    """Write the audit report.

    Args:
        output_directory: Created if it does not exist.
        rows: The result of `compare_with_bill`.
        structures: The detected objects.
        errors: One message per input that could not be read.
        towers: Supplies the towers that were not photographed, and their altitudes.

    Returns:
        The paths of audit.html, audit.csv and audit-structures.csv.

    Raises:
        UserError: A file cannot be written.
    """
    towers = towers or TowerDirectory()
    unphotographed = towers.list_unphotographed({structure.tower for structure in structures})
    html = render_template(
        "audit.html",
        rows=rows,
        structures=structures,
        errors=errors,
        unphotographed=unphotographed,
        compute_camera_height_m=functools.partial(_compute_camera_height_m, towers),
        has_bill=all(row.result != "counted" for row in rows),
        object_count=sum(row.counted or 0 for row in rows),
        structure_counts_by_rule=Counter(structure.rule for structure in structures),
    )
    structure_rows = _build_structure_rows(structures, towers)
    structure_rows += [{"structure": label, "rule": "not photographed"} for label in unphotographed]
    structure_rows += [{"structure": error, "rule": "not read"} for error in errors]
    contents_by_name = {
        "audit.html": escape_invalid_utf8(html).encode(),
        "audit.csv": encode_csv(ComparisonRow._fields, (row._asdict() for row in rows)),
        "audit-structures.csv": encode_csv(_STRUCTURE_COLUMNS, structure_rows),
    }
    return write_private_files(output_directory, contents_by_name)


def _build_structure_rows(
    structures: Sequence[StructureCount], towers: TowerDirectory
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for structure in structures:
        # A structure with no objects still gets a row.
        for material in dict.fromkeys(counted.material for counted in structure.objects) or [""]:
            objects = [counted for counted in structure.objects if counted.material == material]
            values = (
                structure.name,
                structure.rule,
                material,
                len(objects),
                _compute_camera_height_m(towers, objects),
            )
            rows.append(dict(zip(_STRUCTURE_COLUMNS, values)))
    return rows


def _compute_camera_height_m(towers: TowerDirectory, objects: Sequence[CountedObject]) -> float | None:
    """Return the height above the tower's base of the camera that saw the first of `objects`, if known."""
    camera = objects[0].camera if objects else None
    location = camera and towers.index.locate_position(camera.latitude, camera.longitude, camera.altitude_m)
    return location.height_m if location else None
