"""Replay of bags and photos, the comparison with expected alarms, and the `replay` command."""

import json
import subprocess
import sys
import time
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from alarm_driver import START_NS, AlarmDriver
from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.cli.replay import _override_models
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.journal.database import open_journal
from grid_perception.profiles.profile import Profile
from grid_perception.replay.expectations import (
    Expectations,
    RaisedAlarm,
    RaisedAlarmCollector,
    compare_alarms,
)
from grid_perception.replay.inputs import Recording
from grid_perception.replay.runner import ReplayRunner
from grid_perception.site.model import NO_SITE
from grid_perception.sources.bags import Bag
from grid_perception.sources.message_types import create_header, create_message
from grid_perception.sources.read_errors import raise_error
from synthetic_images import RedBoxInspector, render_red_boxes

if sys.version_info < (3, 10):
    pytest.skip("writing bags requires a rosbags release for Python 3.10 or later", allow_module_level=True)

from grid_perception.sources.bag_writer import BagWriter, create_image_message

PROFILE = Profile(detectors=["safety"], alarms={"pixelate_faces": False})
HEAD_BOX = (100, 80, 140, 120)


def create_gps_fix(stamp_ns, longitude):
    return create_message(
        "sensor_msgs/msg/NavSatFix",
        header=create_header(stamp_ns),
        status=create_message("sensor_msgs/msg/NavSatStatus", status=0, service=1),
        latitude=30.6,
        longitude=longitude,
        altitude=40.0,
        position_covariance=np.zeros(9),
        position_covariance_type=0,
    )


def write_bag(
    path,
    duration_s=4,
    head_interval_s=(1, 3),
    dropout_interval_s=(0, 0),
    get_stamp_ns=lambda time_ns: time_ns,
    copy_count=1,
):
    """Write a bag of frames and GPS fixes at 10 Hz, and return its `path`."""
    with BagWriter(path) as bag:
        for index in range(duration_s * 10):
            time_s, time_ns = index / 10, START_NS + index * 10**8
            stamp_ns = get_stamp_ns(time_ns)
            bag.write_message("/gps/fix", time_ns, create_gps_fix(stamp_ns, 114.3 + index * 1e-5))
            if dropout_interval_s[0] <= time_s < dropout_interval_s[1]:
                continue
            boxes = [HEAD_BOX] if head_interval_s[0] <= time_s < head_interval_s[1] else []
            image = create_image_message(Frame(render_red_boxes(*boxes, seed=index), stamp_ns))
            for _ in range(copy_count):
                bag.write_message("/front/image", time_ns, image)
    return path


def replay_bag(bag_path, data_dir, as_live=False):
    """Replay a bag through a RedBoxInspector, and return the raised alarms."""
    collector, recording = RaisedAlarmCollector(), Recording(bag_path, PROFILE, raise_error)
    inspectors = {"safety": RedBoxInspector()}
    ReplayRunner(recording, PROFILE, NO_SITE, inspectors, data_dir, [collector], as_live).run()
    return collector.alarms


@pytest.mark.parametrize(
    "bag_options",
    [
        {},
        {"get_stamp_ns": lambda _: 0},
        {"get_stamp_ns": lambda time_ns: time_ns - 10**17},
        {"copy_count": 2},
    ],
    ids=["normal", "zero stamps", "offset stamps", "duplicates"],
)
def test_alarm_and_its_time_do_not_depend_on_stamps_or_duplicates(tmp_path, bag_options):
    ((time_s, alarm),) = replay_bag(write_bag(tmp_path / "bag", **bag_options), tmp_path / "data")
    assert (alarm.kind, alarm.evidence.box) == ("no_helmet", HEAD_BOX)
    assert alarm.evidence.pose.x == pytest.approx(114.3001, abs=1e-6)
    assert time_s == pytest.approx(1.35, abs=0.06)


