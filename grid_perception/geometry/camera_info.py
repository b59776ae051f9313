"""Camera models from sensor_msgs/CameraInfo, after REP 104."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import CameraModel

CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4, "fisheye": 4}
_MAX_ASPECT_RATIO_ERROR = 0.01


def parse_camera_info(message: Any, image_topic: str) -> CameraModel | None:
    """Return the model of the images on `image_topic`, which are rectified if its name says so.

    Returns:
        None if the camera is uncalibrated, or has an unknown distortion model.
    """
    is_rectified = "_rect" in image_topic or "/rect" in image_topic
    distortion = () if is_rectified else tuple(map(float, message.d))
    if is_rectified and message.p[0]:
        fx, cx, fy, cy = (float(message.p[index]) for index in (0, 2, 5, 6))
    else:
        fx, cx, fy, cy = (float(message.k[index]) for index in (0, 2, 4, 5))
    is_fisheye = not is_rectified and message.distortion_model in ("equidistant", "fisheye")
    if any(distortion):
        count = _COEFFICIENT_COUNTS.get(message.distortion_model or "plumb_bob")
        if count is None:
            return None
        # OpenCV's calibration may add thin prism and tilt coefficients.
        if is_fisheye or len(distortion) not in (8, 12, 14):
            distortion = (distortion + (0.0,) * count)[:count]
    else:
        distortion = ()
    roi = message.roi
    width, height = roi.width or message.width, roi.height or message.height
    if not (min(fx, fy, width, height) > 0 and math.isfinite(fx + fy + cx + cy + sum(distortion))):
        return None
    model = CameraModel(
        (width, height), (fx, fy), (cx - roi.x_offset, cy - roi.y_offset), distortion, is_fisheye
    )
    return _scale_model(
        model, (max(width // (message.binning_x or 1), 1), max(height // (message.binning_y or 1), 1))
    )


def resize_camera_model(model: CameraModel, size_wh: SizeWH) -> CameraModel | None:
    """Return `model` for an image that was resized to `size_wh`, or None if its aspect ratio differs."""
    aspect_ratio_error = size_wh[0] * model.size_wh[1] / (size_wh[1] * model.size_wh[0]) - 1
    return _scale_model(model, size_wh) if abs(aspect_ratio_error) <= _MAX_ASPECT_RATIO_ERROR else None


def _scale_model(model: CameraModel, size_wh: SizeWH) -> CameraModel:
    if size_wh == model.size_wh:
        return model
    scale_x, scale_y = size_wh[0] / model.size_wh[0], size_wh[1] / model.size_wh[1]
    (fx, fy), (cx, cy) = model.focal_length_xy, model.principal_point_xy
    return replace(
        model,
        size_wh=size_wh,
        focal_length_xy=(fx * scale_x, fy * scale_y),
        principal_point_xy=((cx + 0.5) * scale_x - 0.5, (cy + 0.5) * scale_y - 0.5),
    )
