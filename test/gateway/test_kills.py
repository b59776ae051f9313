"""A short, seeded run of the kill benchmark. It includes the RTU where ROS and hat-drivers are installed."""

import importlib.util

import pytest

from benchmarks.gateway_kills import run_kills
from benchmarks.gateway_rig import MOSQUITTO
from grid_perception.deployment.supervisor import get_ros_unavailable_reason


@pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")
def test_killing_processes_loses_no_event(tmp_path):
    has_rtu = bool(importlib.util.find_spec("hat")) and not get_ros_unavailable_reason()
    # On a loaded machine, the broker's autosave may be later than the benchmark's resend_s allows.
    result = run_kills(tmp_path, kill_count=4, seed=1, has_rtu=has_rtu, resend_s=10)
    assert result.lost_count == 0
    assert result.distinct_id_count == result.written_count
    assert result.has_recovered
