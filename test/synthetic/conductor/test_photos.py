import cv2
import numpy as np
import pytest

from grid_perception.synthetic.conductor.photos import extract_wire_points


def test_extract_wire_points_finds_centre_line_of_parallel_edges():
    edge_map = np.zeros((200, 200), np.uint8)
    for offset in (-3, 3):
        cv2.line(edge_map, (0, 50 + offset), (199, 150 + offset), 1)
    x, y, heading_rad, width_px = extract_wire_points(edge_map > 0).T
    assert np.median(np.abs(y - 50 - x / 2)) < 1
    assert np.median(heading_rad) == pytest.approx(np.arctan(0.5), abs=0.05)
    assert np.median(width_px) == pytest.approx(5.4, abs=1.5)
