"""Tests of the audit's tower names, and of its comparison tower by tower."""

import csv
import json
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from batch_runs import set_up_working_directory
from grid_perception.core.capture import EARTH_FRAME, CameraPose, Capture
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.reports.audit.bill import read_bill
from grid_perception.reports.audit.comparison import compare_with_bill
from grid_perception.reports.audit.counting import group_structures
from grid_perception.reports.audit.outputs import write_audit
from grid_perception.reports.audit.towers import TowerDirectory
from grid_perception.reports.audit.views import extract_views
from grid_perception.site.structures import Structure

MATERIALS = ("insulator",)
PIXELS = np.zeros((100, 400, 3), np.uint8)
SPAN_DEG = 0.003  # 333 m
EAST = [
    Structure(line="220kV East", name=f"0{n}", latitude=30 + n * SPAN_DEG, longitude=114, altitude_m=20)
    for n in (1, 2, 3)
]
BILL = "杆塔号,名称,数量\n#1,绝缘子,2\n,导线,80\n#2,绝缘子,2\n#3,绝缘子,2\n合计,绝缘子,6\n"


def make_result(source, insulator_count, tower_number=None, east_deg=0.0002):
    """Return a frame that is a photo if `source` ends in .jpg, and its detections."""
    pose = None
    if tower_number is not None:
        position_m = to_earth_frame(GeodeticPosition(30 + tower_number * SPAN_DEG, 114 + east_deg, 55))
        pose = CameraPose(EARTH_FRAME, position_m, 1, 1, altitude_datum="ellipsoid")
    xyxy = np.array([(50 * n, 20, 50 * n + 30, 60) for n in range(insulator_count)], np.float32).reshape(
        -1, 4
    )
    detections = Detections(MATERIALS, xyxy, np.full(len(xyxy), 0.8, np.float32), np.zeros(len(xyxy), int))
    return Frame(PIXELS, source=source, still=source.endswith(".jpg"), capture=Capture(pose)), detections


def run_audit(directory, frame_results, site=EAST, bill_text=BILL):
    """Write the report, and return (tower, result, difference) of each insulator row."""
    (directory / "bill.csv").write_text(bill_text, "utf-8")
    bill = read_bill(directory / "bill.csv")
    towers = TowerDirectory(site, bill)
    structures = group_structures(extract_views(frame_results, lambda pixels: pixels), towers=towers)
    rows = compare_with_bill(structures, MATERIALS, bill, towers)
    write_audit(directory, rows, structures, [], towers)
    return [(row.structure, row.result, row.difference) for row in rows if row.material == "insulator"]


def test_shortage_on_one_tower_does_not_cancel_a_surplus_on_another(tmp_path):
    photos = [("a.jpg", 1, 1), ("b.jpg", 3, 2), ("c.jpg", 2, 2, -0.0004), ("d.jpg", 1, 2.25)]
    assert run_audit(tmp_path, [make_result(*photo) for photo in photos]) == [
        ("220kV East 01", "short", -1),
        ("220kV East 02", "surplus", 1),
        ("220kV East 03", "not_photographed", None),
        ("", "not_located", None),
    ]
    rows = csv.DictReader((tmp_path / "audit-structures.csv").read_text("utf-8-sig").splitlines())
    assert [(row["structure"], row["counted"], row["camera_height_m"]) for row in rows] == [
        ("220kV East 01", "1", "35.0"),
        ("220kV East 02", "3", "35.0"),
        ("camera at 220kV East 02–03, 83 m from 02", "1", "35.0"),
        ("220kV East 03", "", ""),
    ]


def test_directory_names_identify_towers_without_a_site(tmp_path):
    photos = [("/3/flight/001号塔/ir/2.jpg", 2), ("/3/flight/Tower 2/1.jpg", 0), ("/3/flight/misc/1.jpg", 4)]
    assert run_audit(tmp_path, [make_result(*photo) for photo in photos], site=[]) == [
        ("#2", "short", -2),
        ("#3", "not_photographed", None),
        ("", "not_located", None),
        ("#1", "matches", 0),
    ]


def test_video_is_split_by_tower_and_merged_with_its_photos(tmp_path):
    passes = [(2, 1)] * 20 + [(0, 1.5)] * 40 + [(0, 2)] * 20 + [(3, 3)] * 20
    results = [make_result("a.jpg", 2, 1), *(make_result("flight.mp4", *values) for values in passes)]
    assert [row[1:] for row in run_audit(tmp_path, results)] == [
        ("short", -2),
        ("surplus", 1),
        ("matches", 0),
    ]


def test_both_circuits_of_a_tower_are_compared_with_one_count(tmp_path):
    site = [EAST[0], EAST[0].model_copy(update={"line": "West", "name": "9"})]
    bill_text = "Line,Tower,Material,Qty\nEast,1,insulator,2\nWest,9,insulator,3\n"
    assert run_audit(tmp_path, [make_result("a.jpg", 5, 1)], site, bill_text) == [
        ("220kV East 01 / West 9", "matches", 0)
    ]


def test_tower_on_two_lines_needs_its_line(tmp_path):
    site = [*EAST, Structure(line="West", name="1", latitude=31, longitude=114)]
    with pytest.raises(UserError, match="may be 220kV East 01 or West 1; add a Line"):
        run_audit(tmp_path, [], site, "Line,Pole,Material,Qty\n1,1,insulator,2\n2,1,damper,2\n")


def test_command_decodes_and_inspects_each_photo_once(tmp_path, monkeypatch):
    from grid_perception.cli import build_app
    from grid_perception.inference.detector import Detector
    from grid_perception.sources.photos import EncodedPhoto

    set_up_working_directory(tmp_path, monkeypatch)
    for number in (1, 2):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (30.0, float(number), 0.0), 3: "E", 4: (114.0, 0.0, 0.0)}
        Image.new("RGB", (64, 64)).save(f"{number}.jpg", exif=exif)
    (tmp_path / "towers.csv").write_text("tower,lat,lon\n1,30°1',114\n2,30°2',114\n", "utf-8")
    (tmp_path / "bill.csv").write_text("tower,material,qty\n1,insulator,2\n2,insulator,0\n")
    monkeypatch.setattr("grid_perception.batch.audit._pixelate_faces", lambda pixels: pixels)
    spies = []
    for owner, name in ((EncodedPhoto, "decode_frame"), (Detector, "detect_frame")):
        spies.append(mock.create_autospec(getattr(owner, name), side_effect=getattr(owner, name)))
        monkeypatch.setattr(owner, name, spies[-1])
    result = CliRunner().invoke(
        build_app(["audit"]), "audit 1.jpg 2.jpg --site towers.csv --bill bill.csv --model component"
    )
    rows = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert [(row["structure"], row["result"]) for row in rows] == [("1", "short"), ("2", "surplus")]
    assert [spy.call_count for spy in spies] == [2, 2]
