"""Plays seeded random scenes of known faults, and checks the alarm engine's three invariants.

1. Absence of evidence is never "normal".
2. Only a verified association suppresses or clears an alarm.
3. No fault is stored only as a count.
"""

import random
from typing import NamedTuple

import pytest

from alarm_driver import AlarmDriver, FakeDetection, make_box, make_observation, render_wall_jpeg
from grid_perception.core.observation import FrameStatus
from grid_perception.geometry.poses import Pose

VISIT_COUNT = 10
VIEW_JPEGS = [render_wall_jpeg(seed, word_count=25) for seed in range(3)]
SLOT_CENTRES_XY = [(150, 120), (330, 240), (480, 120)]
# By task: the class of the fault, and that of the same object's normal state.
CLASSES_BY_TASK = {
    "strand": [("broken_strand", None)],
    "safety": [("fuse_open", "fuse_closed"), ("no_helmet", "helmet")],
}


class GroundTruth(NamedTuple):
    """The ground truth of one detection."""

    object_id: tuple
    is_fault: bool
    is_clear_frame: bool


class RandomScene:
    """A robot that visits three views, whose objects share their poses and their pixel positions."""

    def __init__(self, data_dir, seed):
        self.rng = rng = random.Random(seed)
        self.task = list(CLASSES_BY_TASK)[seed % 2]
        self.pose = [None, Pose(3, 4, 90), Pose(114.3, 30.6, gps=True)][seed % 3]
        self.views = [[rng.choice(CLASSES_BY_TASK[self.task]) for _ in SLOT_CENTRES_XY] for _ in VIEW_JPEGS]
        self.events = []
        self.ground_truths = {}  # by stamp and box
        self.image_stamps_ns = set()
        self.driver = self.start_driver(data_dir)

    def start_driver(self, data_dir):
        """Return a new driver on the journal in `data_dir`."""
        return AlarmDriver(
            data_dir, tasks=[self.task], on_events=self.events.extend, flood_limit=2, start_up_s=5
        )

    def restart_engine(self):
        """Replace the engine by one that restores the journal."""
        previous = self.driver
        previous.engine.close()
        self.driver = self.start_driver(previous.data_dir)
        self.driver.now_ns = previous.now_ns + 10**9

    def feed_frame(self, detections, interval_ns, **fields):
        """Feed one frame with its pose, and return its stamp."""
        stamp_ns = self.driver.now_ns + interval_ns
        if self.pose:
            self.driver.engine.update_pose(stamp_ns, self.pose)
        self.driver.feed_observation(make_observation(detections, stamp_ns, self.task, **fields))
        return stamp_ns

    def visit_view(self, visit_index):
        """Show a random view, leave it, and return the ids of the faults that were detected."""
        rng = self.rng
        view_index, rate_hz = rng.randrange(len(self.views)), rng.choice([1, 2, 5, 15, 30, 60])
        status = rng.choice([FrameStatus.CLEAR] * 4 + [FrameStatus.DARK])
        objects = {}
        for slot, (fault_class, normal_class) in enumerate(self.views[view_index]):
            class_name = rng.choice([fault_class, fault_class, normal_class])
            object_id = (view_index, slot, visit_index if fault_class == "no_helmet" else None)
            if class_name:
                # A tracker may give a lost person's id to the next one.
                track_id = f"person-{slot}" if fault_class == "no_helmet" else f"{visit_index}-{slot}"
                detection = FakeDetection(class_name, track_id, SLOT_CENTRES_XY[slot])
                objects[detection] = GroundTruth(
                    object_id, class_name == fault_class, status is FrameStatus.CLEAR
                )
        has_images, fault_ids = rng.random() < 0.8, set()
        for frame_index in range(rng.choice([1, 2, 3 * rate_hz])):
            detections = [detection for detection in objects if rng.random() < 0.85]
            jpeg = VIEW_JPEGS[view_index] if has_images and frame_index % (2 * rate_hz) == 0 else None
            stamp_ns = self.feed_frame(detections, 10**9 // rate_hz, jpeg=jpeg, status=status)
            if jpeg:
                self.image_stamps_ns.add(stamp_ns)
            for detection in detections:
                self.ground_truths[stamp_ns, tuple(make_box(detection.centre_xy))] = objects[detection]
                if objects[detection].is_fault:
                    fault_ids.add(objects[detection].object_id)
        for _ in range(6):
            self.feed_frame([], 10**9 // 2)
        return fault_ids

    def get_ground_truth(self, evidence):
        """Return the ground truth of the detection that `evidence` shows."""
        return self.ground_truths[evidence.stamp_ns, tuple(evidence.box)]


@pytest.mark.parametrize("seed", range(6))
def test_random_scene_keeps_the_three_invariants(tmp_path, seed):
    scene = RandomScene(tmp_path, seed)
    for visit_index in range(VISIT_COUNT):
        fault_ids = scene.visit_view(visit_index)
        active_alarms = [alarm for alarm in scene.driver.fault_alarms if alarm.active]
        assert fault_ids <= {scene.get_ground_truth(alarm.evidence).object_id for alarm in active_alarms}

        disturbance = scene.rng.choice(["restart", "acknowledge", "drop-out", None])
        if disturbance == "restart":
            scene.restart_engine()
        elif disturbance == "acknowledge":
            scene.driver.execute_command("acknowledge", "all")
        elif disturbance == "drop-out":
            scene.driver.advance_time(12)
            assert "detector_silent" in {alarm.kind for alarm in scene.driver.open_alarms if alarm.active}

    fault_events = [event for event in scene.events if event.alarm.evidence.box]
    assert fault_events
    object_ids = {}  # by alarm id
    for event in fault_events:
        alarm = event.alarm
        object_id = scene.get_ground_truth(alarm.evidence).object_id
        assert object_ids.setdefault(alarm.id, object_id) == object_id
        if event.event == "returned":
            assert scene.get_ground_truth(event.evidence) == GroundTruth(object_id, False, True)
        elif not alarm.active and event.event != "acknowledged":
            assert (event.event, alarm.kind) == ("closed", "no_helmet")
        assert alarm.count == 1
        assert alarm.evidence.pose == scene.pose
        if alarm.evidence.stamp_ns in scene.image_stamps_ns:
            assert scene.driver.engine.get_evidence_image(alarm.evidence.picture) == VIEW_JPEGS[object_id[0]]
    stored_alarms = {alarm.id: alarm for alarm in scene.driver.read_stored_alarms()}
    assert stored_alarms == {alarm.id: alarm for alarm in scene.driver.open_alarms}
