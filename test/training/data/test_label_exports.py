"""Tests the readers on the layouts that CVAT, Label Studio, LabelMe and Roboflow export."""

import json

import pytest

from grid_perception.core.errors import UserError
from grid_perception.training.data.formats import read_dataset, read_validation_split
from label_files import BOX, YOLO_ROW, format_coco, format_voc, write_export

RECTANGLE = {"label": "on", "points": [[60, 40], [20, 10]], "shape_type": "rectangle", "group_id": None}
DARKNET_CONFIG = "classes = 1\n{}\nnames = data/obj.names\nbackup = backup/\n"


def format_labelme(*shapes, **fields):
    return json.dumps(
        {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": 200, "imageHeight": 100, **fields}
    )


def list_boxes(dataset):
    return [label.xyxy for photo in dataset.photos for label in photo.labels]


def list_photo_paths(dataset, directory):
    return [photo.path.relative_to(directory).as_posix() for photo in dataset.photos]


@pytest.mark.parametrize(
    ("rotation_deg", "expected_box"),
    [
        (0, BOX),
        (90, (25, 5, 55, 45)),
        (180, BOX),
        (45, (15.251, 0.251, 64.749, 49.749)),
        (315, (15.251, 0.251, 64.749, 49.749)),
    ],
)
@pytest.mark.parametrize("label_format", ["coco", "voc"])
def test_cvat_rotated_box_becomes_enclosing_box(tmp_path, label_format, rotation_deg, expected_box):
    if label_format == "coco":
        text = format_coco("a.jpg").replace('"bbox"', f'"attributes": {{"rotation": {rotation_deg}}}, "bbox"')
        files = {"annotations/instances_default.json": text}
    else:
        attribute = f"<attribute><name>rotation</name><value>{rotation_deg}</value></attribute>"
        files = {
            "a.xml": format_voc(BOX).replace("</object>", f"<attributes>{attribute}</attributes></object>")
        }
    write_export(tmp_path, ["images/default/a.jpg"], files)
    assert list_boxes(read_dataset(tmp_path)) == [pytest.approx(expected_box, abs=1e-3)]


@pytest.mark.parametrize("subsets", [("train", "valid"), ("Train", "Validation")])
@pytest.mark.parametrize("is_ultralytics", [False, True])
def test_cvat_yolo_export_keeps_its_splits(tmp_path, subsets, is_ultralytics):
    if is_ultralytics:
        files = {"data.yaml": "names: {0: on}\npath: .\n" + "".join(f"{key}: {key}.txt\n" for key in subsets)}
        photo_pattern, label_pattern = "images/{}/a.jpg", "labels/{}/a.txt"
    else:
        entries = "\n".join(f"{key} = data/{key}.txt" for key in subsets)
        files = {"obj.data": DARKNET_CONFIG.format(entries), "obj.names": "on\n"}
        photo_pattern, label_pattern = "obj_{}_data/a.jpg", "obj_{}_data/a.txt"
    for subset in subsets:
        files[f"{subset}.txt"] = f"data/{photo_pattern.format(subset)}\n"
        files[label_pattern.format(subset)] = YOLO_ROW
    write_export(tmp_path, map(photo_pattern.format, subsets), files)
    for split, subset in zip(("train", "val"), subsets):
        dataset = read_dataset(tmp_path, split)
        assert list_photo_paths(dataset, tmp_path) == [photo_pattern.format(subset)]
        assert (list_boxes(dataset), dataset.warnings) == ([pytest.approx(BOX)], [])


def test_cvat_yolo_task_without_subsets_has_no_splits(tmp_path):
    files = {
        "obj.data": DARKNET_CONFIG.format("train = data/train.txt"),
        "obj.names": "on",
        "train.txt": "data/obj_train_data/a.jpg",
        "obj_train_data/a.txt": YOLO_ROW,
    }
    write_export(tmp_path, ["obj_train_data/a.jpg"], files)
    assert len(read_dataset(tmp_path, "val").photos) == 1
    assert read_validation_split(tmp_path) is None


@pytest.mark.parametrize(
    ("row", "config"),
    [
        ("0 0.2 0.25 0.2 0.3 7", ""),
        ("0 .1 .1 .3 .1 .3 .4 .1 .4 12", ""),
        ("0 0.2 0.25 0.2 0.3 .9 .9 2 .8 .8 1", "kpt_shape: [2, 3]"),
        ("0 0.2 0.25 0.2 0.3 .9 .9 .8 .8", "kpt_shape: [2, 2]"),
    ],
)
def test_yolo_track_id_and_keypoints_do_not_change_box(tmp_path, row, config):
    files = {"data.yaml": f"names: [on]\ntrain: [images/a.jpg]\n{config}", "labels/a.txt": row}
    write_export(tmp_path, ["images/a.jpg"], files)
    assert list_boxes(read_dataset(tmp_path)) == [pytest.approx(BOX)]


@pytest.mark.parametrize(
    "file_name",
    [
        "images/1a-a b.jpg",
        "..\\..\\label-studio\\media\\upload\\2\\1a-a b.jpg",
        "/data/upload/2/1a-a b.jpg",
        "/data/local-files/?d=site%2F1a-a%20b.jpg",
        "s3://bucket/site/1a-a b.jpg",
    ],
)
@pytest.mark.parametrize("directory", [".", "train"])
def test_label_studio_coco_finds_exported_photo(tmp_path, directory, file_name):
    write_export(tmp_path / directory, ["images/1a-a b.jpg"], {"result.json": format_coco(file_name)})
    dataset = read_dataset(tmp_path)
    assert (list_boxes(dataset), dataset.warnings) == ([BOX], [])


def test_coco_does_not_resolve_ambiguous_base_name(tmp_path):
    document = json.loads(format_coco("day1/a.jpg"))
    document["images"].append({"id": 6, "file_name": "day2/a.jpg"})
    write_export(tmp_path, ["images/a.jpg"], {"result.json": json.dumps(document)})
    with pytest.raises(UserError, match="no usable train photo"):
        read_dataset(tmp_path)


def test_label_studio_native_json_error_names_coco(tmp_path):
    write_export(tmp_path, ["a.jpg"], {"project-1-at-2026.json": '[{"annotations": []}]'})
    with pytest.raises(UserError, match="export as COCO"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("project_name", ["switches", "on"])
def test_roboflow_parent_category_is_not_a_class(tmp_path, project_name):
    document = json.loads(format_coco("a.jpg"))
    document["categories"] = [
        {"id": 0, "name": project_name, "supercategory": "none"},
        {"id": 3, "name": "on", "supercategory": project_name},
        {"id": 4, "name": "off", "supercategory": project_name},
    ]
    write_export(tmp_path, ["train/a.jpg"], {"train/_annotations.coco.json": json.dumps(document)})
    assert read_dataset(tmp_path).classes == ("on", "off")


@pytest.mark.parametrize(
    ("shapes", "expected_boxes"),
    [
        ([], []),
        ([RECTANGLE], [BOX]),
        ([{"label": "on", "points": [[20, 10], [60, 20], [30, 40]]}], [BOX]),
        ([{**RECTANGLE, "shape_type": "circle", "points": [[50, 50], [53, 54]]}], [(45, 45, 55, 55)]),
        ([{**RECTANGLE, "shape_type": "line"}, {**RECTANGLE, "label": "__ignore__"}], []),
        ([{**RECTANGLE, "group_id": 0}] * 2, [BOX, BOX]),
        (
            [
                {"label": "on", "group_id": 0, "points": [[20, 10], [30, 10], [30, 20]]},
                {"label": "on", "group_id": 0, "points": [[50, 30], [60, 30], [60, 40]]},
            ],
            [BOX],
        ),
    ],
)
def test_labelme_shapes_become_boxes(tmp_path, shapes, expected_boxes):
    write_export(
        tmp_path, ["a.jpg"], {"a.json": format_labelme(*shapes, imageWidth="200"), "classes.txt": "on"}
    )
    assert list_boxes(read_dataset(tmp_path)) == expected_boxes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_labelme(RECTANGLE, imageWidth=400), "but the photo is (200, 100)"),
        (format_labelme({"label": "on"}), "a label and points"),
        (format_labelme(RECTANGLE)[:-1], "line 1"),
    ],
)
def test_invalid_labelme_file_is_skipped_with_cause(tmp_path, text, message):
    write_export(tmp_path, ["a.jpg", "b.jpg"], {"a.json": format_labelme(RECTANGLE), "b.json": text})
    dataset = read_dataset(tmp_path)
    (warning,) = dataset.warnings
    assert len(dataset.photos) == 1 and "b.json: skipped" in warning and message in warning


