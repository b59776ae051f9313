"""End-to-end test: a simulated robot patrols a rendered substation, with the real nodes and models."""

import json
import math
import subprocess
import sys
import time

import pytest

from ros_rig import TIMEOUT_S, create_image_message, wait_for_future, wait_until

pytest.importorskip("rclpy", reason="needs ROS")

import grid_perception.msg as messages
from geometry_msgs.msg import PoseWithCovarianceStamped
from grid_perception.action import Inspect
from rclpy.action import ActionClient
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock

import rendered_patrol
from grid_perception.core.frame import Frame
from grid_perception.journal.database import open_journal
from grid_perception.nodes.conversions import to_time_message
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.sources.message_types import get_typestore

FRAME_PERIOD_NS = 250_000_000


class SimulatedRobot:
    """Publishes /clock, poses and images, and records them to a bag.

    It waits for the result of each frame, so that the outcome does not depend on the machine's speed.
    """

    def __init__(self, ros, bag_writer):
        self.now_ns = 1_700_000_000 * 10**9
        self._ros = ros
        self._bag_writer = bag_writer
        self._clock_publisher = ros.node.create_publisher(Clock, "/clock", 10)
        self._pose_publisher = ros.node.create_publisher(PoseWithCovarianceStamped, "/amcl_pose", 10)
        self._camera = ros.create_camera()
        self._switch_states = ros.collect_messages(messages.SwitchStates, "/alarm_node/switch_states")
        self._observations = {
            task: ros.collect_messages(messages.Observation, f"/{task}_detector/observations")
            for task in ("switch", "safety")
        }
        self._inspect_client = ActionClient(ros.node, Inspect, "/alarm_node/inspect")

    def wait_for_nodes(self):
        """Publish the start time until the nodes are connected to every topic and to the action client."""

        def publish_clock_and_check_ready():
            self._publish_clock()
            return (
                all(self._observations.values())
                and self._pose_publisher.get_subscription_count()
                and self._camera.get_subscription_count()
            )

        wait_until(publish_clock_and_check_ready, "the nodes")
        assert self._inspect_client.wait_for_server(TIMEOUT_S)
        self._ros.wait_for_discovery("/alarm_node")

    def publish_pose(self, station_index, offset):
        """Publish and record the pose at `offset` from a station."""
        x, y, yaw_deg = rendered_patrol.get_robot_pose(station_index, offset)
        message = PoseWithCovarianceStamped()
        message.header.stamp = to_time_message(self.now_ns)
        pose = message.pose.pose
        pose.position.x, pose.position.y = float(x), float(y)
        half_yaw_rad = math.radians(yaw_deg / 2)
        pose.orientation.z, pose.orientation.w = math.sin(half_yaw_rad), math.cos(half_yaw_rad)
        self._pose_publisher.publish(message)
        bag_message = get_typestore().deserialize_cdr(
            serialize_message(message), "geometry_msgs/msg/PoseWithCovarianceStamped"
        )
        self._bag_writer.write_message("/amcl_pose", self.now_ns, bag_message)

    def publish_frame(self, station_index, offset):
        """Publish and record the image at `offset` from a station, and wait for its results."""
        self._advance_clock(FRAME_PERIOD_NS)
        pixels = rendered_patrol.capture_image(station_index, offset, seed=self.now_ns)
        self._bag_writer.write_frame(
            "/camera/image_raw", Frame(pixels, self.now_ns, "camera"), compressed=True
        )
        self._camera.publish(create_image_message(pixels, self.now_ns))
        stamp = to_time_message(self.now_ns)

        def has_result(results):
            return any(result.header.stamp == stamp for result in results[-5:])

        wait_until(lambda: has_result(self._switch_states), "the switch states")
        wait_until(lambda: has_result(self._observations["safety"]), "the safety result")

    def simulate_camera_outage(self, duration_s):
        """Advance the clock without frames, by one second for each heartbeat of the detectors."""
        for _ in range(duration_s):
            self._advance_clock(10**9)
            self._wait_for_heartbeats()

    def inspect_station(self, station_index, offset):
        """Publish frames until an Inspect goal finishes, and return the result of each asset."""
        goal = Inspect.Goal(station=rendered_patrol.STATION_NAMES[station_index], timeout_s=6.0)
        handle = wait_for_future(self._inspect_client.send_goal_async(goal), "the goal response")
        result_future = handle.get_result_async()
        while not result_future.done():
            self.publish_frame(station_index, offset)
        return {asset.asset: asset.result for asset in result_future.result().result.assets}

    def _wait_for_heartbeats(self):
        counts = {task: len(observations) for task, observations in self._observations.items()}
        wait_until(lambda: all(len(self._observations[task]) > counts[task] for task in counts), "heartbeats")

    def _publish_clock(self):
        self._clock_publisher.publish(Clock(clock=to_time_message(self.now_ns)))

    def _advance_clock(self, step_ns):
        self.now_ns += step_ns
        self._publish_clock()
        time.sleep(0.02)


@pytest.mark.slow
def test_live_patrol_and_replay_detect_exactly_the_expected_faults(ros):
    site_path = rendered_patrol.write_site_file(ros.directory)
    bag_path = ros.directory / "patrol"
    results = {}
    events = ros.collect_messages(messages.AlarmEvent, "/alarm_node/events")
    with BagWriter(bag_path) as writer:
        robot = SimulatedRobot(ros, writer)
        process = ros.run_profile(
            "patrol_robot", site=site_path, pose_topic="/amcl_pose", use_sim_time="true"
        )
        robot.wait_for_nodes()
        for station_index, (right_m, forward_m, left_deg) in enumerate(rendered_patrol.STOP_OFFSETS):
            for remaining_m in (2, 1.2, 0.8, 0.4, 0):
                offset = right_m - remaining_m, forward_m, left_deg
                robot.publish_pose(station_index, offset)
                robot.publish_frame(station_index, offset)
            results.update(robot.inspect_station(station_index, offset))
            if station_index == 3:
                robot.publish_pose(station_index, (2, 0, 0))
                robot.simulate_camera_outage(7)
        process.stop()

    assert len(results) == 30
    faults = {asset: result for asset, result in results.items() if result != "normal"}
    assert faults == {"Q15": "abnormal", "Q23": "abnormal", "Q32": "not_seen", "Q51": "abnormal"}
    raised_alarms = [(event.alarm.kind, event.alarm.asset) for event in events if event.event == "raised"]
    assert sorted(raised_alarms) == rendered_patrol.EXPECTED_ALARMS

    options = ["--profile", "patrol_robot", "--site", site_path, "--data-dir", ros.directory / "replay"]
    output = subprocess.check_output([sys.executable, "-m", "grid_perception", "replay", bag_path, *options])
    replayed_events = [
        (record["kind"], record["asset"] or "", record["state"])
        for record in map(json.loads, output.splitlines())
    ]
    assert replayed_events == [(event.alarm.kind, event.alarm.asset, event.alarm.state) for event in events]
    for directory_name in ("data", "replay"):
        with open_journal(ros.directory / directory_name) as journal:
            assert {record.asset: record.result for record in journal.read_results()} == results
