"""Live video. Browsers request each frame, so that a stalled or absent one causes no work."""

from __future__ import annotations

import asyncio
import base64
import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from grid_perception.console.protocol import run_in_thread
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections, label_boxes
from grid_perception.core.frame import Frame, fit_size
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.rotation import rotate_frame
from grid_perception.core.taxonomy import SWITCH_UNREADABLE, VIOLATION_CLASSES
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.sources.photos import encode_jpeg

_VIEWER_TIMEOUT_S = 5.0
_OVERLOAD_TIMEOUT_S = 1.0
_MAX_LONG_SIDE_PX = 960
_JPEG_QUALITY = 75
_THREAD_NICENESS = 10
_IMAGE_POLL_INTERVAL_S = 0.05
_OBSERVATION_HISTORY_LENGTH = 64  # of each detector: two seconds at 30 Hz
_MAX_SIMULTANEOUS_OFFSET_NS = SECOND_NS // 4  # between a frame's stamp and that of boxes that fit it
_MAX_DELAYED_OFFSET_NS = 3 * SECOND_NS


class CameraImage(Protocol):
    """An image that has arrived, and is decoded on demand."""

    arrival_ns: int  # on the monotonic clock

    def decode_frame(self) -> Frame:
        """Return the frame as the camera took it, or raise UserError."""


class EncodedFrame(NamedTuple):
    """A frame with pixelated faces, which all viewers share."""

    arrival_ns: int
    stamp_ns: int
    size_wh: tuple[int, int]  # of the source frame
    jpeg_base64: str


class LiveCamera:
    """The newest image of one camera, and its detectors' recent results. Any thread may submit them.

    Attributes:
        name: The topic, or the URL without credentials.
        is_photo: Whether it delivers independent photos.
        frame: The last encoded frame, or None.
        error: Why the last image could not be encoded, or "".
        no_frames_reason: The most likely cause if no images arrive.
        rotation_deg: The clockwise rotation that the detectors apply, or None until one has reported it.
    """

    def __init__(self, name: str, is_photo: bool) -> None:
        self.name = name
        self.is_photo = is_photo
        self.frame: EncodedFrame | None = None
        self.error = ""
        self.no_frames_reason = ""
        self.rotation_deg: int | None = None
        self._pending_images: deque[CameraImage] = deque(maxlen=1)
        self._observations_by_task: dict[str, tuple[Observation, ...]] = {}
        self._last_request_s = -_VIEWER_TIMEOUT_S

    @property
    def is_watched(self) -> bool:
        """Return whether a browser has requested a frame recently."""
        return time.monotonic() - self._last_request_s < _VIEWER_TIMEOUT_S

    def record_request(self) -> None:
        """Mark the camera as watched. After a pause, the earlier frame and results are discarded."""
        if not self.is_watched:
            self.frame, self.error, self._observations_by_task = None, "", {}
            self._pending_images.clear()
            self.rotation_deg = self.rotation_deg if self.is_photo else None  # Video results follow at once.
        self._last_request_s = time.monotonic()

    def submit_image(self, image: CameraImage) -> None:
        """Replace any image that has not been encoded by `image`."""
        self._pending_images.append(image)

    def take_image(self) -> CameraImage | None:
        """Remove and return the image that has not been encoded, or return None."""
        return self._pending_images.pop() if self._pending_images else None

    def submit_observation(self, observation: Observation) -> None:
        """Add a detector's result for one frame."""
        self.rotation_deg = observation.rotation_deg
        history = (observation, *self._observations_by_task.get(observation.task, ()))
        self._observations_by_task = {
            **self._observations_by_task,
            observation.task: history[:_OBSERVATION_HISTORY_LENGTH],
        }

    def match_observations(self, stamp_ns: int, max_offset_ns: int) -> list[Observation]:
        """Return each detector's result that is nearest to `stamp_ns`, if within `max_offset_ns`."""
        nearest = [
            min(history, key=lambda observation: abs(observation.stamp_ns - stamp_ns))
            for history in self._observations_by_task.values()
        ]
        max_offset_ns = 0 if self.is_photo else max_offset_ns
        return [result for result in nearest if abs(result.stamp_ns - stamp_ns) <= max_offset_ns]

    def describe_results(self, frame: EncodedFrame) -> list[dict[str, Any]]:
        """Return each detector's status and boxes for `frame`. Those of an earlier frame are delayed."""
        return [
            {
                "task": observation.task,
                "fault": ""
                if observation.frame_status is FrameStatus.CLEAR
                else observation.frame_status.value,
                "is_delayed": abs(observation.stamp_ns - frame.stamp_ns) > _MAX_SIMULTANEOUS_OFFSET_NS,
                "boxes": _describe_boxes(observation.detections),
            }
            for observation in self.match_observations(frame.stamp_ns, _MAX_DELAYED_OFFSET_NS)
        ]


