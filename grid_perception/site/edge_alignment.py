"""Aligns the structure around an object in two images, by the orientations of its edges.

Edge orientations do not change with the exposure, nor when another background moves behind an outline. The
alignment grows outwards from the object, and weights each region by how well it already agrees, so the
background, which moves with parallax, drops out.
"""

from __future__ import annotations

from itertools import product
from typing import Any, NamedTuple, Sequence

import cv2
import numpy as np

from grid_perception.core.arrays import Floats, Pixels, SizeWH

# Lengths are in working pixels unless they say otherwise.
_CONTEXT_RADIUS = 256
_MAX_BOX_SIZE, _MIN_REDUCTION, _MAX_IMAGE_SIDE = 30, 1.4, 1600  # these set the working resolution
_FRAME_MARGIN = 96  # of the frame's crop, around the reference's
_SEARCH_REDUCTION, _SEARCH_SIDE, _SEARCH_MARGIN = 2.0, 60, 7  # the last two in reduced pixels
_SEARCH_OCTAVES, _SEARCH_SCALES = (0.72, 1.0, 1.39), (0.875, 0.935, 1.0, 1.07, 1.14)
_SEARCH_ANGLES_DEG = (-12, -6, 0, 6, 12)
_SEED_COUNT = 3
_GROWTH_RADII, _FINAL_RADII = (40, 70, 120), (150, 200)
_MAX_POINT_COUNT, _MIN_POINT_COUNT = 2500, 50
_MIN_EDGE_ENERGY, _NOISE_ENERGY = 0.03, 0.004
_CELL_SIDE = 14  # of the regions that are weighted by their agreement
_DISPLACEMENTS = ((1, 1), (1, -1), (-1, 1), (-1, -1), (2, 0), (-2, 0), (0, 2), (0, -2))
_MAX_DISPLACEMENT = 2
_CURVATURE_SIDE = 32
_MAX_ALTERNATIVE_COUNT = 8
_MIN_ALTERNATIVE_CORRELATION = 0.15  # relative to that of the initial alignment
# The two combinations of an affine transform's six elements that are zero in a similarity, and their weight.
_DISTORTIONS, _SIMILARITY_PRIOR = np.array([[1, 0, 0, 0, -1, 0], [0, 1, 0, 1, 0, 0]]), 0.002
_MAP_STEP = 4  # between the samples of an agreement map


class Alignment(NamedTuple):
    """A transform between two images, and maps of their agreement over a crop of the reference."""

    homography: np.ndarray  # from the reference's pixels to the frame's
    agreement: Floats  # the local correlation of the edges; NaN outside either image
    tolerant_agreement: Floats  # its maximum over small displacements, such as a change of viewpoint causes
    curvature: Floats  # of the edges that agree: 0 along a straight line, which fixes no position, up to 1
    box_correlation: float  # of the colours in the reference's box
    box_xy: np.ndarray  # the centre of that box in the maps
    shift_xy: np.ndarray  # in map pixels, from the first alignment


class _Crop(NamedTuple):
    """A resampled part of an image."""

    transform: np.ndarray  # 3 x 3, from its pixels to the image's
    pixels: Floats
    edges: Floats  # H x W x 2: twice the gradient's angle, as a vector of saturated length, band-passed
    orientations: Floats  # H x W x 2: the unit vectors of twice the gradient's angle
    curvature: Floats  # 0 where the edges nearby are parallel, up to 1
    mask: Floats  # 1 inside the image


