from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grid_perception.core.errors import UserError
from grid_perception.sources.bit_depth import BitDepthReducer
from grid_perception.sources.encodings import decode_image_message, decode_message_pixels

HEADER = SimpleNamespace(stamp=SimpleNamespace(sec=7, nanosec=5), frame_id="camera")
BAR_COLOURS = [(0, 0, 255), (0, 255, 0), (255, 0, 0), (0, 255, 255), (255, 255, 255), (0, 0, 0)]
BARS = np.array([BAR_COLOURS], np.uint8).repeat(16, axis=1).repeat(16, axis=0)
BLUE, GREEN, RED = (BARS[..., channel].astype(float) for channel in range(3))
# BT.601 in the video range, written out so that OpenCV is not checked against itself.
Y = (16 + 0.257 * RED + 0.504 * GREEN + 0.098 * BLUE).round().astype(np.uint8)
U = (128 - 0.148 * RED - 0.291 * GREEN + 0.439 * BLUE).round().astype(np.uint8)
V = (128 + 0.439 * RED - 0.368 * GREEN - 0.071 * BLUE).round().astype(np.uint8)
OPAQUE = np.full_like(Y, 255)


def make_raw_message(encoding, samples, size_wh=(96, 16), padding=0, **overrides):
    rows = np.ascontiguousarray(samples).reshape(len(samples), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=99)
    fields = {"width": size_wh[0], "height": size_wh[1], "step": rows.shape[1], "data": rows.tobytes()}
    fields.update(header=HEADER, encoding=encoding, is_bigendian=samples.dtype.byteorder == ">")
    return SimpleNamespace(**{**fields, **overrides})


def decode_pixels(message):
    return decode_image_message(message, "/camera").pixels


def to_16_bits(samples, byte_order="<"):
    return (samples.astype(int) * 256 + 77).astype(f"{byte_order}u2")


def make_semiplanar_yuv(first_chroma, second_chroma):
    return np.vstack([Y, np.dstack([first_chroma[::2, ::2], second_chroma[::2, ::2]]).reshape(8, -1)])


