"""The process that runs one or more detector nodes: `detectors component safety [--ros-args ...]`."""

from __future__ import annotations

import os
import sys

import cv2
from rclpy.utilities import remove_ros_args

from grid_perception.core.errors import UserError
from grid_perception.core.heap import configure_heap_retention
from grid_perception.inspectors import TASKS, check_task
from grid_perception.nodes.camera import CameraFeedRegistry
from grid_perception.nodes.detector_node import DetectorNode
from grid_perception.nodes.process import run_nodes
from grid_perception.profiles.profile import SLOW_TASKS


def create_detector_nodes(tasks: list[str]) -> list[DetectorNode]:
    """Create one node for each task, with shared camera subscriptions.

    Raises:
        UserError: `tasks` is empty or has an unknown task, or a parameter is invalid.
    """
    if not tasks:
        raise UserError(f"name the detectors to run, from {', '.join(TASKS)}")
    for task in tasks:
        check_task(task)
    feed_registry = CameraFeedRegistry()
    return [DetectorNode(task, feed_registry) for task in tasks]


def main() -> None:
    """Run the detectors named on the command line until SIGINT or SIGTERM."""
    tasks = list(dict.fromkeys(remove_ros_args(sys.argv)[1:]))
    if set(tasks) <= SLOW_TASKS:
        os.nice(10)  # A thread inherits its priority, so this must precede the first thread.
    configure_heap_retention()
    cv2.setNumThreads(1)  # OpenCV's thread pool would compete with the detectors' own threads.
    run_nodes(lambda: create_detector_nodes(tasks))
