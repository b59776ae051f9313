"""The health of the detectors' photo inputs."""

from __future__ import annotations

from grid_perception.alarms.input_health import InputHealth, InputState
from grid_perception.core.clock import Clock
from grid_perception.core.observation import Observation
from grid_perception.core.translation import N_

_RECOVERY_TIME_S = 3.0  # a detector repeats its report of a dead photo topic every second


class PhotoMonitor:
    """Detects a photo topic without a publisher, and a photo-only camera that has stopped."""

    def __init__(self, clock: Clock, timeout_s: float) -> None:
        """Create a monitor in which a detector without video must receive a photo every `timeout_s`."""
        self._clock = clock
        self._timeout_s = timeout_s
        # These three are keyed by task. Each value is a time on `clock`, with a cause or a topic.
        self._faults: dict[str, tuple[float, str]] = {}
        self._last_photos: dict[str, tuple[float, str]] = {}
        self._video_tasks: set[str] = set()

    def record_fault(self, observation: Observation) -> None:
        """Record a detector's report that its photo topic cannot deliver photos."""
        cause = N_("{topic}: {detail}").format(topic=observation.camera, detail=observation.detail)
        self._faults[observation.task] = self._clock.elapsed_s, cause

    def on_observation(self, observation: Observation, has_frame: bool) -> None:
        """Record any other observation. A detector that reports without repeating its fault has recovered."""
        task, now_s = observation.task, self._clock.elapsed_s
        if task in self._faults and now_s - self._faults[task][0] > _RECOVERY_TIME_S:
            del self._faults[task]
        if has_frame and observation.is_photo:
            self._last_photos[task] = now_s, observation.camera
        elif has_frame:
            self._video_tasks.add(task)

    @property
    def health(self) -> InputHealth:
        """Return the worst state of any detector's photo input."""
        for task, (_, cause) in self._faults.items():
            return InputHealth(InputState.STALE if task in self._last_photos else InputState.WAITING, cause)
        for task, (time_s, topic) in self._last_photos.items():
            if task not in self._video_tasks and self._clock.elapsed_s - time_s > self._timeout_s:
                cause = N_("{topic} has sent no photo for {seconds} s")
                return InputHealth(
                    InputState.STALE, cause.format(topic=topic, seconds=f"{self._timeout_s:g}")
                )
        return InputHealth(InputState.OK if self._last_photos else InputState.UNUSED)
