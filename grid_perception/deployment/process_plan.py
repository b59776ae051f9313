"""The processes of a profile, which the launch files and `grid-perception run` both start."""

from __future__ import annotations

import functools
import json
import logging
import re
import tempfile
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from grid_perception.core.errors import UserError
from grid_perception.core.rotation import parse_rotation
from grid_perception.core.yaml_files import format_suggestion
from grid_perception.deployment.parameter_files import ParameterFile, write_temporary_parameter_file
from grid_perception.gateway.settings import load_gateway_settings
from grid_perception.inference.network import BACKENDS
from grid_perception.profiles.profile import SLOW_TASKS, load_profile, resolve_profile_path

RESPAWN_DELAY_S = 1.0
# Descriptions by name. An empty argument takes its value from the parameter file or the profile.
LAUNCH_ARGUMENTS = {
    "camera_topic": "Image topic or rtsp:// URL of the video",
    "photo_topic": "Image or CompressedImage topic of photos, which are queued and evaluated independently",
    "rotation_deg": "Clockwise rotation that makes the images upright: 0, 90, 180, 270, or auto to follow tf",
    "pose_topic": "Pose topic or /tf; by default the alarm node selects one",
    "camera_info_topic": "CameraInfo topic of the camera, with which alarms get a 3D position",
    "site": "Site file that lists the stations and their assets",
    "data_dir": "Directory of the alarm journal; with a bag, the default is a new temporary directory",
    "backend": f"Inference back end: one of {', '.join(BACKENDS)}",
    "namespace": "Namespace of every node; give each camera its own",
    "params_file": "ROS parameter file, whose values override the profile's",
    "use_sim_time": "Take the time from /clock: true or false; with a bag, the default is true",
    "bag": "Bag to play instead of a live camera",
    "only": "detectors or alarms: start only those nodes, when the others run on another machine",
    "console": "Serve the operator's console on http://localhost:8080: true or false",
    "gateway": "Configuration file of the MQTT and IEC 60870-5-104 gateway, which it starts",
}
_ARGUMENT_CHOICES = {
    "backend": BACKENDS,
    "use_sim_time": ("true", "false"),
    "only": ("detectors", "alarms"),
    "console": ("true", "false"),
}
_logger = logging.getLogger(__name__)


class ProcessSpec(NamedTuple):
    """The command line and the restart policy of one node process."""

    name: str  # identifies the process in logs
    executable: str
    arguments: list[str]
    respawn: bool = True
    is_essential: bool = True  # False if detection and alarms go on when it rejects its parameters


def plan_processes(profile_name: str, arguments: Mapping[str, str]) -> list[ProcessSpec]:
    """Return the processes that run a profile. No process is started.

    Args:
        profile_name: The name of a shipped profile, or the path of a profile.
        arguments: Values of `LAUNCH_ARGUMENTS`; an empty value counts as unset.

    Raises:
        UserError: The profile or an argument is invalid.
    """
    overrides = _validate_arguments(arguments)
    profile = load_profile(profile_name)
    if "bag" in overrides and _is_url(overrides.get("camera_topic", profile.camera_topic)):
        raise UserError("a bag cannot be played on a URL; set camera_topic to the name of a topic")
    if "bag" in overrides and "data_dir" not in overrides:
        # The alarms of a recording must not be written to the robot's journal.
        overrides["data_dir"] = tempfile.mkdtemp(prefix="grid_perception_replay_")

    parameter_file = ParameterFile(Path(overrides["params_file"])) if "params_file" in overrides else None
    build_ros_arguments = functools.partial(_build_ros_arguments, overrides, parameter_file)

    processes = []
    node_names = []
    profile_parameter = {"profile": str(resolve_profile_path(profile_name))}
    if overrides.get("only") != "alarms":
        ros_arguments = build_ros_arguments(
            profile_parameter, ("camera_topic", "photo_topic", "rotation_deg", "backend")
        )
        for tasks in _group_tasks_by_process(profile.detectors):
            processes.append(ProcessSpec("+".join(tasks), "detectors", tasks + ros_arguments))
        node_names += [f"{task}_detector" for task in profile.detectors]
    if overrides.get("only") != "detectors":
        # A gateway that never starts must raise an alarm too.
        gateway_parameter = {"gateway_mode": "required"} if "gateway" in overrides else {}
        ros_arguments = build_ros_arguments(
            {**profile_parameter, **gateway_parameter},
            ("photo_topic", "pose_topic", "camera_info_topic", "site", "data_dir"),
        )
        processes.append(ProcessSpec("alarms", "alarm_node", ros_arguments))
        node_names.append("alarm_node")
    if overrides.get("console") == "true":
        ros_arguments = build_ros_arguments(profile_parameter, ("camera_topic", "photo_topic", "data_dir"))
        processes.append(ProcessSpec("console", "console", ros_arguments, is_essential=False))
        node_names.append("console")
    if "gateway" in overrides:
        load_gateway_settings(overrides["gateway"])  # An invalid file fails before any process starts.
        defaults = {**profile_parameter, "config": overrides["gateway"]}
        ros_arguments = build_ros_arguments(defaults, ("data_dir",))
        processes.append(ProcessSpec("gateway", "gateway", ros_arguments, is_essential=False))
        node_names.append("gateway")
    if "bag" in overrides:
        defaults = profile.model_dump(include={"detectors", "camera_topic", "photo_topic"} - set(overrides))
        ros_arguments = build_ros_arguments(defaults, ("bag", "camera_topic", "photo_topic"))
        processes.append(ProcessSpec("bag", "bag_player", ros_arguments, respawn=False))
    if parameter_file is not None:
        for message in parameter_file.list_unused_sections(node_names, overrides.get("namespace", "/")):
            _logger.warning("%s", message)
    return processes


