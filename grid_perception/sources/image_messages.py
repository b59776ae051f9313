"""Decoding of one camera's messages, which may hold independent images or the packets of a video."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any, Callable, NamedTuple

import av

from grid_perception.core.arrays import Pixels
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_frame
from grid_perception.geometry.camera_mount import compute_image_rotation_deg
from grid_perception.geometry.transforms import TransformBuffer
from grid_perception.sources.bit_depth import BitDepthReducer
from grid_perception.sources.encodings import decode_message_pixels, get_format, get_stamp_and_frame_id
from grid_perception.sources.video_decoder import VideoDecoder

# A message names its codec, or the encoder, such as libx264 or hevc_nvenc.
_LABEL_PATTERNS_BY_CODEC = {
    "h264": re.compile(r"[hx]\.?264|avc"),
    "hevc": re.compile(r"[hx]\.?265|hevc"),
    "vp8": re.compile(r"vp8|libvpx(?!-vp9)"),
    "vp9": re.compile(r"vp9"),
    "libdav1d": re.compile(r"av1"),
}
_START_CODE_PATTERN = re.compile(rb"\0\0\0?\x01")
# The two-byte headers of the NAL units with which an H.265 access unit usually starts.
_HEVC_START_PATTERN = re.compile(rb"\0\0\0?\x01[\x02\x26\x28\x2a\x40\x42\x46\x4e]\x01")
_PARAMETER_SET_NAL_TYPES = {"h264": range(6, 10), "hevc": range(32, 41)}
_MAX_PARAMETER_SET_BYTES = 4096
_logger = logging.getLogger(__name__)


class PendingImage(NamedTuple):
    """Holds an image whose conversion to BGR is deferred, so that a skipped frame does not pay for it."""

    stamp_ns: int
    frame_id: str
    decode_pixels: Callable[[], Pixels]  # raises UserError for a malformed image
    rotation_deg: int = 0

    def decode_frame(self, source: str, is_photo: bool = False) -> Frame:
        """Return the upright frame, or raise UserError."""
        frame = Frame(self.decode_pixels(), self.stamp_ns, self.frame_id, source, is_photo)
        return rotate_frame(frame, self.rotation_deg)


def create_lost_image(stamp_ns: int) -> PendingImage:
    """Return the placeholder of a lost video frame, which a detector reports like any undecodable image."""

    def raise_loss_error() -> Pixels:
        raise UserError("a video packet was damaged, and decoding resumes at the next key frame")

    return PendingImage(stamp_ns, "", raise_loss_error)


class ImageMessageDecoder:
    """Decodes the messages of one topic, from rclpy or from a bag. It must get every message, in order.

    Args:
        topic: Names the camera in log messages.
        rotation_deg: The clockwise rotation that makes the images upright. None takes it from `transforms`.
        transforms: The tf tree, which the caller keeps up to date.

    Attributes:
        frame_id: The frame id of the latest message.
        first_stamp_ns: The stamp of the first message, or None before it.
    """

    def __init__(self, topic: str, rotation_deg: int | None, transforms: TransformBuffer) -> None:
        self.frame_id = ""
        self.first_stamp_ns: int | None = None
        self._topic = topic
        self._rotation_deg = rotation_deg or 0
        self._transforms = transforms if rotation_deg is None else None
        self._bit_depth_reducer = BitDepthReducer()
        self._video: _PacketStream | None = None

    @property
    def lost_frame_count(self) -> int:
        """The number of video frames that were damaged or had no preceding key frame."""
        return self._video.decoder.lost_frame_count if self._video else 0

    @property
    def is_waiting_for_key_frame(self) -> bool:
        """Whether video packets have arrived, but have given no frame yet."""
        return self._video is not None and not self._video.decoder.has_output

    def decode_message(self, message: Any) -> list[PendingImage]:
        """Return the images that `message` completes: one for an image, any number for a video packet."""
        stamp_ns, self.frame_id = get_stamp_and_frame_id(message)
        if self.first_stamp_ns is None:
            self.first_stamp_ns = stamp_ns
        self._update_rotation()
        codec_name = _identify_codec(message)
        if codec_name is None:
            decode_pixels = functools.partial(decode_message_pixels, message, self._bit_depth_reducer)
            return [PendingImage(stamp_ns, self.frame_id, decode_pixels, self._rotation_deg)]
        if self._video is None or self._video.codec_name != codec_name:
            self._video = _PacketStream(codec_name)
        return self._wrap_frames(self._video, self._video.decode_data(bytes(message.data), stamp_ns))

    def flush_images(self) -> list[PendingImage]:
        """Return the images that a video decoder still holds at the end of a recording."""
        return self._wrap_frames(self._video, self._video.flush_frames()) if self._video else []

    def _wrap_frames(self, video: _PacketStream, frames: list[Any]) -> list[PendingImage]:
        convert = video.decoder.convert_to_bgr
        return [
            PendingImage(frame.pts or 0, self.frame_id, functools.partial(convert, frame), self._rotation_deg)
            for frame in frames
        ]

    def _update_rotation(self) -> None:
        if self._transforms is None:
            return
        rotation_deg = compute_image_rotation_deg(self._transforms, self.frame_id)
        if rotation_deg is not None and rotation_deg != self._rotation_deg:
            self._rotation_deg = rotation_deg
            _logger.warning(
                "%s: images are rotated %d degrees clockwise, by the tf frame %r",
                *(self._topic, rotation_deg, self.frame_id),
            )


def _identify_codec(message: Any) -> str | None:
    """Return the FFmpeg decoder for `message`, or None if it holds an independent image."""
    head = bytes(message.data[:8])
    if head.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return None
    label_codec_name = _identify_codec_by_label(get_format(message))
    has_pixel_rows = bool(getattr(message, "step", 0))
    if label_codec_name or has_pixel_rows or not _START_CODE_PATTERN.match(head):
        return label_codec_name
    return "hevc" if _HEVC_START_PATTERN.match(head) else "h264"


@functools.lru_cache(maxsize=32)
def _identify_codec_by_label(label: str) -> str | None:
    matches = (name for name, pattern in _LABEL_PATTERNS_BY_CODEC.items() if pattern.search(label.lower()))
    return next(matches, None)


class _PacketStream:
    """Assembles the data of consecutive messages into packets, and decodes them."""

    def __init__(self, codec_name: str) -> None:
        self.codec_name = codec_name
        self._context: Any = av.CodecContext.create(codec_name, "r")
        self.decoder = VideoDecoder(self._context, is_live=True)
        self._parameter_sets = b""
        self._is_byte_stream = False
        self._previous_stamp_ns = 0

    def decode_data(self, data: bytes, stamp_ns: int) -> list[Any]:
        """Return the frames that `data` completes, each with its message's stamp as `pts`."""
        if not data:  # An empty packet would end the stream.
            return []
        if self.codec_name in _PARAMETER_SET_NAL_TYPES:
            # The parser delays each frame by one message, so it is used only if messages split frames.
            self._is_byte_stream |= not self.decoder.has_output and not _START_CODE_PATTERN.match(data)
            if self._is_byte_stream:
                frames = self._decode_packets(self._context.parse(data), self._previous_stamp_ns or stamp_ns)
                self._previous_stamp_ns = stamp_ns
                return frames
            data, self._parameter_sets = self._parameter_sets + data, b""
            if self._has_only_parameter_sets(data):  # FFmpeg rejects a packet without a slice.
                self._parameter_sets = data
                return []
        return self._decode_packets([av.Packet(data)], stamp_ns)

    def flush_frames(self) -> list[Any]:
        """Return the frames that the parser and the decoder still hold."""
        packets = self._context.parse() if self._is_byte_stream else []
        return self._decode_packets(packets, self._previous_stamp_ns) + self.decoder.decode_packet(None)

    def _decode_packets(self, packets: list[Any], stamp_ns: int) -> list[Any]:
        frames = []
        for packet in packets:
            packet.pts = stamp_ns
            frames += self.decoder.decode_packet(packet)
        return frames

    def _has_only_parameter_sets(self, data: bytes) -> bool:
        if len(data) > _MAX_PARAMETER_SET_BYTES:
            return False
        headers = [unit[0] for unit in data.split(b"\0\0\x01")[1:] if unit]
        nal_types = [header >> 1 if self.codec_name == "hevc" else header & 0x1F for header in headers]
        return bool(nal_types) and set(nal_types) <= set(_PARAMETER_SET_NAL_TYPES[self.codec_name])
