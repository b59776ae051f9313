"""Finds near-duplicate photos despite resizing, recompression, brightness changes and mirroring."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from grid_perception.core.arrays import Floats

_THUMBNAIL_SIDE = 64
_FREQUENCY_COUNT = 16
_MIN_SIMILARITY = 0.8
# Mirroring an image negates its odd horizontal DCT frequencies.
_MIRROR_SIGNS = np.tile([1, -1], _FREQUENCY_COUNT**2 // 2).astype(np.float32)


def find_near_duplicates(
    reference_paths: Sequence[Path], query_paths: Sequence[Path]
) -> Iterator[tuple[Path, Path]]:
    """Yield (query path, most similar reference path) for each query photo that has a near-duplicate."""
    with ThreadPoolExecutor() as pool:
        references = np.stack(list(pool.map(_compute_fingerprint, reference_paths)))
        queries = np.stack(list(pool.map(_compute_fingerprint, query_paths)))
    for path, fingerprint in zip(query_paths, queries):
        similarities = np.maximum(references @ fingerprint, references @ (fingerprint * _MIRROR_SIGNS))
        if similarities.max() >= _MIN_SIMILARITY:
            yield path, reference_paths[similarities.argmax()]


def _compute_fingerprint(path: Path) -> Floats:
    """Return the normalised low-frequency DCT of a photo, or zeros (no match) if it is unreadable."""
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    try:
        with Image.open(path) as image:
            image.draft("L", size)  # A JPEG decodes several times faster at 1/8 scale.
            grey = ImageOps.exif_transpose(image).convert("F").resize(size, Image.Resampling.BOX)
    except OSError:
        return np.zeros(_FREQUENCY_COUNT**2, np.float32)
    spectrum = cv2.dct(np.asarray(grey))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    # Without whitening, the lowest frequencies dominate and all photos with sky above ground match.
    whitened = (spectrum * np.hypot(*np.indices(spectrum.shape))).astype(np.float32).ravel()
    # The signed square root stops a single high-contrast shape from dominating the similarity.
    compressed = np.sign(whitened) * np.sqrt(np.abs(whitened))
    fingerprint: Floats = compressed / (np.linalg.norm(compressed) + np.float32(1))
    return fingerprint
