"""Drives an alarm engine with fabricated detections, on a simulated clock."""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np

from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.records import OperatorCommand
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.detections import Detections, SwitchReadings
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import CLASSES_BY_TASK
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import open_journal
from grid_perception.journal.writer import JournalWriter
from grid_perception.site.model import NO_SITE, Site
from grid_perception.sources.photos import encode_jpeg

START_NS = 1_700_000_000 * 10**9
SIZE_WH = (640, 360)
FRAME_RATE_HZ = 5
TASK_BY_CLASS = {name: task for task, class_names in CLASSES_BY_TASK.items() for name in class_names}
NORTH, SOUTH, AWAY = Pose(0, 0, 90), Pose(5, 0, 90), Pose(20, 0, 90)


class FakeDetection(NamedTuple):
    """One 40x40 px detection. `angle_deg` and `kind` apply to switches only."""

    class_name: str
    track_id: str = "t1"
    centre_xy: tuple = (100, 100)
    score: float = 0.9
    angle_deg: float = math.nan
    kind: str = "handle"


def make_switch(angle_deg, track_id="t1", centre_xy=(100, 100), kind="handle"):
    """Return the detection of a switch whose handle is at `angle_deg`."""
    return FakeDetection("switch_intermediate", track_id, centre_xy, angle_deg=angle_deg, kind=kind)


def make_switch_row(*angles_deg, shift_px=0, lap=1):
    """Return a station's switches, with track ids unique to `lap`. An angle of None omits its switch."""
    return [
        make_switch(angle_deg, f"lap{lap}-{index}", (200 + 120 * index + shift_px, 180))
        for index, angle_deg in enumerate(angles_deg)
        if angle_deg is not None
    ]


def make_box(centre_xy):
    """Return the 40x40 px xyxy box around `centre_xy`."""
    x, y = centre_xy
    return [x - 20, y - 20, x + 20, y + 20]


def make_observation(
    detections, stamp_ns, task=None, status=FrameStatus.CLEAR, is_photo=False, jpeg=None, camera="/camera"
):
    """Return an observation of a list of `FakeDetection`. `task` defaults to the first one's, or "switch"."""
    if task is None and detections:
        task = TASK_BY_CLASS.get(detections[0].class_name, "safety")
    task = task or "switch"
    class_names = tuple(sorted({detection.class_name for detection in detections}))
    angles_deg = np.array([detection.angle_deg for detection in detections], np.float32)
    readings = SwitchReadings(
        np.array([detection.kind for detection in detections], np.str_),
        angles_deg,
        angles_deg,
        np.full(len(detections), 2, np.float32),
        np.zeros(len(detections), bool),
        np.zeros((len(detections), 4, 2), np.float32),
    )
    arrays = Detections(
        class_names,
        np.array([make_box(detection.centre_xy) for detection in detections], np.float32).reshape(-1, 4),
        np.array([detection.score for detection in detections], np.float32),
        np.array([class_names.index(detection.class_name) for detection in detections], np.intp),
        np.array([detection.track_id for detection in detections], np.str_),
        readings if task == "switch" else None,
    )
    return Observation(task, camera, stamp_ns, "lens", SIZE_WH, "c0ffee", is_photo, status, arrays, jpeg)


@functools.lru_cache(maxsize=64)
def render_wall_jpeg(seed=0, shift_px=0, word_count=90):
    """Return a JPEG of part of a wall with `word_count` random words, translated `shift_px` to the right."""
    rng = np.random.default_rng(seed)
    pixels = np.full((SIZE_WH[1], SIZE_WH[0] + 800, 3), 170, np.uint8)
    for x, y, number in rng.integers(0, [pixels.shape[1], SIZE_WH[1], 10**4], (word_count, 3)).tolist():
        cv2.putText(pixels, f"K{number}", (x, y), cv2.FONT_HERSHEY_DUPLEX, 0.7, (30, 30, 30), 2)
    return encode_jpeg(pixels[:, 400 - shift_px : 400 - shift_px + SIZE_WH[0]])


