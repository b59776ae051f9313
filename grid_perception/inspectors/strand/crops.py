"""Crops that normalise a conductor's heading and width, and the mapping of their boxes to the source."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Indices, Mask, Pixels, SizeWH
from grid_perception.core.frame import resize_image

PADDING_BGR = (114, 114, 114)  # fills the parts of a crop that lie outside the image


class ImagePyramid:
    """Holds an image at successively halved resolutions, each computed on first use."""

    def __init__(self, pixels: Pixels) -> None:
        self._levels = [pixels]

    def get_level(self, level: int) -> Pixels:
        """Return the image downscaled by exactly `2**level`. Odd rows and columns are cropped."""
        while len(self._levels) <= level:
            previous = self._levels[-1]
            height, width = (max(side // 2, 1) for side in previous.shape[:2])
            self._levels.append(resize_image(previous[: 2 * height, : 2 * width], (width, height)))
        return self._levels[level]


@dataclass(frozen=True, eq=False)
class OrientedPoints:
    """Holds points on conductors, with the local heading and width, in source pixels."""

    centres: Floats  # N x 2
    headings_rad: Floats  # clockwise from +x as displayed
    widths: Floats  # of the conductor

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, indices: Indices | Mask | slice) -> OrientedPoints:
        return OrientedPoints(self.centres[indices], self.headings_rad[indices], self.widths[indices])

    @property
    def directions(self) -> Floats:
        """Return the N x 2 unit vectors of the headings."""
        return np.column_stack([np.cos(self.headings_rad), np.sin(self.headings_rad)])

    def project_points(self, points_xy: Floats) -> OrientedPoints:
        """Project each of the N x 2 `points_xy` onto the conductor axis with the same index."""
        distances = ((points_xy - self.centres) * self.directions).sum(axis=1, keepdims=True)
        return OrientedPoints(self.centres + distances * self.directions, self.headings_rad, self.widths)


@dataclass(frozen=True)
class CropSpec:
    """Defines a crop in which the conductor is horizontal and has a fixed width."""

    size_wh: SizeWH
    conductor_width_px: float  # the target width, in crop pixels
    max_zoom: float = 1.0  # limits the upscaling of thin conductors
    upside_down: bool = False  # rotates the crop by 180 degrees

    def compute_scales(self, points: OrientedPoints) -> Floats:
        """Return the crop pixels per source pixel at each point."""
        return np.minimum(self.conductor_width_px / points.widths, self.max_zoom)

    def extract_crops(self, pyramid: ImagePyramid, points: OrientedPoints) -> Pixels:
        """Return an N x H x W x 3 batch with one crop centred on each point."""
        batch = np.empty((len(points), self.size_wh[1], self.size_wh[0], 3), np.uint8)
        # Bilinear interpolation skips no pixel while it downscales by less than about 1.6.
        levels = np.maximum(np.floor(0.3 - np.log2(self.compute_scales(points))), 0).astype(int)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for crop, matrix, level in zip(batch, self._compute_source_transforms(points), levels.tolist()):
            matrix /= 2**level
            matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's origin is a pixel centre
            cv2.warpAffine(
                pyramid.get_level(level), matrix, self.size_wh, crop, flags, cv2.BORDER_CONSTANT, PADDING_BGR
            )
        return batch

    def map_boxes_to_source(self, xyxy: Floats, points: OrientedPoints) -> Floats:
        """Map boxes in crops to axis-aligned boxes in the source.

        Each result bounds the box's inscribed ellipse, since a defect does not fill the corners of its box.

        Args:
            xyxy: N x 4 boxes, in crop pixels.
            points: For each box, the point on which its crop is centred.
        """
        matrices = self._compute_source_transforms(points)
        linear = matrices[:, :, :2]
        centres = (linear @ boxes.compute_centres(xyxy)[..., None])[..., 0] + matrices[:, :, 2]
        half_sizes = np.linalg.norm(linear * boxes.compute_sizes_wh(xyxy)[:, None] / 2, axis=2)
        return np.hstack([centres - half_sizes, centres + half_sizes])

    def _compute_source_transforms(self, points: OrientedPoints) -> Floats:
        """Return the N x 2 x 3 affine transforms from crop pixels to source pixels."""
        step = (-1 if self.upside_down else 1) / self.compute_scales(points)
        cosine, sine = np.cos(points.headings_rad) * step, np.sin(points.headings_rad) * step
        linear = np.stack([cosine, -sine, sine, cosine], axis=1).reshape(-1, 2, 2)
        origins = points.centres - linear @ (np.array(self.size_wh, np.float32) / 2)
        return np.concatenate([linear, origins[..., None]], axis=2)
