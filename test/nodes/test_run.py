"""End-to-end tests of `grid-perception run`, from images to alarms over DDS."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.core.boxes import compute_iou
from grid_perception.core.frame import Frame
from grid_perception.sources.bag_writer import BagWriter
from grid_perception.sources.photos import read_photo
from pose_messages import MessageBuilder
from ros_rig import TIMEOUT_S, create_image_message, get_parent_pids, wait_until
from synthetic_images import render_red_boxes

pytest.importorskip("rclpy", reason="needs ROS")
from grid_perception.msg import AlarmEvent, AlarmList
from grid_perception.srv import Acknowledge
from vision_msgs.msg import Detection2DArray

from grid_perception.nodes.conversions import to_time_message
from grid_perception.nodes.player import Player, route_bag_messages
from grid_perception.sources.bags import Bag

BAG_START_NS = 1_690_000_000 * 10**9  # years before the wall clock
CAMERA_TOPIC = "/camera/image_raw"


@pytest.fixture
def fixed_box_profile(tmp_path):
    write_fixed_box_bundle(tmp_path / "model")
    (tmp_path / "profile.yaml").write_text("detectors: [safety]\nmodels: {safety: {model: model}}")
    return tmp_path / "profile.yaml"


def write_bag(path, images, period_s=0.2):
    with BagWriter(path) as writer:
        for index, pixels in enumerate(images):
            stamp_ns = BAG_START_NS + round(index * period_s * 1e9)
            writer.write_frame("/recorded", Frame(pixels, stamp_ns, "camera"))
    return path


def write_synthetic_bag(path):
    return write_bag(path, (render_red_boxes(seed=index) for index in range(15)))


def list_raised_alarms(events, kind="no_helmet"):
    return [event.alarm for event in events if event.event == "raised" and event.alarm.kind == kind]


def parse_child_pids(process, name_pattern):
    """Return the pid of each start of the matching child processes, from the supervisor's log."""
    return [int(pid) for pid in re.findall(rf"{name_pattern} started with pid (\d+)", process.log)]


def find_running_children(process):
    return set(parse_child_pids(process, r"\w+")) & set(get_parent_pids())


def load_no_helmet_photo(dataset_directory):
    """Return the validation photo without any helmet whose smallest head is widest, and its xyxy boxes."""
    coco = json.loads((dataset_directory / "val.json").read_text())
    no_helmet_id = next(category["id"] for category in coco["categories"] if category["name"] == "no_helmet")
    heads_by_image = defaultdict(list)
    for annotation in coco["annotations"]:
        heads_by_image[annotation["image_id"]].append(annotation)
    min_head_widths = {
        image_id: min(head["bbox"][2] for head in heads)
        for image_id, heads in heads_by_image.items()
        if all(head["category_id"] == no_helmet_id for head in heads)
    }
    image_id = max(min_head_widths, key=min_head_widths.get)
    file_name = next(image["file_name"] for image in coco["images"] if image["id"] == image_id)
    photo = read_photo(next(dataset_directory.rglob(Path(file_name).name)))
    xywh = np.float32([head["bbox"] for head in heads_by_image[image_id]])
    return photo, np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def test_real_photos_from_another_process_raise_one_alarm_per_head_and_match_replay(
    ros, shared_data, tmp_path
):
    photo, head_boxes = load_no_helmet_photo(shared_data / "helmets")
    noise = np.random.default_rng(0).integers(-1, 2, (20, *photo.pixels.shape))
    bag_path = write_bag(tmp_path / "bag", (photo.pixels + noise).clip(0, 255).astype(np.uint8))
    arguments = ["replay", bag_path, "--profile", "patrol_robot", "--data-dir", tmp_path / "replayed"]
    output = subprocess.check_output([sys.executable, "-m", "grid_perception", *arguments])
    replayed_events = [json.loads(line) for line in output.splitlines()]
    assert {(event["kind"], event["state"]) for event in replayed_events} == {("no_helmet", "unacknowledged")}

    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    events = ros.collect_messages(AlarmEvent, "/alarm_node/events")
    # A slow start-up on a loaded machine must not raise camera_blind or detector_silent.
    (tmp_path / "params.yaml").write_text("alarm_node: {ros__parameters: {start_up_s: 3600.0}}")
    process = ros.run_profile("patrol_robot", bag=bag_path, params_file=tmp_path / "params.yaml")
    # The player waits only for the nodes, so suspend it until they have also discovered this test.
    (player_pid,) = wait_until(lambda: parse_child_pids(process, "bag"), "the player to start")
    os.kill(player_pid, signal.SIGSTOP)
    try:
        ros.wait_for_discovery("/safety_detector")
        ros.wait_for_discovery("/alarm_node")
    finally:
        os.kill(player_pid, signal.SIGCONT)
    wait_until(lambda: "has ended" in process.log and len(events) >= len(replayed_events), "the alarms")
    assert results
    for result in results:
        assert "no_helmet" in [detection.results[0].hypothesis.class_id for detection in result.detections]
    assert len(list_raised_alarms(events)) == len(events) == len(replayed_events)
    live_boxes = np.float32([alarm.box for alarm in list_raised_alarms(events)])
    replayed_boxes = np.float32([event["box"] for event in replayed_events])
    assert (compute_iou(live_boxes, replayed_boxes).max(axis=0) > 0.85).all()
    assert ((compute_iou(live_boxes, head_boxes) > 0.5).sum(axis=0) == 1).all()


