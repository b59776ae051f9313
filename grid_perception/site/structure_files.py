"""Reads a list of towers and poles from a CSV, xlsx, GeoJSON, KML or KMZ file."""

from __future__ import annotations

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence
from xml.etree import ElementTree

from grid_perception.core import table_files
from grid_perception.core.errors import UserError
from grid_perception.site.structure_fields import (
    OFFSET_DATUM,
    find_field_columns,
    normalize_heading,
    parse_structure,
)
from grid_perception.site.structures import MAX_STRUCTURE_COUNT, Structure

_GEOJSON_SUFFIXES, _KML_SUFFIXES = (".geojson", ".json"), (".kml", ".kmz")
STRUCTURE_FILE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xls"),
    *table_files.WORKBOOK_SUFFIXES,
    *_GEOJSON_SUFFIXES,
    *_KML_SUFFIXES,
)
_MAX_TITLE_ROWS = 100
_TOO_MANY_STRUCTURES = f"more than the limit of {MAX_STRUCTURE_COUNT} structures"
# WGS 84, and CGCS2000, ETRS89 and NAD83, which agree with it within about a metre.
_SUPPORTED_CRS = re.compile(r"(CRS84h?|\b(4326|4979|4490|4258|4269))$")
# The name of such a KML folder or document does not identify a line.
_GENERIC_FOLDER_NAME = re.compile(
    r"(tower|pole|structure|pylon|point|waypoint|placemark|(my|temporary) place|untitled.*)s?"
    r"|杆塔|铁塔|塔位|电杆|点|标签|我的地点|临时位置|.*\.km[lz]|",
    re.IGNORECASE,
)
_MIN_PACKED_SECONDS_COUNT = 25  # decimal degrees give this many values, all below 60, once in 10^6 lists


def read_structures(path: Path) -> list[Structure]:
    """Return the structures in `path`, whose suffix gives its format. Identical entries count once.

    Raises:
        UserError: If the file is unreadable, too large or empty, or an entry is invalid or ambiguous.
    """
    suffix = path.suffix.lower()
    with table_files.convert_table_errors(path):
        if suffix not in STRUCTURE_FILE_SUFFIXES:
            raise UserError("a structure list must be a .csv, .xlsx, .geojson, .kml or .kmz file")
        read_entries = _read_geojson if suffix in _GEOJSON_SUFFIXES else _read_table_file
        structures_by_label: dict[str, Structure] = {}
        for structure in _read_kml(path) if suffix in _KML_SUFFIXES else read_entries(path):
            if structures_by_label.setdefault(structure.label, structure) != structure:
                hint = "" if structure.line else "; if it is on two lines, give each entry its line"
                raise UserError(f"structure {structure.label} is listed twice, with different values{hint}")
            if len(structures_by_label) > MAX_STRUCTURE_COUNT:
                raise UserError(_TOO_MANY_STRUCTURES)
        structures = list(structures_by_label.values())
        if not structures:
            raise UserError("it lists no structure: each needs a name and a point")
        _check_precision(structures)
        return structures


def _check_precision(structures: Sequence[Structure]) -> None:
    """Reject coordinates that a spreadsheet has rounded, or that are packed as DD.MMSS."""
    first_by_position: dict[tuple[str, float, float], Structure] = {}
    digits: set[tuple[int, int]] = set()
    for structure in structures:
        position = structure.latitude, structure.longitude
        first = first_by_position.setdefault((structure.line, *position), structure)
        if first is not structure and all(round(degrees, 3) == degrees for degrees in position):
            raise UserError(
                f"{first.label} and {structure.label} are both at {position}: "
                "the coordinates are rounded, so export them with 6 decimals"
            )
        digits.update(divmod(int(abs(degrees) * 1e4 + 1e-6) % 10_000, 100) for degrees in position)
    has_many_values = len({seconds for _, seconds in digits}) >= _MIN_PACKED_SECONDS_COUNT
    if has_many_values and max(map(max, digits)) < 60 and len({minutes for minutes, _ in digits}) > 2:
        raise UserError("the coordinates appear to be packed as DD.MMSS; convert them to decimal degrees")


def _read_table_file(path: Path) -> Iterator[Structure]:
    """Yield the structures of every sheet. Among several sheets, each sheet's name is its default line."""
    found: list[tuple[table_files.Table, int]] = []
    for table in table_files.read_named_tables(path):
        header_index = _find_header_index(table.rows)
        if header_index is not None:
            found.append((table, header_index))
            if not table.sheet_name:
                break
    if not found:
        raise UserError("no row has the headings Tower (杆塔号), Latitude (纬度) and Longitude (经度)")
    if sum(any(row) for table, index in found for row in table.rows[index + 1 :]) > MAX_STRUCTURE_COUNT:
        raise UserError(_TOO_MANY_STRUCTURES)
    for table, header_index in found:
        yield from _parse_rows(table.rows, header_index, table.sheet_name if len(found) > 1 else "")


def _find_header_index(rows: list[list[str]]) -> int | None:
    """Return the index of the row that has the required headings, or None."""
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        columns = find_field_columns(row)
        if {"name", "latitude", "longitude"} <= columns.keys():
            headings = [normalize_heading(cell) for cell in row if not OFFSET_DATUM.search(cell)]
            for field in ("latitude", "longitude"):
                if headings.count(normalize_heading(row[columns[field]])) > 1:
                    raise UserError(f"row {index + 1} has several {field} columns; keep one")
            return index
        datum = OFFSET_DATUM.search(" ".join(row))
        if datum:
            raise UserError(f"row {index + 1} names the datum {datum[0]}; export in WGS 84 or CGCS2000")
    return None


