"""Tests of the distribution of frames over the pool's inspectors."""

from pathlib import Path

from grid_perception.batch.inspector_pool import InspectorPool, inspect_job
from grid_perception.core.frame import Frame
from synthetic_images import render_red_boxes


class StampRecorder:
    """Returns its thread count and the stamps of all frames that it has inspected."""

    def __init__(self, thread_count):
        self._thread_count = thread_count
        self._stamps_ns = []

    def inspect(self, frame):
        self._stamps_ns.append(frame.stamp_ns)
        return self._thread_count, list(self._stamps_ns)


def test_one_inspector_with_all_threads_receives_video_frames_in_order():
    pixels = render_red_boxes()
    with InspectorPool(StampRecorder, 4, [Path("flight.mp4")]) as pool:
        *_, (_, last_result) = pool.map_jobs(inspect_job, (Frame(pixels, stamp_ns) for stamp_ns in range(50)))
    assert last_result == (4, list(range(50)))
