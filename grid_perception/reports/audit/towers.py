"""Identifies the tower or pole of an image, a directory or a row of the bill, under one label."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Sequence

from grid_perception.core.errors import UserError
from grid_perception.reports.audit.bill import BillItem
from grid_perception.site.camera_fix import CameraFix
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure, format_structure_label, normalize_structure_name

_SEPARATOR = " / "  # between the labels of a multi-circuit tower


class _Entry(NamedTuple):
    normalized_line: str
    label: str
    structure: Structure | None  # None if only the bill names it


class TowerDirectory:
    """The towers of a site and a bill. The entries of a multi-circuit tower share one label.

    Raises:
        UserError: If the bill names a tower that is on several of the site's lines, without its line.
    """

    def __init__(self, structures: Sequence[Structure] = (), bill: Sequence[BillItem] = ()) -> None:
        self.index = StructureIndex(structures)
        self._structures = structures
        self._entries: dict[str, list[_Entry]] = defaultdict(list)  # by normalised name, and by label
        for structure in structures:
            self._add_entry(structure.line, structure.name, structure)
        self._bill_labels: dict[tuple[str, str], str] = {}
        for line, name in dict.fromkeys((item.line, item.tower) for item in bill if item.tower):
            labels = self._find_labels(name, [line] if line else [])
            if len(labels) > 1:
                raise UserError(
                    f"the bill's tower {name} may be {' or '.join(labels[:3])}; add a Line (线路) column"
                )
            self._bill_labels[line, name] = labels[0] if labels else self._add_entry(line, name, None)

    def get_bill_label(self, item: BillItem) -> str:
        """Return the label of the tower of `item`, or "" if it names none."""
        return self._bill_labels.get((item.line, item.tower), "")

    def identify_camera(self, camera: CameraFix | None) -> str:
        """Return the label of the tower in view of `camera`, or ""."""
        return _join_labels(camera.find_structures(self.index)) if camera else ""

    def identify_path(self, names: Sequence[str]) -> str:
        """Return the label of the only tower that the innermost of a path's `names` can be, or ""."""
        for depth in reversed(range(len(names))):
            labels = self._find_labels(names[depth], [])
            if len(labels) > 1:
                labels = self._find_labels(names[depth], names[:depth])
            if len(labels) == 1:
                return labels[0]
        return ""

    def list_unphotographed(self, labels: set[str]) -> list[str]:
        """Return the labels that are not in `labels`, on the site's lines that have one, or else on all."""
        parts = {part for label in labels for part in label.split(_SEPARATOR)} | labels
        lines = {structure.line for structure in self._structures if structure.label in parts}
        missing = self.index.list_unphotographed(parts)
        return [structure.label for structure in missing if structure.line in lines or not lines]

    def list_warnings(self, cameras: Sequence[CameraFix]) -> list[str]:
        """Return why the site has no structure or span at any of `cameras`, if that is so."""
        positions = [(camera.latitude, camera.longitude) for camera in cameras]
        if not (positions and self._structures) or any(
            self.index.locate_position(*each) for each in positions
        ):
            return []
        return [self.index.describe_mismatch(*positions[0])]

    def _add_entry(self, line: str, name: str, structure: Structure | None) -> str:
        entry = _Entry(normalize_structure_name(line), format_structure_label(line, name), structure)
        normalized_name = normalize_structure_name(name)
        for key in {normalized_name, entry.normalized_line + normalized_name}:
            self._entries[key].append(entry)
        return entry.label

    def _find_labels(self, name: str, lines: Sequence[str]) -> list[str]:
        """Return the labels of the towers called `name`, on one of `lines` if that is not empty."""
        entries = self._entries.get(normalize_structure_name(name), [])
        if lines:
            keys = [key for key in map(normalize_structure_name, lines) if key]
            # One file may omit the line, or the voltage in front of its name.
            entries = [entry for entry in entries if entry.normalized_line in keys] or [
                entry
                for entry in entries
                if any(
                    key.endswith(entry.normalized_line) or entry.normalized_line.endswith(key) for key in keys
                )
            ]
        return list(dict.fromkeys(map(self._get_label, entries)))

    def _get_label(self, entry: _Entry) -> str:
        if entry.structure is None:
            return entry.label
        return _join_labels(self.index.list_shared_entries(entry.structure))


def _join_labels(structures: Sequence[Structure]) -> str:
    return _SEPARATOR.join(sorted(structure.label for structure in structures))
