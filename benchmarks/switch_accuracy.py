"""Measure the switch inspector's accuracy, roll invariance, alarm rates and latency.

    python benchmarks/switch_accuracy.py DATA [--row ROW]... [--model BUNDLE]

DATA contains the datasets `switches`, `helmets` and `poles`. The last two provide held-out backgrounds.
"""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
import typer

from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.records import AlarmEvent
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.heap import configure_heap_retention
from grid_perception.core.taxonomy import SWITCH_STATE_CLASSES
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.inspectors.base import Inspector
from grid_perception.inspectors.switch.inspector import classify_angles
from grid_perception.journal.writer import JournalWriter
from grid_perception.perception.frame_processor import FrameProcessor
from grid_perception.sources.photos import read_photo
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.view import View, sample_view
from grid_perception.synthetic.switch import build_control_panel, generate_labelled_images
from grid_perception.synthetic.switch.layouts import PanelBuilder
from grid_perception.synthetic.switch.lookalikes import sample_lookalike
from grid_perception.training.data.dataset import Label, LabelledPhoto
from grid_perception.training.evaluation.metrics import MIN_EVALUATION_SCORE, evaluate_detections

SEED = 2024
ROLL_DEG = 12
MAX_OFF_AXIS_DEG = 35
FRAMES_PER_SEQUENCE = 8
FRAME_PERIOD_NS = 400_000_000


class Row(str, Enum):
    """The measurements that `--row` selects."""

    REAL = "real"
    ROLL = "roll"
    RENDERED = "rendered"
    LOOKALIKES = "lookalikes"
    SEQUENCES = "sequences"
    TIMING = "timing"


@dataclass(frozen=True)
class RealPhoto:
    """A photo with its ground truth switch boxes, image-space handle angles and ignore regions."""

    pixels: np.ndarray
    xyxy: np.ndarray
    angles_deg: np.ndarray
    ignored_xyxy: np.ndarray


def read_real_photos(coco_file: Path) -> Iterator[RealPhoto]:
    """Yield the photos of `coco_file`, whose annotations have an `angle_deg` key."""
    coco = json.loads(coco_file.read_bytes())
    for image in coco["images"]:
        annotations = [
            annotation for annotation in coco["annotations"] if annotation["image_id"] == image["id"]
        ]
        switches = [annotation for annotation in annotations if not annotation["iscrowd"]]
        ignore_regions = [annotation for annotation in annotations if annotation["iscrowd"]]
        yield RealPhoto(
            read_photo(coco_file.parent / image["file_name"]).pixels,
            _to_xyxy(switches),
            np.array([switch["angle_deg"] for switch in switches]),
            _to_xyxy(ignore_regions),
        )


def _to_xyxy(annotations: list[dict[str, Any]]) -> np.ndarray:
    xywh = np.array([annotation["bbox"] for annotation in annotations], np.float32).reshape(-1, 4)
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def match_detections(true_xyxy: np.ndarray, detections: Detections) -> np.ndarray:
    """Return the index of the best detection for each true box, or -1 if none has an IoU of at least 0.5."""
    ious = np.c_[boxes.compute_iou(true_xyxy, detections.xyxy), np.full(len(true_xyxy), 0.5)]
    indices = ious.argmax(axis=1)
    return np.where(indices < len(detections), indices, -1)


def get_matched_angles_deg(true_xyxy: np.ndarray, detections: Detections) -> np.ndarray:
    """Return the `(2, N)` image and plate angles detected for each true box, NaN if missed or unreadable."""
    assert detections.switches is not None
    angles_deg = np.array([detections.switches.image_angles_deg, detections.switches.plate_angles_deg])
    # The index -1 of a missed box selects the appended NaN column.
    return np.c_[angles_deg, [np.nan, np.nan]][:, match_detections(true_xyxy, detections)]


def compute_axis_errors_deg(first_deg: np.ndarray, second_deg: np.ndarray) -> np.ndarray:
    """Return the absolute differences between undirected angles, in [0, 90]."""
    return np.asarray(np.abs((first_deg - second_deg + 90) % 180 - 90))


