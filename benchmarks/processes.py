"""Helpers that publish camera images to node processes and measure their resource use."""

from __future__ import annotations

import array
import contextlib
import os
from pathlib import Path
from typing import Any, Iterator

from sensor_msgs.msg import Image

from grid_perception.core.arrays import Pixels
from grid_perception.deployment.middleware import LARGE_IMAGES_PROFILE
from grid_perception.nodes.process import spin_background_node


@contextlib.contextmanager
def spin_camera_node(use_large_images_profile: bool = True) -> Iterator[Any]:
    """Yield a node that spins in the background, for publishing camera images.

    Args:
        use_large_images_profile: Whether the node uses the Fast DDS profile that is shipped for raw images.
            Child processes do not inherit it.
    """
    if use_large_images_profile:
        os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(LARGE_IMAGES_PROFILE)
    with spin_background_node("camera") as node:
        os.environ.pop("FASTRTPS_DEFAULT_PROFILES_FILE", None)
        yield node


def create_image_message(pixels: Pixels) -> Image:
    """Return `pixels` as an unstamped bgr8 Image message."""
    height, width = pixels.shape[:2]
    data = array.array("B", pixels.tobytes())
    return Image(height=height, width=width, step=3 * width, encoding="bgr8", data=data)


def read_cpu_time_s(pid: int) -> float:
    """Return the total CPU time of the live threads of process `pid`."""
    schedstat_paths = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in schedstat_paths) / 1e9


def read_memory_mb(pid: int, field_name: str = "Pss") -> float:
    """Return one field of `/proc/<pid>/smaps_rollup`, in megabytes.

    "Pss" divides shared libraries among the processes that map them.
    "Anonymous" is the heap, which shows leaks.
    """
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.split(f"{field_name}:")[1].split()[0]) / 1024
