"""Writes small labelled datasets, in which each photo has the object `on` at `BOX`."""

import json

from PIL import Image

BOX = (20, 10, 60, 40)
YOLO_ROW = "0 0.2 0.25 0.2 0.3\n"
VOC_HEADER = "<filename>a.jpg</filename><size><width>200</width><height>100</height></size>"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def write_photo(path, orientation=1):
    """Write a JPEG whose size is 200 x 100 after applying the EXIF `orientation`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (100, 200) if orientation > 4 else (200, 100)).save(path, "JPEG", exif=exif)


def format_voc(*boxes, header=VOC_HEADER):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (f"<object><name>on</name><bndbox>{edges.format(*box)}</bndbox></object>" for box in boxes)
    return f"<annotation>{header}{''.join(objects)}</annotation>"


def format_coco(file_name):
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": file_name}],
            "categories": [{"id": 3, "name": "on"}],
            "annotations": [{"image_id": 5, "category_id": 3, "bbox": [20, 10, 40, 30]}],
        }
    )


def write_export(directory, photo_names, texts_by_file_name):
    for name in photo_names:
        write_photo(directory / name)
    for name, text in texts_by_file_name.items():
        write_file(directory / name, text)
