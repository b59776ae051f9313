"""Short videos whose frames show their own index, as packets, files and bags."""

from fractions import Fraction

import av
import numpy as np

from grid_perception.sources.message_types import create_header, create_message

SIZE_WH = (160, 96)
FRAME_RATE_HZ = 10
START_NS, FRAME_PERIOD_NS = 1_750_000_000 * 10**9, 10**9 // FRAME_RATE_HZ
_BIT_WIDTH_PX = 16
_TEXTURE = np.random.default_rng(0).integers(60, 180, (12, 20, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def render_indexed_image(index):
    """Return a moving texture whose top row of blocks holds `index` in binary."""
    pixels = np.roll(_TEXTURE, 2 * index, axis=1)
    bits = np.unpackbits(np.uint8([index]))
    pixels[:_BIT_WIDTH_PX, : 8 * _BIT_WIDTH_PX] = 255 * bits.repeat(_BIT_WIDTH_PX)[:, None]
    return pixels


def read_index(pixels):
    """Return the index in an image from `render_indexed_image`, and assert that the image is intact."""
    centres = pixels[_BIT_WIDTH_PX // 2, _BIT_WIDTH_PX // 2 :: _BIT_WIDTH_PX, 1][:8]
    index = int(np.packbits(centres > 127)[0])
    assert np.abs(pixels.astype(int) - render_indexed_image(index)).mean() < 12
    return index


def _get_encoder_options(codec, key_frame_interval, b_frame_count):
    if codec not in ("libx264", "libx265"):
        return {"g": str(key_frame_interval), "b": "1M", "qmin": "2", "qmax": "4"}
    parameters = f"keyint={key_frame_interval}:scenecut=0:bframes={b_frame_count}:open-gop=0:log-level=none"
    if codec == "libx264":
        parameters = parameters.replace(":log-level=none", ":b-adapt=0")
    return {"preset": "ultrafast", "crf": "16", f"{codec[3:]}-params": parameters}


def _generate_frames(frame_count, pixel_format):
    for index in range(frame_count):
        frame = av.VideoFrame.from_ndarray(render_indexed_image(index), "bgr24").reformat(format=pixel_format)
        frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE_HZ)
        yield frame
    yield None


def encode_packets(frame_count, codec="libx264", key_frame_interval=5):
    """Return the bytes of each frame, as a camera sends them: in order, with in-band parameter sets."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height = SIZE_WH
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, FRAME_RATE_HZ)
    encoder.options = _get_encoder_options(codec, key_frame_interval, 0)
    return [
        bytes(packet)
        for frame in _generate_frames(frame_count, "yuv420p")
        for packet in encoder.encode(frame)
    ]


def write_video(path, frame_count=20, codec="libx264", format_name=None, audio_s=0, **container_options):
    """Write a video with B-frames, a key frame interval of 10 and `audio_s` of silence. Return `path`."""
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    with av.open(str(path), "w", format=format_name, options=container_options) as container:
        video = container.add_stream(codec, rate=FRAME_RATE_HZ, options=_get_encoder_options(codec, 10, 2))
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *SIZE_WH, pixel_format
        audio = container.add_stream("aac", rate=8000) if audio_s else None
        for frame in _generate_frames(frame_count, pixel_format):
            container.mux(video.encode(frame))
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_s), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode(None))
    return path


def get_stamp_ns(index):
    """Return the stamp of the frame at `index`."""
    return START_NS + index * FRAME_PERIOD_NS


def create_packet_message(type_name, index, data, label="h264"):
    """Return `data` as the message at `index` of a topic of `type_name`, with `label` as its format."""
    header = create_header(get_stamp_ns(index), "camera")
    fields_by_class_name = {
        "Image": {"header": header, "width": 0, "height": 0, "step": 0, "encoding": label, "is_bigendian": 0},
        "CompressedImage": {"header": header, "format": label},
        "CompressedVideo": {"timestamp": header.stamp, "frame_id": "camera", "format": label},
        "FFMPEGPacket": {
            "header": header,
            "width": SIZE_WH[0],
            "height": SIZE_WH[1],
            "encoding": label,
            "pts": index,
            "flags": 0,
            "is_bigendian": False,
        },
    }
    fields = fields_by_class_name[type_name.split("/")[-1]]
    return create_message(type_name, data=np.frombuffer(data, np.uint8), **fields)