def _parse_rows(rows: list[list[str]], header_index: int, sheet_name: str) -> Iterator[Structure]:
    header, line = rows[header_index], sheet_name
    columns = find_field_columns(header)
    headings = {field: header[column] for field, column in columns.items()}
    for row_number, row in enumerate(rows[header_index + 1 :], start=header_index + 2):
        values = {field: table_files.get_cell(row, column) for field, column in columns.items()}
        first_cell = next((cell.strip().casefold() for cell in row if cell.strip()), "")
        if row == header or first_cell in table_files.TOTAL_ROW_NAMES:
            continue
        has_position = re.search(r"\d", values["latitude"] + values["longitude"])  # A row of units has none.
        line = values.get("line") or line  # A merged cell has its value in the first row only.
        if has_position or values["name"]:
            table_files.check_row_length(row, header, row_number)
            yield parse_structure(
                {**values, "line": line}, headings, f"{sheet_name} row {row_number}".strip()
            )


def _parse_point(
    coordinates: Sequence[Any], properties: Mapping[str, str], defaults: Mapping[str, str], location: str
) -> Structure:
    """Build a structure at (longitude, latitude), whose `properties` override the field values `defaults`."""
    keys = [key for key, value in properties.items() if value.strip()]
    headings = {field: keys[column] for field, column in find_field_columns(keys).items()}
    values = {field: properties[key] for field, key in headings.items()}
    if values.keys() & {"altitude_m", "elevation_m"}:
        defaults = {field: defaults[field] for field in ("line", "name") if field in defaults}
    for field, coordinate in zip(("longitude", "latitude"), [*coordinates, "", ""]):
        values[field], headings[field] = str(coordinate), ""
    return parse_structure({**defaults, **values}, headings, location)


def _read_geojson(path: Path) -> Iterator[Structure]:
    """Yield the Point features. Others, such as the line's route, are skipped."""
    try:
        document = json.loads(table_files.read_limited_bytes(path))
    except ValueError as error:
        raise UserError(f"not JSON in UTF-8: {error}") from error
    location = "the root object"
    try:
        crs = (document.get("crs") or {}).get("properties", {}).get("name", "CRS84")
        if not _SUPPORTED_CRS.search(crs):
            raise UserError(f"its coordinate system is {crs}; export it in WGS 84 (EPSG:4326)")
        features = [document] if document["type"] == "Feature" else document["features"]
        for number, feature in enumerate(features, start=1):
            location = f"feature {number}"
            geometry = feature["geometry"] or {"type": "Point", "coordinates": []}
            if geometry["type"] not in ("Point", "MultiPoint"):
                continue
            (point,) = [geometry["coordinates"]] if geometry["type"] == "Point" else geometry["coordinates"]
            properties = (feature.get("properties") or {}).items()
            texts = {key: str(value) for key, value in properties if value is not None}
            # RFC 7946 measures the third coordinate from the ellipsoid. Exporters write 0 for none.
            altitude = str(point[2] or "") if len(point) > 2 else ""
            defaults = {"name": str(feature.get("id", "")), "altitude_m": altitude}
            yield _parse_point(point, texts, defaults, location)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{location} is not valid in a GeoJSON collection of single points") from error


def _read_kml(path: Path) -> Iterator[Structure]:
    is_archive = path.suffix.lower() == ".kmz"
    content = table_files.read_limited_bytes(path, is_archive)
    documents = [content]
    if is_archive:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            documents = [archive.read(name) for name in names if name.lower().endswith(".kml")]
    for document in documents:
        text = table_files.decode_text(document)  # expat does not decode GBK
        if "<!ENTITY" in text:
            raise UserError("XML entity declarations are not supported")
        yield from _parse_placemarks(ElementTree.fromstring(text.lstrip()), "")


def _parse_placemarks(parent: ElementTree.Element, line: str) -> Iterator[Structure]:
    """Yield the point placemarks under `parent`. The innermost folder with a specific name is their line."""
    for element in parent:
        name = element.findtext("{*}name", "").strip()
        if not element.tag.endswith("Placemark"):
            yield from _parse_placemarks(element, line if _GENERIC_FOLDER_NAME.fullmatch(name) else name)
            continue
        point = element.find(".//{*}Point")
        if point is None:
            continue
        properties = {data.get("name", ""): data.text or "" for data in element.iterfind(".//{*}SimpleData")}
        for data in element.iterfind(".//{*}Data"):
            properties[data.get("name", "")] = data.findtext("{*}value", "")
        if name:
            properties = {"name": name, **{key: text for key, text in properties.items() if text.strip()}}
        coordinates = [text.strip() for text in point.findtext("{*}coordinates", "").split(",")]
        # Only an absolute altitude is from sea level; the other modes are relative to the terrain.
        is_absolute = point.findtext("{*}altitudeMode", "").strip() == "absolute"
        defaults = {"line": line, "elevation_m": "".join(coordinates[2:3]) if is_absolute else ""}
        yield _parse_point(coordinates, properties, defaults, "placemark")
