"""Tests of the processes and arguments that `plan_processes` derives from a profile."""

import tempfile

import pytest

from grid_perception.core.errors import UserError
from grid_perception.deployment.process_plan import plan_processes


@pytest.mark.parametrize(
    ("profile", "expected_names"),
    [
        ("xavier_drone", ["component+safety", "strand", "alarms"]),
        ("patrol_robot", ["switch+safety", "alarms"]),
    ],
)
def test_only_fast_detectors_share_a_process(profile, expected_names):
    processes = plan_processes(profile, {})
    assert [process.name for process in processes] == expected_names
    assert all(process.respawn for process in processes)


def test_arguments_override_parameter_file_and_are_quoted(tmp_path):
    (tmp_path / "params.yaml").touch()
    launch_arguments = {
        "params_file": str(tmp_path / "params.yaml"),
        "data_dir": str(tmp_path / "a: 7"),
        "namespace": "left",
    }
    arguments = plan_processes("patrol_robot", launch_arguments)[-1].arguments
    assert arguments.index("--params-file") < arguments.index(f'data_dir:="{tmp_path}/a: 7"')
    assert "__ns:=/left" in arguments


def test_rotation_argument_reaches_only_detectors():
    processes = plan_processes("xavier_drone", {"rotation_deg": "180"})
    assert ['rotation_deg:="180"' in process.arguments for process in processes] == [True, True, False]


def test_bag_plays_once_with_sim_time_and_temporary_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    *_, alarm_process, player_process = plan_processes("replay", {"bag": str(tmp_path)})
    (journal_directory,) = tmp_path.iterdir()
    assert {"use_sim_time:=true", f'data_dir:="{journal_directory}"'} <= set(alarm_process.arguments)
    assert (player_process.executable, player_process.respawn) == ("bag_player", False)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"camera": "/image"}, "no argument camera; did you mean camera_topic"),
        ({"backend": "cuda"}, "backend cannot be 'cuda'"),
        ({"use_sim_time": "maybe"}, "use_sim_time cannot be 'maybe'"),
        ({"namespace": "robot-1"}, "namespace cannot be 'robot-1'"),
        ({"rotation_deg": "45"}, "rotation"),
        ({"site": "/absent.yaml"}, "site: no such file"),
        ({"console": "true", "only": "detectors"}, "start them with only:=alarms"),
    ],
)
def test_invalid_argument_raises_error_with_its_name(arguments, expected_error):
    with pytest.raises(UserError, match=expected_error):
        plan_processes("patrol_robot", arguments)


@pytest.mark.parametrize(
    ("only", "expected_names"), [("detectors", ["switch+safety"]), ("alarms", ["alarms"])]
)
def test_only_argument_selects_processes(only, expected_names):
    assert [process.name for process in plan_processes("patrol_robot", {"only": only})] == expected_names


def test_console_and_gateway_are_separate_processes_that_are_not_essential(tmp_path):
    (tmp_path / "gateway.yaml").write_text("mqtt: {host: localhost, topic: site}")
    arguments = {"console": "True", "gateway": str(tmp_path / "gateway.yaml"), "data_dir": str(tmp_path)}
    *_, alarms, console, gateway = plan_processes("patrol_robot", arguments)
    assert [(process.executable, process.is_essential) for process in (alarms, console, gateway)] == [
        ("alarm_node", True),
        ("console", False),
        ("gateway", False),
    ]
    assert all(f'data_dir:="{tmp_path}"' in process.arguments for process in (console, gateway))
    assert 'gateway_mode:="required"' in alarms.arguments
