"""Frame status, duplicate filtering, tracking, evidence rate limits and status observations."""

import gc
import pickle
import sys
import threading

import cv2
import numpy as np
import pytest

from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus
from grid_perception.perception.frame_processor import FrameProcessor
from synthetic_images import RED, RedBoxInspector, render_red_boxes

HEAD_BOX = (40, 40, 80, 80)
FRAME_PERIOD_NS = 10**8
START_NS = 10**18


@pytest.fixture
def processor():
    return FrameProcessor(RedBoxInspector(), "/camera")


def compute_stamp_ns(frame_index):
    return START_NS + frame_index * FRAME_PERIOD_NS


def process_images(processor, images, get_stamp_ns=compute_stamp_ns, is_photo=False):
    """Return the observations of images that arrive at 10 Hz."""
    return [
        processor.process_frame(Frame(pixels, get_stamp_ns(index), still=is_photo), index * FRAME_PERIOD_NS)
        for index, pixels in enumerate(images)
    ]


def collect_track_ids(observations):
    return {track_id for observation in observations for track_id in observation.detections.track_ids}


def draw_timestamp_overlay(pixels):
    return cv2.putText(pixels, "12:00:01", (4, 14), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))


@pytest.mark.parametrize(
    ("pixels", "expected_status"),
    [
        (render_red_boxes(), FrameStatus.CLEAR),
        (render_red_boxes(brightness=45), FrameStatus.CLEAR),
        (render_red_boxes(brightness=8), FrameStatus.DARK),
        (draw_timestamp_overlay(render_red_boxes(brightness=8)), FrameStatus.DARK),
        (255 - render_red_boxes(brightness=4), FrameStatus.WASHED_OUT),
        (render_red_boxes(brightness=0) + 128, FrameStatus.FOGGED),
    ],
    ids=["day", "dusk", "night", "night with overlay", "glare", "fog"],
)
def test_exposure_determines_frame_status(processor, pixels, expected_status):
    (observation,) = process_images(processor, [pixels])
    assert observation.frame_status is expected_status
    assert bool(observation.detail) == (expected_status is not FrameStatus.CLEAR)


def test_confident_detection_overrides_overexposure(processor):
    sky = 255 - render_red_boxes(brightness=4)
    sky[100:104, 100:104] = RED
    assert process_images(processor, [sky])[0].frame_status is FrameStatus.CLEAR


def test_static_scene_with_sensor_noise_is_not_frozen(processor):
    observations = process_images(processor, (render_red_boxes(HEAD_BOX, seed=seed) for seed in range(200)))
    assert {observation.frame_status for observation in observations} == {FrameStatus.CLEAR}
    assert len(collect_track_ids(observations)) == 1


