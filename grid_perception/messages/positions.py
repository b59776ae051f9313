"""Builders for the located alarms' Detection3DArray and MarkerArray messages, for rclpy and for bags."""

from __future__ import annotations

import math
from typing import Any, Iterable, Iterator, Sequence

import cv2
import numpy as np

from grid_perception.alarms.records import Alarm
from grid_perception.alarms.state_machine import sort_by_urgency
from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME
from grid_perception.geometry.geodesy import compute_level_orientation
from grid_perception.geometry.locations import CHI_SQUARE_95, Location, Point
from grid_perception.geometry.rotations import IDENTITY, build_quaternion, to_rotation_matrix
from grid_perception.messages.header import MessageFactory, build_header

# RViz computes in single precision, which cannot resolve `earth` coordinates. GPS markers use this frame,
# whose axes are east, north and up at the first of them.
LOCAL_FRAME = "alarm_enu"
MAX_ALARM_COUNT = 100  # in one message
_ARROW, _SPHERE, _TEXT = 0, 2, 9  # Marker.type
_ADD, _DELETE_ALL = 0, 3  # Marker.action
_BEARING_ARROW_M = (3.0, 0.15, 0.15)
_MIN_DIAMETER_M, _TEXT_HEIGHT_M = 0.2, 0.6
_TEXT_OFFSET_M = np.array([0, 0, 2 * _TEXT_HEIGHT_M])
_RGB_BY_PRIORITY = {"high": (0.9, 0.1, 0.1), "medium": (1.0, 0.55, 0.0), "low": (0.9, 0.85, 0.1)}


