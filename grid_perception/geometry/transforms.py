"""A tf tree with its recent history, and the names of its standard frames."""

from __future__ import annotations

import itertools
import re
import threading
from typing import Any, NamedTuple

from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME
from grid_perception.core.clock import SECOND_NS
from grid_perception.geometry.clock_offsets import ImageTime
from grid_perception.geometry.transform_series import (
    MAX_SAMPLE_AGE_S,
    Transform,
    TransformSeries,
    parse_transform,
)

TF_TYPE = "tf2_msgs/msg/TFMessage"
TF_TOPIC, STATIC_TF_TOPIC = "/tf", "/tf_static"

# The frames of REP 105, whose z axis points up. Their names may have a robot's prefix.
_BASE_FRAME_PATTERN = re.compile(r"(?<!gimbal_)(?<!ptu_)base_(link|footprint)$")
_MAP_FRAME_PATTERN = re.compile(r"(^|[/_])map(_enu)?$")
_ODOMETRY_FRAME_PATTERN = re.compile(r"(^|[/_])odom(_combined)?$")


def is_static_tf_topic(topic: str) -> bool:
    """Return whether `topic` is /tf_static, in any namespace."""
    return topic.split("/")[-1] == "tf_static"


def is_base_frame(frame_id: str) -> bool:
    """Return whether `frame_id` is a robot's base_link or base_footprint."""
    return bool(_BASE_FRAME_PATTERN.search(frame_id))


def is_world_frame(frame_id: str) -> bool:
    """Return whether `frame_id` is map or odom."""
    return bool(_MAP_FRAME_PATTERN.search(frame_id) or _ODOMETRY_FRAME_PATTERN.search(frame_id))


def get_header_stamp_ns(header: Any) -> int:
    """Return the stamp of a std_msgs/Header in nanoseconds."""
    return int(header.stamp.sec * SECOND_NS + header.stamp.nanosec)


class _Link(NamedTuple):
    parent_frame_id: str
    latest: Transform
    series: TransformSeries | None  # None for a static link


