"""Count missed and false `no_helmet` alarms from pixels, with the shipped model at 1, 2, 5 and 10 Hz.

Run `python -m benchmarks.tracking_alarms LABELS.json`, with a COCO file of `helmet` and `no_helmet` boxes.
The camera pans along a row of its photos, so that each head is in view for 2 s.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Iterable, Sequence

import cv2
import numpy as np

from benchmarks import tables
from benchmarks.tracking_scenes import SIZE_WH
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.records import AlarmEvent
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame, resize_image
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.inspectors import load_inspector
from grid_perception.journal.writer import JournalWriter
from grid_perception.perception.tracker import Tracker

_RATES_HZ = (1, 2, 5, 10)
_PAN_PX_PER_S = 330  # not a multiple of the network's stride at any of the rates
_START_NS = 10**18


def main() -> None:
    """Print the bare heads without an alarm and the false alarms at each frame rate."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--photos", type=int, default=100)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    panorama, bare_xyxy = build_panorama(options.labels, options.photos)
    lefts = range(0, panorama.shape[1] - SIZE_WH[0], _PAN_PX_PER_S // max(_RATES_HZ))
    frames = [Frame(panorama[:, left : left + SIZE_WH[0]]) for left in lefts]
    inspector = load_inspector("safety")
    detections = [inspector.inspect(Frame(frame.pixels.copy())) for frame in frames]
    print(f"{len(frames) / max(_RATES_HZ):.0f} s of video, with {len(bare_xyxy)} bare heads")
    tables.print_header("Hz", "Bare heads without an alarm", "Alarms per alarmed head", "False alarms")
    for rate_hz in _RATES_HZ:
        tracker, step = Tracker(), max(_RATES_HZ) // rate_hz
        tracked = (
            tracker.update_tracks(detections[index], frames[index], index / max(_RATES_HZ))
            for index in range(0, len(frames), step)
        )
        alarms = list_no_helmet_alarms(tracked, rate_hz)
        centres = [(lefts[index * step] + (x1 + x2) / 2, (y1 + y2) / 2) for index, (x1, y1, x2, y2) in alarms]
        xy = np.reshape(centres, (-1, 1, 2))
        is_inside = ((xy >= bare_xyxy[:, :2]) & (xy <= bare_xyxy[:, 2:])).all(axis=2)
        alarmed_count, true_count = is_inside.any(axis=0).sum(), is_inside.any(axis=1).sum()
        ratio = f"{true_count / max(alarmed_count, 1):.2f}"
        tables.print_row(rate_hz, len(bare_xyxy) - alarmed_count, ratio, len(alarms) - true_count)


def build_panorama(label_path: Path, photo_count: int) -> tuple[Pixels, Floats]:
    """Return the first `photo_count` photos side by side between blank frames, and the bare heads' boxes."""
    document = json.loads(label_path.read_bytes())
    class_id = next(category["id"] for category in document["categories"] if category["name"] == "no_helmet")
    blank = np.full((*SIZE_WH[::-1], 3), 114, np.uint8)
    photos, bare_xyxy, left = [], [], SIZE_WH[0]
    for image in document["images"][:photo_count]:
        photo = cv2.imread(str(label_path.parent / image["file_name"]))
        scale = SIZE_WH[1] / photo.shape[0]
        photos.append(resize_image(photo, (round(scale * photo.shape[1]), SIZE_WH[1])))
        for label in document["annotations"]:
            if (label["image_id"], label["category_id"]) == (image["id"], class_id):
                x, y, width, height = scale * np.array(label["bbox"])
                bare_xyxy.append((left + x, y, left + x + width, y + height))
        left += photos[-1].shape[1]
    return np.hstack([blank, *photos, blank]), np.array(bare_xyxy, np.float32).reshape(-1, 4)


def list_no_helmet_alarms(frames: Iterable[Detections], rate_hz: int) -> list[tuple[int, Sequence[float]]]:
    """Return the frame index and box of each `no_helmet` alarm that the tracked detections raise.

    The engine gets no evidence images, so that re-identification cannot repair a broken track.
    """
    events: list[AlarmEvent] = []
    with tempfile.TemporaryDirectory() as directory:
        settings = AlarmSettings(pixelate_faces=False)
        journal = JournalWriter(Path(directory), settings.journal_limit_mb)
        engine = AlarmEngine(journal, None, events.extend, settings)
        for index, tracked in enumerate(frames):
            stamp_ns = _START_NS + index * 10**9 // rate_hz
            engine.advance_time(stamp_ns)
            engine.process_observation(
                Observation("safety", "camera", stamp_ns, "", SIZE_WH, "", False, FrameStatus.CLEAR, tracked)
            )
        engine.close()
    first_events = {event.alarm.id: event for event in reversed(events) if event.alarm.kind == "no_helmet"}
    evidence = [event.alarm.evidence for event in first_events.values()]
    return [(round((item.stamp_ns - _START_NS) * rate_hz / 1e9), item.box) for item in evidence]


if __name__ == "__main__":
    main()
