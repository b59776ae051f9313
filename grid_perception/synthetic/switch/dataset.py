"""Labelled images of random switch panels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from grid_perception.core.taxonomy import SWITCH_DETECTOR_CLASSES
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.view import sample_view
from grid_perception.synthetic.switch.layouts import PanelBuilder
from grid_perception.synthetic.switch.lookalikes import sample_lookalike
from grid_perception.synthetic.switch.panel import SwitchGroundTruth, is_plate_covered_by_tag

# The detector only localises switches; the angle regressor gives their state.
CLASS_NAMES = SWITCH_DETECTOR_CLASSES
TYPICAL_SWITCH_MM = 65.0
RELATIVE_SWITCH_SIZE_RANGE = (40 / 1920, 700 / 1920)  # as fractions of the image's longer side
_LOOKALIKE_PROBABILITY = 0.4  # of a fitting in a training panel
MIN_VISIBLE_FRACTION = 0.3  # of the handle's length; below it the label is an ignore region


def generate_labelled_images(
    seed: int,
    count: int,
    backgrounds: BackgroundSampler,
    held_out: bool = False,
    size_wh: tuple[int, int] = (1920, 1080),
) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """Yield ``count`` BGR uint8 images of random panels, each with its switch labels.

    Each image is seeded by ``seed`` and its index, so it does not depend on ``count``. ``held_out``
    selects the handle styles and cabinet colours that training excludes.
    """
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        pixels, ground_truths = render_random_panel(rng, backgrounds, held_out, size_wh)
        yield pixels, [make_label(ground_truth) for ground_truth in ground_truths if ground_truth.xyxy.any()]


def render_random_panel(
    rng: np.random.Generator, backgrounds: BackgroundSampler, held_out: bool, size_wh: tuple[int, int]
) -> tuple[np.ndarray, list[SwitchGroundTruth]]:
    """Render a random panel with camera effects, and return it with each switch's ground truth."""
    log_min, log_max = np.log(RELATIVE_SWITCH_SIZE_RANGE)
    switch_px = max(size_wh) * np.exp(log_min + (log_max - log_min) * rng.beta(1.4, 1.7))
    builder = PanelBuilder(rng, sample_view(rng, size_wh, switch_px / TYPICAL_SWITCH_MM), held_out)
    row_count = int(np.clip(0.3 * size_wh[0] * size_wh[1] / switch_px**2, 4, 22))
    for index in range(row_count):
        copy_count = int(rng.choice([1, 1, 1, 2, 3]))
        switch_probability = 0.85 if index == 0 else 0.45
        if rng.random() < switch_probability:
            # Axis-aligned handles resemble the cabinet's markings, so they are oversampled.
            builder.add_switch(copy_count=copy_count, is_axis_aligned=rng.random() < 0.5)
        elif not held_out and rng.random() < _LOOKALIKE_PROBABILITY:
            builder.add_fitting(sample_lookalike(rng), copy_count=copy_count)
        else:
            builder.add_fitting(copy_count=copy_count)
    pixels, ground_truths = builder.panel.render(builder.view, backgrounds.sample_image(rng, size_wh))
    severity = min(1.0, max(size_wh) / 1100)  # a small image represents a downscaled frame
    return CameraEffects.sample_random(rng, severity).apply_to_image(pixels, rng), ground_truths


def make_label(ground_truth: SwitchGroundTruth) -> Label:
    """Convert ``ground_truth`` to a label, an ignore region if it is mostly truncated or occluded."""
    mounted = ground_truth.mounted
    attributes = {
        "kind": mounted.switch.kind,
        "style": mounted.switch.style,
        "hidden": bool(mounted.is_occluded),
        "directed": bool(mounted.switch.handle.is_directed),
        "angle_deg": round(ground_truth.image_angle_deg, 2),
        "plate_angle_deg": round(mounted.angle_deg, 2),
        "plate_corners": ground_truth.plate_corners.round(1).tolist(),
        "share_in_frame": ground_truth.visible_fraction,
    }
    is_fully_occluded = mounted.is_occluded and is_plate_covered_by_tag(
        ground_truth.handle_axis, ground_truth.plate_corners
    )
    ignore = is_fully_occluded or ground_truth.visible_fraction < MIN_VISIBLE_FRACTION
    return Label(CLASS_NAMES[0], ground_truth.xyxy.tolist(), ignore, attributes)
