"""Tests of when live frames are encoded, which boxes they get, and how silent nodes are reported."""

import asyncio
import base64
import threading
from dataclasses import replace

import numpy as np
import pytest

from alarm_driver import FakeDetection, make_observation
from console_rig import FakeImage, InvertingAnonymizer
from grid_perception.console.live_view import EncodedFrame, LiveCamera, LiveView
from grid_perception.console.node_health import STATUS_TIMEOUT_S, NodeHealth, NodeStatus
from grid_perception.core.frame import Frame
from grid_perception.sources.photos import decode_photo
from ros_rig import TIMEOUT_S

BLACK_FRAME = Frame(np.zeros((36, 64, 3), np.uint8))
SECOND_NS = 10**9


@pytest.fixture
def camera():
    camera = LiveCamera("/camera", is_photo=False)
    camera.record_request()
    camera.submit_observation(make_observation([], 0))
    return camera


def test_five_viewers_share_one_encoding_of_newest_image(camera, monkeypatch):
    monkeypatch.setattr(LiveCamera, "is_watched", True)
    live_view, images = LiveView(InvertingAnonymizer(), 5), [FakeImage(BLACK_FRAME) for _ in range(3)]
    for image in images:
        camera.submit_image(image)
    assert live_view.encoded_frame_count == 0

    async def request_frames():
        await asyncio.gather(*(live_view.wait_for_frame(camera, 0, TIMEOUT_S) for _ in range(5)))

    asyncio.run(request_frames())
    assert [image.decode_count for image in images] == [0, 0, 1]
    assert live_view.encoded_frame_count == 1
    assert decode_photo(base64.b64decode(camera.frame.jpeg_base64)).min() == 255


def test_image_is_not_served_if_anonymizer_fails(camera, monkeypatch):
    class FailingAnonymizer:
        def pixelate_faces(self, *_):
            raise RuntimeError("the model is damaged")

    async def wait_for_result():
        live_view = LiveView(FailingAnonymizer(), 5)
        while not (camera.error or camera.frame):
            await live_view.wait_for_frame(camera, 0, 0.05)

    monkeypatch.setattr(LiveCamera, "is_watched", True)
    camera.submit_image(FakeImage(BLACK_FRAME))
    asyncio.run(asyncio.wait_for(wait_for_result(), TIMEOUT_S))
    assert (camera.frame, camera.error) == (None, "the model is damaged")


def test_image_waits_until_detector_reports_its_rotation(monkeypatch):
    async def request_frames():
        live_view = LiveView(InvertingAnonymizer(), 5)
        await live_view.wait_for_frame(camera, 0, 0.2)
        assert camera.frame is None
        camera.submit_observation(replace(make_observation([], 0), rotation_deg=90))
        await live_view.wait_for_frame(camera, 0, TIMEOUT_S)

    monkeypatch.setattr(LiveCamera, "is_watched", True)
    camera = LiveCamera("/camera", is_photo=False)
    camera.submit_image(FakeImage(BLACK_FRAME))
    asyncio.run(request_frames())
    assert decode_photo(base64.b64decode(camera.frame.jpeg_base64)).shape == (64, 36, 3)


def test_request_returns_and_overload_is_reported_while_encoder_is_starved(camera, monkeypatch):
    release_event = threading.Event()

    class BlockedAnonymizer:
        def pixelate_faces(self, pixels, *_):
            release_event.wait(TIMEOUT_S)
            return pixels

    async def request_frames():
        live_view = LiveView(BlockedAnonymizer(), 5)
        while not live_view.is_overloaded(camera):
            await live_view.wait_for_frame(camera, 0, 0.05)
        assert camera.frame is None
        release_event.set()
        await live_view.wait_for_frame(camera, 0, TIMEOUT_S)
        assert not live_view.is_overloaded(camera)

    monkeypatch.setattr(LiveCamera, "is_watched", True)
    camera.submit_image(FakeImage(BLACK_FRAME))
    asyncio.run(asyncio.wait_for(request_frames(), TIMEOUT_S))


def test_frame_of_earlier_viewer_is_discarded():
    camera = LiveCamera("/camera", is_photo=False)
    camera.frame = EncodedFrame(1, 1, (64, 36), "")
    assert not camera.is_watched
    camera.record_request()
    assert camera.frame is None


@pytest.mark.parametrize(
    ("is_photo", "expected_results"),
    [
        (False, {"safety": ("no_helmet", False), "strand": ("broken_strand", True)}),
        (True, {"safety": ("no_helmet", False)}),
    ],
)
def test_frame_gets_nearest_boxes_of_each_detector(is_photo, expected_results):
    camera = LiveCamera("/camera", is_photo)
    for class_name, stamp_s in [
        ("damper", 1),
        ("broken_strand", 9),
        ("helmet", 9),
        ("no_helmet", 10),
        ("helmet", 11),
    ]:
        camera.submit_observation(make_observation([FakeDetection(class_name)], stamp_s * SECOND_NS))
    results = camera.describe_results(EncodedFrame(1, 10 * SECOND_NS, (640, 360), ""))
    assert {
        result["task"]: (result["boxes"][0]["class_name"], result["is_delayed"]) for result in results
    } == expected_results


def test_node_is_silent_before_first_status_and_after_timeout():
    time_s = 0.0
    health = NodeHealth(["alarm_node"], lambda: time_s)

    def get_status():
        (status,) = health.list_statuses("en")
        return status["level"], status["values"]

    assert get_status() == ("silent", {})
    health.record_status("alarm_node", NodeStatus("ok", "watching", {"pose": "ok"}))
    assert get_status() == ("ok", {"pose": "ok"})
    time_s += STATUS_TIMEOUT_S + 1
    assert get_status() == ("silent", {})
