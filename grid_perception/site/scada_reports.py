"""The last position that SCADA has reported for each asset, and its age."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple

from grid_perception.core.clock import SECOND_NS, Clock
from grid_perception.site.model import Asset, normalize_position_name


class _Report(NamedTuple):
    position_name: str  # as SCADA spells it
    stamp_ns: int
    arrival_ns: int  # on the node's clock, so that the age survives a restart
    arrival_s: float | None = None  # on the monotonic clock; None if the report is from an earlier run


class ScadaReports:
    """Holds the reports of the assets that SCADA is responsible for."""

    def __init__(self, clock: Clock, assets: Mapping[str, Asset], max_age_s: float) -> None:
        """Create an empty set of reports, in which one older than `max_age_s` verifies nothing."""
        self.has_received_report = False  # since start-up
        self._clock = clock
        self._assets = assets
        self._max_age_s = max_age_s
        self._reports: dict[str, _Report] = {}  # by asset name

    def __contains__(self, asset_name: str) -> bool:
        return asset_name in self._reports

    def __len__(self) -> int:
        return len(self._reports)

    def require_assets(self, asset_names: Iterable[str]) -> None:
        """Make SCADA responsible for `asset_names`, which are stale until it reports them."""
        for name in self._assets.keys() & asset_names:
            self._reports.setdefault(name, _Report("", 0, 0))

    def restore_reports(self, stored: Mapping[str, Any]) -> None:
        """Add the reports that `export_reports` returned in an earlier run, unless newer ones exist."""
        for name in stored.keys() & self._assets.keys():
            if name not in self._reports or self._reports[name].arrival_s is None:
                self._reports[name] = _Report(*stored[name])

    def export_reports(self) -> dict[str, Any]:
        """Return the received reports as JSON values, by asset name."""
        return {name: report[:3] for name, report in self._reports.items() if report.arrival_ns}

    def update_positions(self, stamp_ns: int, positions: Mapping[str, str]) -> bool:
        """Store the position of each known asset, and return whether any differs from its last report."""
        has_changed = False
        for name in positions.keys() & self._assets.keys():
            previous = self._reports.get(name)
            has_changed |= previous is None or previous.position_name != positions[name]
            self._reports[name] = _Report(
                positions[name], stamp_ns, self._clock.now_ns, self._clock.elapsed_s
            )
            self.has_received_report = True
        return has_changed

    def get_position(self, asset_name: str, stamp_ns: int) -> str:
        """Return the asset's position at `stamp_ns` as the site file spells it, or "" if stale or invalid."""
        report = self._reports[asset_name]
        if report.arrival_s is None:
            # The magnitude, since the clock may have been set back during the restart.
            age_s = abs(self._clock.now_ns - report.arrival_ns) / SECOND_NS
        else:
            age_s = self._clock.elapsed_s - report.arrival_s
        if report.stamp_ns and stamp_ns:
            age_s = max(age_s, (stamp_ns - report.stamp_ns) / SECOND_NS)
        if age_s > self._max_age_s:
            return ""
        position_name = normalize_position_name(report.position_name)
        if position_name == "intermediate":
            return position_name
        return self._assets[asset_name].find_position(position_name)

    def list_stale_assets(self) -> list[str]:
        """Return the sorted names of the assets that have no current, valid report."""
        return sorted(name for name in self._reports if not self.get_position(name, self._clock.now_ns))
