"""Tests of `grid-perception survey`, from files to the work list."""

import csv
import math
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from alarm_driver import render_wall_jpeg
from batch_runs import collect_outputs, start_command
from encoded_video import write_video
from grid_perception.batch.survey.inspector import SurveyLoader
from grid_perception.batch.survey.observations import ObservationFormatter, decode_observations
from grid_perception.cli import build_app
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inspectors import load_inspector
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.inspectors.base import Inspector
from grid_perception.profiles.profile import Profile
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.sources.photos import decode_photo, read_photo
from ros_rig import wait_until
from survey_flights import make_gps_pose, make_line_site, write_drone_photo, write_survey_profile
from synthetic_images import render_red_boxes

SURVEY_ARGUMENTS = [
    "survey",
    "flight",
    "--profile",
    "survey.yaml",
    "--output",
    "flight/out",
    "--threads",
    "2",
]
START_NS = 1_750_000_000 * 10**9


@pytest.fixture(autouse=True)
def flight_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("flight").mkdir()
    Path("site.yaml").write_text(make_line_site(4).model_dump_json())
    write_survey_profile(tmp_path)


def run_command(*arguments):
    """Run a command in this process, and return its exit status."""
    return build_app(list(arguments))(list(arguments), standalone_mode=False) or 0


def read_csv_columns(name, *columns):
    rows = csv.DictReader(Path("flight/out", name).read_text("utf-8-sig").splitlines())
    return [tuple(row[column] for column in columns) for row in rows]


def write_tower_photos(count):
    for index in range(count):
        pose = make_gps_pose(200 * index, -20)
        write_drone_photo(f"flight/N{index + 1}/DJI_0001.JPG", render_red_boxes(seed=index), pose, index)


def test_photos_give_defects_by_tower_and_list_what_was_not_inspected(capsys):
    write_tower_photos(2)
    Path("flight/empty.jpg").touch()
    blurred = cv2.GaussianBlur(decode_photo(render_wall_jpeg()), (0, 0), 8)
    write_drone_photo("flight/N3/DJI_0001.JPG", blurred, make_gps_pose(400, -20), 9)
    Path("flight/phone.jpg").write_bytes(render_wall_jpeg(seed=9))
    assert run_command(*SURVEY_ARGUMENTS, "--site", "site.yaml") == 1
    assert read_csv_columns("work-list.csv", "source", "tower", "position_method") == [
        ("N1/DJI_0001.JPG", "N1", "bearing"),
        ("N2/DJI_0001.JPG", "N2", "bearing"),
        ("N3/DJI_0001.JPG", "N3", "bearing"),
        ("phone.jpg", "", "none"),
    ]
    uninspected = read_csv_columns("work-list-not-inspected.csv", "line", "tower", "source")
    assert [tower for line, tower, _ in uninspected if line == "East"] == ["N3", "N4"]
    assert {source for _, _, source in uninspected if source} == {"empty.jpg", "N3/DJI_0001.JPG"}
    assert "1 of 4 images have no position" in capsys.readouterr().err


def test_three_views_of_one_defect_give_one_triangulated_entry():
    box_azimuth_deg = -10.2  # of the detector's fixed box, from the optical axis
    for index, heading_deg in enumerate((-25, 0, 25)):
        east_m, north_m = -20 * math.sin(math.radians(heading_deg)), -20 * math.cos(math.radians(heading_deg))
        pose, pixels = make_gps_pose(290 + east_m, north_m), render_red_boxes(seed=index)
        write_drone_photo(f"flight/{index}.JPG", pixels, pose, 5 * index, heading_deg - box_azimuth_deg)
    run_command(*SURVEY_ARGUMENTS, "--site", "site.yaml")
    columns = "position_method", "span_from", "other_sources", "along_span_m"
    ((method, span_start, other_sources, along_span_m),) = read_csv_columns("work-list.csv", *columns)
    assert (method, span_start, other_sources.count(".JPG")) == ("triangulated", "N2", 2)
    assert float(along_span_m) == pytest.approx(90, abs=1)


def test_tower_list_that_is_far_from_the_flight_gives_a_warning(capsys):
    write_tower_photos(1)
    Path("towers.csv").write_text("Tower,Latitude,Longitude\nN1,30,-114\n")
    run_command(*SURVEY_ARGUMENTS, "--site", "towers.csv")
    assert "lack a minus sign" in capsys.readouterr().err


def test_rerun_replaces_a_survey_until_an_operator_changes_it():
    write_tower_photos(2)
    for _ in range(2):  # The first run's images are inside the input directory.
        assert run_command(*SURVEY_ARGUMENTS) == 0
        assert read_csv_columns("work-list.csv", "alarm_id") == [("alarm-1",), ("alarm-2",)]
    run_command("alarms", "reject", "alarm-1", "--data-dir", "flight/out", "--user", "li")
    with pytest.raises(UserError, match="operators' decisions"):
        run_command(*SURVEY_ARGUMENTS)
    run_command("report", "flight/out", "--output", "flight/out")
    assert read_csv_columns("work-list.csv", "alarm_id") == [("alarm-2",)]


