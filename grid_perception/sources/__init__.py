"""Frames from ROS image messages, bags, videos, photos and directories."""

from grid_perception.sources.files import list_inputs, read_frames

__all__ = ["list_inputs", "read_frames"]
