from dataclasses import replace

import numpy as np
import pytest

from grid_perception.core.detections import SwitchReadings, label_boxes
from grid_perception.core.drawing import draw_detections


def draw_switch(xyxy, is_directed=False, image_angle_deg=0):
    """Return a black 300 x 300 image with one switch drawn on it."""
    zero, corners = np.float32([0]), np.zeros((1, 4, 2), np.float32)
    angles_deg = np.float32([image_angle_deg])
    readings = SwitchReadings(np.array(["handle"]), zero, angles_deg, zero, np.array([is_directed]), corners)
    detections = replace(label_boxes([("switch_horizontal", xyxy)]), switches=readings)
    return draw_detections(np.zeros((300, 300, 3), np.uint8), detections)


@pytest.mark.parametrize("image_angle_deg", [30, np.nan])
def test_switch_cut_by_the_frame_edge_is_drawn(image_angle_deg, caplog):
    assert draw_switch([-20, 250, 60, 330], image_angle_deg=image_angle_deg)[290, 60].any()
    assert not caplog.records


def test_drawing_error_skips_only_its_detection(caplog):
    detections = label_boxes([("helmet", [0, 0, 1e12, 1e12]), ("no_helmet", [50, 50, 250, 250])])
    assert draw_detections(np.zeros((300, 300, 3), np.uint8), detections)[150, 250].any()
    assert "cannot draw helmet" in caplog.text


@pytest.mark.parametrize("is_directed", [False, True])
def test_switch_angle_has_arrow_tip_only_if_directed(is_directed):
    image = draw_switch([50, 50, 250, 250], is_directed)
    assert image[150, 150].any()
    assert image[130:145, 230:245].any() == is_directed
