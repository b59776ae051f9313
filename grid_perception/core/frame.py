"""An image with its timestamp and source, and image resizing."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import cv2

from grid_perception.core.arrays import Pixels, SizeWH
from grid_perception.core.capture import Capture

_GREY_SAMPLE_WH = (96, 96)


@dataclass(frozen=True, eq=False)
class Frame:
    """Holds one upright BGR image and its metadata. Detectors share frames, so `pixels` is read-only."""

    pixels: Pixels  # height x width x 3, BGR
    stamp_ns: int = 0
    frame_id: str = ""
    source: str = ""  # a path or a topic
    still: bool = False  # the public spelling of `is_photo`
    source_size_wh: SizeWH | None = None  # set if the image was decoded at reduced resolution
    rotation_deg: int = 0  # the clockwise rotation that made the camera's image upright
    received_ns: int = 0  # the node's or recorder's time at which the image arrived, or 0
    capture: Capture = field(default_factory=Capture)
    _resize_cache: dict[SizeWH, Pixels] = field(default_factory=dict, init=False, repr=False)
    _resize_lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor arguments only, omitting the resize cache and its lock."""
        return Frame, tuple(getattr(self, attribute.name) for attribute in fields(self) if attribute.init)

    @property
    def is_photo(self) -> bool:
        """Return True for an independent photo, and False for a video frame."""
        return self.still

    @property
    def size_wh(self) -> SizeWH:
        """Return the full size of the upright image, which is the coordinate system of detections."""
        return self.source_size_wh or (self.pixels.shape[1], self.pixels.shape[0])

    @cached_property
    def grey_sample(self) -> Pixels:
        """Return a 96x96 greyscale copy, sampled by nearest neighbour to preserve sensor noise."""
        sample = cv2.resize(self.pixels, _GREY_SAMPLE_WH, interpolation=cv2.INTER_NEAREST)
        return cv2.cvtColor(sample, cv2.COLOR_BGR2GRAY)  # type: ignore[return-value]

    def get_resized_pixels(self, size_wh: SizeWH) -> Pixels:
        """Return the image resized to `size_wh`. The result is cached and shared between threads."""
        with self._resize_lock:
            if size_wh not in self._resize_cache:
                self._resize_cache[size_wh] = resize_image(self.pixels, size_wh)
            return self._resize_cache[size_wh]


def resize_image(pixels: Pixels, size_wh: SizeWH) -> Pixels:
    """Resize `pixels` to `size_wh` without aliasing. An image of that size is returned without a copy."""
    width, height = size_wh
    # Bilinear halving averages 2x2 blocks, and is several times faster than INTER_AREA.
    while pixels.shape[1] > 2 * width and pixels.shape[0] > 2 * height:
        half_wh = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half_wh)  # type: ignore[assignment]
    if pixels.shape[:2] == (height, width):
        return pixels
    return cv2.resize(pixels, size_wh)  # type: ignore[return-value]


def fit_size(size_wh: SizeWH, long_side: int, multiple: int = 1) -> SizeWH:
    """Scale `size_wh` so that its longer side is `long_side`, rounding both sides to `multiple`.

    Rounding changes the aspect ratio by a few per cent, which costs a network less than padding does.
    """
    scale = long_side / max(size_wh)
    width, height = (max(1, round(side * scale / multiple)) * multiple for side in size_wh)
    return width, height
