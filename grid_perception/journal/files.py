"""The journal's directory: its default location, its lock, and the atomic replacement of its database."""

from __future__ import annotations

import fcntl
import os
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Iterator

from grid_perception.core.errors import UserError
from grid_perception.journal.schema import create_database

JOURNAL_NAME = "journal.sqlite3"
_BACKUP_PREFIX = "journal-damaged-"


def get_default_data_dir() -> Path:
    """Return the journal's default directory in the root namespace, `$XDG_DATA_HOME/grid_perception`."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "grid_perception"


def find_default_data_dir() -> Path:
    """Return the default directory of the only namespace that has a journal, or a running alarm node.

    Raises:
        UserError: If several namespaces qualify.
    """
    root_directory = get_default_data_dir()
    directories = sorted(path.parent for path in root_directory.rglob(JOURNAL_NAME))
    if len(directories) > 1:
        directories = [directory for directory in directories if _is_locked(directory)] or directories
    if len(directories) > 1:
        options = "".join(f"\n  --data-dir {directory}" for directory in directories)
        raise UserError(f"several namespaces have a journal; choose one:{options}")
    return directories[0] if directories else root_directory


def lock_directory(directory: Path) -> int | None:
    """Return a descriptor that holds the writer's lock until it is closed, or None if the lock is taken."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _is_locked(directory: Path) -> bool:
    descriptor = lock_directory(directory)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def get_staged_path(path: Path) -> Path:
    """Return where a complete replacement of the journal `path` waits to be installed."""
    return path.with_suffix(".staged")


@contextmanager
def stage_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a new, empty journal, and sync it to `get_staged_path(path)` if the `with` block succeeds."""
    partial_path = path.with_suffix(".partial")
    try:
        with closing(create_database(partial_path)) as connection:
            yield connection
        _sync_path(partial_path)
        partial_path.replace(get_staged_path(path))
    finally:
        partial_path.unlink(missing_ok=True)


def install_staged_database(path: Path, backup_path: Path) -> None:
    """Move the staged journal to `path`, and any database and WAL that are there to `backup_path`."""
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").replace(f"{backup_path}{suffix}")
    Path(f"{path}-shm").unlink(missing_ok=True)
    get_staged_path(path).replace(path)
    _sync_path(path.parent)


def list_backup_paths(path: Path) -> list[Path]:
    """Return the damaged files that recoveries of the journal `path` have kept, oldest first."""
    return sorted(path.parent.glob(f"{_BACKUP_PREFIX}{'[0-9]' * 4}.sqlite3"))


def create_backup_path(path: Path) -> Path:
    """Return the path for the next damaged file of the journal `path`."""
    numbers = [int(backup.stem[len(_BACKUP_PREFIX) :]) for backup in list_backup_paths(path)]
    return path.with_name(f"{_BACKUP_PREFIX}{max(numbers, default=0) + 1:04}.sqlite3")


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
