"""Tests the COCO, VOC and YOLO readers."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from grid_perception.core.errors import UserError
from grid_perception.training.data.formats import read_dataset
from label_files import BOX, YOLO_ROW, format_coco, format_voc, write_file, write_photo

LAYOUTS = {
    "coco": ("images/a.jpg", {"train.json": format_coco("images\\a.jpg")}),
    "coco from cvat": ("images/default/a.jpg", {"annotations/instances_default.json": format_coco("a.jpg")}),
    "coco from roboflow": ("train/a.jpg", {"train/_annotations.coco.json": "\ufeff" + format_coco("a.jpg")}),
    "voc from labelimg": ("绝缘子 1/a.JPG", {"绝缘子 1/a.xml": format_voc(BOX)}),
    "voc devkit": (
        "JPEGImages/a.jpg",
        {"Annotations/a.xml": format_voc(BOX), "ImageSets/Main/train.txt": "a\r\n"},
    ),
    "yolo from labelimg": ("a.jpg", {"a.txt": YOLO_ROW, "classes.txt": "\ufeffon\r\n"}),
    "yolo from roboflow": (
        "train/images/a.jpg",
        {
            "train/labels/a.txt": "\ufeff" + YOLO_ROW[:-1] + "\r\n\r\n",
            "data.yaml": "train: ../train/images\nnames: [on]",
        },
    ),
    "coco from cvat, with subsets": (
        "images/Train/a.jpg",
        {"annotations/instances_Train.json": format_coco("a.jpg")},
    ),
    "yolo in upper case": ("a.jpg", {"a.TXT": YOLO_ROW, "CLASSES.TXT": "on\xa0"}),
    "yolo polygons": (
        "images/train/a.jpg",
        {"labels/train/a.txt": "0 .1 .1 .3 .2 .2 .4", "data.yaml": "train: images/train\nnames:\n  0: on"},
    ),
}


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_yields_identical_labels(tmp_path, layout, orientation):
    photo_name, files = LAYOUTS[layout]
    write_photo(tmp_path / photo_name, orientation)
    for name, text in files.items():
        write_file(tmp_path / name, text)
    dataset = read_dataset(tmp_path)
    (photo,) = dataset.photos
    assert (dataset.classes, dataset.warnings, photo.size_wh) == (("on",), [], (200, 100))
    assert [(label.name, label.xyxy) for label in photo.labels] == [("on", pytest.approx(BOX))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize("name", ["绝缘子", "安全帽 红"])
def test_reader_decodes_class_names_in_windows_encodings(tmp_path, encoding, name):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    files = {
        "voc/a.xml": declaration + format_voc(BOX).replace(">on<", f">{name}<"),
        "yolo/classes.txt": name,
    }
    for path, text in files.items():
        write_photo((tmp_path / path).with_name("a.jpg"))
        (tmp_path / path).write_text(text, encoding)
        assert read_dataset((tmp_path / path).parent).classes == (name,)


def test_reader_normalises_unicode_and_whitespace_in_class_names(tmp_path):
    for stem, name in zip("abc", ["fusible ferm\xe9", "fusible ferme\u0301", "fusible\xa0ferm\xe9 "]):
        write_photo(tmp_path / f"{stem}.jpg")
        write_file(tmp_path / f"{stem}.xml", format_voc(BOX).replace(">on<", f">{name}<"))
    assert read_dataset(tmp_path).classes == ("fusible ferm\xe9",)


@pytest.mark.parametrize(
    ("photo_directory", "label_directory"), [("{}/JPEGImages", "{}/Annotations"), ("images/{}", "labels/{}")]
)
def test_voc_reader_pairs_duplicate_file_names_by_directory(tmp_path, photo_directory, label_directory):
    for day in (1, 2):
        write_photo(tmp_path / photo_directory.format(f"day{day}") / "a.jpg")
        write_file(tmp_path / label_directory.format(f"day{day}") / "a.xml", format_voc((day, 10, 60, 40)))
    assert [photo.labels[0].xyxy[0] for photo in read_dataset(tmp_path).photos] == [1, 2]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("annotations.xml", "<annotations/>", "export as COCO"),
        ("train.json", format_coco("a.jpg").replace('"on"', "null"), "a class has no name"),
        ("train.json", format_coco("a.jpg").replace("40", "null"), "annotation 1 needs"),
        ("data.yaml", "", "list of class `names`"),
    ],
)
def test_invalid_annotation_error_states_cause(tmp_path, name, text, message):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / name, text)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


def test_voc_reader_reports_warnings_per_file(tmp_path):
    for name in "abc":
        write_photo(tmp_path / f"{name}.jpg")
    header = "<filename>z.png</filename><size><width>0</width><height>0</height></size>"
    boxes = (20.5, 10, 60, 40), (5, 5, 5, 9), (190, 0, 230, 9)
    write_file(tmp_path / "a.xml", format_voc(*boxes, header=header))
    write_file(tmp_path / "b.xml", "<annotation>")
    dataset = read_dataset(tmp_path)
    assert [label.xyxy for label in dataset.photos[0].labels] == [(20.5, 10, 60, 40), (190, 0, 200, 9)]
    expected = ["a.xml: size", "a.xml: filename", "b.xml: skipped", "c.jpg: skipped", "no area", "clipped"]
    assert len(dataset.warnings) == len(expected)
    assert all(fragment in warning for fragment, warning in zip(expected, dataset.warnings))


@pytest.fixture
def yolo_directory(tmp_path):
    """Return a YOLO directory with one photo and one class, but no label file."""
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "classes.txt", "on\n")
    return tmp_path


@pytest.mark.parametrize(
    ("text", "box_count", "expected_warnings"),
    [(None, 0, ["no label file"]), ("", 0, []), ("0 0.5 0.5 1.0004 1", 1, ["clipped"])],
)
def test_yolo_reader_warns_of_missing_files_and_clipping(yolo_directory, text, box_count, expected_warnings):
    if text is not None:
        write_file(yolo_directory / "a.txt", text)
    dataset = read_dataset(yolo_directory)
    assert len(dataset.photos[0].labels) == box_count
    assert len(dataset.warnings) == len(expected_warnings)
    assert all(fragment in warning for fragment, warning in zip(expected_warnings, dataset.warnings))


@pytest.mark.parametrize(
    ("text", "message"),
    [("0 40 25 40 30", "in pixels"), ("1 .5 .5 .1 .1", "class 1"), ("0 .5 .5 .1", "neither a box")],
)
def test_invalid_yolo_row_error_includes_file_name(yolo_directory, text, message):
    write_file(yolo_directory / "a.txt", text)
    with pytest.raises(UserError, match=rf"a\.txt: .*{message}"):
        read_dataset(yolo_directory)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(-0.5, 1.5) | st.floats(), max_size=9))
def test_arbitrary_yolo_row_is_rejected_or_clipped_to_photo(yolo_directory, coordinates):
    write_file(yolo_directory / "a.txt", " ".join(map(str, [0, *coordinates])))
    try:
        dataset = read_dataset(yolo_directory)
    except UserError as error:
        assert "a.txt" in str(error)
        return
    assert dataset.photos[0].labels or dataset.warnings
    for x1, y1, x2, y2 in (label.xyxy for label in dataset.photos[0].labels):
        assert 0 <= x1 < x2 <= 200 and 0 <= y1 < y2 <= 100


@pytest.mark.parametrize("name", ["val.json", "val/a.xml"])
def test_missing_train_split_does_not_fall_back_to_val(tmp_path, name):
    write_photo(tmp_path / "val/a.jpg")
    write_file(tmp_path / name, format_coco("val/a.jpg") if name.endswith("json") else format_voc(BOX))
    assert len(read_dataset(tmp_path, "val").photos) == 1
    with pytest.raises(UserError, match="has no train split"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("label_format", ["voc", "yolo"])
def test_reader_parses_output_of_real_labelling_tools(shared_data, label_format):
    dataset = read_dataset(shared_data / "label_samples" / label_format)
    assert dataset.photos and all(photo.labels for photo in dataset.photos)
