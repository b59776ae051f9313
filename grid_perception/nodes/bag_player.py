"""Plays a bag's video, photos, poses and SCADA positions to the nodes, once they are ready."""

from __future__ import annotations

import logging
import signal
import sys
from typing import List

from pydantic import BaseModel, Field

from grid_perception.core.errors import UserError
from grid_perception.nodes.parameters import declare_settings
from grid_perception.nodes.player import Player, route_bag_messages
from grid_perception.nodes.process import spin_background_node
from grid_perception.profiles.profile import CameraSettings
from grid_perception.sources.bags import Bag
from grid_perception.sources.streams import is_stream_url

_logger = logging.getLogger(__name__)


class PlayerSettings(BaseModel):
    """The parameters of the bag player."""

    bag: str = Field(default="", description="Path of the bag to play")
    camera_topic: str = Field(
        default=CameraSettings().camera_topic, description="Topic on which the bag's video is published"
    )
    photo_topic: str = Field(default="", description="Topic of the photos in the bag; empty for none")
    detectors: List[str] = Field(
        default=[], description="Tasks whose detectors must be ready before playback starts"
    )


def main() -> None:
    """Play the bag that the `bag` parameter names, once."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # SystemExit unwinds the stack, which deletes the temporary copy of a compressed bag.
        signal.signal(signal_number, lambda *_: sys.exit(0))
    with spin_background_node("bag_player") as node:
        settings = declare_settings(node, PlayerSettings())
        if not settings.bag:
            raise UserError("bag_player: the parameter bag must name a bag")
        if is_stream_url(settings.camera_topic):
            raise UserError("bag_player: a bag is played on a topic, so camera_topic cannot be a URL")
        with Bag(settings.bag, on_error=lambda error: _logger.error("%s", error)) as bag:
            topic_types, messages = route_bag_messages(bag, settings.camera_topic, settings.photo_topic)
            player = Player(node, topic_types)
            player.wait_for_nodes(settings.detectors)
            player.play_messages(messages)
        _logger.info("%s has ended", settings.bag)
