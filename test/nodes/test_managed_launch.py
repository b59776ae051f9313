"""Tests a detector that is started with a parameter file, and driven as Nav2's lifecycle manager does."""

import pytest

from fixed_box_bundle import write_fixed_box_bundle

pytest.importorskip("rclpy")
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters

NODE_NAME = "/robot1/safety_detector"
# The manager checks the state after each transition: start-up, pause, resume, then shutdown.
MANAGER_SEQUENCE = [
    (Transition.TRANSITION_CONFIGURE, State.PRIMARY_STATE_INACTIVE),
    (Transition.TRANSITION_ACTIVATE, State.PRIMARY_STATE_ACTIVE),
    (Transition.TRANSITION_DEACTIVATE, State.PRIMARY_STATE_INACTIVE),
    (Transition.TRANSITION_ACTIVATE, State.PRIMARY_STATE_ACTIVE),
    (Transition.TRANSITION_DEACTIVATE, State.PRIMARY_STATE_INACTIVE),
    (Transition.TRANSITION_CLEANUP, State.PRIMARY_STATE_UNCONFIGURED),
    (Transition.TRANSITION_UNCONFIGURED_SHUTDOWN, State.PRIMARY_STATE_FINALIZED),
]


def test_arguments_override_every_section_and_manager_sequence_succeeds(ros, tmp_path):
    model = write_fixed_box_bundle(tmp_path / "model")
    (tmp_path / "profile.yaml").write_text("detectors: [safety]")
    (tmp_path / "robot.yaml").write_text(
        "robot1: {safety_detector: {ros__parameters: {camera_topic: /nested, photo_queue: 7}}}\n"
        f"/**/safety_detector: {{ros__parameters: {{camera_topic: /wildcard, model: {model}}}}}\n"
        "/**: {ros__parameters: {camera_topic: /all, autostart: false}}\n"
        "safety_detector: {ros__parameters: {photo_queue: 9}}\n"
    )
    process = ros.run_profile(
        tmp_path / "profile.yaml",
        only="detectors",
        namespace="robot1",
        params_file=tmp_path / "robot.yaml",
        camera_topic="/argument",
    )
    names = ["camera_topic", "photo_queue"]
    camera_topic, photo_queue = ros.call_service(
        GetParameters, f"{NODE_NAME}/get_parameters", names=names
    ).values
    assert (camera_topic.string_value, photo_queue.integer_value) == ("/argument", 7)
    assert "the section safety_detector is ignored" in process.log

    for transition_id, expected_state in MANAGER_SEQUENCE:
        transition = Transition(id=transition_id)
        assert ros.call_service(ChangeState, f"{NODE_NAME}/change_state", transition=transition).success
        assert ros.call_service(GetState, f"{NODE_NAME}/get_state").current_state.id == expected_state
