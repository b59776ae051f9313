"""Watchdogs on the inputs, which raise the `camera_blind` and `detector_silent` alarms."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from grid_perception.alarms.pose_monitor import PoseMonitor
from grid_perception.alarms.records import Evidence, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.core.clock import Clock
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.translation import N_

_CAMERA_FAULT_MESSAGES = {
    FrameStatus.NO_FRAMES: N_("sends nothing"),
    FrameStatus.NOISE: N_("shows only noise"),
}
# In a single frame, open sky or a plain wall is indistinguishable from these faults.
_FEATURELESS_STATUSES = (
    FrameStatus.WASHED_OUT,
    FrameStatus.BLURRED,
    FrameStatus.OBSTRUCTED,
    FrameStatus.FOGGED,
)
_MAX_UNUSABLE_PHOTOS = 5  # consecutive; fewer may be badly aimed or badly exposed


class _DetectorFailure(NamedTuple):
    since_s: float
    cause: str


class _CameraFault(NamedTuple):
    """One detector's view of a camera, at its last observation."""

    time_s: float
    status: FrameStatus
    # The elapsed fraction of the on-delay. Clear frames drain it over the off-delay, to tolerate flicker.
    progress: float


class HealthMonitor:
    """Monitors every camera and detector that reports, and the detectors of `tasks` from the start."""

    def __init__(
        self,
        settings: AlarmSettings,
        clock: Clock,
        state_machine: AlarmStateMachine,
        poses: PoseMonitor,
        tasks: Iterable[str],
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._poses = poses
        self._deadlines_s = dict.fromkeys(tasks, settings.start_up_s)  # for each task's next observation
        self._failures: dict[str, _DetectorFailure] = {}  # by task
        self._camera_faults: dict[str, dict[str, _CameraFault]] = {}  # by camera, then by reporting task
        self._unusable_photo_counts: dict[tuple[str, str], int] = {}  # by task and camera
        self._clear_since_s: dict[str, float] = {}  # by camera
        self._started_streams: set[tuple[str, str]] = set()  # (task, camera) pairs that have had a frame

    def on_observation(self, observation: Observation) -> None:
        """Reset the detector's watchdog or record its failure, and update the camera's alarm."""
        task, status, now_s = observation.task, observation.frame_status, self._clock.elapsed_s
        if status is FrameStatus.NOT_INSPECTED:  # a hung detector still reports dropped frames
            return
        if status is FrameStatus.FAILED:
            since_s = self._failures[task].since_s if task in self._failures else now_s
            self._failures[task] = _DetectorFailure(since_s, observation.detail)
            return
        if status is not FrameStatus.NO_FRAMES:
            self._failures.pop(task, None)
            self._started_streams.add((task, observation.camera))
        self._deadlines_s[task] = now_s + self._settings.detector_silent.delay_s
        if task not in self._failures:
            self._state_machine.deactivate_alarm("detector_silent", task, observation.stamp_ns)
        if not observation.is_photo:
            self._update_camera_alarm(observation)
        elif status is not FrameStatus.NO_FRAMES:  # which is only a heartbeat
            self._update_photo_camera_alarm(observation)

    def check_deadlines(self) -> None:
        """Raise `detector_silent` for each detector that has timed out, or has failed for too long."""
        now_s, now_ns = self._clock.elapsed_s, self._clock.now_ns
        for task in self._deadlines_s.keys() | self._failures.keys():
            failure = self._failures.get(task, _DetectorFailure(now_s, ""))
            has_timed_out = now_s > self._deadlines_s.get(task, now_s)
            is_failing = now_s - failure.since_s > self._settings.detector_silent.delay_s
            if not (has_timed_out or is_failing):
                continue
            message = N_("The {task} detector is silent").format(task=task)
            if failure.cause:
                message = N_("The {task} detector is failing: {cause}").format(task=task, cause=failure.cause)
            evidence = Evidence(stamp_ns=now_ns, pose=self._poses.latest_pose)
            self._state_machine.activate_alarm(
                "detector_silent", Subject(key=task), message, now_ns, evidence
            )
            for faults in self._camera_faults.values():
                faults.pop(task, None)

    def list_silent_tasks(self) -> list[str]:
        """Return the tasks whose detectors have timed out."""
        return [task for task, deadline_s in self._deadlines_s.items() if self._clock.elapsed_s > deadline_s]

    def _update_camera_alarm(self, observation: Observation) -> None:
        """Raise or clear `camera_blind`, which has one alarm per camera for all its detectors."""
        task, camera, now_s = observation.task, observation.camera, self._clock.elapsed_s
        faults = self._camera_faults.setdefault(camera, {})
        status, previous = (
            observation.frame_status,
            faults.get(task, _CameraFault(now_s, FrameStatus.CLEAR, 0.0)),
        )
        previous_delay_s = self._get_delay_s(previous.status)
        step = (now_s - previous.time_s) / previous_delay_s if previous_delay_s else 1.0
        progress = previous.progress + (-step if previous.status is FrameStatus.CLEAR else step)
        progress = 1.0 if progress > 1 - 1e-9 else max(progress, 0.0)
        faults[task] = _CameraFault(now_s, status, progress)
        if any(fault.status is not FrameStatus.CLEAR for fault in faults.values()):
            self._clear_since_s.pop(camera, None)
        elif now_s - self._clear_since_s.setdefault(camera, now_s) >= self._settings.clear_delay_s:
            self._state_machine.deactivate_alarm("camera_blind", camera, observation.stamp_ns)
        is_starting = (task, camera) not in self._started_streams and now_s < self._settings.start_up_s
        if (
            status is not FrameStatus.CLEAR
            and (progress == 1 or not self._get_delay_s(status))
            and not is_starting
        ):
            self._raise_camera_alarm(camera, N_("Camera {camera} {cause}"), observation)

    def _get_delay_s(self, status: FrameStatus) -> float:
        """Return how long `status` must last to clear or raise `camera_blind`."""
        settings = self._settings
        if status is FrameStatus.CLEAR:
            return settings.clear_delay_s
        return max(
            settings.camera_blind.delay_s,
            settings.featureless_delay_s if status in _FEATURELESS_STATUSES else 0,
        )

    def _update_photo_camera_alarm(self, observation: Observation) -> None:
        """Raise `camera_blind` after `_MAX_UNUSABLE_PHOTOS`, and clear it with the next usable photo."""
        stream, key = (observation.task, observation.camera), f"photos:{observation.camera}"
        is_usable = observation.frame_status is FrameStatus.CLEAR
        count = 0 if is_usable else self._unusable_photo_counts.get(stream, 0) + 1
        self._unusable_photo_counts[stream] = count
        if count >= _MAX_UNUSABLE_PHOTOS:
            self._raise_camera_alarm(key, N_("The photo camera of {camera} {cause}"), observation)
        elif is_usable and max(self._unusable_photo_counts.values()) < _MAX_UNUSABLE_PHOTOS:
            self._state_machine.deactivate_alarm("camera_blind", key, observation.stamp_ns)

    def _raise_camera_alarm(self, key: str, message_template: str, observation: Observation) -> None:
        if self._state_machine.is_active("camera_blind", key):
            return
        status = observation.frame_status
        cause = _CAMERA_FAULT_MESSAGES.get(status, N_("is {status}")).format(
            status=status.value.replace("_", " ")
        )
        if observation.detail:
            cause = N_("{cause} ({detail})").format(cause=cause, detail=observation.detail)
        evidence = Evidence.from_observation(observation, self._poses.get_frame_pose(observation))
        self._state_machine.activate_alarm(
            "camera_blind",
            Subject(key=key),
            message_template.format(camera=observation.camera, cause=cause),
            observation.stamp_ns,
            evidence,
        )