def make_two_station_site(directory, wall_seeds=(0, 1)):
    """Return a site with Q1 to Q3 at North and Q4 to Q6 at South, all expected to be off.

    The stations are 5 m apart, and their switches 120 px. The reference images are written to `directory`.
    """
    stations = []
    for station_index, name in enumerate(["North", "South"]):
        image_path = directory / f"{name}.jpg"
        image_path.write_bytes(render_wall_jpeg(wall_seeds[station_index]))
        assets = [
            {
                "name": f"Q{3 * station_index + index + 1}",
                "box": make_box((200 + 120 * index, 180)),
                "positions": {"off": 0, "on": 90},
                "expected": "off",
            }
            for index in range(3)
        ]
        pose = {"x": 5 * station_index, "y": 0, "yaw_deg": 90}
        stations.append({"name": name, "pose": pose, "picture": image_path, "assets": assets})
    return Site(stations=stations)


class AlarmDriver:
    """Runs an `AlarmEngine` with its journal in `data_dir`, and records the events that it publishes."""

    def __init__(self, data_dir, site=NO_SITE, tasks=(), on_events=None, **setting_overrides):
        self.data_dir = data_dir
        self.events = []
        self.now_ns = START_NS
        settings = AlarmSettings(**{"pixelate_faces": False, **setting_overrides})
        journal = JournalWriter(data_dir, settings.journal_limit_mb)
        self.engine = AlarmEngine(journal, None, on_events or self.events.extend, settings, site, tasks)
        self.engine.advance_time(self.now_ns)

    def advance_time(self, duration_s):
        """Advance the engine's clock by `duration_s`, in steps of 0.2 s."""
        for _ in range(round(duration_s * FRAME_RATE_HZ)):
            self.now_ns += 10**9 // FRAME_RATE_HZ
            self.engine.advance_time(self.now_ns)

    def feed_frames(self, detections, duration_s=0.2, stamp_ns=None, jpeg=None, **observation_fields):
        """Feed frames at 5 Hz, with `jpeg` on one per second, and return the last frame's switch states."""
        for index in range(round(duration_s * FRAME_RATE_HZ)):
            self.advance_time(1 / FRAME_RATE_HZ)
            observation = make_observation(
                detections,
                self.now_ns if stamp_ns is None else stamp_ns,
                jpeg=jpeg if index % FRAME_RATE_HZ == 0 else None,
                **observation_fields,
            )
            states = self.engine.process_observation(observation)
        return states

    def feed_observation(self, observation):
        """Advance the clock to the stamp of `observation`, and process it."""
        self.now_ns = observation.stamp_ns
        self.engine.advance_time(self.now_ns)
        self.engine.process_observation(observation)

    def move_to(self, pose):
        """Report `pose`, and advance the clock by one step."""
        self.engine.update_pose(self.now_ns + 1, pose)
        self.advance_time(1 / FRAME_RATE_HZ)

    def execute_command(self, action, target="alarm-1", user="operator", **fields):
        """Execute an operator command, and return (is_accepted, message)."""
        return self.engine.execute_command(OperatorCommand(verb=action, target=target, user=user, **fields))

    def read_stored_alarms(self):
        """Return the open alarms in the journal, through a connection of its own."""
        with open_journal(self.data_dir) as journal:
            return journal.read_alarms()

    def read_stored_gaps(self):
        """Return the gaps in the journal, through a connection of its own."""
        with open_journal(self.data_dir) as journal:
            return journal.read_gaps()

    @property
    def event_names(self):
        """Return the name of each published event."""
        return [event.event for event in self.events]

    @property
    def open_alarms(self):
        """Return the engine's open alarms."""
        return self.engine.open_alarms

    @property
    def fault_alarms(self):
        """Return the open alarms that a detection raised."""
        return [alarm for alarm in self.open_alarms if alarm.evidence.box]

    @property
    def alarm_states(self):
        """Return the state name of each open alarm."""
        return [alarm.state.value for alarm in self.open_alarms]

    @property
    def raised_alarms(self):
        """Return (kind, asset name) for each "raised" event."""
        alarms = [event.alarm for event in self.events if event.event == "raised"]
        return [(alarm.kind, alarm.subject.asset) for alarm in alarms]
