"""Measure how many defects a second flight alarms again, and how many new defects it wrongly suppresses.

Run `python -m benchmarks.second_flight COCO_FILE`. It passes ground truth boxes with noise through the alarm
engine, so the detector is not evaluated.
"""

from __future__ import annotations

import argparse
import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Iterator, NamedTuple

import cv2
import numpy as np

from benchmarks import tables
from benchmarks.object_position import open_engine
from benchmarks.rendered_views import build_camera_model, get_viewpoint, list_defect_positions, number_defects
from benchmarks.simulated_flights import Noise, measure_poses
from grid_perception.core import boxes
from grid_perception.core.capture import CameraPose, Capture
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.geometry.poses import Pose
from grid_perception.sources.photos import encode_jpeg
from grid_perception.synthetic.hardware.close_ups import sample_insulator_string_scene
from grid_perception.synthetic.hardware.scene_setup import SceneSetup, render_scene
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler

MAX_VIEW_ANGLE_DEG = 5.0  # about 1.3 m off the first flight's position, at 15 m
MAX_ROLL_DEG = 8.0
MAX_SCALE_RATIO = 1.25
MAX_SHIFT_FRACTION = 0.15  # of the image size
BOX_NOISE_FRACTION = 0.05  # the standard deviation of each edge
VIDEO_IMAGE_COUNT, VIDEO_IMAGE_INTERVAL_S = 3, 1.0  # a detector sends one evidence image a second


class DefectView(NamedTuple):
    """A BGR image, and the box of one defect in it."""

    pixels: np.ndarray
    xyxy: np.ndarray
    setup: SceneSetup | None = None  # of a rendered image


class Trial(NamedTuple):
    """A view from the first flight, views from the second, and whether they show the same defect."""

    first: DefectView
    second: list[DefectView]
    is_same_defect: bool


class Mode(NamedTuple):
    """What the flights record."""

    description: str
    has_camera_poses: bool = False  # RTK and a gimbal bias of 0.5°; otherwise both have one GPS fix
    is_video: bool = False  # the second flight has `VIDEO_IMAGE_COUNT` images of one track, not one photo


PHOTO_MODES = (Mode("Photos"),)
RENDERED_MODES = (
    Mode("Rendered, one photo"),
    Mode("Rendered, one photo, camera poses", has_camera_poses=True),
    Mode("Rendered, video, camera poses", has_camera_poses=True, is_video=True),
)


class _FixedBackground(BackgroundSampler):
    """Returns the top left of one image."""

    def __init__(self, pixels: np.ndarray) -> None:
        super().__init__()
        self._pixels = pixels

    def sample_labelled_image(
        self, rng: np.random.Generator, size_wh: tuple[int, int]
    ) -> tuple[np.ndarray, list]:
        return self._pixels[: size_wh[1], : size_wh[0]].copy(), []


