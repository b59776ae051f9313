"""ROI refinement: inference on magnified crops around small detections with uncertain scores."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask, Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, resize_image
from grid_perception.core.taxonomy import ROI_REFINEMENT_CLASSES
from grid_perception.inference.detector import Detector

_CROP_PX = 192
_MAX_CROP_COUNT = 8  # a quarter of the cost of the largest inference pass
_MAX_OBJECT_SIZE_PX = 64  # in crop pixels; larger objects need no refinement
_UNCERTAIN_SCORE_RANGE = (0.04, 0.7)
_BORDER_FRACTION = 0.1  # of a crop; objects in the border may be truncated


def detect_in_rois(
    detector: Detector, frame: Frame, candidates: Detections, scale: float
) -> tuple[Detections, Floats]:
    """Run `detector` on crops around the small, uncertain `candidates`.

    Args:
        detector: The detector to run.
        frame: The source of the crops.
        candidates: Detections from the whole image, in source pixels.
        scale: Crop pixels per source pixel.

    Returns:
        The detections inside the ROIs, and the N x 4 ROIs (the crops without their borders),
        both in source pixels.
    """
    windows = _select_crop_windows(candidates, scale)
    rois = boxes.expand_boxes(windows, -_BORDER_FRACTION)
    if not len(windows):
        return Detections(detector.class_names), rois
    crops = np.stack([_extract_crop(frame, window) for window in windows])
    detections_by_roi = []
    for detections, window, roi in zip(detector.detect_batch(crops), windows, rois):
        xyxy = boxes.clip_boxes(detections.xyxy / np.float32(scale) + np.tile(window[:2], 2), frame.size_wh)
        is_inside_roi = boxes.compute_containment(xyxy, roi[None])[:, 0]
        detections_by_roi.append(replace(detections, xyxy=xyxy)[is_inside_roi])
    return detector.filter_detections(Detections.concatenate(detections_by_roi)), rois


def has_refinable_class(detections: Detections) -> Mask:
    """Return which of `detections` have a class in `ROI_REFINEMENT_CLASSES`."""
    return np.isin(detections.class_names, ROI_REFINEMENT_CLASSES)[detections.class_ids]


def _select_crop_windows(candidates: Detections, scale: float) -> Floats:
    """Return N x 4 windows that greedily cover the small, uncertain candidates by descending score."""
    min_score, max_score = _UNCERTAIN_SCORE_RANGE
    is_small = boxes.compute_sizes_wh(candidates.xyxy).max(axis=1) * scale < _MAX_OBJECT_SIZE_PX
    uncertain = candidates[is_small & (candidates.scores >= min_score) & (candidates.scores < max_score)]
    uncovered_xyxy = uncertain.xyxy[np.argsort(-uncertain.scores)]
    corner_offsets = np.array([-1, -1, 1, 1], np.float32) * np.float32(_CROP_PX / 2 / scale)
    windows = np.empty((0, 4), np.float32)
    while len(uncovered_xyxy) and len(windows) < _MAX_CROP_COUNT:
        window = np.tile(boxes.compute_centres(uncovered_xyxy[:1]), 2) + corner_offsets
        windows = np.vstack([windows, window])
        interior = boxes.expand_boxes(window, -1.5 * _BORDER_FRACTION)
        uncovered_xyxy = uncovered_xyxy[~boxes.compute_containment(uncovered_xyxy, interior)[:, 0]]
    return windows


def _extract_crop(frame: Frame, window: Floats) -> Pixels:
    x1, y1, x2, y2 = (window * (frame.pixels.shape[1] / frame.size_wh[0])).tolist()
    # OpenCV's origin is the centre of the first pixel; the origin of boxes is its corner.
    centre = (x1 + x2 - 1) / 2, (y1 + y2 - 1) / 2
    patch = cv2.getRectSubPix(frame.pixels, (round(x2 - x1), round(y2 - y1)), centre)
    return resize_image(np.asarray(patch), (_CROP_PX, _CROP_PX))
