"""Decoding of photos to 8-bit BGR, with the EXIF orientation applied."""

from __future__ import annotations

import io
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from grid_perception.core.arrays import Pixels, SizeWH
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_frame
from grid_perception.sources.bit_depth import BitDepthReducer
from grid_perception.sources.photo_metadata import extract_capture, get_displayed_size

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".jfif", ".ppm", ".pgm")
MAX_MEGAPIXELS = 160  # the largest survey cameras have 151
MAX_PHOTO_BYTES = 1 << 30
_IMREAD_FLAG_BY_DOWNSCALE_FACTOR = {
    1: cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}

# check_image_size raises an error with the size and the limit, where Pillow's check would only warn.
Image.MAX_IMAGE_PIXELS = None


def check_image_size(size_wh: SizeWH) -> None:
    """Raise UserError if an image of `size_wh` is empty or exceeds `MAX_MEGAPIXELS`."""
    width, height = size_wh
    if not width or not height:
        raise UserError(f"the image is {width}x{height} pixels, so it is empty")
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise UserError(f"the image is {width}x{height} pixels; the limit is {MAX_MEGAPIXELS} megapixels")


def read_photo(path: Path | str) -> Frame:
    """Read and decode the photo at `path` at full resolution, or raise UserError."""
    return EncodedPhoto.from_file(Path(path)).decode_frame()


class EncodedPhoto(NamedTuple):
    """Holds the bytes of a photo file, so that another thread or process can decode them."""

    source: str
    content: bytes
    rotation_deg: int = 0  # clockwise, applied after the EXIF orientation

    @staticmethod
    def from_file(path: Path, rotation_deg: int = 0) -> EncodedPhoto:
        """Read the file at `path`, or raise UserError if it is unreadable or exceeds `MAX_PHOTO_BYTES`."""
        try:
            if path.stat().st_size > MAX_PHOTO_BYTES:
                raise UserError(f"{path}: the file is larger than the limit of {MAX_PHOTO_BYTES >> 20} MB")
            return EncodedPhoto(str(path), path.read_bytes(), rotation_deg)
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}") from error

    def decode_frame(self, min_long_side: int | None = None) -> Frame:
        """Decode the photo to a frame.

        Args:
            min_long_side: If given, a JPEG may be decoded at reduced resolution, in half the time,
                with a longer side of at least this many pixels.

        Raises:
            UserError: The data is corrupt, in an unsupported format, or exceeds `MAX_MEGAPIXELS`.
        """
        try:
            pixels, header = _decode_image(self.content, min_long_side)
        except UserError as error:
            raise UserError(f"{self.source}: {error}") from error
        source_size_wh = get_displayed_size(header) if max(pixels.shape[:2]) < max(header.size) else None
        capture = extract_capture(header)
        frame = Frame(pixels, source=self.source, still=True, source_size_wh=source_size_wh, capture=capture)
        return rotate_frame(frame, self.rotation_deg)


def decode_photo(encoded: bytes, reducer: BitDepthReducer | None = None) -> Pixels:
    """Decode the bytes of an image file to BGR at full resolution, or raise UserError.

    Args:
        encoded: The file's content.
        reducer: The bit depth of the camera's earlier images, if this is one of a series.
    """
    pixels, _ = _decode_image(encoded, None, reducer)
    return pixels


def encode_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    """Encode a BGR image as a JPEG with `quality` from 0 to 100."""
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _decode_image(
    encoded: bytes, min_long_side: int | None, reducer: BitDepthReducer | None = None
) -> tuple[Pixels, Image.Image]:
    """Return the BGR pixels, which may be downscaled, and the file's header."""
    try:
        # Pillow reads only the header, so the size is checked before allocation. OpenCV decodes faster.
        header = Image.open(io.BytesIO(encoded))
        check_image_size(header.size)
        factor = 1
        if min_long_side and header.format in ("JPEG", "MPO"):
            factor = _select_downscale_factor(header.size, min_long_side)
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), _IMREAD_FLAG_BY_DOWNSCALE_FACTOR[factor])
        if pixels is None:
            raise UserError(f"the {header.format} data is truncated or damaged")
        if pixels.dtype == np.uint16:
            pixels = (reducer or BitDepthReducer()).reduce_to_8_bits(np.asarray(pixels, np.uint16))
        elif pixels.dtype != np.uint8:
            raise UserError(f"the samples are {pixels.dtype}; only 8-bit and 16-bit images are supported")
        if header.mode in ("RGBA", "LA") or "transparency" in header.info:
            return _composite_over_white(np.asarray(pixels, np.uint8), header), header
        return np.asarray(pixels, np.uint8), header
    except (OSError, ValueError, SyntaxError, cv2.error) as error:
        raise UserError("the data is damaged, or is not a JPEG, PNG, TIFF, BMP or WebP image") from error


def _select_downscale_factor(size_wh: SizeWH, min_long_side: int) -> int:
    """Return the largest JPEG downscale factor that leaves a longer side of at least `min_long_side`.

    The decoder rounds the sides up, which shifts a box by less than one decoded pixel.
    """
    valid_factors = [
        factor for factor in _IMREAD_FLAG_BY_DOWNSCALE_FACTOR if max(size_wh) >= factor * min_long_side
    ]
    return max(valid_factors, default=1)


def _composite_over_white(pixels: Pixels, image: Image.Image) -> Pixels:
    """Blend `pixels` over white by the alpha of `image`, so that invisible colours are not inspected."""
    alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
    inverted = cv2.multiply(255 - pixels, cv2.merge([alpha] * 3), scale=1 / 255)
    return np.asarray(255 - inverted, np.uint8)
