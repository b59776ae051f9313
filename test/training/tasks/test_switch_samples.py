"""Tests the training samples, training and export of the switch angle regressor."""

import shutil
from functools import partial

import cv2
import numpy as np
import pytest

from grid_perception.core.frame import Frame
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.switch.angle_regressor import CROP_PX, project_onto_plate
from grid_perception.synthetic.switch.close_ups import CloseUp
from grid_perception.training.tasks.switch_samples import augment_close_up


def make_bar_close_up(is_occluded=False):
    """Return a frontal close-up of a white bar at 30° on a black plate."""
    handle_axis = 80 + 40 * np.array([[-0.866, 0.5], [0.866, -0.5]])
    pixels = np.zeros((160, 160, 3), np.uint8)
    cv2.line(pixels, *np.rint(handle_axis).astype(int).tolist(), (255, 255, 255), 9)
    corners = np.array([[30.0, 30], [130, 30], [130, 130], [30, 130]])
    jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
    return CloseUp(jpeg, corners, handle_axis, corners, np.diag([1.0, -1.0]), "handle", True, is_occluded)


def measure_brightness(image, point):
    return cv2.getRectSubPix(image, (3, 3), point.tolist()).mean()


def test_augmentation_transforms_labels_with_pixels():
    rng = np.random.default_rng(0)
    plate_angles_deg = set()
    is_tip_on_bar = []
    for _ in range(60):
        sample = augment_close_up(make_bar_close_up(), rng)
        delta_x, delta_y = sample.handle_axis[1] - sample.handle_axis[0]
        (plate_angle,) = project_onto_plate(np.arctan2([-delta_y], [delta_x]), sample.plate[None])
        plate_angles_deg.add(round(np.degrees(plate_angle)))
        assert sample.corners[0, 0] < sample.corners[1, 0] and sample.corners[0, 1] < sample.corners[3, 1]
        if sample.is_legible and (np.abs(sample.handle_axis) < 0.9).all():
            tip = (sample.handle_axis[1] + 1) * CROP_PX / 2 - 6 * np.array([delta_x, delta_y])
            background = tip + 14 * np.array([-delta_y, delta_x])
            contrast = measure_brightness(sample.crop, tip) - measure_brightness(sample.crop, background)
            is_tip_on_bar.append(contrast > 20)
    assert plate_angles_deg == {30, 150}  # original and mirrored
    assert np.mean(is_tip_on_bar) > 0.8  # The tip is truncated in the other samples.


def test_occluded_handle_is_never_labelled_legible():
    rng = np.random.default_rng(0)
    close_up = make_bar_close_up(is_occluded=True)
    assert not any(augment_close_up(close_up, rng).is_legible for _ in range(10))


def test_regressor_trains_and_exports_to_bundle(tmp_path):
    pytest.importorskip("torch")
    from grid_perception.training.loop import Budget, train_model
    from grid_perception.training.tasks.switch_network import AngleRegressor, compute_regressor_loss
    from grid_perception.training.tasks.switch_regressor import add_regressor, export_regressor, sample_batch

    close_ups = [make_bar_close_up()]
    model = AngleRegressor(pretrained=False)
    initial_weight = model.edge_weight_head.weight.clone()
    make_batch = partial(sample_batch, close_ups, batch_size=8)
    model = train_model(
        model, make_batch, compute_regressor_loss, Budget(steps=12), tmp_path / "regressor.pt", device="cpu"
    )
    assert not model.edge_weight_head.weight.equal(initial_weight)

    directory = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "switch", tmp_path / "bundle")
    add_regressor(Bundle.from_directory(directory), export_regressor(model, close_ups, directory))
    inspector = load_inspector("switch", directory, "onnxruntime")
    assert inspector.model_hash != load_inspector("switch", backend="onnxruntime").model_hash
    assert not inspector.inspect(Frame(np.zeros((64, 64, 3), np.uint8)))
