"""Selection of one topic for each camera in a bag, by the content of its messages."""

from __future__ import annotations

import contextlib
import itertools
import logging
import re
from typing import Any, Collection

import cv2
import numpy as np

from grid_perception.core.arrays import Pixels
from grid_perception.core.errors import UserError
from grid_perception.geometry.transforms import TransformBuffer
from grid_perception.sources.bags import Bag, BagMessage
from grid_perception.sources.camera_topics import strip_transport
from grid_perception.sources.encodings import IMAGE_TYPES, RAW_IMAGE, get_format, is_depth_format
from grid_perception.sources.image_messages import ImageMessageDecoder

# image_proc publishes its variants of one camera under these names.
_IMAGE_PROC_SUFFIX_PATTERN = re.compile(r"/image_(raw|mono|color|rect|rect_color)$")
_IMAGE_TYPE_NAME_PATTERN = re.compile(r"image|video|theora|ffmpeg|h26[45]", re.IGNORECASE)
_SAMPLE_PERIOD_NS = 500_000_000
_MAX_STAMP_DIFFERENCE_NS = 20_000_000
_THUMBNAIL_WH = (64, 48)
_MAX_GREY_DIFFERENCE = 24  # covers compression, and limited against full range
_MIN_GREY_DEVIATION = 5  # All covered or saturated cameras give the same image.
_MIN_RELATIVE_MESSAGE_COUNT = 0.8
_logger = logging.getLogger(__name__)


def list_camera_topics(bag: Bag, excluded_topics: Collection[str] = ()) -> list[str]:
    """List one image topic per camera, sorted, and name every other image topic in a logged warning.

    Depth images, empty topics, debug images, `excluded_topics` and further topics of a camera are left out.

    Raises:
        UserError: The bag has no camera topic, not even in `excluded_topics`.
    """
    all_image_topics = bag.list_topics(IMAGE_TYPES)
    image_topics = [topic for topic in all_image_topics if topic not in excluded_topics]
    skip_reasons = {
        topic: f"its type {type_name} is not supported"
        for topic, type_name in bag.topic_types.items()
        if type_name not in IMAGE_TYPES and _IMAGE_TYPE_NAME_PATTERN.search(type_name)
    }
    skip_reasons.update(
        {topic: "it is a detector's output" for topic in image_topics if "/debug_image" in topic}
    )
    candidates = [topic for topic in image_topics if topic not in skip_reasons]
    if len(candidates) > 1:
        skip_reasons.update(_find_redundant_topics(bag, candidates))
    for topic, reason in sorted(skip_reasons.items()):
        _logger.warning("%s: skipped %r: %s", bag.path, topic, reason)
    camera_topics = sorted(topic for topic in candidates if topic not in skip_reasons)
    if not camera_topics and image_topics == all_image_topics:
        raise UserError(f"{bag.path}: no colour or grey camera topic among {', '.join(bag.topic_types)}")
    return camera_topics


def select_camera_topic(bag: Bag, preferred_topic: str = "", photo_topic: str = "") -> str:
    """Return `preferred_topic` if `bag` has it, otherwise the only camera other than `photo_topic`.

    If `photo_topic` is the only camera topic, `preferred_topic` is returned unchanged.

    Raises:
        UserError: The bag has no camera topic, or the choice is ambiguous.
    """
    matching_topic = bag.find_topic(preferred_topic)
    if matching_topic and bag.topic_types[matching_topic] in IMAGE_TYPES:
        return matching_topic
    photo_base_name = strip_transport(photo_topic)
    photo_topics = [topic for topic in bag.topic_types if strip_transport(topic) == photo_base_name]
    candidates = list_camera_topics(bag, photo_topics)
    if len(candidates) > 1:
        raise UserError(f"{bag.path}: name the camera topic, one of {', '.join(candidates)}")
    return candidates[0] if candidates else preferred_topic