class TransformBuffer:
    """Holds a tf tree. It is thread-safe. Frame ids are stored without ROS 1's leading slash.

    Args:
        site_frame_id: The frame of the site's positions. Unless it is "" or `earth`, it is the map frame.

    Attributes:
        has_site_map: Whether the site has positions in the map frame.
    """

    def __init__(self, site_frame_id: str = "") -> None:
        self.has_site_map = site_frame_id not in ("", EARTH_FRAME)
        self._map_frame_id = site_frame_id.lstrip("/") if self.has_site_map else MAP_FRAME
        self._links: dict[str, _Link] = {}  # by child frame id
        self._lock = threading.RLock()

    def add_transforms(self, message: Any, arrival_ns: int | None = None) -> None:
        """Store the valid transforms of a TFMessage, from rclpy or from a bag.

        Args:
            message: The message.
            arrival_ns: The arrival time of a /tf message. With None, the transforms are valid at all times.
        """
        with self._lock:
            for stamped in message.transforms:
                transform = parse_transform(stamped.transform.translation, stamped.transform.rotation)
                if transform is None:
                    continue
                parent_id, child_id = stamped.header.frame_id.lstrip("/"), stamped.child_frame_id.lstrip("/")
                series = None
                if arrival_ns is not None:
                    link = self._links.get(child_id)
                    series = link.series if link and link.parent_frame_id == parent_id else None
                    series = series or TransformSeries()
                    series.add_sample(get_header_stamp_ns(stamped.header), arrival_ns, transform)
                self._links[child_id] = _Link(parent_id, transform, series)

    def is_map_frame(self, frame_id: str) -> bool:
        """Return whether `frame_id` is the map frame. A pose without a frame is taken to be in it."""
        if self._map_frame_id == MAP_FRAME and _MAP_FRAME_PATTERN.search(frame_id):
            return True
        return frame_id in ("", self._map_frame_id)

    def list_ancestors(self, frame_id: str) -> list[str]:
        """List `frame_id` and its ancestors up to the root. A frame in a cycle has no ancestors."""
        frame_ids = [frame_id.lstrip("/")]
        with self._lock:
            while link := self._links.get(frame_ids[-1]):
                if link.parent_frame_id in frame_ids:
                    return frame_ids[:1]
                frame_ids.append(link.parent_frame_id)
        return frame_ids

    def find_base_frame(self, camera_frame_id: str) -> str:
        """Return the base of the robot that carries the camera, or else of the only robot, or else ""."""
        ancestors = self.list_ancestors(camera_frame_id)
        # An arm or a gimbal may have a base_link of its own, below the robot's.
        bases = [frame_id for frame_id in ancestors if is_base_frame(frame_id)]
        if bases:
            return bases[-1]
        for child_id, parent_id in zip(ancestors, ancestors[1:]):
            if is_world_frame(parent_id) or self.is_map_frame(parent_id):
                return child_id
        with self._lock:
            parent_ids = {link.parent_frame_id for link in self._links.values()}
            bases = [
                frame_id
                for frame_id in {*self._links, *parent_ids}
                if is_base_frame(frame_id) and not any(map(is_base_frame, self.list_ancestors(frame_id)[1:]))
            ]
        return bases[0] if len(bases) == 1 else ""

    def find_world_frame(self, frame_id: str) -> str:
        """Return the map frame at or above `frame_id`, or else the root of its tree."""
        ancestors = self.list_ancestors(frame_id)
        return next(filter(self.is_map_frame, ancestors), ancestors[-1])

    def lookup_transform(self, target_id: str, source_id: str, time: ImageTime | None) -> Transform | None:
        """Return the pose of frame `source_id` in frame `target_id`.

        Args:
            target_id: The frame of the result.
            source_id: The frame whose pose is returned.
            time: The exposure to interpolate at. None takes each link's latest transform.

        Returns:
            None if the frames are not connected, or a moving link has no sample near `time`.
        """
        with self._lock:
            sources, targets = self.list_ancestors(source_id), self.list_ancestors(target_id)
            common_id = next((frame_id for frame_id in sources if frame_id in targets), None)
            if common_id is None:
                return None
            source = self._compose_links(sources[: sources.index(common_id)], time)
            target = self._compose_links(targets[: targets.index(common_id)], time)
        return source and target and target.invert().compose(source)

    def is_moving(self, ancestor_id: str, frame_id: str) -> bool:
        """Return whether a link between `frame_id` and its ancestor is published on /tf."""
        return bool(self._list_series(ancestor_id, frame_id))

    def find_moving_series(self, ancestor_id: str, frame_id: str) -> TransformSeries | None:
        """Return the moving link between the frames that is nearest to `frame_id`.

        Returns:
            None if all the links are static, or if another link has stopped while that one goes on.
        """
        all_series = self._list_series(ancestor_id, frame_id)
        if not all_series:
            return None
        oldest_arrival_ns = min(series.arrival_ns for series in all_series)
        is_current = all_series[0].arrival_ns - oldest_arrival_ns <= MAX_SAMPLE_AGE_S * SECOND_NS
        return all_series[0] if is_current else None

    def _list_series(self, ancestor_id: str, frame_id: str) -> list[TransformSeries]:
        with self._lock:
            child_ids = itertools.takewhile(
                lambda name: name != ancestor_id, self.list_ancestors(frame_id)[:-1]
            )
            return [series for child_id in child_ids if (series := self._links[child_id].series)]

    def _compose_links(self, child_ids: list[str], time: ImageTime | None) -> Transform | None:
        result = Transform()
        for child_id in child_ids:
            _, latest, series = self._links[child_id]
            transform = series.interpolate(time) if series and time else latest
            if transform is None:
                return None
            result = transform.compose(result)
        return result
