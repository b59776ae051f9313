"""Face pixelation for the images that are stored or shown."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask, Pixels, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size, resize_image
from grid_perception.core.nms import suppress_non_maxima
from grid_perception.core.taxonomy import HEAD_CLASSES, SWITCH_STATE_CLASSES, VIOLATION_CLASSES
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.base import Inspector
from grid_perception.sources.photos import decode_photo, encode_jpeg

# The score thresholds suit the shipped safety model. `benchmarks.privacy --split train` checks them.
MIN_HEAD_CANDIDATE_SCORE = 0.015  # in an image with a verified head, where a missed face costs the most
_MIN_PROBABLE_SCORE = 0.25  # for a head to be verified
# For the mean of a head's own score and its verification scores. Lamps and insulators resemble helmets.
_MIN_VERIFIED_SCORES = {"helmet": 0.62, "no_helmet": 0.4}
# Below this mean, a helmet must also be detected in greyscale, which rejects coloured lamps, and its
# face does not override a protected box.
_MIN_CERTAIN_SCORE = 0.7
_MIN_GREYSCALE_SCORE = 0.2
_MIN_LARGE_CANDIDATE_SCORE = 0.08  # A large false positive obscures much of the evidence.
_LARGE_HEAD_FRACTION = 1 / 6  # of the image's long side
_SAME_HEAD_IOU = 0.3

_THUMBNAIL_LONG_SIDE_PX = 224
_VERIFICATION_PASSES = ((48, False), (72, True))  # (head size in pixels, horizontal flip)
_VERIFICATION_SIZE_PX = 192
_VERIFICATION_CENTRE_XY = (96, 80)  # above the middle, to include the torso
_PADDING_COLOUR = (114, 114, 114)

# Regions, as xyxy fractions of a head's box.
_FACE_WITH_MARGIN = (-0.2, 0.28, 1.2, 1.2)
_FACE = (0.0, 0.35, 1.0, 1.0)
_INNER_FACE = (0.05, 0.38, 0.95, 1.0)
_TOP_OF_HEAD = (0.0, -0.2, 1.0, 0.3)
_BLOCKS_WH = (6, 4)

# Where regions overlap, the highest product of the head's weight and the region's factor decides a pixel.
_INNER_FACE_FACTOR = 4.0  # The top of a head has factor 1, so it never overrides a face of weight 0.25.
_MARGIN_FACTOR = 0.5
_MIN_TOP_WEIGHT = 0.05
_THUMBNAIL_WEIGHT = 0.3  # multiplies the scores of the thumbnail's boxes, which are imprecise

_PROTECTED_CLASSES = sorted({*VIOLATION_CLASSES, *SWITCH_STATE_CLASSES} - set(HEAD_CLASSES))


class FaceAnonymizer:
    """Pixelates faces, whichever detector produced the image. Not thread-safe.

    An image is changed only if it has a verified head, and then every candidate's face is pixelated.
    Models are loaded on first use. Any failure raises, so that the caller drops the image.

    Args:
        model: Directory of a custom safety bundle, or "". Its heads, if it has such classes, are
            pixelated in addition to those of the shipped bundle.
    """

    def __init__(self, model: str = "") -> None:
        self._model = model

    def __call__(
        self, jpeg: bytes, detections: Detections | None = None, source_wh: SizeWH | None = None
    ) -> bytes:
        """Return `jpeg` re-encoded after `pixelate_faces`."""
        return encode_jpeg(self.pixelate_faces(decode_photo(jpeg), detections, source_wh), quality=85)

    def pixelate_faces(
        self,
        pixels: Pixels,
        detections: Detections | None = None,
        source_wh: SizeWH | None = None,
        candidates: Detections | None = None,
    ) -> Pixels:
        """Return a copy of `pixels` with the faces pixelated, and the tops of the heads sharp.

        Args:
            pixels: A BGR image.
            detections: What a detector found in it. Each `no_helmet` counts as a verified head. Defects
                and switches stay sharp, except where a certain face is in front of them.
            source_wh: The size of the frame of `detections`, if `pixels` is a resized copy of it.
            candidates: The shipped safety inspector's result for `pixels`, as a photo at
                `MIN_HEAD_CANDIDATE_SCORE`, if it has been computed already.
        """
        anonymized = pixels.copy()
        face_xyxy, is_pixelated = self.find_faces(pixels, detections, source_wh, candidates)
        for x1, y1, x2, y2 in face_xyxy.astype(int).tolist():
            if x2 > x1 and y2 > y1:
                region = anonymized[y1:y2, x1:x2]
                blocks = cv2.resize(region, _BLOCKS_WH, interpolation=cv2.INTER_AREA)
                mosaic = cv2.resize(blocks, (x2 - x1, y2 - y1), interpolation=cv2.INTER_NEAREST)
                np.copyto(region, mosaic, where=is_pixelated[y1:y2, x1:x2, None])
        return anonymized

    def find_faces(
        self,
        pixels: Pixels,
        detections: Detections | None = None,
        source_wh: SizeWH | None = None,
        candidates: Detections | None = None,
    ) -> tuple[Floats, Mask]:
        """Return the N x 4 face boxes and the H x W mask that `pixelate_faces` applies."""
        size_wh = pixels.shape[1], pixels.shape[0]
        detections = Detections(()) if detections is None else detections
        known_xyxy = boxes.rescale_boxes(detections.xyxy, source_wh or size_wh, size_wh)
        protected_xyxy = known_xyxy[np.isin(detections.names, _PROTECTED_CLASSES)]
        certain_xyxy = known_xyxy[np.isin(detections.names, ["no_helmet"])]
        if self._custom_inspector:
            custom_heads = _select_heads(self._custom_inspector.inspect(Frame(pixels, still=True)))
            certain_xyxy = np.concatenate([certain_xyxy, custom_heads.xyxy])

        candidates, weights = self._detect_candidates(pixels, candidates)
        head_xyxy = np.concatenate([certain_xyxy, candidates.xyxy])
        weights = np.concatenate([np.ones(len(certain_xyxy), np.float32), weights])
        probable = candidates[candidates.scores >= _MIN_PROBABLE_SCORE]
        class_ids = np.zeros(len(probable), np.intp)
        probable = probable[suppress_non_maxima(probable.xyxy, probable.scores, class_ids, _SAME_HEAD_IOU)]
        probable_faces = _get_regions(probable.xyxy, _FACE_WITH_MARGIN, size_wh)
        overlaps_protected = boxes.compute_intersection_areas(probable_faces, protected_xyxy).any(axis=1)
        has_head = bool(len(certain_xyxy))
        for index, class_name in enumerate(probable.names):
            if has_head and not overlaps_protected[index]:
                continue
            score = self._verify_head(pixels, probable.xyxy[index], class_name, probable.scores[index])
            has_head |= score > 0
            # A damaged insulator can pass for a helmet, which must not hide its own defect.
            if score >= _MIN_CERTAIN_SCORE or (score > 0 and class_name == "no_helmet"):
                certain_xyxy = np.concatenate([certain_xyxy, probable.xyxy[[index]]])

        if not has_head:
            return certain_xyxy, np.zeros(pixels.shape[:2], bool)
        is_protected = np.zeros(pixels.shape[:2], bool)
        _fill_boxes(is_protected, boxes.clip_boxes(protected_xyxy, size_wh).round(), True)
        _fill_boxes(is_protected, _get_regions(certain_xyxy, _FACE, size_wh), False)
        mask = _compute_face_mask(head_xyxy, weights, size_wh) & ~is_protected
        return _get_regions(head_xyxy, _FACE_WITH_MARGIN, size_wh), mask

    @cached_property
    def _inspector(self) -> Inspector:
        return load_inspector("safety", None, "onnxruntime", min_score=MIN_HEAD_CANDIDATE_SCORE)

    @cached_property
    def _custom_inspector(self) -> Inspector | None:
        if not self._model:
            return None
        inspector = load_inspector("safety", self._model, "onnxruntime")
        has_head_class = not set(HEAD_CLASSES).isdisjoint(inspector.class_names)
        return inspector if has_head_class and inspector.model_hash != self._inspector.model_hash else None

    def _detect_candidates(
        self, pixels: Pixels, image_result: Detections | None
    ) -> tuple[Detections, Floats]:
        """Return every candidate head, and the weight of each in `_compute_face_mask`."""
        height, width = pixels.shape[:2]
        # A face that fills the image exceeds the trained size range, so a padded thumbnail is searched too.
        thumbnail = resize_image(pixels, fit_size((width, height), _THUMBNAIL_LONG_SIDE_PX))
        thumbnail_height, thumbnail_width = thumbnail.shape[:2]
        padded = np.full((thumbnail_height * 3, thumbnail_width * 3, 3), _PADDING_COLOUR, np.uint8)
        padded[:thumbnail_height, :thumbnail_width] = thumbnail
        thumbnail_result = self._inspector.inspect(Frame(padded, source_size_wh=(3 * width, 3 * height)))
        if image_result is None:
            image_result = self._inspector.inspect(Frame(pixels, still=True))
        image_heads, thumbnail_heads = _select_heads(image_result), _select_heads(thumbnail_result)
        heads = Detections.concatenate([image_heads, thumbnail_heads])
        weights = np.concatenate([image_heads.scores, _THUMBNAIL_WEIGHT * thumbnail_heads.scores])
        is_small = boxes.compute_sizes_wh(heads.xyxy).max(axis=1) < _LARGE_HEAD_FRACTION * max(width, height)
        is_candidate = is_small | (heads.scores >= _MIN_LARGE_CANDIDATE_SCORE)
        return heads[is_candidate], weights[is_candidate]

    def _verify_head(self, pixels: Pixels, xyxy: Floats, class_name: str, score: float) -> float:
        """Return the mean of a candidate's `score` and its scores in crops, or 0 if it is not a head."""
        mean_score = float(np.mean([score, *self._score_head_crops(pixels, xyxy)]))
        if mean_score < _MIN_VERIFIED_SCORES[class_name]:
            return 0.0
        if class_name == "no_helmet" or mean_score >= _MIN_CERTAIN_SCORE:
            return mean_score
        grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        greyscale_score = self._score_head_crops(np.asarray(grey, np.uint8), xyxy)[0]
        return mean_score if greyscale_score >= _MIN_GREYSCALE_SCORE else 0.0

    def _score_head_crops(self, pixels: Pixels, xyxy: Floats) -> list[float]:
        """Return the score of the head at `xyxy` in each verification pass, a crop at the optimal scale."""
        scores = []
        centre_x, centre_y = _VERIFICATION_CENTRE_XY
        for head_size_px, is_flipped in _VERIFICATION_PASSES:
            scale = head_size_px / max(float((xyxy[2:] - xyxy[:2]).max()), 1.0)
            x, y = (xyxy[:2] + xyxy[2:]) / 2 * scale
            source = pixels
            if scale < 1:  # warpAffine does not filter when it downscales.
                size_wh = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
                source, scale = resize_image(pixels, size_wh), 1.0
            sign = -1 if is_flipped else 1
            transform = np.array([[sign * scale, 0, centre_x - sign * x], [0, scale, centre_y - y]])
            crop = cv2.warpAffine(
                source, transform, (_VERIFICATION_SIZE_PX,) * 2, borderValue=_PADDING_COLOUR
            )
            frame = Frame(np.asarray(crop, np.uint8))
            heads = _select_heads(self._inspector.detector.detect_frame(frame, _VERIFICATION_SIZE_PX))
            offsets_px = np.abs(boxes.compute_centres(heads.xyxy) - _VERIFICATION_CENTRE_XY).max(axis=1)
            scores.append(float(heads.scores[offsets_px < head_size_px / 3].max(initial=0)))
        return scores


