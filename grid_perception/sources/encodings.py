"""Decoding of ROS messages that hold one independent image, from rclpy or from a bag."""

from __future__ import annotations

from typing import Any, NamedTuple

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources.bit_depth import BitDepthReducer
from grid_perception.sources.photos import check_image_size, decode_photo

RAW_IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
FOXGLOVE_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FOXGLOVE_IMAGE = "foxglove_msgs/msg/CompressedImage"
IMAGE_TYPES = (RAW_IMAGE, COMPRESSED_IMAGE, FFMPEG_PACKET, FOXGLOVE_VIDEO, FOXGLOVE_IMAGE)
# image_transport appends these to a camera's base topic.
TRANSPORT_SUFFIXES = ("", "/compressed", "/ffmpeg", "/foxglove")


class _PixelLayout(NamedTuple):
    channel_count: int
    conversion_code: int | None  # for cv2.cvtColor; None if the pixels are BGR already
    sample_bytes: int = 1
    is_subsampled_wh: tuple[bool, bool] = (False, False)  # the axes on which chroma is subsampled by 2
    is_nv24: bool = False  # a luma plane, then a plane of full-resolution U and V pairs


# ROS names a Bayer pattern by its first two rows, OpenCV by its second row's second and third pixels.
_BAYER_CONVERSION_CODES = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_FORMATS_WITH_8_OR_16_BITS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    **{f"bayer_{pattern}": (1, code) for pattern, code in _BAYER_CONVERSION_CODES.items()},
}
_UYVY = _PixelLayout(2, cv2.COLOR_YUV2BGR_UYVY, is_subsampled_wh=(True, False))
_YUYV = _PixelLayout(2, cv2.COLOR_YUV2BGR_YUY2, is_subsampled_wh=(True, False))
_LAYOUTS = {
    **{
        f"{name}{bits}": _PixelLayout(channel_count, code, bits // 8)
        for name, (channel_count, code) in _FORMATS_WITH_8_OR_16_BITS.items()
        for bits in (8, 16)
    },
    "8uc1": _PixelLayout(1, cv2.COLOR_GRAY2BGR),
    "8uc3": _PixelLayout(3, None),
    "8uc4": _PixelLayout(4, cv2.COLOR_BGRA2BGR),
    "yuv422": _UYVY,
    "uyvy": _UYVY,
    "yuv422_yuy2": _YUYV,
    "yuyv": _YUYV,
    "nv12": _PixelLayout(1, cv2.COLOR_YUV2BGR_NV12, is_subsampled_wh=(True, True)),
    "nv21": _PixelLayout(1, cv2.COLOR_YUV2BGR_NV21, is_subsampled_wh=(True, True)),
    "nv24": _PixelLayout(1, None, is_nv24=True),
}
# BT.601 in the video range, as in OpenCV's other YUV conversions. The columns are Y, U, V and an offset.
_YUV_TO_BGR = np.array(
    [[1.164, 2.018, 0.0, -276.9], [1.164, -0.391, -0.813, 135.5], [1.164, 0.0, 1.596, -222.9]]
)
_DEPTH_ENCODINGS = ("16uc1", "32fc1", "64fc1", "16sc1")


def get_stamp_ns(header: Any) -> int:
    """Return the stamp of a std_msgs/Header in nanoseconds."""
    return int(header.stamp.sec * 10**9 + header.stamp.nanosec)


def get_stamp_and_frame_id(message: Any) -> tuple[int, str]:
    """Return the stamp in nanoseconds and the frame id of a message of one of `IMAGE_TYPES`."""
    if hasattr(message, "header"):
        return get_stamp_ns(message.header), message.header.frame_id
    return int(message.timestamp.sec * 10**9 + message.timestamp.nanosec), message.frame_id


def get_format(message: Any) -> str:
    """Return the `encoding` or `format` field of a message of one of `IMAGE_TYPES`."""
    return str(message.encoding if hasattr(message, "encoding") else message.format)


def is_depth_format(format_name: str) -> bool:
    """Return whether a result of `get_format` denotes a depth image."""
    return format_name.lower().startswith(_DEPTH_ENCODINGS) or "compressedDepth" in format_name


def decode_image_message(message: Any, source: str, is_photo: bool = False) -> Frame:
    """Decode one message in isolation. A series, which may be a video, needs an `ImageMessageDecoder`.

    Args:
        message: The message. For unpadded bgr8, the frame is a view of its data, not a copy.
        source: The topic or path to record in the frame.
        is_photo: True for an independent photo, False for a video frame.

    Raises:
        UserError: As in `decode_message_pixels`.
    """
    pixels = decode_message_pixels(message, BitDepthReducer())
    return Frame(pixels, *get_stamp_and_frame_id(message), source, is_photo)


def decode_message_pixels(message: Any, reducer: BitDepthReducer) -> Pixels:
    """Decode the image in `message` to BGR, converting 16-bit samples with `reducer`.

    Raises:
        UserError: The encoding is unsupported, or the data is corrupt or inconsistent with the size.
    """
    format_name = get_format(message)
    if is_depth_format(format_name):
        raise UserError(f"encoding {format_name!r} is a depth image; give the camera's colour or grey topic")
    if hasattr(message, "step"):
        return _decode_raw_image(message, reducer)
    pixels = decode_photo(bytes(message.data), reducer)
    # image_transport's format is "SOURCE; CODEC compressed TARGET". Without a target, it has stored a Bayer
    # mosaic as a grey image. With one, such as mono8, it has demosaiced the image already.
    source_encoding, _, description = format_name.partition(";")
    is_converted = description.partition("compressed")[2].strip().startswith(("mono", "bgr", "rgb"))
    if source_encoding.startswith("bayer_") and source_encoding in _LAYOUTS and not is_converted:
        return _to_bgr(pixels[..., 0], _LAYOUTS[source_encoding])
    return pixels


def _decode_raw_image(message: Any, reducer: BitDepthReducer) -> Pixels:
    encoding, width, height, step = message.encoding, message.width, message.height, message.step
    layout = _LAYOUTS.get(encoding.lower())
    if layout is None:
        raise UserError(f"encoding {encoding!r} is not one of {', '.join(_LAYOUTS)}")
    check_image_size((width, height))
    description = f"a {width}x{height} {encoding} frame"
    is_width_subsampled, is_height_subsampled = layout.is_subsampled_wh
    if (is_width_subsampled and width % 2) or (is_height_subsampled and height % 2):
        raise UserError(f"{description} has an odd side, which that encoding cannot have")

    pixel_bytes = layout.channel_count * layout.sample_bytes
    row_count = height * 3 // 2 if is_height_subsampled else height  # The chroma plane follows the luma.
    if layout.is_nv24:
        row_count = height * 3
        if len(message.data) < row_count * step:  # Some drivers count the chroma bytes in `step`.
            step = max(min(step, len(message.data) // row_count), width)
    if step < width * pixel_bytes:
        raise UserError(f"{description} needs a step of at least {width * pixel_bytes}, not {step}")
    if len(message.data) < row_count * step:
        raise UserError(f"{description} needs {row_count * step} bytes of data, not {len(message.data)}")

    if layout.is_nv24:
        luma = np.ndarray((height, width), np.uint8, message.data, 0, (step, 1))
        chroma = np.ndarray((height, width, 2), np.uint8, message.data, height * step, (2 * step, 2, 1))
        return np.asarray(cv2.transform(np.dstack([luma, chroma]), _YUV_TO_BGR), np.uint8)
    sample_type = f"{'>' if message.is_bigendian else '<'}u{layout.sample_bytes}"
    shape = row_count, width, layout.channel_count
    samples: Any = np.ndarray(shape, sample_type, message.data, 0, (step, pixel_bytes, layout.sample_bytes))
    if layout.sample_bytes == 2:
        samples = reducer.reduce_to_8_bits(np.ascontiguousarray(samples, np.uint16))
    return _to_bgr(samples, layout)


def _to_bgr(samples: Pixels, layout: _PixelLayout) -> Pixels:
    contiguous_samples = np.ascontiguousarray(samples)
    if layout.conversion_code is None:
        return contiguous_samples
    return np.asarray(cv2.cvtColor(contiguous_samples, layout.conversion_code), np.uint8)
