"""Compare the tracker with supervision's ByteTrack, on the same detections at 1, 5, 10 and 30 Hz.

Run `python -m benchmarks.tracking LABELS.json`, with a COCO file of `helmet` and `no_helmet` boxes. It needs
supervision 0.30, the last release with ByteTrack: see docs/tracking.md. Alarms come from the alarm engine
without evidence images, so that re-identification cannot repair a broken track.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Callable

import cv2
import numpy as np
import supervision

from benchmarks import tables
from benchmarks.tracking_alarms import list_no_helmet_alarms
from benchmarks.tracking_scenes import FRAME_RATE_HZ, SceneFrame, load_photos, render_scene
from grid_perception.core.frame import Frame
from grid_perception.perception.assignment import solve_assignment
from grid_perception.perception.tracker import Tracker

_RATES_HZ = (1, 5, 10, 30)


def main() -> None:
    """Print identity and alarm metrics for each frame rate and tracker."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--scenes", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore", FutureWarning)  # ByteTrack is deprecated.
    rng = np.random.default_rng(options.seed)
    sprites, photos = load_photos(options.labels, rng)
    trackers: dict[str, Callable[[list[SceneFrame], int], list[list[str]]]] = {
        "ours": _run_tracker,
        "ByteTrack": _run_bytetrack,
    }
    totals: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for index in range(options.scenes):
        photo = photos[rng.integers(len(photos))]
        video = list(render_scene(sprites, photo, index % 2 == 1, index % 4 >= 2, rng))
        for rate_hz in _RATES_HZ:
            frames = video[:: FRAME_RATE_HZ // rate_hz]
            for name, run_tracker in trackers.items():
                start_ns = time.process_time_ns()
                track_ids = run_tracker(frames, rate_hz)
                totals[rate_hz, name].update(cpu_ns=time.process_time_ns() - start_ns, frames=len(frames))
                totals[rate_hz, name].update(_count_identity_errors(frames, track_ids))
                totals[rate_hz, name].update(_count_alarms(frames, track_ids, rate_hz))

    identity_titles = ("Detections tracked", "Identity switches", "Breaks", "Inherited tracks", "IDF1")
    alarm_titles = ("Alarms per bare head", "Bare heads without an alarm")
    tables.print_header("Hz", "Tracker", *identity_titles, *alarm_titles, "CPU ms per frame")
    for (rate_hz, name), counts in totals.items():
        tables.print_row(
            rate_hz,
            name,
            f"{counts['tracked'] / counts['detections']:.0%}",
            counts["switches"],
            counts["breaks"],
            counts["inherited"],
            f"{2 * counts['identity_matches'] / (counts['detections'] + counts['tracked']):.2f}",
            f"{counts['alarms'] / counts['bare_heads']:.2f}",
            f"{counts['missed_heads']} of {counts['bare_heads']}",
            f"{counts['cpu_ns'] / counts['frames'] / 1e6:.2f}",
        )


def _run_tracker(frames: list[SceneFrame], rate_hz: int) -> list[list[str]]:
    tracker = Tracker()
    return [
        tracker.update_tracks(frame.detections, Frame(frame.pixels), index / rate_hz).track_ids.tolist()
        for index, frame in enumerate(frames)
    ]


def _run_bytetrack(frames: list[SceneFrame], rate_hz: int) -> list[list[str]]:
    """Return the track id of each detection, or "" where ByteTrack withholds the detection."""
    tracker = supervision.ByteTrack(frame_rate=rate_hz)
    track_ids = []
    for _, detections, _ in frames:
        indices = np.arange(len(detections))  # carried through the tracker as class ids, which it ignores
        tracked = tracker.update_with_detections(
            supervision.Detections(detections.xyxy, confidence=detections.scores, class_id=indices)
        )
        ids_by_index = dict(zip(tracked.class_id.tolist(), map(str, tracked.tracker_id)))
        track_ids.append([ids_by_index.get(index, "") for index in range(len(detections))])
    return track_ids


def _count_identity_errors(frames: list[SceneFrame], track_ids: list[list[str]]) -> Counter[str]:
    """Count the changes of a person's track (switches) and of a track's person (inherited tracks).

    A tracker that withholds detections has few switches, so this also counts breaks: consecutive
    detections of a person that do not share a track.
    """
    counts: Counter[str] = Counter()
    track_by_person: dict[int, str] = {}
    previous_ids: dict[int, str] = {}  # by person, including ""
    person_by_track: dict[str, int] = {}
    overlaps: Counter[tuple[int, str]] = Counter()
    for frame, frame_ids in zip(frames, track_ids):
        counts["detections"] += len(frame_ids)
        for person, track_id in zip(frame.person_indices, frame_ids):
            counts["breaks"] += person in previous_ids and (not track_id or previous_ids[person] != track_id)
            previous_ids[person] = track_id
            if track_id:
                counts["tracked"] += 1
                counts["switches"] += track_by_person.get(person, track_id) != track_id
                counts["inherited"] += person_by_track.get(track_id, person) != person
                track_by_person[person], person_by_track[track_id] = track_id, person
                overlaps[person, track_id] += 1
    unique_ids = list(person_by_track)
    matches = solve_assignment(
        (person, unique_ids.index(track_id), -count) for (person, track_id), count in overlaps.items()
    )
    counts["identity_matches"] = sum(overlaps[person, unique_ids[index]] for person, index in matches.items())
    return counts


def _count_alarms(frames: list[SceneFrame], track_ids: list[list[str]], rate_hz: int) -> Counter[str]:
    """Count the bare heads, the alarms that the engine opens, and the bare heads that get none."""
    person_by_box: dict[tuple[int, int], int] = {}  # by frame index and rounded left edge
    no_helmet_margins: Counter[int] = Counter()
    tracked_frames = []
    for index, ((_, detections, people), frame_ids) in enumerate(zip(frames, track_ids)):
        for person, box, class_name in zip(people, detections.xyxy.tolist(), detections.names):
            person_by_box[index, round(box[0])] = person
            no_helmet_margins[person] += 1 if class_name == "no_helmet" else -1
        ids = np.array(frame_ids, np.str_)
        tracked_frames.append(replace(detections, track_ids=ids)[ids != ""])
    alarms = list_no_helmet_alarms(tracked_frames, rate_hz)
    alarmed_people = {person_by_box[index, round(box[0])] for index, box in alarms}
    bare_heads = set(+no_helmet_margins)
    return Counter(
        bare_heads=len(bare_heads), alarms=len(alarms), missed_heads=len(bare_heads - alarmed_people)
    )


if __name__ == "__main__":
    main()
