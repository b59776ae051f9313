import csv

import numpy as np
import pytest
from PIL import ExifTags, Image

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.reports.audit.bill import BillItem
from grid_perception.reports.audit.comparison import compare_with_bill
from grid_perception.reports.audit.counting import group_structures
from grid_perception.reports.audit.outputs import write_audit
from grid_perception.reports.audit.views import extract_views
from grid_perception.sources.photos import EncodedPhoto, decode_photo

MATERIALS = ("insulator", "damper")
PIXELS = np.zeros((100, 400, 3), np.uint8)


def make_detections(*left_edges, class_id=0):
    xyxy = np.array([(left, 20, left + 30, 60) for left in left_edges], np.float32).reshape(-1, 4)
    return Detections(MATERIALS, xyxy, np.full(len(xyxy), 0.8, np.float32), np.full(len(xyxy), class_id))


def write_photo(path, insulator_count, north_m=None):
    """Write a photo, geotagged if `north_m` is given, and return its frame and detections."""
    path.parent.mkdir(exist_ok=True)
    exif = Image.Exif()
    if north_m is not None:
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (30.0, 0.0, north_m / 30.9), 3: "E", 4: (114.0, 0.0, 0.0)}
    Image.new("RGB", (8, 8)).save(path, exif=exif)
    capture = EncodedPhoto.from_file(path).decode_frame().capture
    return Frame(PIXELS, source=str(path), still=True, capture=capture), make_detections(
        *range(0, 50 * insulator_count, 50)
    )


def build_structures(frame_results, grouping="auto", anonymize_faces=lambda pixels: pixels):
    return group_structures(extract_views(frame_results, anonymize_faces), grouping)


def count_objects(structures):
    return [len(structure.objects) for structure in structures]


def test_video_object_is_counted_once_despite_motion_and_occlusion():
    frame_results = []
    for frame_index in range(120):
        left_edges = [left - 12 * frame_index for left in range(100, 1400, 130)]
        visible = [left for left in left_edges if 0 <= left <= 370 and not 150 < left < 230]
        false_positives = [333] if frame_index == 117 else []
        frame_results.append(
            (Frame(PIXELS, source="flight.mp4"), make_detections(*visible, *false_positives))
        )
    anonymized_frames = []

    def brighten_image(pixels):
        anonymized_frames.append(pixels)
        return pixels + 200

    structures = build_structures(frame_results, anonymize_faces=brighten_image)
    assert count_objects(structures) == [10]
    assert len(anonymized_frames) <= 10
    assert all(decode_photo(counted.jpeg).min() > 190 for counted in structures[0].objects)


@pytest.mark.parametrize(
    ("photos", "grouping", "expected", "rule"),
    [
        ([], "auto", [], ""),
        ([("a/1", 2, 0), ("a/2", 3, 9), ("b/3", 3, 18), ("b/4", 1, 60)], "auto", [3, 1], "within 25 m"),
        ([("a/1", 1, 0), ("a/2", 1, 20), ("a/3", 1, 40)], "auto", [1, 1], "within 25 m"),
        ([("a/1", 2, None), ("a/2", 3, None), ("b/1", 1, None)], "auto", [3, 1], "one folder"),
        ([("a/1", 2, None), ("a/2", 3, None)], "auto", [2, 3], "each photo"),
        ([("a/1", 2, 0), ("a/2", 3, 900)], "folder", [3], "one folder"),
    ],
)
def test_photos_of_one_structure_are_counted_once(tmp_path, photos, grouping, expected, rule):
    structures = build_structures(
        [write_photo(tmp_path / f"{name}.jpg", *rest) for name, *rest in photos], grouping
    )
    assert count_objects(structures) == expected
    assert all(rule in structure.rule for structure in structures)


def test_audit_sorts_differences_first_and_escapes_names(tmp_path):
    structures = build_structures([write_photo(tmp_path / "<b>.jpg", 3)])
    bill = [
        BillItem("=1+1<script>", "7"),
        BillItem("a", "2", "insulator", 2),
        BillItem("b", "1", "insulator", 1),
    ]
    comparison = compare_with_bill(structures, MATERIALS, [*bill, BillItem("c", "4", "damper", 4)])
    page, table, _ = write_audit(tmp_path, comparison, structures, ["<i>.jpg: truncated"])

    rows = list(csv.reader(table.read_text("utf-8-sig").splitlines()))
    assert [row[:5] for row in rows[1:]] == [
        ["damper", "short", "0", "4", "-4"],
        ["'=1+1<script>", "not_checked", "", "7", ""],
        ["insulator", "matches", "3", "3", "0"],
    ]
    html = page.read_text("utf-8")
    assert html.count("<img ") == 3 and "1 material differs" in html and "truncated" in html
    assert not any(tag in html for tag in ("<script>", "<b>", "<i>"))
