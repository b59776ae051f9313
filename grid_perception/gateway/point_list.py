"""Parses a point list, which maps information object addresses (IOAs) to assets, from a CSV or xlsx file."""

import re
import unicodedata
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

from pydantic import Field, ValidationError

from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.table_files import convert_table_errors, read_tables

MAX_IOA = 2**24 - 1
MAX_COMMON_ADDRESS = 65534  # 65535 is the broadcast address
# The headings of each column, in order of preference, as `_normalise_text` returns them.
_HEADINGS = {
    "ioa": (
        *("ioa", "informationobjectaddress", "infoobjectaddress", "objectaddress", "ioaddress"),
        *("信息体地址", "信息对象地址", "address", "addr", "地址"),
    ),
    "asset": ("asset", "assetname", "equipment", "switch", "device", "设备名称", "设备编号", "设备"),
    "type": ("typeid", "ti", "asdutype", "type", "pointtype", "signaltype", "datatype", "类型标识", "类型"),
    "common_address": ("commonaddress", "casdu", "ca", "coa", "asduaddress", "公共地址"),
    "position": ("position", "位置"),
    "invert": ("invert", "inverted", "inversion", "negate", "取反", "是否取反"),
}
_HEXADECIMAL_HEADING = re.compile(r"hex|\(h\)|十六进制|16进制")
_STATUS_TYPE = re.compile(
    r"m[sd]p(na|ta|tb)?1?|[1-4]|3[01]|[sd]p[is]?|[bd]i|status|(single|double)(point|bit)?(information)?"
    r"|(单点?|双点?)(遥信)?|遥信"
)
_OTHER_TYPE = re.compile(
    r"([cpf][a-z]{2}|m(st|bo|me|it|ep|ps|ei))([nt][a-f]1?)?|\d+|a[io]|[bd]o|[sd]co?|mv|me|spare"
    r"|.*(analog|measur|float|scaled|normali|counter|total|command|control|setpoint|step|遥测|遥控|遥调|遥脉).*"
)
_BOOLEANS = {
    **dict.fromkeys(("", "0", "no", "n", "false", "否"), False),
    **dict.fromkeys(("1", "yes", "y", "true", "x", "是"), True),
}


class Point(StrictModel):
    """One single or double point of a station."""

    ioa: int = Field(ge=1, le=MAX_IOA)
    asset: str = Field(min_length=1)
    common_address: Optional[int] = Field(default=None, ge=1, le=MAX_COMMON_ADDRESS)  # None: the link's
    position: str = "on"  # the asset's position while the point is ON
    invert: bool = False


def read_point_list(path: Path) -> List[Point]:
    """Return the points of the first table in `path` that has an IOA column and an asset column.

    Rows above the header, rows without an asset, and types other than single and double points are skipped.

    Raises:
        UserError: The file is unreadable or too large, has no such table, or has an invalid cell.
    """
    with convert_table_errors(path):
        for rows in read_tables(path):
            for row_index, row in enumerate(rows):
                columns = _find_columns(row)
                if "ioa" in columns and "asset" in columns:
                    return _parse_rows(rows, row_index, columns)
        raise UserError("no row has both an IOA (信息体地址) and an Asset (设备) heading")


def _find_columns(row: Sequence[str]) -> Dict[str, int]:
    """Return the index of each column that `row` has a heading for, by key of `_HEADINGS`."""
    cells = [_normalise_text(_HEXADECIMAL_HEADING.sub("", cell.lower())) for cell in row]
    return {
        name: cells.index(heading)
        for name, headings in _HEADINGS.items()
        for heading in reversed(headings)
        if heading in cells
    }


def _parse_rows(rows: List[List[str]], header_index: int, columns: Dict[str, int]) -> List[Point]:
    header = rows[header_index]
    hexadecimal_columns = {
        name
        for name, index in columns.items()
        if _HEXADECIMAL_HEADING.search(unicodedata.normalize("NFKC", header[index]).lower())
    }
    points = []
    for row_number, row in enumerate(rows[header_index + 1 :], start=header_index + 2):
        cells = {name: row[index].strip() if index < len(row) else "" for name, index in columns.items()}
        if not cells["asset"] or row == header or cells["ioa"].startswith("# "):
            continue
        try:
            if any(cell.strip() for cell in row[len(header) :]):
                raise ValueError("more cells than the header has; quote any cell that contains the delimiter")
            if not _is_status_type(cells.get("type", "")):
                continue
            fields: Dict[str, Any] = {name: cells[name] for name in ("asset", "position") if cells.get(name)}
            fields["ioa"] = _parse_address(cells["ioa"], "ioa" in hexadecimal_columns)
            if cells.get("common_address"):
                is_hexadecimal = "common_address" in hexadecimal_columns
                fields["common_address"] = _parse_address(cells["common_address"], is_hexadecimal)
            invert_text = cells.get("invert", "")
            fields["invert"] = _BOOLEANS.get(invert_text.lower(), invert_text)
            points.append(Point(**fields))
        except ValidationError as error:
            details = error.errors()[0]
            problem = f"{details['loc'][0]} cannot be {details['input']!r}: {details['msg']}"
            raise UserError(f"row {row_number}: {problem}") from error
        except ValueError as error:
            raise UserError(f"row {row_number}: {error}") from error
    if not points:
        raise UserError(
            f"no single or double point with an asset follows the header in row {header_index + 1}"
        )
    return points


def _is_status_type(text: str) -> bool:
    """Return whether the type `text` is empty, or that of a single or double point."""
    name = re.sub(r"^(ti|type)?0*(?=\d)", "", _normalise_text(re.sub(r"[.,]0+$", "", text)))
    if not name or _STATUS_TYPE.fullmatch(name):
        return True
    if _OTHER_TYPE.fullmatch(name):
        return False
    raise ValueError(f"the type {text!r} is unknown; write SP, DP or a type identifier such as M_ME_NC_1")


def _parse_address(text: str, is_hexadecimal: bool) -> int:
    """Parse 16385, 16,385, 0x4001 or 4001H. With `is_hexadecimal`, the prefix or suffix is optional."""
    number = unicodedata.normalize("NFKC", text).lower().lstrip("'+")
    match = re.fullmatch(r"(0x)?([0-9a-f]{1,8})(h)?", number)
    if match and (is_hexadecimal or match[1] or match[3]):
        return int(match[2], 16)
    if not is_hexadecimal:
        # Dots between digit groups may also separate the octets of a structured address.
        match = re.fullmatch(r"(\d{1,9}|\d{1,3}(?:[, '’]\d{3})+)(?:[.,]00?)?", number)
        if match:
            return int(re.sub(r"\D", "", match[1]))
    raise ValueError(f"the address {text!r} is not one whole number; write it as 16385, 0x4001 or 4001H")


def _normalise_text(text: str) -> str:
    """Case-fold `text`, and remove parentheticals, spaces and punctuation."""
    return re.sub(r"\(.*?\)|[\W_]", "", unicodedata.normalize("NFKC", text).casefold())
