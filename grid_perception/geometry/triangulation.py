"""Triangulates a stationary object by generalised least squares, with correlated pose errors.

Most of a GPS or compass error is common to the frames of one pass, and more frames do not reduce it. A
gimbal's error may be anything from white noise to a constant bias, and its pose states only the total. So
several error models are fitted, and averaged with their marginal likelihoods as weights.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from grid_perception.core.clock import SECOND_NS
from grid_perception.geometry.geodesy import compute_level_orientation
from grid_perception.geometry.rays import Ray
from grid_perception.geometry.rotations import IDENTITY, rotate_vector, to_rotation_matrix

Doubles = NDArray[np.float64]

MIN_RANGE_M, MAX_RANGE_M = 0.5, 150.0
_MIN_PARALLAX_DEG, _MIN_PARALLAX_SIGMAS = 2.0, 6.0
_MIN_BASELINE_M, _MIN_BASELINE_SIGMAS = 0.3, 5.0
_MAX_RELATIVE_RANGE_SIGMA = 0.15  # above this, the errors of a position are far from normal
_INLIER_SIGMAS = 4.0
_DRIFT_TIME_CONSTANT_S = 300.0  # of the Gauss-Markov errors of position and heading
_MAX_DRIFT_SIGMA_M = 3.0  # the rest of a larger position error is constant, like an altitude's datum
_POSITION_NOISE_M = 0.015  # white, from vibration and interpolation
# The gimbal's error models: the white and the correlated variance as fractions of the stated variance,
# the time constant of the correlated part in seconds, and the prior weight.
_GIMBAL_MODELS = np.array(
    [
        (1.0, 0.0, 1.0, 1.0),
        (0.5, 0.5, _DRIFT_TIME_CONSTANT_S, 1.0),
        (0.15, 0.85, _DRIFT_TIME_CONSTANT_S, 1.0),
        (0.02, 0.98, _DRIFT_TIME_CONSTANT_S, 1.0),
        (0.0, 1.0, 10 * _DRIFT_TIME_CONSTANT_S, 1.0),
        (0.02, 0.98, 1.0, 1.0),
        (0.02, 0.98, 5.0, 1.0),
        (0.02, 0.98, 30.0, 1.0),
        (3.0, 1.0, _DRIFT_TIME_CONSTANT_S, 0.02),  # the pose understates its error
    ]
)


class Triangulation(NamedTuple):
    """An object's position in the frame of its rays."""

    position_m: Doubles
    covariance: Doubles  # 3 x 3 in square metres, along level axes: east, north and up in the earth frame
    inliers: list[Ray]
    size_m: float  # the median length of its boxes' shorter sides


class RayArrays:
    """Rays with known directions as arrays, in level axes whose origin is the first ray's camera."""

    def __init__(self, rays: Sequence[Ray]) -> None:
        poses = [ray.pose for ray in rays]
        self.origin_m = np.array(poses[0].position_m)
        self.axes = to_rotation_matrix(compute_level_orientation(poses[0].frame_id, poses[0].position_m))
        self.cameras_m = (np.array([pose.position_m for pose in poses]) - self.origin_m) @ self.axes
        self.directions = np.array([ray.direction for ray in rays]) @ self.axes
        self.position_sigmas_m = np.array(
            [(pose.horizontal_sigma_m, pose.horizontal_sigma_m, pose.vertical_sigma_m) for pose in poses]
        )
        self.gimbal_sigmas_rad = np.radians([pose.orientation_sigma_deg for pose in poses])
        self.heading_sigmas_rad = np.radians([pose.heading_sigma_deg for pose in poses])
        self.box_sigmas_rad = np.array([ray.box_sigma_rad for ray in rays])

        rights, optical_axes = (
            np.array([rotate_vector(pose.orientation or IDENTITY, axis) for pose in poses]) @ self.axes
            for axis in ((1.0, 0.0, 0.0), (0.0, 0.0, 1.0))
        )
        camera_axes = np.array([rights, np.cross(optical_axes, rights), optical_axes])
        downs = _normalize_vectors(np.cross(self.directions, rights))
        # N x 2 x 3: the image's right and down at each ray.
        self.tangents = np.stack([np.cross(downs, self.directions), downs], axis=1)
        # N x 2 x 3: the effect on each ray of a rotation of one sigma about each of its camera's axes.
        rotations = self.project_vectors(np.cross(camera_axes, self.directions)).transpose(1, 2, 0)
        self.gimbal_errors_rad = self.gimbal_sigmas_rad[:, None, None] * rotations
        # N x 2: the effect on each ray of an error of one sigma in the heading, and in the focal length.
        heading_derivatives = self.project_vectors(np.cross((0, 0, 1), self.directions))
        self.heading_errors_rad = self.heading_sigmas_rad[:, None] * heading_derivatives
        focal_errors = [ray.focal_length_sigma for ray in rays] * np.sum(self.directions * optical_axes, 1)
        self.focal_errors_rad = focal_errors[:, None] * self.project_vectors(optical_axes)

        stamps_ns = np.array([ray.stamp_ns for ray in rays])
        self.intervals_s = np.abs(stamps_ns[:, None] - stamps_ns) / SECOND_NS
        if not stamps_ns.all():  # photos without a time
            self.intervals_s = _DRIFT_TIME_CONSTANT_S * (1 - np.eye(len(rays)))
        self.drift_correlations = np.exp(-self.intervals_s / _DRIFT_TIME_CONSTANT_S)

    def project_vectors(self, vectors: Doubles) -> Doubles:
        """Return the components (... x N x 2) of `vectors` (... x N x 3) across their rays."""
        return np.asarray((self.tangents @ vectors[..., None])[..., 0])

    def compute_drift_variances(self) -> Doubles:
        """Return, for each camera, the variance of the position error that the other cameras do not share."""
        drift_m = np.minimum(self.position_sigmas_m.max(axis=1), _MAX_DRIFT_SIGMA_M)
        return np.asarray(drift_m**2 * (1 - self.drift_correlations.min()) + _POSITION_NOISE_M**2)

    def compute_position_covariances(self) -> Doubles:
        """Return the N x N x 3 covariance between the cameras' position errors, along each axis."""
        sigmas_m, identity = self.position_sigmas_m, np.eye(len(self.cameras_m))[..., None]
        drift_m = np.minimum(sigmas_m, _MAX_DRIFT_SIGMA_M)
        constant_m = np.sqrt(sigmas_m**2 - drift_m**2)
        covariances = self.drift_correlations[..., None] * drift_m[:, None] * drift_m
        return np.asarray(covariances + constant_m[:, None] * constant_m + identity * _POSITION_NOISE_M**2)


