"""Replaces overexposed sky by terrain, so that photos taken from the ground also cover a drone's view."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels

_MIN_SKY_LEVEL = 240
_MIN_SKY_FRACTION = 0.004  # of the image. Smaller white regions are highlights or broken porcelain.


def replace_sky(image: Pixels, background: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `image` with its large white regions filled by a defocused crop of `background`."""
    height, width = image.shape[:2]
    white = cv2.inRange(image, np.full(3, _MIN_SKY_LEVEL), np.full(3, 255))
    _, components, statistics, _ = cv2.connectedComponentsWithStats(white)
    is_sky = statistics[:, cv2.CC_STAT_AREA] > _MIN_SKY_FRACTION * white.size
    is_sky[0] = False
    # The dilation covers the bright fringe that sky leaves on an object's outline.
    mask = cv2.dilate(is_sky.astype(np.float32)[np.asarray(components, np.intp)], np.ones((3, 3)))
    alpha = cv2.GaussianBlur(mask, (0, 0), 0.9)

    crop_hw = (np.array(background.shape[:2]) * rng.uniform(0.4, 1)).astype(int)
    top, left = rng.integers(background.shape[:2] - crop_hw + 1)
    crop = background[top : top + crop_hw[0], left : left + crop_hw[1]]
    terrain = cv2.resize(cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.3, 2.5)), (width, height))
    return np.asarray(cv2.blendLinear(terrain, image, alpha, 1 - alpha))
