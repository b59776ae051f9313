"""The location of cached files, which can be regenerated."""

from __future__ import annotations

import os
from pathlib import Path


def get_cache_directory(name: str) -> Path:
    """Return the path `$XDG_CACHE_HOME/grid_perception/<name>`, without creating it."""
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_root / "grid_perception" / name
