"""Starts and finishes inspections: on an inspect goal, or when the robot stops at a station.

A bag contains no goals, so a replay depends on the second trigger to reproduce the live results.
"""

from __future__ import annotations

import math

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.inspection import Inspection
from grid_perception.alarms.pose_monitor import PoseMonitor
from grid_perception.alarms.records import AssetResult
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.unlisted_selectors import UnlistedSelectorReporter
from grid_perception.core.clock import Clock
from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.site.asset_matching import StationLocator
from grid_perception.site.model import Site, Station, View

MIN_STOP_DURATION_S = 2.0  # distinguishes a stop at a station from driving past it
_AIMING_ALLOWANCE_S = 10.0  # for each view of a pan-tilt station, in an inspection without a goal
_REINSPECTION_PERIOD_S = 600.0  # for a parked robot or a fixed camera


class InspectionScheduler:
    """Inspects one station at a time. A requested inspection pre-empts an automatic one.

    A goal for one view pre-empts only that view, so a view that no goal names still gets its results.
    """

    def __init__(
        self,
        site: Site,
        settings: AlarmSettings,
        clock: Clock,
        state_machine: AlarmStateMachine,
        poses: PoseMonitor,
    ) -> None:
        self.completed_count = 0  # inspections that settled or timed out, as opposed to being interrupted
        self.visits: dict[str, int] = {}  # by station name: the start of its last inspection, in ns
        self._site = site
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._poses = poses
        self._locator = StationLocator(site)
        self._selector_reporter = UnlistedSelectorReporter(settings.switch_not_thrown.frames)
        self._current: Inspection | None = None
        self._view_inspections: dict[str, Inspection] = {}  # requested at the current station, by view name
        self._last_view_goal_s = -math.inf
        self._has_received_frame = False
        self._stopped_since_s: float | None = None
        self._unsaved_results: list[AssetResult] = []

    @property
    def requested_inspection(self) -> Inspection | None:
        """Return the unfinished inspection that a goal requested, or None."""
        return next(
            (each for each in self._list_inspections() if each.is_requested and not each.is_finished), None
        )

    def request_inspection(
        self, station_name: str, timeout_s: float, is_unreachable: bool = False, view_name: str = ""
    ) -> Inspection:
        """Start the inspection for a goal. See `AlarmEngine.request_inspection` for the arguments."""
        if self.requested_inspection:
            raise UserError(f"the inspection of {self.requested_inspection.station_name} is still under way")
        if not (math.isfinite(timeout_s) and timeout_s > 0):
            raise UserError("the timeout must be more than 0 s")
        if station_name:
            station: Station | None = self._site.get_station(station_name)
        else:
            station = self._locator.find_station_at(self._poses.latest_pose)
        if station is None:
            raise UserError("the robot is at no station of the site file, so name one")
        view = station.get_view(view_name) if view_name else None
        inspection = Inspection(station, self._settings, self._clock, self._state_machine, timeout_s, view)
        if view:
            self._start_view_inspection(inspection, view)
            if is_unreachable:
                inspection.finish(N_("the camera could not be aimed"))
            return inspection
        if is_unreachable:
            inspection.finish(N_("the robot could not reach the station"))
            self.visits.pop(station.name, None)
            self._unsaved_results += inspection.drain_results()
            return inspection
        if self._current and self._current.station is station:
            self._current.cancel()  # the requested inspection reports this station's assets instead
        self.finish_inspection()
        self._current = inspection
        return inspection

    def cancel_inspection(self) -> None:
        """Cancel the requested inspection, if any, without raising alarms."""
        if self.requested_inspection:
            self.requested_inspection.cancel()

    def process_frame(self, frame: FrameContext) -> None:
        """Pass a frame to the current inspection. Without poses, the frame also selects the station."""
        self._has_received_frame = True
        station = frame.matches.station
        if station and not self._can_localize(station):
            self._set_current_station(station)
        if self._current:
            for inspection in self._list_inspections():
                inspection.process_frame(frame)
                self._record_visit(inspection)
        elif not self._locator.list_nearby_stations(frame.pose):  # so no switch can be an unmatched asset
            self._unsaved_results += self._selector_reporter.generate_results(frame, "", self._clock.now_ns)

    def update_inspections(self) -> None:
        """Start an inspection at the robot's station, and finish one that has settled or timed out."""
        station = self._locator.find_station_at(self._poses.latest_pose)
        if station or (self._current and self._can_localize(self._current.station)):
            self._set_current_station(station)
        current, requested = self._current, self.requested_inspection
        if requested:
            self._update_requested_inspection(requested, station)
        elif current and not current.is_finished:
            self._update_automatic_inspection(current)
        elif current and self._clock.elapsed_s - current.start_s > _REINSPECTION_PERIOD_S:
            self.finish_inspection()

    def finish_inspection(self) -> None:
        """Finish and release the current inspection. It raises no alarm if the robot only drove past."""
        for inspection in self._list_inspections():
            has_stopped = self._stopped_since_s is not None or not self._can_localize(inspection.station)
            if (has_stopped or inspection.view) and not inspection.is_finished:
                self._finish_and_record(inspection)
            self._unsaved_results += inspection.drain_results()
        self._current = None
        self._view_inspections = {}
        self._stopped_since_s = None

    def drain_results(self) -> list[AssetResult]:
        """Return the asset results produced since the last call."""
        results, self._unsaved_results = self._unsaved_results, []
        return results + [result for each in self._list_inspections() for result in each.drain_results()]

    def _list_inspections(self) -> list[Inspection]:
        return [self._current, *self._view_inspections.values()] if self._current else []

    def _start_view_inspection(self, inspection: Inspection, view: View) -> None:
        """Give `view` to the requested `inspection`, and leave the other views to the station's."""
        self._set_current_station(inspection.station)
        assert self._current is not None
        self._current.exclude_view(view)
        previous = self._view_inspections.get(view.name)
        self._unsaved_results += previous.drain_results() if previous else []
        self._view_inspections[view.name] = inspection
        self._last_view_goal_s = self._clock.elapsed_s

    def _update_requested_inspection(self, inspection: Inspection, robot_station: Station | None) -> None:
        """Complete the inspection of a goal once it settles or times out."""
        if not (inspection.is_settled or inspection.has_timed_out):
            return
        is_off_station = self._can_localize(inspection.station) and robot_station is not inspection.station
        failure_reason = N_("the robot was not at the station") if is_off_station else ""
        if inspection.view is None:
            self._complete_inspection(inspection, failure_reason)
            return
        self._finish_and_record(inspection, failure_reason)
        self._last_view_goal_s = self._clock.elapsed_s
        if self._stopped_since_s is None and not is_off_station:
            self._stopped_since_s = inspection.start_s

    def _update_automatic_inspection(self, inspection: Inspection) -> None:
        """Complete an inspection without a goal once the robot has stopped, and it settles or times out."""
        now_s = self._clock.elapsed_s
        # A robot that boots at a station waits for its detector to start.
        has_started = self._has_received_frame or now_s > self._settings.start_up_s
        is_stopped = self._poses.stationary_duration_s >= MIN_STOP_DURATION_S
        if self._stopped_since_s is None and has_started and is_stopped:
            self._stopped_since_s = now_s - MIN_STOP_DURATION_S
        if self._stopped_since_s is not None:
            duration_s = now_s - max(self._stopped_since_s, inspection.start_s, self._last_view_goal_s)
            delay_s, view_count = self._settings.asset_not_seen.delay_s, len(inspection.station.views)
            if inspection.is_settled or duration_s >= max(
                delay_s, view_count * (delay_s + _AIMING_ALLOWANCE_S)
            ):
                self._complete_inspection(inspection)

    def _can_localize(self, station: Station) -> bool:
        """Return whether both the station's pose and the robot's are known."""
        return station.pose is not None and self._poses.latest_pose is not None

    def _set_current_station(self, station: Station | None) -> None:
        """Switch to an automatic inspection of `station`, unless it is current or a goal is active."""
        current_station = self._current.station if self._current else None
        if self.requested_inspection or station is current_station:
            return
        self.finish_inspection()
        if station:
            self._current = Inspection(station, self._settings, self._clock, self._state_machine)

    def _complete_inspection(self, inspection: Inspection, failure_reason: str = "") -> None:
        self._finish_and_record(inspection, failure_reason)
        self.completed_count += 1

    def _finish_and_record(self, inspection: Inspection, failure_reason: str = "") -> None:
        if self._poses.is_stale and not inspection.has_results:
            failure_reason = N_("the pose input was stale")
        inspection.finish(failure_reason)
        self._record_visit(inspection)

    def _record_visit(self, inspection: Inspection) -> None:
        if inspection.is_visited or inspection.has_results:
            visit = self._current if inspection.view and self._current else inspection
            self.visits[inspection.station_name] = visit.start_ns
