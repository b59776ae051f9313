import cv2
import numpy as np
import pytest

from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.switch import (
    MountedSwitch,
    Panel,
    View,
    build_control_panel,
    generate_labelled_images,
)
from grid_perception.synthetic.switch.handles import SHAPE_SAMPLERS, build_handle
from grid_perception.synthetic.switch.rasteriser import Lighting
from grid_perception.synthetic.switch.switches import HELD_OUT_STYLES, TRAINING_STYLES, Switch, build_switch

CLOSE_UP_VIEW = {"size_wh": (320, 320), "px_per_mm": 1.6}


def generate_first_sample(seed):
    return next(generate_labelled_images(seed, 1, BackgroundSampler(), False, (320, 180)))


def test_training_and_held_out_styles_partition_all_styles():
    assert sorted([*TRAINING_STYLES, *HELD_OUT_STYLES]) == sorted(SHAPE_SAMPLERS)


@pytest.mark.parametrize("held_out", [False, True])
def test_dataset_contains_only_styles_of_its_split(held_out):
    samples = generate_labelled_images(0, 6, BackgroundSampler(), held_out, (320, 180))
    styles = {label.attributes["style"] for _, labels in samples for label in labels}
    assert styles
    assert styles <= set(HELD_OUT_STYLES if held_out else TRAINING_STYLES)


def test_seed_determines_image_and_labels():
    pixels, labels = generate_first_sample(seed=1)
    repeated_pixels, repeated_labels = generate_first_sample(seed=1)
    other_pixels, _ = generate_first_sample(seed=2)
    assert np.array_equal(pixels, repeated_pixels)
    assert labels == repeated_labels
    assert not np.array_equal(pixels, other_pixels)


@pytest.mark.parametrize(("angle_deg", "roll_deg"), [(0, 0), (30, 0), (135, 12), (290, -8)])
def test_ground_truth_angle_and_box_match_rendered_handle(angle_deg, roll_deg):
    rng = np.random.default_rng(3)
    base_switch = build_switch(rng, "bar")
    magenta_handle = build_handle(rng, "bar", 30, 5, np.array([255.0, 0, 255]))
    switch = Switch("bar", base_switch.mount, magenta_handle, base_switch.plate_corners_mm)
    panel = Panel(np.full(3, 200.0), Lighting.sample_random(rng), [MountedSwitch(switch, (0, 0), angle_deg)])
    pixels, (ground_truth,) = panel.render(View(**CLOSE_UP_VIEW, roll_deg=roll_deg))

    handle_mask = pixels[..., [0, 2]].min(axis=2).astype(int) - pixels[..., 1] > 60
    moments = cv2.moments(handle_mask.astype(np.uint8))
    measured_deg = -np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])) / 2
    assert ground_truth.image_angle_deg == pytest.approx((angle_deg + roll_deg) % 360, abs=0.01)
    assert abs((measured_deg - ground_truth.image_angle_deg + 90) % 180 - 90) < 1.5
    rows, columns = np.nonzero(handle_mask)
    assert (ground_truth.xyxy[:2] - 2 <= [columns.min(), rows.min()]).all()
    assert (ground_truth.xyxy[2:] + 2 >= [columns.max(), rows.max()]).all()


def test_oblique_view_shows_parallax_between_handle_and_plate():
    panel = build_control_panel(0, [90], "bar", column_count=1)
    _, (ground_truth,) = panel.render(View(**CLOSE_UP_VIEW, yaw_deg=35))
    assert ground_truth.handle_axis[:, 0].mean() < ground_truth.plate_corners[:, 0].mean() - 8


def test_switch_outside_image_has_empty_box():
    panel = build_control_panel(0, [90], column_count=1)
    _, (ground_truth,) = panel.render(View(**CLOSE_UP_VIEW, target_mm=(400, 0)))
    assert not ground_truth.xyxy.any()
    assert ground_truth.visible_fraction == 0
