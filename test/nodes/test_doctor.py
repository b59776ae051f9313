"""Tests of `grid-perception doctor`."""

import sys
import threading

import pytest

from ros_rig import TIMEOUT_S, create_image_message, wait_until
from synthetic_images import render_red_boxes


def run_doctor(ros, *options):
    """Return the exit status, and the "status: message" of each check by subject."""
    process = ros.start_process(sys.executable, "-m", "grid_perception", "doctor", *options)
    exit_status = process.wait(TIMEOUT_S)
    checks = {line[6:23].strip(): f"{line[:4].strip()}: {line[23:]}" for line in process.log.splitlines()}
    return exit_status, checks


def test_doctor_passes_with_working_camera_and_models(ros):
    camera = ros.create_camera("/front")
    with ros.stream_messages(camera, lambda index: create_image_message(render_red_boxes(seed=index), index)):
        exit_status, checks = run_doctor(ros, "--camera-topic", "/front", "--wait", TIMEOUT_S)
    assert exit_status == 0
    assert checks["camera"].startswith("ok: /front (sensor_msgs/msg/Image, reliable): 320x240 at")
    assert "this machine only" in checks["DDS"]
    for task in ("switch", "component", "strand", "safety"):
        assert "passes its self-test" in checks[f"{task} model"]


def test_doctor_fails_for_missing_model_and_camera(ros, tmp_path):
    profile_path = tmp_path / "profile.yaml"
    profile_path.write_text("detectors: [safety]\nmodels: {safety: {model: /absent}}")
    exit_status, checks = run_doctor(ros, "--profile", profile_path, "--camera-topic", "/front", "--wait", 0)
    assert exit_status == 1
    assert checks["camera"] == "fail: no publisher on /front"
    assert checks["safety model"].startswith("fail: no model bundle in /absent")


def test_build_engines_fails_without_gpu(ros):
    from grid_perception.inference.backends import get_tensorrt_unavailable_reason

    if not get_tensorrt_unavailable_reason():
        pytest.skip("this machine has TensorRT and a GPU")
    exit_status, checks = run_doctor(ros, "--build-engines", "--wait", 0)
    assert exit_status == 1
    assert checks["safety model"].startswith("fail: TensorRT was asked for, but")


def test_poll_during_feed_construction_leaks_no_subscription_thread(ros, monkeypatch):
    """Fire the feed's timer while its constructor subscribes. A leaked thread aborts `doctor` at exit."""
    from grid_perception.nodes import camera

    subscriptions = []
    poll_started, poll_finished = threading.Event(), threading.Event()
    subscription_class, poll_publishers = camera.ThreadedSubscription, camera.TopicFeed._poll_publishers

    def record_poll(feed):
        poll_started.set()
        poll_publishers(feed)
        poll_finished.set()

    def subscribe_during_poll(*arguments):
        wait_until(poll_started.is_set, "the feed's timer to fire")
        subscriptions.append(subscription_class(*arguments))
        return subscriptions[-1]

    monkeypatch.setattr(camera.TopicFeed, "_poll_publishers", record_poll)
    monkeypatch.setattr(camera, "ThreadedSubscription", subscribe_during_poll)
    ros.create_camera("/front")
    wait_until(lambda: ros.node.count_publishers("/front"), "the camera's publisher")
    feed = camera.open_feed(ros.node, "/front")
    wait_until(poll_finished.is_set, "the timer's callback to return")
    feed.close()
    assert [subscription._thread.is_alive() for subscription in subscriptions] == [False]
