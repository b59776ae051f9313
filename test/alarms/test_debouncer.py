import math

import pytest

from alarm_driver import (
    NORTH,
    START_NS,
    AlarmDriver,
    FakeDetection,
    make_observation,
    make_switch,
    render_wall_jpeg,
)
from grid_perception.core.observation import FrameStatus


@pytest.fixture
def driver(tmp_path):
    return AlarmDriver(tmp_path)


@pytest.mark.parametrize(
    ("detection", "expected_kinds"),
    [
        (FakeDetection("helmet"), []),
        (FakeDetection("insulator"), []),
        (make_switch(3), []),
        (make_switch(math.nan), []),
        (make_switch(45, kind="selector"), []),
        (make_switch(15), ["switch_not_thrown"]),
        (FakeDetection("no_helmet"), ["no_helmet"]),
        (FakeDetection("fuse_open"), ["fuse_open"]),
        (FakeDetection("plate_unsealed"), ["plate_unsealed"]),
        (FakeDetection("loose_strand"), ["strand_defect"]),
        (FakeDetection("insulator_flashover"), ["insulator_defect"]),
        (FakeDetection("insulator_crack"), ["insulator_defect"]),
        (FakeDetection("sheath_damage"), ["strand_defect"]),
        (FakeDetection("bird_nest"), ["line_obstruction"]),
        (FakeDetection("foreign_object"), ["line_obstruction"]),
    ],
)
def test_continuously_detected_object_raises_at_most_one_alarm(driver, detection, expected_kinds):
    driver.feed_frames([detection], 20)
    assert [kind for kind, _ in driver.raised_alarms] == expected_kinds


def test_two_objects_raise_two_alarms(driver):
    driver.feed_frames([FakeDetection("no_helmet", "a"), FakeDetection("no_helmet", "b", (125, 100))], 2)
    assert len(driver.raised_alarms) == 2


def test_switch_in_motion_raises_no_alarm(driver):
    for angle_deg in [0, 0, 12, 20, 30, 40, 50, 60, 70, 78, 90, 90, 78, 70, 60, 50, 40, 30, 20, 12] * 3:
        driver.feed_frames([make_switch(angle_deg)])
    assert driver.events == []


def test_pending_transition_expires_between_detections(driver):
    driver.feed_frames([make_switch(45)], 1)
    driver.feed_frames([], 3)
    driver.feed_frames([make_switch(45)], 1)
    assert driver.events == []


def test_single_misclassified_frame_neither_delays_nor_clears_alarm(driver):
    for angle_deg in [45, 45, 45, 0] * 3 + [45] + [0, 0, 0, 45] * 5:
        driver.feed_frames([make_switch(angle_deg)])
    assert driver.event_names == ["raised"]
    assert driver.events[0].stamp_ns - START_NS < 2.5e9


@pytest.mark.parametrize(
    ("detections", "status"),
    [
        ([], FrameStatus.CLEAR),
        ([make_switch(math.nan)], FrameStatus.CLEAR),
        ([make_switch(0, "other", (300, 100))], FrameStatus.CLEAR),
        ([make_switch(0)], FrameStatus.DARK),
    ],
)
def test_only_positive_evidence_clears_alarm(driver, detections, status):
    driver.move_to(NORTH)
    driver.feed_frames([make_switch(45)], 3, jpeg=render_wall_jpeg())
    driver.feed_frames(detections, 30, status=status)
    assert driver.open_alarms[0].active
    driver.feed_frames([make_switch(0)], 2, jpeg=render_wall_jpeg())
    assert driver.alarm_states[0] == "returned_unacknowledged"


def test_duplicate_frame_is_counted_once(driver):
    driver.feed_frames([FakeDetection("no_helmet", score=0.5)], 5, stamp_ns=START_NS)
    assert driver.events == []


def test_zero_stamps_fall_back_to_arrival_time_and_warn(driver):
    driver.feed_frames([make_switch(45)], 1.6, stamp_ns=0)
    assert driver.events == []
    driver.feed_frames([make_switch(45)], 1, stamp_ns=0)
    assert driver.event_names == ["raised"]
    assert "zero" in driver.engine.get_warnings()[0]


def test_looping_bag_raises_the_same_alarm_on_each_pass(driver):
    for lap in range(3):
        for frame_index in range(50):
            detections = [make_switch(45, f"lap{lap}")] if 20 < frame_index < 40 else []
            driver.feed_frames(detections, stamp_ns=10**18 + frame_index * 200_000_000)
        assert len(driver.raised_alarms) == lap + 1


