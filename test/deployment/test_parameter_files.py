"""Tests of how `plan_processes` treats a ROS parameter file."""

import json
from pathlib import Path

import pytest

from grid_perception.core.errors import UserError
from grid_perception.deployment.process_plan import plan_processes

PARAMETERS = "{ros__parameters: {min_score: 0.5}}"


def plan_with_file(tmp_path, text, **arguments):
    (tmp_path / "robot.yaml").write_text(text)
    return plan_processes("patrol_robot", {"params_file": str(tmp_path / "robot.yaml"), **arguments})


@pytest.mark.parametrize(
    ("keys", "namespace", "is_unused"),
    [
        ([], "robot1", False),
        (["safety_detector"], "", False),
        (["safety_detector"], "robot1", True),
        (["/robot2/safety_detector"], "robot1", True),
        (["/robot1/safety_detector"], "", True),
        (["/*/safety_detector"], "site/robot1", True),
        (["safety_detecter"], "", True),
        (["/*/safety_detector", "/**/alarm_node", "/**", "/**"], "robot1", False),
        (["/robot1/safety_detector", "/robot2/safety_detector"], "/robot1/", False),
        (["controller_server", "strand_detector"], "robot1", False),
    ],
)
def test_unused_section_logs_warning(tmp_path, caplog, keys, namespace, is_unused):
    plan_with_file(tmp_path, "".join(f"{key}: {PARAMETERS}\n" for key in keys), namespace=namespace)
    assert len(caplog.messages) == is_unused
    if is_unused:
        assert f"robot.yaml: the section {keys[0]} is ignored" in caplog.text
        assert "/**/safety_detector" in caplog.text


def test_nested_keys_form_one_node_name(tmp_path, caplog):
    plan_with_file(tmp_path, f"robot1:\n  safety_detector: {PARAMETERS}", namespace="robot1")
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("safety_detector:\n  min_score: 0.5", r"robot\.yaml:2: expected a node name, then ros__parameters"),
        ("a: &a {b: *a}", "no YAML alias"),
        ("a: [", "cannot read the parameter file"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        plan_with_file(tmp_path, text)


def test_camera_url_is_in_private_file_and_not_on_command_line():
    url = "rtsp://user:secret@camera.invalid/live"
    processes = plan_processes("patrol_robot", {"camera_topic": url})
    assert "secret" not in str(processes)
    arguments = processes[0].arguments
    path = Path(arguments[arguments.index("--params-file") + 1])
    assert json.loads(path.read_bytes()) == {"/**": {"ros__parameters": {"camera_topic": url}}}
    assert path.stat().st_mode & 0o777 == 0o600


def test_bag_with_camera_url_is_rejected(tmp_path):
    with pytest.raises(UserError, match="cannot be played on a URL"):
        plan_processes("replay", {"camera_topic": "rtsp://camera.invalid/live", "bag": str(tmp_path)})
