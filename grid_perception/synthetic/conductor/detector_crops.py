"""Training crops for the strand defect detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from grid_perception.inspectors.strand.crops import PADDING_BGR
from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.conductor.clutter import render_crack_sprite
from grid_perception.synthetic.conductor.conductor import Conductor
from grid_perception.synthetic.conductor.crop_generator import CropGenerator, SamplePool, get_image_size
from grid_perception.synthetic.conductor.defects import (
    generate_single_broken_strand,
    generate_slightly_lifted_strands,
)
from grid_perception.synthetic.conductor.photos import CropLocation, TrainingPhoto
from grid_perception.synthetic.conductor.sprites import (
    Sprite,
    SpriteTransform,
    compute_sprite_labels,
    is_inside_image,
    paste_sprite,
    render_conductor_sprite,
    render_defect_overlay,
)
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise, sample_log_uniform

MAX_TILT_RAD = 0.45  # the maximum angle between a conductor and the x axis in an exhaustive scan
MIN_CONTRAST = 24  # grey levels between a displaced strand and its background; less is label noise


@dataclass(frozen=True)
class DefectCrop:
    """An image with at most one defect, and the points (N x 2) at which that defect is visible."""

    pixels: np.ndarray
    label: Label | None = None
    defect_points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))

    def resize_to(self, size_wh: tuple[int, int]) -> DefectCrop:
        """Return a copy with the image, label and defect points scaled to ``size_wh``."""
        scale_xy = np.divide(size_wh, get_image_size(self.pixels))
        label = self.label
        if label is not None:
            label = replace(label, xyxy=(np.tile(scale_xy, 2) * label.xyxy).tolist())
        return DefectCrop(cv2.resize(self.pixels, size_wh), label, self.defect_points * scale_xy)


class DetectorCropGenerator(CropGenerator):
    """Generates detector inputs: nearly horizontal conductors that are at most about 28 px wide.

    Attributes:
        conductor_locations: Locations in defect-free photos at which the attention network responds.
        hard_negative_locations: Locations in defect-free photos of the detector's false positives.
    """

    SPRITE_SIZE_WH = (512, 160)

    def __init__(self, photos: Sequence[TrainingPhoto], rng: np.random.Generator) -> None:
        super().__init__(photos, rng)
        self.conductor_locations: Sequence[CropLocation] = ()
        self.hard_negative_locations: Sequence[CropLocation] = ()
        self._damaged_pool = SamplePool(self._render_damaged_conductor, rng, mean_use_count=14)
        self._intact_pool = SamplePool(self._render_intact_conductor, rng, mean_use_count=30)
        self._crack_pool = SamplePool(lambda: render_crack_sprite(rng, 288), rng, mean_use_count=40, size=100)
        self._overlay_pool = SamplePool(self._render_overlay, rng, mean_use_count=12, size=100)

    def generate_crop(self, size_wh: tuple[int, int], is_horizontal: bool = True) -> DefectCrop:
        """Generate a real negative, a real wire with a synthetic defect, or a synthetic conductor.

        Args:
            size_wh: The crop's size in pixels.
            is_horizontal: Whether the conductor is nearly horizontal, as in an aligned strip, instead of
                tilted by up to ``MAX_TILT_RAD``.
        """
        rng = self.rng
        selector = rng.random()
        if selector < 0.34 and self.conductor_locations:
            locations = self.conductor_locations
            if selector < 0.26 and self.hard_negative_locations:
                locations = self.hard_negative_locations
            transform = self._sample_conductor_transform(size_wh, is_horizontal)
            crop = DefectCrop(self._sample_real_crop(locations, transform, size_wh))
        elif 0.34 <= selector < 0.38 and self.wire_photos:
            transform = self._sample_conductor_transform(size_wh, is_horizontal)
            crop = self._generate_overlay_crop(transform, size_wh)
        else:
            pool = self._damaged_pool if rng.random() < 0.66 else self._intact_pool
            sprite = pool.get_sample()
            # The inspector upsamples thin wires, which blurs them.
            upsampling = rng.uniform(1.2, 2.2) if sprite.width_px < 12 and rng.random() < 0.75 else 1.0
            render_size_wh = round(size_wh[0] / upsampling), round(size_wh[1] / upsampling)
            transform = self._sample_conductor_transform(render_size_wh, is_horizontal)
            crop = self._generate_synthetic_crop(sprite, transform, render_size_wh)
        crop = replace(crop, pixels=self._apply_camera_effects(crop.pixels, severity=0.35))
        crop = crop.resize_to(size_wh)
        if rng.random() < 0.12:
            self._add_border_padding(crop)
        return crop

    def _sample_conductor_transform(self, size_wh: tuple[int, int], is_horizontal: bool) -> SpriteTransform:
        rng = self.rng
        x = rng.uniform(0.2, 0.8) * size_wh[0]
        y = rng.normal(0.5, 0.08 if is_horizontal else 0.14) * size_wh[1]
        tilt_rad = rng.normal(0, 0.07) if is_horizontal else rng.uniform(-MAX_TILT_RAD, MAX_TILT_RAD)
        heading_rad = tilt_rad + np.pi * rng.integers(2)
        return SpriteTransform((x, y), heading_rad, rng.uniform(0.85, 1.1), rng.random() < 0.5)

    def _add_border_padding(self, crop: DefectCrop) -> None:
        """Fill a random half-plane with ``PADDING_BGR``, unless it is within 10 px of the defect."""
        border = self._sample_transform(get_image_size(crop.pixels))
        half_plane = border.transform_points(np.array([(0, -500), (0, 500), (500, 500), (500, -500)]))
        signed_distances = (crop.defect_points - border.centre_xy) @ border.linear[:, 0]
        if not (signed_distances > -10).any():
            cv2.fillConvexPoly(crop.pixels, half_plane.astype(np.int32), PADDING_BGR)

    def _blend_with_sky(self, background: np.ndarray) -> np.ndarray:
        """Replace part of ``background`` with sky, using a noise mask that resembles a tree canopy."""
        rng = self.rng
        width, height = get_image_size(background)
        canopy = generate_smooth_noise(rng, (width, height), 4) + rng.normal(0, 0.5)
        leaf_px, roughness = rng.uniform(1.5, 4), rng.uniform(0.1, 0.7)
        for cell_px in (leaf_px, 3 * leaf_px):
            grid_shape = int(height / cell_px) + 1, int(width / cell_px / rng.uniform(1, 2.5)) + 1
            canopy += roughness * cv2.resize(rng.standard_normal(grid_shape, np.float32), (width, height))
        canopy = np.clip(canopy * 3, 0, 1)
        saturation = rng.uniform(0, 0.65) * rng.random()
        sky = np.empty_like(background)
        sky[:] = rng.uniform(180, 250) * np.array([1, 1 - 0.55 * saturation, 1 - saturation])
        darkened = cv2.convertScaleAbs(background, alpha=rng.uniform(0.3, 1))
        return cv2.blendLinear(darkened, sky, canopy, 1 - canopy)

    def _sample_real_crop(
        self, locations: Sequence[CropLocation], transform: SpriteTransform, size_wh: tuple[int, int]
    ) -> np.ndarray:
        location = locations[int(self.rng.integers(len(locations)))]
        scale = max(location.scale * self.rng.uniform(0.75, 1.4), 0.5)
        return replace(location, scale=scale).extract_crop(transform, size_wh)

    def _generate_overlay_crop(self, transform: SpriteTransform, size_wh: tuple[int, int]) -> DefectCrop:
        """Paste a synthetic defect over a real wire, or return the wire alone if it is unsuitable."""
        photo = self.wire_photos[self.rng.integers(len(self.wire_photos))]
        overlay = self._overlay_pool.get_sample()
        assert photo.wire_points is not None
        x, y, heading_rad, width_px = photo.wire_points[self.rng.integers(len(photo.wire_points))]
        scale = min(overlay.width_px * transform.scale / width_px, 2.5)
        pixels = CropLocation(photo, np.array([x, y]), heading_rad, scale).extract_crop(transform, size_wh)
        photo_width, photo_height = get_image_size(photo.pixels)
        is_away_from_border = 50 <= x < photo_width - 50 and 50 <= y < photo_height - 50
        if not (is_away_from_border and 0.6 < scale < 2.5):
            return DefectCrop(pixels)
        axis_points = transform.transform_points(np.linspace((-20, 0), (20, 0), 15))
        wire_colour = np.median(_get_pixel_values(pixels, axis_points), axis=0)
        return _paste_visible_defect(pixels, overlay, transform, wire_colour / 150) or DefectCrop(pixels)

    def _generate_synthetic_crop(
        self, sprite: Sprite, transform: SpriteTransform, size_wh: tuple[int, int]
    ) -> DefectCrop:
        """Paste ``sprite`` over a background, or return the background if its defect would be invisible."""
        background = self._generate_cluttered_background(transform.heading_rad, size_wh)
        if sprite.class_name is None:
            paste_sprite(background, sprite, transform, self._sample_colour_gain())
            return DefectCrop(background)
        for brightness in (1, 0.5, 1.6):
            gain_bgr = brightness * self._sample_colour_gain()
            crop = _paste_visible_defect(background, sprite, transform, gain_bgr)
            if crop is not None:
                return crop
        return DefectCrop(background)

    def _generate_cluttered_background(self, heading_rad: float, size_wh: tuple[int, int]) -> np.ndarray:
        rng = self.rng
        if self.hard_negative_locations and rng.random() < 0.1:
            transform = self._sample_transform(size_wh, margin=0.25)
            background = self._sample_real_crop(self.hard_negative_locations, transform, size_wh)
        else:
            background = self._sample_background(size_wh, sample_log_uniform(rng, 0.6, 3))
        if rng.random() < 0.2:
            background = self._blend_with_sky(background)
        self._add_clutter(background, 0.15, 0.04, scale=rng.uniform(0.6, 1.3))
        if rng.random() < 0.25:
            cracks = self._crack_pool.get_sample()
            transform = self._sample_transform(size_wh, rng.uniform(0.8, 1.3), margin=0.3)
            paste_sprite(background, cracks, transform, self._sample_colour_gain())
        for _ in range(rng.choice((0, 0, 0, 0, 0, 1, 1, 2))):
            transform = self._sample_transform(size_wh, rng.uniform(0.5, 1))
            if rng.random() < 0.6:  # the conductors of one span are nearly parallel
                transform = replace(transform, heading_rad=heading_rad + rng.normal(0, 0.2))
            paste_sprite(background, self._intact_pool.get_sample(), transform, self._sample_colour_gain())
        if rng.random() < 0.25:
            background = cv2.GaussianBlur(background, (0, 0), rng.uniform(0.6, 2))
        return background

    def _sample_width_px(self) -> float:
        return self.rng.uniform(3.5, 9) if self.rng.random() < 0.28 else self.rng.uniform(9, 27)

    def _sample_conductor(self) -> Conductor:
        conductor = Conductor.sample_random(self.rng)
        return replace(conductor, displaced_brightness=self.rng.uniform(0.5, 1.15))

    def _render_intact_conductor(self) -> Sprite:
        conductor = self._sample_conductor()
        return render_conductor_sprite(
            conductor, self.rng, self._sample_width_px(), self.SPRITE_SIZE_WH, hardware_probability=0.8
        )

    def _render_damaged_conductor(self) -> Sprite:
        rng = self.rng
        conductor = self._sample_conductor()
        if rng.random() < 0.22:
            return render_conductor_sprite(
                conductor, rng, rng.uniform(15, 28), self.SPRITE_SIZE_WH, generate_slightly_lifted_strands
            )
        defect = generate_single_broken_strand if rng.random() < 0.25 else True
        return render_conductor_sprite(
            conductor, rng, self._sample_width_px(), self.SPRITE_SIZE_WH, defect, hardware_probability=0.1
        )

    def _render_overlay(self) -> Sprite:
        conductor = replace(Conductor.sample_random(self.rng), colour_bgr=np.full(3, 190.0))
        return render_defect_overlay(conductor, self.rng, self.rng.uniform(4, 11), (256, 160))


def _paste_visible_defect(
    background: np.ndarray, sprite: Sprite, transform: SpriteTransform, gain_bgr: np.ndarray
) -> DefectCrop | None:
    """Paste ``sprite`` over a copy of ``background``; return None if its defect lacks ``MIN_CONTRAST``."""
    pixels, size_wh = background.copy(), get_image_size(background)
    paste_sprite(pixels, sprite, transform, gain_bgr)
    defect_points = transform.transform_points(sprite.defect_points)
    defect_points = defect_points[is_inside_image(defect_points, size_wh)]
    contrast = cv2.dilate(cv2.absdiff(background, pixels), np.ones((3, 3)))
    is_visible = _get_pixel_values(contrast, defect_points).max(axis=1) >= MIN_CONTRAST
    labels = compute_sprite_labels(sprite, transform, size_wh)
    if not labels or is_visible.sum() <= 0.4 * len(is_visible):
        return None
    return DefectCrop(pixels, labels[0], defect_points[is_visible])


def _get_pixel_values(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    columns, rows = points.clip(0, np.array(get_image_size(pixels)) - 1).astype(int).T
    return pixels[rows, columns].astype(np.float32)