def normalize_namespace(namespace: str) -> str:
    """Return `namespace` with one leading slash and no trailing one, or raise UserError if it is invalid."""
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", namespace, re.ASCII):
        raise UserError(f"namespace cannot be {namespace!r}; use letters, digits and underscores")
    return f"/{namespace.strip('/')}"


def _group_tasks_by_process(tasks: Sequence[str]) -> list[list[str]]:
    """Return one group of all the fast tasks, then one group for each slow task."""
    fast_tasks = [task for task in tasks if task not in SLOW_TASKS]
    slow_groups = [[task] for task in tasks if task in SLOW_TASKS]
    return [fast_tasks, *slow_groups] if fast_tasks else slow_groups


def _build_ros_arguments(
    overrides: Mapping[str, str],
    parameter_file: ParameterFile | None,
    defaults: Mapping[str, Any],
    parameter_names: Sequence[str],
) -> list[str]:
    """Return `--ros-args` with `defaults`, `parameter_file`, then the `overrides` in `parameter_names`.

    This is the order of increasing precedence.
    """
    arguments = ["--ros-args", *_format_parameter_options(defaults)]
    if "namespace" in overrides:
        arguments += ["-r", f"__ns:={overrides['namespace']}"]
    parameters: dict[str, Any] = {}
    if "use_sim_time" in overrides or "bag" in overrides:
        parameters["use_sim_time"] = overrides.get("use_sim_time", "true") == "true"
    parameters.update({name: overrides[name] for name in parameter_names if name in overrides})
    sections = {}
    if parameter_file is not None:
        arguments += ["--params-file", str(parameter_file.path)]
        sections = parameter_file.build_overrides(parameters)
    if _is_url(parameters.get("camera_topic", "")):
        # It may contain a password, and both `ps` and launch's log show the command line.
        sections.setdefault("/**", {})["camera_topic"] = parameters.pop("camera_topic")
    if sections:
        arguments += ["--params-file", str(write_temporary_parameter_file(sections))]
    return arguments + _format_parameter_options(parameters)


def _is_url(camera_topic: str) -> bool:
    """Return whether `camera_topic` has any scheme: an unsupported URL may contain a password too."""
    return "://" in camera_topic


def _validate_arguments(arguments: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty arguments, with choices in lower case, and the namespace and paths absolute."""
    for name in arguments:
        if name not in LAUNCH_ARGUMENTS:
            raise UserError(f"there is no argument {name}{format_suggestion(name, LAUNCH_ARGUMENTS)}")
    values = {name: value for name, value in arguments.items() if value}
    for name, choices in _ARGUMENT_CHOICES.items():
        if name in values:
            values[name] = values[name].lower()
            if values[name] not in choices:
                raise UserError(f"{name} cannot be {arguments[name]!r}; choose from {', '.join(choices)}")
    if values.get("only") == "detectors" and (values.get("console") == "true" or "gateway" in values):
        raise UserError("console and gateway read the journal, so start them with only:=alarms")
    parse_rotation(values.get("rotation_deg", "auto"))
    if "namespace" in values:
        values["namespace"] = normalize_namespace(values["namespace"])
    for name in ("site", "params_file", "bag", "data_dir", "gateway"):
        if name in values:
            path = Path(values[name]).expanduser()  # A shell does not expand the ~ in name:=~/file.
            if name != "data_dir" and not path.exists():
                raise UserError(f"{name}: no such file or directory: {path}")
            values[name] = str(path.resolve())
    return values


def _format_parameter_options(parameters: Mapping[str, Any]) -> list[str]:
    options = []
    for name, value in parameters.items():
        # ROS parses each value as YAML, so a path such as `007` or `a: b` must be quoted.
        options += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return options
