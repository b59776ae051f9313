"""Scenes in which a real fault must get its own alarm, and keep it.

The pixels pass through the frame processor, which tracks and encodes the evidence. People are detected by the
shipped model. Other objects have ground truth boxes, so that no test depends on a marginal score.
"""

import json

import cv2
import numpy as np
import pytest

from alarm_driver import NORTH, AlarmDriver, FakeDetection, make_observation, render_wall_jpeg
from grid_perception.alarms.state_machine import collapse_floods
from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.geometry.poses import Pose
from grid_perception.inspectors import load_inspector
from grid_perception.perception.frame_processor import FrameProcessor

TOWER = Pose(114.3, 30.6, gps=True)
HEAD_SIDE_PX, PERSON_SIDE_PX = 36, 108
SCENE_SIZE_WH = (640, 360)


class Camera:
    """Sends images through a frame processor to an `AlarmDriver`."""

    def __init__(self, driver, inspector):
        self._driver = driver
        self._processor = FrameProcessor(inspector, "/camera")
        self._rng = np.random.default_rng(0)

    def send_image(self, pixels, interval_s=0.2, labels=None, pose=None):
        """Send `pixels` with sensor noise. `labels` are (class name, xyxy) pairs that replace the model's."""
        stamp_ns, detections = self._driver.now_ns + round(interval_s * 1e9), None
        if labels is not None:
            class_names = tuple(class_name for class_name, _ in labels)
            xyxy = np.array([box for _, box in labels], np.float32).reshape(-1, 4)
            detections = Detections(
                class_names, xyxy, np.full(len(xyxy), 0.9, np.float32), np.arange(len(xyxy))
            )
        if pose:
            self._driver.engine.update_pose(stamp_ns, pose)
        noisy_pixels = cv2.add(pixels, self._rng.integers(0, 3, pixels.shape, np.uint8))
        frame = Frame(noisy_pixels, stamp_ns=stamp_ns)
        self._driver.feed_observation(self._processor.process_frame(frame, stamp_ns, detections))


@pytest.fixture
def driver(tmp_path):
    return AlarmDriver(tmp_path, hold_kinds=["no_helmet"])


@pytest.fixture(scope="module")
def safety_inspector():
    return load_inspector("safety")


@pytest.fixture(scope="module")
def component_inspector():
    return load_inspector("component")


def generate_labelled_photos(directory, class_name):
    """Yield the pixels and the xywh box of the first `class_name` label of every 7th training photo."""
    coco = json.loads((directory / "train.json").read_bytes())
    paths = {image["id"]: directory / image["file_name"] for image in coco["images"]}
    (class_id,) = (category["id"] for category in coco["categories"] if category["name"] == class_name)
    labels = [
        label
        for label in coco["annotations"]
        if label["category_id"] == class_id and not label.get("iscrowd")
    ]
    for image_id, box in list({label["image_id"]: label["bbox"] for label in labels[::-1]}.items())[::7]:
        yield cv2.imread(str(paths[image_id])), box


def render_wall(seed=0):
    """Return the pixels of `render_wall_jpeg`."""
    return cv2.imdecode(np.frombuffer(render_wall_jpeg(seed), np.uint8), cv2.IMREAD_COLOR)


def render_people(people, lefts_px):
    """Return a BGR wall image with `people` pasted at the x offsets `lefts_px`, clipped to the frame."""
    pixels = np.full((SCENE_SIZE_WH[1], SCENE_SIZE_WH[0], 3), 150, np.uint8)
    pixels[:, ::160] = pixels[::100] = 60  # joints between panels, since text causes false detections
    for person, left_px in zip(people, lefts_px):
        shift = np.array([[1, 0, left_px], [0, 1, 120]], np.float32)
        cv2.warpAffine(person, shift, SCENE_SIZE_WH, pixels, borderMode=cv2.BORDER_TRANSPARENT)
    return pixels


