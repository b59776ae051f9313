from dataclasses import replace

import numpy as np
import pytest

from grid_perception.core.detections import SwitchReadings
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import parse_rotation, rotate_frame, unrotate_detections
from synthetic_images import RedBoxInspector, render_red_boxes


@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_detections_of_rotated_frame_map_back_to_source_pixels(rotation_deg):
    frame = rotate_frame(Frame(render_red_boxes((10, 20, 50, 90))), rotation_deg)
    detections = unrotate_detections(RedBoxInspector().inspect(frame), frame.size_wh, frame.rotation_deg)
    assert detections.xyxy.tolist() == [[10, 20, 50, 90]]


def test_only_image_angle_of_switch_depends_on_rotation():
    angles_deg = np.float32([0])
    switches = SwitchReadings(
        np.array(["handle"]), angles_deg, angles_deg, angles_deg, np.array([True]), np.zeros((1, 4, 2))
    )
    detections = replace(RedBoxInspector().inspect(Frame(render_red_boxes((1, 1, 9, 9)))), switches=switches)
    # A handle that points right after a clockwise quarter turn pointed up in the source.
    source_switches = unrotate_detections(detections, (320, 240), 90).switches
    assert (source_switches.image_angles_deg[0], source_switches.plate_angles_deg[0]) == (90, 0)


def test_parse_rotation_accepts_only_quarter_turns():
    assert [parse_rotation(text) for text in ("auto", "0", "-90", "180.0")] == [None, 0, 270, 180]
    for text in ("45", "nan", "left", ""):
        with pytest.raises(UserError, match="choose from auto, 0, 90, 180, 270"):
            parse_rotation(text)
