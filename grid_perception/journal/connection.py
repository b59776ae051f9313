"""SQLite connections to journals that may be read-only or damaged."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.journal.schema import (
    JOURNAL_FORMAT,
    create_database,
    has_additional_definitions,
    has_expected_schema,
)

_MAX_ROW_ID = 2**63 - 1
# A newer release may change only the records. A higher version with unchanged tables is a damaged header.
_MAX_PLAUSIBLE_FORMAT = JOURNAL_FORMAT + 8
_PAGE_COUNT_OFFSET = 28  # in SQLite's file header; the value 0 means that the file size applies
# SQLite's error messages can quote damaged bytes, which the sqlite3 module fails to decode.
SQLITE_ERRORS = (sqlite3.Error, UnicodeDecodeError)


class UnsupportedFormatError(UserError):
    """The journal has the format of a newer release."""


class OpenDatabase(NamedTuple):
    """A connection, and whether it can write. `damage` is why it is a read-only salvage connection, or ""."""

    connection: sqlite3.Connection
    is_writable: bool
    damage: str = ""


def is_damage(error: BaseException) -> bool:
    """Return whether `error` comes from damaged data, and not from a full, busy or read-only disk."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("no such ", "unsupported file format"))
    return isinstance(error, SQLITE_ERRORS) and not isinstance(error, sqlite3.ProgrammingError)


def is_read_failure(error: BaseException) -> bool:
    """Return whether `error` is an I/O error, which a long value in a truncated file also causes."""
    return str(error) == "disk I/O error"


def open_database(path: Path) -> OpenDatabase:
    """Connect to the journal at `path`, read-only if it is damaged or the user may not write to it.

    Raises:
        UnsupportedFormatError: If a newer release wrote it. The database and its WAL are not modified.
    """
    is_writable = all(os.access(entry, os.W_OK, effective_ids=True) for entry in (path, path.parent))
    if not path.stat().st_size:  # SQLite would delete the WAL of an empty file.
        return OpenDatabase(_connect_to_repaired_copy(path), False, N_("the file is empty"))
    if is_writable and Path(f"{path}-wal").exists():  # Closing a writable connection checkpoints the WAL.
        with suppress(sqlite3.Error), closing(_connect(path, _get_read_only_options(path))) as connection:
            _check_format(connection, path)
    connection = _connect(path, "mode=rw" if is_writable else _get_read_only_options(path))
    try:
        damage = _check_format(connection, path)
        if not damage and is_writable:
            # FULL syncs each commit to the disk. NORMAL would lose the last commits in a power failure.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 524288;"
            )
    except BaseException:
        connection.close()
        raise
    if not damage:
        return OpenDatabase(connection, is_writable)
    connection.close()
    connection = _connect(path, _get_read_only_options(path))
    connection.execute("PRAGMA writable_schema = ON")  # SQLite otherwise refuses a truncated file.
    if _check_format(connection, path):
        connection.close()
        connection = _connect_to_repaired_copy(path)
    return OpenDatabase(connection, False, damage)


def salvage_rows(
    connection: sqlite3.Connection, table: str, columns: str, after_row_id: int = 0
) -> Iterator[tuple[Any, ...]]:
    """Yield (rowid, *columns) for each readable row after `after_row_id`, in order, past damaged pages."""

    def fetch_row(selection: str, condition: str, *row_ids: int) -> tuple[Any, ...] | None:
        """Return the first matching row, () if there is none, or None if the search meets damage."""
        query = f"SELECT {selection} FROM {table} NOT INDEXED WHERE {condition} LIMIT 1"
        try:
            return connection.execute(query, row_ids).fetchone() or ()
        except SQLITE_ERRORS as error:
            if not (is_damage(error) or is_read_failure(error)):
                raise
            return None

    row_id, step = after_row_id, 0
    while row_id < _MAX_ROW_ID:
        probe_id = min(row_id + step, _MAX_ROW_ID)
        found = fetch_row("rowid", "rowid > ? ORDER BY rowid", probe_id)
        if found is None or (found and found[0] <= probe_id):
            if probe_id == _MAX_ROW_ID:
                return
            step = 2 * step + 1
            continue
        # The exponential search can overshoot the damage, so the skipped rows are collected backwards.
        row_ids, upper_id = list(found), probe_id
        while upper_id > row_id:
            previous = fetch_row("rowid", "rowid <= ? ORDER BY rowid DESC", upper_id)
            if not previous or not row_id < previous[0] <= upper_id:
                break
            row_ids.append(previous[0])
            upper_id = previous[0] - 1
        for found_id in reversed(row_ids):
            row = fetch_row(f"rowid, {columns}", "rowid = ?", found_id)
            if row:
                yield row
        if not found:
            return
        row_id, step = found[0], 0


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(uri, timeout=10, isolation_level=None, uri=True)
    # Invalid UTF-8 then fails the validation of its own row, and not the whole query.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    if "unix-none" in options:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL index in memory
    return connection


def _get_read_only_options(path: Path) -> str:
    """Return the URI options that read `path` and its WAL, and create no file beside them."""
    if not Path(f"{path}-wal").exists():
        return "immutable=1"
    return "mode=ro" if Path(f"{path}-shm").exists() else "mode=ro&vfs=unix-none"


def _check_format(connection: sqlite3.Connection, path: Path) -> str:
    """Return the damage to the header or schema, or "", and raise UnsupportedFormatError for a newer one."""
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > JOURNAL_FORMAT and (
            version <= _MAX_PLAUSIBLE_FORMAT or has_additional_definitions(connection)
        ):
            raise UnsupportedFormatError(
                f"{path} has format {version}; this release reads format {JOURNAL_FORMAT}. "
                "Install a newer release, or use another data_dir"
            )
        if not has_expected_schema(connection):
            return N_("its table definitions are invalid")
        if version != JOURNAL_FORMAT:
            return N_("its format version, {version}, is invalid").format(version=version)
        return ""
    except SQLITE_ERRORS as error:
        if not is_damage(error):
            raise
        return str(error)


def _connect_to_repaired_copy(path: Path) -> sqlite3.Connection:
    """Connect to a temporary copy of `path` whose first page, the header and schema, is a new journal's.

    That page fits every journal, since the tables are always created in the same order.
    """
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, path.name)
        template = create_database(copy_path)
        (page_size,) = template.execute("PRAGMA page_size").fetchone()
        template.close()
        first_page = bytearray(copy_path.read_bytes()[:page_size])
        first_page[_PAGE_COUNT_OFFSET : _PAGE_COUNT_OFFSET + 4] = bytes(4)
        shutil.copyfile(path, copy_path)
        with copy_path.open("r+b") as file:
            file.write(first_page)
        if Path(f"{path}-wal").exists():
            shutil.copyfile(f"{path}-wal", f"{copy_path}-wal")
        connection = _connect(copy_path, _get_read_only_options(copy_path))
        connection.execute("PRAGMA writable_schema = ON")
        _check_format(connection, path)  # Opens the WAL, so that both files outlive their directory.
        return connection
