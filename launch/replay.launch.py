"""Plays `bag:=PATH` through all four detectors, or those of `profile:=NAME`, and the alarm node."""

from grid_perception.nodes.launch_description import build_launch_description


def generate_launch_description():
    """Return the launch description of the `replay` profile."""
    return build_launch_description("replay")
