"""The strand inspector: conductor localisation, detection along the conductors, and verification passes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.nms import merge_fragments, suppress_non_maxima
from grid_perception.core.taxonomy import BROKEN_STRAND
from grid_perception.core.tiling import compute_tile_origins
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.detector import Detector
from grid_perception.inspectors import DEFAULT_WINDOWS, WINDOW_MODES
from grid_perception.inspectors.base import Inspector
from grid_perception.inspectors.strand.conductors import find_conductors, plan_strips
from grid_perception.inspectors.strand.crops import CropSpec, ImagePyramid, OrientedPoints

STRIP_CROP = CropSpec((256, 96), conductor_width_px=17, max_zoom=1.5)
WINDOW_CROP = CropSpec((1024, 1024), conductor_width_px=17)
# A real defect is detected at every scale and rotation; a false positive seldom is. The wide crop
# contains a long defect whole, and the magnified one resolves the gap under a slightly lifted strand.
VERIFICATION_CROPS = (
    CropSpec((320, 128), conductor_width_px=18, max_zoom=1.4),
    CropSpec((320, 160), conductor_width_px=13, max_zoom=1.2, upside_down=True),
    CropSpec((320, 160), conductor_width_px=24, max_zoom=2, upside_down=True),
)
_WINDOW_LEVEL_COUNT = 4  # pyramid levels, enough to scale a 150 px conductor into the detector's range
_MIN_CANDIDATE_SCORE = 0.1
_EARLY_REJECTION_FRACTION = 0.4  # of the lowest threshold, applied after the first verification pass
_MAX_BATCH_PIXELS = 8 * 256 * 64  # small enough to fit in the CPU cache
_BROKEN_BOX_SCALE = 1.2  # a broken strand's tip has the least contrast, so the predicted box is too small
_SAME_DEFECT_IOS = 0.3
_MAX_BREAK_GAP_WIDTHS = 5  # in conductor widths


class StrandInspector(Inspector):
    """Detects strand defects along conductors at full resolution.

    `windows="attention"` scans strips along the conductors. `windows="all"` scans the whole image with
    sliding windows, as a reference, and is also used if the bundle has no attention network.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: str = "auto",
        threads: int = 1,
        min_score: float | None = None,
        windows: str = DEFAULT_WINDOWS,
    ) -> None:
        if windows not in WINDOW_MODES:
            raise UserError(f"unknown windows {windows!r}; choose from {', '.join(WINDOW_MODES)}")
        super().__init__(bundle, backend, threads, min_score)
        self.max_input_side = None
        self.windows = windows if "attention" in self.networks else "all"
        self._thresholds = np.array(bundle.manifest.get_class_thresholds(min_score))
        candidate_score = min(_MIN_CANDIDATE_SCORE, self._thresholds.min())
        self.detector = Detector(self.networks["detector"], bundle.manifest, candidate_score)

    def run_main_detector(self, frame: Frame) -> Detections:
        """Return one detection per verified strand defect along the conductors in `frame`."""
        pyramid = ImagePyramid(frame.pixels)
        crop_spec, points = self.plan_crops(pyramid, frame.size_wh)
        candidates, crop_indices = self.detect_in_crops(pyramid, crop_spec, points)
        single_group = np.zeros(len(candidates), np.intp)
        kept_indices = suppress_non_maxima(candidates.xyxy, candidates.scores, single_group, max_overlap=0.3)
        candidates, points = candidates[kept_indices], points[crop_indices[kept_indices]]

        candidate_points = replace(points, centres=boxes.compute_centres(candidates.xyxy))
        detections = self._verify_candidates(pyramid, candidates, candidate_points)
        points = points.project_points(boxes.compute_centres(detections.xyxy))
        xyxy = boxes.clip_boxes(_expand_broken_strand_boxes(detections), frame.size_wh)
        is_above_threshold = detections.scores >= self._thresholds[detections.class_ids]
        is_accepted = is_above_threshold & (boxes.compute_areas(xyxy) > 0)
        detections = replace(detections, xyxy=xyxy)[is_accepted]
        if crop_spec is STRIP_CROP:  # Sliding windows do not give the conductor's axis.
            detections = merge_break_ends(detections, points[is_accepted])
        return merge_fragments(detections, _SAME_DEFECT_IOS, across_classes=True)

    def plan_crops(self, pyramid: ImagePyramid, size_wh: SizeWH) -> tuple[CropSpec, OrientedPoints]:
        """Return the crop specification and the crop centres for the first detection pass."""
        if self.windows == "all":
            return WINDOW_CROP, plan_sliding_windows(size_wh)
        points, confidences = find_conductors(self.networks["attention"], pyramid)
        return STRIP_CROP, plan_strips(points, confidences, STRIP_CROP)

    def detect_in_crops(
        self, pyramid: ImagePyramid, crop_spec: CropSpec, points: OrientedPoints
    ) -> tuple[Detections, Indices]:
        """Run the detector on one crop per point.

        Returns:
            The detections in source pixels, and for each the index of its point.
        """
        batch_size = max(1, _MAX_BATCH_PIXELS // (crop_spec.size_wh[0] * crop_spec.size_wh[1]))
        detections_by_crop: list[Detections] = []
        for start in range(0, len(points), batch_size):
            crops = crop_spec.extract_crops(pyramid, points[start : start + batch_size])
            detections_by_crop += self.detector.detect_batch(crops)
        detection_counts = np.array([len(detections) for detections in detections_by_crop], np.intp)
        crop_indices = np.repeat(np.arange(len(points)), detection_counts)
        detections = Detections.concatenate([Detections(self.class_names), *detections_by_crop])
        source_xyxy = crop_spec.map_boxes_to_source(detections.xyxy, points[crop_indices])
        return replace(detections, xyxy=source_xyxy), crop_indices

    def _verify_candidates(
        self, pyramid: ImagePyramid, candidates: Detections, points: OrientedPoints
    ) -> Detections:
        """Return each candidate's mean score, weighted box and class over the `VERIFICATION_CROPS`."""
        scores = np.zeros((len(VERIFICATION_CROPS), len(candidates)), np.float32)
        class_weights = np.zeros((len(candidates), len(self.class_names)), np.float32)
        weighted_xyxy = np.zeros_like(candidates.xyxy)
        active_indices = np.arange(len(candidates))
        for crop_spec, pass_scores in zip(VERIFICATION_CROPS, scores):
            detections, crop_indices = self.detect_in_crops(pyramid, crop_spec, points[active_indices])
            candidate_indices = active_indices[crop_indices]
            overlaps = boxes.compute_ios(detections.xyxy, candidates.xyxy)
            is_match = overlaps[np.arange(len(detections)), candidate_indices] >= _SAME_DEFECT_IOS
            detections, candidate_indices = detections[is_match], candidate_indices[is_match]
            weights = detections.scores**4
            np.maximum.at(pass_scores, candidate_indices, detections.scores)
            np.add.at(class_weights, (candidate_indices, detections.class_ids), weights)
            np.add.at(weighted_xyxy, candidate_indices, detections.xyxy * weights[:, None])
            active_indices = np.flatnonzero(scores[0] >= _EARLY_REJECTION_FRACTION * self._thresholds.min())
        xyxy = weighted_xyxy / np.maximum(class_weights.sum(axis=1, keepdims=True), 1e-30)
        return Detections(self.class_names, xyxy, scores.mean(axis=0), class_weights.argmax(axis=1))


def _expand_broken_strand_boxes(detections: Detections) -> Floats:
    is_broken = np.isin(detections.names, [BROKEN_STRAND])
    return boxes.expand_boxes(detections.xyxy, is_broken * np.float32((_BROKEN_BOX_SCALE - 1) / 2))


def merge_break_ends(detections: Detections, points: OrientedPoints) -> Detections:
    """Extend each broken-strand box over nearby ones on the same conductor, which are ends of one break.

    Args:
        detections: Detections in source pixels. Their count is unchanged.
        points: For each detection, the nearest point on its conductor's axis.
    """
    offsets = points.centres[None] - points.centres[:, None]
    axial_distances = np.abs((offsets * points.directions[:, None]).sum(axis=2))
    lateral_distances = np.abs((offsets * points.directions[:, None, ::-1] * (1, -1)).sum(axis=2))
    half_lengths = np.linalg.norm(boxes.compute_sizes_wh(detections.xyxy) * points.directions, axis=1) / 2
    gaps = axial_distances - half_lengths - half_lengths[:, None]
    widths = points.widths[:, None]
    is_adjacent = (lateral_distances < 2 * widths) & (gaps < _MAX_BREAK_GAP_WIDTHS * widths)
    is_broken = np.isin(detections.names, [BROKEN_STRAND])
    is_merged = (is_adjacent & is_broken & is_broken[:, None]) | np.eye(len(detections), dtype=bool)
    top_left = np.where(is_merged[..., None], detections.xyxy[:, :2], np.inf).min(axis=1, initial=np.inf)
    bottom_right = np.where(is_merged[..., None], detections.xyxy[:, 2:], 0).max(axis=1, initial=0)
    return replace(detections, xyxy=np.hstack([top_left, bottom_right]).astype(np.float32))


def plan_sliding_windows(size_wh: SizeWH) -> OrientedPoints:
    """Return windows with 50% overlap that cover an image of `size_wh` at each pyramid level.

    Each window occurs at four headings, since the detector requires a nearly horizontal conductor.
    """
    rows = []
    for level in range(_WINDOW_LEVEL_COUNT):
        side = WINDOW_CROP.size_wh[0] * 2**level
        conductor_width_px = WINDOW_CROP.conductor_width_px * 2**level
        for centre in compute_tile_origins(size_wh, side, side // 2) + side / 2:
            for heading_deg in (0, 45, 90, 135):
                rows.append((*centre, np.radians(heading_deg), conductor_width_px))
    table = np.array(rows, np.float32)
    return OrientedPoints(table[:, :2], table[:, 2], table[:, 3])
