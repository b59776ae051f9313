"""The choice of the robot's pose source among tf and the pose topics, live and in a bag."""

from __future__ import annotations

import re
from typing import NamedTuple

from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME
from grid_perception.geometry.pose_messages import (
    NAV_SAT_FIX,
    POSE_STAMPED,
    POSE_TYPES,
    POSE_WITH_COVARIANCE,
    PoseSample,
)
from grid_perception.geometry.transforms import TF_TOPIC, TF_TYPE, TransformBuffer, is_world_frame

_OTHER_POSE_PATTERN = re.compile(
    r"initial_?pose|goal|setpoint|target|waypoint|home|origin|dock|marker|aruco|tag_|detect|clicked|desired"
    r"|cmd|command|reference|base_station"
)
_FUSED_PATTERN, _RAW_PATTERN = re.compile(r"fused|filtered"), re.compile(r"(\b|_)raw(\b|_)")
_SOURCE_TYPES = (TF_TYPE, *POSE_TYPES)


class AmbiguousSourceError(Exception):
    """Reports that the pose topics in `topics` are equally suitable."""

    def __init__(self, topics: list[str]) -> None:
        super().__init__(", ".join(topics))
        self.topics = topics


class PoseSource(NamedTuple):
    """Names the topics that locate the robot."""

    topic: str = ""  # TF_TOPIC, a pose topic, or "" for none
    attitude_topic: str = ""  # the same, for the orientation that a GPS fix lacks


class _Candidate(NamedTuple):
    topic: str
    type_name: str
    frame_id: str | None  # EARTH_FRAME, MAP_FRAME or another frame; None without a valid pose


def may_locate_robot(topic: str, type_name: str) -> bool:
    """Return whether `topic` has a pose type, and no name that suggests a goal or another object."""
    return type_name in POSE_TYPES and not _OTHER_POSE_PATTERN.search(topic.lower())


class PoseSourceFinder:
    """Collects the pose topics that have sent a message, and selects among them and tf.

    Args:
        transforms: The tf tree, which the caller keeps up to date.
        pose_topic: The topic that the user has chosen, or "".
        site_frame_id: The frame of the site's positions: EARTH_FRAME or the map's name; "" if it has none.
    """

    def __init__(self, transforms: TransformBuffer, pose_topic: str = "", site_frame_id: str = "") -> None:
        self._transforms = transforms
        self._pose_topic = pose_topic
        self._site_frame_id = site_frame_id if site_frame_id in ("", EARTH_FRAME) else MAP_FRAME
        self._topics: dict[str, _Candidate] = {}

    def has_valid_pose(self, topic: str) -> bool:
        """Return whether `topic` has sent a valid pose, so that its further messages change nothing."""
        return topic in self._topics and self._topics[topic].frame_id is not None

    def add_sample(self, topic: str, type_name: str, sample: PoseSample | None) -> None:
        """Record a message of `topic`. `sample` is None if the message is invalid."""
        if not self.has_valid_pose(topic):
            self._topics[topic] = _Candidate(topic, type_name, sample.frame_id if sample else None)

    def select_source(self, camera_frame_id: str) -> PoseSource:
        """Return the best source so far for the robot that carries the camera `camera_frame_id`.

        Raises:
            AmbiguousSourceError: Several topics are equally suitable.
        """
        candidates = self._list_candidates(camera_frame_id)
        topic = self._pose_topic
        if not topic:
            best = self._list_best(candidates, self._select_frame(candidates))
            if len(best) > 1:
                raise AmbiguousSourceError(sorted(best))
            topic = best[0] if best else ""
        if topic not in self._topics or self._topics[topic].type_name != NAV_SAT_FIX:
            return PoseSource(topic)
        local_candidates = [entry for entry in candidates if entry.frame_id not in (EARTH_FRAME, None)]
        attitude_topics = self._list_best(local_candidates, MAP_FRAME)
        return PoseSource(topic, min(attitude_topics, default=""))

    def _list_candidates(self, camera_frame_id: str) -> list[_Candidate]:
        base_id = self._transforms.find_base_frame(camera_frame_id)
        candidates = []
        for topic, type_name, frame_id in self._topics.values():
            if frame_id is not None and frame_id != EARTH_FRAME:
                # A pose in a sensor's frame, or in the robot's own, is of another object.
                if base_id and base_id in self._transforms.list_ancestors(frame_id):
                    continue
                frame_id = self._resolve_world_frame(frame_id)
            if type_name != POSE_STAMPED or is_world_frame(frame_id or ""):
                candidates.append(_Candidate(topic, type_name, frame_id))
        if base_id and self._transforms.is_moving(self._transforms.find_world_frame(base_id), base_id):
            candidates.append(_Candidate(TF_TOPIC, TF_TYPE, self._resolve_world_frame(base_id)))
        return candidates

    def _resolve_world_frame(self, frame_id: str) -> str:
        world_id = self._transforms.find_world_frame(frame_id)
        return MAP_FRAME if self._transforms.is_map_frame(world_id) else world_id

    def _select_frame(self, candidates: list[_Candidate]) -> str:
        """Return the preferred frame: the site's, else a localiser's map, else GPS, else any map."""
        frame_ids = {candidate.frame_id for candidate in candidates}
        if self._site_frame_id and self._site_frame_id in frame_ids:
            return self._site_frame_id
        # A flight controller's `map` starts anew at each take-off.
        has_localizer = any(
            type_name == POSE_WITH_COVARIANCE and frame_id == MAP_FRAME and "local_position" not in topic
            for topic, type_name, frame_id in candidates
        )
        return EARTH_FRAME if EARTH_FRAME in frame_ids and not has_localizer else MAP_FRAME

    @staticmethod
    def _list_best(candidates: list[_Candidate], frame_id: str) -> list[str]:
        ranks = {
            candidate.topic: (
                candidate.frame_id is None,
                candidate.frame_id != frame_id,
                _SOURCE_TYPES.index(candidate.type_name),
                not _FUSED_PATTERN.search(candidate.topic),
                bool(_RAW_PATTERN.search(candidate.topic)),
            )
            for candidate in candidates
        }
        return [topic for topic, rank in ranks.items() if rank == min(ranks.values())]