def _select_heads(detections: Detections) -> Detections:
    return detections[np.isin(detections.names, HEAD_CLASSES)]


def _compute_face_mask(head_xyxy: Floats, weights: Floats, size_wh: SizeWH) -> Mask:
    """Return the H x W mask of the pixels whose highest-weighted region is a face, not the top of a head."""
    regions = (
        (_TOP_OF_HEAD, np.where(weights >= _MIN_TOP_WEIGHT, weights, 0), False),
        (_FACE_WITH_MARGIN, _MARGIN_FACTOR * weights, True),
        (_INNER_FACE, _INNER_FACE_FACTOR * weights, True),
    )
    xyxy = np.concatenate([_get_regions(head_xyxy, fractions, size_wh) for fractions, _, _ in regions])
    is_face = np.repeat([is_face for _, _, is_face in regions], len(head_xyxy))
    mask = np.zeros(size_wh[::-1], bool)
    for index in np.concatenate([priorities for _, priorities, _ in regions]).argsort(kind="stable"):
        _fill_boxes(mask, xyxy[[index]], is_face[index])
    return mask


def _get_regions(head_xyxy: Floats, fractions_xyxy: tuple[float, ...], size_wh: SizeWH) -> Floats:
    """Return the region `fractions_xyxy` of each head, in whole pixels inside the image."""
    origins, sizes = np.tile(head_xyxy[:, :2], 2), np.tile(boxes.compute_sizes_wh(head_xyxy), 2)
    return boxes.clip_boxes(origins + sizes * np.array(fractions_xyxy, np.float32), size_wh).round()


def _fill_boxes(mask: Mask, xyxy: Floats, value: bool) -> None:
    for x1, y1, x2, y2 in xyxy.astype(int).tolist():
        mask[y1:y2, x1:x2] = value
