"""Output of a replay's detections and alarms as an MCAP bag, on the topics of the live nodes."""

from __future__ import annotations

from typing import Any

from rosbags.typesys import get_types_from_msg

from grid_perception.alarms.records import AlarmEvent
from grid_perception.core.drawing import draw_detections
from grid_perception.core.frame import Frame
from grid_perception.core.observation import Observation
from grid_perception.core.rotation import unrotate_detections
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.messages.alarms import AlarmMessageBuilder
from grid_perception.messages.detections import DetectionArrayBuilder
from grid_perception.messages.header import build_header
from grid_perception.messages.positions import PositionMessageBuilder
from grid_perception.replay.runner import ReplayListener, ReplayRunner
from grid_perception.site.switch_positions import SwitchState
from grid_perception.sources.bag_writer import BagWriter, create_image_message
from grid_perception.sources.message_types import create_message, get_typestore
from grid_perception.sources.photos import decode_photo

# The wire layout of vision_msgs 4, which rosbags does not include.
_VISION_MESSAGE_FIELDS = {
    "Point2D": "float64 x, float64 y",
    "Pose2D": "Point2D position, float64 theta",
    "BoundingBox2D": "Pose2D center, float64 size_x, float64 size_y",
    "ObjectHypothesis": "string class_id, float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose",
    "Detection2D": (
        "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox2D bbox, string id"
    ),
    "Detection2DArray": "std_msgs/Header header, Detection2D[] detections",
    "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
    "Detection3D": (
        "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox3D bbox, string id"
    ),
    "Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
}


class BagOutput(ReplayListener):
    """Writes the outputs of a replay to a bag.

    Args:
        writer: The open output bag.
        anonymizer: Pixelates faces in the debug images. None disables that.
    """

    def __init__(self, writer: BagWriter, anonymizer: FaceAnonymizer | None) -> None:
        _register_vision_messages()
        self._writer = writer
        self._anonymizer = anonymizer
        self._alarm_builder = AlarmMessageBuilder(create_message)
        self._position_builder = PositionMessageBuilder(create_message)
        self._detection_builder = DetectionArrayBuilder(create_message)

    def on_observation(
        self, observation: Observation, states: list[SwitchState] | None, replay: ReplayRunner
    ) -> None:
        """Write the detections, switch states and debug image of an observation that has a new frame."""
        if states is None:
            return
        node_name = f"/{observation.task}_detector"
        header = build_header(create_message, observation.stamp_ns, observation.frame_id)
        detections = unrotate_detections(
            observation.detections, observation.size_wh, observation.rotation_deg
        )
        detection_array = self._detection_builder.build(detections, header)
        self._writer.write_message(f"{node_name}/detections", replay.now_ns, detection_array)
        if observation.task == "switch":
            switch_states = self._alarm_builder.build_switch_states(observation, states)
            self._writer.write_message("/alarm_node/switch_states", replay.now_ns, switch_states)
        if observation.jpeg:
            debug_image = self._build_debug_image(observation, observation.jpeg)
            self._writer.write_message(f"{node_name}/debug_image/compressed", replay.now_ns, debug_image)

    def on_alarm_events(self, events: list[AlarmEvent], replay: ReplayRunner) -> None:
        """Write each event, followed by the list of open alarms and their positions."""
        for event in events:
            event_message = self._alarm_builder.build_event(event)
            self._writer.write_message("/alarm_node/events", replay.now_ns, event_message)
        alarms, now_ns = replay.engine.listed_alarms, replay.now_ns
        for name, build_message in (
            ("alarms", self._alarm_builder.build_alarm_list),
            ("detections_3d", self._position_builder.build_detections),
            ("markers", self._position_builder.build_markers),
        ):
            self._writer.write_message(f"/alarm_node/{name}", now_ns, build_message(alarms, now_ns))

    def _build_debug_image(self, observation: Observation, jpeg: bytes) -> Any:
        pixels = decode_photo(jpeg)
        if self._anonymizer is not None:
            pixels = self._anonymizer.pixelate_faces(pixels, observation.detections, observation.size_wh)
        annotated = draw_detections(pixels, observation.detections, observation.size_wh)
        frame = Frame(annotated, observation.stamp_ns, observation.frame_id)
        return create_image_message(frame, compressed=True)


def _register_vision_messages() -> None:
    for name, fields in _VISION_MESSAGE_FIELDS.items():
        get_typestore().register(get_types_from_msg(fields.replace(", ", "\n"), f"vision_msgs/msg/{name}"))