def collect_alarm_boxes(
    inspector: Inspector, images: Iterable[np.ndarray], settings: AlarmSettings
) -> np.ndarray:
    """Run `images` through the alarm engine as a video, and return the `switch_not_thrown` boxes."""
    events: list[AlarmEvent] = []
    processor = FrameProcessor(inspector, "camera")
    with tempfile.TemporaryDirectory() as data_directory:
        journal = JournalWriter(data_directory, settings.journal_limit_mb)
        engine = AlarmEngine(journal, FaceAnonymizer(), events.extend, settings)
        for frame_number, pixels in enumerate(images, 1):
            stamp_ns = frame_number * FRAME_PERIOD_NS
            engine.advance_time(stamp_ns)
            observation = processor.process_frame(Frame(pixels, stamp_ns), stamp_ns)
            assert observation is not None
            engine.process_observation(observation)
        engine.close()
    boxes_by_alarm_id = {
        event.alarm.id: event.alarm.evidence.box
        for event in events
        if event.alarm.kind == "switch_not_thrown"
    }
    return np.array(list(boxes_by_alarm_id.values()), np.float32).reshape(-1, 4)


def measure_real_photos(inspector: Inspector, photos: list[RealPhoto]) -> None:
    """Print the recall, false positives, alarms and angle error on real photos."""
    rng = np.random.default_rng(SEED)
    # Simulates a stationary robot, whose frames differ only by sensor noise.
    effects = CameraEffects(illumination_sigma=0, blur_px=0.1)
    errors_deg = []
    detected_count = false_positive_count = alarm_count = 0
    for photo in photos:
        detections = inspector.inspect(Frame(photo.pixels))
        indices = match_detections(photo.xyxy, detections)
        detected_count += (indices >= 0).sum()
        image_angles_deg = get_matched_angles_deg(photo.xyxy, detections)[0]
        errors_deg += compute_axis_errors_deg(image_angles_deg, photo.angles_deg).tolist()
        unmatched_xyxy = np.delete(detections.xyxy, indices[indices >= 0], axis=0)
        ignored_overlaps = boxes.compute_ios(unmatched_xyxy, photo.ignored_xyxy).max(axis=1, initial=0)
        false_positive_count += (ignored_overlaps < 0.5).sum()
        images = (effects.apply_to_image(photo.pixels, rng) for _ in range(FRAMES_PER_SEQUENCE))
        alarm_count += len(collect_alarm_boxes(inspector, images, AlarmSettings()))
    measured_count = np.isfinite(errors_deg).sum()
    print(
        f"real: {measured_count} of {len(errors_deg)} detected with an angle "
        f"({measured_count / len(errors_deg):.1%}; {detected_count} detected), "
        f"{false_positive_count} false positives, {alarm_count} alarms, "
        f"mean image angle error {np.nanmean(errors_deg):.2f}°"
    )


def measure_roll_invariance(inspector: Inspector, photos: list[RealPhoto]) -> None:
    """Print how much the plate angles change when the photos are rotated by ±`ROLL_DEG`."""
    changes_deg = []
    for photo in photos:
        if len(photo.xyxy) == 0:
            continue
        reference_deg = get_matched_angles_deg(photo.xyxy, inspector.inspect(Frame(photo.pixels)))[1]
        for roll_deg in (-ROLL_DEG, ROLL_DEG):
            pixels, xyxy = rotate_photo(photo, roll_deg)
            rotated_deg = get_matched_angles_deg(xyxy, inspector.inspect(Frame(pixels)))[1]
            changes_deg += compute_axis_errors_deg(rotated_deg, reference_deg)[
                np.isfinite(reference_deg)
            ].tolist()
    measured_deg = np.array(changes_deg)[np.isfinite(changes_deg)]
    print(
        f"roll: {len(measured_deg)} of {len(changes_deg)} measured again; the plate angle changes by "
        f"{measured_deg.mean():.2f}° on average, {measured_deg.max():.1f}° at most, "
        f"and within 3° for {(measured_deg <= 3).mean():.1%}"
    )