def select_people(shared_data, inspector, class_name, count):
    """Return crops of `count` different people, each of which the model detects alone and confidently."""
    people = []
    for pixels, (x, y, width, height) in generate_labelled_photos(shared_data / "helmets", class_name):
        if max(width, height) < HEAD_SIDE_PX:
            continue
        side = round(max(width, height) * PERSON_SIDE_PX / HEAD_SIDE_PX)
        crop = cv2.getRectSubPix(pixels, (side, side), (x + width / 2, y + height))
        person = cv2.resize(crop, (PERSON_SIDE_PX, PERSON_SIDE_PX), interpolation=cv2.INTER_AREA)
        detections = inspector.inspect(Frame(render_people([person] * 3, [61, 266, 471])))
        if detections.names == [class_name] * 3 and detections.scores.min() > 0.7:
            people.append(person)
            if len(people) == count:
                return people
    raise AssertionError(f"the model detects fewer than {count} heads of class {class_name}")


@pytest.fixture(scope="module")
def bare_headed_people(shared_data, safety_inspector):
    return select_people(shared_data, safety_inspector, "no_helmet", 4)


@pytest.fixture(scope="module")
def insulator_photos(shared_data):
    photos = generate_labelled_photos(shared_data / "line_defects", "insulator_broken")
    return [next(photos) for _ in range(3)]


def view_defect(photo, shift_px=0):
    """Return an image and its labels, with the photo's defect `shift_px` to the right of the centre."""
    pixels, (x, y, width, height) = photo
    scale = min(1, 120 / max(width, height))
    centre_xy = np.array([320 + shift_px, 180])
    affine = np.c_[scale * np.eye(2), centre_xy - scale * np.array([x + width / 2, y + height / 2])]
    half_size_wh = scale * np.array([width, height]) / 2
    view = cv2.warpAffine(pixels, affine, SCENE_SIZE_WH, borderMode=cv2.BORDER_REFLECT)
    return view, [("insulator_broken", [*(centre_xy - half_size_wh), *(centre_xy + half_size_wh)])]


def inspect_defect(camera, photo, pose):
    """Show a wall for 3 s, and then the photo's defect at the centre for 2 s."""
    for _ in range(3):
        camera.send_image(render_wall(), 1, [], pose)
    pixels, labels = view_defect(photo)
    for _ in range(4):
        camera.send_image(pixels, 0.5, labels, pose)


@pytest.mark.parametrize(("rate_hz", "step_px"), [(5, 42), (1, 45), (15, 30)])
def test_each_passing_person_raises_one_alarm(driver, safety_inspector, bare_headed_people, rate_hz, step_px):
    camera = Camera(driver, safety_inspector)
    for left_px in range(-PERSON_SIDE_PX, 640 + 3 * 130, step_px):
        camera.send_image(render_people(bare_headed_people, left_px - 130 * np.arange(4)), 1 / rate_hz)
    driver.engine.close()
    assert [alarm.kind for alarm in driver.fault_alarms] == ["no_helmet"] * 4


@pytest.mark.parametrize("interval_s", [18, 300])
def test_each_person_at_a_station_raises_an_alarm_and_a_hold(
    driver, safety_inspector, bare_headed_people, interval_s
):
    camera = Camera(driver, safety_inspector)
    for person in bare_headed_people[:3]:
        for _ in range(4):
            camera.send_image(render_people([person], [266]), pose=NORTH)
        assert driver.engine.is_motion_lock_required
        driver.execute_command("acknowledge", "all")
        assert not driver.engine.is_motion_lock_required
        driver.advance_time(interval_s)
    assert driver.raised_alarms.count(("no_helmet", "")) == 3


def test_helmet_on_the_next_person_does_not_clear_alarm(
    driver, shared_data, safety_inspector, bare_headed_people
):
    camera = Camera(driver, safety_inspector)
    for people, frame_count in [
        (bare_headed_people[:1], 3),
        ([], 8),
        (select_people(shared_data, safety_inspector, "helmet", 1), 5),
    ]:
        for _ in range(frame_count):
            camera.send_image(render_people(people, [266]), 0.5, pose=NORTH)
    assert [alarm.state.value for alarm in driver.fault_alarms] == ["unacknowledged"]


