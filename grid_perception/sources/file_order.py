"""Directory listing in natural sort order, and escaping of file names."""

from __future__ import annotations

import re
from pathlib import Path

# Thumbnail, trash and recovery directories of Synology, macOS archives, Windows and ext4.
_SYSTEM_DIRECTORIES = ("@eaDir", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def list_visible_entries(directory: Path) -> list[Path]:
    """List `directory` in natural order (`part_2` before `part_10`), without hidden and system entries."""
    entries = [
        path
        for path in directory.iterdir()
        if not path.name.startswith(".") and path.name not in _SYSTEM_DIRECTORIES
    ]
    return sorted(entries, key=_get_natural_sort_key)


def escape_invalid_utf8(text: str) -> str:
    """Replace surrogate code points with backslash escapes, so that `text` can be stored as UTF-8.

    They occur in file names that are not UTF-8, such as those from a zip file created on Windows.
    """
    return text.encode(errors="backslashreplace").decode()


def _get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
