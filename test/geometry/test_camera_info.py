import math

import numpy as np
import pytest

from grid_perception.geometry.camera_info import parse_camera_info, resize_camera_model
from grid_perception.geometry.camera_model import project_directions, unproject_pixels
from pose_messages import FOCAL_LENGTH_PX, MessageBuilder

build_camera_info = MessageBuilder().build_camera_info
DIRECTION = np.array([0.5, -0.3, 1.0]) / math.hypot(0.5, 0.3, 1.0)
RADIUS = math.hypot(0.5, 0.3)
ANGLE = math.atan(RADIUS)


@pytest.mark.parametrize(
    ("topic", "model_name", "distortion", "expected_scale"),
    [
        ("/image_raw", "", (), 1.0),
        ("/image_raw", "plumb_bob", (-0.3, 0.1, 0.0, 0.0, 0.0), 1 - 0.3 * RADIUS**2 + 0.1 * RADIUS**4),
        ("/image_raw", "rational_polynomial", (0.0,) * 5 + (0.4, 0.0, 0.0), 1 / (1 + 0.4 * RADIUS**2)),
        ("/image_raw", "equidistant", (0.1, 0.0, 0.0, 0.0), ANGLE * (1 + 0.1 * ANGLE**2) / RADIUS),
        ("/image_raw", "equidistant", (0.0,) * 4, ANGLE / RADIUS),
        ("/image_rect_color", "plumb_bob", (-0.3, 0.1, 0.0, 0.0, 0.0), 0.9),
    ],
)
def test_pixels_and_directions_follow_distortion_model(topic, model_name, distortion, expected_scale):
    model = parse_camera_info(build_camera_info(distortion=distortion, model=model_name), topic)
    pixel = np.array([160, 120]) + FOCAL_LENGTH_PX * expected_scale * np.array([0.5, -0.3])
    assert unproject_pixels(model, [pixel])[0] == pytest.approx(DIRECTION, abs=1e-6)
    assert project_directions(model, [DIRECTION])[0] == pytest.approx(pixel)


def test_roi_binning_and_resizing_keep_each_point_on_its_ray():
    (expected,) = unproject_pixels(parse_camera_info(build_camera_info(), "/image"), [(200, 100)])
    binned = parse_camera_info(build_camera_info(roi=(40, 20, 200, 160), binning=2), "/image")
    assert binned.size_wh == (100, 80)
    assert unproject_pixels(binned, [(80, 40)])[0] == pytest.approx(expected)
    assert unproject_pixels(resize_camera_model(binned, (50, 40)), [(40, 20)])[0] == pytest.approx(expected)
    assert resize_camera_model(binned, (100, 56)) is None


def test_uncalibrated_camera_and_unknown_distortion_give_no_model():
    uncalibrated = build_camera_info()
    uncalibrated.k[:] = 0
    assert parse_camera_info(uncalibrated, "/image") is None
    assert (
        parse_camera_info(build_camera_info(distortion=(0.5, 0.1), model="double_sphere"), "/image") is None
    )
