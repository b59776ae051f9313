"""Synthetic images and a deterministic fake inspector, for tests that need no trained model."""

import cv2
import numpy as np

from grid_perception.core.detections import Detections

RED = (0, 0, 255)


def render_red_boxes(*boxes, size_wh=(320, 240), seed=0, brightness=110, has_grid=True):
    """Render xyxy `boxes` in red on a grey gradient, with optional grid lines and noise from `seed`."""
    width, height = size_wh
    pixels = np.random.default_rng(seed).integers(0, 6, (height, width, 3), np.uint8)
    pixels += np.linspace(brightness * 0.7, brightness, width).astype(np.uint8)[:, None]
    if has_grid:  # An image without edges would be classified as obstructed.
        pixels[::23] //= 3
        pixels[:, ::31] //= 3
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = RED
    return pixels


class RedBoxInspector:
    """Detects every red region as `no_helmet`."""

    task = "safety"
    model_hash = "red"
    backend = "numpy"
    class_names = ("helmet", "no_helmet")

    def inspect(self, frame):
        """Return the bounding box of each red region of `frame`, with a score of 0.9."""
        red_mask = cv2.inRange(frame.pixels, RED, RED)
        contours, _ = cv2.findContours(red_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        xyxy = np.array([cv2.boundingRect(contour) for contour in contours], np.float32).reshape(-1, 4)
        xyxy[:, 2:] += xyxy[:, :2]
        scores = np.full(len(xyxy), 0.9, np.float32)
        return Detections(self.class_names, xyxy, scores, np.ones(len(xyxy), np.intp))
