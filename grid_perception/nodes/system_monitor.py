"""Diagnostic warnings for conditions that raise no alarm: clock jumps, restarts and low disk space."""

from __future__ import annotations

import shutil
import time
from pathlib import Path

from rclpy.node import Node

from grid_perception.core.expiring_warnings import ExpiringWarnings
from grid_perception.inspectors import TASKS

_WARNING_LIFETIME_S = 10.0  # how long a transient fault stays in the diagnostics
_CLOCK_JUMP_THRESHOLD_S = 30.0  # between two polls; fast bag playback gains much less
_MIN_FREE_DISK_MB = 20
_PUBLISHERS_PER_DETECTOR = 2  # of observations: one for video and one for photos


class SystemMonitor:
    """Monitors the clock of `node`, the detectors' publishers, and the disk that holds `data_dir`."""

    def __init__(self, node: Node, data_dir: Path) -> None:
        self._node = node
        self._data_dir = data_dir
        self._last_node_time_s = 0.0
        self._last_steady_time_s = 0.0
        self._publisher_gids: dict[str, set[bytes]] = {}  # of the observation topics, by task
        self._transient_warnings = ExpiringWarnings()

    def poll_warnings(self) -> list[str]:
        """Run the checks and return the current warnings. Call it once a second."""
        self._detect_clock_jump()
        self._detect_restarts()
        self._transient_warnings.remove_expired(_WARNING_LIFETIME_S)
        return [*self._transient_warnings.list_warnings(), *self._check_disk_space()]

    def _detect_clock_jump(self) -> None:
        node_time_s = self._node.get_clock().now().nanoseconds / 1e9
        steady_time_s = time.monotonic()
        jump_s = (node_time_s - self._last_node_time_s) - (steady_time_s - self._last_steady_time_s)
        # Simulated time is zero until the first /clock message.
        if self._last_node_time_s and abs(jump_s) > _CLOCK_JUMP_THRESHOLD_S:
            direction = "ahead" if jump_s > 0 else "back"
            self._transient_warnings.record_warning(f"the clock jumped {direction} by {abs(jump_s):.0f} s")
        self._last_node_time_s, self._last_steady_time_s = node_time_s, steady_time_s

    def _detect_restarts(self) -> None:
        """Record a warning for each new publisher GID, since a respawn is too fast for `detector_silent`."""
        for task in TASKS:
            topic = self._node.resolve_topic_name(f"{task}_detector/observations")
            publishers = self._node.get_publishers_info_by_topic(topic)
            gids = {bytes(publisher.endpoint_gid) for publisher in publishers}
            previous = self._publisher_gids.get(task, set())
            # The discovery of a detector's second publisher is no restart.
            is_replaced = gids.isdisjoint(previous) or len(gids | previous) > _PUBLISHERS_PER_DETECTOR
            if previous and gids - previous and is_replaced:
                self._transient_warnings.record_warning(f"the {task} detector has restarted")
            if gids:
                self._publisher_gids[task] = gids

    def _check_disk_space(self) -> list[str]:
        try:
            free_mb = shutil.disk_usage(self._data_dir).free / 1e6
        except OSError:  # The journal writer reports an inaccessible directory.
            return []
        if free_mb < _MIN_FREE_DISK_MB:
            return [f"the journal's disk has only {free_mb:.0f} MB free"]
        return []
