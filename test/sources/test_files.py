import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from encoded_video import write_video
from grid_perception.core.errors import UserError
from grid_perception.sources import list_inputs, read_frames
from grid_perception.sources.photos import EncodedPhoto, encode_jpeg, read_photo
from synthetic_images import render_red_boxes

# Six uniform blocks of different colours, so that any rotation or flip changes the image.
IMAGE = np.arange(18, dtype=np.uint8).reshape(2, 3, 3).repeat(32, axis=0).repeat(32, axis=1) * 14
GREY = IMAGE[..., 0]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"photo{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(IMAGE).save(path, exif=exif, quality=98)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))[..., ::-1]
    np.testing.assert_allclose(read_photo(path).pixels.astype(int), expected, atol=3)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (IMAGE.astype(np.uint16) * 257, IMAGE),
        (np.dstack([IMAGE, np.full_like(GREY, 255)]), IMAGE),
        (np.dstack([IMAGE, np.zeros_like(GREY)]), np.full_like(IMAGE, 255)),
    ],
    ids=["grey", "16-bit", "opaque", "transparent"],
)
def test_png_variants_decode_to_8_bit_bgr(tmp_path, stored, expected):
    cv2.imwrite(str(tmp_path / "photo.png"), stored)
    np.testing.assert_array_equal(read_photo(tmp_path / "photo.png").pixels, expected)


def test_directory_yields_photos_in_natural_order_and_skips_other_files(tmp_path):
    photos = ["DJI_2.JPG", "DJI_10.jpeg", "杆塔 7/绝缘子 1.jpg"]
    for name in [*photos, "._DJI_2.JPG", "Thumbs.db", "DJI_2.DNG", "notes.txt", "@eaDir/small.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encode_jpeg(IMAGE) if name in photos else b"other")
    (tmp_path / "loop").symlink_to(tmp_path)
    frames = list(read_frames(tmp_path))
    assert [frame.source for frame in frames] == [str(tmp_path / name) for name in photos]
    assert all(frame.is_photo for frame in frames)


@pytest.mark.parametrize(
    ("name", "content"), [("2.jpg", encode_jpeg(IMAGE)[:-60]), ("2.jpg", b""), ("2.HEIC", b"ftypheic")]
)
def test_unreadable_photo_is_reported_and_reading_continues(tmp_path, name, content):
    for valid_name in ("1.jpg", "3.jpg"):
        (tmp_path / valid_name).write_bytes(encode_jpeg(IMAGE))
    (tmp_path / name).write_bytes(content)
    errors = []
    assert len(list(read_frames(tmp_path, errors.append))) == 2
    assert [str(error).split(": ")[0] for error in errors] == [str(tmp_path / name)]
    with pytest.raises(UserError, match=name):
        list(read_frames(tmp_path))


def test_photos_are_identified_by_content_and_skipped_files_are_named(tmp_path, caplog):
    jpeg = encode_jpeg(IMAGE)
    skipped = {".hidden.jpg": jpeg, "a.DNG": b"II*\0", "photos.zip": b"PK\3\4\0", "GL01.THM": jpeg}
    for name, content in {"a.jpg": jpeg, "b": jpeg, "c.mp4": jpeg, "notes.txt": b"text", **skipped}.items():
        (tmp_path / name).write_bytes(content)
    write_video(tmp_path / "GX01.MP4", 1, format_name="mp4")
    write_video(tmp_path / "GL01.LRV", 1, format_name="mp4")
    sources = {Path(frame.source).name: frame.is_photo for frame in read_frames(tmp_path)}
    assert sources == {"GX01.MP4": False, "a.jpg": True, "b": True, "c.mp4": True}
    assert all(name in caplog.text for name in [*skipped, "GL01.LRV"]) and "notes.txt" not in caplog.text


def test_heif_and_raw_photos_are_reported_instead_of_read_by_their_thumbnail(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic")
    Image.fromarray(IMAGE).save(tmp_path / "b.NEF", "TIFF")
    errors = []
    assert not list(read_frames(tmp_path, errors.append))
    assert ["export it as JPEG" in str(error) for error in errors] == [True, True]


def test_oversized_image_is_rejected_before_decoding(tmp_path):
    stream = io.BytesIO()
    Image.fromarray(GREY).save(stream, "PNG")
    png = stream.getvalue()
    header = b"IHDR" + struct.pack(">II", 30000, 30000) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UserError, match="30000x30000 pixels; the limit is 160 megapixels"):
        read_photo(tmp_path / "huge.png")


def test_empty_or_missing_input_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="holds no photo, video or bag"):
        list_inputs(tmp_path)
    with pytest.raises(UserError, match="no such file"):
        list_inputs(tmp_path / "absent")


@pytest.fixture
def video(tmp_path):
    path = tmp_path / "巡检 1.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (96, 64))
    for shift in range(60):
        writer.write(np.roll(IMAGE, shift, axis=1))
    writer.release()
    return path


def test_video_frames_are_stamped_with_time_offset(video):
    frames = list(read_frames(video))
    assert [round(frame.stamp_ns / 1e8) for frame in frames] == list(range(60))
    assert not any(frame.is_photo for frame in frames)


def test_truncated_video_yields_frames_and_reports_error(video):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    errors = []
    assert 20 < len(list(read_frames(video, errors.append))) < 40
    assert "truncated" in str(errors[0])


@pytest.mark.parametrize(
    ("size_wh", "min_long_side", "decoded_wh"),
    [((1600, 1200), 200, (150, 200)), ((1600, 1200), 640, (600, 800))],
)
def test_large_jpeg_is_decoded_at_lowest_sufficient_resolution(tmp_path, size_wh, min_long_side, decoded_wh):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(render_red_boxes((400, 300, 900, 700), size_wh=size_wh)).save(
        tmp_path / "a.jpg", exif=exif
    )
    photo = EncodedPhoto.from_file(tmp_path / "a.jpg")
    full_frame, reduced_frame = photo.decode_frame(), photo.decode_frame(min_long_side)
    assert (reduced_frame.size_wh, reduced_frame.pixels.shape[1::-1]) == (full_frame.size_wh, decoded_wh)
    assert (
        cv2.absdiff(
            full_frame.get_resized_pixels((96, 128)), reduced_frame.get_resized_pixels((96, 128))
        ).mean()
        < 1
    )
    with pytest.raises(UserError, match="truncated"):
        photo._replace(content=photo.content[:-2000]).decode_frame(min_long_side)


def test_jpeg_with_odd_sides_is_reduced_and_keeps_boxes_within_one_decoded_pixel():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image, stream = Image.new("L", (1601, 1201)), io.BytesIO()
    image.paste(255, (800, 400, 1520, 1120))
    image.save(stream, "JPEG", exif=exif)
    frame = EncodedPhoto("a.jpg", stream.getvalue()).decode_frame(min_long_side=200)
    assert (frame.size_wh, frame.pixels.shape[:2]) == ((1201, 1601), (201, 151))
    x, y, width, height = cv2.boundingRect((frame.pixels[..., 0] > 127).astype(np.uint8))
    box = np.array([x, y, x + width, y + height]) * np.tile(np.divide(frame.size_wh, (151, 201)), 2)
    assert box == pytest.approx([81, 800, 801, 1520], abs=8)
