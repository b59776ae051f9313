"""The data model of the patrol report, read from a journal."""

from __future__ import annotations

import bisect
import itertools
import time
from dataclasses import dataclass
from functools import cached_property

from grid_perception.alarms.records import Alarm, AssetResult, Gap
from grid_perception.alarms.state_machine import sort_by_urgency
from grid_perception.core.clock import SECOND_NS, format_timestamp
from grid_perception.geometry.poses import Pose
from grid_perception.journal.command_queue import read_stored_site
from grid_perception.journal.database import Journal
from grid_perception.site.model import Site
from grid_perception.site.switch_positions import CANNOT_VERIFY


@dataclass
class Findings:
    """A snapshot of a journal's alarms, asset results, coverage gaps and route."""

    site: Site
    recording: str  # the bag's name for a replay; otherwise empty
    frame_counts: dict[str, int]  # inspected frames, by task
    last_frame_ns: int
    open_alarms: list[Alarm]  # most urgent first
    closed_alarms: list[Alarm]  # newest first
    assets: list[AssetResult]  # in the site file's order, followed by the unlisted selectors
    unvisited_stations: list[str]  # in the site file's order
    gaps: list[Gap]
    route: list[tuple[int, Pose]]  # (stamp_ns, pose), oldest first

    @classmethod
    def from_journal(cls, journal: Journal, max_age_h: float) -> Findings:
        """Read the findings from `journal`.

        Args:
            journal: An open journal.
            max_age_h: The age in hours beyond which a visit, or a result without a fault, no longer counts.
                It is measured from now, or from the last frame if the journal is a replay's.
        """
        site = read_stored_site(journal)
        open_alarms = sort_by_urgency(journal.read_alarms())
        last_frame_ns = journal.get_metadata("last_frame_ns", 0)
        results_by_asset = {result.asset: result for result in journal.read_results()}
        recording = journal.get_metadata("recording", "")
        oldest_valid_ns = (last_frame_ns if recording else time.time_ns()) - max_age_h * 3600 * SECOND_NS
        visits = journal.get_metadata("visits", {})
        faults_by_asset = {  # Reversed, so that each asset keeps its most urgent alarm.
            alarm.subject.asset: alarm
            for alarm in reversed(open_alarms)
            if alarm.active and alarm.kind != "asset_not_seen" and alarm.verdict != "rejected"
        }
        assets = []
        for asset, station in site.station_of_asset.items():
            result = results_by_asset.pop(asset, None)
            if result is None:
                result = AssetResult(asset=asset, station=station, detail="its station was not inspected")
            assets.append(_resolve_asset_result(result, faults_by_asset.get(asset), oldest_valid_ns))
        # A journal from a release that stored no visits shows them only in its results.
        visited = {name for name, stamp_ns in visits.items() if stamp_ns >= oldest_valid_ns} | {
            asset.station for asset in assets if asset.position and asset.stamp_ns >= oldest_valid_ns
        }
        assets += [  # A later visit renews the result of a selector that is still unlisted.
            result
            for result in results_by_asset.values()
            if result.result == "unverified"
            and result.stamp_ns >= max(oldest_valid_ns, visits.get(result.station, 0))
        ]
        return cls(
            site=site,
            recording=recording,
            frame_counts=journal.get_metadata("frames", {}),
            last_frame_ns=last_frame_ns,
            open_alarms=open_alarms,
            closed_alarms=journal.read_alarms(is_open=False)[::-1],
            assets=assets,
            unvisited_stations=[station.name for station in site.stations if station.name not in visited],
            gaps=journal.read_gaps(),
            route=journal.read_route(),
        )

    @property
    def all_alarms(self) -> list[Alarm]:
        """The open alarms, followed by the closed alarms."""
        return self.open_alarms + self.closed_alarms

    @cached_property
    def urgent_alarms(self) -> list[Alarm]:
        """The open alarms that require operator action."""
        return [alarm for alarm in self.open_alarms if alarm.requires_action]

    @cached_property
    def assets_by_station(self) -> dict[str, list[AssetResult]]:
        """The asset results, keyed by station name, which is "" for selectors away from any station."""
        station_of_asset = self.site.station_of_asset
        groups: dict[str, list[AssetResult]] = {}
        for result in self.assets:
            groups.setdefault(station_of_asset.get(result.asset, result.station), []).append(result)
        return groups

    def get_route_poses(self) -> list[Pose]:
        """Return all poses of the route, oldest first."""
        return [pose for _, pose in self.route]

    def get_gap_poses(self, gap: Gap) -> list[Pose]:
        """Return the poses from the start of `gap` to its end, without consecutive duplicates."""
        start_index = bisect.bisect(self.route, (gap.start_ns,))
        end_index = bisect.bisect(self.route, (gap.end_ns,))
        poses = [gap.start_pose, *(pose for _, pose in self.route[start_index:end_index]), gap.end_pose]
        return [pose for pose, _ in itertools.groupby(poses) if pose]

    def count_assets(self, result: str) -> int:
        """Return the number of assets whose result is `result`."""
        return sum(asset.result == result for asset in self.assets)


def _resolve_asset_result(result: AssetResult, fault: Alarm | None, oldest_valid_ns: float) -> AssetResult:
    """Return `result`, changed to "abnormal" by an active `fault`, or to "not_seen" if it is stale."""
    if fault:
        return result.model_copy(update={"result": "abnormal", "detail": result.detail or fault.message})
    if result.result in ("normal", "unverified") and result.stamp_ns < oldest_valid_ns:
        detail = f"last seen at {format_timestamp(result.stamp_ns)}, when it was {result.position}"
        return AssetResult(
            asset=result.asset, station=result.station, detail=detail, stamp_ns=result.stamp_ns
        )
    if result.result == "normal" and result.verification == CANNOT_VERIFY:  # as earlier releases stored it
        return result.model_copy(update={"result": "unverified"})
    return result
