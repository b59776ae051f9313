"""Recognises and parses the fields of a structure list, under the headings that utilities use."""

from __future__ import annotations

import functools
import re
import unicodedata
from typing import Mapping, Sequence

from pydantic import ValidationError

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters
from grid_perception.site.structures import Structure

# Normalised headings, in order of preference.
STRUCTURE_HEADINGS = (
    *("杆塔号", "杆塔编号", "运行杆塔号", "运行杆号", "杆号", "塔号", "塔位号", "杆塔名称", "杆塔"),
    *(
        noun + suffix
        for suffix in ("no", "number", "num", "name", "", "id")
        for noun in ("tower", "pole", "structure", "pylon")
    ),
)
LINE_HEADINGS = (
    *("线路名称", "线路名", "所属线路", "线路", "馈线名称", "馈线"),
    *("linename", "line", "circuitname", "circuit", "feedername", "feeder", "lineid", "lineno"),
)
_HEADINGS_BY_FIELD = {
    "line": LINE_HEADINGS,
    "name": (*STRUCTURE_HEADINGS, "运行编号", "name", "名称", "设备名称", "ref", "编号", "id"),
    "latitude": ("latitude", "lat", "纬度", "杆塔纬度", "北纬", "南纬"),
    "longitude": ("longitude", "lon", "lng", "long", "经度", "杆塔经度", "东经", "西经"),
    "altitude_m": ("ellipsoidalheight", "ellipsoidheight", "椭球高", "大地高", "altitude", "alt"),
    "elevation_m": (
        *("groundelevation", "baseelevation", "elevation", "elev", "ele"),
        *("塔基高程", "地面高程", "高程", "海拔", "海拔高度"),
    ),
}
# These are tens to hundreds of metres from WGS 84, which is enough to name the wrong tower.
OFFSET_DATUM = re.compile(r"gcj|bd-?09|火星|高德|百度|北京54|西安80|nad ?27|ed ?50", re.IGNORECASE)
_HEADING_QUALIFIERS = re.compile(
    rf"\(.*?\)|\[.*?\]|wgs.?84|cgcs.?2000|(?:{OFFSET_DATUM.pattern})(?:-?02)?|^gps|[_ /](m|ft|deg|dd)$|[\W_]"
)
_NEGATIVE_HEADING = re.compile(r"西经|南纬|\(°? ?(w|s|west|south)\)")
_HEMISPHERES = {"latitude": ("n北", "s南"), "longitude": ("e东", "w西")}
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"{_NUMBER}(?:\s*[°o度d: ]\s*(?:{_NUMBER}(?:\s*['′’‘分m: ]\s*(?:{_NUMBER}\s*[\"”“秒'′’]*)?)?)?)?"
)
_SPREADSHEET_DATE = re.compile(
    r"\d{4}-\d\d-\d\d 00:00:00|\d+月\d+日|\d+-(Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
)
_EMPTY_VALUES = ("", "-", "--", "—", "/", "n/a", "na", "nan", "null", "none", "无")
_METRES_PER_FOOT = 0.3048


@functools.lru_cache(maxsize=1024)
def normalize_heading(heading: str) -> str:
    """Return `heading` in lower case, without its unit, datum, spaces and punctuation."""
    return _HEADING_QUALIFIERS.sub("", _fold_text(heading[:200]))


def find_column(headings: Sequence[str], candidates: Sequence[str]) -> int | None:
    """Return the index of the heading that is the first of `candidates` to occur, or None."""
    normalized = [normalize_heading(heading) for heading in headings]
    return next((normalized.index(candidate) for candidate in candidates if candidate in normalized), None)


def find_field_columns(headings: Sequence[str]) -> dict[str, int]:
    """Return the index of each `Structure` field in `headings`, ignoring columns in an offset datum."""
    usable = ["" if OFFSET_DATUM.search(heading) else heading for heading in headings]
    columns = {field: find_column(usable, candidates) for field, candidates in _HEADINGS_BY_FIELD.items()}
    return {field: column for field, column in columns.items() if column is not None}


