"""Message definitions for reading and writing bags without a ROS installation."""

from __future__ import annotations

import functools
from typing import Any

from grid_perception import get_resource_path
from grid_perception.sources.encodings import FFMPEG_PACKET, FOXGLOVE_IMAGE, FOXGLOVE_VIDEO

# The wire layouts of the camera messages that rosbags does not include.
_FOXGLOVE_FIELDS = "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
_FIELDS_BY_TYPE = {
    FFMPEG_PACKET: (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, uint8 flags, "
        "bool is_bigendian, uint8[] data"
    ),
    FOXGLOVE_VIDEO: _FOXGLOVE_FIELDS,
    FOXGLOVE_IMAGE: _FOXGLOVE_FIELDS,
}


@functools.lru_cache(maxsize=None)
def get_typestore() -> Any:
    """Return the cached rosbags type store, with the standard types and this package's messages."""
    from rosbags import typesys

    # The wire format of the standard types has not changed since Foxy.
    typestore = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    for definition_path in get_resource_path("msg").glob("*.msg"):
        type_name = f"grid_perception/msg/{definition_path.stem}"
        typestore.register(typesys.get_types_from_msg(definition_path.read_text("utf-8"), type_name))
    for type_name, fields in _FIELDS_BY_TYPE.items():
        typestore.register(typesys.get_types_from_msg(fields.replace(", ", "\n"), type_name))
    return typestore


def create_message(type_name: str, **fields: Any) -> Any:
    """Create a message, as in `create_message("std_msgs/msg/Bool", data=True)`. All fields are required."""
    return get_typestore().types[type_name](**fields)


def create_header(stamp_ns: int, frame_id: str = "") -> Any:
    """Create a std_msgs/Header with `stamp_ns` and `frame_id`."""
    sec, nanosec = divmod(stamp_ns, 10**9)
    stamp = create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
    return create_message("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)
