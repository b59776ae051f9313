"""Builders for Time and Header messages, for rclpy and for bags."""

from __future__ import annotations

from typing import Any, Callable

# Creates a message from its full type name, such as "std_msgs/msg/Header", and its fields as keywords.
# Nodes pass a factory of rclpy classes, and bag writers a factory of rosbags classes.
MessageFactory = Callable[..., Any]


def build_time(create_message: MessageFactory, stamp_ns: int) -> Any:
    """Return the builtin_interfaces/Time message for `stamp_ns`."""
    sec, nanosec = divmod(stamp_ns, 10**9)
    return create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)


def build_header(create_message: MessageFactory, stamp_ns: int, frame_id: str = "") -> Any:
    """Return the std_msgs/Header message for `stamp_ns` and `frame_id`."""
    stamp = build_time(create_message, stamp_ns)
    return create_message("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)
