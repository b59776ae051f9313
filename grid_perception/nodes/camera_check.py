"""The camera check of `grid-perception doctor`, which subscribes as a detector does."""

from __future__ import annotations

import time
from collections import deque
from contextlib import ExitStack

from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.observation import FrameStatus
from grid_perception.deployment.checks import CheckResult
from grid_perception.nodes.camera import ReceivedImage, open_feed, resolve_camera
from grid_perception.nodes.process import spin_background_node
from grid_perception.perception.frame_status import classify_frame_status

_RATE_WINDOW_S = 1.0


def check_camera(topic: str, timeout_s: float, required: bool) -> CheckResult:
    """Check that `topic` delivers usable frames, and measure their size and rate.

    Args:
        topic: An image topic or an RTSP URL.
        timeout_s: The maximum wait for the first frame.
        required: Whether a timeout is a failure instead of a warning.
    """
    arrival_times_ns: list[int] = []
    latest_images: deque[ReceivedImage] = deque(maxlen=1)

    def record_image(image: ReceivedImage) -> None:
        latest_images.append(image)
        arrival_times_ns.append(image.arrival_ns)

    with ExitStack() as stack:
        node = stack.enter_context(spin_background_node("grid_perception_doctor"))
        feed = open_feed(node, resolve_camera(node, topic))
        stack.callback(feed.close)
        feed.listeners.append(record_image)
        deadline_s = time.monotonic() + timeout_s
        while not latest_images and time.monotonic() < deadline_s:
            time.sleep(0.05)
        if not latest_images:
            return CheckResult("fail" if required else "warn", "camera", feed.no_frames_reason)
        time.sleep(_RATE_WINDOW_S)
        subscription = feed.describe_subscription()
    try:
        frame = latest_images[0].decode_frame()
    except UserError as error:
        return CheckResult("fail", "camera", f"{subscription}: {error}")
    duration_ns = max(arrival_times_ns[-1] - arrival_times_ns[0], 1)
    rate_hz = (len(arrival_times_ns) - 1) * 1e9 / duration_ns
    width, height = frame.size_wh
    message = f"{subscription}: {width}x{height} at {rate_hz:.1f} Hz"
    status, detail = classify_frame_status(frame, is_frozen=False, detections=Detections(()))
    if status is not FrameStatus.CLEAR:
        return CheckResult("warn", "camera", f"{message}, but {detail}")
    if frame.stamp_ns == 0:
        return CheckResult("warn", "camera", f"{message}, but its stamps are zero")
    return CheckResult("ok", "camera", message)
