"""Tests of the Detection2DArray and Header builders, without ROS."""

from types import SimpleNamespace

import numpy as np
import pytest

from grid_perception.core.detections import Detections
from grid_perception.messages.detections import DetectionArrayBuilder
from grid_perception.messages.header import build_header


def create_fake_message(type_name, **fields):
    return SimpleNamespace(type_name=type_name, **fields)


@pytest.mark.parametrize(
    ("stamp_ns", "expected"), [(0, (0, 0)), (10**9 - 1, (0, 10**9 - 1)), (10**18 + 1, (10**9, 1))]
)
def test_header_splits_stamp_exactly(stamp_ns, expected):
    header = build_header(create_fake_message, stamp_ns, "camera")
    assert (header.stamp.sec, header.stamp.nanosec) == expected
    assert header.frame_id == "camera"


@pytest.mark.parametrize(("track_ids", "expected_id"), [(None, ""), (np.array(["a-1"]), "a-1")])
def test_builder_converts_corners_to_centre_and_size(track_ids, expected_id):
    builder = DetectionArrayBuilder(create_fake_message)
    header = build_header(create_fake_message, 1)
    class_names = ("helmet", "no_helmet")
    xyxy = np.float32([[10, 20, 51, 80]])
    detections = Detections(class_names, xyxy, np.float32([0.75]), np.intp([1]), track_ids)

    (element,) = builder.build(detections, header).detections

    box, hypothesis = element.bbox, element.results[0].hypothesis
    assert (box.center.position.x, box.center.position.y, box.size_x, box.size_y) == (30.5, 50, 41, 60)
    assert (hypothesis.class_id, hypothesis.score) == ("no_helmet", 0.75)
    assert (element.id, element.header) == (expected_id, header)
    assert builder.build(Detections(class_names), header).detections == []
