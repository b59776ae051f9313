"""Turns the JSON lines of `detect` into samples whose labels are pre-labels."""

import io
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

from PIL import ExifTags, Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from grid_perception.core.arrays import SizeWH
from grid_perception.core.errors import UserError
from grid_perception.core.taxonomy import get_detector_class
from grid_perception.datasets.samples import Annotation, Sample
from grid_perception.site.model import Box
from grid_perception.sources import read_frames
from grid_perception.sources.photos import EncodedPhoto, encode_jpeg

_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")  # which labelling tools read
_JPEG_QUALITY = 95


class _Detection(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    class_name: str = Field(alias="class", pattern=r"^\P{Cc}+$")
    score: float
    box: Box


class _FrameRecord(BaseModel):
    source: str
    stamp: Optional[float] = None  # None for a photo
    width: int
    height: int
    detections: List[_Detection]


def generate_detection_samples(paths: Sequence[Path]) -> Iterator[Sample]:
    """Yield a sample for each photo and video frame in the `detect` outputs at `paths`.

    The detections that several files have for one image are merged. A photo keeps its path below the
    directory that contains all the sources, so that CVAT matches it to the same photo in a task.

    Raises:
        UserError: If a file is not an output of `detect`, or a source is missing or has changed.
    """
    records: Dict[Tuple[Path, str], Dict[Optional[float], List[_FrameRecord]]] = defaultdict(dict)
    for path in paths:
        for record in _read_records(path):
            records[_locate_source(record, path)].setdefault(record.stamp, []).append(record)
    if not records:
        return
    root_directory = os.path.commonpath([source.parent for source, _ in records])
    name_counts: Counter = Counter()
    for (source, topic), records_by_stamp in records.items():
        name = source.relative_to(root_directory).with_suffix("").as_posix()
        name_counts[name] += 1
        if name_counts[name] > 1:  # A label file is named after the stem, which a.jpg and a.png share.
            name = f"{name}~{name_counts[name]}"
        if None in records_by_stamp:
            yield _create_photo_sample(name, source, records_by_stamp[None])
        else:
            yield from _generate_frame_samples(name, source, topic, records_by_stamp)


def _read_records(path: Path) -> Iterator[_FrameRecord]:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, start=1):
                if not line.strip():
                    continue
                try:
                    yield _FrameRecord.model_validate_json(line)
                except ValidationError as error:
                    details = error.errors()[0]
                    cause = ": ".join([*map(str, details["loc"]), details["msg"]])
                    raise UserError(f"{path}:{line_number} is not a line of `detect`: {cause}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is neither a journal nor the output of `detect` in UTF-8") from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def _locate_source(record: _FrameRecord, records_path: Path) -> Tuple[Path, str]:
    """Return the absolute path of the record's source, and ":TOPIC" if it is one of a bag's cameras."""
    bag_name, separator, topic = record.source.rpartition(":")
    candidates = [(record.source, "")]
    if bag_name and record.stamp is not None:
        candidates.append((bag_name, separator + topic))
    for name, topic_suffix in candidates:
        for directory in (Path.cwd(), records_path.parent):
            if (directory / name).exists():
                return Path(os.path.normpath((directory / name).absolute())), topic_suffix
    raise UserError(f"{records_path}: {record.source} does not exist; export from where `detect` was run")


def _create_photo_sample(name: str, path: Path, records: List[_FrameRecord]) -> Sample:
    photo = EncodedPhoto.from_file(path)
    frame = photo.decode_frame()
    suffix, content = path.suffix, photo.content
    # Tools disagree on whether boxes refer to the photo before or after its EXIF orientation.
    is_upright = Image.open(io.BytesIO(content)).getexif().get(ExifTags.Base.Orientation, 1) == 1
    if not (is_upright and suffix.lower() in _COPIED_SUFFIXES):
        suffix, content = ".jpg", encode_jpeg(frame.pixels, _JPEG_QUALITY)
    return Sample(name, suffix.lower(), content, frame.size_wh, _collect_labels(records, frame.size_wh))


def _generate_frame_samples(
    name: str, path: Path, topic_suffix: str, records_by_stamp: Dict[Optional[float], List[_FrameRecord]]
) -> Iterator[Sample]:
    frames = (frame for frame in read_frames(path, rotation_deg=0) if frame.source.endswith(topic_suffix))
    remaining = dict(records_by_stamp)
    for index, frame in enumerate(frames):
        records = remaining.pop(frame.stamp_ns / 1e9, None)
        if records:
            jpeg, labels = encode_jpeg(frame.pixels, _JPEG_QUALITY), _collect_labels(records, frame.size_wh)
            yield Sample(f"{name}/frame_{index:06}", ".jpg", jpeg, frame.size_wh, labels)
        if not remaining:
            return
    raise UserError(f"{path} has no frame with the stamp {next(iter(remaining))}; run `detect` again")


def _collect_labels(records: List[_FrameRecord], size_wh: SizeWH) -> Tuple[Annotation, ...]:
    for record in records:
        if (record.width, record.height) != size_wh:
            raise UserError(
                f"{record.source} is {size_wh[0]}x{size_wh[1]} pixels, but `detect` saw "
                f"{record.width}x{record.height}; run it again"
            )
    detections = (detection for record in records for detection in record.detections)
    labels = (Annotation(get_detector_class(each.class_name), each.box, each.score) for each in detections)
    return tuple(dict.fromkeys(labels))
