"""Guards a survey's output directory, so that its journal is always complete and no review is lost."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from grid_perception.batch.survey.recorder import SURVEY_METADATA
from grid_perception.core.errors import UserError
from grid_perception.journal.database import open_journal
from grid_perception.journal.files import JOURNAL_NAME, lock_directory

_STAGING_DIRECTORY_NAME = ".unfinished-survey"


@contextmanager
def stage_journal(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory for a journal, which moves to `output_directory` if the block succeeds.

    The block must close the journal. `output_directory` is locked meanwhile.

    Raises:
        UserError: If the directory is in use or not writable, or holds a journal that must not be replaced.
    """
    staging_directory = output_directory / _STAGING_DIRECTORY_NAME
    try:
        output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = lock_directory(output_directory)
    except OSError as error:
        raise UserError(f"cannot create the directory {output_directory}: {error.strerror}") from error
    if descriptor is None:
        raise UserError(f"another process is writing to {output_directory}; pass a different --output")
    try:
        _check_replaceable(output_directory)
        shutil.rmtree(staging_directory, ignore_errors=True)
        yield staging_directory
        _check_replaceable(output_directory)  # A console may have stored a review meanwhile.
        for suffix in ("-wal", "-shm"):
            (output_directory / f"{JOURNAL_NAME}{suffix}").unlink(missing_ok=True)
        (staging_directory / JOURNAL_NAME).replace(output_directory / JOURNAL_NAME)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        os.close(descriptor)


def _check_replaceable(directory: Path) -> None:
    """Raise UserError unless `directory` has no journal, or a survey's journal that no operator changed."""
    if not (directory / JOURNAL_NAME).exists():
        return
    with open_journal(directory) as journal:
        if not journal.get_metadata(SURVEY_METADATA):
            raise UserError(f"{directory} holds a journal that no survey wrote; pass a different --output")
        if any(event.alarm.user for event in journal.read_events()):
            raise UserError(
                f"{directory} holds a survey with operators' decisions; pass a different --output, or "
                f"update its work list with: grid-perception report {directory} --output {directory}"
            )
