import json
import subprocess
import sys

import cv2
import pytest

from synthetic_images import render_red_boxes


def run_command(*arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "grid_perception", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_detect_reports_truncated_photo_and_prints_other_results_in_order(tmp_path):
    photo_directory = tmp_path / "巡检 1"
    (photo_directory / "sub").mkdir(parents=True)
    names = ["a.jpg", "b.jpg", "c.jpg", "sub/a.jpg"]
    for index, name in enumerate(names):
        cv2.imwrite(str(photo_directory / name), render_red_boxes(size_wh=(300 + index, 200)))
    (photo_directory / "b.jpg").write_bytes((photo_directory / "b.jpg").read_bytes()[:900])
    original_bytes = (photo_directory / "a.jpg").read_bytes()

    result = run_command("detect", "safety", photo_directory, "--threads", 2, "--draw", photo_directory)
    assert result.returncode == 1
    assert "b.jpg" in result.stderr
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {"source": str(photo_directory / names[index]), "width": 300 + index, "height": 200, "detections": []}
        for index in (0, 2, 3)
    ]
    assert len(list(photo_directory.glob("*.jpg"))) == 6
    assert (photo_directory / "a.jpg").read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("helmets", [], "unknown task 'helmets'"),
        ("safety", ["--model", "nowhere"], "no model bundle in nowhere"),
        ("safety", ["missing.jpg"], "missing.jpg: no such file"),
    ],
)
def test_invalid_arguments_exit_with_error_message_and_no_output(tmp_path, task, options, message):
    cv2.imwrite(str(tmp_path / "a.png"), render_red_boxes())
    result = run_command("detect", task, tmp_path, *options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_onnx_runtime_writes_no_telemetry(tmp_path, monkeypatch):
    """Check that ONNX Runtime writes no device id or events to the cache, as it does with telemetry on."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    cv2.imwrite(str(tmp_path / "a.png"), render_red_boxes())
    assert run_command("detect", "safety", tmp_path / "a.png").returncode == 0
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["grid_perception"]


def test_help_imports_no_heavy_library():
    result = run_command("--help", python_options=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "detect" in result.stdout and "typer" in imported
    assert not imported & {"numpy", "cv2", "onnxruntime", "pydantic", "torch", "rclpy"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "dataset_name", "min_ap50_by_class"),
    [
        ("safety", "helmets", {"helmet": 0.94, "no_helmet": 0.91}),
        ("component", "insulators", {"insulator": 0.92}),
        (
            "component",
            "line_components",
            {"insulator": 0.75, "damper": 0.82, "fitting": 0.5, "suspension_clamp": 0.4},
        ),
    ],
)
def test_shipped_models_reach_minimum_ap50_on_real_photos(shared_data, task, dataset_name, min_ap50_by_class):
    result = run_command("evaluate", task, "--data", shared_data / dataset_name)
    metrics = json.loads(result.stdout)["classes"]
    for class_name, min_ap50 in min_ap50_by_class.items():
        assert metrics[class_name]["ap50"] >= min_ap50, metrics


@pytest.mark.parametrize(
    ("scene_name", "class_names"),
    [("fuse", ["fuse_closed", "fuse_open"]), ("plate", ["plate_sealed", "plate_unsealed"])],
)
def test_shipped_safety_model_detects_rendered_equipment(tmp_path, scene_name, class_names):
    run_command("render", scene_name, tmp_path, "--held-out", "--count", 30)
    metrics = json.loads(run_command("evaluate", "safety", "--data", tmp_path).stdout)["classes"]
    assert all(metrics[class_name]["ap50"] > 0.5 for class_name in class_names), metrics
