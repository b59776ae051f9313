"""An orthographic rasteriser for 3D tubes, the only primitive of conductors and their hardware.

Coordinates are in conductor diameters: x to the right, y down, z towards the camera.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from grid_perception.synthetic.rendering.depth_buffer import SAMPLE_PITCH_PX, DepthBuffer

UNIT_BRIGHTNESS_LEVEL = 400  # the 10-bit level of brightness 1, which leaves headroom for highlights


@dataclass(frozen=True)
class Tube:
    """A circle swept along ``points`` (N x 3). ``radius`` and ``brightness`` are scalars or per point."""

    points: np.ndarray
    radius: float | np.ndarray
    colour_bgr: np.ndarray | None  # None: a transparent occluder, which only writes depth
    brightness: float | np.ndarray = 1.0


@dataclass(frozen=True)
class Light:
    """One directional light with ambient light, and the metal's reflectance parameters."""

    direction: np.ndarray  # unit vector towards the light
    ambient: float = 0.45
    specular: float = 0.5
    edge_darkening: float = 0.6  # fraction of a tube's brightness that is lost at its edges

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Light:
        """Return a random light, usually above the scene and on the camera's side of it."""
        direction = rng.normal((0, -0.5, 0.6), (0.4, 0.6, 0.35))
        return cls(
            direction / np.linalg.norm(direction),
            ambient=rng.uniform(0.25, 0.85),
            specular=rng.uniform(0, 1) ** 2,
            edge_darkening=rng.uniform(0.15, 0.9),
        )

    def compute_diffuse(self, normals: np.ndarray) -> np.ndarray:
        """Return the ambient plus Lambertian brightness for unit ``normals`` (... x 3)."""
        return self.ambient + (1 - self.ambient) * 1.3 * np.maximum(normals @ self.direction, 0)


def translate_tubes(tubes: Iterable[Tube], offset_x: float) -> list[Tube]:
    """Return copies of ``tubes`` translated by ``offset_x`` along the x axis."""
    return [replace(tube, points=tube.points + np.array([offset_x, 0, 0])) for tube in tubes]


def render_tubes(
    tubes: Iterable[Tube], light: Light, size_wh: tuple[int, int], px_per_unit: float, supersampling: int = 2
) -> np.ndarray:
    """Rasterise and shade ``tubes``.

    Args:
        tubes: The geometry. Its origin is drawn at the image centre.
        light: The shading parameters.
        size_wh: The image size in pixels.
        px_per_unit: The number of pixels per conductor diameter.
        supersampling: The anti-aliasing factor along each axis.

    Returns:
        A BGRA uint8 image with premultiplied alpha.
    """
    width, height = size_wh[0] * supersampling, size_wh[1] * supersampling
    depth_buffer = DepthBuffer((width, height))
    palette = [np.zeros(4)]
    for tube in tubes:
        x, y, z, brightness = _sample_tube_surface(tube, light, px_per_unit * supersampling)
        depth = (z * 8 + 2**20).astype(np.int64)
        level = (brightness * UNIT_BRIGHTNESS_LEVEL).clip(0, 1023).astype(np.int64)
        # A key packs the depth, a 16-bit palette index and a 10-bit brightness level.
        depth_buffer.add_samples(x, y, depth << 26 | len(palette) << 10 | level)
        palette.append(np.zeros(4) if tube.colour_bgr is None else np.append(tube.colour_bgr, 255))

    pixel_keys = depth_buffer.keys.ravel()
    covered_indices = np.flatnonzero(pixel_keys != 0)
    keys = pixel_keys[covered_indices]
    colours = np.array(palette, np.float32)[keys >> 10 & 0xFFFF]
    colours[:, :3] *= ((keys & 1023) / np.float32(UNIT_BRIGHTNESS_LEVEL))[:, None]
    packed_bgra = np.zeros(height * width, np.uint32)
    packed_bgra[covered_indices] = colours.clip(0, 255).astype(np.uint8).view(np.uint32).ravel()
    bgra = packed_bgra.view(np.uint8).reshape(height, width, 4)
    return cv2.resize(bgra, size_wh, interpolation=cv2.INTER_AREA)


def _sample_tube_surface(tube: Tube, light: Light, px_per_unit: float) -> tuple[np.ndarray, ...]:
    """Return x, y, z and brightness on the tube's front half, each as an axial x lateral grid."""
    attributes = np.empty((5, len(tube.points)))
    attributes[:3] = tube.points.T * px_per_unit
    attributes[3] = tube.radius * px_per_unit
    attributes[4] = tube.brightness
    point_distances = np.append(0, np.hypot(*np.diff(attributes[:2])).cumsum())
    distances = np.linspace(0, point_distances[-1], int(point_distances[-1] / SAMPLE_PITCH_PX) + 2)
    samples = np.array([np.interp(distances, point_distances, row) for row in attributes], np.float32)
    samples = samples[..., None]
    x, y, z, radius, brightness = samples

    dx, dy, dz = np.gradient(samples[:3], axis=1) / np.float32(distances[1] + 1e-6)
    lateral_count = int(2 * radius.max() / SAMPLE_PITCH_PX) + 1
    # The two components of the unit normal in the tube's cross-section.
    lateral = (np.arange(lateral_count, dtype=np.float32) * 2 + 1) / lateral_count - 1
    frontal = np.sqrt(1 - lateral**2)

    def compute_cosine(direction: np.ndarray) -> np.ndarray:
        to_x, to_y, to_z = direction.tolist()
        frontal_component = (to_z - dz * (dx * to_x + dy * to_y)) / np.sqrt(1 + dz**2)
        return np.maximum(lateral * (dx * to_y - dy * to_x) + frontal * frontal_component, 0)

    half_vector = light.direction + np.array([0, 0, 1])
    highlight = np.square(np.square(np.square(compute_cosine(half_vector / np.linalg.norm(half_vector)))))
    diffuse = light.ambient + (1 - light.ambient) * 1.3 * compute_cosine(light.direction)
    shading = (diffuse + light.specular * highlight**2) * brightness * (1 - light.edge_darkening * lateral**2)
    return x - dy * radius * lateral, y + dx * radius * lateral, z + radius * frontal, shading
