import shutil
import sqlite3
import struct

import mcap.writer
import numpy as np
import pytest
import zstandard
from rosbags import rosbag1, rosbag2, typesys

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources import list_inputs, read_frames
from grid_perception.sources.bag_writer import BagWriter, create_image_message
from grid_perception.sources.bags import Bag
from grid_perception.sources.encodings import RAW_IMAGE
from grid_perception.sources.message_types import create_message, get_typestore
from grid_perception.sources.photos import encode_jpeg

RANDOM_IMAGES = np.random.default_rng(0).integers(0, 256, (24, 200, 300, 3), np.uint8)
FRAMES = [Frame(pixels, 10**18 + index * 10**8, "camera") for index, pixels in enumerate(RANDOM_IMAGES)]


def serialise_frame(frame):
    return get_typestore().serialize_cdr(create_image_message(frame), RAW_IMAGE)


def write_ros2_bag(path, storage="SQLITE3", compression="NONE", frames=FRAMES):
    if not hasattr(rosbag2, "StoragePlugin"):
        pytest.skip("the rosbags for Python 3.8 cannot write this bag")
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/image", RAW_IMAGE, typestore=get_typestore())
        for frame in frames:
            writer.write(connection, frame.stamp_ns, serialise_frame(frame))
    return path


def write_ros1_bag(path, compression=None):
    noetic, writer = typesys.get_typestore(typesys.Stores.ROS1_NOETIC), rosbag1.Writer(path)
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    with writer:
        connection = writer.add_connection("/image", RAW_IMAGE, typestore=noetic)
        for frame in FRAMES:
            writer.write(
                connection, frame.stamp_ns, get_typestore().cdr_to_ros1(serialise_frame(frame), RAW_IMAGE)
            )
    return path


def read_and_verify_frames(path):
    """Assert that the frames at `path` equal FRAMES, and return their count and the error messages."""
    errors = []
    frames = list(read_frames(path, errors.append))
    for frame, expected in zip(frames, FRAMES):
        assert (frame.stamp_ns, frame.frame_id) == (expected.stamp_ns, expected.frame_id)
        np.testing.assert_array_equal(frame.pixels, expected.pixels)
    return len(frames), [str(error) for error in errors]


def truncate_file(file, kept_fraction=0.7):
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept_fraction)])


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        *((storage, mode) for storage in ("SQLITE3", "MCAP") for mode in ("NONE", "FILE", "MESSAGE")),
        ("MCAP", "STORAGE"),
    ],
)
def test_ros2_bag_is_read_with_or_without_metadata(tmp_path, storage, compression):
    bag = write_ros2_bag(tmp_path / "bag", storage, compression).rename(tmp_path / "巡检 #1")
    assert read_and_verify_frames(bag) == (24, [])
    (bag / "metadata.yaml").unlink()
    assert read_and_verify_frames(bag) == read_and_verify_frames(next(bag.iterdir())) == (24, [])


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_ros1_bag_is_read_complete_and_truncated(tmp_path, compression):
    bag = write_ros1_bag(tmp_path / "flight.bag", compression)
    assert read_and_verify_frames(bag) == (24, [])
    truncate_file(bag)
    frame_count, (error,) = read_and_verify_frames(bag.rename(tmp_path / "flight.bag.active"))
    assert frame_count == 12 and "truncated or damaged after 12 messages" in error


def test_foxy_schema_without_message_definitions_is_read(tmp_path):
    database = sqlite3.connect(next(write_ros2_bag(tmp_path / "bag").glob("*.db3")))
    database.executescript(
        "DROP TABLE schema; DROP TABLE metadata; DROP TABLE message_definitions;"
        "CREATE TABLE old AS SELECT id, name, type, serialization_format FROM topics;"
        "DROP TABLE topics; ALTER TABLE old RENAME TO topics"
    )
    database.close()
    assert read_and_verify_frames(tmp_path / "bag") == (24, [])


@pytest.mark.parametrize(
    ("storage", "compression"), [("SQLITE3", "NONE"), ("MCAP", "NONE"), ("MCAP", "STORAGE")]
)
def test_truncated_bag_yields_complete_messages_and_reports_error(tmp_path, storage, compression):
    bag = write_ros2_bag(tmp_path / "bag", storage, compression)
    (bag / "metadata.yaml").unlink()
    truncate_file(next(bag.iterdir()))
    frame_count, (error,) = read_and_verify_frames(bag)
    assert 12 <= frame_count < 24 and f"truncated or damaged after {frame_count} messages" in error


