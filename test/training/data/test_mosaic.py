"""Tests mosaic augmentation."""

import numpy as np

from grid_perception.training.data.crops import Crop
from grid_perception.training.data.mosaic import build_mosaics


def make_crop(index, is_class_labelled=(True, True)):
    """Return a crop of grey level `index`, with one box of class `index` and grey level `index` + 100."""
    pixels = np.full((64, 64, 3), index, np.uint8)
    offset = 5 * index
    pixels[offset : offset + 20, offset : offset + 20] += 100
    xyxy = np.float32([[offset, offset, offset + 20, offset + 20]])
    return Crop(pixels, xyxy, np.array([index]), xyxy[:0], np.array(is_class_labelled))


def test_mosaic_combines_four_crops_and_labels_every_object_fragment():
    crops = [make_crop(index) for index in range(8)]
    mosaics = build_mosaics(crops, np.random.default_rng(0))
    assert np.array_equal(
        np.sort([crop.pixels for crop in crops], axis=0),
        np.sort([mosaic.pixels for mosaic in mosaics], axis=0),
    )
    assert any(len(mosaic.ignored_xyxy) for mosaic in mosaics)
    assert any(len(mosaic.xyxy) for mosaic in mosaics)
    for mosaic in mosaics:
        assert len(np.unique(mosaic.pixels % 100)) == 4
        is_unlabelled_object = mosaic.pixels >= 100
        for x1, y1, x2, y2 in np.vstack([mosaic.xyxy, mosaic.ignored_xyxy]).astype(int):
            is_unlabelled_object[y1:y2, x1:x2] = False
        assert not is_unlabelled_object.any()
        for (x1, y1, x2, y2), class_id in zip(mosaic.xyxy.astype(int), mosaic.class_ids):
            assert (mosaic.pixels[y1:y2, x1:x2] == 100 + class_id).all()


def test_mosaic_does_not_mix_crops_with_different_labelled_classes():
    crops = [make_crop(index, (True, index % 2 == 1)) for index in range(7)]
    mosaics = build_mosaics(crops, np.random.default_rng(0))
    assert len(mosaics) == 7
    assert all((mosaic.pixels % 2 == mosaic.is_class_labelled[1]).all() for mosaic in mosaics)
