"""Tests `dataset export`, by reading its output as `train` does."""

import json
import stat
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from alarm_driver import AlarmDriver, FakeDetection, make_observation, make_switch, render_wall_jpeg
from grid_perception.cli import build_app
from grid_perception.core import boxes
from grid_perception.core.errors import UserError
from grid_perception.datasets.export import export_dataset
from grid_perception.datasets.formats import FORMATS
from grid_perception.datasets.regions import compute_complement
from grid_perception.journal.reviews import LabelledBox, submit_review
from grid_perception.sources import read_frames
from grid_perception.sources.photos import read_photo

CONFIRMED, REJECTED, UNREVIEWED = (80, 80, 120, 120), (280, 180, 320, 220), (480, 80, 520, 120)
ADDED = (400, 260, 460, 300)


@pytest.fixture
def read_dataset():
    """Return the dataset reader of `train`, or skip without the training extra."""
    pytest.importorskip("torch")
    from grid_perception.training.data.formats import read_dataset

    return read_dataset


@pytest.fixture
def data_dir(tmp_path):
    """Return a journal whose first image has three findings and whose second has one, all unreviewed."""
    driver = AlarmDriver(tmp_path / "journal")
    centres = (100, 100), (300, 200), (500, 100)
    detections = [FakeDetection("insulator_broken", str(centre), centre) for centre in centres]
    driver.feed_frames(detections, is_photo=True, jpeg=render_wall_jpeg(0))
    driver.feed_frames([FakeDetection("no_helmet", "person")], is_photo=True, jpeg=render_wall_jpeg(1))
    driver.engine.close()
    return driver.data_dir


def run_command(*arguments):
    arguments = list(map(str, arguments))
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)


def list_labels(labels):
    return sorted((label.name, tuple(map(round, label.xyxy))) for label in labels if not label.ignore)


def fill_mask(xyxy, size_wh=(640, 360)):
    """Return how many of the boxes cover each pixel."""
    mask = np.zeros(size_wh[::-1], int)
    for x1, y1, x2, y2 in np.array(xyxy).round().astype(int):
        mask[y1:y2, x1:x2] += 1
    return mask


