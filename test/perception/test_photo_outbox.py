"""Retention and redelivery of photo results."""

import pytest

from alarm_driver import FakeDetection, make_observation
from grid_perception.core.observation import FrameStatus
from grid_perception.perception import photo_outbox
from grid_perception.perception.photo_outbox import PhotoOutbox


def make_result(stamp_ns, class_name="helmet"):
    return make_observation([FakeDetection(class_name)], stamp_ns, is_photo=True, jpeg=bytes(100))


def connect_receivers(outbox, *receiver_ids):
    for _ in range(3):
        outbox.update_receivers(set(receiver_ids))


@pytest.mark.parametrize("is_acknowledged", [True, False])
def test_restarted_receiver_gets_only_unacknowledged_results(is_acknowledged):
    published = []
    outbox = PhotoOutbox(published.append, lambda: is_acknowledged)
    connect_receivers(outbox, b"first")
    outbox.publish_result(make_result(1))
    connect_receivers(outbox, b"first")
    connect_receivers(outbox, b"first", b"second")
    assert len(published) == (1 if is_acknowledged else 2)


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_RESULT_COUNT", 2), ("MAX_JPEG_BYTES", 250)])
def test_overflow_keeps_violations_and_is_reported(monkeypatch, limit_name, limit):
    monkeypatch.setattr(photo_outbox, limit_name, limit)
    published = []
    outbox = PhotoOutbox(published.append, lambda: True)
    for stamp_ns, class_name in enumerate(["no_helmet", "helmet", "helmet", "helmet"]):
        outbox.publish_result(make_result(stamp_ns, class_name))
        connect_receivers(outbox)
    published.clear()
    connect_receivers(outbox, b"first")
    report, *results = published
    assert report.frame_status is FrameStatus.NOT_INSPECTED
    assert report.detail.startswith("2 photo results")
    assert [result.stamp_ns for result in results] == [0, 3]
    assert (outbox.retained_count, outbox.dropped_count) == (0, 2)
