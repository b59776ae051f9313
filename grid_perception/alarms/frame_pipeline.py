"""Takes each frame through asset matching, re-identification, debouncing and inspection."""

from __future__ import annotations

import functools
import uuid
from typing import Any, Callable, Generator, NamedTuple

from grid_perception.alarms.coverage import CoverageTracker
from grid_perception.alarms.debouncer import AlarmDebouncer
from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.frame_queue import FrameCoroutine, FrameQueue
from grid_perception.alarms.inspection_scheduler import InspectionScheduler
from grid_perception.alarms.jobs import Job, JobRunner, Worker
from grid_perception.alarms.pose_monitor import PoseMonitor
from grid_perception.alarms.reidentification import ObjectReidentifier
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.view_change import ViewChange
from grid_perception.core.clock import Clock, ObservationClock
from grid_perception.core.expiring_warnings import ExpiringWarnings
from grid_perception.core.observation import Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import Pose
from grid_perception.site.asset_matching import AssetMatcher, AssetMatches, StationLocator, has_lookalike
from grid_perception.site.model import Site, Station
from grid_perception.site.switch_positions import SwitchState, SwitchStateEstimator

_MOTION_TIMEOUT_S = 1.0  # a robot that moved this recently may be approaching a station


class _Stream(NamedTuple):
    """The state of one detector's video, or photos, from one camera."""

    clock: ObservationClock
    debouncer: AlarmDebouncer
    matcher: AssetMatcher
    queue: FrameQueue


