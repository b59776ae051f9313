"""The batch stage of the material audit: extracts objects from each file and counts them."""

from __future__ import annotations

import base64
import threading
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

import numpy as np

from grid_perception.batch.inspector_pool import FrameResult
from grid_perception.batch.runner import BatchRunner, OutputEntry
from grid_perception.core.arrays import Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.inspectors.base import Inspector
from grid_perception.profiles.model_settings import ModelSettings
from grid_perception.reports.audit.counting import StructureCount, group_structures
from grid_perception.reports.audit.towers import TowerDirectory
from grid_perception.reports.audit.views import CountedObject, View, extract_views
from grid_perception.site.camera_fix import CameraFix

MAX_CROP_COUNT = 20_000  # limits the page size; further objects are counted without a crop
_MAX_QUOTED_ERRORS = 5
_thread_state = threading.local()


class AuditCounts(NamedTuple):
    """The objects that an audit found, grouped by structure."""

    materials: list[str]  # the material classes that the model can detect
    structures: list[StructureCount]
    errors: list[str]  # one message per input that could not be read
    warnings: list[str]


class MaterialInspector:
    """Wraps an inspector, and skips its close-up network on photos, since that detects only defects."""

    def __init__(self, inspector: Inspector) -> None:
        self.materials = [name for name in inspector.class_names if name not in VIOLATION_CLASSES]
        self.model_hash = inspector.model_hash
        self.max_input_side = inspector.max_input_side
        self._inspector = inspector

    def inspect(self, frame: Frame) -> Detections:
        """Return the materials in `frame`."""
        detect_objects = self._inspector.run_main_detector if frame.is_photo else self._inspector.inspect
        detections = detect_objects(frame)
        return detections[np.isin(detections.names, self.materials)]


@dataclass(frozen=True)
class MaterialInspectorLoader:
    """Loads a `MaterialInspector` with a given thread count. Its bundle's path must be absolute, for Ray."""

    settings: ModelSettings

    def __call__(self, threads: int) -> MaterialInspector:
        return MaterialInspector(self.settings.load_inspector("component", threads))


@dataclass(frozen=True)
class MaterialFormatter:
    """The `ResultFormatter` of `audit`: one entry per photo, and one per camera of a recording."""

    needs_full_resolution = True  # for the crops
    record_format: int = 2  # is in the repr, so a checkpoint with other records is not resumed

    def __call__(self, frame_results: Iterable[FrameResult]) -> Iterator[OutputEntry]:
        # A crop of a cross-arm can include the face of a line worker.
        for view in extract_views(frame_results, _pixelate_faces):
            objects = [
                (material, score, source, camera, base64.b64encode(jpeg).decode())
                for material, score, source, jpeg, camera in view.objects
            ]
            yield OutputEntry({**view._asdict(), "objects": objects})


def count_materials(
    runner: BatchRunner[MaterialInspector], grouping: str, max_distance_m: float, towers: TowerDirectory
) -> AuditCounts:
    """Process all inputs of `runner`, and group the detected objects by structure.

    Args:
        runner: A runner whose formatter is a `MaterialFormatter`.
        grouping: One of `reports.audit.counting.GROUPINGS`.
        max_distance_m: The maximum distance between two photos of one structure.
        towers: Identifies the tower of each view.

    Raises:
        UserError: No input could be read, or `grouping` is invalid for the inputs.
    """
    errors: list[UserError] = []
    views = list(_decode_views(runner.generate_entries(errors.append)))
    structures = group_structures(views, grouping, max_distance_m, towers)
    messages = [str(error) for error in errors]
    if not structures:
        summary = "no input could be read, so nothing was counted"
        raise UserError("\n".join([summary, *messages[:_MAX_QUOTED_ERRORS]]))
    materials = runner.inspector.materials
    return AuditCounts(
        materials,
        structures,
        messages,
        towers.list_warnings([each for view in views for each in view.cameras]),
    )


def _pixelate_faces(pixels: Pixels) -> Pixels:
    """Apply the calling thread's own anonymizer, since one is not thread-safe."""
    if not hasattr(_thread_state, "anonymizer"):
        _thread_state.anonymizer = FaceAnonymizer()
    return _thread_state.anonymizer.pixelate_faces(pixels)


def _decode_views(entries: Iterable[OutputEntry]) -> Iterator[View]:
    object_count = 0
    for record, _ in entries:
        objects = []
        for material, score, source, camera, jpeg_base64 in record["objects"]:
            jpeg = base64.b64decode(jpeg_base64) if object_count < MAX_CROP_COUNT else b""
            objects.append(CountedObject(material, score, source, jpeg, camera and CameraFix(*camera)))
            object_count += 1
        yield View(
            record["source"],
            record["is_photo"],
            objects,
            [CameraFix(*camera) for camera in record["cameras"]],
        )