class LiveView:
    """Encodes the frames of `cameras` on one thread, once for all viewers.

    Args:
        anonymizer: Pixelates the faces in each frame.
        max_rate_hz: The maximum frame rate of each camera.

    Attributes:
        cameras: The cameras by name. Another thread may replace this dictionary.
        encoded_frame_count: The number of frames encoded since start-up.
    """

    def __init__(self, anonymizer: FaceAnonymizer, max_rate_hz: float) -> None:
        self.cameras: dict[str, LiveCamera] = {}
        self.encoded_frame_count = 0
        self._anonymizer = anonymizer
        self._period_s = 1 / max_rate_hz
        self._executor = ThreadPoolExecutor(1, "live", lower_thread_priority)
        self._encodings: dict[str, asyncio.Future[None]] = {}  # by camera name
        self._start_times_s: dict[str, float] = {}  # of the encodings in progress
        self._next_start_times_s: dict[str, float] = {}

    async def wait_for_frame(self, camera: LiveCamera, known_arrival_ns: int, timeout_s: float) -> None:
        """Return when `camera.frame` did not arrive at `known_arrival_ns`, or after `timeout_s`."""
        camera.record_request()
        deadline_s = time.monotonic() + timeout_s
        while camera.frame is None or camera.frame.arrival_ns == known_arrival_ns:
            remaining_s = deadline_s - time.monotonic()
            if remaining_s <= 0:
                return
            encoding = self._encodings.get(camera.name)
            if encoding is None or encoding.done():
                encoding = self._encodings[camera.name] = asyncio.ensure_future(
                    self._encode_next_image(camera)
                )
            await asyncio.wait([encoding], timeout=remaining_s)

    def is_overloaded(self, camera: LiveCamera) -> bool:
        """Return whether the encoding of the camera's next frame is overdue for lack of CPU time."""
        start_s = self._start_times_s.get(camera.name)
        return start_s is not None and time.monotonic() - start_s > _OVERLOAD_TIMEOUT_S

    async def _encode_next_image(self, camera: LiveCamera) -> None:
        await asyncio.sleep(self._next_start_times_s.get(camera.name, 0) - time.monotonic())
        start_s = self._start_times_s[camera.name] = time.monotonic()
        has_image = await run_in_thread(self._encode_newest_image, camera, executor=self._executor)
        del self._start_times_s[camera.name]
        self._next_start_times_s[camera.name] = start_s + (
            self._period_s if has_image else _IMAGE_POLL_INTERVAL_S
        )

    def _encode_newest_image(self, camera: LiveCamera) -> bool:
        """Update `camera.frame` or `camera.error`, and return False if no new image has arrived."""
        # The anonymizer would miss the faces in an image that is not upright, so its rotation must be known.
        rotation_deg = camera.rotation_deg
        if rotation_deg is None or (image := camera.take_image()) is None:
            return False
        try:
            frame = rotate_frame(image.decode_frame(), rotation_deg)
            pixels = frame.get_resized_pixels(
                fit_size(frame.size_wh, min(_MAX_LONG_SIDE_PX, max(frame.size_wh)))
            )
            known_objects = [
                labelled_box
                for observation in camera.match_observations(frame.stamp_ns, _MAX_SIMULTANEOUS_OFFSET_NS)
                for labelled_box in zip(observation.detections.names, observation.detections.xyxy.tolist())
            ]
            pixels = self._anonymizer.pixelate_faces(pixels, label_boxes(known_objects), frame.size_wh)
            jpeg_base64 = base64.b64encode(encode_jpeg(pixels, _JPEG_QUALITY)).decode()
        except Exception as error:  # Whatever fails, an image whose faces may be visible is not served.
            camera.error = str(error)
        else:
            camera.frame, camera.error = (
                EncodedFrame(image.arrival_ns, frame.stamp_ns, frame.size_wh, jpeg_base64),
                "",
            )
            self.encoded_frame_count += 1
        return True


def lower_thread_priority() -> None:
    """Make the calling thread yield to the detectors. On Linux, a niceness belongs to one thread."""
    os.nice(max(0, _THREAD_NICENESS - os.nice(0)))


def _describe_boxes(detections: Detections) -> list[dict[str, Any]]:
    switches = detections.switches
    return [
        {
            "box": detections.xyxy[index].round().tolist(),
            "class_name": class_name,
            "is_abnormal": class_name in VIOLATION_CLASSES or class_name == SWITCH_UNREADABLE,
            "angle_deg": None if switches is None else float(switches.plate_angles_deg[index]),
        }
        for index, class_name in enumerate(detections.names)
    ]
