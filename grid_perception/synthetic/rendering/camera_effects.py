"""Simulated camera degradations: uneven illumination, glare, blur, noise and JPEG compression."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from grid_perception.synthetic.rendering.sampling import keep_with_probability


@dataclass(frozen=True)
class CameraEffects:
    """The degradation parameters of one exposure. The defaults model a good camera in good light."""

    gain_bgr: tuple[float, float, float] = (1.0, 1.0, 1.0)
    gamma: float = 1.0
    illumination_sigma: float = 0.04  # standard deviation of the relative brightness across the image
    glare: float = 0.0  # grey levels added at the centre of a lens flare
    blur_px: float = 0.5  # standard deviation of the defocus kernel
    motion_blur_px: float = 0.0  # length of the motion blur kernel; no effect below 2
    sharpening: float = 0.0  # amount of unsharp masking
    noise_sigma: float = 1.5  # in grey levels
    jpeg_quality: int | None = 92  # None: no compression

    @classmethod
    def sample_random(cls, rng: np.random.Generator, severity: float = 1.0) -> CameraEffects:
        """Return random parameters, with blur, glare and noise scaled by ``severity``."""
        exposure = rng.uniform(0.3, 0.7) if rng.random() < 0.25 else rng.uniform(0.7, 1.25)
        blue, green, red = exposure * np.exp(rng.normal(0, 0.045, 3))
        return cls(
            gain_bgr=(blue, green, red),
            gamma=float(np.exp(rng.normal(0, 0.16))),
            illumination_sigma=rng.uniform(0.02, 0.22),
            glare=keep_with_probability(rng, rng.uniform(30, 150) * severity, 0.25),
            blur_px=0.3 + min(rng.exponential(0.4), 1.6) * severity,
            motion_blur_px=keep_with_probability(rng, rng.uniform(2, 6) * severity, 0.12),
            sharpening=keep_with_probability(rng, rng.uniform(0.3, 1.2), 0.35),
            noise_sigma=min(rng.exponential(3.0), 12.0) * severity,
            jpeg_quality=int(rng.integers(35, 96)) if rng.random() < 0.7 else None,
        )

    def apply_to_image(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a degraded copy of the BGR uint8 image ``pixels``.

        No effect changes the geometry, so the image's labels stay valid.
        """
        size_wh = pixels.shape[1], pixels.shape[0]
        illumination = (1 + rng.normal(0, self.illumination_sigma, (3, 4, 1))) * self.gain_bgr
        pixels = cv2.multiply(pixels, _upsample_grid(illumination * 128, size_wh), scale=1 / 128)
        if self.glare:
            pixels = cv2.add(pixels, _upsample_grid(self.glare * _generate_flare(rng), size_wh))
        pixels = cv2.GaussianBlur(pixels, (0, 0), self.blur_px)
        if self.motion_blur_px >= 2:
            kernel = _make_motion_blur_kernel(self.motion_blur_px, rng.uniform(0, np.pi))
            pixels = cv2.filter2D(pixels, -1, kernel)
        gamma_curve = 255 * np.linspace(0, 1, 256) ** self.gamma
        pixels = cv2.LUT(pixels, gamma_curve.round().astype(np.uint8))
        pixels = cv2.add(pixels, _generate_sensor_noise(rng, self.noise_sigma, size_wh), dtype=cv2.CV_8U)
        if self.sharpening:
            blurred = cv2.GaussianBlur(pixels, (0, 0), 1.2)
            pixels = cv2.addWeighted(pixels, 1 + self.sharpening, blurred, -self.sharpening, 0)
        if self.jpeg_quality is None:
            return pixels
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _upsample_grid(grid: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    smoothed = cv2.resize(grid.astype(np.float32), (32, 24), interpolation=cv2.INTER_CUBIC)
    return cv2.resize(smoothed.clip(0, 255).astype(np.uint8), size_wh)


def _generate_flare(rng: np.random.Generator) -> np.ndarray:
    rows, columns = np.mgrid[0:1:24j, 0:1:32j]
    x, y = rng.random(2)
    width, height = rng.uniform(0.05, 0.35, 2)
    intensity = np.exp(-(((columns - x) / width) ** 2) - ((rows - y) / height) ** 2)
    return intensity[..., None] * rng.uniform(0.85, 1, 3)


def _make_motion_blur_kernel(length_px: float, direction_rad: float) -> np.ndarray:
    radius = int(np.ceil(length_px / 2))
    offsets = np.linspace(-length_px / 2, length_px / 2, 8 * radius)
    columns = np.rint(radius + offsets * np.cos(direction_rad)).astype(int)
    rows = np.rint(radius + offsets * np.sin(direction_rad)).astype(int)
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    np.add.at(kernel, (rows, columns), 1 / len(offsets))
    return kernel


def _generate_sensor_noise(rng: np.random.Generator, sigma: float, size_wh: tuple[int, int]) -> np.ndarray:
    # One patch is tiled, because sampling noise for a whole frame is slower than rendering the frame.
    width, height = size_wh
    luma = rng.standard_normal((67, 71, 1), np.float32)
    chroma = rng.standard_normal((67, 71, 3), np.float32)
    patch = np.rint(sigma * (0.9 * luma + 0.45 * chroma)).astype(np.int16)
    return np.tile(patch, (height // 67 + 1, width // 71 + 1, 1))[:height, :width]
