"""Tests `patrol` with a simulated pan-tilt unit, over DDS."""

import contextlib
import math
import sys
import time

import pytest

from ros_rig import TIMEOUT_S

pytest.importorskip("rclpy", reason="needs ROS")

import grid_perception.msg as messages
import rclpy
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from sensor_msgs.msg import JointState
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import JointTrajectory

from grid_perception.core.errors import UserError
from grid_perception.nodes.conversions import to_observation_message, to_time_message
from grid_perception.nodes.pan_tilt import PanTiltClient, PanTiltSettings
from grid_perception.site.camera_direction import CameraDirection
from pan_tilt_station import PANS_DEG, make_view_observation, write_pan_tilt_site

YAW_ERROR_DEG = 22  # over half the angle between two views


class SimulatedUnit:
    """Moves its joints 10° towards the last trajectory's end in each joint state, within `max_pan_deg`."""

    def __init__(self, ros, max_pan_deg=170):
        self.positions_deg = [0.0, 0.0]
        self._max_pan_deg = max_pan_deg
        self._commands = ros.collect_messages(JointTrajectory, "/pan_tilt_controller/joint_trajectory")
        publisher = ros.node.create_publisher(JointState, "/joint_states", 10)
        self.stream = ros.stream_messages(publisher, self._advance_joints)

    def _advance_joints(self, _):
        if self._commands:
            command = self._commands[-1]
            targets_rad = dict(zip(command.joint_names, command.points[-1].positions))
            for index, name in enumerate(("pan_joint", "tilt_joint")):
                target_deg = min(math.degrees(targets_rad[name]), self._max_pan_deg)
                self.positions_deg[index] += max(-10, min(target_deg - self.positions_deg[index], 10))
        pan_rad, tilt_rad = map(math.radians, self.positions_deg)
        return JointState(name=["wheel", "tilt_joint", "pan_joint"], position=[3.0, tilt_rad, pan_rad])


def create_transform(parent, child, axis, angle_deg):
    stamped = TransformStamped(child_frame_id=child)
    stamped.header.frame_id, stamped.header.stamp = parent, to_time_message(time.time_ns())
    stamped.transform.rotation.w = math.cos(math.radians(angle_deg / 2))
    setattr(stamped.transform.rotation, axis, math.sin(math.radians(angle_deg / 2)))
    return stamped


def test_patrol_aims_at_each_of_three_identical_cabinets(ros):
    site_path, unit = write_pan_tilt_site(ros.directory), SimulatedUnit(ros)

    def create_tf_message(_):
        pan_deg, tilt_deg = unit.positions_deg
        links = [
            ("map", "base_link", "z", 90 + YAW_ERROR_DEG),
            ("base_link", "pan_link", "z", pan_deg),
            ("pan_link", "camera_link", "y", tilt_deg),
            ("camera_link", "half_optical", "z", -90),
            ("half_optical", "lens", "x", -90),
        ]
        return TFMessage(transforms=[create_transform(*link) for link in links])

    def create_observation_message(_):
        offsets_deg = {
            name: abs(unit.positions_deg[0] + YAW_ERROR_DEG - pan) for name, pan in PANS_DEG.items()
        }
        angles_deg = (0, 45 if offsets_deg["right"] < 5 else 0, 0) if min(offsets_deg.values()) < 5 else ()
        return to_observation_message(make_view_observation(time.time_ns(), None, angles_deg))

    parameters = {"pixelate_faces": False, "detector_silent.delay_s": 3600, "asset_not_seen.delay_s": 3600}
    ros.start_node("alarm_node", data_dir=ros.directory / "data", site=site_path, **parameters)
    program = "from grid_perception.nodes.patrol import main; exit(main(lambda node: lambda *_: True))"
    assignments = f"site:={site_path}", f"inspect_timeout_s:={TIMEOUT_S}", f"pan_tilt.timeout_s:={TIMEOUT_S}"
    with contextlib.ExitStack() as stack:
        stack.enter_context(unit.stream)
        for message_class, topic, create_message in (
            (TFMessage, "/tf", create_tf_message),
            (messages.Observation, "/switch_detector/observations", create_observation_message),
        ):
            publisher = ros.node.create_publisher(message_class, topic, 10)
            stack.enter_context(ros.stream_messages(publisher, create_message, period_s=0.2))
        options = [part for assignment in assignments for part in ("-p", assignment)]
        patrol = ros.start_process(sys.executable, "-c", program, "--ros-args", *options)
        assert patrol.wait(3 * TIMEOUT_S) == 1, patrol.log
    results = [line.split("\t")[1:3] for line in patrol.log.splitlines() if "\t" in line]
    assert results == [[f"Q{number}", "abnormal" if number == 8 else "normal"] for number in range(1, 10)]
    assert unit.positions_deg == pytest.approx([-40 - YAW_ERROR_DEG, 10])


def test_absent_stuck_or_silent_unit_times_out(ros):
    rclpy.init()
    node = Node("aiming")
    try:
        client = PanTiltClient(node, PanTiltSettings(timeout_s=1.5))
        with pytest.raises(UserError, match="no node subscribes to /pan_tilt_controller/joint_trajectory"):
            client.wait_for_controller(0.2)
        unit = SimulatedUnit(ros, max_pan_deg=20)
        with unit.stream:
            client.wait_for_controller(TIMEOUT_S)
            assert not client.aim_camera(CameraDirection(40, 0))
        assert not client.aim_camera(CameraDirection(20, 0))
    finally:
        node.destroy_node()
        rclpy.shutdown()
