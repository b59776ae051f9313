"""Aims a pan-tilt camera through ros2_control's joint trajectory controller."""

from __future__ import annotations

import math
import time
from typing import Any

from pydantic import Field
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.geometry.poses import Pose, compute_angle_difference_deg
from grid_perception.geometry.rotations import compute_yaw_and_elevation_deg, rotate_vector
from grid_perception.geometry.transforms import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE, TransformBuffer
from grid_perception.nodes.action_client import spin_until
from grid_perception.nodes.conversions import get_message_class
from grid_perception.site.camera_direction import CameraDirection

_SETTLING_TIME_S = 0.5  # within the tolerance, so that an overshoot or a blurred frame does not count
_MIN_MOVE_DURATION_S = 0.2
_RESEND_DELAY_S = 2.0  # after the end of a move: the controller's subscription may be best-effort
_TF_TIMEOUT_S = 2.0
_BEST_EFFORT_QOS = QoSProfile(depth=20, reliability=ReliabilityPolicy.BEST_EFFORT)


class PanTiltSettings(StrictModel):
    """The `pan_tilt` parameters of the patrol node."""

    controller: str = Field(
        default="pan_tilt_controller", description="Name of the JointTrajectoryController"
    )
    pan_joint: str = Field(default="pan_joint", description="Name of the pan joint")
    tilt_joint: str = Field(default="tilt_joint", description="Name of the tilt joint")
    pan_positive_left: bool = Field(default=True, description="A positive pan position turns the camera left")
    tilt_positive_down: bool = Field(default=True, description="A positive tilt position turns it down")
    zero_pan_deg: float = Field(default=0.0, description="The camera's pan_deg with the pan joint at 0")
    zero_tilt_deg: float = Field(default=0.0, description="The camera's tilt_deg with the tilt joint at 0")
    speed_deg_s: float = Field(default=45.0, gt=0, description="Mean speed of the joint that moves farther")
    tolerance_deg: float = Field(default=1.0, gt=0, description="Maximum error of a joint that has arrived")
    timeout_s: float = Field(default=20.0, gt=0, description="Timeout of one move")


class PanTiltClient:
    """Publishes a trajectory for each move, and confirms its end from `joint_states`.

    The controller's action is not used, since by default it reports success without checking the position.
    """

    def __init__(self, node: Node, settings: PanTiltSettings) -> None:
        self.home_direction = CameraDirection(settings.zero_pan_deg, settings.zero_tilt_deg)
        self._node = node
        self._settings = settings
        self._joint_names = [settings.pan_joint, settings.tilt_joint]
        self._positions_deg: dict[str, float] = {}  # by joint name, since they were last discarded
        self._publisher = node.create_publisher(JointTrajectory, f"{settings.controller}/joint_trajectory", 1)
        node.create_subscription(JointState, "joint_states", self._on_joint_states, _BEST_EFFORT_QOS)

    def wait_for_controller(self, timeout_s: float) -> None:
        """Wait for the controller and both joints' positions, and raise UserError after `timeout_s`."""
        if not spin_until(self._node, self._publisher.get_subscription_count, timeout_s):
            raise UserError(f"no node subscribes to {self._publisher.topic_name}; set pan_tilt.controller")
        if not self._wait_for_positions(time.monotonic() + timeout_s):
            missing_names = " and ".join(
                name for name in self._joint_names if name not in self._positions_deg
            )
            raise UserError(f"joint_states has no {missing_names}; set pan_tilt.pan_joint and tilt_joint")

    def aim_camera(self, direction: CameraDirection) -> bool:
        """Move the camera to `direction`, and return whether it settled there within the timeout."""
        settings, home = self._settings, self.home_direction
        targets_deg = [
            (direction.pan_deg - home.pan_deg) * (1 if settings.pan_positive_left else -1),
            (direction.tilt_deg - home.tilt_deg) * (-1 if settings.tilt_positive_down else 1),
        ]
        deadline_s = time.monotonic() + settings.timeout_s
        resend_s, arrival_s = 0.0, None
        while positions_deg := self._wait_for_positions(deadline_s):
            now_s, errors_deg = (
                time.monotonic(),
                map(compute_angle_difference_deg, positions_deg, targets_deg),
            )
            if resend_s and max(errors_deg) <= settings.tolerance_deg:
                arrival_s = arrival_s or now_s
                if now_s - arrival_s >= _SETTLING_TIME_S:
                    return True
                continue
            arrival_s = None
            if now_s >= resend_s:
                resend_s = now_s + self._publish_move(positions_deg, targets_deg) + _RESEND_DELAY_S
        return False

    def _publish_move(self, positions_deg: list[float], targets_deg: list[float]) -> float:
        """Publish a trajectory whose stamp of 0 starts it at once, and return its duration in seconds."""
        distance_deg = max(abs(target - position) for position, target in zip(positions_deg, targets_deg))
        duration_s = max(distance_deg / self._settings.speed_deg_s, _MIN_MOVE_DURATION_S)
        point = JointTrajectoryPoint(
            positions=[math.radians(target_deg) for target_deg in targets_deg],
            velocities=[0.0, 0.0],  # These select cubic interpolation, which starts and stops smoothly.
            time_from_start=Duration(seconds=duration_s).to_msg(),
        )
        self._publisher.publish(JointTrajectory(joint_names=self._joint_names, points=[point]))
        return duration_s

    def _wait_for_positions(self, deadline_s: float) -> list[float] | None:
        """Return the next position of both joints, or None once the steady clock passes `deadline_s`."""
        self._positions_deg = {}
        if not spin_until(self._node, lambda: len(self._positions_deg) == 2, deadline_s - time.monotonic()):
            return None
        return [self._positions_deg[name] for name in self._joint_names]

    def _on_joint_states(self, message: Any) -> None:
        for name, position_rad in zip(message.name, message.position):
            if name in self._joint_names and math.isfinite(position_rad):
                self._positions_deg[name] = math.degrees(position_rad)


def lookup_robot_pose(node: Node, frame_id: str) -> Pose | None:
    """Return the current pose of the robot's base in `frame_id` from tf, or None if tf does not give it."""
    try:
        message_class = get_message_class(TF_TYPE)
    except ImportError:
        return None
    buffer = TransformBuffer()

    def lookup_base() -> Any:
        base_id = buffer.find_base_frame("")
        return buffer.lookup_transform(frame_id, base_id, None) if base_id else None

    # /tf is costly in Python, so it is read only for the duration of this call.
    static_qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    subscriptions = [
        node.create_subscription(message_class, topic, buffer.add_transforms, qos)
        for topic, qos in ((TF_TOPIC, _BEST_EFFORT_QOS), (STATIC_TF_TOPIC, static_qos))
    ]
    try:
        if not spin_until(node, lookup_base, _TF_TIMEOUT_S):
            return None
    finally:
        for subscription in subscriptions:
            node.destroy_subscription(subscription)
    base = lookup_base()
    yaw_deg, _ = compute_yaw_and_elevation_deg(rotate_vector(base.rotation, (1.0, 0.0, 0.0)))
    return Pose(base.translation_m[0], base.translation_m[1], yaw_deg)
