"""Simulated lens and sensor faults, applied to BGR images to test the image quality check."""

from __future__ import annotations

from typing import Any, Callable

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels

_SENSOR_NOISE_SIGMA = 2.0  # in grey levels


def apply_lens_fault(pixels: Pixels, fault_name: str, rng: np.random.Generator) -> Pixels:
    """Return `pixels` as a camera with the fault `fault_name` (a key of `LENS_FAULTS`) would record them."""
    faulty = LENS_FAULTS[fault_name](pixels, rng)
    noise = _SENSOR_NOISE_SIGMA * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
    recorded: Pixels = np.clip(faulty + noise, 0, 255).astype(np.uint8)
    return recorded


def _blur_image(pixels: Any, width_fraction: float) -> Any:
    """Approximate a Gaussian blur whose sigma is `width_fraction` of the image width."""
    kernel_wh = (round(2 * width_fraction * pixels.shape[1]) | 1,) * 2
    for _ in range(3):
        pixels = cv2.blur(pixels, kernel_wh)
    return pixels


def _render_shading(pixels: Pixels, rng: np.random.Generator, low: float, high: float) -> Any:
    """Return a smooth height x width x 1 field with values from `low` to `high`."""
    knots = rng.uniform(low, high, (3, 3)).astype(np.float32)
    return cv2.resize(knots, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]


def _apply_defocus(pixels: Pixels, rng: np.random.Generator) -> Any:
    return _blur_image(pixels, rng.uniform(0.01, 0.03))


def _apply_motion_blur(pixels: Pixels, rng: np.random.Generator) -> Any:
    """Blur along a line of 8 to 15% of the image width, in a random direction."""
    radius = round(rng.uniform(0.04, 0.075) * pixels.shape[1])
    angle = rng.uniform(0, np.pi)
    x, y = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), (1.0,))
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def _apply_partial_cover(pixels: Pixels, rng: np.random.Generator) -> Any:
    """Cover 95% of the image, leaving a strip at its right edge or its top left corner."""
    height, width = pixels.shape[:2]
    level = rng.uniform(30, 200)
    covered = np.repeat(_render_shading(pixels, rng, 0.8 * level, level), 3, axis=2)
    is_strip = rng.random() < 0.5
    visible = np.s_[:, -width // 20 :] if is_strip else np.s_[: height // 4, : width // 5]
    covered[visible] = pixels[visible]
    return covered


def _apply_paper(pixels: Pixels, rng: np.random.Generator) -> Any:
    return _render_shading(pixels, rng, 150, 210) * np.float32([0.92, 0.98, 1.0])


def _apply_lens_cap(pixels: Pixels, rng: np.random.Generator) -> Any:
    """Return the amplified dark noise of a sensor at high gain."""
    return rng.uniform(25, 60) + rng.uniform(8, 25) * rng.standard_normal(pixels.shape, np.float32)


def _apply_fog(pixels: Pixels, rng: np.random.Generator) -> Any:
    """Blend with uniform airlight, at a transmission of 5 to 15%."""
    transmission = np.float32(rng.uniform(0.05, 0.15))
    return transmission * pixels + (1 - transmission) * np.float32(rng.uniform(150, 220))


def _apply_rain_drops(pixels: Pixels, rng: np.random.Generator) -> Any:
    """Cover about 90% of the lens with defocused drops, which show a blurred, displaced scene."""
    height, width = pixels.shape[:2]
    mask = np.zeros((height, width), np.float32)
    while mask.mean() < 0.9:
        for x, y, radius in rng.uniform((0, 0, 0.04 * width), (width, height, 0.1 * width), (10, 3)):
            cv2.circle(mask, (int(x), int(y)), int(radius), (1.0,), cv2.FILLED)
    opacity = _blur_image(mask, 0.01)[..., None]
    refracted = _blur_image(np.roll(pixels, height // 20, axis=0), 0.02)
    return opacity * refracted + (1 - opacity) * pixels


LENS_FAULTS: dict[str, Callable[[Pixels, np.random.Generator], Any]] = {
    "defocus": _apply_defocus,
    "motion blur": _apply_motion_blur,
    "95% covered": _apply_partial_cover,
    "paper": _apply_paper,
    "lens cap at high gain": _apply_lens_cap,
    "fog": _apply_fog,
    "rain drops": _apply_rain_drops,
}
