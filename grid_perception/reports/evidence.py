"""Cuts the context image and the close-up of an alarm from its evidence image."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from grid_perception.alarms.records import Evidence
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.errors import UserError
from grid_perception.core.frame import fit_size, resize_image
from grid_perception.journal.database import Journal
from grid_perception.reports.pages import encode_data_uri
from grid_perception.sources.photos import decode_photo, encode_jpeg

_MIN_CLOSE_UP_CROP_PX = 96
_JPEG_QUALITY = 80
_BOX_COLOUR_BGR = (48, 59, 255)
_LINE_WIDTH_FRACTION = 1 / 140  # of the image's long side


class EvidenceView(NamedTuple):
    """An evidence image or a part of it, with the detection's box."""

    pixels: Pixels
    corners: Floats | None  # 2 x 2, as fractions of the image's size; None without a box

    def encode_jpeg(self, long_side: int) -> bytes:
        """Return a JPEG whose long side is `long_side`, with an outline around the box."""
        size_wh = fit_size((self.pixels.shape[1], self.pixels.shape[0]), long_side)
        pixels = resize_image(self.pixels, size_wh).copy()
        if self.corners is not None:
            line_width = max(round(long_side * _LINE_WIDTH_FRACTION), 2)
            margins = np.array([[-2], [2]]) * line_width  # The outline must not cover a small defect.
            corners = np.clip(self.corners * size_wh + margins, 0, np.subtract(size_wh, 1)).astype(int)
            top_left, bottom_right = corners.tolist()
            cv2.rectangle(pixels, top_left, bottom_right, _BOX_COLOUR_BGR, line_width)
        return encode_jpeg(pixels, _JPEG_QUALITY)


def load_evidence_views(journal: Journal, evidence: Evidence) -> list[EvidenceView]:
    """Return the whole image, then a close-up if there is a box; an empty list without an image."""
    jpeg = journal.get_image(evidence.picture)
    if jpeg is None:
        return []
    try:
        pixels = decode_photo(jpeg)
    except UserError:  # One damaged image must not prevent the report.
        return []
    if evidence.box is None:
        return [EvidenceView(pixels, None)]
    size_wh = np.array(pixels.shape[1::-1])
    corners = np.reshape(evidence.box, (2, 2)) * size_wh / evidence.size_wh
    box_long_side = (corners[1] - corners[0]).max()
    crop_size = int(min(max(2 * box_long_side, _MIN_CLOSE_UP_CROP_PX), size_wh.max()))
    crop_wh = np.minimum(crop_size, size_wh)
    crop_origin = np.clip(corners.mean(axis=0) - crop_wh / 2, 0, size_wh - crop_wh).astype(int)
    (x, y), (width, height) = crop_origin, crop_wh
    return [
        EvidenceView(pixels, corners / size_wh),
        EvidenceView(pixels[y : y + height, x : x + width], (corners - crop_origin) / crop_wh),
    ]


def encode_image_uris(journal: Journal, evidence: Evidence, long_sides: tuple[int, int]) -> list[str]:
    """Return the results of `load_evidence_views` as data URIs, resized to `long_sides` pixels."""
    views = load_evidence_views(journal, evidence)
    return [encode_data_uri("image/jpeg", view.encode_jpeg(side)) for view, side in zip(views, long_sides)]
