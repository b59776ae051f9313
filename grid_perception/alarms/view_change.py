"""Infers from the switch detector's video that the robot has moved since its last pose message."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats
from grid_perception.core.observation import Observation
from grid_perception.site.asset_matching import AssetMatches

# In image sizes. AMCL publishes after 25 cm or 11°, which shifts a cabinet by less than this.
_MAX_SHIFT = 1.0
_MIN_STABLE_DURATION_S = 1.0
_MAX_INTERRUPTION_S = 3.0  # a longer one suffices to drive to another cabinet
_MIN_STABLE_IOU = 0.5


class ViewChange(Enum):
    """The result of comparing a frame with the earlier frames."""

    NONE = auto()
    MOVED = auto()
    # The assets have reappeared at the same pixels: after an occlusion, or on an identical cabinet.
    INTERRUPTED = auto()


class ViewChangeDetector:
    """Follows the switches in one camera's video. Create a new one at each pose message."""

    def __init__(self) -> None:
        self._centres: dict[str, Floats] = {}  # in the last frame, by track id, in image sizes
        self._shift = np.zeros(2)
        self._asset_boxes: dict[str, Floats] = {}  # of the last stable view, by asset name
        self._stable_since_s = 0.0
        self._last_match_s = 0.0

    def add_frame(self, observation: Observation, matches: AssetMatches, time_s: float) -> ViewChange:
        """Record the frame that arrived at `time_s`, and return how the view has changed."""
        self._accumulate_shift(observation)
        if np.abs(self._shift).max() > _MAX_SHIFT:
            return ViewChange.MOVED
        if not matches.assets:
            return ViewChange.NONE
        asset_boxes = {
            asset.name: observation.detections.xyxy[index] for index, asset in matches.assets.items()
        }
        is_same_view = self._has_same_boxes(asset_boxes)
        was_stable = self._last_match_s - self._stable_since_s >= _MIN_STABLE_DURATION_S
        was_interrupted = was_stable and time_s - self._last_match_s > _MAX_INTERRUPTION_S
        self._last_match_s = time_s
        if not is_same_view:
            self._asset_boxes, self._stable_since_s = {}, time_s
        self._asset_boxes = {**asset_boxes, **self._asset_boxes}
        if not was_interrupted:
            return ViewChange.NONE
        return ViewChange.INTERRUPTED if is_same_view else ViewChange.MOVED

    def _accumulate_shift(self, observation: Observation) -> None:
        """Add the median displacement of the tracks that continue from the last frame."""
        detections = observation.detections
        track_ids = [] if detections.track_ids is None else detections.track_ids.tolist()
        centres = dict(zip(track_ids, boxes.compute_centres(detections.xyxy) / observation.size_wh))
        steps = [centres[track_id] - self._centres[track_id] for track_id in centres.keys() & self._centres]
        if steps:
            self._shift += np.median(steps, axis=0)
        self._centres = centres

    def _has_same_boxes(self, asset_boxes: dict[str, Floats]) -> bool:
        """Return whether most assets that both views contain are at the same pixels."""
        names = list(asset_boxes.keys() & self._asset_boxes)
        if not names:
            return bool(self._asset_boxes)  # an occlusion has moved to other assets
        previous_xyxy = np.array([self._asset_boxes[name] for name in names])
        ious = boxes.compute_iou(previous_xyxy, np.array([asset_boxes[name] for name in names])).diagonal()
        return bool(np.median(ious) > _MIN_STABLE_IOU)
