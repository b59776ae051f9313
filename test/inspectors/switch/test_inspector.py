"""The shipped switch bundle, on rendered panels with known ground truth."""

import json
import shutil
from unittest import mock

import cv2
import numpy as np
import pytest

from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.switch import angle_regressor
from grid_perception.inspectors.switch.angle_regressor import compute_crop_matrix, measure_switches
from grid_perception.synthetic.switch import View, build_control_panel, render_patrol_frames

ANGLES_DEG = [90, 180, 135, 20, 270, 0]
VIEW_ARGUMENTS = {"size_wh": (1280, 720), "px_per_mm": 1.3, "distance_mm": 1600}
FRONTAL_VIEW = View(**VIEW_ARGUMENTS)
CLOSE_UP_VIEW = View((600, 600), 7, target_mm=(22, -18))


@pytest.fixture(scope="module")
def inspector():
    return load_inspector("switch", backend="onnxruntime")


def detect_labelled_switches(inspector, pixels, labels):
    """Assert one detection per label, and return the detections in the order of `labels`."""
    detections = inspector.inspect(Frame(pixels))
    overlaps = boxes.compute_iou(np.array([label.xyxy for label in labels]), detections.xyxy)
    assert len(detections) == len(labels)
    assert overlaps.max(axis=1).min() > 0.5
    return detections[overlaps.argmax(axis=1)]


def compute_angle_errors_deg(measured_deg, expected_deg):
    return np.abs((np.subtract(measured_deg, expected_deg) + 180) % 360 - 180)


def test_blank_image_gives_no_switches(inspector):
    detections = inspector.inspect(Frame(np.full((360, 640, 3), 180, np.uint8)))
    assert len(detections) == 0
    assert detections.switches.plate_corners.shape == (0, 4, 2)


@pytest.mark.parametrize("pose", [{}, {"roll_deg": 12}, {"yaw_deg": 28, "pitch_deg": -12, "roll_deg": -6}])
@pytest.mark.parametrize(("style", "kind"), [("paddle", "handle"), ("cam_lever", "selector")])
def test_plate_angles_are_invariant_to_camera_pose(inspector, style, kind, pose):
    pixels, labels = build_control_panel(0, ANGLES_DEG, style).render(View(**VIEW_ARGUMENTS, **pose))
    readings = detect_labelled_switches(inspector, pixels, labels).switches
    assert set(readings.kinds) == {kind}
    assert readings.is_directed.all()
    assert compute_angle_errors_deg(readings.plate_angles_deg, ANGLES_DEG).max() < 5
    image_angles_deg = [label.image_angle_deg for label in labels]
    assert compute_angle_errors_deg(readings.image_angles_deg, image_angles_deg).max() < 4
    assert np.abs(readings.plate_corners - [label.plate_corners for label in labels]).mean() < 5


def test_symmetric_handle_gives_undirected_angle(inspector):
    pixels, labels = build_control_panel(0, [200, 300], "dumbbell").render(FRONTAL_VIEW)
    readings = detect_labelled_switches(inspector, pixels, labels).switches
    assert not readings.is_directed.any()
    assert readings.plate_angles_deg == pytest.approx([20, 120], abs=4)


@pytest.mark.parametrize("degradation", ["occluded", "blurred", "tiny"])
def test_illegible_switch_gives_nan_angles(inspector, degradation):
    panel = build_control_panel(2, [45], "wing_pointer", column_count=1)
    panel = panel.replace_switch(0, is_occluded=degradation == "occluded")
    pixels, (label,) = panel.render(View((640, 360), 0.25 if degradation == "tiny" else 1.2))
    if degradation == "blurred":
        pixels = cv2.GaussianBlur(pixels, (0, 0), 8)
    settings = inspector.bundle.manifest.reading
    readings, _ = measure_switches(inspector.networks["reader"], settings, pixels, label.xyxy[None])
    assert np.isnan([readings.plate_angles_deg, readings.image_angles_deg]).all()


def test_close_up_gives_one_detection(inspector):
    pixels, labels = build_control_panel(0, [45], "cam_lever", 1).render(CLOSE_UP_VIEW)
    readings = detect_labelled_switches(inspector, pixels, labels).switches
    assert readings.plate_angles_deg == pytest.approx([45], abs=4)


@pytest.mark.parametrize(
    ("angles_deg", "view"),
    [([45], FRONTAL_VIEW), ([45], CLOSE_UP_VIEW), (ANGLES_DEG, FRONTAL_VIEW)],
    ids=["one switch", "close-up", "full panel"],
)
def test_results_do_not_depend_on_thread_count(inspector, angles_deg, view):
    frame = Frame(build_control_panel(0, angles_deg, "cam_lever", min(len(angles_deg), 3)).render(view)[0])
    sequential = inspector.inspect(frame)
    concurrent = load_inspector("switch", backend="onnxruntime", threads=2).inspect(frame)
    assert len(sequential) == len(concurrent) == len(angles_deg)
    np.testing.assert_allclose(concurrent.xyxy, sequential.xyxy, atol=0.01)
    np.testing.assert_allclose(
        concurrent.switches.plate_angles_deg, sequential.switches.plate_angles_deg, atol=0.01
    )


def test_false_close_up_does_not_suppress_switches(inspector, monkeypatch):
    pixels, labels = build_control_panel(0, [45, 90]).render(FRONTAL_VIEW)
    whole_panel = Detections(("switch",), np.float32([[0, 0, 1280, 720]]), np.float32([0.9]), np.intp([0]))
    monkeypatch.setattr(inspector, "_detect_close_ups", lambda frame: whole_panel)
    detections = detect_labelled_switches(inspector, pixels, labels)
    assert detections.names == ["switch_intermediate", "switch_vertical"]


def test_demo_patrol_has_one_intermediate_handle(inspector):
    detections = inspector.inspect(next(render_patrol_frames(0)))
    expected_names = 2 * ["switch_horizontal"] + ["switch_intermediate"] + 3 * ["switch_vertical"]
    assert sorted(detections.names) == expected_names
    assert set(detections.switches.kinds) == {"handle"}


def test_format_1_bundle_keeps_its_wider_crop_context(inspector, tmp_path):
    bundle_directory = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "switch", tmp_path / "bundle")
    manifest_path = bundle_directory / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["reading"]
    manifest_path.write_text(json.dumps({**manifest, "format_version": 1}))
    frame = Frame(build_control_panel(0, [0], column_count=1).render(FRONTAL_VIEW)[0])
    contexts = []
    for tested_inspector in (inspector, load_inspector("switch", bundle_directory)):
        with mock.patch.object(angle_regressor, "compute_crop_matrix", wraps=compute_crop_matrix) as spy:
            tested_inspector.inspect(frame)
        contexts.append(spy.call_args.args[1])
    assert contexts == [1.1, 1.3]


def test_bundle_without_regressor_is_rejected(tmp_path):
    bundle = Bundle.from_directory(shutil.copytree(SHIPPED_MODELS_DIRECTORY / "switch", tmp_path / "bundle"))
    del bundle.manifest.networks["reader"]
    bundle.save_manifest()
    with pytest.raises(UserError, match="no reader network"):
        load_inspector("switch", bundle.directory)
