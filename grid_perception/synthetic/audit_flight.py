"""A synthetic flight along a line with known component counts, for testing the audit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.core.taxonomy import MATERIAL_CLASSES
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.hardware.meshes import transform_meshes
from grid_perception.synthetic.hardware.rasterization import MeshBatch, Rasterization
from grid_perception.synthetic.hardware.scene_setup import composite_foreground
from grid_perception.synthetic.hardware.shading import Light, shade_pixels
from grid_perception.synthetic.hardware.towers import PhaseBuilder
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise
from grid_perception.synthetic.rendering.view import View

FRAME_SIZE_WH = (960, 540)
FRAME_RATE_HZ = 15
# Each structure is rendered once to a tile. The camera pans across a panorama of the tiles.
_TILE_SIZE_WH = (1500, 720)
_TILE_MARGIN_PX = 110  # the border of a tile that contains no labelled object
_TERRAIN_PARALLAX = 0.3
_OCCLUDER_PARALLAX = 2.2
_OCCLUDER_WIDTH_PX = 130
_OCCLUDER_SPACING_PX = 3100
_OCCLUDER_COLOUR = (62, 70, 76)


class AuditFlight:
    """A video of suspension structures in the held-out styles, in front of distant terrain.

    The camera accelerates, hovers, reverses briefly, climbs and shakes. Foreground posts occlude the line.

    Attributes:
        class_counts: The true number of objects on the whole line, by class name.
    """

    def __init__(self, seed: int, structure_count: int = 6) -> None:
        self._seed = seed
        rng = np.random.default_rng(seed)
        self._terrain = _generate_terrain_image(rng)
        tiles, class_names, panorama_boxes = [], [], []
        for index in range(structure_count):
            tile, labels = _render_structure(rng, self._terrain)
            left = index * _TILE_SIZE_WH[0]
            tiles.append(tile)
            class_names += [label.class_name for label in labels]
            panorama_boxes += [np.add(label.xyxy, (left, 0, left, 0)) for label in labels]
        self._panorama = np.hstack(tiles)
        self._xyxy = np.array(panorama_boxes, np.float32)
        self._class_ids = np.array([MATERIAL_CLASSES.index(name) for name in class_names])
        self.class_counts = Counter(class_names)

    def __iter__(self) -> Iterator[tuple[Frame, Detections]]:
        """Yield each frame with the ground truth boxes of the objects that are more than half visible."""
        rng = np.random.default_rng([self._seed, 1])
        effects = CameraEffects(illumination_sigma=0.005)
        for index, (x, y, zoom) in enumerate(_generate_trajectory(rng, self._panorama.shape[1])):
            translation = np.divide(FRAME_SIZE_WH, 2) - zoom * np.array([x, y])
            line_transform = np.column_stack([zoom * np.eye(2), translation])
            terrain_transform = np.array([[1, 0, -_TERRAIN_PARALLAX * x], [0, 1, -_TERRAIN_PARALLAX * y]])
            line = cv2.warpAffine(self._panorama, line_transform, FRAME_SIZE_WH)
            terrain = cv2.warpAffine(
                self._terrain, terrain_transform, FRAME_SIZE_WH, borderMode=cv2.BORDER_REFLECT
            )
            pixels = composite_foreground(line, terrain)
            left = int(-_OCCLUDER_PARALLAX * x % _OCCLUDER_SPACING_PX) - _OCCLUDER_WIDTH_PX
            occluder_xyxy = np.array([[left, 0, left + _OCCLUDER_WIDTH_PX, FRAME_SIZE_WH[1]]], np.float32)
            pixels[:, max(left, 0) : left + _OCCLUDER_WIDTH_PX] = _OCCLUDER_COLOUR

            xyxy = (zoom * self._xyxy + np.tile(translation, 2)).astype(np.float32)
            clipped_xyxy = boxes.clip_boxes(xyxy, FRAME_SIZE_WH)
            occluded_areas = boxes.compute_intersection_areas(clipped_xyxy, occluder_xyxy)[:, 0]
            visible_areas = boxes.compute_areas(clipped_xyxy) - occluded_areas
            is_visible = visible_areas > 0.5 * boxes.compute_areas(xyxy)
            ground_truth = Detections(
                MATERIAL_CLASSES, clipped_xyxy, np.ones(len(xyxy), np.float32), self._class_ids
            )
            stamp_ns = index * 10**9 // FRAME_RATE_HZ
            yield (
                Frame(effects.apply_to_image(pixels, rng), stamp_ns, source="flight"),
                ground_truth[is_visible],
            )


def _generate_trajectory(
    rng: np.random.Generator, panorama_width_px: int
) -> Iterator[tuple[float, float, float]]:
    """Yield, for each frame, the panorama coordinates (x, y) of its centre and its zoom factor."""
    x = -FRAME_SIZE_WH[0] / 4
    time_s = 0.0
    phases = rng.uniform(0, 2 * np.pi, 4)
    while x < panorama_width_px + FRAME_SIZE_WH[0] / 4:
        slow_wave, fast_wave, height_wave, zoom_wave = np.sin(
            phases + time_s * np.array([0.9, 2.3, 1.1, 0.6])
        )
        x += (300 + 280 * slow_wave + 110 * fast_wave) / FRAME_RATE_HZ
        time_s += 1 / FRAME_RATE_HZ
        jitter_x, jitter_y = rng.normal(0, 2, 2)
        yield x + jitter_x, _TILE_SIZE_WH[1] / 2 + 25 * height_wave + jitter_y, 0.95 + 0.1 * zoom_wave


def _render_structure(rng: np.random.Generator, terrain: np.ndarray) -> tuple[np.ndarray, list[Label]]:
    """Return a premultiplied BGRA tile of a suspension set with its spans, and the labels.

    Structures are sampled until no label is an ignore region or extends into the tile's margin.
    """
    while True:
        phase = PhaseBuilder(rng, held_out=True, bundle_size_weights={1: 3, 2: 1})
        yaw_deg = 90 + rng.choice([-1, 1]) * rng.uniform(20, 45)
        view = View(_TILE_SIZE_WH, yaw_deg=yaw_deg, pitch_deg=rng.uniform(0, 15))
        phase.camera_direction = view.position / view.distance_mm
        attachment = phase.add_suspension_set()
        phase.add_clamps(attachment)
        view = replace(view, distance_mm=12_000, px_per_mm=min(0.22, 400 / (700 - attachment[1])))
        centred_meshes = transform_meshes(phase.meshes, np.array([0, 300, 0]) - attachment / 2)
        rasterization = Rasterization(MeshBatch(centred_meshes), view)
        labels = rasterization.compute_labels()
        xyxy = np.array([label.xyxy for label in labels])
        max_xy = np.subtract(_TILE_SIZE_WH, _TILE_MARGIN_PX)
        is_inside_margin = (xyxy[:, :2] > _TILE_MARGIN_PX).all() and (xyxy[:, 2:] < max_xy).all()
        if is_inside_margin and not any(label.ignore for label in labels):
            break
    light = Light(view.yaw_deg + rng.normal(0, 40), rng.uniform(25, 60), intensity=0.6, ambient=0.55)
    # The conductors of adjacent tiles do not join, so they fade out in the margins.
    width = _TILE_SIZE_WH[0]
    opacity = np.interp(np.arange(width), (0, _TILE_MARGIN_PX, width - _TILE_MARGIN_PX, width), (0, 1, 1, 0))
    return (shade_pixels(rasterization, light, terrain, rng) * opacity[:, None]).astype(np.uint8), labels


def _generate_terrain_image(rng: np.random.Generator) -> np.ndarray:
    """Return a low-contrast BGR texture of grass and soil, of the size of a tile."""
    coarse_noise = generate_smooth_noise(rng, _TILE_SIZE_WH, 7)
    fine_noise = generate_smooth_noise(rng, _TILE_SIZE_WH, 40)
    soil_weights = (0.5 + 0.4 * coarse_noise + 0.15 * fine_noise).clip(0, 1)[..., None]
    colours = soil_weights * (135, 160, 170) + (1 - soil_weights) * (100, 140, 112)
    pixels: np.ndarray = colours * (1 + 0.05 * generate_smooth_noise(rng, _TILE_SIZE_WH, 160)[..., None])
    return pixels.clip(0, 255).astype(np.uint8)
