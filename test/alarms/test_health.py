from dataclasses import replace

import pytest

from alarm_driver import AlarmDriver, make_observation
from grid_perception.core.capture import MAP_FRAME, CameraPose, Capture
from grid_perception.core.observation import FrameStatus
from grid_perception.geometry.poses import Pose


@pytest.mark.parametrize(
    "status",
    [FrameStatus.NO_FRAMES, FrameStatus.FROZEN, FrameStatus.DARK, FrameStatus.WASHED_OUT, FrameStatus.NOISE],
)
def test_camera_fault_raises_one_alarm_and_records_one_gap_per_detector(tmp_path, status):
    driver = AlarmDriver(tmp_path, tasks=["switch", "safety"])
    for duration_s, phase_status in [(2, FrameStatus.CLEAR), (20, status), (3, FrameStatus.CLEAR)]:
        for _ in range(duration_s):
            driver.feed_frames([], 0.4, task="switch", status=phase_status)
            driver.feed_frames([], 0.6, task="safety", status=phase_status)
    assert (driver.raised_alarms, driver.event_names) == ([("camera_blind", "")], ["raised", "returned"])
    gaps = driver.read_stored_gaps()
    assert [round((gap.end_ns - gap.start_ns) / 1e9) for gap in gaps] == [21, 21]


def test_flash_late_camera_and_dark_photo_raise_no_alarm(tmp_path):
    driver = AlarmDriver(tmp_path, tasks=["switch"])
    driver.feed_frames([], 15, status=FrameStatus.NO_FRAMES)
    driver.feed_frames([], 1)
    driver.feed_frames([], 1, status=FrameStatus.WASHED_OUT)
    driver.feed_frames([], 1)
    driver.feed_frames([], 0.8, status=FrameStatus.DARK, is_photo=True)
    assert driver.events == []


@pytest.mark.parametrize("status", [FrameStatus.BLURRED, FrameStatus.OBSTRUCTED, FrameStatus.FOGGED])
def test_degraded_video_is_a_gap_while_brief_and_then_an_alarm_with_its_cause(tmp_path, status):
    driver = AlarmDriver(tmp_path)
    for duration_s, phase_status in [(1, FrameStatus.CLEAR), (6, status), (6, FrameStatus.CLEAR)]:
        driver.feed_frames([], duration_s, status=phase_status)
    assert driver.events == []
    assert [gap.reason for gap in driver.read_stored_gaps()] == [f"the picture was {status.value}"]
    for _ in range(42):
        driver.advance_time(0.2)
        observation = make_observation([], driver.now_ns, status=status)
        driver.engine.process_observation(replace(observation, detail="measured cause"))
    (alarm,) = driver.open_alarms
    assert (
        alarm.kind == "camera_blind" and status.value in alarm.message and "measured cause" in alarm.message
    )


def test_mostly_degraded_video_raises_camera_blind_despite_single_clear_frames(tmp_path):
    driver = AlarmDriver(tmp_path)
    for _ in range(6):
        driver.feed_frames([], 4, status=FrameStatus.BLURRED)
        driver.feed_frames([], 0.2)
    assert driver.event_names == ["raised"]


def test_repeated_views_of_open_sky_raise_no_alarm(tmp_path):
    driver = AlarmDriver(tmp_path)
    for _ in range(4):
        driver.feed_frames([], 6, status=FrameStatus.WASHED_OUT)
        driver.feed_frames([], 1)
    assert driver.events == []