def triangulate_rays(rays: Sequence[Ray]) -> Triangulation | None:
    """Return the point that most of `rays` pass through.

    Args:
        rays: Views of one object, with known directions, in one frame and altitude datum.

    Returns:
        None if the baseline is too short to give a range, or if no majority of the rays meets at a point.
    """
    if len(rays) < 2:
        return None
    arrays = RayArrays(rays)
    consensus = _find_consensus(arrays)
    if consensus is None:
        return None
    point_m, is_inlier = consensus
    inliers = [ray for ray, is_kept in zip(rays, is_inlier) if is_kept]
    if len(inliers) < len(rays):
        frame_point_m = arrays.origin_m + arrays.axes @ point_m
        arrays = RayArrays(inliers)
        point_m = (frame_point_m - arrays.origin_m) @ arrays.axes
    # The first pass corrects the ranges, on which the weights depend.
    for _ in range(2):
        point_m, covariance, range_sigma_m = _fit_point(arrays, point_m)
        ranges_m = np.sum((point_m - arrays.cameras_m) * arrays.directions, axis=1)
        if not MIN_RANGE_M <= ranges_m.min() <= MAX_RANGE_M:
            return None
    if range_sigma_m > _MAX_RELATIVE_RANGE_SIGMA * ranges_m[0] or not _has_parallax(arrays, point_m):
        return None
    size_m = float(np.median(ranges_m * [ray.size_rad for ray in inliers]))
    return Triangulation(arrays.origin_m + arrays.axes @ point_m, covariance, inliers, size_m)


def _find_consensus(arrays: RayArrays) -> tuple[Doubles, NDArray[np.bool_]] | None:
    """Return the best intersection of two rays by MSAC over all pairs, and its inliers if a majority."""
    cameras_m, directions = arrays.cameras_m, arrays.directions
    first, second = np.triu_indices(len(cameras_m), 1)
    cosines = np.sum(directions[first] * directions[second], axis=1)
    is_usable = np.abs(cosines) < math.cos(math.radians(_MIN_PARALLAX_DEG))
    first, second = first[is_usable], second[is_usable]
    if not len(first):
        return None
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]
    moments = projectors @ cameras_m[..., None]
    points_m = np.linalg.solve(projectors[first] + projectors[second], moments[first] + moments[second])
    offsets_m = points_m[:, None, :, 0] - cameras_m
    ranges_m = np.sum(offsets_m * directions, axis=2)
    angle_variances = (
        arrays.gimbal_sigmas_rad**2
        + arrays.box_sigmas_rad**2
        + np.sum(arrays.focal_errors_rad**2 + arrays.heading_errors_rad**2, axis=1)
    )
    misses_m2 = np.sum(offsets_m**2, axis=2) - ranges_m**2
    costs = misses_m2 / (angle_variances * ranges_m**2 + arrays.compute_drift_variances()) / _INLIER_SIGMAS**2
    costs = np.where(ranges_m >= MIN_RANGE_M, costs.clip(max=1), 1.0)
    best = int(costs.sum(axis=1).argmin())
    is_inlier = costs[best] < 1
    return (points_m[best, :, 0], is_inlier) if 2 * is_inlier.sum() > len(is_inlier) else None


