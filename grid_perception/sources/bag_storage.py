"""Readers for the three bag storage formats. Each recovers the complete messages of a truncated file."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, Collection, Iterator, Tuple

Record = Tuple[str, int, bytes]  # topic, recording time in ns, serialised message
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_MAGIC_BYTES = 16


class StorageFile:
    """Defines the reader interface. A corrupt file can make the methods raise any exception type."""

    magic = b""  # the first bytes of a file in this format

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_ros1_topic(self, topic: str) -> bool:
        """Return whether `topic`, which `read_topics` has yielded, has the ROS 1 wire format."""
        return False

    def read_topics(self) -> Iterator[tuple[str, str]]:
        """Yield (topic, type name) pairs, possibly with duplicates."""
        raise NotImplementedError

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records of `topics` in time order. A corrupt file raises after its last valid record."""
        raise NotImplementedError


class SqliteFile(StorageFile):
    """Reads a ROS 2 `.db3` file."""

    magic = b"SQLite format 3\0"

    def read_topics(self) -> Iterator[tuple[str, str]]:
        """Yield the (topic, type name) rows of the `topics` table."""
        with closing(self._open_database()) as database:
            yield from database.execute("SELECT name, type FROM topics")

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the readable records of `topics` in time order, and then raise any database error."""
        with closing(self._open_database()) as database:
            topics_by_id = dict(database.execute("SELECT id, name FROM topics"))
            rows: list[tuple[int, int, int]] = []
            last_error = None
            try:
                # Truncation may have removed the timestamp index, so the table is scanned and sorted here.
                rows.extend(database.execute("SELECT timestamp, id, topic_id FROM messages NOT INDEXED"))
            except sqlite3.DatabaseError as error:
                last_error = error
            selected_rows = sorted(row for row in rows if topics_by_id[row[2]] in topics)
            for time_ns, row_id, topic_id in selected_rows:
                try:
                    (data,) = database.execute("SELECT data FROM messages WHERE id = ?", [row_id]).fetchone()
                except sqlite3.DatabaseError as error:
                    last_error = error
                else:
                    yield topics_by_id[topic_id], time_ns, data
            if last_error:
                raise last_error

    def _open_database(self) -> sqlite3.Connection:
        # An interrupted recorder leaves its last messages in a -wal file, which `immutable` would ignore.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        uri = f"{self.path.resolve().as_uri()}?{mode}"
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        # This lets SQLite read a file that is shorter than the size in its header.
        database.execute("PRAGMA writable_schema = ON")
        return database


class McapFile(StorageFile):
    """Reads an `.mcap` file with ROS 2 or ROS 1 messages."""

    magic = b"\x89MCAP0\r\n"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._ros1_topics: set[str] = set()

    def is_ros1_topic(self, topic: str) -> bool:
        """Return whether the channel of `topic` has the message encoding ros1."""
        return topic in self._ros1_topics

    def read_topics(self) -> Iterator[tuple[str, str]]:
        """Yield (topic, type name) pairs from the summary section or, without one, from every message."""
        from mcap.reader import NonSeekingReader, SeekingReader

        with self.path.open("rb") as stream:
            summary = SeekingReader(stream).get_summary() if self._has_footer() else None
            if summary and summary.channels:
                for channel in summary.channels.values():
                    schema = summary.schemas.get(channel.schema_id)
                    if schema:
                        yield self._register_channel(channel, schema)
            else:
                stream.seek(0)
                for schema, channel, _ in NonSeekingReader(stream).iter_messages(log_time_order=False):
                    if schema:
                        yield self._register_channel(channel, schema)

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records of `topics`, in time order if the file is indexed, otherwise in file order."""
        from mcap.reader import NonSeekingReader, SeekingReader

        with self.path.open("rb") as stream:
            summary = SeekingReader(stream).get_summary() if self._has_footer() else None
            is_indexed = bool(summary and summary.chunk_indexes)
            stream.seek(0)
            # Without an index, sorting would load the whole bag into memory; recorders write in time order.
            reader = SeekingReader(stream) if is_indexed else NonSeekingReader(stream)
            for _, channel, message in reader.iter_messages(topics, log_time_order=is_indexed):
                yield channel.topic, message.log_time, message.data

    def _register_channel(self, channel: Any, schema: Any) -> tuple[str, str]:
        if channel.message_encoding != "ros1":
            return channel.topic, schema.name
        self._ros1_topics.add(channel.topic)
        return channel.topic, _to_ros2_type_name(schema.name)

    def _has_footer(self) -> bool:
        """Return whether the file ends with the magic bytes, which the recorder writes on closing it."""
        with self.path.open("rb") as stream:
            magic = stream.read(8)
            stream.seek(-len(magic), io.SEEK_END)
            return stream.read() == magic


