"""Reading of a recording as a sequence of frames, poses and SCADA updates in arrival order."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Collection, Dict, Iterator, NamedTuple, Union

from grid_perception.core.clock import SECOND_NS
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import parse_rotation
from grid_perception.geometry.camera_info import CAMERA_INFO_TYPE
from grid_perception.geometry.pose_messages import POSE_TYPES
from grid_perception.geometry.poses import PoseUpdate
from grid_perception.geometry.transforms import TF_TYPE
from grid_perception.messages.alarms import SCADA_TYPE, parse_scada_positions
from grid_perception.profiles.profile import Profile
from grid_perception.sources.bag_cameras import select_camera_topic
from grid_perception.sources.bag_localizer import BagLocalizer
from grid_perception.sources.bags import Bag, BagMessage, is_bag
from grid_perception.sources.encodings import IMAGE_TYPES, get_stamp_ns
from grid_perception.sources.file_order import escape_invalid_utf8
from grid_perception.sources.files import format_relative_path, read_frames
from grid_perception.sources.read_errors import ErrorHandler
from grid_perception.sources.streams import redact_url


class ScadaUpdate(NamedTuple):
    """Holds the switch positions of one SCADA message, by asset name."""

    stamp_ns: int
    positions: Dict[str, str]


class UndecodableFrame(NamedTuple):
    """Represents an image message that could not be decoded."""

    is_photo: bool
    reason: str


InputContent = Union[Frame, PoseUpdate, ScadaUpdate, UndecodableFrame]


class RecordedInput(NamedTuple):
    """Holds one input and its arrival time on the recording's clock."""

    time_ns: int
    content: InputContent


