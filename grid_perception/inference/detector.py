"""Preprocessing and postprocessing for a detector network of any architecture."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame, fit_size, resize_image
from grid_perception.core.nms import suppress_non_maxima
from grid_perception.core.taxonomy import DEFECT_KIND_BY_CLASS
from grid_perception.core.tiling import compute_tile_origins
from grid_perception.inference.manifest import Manifest
from grid_perception.inference.network import Network
from grid_perception.inference.preprocessing import preprocess_batch

COARSEST_STRIDE = 32  # the sides of a detector's input are multiples of it
# NMS takes quadratic time, and an undertrained model gives candidates everywhere at a low threshold.
_MAX_CANDIDATES = 3000


class Detector:
    """Converts images to detections with a network, NMS and per-class thresholds.

    Args:
        network: Its outputs are scores (batch x classes x N) and xyxy (batch x 4 x N).
        manifest: Defines the classes, thresholds, input size, preprocessing and NMS.
        min_score: If given, replaces all of the manifest's thresholds.
    """

    def __init__(self, network: Network, manifest: Manifest, min_score: float | None = None) -> None:
        self.network = network
        self.class_names = tuple(manifest.classes)
        self._manifest = manifest
        self._thresholds = np.array(manifest.get_class_thresholds(min_score), np.float32)
        self._lowest_threshold = self._thresholds.min()
        self._nms_group_ids = np.array(_assign_nms_groups(manifest))
        side = manifest.long_side
        self._fixed_input_wh = (side, side) if manifest.square and side else None

    def detect_batch(self, batch: Pixels) -> list[Detections]:
        """Detect objects in each image of a batch x height x width x 3 BGR array.

        Returns:
            The detections of each image in that image's pixels, by descending score.

        Raises:
            UserError: The network's scores are not finite.
        """
        size_wh = batch.shape[2], batch.shape[1]
        if self._fixed_input_wh and self._fixed_input_wh != size_wh:
            resized_batch = np.stack([resize_image(pixels, self._fixed_input_wh) for pixels in batch])
            return [
                rescale_detections(detections, self._fixed_input_wh, size_wh)
                for detections in self.detect_batch(resized_batch)
            ]
        scores, xyxy = self.network.run_batch(preprocess_batch(batch, self._manifest.preprocessing))
        if not np.isfinite(scores.max()):
            raise UserError(f"the model gave NaN on {self.network.backend}")
        return list(map(self._decode_outputs, scores, xyxy))

    def detect_frame(self, frame: Frame, long_side: int | None = None) -> Detections:
        """Detect objects in a whole frame, and return them in source pixels.

        Args:
            frame: The frame.
            long_side: The longer side in pixels to which the frame is resized. Default: the manifest's.
        """
        long_side = long_side or self._manifest.long_side or max(frame.size_wh)
        if self._manifest.window:
            input_wh = fit_size(frame.size_wh, long_side)
            detections = self._detect_in_tiles(frame.get_resized_pixels(input_wh), self._manifest.window)
        else:
            input_wh = self._fixed_input_wh or fit_size(frame.size_wh, long_side, COARSEST_STRIDE)
            detections = self.detect_batch(frame.get_resized_pixels(input_wh)[None])[0]
        return rescale_detections(detections, input_wh, frame.size_wh)

    def filter_detections(self, detections: Detections) -> Detections:
        """Apply NMS and then the per-class thresholds, and return the result by descending score."""
        indices = suppress_non_maxima(
            detections.xyxy,
            detections.scores,
            self._nms_group_ids[detections.class_ids],
            self._manifest.max_iou,
            self._manifest.suppression,
        )
        reaches_threshold = detections.scores[indices] >= self._thresholds[detections.class_ids[indices]]
        return detections[indices[reaches_threshold]]

    def _detect_in_tiles(self, pixels: Pixels, tile_size: int) -> Detections:
        """Detect objects in tiles that overlap by half, and remove duplicates by NMS."""
        size_wh = pixels.shape[1], pixels.shape[0]
        tile_detections = []
        for x, y in compute_tile_origins(size_wh, tile_size, tile_size // 2).tolist():
            tile = pixels[y : y + tile_size, x : x + tile_size]
            # An image smaller than a tile is padded, so that objects keep their scale.
            bottom_padding = -tile.shape[0] % COARSEST_STRIDE
            right_padding = -tile.shape[1] % COARSEST_STRIDE
            padded_tile = np.pad(tile, [(0, bottom_padding), (0, right_padding), (0, 0)], "edge")
            (detections,) = self.detect_batch(padded_tile[None])
            offset = np.array([x, y, x, y], np.float32)
            tile_detections.append(replace(detections, xyxy=detections.xyxy + offset))
        return self.filter_detections(Detections.concatenate(tile_detections))

    def _decode_outputs(self, scores: Floats, xyxy: Floats) -> Detections:
        # Per-class thresholds apply after NMS. Otherwise a helmet just under its threshold would not
        # suppress a lower-scoring no_helmet on the same head.
        (candidate_indices,) = (scores.ravel() >= self._lowest_threshold).nonzero()
        if not len(candidate_indices):
            return Detections(self.class_names)
        class_ids, box_indices = np.divmod(candidate_indices, scores.shape[1])
        candidates = Detections(
            self.class_names, xyxy.T[box_indices], scores[class_ids, box_indices], class_ids
        )
        if len(candidates) > _MAX_CANDIDATES:
            candidates = candidates[np.argsort(-candidates.scores)[:_MAX_CANDIDATES]]
        return self.filter_detections(candidates)


def rescale_detections(detections: Detections, from_wh: SizeWH, to_wh: SizeWH) -> Detections:
    """Map the boxes from an image of size `from_wh` to one of size `to_wh`, and clip them to it."""
    if not len(detections):
        return detections
    xyxy = boxes.rescale_boxes(detections.xyxy, from_wh, to_wh)
    return replace(detections, xyxy=boxes.clip_boxes(xyxy, to_wh))


def _assign_nms_groups(manifest: Manifest) -> list[int]:
    """Return the NMS group id of each class.

    Exclusive classes of different networks share no group, since they were not trained to exclude each other.
    """
    if not manifest.exclusive_classes:
        # One defect must not be reported as, say, both a break and a crack.
        group_names = [DEFECT_KIND_BY_CLASS.get(name, name) for name in manifest.classes]
        return [group_names.index(name) for name in group_names]
    group_ids_by_class = {
        name: group_id
        for group_id, class_names in enumerate(manifest.get_classes_by_detector().values())
        for name in class_names
    }
    return [group_ids_by_class.get(name, 0) for name in manifest.classes]
