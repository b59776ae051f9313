"""Quarter-turn rotations that make an image upright, and the mapping of results back to source pixels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator
from typing_extensions import Annotated

from grid_perception.core.arrays import Floats, Pixels, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame

ROTATION_CHOICES = ("auto", "0", "90", "180", "270")
_ROTATE_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def _to_rotation_choice(value: Any) -> Any:
    """Convert a number of degrees to its choice, so that -90, 270 and "270" are equivalent."""
    try:
        return f"{float(str(value)) % 360:g}"
    except ValueError:
        return value


# A string, since a ROS parameter has one type. YAML files and command lines may give a number.
RotationSetting = Annotated[Literal["auto", "0", "90", "180", "270"], BeforeValidator(_to_rotation_choice)]


def parse_rotation(setting: str) -> int | None:
    """Return the clockwise rotation in `setting` in degrees, or None for "auto".

    Raises:
        UserError: `setting` is neither "auto" nor a multiple of 90.
    """
    choice = _to_rotation_choice(setting)
    if choice not in ROTATION_CHOICES:
        raise UserError(f"the rotation cannot be {setting!r}; choose from {', '.join(ROTATION_CHOICES)}")
    return None if choice == "auto" else int(choice)


def rotate_pixels(pixels: Pixels, rotation_deg: int) -> Pixels:
    """Rotate `pixels` clockwise by 0, 90, 180 or 270 degrees. For 0, they are returned without a copy."""
    return np.asarray(cv2.rotate(pixels, _ROTATE_CODES[rotation_deg]), np.uint8) if rotation_deg else pixels


def rotate_size(size_wh: SizeWH, rotation_deg: int) -> SizeWH:
    """Return `size_wh` after a rotation by `rotation_deg` in either direction."""
    return (size_wh[1], size_wh[0]) if rotation_deg % 180 else size_wh


def rotate_frame(frame: Frame, rotation_deg: int) -> Frame:
    """Rotate an unrotated `frame` clockwise by `rotation_deg`, and record that rotation in the result."""
    if not rotation_deg:
        return frame
    return replace(
        frame,
        pixels=rotate_pixels(frame.pixels, rotation_deg),
        source_size_wh=frame.source_size_wh and rotate_size(frame.source_size_wh, rotation_deg),
        rotation_deg=rotation_deg,
    )


def unrotate_detections(detections: Detections, upright_size_wh: SizeWH, rotation_deg: int) -> Detections:
    """Map `detections` from an upright image to its source, which was rotated by `rotation_deg`.

    Plate angles are unchanged, since they do not depend on the camera's roll.
    """
    if not rotation_deg:
        return detections
    corners = unrotate_points(detections.xyxy.reshape(-1, 2, 2), upright_size_wh, rotation_deg)
    switches = detections.switches
    if switches is not None:
        periods_deg = np.where(switches.is_directed, 360, 180)
        switches = replace(
            switches,
            image_angles_deg=((switches.image_angles_deg + rotation_deg) % periods_deg).astype(np.float32),
            plate_corners=unrotate_points(switches.plate_corners, upright_size_wh, rotation_deg),
        )
    return replace(detections, xyxy=np.hstack([corners.min(axis=1), corners.max(axis=1)]), switches=switches)


def unrotate_points(points_xy: Floats, size_wh: SizeWH, rotation_deg: int) -> Floats:
    """Map `points_xy` from an upright image of `size_wh` to its source, undoing `rotation_deg`."""
    width, height = size_wh
    for _ in range(rotation_deg // 90):
        points_xy = np.stack([points_xy[..., 1], width - points_xy[..., 0]], axis=-1)
        width, height = height, width
    return points_xy
