import contextlib
import traceback

import pytest

from encoded_video import read_index
from grid_perception.core.errors import UserError
from grid_perception.sources import streams
from grid_perception.sources.streams import StreamReader, read_stream, redact_url
from ros_rig import wait_until
from rtsp_server import PASSWORD, RtspServer


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/camera/image_raw", "/camera/image_raw"),
        ("photos/a@b key=1.jpg", "photos/a@b key=1.jpg"),
        ("rtsp://127.0.0.1:554/a?channel=1", "rtsp://127.0.0.1:554/a?channel=1"),
        ("rtsp://admin:secret@127.0.0.1/a", "rtsp://127.0.0.1/a"),
        ("rtsp://admin:se@c/r#et@127.0.0.1/a", "rtsp://127.0.0.1/a"),
        ("rtsp://admin:secretkey=1@127.0.0.1/a", "rtsp://***"),
        ("rtsp:/admin:secret@127.0.0.1/a", "rtsp:/127.0.0.1/a"),
        (
            "rtsp://127.0.0.1/user=a&password=secret&channel=1",
            "rtsp://127.0.0.1/user=a&password=***&channel=1",
        ),
        ("rtsp://127.0.0.1/a?pwd=se@cret", "rtsp://***"),
    ],
)
def test_redact_url_removes_credentials(url, expected):
    assert redact_url(url) == expected


def test_reader_reconnects_after_stall_and_server_restart(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(streams, "_READ_TIMEOUT_S", 1.0)
    monkeypatch.setattr(streams, "_RECONNECT_DELAY_S", 0.2)
    server, images, errors = RtspServer(tmp_path), [], []

    def wait_for_intact_frames():
        images.clear()
        wait_until(lambda: len(images) >= 3, "frames")
        assert len({read_index(image.decode_pixels()) for image in images[:3]}) == 3

    with contextlib.closing(StreamReader(server.url, images.append, errors.append)):
        wait_until(lambda: errors, "the refused connection")
        with server.serve_camera() as stall_event:
            wait_for_intact_frames()
            errors.clear()
            stall_event.set()
            wait_until(lambda: errors, "the read timeout")
            stall_event.clear()
            wait_for_intact_frames()
        wait_until(lambda: "refused" in str(errors[-1]), "the lost server")
        with server.serve_camera():
            wait_for_intact_frames()
    assert all(str(error).startswith(f"{server.name}: ") for error in errors)
    assert PASSWORD not in repr([errors, capfd.readouterr()])


def test_read_stream_yields_frames_and_rejects_wrong_password_without_showing_it(tmp_path):
    server = RtspServer(tmp_path)
    with server.serve_camera():
        with contextlib.closing(read_stream(server.url, print)) as frames:
            frame = next(frames)
        assert frame.source == server.name and read_index(frame.pixels) >= 0
        with pytest.raises(UserError, match="401") as exception_info:
            next(read_stream(server.url.replace(PASSWORD, PASSWORD * 2), print))
    assert PASSWORD not in "".join(traceback.format_exception(None, exception_info.value, None))
