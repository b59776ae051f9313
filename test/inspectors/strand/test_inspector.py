"""The shipped strand bundle, on conductor types that were held out from its training.

The rate tests render one photo for each of `SEEDS`. Unless it is all of them, each minimum is one below
the measured count, since int8 results differ slightly between processors.
"""

import json
from dataclasses import replace

import numpy as np
import pytest

from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame, resize_image
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.strand.crops import OrientedPoints
from grid_perception.inspectors.strand.inspector import merge_break_ends, plan_sliding_windows
from grid_perception.sources.photos import read_photo
from grid_perception.synthetic.conductor import render_flight_frames
from grid_perception.synthetic.conductor.conductor import Conductor
from grid_perception.synthetic.conductor.defects import generate_birdcage, generate_broken_strands
from grid_perception.synthetic.conductor.sprites import (
    SpriteTransform,
    compute_sprite_labels,
    paste_sprite,
    render_conductor_sprite,
)

SIZE_WH = (2048, 1536)
SEEDS = range(12)


@pytest.fixture(scope="module")
def inspector():
    return load_inspector("strand")


def render_photo(seed, width_px, defect, heading_deg=20, centres=((1024, 768),)):
    """Return a frame with one conductor through each of `centres`, and the boxes of their defects."""
    rng = np.random.default_rng(seed)
    pixels = np.full((SIZE_WH[1], SIZE_WH[0], 3), (70, 105, 80), np.uint8)
    conductor = replace(Conductor.sample_random(rng, held_out=True), colour_bgr=np.full(3, 215.0))
    sprite = render_conductor_sprite(conductor, rng, width_px, (2800, min(20 * width_px, 1400)), defect)
    expected_boxes = []
    for centre in centres:
        transform = SpriteTransform(centre, np.radians(heading_deg))
        paste_sprite(pixels, sprite, transform)
        expected_boxes += [label.xyxy for label in compute_sprite_labels(sprite, transform, SIZE_WH)]
    return Frame(pixels), np.array(expected_boxes, np.float32).reshape(-1, 4)


def has_one_box_per_defect(detections, expected_xyxy):
    best_ious = boxes.compute_iou(expected_xyxy, detections.xyxy).max(axis=1, initial=0)
    return len(detections) == len(expected_xyxy) and (best_ious >= 0.3).all()


def assert_pass_count(is_correct, min_pass_count):
    """Assert that `is_correct(seed)` holds for at least `min_pass_count` of `SEEDS`."""
    failed_seeds = [seed for seed in SEEDS if not is_correct(seed)]
    pass_count = len(SEEDS) - len(failed_seeds)
    summary = f"{pass_count} of {len(SEEDS)} seeds passed; failed seeds: {failed_seeds}"
    print(summary)
    assert pass_count >= min_pass_count, summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width_px", "heading_deg", "min_pass_count"),
    [(5, 0, 10), (12, 135, 10), (30, 90, 10), (70, 20, 9), (150, 10, 7)],
)
def test_broken_strand_detection_rate(inspector, width_px, heading_deg, min_pass_count):
    def is_correct(seed):
        frame, expected_xyxy = render_photo(seed, width_px, generate_broken_strands, heading_deg)
        detections = inspector.inspect(frame)
        # On the widest conductor, a defect can lie entirely outside the photo.
        expected_names = ["broken_strand"] * len(expected_xyxy)
        return has_one_box_per_defect(detections, expected_xyxy) and detections.names == expected_names

    assert_pass_count(is_correct, min_pass_count)


def test_single_strand_perpendicular_to_conductor_is_detected(inspector):
    frame, expected_xyxy = render_photo(1, 30, generate_broken_strands, heading_deg=90)
    assert has_one_box_per_defect(inspector.inspect(frame), expected_xyxy)


@pytest.mark.slow
def test_birdcage_classification_rate(inspector):
    def is_correct(seed):
        frame, _ = render_photo(seed, 20, generate_birdcage)
        return inspector.inspect(frame).names == ["loose_strand"]

    assert_pass_count(is_correct, 11)


@pytest.mark.slow
@pytest.mark.parametrize("width_px", [5, 20, 100])
def test_intact_conductor_gives_no_detections(inspector, width_px):
    def is_correct(seed):
        frame, _ = render_photo(seed, width_px, defect=False)
        return len(inspector.inspect(frame)) == 0

    assert_pass_count(is_correct, len(SEEDS))


@pytest.mark.slow
def test_separation_rate_of_defects_on_adjacent_conductors(inspector):
    def is_correct(seed):
        centres = ((1024, 700), (1024, 850))
        frame, expected_xyxy = render_photo(seed, 12, generate_broken_strands, 0, centres)
        return has_one_box_per_defect(inspector.inspect(frame), expected_xyxy)

    assert_pass_count(is_correct, 6)


@pytest.mark.slow
def test_thumbnail_detection_rate(inspector):
    def is_correct(seed):
        frame, expected_xyxy = render_photo(seed, 40, generate_broken_strands, heading_deg=0)
        detections = inspector.inspect(Frame(resize_image(frame.pixels, (320, 240))))
        return has_one_box_per_defect(detections, expected_xyxy * 320 / SIZE_WH[0])

    assert_pass_count(is_correct, 10)


@pytest.mark.slow
def test_sliding_windows_merge_defect_at_window_corners():
    """Check the merging of overlapping windows, not recall: a scan takes seconds, so one seed is used."""
    frame, expected_xyxy = render_photo(2, 14, generate_broken_strands, centres=((1024, 1024),))
    assert has_one_box_per_defect(load_inspector("strand", windows="all").inspect(frame), expected_xyxy)


def test_full_resolution_window_count_matches_paper():
    windows = plan_sliding_windows((4608, 2944))
    full_resolution_windows = windows[windows.widths == windows.widths.min()]
    assert len(np.unique(full_resolution_windows.centres, axis=0)) == 40


@pytest.mark.parametrize(
    ("shift_xy", "expected_box_count"), [((0, 0), 1), ((90, 0), 1), ((400, 0), 2), ((0, 45), 2)]
)
def test_only_nearby_boxes_on_same_conductor_are_merged(shift_xy, expected_box_count):
    xyxy = np.float32([[100, 90, 160, 110]]) + np.float32([(0, 0, 0, 0), shift_xy * 2])
    detections = Detections(("broken_strand",), xyxy, np.float32([0.9, 0.8]), np.zeros(2, np.intp))
    points = OrientedPoints(boxes.compute_centres(xyxy), np.zeros(2, np.float32), np.full(2, 10, np.float32))
    assert len(np.unique(merge_break_ends(detections, points).xyxy, axis=0)) == expected_box_count


def test_unknown_window_mode_is_named_in_error():
    with pytest.raises(UserError, match="'some'"):
        load_inspector("strand", windows="some")


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (721, 1277)])
def test_blank_image_of_any_shape_gives_no_detections(inspector, shape):
    assert len(inspector.inspect(Frame(np.full((*shape, 3), 200, np.uint8)))) == 0


def test_demo_flight_has_one_broken_strand(inspector):
    for frame in list(render_flight_frames(0))[5::4]:
        assert inspector.inspect(frame).names == ["broken_strand"]


def test_real_defects_are_detected(inspector, shared_data):
    coco = json.loads((shared_data / "strands/val.json").read_text())
    for image, label in zip(coco["images"], coco["annotations"]):
        x, y, width, height = label["bbox"]
        detections = inspector.inspect(read_photo(shared_data / "strands" / image["file_name"]))
        assert has_one_box_per_defect(detections, np.float32([[x, y, x + width, y + height]]))
