"""Tests of the launch files. They need the `launch` packages, which the PyPI build of ROS lacks."""

import asyncio
import os
import signal

import pytest

from console_rig import Client
from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.core.frame import Frame
from grid_perception.sources.bag_writer import BagWriter
from ros_rig import create_image_message, wait_until
from synthetic_images import render_red_boxes

pytest.importorskip("launch.actions", reason="the launch packages come only with an installed ROS 2")
import launch_pytest
from ament_index_python import get_package_share_directory
from grid_perception.msg import AlarmList, Observation
from launch.actions import IncludeLaunchDescription, OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnProcessStart
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import LaunchDescription, LaunchService

TASKS_BY_PROFILE = {
    "xavier_drone": {"component", "strand", "safety"},
    "patrol_robot": {"switch", "safety"},
    "replay": {"switch", "component", "strand", "safety"},
}


@pytest.fixture(params=TASKS_BY_PROFILE)
def profile(request):
    return request.param


@pytest.fixture
def pids_by_process_name():
    return {}


@launch_pytest.fixture
def launch_description(ros, profile, pids_by_process_name, tmp_path):
    """Return the profile's launch file in a namespace, with a safety model that detects one fixed box."""
    model = write_fixed_box_bundle(tmp_path / "model")
    (tmp_path / "params.yaml").write_text(
        f"/robot/safety_detector: {{ros__parameters: {{model: {model}}}}}\n"
        "/robot/console: {ros__parameters: {port: 0}}"
    )
    arguments = {
        "namespace": "robot",
        "camera_topic": "/front",
        "data_dir": str(tmp_path / "data"),
        "params_file": str(tmp_path / "params.yaml"),
        "console": str(profile == "patrol_robot"),
    }
    if profile == "replay":
        arguments["bag"] = str(tmp_path / "bag")
        with BagWriter(tmp_path / "bag") as writer:
            for index in range(1, 100):
                writer.write_frame("/recorded", Frame(render_red_boxes(seed=index), 10**18 + index * 10**8))

    def record_pid(event, _):
        pids_by_process_name.setdefault(event.process_name, []).append(event.pid)

    path = f"{get_package_share_directory('grid_perception')}/launch/{profile}.launch.py"
    include_action = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(path), launch_arguments=arguments.items()
    )
    return LaunchDescription([RegisterEventHandler(OnProcessStart(on_start=record_pid)), include_action])


@pytest.mark.launch(fixture=launch_description)
def test_launch_runs_each_detector_raises_alarm_and_respawns_killed_node(ros, profile, pids_by_process_name):
    observations = {
        task: ros.collect_messages(Observation, f"/robot/{task}_detector/observations")
        for task in TASKS_BY_PROFILE["replay"]
    }
    alarm_lists = ros.collect_messages(AlarmList, "/robot/alarm_node/alarms", latched=True)

    def create_frame(index):
        return create_image_message(render_red_boxes(seed=index), index * 10**8)

    def get_tasks_with_results():
        return {task for task, messages in observations.items() if any(message.width for message in messages)}

    def wait_for_results():
        wait_until(lambda: get_tasks_with_results() == TASKS_BY_PROFILE[profile], "results")
        wait_until(
            lambda: alarm_lists and "no_helmet" in [alarm.kind for alarm in alarm_lists[-1].alarms],
            "the alarm",
        )

    if profile == "replay":
        wait_for_results()
    else:
        with ros.stream_messages(ros.create_camera("/front"), create_frame):
            wait_for_results()

    if profile == "patrol_robot":
        diagnostics = ros.monitor_diagnostics("robot/console")
        diagnostics.wait_for_key("url")
        assert b"js/main.js" in Client(diagnostics.get_value("url")).send_request("/").body

    alarm_pids = next(pids for name, pids in pids_by_process_name.items() if name.startswith("alarms"))
    os.kill(alarm_pids[0], signal.SIGKILL)
    alarm_lists.clear()
    wait_until(lambda: len(alarm_pids) == 2, "the alarm node to respawn")
    wait_for_results()


def test_launch_argument_defaults_do_not_leak_into_including_file(monkeypatch):
    from grid_perception.nodes import launch_description as module

    monkeypatch.setattr(module, "plan_processes", lambda *_: [])
    configurations = {}
    record_configurations = OpaqueFunction(
        function=lambda context: configurations.update(context.launch_configurations)
    )
    service = LaunchService()
    service.include_launch_description(
        LaunchDescription([module.build_launch_description("patrol_robot"), record_configurations])
    )
    assert asyncio.run(service.run_async()) == 0
    assert not configurations.keys() & {"params_file", "namespace", "use_sim_time", "profile"}
