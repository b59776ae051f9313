"""Camera poses and models from the values that drones write into photos and subtitles."""

from __future__ import annotations

import math

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import EARTH_FRAME, AltitudeDatum, CameraModel, CameraPose
from grid_perception.geometry.camera_pose import build_gimbal_orientation
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.geometry.pose_messages import UNKNOWN_ALTITUDE_SIGMA_M, Accuracy

FILM_DIAGONAL_MM = math.hypot(36, 24)


def build_geotag_pose(
    position: GeodeticPosition,
    datum: AltitudeDatum,
    accuracy: Accuracy,
    gimbal_deg: tuple[float, float, float] | None = None,
    height_above_takeoff_m: float | None = None,
    orientation_sigma_deg: float = 0.5,
) -> CameraPose:
    """Return a pose in the `earth` frame. `gimbal_deg` has the angles of `build_gimbal_orientation`."""
    return CameraPose(
        frame_id=EARTH_FRAME,
        position_m=to_earth_frame(position),
        horizontal_sigma_m=accuracy.horizontal_m,
        vertical_sigma_m=UNKNOWN_ALTITUDE_SIGMA_M if datum == "none" else accuracy.vertical_m,
        orientation=gimbal_deg and build_gimbal_orientation(position, *gimbal_deg),
        orientation_sigma_deg=orientation_sigma_deg,
        heading_sigma_deg=accuracy.heading_deg,
        altitude_datum=datum,
        height_above_takeoff_m=height_above_takeoff_m,
    )


def build_nominal_model(size_wh: SizeWH, equivalent_focal_length_mm: float, sigma: float) -> CameraModel:
    """Return a centred pinhole model from a 35 mm equivalent focal length, which refers to the diagonal.

    An image that is wider than 3:2 is taken to be a 4:3 sensor without its top and bottom.
    """
    long_side, short_side = max(size_wh), min(size_wh)
    sensor_short_side = 0.75 * long_side if long_side > 1.6 * short_side else short_side
    focal_length = equivalent_focal_length_mm / FILM_DIAGONAL_MM * math.hypot(long_side, sensor_short_side)
    centre_xy = (size_wh[0] - 1) / 2, (size_wh[1] - 1) / 2
    return CameraModel(size_wh, (focal_length, focal_length), centre_xy, focal_length_sigma=sigma)
