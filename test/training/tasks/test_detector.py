"""Tests training end to end, on red boxes and from random weights, so that nothing is downloaded."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.training.data.crops import CropSampler
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.loop import load_averaged_weights, to_input_tensor
from grid_perception.training.networks.aligned_loss import assign_targets
from grid_perception.training.recipe import Recipe
from grid_perception.training.tasks import recipes, runs
from grid_perception.training.tasks.detector import TrainingPlan, compute_detector_loss
from synthetic_images import render_red_boxes
from training_runs import run_command, write_box_dataset
from xavier_limits import assert_xavier_compatible

FAST_RECIPE = Recipe(
    "tiny", (32, 48), long_side=128, crop_sides=(64,), batch_pixels=8 * 64**2, zoom=(0.8, 1.2)
)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("boxes")
    write_box_dataset(directory / "train", 0, 48)
    write_box_dataset(directory / "val", 1, 12)
    return directory


@pytest.fixture(scope="module")
def bundle_directory(dataset_directory, tmp_path_factory):
    """Train a bundle with FAST_RECIPE, and yield its directory."""
    directory = tmp_path_factory.mktemp("run")
    build_model = TrainingPlan.build_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        patch.setitem(recipes._RECIPES, "tiny", FAST_RECIPE)
        patch.setattr(TrainingPlan, "build_model", lambda plan, pretrained=False: build_model(plan, False))
        options = "--task", "safety", "--recipe", "tiny", "--steps", 200
        run_command("train", *options, "--data", dataset_directory, "--output", directory / "bundle")
        yield directory / "bundle"


def test_bundle_detects_trained_class(bundle_directory, dataset_directory, tmp_path):
    result = run_command(
        "evaluate", "safety", "--model", bundle_directory, "--data", dataset_directory, "--output", tmp_path
    )
    summary = json.loads(result.stdout)
    assert (summary["photos"], summary["backend"]) == (12, "onnxruntime int8")
    assert summary["classes"]["patch"]["ap50"] > 0.85
    chart_names = {path.name for path in tmp_path.glob("*/*")}
    assert chart_names == {"precision_recall.png", "confusion.png", "worst.jpg"}
    result = run_command("detect", "safety", dataset_directory / "val/0.png", "--model", bundle_directory)
    assert [detection["class"] for detection in json.loads(result.stdout)["detections"]] == ["patch"]


def test_exported_models_match_torch_at_another_size_and_support_xavier(bundle_directory):
    bundle = Bundle.from_directory(bundle_directory)
    plan = runs.load_config(bundle_directory).create_plan()
    model = load_averaged_weights(plan.build_model(), runs.get_checkpoint_path(plan, bundle_directory))
    batch = np.stack([render_red_boxes((x, 20, x + 25, 50), size_wh=(160, 64)) for x in (0, 30, 60)])
    scores, xyxy = (output.detach().numpy() for output in model(to_input_tensor(batch)))
    is_confident = scores[:, 0] > 0.3
    assert is_confident.any(axis=1).all()
    spec = bundle.get_network_spec("detector")
    for file, score_tolerance, pixel_tolerance in [(spec.float16, 0.02, 0.2), (spec.int8, 0.2, 3)]:
        exported_scores, exported_xyxy = OnnxRuntimeNetwork(bundle.read_file(file), "").run_batch(batch)
        assert np.abs(exported_scores - scores).max() < score_tolerance
        assert np.abs(exported_xyxy - xyxy).max(axis=1)[is_confident].max() < pixel_tolerance
    assert_xavier_compatible(bundle)


def test_export_reproduces_bundle_from_checkpoint(bundle_directory, tmp_path):
    run_command("export", bundle_directory, "--output", tmp_path)
    expected = Bundle.from_directory(bundle_directory).get_network_spec("detector").float16
    assert Bundle.from_directory(tmp_path).get_network_spec("detector").float16 == expected
    with pytest.raises(UserError, match="no training run"):
        run_command("export", tmp_path)


def test_checkpoint_path_depends_on_labels(dataset_directory, tmp_path):
    plan = runs.TrainingConfig(task="safety", data=[dataset_directory]).create_plan()
    (dataset,) = plan.datasets
    smaller_plan = replace(plan, datasets=[replace(dataset, photos=dataset.photos[1:])])
    assert runs.get_checkpoint_path(plan, tmp_path) != runs.get_checkpoint_path(smaller_plan, tmp_path)


def test_stored_config_keeps_origin_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runs.save_config(runs.TrainingConfig(data=[tmp_path], base_model="safety"), tmp_path / "bundle")
    (config_path,) = tmp_path.rglob("request.json")
    assert json.loads(config_path.read_text())["origin"] == "safety"
    assert runs.load_config(tmp_path / "bundle").base_model == "safety"


def test_augmentation_transforms_labels_with_pixels(dataset_directory):
    recipe = replace(FAST_RECIPE, quarter_turns=True, max_roll_deg=0, hue_shift_deg=0, zoom=(1.5, 2.0))
    sampler = CropSampler([read_dataset(dataset_directory)], ["patch"], recipe)
    rng = np.random.default_rng(0)
    errors_px = []
    for _ in range(60):
        crop = sampler.sample_crop(rng, 96)
        is_red = crop.pixels[..., 2].astype(int) - crop.pixels[..., 0] > 50
        x, y, width, height = cv2.boundingRect(is_red.astype(np.uint8))
        errors_px += [np.abs(box - (x, y, x + width, y + height)).max() for box in crop.xyxy]
    assert len(errors_px) > 40
    assert np.median(errors_px) < 1.2  # The random padding colour can also be red, which causes outliers.


def test_unlabelled_class_receives_no_gradient(dataset_directory):
    plan = TrainingPlan("safety", FAST_RECIPE, ["patch", "unlabelled"], [read_dataset(dataset_directory)])
    model = plan.build_model(pretrained=False)
    pixels, ground_truth = plan.create_batch_factory()(np.random.default_rng(0))
    compute_detector_loss(model, to_input_tensor(pixels), ground_truth).backward()
    class_gradients = torch.stack([layer.bias.grad[4:] for layer in model.predictors])
    patch_gradient, unlabelled_gradient = class_gradients.abs().sum(dim=0)
    assert patch_gradient > 0
    assert unlabelled_gradient == 0


def test_holdout_split_is_disjoint_from_training_split(dataset_directory):
    training, holdout = (set(split.photos) for split in read_dataset(dataset_directory).split_holdout())
    assert (len(training), len(holdout), training & holdout) == (44, 4, set())


def test_target_assignment_is_independent_of_batch_padding(dataset_directory):
    plan = TrainingPlan("safety", FAST_RECIPE, ["patch"], [read_dataset(dataset_directory)])
    pixels, crops = plan.create_sampler().sample_batch(np.random.default_rng(0))
    five_boxes = np.float32([(x, 4, x + 10, 30) for x in range(0, 50, 10)])
    crops[0] = replace(crops[0], xyxy=five_boxes, class_ids=np.zeros(5, int), ignored_xyxy=five_boxes + 30)
    crops[1] = replace(crops[1], xyxy=five_boxes[:0], class_ids=np.zeros(0, int))
    logits, xyxy, centres = plan.build_model(pretrained=False).predict_logits(to_input_tensor(pixels))
    targets, _, loss_mask = assign_targets(logits.sigmoid(), xyxy.mT, centres, GroundTruth.from_crops(crops))
    assert targets[2:].any() and not targets[1].any()
    for index, crop in enumerate(crops):
        single_targets, _, single_mask = assign_targets(
            logits[[index]].sigmoid(), xyxy[[index]].mT, centres, GroundTruth.from_crops([crop])
        )
        assert targets[index].equal(single_targets[0])
        assert loss_mask[index].equal(single_mask[0])
