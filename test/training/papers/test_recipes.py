"""Tests that every paper's recipe and baseline can overfit four images, and that its bundle exports."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from gpu_double import create_fake_gpu
from grid_perception.core import boxes
from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.preprocessing import preprocess_batch
from grid_perception.inference.tensorrt.engines import EngineBuildSpec, build_plan
from grid_perception.inference.tensorrt.network import TensorRtNetwork
from grid_perception.training.data.crops import Crop
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.export import exporter
from grid_perception.training.loop import Budget, to_input_tensor, train_model
from grid_perception.training.papers.recipes import PAPERS
from grid_perception.training.tasks import detector as detector_task
from grid_perception.training.tasks.detector import TrainingPlan, compute_detector_loss, write_bundle
from grid_perception.training.tasks.recipes import get_recipe
from training_runs import run_command, write_box_dataset
from xavier_limits import assert_xavier_compatible

IMAGE_SIZE = 64
STEPS_AND_LEARNING_RATES = {
    "rcf_faster_rcnn": (100, 5e-3),
    "mspf_dn": (100, 5e-3),
    "yolov5_bifpn": (200, 1e-2),
}
BOXES = np.float32([(4, 6, 34, 30), (28, 30, 58, 60), (30, 4, 54, 36), (6, 28, 36, 56)])


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Write a YOLO dataset of four images, each with a red or blue box on a noise background."""
    dataset_directory = tmp_path_factory.mktemp("dataset")
    (dataset_directory / "classes.txt").write_text("red\nblue")
    for index, box in enumerate(BOXES):
        pixels = np.random.default_rng(index).integers(60, 160, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        x1, y1, x2, y2 = box.astype(int)
        pixels[y1:y2, x1:x2] = (255, 0, 0) if index % 2 else (0, 0, 255)
        cv2.imwrite(str(dataset_directory / f"{index}.png"), pixels)
        label_fields = index % 2, *((box[:2] + box[2:]) / 2 / IMAGE_SIZE), *((box[2:] - box[:2]) / IMAGE_SIZE)
        (dataset_directory / f"{index}.txt").write_text(" ".join(map(str, label_fields)))
    return dataset_directory


def overfit_recipe(name, baseline, dataset_directory, tmp_path, monkeypatch):
    """Train a recipe on the four images. Return the plan, the model and the preprocessed batch."""
    recipe = get_recipe("strand", name, baseline).apply_scaling(width=1 / 16, side=IMAGE_SIZE)
    plan = TrainingPlan(
        "strand",
        replace(recipe, crop_sides=(IMAGE_SIZE,), window=recipe.window and IMAGE_SIZE),
        ["red", "blue"],
        [read_dataset(dataset_directory)],
    )
    photos = np.stack([cv2.imread(str(dataset_directory / f"{index}.png")) for index in range(4)])
    batch = preprocess_batch(photos, recipe.preprocessing)
    crops = [
        Crop(pixels, BOXES[index, None], np.array([index % 2]), BOXES[:0], np.array([True, True]))
        for index, pixels in enumerate(batch)
    ]
    copy_count = 3 if recipe.square else 1  # Batch norm needs more than four values in SSD's last maps.
    fixed_batch = np.vstack([batch] * copy_count), GroundTruth.from_crops(crops * copy_count)
    monkeypatch.setattr(TrainingPlan, "create_batch_factory", lambda _: lambda _: fixed_batch)
    step_count, learning_rate = STEPS_AND_LEARNING_RATES.get(name, (60, 5e-3))
    model = train_model(
        plan.build_model(),
        plan.create_batch_factory(),
        compute_detector_loss,
        Budget(step_count),
        tmp_path / "run.pt",
        learning_rate,
        "cpu",
    )
    return plan, model.requires_grad_(False), batch


@pytest.mark.parametrize("name", [name for name in PAPERS if name != "lite_ssd"])  # same baseline as ssd_cbam
def test_baseline_overfits_four_images(name, dataset_directory, tmp_path, monkeypatch):
    _, model, batch = overfit_recipe(name, True, dataset_directory, tmp_path, monkeypatch)
    scores, xyxy = (output.numpy() for output in model(to_input_tensor(batch)))
    assert scores.max(axis=2).argmax(axis=1).tolist() == [0, 1, 0, 1]
    assert (
        boxes.compute_iou(xyxy[range(4), :, scores.max(axis=1).argmax(axis=1)], BOXES).diagonal().min() > 0.5
    )


@pytest.mark.long
@pytest.mark.parametrize("name", PAPERS)
def test_method_overfits_and_exported_bundle_matches_torch_and_builds_engine(
    name, dataset_directory, tmp_path, monkeypatch
):
    plan, model, batch = overfit_recipe(name, False, dataset_directory, tmp_path, monkeypatch)
    monkeypatch.setattr(exporter, "_PROBE_TIMEOUT_CPU_S", 0)
    monkeypatch.setattr(detector_task, "_MAX_CALIBRATION_BATCHES", 1)
    bundle = write_bundle(plan, model, tmp_path)

    stdout = run_command(
        "detect", "strand", dataset_directory, "--model", tmp_path, "--min-score", 0.1, "--threads", 1
    ).stdout
    top_detections = [json.loads(line)["detections"][0] for line in stdout.splitlines()]
    assert [detection["class"] for detection in top_detections] == ["red", "blue"] * 2
    assert (
        boxes.compute_iou(np.float32([detection["box"] for detection in top_detections]), BOXES)
        .diagonal()
        .min()
        > 0.5
    )

    expected = compute_top_predictions(*(output.numpy() for output in model(to_input_tensor(batch))))
    spec = bundle.get_network_spec("detector")
    exported = compute_top_predictions(
        *OnnxRuntimeNetwork(bundle.read_file(spec.float16), "").run_batch(batch)
    )
    np.testing.assert_allclose(exported[0], expected[0], atol=0.02)
    np.testing.assert_allclose(exported[1], expected[1], atol=0.5)
    assert_xavier_compatible(bundle)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    gpu, shape = create_fake_gpu(), (1, *spec.input_hwc)
    build_spec = EngineBuildSpec(
        bundle_directory=tmp_path, model=spec.float16, machine=gpu.describe_platform(), shape=shape
    )
    build_spec.cache_path.parent.mkdir(parents=True)
    build_spec.save_plan(bundle.read_file(spec.float16))
    assert TensorRtNetwork(gpu, bundle, "detector", None).backend == "tensorrt fp16"
    assert build_plan(pytest.importorskip("tensorrt_rtx"), bundle.read_file(spec.float16), shape)


def compute_top_predictions(scores, xyxy):
    """Return each image's top score, and its mean box weighted by score ** 8, which is stable under ties."""
    weights = scores.max(axis=1, keepdims=True).astype(float) ** 8
    return scores.max(axis=(1, 2)), (xyxy * weights).sum(axis=2) / weights.sum(axis=2)


def test_train_command_writes_paper_preprocessing_to_manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(exporter, "_PROBE_TIMEOUT_CPU_S", 0)
    write_box_dataset(tmp_path / "set", 0, 4)
    scaling_options = "--width", 0.1, "--side", 72, "--batch", 2, "--steps", 2
    run_command(
        "train",
        "--recipe",
        "lite_ssd",
        "--data",
        tmp_path / "set",
        "--output",
        tmp_path / "bundle",
        *scaling_options,
    )
    manifest = Bundle.from_directory(tmp_path / "bundle").manifest
    assert (manifest.format_version, manifest.preprocessing) == (2, ("guided_filter", "equalise"))
    assert manifest.square and manifest.networks["detector"].input_hwc == (72, 72, 3)


def test_square_recipe_stretches_training_images_like_inference(tmp_path):
    cv2.imwrite(
        str(tmp_path / "a.png"), np.pad(np.full((20, 20, 3), 255, np.uint8), [(20, 20), (80, 80), (0, 0)])
    )
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 {1 / 9} {1 / 3}")
    (tmp_path / "classes.txt").write_text("white")
    recipe = replace(get_recipe("safety", "ssd_cbam").apply_scaling(side=90), zoom=(1, 1))
    plan = TrainingPlan("safety", recipe, ["white"], [read_dataset(tmp_path)])
    pixels, ground_truth = plan.create_batch_factory()(np.random.default_rng(0))
    xyxy = ground_truth.xyxy[:, 0].numpy()
    assert np.median(boxes.compute_sizes_wh(xyxy), axis=0) == pytest.approx([10, 30], rel=0.1)
    for image, (x, y) in zip(pixels, boxes.compute_centres(xyxy).astype(int)):
        assert image[y, x].min() > 120


def test_defaults_match_paper_sizes_and_scaling_preserves_batch_size():
    recipes = [get_recipe("safety", name).apply_scaling() for name in PAPERS]
    assert [(recipe.width, *recipe.crop_sides) for recipe in recipes] == [
        (1, side) for side in (300, 300, 1024, 300, 640)
    ]
    assert recipes[3].apply_scaling(side=512).batch_pixels == 64 * 512**2
    with pytest.raises(UserError, match="takes --side"):
        recipes[0].apply_scaling(crop=128)
    with pytest.raises(UserError, match="only a paper's recipe"):
        get_recipe("safety", baseline=True)
