import math

import pytest

from grid_perception.geometry.camera_mount import compute_image_rotation_deg
from grid_perception.geometry.transforms import TransformBuffer
from grid_perception.sources.message_types import create_message
from tf_messages import create_tf_message

OPTICAL_CHAIN = ("base_link", "camera_link", "camera_optical")


@pytest.mark.parametrize(
    ("frame_ids", "roll_deg", "pitch_deg", "expected_deg"),
    [
        (("base_link",), 0, 0, None),
        *((OPTICAL_CHAIN, roll_deg, 30, roll_deg) for roll_deg in (0, 90, 180, 270)),
        (OPTICAL_CHAIN, 170, -40, 180),
        (OPTICAL_CHAIN, 45, 0, None),
        (OPTICAL_CHAIN, 180, 85, None),
        (("base_link", "camera"), math.nan, 0, None),
        (("/base_link", "mount", "/camera"), 90, 0, 90),
        (("chassis", "mount", "camera"), 180, 0, 180),
        (("body_frd", "mount", "camera"), 180, 0, None),
        (("camera", "mount", "camera"), 180, 0, None),
        # Drivers that stamp images with a body frame.
        *((("base_link", "camera_link"), roll_deg, 0, roll_deg) for roll_deg in (0, 90, 180)),
        (("base_link", "camera_link"), 0, 90, None),
        (("base_link", "camera"), 0, 60, 0),
        # A body frame that is rolled by 270 degrees has the same axes as this upright optical frame.
        (("base_link", "mount", "camera_link"), 0, 0, 0),
    ],
)
def test_image_rotation_follows_camera_mount(frame_ids, roll_deg, pitch_deg, expected_deg):
    buffer = TransformBuffer()
    buffer.add_transforms(create_tf_message(create_message, 0, roll_deg, pitch_deg, frame_ids))
    assert compute_image_rotation_deg(buffer, frame_ids[-1]) == expected_deg
