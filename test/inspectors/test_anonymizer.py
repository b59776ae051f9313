"""Face pixelation of stored evidence images."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from alarm_driver import FakeDetection, make_observation, render_wall_jpeg
from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.detections import label_boxes
from grid_perception.inference.bundle import Bundle
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.journal.writer import JournalWriter
from grid_perception.sources.photos import decode_photo, read_photo

LEFT_BOX, RIGHT_BOX = (100, 100, 200, 200), (400, 100, 500, 200)


def measure_sharpness(pixels):
    return np.abs(cv2.Laplacian(pixels, cv2.CV_32F)).mean()


def test_evidence_from_other_detector_is_pixelated_and_original_is_not_stored(tmp_path):
    anonymizer = FaceAnonymizer(str(write_fixed_box_bundle(tmp_path / "model")))
    data_directory, events = tmp_path / "data", []
    journal = JournalWriter(data_directory, AlarmSettings().journal_limit_mb)
    engine = AlarmEngine(journal, anonymizer, events.extend)
    jpeg = render_wall_jpeg()

    engine.process_observation(make_observation([FakeDetection("broken_strand")], 1, jpeg=jpeg))

    stored = decode_photo(engine.get_evidence_image(events[0].alarm.evidence.picture))
    original = decode_photo(jpeg)
    face, top_of_head, background = np.s_[125:270, 160:320], np.s_[45:104, 180:300], np.s_[:, :100]
    assert measure_sharpness(stored[face]) < 0.2 * measure_sharpness(original[face])
    assert measure_sharpness(stored[top_of_head]) > 0.8 * measure_sharpness(original[top_of_head])
    assert measure_sharpness(stored[background]) > 0.8 * measure_sharpness(original[background])
    assert not any(jpeg[2000:2100] in path.read_bytes() for path in data_directory.iterdir())


def find_mask(anonymizer, *labelled_boxes):
    """Return the pixelation mask of a blank 640 x 360 image with the given detections."""
    return anonymizer.find_faces(np.zeros((360, 640, 3), np.uint8), label_boxes(labelled_boxes))[1]


@pytest.fixture
def create_anonymizer(monkeypatch):
    """Return a factory of anonymizers whose candidates, (xyxy, score) pairs, keep their score in crops."""

    def create(*candidates):
        scores = np.float32([score for _, score in candidates])
        heads = replace(label_boxes([("helmet", xyxy) for xyxy, _ in candidates]), scores=scores)
        scores_by_left = {xyxy[0]: score for xyxy, score in candidates}
        anonymizer = FaceAnonymizer()
        monkeypatch.setattr(anonymizer, "_detect_candidates", lambda *_: (heads, scores))
        monkeypatch.setattr(anonymizer, "_score_head_crops", lambda _, xyxy: [scores_by_left[xyxy[0]]])
        return anonymizer

    return create


def test_weak_candidates_are_pixelated_only_beside_a_verified_head(create_anonymizer):
    assert not find_mask(create_anonymizer((RIGHT_BOX, 0.5))).any()
    assert find_mask(create_anonymizer((LEFT_BOX, 0.9), (RIGHT_BOX, 0.05)))[135:200, 400:500].all()


def test_face_of_a_no_helmet_alarm_is_always_hidden_and_the_top_of_the_head_is_not(create_anonymizer):
    mask = find_mask(create_anonymizer(((90, 40, 210, 160), 0.1)), ("no_helmet", LEFT_BOX))
    assert mask[130:200, 100:200].all()
    assert not mask[100:128, 110:190].any()


def test_top_of_a_weak_candidate_stays_sharp_inside_the_margin_of_a_weaker_one(create_anonymizer):
    mask = find_mask(create_anonymizer((LEFT_BOX, 0.9), (RIGHT_BOX, 0.2), ((390, 40, 510, 140), 0.03)))
    assert mask[135:200, 400:500].all()
    assert not mask[100:128, 400:500].any()


def test_probable_face_stays_hidden_behind_the_top_of_another_head(create_anonymizer):
    mask = find_mask(create_anonymizer((LEFT_BOX, 0.99), ((101, 30, 201, 130), 0.25)))
    assert mask[70:130, 110:190].all()


@pytest.mark.parametrize(("greyscale_score", "is_pixelated"), [(0.0, False), (0.5, True)])
def test_uncertain_helmet_needs_a_greyscale_detection(create_anonymizer, greyscale_score, is_pixelated):
    anonymizer = create_anonymizer((LEFT_BOX, 0.65))
    anonymizer._score_head_crops = lambda pixels, _: [0.65 if np.ptp(pixels) else greyscale_score]
    red_image = np.full((360, 640, 3), (0, 0, 255), np.uint8)
    assert anonymizer.find_faces(red_image)[1].any() == is_pixelated


def test_defect_stays_sharp_unless_a_verified_face_is_in_front_of_it(create_anonymizer):
    anonymizer = create_anonymizer((LEFT_BOX, 0.9), (RIGHT_BOX, 0.5))
    mask = find_mask(anonymizer, ("insulator_broken", (0, 0, 640, 360)))
    assert mask[135:200, 100:200].all()
    assert not mask[:, 200:].any()


def test_uncertain_helmet_does_not_hide_a_defect(create_anonymizer):
    mask = find_mask(create_anonymizer((LEFT_BOX, 0.65)), ("insulator_flashover", (120, 150, 150, 170)))
    assert not mask[150:170, 120:150].any()
    assert mask[170:200, 100:200].all()


@pytest.mark.slow
def test_shipped_model_leaves_lamps_of_real_panels_sharp(shared_data):
    images = json.loads((shared_data / "switches/val.json").read_text())["images"][:36:4]
    photos = (read_photo(shared_data / "switches" / image["file_name"]) for image in images)
    anonymizer = FaceAnonymizer()
    assert sum(anonymizer.find_faces(photo.pixels)[1].any() for photo in photos) <= 1


@pytest.mark.slow
def test_bundle_without_head_classes_falls_back_to_the_shipped_model(shared_data, tmp_path):
    bundle = Bundle.from_directory(write_fixed_box_bundle(tmp_path))
    class_names = ["fuse_closed", "fuse_open"]
    fields = {"classes": class_names, "thresholds": dict.fromkeys(class_names, 0.5)}
    Bundle(tmp_path, bundle.manifest.model_copy(update=fields)).save_manifest()
    pixels = read_photo(shared_data / "helmets/images/01103.webp").pixels
    anonymized = FaceAnonymizer(str(tmp_path)).pixelate_faces(pixels)
    assert (anonymized != pixels).any()
    assert (anonymized == FaceAnonymizer().pixelate_faces(pixels)).all()


@pytest.mark.slow
def test_shipped_model_pixelates_real_faces_and_not_line_hardware(shared_data):
    coco = json.loads((shared_data / "helmets/val.json").read_text())
    anonymizer, is_pixelated = FaceAnonymizer(), []
    for image in coco["images"][::8]:
        _, mask = anonymizer.find_faces(read_photo(shared_data / "helmets" / image["file_name"]).pixels)
        for label in coco["annotations"]:
            x, y, width, height = map(int, label["bbox"])
            if label["image_id"] == image["id"] and min(width, height) >= 16 and not label.get("iscrowd"):
                is_pixelated.append(mask[y + int(0.4 * height) : y + height, x : x + width].mean() > 0.8)
    assert np.mean(is_pixelated) >= 0.97

    images = json.loads((shared_data / "line_defects/val.json").read_text())["images"][::25]
    photos = (read_photo(shared_data / "line_defects" / image["file_name"]) for image in images)
    assert sum(anonymizer.find_faces(photo.pixels)[1].any() for photo in photos) <= 1
