import pytest

from batch_runs import set_up_working_directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains the photos and bundles of `batch_runs`."""
    set_up_working_directory(tmp_path, monkeypatch)
    return tmp_path
