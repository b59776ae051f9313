"""Frames from an RTSP camera, with reconnection."""

from __future__ import annotations

import contextlib
import functools
import queue
import re
import threading
import time
from typing import Callable, Iterator

import av

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources.image_messages import PendingImage, create_lost_image
from grid_perception.sources.read_errors import ErrorHandler
from grid_perception.sources.video_decoder import OPEN_ARGUMENTS, VideoDecoder
from grid_perception.sources.videos import find_video_stream

_OPEN_TIMEOUT_S = 10.0
_READ_TIMEOUT_S = 5.0
_RECONNECT_DELAY_S = 1.0
# UDP loses packets of large key frames. Frames that arrive during FFmpeg's analysis are delivered late.
_OPEN_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "500000"}
_URL_PATTERN = re.compile(r"rtsps?://", re.IGNORECASE)
_USER_INFO_PATTERN = re.compile(r"(:/+).*@", re.DOTALL)
# Some cameras take their credentials in the path or the query.
_SECRET_FIELD_PATTERN = re.compile(r"((?:pass\w*|pwd|pw|token|key|secret|auth|jwt)=)[^&]*", re.IGNORECASE)


def is_stream_url(name: str) -> bool:
    """Return whether `name` is an rtsp:// or rtsps:// URL."""
    return bool(_URL_PATTERN.match(name))


def redact_url(url: str) -> str:
    """Return `url` without its credentials. A topic name or a path is returned unchanged."""
    if ":/" not in url:
        return url
    if any("@" in match[0] for match in _SECRET_FIELD_PATTERN.finditer(url)):
        return f"{url.partition(':')[0]}://***"  # The field may be part of the password, or contain it.
    return _SECRET_FIELD_PATTERN.sub(r"\1***", _USER_INFO_PATTERN.sub(r"\1", url))


class StreamReader:
    """Decodes every packet of an RTSP stream on its own thread, and reconnects after any failure.

    Args:
        url: The stream's URL, which may contain credentials.
        on_image: Receives each image, on the reader's thread.
        on_error: Receives the cause of each failed or lost connection, without credentials.
        get_time_ns: The clock that stamps each image on its arrival.
        rotation_deg: The clockwise rotation that makes the images upright.

    Attributes:
        name: The URL without credentials.
    """

    def __init__(
        self,
        url: str,
        on_image: Callable[[PendingImage], None],
        on_error: ErrorHandler,
        get_time_ns: Callable[[], int] = time.time_ns,
        rotation_deg: int = 0,
    ) -> None:
        self.name = redact_url(url)
        scheme, _, address = url.partition("://")
        self._url = f"{scheme.lower()}://{address}"
        self._on_image = on_image
        self._on_error = on_error
        self._get_time_ns = get_time_ns
        self._rotation_deg = rotation_deg
        self._stop_event = threading.Event()
        threading.Thread(target=self._run_loop, name="stream", daemon=True).start()

    def close(self) -> None:
        """Stop reading. The thread is not joined, since a dead connection blocks it until its timeout."""
        self._stop_event.set()

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._read_connection()
                message = f"{self.name}: the server ended the stream"
            except UserError as error:
                message = str(error)
            except av.ExitError:
                message = f"{self.name}: the connection timed out"
            except Exception as error:  # The text of a PyAV error contains the URL; its strerror does not.
                message = f"{self.name}: {getattr(error, 'strerror', None) or type(error).__name__}"
            if not self._stop_event.is_set():
                self._on_error(UserError(message))
            self._stop_event.wait(_RECONNECT_DELAY_S)

    def _read_connection(self) -> None:
        timeouts_s = _OPEN_TIMEOUT_S, _READ_TIMEOUT_S
        with av.open(
            self._url, container_options=_OPEN_OPTIONS, timeout=timeouts_s, **OPEN_ARGUMENTS
        ) as source:
            stream = find_video_stream(source, self.name)
            decoder = VideoDecoder(stream.codec_context, is_live=True)
            for packet in source.demux(stream):
                if self._stop_event.is_set():
                    return
                previous_loss_count = decoder.lost_frame_count
                frames = decoder.decode_packet(packet)
                if decoder.lost_frame_count > previous_loss_count and decoder.has_output and not frames:
                    self._on_image(create_lost_image(self._get_time_ns()))
                for frame in frames:
                    decode_pixels = functools.partial(decoder.convert_to_bgr, frame)
                    self._on_image(PendingImage(self._get_time_ns(), "", decode_pixels, self._rotation_deg))


def read_stream(url: str, on_error: ErrorHandler, rotation_deg: int = 0) -> Iterator[Frame]:
    """Yield the newest frame of an RTSP stream each time that the caller asks for one, without end.

    Args:
        url: The stream's URL.
        on_error: Called once for each outage or run of damaged frames. Reading then continues.
        rotation_deg: The clockwise rotation that makes the images upright.

    Raises:
        UserError: The first connection fails before it gives a frame.
    """
    images: queue.Queue[PendingImage] = queue.Queue()
    errors: queue.SimpleQueue[UserError] = queue.SimpleQueue()

    def replace_image(image: PendingImage) -> None:
        with contextlib.suppress(queue.Empty):
            images.get_nowait()
        images.put(image)

    has_connected = is_connected = False
    with contextlib.closing(
        StreamReader(url, replace_image, errors.put, rotation_deg=rotation_deg)
    ) as reader:
        while True:
            try:
                frame = images.get(timeout=0.1).decode_frame(reader.name)
            except queue.Empty:
                pass
            except UserError as loss_error:
                errors.put(UserError(f"{reader.name}: {loss_error}"))
            else:
                has_connected = is_connected = True
                yield frame
            while not errors.empty():
                error = errors.get()
                if not has_connected:
                    raise error
                if is_connected:
                    on_error(error)
                is_connected = False
