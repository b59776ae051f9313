"""Builders for the alarm node's messages, for rclpy and for bags."""

from __future__ import annotations

import math
from typing import Any, Iterable

import numpy as np

from grid_perception.alarms.records import Alarm, AlarmEvent, AssetResult
from grid_perception.alarms.state_machine import collapse_floods
from grid_perception.core.observation import Observation
from grid_perception.geometry.locations import Location, Point
from grid_perception.geometry.poses import Pose
from grid_perception.messages.header import MessageFactory, build_header, build_time
from grid_perception.site.structures import StructureLocation
from grid_perception.site.switch_positions import SwitchState

SCADA_TYPE = "grid_perception/msg/ScadaPositions"


def parse_scada_positions(message: Any) -> dict[str, str]:
    """Return the position names in a ScadaPositions message, by asset name."""
    return {entry.asset: entry.position for entry in message.positions}


class AlarmMessageBuilder:
    """Converts alarm records to ROS messages, which `create_message` instantiates."""

    def __init__(self, create_message: MessageFactory) -> None:
        self._create_message = create_message

    def build_alarm_list(self, alarms: Iterable[Alarm], stamp_ns: int) -> Any:
        """Return an AlarmList message: most urgent first, with one entry for each flood."""
        return self._create_package_message(
            "AlarmList",
            header=build_header(self._create_message, stamp_ns),
            alarms=[self._build_alarm(alarm) for alarm in collapse_floods(alarms)],
        )

    def build_event(self, event: AlarmEvent) -> Any:
        """Return the AlarmEvent message for `event`."""
        return self._create_package_message(
            "AlarmEvent",
            header=build_header(self._create_message, event.stamp_ns),
            event=event.event,
            alarm=self._build_alarm(event.alarm),
            stored=event.stored,
        )

    def build_switch_states(self, observation: Observation, states: list[SwitchState]) -> Any:
        """Return a SwitchStates message with the stamp and frame id of `observation`."""
        return self._create_package_message(
            "SwitchStates",
            header=build_header(self._create_message, observation.stamp_ns, observation.frame_id),
            switches=[self._build_switch_state(state) for state in states],
        )

    def build_asset_result(self, result: AssetResult) -> Any:
        """Return the AssetResult message for `result`."""
        fields = result.model_dump(exclude={"station", "stamp_ns"})
        return self._create_package_message("AssetResult", **fields)

    def _build_switch_state(self, state: SwitchState) -> Any:
        return self._create_package_message(
            "SwitchState",
            track=state.track_id,
            asset=state.asset,
            angle_deg=state.angle_deg,
            uncertainty_deg=state.uncertainty_deg,
            position=state.position.name,
            throw_fraction=state.position.throw_fraction,
            double_point=state.position.double_point,
            validity=state.position.validity,
            expected=state.expected,
            verification=state.verification,
        )

    def _build_alarm(self, alarm: Alarm) -> Any:
        evidence = alarm.evidence
        return self._create_package_message(
            "Alarm",
            id=alarm.id,
            kind=alarm.kind,
            priority=alarm.priority,
            state=alarm.state.value,
            active=alarm.active,
            confirmed=alarm.confirmed,
            message=alarm.message,
            group=alarm.group,
            count=alarm.count,
            possible_repeat_of=alarm.possible_repeat_of,
            merged_into=alarm.merged_into,
            verdict=alarm.verdict,
            user=alarm.user,
            note=alarm.note,
            asset=alarm.subject.asset,
            station=alarm.subject.station,
            camera=evidence.camera,
            model_hash=evidence.model_hash,
            score=evidence.score,
            box=np.array(evidence.box or [math.nan] * 4, np.float32),
            pose=[self._build_robot_pose(evidence.pose)] if evidence.pose else [],
            location=[self._build_location(alarm.location)] if alarm.location else [],
            placement=[self._build_placement(alarm.placement)] if alarm.placement else [],
            raised=build_time(self._create_message, alarm.raised_ns),
            user_time=build_time(self._create_message, alarm.user_ns),
            shelved_until=build_time(self._create_message, alarm.shelved_until_ns or 0),
        )

    def _build_robot_pose(self, pose: Pose) -> Any:
        fields = {"frame_id": "", **pose._asdict(), "yaw_deg": _to_float(pose.yaw_deg)}
        return self._create_package_message("RobotPose", **fields)

    def _build_location(self, location: Location) -> Any:
        return self._create_package_message(
            "Location",
            method=location.method,
            gps=location.camera.gps,
            frame_id=location.frame_id,
            position=_to_coordinates(location.position),
            covariance=np.array(location.covariance or [math.nan] * 9, np.float64),
            camera=_to_coordinates(location.camera),
            azimuth_deg=_to_float(location.azimuth_deg),
            elevation_deg=_to_float(location.elevation_deg),
        )

    def _build_placement(self, placement: StructureLocation) -> Any:
        return self._create_package_message(
            "Placement",
            line=placement.line,
            structure=placement.structure,
            span=list(placement.span or ()),
            along_span_m=_to_float(placement.along_span_m),
            height_m=_to_float(placement.height_m),
        )

    def _create_package_message(self, type_name: str, **fields: Any) -> Any:
        return self._create_message(f"grid_perception/msg/{type_name}", **fields)


def _to_float(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _to_coordinates(point: Point | None) -> np.ndarray:
    return np.array([_to_float(value) for value in point[:3]] if point else [math.nan] * 3)
