import numpy as np
import pytest

from encoded_video import (
    START_NS,
    create_packet_message,
    encode_packets,
    get_stamp_ns,
    read_index,
    render_indexed_image,
)
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.profiles.profile import Profile
from grid_perception.replay.inputs import Recording
from grid_perception.sources import read_frames
from grid_perception.sources.bag_cameras import list_camera_topics, select_camera_topic
from grid_perception.sources.bag_writer import BagWriter, create_image_message
from grid_perception.sources.bags import Bag
from grid_perception.sources.encodings import COMPRESSED_IMAGE, FFMPEG_PACKET, FOXGLOVE_VIDEO, RAW_IMAGE
from grid_perception.sources.message_types import create_message
from grid_perception.sources.read_errors import raise_error
from tf_messages import create_tf_message


def write_bag(path, messages_by_topic):
    """Write the messages of each topic at the frame rate, and return `path`. None leaves a gap."""
    with BagWriter(path) as writer:
        for index in range(max(map(len, messages_by_topic.values()))):
            for topic, messages in messages_by_topic.items():
                if index < len(messages) and messages[index] is not None:
                    writer.write_message(topic, get_stamp_ns(index), messages[index])
    return path


def create_packet_messages(packets, type_name=COMPRESSED_IMAGE, label="h264"):
    return [
        None if data is None else create_packet_message(type_name, index, data, label)
        for index, data in enumerate(packets)
    ]


def create_image_messages(transform=lambda pixels: pixels, compressed=False, count=12):
    frames = (
        Frame(np.ascontiguousarray(transform(render_indexed_image(index))), get_stamp_ns(index), "camera")
        for index in range(count)
    )
    return [create_image_message(frame, compressed) for frame in frames]


def read_packet_bag(path, packets, **message_options):
    """Return the index of each frame in a bag of `packets`, and the error messages."""
    errors = []
    bag = write_bag(path, {"/video": create_packet_messages(packets, **message_options)})
    frames = list(read_frames(bag, errors.append))
    indices = [read_index(frame.pixels) for frame in frames]
    assert [(frame.stamp_ns, frame.frame_id) for frame in frames] == [
        (get_stamp_ns(i), "camera") for i in indices
    ]
    return indices, [str(error) for error in errors]


@pytest.mark.parametrize(
    ("type_name", "codec", "label"),
    [
        (COMPRESSED_IMAGE, "libx264", "h264"),
        (COMPRESSED_IMAGE, "libx264", ""),
        (COMPRESSED_IMAGE, "libx265", "jpeg"),
        (RAW_IMAGE, "libx264", "H264"),
        (FFMPEG_PACKET, "libx264", "h264;yuv420p;bgr8;bgr8"),
        (FFMPEG_PACKET, "libx265", "hevc_nvenc"),
        (FOXGLOVE_VIDEO, "libx265", "h265"),
        (FOXGLOVE_VIDEO, "libvpx-vp9", "vp9"),
    ],
)
def test_video_topic_gives_every_frame_with_its_stamp(tmp_path, type_name, codec, label):
    result = read_packet_bag(tmp_path / "bag", encode_packets(10, codec), type_name=type_name, label=label)
    assert result == (list(range(10)), [])


@pytest.mark.parametrize(("codec", "label"), [("libx264", "h264"), ("libx265", "h265")])
def test_video_topic_starts_at_key_frame_and_recovers_after_damage(tmp_path, caplog, codec, label):
    packets = encode_packets(20, codec)
    packets[:2] = None, None
    packets[12] = bytes(len(packets[12]))
    indices, (error,) = read_packet_bag(tmp_path / "bag", packets, label=label)
    assert indices == [*range(5, 12), *range(15, 20)]
    assert "/video" in error and "damaged" in error
    assert "before the first key frame" in caplog.text


@pytest.mark.parametrize(("codec", "label"), [("libx264", "h264"), ("libx265", "h265")])
def test_video_topic_recovers_at_key_frame_after_lost_message(tmp_path, codec, label):
    packets = encode_packets(15, codec)
    packets[7] = None
    bag = write_bag(tmp_path / "bag", {"/video": create_packet_messages(packets, label=label)})
    frames = list(read_frames(bag, lambda error: None))
    assert [read_index(frame.pixels) for frame in frames[-5:]] == list(range(10, 15))


def test_video_topic_without_key_frame_is_reported(tmp_path):
    indices, (error,) = read_packet_bag(tmp_path / "bag", encode_packets(5)[1:])
    assert not indices and "no decodable key frame" in error


@pytest.mark.parametrize("split", ["parameter sets", "fixed size"])
def test_messages_that_are_not_whole_frames_are_reassembled(tmp_path, split):
    packets = encode_packets(10)
    if split == "fixed size":
        data = b"".join(packets)
        chunks = [data[start : start + 300] for start in range(0, len(data), 300)]
    else:
        chunks = [b"\0\0\x01" + unit for packet in packets for unit in packet.split(b"\0\0\x01")[1:]]
    bag = write_bag(tmp_path / "bag", {"/video": create_packet_messages(chunks)})
    indices = [read_index(frame.pixels) for frame in read_frames(bag)]
    assert indices[-5:] == list(range(5, 10)) and (split == "fixed size" or len(indices) == 10)