@pytest.mark.parametrize(
    ("photo_name", "other_name", "files"),
    [
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", {"Annotations/a.xml": format_voc(BOX)}),
        ("JPEGImages/a.jpg", "AnnotationsVisualization/a.jpg", {"Annotations/a.xml": format_voc(BOX)}),
        ("day2/a.jpg", "day1/a.jpg", {"day2/a.xml": format_voc(BOX)}),
        ("a.jpg", "a.bmp", {"a.json": format_labelme(RECTANGLE)}),
        ("a.jpg", "a_json/img.png", {"a.json": format_labelme(RECTANGLE)}),
        ("a.jpg", "a.png", {"a.txt": YOLO_ROW, "classes.txt": "on"}),
        ("a.jpg", "previews/a.jpg", {"a.txt": YOLO_ROW, "classes.txt": "on"}),
        ("images/a.jpg", "chart.png", {"labels/a.txt": YOLO_ROW, "classes.txt": "on", "notes.json": "{}"}),
    ],
)
def test_label_file_belongs_to_one_photo(tmp_path, photo_name, other_name, files):
    write_export(tmp_path, [photo_name, other_name], files)
    dataset = read_dataset(tmp_path)
    assert list_photo_paths(dataset, tmp_path) == [photo_name]
    assert list_boxes(dataset) == [pytest.approx(BOX)]


