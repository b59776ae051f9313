"""A substation patrol robot: the switch and safety detectors, and the alarm node."""

from grid_perception.nodes.launch_description import build_launch_description


def generate_launch_description():
    """Return the launch description of the `patrol_robot` profile."""
    return build_launch_description("patrol_robot")
