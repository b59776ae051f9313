"""The frame scheduling policy."""

from typing import NamedTuple

import pytest

from grid_perception.perception.scheduler import DroppedFrame, FrameScheduler


class FakeFrame(NamedTuple):
    name: str  # starts with "p" for a photo, "v" for a video frame

    @property
    def is_photo(self):
        return self.name.startswith("p")


def submit_frames(scheduler, names):
    """Submit the space-separated `names`, and return the dropped frames."""
    results = [scheduler.submit_frame(FakeFrame(name)) for name in names.split()]
    return [dropped for dropped in results if dropped is not None]


def pop_frame_names(scheduler):
    return " ".join(frame.name for frame in iter(scheduler.pop_next_frame, None))


@pytest.mark.parametrize(
    ("submitted", "expected_order", "expected_drops"),
    [
        ("", "", []),
        ("v1 v2", "v2", [("v1", "the detector was busy")]),
        ("p1 p2 p3", "p2 p3", [("p1", "the photo queue was full")]),
        ("p1 p2 v1", "v1 p1 p2", []),
    ],
)
def test_scheduler_keeps_newest_video_frame_and_newest_photos(submitted, expected_order, expected_drops):
    scheduler = FrameScheduler(photo_queue_size=2)
    dropped_frames = submit_frames(scheduler, submitted)
    assert [(dropped.frame.name, dropped.reason) for dropped in dropped_frames] == expected_drops
    assert pop_frame_names(scheduler) == expected_order
    assert not scheduler.has_frames


def test_continuous_video_alternates_with_queued_photos():
    scheduler, order = FrameScheduler(), []
    submit_frames(scheduler, "p1 p2")
    for index in range(6):
        submit_frames(scheduler, f"v{index}")
        order.append(scheduler.pop_next_frame().name)
    assert order == ["v0", "p1", "v2", "p2", "v4", "v5"]


def test_dropping_photos_keeps_video_frame():
    scheduler = FrameScheduler()
    submit_frames(scheduler, "p1 v1 p2")
    assert scheduler.queued_photo_count == 2
    expected = [DroppedFrame(FakeFrame(name), "stopped") for name in ("p1", "p2")]
    assert scheduler.drop_queued_photos("stopped") == expected
    assert scheduler.has_video_frame
    assert pop_frame_names(scheduler) == "v1"
