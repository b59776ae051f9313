"""Produces an `unverified` result for each selector that has neither an asset nor known positions."""

from __future__ import annotations

from typing import Iterator

from grid_perception.alarms.frame_context import FrameContext
from grid_perception.alarms.records import AssetResult
from grid_perception.core.translation import N_
from grid_perception.site.switch_positions import CANNOT_VERIFY, POSITIONS_UNKNOWN, find_nearest_detent_deg

_REPEAT_FRAME_COUNT = 10_000  # renews the result of a selector that stays in view, before it ages
_MAX_TRACK_COUNT = 1000


class UnlistedSelectorReporter:
    """Reports a track once it has been detected in `min_frame_count` frames, or in a photo."""

    def __init__(self, min_frame_count: int) -> None:
        self._min_frame_count = min_frame_count
        self._frame_counts: dict[str, int] = {}  # by track id, least recently detected first

    def generate_results(
        self, frame: FrameContext, station_name: str, stamp_ns: int
    ) -> Iterator[AssetResult]:
        """Yield the results that are due in `frame`, named by their angle and location."""
        for index, state in enumerate(frame.switch_states):
            is_listed = state.asset or index in frame.matches.other_station_indices
            if is_listed or state.position.name != POSITIONS_UNKNOWN:
                continue
            frame_count = self._frame_counts[state.track_id] = self._frame_counts.pop(state.track_id, 0) + 1
            if len(self._frame_counts) > _MAX_TRACK_COUNT:
                del self._frame_counts[next(iter(self._frame_counts))]
            if frame.observation.is_photo or frame_count % _REPEAT_FRAME_COUNT == self._min_frame_count:
                location = station_name or _describe_location(frame)
                yield AssetResult(
                    asset=f"unlisted selector at {find_nearest_detent_deg(state.angle_deg)}° ({location})",
                    station=station_name,
                    result="unverified",
                    position=POSITIONS_UNKNOWN,
                    verification=CANNOT_VERIFY,
                    detail=N_("list its positions in the site file, or set unlisted_positions_deg"),
                    stamp_ns=stamp_ns,
                )


def _describe_location(frame: FrameContext) -> str:
    pose, observation = frame.pose, frame.observation
    if pose:
        return f"{pose.y:.4f}, {pose.x:.4f}" if pose.gps else f"x {round(pose.x)} m, y {round(pose.y)} m"
    return observation.frame_id or observation.camera
