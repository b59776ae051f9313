"""Helpers that run `detect` and `audit` as subprocesses on a directory of photos."""

import subprocess
import sys
from pathlib import Path

import cv2

from fixed_box_bundle import write_fixed_box_bundle
from ros_rig import TIMEOUT_S
from synthetic_images import render_red_boxes

PHOTO_COUNT = 30
DETECT_ARGUMENTS = ["detect", "safety", "photos", "--model", "safety", "--threads", "1"]
AUDIT_ARGUMENTS = ["audit", "photos", "--model", "component", "--threads", "1"]


def set_up_working_directory(directory, monkeypatch):
    """Write the photos and two slow bundles to `directory`, and use it as working and cache directory.

    Each photo has a different width, and therefore a different detected box.
    """
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
    Path("photos").mkdir()
    for index in range(PHOTO_COUNT):
        cv2.imwrite(f"photos/{index}.jpg", render_red_boxes(size_wh=(200 + index, 100)))
    for task in ("safety", "component"):
        write_fixed_box_bundle(directory / task, task, delay_iterations=60)
    manifest = Path("component/manifest.json")
    manifest.write_text(manifest.read_text().replace("no_helmet", "insulator"))


def start_command(*arguments):
    """Start `grid-perception` with `arguments` and return the process."""
    command = [sys.executable, "-m", "grid_perception", *arguments]
    # A shell's background job ignores SIGINT, and its children would inherit that.
    command = ["env", "--default-signal=INT", *command]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def collect_outputs(process, expected_status=0):
    """Wait for `process` and assert its exit status.

    Returns:
        A list of its stdout and the contents of each file in audit/, and its stderr.
    """
    stdout, stderr = process.communicate(timeout=5 * TIMEOUT_S)
    assert process.returncode == expected_status, stderr
    return [stdout, *(path.read_bytes() for path in sorted(Path().glob("audit/*")))], stderr
