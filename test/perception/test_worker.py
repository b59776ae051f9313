"""Scheduling, error reporting and heartbeats of the inspection thread."""

import queue
import threading
import time
from types import SimpleNamespace

import pytest

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus
from grid_perception.perception.frame_processor import FrameProcessor
from grid_perception.perception.worker import DECODE_ERROR, INSPECTION_ERROR, InspectionWorker
from synthetic_images import RedBoxInspector, render_red_boxes

TIMEOUT_S = 60


class BlockingInspector(RedBoxInspector):
    """Blocks each inspection until the test releases one of its `permits`."""

    def __init__(self):
        self.started_inspections = threading.Semaphore(0)
        self.permits = threading.Semaphore(0)

    def inspect(self, frame):
        self.thread = threading.current_thread()
        self.started_inspections.release()
        assert self.permits.acquire(timeout=TIMEOUT_S)
        if frame.frame_id == "fatal":
            raise RuntimeError("out of memory")
        return super().inspect(frame)


class WorkerHarness:
    """Runs an InspectionWorker on a BlockingInspector, and records its callbacks."""

    def __init__(self):
        self.inspector = BlockingInspector()
        self.results = queue.Queue()
        self.idle_event = threading.Event()
        self.idle_threads = set()
        processor = FrameProcessor(self.inspector, "/camera")
        self.worker = InspectionWorker(
            processor, lambda *result: self.results.put(result), self._report_idle, photo_queue_size=3
        )
        self.worker.start()

    def _report_idle(self):
        self.idle_threads.add(threading.current_thread())
        self.idle_event.set()

    def submit_frame(self, stamp_ns, is_photo=False, frame_id=""):
        """Submit a frame. The `frame_id` "corrupt" fails in decoding, and "fatal" in inspection."""

        def decode_frame():
            if frame_id == "corrupt":
                raise UserError("the data is truncated")
            return Frame(render_red_boxes(seed=stamp_ns), stamp_ns, frame_id, still=is_photo)

        pending = SimpleNamespace(
            arrival_ns=time.monotonic_ns(), stamp_ns=stamp_ns, is_photo=is_photo, decode_frame=decode_frame
        )
        self.worker.submit_frame(pending)

    def block_worker(self):
        """Submit a video frame with stamp 1, and wait until its inspection has started."""
        self.submit_frame(1)
        assert self.inspector.started_inspections.acquire(timeout=TIMEOUT_S)

    def collect_results(self, count):
        """Unblock `count` inspections, and return the stamp and status of the next `count` results."""
        for _ in range(count):
            self.inspector.permits.release()
        results = [self.results.get(timeout=TIMEOUT_S) for _ in range(count)]
        for observation, frame in results:
            assert (frame is not None) == (observation.frame_status is FrameStatus.CLEAR)
        return [(observation.stamp_ns, observation.frame_status) for observation, _ in results]


@pytest.fixture
def harness():
    harness = WorkerHarness()
    yield harness
    harness.worker.stop(timeout_s=0)
    harness.inspector.permits.release()


def test_busy_worker_takes_newest_frame_and_counts_skipped_frames(harness):
    """Check that video frames do not queue, which bounds a result's age to two inspections."""
    harness.block_worker()
    for stamp_ns in range(2, 8):
        harness.submit_frame(stamp_ns)
    assert harness.collect_results(2) == [(1, FrameStatus.CLEAR), (7, FrameStatus.CLEAR)]
    assert [harness.worker.counts[name] for name in ("received", "inspected", "skipped")] == [7, 2, 5]


def test_photo_queue_overflow_reports_each_dropped_photo(harness):
    harness.block_worker()
    for stamp_ns in range(2, 7):
        harness.submit_frame(stamp_ns, is_photo=True)
    dropped = [(stamp_ns, FrameStatus.NOT_INSPECTED) for stamp_ns in (2, 3)]
    inspected = [(stamp_ns, FrameStatus.CLEAR) for stamp_ns in (1, 4, 5, 6)]
    assert harness.collect_results(6) == dropped + inspected
    assert harness.worker.counts["photos_dropped"] == 2


def test_stop_reports_queued_photos(harness):
    harness.block_worker()
    harness.submit_frame(2, is_photo=True)
    harness.worker.stop(timeout_s=0)
    assert harness.collect_results(1) == [(2, FrameStatus.NOT_INSPECTED)]


def test_stop_reports_photo_whose_inspection_is_abandoned(harness):
    harness.submit_frame(1, is_photo=True)
    assert harness.inspector.started_inspections.acquire(timeout=TIMEOUT_S)
    harness.worker.stop(timeout_s=0)
    assert harness.collect_results(1) == [(1, FrameStatus.NOT_INSPECTED)]


@pytest.mark.parametrize("callback_name", ["publish", "report_idle"])
def test_worker_survives_callback_exceptions(callback_name):
    calls = queue.Queue()

    def raise_error(*arguments):
        calls.put(arguments)
        raise RuntimeError("the publisher is invalid")

    callbacks = {"publish": lambda *_: None, "report_idle": lambda: None, callback_name: raise_error}
    worker = InspectionWorker(FrameProcessor(RedBoxInspector(), "/camera"), photo_queue_size=3, **callbacks)
    for stamp_ns in range(3):
        frame = Frame(render_red_boxes(), stamp_ns, still=True)
        worker.submit_frame(
            SimpleNamespace(arrival_ns=0, stamp_ns=stamp_ns, is_photo=True, decode_frame=lambda f=frame: f)
        )
    worker.start()
    for _ in range(5):
        calls.get(timeout=TIMEOUT_S)
    worker.stop(TIMEOUT_S)
    assert worker.counts["inspected"] == 3
    assert worker.warnings.get_warning(INSPECTION_ERROR) == "RuntimeError: the publisher is invalid"


def test_worker_reports_decode_and_inspection_errors_and_continues(harness):
    for stamp_ns, frame_id in enumerate(["corrupt", "fatal", ""], 1):
        harness.submit_frame(stamp_ns, is_photo=True, frame_id=frame_id)
    expected = [(1, FrameStatus.NOT_INSPECTED), (2, FrameStatus.FAILED), (3, FrameStatus.CLEAR)]
    assert harness.collect_results(3) == expected
    assert harness.worker.warnings.get_warning(DECODE_ERROR) == "the data is truncated"
    assert harness.worker.warnings.get_warning(INSPECTION_ERROR) == "RuntimeError: out of memory"


def test_heartbeat_runs_on_the_inspection_thread_so_that_a_hang_stops_it(harness):
    harness.block_worker()
    harness.idle_event.clear()
    harness.collect_results(1)
    assert harness.idle_event.wait(TIMEOUT_S)
    assert harness.idle_threads == {harness.inspector.thread}
