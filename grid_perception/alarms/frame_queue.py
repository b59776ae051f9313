"""Keeps the frames of one stream in order while one of them waits for a background job."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from typing import Any, Callable, Generator

from grid_perception.alarms.jobs import Job, JobRunner
from grid_perception.core.observation import Observation
from grid_perception.core.translation import N_

# The processing of one frame. It yields each slow job, and is resumed with the job's result.
FrameCoroutine = Generator[Job, Any, None]
MAX_WAITING_FRAMES = 300  # 10 s at 30 Hz


class FrameQueue:
    """Runs one frame's coroutine at a time, on the engine's thread."""

    def __init__(self, run_job: JobRunner, on_dropped: Callable[[Observation, str], None]) -> None:
        """Create an empty queue. `on_dropped` receives each frame that is not processed, and the reason."""
        self._run_job = run_job
        self._on_dropped = on_dropped
        self._waiting: deque[tuple[Observation, FrameCoroutine]] = deque()
        self._suspended: tuple[Observation, FrameCoroutine] | None = None
        self._is_running = False
        self._finished_job: Future[Any] | None = None

    def submit_frame(self, observation: Observation, coroutine: FrameCoroutine) -> None:
        """Run `coroutine` after those of the earlier frames. A full queue drops its oldest frame."""
        self._waiting.append((observation, coroutine))
        if len(self._waiting) > MAX_WAITING_FRAMES:
            self._on_dropped(self._waiting.popleft()[0], N_("the alarm node was overloaded"))
        self._run_ready_frames()

    def _on_job_done(self, future: Future[Any]) -> None:
        self._finished_job = future
        if not self._is_running:  # an inline job finishes inside the loop
            self._run_ready_frames()

    def _run_ready_frames(self) -> None:
        """Run frames until one waits for a job. Then raise the first exception, if any frame failed."""
        errors = []
        self._is_running = True
        while self._finished_job if self._suspended else self._waiting:
            observation, coroutine = self._suspended or self._waiting.popleft()
            try:
                self._resume_frame(observation, coroutine)
            except Exception as error:
                self._on_dropped(
                    observation, N_("the alarm node failed: {name}").format(name=type(error).__name__)
                )
                errors.append(error)
        self._is_running = False
        if errors:
            raise errors[0]

    def _resume_frame(self, observation: Observation, coroutine: FrameCoroutine) -> None:
        """Run `coroutine` until it yields a job or returns."""
        future, self._finished_job, self._suspended = self._finished_job, None, None
        try:
            job = coroutine.send(future.result() if future else None)
        except StopIteration:
            return
        self._suspended = observation, coroutine
        self._run_job(job, self._on_job_done)
