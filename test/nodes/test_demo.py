"""End-to-end tests of `make demo`."""

import re
import subprocess
import sys

import cv2
import pytest

from grid_perception.sources.photos import encode_jpeg
from synthetic_images import render_red_boxes

pytest.importorskip("rclpy", reason="needs ROS")
# Importing torch fails, as it does for `make demo` on a fresh clone.
DEMO_PROGRAM = """
import runpy, sys
sys.modules["torch"] = None
runpy.run_module("grid_perception.demo", run_name="__main__")
"""


def run_demo(working_directory, *input_paths):
    command = [sys.executable, "-c", DEMO_PROGRAM, *input_paths]
    return subprocess.run(
        command, cwd=working_directory, capture_output=True, text=True, timeout=900, check=False
    )


def test_demo_detects_half_thrown_switch_and_broken_strand(tmp_path):
    result = run_demo(tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"ALARM (\w+)", result.stdout) == ["switch_not_thrown", "strand_defect"]
    assert re.search(r"Found:.* insulator\b", result.stdout)
    (output_directory,) = (tmp_path / "demo-output").iterdir()
    image_paths = (output_directory / "pictures").iterdir()
    assert {path.name.split("-")[0] for path in image_paths} == {"patrol", "flight"}
    assert "data:image/jpeg" in (output_directory / "report.html").read_text()
    assert f"grid-perception console demo-output/{output_directory.name}/journal" in result.stdout


def test_demo_inspects_user_photos_and_video_and_reports_truncated_file(tmp_path):
    input_directory = tmp_path / "my 照片"
    input_directory.mkdir()
    jpeg = encode_jpeg(render_red_boxes())
    (input_directory / "wall.JPG").write_bytes(jpeg)
    (input_directory / "cut.jpg").write_bytes(jpeg[:900])
    video = cv2.VideoWriter(
        str(input_directory / "walk.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 240)
    )
    for index in range(5):
        video.write(render_red_boxes(seed=index))
    video.release()
    result = run_demo(tmp_path, input_directory)
    assert result.returncode == 1
    assert "cut.jpg: the JPEG data is truncated" in result.stderr
    assert "Frames: 6. Alarms: 0." in result.stdout
    assert list(tmp_path.glob("demo-output/*/pictures/wall.jpg"))