class EdgeAligner:
    """Aligns the surroundings of a box in a reference image with those of a box in a frame."""

    def __init__(self, reference: Pixels, reference_box: Floats, frame: Pixels, frame_box: Floats) -> None:
        """Crop both BGR images at one scale and rotation. Each box is in the pixels of its image."""
        centre_xy, image_wh = _get_centre(reference_box), reference.shape[1::-1]
        size = float(np.sqrt(np.prod(_get_size_wh(reference_box))))
        scale = max(_MIN_REDUCTION, size / _MAX_BOX_SIZE, max(image_wh) / _MAX_IMAGE_SIDE)
        corner_xy = np.maximum(centre_xy - _CONTEXT_RADIUS * scale, 0)
        extent_wh = np.minimum(centre_xy + _CONTEXT_RADIUS * scale, image_wh) - corner_xy
        width, height = (extent_wh / scale).clip(min=_MAP_STEP).astype(int).tolist()
        self._size_wh, self._centre_xy = (width, height), (centre_xy - corner_xy) / scale
        self._reference = _sample_crop(reference, _translate(corner_xy) @ _scale(scale), self._size_wh)
        self._box = (reference_box - np.tile(corner_xy, 2)) / scale

        rows, columns = np.nonzero(
            _multiply_edges(self._reference.edges, self._reference.edges) > _MIN_EDGE_ENERGY
        )
        step = len(rows) // _MAX_POINT_COUNT + 1
        rows, columns = rows[::step], columns[::step]
        self._points_xy = np.column_stack([columns, rows]).astype(np.float32)
        self._point_edges = self._reference.edges[rows, columns]
        self._point_weights = 0.1 + self._reference.curvature[rows, columns]
        self._cell_indices = rows // _CELL_SIDE * width + columns // _CELL_SIDE

        frame_scale = scale * _estimate_size_ratio(reference, reference_box, frame, frame_box)
        template_transform = _translate(centre_xy) @ _scale(scale)
        seeds = _search_similarities(
            reference, template_transform, frame, _translate(_get_centre(frame_box)) @ _scale(frame_scale)
        )
        offset = _translate(-self._centre_xy - _FRAME_MARGIN)
        self._frame = _sample_crop(
            frame, seeds[0] @ offset, (width + 2 * _FRAME_MARGIN, height + 2 * _FRAME_MARGIN)
        )
        derivatives = (cv2.Sobel(self._frame.edges, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        self._frame_derivatives = cv2.merge(list(derivatives))
        to_crop = np.linalg.inv(self._frame.transform)
        self._seeds = [to_crop @ seed @ _translate(-self._centre_xy) for seed in seeds]

    def list_alignments(self) -> list[Alignment]:
        """Return the alignment of the two boxes, followed by the shifted ones that the structure permits.

        The list is empty if the reference has too few edges.
        """
        if len(self._points_xy) < _MIN_POINT_COUNT:
            return []
        grown = [self._refine_transform(seed, _GROWTH_RADII) for seed in self._seeds]
        transform, _ = self._refine_transform(max(grown, key=lambda pair: pair[1])[0], _FINAL_RADII)
        transforms = [transform] + [transform @ _translate(shift) for shift in self._list_shifts(transform)]
        # The first is refined as often as the others, so that it is not the worse fit for that reason.
        transforms = [self._refine_transform(each, _FINAL_RADII)[0] for each in transforms]
        return [self._build_alignment(each, transforms[0]) for each in transforms]

    def _build_alignment(self, transform: np.ndarray, first_transform: np.ndarray) -> Alignment:
        reference, centre_xy = self._reference, self._centre_xy
        agreements, products = self._compute_agreements(transform, _DISPLACEMENTS)
        agreement_maps = np.array([each[::_MAP_STEP, ::_MAP_STEP] for each in agreements])
        products = products.clip(0)[..., None]
        moments = np.concatenate([products * reference.orientations, products], axis=2)
        moments = cv2.blur(moments, (_CURVATURE_SIDE, _CURVATURE_SIDE))[::_MAP_STEP, ::_MAP_STEP]
        coherence = np.hypot(moments[..., 0], moments[..., 1]) / (moments[..., 2] + 1e-6)
        x1, y1, x2, y2 = np.add(self._box, (-1, -1, 2, 2)).clip(0).astype(int).tolist()
        warped = _warp_image(self._frame.pixels, transform, self._size_wh)
        first, second = (each[y1:y2, x1:x2] for each in (reference.pixels, warped))
        shifted_xy = (np.linalg.inv(first_transform) @ transform @ (*centre_xy, 1))[:2]
        return Alignment(
            homography=self._frame.transform @ transform @ np.linalg.inv(reference.transform),
            agreement=agreement_maps[0],
            tolerant_agreement=agreement_maps.max(axis=0),
            curvature=((0.9 - coherence) / 0.4).clip(0, 1),
            box_correlation=cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item()
            if first.size
            else 0.0,
            box_xy=centre_xy / _MAP_STEP,
            shift_xy=(shifted_xy - centre_xy) / _MAP_STEP,
        )

    def _refine_transform(self, transform: np.ndarray, radii: tuple[int, ...]) -> tuple[np.ndarray, float]:
        """Fit an affine transform by reweighted Gauss-Newton steps, within each of `radii` in turn.

        Returns:
            The transform, and the weighted correlation of the edges before the last step.
        """
        points_xy, edges, cells = self._points_xy, self._point_edges, self._cell_indices
        to_unit = _scale(0.01) @ _translate(-self._centre_xy)
        unit_xy1 = (points_xy @ to_unit[:, :2].T + to_unit[:, 2]).astype(np.float32)
        squared_distances = np.sum((points_xy - self._centre_xy) ** 2, axis=1)
        transform, score = transform.copy(), 0.0
        for radius in radii:
            window = np.exp(-squared_distances / (2 * radius**2)) * self._point_weights
            for _ in range(3):
                target_xy = cv2.transform(points_xy[None], transform[:2])
                values, derivatives = (
                    cv2.remap(image, target_xy, None, cv2.INTER_LINEAR)[0]  # type: ignore[call-overload]
                    for image in (self._frame.edges, self._frame_derivatives)
                )
                products = _multiply_edges(edges, values)
                energies = _multiply_edges(edges, edges) + _multiply_edges(values, values)
                agreements = 2 * np.bincount(cells, products)[cells] / np.bincount(cells, energies)[cells]
                weights = (window * agreements.clip(0) ** 2).astype(np.float32)
                score = float(weights.sum())
                gain = (weights @ products) / max(weights @ _multiply_edges(edges, edges), 1e-6)
                # 2N x 6: for each point and channel, the derivatives by x and y times the coordinates.
                gradients = derivatives.reshape(-1, 2, 2).transpose(0, 2, 1)
                jacobian = (gradients[..., None] * unit_xy1[:, None, None]).reshape(-1, 6)
                weighted = jacobian.T * weights.repeat(2)
                normal = weighted @ jacobian
                prior = _SIMILARITY_PRIOR * (normal[2, 2] + normal[5, 5]) * _DISTORTIONS.T @ _DISTORTIONS
                gradient = weighted @ (edges - values).ravel() - prior @ (100 * transform[:2]).ravel()
                step = np.linalg.solve(normal + prior + 0.02 * np.eye(6), gradient)
                # Noise and unmatched edges inflate the derivatives, and so shorten the step.
                transform[:2] += step.reshape(2, 3) @ to_unit / np.clip(gain, 0.55, 1)
        return transform, score

    def _compute_agreements(
        self, transform: np.ndarray, displacements: Sequence[tuple[int, int]] = ()
    ) -> tuple[list[Floats], Floats]:
        """Correlate the edges locally.

        Returns:
            The correlation under `transform` and after each displacement, and the edges' pixelwise product.
        """
        (width, height), margin, first = self._size_wh, _MAX_DISPLACEMENT, self._reference.edges
        padded_wh = width + 2 * margin, height + 2 * margin
        padded = _warp_image(self._frame.edges, transform @ _translate((-margin, -margin)), padded_wh)
        seconds = [padded[margin + y :, margin + x :][:height, :width] for x, y in ((0, 0), *displacements)]
        products = [_multiply_edges(first, second) for second in seconds]
        energies = _average_locally(_multiply_edges(first, first) + _multiply_edges(seconds[0], seconds[0]))
        is_valid = _warp_image(self._frame.mask, transform, self._size_wh) * self._reference.mask > 0.99
        divisors = np.where(is_valid, energies / 2 + _NOISE_ENERGY, np.float32("nan"))
        return [_average_locally(each) / divisors for each in products], products[0]

    def _list_shifts(self, transform: np.ndarray) -> list[np.ndarray]:
        """Return the other translations under which the agreeing edges correlate, the highest first."""
        (agreement,), _ = self._compute_agreements(transform)
        weights = np.nan_to_num(agreement).clip(0) * compute_window(
            agreement, self._centre_xy, _GROWTH_RADII[-1]
        )
        size_wh = self._frame.edges.shape[1], self._frame.edges.shape[0]
        aligned = _warp_image(self._frame.edges, transform @ _translate((-_FRAME_MARGIN,) * 2), size_wh)
        width, height = (
            cv2.getOptimalDFTSize(side + padding // 2) for side, padding in zip(size_wh, self._size_wh)
        )
        aligned_spectrum, reference_spectrum = (
            cv2.dft(
                cv2.copyMakeBorder(each, 0, height - len(each), 0, width - each.shape[1], cv2.BORDER_CONSTANT)
            )
            for each in (aligned, self._reference.edges * weights[..., None])
        )
        correlations = cv2.idft(cv2.mulSpectrums(aligned_spectrum, reference_spectrum, 0, conjB=True))[..., 0]
        correlations = np.roll(
            correlations, (height // 2 - _FRAME_MARGIN, width // 2 - _FRAME_MARGIN), (0, 1)
        )
        is_peak = correlations == cv2.dilate(correlations, np.ones((15, 15), np.uint8))
        is_peak &= correlations > _MIN_ALTERNATIVE_CORRELATION * abs(correlations[height // 2, width // 2])
        shifts_xy = np.argwhere(is_peak)[np.argsort(-correlations[is_peak]), ::-1] - (width // 2, height // 2)
        return list(shifts_xy[np.abs(shifts_xy).max(axis=1) > _MAP_STEP][:_MAX_ALTERNATIVE_COUNT])


def compute_window(image: Floats, centre_xy: np.ndarray, sigma: float) -> Floats:
    """Return a Gaussian of the shape of `image`, which is 1 at `centre_xy`."""
    x, y = (
        np.exp(-0.5 * ((np.arange(side) - centre) / sigma) ** 2)
        for side, centre in zip(image.shape[::-1], centre_xy)
    )
    return np.outer(y, x).astype(np.float32)


def _estimate_size_ratio(reference: Pixels, reference_box: Floats, frame: Pixels, frame_box: Floats) -> float:
    """Return the frame's scale relative to the reference's, from the box sides that no image edge cuts."""
    is_whole = np.ones(2, bool)
    for image, box in ((reference, reference_box), (frame, frame_box)):
        margins = np.minimum(box[:2], image.shape[1::-1] - box[2:])
        is_whole &= margins > 0.15 * _get_size_wh(box)
    ratios = (_get_size_wh(frame_box) / _get_size_wh(reference_box))[is_whole]
    image_ratio = max(frame.shape) / max(reference.shape)
    # The visible part of a defect changes with the viewpoint, so the images' own ratio counts too.
    return float(np.prod([*ratios, image_ratio]) ** (1 / (len(ratios) + 1)))


def _search_similarities(
    reference: Pixels, reference_transform: np.ndarray, frame: Pixels, frame_transform: np.ndarray
) -> list[np.ndarray]:
    """Return the best few corrections of `frame_transform`, by exhaustive search at a reduced resolution.

    Each transform maps working pixels, relative to the object's centre, to the pixels of its image.
    """
    side, search_side, reduction = _SEARCH_SIDE, _SEARCH_SIDE + 2 * _SEARCH_MARGIN, _scale(_SEARCH_REDUCTION)
    template = _sample_crop(
        reference, reference_transform @ reduction @ _translate((-side / 2,) * 2), (side, side)
    ).edges
    window = cv2.getGaussianKernel(side, side / 3.5, cv2.CV_32F)
    template = template * (window @ window.T)[..., None]
    results = []
    for octave in _SEARCH_OCTAVES:
        crop = _sample_crop(
            frame,
            frame_transform @ _scale(octave) @ reduction @ _translate((-side, -side)),
            (2 * side, 2 * side),
        )
        for scale, angle_deg in product(_SEARCH_SCALES, _SEARCH_ANGLES_DEG):
            similarity = _translate((side, side)) @ _scale(scale, angle_deg)
            patch = _warp_image(
                crop.edges, similarity @ _translate((-search_side / 2,) * 2), (search_side, search_side)
            )
            _, correlation, _, location = cv2.minMaxLoc(cv2.matchTemplate(patch, template, cv2.TM_CCORR))
            shift = _translate(np.subtract(location, _SEARCH_MARGIN)) @ _scale(1 / _SEARCH_REDUCTION)
            results.append((correlation, crop.transform @ similarity @ shift))
    results.sort(key=lambda result: -result[0])
    return [transform for _, transform in results[:_SEED_COUNT]]


def _sample_crop(image: Any, transform: np.ndarray, size_wh: SizeWH) -> _Crop:
    """Return the crop whose pixels `transform` maps to those of `image`."""
    mask = cv2.erode(
        _warp_image(np.ones(image.shape[:2], np.uint8), transform, size_wh), np.ones((3, 3), np.uint8)
    ).astype(np.float32)
    reduced_transform = transform
    while np.linalg.det(reduced_transform) > 4:  # against aliasing
        image, reduced_transform = cv2.pyrDown(image), _scale(0.5) @ reduced_transform
    pixels = _warp_image(image, reduced_transform, size_wh, cv2.BORDER_REPLICATE).astype(np.float32)
    pixels = cv2.GaussianBlur(pixels, (0, 0), 0.9)
    dx, dy = (cv2.Sobel(pixels, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.transform(values, np.ones((1, 3))) for values in (dx * dx, dy * dy, dx * dy))
    weights = mask / (xx + yy + 0.5 * cv2.blur(xx + yy, (13, 13)) + 8)
    edges = cv2.merge([(xx - yy) * weights, 2 * xy * weights])
    mean_edges, strengths = (cv2.blur(each, (21, 21)) for each in (edges, (xx + yy) * weights))
    curvature = 1 - np.sqrt(_multiply_edges(mean_edges, mean_edges)) / (strengths + 1e-3)
    orientations = edges / (np.sqrt(_multiply_edges(edges, edges))[..., None] + 1e-3)
    # Without its local mean, parallel structures that are not aligned do not correlate.
    edges = (cv2.GaussianBlur(edges, (0, 0), 0.8) - cv2.blur(edges, (11, 11))) * mask[..., None]
    return _Crop(transform, pixels, edges, orientations, curvature, mask)


def _average_locally(values: Any) -> Any:
    return cv2.blur(cv2.blur(values, (11, 11)), (11, 11))


def _multiply_edges(first: Any, second: Any) -> Any:
    products = first * second
    return products[..., 0] + products[..., 1]


def _warp_image(image: Any, transform: np.ndarray, size_wh: SizeWH, border: int = cv2.BORDER_CONSTANT) -> Any:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, transform[:2], size_wh, flags=flags, borderMode=border)


def _translate(offset_xy: Any) -> np.ndarray:
    return np.array([[1, 0, offset_xy[0]], [0, 1, offset_xy[1]], [0, 0, 1]], np.float64)


def _scale(factor: float, angle_deg: float = 0.0) -> np.ndarray:
    return np.vstack([cv2.getRotationMatrix2D((0, 0), angle_deg, factor), (0, 0, 1)])


def _get_centre(box: Floats) -> np.ndarray:
    return np.asarray((box[:2] + box[2:]) / 2, np.float64)


def _get_size_wh(box: Floats) -> np.ndarray:
    return np.asarray(box[2:] - box[:2], np.float64).clip(min=1)