class PositionMessageBuilder:
    """Converts alarms that require action to ROS messages, which `create_message` instantiates."""

    def __init__(self, create_message: MessageFactory) -> None:
        self._create_message = create_message
        self._local_origin: Point | None = None
        # Messages by alarm id, with the record that they show. Building one takes about a millisecond.
        self._detections: dict[str, tuple[Alarm, Any]] = {}
        self._markers: dict[str, tuple[Alarm, list[Any]]] = {}

    def build_detections(self, alarms: Iterable[Alarm], stamp_ns: int) -> Any:
        """Return a Detection3DArray of the triangulated `alarms`. GPS positions are in the `earth` frame."""
        selected = _select_alarms(alarm for alarm in alarms if alarm.location and alarm.location.position)
        self._detections = _update_cache(self._detections, selected, self._build_detection)
        detections = [detection for _, detection in self._detections.values()]
        frame_id = detections[0].header.frame_id if detections else MAP_FRAME
        header = build_header(self._create_message, stamp_ns, frame_id)
        return self._create_message("vision_msgs/msg/Detection3DArray", header=header, detections=detections)

    def build_markers(self, alarms: Iterable[Alarm], stamp_ns: int) -> Any:
        """Return a MarkerArray that replaces the previous one.

        A triangulated alarm is its 95% ellipsoid, and a bearing is an arrow from the camera.
        """
        selected = _select_alarms(alarm for alarm in alarms if alarm.location)
        self._markers = _update_cache(self._markers, selected, self._build_alarm_markers)
        markers = [marker for _, alarm_markers in self._markers.values() for marker in alarm_markers]
        frame_id = markers[0].header.frame_id if markers else MAP_FRAME
        deletion = self._build_marker(
            header=build_header(self._create_message, stamp_ns, frame_id), action=_DELETE_ALL
        )
        return self._create_message("visualization_msgs/msg/MarkerArray", markers=[deletion, *markers])

    def _build_detection(self, alarm: Alarm, location: Location) -> Any:
        create, frame_id = self._create_message, location.cartesian_frame_id
        position_m = (location.position or location.camera).to_vector()
        axes = to_rotation_matrix(compute_level_orientation(frame_id, position_m))
        covariance = np.zeros((6, 6))
        covariance[:3, :3] = axes @ np.reshape(location.covariance or (), (3, 3)) @ axes.T
        pose = self._build_pose(position_m, IDENTITY)
        result = create(
            "vision_msgs/msg/ObjectHypothesisWithPose",
            hypothesis=create(
                "vision_msgs/msg/ObjectHypothesis",
                class_id=alarm.evidence.class_name or alarm.kind,
                score=alarm.evidence.score,
            ),
            pose=create("geometry_msgs/msg/PoseWithCovariance", pose=pose, covariance=covariance.ravel()),
        )
        size = self._build_vector("Vector3", [location.size_m] * 3)
        return create(
            "vision_msgs/msg/Detection3D",
            header=build_header(create, alarm.raised_ns, frame_id),
            results=[result],
            bbox=create("vision_msgs/msg/BoundingBox3D", center=pose, size=size),
            id=alarm.id,
        )

    def _build_alarm_markers(self, alarm: Alarm, location: Location) -> list[Any]:
        point = location.position or location.camera
        # A stamp of 0 selects the latest transform, so an old alarm is still drawn.
        header = build_header(
            self._create_message, 0, LOCAL_FRAME if point.gps else location.cartesian_frame_id
        )
        position_m = self._convert_to_marker_frame(point)
        red, green, blue = _RGB_BY_PRIORITY[alarm.priority]
        return [
            self._build_marker(
                header=header,
                ns=alarm.id,
                id=marker_type,
                type=marker_type,
                pose=self._build_pose(position_m + _TEXT_OFFSET_M * (marker_type == _TEXT), orientation),
                scale=self._build_vector("Vector3", scale_m),
                color=self._create_message("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=0.8),
                text=_format_label(alarm, location) if marker_type == _TEXT else "",
            )
            for marker_type, orientation, scale_m in _generate_shapes(location)
        ]

    def _convert_to_marker_frame(self, point: Point) -> np.ndarray:
        if not point.gps:
            return np.array(point.to_vector())
        self._local_origin = self._local_origin or point
        origin_m = self._local_origin.to_vector()
        axes = to_rotation_matrix(compute_level_orientation(EARTH_FRAME, origin_m))
        return np.asarray(np.subtract(point.to_vector(), origin_m) @ axes)

    def _build_marker(self, header: Any, **fields: Any) -> Any:
        """Return a Marker. Every field is given, because rosbags classes have no defaults."""
        create = self._create_message
        no_bytes = np.empty(0, np.uint8)
        defaults = {
            "ns": "",
            "id": 0,
            "type": _ARROW,
            "action": _ADD,
            "pose": self._build_pose((0, 0, 0), IDENTITY),
            "scale": self._build_vector("Vector3", (0, 0, 0)),
            "color": create("std_msgs/msg/ColorRGBA", r=0.0, g=0.0, b=0.0, a=0.0),
            "lifetime": create("builtin_interfaces/msg/Duration", sec=0, nanosec=0),
            "frame_locked": False,
            "points": [],
            "colors": [],
            "texture_resource": "",
            "texture": create("sensor_msgs/msg/CompressedImage", header=header, format="", data=no_bytes),
            "uv_coordinates": [],
            "text": "",
            "mesh_resource": "",
            "mesh_file": create("visualization_msgs/msg/MeshFile", filename="", data=no_bytes),
            "mesh_use_embedded_materials": False,
        }
        return create("visualization_msgs/msg/Marker", header=header, **{**defaults, **fields})

    def _build_pose(self, position_m: Iterable[float], orientation: Sequence[float]) -> Any:
        return self._create_message(
            "geometry_msgs/msg/Pose",
            position=self._build_vector("Point", position_m),
            orientation=self._build_vector("Quaternion", orientation),
        )

    def _build_vector(self, type_name: str, values: Iterable[float]) -> Any:
        return self._create_message(f"geometry_msgs/msg/{type_name}", **dict(zip("xyzw", map(float, values))))


def _select_alarms(alarms: Iterable[Alarm]) -> list[Alarm]:
    """Return the newest `MAX_ALARM_COUNT` alarms that require action, most urgent first."""
    newest = sorted((alarm for alarm in alarms if alarm.requires_action), key=lambda alarm: -alarm.raised_ns)
    return sort_by_urgency(newest[:MAX_ALARM_COUNT])


def _update_cache(cache: dict[str, tuple[Alarm, Any]], alarms: list[Alarm], build: Any) -> dict[str, Any]:
    """Return a cache of exactly `alarms`, calling `build(alarm, location)` for the new and changed ones."""
    return {
        alarm.id: cache[alarm.id]
        if alarm.id in cache and cache[alarm.id][0] is alarm
        else (alarm, build(alarm, alarm.location))
        for alarm in alarms
    }


def _generate_shapes(location: Location) -> Iterator[tuple[int, Sequence[float], Sequence[float]]]:
    """Yield the type, orientation and scale of each marker of `location`."""
    if location.covariance is not None:
        variances, axes = np.linalg.eigh(np.reshape(location.covariance, (3, 3)))
        rotation_vector = cv2.Rodrigues(axes * np.linalg.det(axes))[0].ravel()
        angle_rad = float(np.linalg.norm(rotation_vector))
        orientation = [*rotation_vector * np.sinc(angle_rad / (2 * math.pi)) / 2, math.cos(angle_rad / 2)]
        yield (
            _SPHERE,
            orientation,
            (2 * np.sqrt(CHI_SQUARE_95 * variances)).clip(min=_MIN_DIAMETER_M).tolist(),
        )
    elif location.azimuth_deg is not None:
        yield (
            _ARROW,
            build_quaternion(90 - location.azimuth_deg, -(location.elevation_deg or 0)),
            _BEARING_ARROW_M,
        )
    yield _TEXT, IDENTITY, (0, 0, _TEXT_HEIGHT_M)


def _format_label(alarm: Alarm, location: Location) -> str:
    lines = [f"{alarm.id} {alarm.evidence.class_name or alarm.kind}"]
    if alarm.placement:
        lines.append(alarm.placement.label)
    if location.position is None:
        lines.append("(camera position)")
    return "\n".join(lines)
