"""Tests of the work list's files, from journals with known alarms."""

import csv
import json
import time
from contextlib import closing
from xml.etree import ElementTree

import cv2
import pytest

from alarm_driver import SIZE_WH, START_NS, render_wall_jpeg
from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence, Gap, Subject
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.taxonomy import ALARM_EVIDENCE_BY_CLASS
from grid_perception.geometry.locations import Location, Point
from grid_perception.journal.database import Journal
from grid_perception.reports.work_list import outputs
from grid_perception.reports.work_list.outputs import write_work_list
from grid_perception.site.structure_index import StructureIndex
from survey_flights import make_gps_pose, make_line_site

SITE = make_line_site()
INJECTION_TEXT = '=1+1<img src=x onerror="alert(1)">\x1b'
DAY_NS = 86400 * 10**9


def make_alarm(number, class_name, priority, east_m=None, north_m=0, is_triangulated=True, **fields):
    """Return the alarm of an object at the given offsets, seen from 20 m further south."""
    if east_m is not None:
        pose, camera = make_gps_pose(east_m, north_m), make_gps_pose(east_m, north_m - 20)
        fields["placement"] = StructureIndex(SITE.structures).locate_position(pose.y, pose.x)
        fields["location"] = Location(
            camera=Point(camera.x, camera.y, 50, gps=True),
            azimuth_deg=0,
            position=Point(pose.x, pose.y, 52, gps=True) if is_triangulated else None,
            covariance=(0.04, 0, 0, 0, 0.01, 0, 0, 0, 0.01) if is_triangulated else None,
            view_count=3 if is_triangulated else 1,
        )
    kind, message = ALARM_EVIDENCE_BY_CLASS[class_name]
    evidence = Evidence(
        stamp_ns=START_NS,
        frame_id=f"{number}.jpg",
        size_wh=SIZE_WH,
        box=(300, 100, 340, 140),
        class_name=class_name,
        score=0.5,
        picture="wall",
    )
    identity = {"id": f"alarm-{number}", "subject": Subject(key=str(number)), "raised_ns": START_NS}
    return Alarm(kind=kind, priority=priority, message=message, evidence=evidence, **identity, **fields)


def write_journal(directory, alarms=(), gaps=(), **metadata):
    batch = JournalBatch(
        events=[AlarmEvent(event="raised", stamp_ns=START_NS, alarm=alarm) for alarm in alarms],
        images={"wall": render_wall_jpeg()},
        gaps=list(gaps),
        metadata={"frames": {"component": 9}, "last_frame_ns": START_NS, **metadata},
    )
    with closing(Journal(directory, create=True)) as journal:
        journal.write_batch(batch)


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def data_dir(tmp_path):
    alarms = [
        make_alarm(1, "insulator_broken", "medium", 1800),
        make_alarm(2, "bird_nest", "medium", 200, note=INJECTION_TEXT, user="li"),
        make_alarm(3, "insulator_crack", "medium", 0, 500),
        make_alarm(4, "broken_strand", "high", 484, 500),
        make_alarm(5, "insulator_broken", "medium", 202, is_triangulated=False, possible_repeat_of="alarm-2"),
        make_alarm(6, "foreign_object", "medium"),
        make_alarm(7, "no_helmet", "high", 0),
        make_alarm(8, "broken_strand", "high", 0, verdict="rejected", acknowledged=True),
        make_alarm(9, "broken_strand", "high", 0, active=False, acknowledged=True),
    ]
    gaps = [
        Gap(task=task, source=INJECTION_TEXT, reason="dark", start_ns=START_NS, end_ns=START_NS)
        for task in ("component", "strand")
    ]
    photographed = {structure.label: START_NS for structure in SITE.structures[:-2]}
    photographed["East N12"] = START_NS - 2 * DAY_NS
    write_journal(tmp_path, alarms, gaps, site=SITE.model_dump(mode="json"), photographed=photographed)
    return tmp_path


@pytest.fixture
def shanghai_time_zone():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "CST-8")
        time.tzset()
        yield
    time.tzset()


