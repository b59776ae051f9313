"""Converts inspected frames to observations with anonymised evidence, and stores them as JSON records."""

from __future__ import annotations

import base64
import functools
import threading
from dataclasses import dataclass, fields, replace
from typing import Any, Iterable, Iterator

import numpy as np
from pydantic import TypeAdapter

from grid_perception.batch.inspector_pool import Job
from grid_perception.batch.runner import OutputEntry
from grid_perception.batch.survey.inspector import SurveyResult
from grid_perception.core.capture import Capture
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections, label_boxes
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.perception.frame_processor import FrameProcessor

# At a longer frame interval, a drone may see a defect once only, which would not raise an alarm in video.
_MAX_VIDEO_INTERVAL_NS = 0.6 * SECOND_NS
_CAPTURE_ADAPTER = TypeAdapter(Capture)
_ARRAY_TYPES = {"xyxy": np.float32, "scores": np.float32, "class_ids": np.intp, "track_ids": np.str_}


def mark_photo_streams(jobs: Iterator[Job]) -> Iterator[Job]:
    """Yield `jobs`, with the frames of each camera marked as photos if its first two are far apart."""
    first_frames: dict[str, Frame] = {}  # by source, until the second frame
    is_photo_by_source: dict[str, bool] = {}
    for job in jobs:
        if not isinstance(job, Frame):
            yield job
        elif job.source in is_photo_by_source:
            yield replace(job, still=is_photo_by_source[job.source])
        elif job.source in first_frames:
            first_frame = first_frames.pop(job.source)
            is_photo = job.is_photo or job.stamp_ns - first_frame.stamp_ns > _MAX_VIDEO_INTERVAL_NS
            is_photo_by_source[job.source] = is_photo
            yield from (replace(frame, still=is_photo) for frame in (first_frame, job))
        else:
            first_frames[job.source] = job
    yield from (replace(frame, still=True) for frame in first_frames.values())


@dataclass(frozen=True)
class ObservationFormatter:
    """The `ResultFormatter` of `survey`: one entry per frame, which `decode_observations` reads.

    Only an observation with a violation has an evidence image.
    """

    pixelate_faces: bool
    safety_model: str  # as `FaceAnonymizer` takes it
    needs_full_resolution = True

    def __call__(self, frame_results: Iterable[tuple[Frame, SurveyResult]]) -> Iterator[OutputEntry]:
        processors: dict[tuple[str, str], FrameProcessor] = {}  # by source and task
        for frame, result in frame_results:
            observations = []
            photo_jpeg = None  # shared by all tasks
            for inspector, detections in result.detections_by_inspector.items():
                key = frame.source, inspector.task
                if key not in processors:
                    processors[key] = FrameProcessor(inspector, frame.source)
                observation = processors[key].analyze_frame(frame, frame.stamp_ns, detections)
                if observation is None:
                    continue
                if not VIOLATION_CLASSES.isdisjoint(observation.detections.names):
                    jpeg = photo_jpeg or self._encode_evidence(processors[key], frame, observation, result)
                    photo_jpeg = jpeg if frame.is_photo else None
                    observation = replace(observation, jpeg=jpeg)
                observations.append(_encode_observation(observation))
            if observations:
                yield OutputEntry({"observations": observations})

    def _encode_evidence(
        self, processor: FrameProcessor, frame: Frame, observation: Observation, result: SurveyResult
    ) -> bytes | None:
        """Return the anonymised evidence image, or None if the rate limit of video denies one."""
        if not self.pixelate_faces:
            return processor.encode_evidence(frame, observation.detections)
        anonymizer = _get_anonymizer(self.safety_model, threading.get_ident())
        all_detections = label_boxes(
            [
                labelled_box
                for detections in result.detections_by_inspector.values()
                for labelled_box in zip(detections.names, detections.xyxy.tolist())
            ]
        )
        if frame.is_photo:
            pixels = anonymizer.pixelate_faces(
                frame.pixels, all_detections, candidates=result.head_candidates
            )
            return processor.encode_evidence(replace(frame, pixels=pixels), observation.detections)
        jpeg = processor.encode_evidence(frame, observation.detections)
        return jpeg and anonymizer(jpeg, all_detections, frame.size_wh)


def decode_observations(entry: OutputEntry) -> list[Observation]:
    """Return the observations of one frame, one for each task. Their `camera` is the frame's source."""
    return [_decode_observation(record) for record in entry.record["observations"]]


@functools.lru_cache(maxsize=None)
def _get_anonymizer(model: str, thread_id: int) -> FaceAnonymizer:
    """Return the anonymizer of the thread `thread_id`, since it is not thread-safe."""
    return FaceAnonymizer(model)


def _encode_observation(observation: Observation) -> dict[str, Any]:
    detections = observation.detections
    return {
        **{field.name: getattr(observation, field.name) for field in fields(observation)},
        "capture": _CAPTURE_ADAPTER.dump_python(observation.capture),
        "detections": {
            "class_names": detections.class_names,
            **{name: getattr(detections, name).tolist() for name in _ARRAY_TYPES},
        },
        "jpeg": observation.jpeg and base64.b64encode(observation.jpeg).decode(),
    }


def _decode_observation(record: dict[str, Any]) -> Observation:
    arrays: dict[str, Any] = {
        name: np.array(record["detections"][name], dtype) for name, dtype in _ARRAY_TYPES.items()
    }
    arrays["xyxy"] = arrays["xyxy"].reshape(-1, 4)
    decoded_fields = {
        "size_wh": tuple(record["size_wh"]),
        "frame_status": FrameStatus(record["frame_status"]),
        "capture": _CAPTURE_ADAPTER.validate_python(record["capture"]),
        "detections": Detections(tuple(record["detections"]["class_names"]), **arrays),
        "jpeg": record["jpeg"] and base64.b64decode(record["jpeg"]),
    }
    return Observation(**{**record, **decoded_fields})
