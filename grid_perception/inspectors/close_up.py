"""Whole-image detection of line defects in close-ups, by a second network of a bundle."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.nms import suppress_non_maxima
from grid_perception.core.taxonomy import DEFECT_KIND_BY_CLASS
from grid_perception.inference.composite_network import CompositeNetwork
from grid_perception.inference.detector import Detector
from grid_perception.inference.manifest import Manifest
from grid_perception.inference.network import Network
from grid_perception.inspectors.fusion import MIN_CANDIDATE_SCORE, fuse_detections

_SAME_DEFECT_IOS = 0.5


class CloseUpDetector:
    """Runs a bundle's `close_up` network, and maps its scores onto the scale of the bundle's thresholds.

    Args:
        network: The `close_up` network.
        manifest: A manifest with `close_up` settings.
        min_score: If given, replaces all of the manifest's thresholds.
    """

    def __init__(self, network: Network, manifest: Manifest, min_score: float | None = None) -> None:
        assert manifest.close_up is not None
        self._settings = manifest.close_up
        self._thresholds = np.array(manifest.get_class_thresholds(min_score), np.float32)
        min_raw_score = float(self._thresholds.min()) ** (1 / self._settings.score_exponent)
        mapped_network = CompositeNetwork([(network, self._settings.classes)], manifest.classes)
        self._detector = Detector(mapped_network, manifest, min_raw_score)
        self._candidate_detector = Detector(mapped_network, manifest, min(min_raw_score, MIN_CANDIDATE_SCORE))
        kinds = [DEFECT_KIND_BY_CLASS.get(name) for name in manifest.classes]
        self._kind_ids = np.array([kinds.index(kind) for kind in kinds])

    def detect_frame(self, frame: Frame) -> Detections:
        """Return one detection per defect in `frame` that reaches its threshold, in source pixels."""
        sides = self._settings.photo_sides
        if frame.is_photo and sides:
            pass_detections = [self._candidate_detector.detect_frame(frame, side) for side in sides]
            detections = fuse_detections(pass_detections, [side / max(frame.size_wh) for side in sides])
        else:
            detections = self._detector.detect_frame(frame, self._settings.long_side)
        detections = replace(
            detections, scores=detections.scores ** np.float32(self._settings.score_exponent)
        )
        detections = detections[detections.scores >= self._thresholds[detections.class_ids]]
        kind_ids = self._kind_ids[detections.class_ids]
        return detections[
            suppress_non_maxima(detections.xyxy, detections.scores, kind_ids, _SAME_DEFECT_IOS, "ios")
        ]

    def merge_detections(self, main_detections: Detections, defects: Detections) -> Detections:
        """Return `main_detections` and this detector's `defects`, keeping the higher-scoring duplicate."""
        if not len(defects):
            return main_detections
        is_duplicate = boxes.compute_ios(main_detections.xyxy, defects.xyxy) > _SAME_DEFECT_IOS
        is_duplicate &= self._kind_ids[main_detections.class_ids, None] == self._kind_ids[defects.class_ids]
        is_defect_kept = ~(is_duplicate & (main_detections.scores[:, None] >= defects.scores)).any(axis=0)
        is_main_kept = ~(is_duplicate & is_defect_kept).any(axis=1)
        merged = Detections.concatenate([main_detections[is_main_kept], defects[is_defect_kept]])
        return merged[np.argsort(-merged.scores, kind="stable")]
