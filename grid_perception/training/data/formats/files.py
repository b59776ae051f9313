"""Provides the text, path and photo header utilities that all label formats use."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
from PIL import ExifTags, Image

from grid_perception.training.data.dataset import LabelledPhoto

SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation")}
ALL_SPLIT_NAMES = (*SPLIT_NAMES["train"], *SPLIT_NAMES["val"], "test")
ClassesAndPhotos = tuple[list[str], list[LabelledPhoto]]
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]  # labelImg writes in the Windows system encoding


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise ValueError if it is malformed."""
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise ValueError(f"invalid byte at offset {error.start}; save the JSON file as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    """Return the stripped, non-blank lines of a plain text file in UTF-8, UTF-16, GB18030 or CP1252."""
    text = str(charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best())
    return [line.strip() for line in text.splitlines() if line.strip()]


def normalise_class_name(raw_name: str | int | None) -> str:
    """Return `raw_name` in Unicode NFC with collapsed whitespace, so that identical-looking names are equal.

    Raises:
        ValueError: `raw_name` is None or blank.
    """
    text = "" if raw_name is None else str(raw_name)
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not name:
        raise ValueError("a class has no name")
    return name


def find_first_match(directory: Path, *patterns: str) -> Path | None:
    """Return the first case-insensitive match of the first glob pattern that matches, or None."""
    for pattern in patterns:
        case_insensitive_pattern = re.sub("[a-z]", lambda match: f"[{match[0]}{match[0].upper()}]", pattern)
        if matches := sorted(directory.glob(case_insensitive_pattern)):
            return matches[0]
    return None


def find_existing_path(candidates: Iterable[Path]) -> Path | None:
    """Return the first of `candidates` that exists, or None."""
    return next((path for path in candidates if path.exists()), None)


def read_photo_headers(paths: Iterable[Path], warnings: list[str]) -> Iterator[LabelledPhoto]:
    """Yield each photo with its size after EXIF rotation, and report unreadable files in `warnings`."""
    for path in paths:
        try:
            with Image.open(path) as image:
                is_transposed = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                yield LabelledPhoto(path, image.size[::-1] if is_transposed else image.size)
        except OSError as error:
            warnings.append(f"{path}: skipped: {error.strerror or 'not a readable photo'}")
