"""The inspection of one station, which gives each asset a result."""

from __future__ import annotations

from typing import Protocol

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.records import AssetResult, AssetStatus, Evidence, Subject, make_asset_key
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.alarms.unlisted_selectors import UnlistedSelectorReporter
from grid_perception.core.clock import Clock
from grid_perception.core.observation import FrameStatus
from grid_perception.core.translation import N_
from grid_perception.site.model import Station, View
from grid_perception.site.switch_positions import AGREES, CANNOT_VERIFY, POSITIONS_UNKNOWN, SwitchState

# The results must be stable this long before the inspection finishes, so that a second image checks the
# asset matches.
SETTLING_TIME_S = 1.0
_HIDDEN_REASON = N_("it was hidden, or out of view")
_OTHER_VIEW_REASON = N_("the camera showed another view of the station")


class InspectionStatus(Protocol):
    """A read-only view of an inspection, which reflects its progress."""

    @property
    def station_name(self) -> str:
        """Return the name of the inspected station."""

    @property
    def pending_assets(self) -> list[str]:
        """Return the names of the assets that have no result yet."""

    @property
    def is_finished(self) -> bool:
        """Return whether the inspection has finished or was cancelled."""

    @property
    def final_results(self) -> list[AssetResult] | None:
        """Return each asset's result at the time of finishing, or None until then."""

    @property
    def is_visited(self) -> bool:
        """Return whether the inspection has finished with the robot at the station."""

    @property
    def is_all_normal(self) -> bool:
        """Return whether the station was visited, and every result is normal."""