def rotate_photo(photo: RealPhoto, roll_deg: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the photo rotated on an enlarged black canvas, and its boxes after the rotation."""
    size_wh = np.array(photo.pixels.shape[1::-1])
    matrix = cv2.getRotationMatrix2D((size_wh / 2).tolist(), roll_deg, 1)
    canvas_size_wh = np.abs(matrix[:, :2]) @ size_wh
    matrix[:, 2] = matrix[:, 2] + (canvas_size_wh - size_wh) / 2
    centres = boxes.compute_centres(photo.xyxy) @ matrix[:, :2].T + matrix[:, 2]
    half_sizes = boxes.compute_sizes_wh(photo.xyxy) @ np.abs(matrix[:, :2]).T / 2
    pixels = cv2.warpAffine(photo.pixels, matrix, canvas_size_wh.astype(int).tolist())
    return pixels, np.c_[centres - half_sizes, centres + half_sizes]


def measure_rendered_panels(inspector: Inspector, backgrounds: BackgroundSampler, image_count: int) -> None:
    """Print the AP50 and angle errors on held-out rendered panels.

    `inspector` must keep low-scoring detections, for the AP50. Angle errors are computed only for fully
    visible switches, from detections that reach the bundle's threshold.
    """
    switch_photos, state_photos, state_detections, errors_deg = [], [], [], []
    for pixels, labels in generate_labelled_images(SEED, image_count, backgrounds, held_out=True):
        detections = inspector.inspect(Frame(pixels))
        state_detections.append(detections)
        plate_angles_deg = [
            np.nan if label.attributes["hidden"] else label.attributes["plate_angle_deg"] for label in labels
        ]
        state_ids = classify_angles(np.array(plate_angles_deg))
        switch_labels = tuple(Label("switch", tuple(label.xyxy), label.ignore) for label in labels)  # type: ignore[arg-type]
        state_labels = [
            replace(label, name=SWITCH_STATE_CLASSES[state_id])
            for label, state_id in zip(switch_labels, state_ids)
            if not label.ignore
        ]
        state_labels += [
            replace(label, name=name)
            for label in switch_labels
            if label.ignore
            for name in SWITCH_STATE_CLASSES
        ]
        switch_photos.append(LabelledPhoto(Path(), (1920, 1080), switch_labels))
        state_photos.append(LabelledPhoto(Path(), (1920, 1080), tuple(state_labels)))

        confident = detections[detections.scores >= inspector.bundle.manifest.thresholds["switch"]]
        for label in labels:
            if label.attributes["share_in_frame"] == 1 and not label.attributes["hidden"]:
                predicted_deg = get_matched_angles_deg(np.array([label.xyxy]), confident)[:, 0]
                expected_deg = np.array([label.attributes["angle_deg"], label.attributes["plate_angle_deg"]])
                errors_deg.append(compute_axis_errors_deg(predicted_deg, expected_deg))
    switch_detections = [
        Detections(("switch",), detections.xyxy, detections.scores, np.zeros_like(detections.class_ids))
        for detections in state_detections
    ]
    switch_result = evaluate_detections(switch_photos, switch_detections, ["switch"])["switch"]
    state_results = evaluate_detections(state_photos, state_detections, SWITCH_STATE_CLASSES)
    state_ap50s = {name: round(result.ap50, 3) for name, result in state_results.items()}
    image_error_deg, plate_error_deg = np.nanmean(errors_deg, axis=0)
    print(
        f"rendered: AP50 {switch_result.ap50:.3f} on {switch_result.instance_count} switches; "
        f"by state {state_ap50s}; "
        f"{np.isfinite(errors_deg).mean():.1%} of {len(errors_deg)} fully visible ones measured, "
        f"mean error {image_error_deg:.2f}° in the image and {plate_error_deg:.2f}° on the plate"
    )


def measure_alarm_rates(inspector: Inspector, backgrounds: BackgroundSampler, sequence_count: int) -> None:
    """Print the alarm rates of seated and half-thrown switches in rendered sequences.

    Half of the switches are within 2° of a position. The others are 15° to 45° from the nearest one.
    """
    settings = AlarmSettings(unlisted_positions_deg=[0, 90])
    outcomes = []
    for sequence_index in range(sequence_count):
        rng = np.random.default_rng([SEED, sequence_index])
        view = sample_view(rng, (1920, 1080), np.exp(rng.uniform(0, 1)), MAX_OFF_AXIS_DEG)
        builder = PanelBuilder(rng, view, held_out=True)
        for _ in range(12):
            builder.add_switch()
            builder.add_fitting()
        panel = builder.panel
        seated_mask = rng.random(len(panel.switches)) < 0.5
        for index, is_seated in enumerate(seated_mask):
            offset_deg = rng.uniform(-2, 2) if is_seated else rng.uniform(15, 75)
            panel = panel.replace_switch(index, float(90 * rng.integers(4) + offset_deg))
        pixels, ground_truths = panel.render(view, backgrounds.sample_image(rng, view.size_wh))
        effects = CameraEffects.sample_random(rng)
        images = (effects.apply_to_image(_jitter_image(pixels, rng), rng) for _ in range(FRAMES_PER_SEQUENCE))
        alarm_xyxy = collect_alarm_boxes(inspector, images, settings)
        for truth, is_seated in zip(ground_truths, seated_mask):
            is_in_frame = (truth.silhouette > 0).all() and (truth.silhouette < view.size_wh).all()
            if is_in_frame and truth.off_axis_deg <= MAX_OFF_AXIS_DEG:
                outcomes.append((is_seated, (boxes.compute_iou(truth.xyxy[None], alarm_xyxy) > 0.3).any()))
    seated_mask, alarm_mask = np.array(outcomes).T
    for name, has_alarm in (("half-thrown", alarm_mask[~seated_mask]), ("seated", alarm_mask[seated_mask])):
        print(
            f"sequences: {has_alarm.sum()} of {len(has_alarm)} {name} switches alarm ({has_alarm.mean():.1%})"
        )


def _jitter_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `pixels` translated randomly by a few pixels, to simulate camera vibration."""
    matrix = np.c_[np.eye(2), rng.normal(0, 2, 2)]
    return cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def measure_latency(inspector: Inspector) -> None:
    """Print the CPU time of the inspector on a panel of ten switches, relative to its detector alone."""
    panel = build_control_panel(0, [90, 180] * 5, column_count=5)
    pixels, _ = panel.render(View(px_per_mm=1.45, distance_mm=1500))
    durations_s = []
    for _ in range(100):
        # The two are interleaved so that they run under the same system load.
        for process_frame in (inspector.detector.detect_frame, inspector.inspect):
            start_s = time.thread_time()
            detections = process_frame(Frame(pixels, still=True))
            durations_s.append(time.thread_time() - start_s)
    detector_ms, inspector_ms = 1000 * np.median(np.reshape(durations_s, (-1, 2)), axis=0)
    print(
        f"timing: {inspector_ms:.1f} ms of CPU for 1080p with {len(detections)} switches, "
        f"{inspector_ms / detector_ms:.2f} times the detector's {detector_ms:.1f} ms"
    )


def measure_lookalikes(inspector: Inspector, image_count: int) -> None:
    """Print the false switches per frame on panels that hold only look-alikes in held-out styles."""
    size_wh, false_positive_count, lookalike_count = (1280, 720), 0, 0
    for index in range(image_count):
        rng = np.random.default_rng([SEED, index])
        builder = PanelBuilder(rng, sample_view(rng, size_wh, rng.uniform(1, 4)), held_out=True)
        for _ in range(6):
            builder.add_fitting(sample_lookalike(rng, held_out=True))
        pixels, _ = builder.panel.render(builder.view, BackgroundSampler().sample_image(rng, size_wh))
        pixels = CameraEffects.sample_random(rng, 1.0).apply_to_image(pixels, rng)
        false_positive_count += len(inspector.inspect(Frame(pixels)))
        lookalike_count += len(builder.panel.fittings)
    print(
        f"look-alikes: {false_positive_count / image_count:.3f} false switches per frame "
        f"({false_positive_count} in {image_count} frames with {lookalike_count} look-alikes)"
    )


def main(
    data: Path,
    row: Annotated[list[Row] | None, typer.Option(help="By default, all.")] = None,
    model: Path | None = None,
    count: Annotated[int, typer.Option(help="Rendered images, and sequences.")] = 150,
) -> None:
    """Print one line for each selected measurement of the switch inspector."""
    configure_heap_retention()
    cv2.setNumThreads(1)
    inspector = load_inspector("switch", model)
    rows = row or list(Row)
    if Row.REAL in rows or Row.ROLL in rows:
        photos = list(read_real_photos(data / "switches/val.json"))
    if Row.RENDERED in rows or Row.SEQUENCES in rows:
        backgrounds = BackgroundSampler(
            [data / name / "train.json" for name in ("helmets", "poles")], held_out=True
        )
    if Row.REAL in rows:
        measure_real_photos(inspector, photos)
    if Row.ROLL in rows:
        measure_roll_invariance(inspector, photos)
    if Row.RENDERED in rows:
        measure_rendered_panels(
            load_inspector("switch", model, min_score=MIN_EVALUATION_SCORE), backgrounds, count
        )
    if Row.LOOKALIKES in rows:
        measure_lookalikes(inspector, count)
    if Row.SEQUENCES in rows:
        measure_alarm_rates(inspector, backgrounds, count)
    if Row.TIMING in rows:
        measure_latency(inspector)


if __name__ == "__main__":
    typer.run(main)
