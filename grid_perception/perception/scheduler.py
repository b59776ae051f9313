"""The frame scheduling policy, shared by the live worker and by replay."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from grid_perception.core.translation import N_

DEFAULT_PHOTO_QUEUE_SIZE = 32


class Schedulable(Protocol):
    """Describes a queue entry: any object that is either a photo or a video frame."""

    @property
    def is_photo(self) -> bool:
        """Return True for a photo, False for a video frame."""


FrameT = TypeVar("FrameT", bound=Schedulable)


@dataclass(frozen=True)
class DroppedFrame(Generic[FrameT]):
    """Holds a frame that was removed from the scheduler uninspected, and the reason to report."""

    frame: FrameT
    reason: str


class FrameScheduler(Generic[FrameT]):
    """Decides which frame a detector inspects next, and which frames it drops.

    It keeps only the newest video frame, which bounds latency, and queues photos in arrival order.
    It has no clock and no lock: the caller supplies timing and synchronisation.

    Args:
        photo_queue_size: The maximum number of queued photos, at least 1.
    """

    def __init__(self, photo_queue_size: int = DEFAULT_PHOTO_QUEUE_SIZE) -> None:
        self._video_queue: deque[FrameT] = deque(maxlen=1)
        self._photo_queue: deque[FrameT] = deque(maxlen=photo_queue_size)
        self._was_last_frame_video = False

    @property
    def has_frames(self) -> bool:
        """Return whether a video frame or a photo is queued."""
        return bool(self._video_queue or self._photo_queue)

    @property
    def has_video_frame(self) -> bool:
        """Return whether a video frame is queued."""
        return bool(self._video_queue)

    @property
    def queued_photo_count(self) -> int:
        """Return the number of queued photos."""
        return len(self._photo_queue)

    def submit_frame(self, frame: FrameT) -> DroppedFrame[FrameT] | None:
        """Queue `frame`, and return the oldest frame of the same kind if that was dropped to make room."""
        queue = self._photo_queue if frame.is_photo else self._video_queue
        dropped = None
        if len(queue) == queue.maxlen:
            reason = N_("the photo queue was full") if frame.is_photo else N_("the detector was busy")
            dropped = DroppedFrame(queue.popleft(), reason)
        queue.append(frame)
        return dropped

    def pop_next_frame(self) -> FrameT | None:
        """Remove and return the next frame to inspect, or None if no frame is queued.

        While both kinds are queued they alternate, so that neither video nor photos can starve the other.
        """
        if self._photo_queue and (self._was_last_frame_video or not self._video_queue):
            self._was_last_frame_video = False
            return self._photo_queue.popleft()
        if self._video_queue:
            self._was_last_frame_video = True
            return self._video_queue.popleft()
        return None

    def drop_queued_photos(self, reason: str) -> list[DroppedFrame[FrameT]]:
        """Empty the photo queue, and return its photos in arrival order, each with `reason`."""
        dropped = [DroppedFrame(photo, reason) for photo in self._photo_queue]
        self._photo_queue.clear()
        return dropped
