"""A line drone: the component, strand and safety detectors, and the alarm node."""

from grid_perception.nodes.launch_description import build_launch_description


def generate_launch_description():
    """Return the launch description of the `xavier_drone` profile."""
    return build_launch_description("xavier_drone")
