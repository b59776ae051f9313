"""Tests that docs/nodes.md and the Foxglove layout match the running nodes."""

import json
import re
from pathlib import Path

import pytest
import yaml

from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.observation import FrameStatus
from grid_perception.deployment.process_plan import LAUNCH_ARGUMENTS
from grid_perception.inspectors import TASKS
from grid_perception.profiles.profile import load_profile

REPOSITORY_ROOT = Path(__file__).parents[2]
NODES_PAGE = "\n".join(
    (REPOSITORY_ROOT / "docs" / name).read_text() for name in ("nodes.md", "alarm_node.md")
)
ROS_BUILTIN_PATTERN = re.compile(
    r"use_sim_time|start_type_description_service|/rosout|/parameter_events|transition_event|_action/"
)


def parse_table(*headings):
    """Return the second column of the table under the nested `headings`, by each name in the first column."""
    text = NODES_PAGE
    for level, heading in enumerate(headings, 2):
        text_after_heading = text.split(f"\n{'#' * level} {heading}\n")[1]
        text = re.split(rf"\n#{{2,{level}}} ", text_after_heading)[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) ?\|", text.split("| --- |")[-1], re.MULTILINE)
    return {name: value.strip("`") for names, value in rows for name in re.findall("`(.*?)`", names)}


def test_docs_list_all_launch_arguments_and_frame_statuses():
    assert list(parse_table("Launch arguments")) == list(LAUNCH_ARGUMENTS)
    statuses = {status.value for status in FrameStatus} - {"clear"}
    assert set(parse_table("When a detector cannot look")) == statuses


def test_example_profile_loads(tmp_path):
    (tmp_path / "profile.yaml").write_text(re.search("```yaml\n(.*?)```", NODES_PAGE, re.DOTALL)[1])
    assert load_profile(tmp_path / "profile.yaml").get_model_settings("safety").threads == 2


def test_foxglove_layout_uses_only_published_topics():
    detector_topics = parse_table("The detectors", "Publishes")
    published = {f"/{task}_detector{topic[1:]}" for task in TASKS for topic in detector_topics}
    published |= {topic.replace("~", "/alarm_node") for topic in parse_table("The alarm node", "Publishes")}
    layout = json.dumps(json.loads((REPOSITORY_ROOT / "config" / "foxglove_layout.json").read_text()))
    layout_topics = set(re.findall(r'"(/[\w/]+)', layout))
    assert layout_topics
    assert layout_topics <= published


@pytest.mark.parametrize(
    ("section", "node_name"), [("The detectors", "safety_detector"), ("The alarm node", "alarm_node")]
)
def test_docs_match_node_topics_services_and_parameters(ros, monkeypatch, tmp_path, section, node_name):
    from rcl_interfaces.srv import DescribeParameters, GetParameters, ListParameters
    from rclpy.action import get_action_server_names_and_types_by_node
    from rclpy.parameter import parameter_value_to_python

    def index_by_private_name(names_and_types):
        return {
            name.replace(f"/{node_name}", "~"): type_names[0]
            for name, type_names in names_and_types
            if not ROS_BUILTIN_PATTERN.search(name)
        }

    diagnostics = ros.monitor_diagnostics(node_name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    ros.start_node(node_name)
    diagnostics.wait_for_updates()

    names = ros.call_service(ListParameters, f"/{node_name}/list_parameters").result.names
    names = [name for name in names if not ROS_BUILTIN_PATTERN.search(name)]
    response = ros.call_service(DescribeParameters, f"/{node_name}/describe_parameters", names=names)
    assert [descriptor.name for descriptor in response.descriptors if not descriptor.description] == []
    if node_name == "alarm_node":
        names = [name for name in names if name.split(".")[0] not in AlarmSettings.model_fields]
    values = ros.call_service(GetParameters, f"/{node_name}/get_parameters", names=names).values
    documented_defaults = {
        name: yaml.safe_load(default) for name, default in parse_table(section, "Parameters").items()
    }
    assert documented_defaults == dict(zip(names, map(parameter_value_to_python, values)))

    publishers = ros.node.get_publisher_names_and_types_by_node(node_name, "/")
    assert parse_table(section, "Publishes") == index_by_private_name(publishers)
    if node_name == "alarm_node":
        services = ros.node.get_service_names_and_types_by_node(node_name, "/")
        actions = get_action_server_names_and_types_by_node(ros.node, node_name, "/")
        servers = index_by_private_name([*services, *actions])
        assert parse_table(section, "Serves") == {
            name: type_name for name, type_name in servers.items() if "grid_perception" in type_name
        }
        subscriptions = ros.node.get_subscriber_names_and_types_by_node(node_name, "/")
        documented_topics = {
            topic.replace("<task>", f"/{task}")
            for topic in parse_table(section, "Subscribes")
            for task in TASKS
        }
        assert documented_topics - {"pose_topic", "camera_info_topic"} == set(
            index_by_private_name(subscriptions)
        )
