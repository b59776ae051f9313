import shutil

import pytest

from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    """Return a writable copy of the safety bundle, and use an empty engine cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Bundle.from_directory(shutil.copytree(SHIPPED_MODELS_DIRECTORY / "safety", tmp_path / "safety"))
