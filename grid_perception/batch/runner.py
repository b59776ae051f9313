"""The resumable runner behind `detect`, `audit` and `survey`, which converts input files to JSON records."""

from __future__ import annotations

import functools
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Generic, Iterable, Iterator, NamedTuple, Protocol, Sequence

from grid_perception import __version__
from grid_perception.batch.inspector_pool import (
    FrameInspector,
    InspectorFactory,
    InspectorPool,
    InspectorType,
    Job,
    inspect_job,
    read_jobs,
)
from grid_perception.batch.ray_pool import RayPool
from grid_perception.batch.resume import ResumeCheckpoint, compute_fingerprint
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources.formats import is_photo
from grid_perception.sources.read_errors import ErrorHandler

_logger = logging.getLogger(__name__)


class OutputEntry(NamedTuple):
    """One record of a command's output, with an optional image."""

    record: dict[str, Any]  # JSON-serialisable
    jpeg: bytes | None = None  # not checkpointed, so it is None for entries restored on resumption


class ResultFormatter(Protocol):
    """Converts the frame results of one file to output entries.

    An implementation must be stateless and show all its settings in its repr, which keys the checkpoint.
    """

    @property
    def needs_full_resolution(self) -> bool:
        """Whether photos must be decoded at full resolution."""

    def __call__(self, frame_results: Iterable[tuple[Frame, Any]]) -> Iterator[OutputEntry]: ...


class BatchRunner(Generic[InspectorType]):
    """A context manager that inspects input files and checkpoints their records.

    If the context does not exit normally, the next runner with the same settings resumes the run.

    Attributes:
        completed_count: The number of finished inputs, which is also the index of the current one.
    """

    def __init__(
        self,
        inputs: Sequence[Path],
        formatter: ResultFormatter,
        loader: InspectorFactory[InspectorType],
        thread_count: int,
        ray_address: str | None = None,
        rotation_deg: int | None = None,
        transform_jobs: Callable[[Iterator[Job]], Iterator[Job]] = iter,
    ) -> None:
        """Load the inspector, connect to the cluster if there is one, and open the checkpoint.

        Args:
            inputs: Photos, videos and bags; at least one.
            formatter: Produces the entries of each file.
            loader: Loads each worker's inspector. Its repr must show all its settings.
            thread_count: The total across all local workers.
            ray_address: HOST:PORT of a Ray cluster for the photos. Recordings are always inspected locally.
            rotation_deg: The clockwise rotation that makes the images upright. None takes it from tf.
            transform_jobs: Is applied to the frames of each video or bag before they are inspected.
        """
        self.completed_count = 0
        self._inputs = inputs
        self._transform_jobs = transform_jobs
        self._formatter = formatter
        self._rotation_deg = rotation_deg
        with ExitStack() as stack:
            self._local_pool = stack.enter_context(InspectorPool(loader, thread_count, inputs))
            self.inspector = self._local_pool.inspector
            model_hash = self.inspector.model_hash
            self._photo_pool: InspectorPool[InspectorType] | RayPool = self._local_pool
            if ray_address:
                self._photo_pool = stack.enter_context(RayPool(ray_address, loader, model_hash))
            common_path = os.path.commonpath([path.absolute() for path in inputs])
            run_key = repr([__version__, model_hash, loader, formatter, common_path, rotation_deg])
            self._checkpoint = stack.enter_context(ResumeCheckpoint(run_key))
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> BatchRunner[InspectorType]:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def generate_entries(self, on_error: ErrorHandler) -> Iterator[OutputEntry]:
        """Yield the entries of all input files, in order.

        Args:
            on_error: Receives each read or inspection error. A file with an error is not checkpointed,
                so a resumed run retries it.
        """
        fingerprints = [compute_fingerprint(path) for path in self._inputs]
        completed_paths = {
            path for path, fingerprint in zip(self._inputs, fingerprints) if fingerprint in self._checkpoint
        }
        if completed_paths:
            _logger.warning(
                "Resuming: %d of %d files are done already", len(completed_paths), len(self._inputs)
            )
        pending_photos = {path for path in self._inputs if path not in completed_paths and is_photo(path)}
        photo_results = self._photo_pool.map_jobs(
            functools.partial(_process_photo, self._formatter),
            read_jobs((path for path in self._inputs if path in pending_photos), self._rotation_deg),
        )
        for path, fingerprint in zip(self._inputs, fingerprints):
            if path in completed_paths:
                yield from map(OutputEntry, self._checkpoint.load_records(fingerprint))
            elif path in pending_photos:
                photo_result = next(photo_results)
                results: Iterable[OutputEntry | UserError]
                results = [photo_result] if isinstance(photo_result, UserError) else photo_result
                yield from self._save_entries(fingerprint, results, on_error)
            else:
                yield from self._save_entries(fingerprint, self._process_recording(path), on_error)
            self.completed_count += 1

    def _save_entries(
        self, fingerprint: str, results: Iterable[OutputEntry | UserError], on_error: ErrorHandler
    ) -> Iterator[OutputEntry]:
        """Yield and checkpoint the entries of one file, which counts as complete unless it has an error."""
        record_count, has_error = 0, False
        for result in results:
            if isinstance(result, UserError):
                has_error = True
                on_error(result)
            else:
                self._checkpoint.save_record(fingerprint, record_count, result.record)
                record_count += 1
                yield result
        if not has_error:
            self._checkpoint.save_record(fingerprint, record_count, None)

    def _process_recording(self, path: Path) -> Iterator[OutputEntry | UserError]:
        """Yield the entries of a video or bag, and then its errors."""
        errors: list[UserError] = []

        def inspect_frames() -> Iterator[tuple[Frame, Any]]:
            jobs = self._transform_jobs(read_jobs([path], self._rotation_deg))
            for result in self._local_pool.map_jobs(inspect_job, jobs):
                if isinstance(result, UserError):
                    errors.append(result)
                else:
                    yield result

        yield from self._formatter(inspect_frames())
        yield from errors


def _process_photo(
    formatter: ResultFormatter, inspector: FrameInspector, job: Job
) -> list[OutputEntry] | UserError:
    """Decode, inspect and format one photo, on a local thread or a Ray worker."""
    result = inspect_job(inspector, job, formatter.needs_full_resolution)
    return result if isinstance(result, UserError) else list(formatter([result]))
