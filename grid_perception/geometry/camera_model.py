"""The mapping between pixels and directions in a camera's optical frame."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from grid_perception.core.capture import CameraModel

# OpenCV's default of five iterations leaves errors of several pixels in the corners of a wide lens.
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-6)


def unproject_pixels(model: CameraModel, points_xy: ArrayLike) -> NDArray[np.float64]:
    """Return the N x 3 unit directions of N source pixels. As in boxes, (0, 0) is the image corner."""
    points = np.asarray(points_xy, np.float64).reshape(-1, 1, 2) - 0.5
    if not len(points):
        return np.empty((0, 3))
    matrix, distortion = _build_camera_matrix(model), np.array(model.distortion or (0.0,) * 4)
    if model.is_fisheye:
        normalised = cv2.fisheye.undistortPoints(points, matrix, distortion)
    else:
        # OpenCV 5 has merged the two functions.
        undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        normalised = undistort_points(
            points, matrix, distortion, R=None, P=None, criteria=_UNDISTORT_CRITERIA
        )
    directions = np.column_stack([normalised.reshape(-1, 2), np.ones(len(points))])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def project_directions(model: CameraModel, directions: ArrayLike) -> NDArray[np.float64]:
    """Return the N x 2 source pixels of N directions with positive z. It inverts `unproject_pixels`."""
    points = np.asarray(directions, np.float64).reshape(-1, 1, 3)
    project_points = cv2.fisheye.projectPoints if model.is_fisheye else cv2.projectPoints
    distortion = np.array(model.distortion or (0.0,) * 4)
    pixels, _ = project_points(points, np.zeros(3), np.zeros(3), _build_camera_matrix(model), distortion)
    return np.asarray(pixels, np.float64).reshape(-1, 2) + 0.5


def _build_camera_matrix(model: CameraModel) -> NDArray[np.float64]:
    (fx, fy), (cx, cy) = model.focal_length_xy, model.principal_point_xy
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)
