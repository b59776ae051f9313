"""Tests `train --from`."""

import json

import numpy as np
import pytest
import torch

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.self_test import SelfTest
from grid_perception.inspectors import TASKS, load_inspector
from grid_perception.training.export import exporter
from grid_perception.training.loop import to_input_tensor
from grid_perception.training.tasks.fine_tuning import BaseBundle, open_base_bundle
from grid_perception.training.tasks.runs import TrainingConfig
from training_runs import run_command, write_box_dataset
from xavier_limits import assert_xavier_compatible


def load_self_test(bundle):
    return SelfTest.from_bytes(bundle.read_file(bundle.get_network_spec("detector").self_test))


@pytest.mark.parametrize("task", TASKS)
def test_restored_detector_preserves_outputs_and_initialises_new_class(task):
    bundle = open_base_bundle(task)
    self_test = load_self_test(bundle)
    expected_scores, expected_xyxy = self_test.outputs
    class_names = bundle.manifest.get_classes_by_detector()["detector"]
    model = BaseBundle(bundle, []).restore_model(["new", *class_names[::-1]])
    with torch.no_grad():
        scores, xyxy = model(to_input_tensor(self_test.batch))
    np.testing.assert_allclose(xyxy, expected_xyxy, rtol=0.02, atol=0.5)
    np.testing.assert_allclose(scores[:, 0], 0.002, atol=1e-4)
    restored_scores = scores[:, 1:].flip(1).numpy()
    if task == "strand":
        # Strand scores are not per-class sigmoids, so only the top class is reproduced, and approximately.
        is_confident = expected_scores.max(axis=1) > 0.3
        assert (restored_scores.argmax(axis=1) == expected_scores.argmax(axis=1))[is_confident].all()
        np.testing.assert_allclose(restored_scores.max(axis=1), expected_scores.max(axis=1), atol=0.2)
    else:
        np.testing.assert_allclose(restored_scores, expected_scores, atol=0.01)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """Fine-tune the safety model on red boxes, and return the directory that holds set/ and bundle/."""
    directory = tmp_path_factory.mktemp("tuned")
    write_box_dataset(directory / "set/train", 0, 24)
    write_box_dataset(directory / "set/val", 1, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory))
        patch.setattr(exporter, "_PROBE_TIMEOUT_CPU_S", 1)
        path_options = "--data", directory / "set", "--output", directory / "bundle"
        size_options = "--side", 128, "--crop", 64, "--batch", 8, "--steps", 60
        run_command("train", "--from", "safety", *path_options, *size_options)
    return directory


@pytest.mark.parametrize(("options", "precision"), [([], "int8"), (["--float"], "float")])
def test_fine_tuning_learns_new_class(run_directory, options, precision):
    result = run_command(
        "evaluate", "safety", "--model", run_directory / "bundle", "--data", run_directory / "set", *options
    )
    summary = json.loads(result.stdout)
    assert summary["backend"] == f"onnxruntime {precision}"
    assert summary["classes"]["patch"]["ap50"] > 0.7


def test_fine_tuning_preserves_detections_of_inherited_classes(run_directory):
    base_inspector = load_inspector("safety", None, "onnxruntime")
    tuned_inspector = load_inspector("safety", run_directory / "bundle", "onnxruntime")
    frame = Frame(load_self_test(base_inspector.bundle).batch[0])
    expected = base_inspector.detector.detect_frame(frame, 128)
    actual = tuned_inspector.detector.detect_frame(frame, 128)
    actual = actual[np.array(actual.names) != "patch"]
    assert len(expected) and actual.names == expected.names
    assert np.array_equal(actual.xyxy, expected.xyxy)
    assert np.array_equal(actual.scores, expected.scores)
    assert_xavier_compatible(tuned_inspector.bundle)


def test_repeated_fine_tuning_inherits_only_required_networks(run_directory, tmp_path):
    write_box_dataset(tmp_path / "heads", 0, 2, "helmet")
    base_classes = open_base_bundle("safety").manifest.classes
    for dataset_path, expected in [
        (run_directory / "set", [base_classes]),
        (tmp_path / "heads", [["patch"], [None if name == "helmet" else name for name in base_classes]]),
    ]:
        plan = TrainingConfig(base_model=str(run_directory / "bundle"), data=[dataset_path]).create_plan()
        manifest = plan.base_bundle.merge_base_networks(plan.base_bundle.bundle.manifest, tmp_path)
        assert [detector.classes for detector in manifest.inherited.values()] == expected
    plan = TrainingConfig(base_model="safety", data=[tmp_path / "heads"], classes=["helmet"]).create_plan()
    assert not plan.base_bundle.inherited_classes


def test_fine_tuning_rejects_invalid_options(run_directory, tmp_path):
    arguments = "train", "--data", run_directory / "set", "--output", run_directory / "bundle", "--from"
    manifest = open_base_bundle("safety").manifest.model_copy(update={"recipe": "ssd_cbam"})
    Bundle(tmp_path, manifest).save_manifest()
    for extra_arguments, message in [
        ([run_directory / "bundle"], "would overwrite"),
        (["safety", "--recipe", "mspf_dn"], "keeps the bundle's network"),
        (["safety", "--task", "strand"], "is for safety"),
        (["safty"], "no model bundle"),
        ([tmp_path], "ssd_cbam bundle cannot"),
    ]:
        with pytest.raises(UserError, match=message):
            run_command(*arguments, *extra_arguments)
