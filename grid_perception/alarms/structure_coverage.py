"""Records which of the site's towers and poles were in view of a usable image."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from grid_perception.core.clock import SECOND_NS
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.site.camera_fix import compute_camera_fix
from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure

PHOTOGRAPHED_METADATA = "photographed"  # the stamp of each structure's last image, by label
_VIDEO_PERIOD_NS = SECOND_NS // 2  # between the video frames that are looked up


class StructureCoverage:
    """Accumulates the time at which each structure was last photographed."""

    def __init__(self, structures: Sequence[Structure]) -> None:
        self._index = StructureIndex(structures) if structures else None
        self._stamps_by_label: dict[str, int] = {}
        self._last_video_stamp_ns = -_VIDEO_PERIOD_NS
        self._has_unsaved_changes = False

    def restore_stamps(self, stamps_by_label: Mapping[str, int]) -> None:
        """Add the stamps that an earlier run stored under `PHOTOGRAPHED_METADATA`."""
        self._stamps_by_label = {**stamps_by_label, **self._stamps_by_label}

    def on_observation(self, observation: Observation, now_ns: int) -> None:
        """Record the structure that a clear frame shows. `now_ns` replaces a stamp of 0."""
        if (
            not self._index
            or not observation.capture.pose
            or observation.frame_status is not FrameStatus.CLEAR
        ):
            return
        stamp_ns = observation.stamp_ns or now_ns
        if not observation.is_photo:
            if abs(stamp_ns - self._last_video_stamp_ns) < _VIDEO_PERIOD_NS:
                return
            self._last_video_stamp_ns = stamp_ns
        fix = compute_camera_fix(observation.capture, observation.rotation_deg)
        for structure in fix.find_structures(self._index) if fix else ():
            self._stamps_by_label[structure.label] = stamp_ns
            self._has_unsaved_changes = True

    def drain_metadata(self) -> dict[str, Any]:
        """Return the journal's metadata, if it changed since the last call."""
        has_changes, self._has_unsaved_changes = self._has_unsaved_changes, False
        return {PHOTOGRAPHED_METADATA: dict(self._stamps_by_label)} if has_changes else {}