def test_camera_metadata_files_do_not_hide_yolo_labels(tmp_path):
    files = {"a.txt": YOLO_ROW, "_darknet.labels": "on", "a.json": '{"iso": 100}', "flight.xml": "<flight/>"}
    write_export(tmp_path, ["a.jpg"], files)
    assert list_boxes(read_dataset(tmp_path)) == [pytest.approx(BOX)]


def test_voc_image_sets_select_nested_names_and_have_no_fallback(tmp_path):
    files = {f"Annotations/day{day}/a.xml": format_voc(BOX) for day in (1, 2)}
    files.update({"ImageSets/Main/Train.txt": "day1/a", "ImageSets/Main/Test.txt": "day2/a"})
    write_export(tmp_path, ["JPEGImages/day1/a.jpg", "JPEGImages/day2/a.jpg"], files)
    assert list_photo_paths(read_dataset(tmp_path), tmp_path) == ["JPEGImages/day1/a.jpg"]
    with pytest.raises(UserError, match="has no val split"):
        read_dataset(tmp_path, "val")


@pytest.mark.parametrize("name", ["人", "鸟巢", "断股", "绝缘子", "é"])
@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("train.json", format_coco("a.jpg")),
        ("a.json", format_labelme(RECTANGLE)),
        ("a.xml", format_voc(BOX).replace(">on<", '>"on"<')),
        ("data.yaml", 'train: [a.jpg]\nnames: ["on"]'),
    ],
)
def test_structured_file_is_read_as_utf8(tmp_path, file_name, text, name):
    text = text.replace('>"on"<', f">{name}<").replace('"on"', f'"{name}"')
    write_export(tmp_path, ["a.jpg"], {file_name: text})
    assert read_dataset(tmp_path).classes == (name,)


def test_json_in_gbk_is_rejected_with_cause(tmp_path):
    (tmp_path / "train.json").write_text(format_coco("a.jpg").replace('"on"', '"绝缘子"'), "gbk")
    with pytest.raises(UserError, match="save the JSON file as UTF-8"):
        read_dataset(tmp_path)
