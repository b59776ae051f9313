"""A real RTSP server on loopback, and a camera that publishes to it."""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
import threading
from fractions import Fraction

import av
import pytest

from encoded_video import FRAME_RATE_HZ, SIZE_WH, render_indexed_image
from ros_rig import wait_until

PASSWORD = "s3cret-Pw"


class RtspServer:
    """Runs mediamtx on a free loopback port, with a password. The test is skipped if it is not installed."""

    def __init__(self, directory):
        self._executable = shutil.which("mediamtx") or pytest.skip("needs mediamtx")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.name = f"rtsp://127.0.0.1:{port}/camera"
        self.url = self.name.replace("//", f"//robot:{PASSWORD}@")
        permissions = [{"action": "publish"}, {"action": "read"}]
        configuration = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "readTimeout": "120s",
            "authInternalUsers": [{"user": "robot", "pass": PASSWORD, "permissions": permissions}],
            "paths": {"camera": {}},
        }
        self._directory = directory
        (directory / "mediamtx.yml").write_text(json.dumps(configuration))

    @contextlib.contextmanager
    def serve_camera(self):
        """Serve H.264 frames from `render_indexed_image`. Yield an event that stalls the camera while set."""
        log_path = self._directory / "mediamtx.log"
        with contextlib.ExitStack() as stack:
            log_file = stack.enter_context(log_path.open("w"))
            command = [self._executable, "mediamtx.yml"]
            process = stack.enter_context(subprocess.Popen(command, cwd=self._directory, stdout=log_file))
            stack.callback(process.kill)
            wait_until(lambda: "[RTSP]" in log_path.read_text() or process.poll(), "the RTSP server")
            assert process.poll() is None, log_path.read_text()
            stall_event, stop_event = threading.Event(), threading.Event()
            thread = threading.Thread(target=self._publish_frames, args=(stall_event, stop_event))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop_event.set)
            wait_until(lambda: "is publishing" in log_path.read_text(), "the camera")
            yield stall_event

    def _publish_frames(self, stall_event, stop_event):
        with av.open(self.url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
            options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "16", "g": "5"}
            stream = container.add_stream("libx264", rate=FRAME_RATE_HZ, options=options)
            stream.codec_context.width, stream.codec_context.height = SIZE_WH
            for index in itertools.count():
                if stop_event.wait(0.05):
                    return
                if not stall_event.is_set():
                    frame = av.VideoFrame.from_ndarray(render_indexed_image(index % 256), "bgr24")
                    frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE_HZ)
                    container.mux(stream.encode(frame))
