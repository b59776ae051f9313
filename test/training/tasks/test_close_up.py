"""Tests adding a close-up network to a strand bundle, and running the result."""

import json

import cv2
import numpy as np
import pytest

from fixed_box_bundle import FRACTIONS_XYXY, write_fixed_box_bundle
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inference.bundle import Bundle
from grid_perception.inspectors import load_inspector
from grid_perception.training.tasks.close_up import add_close_up_network

IMAGE = np.full((96, 128, 3), 128, np.uint8)
EXPECTED_XYXY = FRACTIONS_XYXY * (128, 96, 128, 96)


def write_source_bundle(directory, class_names):
    """Write a bundle that scores one fixed box 0.9 as the second of `class_names`."""
    manifest = Bundle.from_directory(write_fixed_box_bundle(directory, "component")).manifest
    update = {"classes": class_names, "thresholds": dict.fromkeys(class_names, 0.5)}
    Bundle(directory, manifest.model_copy(update=update)).save_manifest()
    return directory


@pytest.fixture
def dataset_path(tmp_path):
    """Return a COCO file of 11 photos, each with sheath damage at the fixed box."""
    x1, y1, x2, y2 = EXPECTED_XYXY.tolist()
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "sheath_damage"}]}
    for index in range(11):
        cv2.imwrite(str(tmp_path / f"{index}.png"), IMAGE)
        coco["images"].append({"id": index, "file_name": f"{index}.png", "width": 128, "height": 96})
        coco["annotations"].append(
            {"id": index, "image_id": index, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        )
    (tmp_path / "train.json").write_text(json.dumps(coco))
    return tmp_path / "train.json"


def test_strand_inspector_reports_calibrated_close_up_detections(tmp_path, dataset_path):
    source = write_source_bundle(tmp_path / "source", ["damper", "sheath_damage"])
    add_close_up_network("strand", source, [dataset_path], tmp_path / "strand")

    inspector = load_inspector("strand", tmp_path / "strand")
    manifest = inspector.bundle.manifest
    assert manifest.format_version == 3
    assert manifest.get_classes_by_detector() == {"detector": ["broken_strand", "loose_strand"]}
    # Every candidate threshold is optimal here, so their median is mapped to the bundle's threshold.
    exponent = manifest.close_up.score_exponent
    assert 0.38**exponent == pytest.approx(manifest.thresholds["sheath_damage"], abs=0.015)
    detections = inspector.inspect(Frame(IMAGE))
    assert list(detections.names) == ["sheath_damage"]
    assert detections.scores[0] == pytest.approx(0.9**exponent)
    assert detections.xyxy[0] == pytest.approx(EXPECTED_XYXY)
    assert not len(load_inspector("strand", tmp_path / "strand", min_score=0.99).inspect(Frame(IMAGE)))


def test_network_without_strand_classes_is_rejected(tmp_path, dataset_path):
    source = write_source_bundle(tmp_path / "source", ["damper", "fitting"])
    with pytest.raises(UserError, match="has none of broken_strand, loose_strand, sheath_damage"):
        add_close_up_network("strand", source, [dataset_path], tmp_path / "strand")
