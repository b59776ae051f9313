"""Identification of an input file by its content."""

from __future__ import annotations

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from enum import Enum
from pathlib import Path

from grid_perception.core.errors import UserError
from grid_perception.sources.bag_storage import is_storage_file
from grid_perception.sources.photos import PHOTO_SUFFIXES
from grid_perception.sources.videos import open_video


class FileKind(Enum):
    """States how a file is read. The values of the last three describe the file in messages."""

    PHOTO = "photo"
    VIDEO = "video"
    BAG = "bag"
    UNSUPPORTED_PHOTO = "RAW, HEIF and AVIF photos are not supported; export it as JPEG"
    TEXT = "an empty or text file, not a photo, video or bag"
    UNKNOWN = "not a photo, video or bag in a supported format"


_HEAD_BYTES = 1024
_JPEG_MAGIC = b"\xff\xd8\xff"
_TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PHOTO_PATTERN = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM....\0\0\0\0|RIFF....WEBP|P[1-6]\s+[\d#]|\0\0\0\x0cjP  ", re.DOTALL
)
_UNSUPPORTED_PHOTO_PATTERN = re.compile(
    rb"....ftyp(hei[cxms]|mif1|avif|crx )|FUJIFILMCCD-RAW|IIU\0|IIR[OS]", re.DOTALL
)
_VIDEO_PATTERN = re.compile(rb"....ftyp(?!M4A)|YUV4MPEG2", re.DOTALL)  # even if FFmpeg cannot open it
# Most RAW formats are valid TIFF files whose first image is a thumbnail, so only their suffix differs.
_RAW_SUFFIXES = (".dng", ".arw", ".cr2", ".nef", ".nrw", ".pef", ".srw", ".iiq", ".3fr")
_MOTION_JPEG_PROBE_BYTES = 16 << 20
_MIN_MOTION_JPEG_FRAME_COUNT = 4  # A photo may be followed by previews.
# A damaged or empty file has no recognisable content. Its suffix selects the reader that reports the cause.
_SUFFIXES_BY_KIND = {
    FileKind.PHOTO: PHOTO_SUFFIXES,
    FileKind.UNSUPPORTED_PHOTO: (*_RAW_SUFFIXES, ".heic", ".heif", ".avif", ".cr3", ".raf", ".rw2", ".orf"),
    FileKind.VIDEO: (
        *(".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".wmv", ".flv"),
        *(".h264", ".264", ".h265", ".265", ".hevc"),
    ),
    FileKind.BAG: (".db3", ".mcap", ".bag"),
}


def identify_file(path: Path) -> FileKind:
    """Return the kind of the file at `path` by its content, or by its suffix if that is unrecognisable."""
    content_head = _read_head(path)
    head = content_head or b""
    suffix = path.suffix.lower()
    if head.startswith(_TIFF_MAGICS):
        return FileKind.UNSUPPORTED_PHOTO if suffix in _RAW_SUFFIXES else FileKind.PHOTO
    if _PHOTO_PATTERN.match(head):
        is_video = head.startswith(_JPEG_MAGIC) and suffix not in PHOTO_SUFFIXES and _is_motion_jpeg(path)
        return FileKind.VIDEO if is_video else FileKind.PHOTO
    if _UNSUPPORTED_PHOTO_PATTERN.match(head):
        return FileKind.UNSUPPORTED_PHOTO
    if is_storage_file(path):
        return FileKind.BAG
    is_binary = (b"\0" in head or b"\xff" in head) and not head.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    if _VIDEO_PATTERN.match(head) or (is_binary and _has_video_stream(path)):
        return FileKind.VIDEO
    name = re.sub(r"\.(zstd|active)$", "", path.name.lower())
    for kind, suffixes in _SUFFIXES_BY_KIND.items():
        if name.endswith(suffixes):
            return kind
    return FileKind.UNKNOWN if is_binary or content_head is None else FileKind.TEXT


def is_photo(path: Path) -> bool:
    """Return whether `path` is a file that is read as a photo."""
    return path.is_file() and identify_file(path) is FileKind.PHOTO


def _read_head(path: Path, byte_count: int = _HEAD_BYTES) -> bytes | None:
    """Return the first bytes of `path`, or None if it cannot be read."""
    try:
        if not path.is_file():  # Opening a named pipe would block.
            return None
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError:
        return None


def _is_motion_jpeg(path: Path) -> bool:
    boundary_count = (_read_head(path, _MOTION_JPEG_PROBE_BYTES) or b"").count(b"\xff\xd9" + _JPEG_MAGIC)
    return boundary_count + 1 >= _MIN_MOTION_JPEG_FRAME_COUNT


def _has_video_stream(path: Path) -> bool:
    try:
        with open_video(path) as stream:
            return bool(stream.codec_context.width)
    except UserError:
        return False
