"""Tests whether two located objects can be, or must be, at the same position."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME
from grid_perception.geometry.geodesy import compute_level_orientation
from grid_perception.geometry.locations import Location
from grid_perception.geometry.rotations import to_rotation_matrix
from grid_perception.geometry.triangulation import MIN_RANGE_M, Doubles, RayArrays

_CHI_SQUARE_999 = 16.27  # of three degrees of freedom
_SWAY_SIGMA_M = 0.15  # conductors and insulator strings move with wind and temperature
_UNKNOWN_DATUM_SIGMA_M = 100.0
_BOUND_SIGMAS = 2.0
_MAX_SIZE_RATIO = 2.0
_CHI_SQUARE_99, _MAX_COLOCATION_SIGMA_M = 9.21, 0.5  # three sigmas are less than the spacing of two phases
# The hypotheses for an object without a range. Further away, parallel rays to two phases would agree.
_RANGES_M = np.geomspace(MIN_RANGE_M, 80.0, 64)
_RELATIVE_RANGE_STEP = math.log(_RANGES_M[1] / _RANGES_M[0])


class Separation(NamedTuple):
    """What two locations imply about the distance between their objects."""

    is_excluded: bool = False  # they cannot be one object
    is_colocated: bool = False  # they agree so precisely that they are not on different phases
    # The distance plus two sigmas, which for a bearing is across it. It is infinite unless one object was
    # triangulated and their sizes agree.
    upper_bound_m: float = math.inf


class _Hypotheses(NamedTuple):
    """The possible positions of an object, in its Cartesian frame."""

    points_m: Doubles  # K x 3
    covariances: Doubles  # K x 3 x 3
    up: Doubles


class _Bearing(NamedTuple):
    """A ray and its errors, in its Cartesian frame."""

    origin_m: Doubles
    direction: Doubles
    tangents: Doubles  # 2 x 3
    origin_covariance: Doubles  # 3 x 3
    angle_covariance: Doubles  # 2 x 2, along `tangents`


def is_comparable(first: Location, second: Location) -> bool:
    """Return whether both have a bearing, in one frame that is the same in every run."""
    return (
        first.azimuth_deg is not None
        and second.azimuth_deg is not None
        and bool(first.rays and second.rays)
        and first.cartesian_frame_id == second.cartesian_frame_id in (EARTH_FRAME, MAP_FRAME)
    )


def measure_separation(first: Location | None, second: Location | None) -> Separation:
    """Compare two locations, taking their errors as independent. Incomparable ones imply nothing."""
    if first is None or second is None or not is_comparable(first, second):
        return Separation()
    if first.position is None:
        first, second = second, first
    points_m, covariances, up = _build_hypotheses(first)
    if not first.rays[0].has_same_datum(second.rays[0]):
        covariances = covariances + _UNKNOWN_DATUM_SIGMA_M**2 * np.outer(up, up)
    if second.position is not None:
        other = _build_hypotheses(second)
        offsets_m, covariances = points_m - other.points_m, covariances + other.covariances
        sizes_m, is_in_front = np.array([second.size_m]), np.ones(1, bool)
    else:
        origin_m, direction, tangents, origin_covariance, angle_covariance = _build_bearing(second)
        ranges_m = (points_m - origin_m) @ direction
        offsets_m = (points_m - origin_m) @ tangents.T
        covariances = tangents @ (covariances + origin_covariance) @ tangents.T
        covariances += ranges_m[:, None, None] ** 2 * angle_covariance
        sizes_m = ranges_m * second.rays[0].size_rad
        is_in_front = ranges_m > -math.sqrt(_CHI_SQUARE_999 * np.trace(origin_covariance))
    tolerances = (_SWAY_SIGMA_M**2 + (sizes_m[:, None, None] / 2) ** 2) * np.eye(offsets_m.shape[1])
    weighted = np.linalg.solve(covariances + tolerances, offsets_m[..., None])[..., 0]
    chi_squares = np.where(is_in_front, np.sum(offsets_m * weighted, axis=1), np.inf)
    if chi_squares.min() >= _CHI_SQUARE_999:
        return Separation(is_excluded=True)
    sigmas_m = np.sqrt(np.linalg.eigvalsh(covariances)[:, -1])
    is_colocated = bool(np.any((chi_squares < _CHI_SQUARE_99) & (sigmas_m < _MAX_COLOCATION_SIGMA_M)))
    if first.position is None or not _has_similar_size(first.size_m, float(sizes_m[0])):
        return Separation(is_colocated=is_colocated)
    upper_bound_m = float(np.linalg.norm(offsets_m[0]) + _BOUND_SIGMAS * sigmas_m[0])
    return Separation(is_colocated=is_colocated, upper_bound_m=upper_bound_m)


def _has_similar_size(first_m: float, second_m: float) -> bool:
    """Return whether two sizes may be those of one object, from different viewpoints."""
    return max(first_m, second_m) <= _MAX_SIZE_RATIO * min(first_m, second_m)


def compute_view_angle_deg(first: Location, second: Location) -> float:
    """Return the angle between the bearings of two comparable locations."""
    cosine = np.dot(first.rays[0].direction or (), second.rays[0].direction or ())
    return math.degrees(math.acos(np.clip(cosine, -1, 1)))


@functools.lru_cache(maxsize=64)
def _build_hypotheses(location: Location) -> _Hypotheses:
    point_m = (location.position or location.camera).to_vector()
    axes = to_rotation_matrix(compute_level_orientation(location.cartesian_frame_id, point_m))
    if location.covariance is not None:
        covariance = axes @ np.reshape(location.covariance, (3, 3)) @ axes.T
        return _Hypotheses(np.array([point_m]), covariance[None], axes[:, 2])
    origin_m, direction, tangents, origin_covariance, angle_covariance = _build_bearing(location)
    unit_covariance = tangents.T @ angle_covariance @ tangents
    unit_covariance += (_RELATIVE_RANGE_STEP / 2) ** 2 * np.outer(direction, direction)
    covariances = origin_covariance + _RANGES_M[:, None, None] ** 2 * unit_covariance
    return _Hypotheses(origin_m + _RANGES_M[:, None] * direction, covariances, axes[:, 2])


@functools.lru_cache(maxsize=64)
def _build_bearing(location: Location) -> _Bearing:
    arrays = RayArrays(location.rays[:1])
    axes, errors_rad = arrays.axes, np.concatenate([arrays.heading_errors_rad, arrays.focal_errors_rad])
    isotropic_variance = arrays.gimbal_sigmas_rad[0] ** 2 + arrays.box_sigmas_rad[0] ** 2
    return _Bearing(
        arrays.origin_m,
        axes @ arrays.directions[0],
        arrays.tangents[0] @ axes.T,
        (axes * arrays.compute_position_covariances()[0, 0]) @ axes.T,
        isotropic_variance * np.eye(2) + errors_rad.T @ errors_rad,
    )
