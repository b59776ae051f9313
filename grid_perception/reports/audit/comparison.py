"""Compares the detected count of each material with the bill of materials."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple, Sequence

from grid_perception.reports.audit.bill import BillItem
from grid_perception.reports.audit.counting import StructureCount
from grid_perception.reports.audit.towers import TowerDirectory

_RESULT_SORT_ORDER = (
    "short",
    "surplus",
    "not_in_bill",
    "not_photographed",
    "not_located",
    "not_checked",
    "matches",
    "counted",
)


class ComparisonRow(NamedTuple):
    """The audit result of one material. The field names are the JSON keys and CSV columns of `audit`."""

    material: str
    result: str
    counted: int | None = None
    billed: int | str | None = None
    difference: int | None = None
    billed_as: str = ""
    structure: str = ""  # the tower, if the bill has a tower column


def compare_with_bill(
    structures: Sequence[StructureCount],
    materials: Sequence[str],
    bill: Sequence[BillItem] | None,
    towers: TowerDirectory | None = None,
) -> list[ComparisonRow]:
    """Return one row per material, and per tower if the bill names towers, with discrepancies first.

    Args:
        structures: The detected objects.
        materials: The classes that the model can detect. Other bill items get the result "not_checked".
        bill: If None, every material gets the result "counted".
        towers: The directory that identified the towers of `structures`.
    """
    if bill and any(item.tower for item in bill):
        rows = _compare_by_tower(structures, materials, bill, towers or TowerDirectory(bill=bill))
    else:
        counts = Counter(counted.material for structure in structures for counted in structure.objects)
        if bill is None:
            return [ComparisonRow(material, "counted", counts[material]) for material in materials]
        rows = _compare_counts(counts, materials, bill)
    return sorted(rows, key=lambda row: _RESULT_SORT_ORDER.index(row.result))


def _compare_by_tower(
    structures: Sequence[StructureCount],
    materials: Sequence[str],
    bill: Sequence[BillItem],
    towers: TowerDirectory,
) -> list[ComparisonRow]:
    items_by_tower = defaultdict(list)
    for item in bill:
        items_by_tower[towers.get_bill_label(item)].append(item)
    counts_by_tower: dict[str, Counter[str]] = defaultdict(Counter)
    for structure in structures:
        counts_by_tower[structure.tower].update(counted.material for counted in structure.objects)
    # An item or an object without a tower cannot be compared.
    rows = _compare_counts(Counter(), (), items_by_tower.pop("", []))
    rows += [
        ComparisonRow(name, "not_located", count)
        for name, count in counts_by_tower.pop("", Counter()).items()
    ]
    for tower in {**items_by_tower, **counts_by_tower}:
        for row in _compare_counts(counts_by_tower.get(tower, Counter()), materials, items_by_tower[tower]):
            if tower not in counts_by_tower and row.result != "not_checked":
                row = row._replace(result="not_photographed", counted=None, difference=None)
            rows.append(row._replace(structure=tower))
    return rows


def _compare_counts(
    counts: Counter[str], materials: Sequence[str], bill: Sequence[BillItem]
) -> list[ComparisonRow]:
    rows = [
        ComparisonRow(item.name, "not_checked", billed=item.quantity_text)
        for item in bill
        if item.material not in materials
    ]
    for material in materials:
        items = [item for item in bill if item.material == material]
        detected_count = counts[material]
        if items:
            billed_count = sum(item.quantity for item in items)
            difference = detected_count - billed_count
            result = _classify_difference(difference)
            item_names = "; ".join(item.name for item in items)
            rows.append(ComparisonRow(material, result, detected_count, billed_count, difference, item_names))
        elif detected_count:
            rows.append(ComparisonRow(material, "not_in_bill", detected_count))
    return rows


def _classify_difference(difference: int) -> str:
    if difference < 0:
        return "short"
    return "surplus" if difference > 0 else "matches"