def test_static_scene_that_changes_only_at_key_frames_is_not_frozen(processor):
    observations = process_images(processor, (render_red_boxes(seed=index // 40) for index in range(200)))
    assert {observation.frame_status for observation in observations} == {FrameStatus.CLEAR}


@pytest.mark.parametrize(
    "get_stamp_ns", [compute_stamp_ns, lambda _: START_NS, lambda _: 0], ids=["advancing", "constant", "zero"]
)
def test_frozen_camera_is_detected_with_any_stamps(processor, get_stamp_ns):
    images = [render_red_boxes(HEAD_BOX)] * 60 + [render_red_boxes(HEAD_BOX, seed=1)]
    observations = process_images(processor, images, get_stamp_ns)
    statuses = [observations[index].frame_status for index in (0, 59, 60)]
    assert statuses == [FrameStatus.CLEAR, FrameStatus.FROZEN, FrameStatus.CLEAR]


@pytest.mark.parametrize("is_photo", [False, True])
def test_duplicate_frame_gives_no_observation(processor, is_photo):
    images = [render_red_boxes(HEAD_BOX, seed=index // 2) for index in range(6)]
    observations = process_images(processor, images, lambda index: compute_stamp_ns(index // 2), is_photo)
    assert [observation is not None for observation in observations] == [True, False] * 3


def test_frames_with_zero_stamps_are_not_duplicates_and_share_track(processor):
    observations = process_images(processor, [render_red_boxes(HEAD_BOX)] * 5, lambda _: 0)
    assert None not in observations
    assert len(collect_track_ids(observations)) == 1


def test_looping_bag_resets_tracks(processor):
    images = [render_red_boxes(HEAD_BOX, seed=seed) for seed in range(10)]
    first_ids = collect_track_ids(process_images(processor, images))
    second_ids = collect_track_ids(process_images(processor, images))
    assert len(first_ids) == len(second_ids) == 1
    assert first_ids != second_ids


def test_photos_get_new_tracks_and_preserve_video_tracks(processor):
    images = [render_red_boxes(HEAD_BOX, seed=seed) for seed in range(4)]
    video_before = processor.process_frame(Frame(images[0], compute_stamp_ns(0)))
    photos = process_images(processor, images[1:3], is_photo=True)
    video_after = processor.process_frame(Frame(images[3], compute_stamp_ns(1)))
    assert len(collect_track_ids([video_before, video_after])) == 1
    assert len(collect_track_ids([video_before, *photos])) == 3
    assert all(photo.is_photo and photo.jpeg for photo in photos)


def test_evidence_is_attached_each_second_and_for_each_new_violation(processor):
    boxes_by_frame = [()] * 5 + [(HEAD_BOX,)] * 14 + [(HEAD_BOX, (200, 150, 240, 190))] * 3
    images = (render_red_boxes(*boxes, seed=index) for index, boxes in enumerate(boxes_by_frame))
    observations = process_images(processor, images)
    evidence_indices = [index for index, observation in enumerate(observations) if observation.jpeg]
    assert evidence_indices in ([5, 15, 19], [5, 16, 19])  # ten steps of 0.1 s may round to less than 1 s
    evidence = cv2.imdecode(np.frombuffer(observations[5].jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert evidence.shape == (240, 320, 3)


def test_camera_timeout_is_reported_after_three_seconds_then_each_second(processor):
    process_images(processor, [render_red_boxes()])
    reports = {index: processor.report_idle(index * FRAME_PERIOD_NS, START_NS) for index in range(55)}
    assert [index for index, report in reports.items() if report] == [30, 40, 50]
    assert reports[30].frame_status is FrameStatus.NO_FRAMES


def test_dropped_photos_and_long_video_gaps_are_reported(processor):
    process_images(processor, [render_red_boxes()])
    assert processor.report_skipped_frame(START_NS, is_photo=True).frame_status is FrameStatus.NOT_INSPECTED
    reports = {
        index: processor.report_skipped_frame(compute_stamp_ns(index), is_photo=False)
        for index in range(1, 45)
    }
    assert [index for index, report in reports.items() if report] == [22, 43]
    assert reports[22].frame_status is FrameStatus.NOT_INSPECTED
    assert "2.1 s" in reports[22].detail


def test_inspection_during_skip_report_ends_the_skipped_interval(processor):
    """Inspect a frame on another thread while `report_skipped_frame` computes the interval."""
    worker = threading.Thread(target=process_images, args=(processor, [render_red_boxes()]))

    class InterleavingStamp(int):
        def __sub__(self, other):
            if worker.ident is None:
                worker.start()
                worker.join(0.3)  # It times out if the report excludes the worker.
            return int(self) - other

    processor.report_skipped_frame(START_NS, is_photo=False)
    assert processor.report_skipped_frame(InterleavingStamp(compute_stamp_ns(21)), is_photo=False)
    worker.join()
    assert processor.report_skipped_frame(compute_stamp_ns(50), is_photo=False) is None


def test_observation_names_the_model_that_inspected_the_frame(processor):
    class ReplacedInspector(RedBoxInspector):
        model_hash = "previous"

        def inspect(self, frame):
            processor.inspector = RedBoxInspector()
            return super().inspect(frame)

    processor.inspector = ReplacedInspector()
    observations = process_images(processor, [render_red_boxes(HEAD_BOX, seed=seed) for seed in range(2)])
    assert [observation.model_hash for observation in observations] == ["previous", "red"]
    assert len(collect_track_ids(observations)) == 1


@pytest.mark.slow
def test_state_size_is_bounded_over_5_000_frames(processor):
    """Check the size of the state, which also bounds the processing time per frame."""
    corners = np.random.default_rng(0).integers(0, 26, (997, 2))
    images = [render_red_boxes((x, y, x + 3, y + 3), size_wh=(32, 32)) for x, y in corners]
    state_sizes, block_counts = [], []
    for index in range(5_000):
        processor.process_frame(Frame(images[index % 997], compute_stamp_ns(index)), index * FRAME_PERIOD_NS)
        if index in (1_997, 4_988):
            gc.collect()
            block_counts.append(sys.getallocatedblocks())
            state_sizes.append(len(pickle.dumps({**vars(processor), "_skip_lock": None})))
    assert state_sizes[1] < 1.2 * state_sizes[0]
    assert block_counts[1] - block_counts[0] < 2000
