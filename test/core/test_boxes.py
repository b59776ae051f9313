import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grid_perception.core import boxes

coordinates, lengths = st.integers(-2000, 2000), st.integers(1, 2000)
box_arrays = st.lists(st.tuples(coordinates, coordinates, lengths, lengths), max_size=6).map(
    lambda rows: np.array([(x, y, x + w, y + h) for x, y, w, h in rows], np.float32).reshape(-1, 4)
)


@pytest.mark.parametrize(
    ("other_box", "iou", "ios"),
    [
        ((20, 20, 30, 30), 0, 0),
        ((10, 0, 20, 10), 0, 0),
        ((0, 0, 10, 10), 1, 1),
        ((5, 0, 15, 10), 1 / 3, 0.5),
        ((2, 2, 7, 7), 0.25, 1),
        ((3, 3, 3, 3), 0, 0),
    ],
)
def test_iou_and_ios_match_known_values(other_box, iou, ios):
    first, second = np.array([[(0, 0, 10, 10)], [other_box]], np.float32)
    assert boxes.compute_iou(first, second).item() == pytest.approx(iou)
    assert boxes.compute_ios(first, second).item() == pytest.approx(ios)


@given(box_arrays, box_arrays)
def test_iou_is_symmetric_and_bounded_by_ios(first, second):
    iou, ios = boxes.compute_iou(first, second), boxes.compute_ios(first, second)
    assert iou.shape == (len(first), len(second))
    np.testing.assert_allclose(iou, boxes.compute_iou(second, first).T, atol=1e-6)
    assert ((iou >= 0) & (iou <= ios + 1e-6) & (ios <= 1 + 1e-6)).all()


@given(box_arrays, st.tuples(lengths, lengths), st.tuples(lengths, lengths))
def test_clipped_boxes_stay_inside_image_after_rescaling(xyxy, from_wh, to_wh):
    clipped = boxes.clip_boxes(xyxy, from_wh)
    rescaled = boxes.rescale_boxes(clipped, from_wh, to_wh)
    assert ((rescaled >= 0) & (rescaled <= np.array(to_wh * 2) + 1e-2)).all()
    np.testing.assert_allclose(boxes.rescale_boxes(rescaled, to_wh, from_wh), clipped, atol=1e-2)


def test_expand_boxes_uses_fraction_of_each_box_size():
    xyxy = np.float32([(0, 0, 10, 20), (10, 10, 50, 30)])
    assert boxes.expand_boxes(xyxy, 0.5).tolist() == [[-5, -10, 15, 30], [-10, 0, 70, 40]]
    assert boxes.expand_boxes(xyxy, np.float32([0, 0.25])).tolist() == [[0, 0, 10, 20], [0, 5, 60, 35]]
    assert boxes.expand_boxes(xyxy[:0], 0.5).shape == (0, 4)
