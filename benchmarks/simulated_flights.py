"""Simulates the observations of a drone that passes defects at known positions, with noisy poses.

The scene is in metres east, north and up of `ORIGIN`. Boxes are projected here from the true pose, so they do
not depend on the camera geometry that is being measured.
"""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple, Sequence

import numpy as np
import pymap3d

from grid_perception.core.capture import EARTH_FRAME, CameraModel, CameraPose, Capture
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.detections import Detections
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.geometry.camera_pose import build_gimbal_orientation
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.geometry.locations import CHI_SQUARE_95, Location
from grid_perception.site.model import Site

ORIGIN = GeodeticPosition(30.6, 114.3, 20.0)
START_NS = 1_780_000_000 * SECOND_NS
SPEED_M_PER_S, FRAME_RATE_HZ = 3.0, 5.0
WIDE_CAMERA = CameraModel((1920, 1080), (1400.0, 1400.0), (959.5, 539.5))


class Defect(NamedTuple):
    """A spherical defect."""

    position_m: Sequence[float]
    class_name: str = "insulator_broken"
    size_m: float = 0.25


class Viewpoint(NamedTuple):
    """A camera's position, and its heading, elevation and roll as `build_gimbal_orientation` takes them."""

    position_m: np.ndarray
    angles_deg: np.ndarray


class Noise(NamedTuple):
    """Sensor errors, as sigmas of each axis. The pose states each sigma, but not its time constant."""

    box_px: float = 1.0
    gimbal_deg: float = 0.5
    gimbal_time_constant_s: float = 0.0  # 0 is white noise, and infinity a constant bias
    gps_m: tuple[float, float] = (0.02, 0.04)  # horizontal and vertical; the default is RTK
    gps_time_constant_s: float = 60.0
    outlier_fraction: float = 0.0  # of the boxes, which are displaced by up to 200 px


def to_geodetic(position_m: Sequence[float]) -> GeodeticPosition:
    """Return the WGS 84 position of a point of the scene."""
    return GeodeticPosition(*map(float, pymap3d.enu2geodetic(*position_m, *ORIGIN)))


def build_line_site(tower_count: int, span_m: float) -> Site:
    """Return a site whose line "East" has the towers N1, N2, ..., from the origin eastwards."""
    positions = [to_geodetic((index * span_m, 0, 0)) for index in range(tower_count)]
    return Site(
        structures=[
            {
                "line": "East",
                "name": f"N{number}",
                "latitude": latitude,
                "longitude": longitude,
                "altitude_m": altitude,
            }
            for number, (latitude, longitude, altitude) in enumerate(positions, 1)
        ]
    )


def aim_camera(
    target_m: Sequence[float], range_m: float, heading_deg: float, elevation_deg: float
) -> Viewpoint:
    """Return the viewpoint whose optical axis reaches `target_m` after `range_m`."""
    angles_deg = np.array([heading_deg, elevation_deg, 0.0])
    return Viewpoint(target_m - range_m * compute_camera_axes(angles_deg)[2], angles_deg)


def plan_pass(centre: Viewpoint, length_m: float) -> list[Viewpoint]:
    """Return the viewpoints of a straight, level pass through `centre`, with the camera facing sideways."""
    offsets_m = np.arange(-length_m / 2, length_m / 2, SPEED_M_PER_S / FRAME_RATE_HZ)
    right = compute_camera_axes(centre.angles_deg)[0]
    return [centre._replace(position_m=centre.position_m + offset_m * right) for offset_m in offsets_m]


def compute_camera_axes(angles_deg: Iterable[float]) -> np.ndarray:
    """Return the camera's right, down and forward directions as rows."""
    heading, elevation, roll = map(math.radians, angles_deg)
    forward = np.array([math.sin(heading), math.cos(heading), math.tan(elevation)]) * math.cos(elevation)
    right = np.array([math.cos(heading), -math.sin(heading), 0.0])
    down = np.cross(forward, right)
    cosine, sine = math.cos(roll), math.sin(roll)
    return np.array([cosine * right + sine * down, cosine * down - sine * right, forward])