def test_camera_dropout_raises_camera_blind_and_records_gap(tmp_path):
    bag_path = write_bag(tmp_path / "bag", duration_s=12, head_interval_s=(0, 0), dropout_interval_s=(2, 9))
    assert [alarm.kind for _, alarm in replay_bag(bag_path, tmp_path / "data")] == ["camera_blind"]
    with open_journal(tmp_path / "data") as journal:
        assert [(gap.end_ns - gap.start_ns) / 1e9 for gap in journal.read_gaps()] == [7.1]


@pytest.mark.parametrize(("as_live", "expected_frame_count"), [(False, 40), (True, 9)])
def test_as_live_drops_frames_of_slow_detector(tmp_path, monkeypatch, as_live, expected_frame_count):
    half_second_steps_ns = iter(range(0, 10**12, 5 * 10**8))
    monkeypatch.setattr(time, "perf_counter_ns", lambda: next(half_second_steps_ns))
    assert len(replay_bag(write_bag(tmp_path / "bag"), tmp_path / "data", as_live)) == 1
    with open_journal(tmp_path / "data") as journal:
        assert journal.get_metadata("frames") == {"safety": expected_frame_count}


def test_as_live_photo_overflow_records_same_reason_as_live_worker(tmp_path, monkeypatch):
    minute_steps_ns = iter(range(0, 10**15, 60 * 10**9))
    monkeypatch.setattr(time, "perf_counter_ns", lambda: next(minute_steps_ns))
    photo_directory = tmp_path / "photos"
    photo_directory.mkdir()
    for index in range(34):  # one in progress, 32 queued and one more
        cv2.imwrite(str(photo_directory / f"{index}.png"), render_red_boxes(seed=index))
    replay_bag(photo_directory, tmp_path / "data", as_live=True)
    with open_journal(tmp_path / "data") as journal:
        (gap,) = journal.read_gaps()
    assert "the photo queue was full" in gap.reason


def test_unreadable_photo_records_gap_and_replay_continues(tmp_path):
    photo_directory = tmp_path / "photos"
    photo_directory.mkdir()
    (photo_directory / "1.jpg").write_bytes(b"corrupt")
    (photo_directory / "2.png").write_bytes(cv2.imencode(".png", render_red_boxes(HEAD_BOX))[1].tobytes())
    recording = Recording(photo_directory, PROFILE, lambda error: None)
    ReplayRunner(recording, PROFILE, NO_SITE, {"safety": RedBoxInspector()}, tmp_path).run()
    with open_journal(tmp_path) as journal:
        assert [alarm.evidence.frame_id for alarm in journal.read_alarms()] == ["2.png"]
        assert ["1.jpg" in gap.reason for gap in journal.read_gaps()] == [True]


def test_replay_overwrites_replay_journal_but_not_robot_journal(tmp_path):
    bag_path = write_bag(tmp_path / "bag")
    assert [replay_bag(bag_path, tmp_path / "data")[0].alarm.id for _ in range(2)] == ["alarm-1"] * 2
    AlarmDriver(tmp_path / "robot").engine.close()
    with pytest.raises(UserError, match="a robot's journal"):
        replay_bag(bag_path, tmp_path / "robot")


def test_each_alarm_matches_at_most_one_expectation(tmp_path):
    ((_, alarm),) = replay_bag(write_bag(tmp_path / "bag"), tmp_path / "data")
    expectations = Expectations(
        alarms=["no_helmet", {"kind": "no_helmet", "from_s": 4, "within_s": 2}, "fuse_open"]
    )
    comparison = compare_alarms(expectations, [RaisedAlarm(time_s, alarm) for time_s in (5, 20, 30)], 1800)
    assert [raised and raised.time_s for _, raised in comparison.pairs] == [20, 5, None]
    assert "false alarms: 1 in 1800 s, or 2.0 an hour" in comparison.format_lines()
    assert not comparison.passed


