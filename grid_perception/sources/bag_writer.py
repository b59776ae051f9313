"""A writer for ROS 2 bags that needs no ROS installation."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources.encodings import COMPRESSED_IMAGE, RAW_IMAGE
from grid_perception.sources.message_types import create_header, create_message, get_typestore
from grid_perception.sources.photos import encode_jpeg


class BagWriter:
    """Writes a new bag directory, as a context manager. It may show people, so only its owner can read it.

    The storage format is MCAP, or SQLite with the rosbags release for Python 3.8.

    Raises:
        UserError: `path` exists already.
    """

    def __init__(self, path: Path) -> None:
        from rosbags import rosbag2

        if path.exists():
            raise UserError(f"{path} exists already; a bag is never overwritten")
        options: dict[str, Any] = {}
        if hasattr(rosbag2, "StoragePlugin"):
            options = {"version": 8, "storage_plugin": rosbag2.StoragePlugin.MCAP}
        self._path = path
        self._writer = rosbag2.Writer(path, **options)
        self._connections: dict[str, Any] = {}

    def __enter__(self) -> BagWriter:
        self._writer.open()
        self._path.chmod(0o700)
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
        for path in self._path.iterdir():
            path.chmod(0o600)

    def write_message(self, topic: str, time_ns: int, message: Any) -> None:
        """Write a message from `message_types.create_message`, with the recording time `time_ns`."""
        typestore, type_name = get_typestore(), message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, type_name, typestore=typestore)
        self._writer.write(self._connections[topic], time_ns, typestore.serialize_cdr(message, type_name))

    def write_frame(self, topic: str, frame: Frame, compressed: bool = False) -> None:
        """Write `frame` as an Image or a CompressedImage, with its stamp as the recording time."""
        self.write_message(topic, frame.stamp_ns, create_image_message(frame, compressed))


def create_image_message(frame: Frame, compressed: bool = False) -> Any:
    """Convert `frame` to a bgr8 Image, or to a JPEG CompressedImage if `compressed` is true."""
    header = create_header(frame.stamp_ns, frame.frame_id)
    if compressed:
        jpeg = np.frombuffer(encode_jpeg(frame.pixels, quality=95), np.uint8)
        return create_message(COMPRESSED_IMAGE, header=header, format="jpeg", data=jpeg)
    width, height = frame.size_wh
    layout = {"width": width, "height": height, "step": 3 * width, "encoding": "bgr8", "is_bigendian": 0}
    return create_message(RAW_IMAGE, header=header, data=frame.pixels.reshape(-1), **layout)
