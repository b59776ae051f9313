"""The detections of one frame, as parallel arrays with one element per object."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Sequence

import numpy as np
from numpy.typing import NDArray

from grid_perception.core.arrays import Floats, Indices, Mask


@dataclass(frozen=True, eq=False)
class SwitchReadings:
    """Holds the measured geometry of each switch.

    Angles are counter-clockwise from +x as displayed. NaN means that the switch is unreadable.
    """

    kinds: NDArray[np.str_]  # "handle" (a quarter turn) or "selector"
    plate_angles_deg: Floats  # on the face plate, corrected for perspective and camera roll
    image_angles_deg: Floats  # in the image plane
    uncertainties_deg: Floats  # of the plate angle
    is_directed: Mask  # True: the angles are directions, 0 to 360; False: they are axes, 0 to 180
    plate_corners: Floats  # N x 4 x 2 in source pixels, clockwise from the top left

    def __getitem__(self, selection: Indices | Mask) -> SwitchReadings:
        return SwitchReadings(*(getattr(self, column.name)[selection] for column in fields(self)))


@dataclass(frozen=True, eq=False)
class Detections:
    """Holds the boxes, scores and classes of the objects in one frame.

    `Detections(class_names)` is empty. Indexing with an index array or a mask selects a subset.
    """

    class_names: tuple[str, ...]
    xyxy: Floats = field(default_factory=lambda: np.empty((0, 4), np.float32))  # in source pixels
    scores: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    class_ids: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # indices into class_names
    track_ids: NDArray[np.str_] | None = None
    switches: SwitchReadings | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Indices | Mask) -> Detections:
        return Detections(
            self.class_names,
            self.xyxy[selection],
            self.scores[selection],
            self.class_ids[selection],
            None if self.track_ids is None else self.track_ids[selection],
            None if self.switches is None else self.switches[selection],
        )

    @property
    def names(self) -> list[str]:
        """Return the class name of each detection."""
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    @staticmethod
    def concatenate(parts: Sequence[Detections]) -> Detections:
        """Concatenate one or more results with the same classes, dropping `track_ids` and `switches`."""
        return Detections(
            parts[0].class_names,
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
        )


def label_boxes(labelled_boxes: Sequence[tuple[str, Sequence[float]]]) -> Detections:
    """Return one detection with score 1 for each (class name, xyxy) pair."""
    return Detections(
        tuple(class_name for class_name, _ in labelled_boxes),
        np.array([xyxy for _, xyxy in labelled_boxes], np.float32).reshape(-1, 4),
        np.ones(len(labelled_boxes), np.float32),
        np.arange(len(labelled_boxes)),
    )
