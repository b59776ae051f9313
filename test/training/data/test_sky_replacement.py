"""Tests which pixels sky replacement changes."""

import numpy as np

from grid_perception.training.data.sky_replacement import replace_sky


def test_replace_sky_keeps_the_object_and_its_white_chip():
    image = np.full((200, 200, 3), 255, np.uint8)
    image[60:140, 60:140] = 90
    image[97:103, 97:103] = 255
    terrain = np.full((50, 80, 3), (20, 120, 30), np.uint8)
    result = replace_sky(image, terrain, np.random.default_rng(0))
    assert np.array_equal(result[70:130, 70:130], image[70:130, 70:130])
    assert (result[:50] == (20, 120, 30)).all()
