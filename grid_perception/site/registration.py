"""Image registration: maps boxes from a reference image into a frame taken from a nearby pose.

On a repetitive structure, such as a row of identical drawers, several shifted homographies have many
inliers, and feature matching alone often prefers a wrong one. SIFT and RANSAC therefore only propose
candidates, and the photometric residual selects among them.
"""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask, Pixels, SizeWH
from grid_perception.core.frame import fit_size, resize_image

_WORKING_LONG_SIDE = 960
_MAX_FEATURES = 1500
_LOWE_RATIO = 0.8
_MIN_SECOND_MATCH_DISTANCE = 100  # SIFT descriptors have an L2 norm of 512
_MIN_INLIERS = 12
_MIN_TEXTURE_PIXELS = 200  # high-contrast pixels that must agree with a homography that has few inliers
_NEAREST_NEIGHBOUR_COUNT = 10
_MAX_AMBIGUOUS_SHIFTS = 24
_MAX_GATING_DISTANCE_PX = 30  # between a match and an initial homography, at the working resolution
_MIN_INTENSITY_DIFFERENCE = 12  # grey levels; smaller differences count as noise


class Features(NamedTuple):
    """The SIFT features of one image, and its pixels for the photometric check."""

    xy: Floats  # in source pixels
    descriptors: Floats
    normalized_image: Pixels  # illumination-normalised, at the working resolution
    scale: float  # source pixels per working pixel


_NO_FEATURES = Features(
    np.empty((0, 2), np.float32), np.empty((0, 0), np.float32), np.empty((0, 0), np.uint8), 1.0
)


class Registration(NamedTuple):
    """A homography from a reference image to a frame, and the box assignment that it implies."""

    inlier_count: int
    homography: np.ndarray
    xyxy: Floats  # the reference boxes, projected into the frame
    assignments: dict[int, int]  # reference box index -> detection index


class _Candidate(NamedTuple):
    registration: Registration
    residual: Floats


def extract_features(encoded_image: bytes, source_wh: SizeWH | None = None) -> Features:
    """Extract SIFT features from an encoded image.

    Args:
        encoded_image: A JPEG or PNG file's content. An undecodable image gives no features.
        source_wh: The size of the frame that boxes refer to, if the image was downscaled from it.
    """
    decoded = cv2.imdecode(np.frombuffer(encoded_image, np.uint8), cv2.IMREAD_GRAYSCALE)
    if decoded is None:
        return _NO_FEATURES
    source_wh = source_wh or (decoded.shape[1], decoded.shape[0])
    size_wh = fit_size(source_wh, _WORKING_LONG_SIDE)
    grey = resize_image(np.asarray(decoded, np.uint8), size_wh)
    # Panels are often dim and low in contrast. After CLAHE, one contrast threshold suits them all.
    equalized = cv2.createCLAHE(2.0, (4, 4)).apply(grey)
    sift = cv2.SIFT_create(_MAX_FEATURES, contrastThreshold=0.03)  # type: ignore[attr-defined]
    keypoints, descriptors = sift.detectAndCompute(equalized, np.ones_like(equalized))
    if not keypoints:
        return _NO_FEATURES
    scale = max(source_wh) / max(size_wh)
    xy = np.array([keypoint.pt for keypoint in keypoints], np.float32) * np.float32(scale)
    normalized_image = _normalize_illumination(cv2.GaussianBlur(grey, (3, 3), 0), 61)
    return Features(xy, np.asarray(descriptors, np.float32), normalized_image, scale)


def make_thumbnail(grey: Pixels) -> Pixels:
    """Return an illumination-normalised 64x36 thumbnail of a greyscale image, for `is_same_view`."""
    return _normalize_illumination(cv2.resize(grey, (64, 36), interpolation=cv2.INTER_AREA), 5)


def is_same_view(first_thumbnail: Pixels, second_thumbnail: Pixels) -> bool:
    """Return whether two thumbnails differ by no more than noise and illumination."""
    return bool(cv2.absdiff(first_thumbnail, second_thumbnail).max() < _MIN_INTENSITY_DIFFERENCE)


