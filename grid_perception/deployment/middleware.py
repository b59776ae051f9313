"""Advice on receiving large frames, which depends on the ROS middleware."""

from __future__ import annotations

from grid_perception import get_resource_path

DEFAULT_MIDDLEWARE = "rmw_fastrtps_cpp"  # of Humble and Jazzy
LARGE_IMAGES_PROFILE = get_resource_path("config") / "fastdds_large_images.xml"


def is_fast_dds(middleware: str) -> bool:
    """Return whether the RMW implementation named `middleware` uses Fast DDS."""
    return middleware.startswith("rmw_fastrtps")


def format_large_frame_advice(middleware: str) -> str:
    """Return how to stop the RMW implementation named `middleware` from losing large best-effort frames."""
    advice = "Best effort loses large frames: make the camera reliable"
    if is_fast_dds(middleware):
        return f"{advice}, or start both ends with FASTRTPS_DEFAULT_PROFILES_FILE={LARGE_IMAGES_PROFILE}"
    if middleware == "rmw_cyclonedds_cpp":
        return f"{advice}, or raise net.core.rmem_max, and SocketReceiveBufferSize in CYCLONEDDS_URI"
    return advice
