"""Conductor sprites: rendering with an alpha channel, compositing into images, and labelling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.conductor.conductor import Conductor, make_coordinates, make_straight_path
from grid_perception.synthetic.conductor.defects import Defect, DefectGenerator, sample_defect
from grid_perception.synthetic.conductor.hardware import HARDWARE_BUILDERS
from grid_perception.synthetic.conductor.tubes import Tube, render_tubes, translate_tubes

MIN_PROTRUSION_PX = 4.0  # a smaller defect is indistinguishable from the conductor's edge


@dataclass(frozen=True)
class Sprite:
    """A BGRA image of one object, horizontal through the centre. Points are pixels from the centre."""

    bgra: np.ndarray  # premultiplied alpha
    width_px: float = 0.0  # the conductor's diameter; 0 for other objects
    axis: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # the conductor's centre line
    class_name: str | None = None  # of the defect; None if there is none
    defect_points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # on protruding strands
    # The points that the label's box encloses: ``defect_points`` and the adjacent part of the conductor.
    label_points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))


@dataclass(frozen=True)
class SpriteTransform:
    """A similarity transform from sprite coordinates to image coordinates."""

    centre_xy: tuple[float, float]  # the image position of the sprite's centre
    heading_rad: float = 0.0  # clockwise
    scale: float = 1.0
    is_mirrored: bool = False  # x is negated before the rotation

    @property
    def linear(self) -> np.ndarray:
        """The 2 x 2 matrix of the reflection, rotation and scale."""
        cosine, sine = np.cos(self.heading_rad), np.sin(self.heading_rad)
        return self.scale * np.array([[cosine, -sine], [sine, cosine]]) * (-1 if self.is_mirrored else 1, 1)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Map ``points`` (... x 2) from sprite coordinates to image coordinates."""
        return points @ self.linear.T + self.centre_xy


def render_conductor_sprite(
    conductor: Conductor,
    rng: np.random.Generator,
    width_px: float,
    size_wh: tuple[int, int],
    defect: bool | DefectGenerator = False,
    hardware_probability: float = 0.0,
) -> Sprite:
    """Render a conductor with sag and weathering.

    Args:
        conductor: The conductor's parameters.
        rng: The random number generator.
        width_px: The conductor's diameter in pixels.
        size_wh: The sprite's size in pixels.
        defect: The defect at the centre: False for none, True for a random type, or its generator.
        hardware_probability: The probability of attaching a fitting, such as a damper or a spacer.
    """
    half_length = max(size_wh[0] / width_px / 2 + 1, 20 if defect else 0)
    x = make_coordinates(-half_length, half_length)
    if defect:
        generator = defect if callable(defect) else None
        sampled_defect = sample_defect(conductor, x, rng, MIN_PROTRUSION_PX / width_px, generator)
        tubes = sampled_defect.build_tubes(conductor, x)
    else:
        sampled_defect = None
        tubes = conductor.build_intact_tubes(x)
    if rng.random() < hardware_probability:
        offset_x = rng.uniform(14, 30) if defect else rng.normal(0, 4)
        build_hardware = HARDWARE_BUILDERS[rng.integers(len(HARDWARE_BUILDERS))]
        tubes += translate_tubes(build_hardware(conductor, rng), offset_x)
    sag = rng.normal(0, 0.02) / half_length * (4 if rng.random() < 0.15 else 1)
    return _render_sprite(conductor, tubes, sampled_defect, rng, width_px, size_wh, sag)


def render_defect_overlay(
    conductor: Conductor, rng: np.random.Generator, width_px: float, size_wh: tuple[int, int]
) -> Sprite:
    """Render only the displaced strands of a defect, for pasting over a real wire ``width_px`` wide."""
    x = make_coordinates(-20, 20)
    defect = sample_defect(conductor, x, rng, MIN_PROTRUSION_PX / width_px)
    occluder = Tube(make_straight_path(x), 0.45, None)
    strands = [conductor.build_strand_tube(0, path) for path in defect.displaced_paths]
    return _render_sprite(conductor, [occluder, *strands], defect, rng, width_px, size_wh, sag=0)


