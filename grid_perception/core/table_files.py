"""Reads the text and tables that users export: CSV in any common dialect, and xlsx workbooks."""

from __future__ import annotations

import contextlib
import csv
import io
import zipfile
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

import charset_normalizer

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters

MAX_TABLE_BYTES = 20 << 20  # for a ZIP archive, the uncompressed size
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TOTAL_ROW_NAMES = ("total", "subtotal", "grand total", "sum", "合计", "总计", "小计")


class Table(NamedTuple):
    """The cells of a worksheet or a CSV file."""

    sheet_name: str  # "" for CSV
    rows: list[list[str]]


@contextlib.contextmanager
def convert_table_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading and parsing `path` to a UserError that names the file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from error
    except (UserError, csv.Error, zipfile.BadZipFile, KeyError, SyntaxError, RecursionError) as error:
        raise UserError(escape_control_characters(f"{path}: {error}")) from error


def read_limited_bytes(path: Path, is_archive: bool = False) -> bytes:
    """Return the content of `path`, and raise UserError if it exceeds or unpacks to `MAX_TABLE_BYTES`."""
    size_bytes = path.stat().st_size
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            size_bytes = max(size_bytes, sum(member.file_size for member in archive.infolist()))
    if size_bytes > MAX_TABLE_BYTES:
        raise UserError(f"larger than the limit of {MAX_TABLE_BYTES >> 20} MB")
    return path.read_bytes()


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16, GBK or Windows-1252."""
    encodings = ["utf_8", "utf_16", "gb18030", "cp1252"]
    matches = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1.0)
    # Valid UTF-8 is never another encoding, but a table of symbols may rank it lower.
    return str(next((each for each in matches if "utf_8" in each.could_be_from_charset), matches.best()))


def read_tables(path: Path) -> Iterator[list[list[str]]]:
    """Yield the rows of each result of `read_named_tables`."""
    return (table.rows for table in read_named_tables(path))


def read_named_tables(path: Path) -> Iterator[Table]:
    """Yield each sheet of a workbook, or a text file as parsed with each common delimiter."""
    if path.suffix.lower() == ".xls":
        raise UserError("the .xls format is not supported; save it as .xlsx or .csv")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from openpyxl import load_workbook

        content = read_limited_bytes(path, is_archive=True)
        for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True):
            sheet.reset_dimensions()  # Some programs other than Excel write incorrect dimensions.
            rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
            yield Table(sheet.title, rows)
        return
    text = decode_text(read_limited_bytes(path))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        yield Table("", list(reader))


def get_cell(row: Sequence[str], column: int | None) -> str:
    """Return the stripped text of a cell, or "" if `column` is None or beyond the end of `row`."""
    return row[column].strip() if column is not None and column < len(row) else ""


def check_row_length(row: Sequence[str], header: Sequence[str], row_number: int) -> None:
    """Raise UserError if `row` has a value beyond the last column of `header`."""
    if any(cell.strip() for cell in row[len(header) :]):
        raise UserError(
            f"row {row_number} has more cells than the header; quote any cell that contains the delimiter"
        )