def parse_structure(values: Mapping[str, str], headings: Mapping[str, str], location: str) -> Structure:
    """Build a structure from the text of its fields.

    Args:
        values: By `Structure` field name. Only `name`, `latitude` and `longitude` are required.
        headings: The heading of each field that has one, which may state a unit or a hemisphere.
        location: Prefixes error messages.

    Raises:
        UserError: If a field is missing, ambiguous or out of range.
    """
    name = _clean_name(values.get("name", ""))
    try:
        if not name:
            raise ValueError("the structure has no name")
        if _SPREADSHEET_DATE.fullmatch(name):
            raise ValueError("a spreadsheet has converted this name to a date; format the column as text")
        latitude, longitude = (
            _parse_coordinate(values.get(field, ""), field, headings.get(field, "")) for field in _HEMISPHERES
        )
        if max(abs(latitude), abs(longitude)) > 360:
            raise ValueError("the coordinates are not in degrees; export them as WGS 84 or CGCS2000 degrees")
        if abs(latitude) > 90 >= abs(longitude):
            raise ValueError(f"the latitude is {latitude:g}, so latitude and longitude appear to be swapped")
        return Structure(
            line=_clean_name(values.get("line", "")),
            name=name,
            latitude=latitude,
            longitude=longitude,
            altitude_m=_parse_length_m(values.get("altitude_m", ""), headings.get("altitude_m", "")),
            elevation_m=_parse_length_m(values.get("elevation_m", ""), headings.get("elevation_m", "")),
        )
    except ValidationError as error:
        details = error.errors()[0]
        reason = str(details.get("ctx", {}).get("error") or f"{details['loc'][0]}: {details['msg']}")
    except ValueError as error:
        reason = str(error)
    raise UserError(f"{location}{', ' if name else ''}{name[:50]}: {reason}")


def _parse_coordinate(text: str, field: str, heading: str) -> float:
    """Return signed degrees from decimal degrees, or degrees, minutes and seconds, with any hemisphere."""
    folded = _fold_number(text)
    if folded in _EMPTY_VALUES:
        raise ValueError(f"the {field} is missing")
    parts = re.fullmatch(r"([nsew北南东西]?)[纬经]?\s*([+-]?)(.*?)\s*([nsew北南东西]?)", folded, re.DOTALL)
    assert parts is not None
    prefix, sign, magnitude, suffix = parts.groups()
    hemisphere, (positive, negative) = prefix + suffix, _HEMISPHERES[field]
    angle = _ANGLE.fullmatch(magnitude)
    # In "30d15m20s" the last letter may be the seconds or the hemisphere.
    if not angle or len(hemisphere) > 1 or (suffix == "s" and "m" in magnitude):
        raise ValueError(f"the {field} {text!r} is not an angle such as 30.25 or 30°15'00\"N")
    if hemisphere and hemisphere not in positive + negative:
        raise ValueError(f"the {field} is {text!r}, so latitude and longitude appear to be swapped")
    numbers = [float(number.replace(",", ".")) for number in angle.groups() if number]
    if any(number > 60 for number in numbers[1:]) or any(number % 1 for number in numbers[:-1]):
        raise ValueError(f"the {field} {text!r} has invalid minutes or seconds")
    if len(numbers) == 1 and re.search(r"度.?分|dms|mmss", _fold_text(heading)):
        raise ValueError(f"the {field} {text!r} may be packed as DD.MMSS; write it as 30°15'00\"")
    is_negative = hemisphere in negative if hemisphere else _NEGATIVE_HEADING.search(_fold_text(heading))
    degrees = sum(number / 60**power for power, number in enumerate(numbers))
    return -degrees if is_negative or sign == "-" else degrees


def _parse_length_m(text: str, heading: str) -> float | None:
    folded = _fold_number(text)
    if folded in _EMPTY_VALUES:
        return None
    parts = re.fullmatch(r"([+-]?\d{1,3}(?:[,. '’]\d{3})?|[+-]?\d+)(?:[.,](\d+))?\s*(m|米|ft)?", folded)
    if not parts:
        raise ValueError(f"the height {text!r} is not a number")
    whole, fraction, unit = parts.groups()
    if fraction is None and "," in whole:
        raise ValueError(f"the height {text!r} may have a thousands or a decimal separator; use a point")
    number = float(
        whole if fraction is None and "." in whole else re.sub(r"[^\d-]", "", whole) + f".{fraction or 0}"
    )
    is_feet = unit == "ft" or (not unit and re.search(r"(\b|_)(ft|feet)\b", _fold_text(heading)))
    return (number * _METRES_PER_FOOT if is_feet else number) or None  # Exporters write 0 for none.


def _clean_name(text: str) -> str:
    """Return `text` on one line, in NFC, without control characters or a spreadsheet's text prefix."""
    return escape_control_characters(
        " ".join(unicodedata.normalize("NFC", text).strip("\0").lstrip("'").split())
    )


def _fold_number(text: str) -> str:
    """Return `text` in lower case, with an ASCII minus sign and without an exponent."""
    folded = _fold_text(text[:100]).replace("−", "-").lstrip("'")
    return f"{float(folded):.10f}" if re.fullmatch(r"[+-]?\d+(\.\d+)?e[+-]?\d+", folded) else folded


def _fold_text(text: str) -> str:
    # NFKC would decompose the ring above, which is typed for the degree sign, into a combining character.
    return unicodedata.normalize("NFKC", text.replace("˚", "°")).casefold().strip()