@pytest.mark.parametrize(
    ("expectations_yaml", "failure_count"), [("- no_helmet", 0), ("- no_helmet\n- fuse_open", 1)]
)
def test_replay_command_writes_events_junit_and_bag(tmp_path, expectations_yaml, failure_count):
    bag_path, model = write_bag(tmp_path / "bag"), write_fixed_box_bundle(tmp_path / "model")
    (tmp_path / "profile.yaml").write_text(f"detectors: [safety]\nmodels: {{safety: {{model: {model}}}}}")
    (tmp_path / "expected.yaml").write_text(expectations_yaml)
    file_names_by_option = {
        "profile": "profile.yaml",
        "expect": "expected.yaml",
        "junit": "junit.xml",
        "mcap": "out",
        "data-dir": "data",
    }
    options = [f"--{option}={tmp_path / file_name}" for option, file_name in file_names_by_option.items()]
    command = [sys.executable, "-m", "grid_perception", "replay", bag_path, *options]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == failure_count, result.stderr
    (event,) = map(json.loads, result.stdout.splitlines())
    assert (event["kind"], event["state"], event["asset"]) == ("no_helmet", "unacknowledged", None)
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall("testcase/failure")) == failure_count
    with Bag(tmp_path / "out") as output_bag:
        event_messages = output_bag.read_messages(["/alarm_node/events"])
        assert [message.deserialise_message().alarm.id for message in event_messages] == [event["id"]]
        payloads = [message.to_cdr() for message in output_bag.read_messages(["/safety_detector/detections"])]
    assert len(payloads) == 40

    serialization = pytest.importorskip("rclpy.serialization", reason="the remaining checks require ROS")
    from vision_msgs.msg import Detection2DArray

    (detection,) = serialization.deserialize_message(payloads[0], Detection2DArray).detections
    assert (detection.results[0].hypothesis.class_id, detection.bbox.size_x) == ("no_helmet", 80)


def test_junit_is_valid_with_control_characters_in_the_name(tmp_path):
    compare_alarms(Expectations(alarms=[]), [], 1).write_junit(tmp_path / "junit.xml", "巡检\x1b[2J")
    assert ElementTree.parse(tmp_path / "junit.xml").find("testcase").get("classname") == r"巡检\x1b[2J"


def test_model_option_replaces_the_bundle_of_its_task(tmp_path):
    bundle_directory = write_fixed_box_bundle(tmp_path / "a=b")
    cv2.imwrite(str(tmp_path / "photo.png"), render_red_boxes())
    (tmp_path / "profile.yaml").write_text("detectors: [safety]\nalarms: {pixelate_faces: false}")
    arguments = [
        "replay",
        tmp_path / "photo.png",
        "--profile",
        tmp_path / "profile.yaml",
        "--data-dir",
        tmp_path / "data",
    ]
    command = [sys.executable, "-m", "grid_perception", *arguments, "--model", f"safety={bundle_directory}"]
    assert [json.loads(line)["kind"] for line in subprocess.check_output(command).splitlines()] == [
        "no_helmet"
    ]


@pytest.mark.parametrize(
    "assignments", [["bundle"], ["safety="], ["strand=bundle"], ["safety=a", "safety=b"]]
)
def test_invalid_model_option_is_rejected(assignments):
    with pytest.raises(UserError, match="--model"):
        _override_models(PROFILE, assignments)


def test_bag_whose_gps_loses_its_fix_raises_input_stale(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for index in range(10):
            time_ns = START_NS + index * 10**9
            bag.write_message("/gps/fix", time_ns, create_gps_fix(time_ns, 114.3 if index < 3 else np.nan))
            bag.write_frame("/front/image", Frame(render_red_boxes(seed=index), time_ns))
    collector, recording = RaisedAlarmCollector(), Recording(tmp_path / "bag", PROFILE, raise_error)
    ReplayRunner(
        recording, PROFILE, NO_SITE, {"safety": RedBoxInspector()}, tmp_path / "data", [collector]
    ).run()
    assert [raised.alarm.kind for raised in collector.alarms] == ["input_stale"]
