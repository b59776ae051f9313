"""Starts, restarts and stops the processes of a profile without the `launch` package."""

from __future__ import annotations

import ctypes
import importlib.util
import logging
import signal
import subprocess
import sys
import time
from typing import IO, Sequence

from grid_perception.core.errors import UserError
from grid_perception.deployment.process_plan import RESPAWN_DELAY_S, ProcessSpec

_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h
_STOP_TIMEOUT_S = 4.0
_USER_ERROR_STATUS = 2  # the exit status for an invalid parameter, which a restart cannot fix
_logger = logging.getLogger(__name__)


def get_ros_unavailable_reason() -> str:
    """Return why the nodes cannot run in this environment, or an empty string if they can."""
    if importlib.util.find_spec("rclpy") is None:
        return "ROS 2 is not sourced; source it, or run this command through scripts/with-env"
    messages_spec = importlib.util.find_spec("grid_perception.msg")
    if messages_spec is None or messages_spec.origin is None:  # A pip install has only the .msg files.
        return "the messages of grid_perception are not built; run `colcon build` and source its workspace"
    return ""


class Supervisor:
    """Runs processes for the duration of a `with` block. Call `poll_processes` periodically."""

    def __init__(self, processes: Sequence[ProcessSpec], output: IO[bytes] | None = None) -> None:
        """Store the plan. `output` receives the children's stdout and stderr; None inherits them."""
        if reason := get_ros_unavailable_reason():
            raise UserError(reason)
        self._specs = {process.name: process for process in processes}
        self._output = output
        self._restart_times_s: dict[str, float] = {}
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Supervisor:
        for name in self._specs:
            self._start_process(name)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children.values():
            child.terminate()
        deadline_s = time.monotonic() + _STOP_TIMEOUT_S
        for name, child in self.children.items():
            try:
                child.wait(max(0.0, deadline_s - time.monotonic()))
            except subprocess.TimeoutExpired:
                _logger.warning("%s did not stop within %.0f s, and was killed", name, _STOP_TIMEOUT_S)
                child.kill()
                child.wait()

    def poll_processes(self) -> None:
        """Schedule a restart for each process that has exited, and perform the restarts that are due.

        Raises:
            UserError: An essential process rejected its parameters, or a process without `respawn` failed.
        """
        for name, child in list(self.children.items()):
            exit_status = child.poll()
            if exit_status is None:
                continue
            del self.children[name]
            respawn = self._specs[name].respawn
            if exit_status == _USER_ERROR_STATUS and not self._specs[name].is_essential:
                _logger.error("%s cannot start, and is not restarted; its log gives the cause", name)
                continue
            if exit_status == _USER_ERROR_STATUS or (exit_status != 0 and not respawn):
                raise UserError(
                    f"the {name} process ended with status {exit_status}; its log gives the cause"
                )
            if respawn:
                _logger.warning("%s ended with status %d; restarting it", name, exit_status)
                self._restart_times_s[name] = time.monotonic() + RESPAWN_DELAY_S
        for name, restart_time_s in list(self._restart_times_s.items()):
            if restart_time_s <= time.monotonic():
                del self._restart_times_s[name]
                self._start_process(name)

    def _start_process(self, name: str) -> None:
        spec = self._specs[name]
        prctl = ctypes.CDLL(None).prctl
        self.children[name] = subprocess.Popen(
            [sys.executable, "-m", "grid_perception.nodes", spec.executable, *spec.arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            # If the supervisor gets SIGKILL, no orphan may keep the journal's lock from the next run.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        _logger.info("%s started with pid %d", name, self.children[name].pid)
