"""The component inspector's passes on video, with a detector of bright squares in place of the network."""

import cv2
import numpy as np
import pytest

from grid_perception.core import boxes
from grid_perception.core.frame import Frame
from grid_perception.inference.detector import Detector
from grid_perception.inspectors import open_bundle
from grid_perception.inspectors.video_passes import VideoPassScheduler

WHOLE_FRAME_HW = (352, 640)
MANIFEST = open_bundle("component").manifest
BACKGROUND = cv2.resize(np.random.default_rng(0).integers(0, 120, (40, 80, 3), np.uint8), (2400, 1200))


class SquareNetwork:
    """Reports each white square of at least 10 input pixels as a damper, and records the input sizes."""

    def __init__(self, backend="onnxruntime int8"):
        self.backend = backend
        self.input_sizes = []

    def run_batch(self, batch):
        self.input_sizes.append(batch.shape[1:3])
        _, _, statistics, _ = cv2.connectedComponentsWithStats((batch[0, ..., 0] > 200).astype(np.uint8))
        xywh = statistics[:, :4].astype(np.float32)
        scores = np.zeros((1, len(MANIFEST.classes), len(xywh)), np.float32)
        scores[0, MANIFEST.classes.index("damper"), 1:] = 0.9 * (xywh[1:, 2:].min(axis=1) >= 10)
        return [scores, np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).T[None]]


def create_scheduler(network):
    return VideoPassScheduler(Detector(network, MANIFEST), Detector(network, MANIFEST, 0.03), None, 640)


def render_frame(index, squares, rate_hz=30, step_px=6):
    """Return a frame of a panning camera, and the boxes of `squares`, each (x, y, side), in it."""
    shift = index * step_px
    pixels = BACKGROUND[:1080, shift : shift + 1920].copy()
    xyxy = np.array([(x - shift, y, x - shift + side, y + side) for x, y, side in squares]).reshape(-1, 4)
    for left, top, right, bottom in xyxy:
        pixels[top:bottom, left:right] = 255
    return Frame(pixels, index * 10**9 // rate_hz), xyxy


def test_object_too_small_for_the_whole_frame_is_found_and_followed():
    scheduler = create_scheduler(SquareNetwork())
    counts = []
    for index in range(30):
        frame, xyxy = render_frame(index, [(1000, 500, 21), (600, 900, 60)])
        detections = scheduler.inspect_frame(frame)
        counts.append(len(detections))
        assert boxes.compute_iou(detections.xyxy, xyxy).max(axis=1).min() > 0.6
    assert counts[0] == 1
    assert counts[-5:] == [2] * 5


@pytest.mark.parametrize(
    ("rate_hz", "backend", "whole_frame_count", "tile_count"),
    [
        (30, "onnxruntime int8", 4, 4),
        (30, "tensorrt", 8, 7),
        (5, "onnxruntime int8", 8, 7),
        (1, "tensorrt", 8, 0),
    ],
)
def test_pass_budget_depends_on_frame_rate_and_backend(rate_hz, backend, whole_frame_count, tile_count):
    network = SquareNetwork(backend)
    scheduler = create_scheduler(network)
    for index in range(8):
        assert len(scheduler.inspect_frame(render_frame(index, [(600, 900, 60)], rate_hz)[0])) == 1
    assert network.input_sizes.count(WHOLE_FRAME_HW) == whole_frame_count
    assert len(network.input_sizes) == whole_frame_count + tile_count


def test_cut_discards_results_and_inspects_the_whole_frame():
    scheduler = create_scheduler(SquareNetwork())
    scheduler.inspect_frame(render_frame(0, [(600, 900, 60)])[0])
    frame, xyxy = render_frame(1, [(1500, 200, 90)])
    detections = scheduler.inspect_frame(frame)
    np.testing.assert_allclose(detections.xyxy, xyxy, atol=4)
