"""Tests of a detector's ROS interface: lifecycle, parameters, label info, debug images and signals."""

import fcntl
import os
import signal
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from fixed_box_bundle import write_fixed_box_bundle
from ros_rig import TIMEOUT_S, create_image_message, get_parent_pids, wait_until
from synthetic_images import render_red_boxes

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.msg import Observation
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage
from vision_msgs.msg import Detection2DArray, LabelInfo

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.nodes.debug_image import DebugImagePublisher


@pytest.fixture
def model(tmp_path):
    return write_fixed_box_bundle(tmp_path / "model")


def create_frame(index, stamp_ns=None):
    """Return an Image message that is unique to `index`. The stamp defaults to the current time."""
    stamp_ns = time.time_ns() if stamp_ns is None else stamp_ns
    return create_image_message(render_red_boxes(seed=index), stamp_ns)


def get_lifecycle_state(ros):
    return ros.call_service(GetState, "/safety_detector/get_state").current_state.label


def test_lifecycle_accepts_valid_transitions_and_rejects_invalid_transition(ros, model):
    def change_state(transition_id):
        transition = Transition(id=transition_id)
        return ros.call_service(ChangeState, "/safety_detector/change_state", transition=transition).success

    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    camera = ros.create_camera()
    ros.start_node("safety_detector", model=model, autostart=False)
    with ros.stream_messages(camera, create_frame):
        assert get_lifecycle_state(ros) == "unconfigured"
        assert not change_state(Transition.TRANSITION_ACTIVATE)
        assert change_state(Transition.TRANSITION_CONFIGURE)
        assert not results
        assert change_state(Transition.TRANSITION_ACTIVATE)
        first_track_id = wait_until(lambda: results, "detections")[0].detections[0].id
        assert change_state(Transition.TRANSITION_DEACTIVATE)
        wait_until(lambda: camera.get_subscription_count() == 0, "the detector to unsubscribe")
        assert change_state(Transition.TRANSITION_ACTIVATE)
        wait_until(lambda: results[-1].detections[0].id != first_track_id, "a new track id")


def test_node_autostarts_latches_label_info_and_validates_parameter_changes(ros, model):
    def set_parameter(name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        response = ros.call_service(SetParameters, "/safety_detector/set_parameters", parameters=parameters)
        return response.results[0]

    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    process = ros.start_node("safety_detector", model=model, min_scor=0.1, min_score="null")
    assert get_lifecycle_state(ros) == "active"
    assert "did you mean min_score?" in process.log
    label_messages = ros.collect_messages(LabelInfo, "/safety_detector/label_info", latched=True)
    (label_info,) = wait_until(lambda: label_messages, "the label info")
    classes = [(entry.class_id, entry.class_name) for entry in label_info.class_map]
    assert classes == [(0, "helmet"), (1, "no_helmet")]

    for name, value, expected_reason in [
        ("min_score", 1.5, "min_score cannot be 1.5"),
        ("model", "/absent", "/absent"),
    ]:
        result = set_parameter(name, value)
        assert not result.successful
        assert expected_reason in result.reason
    with ros.stream_messages(ros.create_camera(), create_frame):
        assert wait_until(lambda: results, "detections")[-1].detections
        assert set_parameter("min_score", 0.95).successful
        wait_until(lambda: not results[-1].detections, "the new threshold to apply")


@pytest.mark.parametrize(
    ("parameters", "expected_error"),
    [
        ({"threads": 0}, "parameter threads cannot be 0"),
        ({"backend": "cuda"}, "parameter backend cannot be 'cuda'"),
        ({"camera_topic": "my camera"}, "'my camera' is not a topic name"),
        ({"photo_topic": "my photos"}, "'my photos' is not a topic name"),
    ],
)
def test_invalid_parameter_exits_with_status_2_and_names_the_value(ros, parameters, expected_error):
    process = ros.start_node("safety_detector", **parameters)
    assert process.wait(TIMEOUT_S) == 2
    assert expected_error in process.log
    assert "Traceback" not in process.log


def test_debug_images_are_drawn_only_with_a_subscriber(ros, model):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    ros.start_node("safety_detector", model=model)
    with ros.stream_messages(ros.create_camera(), create_frame):
        wait_until(lambda: diagnostics.get_value("inspected", 0) > 5, "inspections")
        assert diagnostics.get_value("debug_images") == 0
        images = ros.collect_messages(CompressedImage, "/safety_detector/debug_image/compressed")
        image = wait_until(lambda: images, "a debug image")[0]
    pixels = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR)
    blue, _, red = pixels[:, 80:161].T.astype(int)
    assert image.header.frame_id == "camera"
    assert (red - blue > 100).sum() > 300


