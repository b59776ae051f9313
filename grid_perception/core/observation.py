"""The record that a detector sends to the alarm engine."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import Capture
from grid_perception.core.detections import Detections


class FrameStatus(str, Enum):
    """States whether a frame was usable. Empty detections imply an empty scene only under CLEAR."""

    CLEAR = "clear"
    DARK = "dark"
    WASHED_OUT = "washed_out"
    FROZEN = "frozen"
    BLURRED = "blurred"
    OBSTRUCTED = "obstructed"
    FOGGED = "fogged"
    NOISE = "noise"
    # An observation with one of the following statuses has no frame.
    NO_FRAMES = "no_frames"  # the detector is running, but receives no usable frames
    FAILED = "failed"  # the detector raised an exception
    NOT_INSPECTED = "not_inspected"  # a photo was dropped, or an interval of video was skipped
    NO_PHOTOS = "no_photos"  # the photo topic, which `camera` names, has no usable publisher


@dataclass(frozen=True, eq=False)
class Observation:
    """Holds one detector's result for one frame, or a status report without a frame."""

    task: str
    camera: str  # the source topic, which identifies the camera
    stamp_ns: int
    frame_id: str
    size_wh: SizeWH
    model_hash: str
    is_photo: bool
    frame_status: FrameStatus
    detections: Detections
    jpeg: bytes | None = None  # the evidence image: rate-limited, possibly downscaled, not yet anonymized
    detail: str = ""  # the cause, if frame_status is not CLEAR
    rotation_deg: int = 0  # of the frame; the size, the boxes and the image are all upright
    received_ns: int = 0  # of the frame
    capture: Capture = field(default_factory=Capture)  # not in the message: the alarm node adds it