def _normalize_illumination(grey: Any, kernel_size: int) -> Pixels:
    """Divide `grey` by its local mean, so that uniform regions become 128."""
    return np.asarray(cv2.divide(grey, cv2.blur(grey, (kernel_size, kernel_size)), scale=128), np.uint8)


def has_enough_features(encoded_image: bytes) -> bool:
    """Return whether the image has enough SIFT features to serve as a reference image."""
    return len(extract_features(encoded_image).xy) >= 4 * _MIN_INLIERS


def assign_detections(expected_xyxy: Floats, detected_xyxy: Floats) -> dict[int, int]:
    """Match expected boxes to detections by centre distance, omitting every ambiguous pair.

    A pair is kept if no other box of either set is within twice its distance, that distance is less than
    half the expected box's size, and the two sizes differ by a factor of less than 2.5.

    Returns:
        A mapping from expected box index to detection index.
    """
    if not len(expected_xyxy) or not len(detected_xyxy):
        return {}
    expected_xy, detected_xy = boxes.compute_centres(expected_xyxy), boxes.compute_centres(detected_xyxy)
    offsets_x = expected_xy[:, None, 0] - detected_xy[:, 0]
    offsets_y = expected_xy[:, None, 1] - detected_xy[:, 1]
    squared_distances = offsets_x**2 + offsets_y**2
    nearest = squared_distances.argmin(axis=1)
    squared_gates = 4 * squared_distances[np.arange(len(expected_xyxy)), nearest] + 1
    has_one_detection = (squared_distances < squared_gates[:, None]).sum(axis=1) == 1
    has_one_expected_box = (squared_distances[:, nearest] < squared_gates).sum(axis=0) == 1
    expected_sizes = np.maximum(*boxes.compute_sizes_wh(expected_xyxy).T)
    detected_sizes = np.maximum(*boxes.compute_sizes_wh(detected_xyxy).T)[nearest]
    is_similar_size = (expected_sizes < 2.5 * detected_sizes) & (detected_sizes < 2.5 * expected_sizes)
    is_close = squared_gates < expected_sizes**2
    matched = np.flatnonzero(has_one_detection & has_one_expected_box & is_similar_size & is_close)
    return dict(zip(matched.tolist(), nearest[matched].tolist()))


def register_image(
    reference: Features, reference_xyxy: Floats, frame: Features, detected_xyxy: Floats
) -> Registration | None:
    """Estimate the homography from a reference image to a frame, and assign detections to its boxes.

    Args:
        reference: The features of the reference image.
        reference_xyxy: N x 4 boxes in the reference's source pixels.
        frame: The features of the frame.
        detected_xyxy: M x 4 boxes in the frame's source pixels.

    Returns:
        The registration, or None if no candidate fits or none has a clearly lower residual than the rest.
    """
    if min(len(reference.xy), len(frame.xy)) < _MIN_INLIERS:
        return None
    source_xy, target_xy, is_distinctive = _match_features(reference, frame)
    median_box_size = float(np.median(boxes.compute_sizes_wh(reference_xyxy)))
    gating_distance = min(0.5 * median_box_size, _MAX_GATING_DISTANCE_PX * reference.scale)
    candidates: list[_Candidate] = []

    def add_candidate(initial_homography: np.ndarray, shift_xy: Floats | float = 0.0) -> None:
        """Refit a homography by guided matching, and keep it if it passes the photometric check."""
        errors = transform_points(target_xy, np.linalg.pinv(initial_homography)) - source_xy - shift_xy
        is_gated = np.abs(errors).max(axis=1) < gating_distance
        fits = _fit_homographies(source_xy[is_gated], target_xy[is_gated], frame.scale)
        homography, inlier_count = next(fits, (None, 0))
        if homography is None:
            return
        xyxy = project_boxes(reference_xyxy, homography)
        assignments = assign_detections(xyxy, detected_xyxy)
        # A further candidate matters only if it assigns the detections differently.
        is_alternative = assignments and all(
            assignments.items().isdisjoint(candidate.registration.assignments.items())
            for candidate in candidates
        )
        if candidates and not is_alternative:
            return
        registration = Registration(inlier_count, homography, xyxy, assignments)
        residual = _compute_residual(reference, frame, registration)
        if residual is not None:
            candidates.append(_Candidate(registration, residual))

    for homography, _ in _fit_homographies(source_xy[is_distinctive], target_xy[is_distinctive], frame.scale):
        add_candidate(homography)
    if candidates:
        first = candidates[0].registration
        for shift_xy in _list_ambiguous_shifts(first, reference_xyxy, detected_xyxy):
            add_candidate(first.homography, shift_xy)
    for candidate in candidates:
        others = [other for other in candidates if other is not candidate]
        if all(_has_lower_residual(candidate.residual, other.residual) for other in others):
            return candidate.registration
    return None