def test_first_evidence_image_is_deferred_until_observations_have_a_subscriber(ros, model):
    """Advance the stamps by 1 ns a frame, so that no periodic evidence image becomes due."""
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    ros.start_node("safety_detector", model=model)
    with ros.stream_messages(ros.create_camera(), lambda index: create_frame(index, stamp_ns=index)):
        wait_until(lambda: len(results) > 3, "detections")
    observations = ros.collect_messages(Observation, "/safety_detector/observations")
    wait_until(lambda: observations, "a heartbeat")
    with ros.stream_messages(ros.create_camera(), lambda index: create_frame(index, stamp_ns=10**6 + index)):
        frame_results = wait_until(lambda: [message for message in observations if message.width], "a result")
    assert frame_results[0].jpeg


def test_blocked_debug_publisher_does_not_block_detection(ros, monkeypatch):
    debug_publisher = DebugImagePublisher(ros.node, max_rate_hz=1e9)
    blocked_event, release_event = threading.Event(), threading.Event()

    def block_publish(_):
        blocked_event.set()
        release_event.wait(TIMEOUT_S)

    ros.collect_messages(CompressedImage, "/test/debug_image/compressed")
    monkeypatch.setattr(debug_publisher._publisher, "publish", block_publish)
    arguments = Frame(render_red_boxes()), Detections(()), create_frame(0).header

    def submit_and_check_blocked():
        debug_publisher.submit_frame(*arguments)
        return blocked_event.is_set()

    wait_until(submit_and_check_blocked, "the publisher to block")
    for _ in range(100):
        debug_publisher.submit_frame(*arguments)
    assert debug_publisher.published_count == 0  # Every call returned while the first image was blocked.
    release_event.set()
    debug_publisher.close()
    assert debug_publisher.published_count == 1


def test_zero_stamps_are_reported_and_heartbeat_runs_without_clock_messages(ros, model):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    observations = ros.collect_messages(Observation, "/safety_detector/observations")
    ros.start_node("safety_detector", model=model, use_sim_time=True)  # No node publishes /clock.
    with ros.stream_messages(ros.create_camera(), lambda index: create_frame(index, stamp_ns=0)):
        diagnostics.wait_for_message("stamps are zero")
    observations.clear()
    wait_until(
        lambda: sum(message.sight == Observation.SIGHT_NO_FRAMES for message in observations) >= 2,
        "heartbeats",
    )
    diagnostics.wait_for_message("no frames")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("is_inferring", [False, True], ids=["idle", "inferring"])
def test_signal_exits_cleanly_even_during_hung_inference(ros, tmp_path, signal_number, is_inferring):
    diagnostics = ros.monitor_diagnostics("safety_detector")
    model = write_fixed_box_bundle(tmp_path / "slow", delay_iterations=10**9)
    process = ros.start_node("safety_detector", model=model)
    diagnostics.wait_for_key("backend")
    if is_inferring:
        with ros.stream_messages(ros.create_camera(), create_frame):
            wait_until(lambda: diagnostics.get_value("skipped", 0) > 1, "frames to be skipped")
    assert process.stop(signal_number) == 0
    assert "Traceback" not in process.log


def test_strand_detector_runs_at_low_priority(ros):
    diagnostics = ros.monitor_diagnostics("strand_detector")
    process = ros.start_node("strand_detector")
    diagnostics.wait_for_updates()
    newest_thread_id = max(int(path.name) for path in Path(f"/proc/{process.pid}/task").iterdir())
    for thread_id in (process.pid, newest_thread_id):
        assert os.getpriority(os.PRIO_PROCESS, thread_id) == min(os.nice(0) + 10, 19)


def test_signal_terminates_running_engine_build(ros, model, tmp_path):
    """Block the real build process on the engine cache's file lock, then stop the node."""
    program = (
        "import gpu_double, sys; from grid_perception.nodes.__main__ import main;"
        "gpu_double.Gpu.find_device = gpu_double.create_fake_gpu; main(sys.argv[1:])"
    )
    engine_directory = tmp_path / "grid_perception" / "engines"
    engine_directory.mkdir(parents=True)
    environment = {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    diagnostics = ros.monitor_diagnostics("safety_detector")
    with (engine_directory / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        arguments = ["safety_detector", "--ros-args", "-p", f"model:={model}"]
        process = ros.start_process(sys.executable, "-c", program, *arguments, **environment)
        wait_until(lambda: "building an engine" in diagnostics.get_value("backend", ""), "the build to start")
        (build_pid,) = [pid for pid, parent_pid in get_parent_pids().items() if parent_pid == process.pid]
        assert process.stop() == 0
        assert "Traceback" not in process.log
        wait_until(lambda: build_pid not in get_parent_pids(), "the build process to exit")
    assert [path.name for path in engine_directory.iterdir()] == ["lock"]
