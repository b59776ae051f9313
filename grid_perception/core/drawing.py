"""Annotation of images with detections."""

from __future__ import annotations

import logging
import math

import cv2
import numpy as np

from grid_perception.core import boxes
from grid_perception.core.arrays import Pixels, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.taxonomy import SWITCH_UNREADABLE, VIOLATION_CLASSES

_logger = logging.getLogger(__name__)

GREEN, AMBER, RED = (90, 170, 20), (0, 150, 230), (50, 40, 225)
_WHITE = (255, 255, 255)
_HIGHLIGHT_COLOURS = {SWITCH_UNREADABLE: AMBER, **dict.fromkeys(VIOLATION_CLASSES, RED)}
_FONT = cv2.FONT_HERSHEY_DUPLEX
_ARROW_TIP_LENGTH = 0.15  # as a fraction of the length of the arrow
_INVISIBLE_TIP_LENGTH = 1e-9  # OpenCV 5 rejects a tip length of 0.


def draw_detections(pixels: Pixels, detections: Detections, source_wh: SizeWH | None = None) -> Pixels:
    """Return a copy of `pixels` annotated with boxes, labels and switch angles.

    A detection that cannot be drawn is logged and skipped, so that drawing never costs a result.

    Args:
        pixels: A BGR image.
        detections: Boxes in source pixels.
        source_wh: The size of the source frame, if `pixels` is a resized copy of it.
    """
    image = pixels.copy()
    size_wh = image.shape[1], image.shape[0]
    thickness = max(1, round(max(size_wh) / 640))
    xyxy = boxes.rescale_boxes(detections.xyxy, source_wh or size_wh, size_wh).round().astype(int)
    class_names = detections.names
    # Highlighted classes and high scores are drawn last, so that other labels do not cover theirs.
    priorities = detections.scores + [name in _HIGHLIGHT_COLOURS for name in class_names]
    for index in np.argsort(priorities):
        try:
            _draw_detection(image, detections, index, xyxy[index].tolist(), thickness)
        except (cv2.error, ValueError, OverflowError) as error:
            _logger.warning("cannot draw %s at %s: %s", class_names[index], detections.xyxy[index], error)
    return image


def _draw_detection(
    image: Pixels, detections: Detections, index: int, box: list[int], thickness: int
) -> None:
    """Draw the detection at `index`, whose xyxy `box` is in the pixels of `image`."""
    class_name, switches = detections.class_names[detections.class_ids[index]], detections.switches
    colour = _HIGHLIGHT_COLOURS.get(class_name, GREEN)
    x1, y1, x2, y2 = box
    cv2.rectangle(image, (x1, y1), (x2, y2), colour, thickness)
    label = f"{class_name} {detections.scores[index]:.2f}"
    if switches is not None and np.isfinite(switches.plate_angles_deg[index]):
        label = f"{class_name} {switches.plate_angles_deg[index]:.0f} deg"
        if np.isfinite(switches.image_angles_deg[index]):
            angle_rad = math.radians(switches.image_angles_deg[index])
            direction = np.array([math.cos(angle_rad), -math.sin(angle_rad)])
            half_arrow = direction * max(x2 - x1, y2 - y1) / 2
            centre = np.array([x1 + x2, y1 + y2]) / 2
            start = (centre - half_arrow).astype(int).tolist()
            end = (centre + half_arrow).astype(int).tolist()
            tip_length = _ARROW_TIP_LENGTH if switches.is_directed[index] else _INVISIBLE_TIP_LENGTH
            cv2.arrowedLine(image, start, end, colour, thickness, cv2.LINE_AA, tipLength=tip_length)
    draw_label(image, label, x1, y1, colour, thickness)


def draw_label(image: Pixels, text: str, x: int, y: int, colour: tuple[int, ...], thickness: int) -> None:
    """Draw `text` in white on a filled rectangle, modifying `image`.

    Args:
        image: A BGR image.
        text: The label.
        x: The rectangle's left edge in pixels, shifted if needed to keep the label inside the image.
        y: The rectangle's bottom edge in pixels, shifted down if the label would cross the top.
        colour: The rectangle's BGR colour.
        thickness: The line thickness of the labelled box in pixels, which sets the font size.
    """
    font_scale = 0.14 + 0.2 * thickness
    font_thickness = max(1, thickness // 2)
    margin = 2 * thickness
    (text_width, text_height), descent = cv2.getTextSize(text, _FONT, font_scale, font_thickness)
    width = text_width + 2 * margin
    height = text_height + descent + margin
    left = max(0, min(x, image.shape[1] - width))
    bottom = max(y, height)
    cv2.rectangle(image, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
    text_origin = left + margin, bottom - descent
    cv2.putText(image, text, text_origin, _FONT, font_scale, _WHITE, font_thickness, cv2.LINE_AA)
