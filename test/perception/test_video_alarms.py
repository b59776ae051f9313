"""Alarms and coverage gaps from video, through the frame processor and the alarm engine."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from alarm_driver import AlarmDriver
from benchmarks.lens_faults import apply_lens_fault
from grid_perception.core.frame import Frame
from grid_perception.core.observation import FrameStatus
from grid_perception.inspectors import load_inspector
from grid_perception.perception.frame_processor import FrameProcessor
from grid_perception.perception.image_quality import classify_image_quality
from grid_perception.site.model import Site
from synthetic_images import RED, RedBoxInspector, render_red_boxes


def render_yard(size_wh=(320, 240)):
    """Render overlapping discs of random colours, none of which is RED."""
    rng = np.random.default_rng(0)
    pixels = np.full((*size_wh[::-1], 3), 120, np.uint8)
    for x, y in rng.integers(0, size_wh, (size_wh[0], 2)).tolist():
        cv2.circle(pixels, (x, y), int(rng.integers(4, 25)), rng.integers(20, 230, 3).tolist(), -1)
    return pixels


def render_sky(size_wh=(320, 240), colour=(235, 190, 150)):
    shading = np.linspace(-15, 15, size_wh[1])[:, None, None]
    return np.repeat((shading + colour).clip(0, 255).astype(np.uint8), size_wh[0], axis=1)


def play_video(data_directory, images, rate_hz, inspector=None):
    """Return an AlarmDriver that has processed `images`."""
    driver = AlarmDriver(data_directory)
    processor = FrameProcessor(inspector or RedBoxInspector(), "/camera")
    for pixels in images:
        driver.now_ns += 10**9 // rate_hz
        driver.engine.advance_time(driver.now_ns)
        driver.engine.process_observation(
            processor.process_frame(Frame(pixels, driver.now_ns), driver.now_ns)
        )
    driver.engine.close()
    return driver


@pytest.mark.parametrize(("speed_m_per_s", "rate_hz"), [(1.4, 5), (0.3, 1), (3, 15)])
def test_four_people_who_cross_the_view_raise_four_alarms(tmp_path, speed_m_per_s, rate_hz):
    step_px = round(150 * speed_m_per_s / rate_hz)  # A head of 0.24 m is 36 px wide.

    def render_frame(lead_x):
        lefts = [lead_x - 130 * index for index in range(4)]
        heads = [(x, 100, x + 36, 136) for x in lefts if 0 <= x <= 604]
        return render_red_boxes(*heads, size_wh=(640, 240), seed=lead_x)

    driver = play_video(tmp_path, map(render_frame, range(0, 1100, step_px)), rate_hz)
    assert [(alarm.kind, alarm.confirmed) for alarm in driver.open_alarms] == [("no_helmet", True)] * 4


def test_damaged_disc_that_is_detected_intermittently_in_a_pan_raises_one_alarm(tmp_path):
    class IntermittentInspector(RedBoxInspector):
        task, class_names, frame_count = "component", ("insulator", "insulator_broken"), 0

        def inspect(self, frame):
            self.frame_count += 1
            detections = super().inspect(frame)
            is_detected = np.full(len(detections), not 5 < self.frame_count < 40)
            return replace(detections, class_names=self.class_names)[is_detected]

    yard = render_yard((640, 240))
    yard[100:124, 280:304] = RED
    images = (yard[:, left : left + 320] for left in range(0, 240, 5))
    driver = play_video(tmp_path, images, 30, IntermittentInspector())
    assert driver.raised_alarms == [("insulator_defect", "")]


@pytest.mark.slow
def test_real_selector_at_45_degrees_without_positions_is_unverified(tmp_path, shared_data):
    image_path = shared_data / "switches/images/00016.webp"
    inspector, pixels = load_inspector("switch"), cv2.imread(str(image_path))
    detections = inspector.inspect(Frame(pixels))
    index = np.nanargmin(np.abs(detections.switches.image_angles_deg % 180 - 45))
    asset = {"name": "Q1", "box": detections.xyxy[index].tolist()}
    driver = AlarmDriver(tmp_path, Site(stations=[{"name": "Bay", "picture": image_path, "assets": [asset]}]))
    inspection = driver.engine.request_inspection("Bay", 4)
    processor = FrameProcessor(inspector, "/camera")
    for _ in range(9):
        stamp_ns = driver.now_ns + 500_000_000
        driver.feed_observation(processor.process_frame(Frame(pixels, stamp_ns), stamp_ns, detections))
    assert {result.asset: result.result for result in inspection.final_results}["Q1"] == "unverified"
    assert not inspection.is_all_normal


@pytest.mark.parametrize(
    ("fault_name", "expected_cause"),
    [
        ("defocus", "out of focus"),
        ("motion blur", "blur"),
        ("95% covered", "covered"),
        ("paper", "covered"),
        ("lens cap at high gain", "noise"),
        ("fog", "fogged"),
        ("rain drops", "wet"),
    ],
)
def test_lens_fault_raises_camera_blind_with_its_cause(tmp_path, fault_name, expected_cause):
    yard, rng = render_yard(), np.random.default_rng(0)
    faulty_images = [apply_lens_fault(yard, fault_name, rng) for _ in range(12)]
    (alarm,) = play_video(tmp_path, [yard, *faulty_images], rate_hz=1).open_alarms
    assert alarm.kind == "camera_blind"
    assert expected_cause in alarm.message


@pytest.mark.parametrize("colour", [(235, 190, 150), (255, 255, 255), (170, 175, 180)], ids=str)
def test_brief_view_of_sky_or_wall_is_a_gap_without_an_alarm(tmp_path, colour):
    images = [render_yard()] * 4 + [render_sky(colour=colour)] * 12 + [render_yard()] * 4
    driver = play_video(tmp_path, images, rate_hz=2)
    assert driver.raised_alarms == []
    assert len(driver.read_stored_gaps()) == 1


@pytest.mark.parametrize("rise_px", [40, 300])
@pytest.mark.parametrize("colour", [(235, 190, 150), (255, 255, 255)], ids=str)
def test_single_thin_conductor_against_sky_is_clear(colour, rise_px):
    sky = render_sky((1920, 1080), colour)
    cv2.line(sky, (0, 500), (1920, 500 + rise_px), (90, 90, 90), 2)
    assert classify_image_quality(sky) == (FrameStatus.CLEAR, "")


def test_text_overlay_does_not_hide_defocus():
    pixels = apply_lens_fault(render_yard(), "defocus", np.random.default_rng(0))
    cv2.putText(pixels, "2025-01-01 12:00:01 Camera 1", (4, 14), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))
    assert classify_image_quality(pixels)[0] is FrameStatus.BLURRED
