"""Location of a bag's frames by its tf, pose and CameraInfo topics."""

from __future__ import annotations

import contextlib
import logging
from collections import deque
from dataclasses import replace
from typing import Any, Collection, Iterator, Tuple, Union

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.core.rotation import rotate_size
from grid_perception.geometry.camera_info import CAMERA_INFO_TYPE
from grid_perception.geometry.localizer import ImageHeader, Localizer
from grid_perception.geometry.pose_messages import parse_pose_message
from grid_perception.geometry.pose_sources import AmbiguousSourceError, PoseSourceFinder, may_locate_robot
from grid_perception.geometry.poses import PoseUpdate
from grid_perception.geometry.transforms import TF_TOPIC, TF_TYPE, TransformBuffer, is_static_tf_topic
from grid_perception.sources.bag_frames import decode_bag
from grid_perception.sources.bags import Bag, BagMessage
from grid_perception.sources.camera_topics import derive_camera_info_topic
from grid_perception.sources.encodings import get_stamp_and_frame_id

LocatedMessage = Tuple[BagMessage, Union[Frame, PoseUpdate, UserError, None]]
# A frame waits for the poses that follow it, as it does live during its inspection.
_LOOKAHEAD_NS = 200_000_000
_MAX_WAITING_FRAME_COUNT = 4
_logger = logging.getLogger(__name__)