def _match_features(reference: Features, frame: Features) -> tuple[Floats, Floats, Mask]:
    """Pair each reference feature with its nearest neighbours in the frame.

    Returns:
        Each pair's reference point and frame point, and whether it passes the ratio test in both directions.
    """
    matcher = cv2.BFMatcher(cv2.NORM_L2)
    forward = matcher.knnMatch(reference.descriptors, frame.descriptors, k=_NEAREST_NEIGHBOUR_COUNT)
    backward = matcher.knnMatch(frame.descriptors, reference.descriptors, k=2)
    mutual_pairs = _apply_ratio_test(forward) & {pair[::-1] for pair in _apply_ratio_test(backward)}
    pairs = [(match.queryIdx, match.trainIdx) for neighbours in forward for match in neighbours]
    reference_indices, frame_indices = np.array(pairs).T
    is_distinctive = np.array([pair in mutual_pairs for pair in pairs])
    return reference.xy[reference_indices], frame.xy[frame_indices], is_distinctive


def _apply_ratio_test(knn_matches: Sequence[Sequence[cv2.DMatch]]) -> set[tuple[int, int]]:
    """Return the (query, train) index pairs of the matches that pass Lowe's ratio test."""
    return {
        (best.queryIdx, best.trainIdx)
        for best, second, *_ in knn_matches
        if second.distance > max(best.distance / _LOWE_RATIO, _MIN_SECOND_MATCH_DISTANCE)
    }


def _fit_homographies(source_xy: Floats, target_xy: Floats, scale: float) -> Iterator[tuple[np.ndarray, int]]:
    """Yield homographies and their inlier counts by sequential RANSAC, removing the inliers each time."""
    while len(source_xy) >= _MIN_INLIERS:
        homography, inlier_mask = cv2.findHomography(source_xy, target_xy, cv2.RANSAC, 3 * scale)
        if homography is None or inlier_mask.sum() < _MIN_INLIERS:
            return
        yield homography, int(inlier_mask.sum())
        is_outlier = inlier_mask.ravel() == 0
        source_xy, target_xy = source_xy[is_outlier], target_xy[is_outlier]


def _list_ambiguous_shifts(
    registration: Registration, reference_xyxy: Floats, detected_xyxy: Floats
) -> Floats:
    """Return the shifts, in reference pixels, that map one switch onto another, shortest first."""
    assignments = registration.assignments
    if not assignments:
        return np.empty((0, 2), np.float32)
    inverse_homography = np.linalg.pinv(registration.homography)
    detected_xy = transform_points(boxes.compute_centres(detected_xyxy), inverse_homography)
    unassigned_xy = np.delete(detected_xy, list(assignments.values()), axis=0)
    switches_xy = np.concatenate([boxes.compute_centres(reference_xyxy), unassigned_xy])
    assigned_xy = switches_xy[list(assignments)]
    central_xy = assigned_xy[np.abs(assigned_xy - assigned_xy.mean(axis=0)).sum(axis=1).argmin()]
    shifts = np.concatenate([switches_xy - central_xy, central_xy - switches_xy])
    # The two shortest are the zero shifts of the central switch itself.
    shifts = shifts[np.argsort(np.hypot(*shifts.T), kind="stable")][2:]
    duplicate_distance = 0.25 * np.median(boxes.compute_sizes_wh(reference_xyxy))
    is_similar = np.abs(shifts[:, None] - shifts).max(axis=2) < duplicate_distance
    is_duplicate = np.tril(is_similar, -1).any(axis=1)
    return shifts[~is_duplicate][:_MAX_AMBIGUOUS_SHIFTS]


