"""The facade of the alarm logic, which the alarm node and replay both drive."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterable, Mapping

from grid_perception.alarms.coverage import CoverageTracker
from grid_perception.alarms.frame_pipeline import FramePipeline
from grid_perception.alarms.gateway_monitor import GatewayMonitor
from grid_perception.alarms.health import HealthMonitor
from grid_perception.alarms.input_health import (
    PHOTO_INPUT,
    POSE_INPUT,
    SCADA_INPUT,
    InputAlarms,
    InputHealth,
    InputState,
)
from grid_perception.alarms.inspection import InspectionStatus
from grid_perception.alarms.inspection_scheduler import InspectionScheduler
from grid_perception.alarms.jobs import JobRunner, run_job_inline
from grid_perception.alarms.persistence import Anonymizer, BatchCommitter
from grid_perception.alarms.photo_monitor import PhotoMonitor
from grid_perception.alarms.pose_monitor import PoseMonitor
from grid_perception.alarms.records import Alarm, AlarmEvent, OperatorCommand
from grid_perception.alarms.settings import ALARM_KINDS, AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.storage import AlarmJournal, JournalBatch
from grid_perception.alarms.structure_coverage import PHOTOGRAPHED_METADATA, StructureCoverage
from grid_perception.core.clock import Clock
from grid_perception.core.errors import UserError
from grid_perception.core.expiring_warnings import ExpiringWarnings
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import Pose, PoseHistory
from grid_perception.site.model import NO_SITE, Site
from grid_perception.site.scada_reports import ScadaReports
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.switch_positions import SCADA_SOURCE, SwitchState, SwitchStateEstimator

ALL_TASKS = "all"  # the task of a gap that affects every detector
_STATUSES_WITHOUT_NEW_FRAME = (
    FrameStatus.FROZEN,
    FrameStatus.NO_FRAMES,
    FrameStatus.FAILED,
    FrameStatus.NOT_INSPECTED,
)
_MAX_LISTED_NAMES = 5  # in one message
_FLUSH_PERIOD_S = 5.0  # route points, gaps and frame counts are batched, to save disk syncs


class AlarmEngine:
    """Turns observations, poses, SCADA positions and operator commands into journalled alarm events.

    Call `advance_time` every `TICK_PERIOD_S`, and the other methods as messages arrive. Not thread-safe.
    """

    def __init__(
        self,
        journal: AlarmJournal,
        anonymizer: Anonymizer | None,
        publish: Callable[[list[AlarmEvent]], None],
        settings: AlarmSettings | None = None,
        site: Site = NO_SITE,
        tasks: Iterable[str] = (),
        recording: str = "",
        run_job: JobRunner = run_job_inline,
    ) -> None:
        """Open `journal` and restore its open alarms.

        Args:
            journal: The storage, which `close` closes.
            anonymizer: Pixelates the faces in a JPEG. It may be None unless `settings.pixelate_faces` is set.
            publish: Called with every event, after the attempt to sync it to the journal.
            settings: The alarm rules, or None for the defaults.
            site: The stations and assets.
            tasks: The detectors that must report, or else raise `detector_silent`.
            recording: The name of the replayed recording, or "" on a robot.
            run_job: Runs image registration and anonymisation. The default blocks until each is done.

        Raises:
            ValueError: If `settings.pixelate_faces` is set and `anonymizer` is None.
            UserError: If another process holds the journal.
        """
        settings = settings or AlarmSettings()
        if settings.pixelate_faces and anonymizer is None:
            raise ValueError("anonymizer is None, but settings.pixelate_faces is true")
        self._journal = journal
        self._committer = BatchCommitter(
            journal,
            anonymizer if settings.pixelate_faces else None,
            publish,
            run_job,
            functools.partial(self._write_and_publish, force_flush=True),
        )
        self._settings = settings
        self._site = site
        self._clock = clock = Clock()
        is_camera_fixed = not (settings.pan_tilt_camera or site.has_views)
        self._poses = PoseMonitor(clock, PoseHistory(clock), is_camera_fixed, site)
        self._state_machine = state_machine = AlarmStateMachine(
            settings, clock, site.station_of_asset, structures=StructureIndex(site.structures)
        )
        self._scheduler = InspectionScheduler(site, settings, clock, state_machine, self._poses)
        self._coverage = CoverageTracker(clock, self._poses)
        self._structure_coverage = StructureCoverage(site.structures)
        self._health = HealthMonitor(settings, clock, state_machine, self._poses, tasks)
        self._input_alarms = InputAlarms(settings, clock, state_machine)
        self._photos = PhotoMonitor(clock, settings.photo_timeout_s)
        self._gateway = GatewayMonitor(clock, settings.gateway_mode)
        self._scada = ScadaReports(
            clock, {} if settings.scada_mode == "ignored" else site.assets, settings.scada_stale_s
        )
        if settings.scada_mode == "required":
            self._scada.require_assets(name for name, asset in site.assets.items() if asset.positions)
        self._warnings = ExpiringWarnings(lambda: clock.elapsed_s)
        self._pipeline = FramePipeline(
            settings=settings,
            site=site,
            clock=clock,
            state_machine=state_machine,
            poses=self._poses,
            scheduler=self._scheduler,
            coverage=self._coverage,
            switch_estimator=SwitchStateEstimator(
                self._scada,
                site.assets,
                tolerance_deg=settings.switch_tolerance_deg,
                unlisted_positions_deg=settings.unlisted_positions_deg,
            ),
            warnings=self._warnings,
            run_job=run_job,
            get_image=self._committer.get_registration_image,
            commit_changes=self.commit_changes,
        )
        self._unverified_names: set[str] = set()
        self._is_metadata_restored = False
        self._previous_run_end_ns = 0  # until its downtime is recorded
        self._last_flush_s = 0.0

        metadata: dict[str, Any] = {
            "site": site.model_dump(mode="json"),
            # `settings` may be a subclass with the node's own parameters.
            "settings": settings.model_dump(include=set(AlarmSettings.model_fields)),
            "recording": recording,
        }
        if not settings.pixelate_faces:
            metadata["has_unpixelated_images"] = True  # never reset, since the images stay
        journal.open(state_machine, metadata)
        self._restore_metadata()

    # Inputs.

    def set_time(self, now_ns: int) -> None:
        """Set the clock without evaluating any timeout, as before processing a message."""
        self._clock.set_time(now_ns)

    def advance_time(self, now_ns: int) -> None:
        """Set the clock, evaluate all timeouts, execute the queued commands and commit the changes."""
        self._clock.set_time(now_ns)
        has_restarted = 0 < self._previous_run_end_ns < now_ns
        if has_restarted:
            self.record_gap(
                ALL_TASKS, N_("the alarm node was not running"), self._previous_run_end_ns, now_ns
            )
        self._previous_run_end_ns = 0
        self._health.check_deadlines()
        self._coverage.extend_silence_gaps(self._health.list_silent_tasks())
        self._input_alarms.update_alarms(self.get_input_health())
        self._scheduler.update_inspections()
        self._pipeline.check_timeouts()
        self._state_machine.expire_shelved_alarms()
        self._journal.process_pending_commands(self.execute_command)
        is_flush_due = self._clock.elapsed_s - self._last_flush_s >= _FLUSH_PERIOD_S
        self._write_and_publish(force_flush=has_restarted or is_flush_due)

    def submit_observation(
        self, observation: Observation, on_states: Callable[[list[SwitchState]], None]
    ) -> None:
        """Update the alarms from one detector's observation, and commit the changes.

        Args:
            observation: If its frame needs a job, it and the later frames of its stream wait for `run_job`.
            on_states: Called with the state of each switch, if the observation has a new frame.
        """
        if observation.frame_status is FrameStatus.NO_PHOTOS:
            self._photos.record_fault(observation)
            return
        has_new_frame = observation.frame_status not in _STATUSES_WITHOUT_NEW_FRAME
        observation = self._poses.validate_capture(observation)
        if file_pose := self._poses.get_file_pose(observation):
            self._coverage.extend_route(observation.stamp_ns, file_pose)
        self._photos.on_observation(observation, has_new_frame)
        self._health.on_observation(observation)
        self._coverage.on_observation(observation)
        self._structure_coverage.on_observation(observation, self._clock.now_ns)
        if has_new_frame:
            self._pipeline.submit_frame(observation, on_states)
        self.commit_changes()

    def process_observation(self, observation: Observation) -> list[SwitchState] | None:
        """Call `submit_observation` on an engine whose jobs run inline.

        Returns:
            The state of each switch in the frame, or None if the observation has no new frame.
        """
        results: list[list[SwitchState]] = []
        self.submit_observation(observation, results.append)
        return results[0] if results else None

    def set_pose_topic(self, topic: str, connection_fault: str = "") -> None:
        """Require poses from `topic`. `connection_fault` states why it cannot deliver any, or is ""."""
        self._poses.set_topic(topic, connection_fault)

    def update_pose(self, stamp_ns: int, pose: Pose | None) -> None:
        """Record the robot's pose at `stamp_ns`, which is None for a message without a valid fix."""
        self._poses.on_pose(stamp_ns, pose)
        if pose is not None and self._poses.is_usable(pose):
            self._coverage.extend_route(stamp_ns or self._clock.now_ns, pose)

    def update_scada_positions(self, stamp_ns: int, positions: Mapping[str, str]) -> None:
        """Record SCADA's position names, by asset name, and store any change. Unknown assets warn."""
        unknown_assets = positions.keys() - self._site.assets.keys()
        if unknown_assets:
            message = f"SCADA names assets that the site file lacks: {_format_names(unknown_assets)}"
            self._warnings.record_warning(message, key="scada")
        self._write_and_publish(force_flush=self._scada.update_positions(stamp_ns, positions))

    def update_gateway_status(self, faults: Mapping[str, str]) -> None:
        """Record the gateway's heartbeat: the fault of each of its links, or "", by link name."""
        self._gateway.on_heartbeat(faults)

    def record_gap(self, task: str, reason: str, start_ns: int, end_ns: int = 0) -> None:
        """Record that the input of `task` was not inspected at `start_ns`, or from then until `end_ns`."""
        self._coverage.record_gap(task, reason, start_ns, end_ns)

    def execute_command(self, command: OperatorCommand) -> tuple[bool, str]:
        """Execute and commit an operator's command.

        Returns:
            Whether it was accepted, and the reply, which includes any storage error.
        """
        try:
            reply = self._state_machine.execute_command(command)
        except UserError as error:
            return False, str(error)
        self.commit_changes()
        return True, f"{reply}; but {self.storage_error}" if self.storage_error else reply

    # Inspections.

    def request_inspection(
        self, station_name: str, timeout_s: float, is_unreachable: bool = False, view_name: str = ""
    ) -> InspectionStatus:
        """Start an inspection, which requires the motion lock until it finishes.

        Args:
            station_name: The station, or "" for the one at the robot's pose.
            timeout_s: The time after which the assets without a result count as not seen.
            is_unreachable: If true, finish at once with every asset not seen.
            view_name: The only view to inspect, or "" for the whole station.

        Raises:
            UserError: If the station or view is unknown, `timeout_s` is not positive, or a goal is active.
        """
        return self._scheduler.request_inspection(station_name, timeout_s, is_unreachable, view_name)

    def cancel_inspection(self) -> None:
        """Cancel the requested inspection, if any, without raising alarms."""
        self._scheduler.cancel_inspection()

    def finish_inspection(self) -> None:
        """Finish the current inspection as if the robot had left its station, as at the end of a replay."""
        self._scheduler.finish_inspection()

    # Status.

    @property
    def open_alarms(self) -> list[Alarm]:
        """Return the alarms that are not in the normal state. It reads the paged-out ones, which is slow."""
        return list(self._state_machine.open_alarms.values())

    @property
    def listed_alarms(self) -> list[Alarm]:
        """Return the open alarms for `collapse_floods`: one entry stands for a flood's paged-out members."""
        open_alarms = self._state_machine.open_alarms
        return open_alarms.list_representatives() + open_alarms.list_resident()

    @property
    def open_alarm_count(self) -> int:
        """Return the number of alarms that are not in the normal state."""
        return len(self._state_machine.open_alarms)

    @property
    def unacknowledged_count(self) -> int:
        """Return the number of alarms that await acknowledgement."""
        return self._state_machine.count_unacknowledged(ALARM_KINDS)

    @property
    def is_motion_lock_required(self) -> bool:
        """Return whether a requested inspection is active, or an alarm of `hold_kinds` is unacknowledged."""
        is_held = self._state_machine.count_unacknowledged(self._settings.hold_kinds) > 0
        return is_held or self._scheduler.requested_inspection is not None

    @property
    def completed_inspection_count(self) -> int:
        """Return the number of inspections that have settled or timed out."""
        return self._scheduler.completed_count

    @property
    def not_inspected_count(self) -> int:
        """Return the number of reports of skipped video and dropped photos."""
        return self._coverage.not_inspected_count

    @property
    def unverified_count(self) -> int:
        """Return the number of switches whose last result since start-up is unverified."""
        return len(self._unverified_names)

    def get_input_health(self) -> dict[str, InputHealth]:
        """Return the health of the pose, SCADA, photo and gateway inputs, by input name."""
        scada_health = InputHealth(InputState.OK if len(self._scada) else InputState.UNUSED)
        stale_assets = self._scada.list_stale_assets()
        if stale_assets:
            state = InputState.STALE if self._scada.has_received_report else InputState.WAITING
            cause = N_("no current, valid position for {detail}").format(detail=_format_names(stale_assets))
            scada_health = InputHealth(state, cause)
        return {
            POSE_INPUT: self._poses.health,
            SCADA_INPUT: scada_health,
            PHOTO_INPUT: self._photos.health,
            **self._gateway.get_health(),
        }

    @property
    def storage_error(self) -> str:
        """Return why alarms are not being stored, or "" if they are."""
        return self._journal.storage_error

    def get_warnings(self, max_age_s: float = 10.0) -> list[str]:
        """Return any image storage error, the warnings of the last `max_age_s`, and the input faults."""
        warnings = [self._committer.image_error, *self._warnings.list_warnings(max_age_s)]
        warnings += [f"{name}: {cause}" for name, (_, cause) in self.get_input_health().items() if cause]
        if self._unverified_names:
            warnings.append(f"unverified: {_format_names(self._unverified_names)}")
        return [warning for warning in warnings if warning]

    def get_evidence_image(self, name: str) -> bytes | None:
        """Return the stored JPEG that `Evidence.picture` calls `name`, or None."""
        return self._journal.get_image(name)

    # Storage.

    def commit_changes(self) -> None:
        """Write any new events and inspection results to the journal, and then publish the events."""
        self._write_and_publish(force_flush=False)

    def close(self) -> None:
        """Flush everything to the journal, and close it."""
        self._pipeline.flush_pending_alarms()
        self._write_and_publish(force_flush=True)
        self._journal.close()

    def _write_and_publish(self, force_flush: bool) -> None:
        """Commit the new events and results. With `force_flush`, write even if there are none."""
        events, results = self._state_machine.drain_events(), self._scheduler.drain_results()
        if not (events or results or force_flush):
            return
        self._last_flush_s = self._clock.elapsed_s
        for result in results:
            self._unverified_names.discard(result.asset)
            if result.result == "unverified":
                self._unverified_names.add(result.asset)
        batch = JournalBatch(
            events=events,
            results=results,
            gaps=self._coverage.drain_gaps(),
            route=self._coverage.drain_route(),
            metadata=self._collect_metadata(),
        )
        self._committer.write_batch(batch)
        self._restore_metadata()
        self._committer.publish_events(events)

    def _restore_metadata(self) -> None:
        """Restore the state of the previous run, once the journal is readable."""
        if self._is_metadata_restored or self.storage_error:
            return
        self._is_metadata_restored = True
        get_metadata = self._journal.get_metadata
        self._coverage.restore_frame_counts(get_metadata("frames", {}))
        self._structure_coverage.restore_stamps(get_metadata(PHOTOGRAPHED_METADATA, {}))
        self._scada.restore_reports(get_metadata("scada", {}))
        # A journal from a release that stored no reports shows SCADA's assets only in its alarms' messages.
        self._scada.require_assets(
            alarm.subject.asset for alarm in self.listed_alarms if SCADA_SOURCE in alarm.message
        )
        self._gateway.restore_requirement(get_metadata("has_gateway", False))
        self._scheduler.visits = {**get_metadata("visits", {}), **self._scheduler.visits}
        self._previous_run_end_ns = get_metadata("alive_ns", get_metadata("last_frame_ns", 0))

    def _collect_metadata(self) -> dict[str, Any]:
        """Return the metadata for the next batch. It is empty until the stored values have been restored."""
        if not self._is_metadata_restored:
            return {}
        return {
            **self._coverage.drain_metadata(),
            **self._structure_coverage.drain_metadata(),
            "scada": self._scada.export_reports(),
            "has_gateway": self._gateway.is_required,
            "visits": dict(self._scheduler.visits),
            "alive_ns": self._previous_run_end_ns or self._clock.now_ns,
        }


def _format_names(names: Iterable[str]) -> str:
    """Return the first `_MAX_LISTED_NAMES` of the sorted `names`, and the number of the others."""
    ordered = sorted(names)
    omitted_count = len(ordered) - _MAX_LISTED_NAMES
    listed = ", ".join(ordered[:_MAX_LISTED_NAMES])
    return (
        N_("{names} and {count} more").format(names=listed, count=omitted_count)
        if omitted_count > 0
        else listed
    )
