"""The names that image_transport gives to the topics of one camera."""

from __future__ import annotations

import posixpath
import re

_TRANSPORT_SUFFIX_PATTERN = re.compile(r"/(compressed|ffmpeg|foxglove|theora|zstd|h26[45])$")


def strip_transport(topic: str) -> str:
    """Return `topic` without its transport's suffix and its outer slashes."""
    return _TRANSPORT_SUFFIX_PATTERN.sub("", topic).strip("/")


def derive_camera_info_topic(image_topic: str) -> str:
    """Return the name of the CameraInfo topic beside `image_topic`. A relative name stays relative."""
    return posixpath.join(posixpath.dirname(_TRANSPORT_SUFFIX_PATTERN.sub("", image_topic)), "camera_info")