class Ros1File(StorageFile):
    """Reads a ROS 1 `.bag` file by its index, or sequentially if the recorder wrote no index."""

    magic = b"#ROSBAG V2.0\n"
    _OP_MESSAGE, _OP_CHUNK, _OP_CONNECTION = b"\x02", b"\x05", b"\x07"

    def is_ros1_topic(self, topic: str) -> bool:
        """Return True, since the format holds only ROS 1 messages."""
        return True

    def read_topics(self) -> Iterator[tuple[str, str]]:
        """Yield the topic and ROS 2 type name of each connection."""
        from rosbags.rosbag1 import Reader, ReaderError

        try:
            with Reader(self.path) as reader:
                for connection in reader.connections:
                    yield connection.topic, connection.msgtype
        except ReaderError:
            for header, data in self._scan_records():
                if header["op"] == self._OP_CONNECTION:
                    ros1_type_name = _parse_header_fields(data)["type"].decode()
                    yield header["topic"].decode(), _to_ros2_type_name(ros1_type_name)

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records of `topics`. Without an index, raise ReaderError after the last complete one."""
        from rosbags.rosbag1 import Reader, ReaderError

        reader = Reader(self.path)
        try:
            reader.open()
        except ReaderError:
            yield from self._read_unindexed_records(topics)
            raise
        with closing(reader):
            connections = [connection for connection in reader.connections if connection.topic in topics]
            if not connections:  # An empty list would select every connection.
                return
            for connection, time_ns, data in reader.messages(connections):
                yield connection.topic, time_ns, data

    def _read_unindexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        topics_by_connection = {}
        for header, data in self._scan_records():
            if header["op"] == self._OP_CONNECTION:
                topics_by_connection[header["conn"]] = header["topic"].decode()
            elif header["op"] == self._OP_MESSAGE and topics_by_connection[header["conn"]] in topics:
                sec, nanosec = struct.unpack("<II", header["time"])
                yield topics_by_connection[header["conn"]], sec * 10**9 + nanosec, data

    def _scan_records(self) -> Iterator[tuple[dict[str, bytes], bytes]]:
        """Yield the (header, data) of every record in file order, decompressing the chunks."""
        import lz4.frame

        decompressors = {b"none": bytes, b"bz2": bz2.decompress, b"lz4": lz4.frame.decompress}
        with self.path.open("rb") as stream:
            if stream.read(len(self.magic)) != self.magic:
                raise ValueError("not a ROS 1 bag of version 2.0")
            for header, data in _parse_ros1_records(stream):
                if header["op"] == self._OP_CHUNK:
                    chunk = decompressors[header["compression"]](data)
                    yield from _parse_ros1_records(io.BytesIO(chunk))
                else:  # An unfinished chunk declares a length of 0, so its records follow at the top level.
                    yield header, data


def _to_ros2_type_name(type_name: str) -> str:
    return type_name if "/msg/" in type_name else type_name.replace("/", "/msg/")


def _parse_ros1_records(stream: BinaryIO) -> Iterator[tuple[dict[str, bytes], bytes]]:
    blocks = _read_length_prefixed_blocks(stream)
    for header in blocks:
        data = next(blocks, None)
        if data is None:
            return
        yield _parse_header_fields(header), data


def _parse_header_fields(header: bytes) -> dict[str, bytes]:
    fields = {}
    for block in _read_length_prefixed_blocks(io.BytesIO(header)):
        name, value = block.split(b"=", 1)
        fields[name.decode()] = value
    return fields


def _read_length_prefixed_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield blocks that have a 4-byte length prefix, stopping at the first incomplete block."""
    while len(prefix := stream.read(4)) == 4:
        size = int.from_bytes(prefix, "little")
        block = stream.read(size)
        if len(block) < size:
            return
        yield block


def identify_storage(path: Path) -> tuple[type[StorageFile] | None, bool]:
    """Return the reader for the content of `path`, or None, and whether the file is zstd-compressed."""
    import zstandard

    try:
        if not path.is_file():
            return None, False
        with path.open("rb") as file:
            head = file.read(_MAX_MAGIC_BYTES)
        is_compressed = head.startswith(ZSTD_MAGIC)
        if is_compressed:
            with zstandard.open(path) as stream:
                head = stream.read(_MAX_MAGIC_BYTES)
    except (OSError, zstandard.ZstdError):
        return None, False
    readers = (reader for reader in (SqliteFile, McapFile, Ros1File) if head.startswith(reader.magic))
    return next(readers, None), is_compressed


def is_storage_file(path: Path) -> bool:
    """Return whether the content of `path` is in a bag storage format. The bag may be damaged."""
    reader, is_compressed = identify_storage(path)
    if reader is SqliteFile and not is_compressed:
        try:
            next(SqliteFile(path).read_topics(), None)
        except sqlite3.Error as error:  # Other programs' databases, and the journal, have no such table.
            return "no such" not in str(error)
    return reader is not None
