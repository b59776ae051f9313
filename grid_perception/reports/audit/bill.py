"""Parses a bill of materials from a CSV or xlsx file."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from grid_perception.core.errors import UserError
from grid_perception.core.table_files import (
    TOTAL_ROW_NAMES,
    check_row_length,
    convert_table_errors,
    get_cell,
    read_tables,
)
from grid_perception.core.taxonomy import MATERIAL_SYNONYMS
from grid_perception.site.structure_fields import LINE_HEADINGS, STRUCTURE_HEADINGS, find_column

# The headings of each column, in order of preference. "Item" is last because it often heads the row number.
_NAME_HEADINGS = (
    *("材料名称", "物料名称", "物资名称", "名称", "材料", "material name", "item name", "name"),
    *("description", "material", "component", "part", "class", "item"),
)
_QUANTITY_HEADINGS = ("数量", "设计数量", "quantity", "qty", "count", "expected", "amount")
_UNIT_HEADINGS = ("单位", "unit", "uom")
_COUNTABLE_UNITS = ("", "pc", "piece", "ea", "each", "no", "set", "string", "unit", *"个只件套付副根串支组")


@dataclass(frozen=True)
class BillItem:
    """One row of a bill of materials."""

    name: str  # as written in the bill
    quantity_text: str
    material: str | None = None  # a class name; None if the audit cannot count the item
    quantity: int = 0
    tower: str = ""  # as written in the bill; "" without a tower column
    line: str = ""


def read_bill(path: Path) -> list[BillItem]:
    """Return the items of the first table in `path` that has a name column and a quantity column.

    Rows above the header row are skipped.

    Raises:
        UserError: The file is unreadable or too large, has no such table, or has an invalid quantity.
    """
    with convert_table_errors(path):
        for rows in read_tables(path):
            for row_index, row in enumerate(rows):
                name_column = _find_column(row, _NAME_HEADINGS)
                quantity_column = _find_column(row, _QUANTITY_HEADINGS)
                if name_column is None or quantity_column is None:
                    continue
                unit_column = _find_column(row, _UNIT_HEADINGS)
                items = _parse_items(rows, row_index, name_column, quantity_column, unit_column)
                if not items:
                    raise UserError(f"no item follows the header in row {row_index + 1}")
                return items
        raise UserError("no row has both a Name (名称) and a Quantity (数量) heading")


def match_material(item_name: str) -> str | None:
    """Return the material class that `item_name` refers to, or None.

    The match is on the suffix: "glass insulator" is an insulator, and "insulator pin" is not.
    """
    normalised_name = _normalise_text(item_name.split(",")[0])
    for material, synonyms in MATERIAL_SYNONYMS.items():
        if normalised_name.endswith(synonyms):
            return material
    return None


def _parse_items(
    rows: list[list[str]], header_index: int, name_column: int, quantity_column: int, unit_column: int | None
) -> list[BillItem]:
    header = rows[header_index]
    tower_column, line_column = find_column(header, STRUCTURE_HEADINGS), find_column(header, LINE_HEADINGS)
    if _has_row_numbers(rows[header_index + 1 :], line_column):
        line_column = None
    items = []
    tower = line = ""
    for row_number, row in enumerate(rows[header_index + 1 :], start=header_index + 2):
        if row == header:
            continue
        name = get_cell(row, name_column)
        quantity_text = get_cell(row, quantity_column)
        unit = get_cell(row, unit_column)
        # A merged cell has its value in the first row only.
        tower, line = get_cell(row, tower_column) or tower, get_cell(row, line_column) or line
        if not name or _normalise_text(name) in TOTAL_ROW_NAMES or _normalise_text(tower) in TOTAL_ROW_NAMES:
            continue
        check_row_length(row, header, row_number)
        # The model detects whole insulator strings, so discs, metres and kilograms cannot be checked.
        material = match_material(name) if _normalise_text(unit) in _COUNTABLE_UNITS else None
        if material:
            quantity = _parse_quantity(quantity_text, f"row {row_number}, {name}")
            items.append(BillItem(name, quantity_text, material, quantity, tower, line))
        elif quantity_text:
            items.append(BillItem(name, f"{quantity_text} {unit}".strip(), tower=tower, line=line))
    return items


def _has_row_numbers(rows: list[list[str]], column: int | None) -> bool:
    """Return whether `column` numbers the rows, as a column headed "Line" may."""
    cells = [cell for cell in (get_cell(row, column) for row in rows) if cell]
    return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _parse_quantity(text: str, location: str) -> int:
    """Parse an integer with optional thousands separators and unit. `location` prefixes error messages."""
    normalised = unicodedata.normalize("NFKC", text).lstrip("'+")
    number, unit = re.split(r"(?=[^\W\d]|$)", normalised, maxsplit=1)  # at the first letter
    number = number.strip()
    if re.fullmatch(r"\d{1,3}[.,]000", number):
        raise UserError(f"{location}: {text!r} may be thousands or decimals; write it with no separator")
    if _normalise_text(unit) in _COUNTABLE_UNITS:
        if re.fullmatch(r"\d{1,9}([.,]0+)?", number):
            return int(re.split("[.,]", number)[0])
        if grouped_digits := re.fullmatch(r"(\d{1,3}(?:[., '’]\d{3})+)(?:[.,]00?)?", number):
            return int(re.sub(r"\D", "", grouped_digits[1]))
    raise UserError(f"{location}: the quantity {text!r} is not a whole number of pieces")


def _find_column(row: Sequence[str], headings: Sequence[str]) -> int | None:
    """Return the column index of the first of `headings` that occurs in `row`, or None."""
    cells = [_normalise_text(cell) for cell in row]
    for heading in headings:
        if heading in cells:
            return cells.index(heading)
    return None


def _normalise_text(text: str) -> str:
    """Case-fold `text`, and remove parentheticals, type codes such as XP-70, punctuation and a plural s."""
    text = re.sub(r"\(.*?\)|[a-z-]*\d[!-~]*", " ", unicodedata.normalize("NFKC", text).casefold())
    words = " ".join(re.findall(r"[^\W_]+", text))
    # The first alternative removes spaces between non-ASCII characters, as in "数 量".
    return re.sub(r"(?<=[^\x00-\x7f]) (?=[^\x00-\x7f])|(?<!s)s$", "", words)