class BagLocalizer:
    """Selects a bag's pose source as the alarm node does, and yields its frames with their captures.

    Args:
        bag: The open bag.
        camera_topics: The image topics to decode.
        pose_topic: One of the bag's topics that overrides the selection, or "".
        camera_info_topics: CameraInfo topics by image topic. The default is the one beside the images.
        site_frame_id: The frame of the site's positions, as for `PoseSourceFinder`.

    Attributes:
        localizer: Holds the selected source, and the warnings so far.
        ambiguous_topics: The equally suitable pose topics, if that prevented a selection.
    """

    def __init__(
        self,
        bag: Bag,
        camera_topics: Collection[str],
        pose_topic: str = "",
        camera_info_topics: dict[str, str] | None = None,
        site_frame_id: str = "",
    ) -> None:
        self.localizer = Localizer(TransformBuffer(site_frame_id))
        self.ambiguous_topics: list[str] = []
        self._bag = bag
        self._camera_topics = camera_topics
        self._info_topics: dict[str, str] = {}  # by image topic
        for camera in camera_topics:
            info_topic = bag.find_topic(
                (camera_info_topics or {}).get(camera) or derive_camera_info_topic(camera)
            )
            if info_topic and bag.topic_types[info_topic] == CAMERA_INFO_TYPE:
                self._info_topics[camera] = info_topic
        self._select_source(
            TF_TOPIC if bag.topic_types.get(pose_topic) == TF_TYPE else pose_topic, site_frame_id
        )

    def decode_messages(
        self, other_topics: Collection[str] = (), photo_topic: str = "", rotation_deg: int | None = None
    ) -> Iterator[LocatedMessage]:
        """Yield what `decode_bag` does, and a PoseUpdate for each pose of the robot, in recording order."""
        geometry_topics = {
            *self._bag.list_topics([TF_TYPE]),
            *self.localizer.source,
            *self._info_topics.values(),
        }
        geometry_topics &= self._bag.topic_types.keys()
        decoded = decode_bag(
            self._bag,
            self._camera_topics,
            {*other_topics, *geometry_topics},
            photo_topic,
            rotation_deg,
            self.localizer.transforms,
        )
        lookahead_ns = _LOOKAHEAD_NS if geometry_topics else 0
        waiting: deque[LocatedMessage] = deque()
        for message, content in decoded:
            if message.topic not in geometry_topics:
                waiting.append((message, content))
            elif result := self._apply_message(message):
                waiting.append((message, result))
            while waiting and (
                not 0 <= message.time_ns - waiting[0][0].time_ns < lookahead_ns
                or sum(isinstance(item, Frame) for _, item in waiting) > _MAX_WAITING_FRAME_COUNT
            ):
                yield self._locate_frame(*waiting.popleft())
        while waiting:
            yield self._locate_frame(*waiting.popleft())

    def log_warnings(self) -> None:
        """Log why poses are missing or were matched by arrival time."""
        if self.ambiguous_topics:
            topics = ", ".join(self.ambiguous_topics)
            _logger.warning("%s: no positions, since any of %s may be the robot's", self._bag.path, topics)
        for warning in filter(None, self.localizer.warnings.values()):
            _logger.warning("%s: %s", self._bag.path, warning)

    def _scan_messages(self, topics: Collection[str]) -> Iterator[Any]:
        """Yield the valid messages of `topics`. The main pass reports the others."""
        for message in self._bag.read_messages(topics, report_errors=False) if topics else ():
            with contextlib.suppress(UserError):
                yield message.deserialise_message()

    def _select_source(self, pose_topic: str, site_frame_id: str) -> None:
        """Read the start of each relevant topic, since a recorder may receive it after the first images."""
        bag, localizer = self._bag, self.localizer
        for camera in sorted(self._camera_topics):
            if info := next(self._scan_messages(self._info_topics.get(camera, "").split()), None):
                localizer.add_camera_info(camera, info)
        tf_topics = bag.list_topics([TF_TYPE])
        tree = TransformBuffer(site_frame_id)
        for message in self._scan_messages(list(filter(is_static_tf_topic, tf_topics))):
            tree.add_transforms(message)
            localizer.transforms.add_transforms(message)
        if tf_topics and (image := next(self._scan_messages(self._camera_topics), None)):
            localizer.camera_frame_id = get_stamp_and_frame_id(image)[1]
        for message in self._scan_messages([topic for topic in tf_topics if not is_static_tf_topic(topic)]):
            tree.add_transforms(message, arrival_ns=1)
            base_id = tree.find_base_frame(localizer.camera_frame_id)
            if base_id and tree.is_map_frame(tree.find_world_frame(base_id)):
                break
        finder = PoseSourceFinder(tree, pose_topic, site_frame_id)
        for topic, type_name in bag.topic_types.items():
            if may_locate_robot(topic, type_name) or (topic == pose_topic and type_name != TF_TYPE):
                for message in self._scan_messages([topic]):
                    finder.add_sample(topic, type_name, parse_pose_message(message))
                    if finder.has_valid_pose(topic):
                        break
        try:
            localizer.set_source(finder.select_source(localizer.camera_frame_id))
        except AmbiguousSourceError as error:
            self.ambiguous_topics = error.topics

    def _apply_message(self, message: BagMessage) -> PoseUpdate | UserError | None:
        try:
            decoded = message.deserialise_message()
        except UserError as error:
            return error
        localizer = self.localizer
        if message.type_name == TF_TYPE:
            is_static = is_static_tf_topic(message.topic)
            localizer.transforms.add_transforms(decoded, None if is_static else message.time_ns)
            return localizer.poll_tf_pose()
        if message.type_name != CAMERA_INFO_TYPE:
            return localizer.add_pose_message(message.topic, message.type_name, decoded, message.time_ns)
        for camera, info_topic in self._info_topics.items():
            if info_topic == message.topic:
                localizer.add_camera_info(camera, decoded)
        return None

    def _locate_frame(
        self, message: BagMessage, content: Frame | PoseUpdate | UserError | None
    ) -> LocatedMessage:
        if not isinstance(content, Frame):
            return message, content
        size_wh = rotate_size(content.size_wh, content.rotation_deg)
        header = ImageHeader(
            message.topic, content.frame_id, content.stamp_ns, message.time_ns, size_wh, content.is_photo
        )
        return message, replace(
            content, received_ns=message.time_ns, capture=self.localizer.locate_image(header)
        )
