import cv2
import numpy as np
import pytest

from grid_perception.synthetic.rendering.camera_effects import CameraEffects


def test_camera_effects_preserve_object_centroid():
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[20:30, 40:50] = 200
    effects = CameraEffects(
        illumination_sigma=0, blur_px=1.5, motion_blur_px=5, sharpening=0.5, noise_sigma=0
    )
    moments = cv2.moments(effects.apply_to_image(pixels, np.random.default_rng(0))[..., 1])
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert centroid == pytest.approx([44.5, 24.5], abs=0.3)
