"""A checkpoint of per-file results in the cache directory, from which an interrupted command resumes."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from pathlib import Path
from typing import IO, Any, Iterable, Iterator

from grid_perception.core.cache import get_cache_directory
from grid_perception.sources.video_telemetry import find_subtitle_path

_logger = logging.getLogger(__name__)


def compute_fingerprint(path: Path) -> str:
    """Return a key from the path, size and timestamps of a file and its .SRT, or of a bag's files."""
    try:
        file_paths: Iterable[Path | None]
        file_paths = sorted(path.iterdir()) if path.is_dir() else [path, find_subtitle_path(path)]
        stats = [file_path.stat() for file_path in file_paths if file_path]
    except OSError:
        stats = []  # The error is reported when the file is read.
    return repr([str(path), *((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)])


class ResumeCheckpoint:
    """A context manager that stores the records of each input file, without holding them in memory.

    Each record is one JSON line, [fingerprint, index, record], and a null record marks a file as complete.
    A file with a line that a power failure damaged is processed again. The checkpoint is deleted if the
    context exits without an exception. If it cannot be written, a warning is logged and saving is disabled.
    """

    def __init__(self, run_key: str) -> None:
        """Open or create the checkpoint of `run_key`, which must cover all settings that affect results."""
        run_hash = hashlib.sha256(run_key.encode()).hexdigest()[:24]
        self._path = get_cache_directory("progress") / f"{run_hash}.jsonl"
        self._offset_by_fingerprint: dict[str, int] = {}
        self._file: IO[bytes] | None = None
        self._is_writable = True
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = self._path.open("a+b")
        except OSError as error:
            self._disable_saving(error)
            return
        self._index_completed_files(self._file)

    def __enter__(self) -> ResumeCheckpoint:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if self._file:
            self._file.close()
            if exception_type is None:
                self._path.unlink(missing_ok=True)

    def __contains__(self, fingerprint: str) -> bool:
        return fingerprint in self._offset_by_fingerprint

    def load_records(self, fingerprint: str) -> Iterator[dict[str, Any]]:
        """Yield the records that an earlier run saved under `fingerprint`."""
        assert self._file
        self._file.seek(self._offset_by_fingerprint[fingerprint])
        while (record := json.loads(self._file.readline())[2]) is not None:
            yield record

    def save_record(self, fingerprint: str, index: int, record: dict[str, Any] | None) -> None:
        """Append record number `index` of an input file, from 0. A `record` of None completes the file."""
        if self._file and self._is_writable:
            try:
                # The newline comes first, so that this entry is never appended to a truncated line.
                os.write(self._file.fileno(), f"\n{json.dumps([fingerprint, index, record])}".encode())
            except OSError as error:
                self._disable_saving(error)

    def _index_completed_files(self, file: IO[bytes]) -> None:
        offset = start_offset = file.seek(0)
        expected_key = None  # the fingerprint and index that continue the current file
        for line in file:
            try:
                fingerprint, index, record = json.loads(line)
            except ValueError:
                expected_key = None
            else:
                if index == 0:
                    start_offset, expected_key = offset, (fingerprint, 0)
                expected_key = (fingerprint, index + 1) if expected_key == (fingerprint, index) else None
                if expected_key and record is None:
                    self._offset_by_fingerprint[fingerprint] = start_offset
            offset += len(line)

    def _disable_saving(self, error: OSError) -> None:
        self._is_writable = False
        _logger.warning(
            "This run cannot be resumed if it is interrupted: %s: %s", self._path.parent, error.strerror
        )