class _TopicSample:
    """Summarises a topic's messages, and keeps a thumbnail of one frame in each sample period."""

    def __init__(self, topic: str, type_name: str) -> None:
        self.topic = topic
        self.camera_name = _IMAGE_PROC_SUFFIX_PATTERN.sub("/image", f"/{strip_transport(topic)}")
        self.is_raw = type_name == RAW_IMAGE
        self.is_depth = False
        self.is_colour = False
        self.message_count = 0
        self.pixel_count = 0  # stays 0 if no frame can be decoded
        self.stamp_ns = -_SAMPLE_PERIOD_NS  # of the thumbnail
        self.thumbnail: Pixels | None = None
        self._decoder = ImageMessageDecoder(topic, 0, TransformBuffer())

    def add_message(self, message: BagMessage) -> bool:
        """Increment `message_count`, and return whether `message` updated the thumbnail."""
        self.message_count += 1
        with contextlib.suppress(UserError):  # The error is reported when the topic is read.
            return not self.is_depth and self._update_thumbnail(message.deserialise_message())
        return False

    def _update_thumbnail(self, message: Any) -> bool:
        self.is_depth = is_depth_format(get_format(message))
        for image in self._decoder.decode_message(message):
            if image.stamp_ns // _SAMPLE_PERIOD_NS != self.stamp_ns // _SAMPLE_PERIOD_NS:
                pixels = image.decode_pixels()
                thumbnail = cv2.blur(cv2.resize(pixels, _THUMBNAIL_WH, interpolation=cv2.INTER_AREA), (3, 3))
                self.stamp_ns, self.pixel_count = image.stamp_ns, pixels.shape[0] * pixels.shape[1]
                self.is_colour |= bool(np.ptp(thumbnail, axis=2).any())
                self.thumbnail = np.asarray(cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY), np.uint8)
                return True
        return False


def _compare_thumbnails(first: _TopicSample, second: _TopicSample) -> bool | None:
    """Return whether two topics show the same image, or None if their latest thumbnails are inconclusive."""
    if first.thumbnail is None or second.thumbnail is None:
        return None
    if abs(first.stamp_ns - second.stamp_ns) > _MAX_STAMP_DIFFERENCE_NS:
        return None
    if cv2.absdiff(first.thumbnail, second.thumbnail).max() > _MAX_GREY_DIFFERENCE:
        return False
    return True if first.thumbnail.std() >= _MIN_GREY_DEVIATION else None


def _sample_topics(bag: Bag, topics: list[str]) -> tuple[list[_TopicSample], set[frozenset[str]]]:
    """Return a sample of each topic, and the pairs of topics that come from one camera.

    Reading stops as soon as all topics are known to differ.
    """
    samples = {topic: _TopicSample(topic, bag.topic_types[topic]) for topic in topics}
    possible_pairs = {frozenset(pair) for pair in itertools.combinations(topics, 2)}
    named_pairs = {pair for pair in possible_pairs if len({samples[t].camera_name for t in pair}) == 1}
    matched_pairs = set(named_pairs)
    for message in bag.read_messages(topics, report_errors=False):
        sample = samples[message.topic]
        if sample.add_message(message):
            for pair in [pair for pair in possible_pairs - named_pairs if sample.topic in pair]:
                is_same_image = _compare_thumbnails(*(samples[topic] for topic in pair))
                if is_same_image:
                    matched_pairs.add(pair)
                elif is_same_image is not None:
                    possible_pairs.remove(pair)
        elif sample.is_depth:
            possible_pairs = {pair for pair in possible_pairs if sample.topic not in pair}
        if not possible_pairs and all(other.message_count for other in samples.values()):
            break
    return list(samples.values()), matched_pairs & possible_pairs


def _find_redundant_topics(bag: Bag, topics: list[str]) -> dict[str, str]:
    """Return the reason to skip each of `topics` that is empty, holds depth or repeats a better topic."""
    samples, same_camera_pairs = _sample_topics(bag, topics)
    reasons = {sample.topic: "it has no messages" for sample in samples if not sample.message_count}
    reasons.update({sample.topic: "it holds depth images" for sample in samples if sample.is_depth})
    cameras = [sample for sample in samples if sample.topic not in reasons]

    def list_copies(sample: _TopicSample) -> list[_TopicSample]:
        return [other for other in cameras if frozenset((sample.topic, other.topic)) in same_camera_pairs]

    def compute_rank(sample: _TopicSample) -> tuple[Any, ...]:
        max_count = max(
            (other.message_count for other in list_copies(sample) if other.pixel_count), default=0
        )
        is_complete = sample.message_count >= _MIN_RELATIVE_MESSAGE_COUNT * max_count
        return bool(sample.pixel_count), is_complete, sample.pixel_count, sample.is_colour, sample.is_raw

    selected_topics = set()
    for sample in sorted(cameras, key=compute_rank, reverse=True):
        for other in list_copies(sample):
            # Occasional photos at a higher resolution show more than the video, so they are kept.
            if other.topic in selected_topics and other.pixel_count >= sample.pixel_count:
                reasons[sample.topic] = f"it is the same camera as {other.topic!r}"
                break
        else:
            selected_topics.add(sample.topic)
    return reasons