class Inspection:
    """Collects a result for each asset of one station, or of one of its views.

    It keeps processing frames after it finishes, so that an asset that appears late still clears its alarm.
    """

    def __init__(
        self,
        station: Station,
        settings: AlarmSettings,
        clock: Clock,
        state_machine: AlarmStateMachine,
        timeout_s: float | None = None,
        view: View | None = None,
    ) -> None:
        """Start an inspection of `view`, or of all views. `timeout_s` is None if there is no inspect goal."""
        self.station = station
        self.view = view
        # The names of the inspected views, by asset name. A station without views has the view "".
        self._view_names = {
            asset.name: each.name
            for each in ([view] if view else station.list_views())
            for asset in each.assets
        }
        self.is_requested = timeout_s is not None
        self.start_s = clock.elapsed_s
        self.start_ns = clock.now_ns
        self.final_results: list[AssetResult] | None = None
        self.is_visited = False
        self._settings = settings
        self._clock = clock
        self._state_machine = state_machine
        self._timeout_s = timeout_s
        self._last_change_s = clock.elapsed_s
        self._frame_count = 0
        # These three are keyed by asset name. A reading is (position name, verification).
        self._results: dict[str, AssetResult] = {}
        self._consecutive_readings: dict[str, tuple[tuple[str, str], int]] = {}  # the reading, and its count
        self._failure_reasons: dict[str, str] = {}
        self._default_failure_reason = N_("no frame came from the switch detector")
        self._matched_views: set[str] = set()
        self._last_image_frames: dict[str, FrameContext] = {}  # by matched view; "" has the last of all
        self._unsaved_results: list[AssetResult] = []
        self._selector_reporter = UnlistedSelectorReporter(settings.switch_not_thrown.frames)
        self._unlisted_results: dict[str, AssetResult] = {}  # by their generated name

    @property
    def station_name(self) -> str:
        """Return the name of the inspected station."""
        return self.station.name

    @property
    def pending_assets(self) -> list[str]:
        """Return the names of the assets that have no result yet."""
        return [name for name in self._view_names if name not in self._results]

    @property
    def is_settled(self) -> bool:
        """Return whether every asset has a result, and none has changed for `SETTLING_TIME_S`."""
        return not self.pending_assets and self._clock.elapsed_s - self._last_change_s >= SETTLING_TIME_S

    @property
    def has_timed_out(self) -> bool:
        """Return whether the inspect goal's timeout has elapsed."""
        return self._timeout_s is not None and self._clock.elapsed_s - self.start_s >= self._timeout_s

    @property
    def is_finished(self) -> bool:
        """Return whether the inspection has finished or was cancelled."""
        return self.final_results is not None

    @property
    def is_all_normal(self) -> bool:
        """Return whether the station was visited, and every result is normal."""
        return self.is_visited and all(result.result == "normal" for result in self.final_results or [])

    @property
    def has_results(self) -> bool:
        """Return whether any of the station's assets has been seen."""
        return bool(self._results)

    def exclude_view(self, view: View) -> None:
        """Leave the assets of `view` to another inspection."""
        for asset in view.assets:
            self._view_names.pop(asset.name, None)
            self._results.pop(asset.name, None)

    def drain_results(self) -> list[AssetResult]:
        """Return the results produced since the last call."""
        results, self._unsaved_results = self._unsaved_results, []
        return results

    def process_frame(self, frame: FrameContext) -> None:
        """Update the assets' results from a frame of the switch detector, or record why it is unusable."""
        observation = frame.observation
        self._frame_count += 1
        # Without stamps, the first frame may have been captured before the goal arrived.
        is_fresh = observation.stamp_ns >= self.start_ns if observation.stamp_ns else self._frame_count > 1
        if self.is_requested and not self.is_finished and not is_fresh:
            self._default_failure_reason = N_(
                "every frame was stamped before the request (with a bag, set use_sim_time)"
            )
            return
        view_name = frame.matches.view_name
        is_matched = frame.matches.station is self.station and view_name in self._view_names.values()
        if observation.jpeg:
            self._last_image_frames.update({"": frame, view_name if is_matched else "": frame})
        if observation.frame_status is not FrameStatus.CLEAR:
            status_text = observation.frame_status.value.replace("_", " ")
            self._default_failure_reason = N_("the picture was {status}").format(status=status_text)
        elif frame.is_pose_stale:
            self._default_failure_reason = N_("the pose input was stale")
        elif not (self.station.assets or self.station.views):
            self._report_unlisted_selectors(frame)
        elif is_matched:
            self._matched_views.add(view_name)
            self._default_failure_reason = _HIDDEN_REASON
            alarmed_assets = {
                alarm.subject.asset for alarm in self._state_machine.open_alarms.list_resident()
            }
            for state in frame.switch_states:
                if state.asset and (state.asset in alarmed_assets or self._check_for_change(state)):
                    self._update_result(state, frame)
            self._report_unlisted_selectors(frame)
        elif frame.matches.station is self.station:
            self._default_failure_reason = _OTHER_VIEW_REASON
        else:
            self._default_failure_reason = N_("the view could not be matched to the station's picture")

    def cancel(self) -> None:
        """Finish the inspection without raising any alarm."""
        self.final_results = [
            self._results.get(name) or self._make_not_seen_result(name) for name in self._view_names
        ] + list(self._unlisted_results.values())

    def finish(self, failure_reason: str = "") -> None:
        """Finish the inspection, and raise `asset_not_seen` for each asset that has no result.

        Args:
            failure_reason: Why the station was not visited, or "" if it was. It is the detail for the assets
                that have no reason of their own, in place of the reason from the last frame.
        """
        self.is_visited = not failure_reason
        self._default_failure_reason = failure_reason or self._default_failure_reason
        self.cancel()
        now_ns = self._clock.now_ns
        for asset_name in self.pending_assets:
            # An image of another view would mislead, unless the goal was for this view alone.
            frame = self._last_image_frames.get("" if self.view else self._view_names[asset_name])
            if frame:
                evidence = Evidence.from_observation(frame.observation, frame.pose)
            else:
                evidence = Evidence(stamp_ns=now_ns, pose=self.station.target_pose)
            result = self._make_not_seen_result(asset_name)
            self._unsaved_results.append(result)
            subject = Subject.from_asset(asset_name, self.station.name)
            message = N_("{asset} was not seen: {detail}").format(asset=asset_name, detail=result.detail)
            self._state_machine.activate_alarm("asset_not_seen", subject, message, now_ns, evidence)

    def _report_unlisted_selectors(self, frame: FrameContext) -> None:
        stamp_ns = max(self._clock.now_ns, self.start_ns)
        for result in self._selector_reporter.generate_results(frame, self.station.name, stamp_ns):
            self._unlisted_results[result.asset] = result
            self._unsaved_results.append(result)

    def _check_for_change(self, state: SwitchState) -> bool:
        """Return whether `state` may change its asset's result, and reset its reading count if not.

        This is the fast path: most detections repeat a normal result.
        """
        result = self._results.get(state.asset)
        if result is None or result.result != "normal":
            return True
        has_changed = (result.position, result.verification) != (state.position.name, state.verification)
        if not has_changed:
            self._consecutive_readings.pop(state.asset, None)
        return has_changed

    def _update_result(self, state: SwitchState, frame: FrameContext) -> None:
        """Record the asset's result once its reading is stable and consistent with its alarms."""
        name, position, stamp_ns = state.asset, state.position, frame.observation.stamp_ns
        if position.is_seated is None and position.name != POSITIONS_UNKNOWN:
            self._failure_reasons[name] = N_("its position was {state}").format(state=position.name)
            return
        reading = position.name, state.verification
        previous_reading, reading_count = self._consecutive_readings.get(name, (reading, 0))
        reading_count = reading_count + 1 if reading == previous_reading else 1
        self._consecutive_readings[name] = reading, reading_count
        self._failure_reasons[name] = N_("it was not seen steadily for long enough")
        if reading_count < self._settings.switch_not_thrown.frames and not frame.observation.is_photo:
            return

        key = make_asset_key(name)
        has_mismatch_alarm = self._state_machine.is_active("switch_mismatch", key)
        has_alarm = has_mismatch_alarm or self._state_machine.is_active("switch_not_thrown", key)
        fault = state.describe_fault()
        if not fault and has_mismatch_alarm and state.verification != AGREES:
            fault = N_("its mismatch cannot be checked again")
        elif not fault and has_alarm and position.name == POSITIONS_UNKNOWN:
            fault = N_("it was between detents, and cannot be checked again without its positions")
        previous = self._results.get(name)
        if bool(fault) != has_alarm:
            # The handle may be moving, so wait for the debouncer to raise or clear the alarm.
            if previous and not self.is_finished:
                del self._results[name]
            return

        self._state_machine.deactivate_alarm("asset_not_seen", key, stamp_ns)
        status, detail = _classify_result(state, fault)
        if previous and previous.result == status and (previous.position, previous.verification) == reading:
            return
        self._results[name] = AssetResult(
            asset=name,
            station=self.station.name,
            result=status,
            position=position.name,
            verification=state.verification,
            detail=detail,
            stamp_ns=stamp_ns or self._clock.now_ns,
        )
        self._unsaved_results.append(self._results[name])
        self._last_change_s = self._clock.elapsed_s

    def _make_not_seen_result(self, asset_name: str) -> AssetResult:
        detail, view_name = self._default_failure_reason, self._view_names[asset_name]
        if view_name in self._matched_views and view_name:
            detail = _HIDDEN_REASON
        elif view_name and detail == _HIDDEN_REASON:
            detail = _OTHER_VIEW_REASON
        detail = self._failure_reasons.get(asset_name, detail)
        return AssetResult(
            asset=asset_name, station=self.station.name, detail=detail, stamp_ns=self._clock.now_ns
        )


def _classify_result(state: SwitchState, fault: str) -> tuple[AssetStatus, str]:
    """Return the result of a switch with a stable reading, and its detail."""
    if fault:
        return "abnormal", fault
    if state.verification != CANNOT_VERIFY:
        return "normal", ""
    if state.position.name == POSITIONS_UNKNOWN:
        return "unverified", N_("it is at {angle}°, and the site file lists no positions for it").format(
            angle=f"{state.angle_deg:.0f}"
        )
    if not state.expected:
        return "unverified", N_("SCADA has no current, valid position for it")
    return "unverified", N_("its pointing end could not be read")
