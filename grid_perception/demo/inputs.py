"""The demo's inputs: rendered frames, or a user's photos, video or bag."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Iterable, Iterator

from grid_perception.core.frame import Frame
from grid_perception.nodes.player import route_decoded_bag_messages
from grid_perception.sources import list_inputs, read_frames
from grid_perception.sources.bag_writer import BagWriter, create_image_message
from grid_perception.sources.bags import Bag, BagMessage, is_bag
from grid_perception.sources.encodings import RAW_IMAGE
from grid_perception.sources.message_types import get_typestore
from grid_perception.sources.read_errors import ErrorHandler

CAMERA_TOPIC = "/camera/image_raw"
PHOTO_TOPIC = "/camera/photo"
_FILE_INTERVAL_NS = 100_000_000  # from the last frame of one file to the first frame of the next


@dataclass(frozen=True)
class DemoInput:
    """The messages of one input, ready for playback."""

    name: str
    topic_types: dict[str, str]
    messages: Iterable[BagMessage]
    photo_paths: dict[int, str]  # by stamp in nanoseconds; filled as `messages` is iterated


@contextlib.contextmanager
def open_rendered_input(
    bag_path: Path, render_frames: Callable[[], Iterable[Frame]], on_error: ErrorHandler
) -> Iterator[DemoInput]:
    """Write the frames of `render_frames` to a new bag at `bag_path`, and yield that bag as an input."""
    with BagWriter(bag_path) as writer:
        for frame in render_frames():
            writer.write_frame(CAMERA_TOPIC, frame, compressed=True)
    with open_user_input(bag_path, on_error) as demo_input:
        yield demo_input


@contextlib.contextmanager
def open_user_input(path: Path, on_error: ErrorHandler) -> Iterator[DemoInput]:
    """Yield the photos, videos or bags at `path` as an input. A single bag keeps its stamps and poses."""
    first_path, *other_paths = list_inputs(path)
    if is_bag(first_path) and not other_paths:
        with Bag(first_path, on_error) as bag:
            topic_types, messages = route_decoded_bag_messages(bag, CAMERA_TOPIC, PHOTO_TOPIC, on_error)
            yield DemoInput(first_path.stem, topic_types, messages, {})
    else:
        photo_paths: dict[int, str] = {}
        topic_types = {CAMERA_TOPIC: RAW_IMAGE, PHOTO_TOPIC: RAW_IMAGE}
        messages = _serialise_frames(read_frames(path, on_error), photo_paths)
        yield DemoInput(path.resolve().stem, topic_types, messages, photo_paths)


def _serialise_frames(frames: Iterable[Frame], photo_paths: dict[int, str]) -> Iterator[BagMessage]:
    """Yield an Image message for each frame, restamped on one timeline that starts at the current time."""
    stamp_ns, offset_ns, source = time.time_ns(), 0, None
    for frame in frames:
        if frame.source != source:
            source = frame.source
            offset_ns = stamp_ns + _FILE_INTERVAL_NS - frame.stamp_ns
        stamp_ns = frame.stamp_ns + offset_ns
        if frame.is_photo:
            photo_paths[stamp_ns] = frame.source
        message = create_image_message(replace(frame, stamp_ns=stamp_ns, frame_id="camera"))
        payload = bytes(get_typestore().serialize_cdr(message, RAW_IMAGE))
        yield BagMessage(PHOTO_TOPIC if frame.is_photo else CAMERA_TOPIC, RAW_IMAGE, stamp_ns, payload)