class FramePipeline:
    """Processes the frames of every stream, each stream in order of arrival."""

    def __init__(
        self,
        *,
        settings: AlarmSettings,
        site: Site,
        clock: Clock,
        state_machine: AlarmStateMachine,
        poses: PoseMonitor,
        scheduler: InspectionScheduler,
        coverage: CoverageTracker,
        switch_estimator: SwitchStateEstimator,
        warnings: ExpiringWarnings,
        run_job: JobRunner,
        get_image: Callable[[str], bytes | None],
        commit_changes: Callable[[], None],
    ) -> None:
        """Create a pipeline without streams. `commit_changes` is called after each frame."""
        self._settings = settings
        self._site = site
        self._clock = clock
        self._state_machine = state_machine
        self._poses = poses
        self._scheduler = scheduler
        self._coverage = coverage
        self._switch_estimator = switch_estimator
        self._warnings = warnings
        self._run_job = run_job
        self._commit_changes = commit_changes
        self._locator = StationLocator(site)
        self._reidentifier = ObjectReidentifier(settings, clock, state_machine, get_image)
        self._streams: dict[tuple[str, str, bool], _Stream] = {}  # by task, camera and is_photo

    def submit_frame(self, observation: Observation, on_states: Callable[[list[SwitchState]], None]) -> None:
        """Queue a frame behind those of its stream. `on_states` receives its switch states."""
        stream = self._get_stream(observation)
        stream.queue.submit_frame(observation, self._process_frame(stream, observation, on_states))

    def check_timeouts(self) -> None:
        """Raise the pending alarms of stopped streams, and expire old tracks. Call it periodically."""
        for stream in self._streams.values():
            stream.debouncer.check_timeouts()
        self._reidentifier.expire_objects()

    def flush_pending_alarms(self) -> None:
        """Raise every pending alarm that is confident or waits for verification, and finish the locations."""
        for stream in self._streams.values():
            stream.debouncer.flush_pending_alarms()
        self._reidentifier.flush_locations()

    def _process_frame(
        self, stream: _Stream, observation: Observation, on_states: Callable[[list[SwitchState]], None]
    ) -> FrameCoroutine:
        """Match, debounce and inspect a frame, unless it is a duplicate."""
        if not stream.clock.advance(observation):
            return
        if not observation.stamp_ns and not observation.is_photo:
            message = f"the stamps from {observation.camera} are zero, so frames are timed by arrival"
            self._warnings.record_warning(message, key="stamps")
        detections = observation.detections
        if detections.track_ids is None:
            track_ids = [uuid.uuid4().hex for _ in range(len(detections))]
        else:
            track_ids = detections.track_ids.tolist()
        has_site = observation.task == "switch" and bool(self._site.stations)
        matches = AssetMatches({})
        if has_site and not self._poses.is_stale:
            matches = yield from self._match_assets(stream.matcher, observation)
        if observation.task == "switch":
            yield from self._check_pose_against_view(observation, matches)
        pose, is_pose_stale = self._poses.get_frame_pose(observation), self._poses.is_stale
        if is_pose_stale:
            matches = AssetMatches({})
        is_match_pending = (
            has_site
            and matches.station is None
            and not observation.is_photo
            and self._is_approaching_station(pose, matches.is_camera_turning)
        )
        states = self._switch_estimator.estimate_states(observation, track_ids, matches.assets)
        station = self._locator.find_station_at(pose)
        frame = FrameContext(
            observation,
            pose,
            track_ids,
            matches,
            states,
            is_match_pending,
            is_pose_stale,
            station_name=station.name if station else "",
        )
        register_images = stream.debouncer.plan_registration(frame)
        if register_images:
            yield Job(Worker.REIDENTIFICATION, register_images)
        stream.debouncer.process_frame(frame)
        if observation.task == "switch":
            self._scheduler.process_frame(frame)
        self._commit_changes()
        on_states(states)

    def _match_assets(
        self, matcher: AssetMatcher, observation: Observation
    ) -> Generator[Job, Any, AssetMatches]:
        """Return the frame's asset matches. Only a frame with an image may need a registration job."""
        pose = self._poses.get_frame_pose(observation)
        if not pose and self._site.stations[0].pose:
            message = "no pose is known, so stations are identified by image matching only"
            self._warnings.record_warning(message, key="pose")
        match_assets = functools.partial(
            matcher.match_assets, observation, pose, self._find_current_station(pose)
        )
        matches: AssetMatches = (
            (yield Job(Worker.ASSET_MATCHING, match_assets)) if observation.jpeg else match_assets()
        )
        return matches

    def _check_pose_against_view(self, observation: Observation, matches: AssetMatches) -> FrameCoroutine:
        """Invalidate the pose if the view shows that the robot has, or may have, moved without a new one."""
        change, pose = self._poses.check_view(observation, matches), self._poses.latest_pose
        if change is ViewChange.MOVED:
            self._poses.invalidate_pose(N_("the camera's view has moved"))
        elif change is ViewChange.INTERRUPTED and matches.station:
            is_ambiguous = yield Job(
                Worker.ASSET_MATCHING, functools.partial(has_lookalike, matches.station, self._site)
            )
            if is_ambiguous and self._poses.latest_pose is pose:
                self._poses.invalidate_pose(
                    N_("the view was interrupted and may be of a cabinet like {station}").format(
                        station=matches.station.name
                    )
                )

    def _record_dropped_frame(self, observation: Observation, reason: str) -> None:
        self._coverage.record_gap(observation.task, reason, observation.stamp_ns or self._clock.now_ns)

    def _get_stream(self, observation: Observation) -> _Stream:
        """Return the stream that `observation` belongs to, creating it on first use."""
        stream_key = observation.task, observation.camera, observation.is_photo
        if stream_key not in self._streams:
            clock = ObservationClock(self._clock)
            debouncer = AlarmDebouncer(
                self._settings, clock, self._clock, self._state_machine, self._reidentifier
            )
            queue = FrameQueue(self._run_job, self._record_dropped_frame)
            self._streams[stream_key] = _Stream(clock, debouncer, AssetMatcher(self._locator), queue)
        return self._streams[stream_key]

    def _find_current_station(self, pose: Pose | None) -> Station | None:
        """Return the requested station unless `pose` contradicts it, and otherwise the station at `pose`."""
        inspection = self._scheduler.requested_inspection
        if inspection:
            station, target = inspection.station, inspection.station.target_pose
            if not pose or not target or target.is_near(pose, station.tolerance_m, station.tolerance_deg):
                return station
        return self._locator.find_station_at(pose)

    def _is_approaching_station(self, pose: Pose | None, is_camera_turning: bool) -> bool:
        is_moving = pose is not None and self._poses.stationary_duration_s < _MOTION_TIMEOUT_S
        return (is_moving or is_camera_turning) and bool(self._locator.list_nearby_stations(pose))