def test_robot_journal_is_not_replaced():
    write_tower_photos(1)
    Path("flight/out").mkdir()
    shutil.copy(Path(__file__).parents[2] / "fixtures/journal.sqlite3", "flight/out")
    with pytest.raises(UserError, match="no survey wrote"):
        run_command(*SURVEY_ARGUMENTS)


def test_video_with_subtitles_gives_one_entry_with_tower_and_time():
    write_video(Path("flight/DJI_0001.MP4"), frame_count=6)
    pose = make_gps_pose(200, -20)
    Path("flight/DJI_0001.SRT").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\n2025-06-15 10:20:30.000\n"
        f"[latitude: {pose.y:.6f}] [longitude: {pose.x:.6f}] [rel_alt: 30.0 abs_alt: 50.0]\n"
    )
    run_command(*SURVEY_ARGUMENTS, "--site", "site.yaml")
    ((source, tower, time),) = read_csv_columns("work-list.csv", "source", "tower", "time")
    assert (source.partition("#t=")[0], tower, time[:19]) == ("DJI_0001.MP4", "N2", "2025-06-15 10:20:30")


def test_bag_video_gives_one_entry_and_each_sparse_image_is_a_photo():
    with BagWriter(Path("flight/bag")) as writer:
        for index, time_s in enumerate([0, 0.1, 0.2, 0.3, 0.4, 0.5]):
            writer.write_frame("/video", Frame(render_red_boxes(seed=index), START_NS + int(time_s * 1e9)))
        for time_s in (1, 20):
            pixels = np.random.default_rng(time_s).integers(0, 255, (30, 40, 3), np.uint8)
            writer.write_frame("/photos", Frame(pixels.repeat(8, 0).repeat(8, 1), START_NS + time_s * 10**9))
    assert run_command(*SURVEY_ARGUMENTS) == 0
    assert Counter(read_csv_columns("work-list.csv", "source", "confirmed")) == {
        ("bag:/video", "True"): 1,
        ("bag:/photos", "True"): 2,
    }


def test_camera_dropout_in_a_bag_is_listed():
    with BagWriter(Path("flight/bag")) as writer:
        for index, time_s in enumerate([0, 0.1, 0.2, 30]):
            writer.write_frame("/video", Frame(render_red_boxes(seed=index), START_NS + int(time_s * 1e9)))
    assert run_command(*SURVEY_ARGUMENTS) == 1
    assert ("bag", "the camera sent nothing") in read_csv_columns(
        "work-list-not-inspected.csv", "source", "reason"
    )


@pytest.mark.slow
def test_killed_survey_resumes_with_nothing_lost_or_doubled(tmp_path):
    write_survey_profile(tmp_path, delay_iterations=100)
    write_tower_photos(12)
    process = start_command(*SURVEY_ARGUMENTS)
    wait_until(
        lambda: any(path.read_bytes().count(b"null]") > 1 for path in Path("cache").rglob("*.jsonl")),
        "two completed photos",
    )
    process.kill()
    process.communicate()
    assert not Path("flight/out/journal.sqlite3").exists()
    _, stderr = collect_outputs(start_command(*SURVEY_ARGUMENTS))
    assert "Resuming" in stderr
    assert sorted(read_csv_columns("work-list.csv", "source", "close_up_image")) == sorted(
        (f"N{number}/DJI_0001.JPG", f"work-list-images/alarm-{number}-close_up.jpg")
        for number in range(1, 13)
    )


def test_anonymizer_reuses_the_safety_inference(shared_data, monkeypatch):
    frame = read_photo(shared_data / "helmets/images/01103.webp")
    expected_names = load_inspector("safety").inspect(frame).names
    expected_pixels = FaceAnonymizer().pixelate_faces(frame.pixels)
    inspected_frames = []
    inspect = Inspector.inspect
    monkeypatch.setattr(
        Inspector, "inspect", lambda self, each: inspected_frames.append(each) or inspect(self, each)
    )
    result = SurveyLoader.from_profile(Profile(detectors=["safety"]))(1).inspect(frame)
    (entry,) = ObservationFormatter(pixelate_faces=True, safety_model="")([(frame, result)])
    (observation,) = decode_observations(entry)
    assert sum(each.is_photo for each in inspected_frames) == 1
    assert observation.detections.names.count("no_helmet") == expected_names.count("no_helmet") > 0
    is_face = (expected_pixels != frame.pixels).any(axis=2)
    evidence = decode_photo(observation.jpeg)[is_face].astype(int)
    assert (
        np.abs(evidence - expected_pixels[is_face]).mean()
        < np.abs(evidence - frame.pixels[is_face]).mean() / 2
    )
