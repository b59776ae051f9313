"""Per-pixel shading: a directional light with shadow mapping, ambient light, reflections and stains."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from grid_perception.synthetic.hardware.rasterization import Rasterization
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise
from grid_perception.synthetic.rendering.view import View

SHADOW_MAP_SIZE_PX = 300
MIN_INTENSITY_FOR_SHADOWS = 0.25
_STAIN_TEXTURE_SIZE = 256
_STAIN_OCTAVES = ((5, 0.6), (16, 0.45), (48, 0.35), (128, 0.3))  # (cell count, amplitude)
_SKY_TINT = np.array([[1.15], [1.0], [0.85]], np.float32)


@dataclass(frozen=True)
class Light:
    """A directional light and an ambient term. Angles follow the convention of `View`.

    Materials keep their nominal colours when `intensity + ambient` is 1.
    """

    yaw_deg: float
    pitch_deg: float
    intensity: float
    ambient: float
    shadow_softness_px: float = 0.4  # standard deviation of the lookup jitter, in shadow map pixels
    haze: float = 0.0  # blend factor towards the background's mean colour
    reflection_level: float = 0.0  # brightness, in grey levels, of the sky's reflection in glossy surfaces

    @classmethod
    def sample_daylight(
        cls, rng: np.random.Generator, view_yaw_deg: float, has_sky_background: bool
    ) -> Light:
        """Return random sunny or overcast light. A sky background makes underexposure more likely."""
        is_underexposed = rng.random() < (0.5 if has_sky_background else 0.15)
        exposure = rng.uniform(0.2, 0.65) if is_underexposed else rng.uniform(0.8, 1.3)
        is_sunny = rng.random() < 0.45
        return cls(
            yaw_deg=view_yaw_deg + rng.normal(0, 65),
            pitch_deg=rng.uniform(10, 65),
            intensity=exposure * (rng.uniform(0.55, 0.95) if is_sunny else rng.uniform(0.1, 0.25)),
            ambient=exposure * (rng.uniform(0.35, 0.6) if is_sunny else rng.uniform(0.7, 0.95)),
            haze=min(rng.exponential(0.07), 0.35),
        )


def shade_pixels(
    rasterization: Rasterization, light: Light, background: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Shade the covered pixels of `rasterization`.

    Args:
        rasterization: The visible surface at each pixel.
        light: The illumination.
        background: A BGR image of any size, whose mean colour is the colour of the haze.
        rng: The source of the stains, shadow jitter and colour temperature.

    Returns:
        A uint8 BGRA image of the view's size, with premultiplied alpha.
    """
    batch, view = rasterization.batch, rasterization.view
    attributes = rasterization.interpolate_attributes(
        np.vstack([batch.vertices.T, batch.compute_vertex_normals(), batch.vertex_colours.T])
    )
    points, normals, colours = attributes[:3], attributes[3:6], attributes[6:]
    normals /= np.sqrt((normals * normals).sum(axis=0)) + np.float32(1e-6)
    material_table = np.array(
        [
            (mesh.material.gloss, mesh.material.stain_sigma, mesh.material.transparency)
            for mesh in batch.meshes
        ],
        np.float32,
    )
    visible_meshes = batch.quad_mesh_indices[rasterization.visible_quads]
    gloss, stain_sigma, transparency = material_table.T.take(visible_meshes, axis=1)

    shadow_px_per_mm = 0.8 * view.px_per_mm * SHADOW_MAP_SIZE_PX / max(view.size_wh)
    shadow_size_wh = SHADOW_MAP_SIZE_PX, SHADOW_MAP_SIZE_PX
    light_view = View(shadow_size_wh, shadow_px_per_mm, 1e5, (0, 0), light.yaw_deg, light.pitch_deg)
    light_direction = (light_view.position / light_view.distance_mm).astype(np.float32)
    view_direction = (view.position / view.distance_mm).astype(np.float32)
    irradiance = (light_direction @ normals).clip(0)
    if light.intensity > MIN_INTENSITY_FOR_SHADOWS:
        lit_pixels = np.flatnonzero(irradiance)
        jitter_px = np.resize(rng.normal(0, light.shadow_softness_px, (997, 2)), (len(lit_pixels), 2))
        # The normal offset prevents a surface from shadowing itself.
        bias_mm = (1 + light.shadow_softness_px) / shadow_px_per_mm
        biased_points = points.take(lit_pixels, axis=1) + normals.take(lit_pixels, axis=1) * bias_mm
        margins_mm = Rasterization(batch, light_view).compute_depth_margins_mm(biased_points.T, jitter_px)
        irradiance[lit_pixels] *= margins_mm > -1.5 / shadow_px_per_mm

    view_cosines = (view_direction @ normals).clip(0, 1)
    reflected_rays = 2 * view_cosines * normals - view_direction[:, None]
    stains = _generate_stain_noise(points, rng)
    fresnel = 22 + 150 * np.square(np.square(1 - view_cosines))
    sky_reflection = (reflected_rays[1] * 4 + 0.3 * stains).clip(0, 1) * fresnel
    shininess = 4 + 70 * gloss * gloss
    highlight = np.exp(((light_direction @ reflected_rays - 1) * shininess).clip(-20)) * (irradiance > 0)
    specular = gloss * (1.3 * light.ambient * sky_reflection + 330 * light.intensity * highlight)
    diffuse = light.ambient * (0.72 + 0.3 * normals[1] + 0.12 * view_cosines) + light.intensity * irradiance
    light_tint = np.exp(rng.uniform(-0.02, 0.1) * np.array([[-1], [0], [1]])).astype(np.float32)
    colours *= (diffuse + (light_tint - 1) * light.intensity * irradiance) * (1 + stain_sigma * stains)
    if light.reflection_level:
        colours += _SKY_TINT * (
            light.reflection_level * gloss * gloss * _generate_sky_mask(reflected_rays, rng)
        )
    haze_colour = background[::16, ::16].mean(axis=(0, 1), dtype=np.float32)[:, None]
    colours = (colours + specular) * (1 - light.haze) + haze_colour * light.haze

    opacity = 1 - transparency * view_cosines
    bgra = cv2.merge(
        [channel.astype(np.uint8) for channel in (*colours.clip(0, 255) * opacity, 255 * opacity)]
    )
    packed_image = np.zeros(len(rasterization.keys), np.uint32)
    packed_image[rasterization.covered_pixels] = bgra.view(np.uint32).ravel()
    return packed_image.view(np.uint8).reshape(*view.size_wh[::-1], 4)


def _generate_sky_mask(reflected_rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the sky's visibility, in [0, 1], along each ray. Random sinusoids simulate nearby occluders."""
    frequencies = rng.normal(0, (5, 2, 2), (3, 3)).astype(np.float32)
    phases = rng.random((3, 1), np.float32) * 7
    waves = np.cos(frequencies @ reflected_rays + phases)
    return (4 * waves.sum(axis=0) - 1).clip(0, 1) * (6 * reflected_rays[1]).clip(0, 1)


def _generate_stain_noise(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a noise texture with a standard deviation of about 1, sampled at the `(3, N)` world `points`."""
    half_size = _STAIN_TEXTURE_SIZE // 2
    quadrant = sum(
        amplitude * generate_smooth_noise(rng, (half_size, half_size), cell_count)
        for cell_count, amplitude in _STAIN_OCTAVES
    )
    texture = np.pad(quadrant, (0, half_size), "symmetric")
    projection = np.array([[1, 0.1, 0.6], [0.15, 0.6, -0.8]], np.float32) / rng.uniform(2, 5)
    rows, columns = (projection @ points).astype(np.int32) & (_STAIN_TEXTURE_SIZE - 1)
    return texture.take(rows * _STAIN_TEXTURE_SIZE + columns)
