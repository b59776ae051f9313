"""The description of a scene, and its rendering to a labelled image."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.hardware.meshes import Mesh, transform_meshes
from grid_perception.synthetic.hardware.rasterization import MeshBatch, Rasterization
from grid_perception.synthetic.hardware.shading import Light, shade_pixels
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.sampling import choose_weighted, generate_smooth_noise
from grid_perception.synthetic.rendering.view import View

SKY_PALETTE = {
    (250, 250, 250): 4,
    (222, 220, 220): 4,
    (180, 176, 174): 2,
    (240, 215, 175): 2,
    (215, 150, 95): 2,
}
_MAX_BACKGROUND_ATTEMPTS = 4
_MAX_IGNORED_AREA_FRACTION = 0.12
_FOG_GREY_LEVEL = 170


@dataclass(frozen=True, eq=False)
class SceneSetup:
    """The geometry, camera, light and background settings of one image. `view` is centred on `target`."""

    meshes: list[Mesh]
    target: np.ndarray
    view: View
    light: Light
    has_sky_background: bool = False
    background_blur_px: float = 0.0
    background_fog: float = 0.0  # blend factor towards grey
    supersampling: float = 1.5


def make_outdoor_setup(
    rng: np.random.Generator,
    meshes: list[Mesh],
    target: np.ndarray,
    view: View,
    background_blur_px: float = 0.0,
) -> SceneSetup:
    """Return a daylight setup with `target` off centre. A sky background is likelier in an upward view."""
    field_of_view_mm = min(view.size_wh) / view.px_per_mm
    has_sky_background = rng.random() < float(np.interp(view.pitch_deg, (-15, 5, 20), (0.7, 0.4, 0)))
    return SceneSetup(
        meshes,
        target + rng.uniform(-0.25, 0.25, 3) * field_of_view_mm,
        replace(view, distance_mm=max(2500, field_of_view_mm * rng.uniform(2, 5))),
        Light.sample_daylight(rng, view.yaw_deg, has_sky_background),
        has_sky_background,
        background_blur_px,
    )


def add_aerial_effects(setup: SceneSetup, rng: np.random.Generator) -> SceneSetup:
    """Return `setup` with sky reflections and a fogged background, as in drone images of distant terrain."""
    light = replace(setup.light, reflection_level=rng.uniform(0, 110), ambient=max(setup.light.ambient, 0.3))
    return replace(setup, light=light, background_fog=rng.uniform(0.05, 0.45))


def render_scene(
    setup: SceneSetup, backgrounds: BackgroundSampler, rng: np.random.Generator
) -> tuple[np.ndarray, list[Label]]:
    """Return the BGR image of `setup` and its labels. Objects in the background photo are ignore regions."""
    pixels, ignore_regions = _sample_background(setup, backgrounds, rng)
    width, height = setup.view.size_wh
    scale = setup.supersampling
    supersampled_view = replace(
        setup.view,
        size_wh=(round(width * scale), round(height * scale)),
        px_per_mm=setup.view.px_per_mm * scale,
    )
    rasterization = Rasterization(MeshBatch(transform_meshes(setup.meshes, -setup.target)), supersampled_view)
    if len(rasterization.covered_pixels):
        foreground = shade_pixels(rasterization, setup.light, pixels, rng)
        foreground = cv2.resize(foreground, (width, height), interpolation=cv2.INTER_AREA)
        pixels = composite_foreground(foreground, pixels)
        ignore_regions = [region for region in ignore_regions if _is_region_visible(foreground, region)]
    effects = CameraEffects.sample_random(rng, severity=0.45)
    # The gains are attenuated because the light already sets the exposure, and a white sky exposes any tint.
    gains = (np.array(effects.gain_bgr) / np.mean(effects.gain_bgr)) ** 0.4 * rng.uniform(0.85, 1.15)
    effects = replace(
        effects,
        gain_bgr=tuple(gains),
        illumination_sigma=effects.illumination_sigma / 3,
        blur_px=effects.blur_px + 0.15,
    )
    return effects.apply_to_image(pixels, rng), rasterization.compute_labels(scale) + ignore_regions


def composite_foreground(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the premultiplied BGRA `foreground` composited over the BGR `background` of the same size."""
    transmittance = cv2.cvtColor(255 - foreground[..., 3], cv2.COLOR_GRAY2BGR)
    attenuated = cv2.multiply(background, transmittance, scale=1 / 255)
    return cv2.add(attenuated, cv2.cvtColor(foreground, cv2.COLOR_BGRA2BGR))