@pytest.mark.parametrize("pose", [TOWER, NORTH], ids=["gps", "map"])
def test_three_insulators_at_one_position_raise_one_alarm_each_over_two_flights(
    driver, component_inspector, insulator_photos, pose
):
    for _ in range(2):
        camera = Camera(driver, component_inspector)
        for photo in insulator_photos:
            inspect_defect(camera, photo, pose)
        assert len(driver.fault_alarms) == 3


@pytest.mark.parametrize("pose", [TOWER, NORTH], ids=["gps", "map"])
def test_new_defect_at_the_position_of_an_acknowledged_one_raises_alarm(
    driver, component_inspector, insulator_photos, pose
):
    inspect_defect(Camera(driver, component_inspector), insulator_photos[0], pose)
    driver.execute_command("acknowledge", "all")
    inspect_defect(Camera(driver, component_inspector), insulator_photos[1], pose)
    assert [alarm.state.value for alarm in driver.fault_alarms] == ["acknowledged", "unacknowledged"]


def test_disc_with_a_fragmented_track_raises_one_alarm(driver, component_inspector, insulator_photos):
    for shifts_px in (range(-220, -100, 20), range(0, 220, 20)):
        camera = Camera(driver, component_inspector)  # a new tracker, so that the track certainly breaks
        for shift_px in shifts_px:
            pixels, labels = view_defect(insulator_photos[0], shift_px)
            camera.send_image(pixels, labels=labels)
        driver.advance_time(1)
    driver.engine.close()
    assert len(driver.fault_alarms) == 1


def test_closing_a_second_fuse_clears_only_its_own_alarm(driver, safety_inspector):
    camera = Camera(driver, safety_inspector)
    for wall_seed, class_name, pose in [
        (0, "fuse_open", NORTH),
        (1, "fuse_open", Pose(0.3, 0, 100)),
        (1, "fuse_closed", Pose(0.3, 0, 100)),
    ]:
        for labels in [[]] * 6 + [[(class_name, [300, 150, 340, 210])]] * 5:
            camera.send_image(render_wall(wall_seed), 0.5, labels, pose)
    assert [alarm.state.value for alarm in driver.fault_alarms] == [
        "unacknowledged",
        "returned_unacknowledged",
    ]


def test_flood_keeps_the_position_and_image_of_every_defect(driver):
    for index in range(400):
        driver.engine.update_pose(driver.now_ns + 1, Pose(20.0 * index, 0, 0))
        jpeg = cv2.imencode(".jpg", np.random.default_rng(index).integers(0, 255, (8, 8), np.uint8))[
            1
        ].tobytes()
        detections = [FakeDetection("broken_strand", f"defect-{index}")]
        driver.feed_observation(make_observation(detections, driver.now_ns + 10**9, is_photo=True, jpeg=jpeg))
    driver.execute_command("close", "alarm-400")
    stored = [alarm.evidence for alarm in driver.read_stored_alarms() if alarm.kind == "strand_defect"]
    assert len({evidence.pose for evidence in stored}) == 399
    assert len({driver.engine.get_evidence_image(evidence.picture) for evidence in stored} - {None}) == 399
    assert [alarm.count for alarm in collapse_floods(driver.fault_alarms)] == [1] * 10 + [389]


@pytest.mark.parametrize("class_name", ["broken_strand", "insulator_broken", "fuse_open"])
def test_acknowledged_fault_without_a_pose_stays_open(driver, class_name):
    driver.feed_frames([FakeDetection(class_name)], 1)
    driver.execute_command("acknowledge")
    driver.advance_time(60)
    assert [alarm.state.value for alarm in driver.fault_alarms] == ["acknowledged"]
