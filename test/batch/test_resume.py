"""Tests that `detect` and `audit` resume from their checkpoint after an interruption."""

import json
from pathlib import Path

import cv2
import pytest

from batch_runs import AUDIT_ARGUMENTS, DETECT_ARGUMENTS, PHOTO_COUNT, collect_outputs, start_command
from ros_rig import wait_until
from synthetic_images import render_red_boxes


def list_checkpoints():
    return list(Path().glob("cache/grid_perception/progress/*"))


def count_completed_files():
    return sum(path.read_bytes().count(b"null]\n") for path in list_checkpoints())


@pytest.mark.parametrize("arguments", [DETECT_ARGUMENTS, AUDIT_ARGUMENTS], ids=["detect", "audit"])
def test_resumed_run_matches_uninterrupted_run(working_directory, arguments):
    process = start_command(*arguments)
    wait_until(lambda: count_completed_files() > 3, "four completed files")
    process.kill()
    process.communicate()
    checkpoint_path = list_checkpoints()[0]
    checkpoint = checkpoint_path.read_bytes().rpartition(b"null]")[0]
    # Two files become invalid: one's entry is truncated, as by a power failure, and one's photo is modified.
    checkpoint_path.write_bytes(checkpoint[:-9])
    cv2.imwrite("photos/0.jpg", render_red_boxes(size_wh=(500, 100)))

    resumed_outputs, stderr = collect_outputs(start_command(*arguments))
    assert f"Resuming: {checkpoint.count(b'null]') - 1} of {PHOTO_COUNT} files" in stderr
    assert not list_checkpoints()

    uninterrupted_outputs, stderr = collect_outputs(start_command(*arguments))
    assert resumed_outputs == uninterrupted_outputs
    assert "Resuming" not in stderr
    records = [json.loads(line) for line in uninterrupted_outputs[0].splitlines()]
    if arguments is DETECT_ARGUMENTS:
        assert len(records) == PHOTO_COUNT
    else:
        assert records[-1]["counted"] == PHOTO_COUNT


def test_unwritable_cache_logs_warning_and_run_completes(working_directory):
    Path("cache").touch()
    process = start_command("detect", "safety", "photos/1.jpg", "--model", "safety", "--threads", "1")
    (stdout,), stderr = collect_outputs(process)
    assert json.loads(stdout)["width"] == 201
    assert "cannot be resumed" in stderr
