"""Classification of a frame as usable, degraded or frozen."""

from __future__ import annotations

import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus
from grid_perception.core.translation import N_
from grid_perception.perception.image_quality import classify_image_quality

# A detection with this score shows that a plain image is usable, as for one switch on a blank panel.
_QUALITY_OVERRIDE_SCORE = 0.6


def classify_frame_status(frame: Frame, is_frozen: bool, detections: Detections) -> tuple[FrameStatus, str]:
    """Return a frame's status and its description, which is empty for CLEAR.

    Args:
        frame: A video frame or a photo.
        is_frozen: The result of `FrozenFrameDetector.is_frozen`. An image quality fault takes precedence.
        detections: The detections in the frame.
    """
    status, detail = classify_image_quality(frame.pixels)
    # Blur hides small objects, even if a large one is still detected.
    is_overridable = status not in (FrameStatus.CLEAR, FrameStatus.BLURRED)
    if is_overridable and (detections.scores >= _QUALITY_OVERRIDE_SCORE).any():
        status, detail = FrameStatus.CLEAR, ""
    if is_frozen and status is FrameStatus.CLEAR:
        return FrameStatus.FROZEN, N_("the camera sends the very same picture again and again")
    return status, detail


class FrozenFrameDetector:
    """Distinguishes a frozen camera from a static scene, in which sensor noise makes every frame differ.

    A video encoder removes that noise between key frames, so only a long run of identical frames counts.
    """

    _MIN_FROZEN_DURATION_S = 5.0
    _MIN_REPEAT_COUNT = 5

    def __init__(self) -> None:
        self._previous_images: tuple[Pixels, Pixels] | None = None
        self._repeat_count = 0
        self._last_change_s = 0.0

    def add_frame(self, pixels: Pixels, grey_sample: Pixels, time_s: float) -> bool:
        """Record the next frame, and return whether it is identical to the previous one.

        Args:
            pixels: The frame's pixels.
            grey_sample: A subsample of them. It is compared first, which is cheaper when frames differ.
            time_s: The frame's time, on a monotonic clock.
        """
        is_repeat = False
        if self._previous_images is not None:
            previous_sample, previous_pixels = self._previous_images
            is_repeat = np.array_equal(previous_sample, grey_sample) and np.array_equal(
                previous_pixels, pixels
            )
        self._previous_images = grey_sample, pixels
        if is_repeat:
            self._repeat_count += 1
        else:
            self._repeat_count = 0
            self._last_change_s = time_s
        return is_repeat

    def is_frozen(self, time_s: float) -> bool:
        """Return whether, at `time_s`, the image has not changed for at least 5 s and 5 frames."""
        return (
            self._repeat_count >= self._MIN_REPEAT_COUNT
            and time_s - self._last_change_s >= self._MIN_FROZEN_DURATION_S
        )
