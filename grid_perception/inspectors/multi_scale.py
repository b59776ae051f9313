"""The component and safety inspector: multi-scale inference on photos, and on video of line hardware."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size
from grid_perception.core.taxonomy import ROI_REFINEMENT_CLASSES, VIOLATION_CLASSES
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.detector import COARSEST_STRIDE, Detector
from grid_perception.inspectors.base import Inspector
from grid_perception.inspectors.fusion import MIN_CANDIDATE_SCORE, fuse_detections
from grid_perception.inspectors.roi_refinement import detect_in_rois, has_refinable_class
from grid_perception.inspectors.video_passes import VideoPassScheduler

# (multiple of the bundle's long side, horizontal flip). Flipping decorrelates the errors of the passes.
_INFERENCE_PASSES = ((0.7, True), (1.0, False), (1.4, True), (2.0, False))
_MIN_REFINED_SCORE = 0.1  # The middle passes run only if the first or the last has a candidate with it.
_ROI_ZOOM = 2.0  # relative to the largest pass, or to the source resolution if that is lower
_MIN_ROI_ZOOM = 1.25  # relative to the largest pass; below it, the crops add no detail


class MultiScaleInspector(Inspector):
    """Applies test-time augmentation and ROI refinement to photos, merged by weighted box fusion.

    Video of line hardware gets the passes of `VideoPassScheduler`. Other video gets a single pass.

    Attributes:
        refines_only_violations: Whether to skip the passes on a photo that could change no violation.
    """

    def __init__(
        self, bundle: Bundle, backend: str = "auto", threads: int = 1, min_score: float | None = None
    ) -> None:
        super().__init__(bundle, backend, threads, min_score)
        candidate_score = min(MIN_CANDIDATE_SCORE, *bundle.manifest.get_class_thresholds(min_score))
        self._candidate_detector = Detector(self.detector.network, bundle.manifest, candidate_score)
        long_side = bundle.manifest.long_side
        self.refines_only_violations = False
        self._min_refined_score = min(_MIN_REFINED_SCORE, min(bundle.manifest.thresholds.values()) / 2)
        self._passes: list[tuple[int, bool]] = []
        if long_side:
            self._passes = [(round(zoom * long_side), is_flipped) for zoom, is_flipped in _INFERENCE_PASSES]
        self.max_input_side = max((side for side, _ in self._passes), default=None)
        self._video_scheduler = None
        has_hardware = not set(ROI_REFINEMENT_CLASSES).isdisjoint(self.class_names)
        if long_side and has_hardware and not (bundle.manifest.square or bundle.manifest.window):
            self._video_scheduler = VideoPassScheduler(
                self.detector, self._candidate_detector, self._close_up_detector, long_side
            )

    def inspect(self, frame: Frame) -> Detections:
        """Return the detections in `frame`. Pass the frames of a video in order, with their stamps."""
        if frame.is_photo or self._video_scheduler is None:
            return super().inspect(frame)
        return self._video_scheduler.inspect_frame(frame)

    def run_main_detector(self, frame: Frame) -> Detections:
        """Return the detections in `frame`, from all passes if it is a photo and from one otherwise."""
        if not frame.is_photo or self.max_input_side is None:
            return self.detector.detect_frame(frame)
        downscaled = frame
        if max(frame.pixels.shape) > self.max_input_side:  # Resize the full-resolution image only once.
            size_wh = fit_size(frame.size_wh, self.max_input_side, COARSEST_STRIDE)
            downscaled = Frame(frame.get_resized_pixels(size_wh), source_size_wh=frame.size_wh)
        detections_by_side = {
            side: self._run_pass(downscaled, side, is_flipped)
            for side, is_flipped in (self._passes[0], self._passes[-1])
        }
        if any(map(self._has_refinable_candidate, detections_by_side.values())):
            for side, is_flipped in self._passes[1:-1]:
                detections_by_side[side] = self._run_pass(downscaled, side, is_flipped)
        sides = sorted(detections_by_side)
        fused = self._fuse_with_roi_refinement(
            frame, [detections_by_side[side] for side in sides], [side / max(frame.size_wh) for side in sides]
        )
        return self.detector.filter_detections(fused)

    def _has_refinable_candidate(self, detections: Detections) -> bool:
        names = detections[detections.scores >= self._min_refined_score].names
        return not VIOLATION_CLASSES.isdisjoint(names) if self.refines_only_violations else bool(names)

    def _fuse_with_roi_refinement(
        self, frame: Frame, pass_detections: list[Detections], scales: list[float]
    ) -> Detections:
        """Fuse the passes, adding a pass on magnified ROIs for the classes in `ROI_REFINEMENT_CLASSES`."""
        fused = fuse_detections(pass_detections, scales)
        roi_scale = _ROI_ZOOM * min(scales[-1], 1)
        if self.refines_only_violations or roi_scale < _MIN_ROI_ZOOM * scales[-1]:
            return fused
        is_refinable = has_refinable_class(fused)
        roi_detections, rois = detect_in_rois(self._candidate_detector, frame, fused[is_refinable], roi_scale)
        if not len(rois):
            return fused
        refinable_by_pass = [
            detections[has_refinable_class(detections)] for detections in (*pass_detections, roi_detections)
        ]
        refined = fuse_detections(refinable_by_pass, [*scales, roi_scale], rois)
        return Detections.concatenate([fused[~is_refinable], refined])

    def _run_pass(self, frame: Frame, long_side: int, is_flipped: bool) -> Detections:
        """Run the detector at `long_side` pixels, and return boxes in unflipped source pixels."""
        if not is_flipped:
            return self._candidate_detector.detect_frame(frame, long_side)
        pixels = frame.get_resized_pixels(fit_size(frame.size_wh, long_side, COARSEST_STRIDE))
        flipped = Frame(np.asarray(cv2.flip(pixels, 1)), source_size_wh=frame.size_wh)
        detections = self._candidate_detector.detect_frame(flipped, long_side)
        left, top, right, bottom = detections.xyxy.T
        width = frame.size_wh[0]
        return replace(detections, xyxy=np.column_stack([width - right, top, width - left, bottom]))