def _fit_point(arrays: RayArrays, point_m: Doubles) -> tuple[Doubles, Doubles, float]:
    """Take one Gauss-Newton step from `point_m` under each gimbal model, and average the results.

    Returns:
        The point, its covariance, and the sigma of its range from the first camera.
    """
    offsets_m = point_m - arrays.cameras_m
    ranges_m = np.linalg.norm(offsets_m, axis=1)
    residuals_rad = -(arrays.project_vectors(offsets_m) / ranges_m[:, None]).ravel()
    # A Jacobian across the measured rays, instead of the predicted ones, would be biased by their noise.
    predicted = offsets_m / ranges_m[:, None]
    tangents = arrays.tangents - arrays.project_vectors(predicted)[..., None] * predicted[:, None]
    jacobian = (tangents / ranges_m[:, None, None]).reshape(-1, 3)

    position_covariances = arrays.compute_position_covariances().repeat(2, axis=0).repeat(2, axis=1)
    covariances = _compute_angle_covariances(arrays) + np.einsum(
        "ik,ijk,jk->ij", jacobian, position_covariances, jacobian
    )
    columns = np.column_stack([jacobian, residuals_rad])
    weighted = np.linalg.solve(covariances, np.broadcast_to(columns, (len(covariances), *columns.shape)))
    normal = columns.T @ weighted  # for each model, 4 x 4
    point_covariances = np.linalg.pinv(normal[:, :3, :3], hermitian=True)
    steps_m = (point_covariances @ normal[:, :3, 3:])[..., 0]
    chi_squares = normal[:, 3, 3] - np.sum(steps_m * normal[:, :3, 3], axis=1)
    log_determinants = np.linalg.slogdet(covariances)[1] + np.linalg.slogdet(normal[:, :3, :3])[1]
    costs = np.nan_to_num(chi_squares + log_determinants) / 2
    weights = _GIMBAL_MODELS[:, 3] * np.exp((costs.min() - costs).clip(min=-700))
    weights /= weights.sum()

    step_m = weights @ steps_m
    deviations_m = steps_m - step_m
    covariance = np.tensordot(
        weights, point_covariances + deviations_m[:, :, None] * deviations_m[:, None], 1
    )
    # The part of the error that the first camera shares does not affect the range from it.
    gain = np.tensordot(weights, point_covariances @ weighted[..., :3].transpose(0, 2, 1), 1)
    shared = gain @ (jacobian * position_covariances[:, 0])
    relative = covariance + np.diag(position_covariances[0, 0]) - 2 * shared
    return point_m + step_m, covariance, math.sqrt(max(predicted[0] @ relative @ predicted[0], 0))


def _compute_angle_covariances(arrays: RayArrays) -> Doubles:
    """Return, for each gimbal model, the 2N x 2N covariance of the rays' direction errors."""
    white, correlated, time_constants_s, _ = _GIMBAL_MODELS.T[..., None, None]
    identity, ones = np.eye(len(arrays.cameras_m)), np.ones((2, 2))
    correlations = white * identity + correlated * np.exp(-arrays.intervals_s / time_constants_s)
    gimbal_rad = arrays.gimbal_errors_rad.reshape(-1, 3)
    gimbal_covariances = np.kron(correlations, ones) * (gimbal_rad @ gimbal_rad.T)
    heading_rad, focal_rad = arrays.heading_errors_rad.ravel(), arrays.focal_errors_rad.ravel()
    heading_covariance = np.kron(arrays.drift_correlations, ones) * np.outer(heading_rad, heading_rad)
    box_covariance = np.diag(arrays.box_sigmas_rad.repeat(2) ** 2)
    return np.asarray(
        gimbal_covariances + heading_covariance + np.outer(focal_rad, focal_rad) + box_covariance
    )


def _has_parallax(arrays: RayArrays, point_m: Doubles) -> bool:
    """Return whether the cameras subtend an angle at `point_m` that their errors cannot explain."""
    directions = _normalize_vectors(point_m - arrays.cameras_m)
    parallax_rad = math.acos(min(np.abs(directions @ directions.T).min(), 1))
    noise_rad = float(np.median(np.hypot(arrays.gimbal_sigmas_rad, arrays.box_sigmas_rad)))
    # The apparent motion of a hovering camera, from the drift of its position.
    drift_m = math.sqrt(2 * arrays.compute_drift_variances().max())
    return bool(
        np.linalg.norm(np.ptp(arrays.cameras_m, axis=0))
        >= max(_MIN_BASELINE_M, _MIN_BASELINE_SIGMAS * drift_m)
        and parallax_rad >= max(math.radians(_MIN_PARALLAX_DEG), _MIN_PARALLAX_SIGMAS * noise_rad)
    )


def _normalize_vectors(vectors: Doubles) -> Doubles:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
