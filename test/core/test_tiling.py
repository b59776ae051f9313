import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from grid_perception.core.tiling import compute_tile_origins


def test_14_megapixel_photo_gives_40_tiles():
    assert len(compute_tile_origins((4608, 2944), 1024, 512)) == 40


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 128))
def test_tiles_cover_every_pixel_and_exceed_only_smaller_images(width, height, tile_size):
    origins = compute_tile_origins((width, height), tile_size, tile_size // 2)
    is_covered = np.zeros((height, width), bool)
    for x, y in origins:
        is_covered[y : y + tile_size, x : x + tile_size] = True
    assert is_covered.all()
    assert (origins + tile_size <= np.maximum((width, height), tile_size)).all()
    assert len(np.unique(origins, axis=0)) == len(origins)
