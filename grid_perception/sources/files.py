"""Frames from an input path: a photo, a video, a bag, or a directory tree of them."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from grid_perception.core.capture import EARTH_FRAME
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_frame
from grid_perception.sources.bag_cameras import list_camera_topics
from grid_perception.sources.bag_localizer import BagLocalizer
from grid_perception.sources.bags import Bag, is_bag
from grid_perception.sources.file_order import escape_invalid_utf8, list_visible_entries
from grid_perception.sources.formats import FileKind, identify_file
from grid_perception.sources.photos import read_photo
from grid_perception.sources.read_errors import ErrorHandler, raise_error
from grid_perception.sources.streams import redact_url
from grid_perception.sources.videos import read_video

# Cameras write these low-resolution copies beside each video. Their content is an ordinary MP4 or JPEG.
_PREVIEW_SUFFIXES = (".lrf", ".lrv", ".thm", ".scr")
_logger = logging.getLogger(__name__)


def list_inputs(path: Path | str) -> list[Path]:
    """List the photos, videos and bags under `path` recursively, or `path` itself if it is one input.

    Files that are left out, but could hold an image, are named in a logged warning.

    Raises:
        UserError: `path` does not exist, cannot be read, or contains no input.
    """
    path = Path(path)
    if not path.exists():
        raise UserError(f"{redact_url(str(path))}: no such file or directory")
    try:
        inputs = list(_walk_directory(path, set())) if path.is_dir() else [path]
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    if not inputs:
        raise UserError(f"{path}: the directory holds no photo, video or bag")
    return inputs


def read_frames(
    path: Path | str, on_error: ErrorHandler = raise_error, rotation_deg: int | None = None
) -> Iterator[Frame]:
    """Yield every frame of every input under `path`.

    Args:
        path: A photo, a video, a bag, or a directory tree of them.
        on_error: Called with a UserError for each unreadable file or message. If it returns,
            reading continues. The default raises the error.
        rotation_deg: The clockwise rotation that makes the images upright. None takes it from a bag's tf.
    """
    for input_path in list_inputs(path):
        yield from read_input(input_path, on_error, rotation_deg)


def read_input(path: Path, on_error: ErrorHandler, rotation_deg: int | None = None) -> Iterator[Frame]:
    """Yield the frames of one item of `list_inputs`. The other arguments are those of `read_frames`."""
    kind = FileKind.BAG if path.is_dir() or path.name == "metadata.yaml" else identify_file(path)
    try:
        if kind is FileKind.BAG:
            yield from _read_bag_frames(path, on_error, rotation_deg)
        elif kind is FileKind.VIDEO:
            yield from (rotate_frame(frame, rotation_deg or 0) for frame in read_video(path, on_error))
        elif kind is FileKind.PHOTO:
            yield rotate_frame(read_photo(path), rotation_deg or 0)
        else:
            raise UserError(f"{path}: {kind.value}")
    except UserError as error:
        on_error(error)


def format_relative_path(source: Path | str, root: Path) -> str:
    """Return the path of the input `source` within the directory `root`, or its name if it is `root`."""
    relative_path = Path(source).name if Path(source) == root else Path(source).relative_to(root).as_posix()
    return escape_invalid_utf8(relative_path)


def _walk_directory(directory: Path, visited_directories: set[Path]) -> Iterator[Path]:
    visited_directories.add(directory.resolve())  # Symbolic links may form a cycle.
    entries = list_visible_entries(directory)
    kinds = {path: identify_file(path) for path in entries if not path.is_dir()}
    if FileKind.BAG in kinds.values() and is_bag(directory):
        other_entries = [path for path in entries if kinds.get(path) not in (FileKind.BAG, FileKind.TEXT)]
        _log_skipped_files(directory, "inside a bag directory", other_entries)
        yield directory
        return
    copies = _list_copies(kinds)
    _log_skipped_files(directory, "RAW copies and previews of other files", copies)
    unknown_files = [path for path, kind in kinds.items() if kind is FileKind.UNKNOWN]
    _log_skipped_files(directory, FileKind.UNKNOWN.value, unknown_files)
    _log_skipped_files(directory, "hidden", _list_hidden_inputs(directory))
    excluded_files = {*copies, *unknown_files}
    for path in entries:
        if path in kinds:
            if path not in excluded_files and kinds[path] is not FileKind.TEXT:
                yield path
        elif path.resolve() not in visited_directories:
            yield from _walk_directory(path, visited_directories)


def _list_copies(kinds: dict[Path, FileKind]) -> list[Path]:
    """List the RAW photos that have a readable copy, and the previews whose video is present."""
    previews = {path for path in kinds if path.suffix.lower() in _PREVIEW_SUFFIXES}
    photo_stems = {path.stem for path, kind in kinds.items() if kind is FileKind.PHOTO}
    # GoPro names the preview of GX010001.MP4 GL010001.LRV.
    video_stems = {
        path.stem[2:] for path, kind in kinds.items() if kind is FileKind.VIDEO and path not in previews
    }
    return [
        path
        for path, kind in kinds.items()
        if (kind is FileKind.UNSUPPORTED_PHOTO and path.stem in photo_stems)
        or (path in previews and path.stem[2:] in video_stems)
    ]


def _list_hidden_inputs(directory: Path) -> list[Path]:
    # Names that start with "._" are macOS metadata.
    hidden_files = sorted(path for path in directory.glob(".[!_]*") if path.is_file())
    return [path for path in hidden_files if identify_file(path) not in (FileKind.TEXT, FileKind.UNKNOWN)]


def _log_skipped_files(directory: Path, reason: str, paths: list[Path]) -> None:
    if paths:
        _logger.warning("%s: skipped (%s): %s", directory, reason, ", ".join(repr(p.name) for p in paths))


def _read_bag_frames(path: Path, on_error: ErrorHandler, rotation_deg: int | None) -> Iterator[Frame]:
    with Bag(path, on_error) as bag:
        camera_topics = list_camera_topics(bag)
        localizer = BagLocalizer(bag, camera_topics, site_frame_id=EARTH_FRAME)
        for message, content in localizer.decode_messages(rotation_deg=rotation_deg):
            if isinstance(content, Frame):
                source = f"{path}:{message.topic}" if len(camera_topics) > 1 else str(path)
                yield replace(content, source=source)
            elif isinstance(content, UserError) and message.topic in camera_topics:
                on_error(UserError(f"{path}: {content}"))
        localizer.log_warnings()
