"""Input images and bags for the benchmarks, generated on first use."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable

import cv2
import numpy as np

from grid_perception.core.frame import Frame
from grid_perception.sources import read_frames
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.synthetic.conductor import render_flight_frames
from grid_perception.synthetic.switch import View, build_control_panel, render_frames

_FULL_HD_WH = (1920, 1080)
_LARGE_PHOTO_WH = (6000, 4000)


@dataclass
class BenchmarkInputs:
    """Writes each input under `temporary_directory` when its property is first read."""

    temporary_directory: Path
    effort: float = 1.0  # scales input sizes and round counts
    frame_source: Path | None = None  # real photos that replace the rendered frames
    survey_source: Path | None = None  # real high-resolution photos that replace the rendered ones

    def scale_count(self, default_count: int) -> int:
        """Return `default_count` multiplied by `effort` and rounded, with a minimum of 1."""
        return max(1, round(default_count * self.effort))

    @cached_property
    def frame_directory(self) -> Path:
        """Return a directory of 1080p JPEGs for the safety and component detectors."""
        return self._write_images("frames", _read_or_render_frames(self.frame_source), _FULL_HD_WH, 16)

    @cached_property
    def panel_directory(self) -> Path:
        """Return a directory of 1080p JPEGs of a control panel."""
        views = (View(yaw_deg=yaw_deg) for yaw_deg in range(-24, 24, 6))
        return self._write_images(
            "panels", render_frames(build_control_panel(0, [0, 45, 90]), views), _FULL_HD_WH, 8
        )

    @cached_property
    def standing_panel_directory(self) -> Path:
        """Return a directory of 1080p video frames of a control panel, which differ by noise and flicker."""
        frames = render_frames(build_control_panel(0, [0, 45, 90]), itertools.repeat(View()))
        return self._write_images("standing", frames, _FULL_HD_WH, 40)

    @cached_property
    def panning_directory(self) -> Path:
        """Return a directory of 1080p video frames that pan across the first photo of a line."""
        pixels = next(iter(_read_or_render_frames(self.survey_source))).get_resized_pixels((2400, 1350))
        frames = (Frame(pixels[135:1215, left : left + 1920]) for left in range(0, 480, 6))
        return self._write_images("panning", frames, _FULL_HD_WH, 40)

    @cached_property
    def line_photo_directory(self) -> Path:
        """Return a directory of high-resolution photos of conductors."""
        return self.survey_source or self._write_images("line", render_flight_frames(), (4608, 2944), 2)

    @cached_property
    def large_photo_directory(self) -> Path:
        """Return a directory of 24 MP JPEGs, with noise added so that their file size is realistic."""
        noise = (
            np.random.default_rng(0).integers(0, 12, (*_LARGE_PHOTO_WH[::-1], 1), np.uint8).repeat(3, axis=2)
        )
        noisy_frames = (
            Frame(cv2.add(frame.get_resized_pixels(_LARGE_PHOTO_WH), noise))
            for frame in _read_or_render_frames(self.survey_source)
        )
        return self._write_images("large", noisy_frames, _LARGE_PHOTO_WH, 12)

    @cached_property
    def bag_path(self) -> Path:
        """Return a bag of 1080p JPEGs at 30 Hz."""
        path = self.temporary_directory / "bag"
        frames = itertools.cycle(read_frames(self.frame_directory))
        with BagWriter(path) as writer:
            for index, frame in enumerate(itertools.islice(frames, self.scale_count(90))):
                stamp_ns = 10**18 + index * 10**9 // 30
                writer.write_frame("/camera/image_raw", Frame(frame.pixels, stamp_ns), compressed=True)
        return path

    def _write_images(
        self, name: str, frames: Iterable[Frame], size_wh: tuple[int, int], default_count: int
    ) -> Path:
        """Write the first `scale_count(default_count)` frames as JPEGs, and return their new directory."""
        directory = self.temporary_directory / name
        directory.mkdir()
        for index, frame in enumerate(itertools.islice(frames, self.scale_count(default_count))):
            cv2.imwrite(str(directory / f"{index:02}.jpg"), frame.get_resized_pixels(size_wh))
        return directory


def _read_or_render_frames(source: Path | None) -> Iterable[Frame]:
    return read_frames(source) if source else render_flight_frames()
