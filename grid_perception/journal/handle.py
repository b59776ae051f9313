"""An open journal file: its connection, the writer's lock, and reads that survive damage."""

from __future__ import annotations

import os
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generator, Iterator

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import N_
from grid_perception.journal import files
from grid_perception.journal.connection import (
    SQLITE_ERRORS,
    is_damage,
    is_read_failure,
    open_database,
    salvage_rows,
)
from grid_perception.journal.files import JOURNAL_NAME


class JournalHandle:
    """Manages a journal's file, whatever its records. `Journal` adds the access to those.

    Attributes:
        damage: The first damage that was found, or "".
        is_writable: False if the user may not write to the journal, or its header is damaged.
    """

    def __init__(self, data_dir: Path | str, create: bool = False) -> None:
        """Open the journal.

        Args:
            data_dir: The journal's directory, or the database file itself.
            create: Whether to create a missing journal, with access for its owner only, and lock it.

        Raises:
            UserError: If the journal is missing and `create` is false, or its format is unsupported.
        """
        self.path = Path(data_dir).expanduser()
        if self.path.name != JOURNAL_NAME:
            self.path /= JOURNAL_NAME
        self._lock_descriptor: int | None = None
        try:
            if create and not self.path.exists():
                self._create_database()
            if not self.path.is_file():
                raise UserError(
                    f"{self.path.parent} holds no journal; name the robot's or the replay's --data-dir"
                )
            self._connect()
        except BaseException:
            self._release_lock()
            raise

    def _create_database(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.acquire_lock():
            raise create_lock_error(self.path.parent)
        if self.path.exists():
            return
        if not files.get_staged_path(self.path).exists():  # It exists after an interrupted recovery.
            with files.stage_database(self.path):
                pass
        files.install_staged_database(self.path, files.create_backup_path(self.path))

    def _connect(self) -> None:
        self._connection, self.is_writable, self.damage = open_database(self.path)
        self._query_tolerantly("SELECT count(*) FROM sqlite_master")  # creates the WAL of a new file
        self._file_status = self.path.stat()
        self._wal_inode = _get_inode(f"{self.path}-wal")

    def acquire_lock(self) -> bool:
        """Acquire the writer's lock without blocking, and return False if another connection holds it.

        The lock is released by `close`, or when the process exits.
        """
        descriptor = self._lock_descriptor
        if descriptor is not None and os.fstat(descriptor).st_ino != _get_inode(self.path.parent):
            self._release_lock()  # of a directory that was deleted
        if self._lock_descriptor is None:
            self._lock_descriptor = files.lock_directory(self.path.parent)
        return self._lock_descriptor is not None

    def _release_lock(self) -> None:
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def close(self) -> None:
        """Close the connection and release the lock."""
        self._connection.close()
        self._release_lock()

    @contextmanager
    def begin_transaction(self, mode: str = "DEFERRED") -> Iterator[None]:
        """Run the `with` block in one transaction: "DEFERRED" to read a snapshot, "IMMEDIATE" to write."""
        self._connection.execute(f"BEGIN {mode}")
        try:
            yield
            if mode != "DEFERRED":  # SQLite refuses to commit a read transaction that has met damage.
                self._connection.commit()
        finally:
            self._connection.rollback()

    @property
    def inode(self) -> int:
        """Return the inode of the open file. A recovery changes it."""
        return self._file_status.st_ino

    def is_replaced(self) -> bool:
        """Return whether `path` no longer names the file that this connection has open."""
        return _get_inode(self.path) != self._file_status.st_ino

    def check_files(self) -> None:
        """Set `damage` if the database or its WAL was deleted, replaced or truncated since the last call."""
        if self.is_replaced():
            self.record_damage(N_("the file was deleted or replaced"))
            return
        previous_status, self._file_status = self._file_status, self.path.stat()
        if self._file_status.st_size < previous_status.st_size:
            self.record_damage(N_("the file was truncated"))
        elif self._wal_inode != _get_inode(f"{self.path}-wal"):
            self.record_damage(N_("its write-ahead log was deleted"))

    def record_damage(self, cause: str) -> None:
        """Set `damage`, unless earlier damage was found."""
        self.damage = self.damage or escape_control_characters(cause)

    def install_staged_database(self, backup_path: Path) -> None:
        """Move the database to `backup_path`, and connect to the staged one. The lock stays held."""
        files.install_staged_database(self.path, backup_path)
        # SQLite neither checkpoints nor deletes the WAL of a database that was moved.
        previous_connection = self._connection
        self._connect()
        previous_connection.close()

    def query_value(self, query: str, *parameters: Any) -> Any:
        """Return the first column of the query's first row, or None if it has no rows."""
        row = self._connection.execute(query, parameters).fetchone()
        return row[0] if row else None

    def execute_statement(self, statement: str) -> int:
        """Execute an SQL statement, and return the number of rows that it changed."""
        return self._connection.execute(statement).rowcount

    def _read_rows(self, table: str, columns: str, row_id: int = 0) -> Generator[tuple[Any, ...], None, None]:
        """Yield (rowid, *columns) for each readable row after `row_id`, oldest first."""
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid"
        with self._record_sqlite_damage():
            for row in self._connection.execute(query, [row_id]):
                row_id = row[0]
                yield row
            return
        yield from salvage_rows(self._connection, table, columns, row_id)

    def _query_tolerantly(self, query: str, *parameters: Any) -> list[tuple[Any, ...]] | None:
        """Return the query's rows, or None if it meets damage."""
        with self._record_sqlite_damage():
            return self._connection.execute(query, parameters).fetchall()
        return None

    @contextmanager
    def _record_sqlite_damage(self) -> Iterator[None]:
        """Suppress and record an error of the `with` block that indicates damage."""
        try:
            yield
        except SQLITE_ERRORS as error:
            if not (is_damage(error) or (self.damage and is_read_failure(error))):
                raise
            self.record_damage(str(error))


def create_lock_error(data_dir: Path | str) -> UserError:
    """Return the error for a `data_dir` whose lock another process holds."""
    return UserError(f"another alarm node is using {data_dir}; give each its own data_dir")


def _get_inode(path: Path | str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
