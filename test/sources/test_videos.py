import struct

import av
import numpy as np
import pytest

from encoded_video import encode_packets, read_index, render_indexed_image, write_video
from grid_perception.sources import read_frames


def read_indices(path):
    """Return the index of each frame at `path`, and the error messages."""
    errors = []
    indices = [read_index(frame.pixels) for frame in read_frames(path, errors.append)]
    return indices, [str(error) for error in errors]


def list_packet_ranges(path):
    with av.open(str(path)) as container:
        return [
            slice(packet.pos, packet.pos + packet.size) for packet in container.demux(video=0) if packet.size
        ]


@pytest.mark.parametrize(
    ("name", "codec", "format_name"),
    [
        ("a.h265", "libx265", "hevc"),
        ("a.264", "libx264", "h264"),
        ("a.flv", "libx264", "flv"),
        ("a.m2ts", "libx264", "mpegts"),
        ("a.mjpeg", "mjpeg", "mjpeg"),
        ("a.vob", "mpeg2video", "vob"),
        ("a.jpg", "libx264", "mp4"),
        ("a.mp4", "libx265", "hevc"),
        ("a.bag", "libx264", "matroska"),
        ("no_suffix", "mpeg4", "avi"),
    ],
)
def test_video_in_directory_is_read_whatever_its_name(tmp_path, name, codec, format_name):
    write_video(tmp_path / name, 12, codec, format_name)
    assert read_indices(tmp_path) == (list(range(12)), [])
    stamps_ns = [frame.stamp_ns for frame in read_frames(tmp_path)]
    assert stamps_ns[0] == 0 and min(np.diff(stamps_ns)) > 0


@pytest.mark.parametrize("packet_index", [0, 15, 20, 57])
def test_damaged_frame_is_reported_and_reading_resumes_at_key_frame(tmp_path, packet_index):
    path = write_video(tmp_path / "a.mp4", 60)
    content, damaged_range = bytearray(path.read_bytes()), list_packet_ranges(path)[packet_index]
    content[damaged_range] = bytes(len(content[damaged_range]))
    path.write_bytes(content)
    indices, (error,) = read_indices(path)
    assert "damaged" in error and str(path) in error
    assert indices == sorted(indices) and 48 <= len(indices) < 60
    assert set(range(10 * (packet_index // 10 + 1), 60)) <= set(indices)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("long_audio.mp4", {"audio_s": 5}),
        ("long_audio.mkv", {"audio_s": 5}),
        ("long_audio.flv", {"audio_s": 5}),
        ("long_audio.ts", {"audio_s": 5}),
        ("fragmented.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("unfinalised.mkv", {"live": "1"}),
        ("late_start.mp4", {"output_ts_offset": "100"}),
        ("late_start.mkv", {"output_ts_offset": "100"}),
    ],
)
def test_complete_video_gives_no_error(tmp_path, name, options):
    assert read_indices(write_video(tmp_path / name, **options)) == (list(range(20)), [])


def test_video_trimmed_by_edit_list_starts_at_its_first_visible_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", 30, output_ts_offset="-0.7")
    assert read_indices(path) == (list(range(7, 30)), [])


def test_concatenated_transport_streams_have_increasing_stamps(tmp_path):
    path = write_video(tmp_path / "a.ts", 10)
    path.write_bytes(2 * path.read_bytes())
    stamps_ns = [frame.stamp_ns for frame in read_frames(path)]
    assert [round(stamp_ns / 1e8) for stamp_ns in stamps_ns] == list(range(20))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.flv", {})]
)
def test_truncated_video_is_reported_after_its_readable_frames(tmp_path, name, options):
    path = write_video(tmp_path / name, 60, **options)
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[30].start])
    indices, errors = read_indices(path)
    assert indices[:28] == list(range(28)) and "truncated" in errors[-1]


def test_mp4_without_index_is_reported_whatever_its_name(tmp_path):
    path = write_video(tmp_path / "a.tmp", format_name="mp4")
    path.write_bytes(path.read_bytes()[:2000])
    assert read_indices(tmp_path) == (
        [],
        [f"{path}: not a readable video; it may have been truncated while recording"],
    )


def test_raw_stream_that_starts_between_key_frames_is_read_from_next_one(tmp_path):
    (tmp_path / "a.h264").write_bytes(b"".join(encode_packets(15)[2:]))
    assert read_indices(tmp_path)[0] == list(range(5, 15))


def test_display_matrix_is_applied(tmp_path):
    path = write_video(tmp_path / "portrait.mp4", 1)
    identity, clockwise = (
        struct.pack(">9i", a << 16, b << 16, 0, -b << 16, a << 16, 0, 0, 0, 1 << 30)
        for a, b in [(1, 0), (0, 1)]
    )
    before, _, after = path.read_bytes().rpartition(identity)
    path.write_bytes(before + clockwise + after)
    (frame,) = read_frames(path)
    assert frame.size_wh == render_indexed_image(0).shape[:2]
    assert read_index(np.rot90(frame.pixels)) == 0


def test_tag_that_is_not_utf8_is_ignored(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "巡检视频处理".encode("gbk")))
    assert read_indices(path) == ([0, 1], [])


def test_playlist_does_not_open_other_files(tmp_path):
    write_video(tmp_path / "other.ts", 2)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    indices, (error,) = read_indices(tmp_path / "a.mp4")
    assert not indices and "not a readable video" in error
