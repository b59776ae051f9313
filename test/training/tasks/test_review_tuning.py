"""Tests fine-tuning on an export of reviewed alarms."""

import numpy as np
import pytest
import torch

from alarm_driver import AlarmDriver, FakeDetection, render_wall_jpeg
from grid_perception.core import boxes
from grid_perception.core.frame import Frame
from grid_perception.datasets.export import export_dataset
from grid_perception.inference.bundle import Bundle
from grid_perception.inspectors import load_inspector
from grid_perception.training.data.crops import Crop, CropSampler, CropSettings
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.export import exporter
from grid_perception.training.tasks import detector
from grid_perception.training.tasks.distillation import DistillationLoss
from grid_perception.training.tasks.runs import TrainingConfig
from training_runs import run_command


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    """Return an export with a confirmed broken insulator, and a rejected nest and head in other images."""
    driver = AlarmDriver(tmp_path_factory.mktemp("reviews"))
    findings = ("insulator_broken", "confirm"), ("bird_nest", "reject"), ("no_helmet", "confirm")
    for index, (class_name, action) in enumerate(findings):
        driver.feed_frames(
            [FakeDetection(class_name, class_name)], is_photo=True, jpeg=render_wall_jpeg(index)
        )
        assert driver.execute_command(action, f"alarm-{index + 1}")[0]
    export_dataset([driver.data_dir], "coco", driver.data_dir / "set")
    return driver.data_dir / "set"


class CellLogits(torch.nn.Module):
    """A detector of two classes whose parameters are the logits of cells at x = 10, 50, 90, ..."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(1, 2, 9))

    def predict_logits(self, _pixels):
        centres = torch.stack([10 + 40 * torch.arange(9.0), torch.full((9,), 10.0)])
        return self.logits, torch.cat([centres - 10, centres + 10])[None], centres


def test_crops_supervise_only_the_reviewed_boxes(dataset_path):
    classes = ["insulator_broken", "bird_nest"]
    settings = CropSettings(zoom=(1, 1), crop_sides=(128,))
    sampler, rng = CropSampler([read_dataset(dataset_path)], classes, settings), np.random.default_rng(0)
    crops = [sampler.sample_crop(rng, 128) for _ in range(60)]
    supervised_areas = np.array([128**2 - boxes.compute_areas(crop.ignored_xyxy).sum() for crop in crops])
    has_label = np.array([len(crop.xyxy) > 0 for crop in crops])
    assert supervised_areas.max() < 1.05 * 40**2
    assert (supervised_areas[~has_label] > 0.9 * 40**2).sum() >= 15  # around the hard negative
    assert has_label.sum() >= 5 and all(crop.is_detection.all() for crop in crops)


@pytest.mark.parametrize(("is_detection", "expected_target"), [(True, 0.731), (False, 1.0)])
def test_loss_raises_labels_lowers_rejections_and_holds_other_cells(is_detection, expected_target):
    model = CellLogits()
    xyxy, ignored_xyxy = np.array([[[0, 0, 20, 20]], [[70, 0, 110, 20]]], np.float32)
    crop = Crop(None, xyxy, np.array([0]), ignored_xyxy, np.array([True, False]), np.array([is_detection]))
    compute_loss = DistillationLoss(model)
    compute_loss(model, torch.zeros(1), GroundTruth.from_crops([crop])).backward()
    targets = 0.5 - model.logits.grad[0, :, :3]
    np.testing.assert_allclose(targets, [[expected_target, 0, 0.5], [0.5, 0.5, 0.5]], atol=0.001)


def test_reviews_of_other_tasks_are_left_out_and_keep_the_thresholds(dataset_path):
    plan = TrainingConfig(base_model="safety", data=[dataset_path]).create_plan()
    assert plan.classes == ["no_helmet"]
    assert not plan.datasets[0].split_holdout()[1].classes


@pytest.mark.slow
def test_reviews_train_every_network_that_raises_their_alarms(dataset_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(exporter, "_PROBE_TIMEOUT_CPU_S", 0.2)
    monkeypatch.setattr(detector, "_MAX_CALIBRATION_BATCHES", 1)
    options = (
        "--data",
        dataset_path,
        "--output",
        tmp_path / "bundle",
        "--crop",
        64,
        "--batch",
        2,
        "--steps",
        2,
    )
    run_command("train", "--from", "component", *options)
    base, tuned = (
        load_inspector("component").bundle.manifest,
        Bundle.from_directory(tmp_path / "bundle").manifest,
    )
    assert tuned.thresholds == base.thresholds
    assert tuned.networks.keys() == base.networks.keys()
    assert all(tuned.networks[name].float16 != spec.float16 for name, spec in base.networks.items())
    inspector = load_inspector("component", tmp_path / "bundle", min_score=0.001)
    assert len(inspector.inspect(Frame(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8))))
