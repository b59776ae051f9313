"""Track id assignment by Tracker."""

import pickle

import cv2
import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.perception.tracker import Tracker

SIDE_PX = 36
RED, BLUE = (40, 40, 200), (200, 90, 30)
WALL = cv2.resize(np.random.default_rng(0).integers(60, 200, (40, 200, 3), np.uint8), (2000, 400))


def track_squares(tracker, time_s, *corners, colours=(RED,), class_id=0, camera_x=0):
    """Draw people with heads at the top-left `corners` before WALL, and return their track ids."""
    pixels = WALL[:360, camera_x : camera_x + 640].copy()
    xy = np.array(corners, np.float32).reshape(-1, 2)
    for index, (x, y) in enumerate(xy.astype(int).tolist()):
        cv2.rectangle(pixels, (x, y), (x + SIDE_PX, y + 2 * SIDE_PX), colours[index % len(colours)], -1)
    detections = Detections(
        ("a", "b"), np.hstack([xy, xy + SIDE_PX]), np.ones(len(xy), np.float32), np.full(len(xy), class_id)
    )
    return tracker.update_tracks(detections, Frame(pixels), time_s).track_ids.tolist()


def track_across_gap(gap_s, rate_hz=10, **later_options):
    """Return the track ids of a stationary object before and after it is undetected for `gap_s`."""
    tracker = Tracker()
    for index in range(3):
        (earlier_id,) = track_squares(tracker, (index - 2) / rate_hz, (300, 100))
    for index in range(1, round(gap_s * rate_hz)):
        track_squares(tracker, index / rate_hz)
    return earlier_id, *track_squares(tracker, gap_s, (300, 100), **later_options)


def test_empty_frame_gives_no_track_ids():
    assert track_squares(Tracker(), 0) == []


@pytest.mark.parametrize("rate_hz", [1, 5, 15, 60])
def test_walking_person_keeps_track_at_any_frame_rate(rate_hz):
    tracker = Tracker()
    times_s = np.arange(2 * rate_hz + 1) / rate_hz
    assert len({track_squares(tracker, time_s, (210 * time_s, 100))[0] for time_s in times_s.tolist()}) == 1


def test_track_id_survives_motion_brief_occlusion_and_class_change():
    tracker = Tracker()
    track_ids = [track_squares(tracker, step / 10, (25 * step, 0)) for step in range(6)]
    track_squares(tracker, 0.6)
    track_squares(tracker, 0.7)
    assert track_ids == [track_squares(tracker, 0.8, (25 * 8, 0), class_id=1)] * 6


def test_track_ids_do_not_depend_on_detection_order():
    tracker = Tracker()
    left_id, right_id = track_squares(tracker, 0, (0, 0), (45, 0))
    assert track_squares(tracker, 0.1, (50, 0), (5, 0)) == [right_id, left_id]


def test_appearance_separates_people_who_exchange_positions():
    tracker = Tracker()
    track_ids = track_squares(tracker, 0, (200, 100), (300, 100), colours=(RED, BLUE))
    assert track_squares(tracker, 1, (300, 100), (200, 100), colours=(RED, BLUE)) == track_ids


def test_camera_motion_of_one_spacing_preserves_row_of_identical_objects():
    tracker = Tracker()
    corners = np.array([(200, 100), (300, 100), (400, 100)])
    track_ids = track_squares(tracker, 0, *corners)
    assert track_squares(tracker, 0.1, *(corners - (100, 0)), camera_x=100) == track_ids


def test_lost_track_follows_camera_motion():
    tracker = Tracker()
    for index in range(5):
        track_ids = track_squares(tracker, index / 10, (550, 100))
    for index in range(1, 5):
        track_squares(tracker, 0.4 + index / 10, camera_x=90 * index)
    assert track_squares(tracker, 0.9, (100, 100), camera_x=450) == track_ids


def test_head_that_is_truncated_by_the_border_keeps_its_track():
    tracker, track_ids = Tracker(), set()
    for time_s, right in enumerate([10, 55, 100]):
        left = max(right - SIDE_PX, 0)
        pixels = WALL[:360, :640].copy()
        pixels[100:172, left:right] = RED
        xyxy = np.array([[left, 100, right, 136]], np.float32)
        detections = Detections(("no_helmet",), xyxy, np.ones(1, np.float32), np.zeros(1, np.intp))
        track_ids.update(tracker.update_tracks(detections, Frame(pixels), time_s).track_ids)
    assert len(track_ids) == 1


def test_detection_outside_gate_starts_new_track():
    tracker = Tracker()
    assert track_squares(tracker, 0, (0, 0)) != track_squares(tracker, 0.1, (400, 0))