def sample_errors(
    count: int, interval_s: float, time_constant_s: float, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` x 3 samples of a Gauss-Markov process of unit variance."""
    correlation = math.exp(-interval_s / time_constant_s) if time_constant_s else 0.0
    errors = rng.standard_normal((count, 3))
    for index in range(1, count):
        errors[index] = correlation * errors[index - 1] + math.sqrt(1 - correlation**2) * errors[index]
    return errors


def measure_poses(
    viewpoints: Sequence[Viewpoint], interval_s: float, noise: Noise, rng: np.random.Generator
) -> list[CameraPose]:
    """Return the poses that the drone's sensors report at `viewpoints`, which are `interval_s` apart."""
    count, (horizontal_m, vertical_m) = len(viewpoints), noise.gps_m
    gps_errors = sample_errors(count, interval_s, noise.gps_time_constant_s, rng)
    gimbal_errors = sample_errors(count, interval_s, noise.gimbal_time_constant_s, rng)
    poses = []
    for viewpoint, gps_error, gimbal_error in zip(viewpoints, gps_errors, gimbal_errors):
        position = to_geodetic(viewpoint.position_m + gps_error * (horizontal_m, horizontal_m, vertical_m))
        # The scene's axes are level at the origin, and not at the camera.
        orientation = build_gimbal_orientation(
            ORIGIN, *(viewpoint.angles_deg + noise.gimbal_deg * gimbal_error)
        )
        poses.append(
            CameraPose(
                EARTH_FRAME,
                to_earth_frame(position),
                horizontal_m,
                vertical_m,
                orientation,
                noise.gimbal_deg,
                altitude_datum="ellipsoid",
            )
        )
    return poses


def simulate_observations(
    viewpoints: Sequence[Viewpoint],
    defects: Sequence[Defect],
    noise: Noise,
    rng: np.random.Generator,
    start_ns: int = START_NS,
    is_photo: bool = False,
) -> list[Observation]:
    """Return an observation without an image for each viewpoint: video frames, or photos 10 s apart."""
    interval_s = 10.0 if is_photo else 1 / FRAME_RATE_HZ
    model, observations = WIDE_CAMERA, []
    for index, pose in enumerate(measure_poses(viewpoints, interval_s, noise, rng)):
        offsets_m = np.array([defect.position_m for defect in defects]) - viewpoints[index].position_m
        points_m = offsets_m @ compute_camera_axes(viewpoints[index].angles_deg).T
        scales = model.focal_length_xy[0] / points_m[:, 2:]
        centres_xy = points_m[:, :2] * scales + np.divide(model.size_wh, 2)
        centres_xy += rng.normal(0, noise.box_px, centres_xy.shape)
        centres_xy += rng.uniform(-200, 200, centres_xy.shape) * (
            rng.random(scales.shape) < noise.outlier_fraction
        )
        radii_px = scales * [[defect.size_m / 2] for defect in defects]
        detections = Detections(
            tuple(defect.class_name for defect in defects),
            np.hstack([centres_xy - radii_px, centres_xy + radii_px]).astype(np.float32),
            np.full(len(defects), 0.9, np.float32),
            np.arange(len(defects)),
            None if is_photo else np.array([f"{start_ns}-{number}" for number in range(len(defects))]),
        )
        is_visible = np.all((scales > 0) & (centres_xy > 0) & (centres_xy < model.size_wh), axis=1)
        observations.append(
            Observation(
                "component",
                "/camera",
                start_ns + round(index * interval_s * SECOND_NS),
                f"{index}.jpg" if is_photo else "camera",
                model.size_wh,
                "",
                is_photo,
                FrameStatus.CLEAR,
                detections[is_visible],
                capture=Capture(pose, model),
            )
        )
    return observations


def measure_error(location: Location, true_position_m: Sequence[float]) -> tuple[float, bool]:
    """Return the error of a triangulated location in metres, and whether its 95% ellipsoid has the truth."""
    longitude, latitude, altitude, _ = location.position
    error_m = np.array(pymap3d.geodetic2enu(*to_geodetic(true_position_m), latitude, longitude, altitude))
    squared_distance = error_m @ np.linalg.solve(np.reshape(location.covariance, (3, 3)), error_m)
    return float(np.linalg.norm(error_m)), bool(squared_distance <= CHI_SQUARE_95)
