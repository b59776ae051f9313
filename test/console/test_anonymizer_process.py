"""The live view's anonymizer process."""

import functools
import os
import subprocess

import numpy as np
import pytest

from grid_perception.console.anonymizer_process import IdleProcessAnonymizer
from grid_perception.core.detections import label_boxes
from grid_perception.core.errors import UserError
from grid_perception.inspectors.anonymizer import FaceAnonymizer

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 256, 3), np.uint8)
HEAD = label_boxes([("no_helmet", (100, 2, 124, 28))])


@pytest.fixture
def anonymizer(monkeypatch):
    """Start the child in its own scheduling group, where other tests cannot starve it."""
    monkeypatch.setattr(subprocess, "Popen", functools.partial(subprocess.Popen, start_new_session=True))
    anonymizer = IdleProcessAnonymizer()
    yield anonymizer
    anonymizer.close()


def test_child_has_idle_policy_and_is_replaced_after_a_crash(anonymizer):
    expected = FaceAnonymizer().pixelate_faces(PIXELS, HEAD)
    assert (expected != PIXELS).any()
    np.testing.assert_array_equal(anonymizer.pixelate_faces(PIXELS, HEAD), expected)
    assert os.sched_getscheduler(anonymizer.process.pid) == os.SCHED_IDLE
    assert os.sched_getscheduler(0) != os.SCHED_IDLE

    anonymizer.process.kill()
    with pytest.raises(UserError, match="exited"):
        anonymizer.pixelate_faces(PIXELS, HEAD)
    np.testing.assert_array_equal(anonymizer.pixelate_faces(PIXELS, HEAD), expected)

    anonymizer.process.stdin.close()  # as when the console is killed
    assert anonymizer.process.wait(timeout=120) == 0