@pytest.mark.parametrize("rate_hz", [1, 30])
@pytest.mark.parametrize(("gap_s", "expected_track_count"), [(2, 1), (4, 2)])
def test_lost_track_lifetime_is_independent_of_frame_rate(rate_hz, gap_s, expected_track_count):
    assert len(set(track_across_gap(gap_s, rate_hz))) == expected_track_count


@pytest.mark.parametrize("later_options", [{"colours": (BLUE,)}, {"class_id": 1}])
def test_lost_track_is_not_inherited_by_another_person(later_options):
    earlier_id, later_id = track_across_gap(1, **later_options)
    assert earlier_id != later_id


def track_head(tracker, time_s, xyxy, head_colour):
    """Draw a head in `xyxy` above grey clothing in front of WALL, and return its track id."""
    left, top, right, bottom = xyxy
    pixels = WALL[:360, :640].copy()
    pixels[top:bottom, left:right] = head_colour
    pixels[bottom : bottom + 2 * SIDE_PX, left:right] = 100
    detections = Detections(
        ("no_helmet",), np.array([xyxy], np.float32), np.ones(1, np.float32), np.zeros(1, np.intp)
    )
    return tracker.update_tracks(detections, Frame(pixels), time_s).track_ids[0]


@pytest.mark.parametrize(
    ("later_colour", "expected_track_count"),
    [((70, 90, 140), 1), ((120, 140, 160), 2)],
    ids=["same", "other"],
)
def test_head_distinguishes_people_in_uniform_at_1_hz(later_colour, expected_track_count):
    tracker = Tracker()
    earlier_id = track_head(tracker, 0, (200, 100, 236, 136), (60, 80, 125))
    later_id = track_head(tracker, 1, (300, 100, 336, 136), later_colour)
    assert len({earlier_id, later_id}) == expected_track_count


@pytest.mark.parametrize(
    ("later_seed", "box_error_px", "occluded_height_px", "expected_track_count"),
    [(0, 3, 0, 1), (0, 0, 8, 1), (1, 0, 0, 2)],
    ids=["box error", "partial occlusion", "other head"],
)
def test_textured_head_is_reidentified_at_1_hz(
    later_seed, box_error_px, occluded_height_px, expected_track_count
):
    tracker, track_ids = Tracker(), set()
    views = [(200, 0, 0, 0), (330, later_seed, box_error_px, occluded_height_px)]
    for time_s, (left, seed, error_px, occluded_px) in enumerate(views):
        pixels = WALL[:360, :640].copy()
        texture = np.random.default_rng(seed).integers(70, 190, (6, 6, 3), np.uint8)
        pixels[100:142, left : left + SIDE_PX] = cv2.resize(texture, (SIDE_PX, 42))
        pixels[136 - occluded_px : 142, left : left + SIDE_PX // 2] = BLUE if occluded_px else 130
        xyxy = np.array([[left, 100, left + SIDE_PX, 136]], np.float32) + error_px
        detections = Detections(("no_helmet",), xyxy, np.ones(1, np.float32), np.zeros(1, np.intp))
        track_ids.update(tracker.update_tracks(detections, Frame(pixels), time_s).track_ids)
    assert len(track_ids) == expected_track_count


@pytest.mark.parametrize("later_xyxy", [(0, 100, 34, 136), (0, 130, 12, 166)], ids=["whole", "lower"])
def test_track_is_not_inherited_by_another_person_at_the_border(later_xyxy):
    tracker = Tracker()
    assert track_head(tracker, 0, (40, 100, 76, 136), RED) != track_head(
        tracker, 1, later_xyxy, (40, 200, 40)
    )


def test_track_ids_are_never_reused():
    tracker = Tracker()
    track_ids = track_squares(tracker, 0, (0, 0)) + track_squares(tracker, 20, (0, 0))
    tracker.reset_tracks()
    track_ids += track_squares(tracker, 20.1, (0, 0)) + track_squares(Tracker(), 0, (0, 0))
    assert len(set(track_ids)) == 4


@pytest.mark.parametrize(
    ("rate_hz", "object_count"), [(1, 1), (60, 64)], ids=["lost track timeout", "lost track limit"]
)
def test_state_size_is_bounded_when_no_detection_matches(rate_hz, object_count):
    """Each frame has a new class and a distant position, so that every track is lost inside the image."""
    tracker, state_sizes = Tracker(), []
    for index in range(24):
        corner = np.array([20 + 300 * (index % 3), 20 + 40 * (index // 3)], np.float32)
        detections = Detections(
            (f"class_{index:02}",),
            np.tile([*corner, *(corner + 2)], (object_count, 1)),
            np.ones(object_count, np.float32),
            np.zeros(object_count, np.intp),
        )
        tracker.update_tracks(detections, Frame(WALL[:360, :640]), index / rate_hz)
        state_sizes.append(len(pickle.dumps(tracker)))
    assert state_sizes[-1] - state_sizes[7] < 2000  # in bytes; a track takes about 2,700
