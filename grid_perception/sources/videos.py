"""Decoding of video files to frames."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, Iterator

import av

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_pixels
from grid_perception.sources.photos import check_image_size
from grid_perception.sources.read_errors import ErrorHandler, raise_error
from grid_perception.sources.video_decoder import OPEN_ARGUMENTS, VideoDecoder
from grid_perception.sources.video_telemetry import VideoTelemetry

# Playlists are excluded, since they would make FFmpeg open other files and URLs.
_DEMUXERS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,ogg,nut,dv,dhav,ivf,obu,gif,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe"
)
_DEFAULT_FRAME_RATE_HZ = 25
_MAX_DURATION_ERROR_S = 0.5
_UNFINALISED_AVI_FRAME_COUNT = 1 << 30


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[Any]:
    """Yield the main video stream of the file at `path`, or raise UserError."""
    with contextlib.ExitStack() as stack:
        try:
            # A file that is opened by descriptor has no name, so FFmpeg probes only its content.
            file = stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}") from error
        try:
            # The `options` argument crashes PyAV 12 on formats that declare their streams late.
            options = {"format_whitelist": _DEMUXERS}
            container = stack.enter_context(av.open(file, "r", container_options=options, **OPEN_ARGUMENTS))
        except (av.FFmpegError, OSError) as error:
            raise UserError(
                f"{path}: not a readable video; it may have been truncated while recording"
            ) from error
        yield find_video_stream(container, str(path))


def find_video_stream(container: Any, source: str) -> Any:
    """Return the main video stream of a PyAV container, or raise a UserError that names `source`."""
    streams = [stream for stream in container.streams.video if stream.codec_context is not None]
    if not streams:
        raise UserError(f"{source}: there is no video stream in a supported codec")
    # Thumbnails and cover images are streams too.
    return max(streams, key=lambda s: (s.codec_context.name not in ("mjpeg", "png"), s.codec_context.width))


def read_video(path: Path, on_error: ErrorHandler = raise_error) -> Iterator[Frame]:
    """Yield the intact frames of a video file as displayed, each stamped with its offset from the first.

    Args:
        path: The video file.
        on_error: Called for each run of damaged frames. If it returns, reading continues.

    Raises:
        UserError: The file is unreadable, or (after its last readable frame) truncated.
    """
    with open_video(path) as stream:
        if stream.codec_context.width:
            try:
                check_image_size((stream.codec_context.width, stream.codec_context.height))
            except UserError as error:
                raise UserError(f"{path}: {error}") from error
        decoder = VideoDecoder(stream.codec_context, is_live=False)
        demuxer = _Demuxer(stream)
        timeline = _Timeline(stream)
        telemetry = VideoTelemetry(path, stream.container.metadata.get("creation_time", ""))
        reported_loss_count = 0

        def report_lost_frames(location: str) -> None:
            nonlocal reported_loss_count
            loss_count = decoder.lost_frame_count - reported_loss_count
            reported_loss_count = decoder.lost_frame_count
            on_error(UserError(f"{path}: {loss_count} frames {location} are damaged or lack a key frame"))

        for packet in demuxer.read_packets():
            for frame in decoder.decode_packet(packet):
                position_s = timeline.advance_position(frame.pts)
                if decoder.lost_frame_count > reported_loss_count:
                    report_lost_frames(f"before {position_s:.1f} s")
                pixels = rotate_pixels(decoder.convert_to_bgr(frame), _get_display_rotation(stream, frame))
                capture = telemetry.get_capture(position_s, (pixels.shape[1], pixels.shape[0]))
                yield Frame(pixels, round(position_s * 1e9), source=str(path), capture=capture)
        if not decoder.has_output:
            raise UserError(f"{path}: the video has no decodable frame")
        if description := demuxer.describe_truncation():
            raise UserError(f"{path}: the video is truncated {description}")
        if decoder.lost_frame_count > reported_loss_count:
            report_lost_frames("at the end")


def _get_display_rotation(stream: Any, frame: Any) -> int:
    """Return the clockwise rotation in the file's display matrix, in degrees."""
    # PyAV 12 has it on the stream, and later releases on the frame.
    angle_deg = frame.rotation if hasattr(frame, "rotation") else stream.side_data.get("DISPLAYMATRIX", 0)
    return int(round(-angle_deg / 90) * 90 % 360)


class _Timeline:
    """Converts presentation timestamps to strictly increasing offsets from the first frame."""

    def __init__(self, stream: Any) -> None:
        self._time_base_s = float(stream.time_base)
        self._frame_period_s = 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE_HZ)
        self._position_s = -self._frame_period_s
        self._previous_pts: int | None = None

    def advance_position(self, pts: int | None) -> float:
        """Return the next frame's offset in seconds. Raw streams have no `pts`; joined files repeat it."""
        if pts is not None and self._previous_pts is not None and pts > self._previous_pts:
            self._position_s += (pts - self._previous_pts) * self._time_base_s
        else:
            self._position_s += self._frame_period_s
        self._previous_pts = pts
        return self._position_s


class _Demuxer:
    """Reads the packets of one stream, and compares their extent with the length in the file's header."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._video_end_s = 0.0
        self._container_end_s = 0.0
        self._read_error = ""

    def read_packets(self) -> Iterator[Any]:
        """Yield the stream's packets, and then None, which flushes a decoder."""
        try:
            for packet in self._stream.container.demux():
                if not packet.size:
                    continue
                timestamp = packet.dts if packet.pts is None else packet.pts
                end_s = float(((timestamp or 0) + (packet.duration or 0)) * packet.time_base)
                self._container_end_s = max(self._container_end_s, end_s)
                if packet.stream.index == self._stream.index:
                    self._video_end_s = max(self._video_end_s, end_s)
                    yield packet
        except (av.FFmpegError, OSError) as error:
            self._read_error = error.strerror or type(error).__name__
        except IndexError:
            pass  # PyAV raises this at the end of a file in which a stream appeared after the header.
        yield None

    def describe_truncation(self) -> str:
        """Return where the packets ended if that was early, and otherwise ""."""
        if self._read_error:
            return f"or damaged at {self._video_end_s:.1f} s ({self._read_error})"
        stream, container = self._stream, self._stream.container
        format_name = container.format.name.split(",")[0]
        end_s, duration_s = self._video_end_s, 0.0
        if format_name == "mov":
            duration_s = float((stream.duration or 0) * stream.time_base)
        elif format_name == "avi" and stream.frames < _UNFINALISED_AVI_FRAME_COUNT:
            duration_s = float(stream.frames * stream.time_base)
        elif format_name in (
            "matroska",
            "flv",
        ):  # Their duration includes audio, which may outlast the video.
            end_s, duration_s = self._container_end_s, (container.duration or 0) / av.time_base
        tolerance_s = max(_MAX_DURATION_ERROR_S, 2 / float(stream.average_rate or _DEFAULT_FRAME_RATE_HZ))
        return f"at {end_s:.1f} s of {duration_s:.1f} s" if end_s < duration_s - tolerance_s else ""
