"""Real training photos, with wire annotations extracted from their edge maps where those exist."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from grid_perception.sources.photos import read_photo
from grid_perception.synthetic.conductor.sprites import SpriteTransform
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler

MAX_PHOTOS_PER_DATASET = 400  # bounds memory use, and stops one large dataset from dominating
MAX_WIRE_WIDTH_PX = 11  # edges further apart than this belong to different wires


@dataclass(frozen=True)
class TrainingPhoto:
    """A real BGR image, optionally annotated with points on all its wires."""

    pixels: np.ndarray
    wire_points: np.ndarray | None = None  # N x 4: x, y, heading in radians, width; None if unannotated

    def extract_crop(
        self, transform: SpriteTransform, anchor_xy: np.ndarray, size_wh: tuple[int, int]
    ) -> np.ndarray:
        """Warp the photo by ``transform`` to size ``size_wh``, with ``anchor_xy`` as the sprite centre."""
        matrix = np.column_stack([transform.linear, transform.transform_points(0.5 - anchor_xy) - 0.5])
        if self.wire_points is None:
            return cv2.warpAffine(self.pixels, matrix, size_wh, borderMode=cv2.BORDER_REFLECT)
        # Reflection padding would add unlabelled wires.
        mean_colour = self.pixels[::40, ::40].mean(axis=(0, 1)).tolist()
        return cv2.warpAffine(self.pixels, matrix, size_wh, borderValue=mean_colour)

    def resize_by_factor(self, factor: float) -> TrainingPhoto:
        """Return a copy with the image and its wire points scaled by ``factor``."""
        interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
        pixels = cv2.resize(self.pixels, None, fx=factor, fy=factor, interpolation=interpolation)
        if self.wire_points is None:
            return TrainingPhoto(pixels)
        return TrainingPhoto(pixels, self.wire_points * (factor, factor, 1, factor))


@dataclass(frozen=True)
class CropLocation:
    """The centre, line heading and scale of a detector crop in a real photo."""

    photo: TrainingPhoto
    centre_xy: np.ndarray
    heading_rad: float
    scale: float

    def extract_crop(self, transform: SpriteTransform, size_wh: tuple[int, int]) -> np.ndarray:
        """Return a crop in which the line is aligned with a sprite pasted with ``transform``.

        The crop uses this location's ``scale`` instead of ``transform.scale``.
        """
        heading_offset = self.heading_rad if transform.is_mirrored else -self.heading_rad
        transform = replace(transform, heading_rad=transform.heading_rad + heading_offset, scale=self.scale)
        return self.photo.extract_crop(transform, self.centre_xy, size_wh)


def load_photos(
    coco_files: Sequence[Path], held_out: bool = False, excluded_paths: Sequence[Path] = ()
) -> list[TrainingPhoto]:
    """Load up to ``MAX_PHOTOS_PER_DATASET`` photos from each of ``coco_files``.

    Args:
        coco_files: COCO annotation files. A photo's optional edge map is ``edges/<stem>.png`` in the
            directory of its COCO file.
        held_out: Whether to load the holdout split instead of the training split.
        excluded_paths: Photos to skip.

    Raises:
        UserError: If a COCO file or a photo cannot be read.
    """
    photos = []
    for coco_file in coco_files:
        for path in BackgroundSampler([coco_file], held_out).photo_paths[:MAX_PHOTOS_PER_DATASET]:
            if any(path.samefile(excluded_path) for excluded_path in excluded_paths):
                continue
            edge_map_path = coco_file.parent / "edges" / f"{path.stem}.png"
            wire_points = None
            if edge_map_path.exists():
                wire_points = extract_wire_points(read_photo(edge_map_path).pixels[..., 0] > 127)
            photos.append(TrainingPhoto(read_photo(path).pixels, wire_points))
    return photos


def extract_wire_points(edge_map: np.ndarray) -> np.ndarray:
    """Extract points on the centre lines between paired edges of the boolean ``edge_map``.

    Returns:
        An N x 4 array of x, y, heading in radians and width in pixels.
    """
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_WIRE_WIDTH_PX, MAX_WIRE_WIDTH_PX))
    wire_mask = cv2.morphologyEx(edge_map.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    distances = cv2.GaussianBlur(cv2.distanceTransform(wire_mask, cv2.DIST_L2, 3), (0, 0), 0.8)
    is_ridge = (distances > 0.9 * cv2.dilate(distances, np.ones((3, 3)))) & (wire_mask > 0)
    rows, columns = np.nonzero(is_ridge)
    # The structure tensor gives the cosine and sine of twice the heading, up to a common factor.
    dx, dy = cv2.Sobel(distances, -1, 1, 0), cv2.Sobel(distances, -1, 0, 1)
    cosine = cv2.blur(dy * dy - dx * dx, (21, 21))[rows, columns]
    sine = cv2.blur(-2 * dx * dy, (21, 21))[rows, columns]
    widths = np.maximum(2 * distances[rows, columns] - 0.5, 1.5)
    return np.column_stack([columns + 0.5, rows + 0.5, np.arctan2(sine, cosine) / 2, widths])[::3]
