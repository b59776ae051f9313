"""One frame with its pose, asset matches and switch states: the input of debouncing and inspections."""

from __future__ import annotations

from typing import NamedTuple

from grid_perception.core.observation import Observation
from grid_perception.geometry.poses import Pose
from grid_perception.site.asset_matching import AssetMatches
from grid_perception.site.switch_positions import SwitchState


class FrameContext(NamedTuple):
    """An observation, and everything that the engine has derived from it."""

    observation: Observation
    pose: Pose | None
    track_ids: list[str]  # one for each detection
    matches: AssetMatches
    switch_states: list[SwitchState]  # one for each detection, or empty for the other tasks
    # The robot is approaching a station, so an unmatched switch may yet match an asset with other positions.
    is_match_pending: bool
    # The pose input has failed, so an image that registers may be of an identical object elsewhere.
    is_pose_stale: bool = False
    station_name: str = ""  # of the station whose tolerances contain `pose`
