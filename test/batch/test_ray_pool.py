"""Tests of `detect`, `audit` and `survey` on a Ray cluster on the loopback interface."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from batch_runs import AUDIT_ARGUMENTS, DETECT_ARGUMENTS, collect_outputs, start_command
from ros_rig import TIMEOUT_S, get_parent_pids, wait_until
from survey_flights import write_survey_profile


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def ray_cluster(working_directory, monkeypatch):
    """Start a single-node cluster on the loopback interface, and yield its address and its head's PID."""
    pytest.importorskip("ray", reason="needs the cluster extra")
    # Without this file, Ray queries cloud metadata services, even with usage statistics disabled.
    (working_directory / "ray_bootstrap_config.yaml").write_text("{}")
    offline_environment = {
        "HOME": str(working_directory),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray sends a report that statistics are disabled.
    }
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    port = find_free_port()
    options = ["--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}", "--num-cpus=2"]
    options += ["--num-gpus=0", "--include-dashboard=false", "--object-store-memory=80000000"]
    log_path = working_directory / "ray.log"
    with tempfile.TemporaryDirectory() as ray_directory, log_path.open("wb") as log:
        head = subprocess.Popen(
            [sys.executable, "-m", "ray.scripts.scripts", "start", *options, f"--temp-dir={ray_directory}"],
            env={**os.environ, **offline_environment, "PYTHONUNBUFFERED": "1"},
            stdout=log,
            stderr=log,
        )
        try:
            wait_until(lambda: "--block" in log_path.read_text() or head.poll(), "the cluster")
            assert head.poll() is None, log_path.read_text()
            yield f"127.0.0.1:{port}", head.pid
        finally:
            head.terminate()
            head.wait(TIMEOUT_S)


def find_busy_workers(head_pid):
    """Return the PIDs of the grandchildren of `head_pid` that are running a job."""
    parent_pids = get_parent_pids()
    worker_pids = []
    for pid, raylet_pid in parent_pids.items():
        if parent_pids.get(raylet_pid) != head_pid:
            continue
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::_run_job"):
                worker_pids.append(pid)
    return worker_pids


def test_cluster_output_matches_local_output_after_worker_crash(ray_cluster):
    address, head_pid = ray_cluster
    Path("photos/7.jpg").write_bytes(b"not a photo")
    for arguments, error_prefix in ((DETECT_ARGUMENTS, "not inspected"), (AUDIT_ARGUMENTS, "not counted")):
        process = start_command(*arguments, "--ray", address)
        worker_pids = wait_until(lambda: find_busy_workers(head_pid), "a busy worker")
        os.kill(worker_pids[0], signal.SIGKILL)
        cluster_outputs, stderr = collect_outputs(process, expected_status=1)
        local_outputs, _ = collect_outputs(start_command(*arguments), expected_status=1)
        assert cluster_outputs == local_outputs
        assert "7.jpg: the data is damaged" in stderr
        assert stderr.count(error_prefix) == 1

    profile_path = write_survey_profile(Path())
    arguments = ["survey", "photos/1.jpg", "photos/7.jpg", "--profile", profile_path, "--output", "survey"]
    (stdout, *_), stderr = collect_outputs(start_command(*arguments, "--ray", address), expected_status=1)
    assert stdout.startswith("survey/work-list.html")
    assert "7.jpg: the data is damaged" in stderr and "defects: 1" in stderr


def test_unreachable_cluster_error_names_address(working_directory):
    pytest.importorskip("ray", reason="needs the cluster extra")
    address = f"127.0.0.1:{find_free_port()}"
    _, stderr = collect_outputs(start_command(*DETECT_ARGUMENTS, "--ray", address), expected_status=2)
    assert f"no Ray cluster at {address}" in stderr
