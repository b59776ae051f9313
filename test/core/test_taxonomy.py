import logging
from pathlib import Path

import pytest

from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core import taxonomy
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inspectors import TASKS, load_inspector


@pytest.mark.parametrize("task", TASKS)
def test_shipped_bundle_has_taxonomy_classes(task):
    required_classes = {
        "switch": taxonomy.SWITCH_DETECTOR_CLASSES,
        "component": taxonomy.COMPONENT_CLASSES,
        "strand": taxonomy.STRAND_CLASSES,
        "safety": taxonomy.SAFETY_CLASSES,
    }[task]
    bundle_classes = set(Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task).manifest.classes)
    assert set(required_classes) <= bundle_classes <= set(taxonomy.CLASSES_BY_TASK[task])


def test_class_groups_contain_only_built_in_classes():
    groups = [taxonomy.VIOLATION_CLASSES, taxonomy.MATERIAL_SYNONYMS, taxonomy.ROI_REFINEMENT_CLASSES]
    for group in [*groups, taxonomy.ALARM_EVIDENCE_BY_CLASS]:
        assert set(group) <= taxonomy.BUILT_IN_CLASSES


def test_every_alarm_kind_has_settings():
    alarm_kinds = {evidence.alarm_kind for evidence in taxonomy.ALARM_EVIDENCE_BY_CLASS.values()}
    assert alarm_kinds <= set(AlarmSettings.model_fields)


@pytest.mark.parametrize(
    ("task", "class_names", "expected_levels", "expected_text"),
    [
        ("safety", taxonomy.SAFETY_CLASSES, [], ""),
        ("component", ["helmet"], [], ""),
        ("switch", ["breaker_handle"], [], ""),
        ("safety", ["no_helmet", "vest"], ["INFO"], "raise no alarm: vest"),
        ("safety", ["hat", "person"], ["WARNING"], "raise no alarm: hat, person"),
        ("safety", ["helmet", "No-Helmet"], ["WARNING", "INFO"], "is spelled 'no_helmet'"),
    ],
)
def test_check_bundle_classes_logs_custom_classes(caplog, task, class_names, expected_levels, expected_text):
    caplog.set_level(logging.INFO, taxonomy.__name__)
    taxonomy.check_bundle_classes(task, class_names, Path("model"))
    assert [record.levelname for record in caplog.records] == expected_levels
    assert expected_text in caplog.text


def test_load_inspector_accepts_and_logs_custom_classes(tmp_path, caplog):
    manifest = Bundle.from_directory(write_fixed_box_bundle(tmp_path)).manifest
    thresholds = {"hat": 0.5, "person": 0.5}
    manifest = manifest.model_copy(update={"classes": list(thresholds), "thresholds": thresholds})
    Bundle(tmp_path, manifest).save_manifest()
    assert load_inspector("safety", tmp_path).class_names == ("hat", "person")
    assert "raise no alarm: hat, person" in caplog.text
