"""The output of `detect`: one JSON record per frame, and optional annotated images."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Iterator

from grid_perception.batch.inspector_pool import FrameResult
from grid_perception.batch.runner import OutputEntry
from grid_perception.core.detections import Detections
from grid_perception.core.drawing import draw_detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_size, unrotate_detections
from grid_perception.sources.photos import encode_jpeg


@dataclass(frozen=True)
class DetectionFormatter:
    """The `ResultFormatter` of `detect`: one entry per frame."""

    # None disables annotated images. The path is part of the repr, so a new directory starts a new run.
    image_directory: Path | None = None

    @property
    def needs_full_resolution(self) -> bool:
        """Whether photos must be decoded at full resolution, which annotated images require."""
        return self.image_directory is not None

    def __call__(self, frame_results: Iterable[FrameResult]) -> Iterator[OutputEntry]:
        for frame, detections in frame_results:
            record = build_detection_record(frame, detections)
            jpeg = encode_annotated_image(frame, detections) if self.image_directory else None
            yield OutputEntry(record, jpeg)


def encode_annotated_image(frame: Frame, detections: Detections) -> bytes:
    """Draw `detections` on a copy of `frame` and return it as JPEG data."""
    return encode_jpeg(draw_detections(frame.pixels, detections))


def build_detection_record(frame: Frame, detections: Detections) -> dict[str, Any]:
    """Return the JSON object that `detect` prints for one frame. A photo's record has no `stamp` key."""
    detections = unrotate_detections(detections, frame.size_wh, frame.rotation_deg)
    items: list[dict[str, Any]] = [
        {"class": name, "score": round(score, 4), "box": [round(value, 1) for value in box]}
        for name, score, box in zip(detections.names, detections.scores.tolist(), detections.xyxy.tolist())
    ]
    if detections.switches is not None:
        for index, item in enumerate(items):
            item["kind"] = str(detections.switches.kinds[index])
            item["plate_angle_deg"] = _round_angle(detections.switches.plate_angles_deg[index])
            item["image_angle_deg"] = _round_angle(detections.switches.image_angles_deg[index])
    record: dict[str, Any] = {"source": frame.source}
    if not frame.is_photo:
        record["stamp"] = frame.stamp_ns / 1e9
    if frame.rotation_deg:
        record["rotation_deg"] = frame.rotation_deg
    width, height = rotate_size(frame.size_wh, frame.rotation_deg)
    record.update(width=width, height=height, detections=items)
    return record


def _round_angle(angle_deg: float) -> float | None:
    return None if math.isnan(angle_deg) else round(float(angle_deg), 1)


class AnnotatedImageWriter:
    """Writes annotated images to a directory. It never overwrites a file, since that may be an input."""

    def __init__(self, output_directory: Path) -> None:
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot create the directory {output_directory}: {error.strerror}") from error
        self._output_directory = output_directory
        self._last_number_by_stem: dict[str, int] = {}

    def write_image(self, source: str, is_photo: bool, jpeg: bytes) -> None:
        """Write `jpeg` to a new file that is named after `source`.

        Args:
            source: The path of the input file.
            is_photo: A photo is named STEM.jpg if that name is free. Other images are STEM-NNNNNN.jpg.
            jpeg: The encoded image.

        Raises:
            UserError: The file cannot be written.
        """
        stem = Path(source).stem
        while True:
            number = self._last_number_by_stem.get(stem, 0) + 1
            self._last_number_by_stem[stem] = number
            file_name = f"{stem}.jpg" if is_photo and number == 1 else f"{stem}-{number:06}.jpg"
            path = self._output_directory / file_name
            if not path.exists():
                break
        try:
            path.write_bytes(jpeg)
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}") from error
