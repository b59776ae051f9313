"""Fixtures and settings that all tests share."""

import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from grid_perception.deployment.dds_isolation import isolate_dds_domain
from ros_rig import open_rig

# Test processes share the cores, and torch's threads would busy-wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# Humble always validates message fields, and Jazzy only with this variable. A message module reads it
# at import, so it is set before test collection. Node processes inherit it.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

# ROS's launch_pytest plugin installs a logger class that does not propagate, so `caplog` would stay empty.
logging.setLoggerClass(logging.Logger)

# Deterministic and without a deadline, so that machine load cannot fail a test.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def _isolated_dds_domain():
    """Isolate the nodes that commands such as `doctor` start in tests that do not use `ros`."""
    with isolate_dds_domain():
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of real labelled photos, which is outside the repository, or skip the test."""
    default_directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    directory = Path(os.environ.get("GRID_PERCEPTION_PHOTOS", default_directory))
    if not directory.is_dir():
        pytest.skip(f"needs the real photos in {directory}")
    return directory


@pytest.fixture
def ros(tmp_path):
    """Yield a `ros_rig.Rig`, or skip the test if ROS is unavailable."""
    with open_rig(tmp_path) as rig:
        yield rig