def test_consecutive_unusable_photos_raise_camera_blind(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([], 1, status=FrameStatus.DARK, is_photo=True)
    assert driver.raised_alarms == [("camera_blind", "")]
    driver.feed_frames([], is_photo=True)
    assert driver.alarm_states == ["returned_unacknowledged"]


def test_camera_that_never_starts_raises_camera_blind(tmp_path):
    driver = AlarmDriver(tmp_path, tasks=["switch"])
    driver.feed_frames([], 35, status=FrameStatus.NO_FRAMES)
    assert driver.raised_alarms == [("camera_blind", "")]


@pytest.mark.parametrize("status", [None, FrameStatus.FAILED, FrameStatus.NOT_INSPECTED])
def test_dead_failing_or_hung_detector_raises_detector_silent(tmp_path, status):
    driver = AlarmDriver(tmp_path, tasks=["switch"])
    driver.feed_frames([], 1)
    if status is None:
        driver.advance_time(12)
    else:
        driver.feed_frames([], 12, status=status)
    assert driver.raised_alarms == [("detector_silent", "")]
    driver.feed_frames([], 1)
    assert driver.alarm_states == ["returned_unacknowledged"]


def test_detector_that_never_starts_raises_detector_silent(tmp_path):
    driver = AlarmDriver(tmp_path, tasks=["strand"])
    driver.advance_time(35)
    assert [alarm.message for alarm in driver.open_alarms] == ["The strand detector is silent"]


@pytest.mark.parametrize("jump_s", [0, 10**7, -(10**7)])
def test_paused_or_stepped_clock_raises_no_alarm(tmp_path, jump_s):
    driver = AlarmDriver(tmp_path, tasks=["switch"])
    driver.feed_frames([], 1)
    for _ in range(200):
        driver.engine.advance_time(driver.now_ns + jump_s * 10**9)
        driver.engine.process_observation(make_observation([], driver.now_ns, status=FrameStatus.NO_FRAMES))
    assert driver.events == []


def test_alarm_node_downtime_records_a_gap(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.now_ns -= 600 * 10**9
    driver.feed_frames([], 1)
    driver.engine.close()
    (gap,) = AlarmDriver(tmp_path).read_stored_gaps()
    assert (gap.reason, (gap.end_ns - gap.start_ns) // 10**9) == ("the alarm node was not running", 599)


def test_detector_that_never_returns_records_a_gap(tmp_path):
    driver = AlarmDriver(tmp_path, tasks=["switch"])
    driver.feed_frames([], 1)
    driver.advance_time(20)
    driver.engine.close()
    (gap,) = driver.read_stored_gaps()
    assert (gap.reason, (gap.end_ns - gap.start_ns) // 10**9) == ("the detector was silent", 20)


def test_outage_of_detector_without_video_records_a_gap(tmp_path):
    driver = AlarmDriver(tmp_path, tasks=["strand"])
    for _ in range(2):
        driver.feed_frames([], 2, task="strand", status=FrameStatus.NO_FRAMES, is_photo=True)
        driver.advance_time(6)
    driver.engine.close()
    assert [(gap.end_ns - gap.start_ns) // 10**9 for gap in driver.read_stored_gaps()] == [6]


def test_each_dropped_photo_records_a_gap(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([], 0.6, task="strand", status=FrameStatus.NOT_INSPECTED, is_photo=True)
    driver.advance_time(5)
    assert len(driver.read_stored_gaps()) == 3


def test_gap_of_unusable_photo_has_its_name_and_its_own_position(tmp_path):
    driver = AlarmDriver(tmp_path)
    photo = make_observation([], driver.now_ns, "strand", FrameStatus.BLURRED, is_photo=True)
    capture = Capture(CameraPose(MAP_FRAME, (12.0, 5.0, 30.0), 1.0, 1.0))
    driver.engine.process_observation(replace(photo, frame_id="tower_7/DJI_0001.JPG", capture=capture))
    driver.advance_time(5)
    (gap,) = driver.read_stored_gaps()
    assert gap.source == "tower_7/DJI_0001.JPG"
    assert gap.start_pose == gap.end_pose == Pose(12, 5)


@pytest.mark.parametrize(
    ("first_status", "expected_sources"),
    [(FrameStatus.CLEAR, ["b.mp4"]), (FrameStatus.DARK, ["a.mp4", "b.mp4"])],
)
def test_gap_does_not_span_two_videos(tmp_path, first_status, expected_sources):
    driver = AlarmDriver(tmp_path)
    for name, status in [("a.mp4", first_status)] * 2 + [("b.mp4", FrameStatus.DARK)] * 2:
        observation = make_observation([], driver.now_ns + 10**9, "strand", status, camera=name)
        driver.feed_observation(replace(observation, frame_id=name))
    driver.engine.close()
    gaps = [(gap.source, gap.end_ns - gap.start_ns) for gap in driver.read_stored_gaps()]
    assert gaps == [(source, 10**9) for source in expected_sources]


@pytest.mark.parametrize(("silent_s", "expected_gaps"), [(2, []), (6, [("the detector was silent", 6)])])
def test_detector_outage_records_a_gap(tmp_path, silent_s, expected_gaps):
    driver = AlarmDriver(tmp_path, tasks=["safety"])
    driver.feed_frames([], 1, task="safety")
    driver.advance_time(silent_s)
    driver.feed_frames([], 6, task="safety")
    stored_gaps = driver.read_stored_gaps()
    assert [(gap.reason, (gap.end_ns - gap.start_ns) // 10**9) for gap in stored_gaps] == expected_gaps