def paste_sprite(
    pixels: np.ndarray, sprite: Sprite, transform: SpriteTransform, gain_bgr: ArrayLike = 1.0
) -> None:
    """Alpha-composite ``sprite`` into the BGR image ``pixels``, with its colour scaled by ``gain_bgr``."""
    height, width = sprite.bgra.shape[:2]
    sprite_corners = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * (width / 2, height / 2)
    corners = transform.transform_points(sprite_corners)
    left, top = np.maximum(corners.min(axis=0), 0).astype(int)
    right, bottom = np.maximum(corners.max(axis=0) + 1, 0).astype(int)
    region = pixels[top:bottom, left:right]
    if not region.size:
        return
    # OpenCV's origin is the centre of the first pixel, and the labels' origin is its corner.
    first_pixel = np.array([0.5 - width / 2, 0.5 - height / 2])
    translation = transform.transform_points(first_pixel) - (left + 0.5, top + 0.5)
    matrix = np.column_stack([transform.linear, translation])
    warped = cv2.warpAffine(sprite.bgra, matrix, region.shape[1::-1])
    transparency = cv2.cvtColor(255 - cv2.extractChannel(warped, 3), cv2.COLOR_GRAY2BGR)
    colour = cv2.transform(warped, np.eye(3, 4) * np.reshape(gain_bgr, (-1, 1)))
    region[:] = cv2.add(cv2.multiply(region, transparency, scale=1 / 255), colour)


def compute_sprite_labels(
    sprite: Sprite, transform: SpriteTransform, size_wh: tuple[int, int]
) -> list[Label]:
    """Return the label of the part of the sprite's defect that is inside an image of size ``size_wh``.

    Returns:
        One label, which is an ignore region if the defect is mostly truncated, or an empty list if the
        sprite has no defect inside the image.
    """
    if sprite.class_name is None:
        return []
    is_in_sprite = (np.abs(sprite.label_points) * 2 < sprite.bgra.shape[1::-1]).all(axis=1)
    label_points = transform.transform_points(sprite.label_points[is_in_sprite])
    label_points = label_points[is_inside_image(label_points, size_wh)]
    if not len(label_points):
        return []
    is_visible = is_inside_image(transform.transform_points(sprite.defect_points), size_wh)
    is_truncated = is_visible.mean() < 0.4 and is_visible.sum() < 8
    xyxy = np.concatenate([label_points.min(axis=0), label_points.max(axis=0)])
    attributes = {"conductor_width_px": round(sprite.width_px * transform.scale, 1)}
    return [Label(sprite.class_name, xyxy.tolist(), bool(is_truncated), attributes)]


def is_inside_image(points: np.ndarray, size_wh: Sequence[int]) -> np.ndarray:
    """Return a mask of the ``points`` (N x 2) that are inside an image of size ``size_wh``."""
    return ((points >= 0) & (points < size_wh)).all(axis=1)


def _render_sprite(
    conductor: Conductor,
    tubes: list[Tube],
    defect: Defect | None,
    rng: np.random.Generator,
    width_px: float,
    size_wh: tuple[int, int],
    sag: float,
) -> Sprite:
    def apply_sag(points: np.ndarray) -> np.ndarray:
        points = points.copy()
        points[:, 1] -= sag * points[:, 0] ** 2
        return points

    if width_px > 30:
        supersampling = 1
    elif conductor.strand_radius * width_px > 0.6:
        supersampling = 2
    else:
        supersampling = 3
    tubes = [replace(tube, points=apply_sag(tube.points)) for tube in tubes]
    bgra = render_tubes(tubes, conductor.light, size_wh, width_px, supersampling)
    bgra = _apply_weathering(bgra, width_px, rng)
    axis = apply_sag(make_straight_path(np.linspace(-0.5, 0.5, 17) * size_wh[0] / width_px))[:, :2] * width_px
    if defect is None:
        return Sprite(bgra, width_px, axis)
    defect_points = defect.compute_protruding_points(conductor)
    adjacent_axis_points = defect_points[np.abs(defect_points[:, 1]) < 1.5] * (1, 0)
    margin_offsets = np.array([(-0.7, -0.55), (-0.7, 0.55), (0.7, -0.55), (0.7, 0.55)])
    label_points = np.vstack([defect_points, *(adjacent_axis_points + offset for offset in margin_offsets)])
    return Sprite(
        bgra,
        width_px,
        axis,
        class_name=defect.class_name,
        defect_points=apply_sag(defect_points) * width_px,
        label_points=apply_sag(label_points) * width_px,
    )


def _apply_weathering(bgra: np.ndarray, width_px: float, rng: np.random.Generator) -> np.ndarray:
    """Multiply the colour by two scales of noise, which model stains and dirt."""
    width, height = bgra.shape[1], bgra.shape[0]
    for cell_px, max_sigma in ((4 * width_px, 0.15), (max(width_px / 6, 1.5), 0.22)):
        grid_shape = int(height / cell_px) + 2, int(width / cell_px) + 2
        noise = 1 + rng.standard_normal(grid_shape, np.float32) * max_sigma * rng.random() ** 1.5
        gain = cv2.resize((noise * 128).clip(0, 255).astype(np.uint8), (width, height))
        bgra = cv2.multiply(bgra, cv2.merge([gain, gain, gain, np.full_like(gain, 128)]), scale=1 / 128)
    return bgra
