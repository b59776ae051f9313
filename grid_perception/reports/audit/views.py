"""Extracts the distinct objects of a photo or video, each with a JPEG crop."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, fit_size, resize_image
from grid_perception.perception.static_tracker import StaticObjectTracker
from grid_perception.site.camera_fix import CameraFix, compute_camera_fix
from grid_perception.sources.photos import encode_jpeg

# Shorter tracks are mostly false positives.
_MIN_TRACK_DETECTIONS = 3
_MIN_TRACK_DURATION_S = 0.5
_MAX_CAMERA_MOTION_FRACTION = 0.15  # of the frame's long side, between two frames
_FRAGMENT_MIN_IOS = 0.7
_MAX_MISSED_FRAMES = 30
_CAMERA_SAMPLE_PERIOD_FRAMES = 10
_CROP_SIZE_PX = 160
_CROP_JPEG_QUALITY = 75
ImageAnonymizer = Callable[[Pixels], Pixels]


class CountedObject(NamedTuple):
    """One physical object, with the score, source file, crop and camera of its best detection."""

    material: str
    score: float
    source: str
    jpeg: bytes
    camera: CameraFix | None = None


class View(NamedTuple):
    """The distinct objects in one photo, or in one camera's video."""

    source: str
    is_photo: bool
    objects: list[CountedObject]
    cameras: Sequence[CameraFix] = ()  # the photo's, or samples along the video


def extract_views(
    frame_results: Iterable[tuple[Frame, Detections]], anonymize_faces: ImageAnonymizer
) -> Iterator[View]:
    """Yield one view per photo, and then one per video source, in which each track counts once.

    Args:
        frame_results: Frames with their detections. The frames of a video must be in order.
        anonymize_faces: Applied to a whole frame before any crop is taken from it.
    """
    counters_by_source: dict[str, _VideoObjectCounter] = {}
    for frame, detections in frame_results:
        if frame.is_photo:
            cropper = _FrameCropper(frame, detections, anonymize_faces)
            objects = [cropper.crop_object(index) for index in range(len(detections))]
            yield View(frame.source, True, objects, [cropper.camera] if cropper.camera else [])
        else:
            if frame.source not in counters_by_source:
                counters_by_source[frame.source] = _VideoObjectCounter(frame)
            cropper = _FrameCropper(frame, _remove_fragments(detections), anonymize_faces)
            counters_by_source[frame.source].add_frame(cropper)
    for source, counter in counters_by_source.items():
        yield View(source, False, counter.finish_counting(), counter.cameras)


def _remove_fragments(detections: Detections) -> Detections:
    """Drop boxes that mostly overlap a higher-scoring box of their class, and would start extra tracks."""
    is_overlapping = boxes.compute_ios(detections.xyxy, detections.xyxy) >= _FRAGMENT_MIN_IOS
    is_same_class = detections.class_ids[:, None] == detections.class_ids
    has_lower_score = detections.scores[:, None] < detections.scores
    return detections[~np.any(is_overlapping & is_same_class & has_lower_score, axis=1)]


@dataclass
class _FrameCropper:
    frame: Frame
    detections: Detections
    anonymize_faces: ImageAnonymizer
    # Computed lazily: anonymization is slower than detection, and most video frames are never cropped.
    anonymized_pixels: Pixels | None = None

    @cached_property
    def camera(self) -> CameraFix | None:
        """Return the frame's camera, or None if it has no GPS position."""
        return compute_camera_fix(self.frame.capture, self.frame.rotation_deg)

    def crop_object(self, index: int) -> CountedObject:
        """Return the detection at `index` with an anonymized JPEG crop."""
        if self.anonymized_pixels is None:
            self.anonymized_pixels = self.anonymize_faces(self.frame.pixels)
        x1, y1, x2, y2 = self.detections.xyxy[index].astype(int).tolist()
        margin = 4 + max(x2 - x1, y2 - y1) // 10
        crop = self.anonymized_pixels[max(y1 - margin, 0) : y2 + margin, max(x1 - margin, 0) : x2 + margin]
        thumbnail = resize_image(crop, fit_size((crop.shape[1], crop.shape[0]), _CROP_SIZE_PX))
        return CountedObject(
            self.detections.names[index],
            float(self.detections.scores[index]),
            self.frame.source,
            encode_jpeg(thumbnail, _CROP_JPEG_QUALITY),
            self.camera,
        )


@dataclass
class _Track:
    best_frame: _FrameCropper
    best_detection_index: int
    best_score: float = 0.0
    last_frame_number: int = 0
    class_counts: Counter[str] = field(default_factory=Counter)


class _VideoObjectCounter:
    """Tracks the detections of one video, and counts one object per sufficiently long track."""

    def __init__(self, first_frame: Frame) -> None:
        max_camera_motion_px = _MAX_CAMERA_MOTION_FRACTION * max(first_frame.size_wh)
        self._tracker = StaticObjectTracker(_MAX_MISSED_FRAMES, max_camera_motion_px)
        self.cameras: list[CameraFix] = []
        self._tracks: dict[str, _Track] = {}
        self._objects: list[CountedObject] = []
        self._frame_count = 0
        self._recent_stamps_ns = deque([first_frame.stamp_ns], maxlen=_MAX_MISSED_FRAMES)

    def add_frame(self, cropper: _FrameCropper) -> None:
        """Update the tracks with the next frame's detections, and close the expired tracks."""
        if self._frame_count % _CAMERA_SAMPLE_PERIOD_FRAMES == 0 and cropper.camera:
            self.cameras.append(cropper.camera)
        self._frame_count += 1
        self._recent_stamps_ns.append(cropper.frame.stamp_ns)
        detections = self._tracker.update_tracks(cropper.detections)
        assert detections.track_ids is not None
        for index, (track_id, class_name) in enumerate(zip(detections.track_ids.tolist(), detections.names)):
            track = self._tracks.setdefault(track_id, _Track(cropper, index))
            if detections.scores[index] > track.best_score:
                track.best_frame = cropper
                track.best_detection_index = index
                track.best_score = detections.scores[index]
            track.last_frame_number = self._frame_count
            track.class_counts[class_name] += 1
        self._close_tracks(last_seen_before=self._frame_count - _MAX_MISSED_FRAMES)

    def finish_counting(self) -> list[CountedObject]:
        """Close all tracks and return the video's objects."""
        self._close_tracks(last_seen_before=self._frame_count + 1)
        return self._objects

    def _close_tracks(self, last_seen_before: int) -> None:
        expired_ids = [
            track_id for track_id, track in self._tracks.items() if track.last_frame_number < last_seen_before
        ]
        for track_id in expired_ids:
            track = self._tracks.pop(track_id)
            if sum(track.class_counts.values()) >= self._compute_min_detection_count():
                counted = track.best_frame.crop_object(track.best_detection_index)
                majority_class, _ = track.class_counts.most_common(1)[0]
                self._objects.append(counted._replace(material=majority_class))

    def _compute_min_detection_count(self) -> float:
        """Return the number of detections that a track needs, capped at half of the frames so far."""
        frame_period_s = float(np.median(np.diff(self._recent_stamps_ns))) / 1e9
        count_for_duration = 0.0
        if frame_period_s > 0:  # All stamps may be zero.
            count_for_duration = _MIN_TRACK_DURATION_S / max(frame_period_s, 1 / 60)
        return min(max(_MIN_TRACK_DETECTIONS, count_for_duration), (self._frame_count + 1) // 2)
