"""Locates the objects of earlier alarms in a new frame, by registration with their evidence images."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import cv2
import numpy as np

from grid_perception.alarms.records import Alarm
from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Mask
from grid_perception.core.observation import Observation
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.site.defect_registration import register_defect
from grid_perception.site.registration import extract_features, register_image

_MIN_OVERLAP_IOS = 0.6
_MAX_AREA_RATIO = 4.0
_MIN_DEFECT_CORRELATION = 0.7  # below this, an aligned structure may be an identical one with another defect
_MAX_ALIGNMENT_COUNT = 4  # for one request

_extract_cached_features = functools.lru_cache(maxsize=16)(extract_features)


class VerificationRequest(NamedTuple):
    """An earlier alarm, its evidence image, and the detections that may be its object."""

    alarm: Alarm
    jpeg: bytes
    detection_indices: list[int]
    colocated_indices: list[int]  # those among them whose location precisely agrees with the alarm's


class VerificationResult(NamedTuple):
    """The outcome of one request. A detection in neither list is undecided."""

    alarm: Alarm
    same_indices: list[int]  # the detections that are the alarm's object
    different_indices: list[int]  # the detections that are another object


class VerificationJob:
    """The registrations of one frame. It shares no state with the engine, so any thread may call it."""

    def __init__(self, observation: Observation, requests: list[VerificationRequest]) -> None:
        self._observation = observation
        self._requests = requests
        self._results: list[VerificationResult] | None = None

    def __call__(self) -> None:
        """Compute the results."""
        self.get_results()

    def get_results(self) -> list[VerificationResult]:
        """Return a result for each request, computing them on the first call."""
        if self._results is None:
            self._results = [self._verify_request(request) for request in self._requests]
        return self._results

    def _verify_request(self, request: VerificationRequest) -> VerificationResult:
        observation, alarm = self._observation, request.alarm
        reference = _extract_cached_features(request.jpeg, alarm.evidence.size_wh)
        frame = _extract_cached_features(observation.jpeg or b"", observation.size_wh)
        reference_xyxy = np.array([alarm.evidence.box], np.float32)
        indices = np.array(request.detection_indices)
        detected_xyxy = observation.detections.xyxy[indices]
        if alarm.kind in LINE_DEFECT_KINDS:
            registration = register_image(reference, reference_xyxy, frame, detected_xyxy)
            located_xyxy = registration.xyxy if registration else self._locate_defect(request)
            if located_xyxy is None:
                return VerificationResult(alarm, [], [])
            is_same = compute_coincidence(located_xyxy, detected_xyxy)[0]
        else:
            # The other detections resolve the ambiguity of a row of identical switches or fuses.
            registration = register_image(reference, reference_xyxy, frame, observation.detections.xyxy)
            if registration is None:
                return VerificationResult(alarm, [], [])
            located_xyxy, is_same = registration.xyxy, indices == registration.assignments.get(0, -1)
        is_different = boxes.compute_intersection_areas(located_xyxy, detected_xyxy)[0] == 0
        return VerificationResult(alarm, indices[is_same].tolist(), indices[is_different].tolist())

    def _locate_defect(self, request: VerificationRequest) -> Floats | None:
        """Return the 1 x 4 box of the alarm's defect in the frame, despite parallax, or None."""
        observation, evidence = self._observation, request.alarm.evidence
        frame, reference = _decode_cached_image(observation.jpeg or b""), _decode_cached_image(request.jpeg)
        if frame is None or reference is None:
            return None
        # Either image may be smaller than the one that its boxes refer to.
        frame_scale = frame.shape[1] / observation.size_wh[0]
        reference_box = np.array(evidence.box, np.float32) * reference.shape[1] / evidence.size_wh[0]
        for index in request.detection_indices[:_MAX_ALIGNMENT_COUNT]:
            detected_xyxy = observation.detections.xyxy[[index]]
            registration = register_defect(reference, reference_box, frame, detected_xyxy[0] * frame_scale)
            if registration is None:
                continue
            located_xyxy: Floats = registration.xyxy / np.float32(frame_scale)
            # The bearings identify the string and the alignment the disc, however faint its mark is.
            is_same_disc = (
                request.alarm.kind == "insulator_defect"
                and index in request.colocated_indices
                and compute_coincidence(located_xyxy, detected_xyxy).item()
            )
            if is_same_disc or registration.correlation >= _MIN_DEFECT_CORRELATION:
                return located_xyxy
        return None


@functools.lru_cache(maxsize=2)
def _decode_cached_image(jpeg: bytes) -> Any:
    """Return the BGR pixels of `jpeg`, or None if it is damaged."""
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def compute_coincidence(first_xyxy: Floats, second_xyxy: Floats) -> Mask:
    """Return whether each pair of boxes covers the same object: mostly overlapping, and of similar area."""
    first_areas, second_areas = boxes.compute_areas(first_xyxy)[:, None], boxes.compute_areas(second_xyxy)
    is_similar = (first_areas <= _MAX_AREA_RATIO * second_areas) & (
        second_areas <= _MAX_AREA_RATIO * first_areas
    )
    is_coincident: Mask = is_similar & (boxes.compute_ios(first_xyxy, second_xyxy) > _MIN_OVERLAP_IOS)
    return is_coincident
