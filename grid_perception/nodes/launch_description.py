"""Converts the processes of a profile to a launch description."""

from __future__ import annotations

from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch_ros.actions import Node

from grid_perception.deployment.process_plan import LAUNCH_ARGUMENTS, RESPAWN_DELAY_S, plan_processes
from grid_perception.profiles.profile import load_profile
from launch import LaunchContext, LaunchDescription


def build_launch_description(default_profile: str) -> LaunchDescription:
    """Return a launch description that runs `default_profile`, unless the `profile` argument is set."""
    descriptions = {**LAUNCH_ARGUMENTS, "profile": "Name or path of the profile, which lists the detectors"}
    defaults = {
        "camera_topic": load_profile(default_profile).camera_topic,
        "backend": "auto",
        "profile": default_profile,
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=defaults.get(name, ""), description=description)
        for name, description in descriptions.items()
    ]
    # The nodes precede the declarations, so that a declared default cannot override params_file.
    node_actions = OpaqueFunction(function=_create_node_actions, args=[default_profile])
    # Without the scope, defaults such as an empty params_file would replace those of files included later.
    return LaunchDescription([GroupAction([node_actions, *declarations], scoped=True)])


def _create_node_actions(context: LaunchContext, default_profile: str) -> list[Node]:
    configurations = context.launch_configurations
    arguments = {name: configurations[name] for name in LAUNCH_ARGUMENTS if name in configurations}
    # PushRosNamespace in an including launch file sets ros_namespace.
    arguments["namespace"] = arguments.get("namespace") or configurations.get("ros_namespace", "")
    return [
        Node(
            package="grid_perception",
            executable=process.executable,
            exec_name=process.name,
            arguments=process.arguments,
            output="screen",
            respawn=process.respawn,
            respawn_delay=RESPAWN_DELAY_S,
        )
        for process in plan_processes(configurations.get("profile", default_profile), arguments)
    ]
