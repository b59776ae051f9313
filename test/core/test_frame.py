import numpy as np
import pytest

from grid_perception.core.frame import Frame, fit_size, resize_image


@pytest.mark.parametrize(
    ("size_wh", "expected"),
    [
        ((1920, 1080), (640, 352)),
        ((1080, 1920), (352, 640)),
        ((100, 100), (640, 640)),
        ((9000, 3), (640, 32)),
    ],
)
def test_fit_size_rounds_sides_to_multiple(size_wh, expected):
    assert fit_size(size_wh, 640, 32) == expected


def test_resize_image_preserves_one_pixel_line_at_any_row():
    for row in range(96, 104):
        pixels = np.zeros((256, 256, 3), np.uint8)
        pixels[row] = 240
        assert resize_image(pixels, (32, 32))[:, 16, 0].sum() == 30


def test_resized_pixels_are_cached_per_size():
    frame = Frame(np.zeros((90, 160, 3), np.uint8))
    assert frame.get_resized_pixels((64, 32)) is frame.get_resized_pixels((64, 32))
    assert frame.get_resized_pixels((32, 64)).shape == (64, 32, 3)
