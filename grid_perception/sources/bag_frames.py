"""Decoding of a bag's camera topics to upright frames."""

from __future__ import annotations

import contextlib
import logging
from typing import Collection, Iterator, Tuple, Union

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.geometry.transforms import TF_TYPE, TransformBuffer, is_static_tf_topic
from grid_perception.sources.bags import Bag, BagMessage
from grid_perception.sources.image_messages import ImageMessageDecoder, PendingImage

DecodedMessage = Tuple[BagMessage, Union[Frame, UserError, None]]
_logger = logging.getLogger(__name__)


def decode_bag(
    bag: Bag,
    camera_topics: Collection[str],
    other_topics: Collection[str] = (),
    photo_topic: str = "",
    rotation_deg: int | None = None,
    transforms: TransformBuffer | None = None,
) -> Iterator[DecodedMessage]:
    """Yield the frames of `camera_topics` and the messages of `other_topics`, in recording order.

    Args:
        bag: The open bag.
        camera_topics: Topics of one of `IMAGE_TYPES`.
        other_topics: Topics whose messages are yielded undecoded.
        photo_topic: The one of `camera_topics` whose frames are photos, if any.
        rotation_deg: The clockwise rotation that makes the images upright. None takes it from the bag's tf.
        transforms: The bag's tf tree, if the caller keeps it up to date from `other_topics`.

    Yields:
        A message, and either a frame that it completes, or a UserError for images that cannot be decoded,
        or None for a message of `other_topics`.
    """
    tf_topics = bag.list_topics([TF_TYPE]) if rotation_deg is None and transforms is None else []
    transforms = transforms or TransformBuffer()
    # A recorder may receive the static transforms after the first images.
    if static_topics := [topic for topic in tf_topics if is_static_tf_topic(topic)]:
        for message in bag.read_messages(static_topics, report_errors=False):
            _add_transforms(transforms, message)
    readers = {
        topic: _TopicReader(ImageMessageDecoder(topic, rotation_deg, transforms), topic == photo_topic)
        for topic in camera_topics
    }
    for message in bag.read_messages({*camera_topics, *other_topics, *tf_topics}):
        if message.topic in readers:
            yield from readers[message.topic].decode_message(message)
        elif message.topic in tf_topics:
            _add_transforms(transforms, message)
        else:
            yield message, None
    for reader in readers.values():
        yield from reader.flush_frames()


def _add_transforms(transforms: TransformBuffer, message: BagMessage) -> None:
    with contextlib.suppress(UserError):  # The previous orientation stays in effect.
        transforms.add_transforms(message.deserialise_message())


class _TopicReader:
    """Decodes one topic, and reports each run of lost video frames once."""

    def __init__(self, decoder: ImageMessageDecoder, is_photo: bool) -> None:
        self._decoder = decoder
        self._is_photo = is_photo
        self._last_message: BagMessage | None = None
        self._has_output = False
        self._reported_loss_count = 0

    def decode_message(self, message: BagMessage) -> Iterator[DecodedMessage]:
        """Yield the frames and errors that `message` completes."""
        self._last_message = message
        try:
            images = self._decoder.decode_message(message.deserialise_message())
        except UserError as error:
            yield message, error
        else:
            yield from self._decode_images(message, images)

    def flush_frames(self) -> Iterator[DecodedMessage]:
        """Yield the frames and errors that remain at the end of the bag."""
        message = self._last_message
        if message is None:
            return
        yield from self._decode_images(message, self._decoder.flush_images())
        if self._decoder.is_waiting_for_key_frame:
            yield message, UserError(f"{message.topic}: the video has no decodable key frame")
        else:
            yield from self._report_lost_frames(message)

    def _decode_images(self, message: BagMessage, images: list[PendingImage]) -> Iterator[DecodedMessage]:
        for image in images:
            if self._has_output:
                yield from self._report_lost_frames(message)
            else:
                self._log_skipped_start(message.topic, image.stamp_ns)
            try:
                yield message, image.decode_frame(message.topic, self._is_photo)
            except UserError as error:
                yield message, UserError(f"{message.format_location()}: {error}")

    def _report_lost_frames(self, message: BagMessage) -> Iterator[DecodedMessage]:
        loss_count = self._decoder.lost_frame_count - self._reported_loss_count
        self._reported_loss_count = self._decoder.lost_frame_count
        if loss_count > 0:
            description = f"the preceding {loss_count} frames are damaged or lack a key frame"
            yield message, UserError(f"{message.format_location()}: {description}")

    def _log_skipped_start(self, topic: str, first_frame_stamp_ns: int) -> None:
        """Log the interval before the first frame, which is normal: few recordings start at a key frame."""
        self._has_output = True
        self._reported_loss_count = self._decoder.lost_frame_count
        skipped_s = (first_frame_stamp_ns - (self._decoder.first_stamp_ns or 0)) / 1e9
        if skipped_s > 0 or self._reported_loss_count:
            _logger.warning("%s: skipped %.1f s before the first key frame", topic, skipped_s)
