"""Tests of how the supervisor treats a process that rejects its parameters."""

import subprocess
import sys

import pytest

from grid_perception.core.errors import UserError
from grid_perception.deployment import supervisor
from grid_perception.deployment.process_plan import ProcessSpec


@pytest.mark.parametrize("is_essential", [True, False])
def test_only_essential_process_that_cannot_start_stops_the_others(monkeypatch, caplog, is_essential):
    monkeypatch.setattr(supervisor, "get_ros_unavailable_reason", lambda: "")
    instance = supervisor.Supervisor([ProcessSpec("node", "node", [], is_essential=is_essential)])
    instance.children["node"] = subprocess.Popen([sys.executable, "-S", "-c", "raise SystemExit(2)"])
    instance.children["node"].wait()
    if is_essential:
        with pytest.raises(UserError, match="ended with status 2"):
            instance.poll_processes()
    else:
        instance.poll_processes()
        assert "node cannot start, and is not restarted" in caplog.text