def test_entries_are_sorted_by_line_and_tower_without_rejected_or_closed_alarms(data_dir):
    page, entries, *_ = write_work_list(data_dir, data_dir)
    assert [
        (row["number"], row["alarm_id"], row["line"], row["tower"]) for row in read_csv_rows(entries)
    ] == [
        ("1", "alarm-4", "West", "N3"),
        ("2", "alarm-3", "West", "N1"),
        ("3", "alarm-2", "East", "N2"),
        ("4", "alarm-5", "East", "N2"),
        ("5", "alarm-1", "East", "N10"),
        ("6", "alarm-6", "", ""),
        ("7", "alarm-7", "East", "N1"),
    ]
    for text in ("6 defects to check", "West N3–N4 · 84 m from N3", "same as 3", "1 rejected alarm is left"):
        assert text in page.read_text()


def test_camera_position_is_never_exported_as_object_position(data_dir):
    page, entries, _, geojson, kml = write_work_list(data_dir, data_dir)
    camera, defect = make_gps_pose(202, -20), make_gps_pose(200)
    triangulated_row, bearing_row = read_csv_rows(entries)[2:4]
    assert float(triangulated_row["longitude"]) == pytest.approx(defect.x, abs=1e-7)
    assert (bearing_row["position_method"], bearing_row["latitude"]) == ("bearing", "")
    assert float(bearing_row["camera_latitude"]) == pytest.approx(camera.y, abs=1e-7)
    features = json.loads(geojson.read_text())["features"]
    assert [(each["properties"]["layer"], each["geometry"]["coordinates"]) for each in features[2:4]] == [
        ("defect", [defect.x, defect.y]),
        ("camera", [camera.x, camera.y]),
    ]
    defect_folder, camera_folder, *_ = ElementTree.parse(kml).findall(".//{*}Folder")
    assert len(defect_folder.findall("{*}Placemark")) == 5
    assert camera_folder.findtext("{*}Placemark/{*}name") == "4. An insulator is broken (camera position)"
    assert camera_folder.findtext(".//{*}coordinates") == f"{camera.x:.7f},{camera.y:.7f}"
    assert f"Bearing 0° from the camera at {camera.y:.6f}" in page.read_text()


def test_unphotographed_towers_and_unusable_photos_are_listed_as_text(data_dir):
    page, entries, uninspected, *_ = write_work_list(data_dir, data_dir)
    *tower_rows, photo_row = read_csv_rows(uninspected)
    assert [f"{row['line']} {row['tower']}" for row in tower_rows] == ["East N12", "West N11", "West N12"]
    assert (photo_row["source"], photo_row["detectors"]) == (f"'{INJECTION_TEXT}", "component strand")
    assert read_csv_rows(entries)[2]["note"] == f"'{INJECTION_TEXT}"
    assert "21 of 24 towers photographed" in page.read_text() and "<img src=x" not in page.read_text()


def test_csv_links_to_images_and_stale_images_are_deleted(data_dir, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_ALARMS_WITH_IMAGES", 1)
    stale_image = data_dir / "work-list-images/alarm-8-context.jpg"
    stale_image.parent.mkdir()
    stale_image.touch()
    page, entries, *_ = write_work_list(data_dir, data_dir)
    row = read_csv_rows(entries)[1]
    close_up, context = (cv2.imread(str(data_dir / row[f"{kind}_image"])) for kind in ("close_up", "context"))
    assert (close_up.shape, context.shape) == ((480, 480, 3), (450, 800, 3))
    assert f'<img src="{row["context_image"]}"' in page.read_text()
    assert page.read_text().count('<img src="data:') == 2
    assert not stale_image.exists()


def test_times_are_local_and_text_is_translated(data_dir, shanghai_time_zone):
    page, entries, *_ = write_work_list(data_dir, data_dir, language="zh_CN")
    assert read_csv_rows(entries)[0]["time"] == "2023-11-15 06:13:20+08:00"
    assert "6 处缺陷待核查" in page.read_text() and "距 N3 84 m" in page.read_text()


@pytest.mark.parametrize(
    ("journal_content", "expected_heading"),
    [
        ({"frames": {}}, "Nothing was inspected"),
        ({}, "No open defect"),
        ({"site": SITE.model_dump(mode="json")}, "No open defect, but not everything was inspected"),
        (
            {"gaps": [Gap(task="all", reason="unreadable", start_ns=0, end_ns=0)], "recording": "flight"},
            "No open defect, but not everything was inspected",
        ),
    ],
)
def test_heading_states_incomplete_coverage(tmp_path, journal_content, expected_heading):
    write_journal(tmp_path, **journal_content)
    page = write_work_list(tmp_path, tmp_path)[0]
    assert page.read_text().split("<h1>")[1].split("</h1>")[0].strip() == expected_heading
