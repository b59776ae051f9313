"""The interface through which the alarm engine runs slow computations outside its own thread."""

from __future__ import annotations

from concurrent.futures import Future
from enum import Enum
from typing import Any, Callable, NamedTuple


class Worker(Enum):
    """Identifies a queue of jobs. Jobs of one queue run in order, and never delay those of another."""

    ASSET_MATCHING = "asset_matching"
    REIDENTIFICATION = "reidentification"
    ANONYMIZATION = "anonymization"


class Job(NamedTuple):
    """A computation that accesses neither the journal nor the alarm state."""

    worker: Worker
    function: Callable[[], Any]


# Runs a job, and then calls the callback with its finished future on the engine's thread.
JobRunner = Callable[[Job, Callable[["Future[Any]"], None]], None]


def run_job_inline(job: Job, on_done: Callable[[Future[Any]], None]) -> None:
    """Run `job` and `on_done` before returning. This `JobRunner` makes a replay deterministic."""
    future: Future[Any] = Future()
    try:
        future.set_result(job.function())
    except Exception as error:  # `on_done` receives it through the future, as from a worker thread
        future.set_exception(error)
    on_done(future)