@pytest.mark.parametrize("use_sim_time", ["true", "false"])
def test_old_bag_raises_same_alarm_on_each_playback(ros, fixed_box_profile, tmp_path, use_sim_time):
    events = ros.collect_messages(AlarmEvent, "/alarm_node/events")
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    ros.run_profile(fixed_box_profile, use_sim_time=use_sim_time)
    ros.wait_for_discovery("/alarm_node")
    last_stamp = to_time_message(BAG_START_NS + 28 * 10**8)
    with Bag(write_synthetic_bag(tmp_path / "bag")) as bag:
        topic_types, messages = route_bag_messages(bag, CAMERA_TOPIC, "")
        player = Player(ros.node, topic_types)
        player.wait_for_nodes(["safety"])
        player.play_messages(messages)
        alarm = wait_until(lambda: list_raised_alarms(events), "the alarm of the first playback")[0]
        wait_until(lambda: results and results[-1].header.stamp == last_stamp, "the last frame's result")
        response = ros.call_service(
            Acknowledge, "/alarm_node/acknowledge", id=alarm.id, user="test", close=True
        )
        assert response.accepted
        _, messages = route_bag_messages(bag, CAMERA_TOPIC, "")
        player.play_messages(messages)
        wait_until(lambda: len(list_raised_alarms(events)) > 1, "the alarm of the second playback")
    first_alarm, second_alarm = list_raised_alarms(events)
    assert list(first_alarm.box) == list(second_alarm.box)
    assert first_alarm.raised.sec // 10 == second_alarm.raised.sec // 10 == BAG_START_NS // 10**10


def test_player_publishes_camera_info_beside_remapped_images(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write_frame(
            "/front/image/compressed", Frame(np.zeros((8, 8, 3), np.uint8), 1), compressed=True
        )
        writer.write_message("/front/camera_info", 1, MessageBuilder().build_camera_info())
    with Bag(tmp_path / "bag") as bag:
        _, messages = route_bag_messages(bag, "camera/image_raw", "")
        assert {message.topic for message in messages} == {"camera/image_raw", "camera/camera_info"}


def test_player_waits_until_detector_has_discovered_alarm_node(ros, fixed_box_profile, tmp_path):
    """Check that playback waits, since the alarm would otherwise be raised without an evidence image."""
    events = ros.collect_messages(AlarmEvent, "/alarm_node/events")
    diagnostics = ros.monitor_diagnostics("safety_detector")
    alarm_process = ros.start_node("alarm_node", data_dir=tmp_path / "data")
    ros.wait_for_discovery("/alarm_node")
    with Bag(write_synthetic_bag(tmp_path / "bag")) as bag:
        topic_types, messages = route_bag_messages(bag, CAMERA_TOPIC, "")
        player = Player(ros.node, topic_types)
        # The player has discovered the alarm node, but the detector cannot while it is suspended.
        alarm_process.send_signal(signal.SIGSTOP)
        try:
            ros.run_profile(fixed_box_profile, only="detectors")
            wait_until(lambda: CAMERA_TOPIC in diagnostics.get_value("subscriptions", ""), "the detector")
        finally:
            # The delay exceeds the player's fixed discovery delay. A correct player passes with any value.
            threading.Timer(1.6, alarm_process.send_signal, [signal.SIGCONT]).start()
        player.wait_for_nodes(["safety"])
        assert "alarm_node" in diagnostics.get_value("heard_by").split()
        player.play_messages(messages)
    wait_until(lambda: events, "the alarm")
    assert [event.event for event in events] == ["raised"]


def test_zero_stamps_raise_alarm_and_respawned_nodes_restore_it(ros, fixed_box_profile):
    # The list is latched, whereas an event may be published before a new node discovers this test.
    alarm_lists = ros.collect_messages(AlarmList, "/alarm_node/alarms", latched=True)
    results = ros.collect_messages(Detection2DArray, "/safety_detector/detections")
    process = ros.run_profile(fixed_box_profile)

    def list_no_helmet_alarms():
        return [alarm for message in alarm_lists for alarm in message.alarms if alarm.kind == "no_helmet"]

    camera = ros.create_camera()
    with ros.stream_messages(camera, lambda index: create_image_message(render_red_boxes(seed=index), 0)):
        alarm_id = wait_until(list_no_helmet_alarms, "the alarm")[0].id
        first_track_id = wait_until(lambda: results, "detections")[0].detections[0].id
        for name in ("safety", "alarms"):
            os.kill(parse_child_pids(process, name)[0], signal.SIGKILL)
        wait_until(lambda: len(parse_child_pids(process, "alarms")) == 2, "the alarm node to respawn")
        alarm_lists.clear()
        wait_until(lambda: results[-1].detections[0].id != first_track_id, "a new track id")
        wait_until(
            lambda: alarm_lists and alarm_id in [alarm.id for alarm in alarm_lists[-1].alarms],
            "the restored alarm",
        )
    assert process.stop(signal.SIGTERM) == 0
    assert "Traceback" not in process.log
    assert "was killed" not in process.log
    assert not find_running_children(process)


def test_nodes_exit_when_supervisor_is_killed(ros, fixed_box_profile):
    process = ros.run_profile(fixed_box_profile)
    wait_until(lambda: parse_child_pids(process, "alarms"), "the nodes to start")
    process.kill()
    wait_until(lambda: not find_running_children(process), "the nodes to exit")


def test_invalid_value_in_parameter_file_exits_with_status_2(ros, fixed_box_profile, tmp_path):
    (tmp_path / "params.yaml").write_text("safety_detector: {ros__parameters: {min_score: 50}}")
    process = ros.run_profile(fixed_box_profile, params_file=tmp_path / "params.yaml")
    assert process.wait(TIMEOUT_S) == 2
    assert "min_score cannot be 50" in process.log