def test_photo_bypasses_debouncing(driver):
    driver.feed_frames([FakeDetection("broken_strand", "a", score=0.4)], is_photo=True)
    driver.feed_frames([FakeDetection("broken_strand", "b", score=0.4)], is_photo=True)
    driver.feed_frames([], task="strand", is_photo=True)
    assert [(alarm.active, alarm.confirmed) for alarm in driver.open_alarms] == [(True, True)] * 2


def test_confident_single_frame_defect_raises_unconfirmed_alarm(driver):
    driver.feed_frames(
        [
            FakeDetection("broken_strand", "confident"),
            FakeDetection("broken_strand", "weak", (300, 100), score=0.4),
        ]
    )
    assert [alarm.confirmed for alarm in driver.open_alarms] == [False]
    driver.feed_frames([FakeDetection("broken_strand", "confident")])
    assert driver.event_names == ["raised", "confirmed"]


def test_evidence_uses_a_frame_with_an_image(driver):
    driver.feed_frames([make_switch(45)], 3, jpeg=render_wall_jpeg())
    driver.feed_frames([FakeDetection("no_helmet", "late")], 1)
    driver.feed_frames([FakeDetection("no_helmet", "late")], jpeg=render_wall_jpeg(1))
    assert [driver.engine.get_evidence_image(alarm.evidence.picture) for alarm in driver.open_alarms] == [
        render_wall_jpeg(),
        render_wall_jpeg(1),
    ]
    assert driver.open_alarms[0].evidence.model_hash == "c0ffee"


def feed_head(driver, rate_hz, class_names, score=0.9):
    """Feed one frame at `rate_hz` for each class name of one head. None gives an empty frame."""
    for class_name in class_names:
        detections = [FakeDetection(class_name, score=score)] if class_name else []
        driver.feed_observation(make_observation(detections, driver.now_ns + 10**9 // rate_hz, "safety"))


@pytest.mark.parametrize("rate_hz", [1, 5, 30, 60])
@pytest.mark.parametrize("frame_count", [1, 2])
def test_confident_violation_in_few_frames_is_raised_unconfirmed(driver, rate_hz, frame_count):
    feed_head(driver, rate_hz, ["no_helmet"] * frame_count + [None] * (2 * rate_hz))
    assert [(alarm.kind, alarm.confirmed) for alarm in driver.open_alarms] == [("no_helmet", False)]


@pytest.mark.parametrize("rate_hz", [1, 5, 30, 60])
@pytest.mark.parametrize(("class_name", "score"), [(None, 0.45), ("helmet", 0.9)])
def test_weak_or_contradicted_frame_raises_no_alarm(driver, rate_hz, class_name, score):
    feed_head(driver, rate_hz, [class_name] * (4 * rate_hz) + ["no_helmet"] + [None] * (2 * rate_hz), score)
    driver.engine.close()
    assert driver.events == []


@pytest.mark.parametrize("earlier_frame_count", [0, 4])
@pytest.mark.parametrize(
    ("rate_hz", "expected_confirmed"), [(1, [False]), (2, []), (5, []), (30, []), (60, [])]
)
def test_single_probable_detection_is_raised_only_at_a_low_frame_rate(
    driver, rate_hz, earlier_frame_count, expected_confirmed
):
    feed_head(
        driver, rate_hz, [None] * earlier_frame_count + ["no_helmet"] + [None] * (2 * rate_hz), score=0.5
    )
    driver.engine.close()
    assert [alarm.confirmed for alarm in driver.open_alarms] == expected_confirmed


@pytest.mark.parametrize(("rate_hz", "expected_alarm_count"), [(1, 1), (60, 0)])
def test_weak_scores_accumulate_only_across_independent_frames(driver, rate_hz, expected_alarm_count):
    feed_head(driver, rate_hz, ["no_helmet"] * 2 + [None] * (2 * rate_hz), score=0.45)
    assert len(driver.open_alarms) == expected_alarm_count


@pytest.mark.parametrize(("bare_frame_count", "expected_confirmed"), [(3, False), (5, True)])
def test_flickering_violation_is_raised_while_in_view(driver, bare_frame_count, expected_confirmed):
    feed_head(driver, 60, (["no_helmet"] * bare_frame_count + ["helmet"] * 2) * 40)
    assert [(alarm.active, alarm.confirmed) for alarm in driver.open_alarms] == [(True, expected_confirmed)]


@pytest.mark.parametrize("is_shutdown", [True, False])
def test_violation_in_the_last_frame_of_a_stream_is_raised(driver, is_shutdown):
    feed_head(driver, 30, ["no_helmet"])
    if is_shutdown:
        driver.engine.close()
    else:
        driver.advance_time(3)
    assert [alarm.kind for alarm in driver.read_stored_alarms()] == ["no_helmet"]