def write_records(path, *records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def make_record(source, size_wh, class_name="bird_nest", **fields):
    detections = [{"class": class_name, "score": 0.5, "box": [4, 6, 20, 30]}]
    return {
        "source": str(source),
        "width": size_wh[0],
        "height": size_wh[1],
        "detections": detections,
        **fields,
    }


@pytest.mark.parametrize("seed", range(5))
def test_complement_covers_each_other_pixel_once(seed):
    corners = np.sort(np.random.default_rng(seed).integers(-10, 70, (2 * seed, 2, 2)), axis=1)
    xyxy = corners.reshape(-1, 4).astype(np.float32)
    is_outside = fill_mask(boxes.clip_boxes(xyxy, (60, 40)), (60, 40)) == 0
    assert np.array_equal(fill_mask(compute_complement(xyxy, (60, 40)), (60, 40)), is_outside)


@pytest.mark.parametrize("format_name", FORMATS)
def test_reviews_become_labels_hard_negatives_and_ignore_regions(
    data_dir, tmp_path, read_dataset, format_name
):
    added_boxes = [LabelledBox(class_name="鸟巢 <b>", box=ADDED)]
    submit_review(data_dir, "alarm-1", "confirmed", "li", added_boxes=added_boxes)
    run_command("alarms", "reject", "alarm-2", "--data-dir", data_dir)
    output = tmp_path / "set"
    result = run_command("dataset", "export", data_dir, "--format", format_name, "--output", output)
    assert "images: 1, labels: 2, hard negatives: 1" in result.output
    assert stat.S_IMODE(output.stat().st_mode) == 0o700

    dataset = read_dataset(output)
    (photo,) = dataset.photos
    assert not dataset.warnings
    assert list_labels(photo.labels) == [("insulator_broken", CONFIRMED), ("鸟巢 <b>", ADDED)]
    assert list_labels(photo.select_hard_negatives()) == [("insulator_broken", REJECTED)]
    assert not photo.review.is_complete
    is_reviewed = fill_mask([CONFIRMED, REJECTED, ADDED]) > 0
    if format_name == "yolo":
        is_grey = (np.abs(read_photo(photo.path).pixels.astype(int) - 114) < 4).all(axis=2)
        assert is_grey[fill_mask([UNREVIEWED]) > 0].all()
        assert is_grey[is_reviewed].mean() < 0.05
    else:
        assert photo.path.read_bytes() == render_wall_jpeg(0)
        regions = [label.xyxy for label in photo.labels if label.ignore and label.name == "insulator_broken"]
        assert np.array_equal(fill_mask(regions), ~is_reviewed)


def test_corrections_replace_the_detection(data_dir, tmp_path, read_dataset):
    submit_review(
        data_dir, "alarm-1", "confirmed", "li", box=ADDED, class_name="insulator_crack", is_complete=True
    )
    submit_review(data_dir, "alarm-4", "rejected", "li", class_name="helmet")
    export_dataset([data_dir, data_dir], "coco", tmp_path / "set")
    dataset = read_dataset(tmp_path / "set")
    line_photo, head_photo = dataset.photos
    assert list_labels(line_photo.labels) == [("insulator_crack", ADDED)]
    regions = {label.xyxy for label in line_photo.labels if label.ignore and label.name == "insulator_crack"}
    assert line_photo.review.is_complete and regions == {REJECTED, UNREVIEWED}
    assert list_labels(head_photo.labels) == [("helmet", CONFIRMED)]
    assert list_labels(head_photo.select_hard_negatives()) == [("no_helmet", CONFIRMED)]
    assert dataset.classes == ("insulator_crack", "no_helmet")  # Nobody looked for other helmets.


def test_boxes_are_scaled_to_a_downscaled_evidence_image(tmp_path, read_dataset):
    driver = AlarmDriver(tmp_path)
    observation = make_observation([FakeDetection("fuse_open")], driver.now_ns, is_photo=True)
    driver.feed_observation(replace(observation, size_wh=(1280, 720), jpeg=render_wall_jpeg(0)))
    driver.execute_command("confirm")
    export_dataset([tmp_path], "voc", tmp_path / "set")
    assert list_labels(read_dataset(tmp_path / "set").photos[0].labels) == [("fuse_open", (40, 40, 60, 60))]


def test_rejected_switch_is_not_a_hard_negative(tmp_path):
    driver = AlarmDriver(tmp_path, unlisted_positions_deg=[0, 90])
    driver.feed_frames([make_switch(45), make_switch(45, "t2", (300, 200))], 4, jpeg=render_wall_jpeg(0))
    assert driver.execute_command("reject", "alarm-1")[0] and driver.execute_command("confirm", "alarm-2")[0]
    assert export_dataset([tmp_path], "yolo", tmp_path / "set") == (1, 1, 0)
    assert "0: switch\n" in (tmp_path / "set/data.yaml").read_text()


def test_failed_export_names_its_cause_and_leaves_no_directory(data_dir, tmp_path):
    output = tmp_path / "out" / "set"
    records_path = write_records(tmp_path / "a.jsonl", make_record("missing.jpg", (64, 48)))
    (tmp_path / "wall.jpg").write_bytes(render_wall_jpeg(0))
    run_command("alarms", "reject", "alarm-1", "--data-dir", data_dir)
    run_command("alarms", "restore", "alarm-1", "--data-dir", data_dir)
    for inputs, format_name, message in [
        ([data_dir], "coco", "no stored image has a confirmed or rejected finding"),
        ([data_dir], "csv", "choose from coco, yolo, voc"),
        ([tmp_path], "coco", "holds no journal"),
        ([tmp_path / "none"], "coco", "no such file"),
        ([data_dir, records_path], "coco", "separately"),
        ([records_path], "coco", "missing.jpg does not exist"),
        ([tmp_path / "wall.jpg"], "coco", "neither a journal nor"),
        (
            [write_records(tmp_path / "b.jsonl", {"source": "x"})],
            "coco",
            "b.jsonl:1 is not a line of `detect`",
        ),
        ([write_records(tmp_path / "c.jsonl", make_record("wall.jpg", (64, 48)))], "coco", "is 640x360"),
    ]:
        with pytest.raises(UserError, match=message):
            export_dataset(inputs, format_name, output)
    assert not any(output.parent.iterdir())
    with pytest.raises(UserError, match="is not empty"):
        export_dataset([data_dir], "coco", data_dir)


@pytest.mark.parametrize("format_name", FORMATS)
def test_detections_become_pre_labels_of_upright_photos(tmp_path, read_dataset, format_name):
    paths = [tmp_path / "photos" / name for name in ("day 1/a.jpg", "day 1/a.png", "day 2/a.jpg")]
    exif = Image.Exif()
    for path, orientation in zip(paths, (1, 1, 6)):
        path.parent.mkdir(parents=True, exist_ok=True)
        exif[ExifTags.Base.Orientation] = orientation
        Image.new("RGB", (64, 48)).save(path, exif=exif)
    sizes_wh = [(64, 48), (64, 48), (48, 64)]
    first = write_records(tmp_path / "first.jsonl", *map(make_record, paths, sizes_wh))
    second = write_records(tmp_path / "second.jsonl", make_record("photos/day 1/a.jpg", (64, 48), "damper"))
    export_dataset([first, second], format_name, tmp_path / "set")
    image_directory = tmp_path / "set" / FORMATS[format_name].image_directory
    photos = read_dataset(tmp_path / "set").photos
    nest, damper = ("bird_nest", (4, 6, 20, 30)), ("damper", (4, 6, 20, 30))
    assert {str(photo.path.relative_to(image_directory)): list_labels(photo.labels) for photo in photos} == {
        "day 1/a.jpg": [nest, damper],
        "day 1/a~2.png": [nest],
        "day 2/a.jpg": [nest],
    }
    assert (image_directory / "day 1/a.jpg").read_bytes() == paths[0].read_bytes()
    assert Image.open(image_directory / "day 2/a.jpg").size == (48, 64)
    assert not any(photo.review for photo in photos)


def test_only_the_listed_video_frames_are_exported(tmp_path):
    video_path = tmp_path / "flight.avi"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for level in range(0, 250, 50):
        writer.write(np.full((48, 64, 3), level, np.uint8))
    writer.release()
    stamp_s = list(read_frames(video_path))[3].stamp_ns / 1e9
    records_path = write_records(tmp_path / "a.jsonl", make_record(video_path, (64, 48), stamp=stamp_s))
    export_dataset([records_path], "coco", tmp_path / "set")
    (image_path,) = (tmp_path / "set").rglob("*.jpg")
    assert image_path == tmp_path / "set/images/train/flight/frame_000003.jpg"
    assert read_photo(image_path).pixels.mean() == pytest.approx(150, abs=5)
