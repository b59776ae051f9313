"""A thread pool that decodes and inspects recorded frames in parallel."""

from __future__ import annotations

import functools
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Generic, Iterable, Iterator, Protocol, Sequence, Tuple, TypeVar, Union

import cv2

from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inspectors.base import Inspector
from grid_perception.sources.files import read_input
from grid_perception.sources.formats import is_photo
from grid_perception.sources.photos import EncodedPhoto


class FrameInspector(Protocol):
    """What the pools require of an inspector. `Inspector` documents the members."""

    model_hash: str
    max_input_side: int | None

    def inspect(self, frame: Frame) -> Any:
        """Return the result for `frame`: `Detections`, unless the inspector combines several tasks."""


InspectorType = TypeVar("InspectorType", bound=FrameInspector)
FrameResult = Tuple[Frame, Detections]
# A read error passes through the pool as a job, so that it is reported in input order.
Job = Union[EncodedPhoto, Frame, UserError]
JobResult = Union[Tuple[Frame, Any], UserError]
InspectorFactory = Callable[[int], InspectorType]  # takes the inspector's thread count
Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_WORKER_COUNT = 8  # limits memory, since each worker holds up to two decoded photos


def inspect_inputs(
    inputs: Sequence[Path], load_inspector: InspectorFactory[Inspector], thread_count: int = 1
) -> Iterator[FrameResult | UserError]:
    """Inspect every frame of `inputs` in parallel.

    Args:
        inputs: Photos, videos and bags.
        load_inspector: Called once per worker with that worker's thread count.
        thread_count: The total across all workers.

    Yields:
        In input order, `(frame, detections)`, or a UserError for a frame that could not be inspected.
    """
    with InspectorPool(load_inspector, thread_count, inputs) as pool:
        yield from pool.map_jobs(inspect_job, read_jobs(inputs))


def read_jobs(inputs: Iterable[Path], rotation_deg: int | None = None) -> Iterator[Job]:
    """Yield the frames and read errors of `inputs`, in order.

    Photos stay encoded, so that workers decode them in parallel. Videos and bags are decoded here,
    since they can only be read sequentially. `rotation_deg` is as in `read_frames`.
    """
    pending_errors: list[UserError] = []
    for path in inputs:
        if is_photo(path):
            try:
                yield EncodedPhoto.from_file(path, rotation_deg or 0)
            except UserError as error:
                yield error
            continue
        for frame in read_input(path, pending_errors.append, rotation_deg):
            yield from pending_errors
            pending_errors.clear()
            yield frame
        yield from pending_errors
        pending_errors.clear()


def inspect_job(inspector: FrameInspector, job: Job, full_resolution: bool = False) -> JobResult:
    """Decode and inspect one job.

    Args:
        inspector: The calling worker's inspector.
        job: An item from `read_jobs`.
        full_resolution: If false, a photo may be downscaled to `inspector.max_input_side` while decoding.

    Returns:
        `(frame, detections)`, or the UserError from reading, decoding or inspecting.
    """
    if isinstance(job, UserError):
        return job
    if isinstance(job, Frame):
        frame = job
    else:
        try:
            frame = job.decode_frame(None if full_resolution else inspector.max_input_side)
        except UserError as error:
            return error
    try:
        return frame, inspector.inspect(frame)
    except UserError as error:
        return UserError(f"{frame.source}: {error}")


class InspectorPool(Generic[InspectorType]):
    """A context manager that runs jobs on worker threads, each with its own inspector.

    One image per core is faster than all cores on one image, because decoding is single-threaded.
    Video frames are the exception. Inspectors carry state from one to the next, so a single inspector with
    all the threads receives them in order.
    """

    def __init__(
        self, load_inspector: InspectorFactory[InspectorType], thread_count: int, inputs: Sequence[Path]
    ) -> None:
        worker_count = thread_count
        if len(inputs) < thread_count and all(is_photo(path) for path in inputs):
            worker_count = max(len(inputs), 1)
        self._worker_count = min(worker_count, _MAX_WORKER_COUNT)
        threads_per_worker = thread_count // self._worker_count
        self._load_inspector = functools.partial(load_inspector, threads_per_worker)
        cv2.setNumThreads(threads_per_worker)
        self.inspector = self._load_inspector()  # An invalid bundle raises once here, not once per frame.
        self._unassigned_inspectors = [self.inspector]
        self._thread_state = threading.local()
        self._executor = ThreadPoolExecutor(self._worker_count, initializer=self._assign_inspector)
        self._video_executor = self._executor
        if self._worker_count > 1:
            self._video_executor = ThreadPoolExecutor(  # It starts its thread on the first job.
                1, initializer=lambda: setattr(self._thread_state, "inspector", load_inspector(thread_count))
            )

    def __enter__(self) -> InspectorPool[InspectorType]:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        self._video_executor.shutdown()

    def map_jobs(
        self, function: Callable[[InspectorType, Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        """Yield `function(inspector, job)` for each job, in order, with up to two jobs queued per worker."""
        futures = (self._select_executor(job).submit(self._run_job, function, job) for job in jobs)
        return (future.result() for future in prefetch_items(futures, 2 * self._worker_count))

    def _select_executor(self, job: Job) -> ThreadPoolExecutor:
        return self._video_executor if isinstance(job, Frame) and not job.is_photo else self._executor

    def _assign_inspector(self) -> None:
        try:
            self._thread_state.inspector = self._unassigned_inspectors.pop()
        except IndexError:
            self._thread_state.inspector = self._load_inspector()

    def _run_job(self, function: Callable[[InspectorType, Job], Result], job: Job) -> Result:
        return function(self._thread_state.inspector, job)


def prefetch_items(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield `items` in order, while consuming the iterable `count` items ahead.

    If consuming an item submits a task, this keeps `count` further tasks in flight.
    """
    buffer: deque[Item] = deque()
    for item in items:
        buffer.append(item)
        if len(buffer) > count:
            yield buffer.popleft()
    yield from buffer
