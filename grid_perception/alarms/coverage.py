"""Records the robot's route, and the intervals that were not inspected."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterable, Mapping

from grid_perception.alarms.pose_monitor import PoseMonitor
from grid_perception.alarms.records import Gap
from grid_perception.core.clock import SECOND_NS, Clock
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import Pose

_ROUTE_STEP_M, _GPS_ROUTE_STEP_M = 0.25, 3.0
_HEARTBEAT_TIMEOUT_S = 4.0  # a running detector publishes more often than this, even without frames
_SILENCE_REASON = N_("the detector was silent")
_GAP_REASONS = {
    FrameStatus.FROZEN: N_("the camera was frozen"),
    FrameStatus.NO_FRAMES: N_("the camera sent nothing"),
    FrameStatus.FAILED: N_("the detector failed"),
    FrameStatus.NOT_INSPECTED: N_("video was skipped"),
}


def _describe_gap(status: FrameStatus) -> str:
    return _GAP_REASONS.get(status, N_("the picture was {status}")).format(
        status=status.value.replace("_", " ")
    )


class CoverageTracker:
    """Accumulates route points, coverage gaps and frame counts until they are drained into the journal."""

    def __init__(self, clock: Clock, poses: PoseMonitor) -> None:
        self.not_inspected_count = 0  # reports of skipped video and dropped photos
        self._clock = clock
        self._poses = poses
        self._last_route_pose: Pose | None = None
        self._start_ns = 0
        # These are keyed by task.
        self._frame_counts: Counter[str] = Counter()
        self._last_inspected_ns: dict[str, int] = {}
        self._last_inspected_frames: dict[str, Observation] = {}
        self._video_cameras: dict[str, str] = {}
        self._last_arrivals: dict[str, tuple[float, int]] = {}  # `elapsed_s` and `now_ns`
        self._open_gaps: dict[str, Gap] = {}
        self._unsaved_metadata: dict[str, Any] = {}
        self._unsaved_route: list[tuple[int, Pose]] = []
        self._unsaved_gaps: dict[str, Gap] = {}  # by id

    def restore_frame_counts(self, frame_counts: Mapping[str, int]) -> None:
        """Add an earlier run's counts of inspected frames, by task."""
        self._frame_counts.update(frame_counts)

    def extend_route(self, stamp_ns: int, pose: Pose) -> None:
        """Append `pose` to the route, unless it is within one step of the last route point."""
        if not pose.is_near(self._last_route_pose, _GPS_ROUTE_STEP_M if pose.gps else _ROUTE_STEP_M):
            self._last_route_pose = pose
            self._unsaved_route.append((stamp_ns, pose))

    def on_observation(self, observation: Observation) -> None:
        """Count an inspected frame, and open, extend or close its task's gap."""
        task, status = observation.task, observation.frame_status
        stamp_ns = observation.stamp_ns or self._clock.now_ns
        is_video_frame = not observation.is_photo and any(observation.size_wh)
        if is_video_frame and self._video_cameras.setdefault(task, observation.camera) != observation.camera:
            # A survey processes several videos in turn, and no gap spans two of them.
            self._video_cameras[task] = observation.camera
            for values_by_task in (self._open_gaps, self._last_inspected_ns, self._last_inspected_frames):
                values_by_task.pop(task, None)
        self._detect_missed_heartbeats(observation, stamp_ns)
        if status is FrameStatus.NOT_INSPECTED:
            self.not_inspected_count += 1
        if status is FrameStatus.CLEAR:
            self._frame_counts[task] += 1
            self._unsaved_metadata = {"frames": self._frame_counts, "last_frame_ns": stamp_ns}
        if observation.is_photo:
            if status not in (FrameStatus.CLEAR, FrameStatus.NO_FRAMES):
                gap = self._create_gap(
                    task, observation.detail or _describe_gap(status), stamp_ns, observation
                )
                self._extend_gap(gap, stamp_ns, observation)
            if task not in self._last_inspected_ns:  # a detector without video is running again
                self._close_gap(task, self._clock.now_ns)
        elif status is FrameStatus.CLEAR:
            self._last_inspected_ns[task], self._last_inspected_frames[task] = stamp_ns, observation
            self._close_gap(task, stamp_ns, observation)
        # NO_FRAMES before the first inspected frame is no gap, since the camera may start later.
        elif status is not FrameStatus.NO_FRAMES or task in self._last_inspected_ns:
            if task not in self._open_gaps:
                start_ns = self._last_inspected_ns.get(task, stamp_ns)
                start_frame = self._last_inspected_frames.get(task, observation)
                self._open_gaps[task] = self._create_gap(task, _describe_gap(status), start_ns, start_frame)
            self._open_gaps[task] = self._extend_gap(self._open_gaps[task], stamp_ns, observation)

    def extend_silence_gaps(self, silent_tasks: Iterable[str]) -> None:
        """Extend the gap of each of `silent_tasks` until now, since its detector may never report again."""
        now_ns = self._clock.now_ns
        self._start_ns = self._start_ns or now_ns
        for task in silent_tasks:
            _, start_ns = self._last_arrivals.get(task, (0.0, self._start_ns))
            gap = self._open_gaps.get(task) or self._create_gap(task, _SILENCE_REASON, start_ns)
            self._open_gaps[task] = self._extend_gap(gap, now_ns)

    def record_gap(self, task: str, reason: str, start_ns: int, end_ns: int = 0) -> None:
        """Record a finished gap. Without `end_ns` it has zero duration, as for a dropped photo."""
        self._extend_gap(self._create_gap(task, reason, start_ns), end_ns or start_ns)

    def drain_metadata(self) -> dict[str, Any]:
        """Return the frame counts and the last frame's stamp, if they changed since the last call."""
        metadata, self._unsaved_metadata = self._unsaved_metadata, {}
        return metadata

    def drain_route(self) -> list[tuple[int, Pose]]:
        """Return the (stamp_ns, pose) route points added since the last call."""
        route, self._unsaved_route = self._unsaved_route, []
        return route

    def drain_gaps(self) -> list[Gap]:
        """Return the gaps created or extended since the last call."""
        gaps, self._unsaved_gaps = self._unsaved_gaps, {}
        return list(gaps.values())

    def _detect_missed_heartbeats(self, observation: Observation, stamp_ns: int) -> None:
        """Open a gap if a detector resumes after a timeout. A dead or disconnected one reports none."""
        task, now = observation.task, (self._clock.elapsed_s, self._clock.now_ns)
        last_arrival_s, last_arrival_ns = self._last_arrivals.get(task, now)
        self._last_arrivals[task] = now
        # Without video, a late result follows a long inspection, and a late heartbeat follows an outage.
        is_heartbeat = observation.is_photo and observation.frame_status is FrameStatus.NO_FRAMES
        start_ns = self._last_inspected_ns.get(task, last_arrival_ns if is_heartbeat else stamp_ns)
        arrival_interval_s, stamp_interval_s = now[0] - last_arrival_s, (stamp_ns - start_ns) / SECOND_NS
        # Both intervals must exceed the timeout: results can be merely late, and stamps can jump.
        if min(arrival_interval_s, stamp_interval_s) > _HEARTBEAT_TIMEOUT_S and task not in self._open_gaps:
            gap = self._create_gap(task, _SILENCE_REASON, start_ns)
            self._open_gaps[task] = self._extend_gap(gap, stamp_ns)

    def _close_gap(self, task: str, stamp_ns: int, observation: Observation | None = None) -> None:
        gap = self._open_gaps.pop(task, None)
        if gap:
            self._extend_gap(gap, stamp_ns, observation)

    def _create_gap(
        self, task: str, reason: str, start_ns: int, observation: Observation | None = None
    ) -> Gap:
        """Return a gap of zero duration. `observation` is the one at `start_ns`, if there is one."""
        pose, source = self._get_pose(start_ns, observation), observation.frame_id if observation else ""
        return Gap(
            task=task,
            reason=reason,
            start_ns=start_ns,
            end_ns=start_ns,
            start_pose=pose,
            end_pose=pose,
            source=source,
        )

    def _get_pose(self, stamp_ns: int, observation: Observation | None) -> Pose | None:
        """Return the pose at `stamp_ns`. A frame may have a geotag, or a camera clock with an offset."""
        frame_pose = self._poses.get_frame_pose(observation) if observation else None
        return frame_pose or self._poses.get_pose_at(stamp_ns)

    def _extend_gap(self, gap: Gap, stamp_ns: int, observation: Observation | None = None) -> Gap:
        """Return a copy of `gap` that ends at `stamp_ns`, and queue it for the journal."""
        end_pose = self._get_pose(stamp_ns, observation)
        end_fields = {"end_ns": max(stamp_ns, gap.start_ns), "end_pose": end_pose}
        extended = gap.model_copy(update=end_fields)
        self._unsaved_gaps[gap.id] = extended
        return extended
