"""Tests of a network outage between a robot and a base station. The scenario is in two_hosts.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.journal.database import open_journal

pytest.importorskip("rclpy", reason="needs ROS")

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net"]


def can_create_network_namespace():
    if not shutil.which("ip"):
        return False
    return subprocess.run([*UNSHARE_COMMAND, "ip", "link", "add", "type", "veth"]).returncode == 0


def read_gap_durations_s(journal_directory):
    """Return the duration of the coverage gaps in a journal, by reason."""
    with open_journal(journal_directory) as journal:
        return {gap.reason: (gap.end_ns - gap.start_ns) / 1e9 for gap in journal.read_gaps()}


def test_link_outage_loses_no_alarm_on_robot_and_records_gap_at_base_station(tmp_path):
    if not can_create_network_namespace():
        pytest.skip("needs iproute2, and permission to create network namespaces")
    write_fixed_box_bundle(tmp_path / "model")
    profile = "detectors: [safety]\nmodels: {safety: {model: model}}\nalarms: {start_up_s: 600}"
    (tmp_path / "profile.yaml").write_text(profile)
    script_path = Path(__file__).parents[1] / "two_hosts.py"
    output = subprocess.check_output([*UNSHARE_COMMAND, sys.executable, script_path, tmp_path], text=True)
    alarms = json.loads(output.splitlines()[0])

    # With the journal on the robot, the base station receives the missed alarm after the outage.
    assert alarms["during"]["near"] == {"no_helmet": True}
    assert alarms["after"]["near"] == {"no_helmet": True, "camera_blind": False}
    assert "the camera sent nothing" in read_gap_durations_s(tmp_path / "near")
    # With the journal at the base station, the outage is recorded as a coverage gap.
    assert alarms["during"]["far"] == {"no_helmet": True, "detector_silent": True}
    assert alarms["after"]["far"] == {"no_helmet": True, "detector_silent": False}
    assert read_gap_durations_s(tmp_path / "far")["the detector was silent"] >= alarms["outage_s"] - 1
