"""Tests of the alarm node's process, which receives observations over DDS."""

import itertools
import json
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from alarm_driver import (
    FakeDetection,
    make_observation,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.journal.database import JOURNAL_NAME, open_journal
from ros_rig import TIMEOUT_S, wait_for_future, wait_until

pytest.importorskip("rclpy", reason="needs ROS")

import grid_perception.msg as messages
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from grid_perception.action import Inspect
from grid_perception.srv import Acknowledge, Shelve
from nav_msgs.msg import Odometry
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import NavSatFix
from std_msgs.msg import Bool, Empty

from grid_perception.nodes.conversions import to_observation_message, to_time_message

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# The long delay prevents a detector_silent alarm when machine load stalls the fake detector.
DEFAULT_PARAMETERS = {"pixelate_faces": False, "detector_silent.delay_s": 3600}


def start_alarm_node(ros, **parameters):
    return ros.start_node(
        "alarm_node", data_dir=ros.directory / "data", **{**DEFAULT_PARAMETERS, **parameters}
    )


def stream_observations(ros, task, detections, **fields):
    """Return a context manager that publishes `detections` repeatedly, as the detector of `task`."""
    publisher = ros.node.create_publisher(messages.Observation, f"/{task}_detector/observations", 10)
    return ros.stream_messages(
        publisher,
        lambda _: to_observation_message(make_observation(detections, time.time_ns(), task, **fields)),
    )


def collect_alarm_lists(ros):
    return ros.collect_messages(messages.AlarmList, "/alarm_node/alarms", latched=True)


def wait_for_alarms(alarm_lists, state):
    """Return the alarms in `state`, once the latest alarm list has any."""
    return wait_until(
        lambda: alarm_lists and [alarm for alarm in alarm_lists[-1].alarms if alarm.state == state],
        f"an alarm in the state {state}",
    )


def write_site_file(directory):
    path = directory / "site.yaml"
    path.write_text(make_two_station_site(directory).model_dump_json())
    return path


def publish_north_station_pose(ros):
    pose = PoseWithCovarianceStamped()
    pose.pose.pose.orientation.z = pose.pose.pose.orientation.w = 0.5**0.5
    publisher = ros.node.create_publisher(PoseWithCovarianceStamped, "/amcl_pose", LATCHED_QOS)
    publisher.publish(pose)
    return publisher


def test_alarm_accepts_service_and_cli_commands_and_persists_after_sigkill(ros):
    # The object is equipment, since a person gets a new alarm after a restart.
    alarm_lists = collect_alarm_lists(ros)
    events = ros.collect_messages(messages.AlarmEvent, "/alarm_node/events")
    lock_states = ros.collect_messages(Bool, "/alarm_node/hold")
    process = start_alarm_node(ros, hold_kinds="[fuse_open]")
    with stream_observations(ros, "safety", [FakeDetection("fuse_open")]):
        (alarm,) = wait_for_alarms(alarm_lists, "unacknowledged")
        wait_until(lambda: lock_states and lock_states[-1].data, "the motion lock")
        assert not ros.call_service(Acknowledge, "/alarm_node/acknowledge", id=alarm.id).accepted
        assert ros.call_service(Acknowledge, "/alarm_node/acknowledge", id=alarm.id, user="operator").accepted
        process.stop(signal.SIGKILL)
        alarm_lists.clear()
        lock_states.clear()

        process = start_alarm_node(ros, hold_kinds="[fuse_open]")
        ros.wait_for_discovery("/alarm_node")
        (restored_alarm,) = wait_for_alarms(alarm_lists, "acknowledged")
        assert (restored_alarm.id, restored_alarm.user) == (alarm.id, "operator")
        wait_until(lambda: lock_states and not lock_states[-1].data, "the release of the motion lock")
        arguments = ["alarms", "out-of-service", alarm.id, "--data-dir", ros.directory / "data"]
        subprocess.run([sys.executable, "-m", "grid_perception", *arguments], check=True)
        wait_for_alarms(alarm_lists, "out_of_service")
        for request in ({"action": Shelve.Request.RESTORE}, {"duration_s": 0.5}):
            assert ros.call_service(Shelve, "/alarm_node/shelve", id=alarm.id, user="o", **request).accepted
        wait_until(lambda: events and events[-1].event == "shelf_expired", "the shelving to expire")
        for verdict, state in [
            (Acknowledge.Request.REJECT, "suppressed"),
            (Acknowledge.Request.CONFIRM, "acknowledged"),
        ]:
            assert ros.call_service(
                Acknowledge, "/alarm_node/acknowledge", id=alarm.id, user="o", verdict=verdict
            ).accepted
            (judged_alarm,) = wait_for_alarms(alarm_lists, state)
        assert judged_alarm.verdict == "confirmed"
    assert all(event.stored for event in events)
    assert process.stop(signal.SIGTERM) == 0
    assert "Traceback" not in process.log
    with open_journal(ros.directory / "data") as journal:
        assert [stored_alarm.id for stored_alarm in journal.read_alarms()] == [alarm.id]


@pytest.mark.parametrize("pose_class", [Odometry, NavSatFix])
def test_alarm_includes_robot_pose(ros, pose_class):
    pose = pose_class()
    if pose_class is NavSatFix:
        pose.status.status, pose.longitude = 0, 12.5
    else:
        pose.pose.pose.position.x = 12.5
    alarm_lists = collect_alarm_lists(ros)
    track_ids = itertools.count()
    pose_publisher = ros.node.create_publisher(pose_class, "/pose", qos_profile_sensor_data)
    observation_publisher = ros.node.create_publisher(
        messages.Observation, "/strand_detector/observations", 10
    )
    start_alarm_node(ros, pose_topic="/pose")

    def publish_defect_and_get_alarm_poses():
        pose_publisher.publish(pose)
        if observation_publisher.get_subscription_count() and pose_publisher.get_subscription_count():
            defect = FakeDetection("broken_strand", str(next(track_ids)))
            observation = make_observation([defect], time.time_ns(), is_photo=True)
            observation_publisher.publish(to_observation_message(observation))
        return alarm_lists and [alarm.pose[0] for alarm in alarm_lists[-1].alarms if alarm.pose]

    alarm_pose = wait_until(publish_defect_and_get_alarm_poses, "an alarm with a pose")[0]
    assert (alarm_pose.x, alarm_pose.gps) == (12.5, pose_class is NavSatFix)


def test_heartbeat_and_detector_watchdog_run_without_clock_messages(ros):
    alarm_lists = collect_alarm_lists(ros)
    lock_states = ros.collect_messages(Bool, "/alarm_node/hold")
    start_alarm_node(ros, use_sim_time=True, detectors="[strand]", start_up_s=2)
    assert [alarm.kind for alarm in wait_for_alarms(alarm_lists, "unacknowledged")] == ["detector_silent"]
    wait_until(lambda: len(lock_states) > 10, "heartbeats")
    assert not any(state.data for state in lock_states)


def test_unwritable_journal_is_reported_and_alarms_are_still_published(ros):
    (ros.directory / "data").write_text("a file at the path of the journal's directory")
    alarm_lists = collect_alarm_lists(ros)
    diagnostics = ros.monitor_diagnostics("alarm_node")
    start_alarm_node(ros)
    with stream_observations(ros, "safety", [FakeDetection("no_helmet")]):
        wait_for_alarms(alarm_lists, "unacknowledged")
    diagnostics.wait_for_message("not being stored")


def test_inspect_action_succeeds_aborts_times_out_and_cancels(ros):
    publish_north_station_pose(ros)
    switch_states = ros.collect_messages(messages.SwitchStates, "/alarm_node/switch_states")
    lock_states = ros.collect_messages(Bool, "/alarm_node/hold")
    waypoint_releases = ros.collect_messages(Empty, "/input_at_waypoint/input")
    scada_publisher = ros.node.create_publisher(messages.ScadaPositions, "/alarm_node/scada_positions", 10)
    scada_message = messages.ScadaPositions(positions=[messages.ScadaPosition(asset="Q1", position="on")])
    client = ActionClient(ros.node, Inspect, "/alarm_node/inspect")
    start_alarm_node(ros, site=write_site_file(ros.directory), pose_topic="/amcl_pose", release_waypoint=True)
    ros.wait_for_discovery("/alarm_node")

    def send_goal(**fields):
        return wait_for_future(client.send_goal_async(Inspect.Goal(**fields)), "the goal response")

    def wait_for_result(handle):
        return wait_for_future(handle.get_result_async(), "the action result")

    observation_stream = stream_observations(
        ros, "switch", make_switch_row(90, 45, 0), jpeg=render_wall_jpeg()
    )
    with observation_stream, ros.stream_messages(scada_publisher, lambda _: scada_message):
        wait_until(
            lambda: switch_states and switch_states[-1].switches[0].verification == "agrees",
            "the SCADA verification",
        )
        double_points = [(switch.asset, switch.double_point) for switch in switch_states[-1].switches]
        assert double_points == [("Q1", 2), ("Q2", 0), ("Q3", 1)]
        wait_until(lambda: waypoint_releases, "the release of the waypoint")
        assert client.wait_for_server(TIMEOUT_S)
        result = wait_for_result(send_goal(timeout_s=float(TIMEOUT_S))).result
        assert (result.station, result.all_normal) == ("North", False)
        assert [asset.result for asset in result.assets] == ["normal", "abnormal", "normal"]

    assert "did you mean North" in wait_for_result(send_goal(station="Nroth")).result.message
    result = wait_for_result(send_goal(timeout_s=0.5)).result
    assert {asset.result for asset in result.assets} == {"not_seen"}
    lock_states.clear()
    handle = send_goal(timeout_s=3600.0)
    wait_until(lambda: len(lock_states) > 3 and lock_states[-1].data, "the motion lock")
    wait_for_future(handle.cancel_goal_async(), "the cancel response")
    assert wait_for_result(handle).status == GoalStatus.STATUS_CANCELED
    wait_until(lambda: not lock_states[-1].data, "the release of the motion lock")


def test_patrol_inspects_each_station_and_reports_unreachable_station(ros):
    """Replace Nav2 by a stub that reaches only the station at x = 0."""
    publish_north_station_pose(ros)
    site_path = write_site_file(ros.directory)
    switch_states = ros.collect_messages(messages.SwitchStates, "/alarm_node/switch_states")
    scada_publisher = ros.node.create_publisher(messages.ScadaPositions, "/alarm_node/scada_positions", 10)
    dead_link_message = messages.ScadaPositions(positions=[messages.ScadaPosition(asset="Q2")])
    # Under load, the automatic inspection before the patrol would time out. Goals have their own timeout.
    start_alarm_node(ros, site=site_path, pose_topic="/amcl_pose", **{"asset_not_seen.delay_s": 3600})
    navigation_stub = "lambda goal, timeout_s: goal.pose.position.x == 0"
    program = f"from grid_perception.nodes.patrol import main; exit(main(lambda node: {navigation_stub}))"
    ros_arguments = ["--ros-args", "-p", f"site:={site_path}", "-p", "inspect_timeout_s:=60"]
    observation_stream = stream_observations(ros, "switch", make_switch_row(0, 0, 0), jpeg=render_wall_jpeg())
    with observation_stream, ros.stream_messages(scada_publisher, lambda _: dead_link_message):
        wait_until(
            lambda: switch_states and switch_states[-1].switches[1].verification == "cannot verify",
            "the SCADA report",
        )
        patrol = ros.start_process(sys.executable, "-c", program, *ros_arguments)
        assert patrol.wait(TIMEOUT_S) == 1
    results = [line.split("\t")[2] for line in patrol.log.splitlines() if "\t" in line]
    assert results == ["normal", "unverified", "normal", "not_visited", *["not_seen"] * 3]
    arguments = ["alarms", "--json", "--data-dir", ros.directory / "data"]
    output = subprocess.check_output([sys.executable, "-m", "grid_perception", *arguments])
    alarms = [json.loads(line) for line in output.splitlines()]
    assert [alarm["asset"] for alarm in alarms if alarm["kind"] != "input_stale"] == ["Q4", "Q5", "Q6"]


def test_blocked_journal_engages_motion_lock_and_dead_pose_topic_raises_input_stale(ros):
    pose_publisher = publish_north_station_pose(ros)
    alarm_lists = collect_alarm_lists(ros)
    lock_states = ros.collect_messages(Bool, "/alarm_node/hold")
    diagnostics = ros.monitor_diagnostics("alarm_node")
    process = start_alarm_node(ros, pose_topic="/amcl_pose", **{"input_stale.delay_s": 0})
    wait_until(lambda: diagnostics.get_value("pose") == "ok", "the pose")
    wait_until(lambda: lock_states and not lock_states[-1].data, "a heartbeat")

    blocker = sqlite3.connect(ros.directory / "data" / JOURNAL_NAME, timeout=TIMEOUT_S)
    blocker.execute("BEGIN IMMEDIATE")
    ros.node.destroy_publisher(pose_publisher)
    wait_until(lambda: sum(state.data for state in lock_states[-3:]) == 3, "heartbeats that lock the robot")
    blocker.close()

    (alarm,) = wait_for_alarms(alarm_lists, "unacknowledged")
    assert (alarm.kind, alarm.message) == (
        "input_stale",
        "The pose input is stale: no publisher on /amcl_pose",
    )
    wait_until(lambda: diagnostics.get_value("pose") == "stale", "the pose diagnostic")
    wait_until(lambda: not lock_states[-1].data, "the release of the motion lock")
    process.stop()
    with open_journal(ros.directory / "data") as journal:
        assert "the alarm node was stalled" in [gap.reason for gap in journal.read_gaps()]


def test_photo_result_that_arrives_during_a_stall_is_not_displaced_by_video(ros):
    alarm_lists = collect_alarm_lists(ros)
    switch_states = ros.collect_messages(messages.SwitchStates, "/alarm_node/switch_states")
    publisher = ros.node.create_publisher(messages.Observation, "/switch_detector/observations", 1000)
    process = start_alarm_node(ros)

    def publish_observation(detections, **fields):
        publisher.publish(to_observation_message(make_observation(detections, time.time_ns(), **fields)))

    wait_until(lambda: publish_observation([]) or switch_states, "the alarm node")
    process.send_signal(signal.SIGSTOP)
    try:
        publish_observation(make_switch_row(45), is_photo=True)
        for _ in range(300):
            publish_observation([])
    finally:
        process.send_signal(signal.SIGCONT)
    assert [alarm.kind for alarm in wait_for_alarms(alarm_lists, "unacknowledged")] == ["switch_not_thrown"]


def test_diagnostics_report_clock_jump_and_detector_restart(ros):
    diagnostics = ros.monitor_diagnostics("alarm_node")
    clock_publisher = ros.node.create_publisher(Clock, "/clock", 1)
    start_alarm_node(ros, use_sim_time=True)
    with ros.stream_messages(
        clock_publisher, lambda index: Clock(clock=to_time_message(10**18 + index % 20 * 10**12))
    ):
        diagnostics.wait_for_message("the clock jumped")

    def replace_publisher_and_check_warning():
        publisher = ros.node.create_publisher(messages.Observation, "/safety_detector/observations", 10)
        diagnostics.wait_for_updates(2)  # The node polls the ROS graph before each status.
        ros.node.destroy_publisher(publisher)
        return "the safety detector has restarted" in diagnostics.get_value("message")

    wait_until(replace_publisher_and_check_warning, "the restart warning")
