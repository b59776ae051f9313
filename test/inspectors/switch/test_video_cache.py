"""Reuse of switch results between the frames of a stationary camera."""

from unittest import mock

import numpy as np
import pytest

from grid_perception.core.frame import Frame
from grid_perception.inspectors import load_inspector
from grid_perception.synthetic.switch import View, build_control_panel

VIEW = View((1280, 720), px_per_mm=1.3, distance_mm=1600)
PANEL = build_control_panel(0, [90, 180, 135, 20], "paddle")
FRAME_PERIOD_NS = 33_000_000


@pytest.fixture(scope="module")
def pixels():
    return PANEL.render(VIEW)[0]


@pytest.fixture
def inspector():
    inspector = load_inspector("switch", backend="onnxruntime")
    for network in inspector.networks.values():
        network.run_batch = mock.Mock(wraps=network.run_batch)
    return inspector


def count_inputs(inspector, network_name):
    return sum(len(call.args[0]) for call in inspector.networks[network_name].run_batch.call_args_list)


def create_noisy_frame(pixels, index, period_ns=FRAME_PERIOD_NS, **fields):
    noise = np.random.default_rng(index).integers(-3, 4, pixels.shape[:2])[..., None]
    return Frame((pixels + noise).clip(0, 255).astype(np.uint8), index * period_ns, **fields)


def get_sorted_angles_deg(detections):
    return np.sort(detections.switches.plate_angles_deg)


def test_unchanged_frame_runs_no_network(inspector, pixels):
    first = inspector.inspect(create_noisy_frame(pixels, 0))
    input_counts = count_inputs(inspector, "detector"), count_inputs(inspector, "reader")
    second = inspector.inspect(create_noisy_frame(pixels, 1))
    assert (count_inputs(inspector, "detector"), count_inputs(inspector, "reader")) == input_counts
    assert len(first) == 4
    np.testing.assert_array_equal(second.xyxy, first.xyxy)
    np.testing.assert_array_equal(second.switches.plate_angles_deg, first.switches.plate_angles_deg)


@pytest.mark.parametrize("brightness", [1, 0.25])
@pytest.mark.parametrize("turn_deg", [2, 45])
def test_moved_handle_is_read_in_the_next_frame(inspector, pixels, turn_deg, brightness):
    first = inspector.inspect(Frame((pixels * brightness).astype(np.uint8)))
    crop_count = count_inputs(inspector, "reader")
    moved_pixels = (PANEL.replace_switch(3, 20 + turn_deg).render(VIEW)[0] * brightness).astype(np.uint8)
    detections = inspector.inspect(Frame(moved_pixels, FRAME_PERIOD_NS))
    assert 1 <= count_inputs(inspector, "reader") - crop_count < 4
    expected = inspector.inspect(Frame(moved_pixels, still=True))
    # The moved handle has the smallest angle, and the others keep their earlier readings.
    assert get_sorted_angles_deg(detections)[0] == pytest.approx(get_sorted_angles_deg(expected)[0], abs=0.01)
    assert get_sorted_angles_deg(detections)[1:] == pytest.approx(get_sorted_angles_deg(first)[1:], abs=0.01)


def test_switch_that_comes_into_view_is_detected(inspector, pixels):
    covered_pixels = pixels.copy()
    left, top, right, bottom = PANEL.render(VIEW)[1][0].xyxy.astype(int)
    covered_pixels[top:bottom, left:right] = pixels[top - 10, left - 10]
    assert len(inspector.inspect(Frame(covered_pixels))) == 3
    assert len(inspector.inspect(Frame(pixels, FRAME_PERIOD_NS))) == 4


@pytest.mark.parametrize(
    ("frame_count", "fields"), [(11, {}), (2, {"period_ns": 10**9}), (2, {"still": True})]
)
def test_old_results_and_photos_are_not_reused(inspector, pixels, frame_count, fields):
    for index in range(frame_count - 1):
        inspector.inspect(create_noisy_frame(pixels, index, **fields))
    crop_count = count_inputs(inspector, "reader")
    inspector.inspect(create_noisy_frame(pixels, frame_count - 1, **fields))
    assert count_inputs(inspector, "reader") - crop_count >= 4


@pytest.mark.parametrize(("gain", "is_reused"), [(0.92, True), (0.4, False)])
def test_flicker_is_no_change_but_darkness_is(inspector, pixels, gain, is_reused):
    inspector.inspect(Frame(pixels))
    crop_count = count_inputs(inspector, "reader")
    inspector.inspect(Frame((pixels * gain).astype(np.uint8), FRAME_PERIOD_NS))
    assert (count_inputs(inspector, "reader") == crop_count) == is_reused