def _sample_background(
    setup: SceneSetup, backgrounds: BackgroundSampler, rng: np.random.Generator
) -> tuple[np.ndarray, list[Label]]:
    """Return a background image for `setup`, and the ignore regions of the objects in it."""
    size_wh = width, height = setup.view.size_wh
    if setup.has_sky_background and rng.random() < 0.5:
        return _generate_sky_image(rng, size_wh), []
    # Ignore regions contribute no training signal, so prefer a crop that they cover little of.
    for _ in range(_MAX_BACKGROUND_ATTEMPTS):
        pixels, regions = backgrounds.sample_labelled_image(rng, size_wh)
        ignored_area = boxes.compute_areas(np.reshape([region.xyxy for region in regions], (-1, 4))).sum()
        if ignored_area < _MAX_IGNORED_AREA_FRACTION * np.prod(size_wh):
            break
    if setup.background_blur_px:
        pixels = cv2.GaussianBlur(pixels, (0, 0), setup.background_blur_px)
    if setup.background_fog:
        pixels = cv2.convertScaleAbs(
            pixels, None, 1 - setup.background_fog, setup.background_fog * _FOG_GREY_LEVEL
        )
    if setup.has_sky_background:
        horizon_y = height * (rng.uniform(0.5, 0.9) + 0.05 * generate_smooth_noise(rng, (width, 1), 6))
        horizon_y += 3 * generate_smooth_noise(rng, (width, 1), 90)
        rows = np.arange(height, dtype=np.float32)[:, None]
        terrain_weights = ((rows - horizon_y) / rng.uniform(2, 40)).clip(0, 1)
        pixels = cv2.blendLinear(
            pixels, _generate_sky_image(rng, size_wh), terrain_weights, 1 - terrain_weights
        )
        regions = [region for region in regions if region.xyxy[3] > horizon_y.min()]
    return pixels, regions


def _generate_sky_image(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """Return a BGR image of a sky whose cloud cover increases towards the bottom."""
    noise_size_wh = 80, 60
    colour = np.array(choose_weighted(rng, SKY_PALETTE)) * np.exp(
        rng.normal(0, 0.06) + rng.normal(0, 0.012, 3)
    )
    noise = (
        generate_smooth_noise(rng, noise_size_wh, 4)
        + 0.5 * generate_smooth_noise(rng, noise_size_wh, 10)
        + 0.25 * generate_smooth_noise(rng, noise_size_wh, 30)
    )
    noise_amplitude = rng.uniform(0, 0.5)
    gradient = np.linspace(-0.1, rng.uniform(0, 0.5), noise_size_wh[1])[:, None]
    cloud_cover = (noise * noise_amplitude + gradient).clip(0, 1)
    pixels = colour + cloud_cover[..., None] * (rng.uniform(205, 255) - colour)
    return cv2.resize(pixels.clip(0, 255).astype(np.uint8), size_wh)


def _is_region_visible(foreground: np.ndarray, region: Label) -> bool:
    """Return whether any pixel of the BGRA `foreground` inside `region` is less than opaque."""
    left, top, right, bottom = (int(coordinate) for coordinate in region.xyxy)
    return bool((foreground[top : bottom + 1, left : right + 1, 3] < 255).any())