class Recording:
    """Iterates over the inputs in a bag, or over the frames of photos and videos, with their captures.

    Args:
        path: A bag, a video, a photo or a directory.
        profile: Supplies default topics, which are used only if the bag has them.
        on_error: Receives the error of each file or message that cannot be read.
        camera_topic: Overrides the profile's video topic.
        photo_topic: Overrides the profile's photo topic.
        pose_topic: Overrides the profile's pose topic.
        rotation_deg: Overrides the profile's rotation.
        camera_info_topic: Overrides the profile's CameraInfo topic.
        site_frame_id: The frame of the site's positions, whose pose source is preferred.

    Attributes:
        read_errors: The error messages of the files, and parts of a bag, that could not be read.

    Raises:
        UserError: If `path` does not exist, an overriding topic is missing, or a topic is ambiguous.
    """

    def __init__(
        self,
        path: Path,
        profile: Profile,
        on_error: ErrorHandler,
        camera_topic: str | None = None,
        photo_topic: str | None = None,
        pose_topic: str | None = None,
        rotation_deg: str | None = None,
        camera_info_topic: str | None = None,
        site_frame_id: str = "",
    ) -> None:
        if not path.exists():
            raise UserError(f"{redact_url(str(path))}: no such file or directory")
        self.name = self.camera = escape_invalid_utf8(path.resolve().name)
        self.photo_topic = ""
        self.pose_topic = ""
        self.read_errors: list[str] = []
        self._path = path
        self._on_error = on_error
        self._rotation_deg = parse_rotation(rotation_deg or profile.rotation_deg)
        self._bag: Bag | None = None
        self._localizer: BagLocalizer | None = None
        self._has_geotags = False
        if is_bag(path) or path.name == "metadata.yaml":
            self._bag = bag = Bag(path, self._record_read_error)
            self._check_topic(bag, camera_topic, IMAGE_TYPES)
            self._check_topic(bag, photo_topic, IMAGE_TYPES)
            self._check_topic(bag, pose_topic, (*POSE_TYPES, TF_TYPE))
            self._check_topic(bag, camera_info_topic, [CAMERA_INFO_TYPE])
            self.photo_topic = bag.find_topic(photo_topic or profile.photo_topic) or ""
            preferred_topic = redact_url(camera_topic or profile.camera_topic)
            self.camera = select_camera_topic(bag, preferred_topic, self.photo_topic)
            pose_topic = bag.find_topic(pose_topic or profile.pose_topic) or ""
            self._localizer = BagLocalizer(
                bag,
                {self.camera, self.photo_topic} & bag.topic_types.keys(),
                pose_topic if bag.topic_types.get(pose_topic) in (*POSE_TYPES, TF_TYPE) else "",
                {self.camera: camera_info_topic or bag.find_topic(profile.camera_info_topic) or ""},
                site_frame_id,
            )
            if candidates := self._localizer.ambiguous_topics:
                raise UserError(f"{bag.path}: set --pose-topic to one of {', '.join(candidates)}")
            self.pose_topic = self._localizer.localizer.source.topic

    @property
    def has_video(self) -> bool:
        """Return whether this is a bag with a video topic, in which a gap means a camera failure."""
        if self._bag is None:
            return False
        return self.camera in self._bag.topic_types and self.camera != self.photo_topic

    def describe_pose_source(self) -> str:
        """Return where the poses of the inputs so far came from."""
        if self.pose_topic:
            return f"poses from {self.pose_topic}"
        return "poses from the files' metadata" if self._has_geotags else "no poses"

    def list_pose_warnings(self) -> list[str]:
        """Return the clock offsets, and why the last frame of a located camera gave no rays."""
        if self._localizer is None or not self.pose_topic:
            return []
        localizer = self._localizer.localizer
        limitations = [
            f"{camera} gives no object positions: {cause}"
            for camera, cause in localizer.limitations.items()
            if cause
        ]
        return [*filter(None, localizer.warnings.values()), *limitations]

    def __iter__(self) -> Iterator[RecordedInput]:
        return (
            self._read_bag(self._bag, self._localizer)
            if self._bag and self._localizer
            else self._read_files()
        )

    def _check_topic(self, bag: Bag, topic: str | None, allowed_types: Collection[str]) -> None:
        """Raise UserError if `topic` is given and `bag` does not have it with one of `allowed_types`."""
        if not topic or bag.topic_types.get(bag.find_topic(topic) or "") in allowed_types:
            return
        alternatives = [name for name, type_name in bag.topic_types.items() if type_name in allowed_types]
        raise UserError(
            f"{self._path} has no topic {topic} of the required type; "
            f"topics of that type: {', '.join(alternatives) or 'none'}"
        )

    def _record_read_error(self, error: UserError) -> None:
        self.read_errors.append(escape_invalid_utf8(str(error)))
        self._on_error(error)

    def _read_bag(self, bag: Bag, localizer: BagLocalizer) -> Iterator[RecordedInput]:
        scada_topics = bag.list_topics([SCADA_TYPE])
        with bag:
            for message, content in localizer.decode_messages(
                scada_topics, self.photo_topic, self._rotation_deg
            ):
                if isinstance(content, UserError):
                    self._on_error(content)
                    if message.topic in (self.camera, self.photo_topic):
                        is_photo = message.topic == self.photo_topic
                        yield RecordedInput(message.time_ns, UndecodableFrame(is_photo, str(content)))
                    continue
                try:
                    yield RecordedInput(message.time_ns, content or _decode_scada_update(message))
                except UserError as error:
                    self._on_error(error)

    def _read_files(self) -> Iterator[RecordedInput]:
        """Yield the frames of all files on one timeline with 1 s between files.

        A frame is stamped with its capture time, or without one, with its time on that timeline.
        """
        time_ns, offset_ns, source, file_count = 0, 0, "", 0
        for frame in read_frames(self._path, self._record_read_error, self._rotation_deg):
            if frame.source != source:
                source, file_count = frame.source, file_count + 1
                offset_ns = time_ns + SECOND_NS - frame.stamp_ns
            time_ns = offset_ns + frame.stamp_ns
            self._has_geotags |= frame.capture.pose is not None
            # EXIF has whole seconds, and frames with equal stamps could be taken for duplicates.
            stamp_ns = frame.capture.time_ns + file_count if frame.capture.time_ns else time_ns
            frame_id = format_relative_path(source, self._path)
            yield RecordedInput(time_ns, replace(frame, stamp_ns=stamp_ns, frame_id=frame_id))


def _decode_scada_update(message: BagMessage) -> ScadaUpdate:
    decoded = message.deserialise_message()
    return ScadaUpdate(get_stamp_ns(decoded.header), parse_scada_positions(decoded))