def test_messages_in_write_ahead_log_are_read(tmp_path):
    bag = write_ros2_bag(tmp_path / "bag", frames=FRAMES[:-1])
    recorder = sqlite3.connect(bag / "bag.db3")
    recorder.execute("PRAGMA journal_mode = WAL")
    with recorder:
        row = (FRAMES[-1].stamp_ns, serialise_frame(FRAMES[-1]))
        recorder.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", row)
    interrupted_bag = shutil.copytree(bag, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    recorder.close()
    assert read_and_verify_frames(interrupted_bag) == (24, [])


def test_directory_with_same_named_bag_also_lists_photos(tmp_path):
    flight = tmp_path / "flight"
    flight.mkdir()
    (write_ros2_bag(tmp_path / "recorded") / "recorded.db3").rename(flight / "flight.db3")
    (flight / "tower.jpg").write_bytes(encode_jpeg(FRAMES[0].pixels))
    assert [path.name for path in list_inputs(flight)] == ["flight.db3", "tower.jpg"]


def test_split_bag_is_read_as_one_recording(tmp_path):
    bag = tmp_path / "patrol"
    bag.mkdir()
    for index, frame in enumerate(FRAMES):
        part = write_ros2_bag(tmp_path / f"part{index}", frames=[frame]) / f"part{index}.db3"
        (bag / f"patrol_{index}.db3.zstd").write_bytes(zstandard.compress(part.read_bytes()))
    assert read_and_verify_frames(bag) == (24, [])
    (bag / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [patrol_24.db3]}")
    assert read_and_verify_frames(bag) == (24, [f"{bag}: its part patrol_24.db3 is missing"])


@pytest.mark.parametrize("name", ["a.db3", "a.mcap", "a.bag", "a.db3.zstd"])
@pytest.mark.parametrize(
    "content", [b"", b"not a bag at all" * 99, b"#ROSBAG V2.0\n" + struct.pack("<I", 2**31)]
)
def test_invalid_bag_error_names_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        Bag(tmp_path / name)


def test_ros1_messages_in_mcap_are_read(tmp_path):
    with (tmp_path / "converted.mcap").open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start("ros1")
        schema_id = writer.register_schema("sensor_msgs/Image", "ros1msg", b"")
        channel_id = writer.register_channel("/image", "ros1", schema_id)
        for frame in FRAMES:
            payload = bytes(get_typestore().cdr_to_ros1(serialise_frame(frame), RAW_IMAGE))
            writer.add_message(channel_id, frame.stamp_ns, payload, frame.stamp_ns)
        writer.finish()
    assert read_and_verify_frames(tmp_path) == (24, [])


def test_dated_parts_without_metadata_are_one_recording_unless_an_index_repeats(tmp_path):
    bag = tmp_path / "renamed"
    bag.mkdir()
    for index in range(2):
        part = write_ros2_bag(tmp_path / "part", "MCAP", frames=FRAMES[12 * index : 12 * index + 12])
        next(part.glob("*.mcap")).rename(bag / f"{index}_patrol_2026_05_0{index + 1}-10_20_30.mcap")
        shutil.rmtree(part)
    assert list_inputs(bag) == [bag] and read_and_verify_frames(bag) == (24, [])
    shutil.copy(next(bag.iterdir()), bag / "0_patrol_2026_06_01-08_00_00.mcap")
    assert len(list_inputs(bag)) == 3


def test_bag_is_identified_by_content_and_other_database_is_named(tmp_path, caplog):
    write_ros1_bag(tmp_path / "flight.backup")
    sqlite3.connect(tmp_path / "index.db").execute("CREATE TABLE other (name)").connection.close()
    assert read_and_verify_frames(tmp_path) == (24, [])
    assert "index.db" in caplog.text


def test_photo_inside_bag_directory_is_named(tmp_path, caplog):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write_frame("/image", FRAMES[0])
    (tmp_path / "bag" / "tower.jpg").write_bytes(encode_jpeg(FRAMES[0].pixels))
    assert read_and_verify_frames(tmp_path) == (1, [])
    assert "tower.jpg" in caplog.text and "metadata" not in caplog.text


def test_written_bag_is_readable_only_by_its_owner(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write_frame("/image", FRAMES[0])
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o700, 0o600}


def test_messages_of_several_topics_are_merged_in_time_order(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        for topic, time_ns in [("/a", 1), ("/a", 4), ("/b", 2), ("/other", 3)]:
            writer.write_message(topic, time_ns, create_message("std_msgs/msg/Int32", data=time_ns))
    with Bag(tmp_path / "bag") as bag:
        values = [message.deserialise_message().data for message in bag.read_messages(["/a", "/b"])]
    assert values == [1, 2, 4]