def make_bayer_mosaic(pattern):
    samples = np.empty_like(Y)
    for index, colour in enumerate(pattern):
        cells = np.s_[index // 2 :: 2, index % 2 :: 2]
        samples[cells] = BARS[..., "bgr".index(colour)][cells]
    return samples


UYVY = np.dstack([U[:, ::2], Y[:, ::2], V[:, ::2], Y[:, 1::2]])
YUYV = np.dstack([Y[:, ::2], U[:, ::2], Y[:, 1::2], V[:, ::2]])
BAYER_PATTERNS = ("rggb", "bggr", "gbrg", "grbg")
SAMPLES_BY_COLOUR_ENCODING = {
    "bgr8": BARS,
    "8UC3": BARS,
    "rgb8": BARS[..., ::-1],
    "rgb16": to_16_bits(BARS[..., ::-1]),
    "bgra8": np.dstack([BARS, OPAQUE]),
    "rgba8": np.dstack([BARS[..., ::-1], OPAQUE]),
    "yuv422": UYVY,
    "uyvy": UYVY,
    "yuv422_yuy2": YUYV,
    "yuyv": YUYV,
    "nv12": make_semiplanar_yuv(U, V),
    "nv24": np.vstack([Y, np.dstack([U, V]).reshape(32, -1)]),
    "nv21": make_semiplanar_yuv(V, U),
    **{f"bayer_{pattern}8": make_bayer_mosaic(pattern) for pattern in BAYER_PATTERNS},
    **{f"bayer_{pattern}16": to_16_bits(make_bayer_mosaic(pattern)) for pattern in BAYER_PATTERNS},
}


@pytest.mark.parametrize("padding", [0, 13])
@pytest.mark.parametrize("encoding", SAMPLES_BY_COLOUR_ENCODING)
def test_colour_encodings_decode_to_bgr(encoding, padding):
    samples = SAMPLES_BY_COLOUR_ENCODING[encoding]
    if encoding == "nv24":  # Its chroma rows are twice as long as its luma rows, padding included.
        chroma = np.pad(samples[16:].reshape(16, -1), ((0, 0), (0, 2 * padding)))
        samples, padding = np.vstack([np.pad(Y, ((0, 0), (0, padding))), chroma.reshape(32, -1)]), 0
    pixels = decode_pixels(make_raw_message(encoding, samples, padding=padding))
    assert pixels.shape == BARS.shape
    np.testing.assert_allclose(pixels[8, 8::16].astype(int), BAR_COLOURS, atol=2)


@pytest.mark.parametrize(
    ("encoding", "samples"),
    [("mono8", Y), ("8UC1", Y), ("mono16", to_16_bits(Y, "<")), ("mono16", to_16_bits(Y, ">"))],
)
def test_grey_encodings_decode_to_same_image(encoding, samples):
    np.testing.assert_array_equal(decode_pixels(make_raw_message(encoding, samples)), np.dstack([Y] * 3))


@pytest.mark.parametrize("has_low_bits", [False, True])
@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_low_bits_of_16_bit_samples_give_8_bit_image(bit_depth, has_low_bits):
    def widen_samples(samples):
        low_bits = np.random.default_rng(0).integers(0, 1 << (bit_depth - 8), samples.shape) * has_low_bits
        return ((samples.astype(int) << (bit_depth - 8)) + low_bits).astype("<u2")

    mosaic = make_bayer_mosaic("rggb")
    for message, expected_message in [
        (make_raw_message("mono16", widen_samples(Y)), make_raw_message("mono8", Y)),
        (make_compressed_message(widen_samples(Y), ".png", "png"), make_raw_message("mono8", Y)),
        (make_raw_message("bayer_rggb16", widen_samples(mosaic)), make_raw_message("bayer_rggb8", mosaic)),
    ]:
        np.testing.assert_array_equal(decode_pixels(message), decode_pixels(expected_message))


def test_dark_frame_keeps_bit_depth_of_earlier_frames_and_embedded_counter_is_ignored():
    reducer = BitDepthReducer()
    bright = Y.astype("<u2") * 16 + 3
    bright[0, 0] = 0xFFFF
    assert (
        decode_message_pixels(make_raw_message("mono16", bright), reducer)[8, :, 0].tolist() == Y[8].tolist()
    )
    dark = np.full_like(bright, 161)
    assert decode_message_pixels(make_raw_message("mono16", dark), reducer).max() == 10


def test_bayer_image_that_was_compressed_as_grey_is_not_demosaiced_again():
    grey = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    message = make_compressed_message(grey, ".png", "bayer_rggb8; png compressed mono8")
    np.testing.assert_array_equal(decode_pixels(message), np.dstack([grey] * 3))


def test_row_padding_is_removed():
    image = np.random.default_rng(0).integers(0, 256, (9, 1277, 3), np.uint8)
    message = make_raw_message("bgr8", image, (1277, 9), padding=9)
    assert message.step % 64 == 0
    np.testing.assert_array_equal(decode_pixels(message), image)


def test_unpadded_bgr_is_not_copied_and_header_is_kept():
    message = make_raw_message("bgr8", BARS)
    frame = decode_image_message(message, "/camera")
    assert np.shares_memory(frame.pixels, np.frombuffer(message.data, np.uint8))
    assert (frame.stamp_ns, frame.frame_id, frame.source) == (7_000_000_005, "camera", "/camera")


def make_compressed_message(image, suffix, format_name, byte_range=slice(None)):
    return SimpleNamespace(header=HEADER, format=format_name, data=cv2.imencode(suffix, image)[1][byte_range])


@pytest.mark.parametrize(
    "message",
    [
        make_compressed_message(BARS, ".jpg", "rgb8; jpeg compressed bgr8"),
        make_compressed_message(BARS, ".png", "png"),
        make_compressed_message(make_bayer_mosaic("grbg"), ".png", "bayer_grbg8; png compressed "),
    ],
)
def test_compressed_images_decode_to_bgr(message):
    np.testing.assert_allclose(decode_pixels(message)[8, 8::16].astype(int), BAR_COLOURS, atol=3)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_raw_message("bgr8", BARS, (0, 0)), "0x0"),
        (make_raw_message("bgr8", BARS, step=0), "step of at least 288, not 0"),
        (make_raw_message("bgr8", BARS[:-1]), "needs 4608 bytes"),
        (make_raw_message("nv12", Y), "needs 2304 bytes"),
        (make_raw_message("yuyv", YUYV, (95, 16)), "odd side"),
        (make_raw_message("32FC1", Y.astype(np.float32)), "'32FC1' is a depth image"),
        (make_raw_message("16UC1", to_16_bits(Y)), "'16UC1' is a depth image"),
        (make_raw_message("yuv411", Y), "'yuv411' is not one of"),
        (make_raw_message("bgr8", BARS, (2**31, 2**31)), "limit is 160 megapixels"),
        (make_compressed_message(Y, ".png", "16UC1; compressedDepth png"), "depth image"),
        (make_compressed_message(BARS, ".jpg", "jpeg", slice(-40)), "truncated"),
        (make_compressed_message(BARS, ".jpg", "jpeg", slice(0)), "damaged"),
    ],
)
def test_invalid_image_error_states_cause(message, cause):
    with pytest.raises(UserError, match=cause):
        decode_pixels(message)


@given(
    encoding=st.sampled_from([*SAMPLES_BY_COLOUR_ENCODING, "mono8", "mono16"]),
    size_wh=st.tuples(st.integers(0, 6), st.integers(0, 6)),
    step=st.integers(0, 40),
    byte_count=st.integers(0, 400),
)
def test_any_layout_gives_declared_size_or_user_error(encoding, size_wh, step, byte_count):
    try:
        pixels = decode_pixels(make_raw_message(encoding, Y, size_wh, step=step, data=bytes(byte_count)))
    except UserError as error:
        assert f"{size_wh[0]}x{size_wh[1]}" in str(error)
    else:
        assert (pixels.shape, pixels.dtype) == ((size_wh[1], size_wh[0], 3), np.uint8)


@pytest.mark.parametrize("encoding", ["bgr8", "rgb8"])
@pytest.mark.skipif(cv2.__version__ >= "5", reason="cv_bridge misreads the pixel types of OpenCV 5")
def test_decoded_pixels_match_cv_bridge(encoding):
    bridge = pytest.importorskip("cv_bridge", reason="needs ROS").CvBridge()
    message = bridge.cv2_to_imgmsg(np.ascontiguousarray(SAMPLES_BY_COLOUR_ENCODING[encoding]), encoding)
    np.testing.assert_array_equal(decode_pixels(message), bridge.imgmsg_to_cv2(message, "bgr8"))
