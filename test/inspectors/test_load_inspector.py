"""The taxonomy check that runs when an inspector loads."""

import logging
import shutil

import pytest

from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY
from grid_perception.inspectors import TASKS, load_inspector

TAXONOMY_LOGGER = "grid_perception.core.taxonomy"


def get_taxonomy_messages(caplog):
    return [record.getMessage() for record in caplog.records if record.name == TAXONOMY_LOGGER]


@pytest.mark.parametrize("task", TASKS)
def test_shipped_bundle_has_only_built_in_classes(caplog, task):
    with caplog.at_level(logging.INFO, TAXONOMY_LOGGER):
        load_inspector(task, backend="onnxruntime")
    assert get_taxonomy_messages(caplog) == []


def test_bundle_with_misspelled_class_loads_with_warning(caplog, tmp_path):
    bundle_directory = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "safety", tmp_path / "bundle")
    manifest_path = bundle_directory / "manifest.json"
    manifest_path.write_text(manifest_path.read_text().replace('"no_helmet"', '"No-Helmet"'))

    with caplog.at_level(logging.WARNING, TAXONOMY_LOGGER):
        inspector = load_inspector("safety", bundle_directory, "onnxruntime")

    (message,) = get_taxonomy_messages(caplog)
    assert "'No-Helmet'" in message and "'no_helmet'" in message
    assert "No-Helmet" in inspector.class_names