def warp_view(view: DefectView, rng: np.random.Generator) -> DefectView:
    """Return `view` under a random homography, with another exposure, blur and noise."""
    size_wh = np.array(view.pixels.shape[1::-1])
    scale = MAX_SCALE_RATIO ** rng.uniform(-1, 1)
    centre_xy = view.xyxy.reshape(2, 2).mean(axis=0)
    affine = cv2.getRotationMatrix2D(centre_xy.tolist(), rng.uniform(-1, 1) * MAX_ROLL_DEG, scale)
    affine[:, 2] += rng.uniform(-1, 1, 2) * MAX_SHIFT_FRACTION * size_wh
    corners = (np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * size_wh).astype(np.float32)
    moved_corners = cv2.transform(corners, affine) + rng.uniform(-0.04, 0.04, (4, 2)) * size_wh
    homography = cv2.getPerspectiveTransform(corners, moved_corners.astype(np.float32))
    pixels = cv2.warpPerspective(view.pixels, homography, size_wh.tolist(), borderMode=cv2.BORDER_REPLICATE)
    levels = 255 * rng.uniform(0.75, 1.15) * np.linspace(0, 1, 256) ** rng.uniform(0.75, 1.33)
    blurred = cv2.GaussianBlur(levels.astype(np.float32)[pixels], (0, 0), rng.uniform(0.3, 1.2))
    noisy = blurred + 3 * rng.standard_normal(blurred.shape, np.float32)
    box_corners = cv2.perspectiveTransform(view.xyxy[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(1, 4, 2), homography)[
        0
    ]
    xyxy = np.concatenate([box_corners.min(axis=0), box_corners.max(axis=0)])
    return DefectView(noisy.clip(0, 255).astype(np.uint8), xyxy)


def generate_photo_trials(coco_file: Path, count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield, for `count` defects, a trial with a warped copy and one with another defect of that class."""
    coco = json.loads(coco_file.read_text(encoding="utf-8"))
    paths = {image["id"]: coco_file.parent / image["file_name"] for image in coco["images"]}
    class_ids = {category["id"] for category in coco["categories"] if category["name"] in VIOLATION_CLASSES}
    labels = [
        label
        for label in coco["annotations"]
        if label["category_id"] in class_ids and not label.get("iscrowd")
    ]

    def load_view(label: dict) -> DefectView:
        x, y, width, height = label["bbox"]
        return DefectView(
            cv2.imread(str(paths[label["image_id"]])), np.array([x, y, x + width, y + height], float)
        )

    for label in rng.choice(labels, count, replace=False):
        view = load_view(label)
        yield Trial(view, [warp_view(view, rng)], is_same_defect=True)
        others = [
            other
            for other in labels
            if other["category_id"] == label["category_id"] and other["image_id"] != label["image_id"]
        ]
        yield Trial(view, [load_view(rng.choice(others))], is_same_defect=False)


def render_defect_views(setup: SceneSetup, background: np.ndarray, seed: int) -> dict[str, DefectView]:
    """Render `setup` in front of `background`, and return a view of each labelled defect, by its number."""
    pixels, labels = render_scene(setup, _FixedBackground(background), np.random.default_rng(seed))
    return {
        label.attributes["style"]: DefectView(pixels, np.array(label.xyxy), setup)
        for label in labels
        if label.class_name in VIOLATION_CLASSES
    }


def render_moved_views(
    setup: SceneSetup, background: np.ndarray, rng: np.random.Generator
) -> dict[str, DefectView]:
    """Render `setup` from a random nearby viewpoint, with other light and the parallax of `background`."""
    view, light = setup.view, setup.light
    angles_deg = rng.uniform(-1, 1, 2) * MAX_VIEW_ANGLE_DEG
    moved_setup = replace(
        setup,
        target=setup.target + rng.uniform(-1, 1, 3) * MAX_SHIFT_FRACTION * view.size_wh[1] / view.px_per_mm,
        light=replace(light, intensity=light.intensity * rng.uniform(0.7, 1.3)),
        view=replace(
            view,
            yaw_deg=view.yaw_deg + angles_deg[0],
            pitch_deg=view.pitch_deg + angles_deg[1],
            roll_deg=view.roll_deg + rng.uniform(-1, 1) * MAX_ROLL_DEG,
            px_per_mm=view.px_per_mm * MAX_SCALE_RATIO ** rng.uniform(-1, 1),
        ),
    )
    parallax_px = np.radians(angles_deg) * view.px_per_mm * view.distance_mm
    shifted = np.roll(background, tuple(parallax_px.astype(int)), (1, 0))
    return render_defect_views(moved_setup, shifted, int(rng.integers(2**31)))


def generate_rendered_trials(coco_file: Path, count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield, for `count` insulator strings, a trial from other viewpoints, and one with another disc."""
    photos = BackgroundSampler([coco_file])
    while count:
        setup = number_defects(sample_insulator_string_scene(rng, held_out=False))
        if not list_defect_positions(setup):
            continue
        background = photos.sample_image(rng, (2 * setup.view.size_wh[0], 2 * setup.view.size_wh[1]))
        first = render_defect_views(setup, background, int(rng.integers(2**31)))
        later = [render_moved_views(setup, background, rng) for _ in range(VIDEO_IMAGE_COUNT if first else 0)]
        numbers = [number for number in first if all(number in views for views in later)]
        if numbers:
            count -= 1
            index = int(rng.integers(len(numbers)))
            for number in dict.fromkeys([numbers[index], numbers[index - 1]]):
                yield Trial(
                    first[numbers[index]], [views[number] for views in later], number == numbers[index]
                )


def add_box_noise(view: DefectView, rng: np.random.Generator) -> np.ndarray:
    """Return the view's box as a 1 x 4 array, with a detector's localisation noise."""
    xyxy = view.xyxy[None].astype(np.float32)
    noise = rng.normal(0, BOX_NOISE_FRACTION, 4) * np.tile(boxes.compute_sizes_wh(xyxy), 2)
    return boxes.clip_boxes(xyxy + noise, view.pixels.shape[1::-1]).astype(np.float32)


def build_observation(
    view: DefectView, stamp_ns: int, pose: CameraPose | None, track_id: str, rng: np.random.Generator
) -> Observation:
    """Return the observation of `view`, which is a photo if `track_id` is empty."""
    detections = Detections(
        ("insulator_broken",),
        add_box_noise(view, rng),
        np.ones(1, np.float32),
        np.zeros(1, np.intp),
        np.array([track_id]) if track_id else None,
    )
    return Observation(
        "component",
        "/camera",
        stamp_ns,
        "",
        view.pixels.shape[1::-1],
        "",
        not track_id,
        FrameStatus.CLEAR,
        detections,
        encode_jpeg(view.pixels, 85),
        capture=Capture(pose, build_camera_model(view.setup)) if pose else Capture(),
    )


def count_alarms(trial: Trial, mode: Mode, rng: np.random.Generator) -> int:
    """Return the number of alarms that are open after the two flights of `trial`."""
    second_views = trial.second if mode.is_video else trial.second[:1]
    pose_rng = np.random.default_rng(rng.integers(2**31))  # so that every mode has the same box noise
    with open_engine() as engine:
        for flight_number, views in enumerate(([trial.first], second_views), 1):
            poses = [None] * len(views)
            if mode.has_camera_poses:
                viewpoints = [get_viewpoint(view.setup) for view in views]
                poses = measure_poses(
                    viewpoints, VIDEO_IMAGE_INTERVAL_S, Noise(gimbal_time_constant_s=math.inf), pose_rng
                )
            for index, (view, pose) in enumerate(zip(views, poses)):
                stamp_ns = round((flight_number * 3600 + index * VIDEO_IMAGE_INTERVAL_S) * SECOND_NS)
                engine.advance_time(stamp_ns)
                if pose is None:
                    engine.update_pose(stamp_ns, Pose(114.3, 30.6, gps=True))
                track_id = f"flight-{flight_number}" if mode.is_video else ""
                engine.process_observation(build_observation(view, stamp_ns, pose, track_id, rng))
            for step in range(1, 5):
                engine.advance_time(stamp_ns + step * SECOND_NS)
    return sum(alarm.kind == "insulator_defect" for alarm in engine.open_alarms)


def main() -> None:
    """Print the repeats and the wrong suppressions, for real photos and for rendered scenes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco_file", type=Path, help="labelled photos of line defects")
    parser.add_argument("--count", type=int, default=40, help="defects of each source")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tables.print_header("Images", "Known defects alarmed again", "New defects suppressed")
    for generate_trials, modes in (
        (generate_rendered_trials, RENDERED_MODES),
        (generate_photo_trials, PHOTO_MODES),
    ):
        rng = np.random.default_rng(options.seed)
        totals: Counter[bool] = Counter()
        errors: Counter[tuple[Mode, bool]] = Counter()
        for trial in generate_trials(options.coco_file, options.count, rng):
            totals[trial.is_same_defect] += 1
            noise_seed = rng.integers(2**31)
            for mode in modes:
                alarm_count = count_alarms(trial, mode, np.random.default_rng(noise_seed))
                errors[mode, trial.is_same_defect] += alarm_count != (1 if trial.is_same_defect else 2)
        for mode in modes:
            tables.print_row(
                mode.description, *(f"{errors[mode, key]} of {totals[key]}" for key in (True, False))
            )


if __name__ == "__main__":
    main()
