"""The thread that owns the alarm engine, so that the node's executor waits for neither disk nor images."""

from __future__ import annotations

import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Callable, TypeVar

from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.jobs import Job, JobRunner, Worker

_Result = TypeVar("_Result")
MAX_BACKLOG = 2000  # queued calls; about 15 s of four detectors at 30 Hz


class EngineThread:
    """Runs calls on an `AlarmEngine` in order of submission, and the engine's jobs on worker threads.

    Args:
        create_engine: Called on the new thread, because an SQLite connection belongs to its creator.
            The constructor waits for it, and raises its exception.
        on_error: Receives the exception of each call that fails.
    """

    def __init__(
        self, create_engine: Callable[[JobRunner], AlarmEngine], on_error: Callable[[Exception], None]
    ) -> None:
        self._on_error = on_error
        self._calls: queue.SimpleQueue[tuple[Callable[[AlarmEngine], Any], Future[Any]]] = queue.SimpleQueue()
        self._workers = {worker: ThreadPoolExecutor(1, worker.value) for worker in Worker}
        self._unfinished_job_count = 0
        self._is_closing = False
        self._busy_since_s: float | None = None
        started: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run_loop, args=(create_engine, started), name="alarm_engine", daemon=True
        )
        self._thread.start()
        started.result()

    @property
    def busy_duration_s(self) -> float:
        """Return how long the current call has been running, or 0 if there is none."""
        busy_since_s = self._busy_since_s
        return 0.0 if busy_since_s is None else time.monotonic() - busy_since_s

    @property
    def is_overloaded(self) -> bool:
        """Return whether `MAX_BACKLOG` calls are queued, so that callers should drop periodic input."""
        return self._calls.qsize() >= MAX_BACKLOG

    def submit(self, function: Callable[[AlarmEngine], _Result]) -> Future[_Result]:
        """Queue a call of `function` with the engine, and return the future of its result."""
        future: Future[_Result] = Future()
        self._calls.put((function, future))
        return future

    def close(self, timeout_s: float) -> None:
        """Finish the queued calls and their jobs and close the engine, waiting for at most `timeout_s`."""

        def start_closing(_: AlarmEngine) -> None:
            self._is_closing = True

        self.submit(start_closing)
        self._thread.join(timeout_s)

    def _run_job(self, job: Job, on_done: Callable[[Future[Any]], None]) -> None:
        """Implement `JobRunner`."""

        def finish_job(_: AlarmEngine) -> None:
            self._unfinished_job_count -= 1
            on_done(future)

        self._unfinished_job_count += 1
        future = self._workers[job.worker].submit(job.function)
        future.add_done_callback(lambda _: self.submit(finish_job))

    def _run_loop(self, create_engine: Callable[[JobRunner], AlarmEngine], started: Future[None]) -> None:
        try:
            engine = create_engine(self._run_job)
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        while not self._is_closing or self._unfinished_job_count:
            function, future = self._calls.get()
            self._busy_since_s = time.monotonic()
            try:
                future.set_result(function(engine))
            except Exception as error:  # One invalid input must not stop the alarms.
                self._on_error(error)
                future.set_exception(error)
            self._busy_since_s = None
        engine.close()
        for worker in self._workers.values():
            worker.shutdown()
