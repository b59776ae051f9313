"""A reader for ROS 1 and ROS 2 bags, including split, compressed and truncated ones."""

from __future__ import annotations

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Collection, Iterator

import yaml

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.sources.bag_storage import ZSTD_MAGIC, McapFile, StorageFile, identify_storage
from grid_perception.sources.encodings import TRANSPORT_SUFFIXES, decode_image_message
from grid_perception.sources.file_order import list_visible_entries
from grid_perception.sources.formats import FileKind, identify_file
from grid_perception.sources.message_types import get_typestore
from grid_perception.sources.photos import MAX_PHOTO_BYTES
from grid_perception.sources.read_errors import ErrorHandler, raise_error

# Since Lyrical, rosbag2 names a part INDEX_NAME_DATE-TIME.
_DATED_PART_PATTERN = re.compile(r"(\d+)_(.+)_\d{4}(?:[_-]\d\d){5}\.")


@dataclass(frozen=True)
class BagMessage:
    """Holds one serialised message of a bag, and decodes it on demand."""

    topic: str
    type_name: str  # such as "sensor_msgs/msg/Image"
    time_ns: int  # the recording time, not the header stamp
    payload: bytes  # as stored: CDR, zstd-compressed CDR, or the ROS 1 wire format
    is_ros1: bool = False

    def to_cdr(self) -> bytes:
        """Return the message in the ROS 2 wire format (CDR)."""
        if self.is_ros1:
            return bytes(get_typestore().ros1_to_cdr(self.payload, self.type_name))
        if self.payload.startswith(ZSTD_MAGIC):  # A CDR header never starts with these bytes.
            import zstandard

            return zstandard.ZstdDecompressor().stream_reader(self.payload).read(MAX_PHOTO_BYTES)
        return self.payload

    def deserialise_message(self) -> Any:
        """Return an object with the same fields as the rclpy message.

        Raises:
            UserError: The payload is truncated or corrupt.
        """
        try:
            return get_typestore().deserialize_cdr(self.to_cdr(), self.type_name)
        except Exception as error:
            raise UserError(
                f"{self.format_location()}: the message is not a valid {self.type_name}"
            ) from error

    def decode_frame(self, is_photo: bool = False) -> Frame:
        """Decode an independent image to a frame, without rotation.

        Raises:
            UserError: The message or its image is invalid.
        """
        message = self.deserialise_message()
        try:
            return decode_image_message(message, self.topic, is_photo)
        except UserError as error:
            raise UserError(f"{self.format_location()}: {error}") from error

    def format_location(self) -> str:
        """Return the topic and recording time, for error messages."""
        return f"{self.topic} at {self.time_ns / 1e9:.3f} s"


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag file, or the directory of one ROS 2 recording."""
    if not path.is_dir():
        return identify_file(path) is FileKind.BAG
    if (path / "metadata.yaml").exists():
        return bool(_list_storage_files(path))
    # A recorder that loses power writes no metadata.yaml, so its parts are recognised by their names.
    # Every entry must be a part, since an ordinary directory may hold such a bag next to other inputs.
    part_names = []
    for entry in list_visible_entries(path):
        kind = None if entry.is_dir() else identify_file(entry)
        if kind is FileKind.BAG:
            part_names.append(entry.name)
        elif kind not in (FileKind.TEXT, FileKind.UNKNOWN):
            return False
    return bool(part_names) and _are_parts_of_one_recording(part_names, path.resolve().name)


def _are_parts_of_one_recording(file_names: list[str], directory_name: str) -> bool:
    if all(re.match(re.escape(directory_name) + r"(_\d+)?\.", name) for name in file_names):
        return True
    matches = [match for match in map(_DATED_PART_PATTERN.match, file_names) if match]
    has_unique_indices = len({match[1] for match in matches}) == len({match[0] for match in matches})
    return (
        len(matches) == len(file_names) and has_unique_indices and len({match[2] for match in matches}) == 1
    )


def _list_storage_files(directory: Path) -> list[Path]:
    files = [path for path in list_visible_entries(directory) if path.is_file() and is_bag(path)]
    # A compressed file whose original still exists is incomplete.
    return [path for path in files if path.suffix != ".zstd" or path.with_suffix("") not in files]


class Bag:
    """Reads one recording, as a context manager.

    Topics are read from the storage files, since an interrupted recorder writes no metadata.yaml.

    Args:
        path: A storage file, a bag directory, or its metadata.yaml.
        on_error: Called for each missing or corrupt part. If it returns, reading continues.

    Raises:
        UserError: `path` does not exist, is not a bag, or has no readable topic.
    """

    def __init__(self, path: Path | str, on_error: ErrorHandler = raise_error) -> None:
        self.path = Path(path)
        self.topic_types: dict[str, str] = {}
        self._on_error = on_error
        if self.path.name == "metadata.yaml":
            self.path = self.path.parent
        if not self.path.exists():
            raise UserError(f"{self.path}: no such file or directory")
        files = _list_storage_files(self.path) if self.path.is_dir() else [self.path]
        if not files or not is_bag(files[0]):
            raise UserError(
                f"{self.path}: not a bag; expected a .db3, .mcap or .bag file, or a directory of them"
            )
        self._report_missing_parts(files)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="grid_perception_bag_")
        self._parts = {file: self._open_part(file) for file in files}
        if not self.topic_types:
            self._temporary_directory.cleanup()
            raise UserError(f"{self.path}: the bag is empty, or too damaged to read")

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary_directory.cleanup()

    def list_topics(self, type_names: Collection[str]) -> list[str]:
        """List the topics whose type is one of `type_names`."""
        return [topic for topic, type_name in self.topic_types.items() if type_name in type_names]

    def find_topic(self, name: str) -> str | None:
        """Return the bag's topic that matches `name` or one of its transports, ignoring outer slashes."""
        topics_by_name = {topic.strip("/"): topic for topic in self.topic_types}
        candidates = (name.strip("/") + suffix for suffix in TRANSPORT_SUFFIXES)
        return next(
            (topics_by_name[candidate] for candidate in candidates if candidate in topics_by_name), None
        )

    def read_messages(self, topics: Collection[str], report_errors: bool = True) -> Iterator[BagMessage]:
        """Yield the messages of `topics` in recording order.

        Args:
            topics: The topics to read.
            report_errors: Whether corrupt parts go to `on_error`. A preliminary pass sets it to False.
        """
        for file, part in self._parts.items():
            message_count = 0
            try:
                for topic, time_ns, payload in part.read_records(topics):
                    message_count += 1
                    yield BagMessage(
                        topic, self.topic_types[topic], time_ns, payload, part.is_ros1_topic(topic)
                    )
            except Exception as error:
                cause = str(error) or type(error).__name__
                if report_errors:
                    self._on_error(
                        UserError(f"{file}: truncated or damaged after {message_count} messages ({cause})")
                    )

    def _open_part(self, file: Path) -> StorageFile:
        """Open one storage file, decompressing it if needed, and add its topics to `topic_types`."""
        reader, is_compressed = identify_storage(file)
        uncompressed_path = file
        if is_compressed:
            uncompressed_path = Path(self._temporary_directory.name, file.name)
            _decompress_file(file, uncompressed_path)
        # A file without any format's magic bytes fails as MCAP, with its cause in the usual messages.
        part = (reader or McapFile)(uncompressed_path)
        try:
            self.topic_types.update(part.read_topics())
        except PermissionError as error:
            raise UserError(f"{file}: {error.strerror}") from error
        except Exception:
            pass  # `read_messages` reports the same error, after yielding the messages that precede it.
        return part

    def _report_missing_parts(self, files: list[Path]) -> None:
        try:
            metadata = yaml.safe_load((self.path / "metadata.yaml").read_bytes())
            relative_paths = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
            expected_names = [Path(relative_path).name for relative_path in relative_paths]
        except (OSError, yaml.YAMLError, LookupError, TypeError):
            return
        existing_names = {file.name.replace(".zstd", "") for file in files}
        for name in expected_names:
            if name.replace(".zstd", "") not in existing_names:
                self._on_error(UserError(f"{self.path}: its part {name} is missing"))


def _decompress_file(compressed_path: Path, output_path: Path) -> None:
    import zstandard

    try:
        with zstandard.open(compressed_path) as source, output_path.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (OSError, zstandard.ZstdError) as error:
        raise UserError(
            f"{compressed_path}: cannot be decompressed into {output_path.parent} ({error})"
        ) from error