def _compute_residual(reference: Features, frame: Features, registration: Registration) -> Floats | None:
    """Return the per-pixel photometric residual between the warped reference and the frame.

    The residual is NaN outside the reference, and on the switches, whose handles rotate.
    Returns None if too few of the textured pixels near the switches agree.
    """
    working_homography = (
        np.diag([1, 1, frame.scale]) @ registration.homography @ np.diag([1, 1, 1 / reference.scale])
    )
    observed = frame.normalized_image
    # Zero is reserved for the pixels outside the reference.
    nonzero_reference = np.maximum(reference.normalized_image, 1)
    expected = cv2.warpPerspective(
        nonzero_reference, working_homography, observed.shape[::-1], flags=cv2.INTER_NEAREST
    )
    # Parallax shifts the parts that protrude from the panel, so compare with a neighbourhood's range.
    kernel = np.ones((5, 5), np.uint8)
    residual = np.zeros(observed.shape, np.uint8)
    for first, second in ((observed, expected), (expected, observed)):
        residual = np.maximum(residual, cv2.subtract(first, cv2.dilate(second, kernel)))
        residual = np.maximum(residual, cv2.subtract(cv2.erode(second, kernel), first))
    is_valid = (cv2.erode(expected, kernel) > 0) & ~_make_box_mask(registration.xyxy, 0.3, frame)
    # Only half of the texture near the switches must agree, since a person may occlude the rest.
    has_contrast = np.abs(expected.astype(np.int16) - 128) > 2 * _MIN_INTENSITY_DIFFERENCE
    is_texture = is_valid & _make_box_mask(registration.xyxy, 2.0, frame) & has_contrast
    agreeing_count = np.count_nonzero(residual[is_texture] < _MIN_INTENSITY_DIFFERENCE)
    if 2 * agreeing_count < np.count_nonzero(is_texture):
        return None
    if agreeing_count < _MIN_TEXTURE_PIXELS and registration.inlier_count < 3 * _MIN_INLIERS:
        return None
    return np.where(is_valid, residual, np.float32("nan"))


def _make_box_mask(xyxy: Floats, margin_fraction: float, frame: Features) -> Mask:
    """Return a working-resolution mask of the boxes, each expanded by `margin_fraction` of its long side."""
    mask = np.zeros(frame.normalized_image.shape, bool)
    margins = margin_fraction * boxes.compute_sizes_wh(xyxy).max(axis=1, keepdims=True) * [-1, -1, 1, 1]
    for x1, y1, x2, y2 in np.clip((xyxy + margins) / frame.scale, 0, _WORKING_LONG_SIDE).astype(int):
        mask[y1:y2, x1:x2] = True
    return mask


def _has_lower_residual(residual: Floats, other_residual: Floats) -> bool:
    """Return whether `residual` is clearly the lower in over twice as many pixels as `other_residual`."""
    difference = other_residual - residual
    lower_count = np.count_nonzero(difference > _MIN_INTENSITY_DIFFERENCE)
    higher_count = np.count_nonzero(difference < -_MIN_INTENSITY_DIFFERENCE)
    return bool(lower_count > 2 * higher_count + 20)


def transform_points(xy: Floats, homography: np.ndarray) -> Floats:
    """Return the N x 2 points `xy` under `homography`."""
    return np.asarray(cv2.perspectiveTransform(xy.reshape(-1, 1, 2), homography), np.float32).reshape(-1, 2)


def project_boxes(xyxy: Floats, homography: np.ndarray) -> Floats:
    """Return the bounding boxes of the boxes' transformed corners."""
    corners = xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    projected = transform_points(corners, homography).reshape(-1, 4, 2)
    return np.concatenate([projected.min(axis=1), projected.max(axis=1)], axis=1).astype(np.float32)