@pytest.mark.parametrize("tf_topic", ["/tf_static", "/tf"])
@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_tf_makes_frames_upright_and_setting_overrides_it(tmp_path, rotation_deg, tf_topic):
    transforms = [create_tf_message(create_message, START_NS, rotation_deg)]
    if tf_topic == "/tf_static":
        transforms.insert(0, None)  # recorded after the first image
    images = create_image_messages(lambda pixels: np.rot90(pixels, rotation_deg // 90), count=2)
    bag = write_bag(tmp_path / "bag", {tf_topic: transforms, "/image": images})
    frames = list(read_frames(bag))
    assert [(read_index(frame.pixels), frame.rotation_deg) for frame in frames] == [
        (0, rotation_deg),
        (1, rotation_deg),
    ]
    assert {frame.rotation_deg for frame in read_frames(bag, rotation_deg=0)} == {0}


@pytest.mark.parametrize(
    ("profile_setting", "option", "expected_deg"), [("auto", None, 180), (90, None, 90), (90, "0", 0)]
)
def test_replay_takes_rotation_from_option_then_profile_then_tf(
    tmp_path, profile_setting, option, expected_deg
):
    topics = {
        "/tf_static": [create_tf_message(create_message, START_NS, 180)],
        "/video": create_packet_messages(encode_packets(3)),
    }
    profile = Profile(detectors=["safety"], rotation_deg=profile_setting)
    recording = Recording(write_bag(tmp_path / "bag", topics), profile, raise_error, rotation_deg=option)
    assert [frame.rotation_deg for _, frame in recording] == [expected_deg] * 3


def list_cameras(tmp_path, messages_by_topic):
    with Bag(write_bag(tmp_path / "bag", messages_by_topic)) as bag:
        return list_camera_topics(bag)


def test_depth_is_told_by_encoding_and_skipped_topics_are_named(tmp_path, caplog):
    depth = [create_packet_message(RAW_IMAGE, 0, b"", "16UC1")]
    compressed_depth = [create_packet_message(COMPRESSED_IMAGE, 0, b"", "32FC1; compressedDepth png")]
    skipped = {"/range": depth, "/z": compressed_depth, "/a/debug_image/compressed": create_image_messages()}
    cameras = {"/depth_cam/rgb/image_raw": create_image_messages(), "/usb": create_image_messages(np.flipud)}
    assert list_cameras(tmp_path, {**cameras, **skipped}) == list(cameras)
    assert all(repr(topic) in caplog.text for topic in skipped)


def test_one_camera_under_several_topics_is_read_once(tmp_path, caplog):
    copies = {
        "/zed/left/image/compressed": create_image_messages(compressed=True),
        "/zed/rgb/image/zstd": create_packet_messages([b"unsupported"] * 12, label="zstd"),
        "/encoded": create_packet_messages(encode_packets(12), FOXGLOVE_VIDEO),
        "/grey": create_image_messages(
            lambda pixels: np.dstack([pixels @ [0.114, 0.587, 0.299]] * 3).astype("u1")
        ),
        "/preview": create_image_messages(
            lambda pixels: pixels.reshape(48, 2, 80, 2, 3).mean((1, 3)).astype("u1")
        ),
    }
    assert list_cameras(tmp_path, {"/zed/rgb/image": create_image_messages(), **copies}) == ["/zed/rgb/image"]
    assert all(f"{topic!r}: it is the same camera" in caplog.text for topic in copies)


def test_complete_transport_is_preferred_to_partial_one(tmp_path):
    topics = {"/a": create_image_messages(count=2), "/a/compressed": create_image_messages(compressed=True)}
    assert list_cameras(tmp_path, topics) == ["/a/compressed"]


def test_cameras_that_are_both_black_or_differ_only_later_are_distinct(tmp_path):
    diverging = create_image_messages()[:8] + create_image_messages(np.flipud)[8:]
    black = create_image_messages(np.zeros_like)
    topics = {"/a": create_image_messages(), "/b": diverging, "/c": black, "/d": black}
    assert list_cameras(tmp_path, topics) == list(topics)


@pytest.mark.parametrize(
    ("topics", "expected_topic"),
    [
        (["/front"], "/front"),
        (["/front", "/front/compressed", "/safety_detector/debug_image/compressed"], "/front"),
        (["/front", "/camera/image_raw/compressed"], "/camera/image_raw/compressed"),
        (["/front", "/photos", "/photos/compressed"], "/front"),
        (["/photos"], "/camera/image_raw"),
        (["/front", "/rear"], None),
    ],
)
def test_select_camera_topic_returns_unambiguous_camera(tmp_path, topics, expected_topic):
    messages_by_topic = {
        topic: create_image_messages(
            np.flipud if topic == "/rear" else np.copy, "compressed" in topic, count=1
        )
        for topic in topics
    }
    with Bag(write_bag(tmp_path / "bag", messages_by_topic)) as bag:
        if expected_topic:
            assert select_camera_topic(bag, "/camera/image_raw", "/photos") == expected_topic
        else:
            with pytest.raises(UserError, match="one of /front, /rear"):
                select_camera_topic(bag, "/camera/image_raw")
