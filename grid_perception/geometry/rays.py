"""The line of sight from a located camera to a detected object."""

from typing import Dict, NamedTuple, Optional, Sequence

import numpy as np

from grid_perception.core.capture import EARTH_FRAME, CameraPose, Vector
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.observation import Observation
from grid_perception.geometry.camera_pose import compute_rays
from grid_perception.geometry.geodesy import to_geodetic_position

_BOX_NOISE_PX = 1.0
_BOX_NOISE_FRACTION = 0.05  # of its size: a box's centre moves on the object as the viewpoint changes
_IMAGE_EDGE_PX = 2.0
_MAX_FLIGHT_DURATION_NS = 3600 * SECOND_NS
_MAX_TAKEOFF_DIFFERENCE_M = 1.0


class Ray(NamedTuple):
    """One view of an object. Journals store the fields by position, so append new ones."""

    pose: CameraPose
    stamp_ns: int  # 0 if unknown
    direction: Optional[Vector] = None  # a unit vector in `pose.frame_id`; None if unknown
    size_rad: float = 0.0  # of the box's shorter side
    box_sigma_rad: float = 0.0  # the error of the box's centre
    focal_length_sigma: float = 0.0  # relative

    @property
    def takeoff_altitude_m(self) -> Optional[float]:
        """Return the altitude of the take-off point in the pose's datum, or None if it is unknown."""
        if self.pose.frame_id != EARTH_FRAME or self.pose.height_above_takeoff_m is None:
            return None
        return to_geodetic_position(self.pose.position_m).altitude_m - self.pose.height_above_takeoff_m

    def has_same_datum(self, other: "Ray") -> bool:
        """Return whether both rays are in one frame, and their altitudes have one origin."""
        datum = self.pose.altitude_datum
        if (self.pose.frame_id, datum) != (other.pose.frame_id, other.pose.altitude_datum):
            return False
        if self.pose.frame_id != EARTH_FRAME or datum in ("ellipsoid", "sea_level"):
            return True
        # The other datums change at each take-off.
        takeoff_difference_m = (self.takeoff_altitude_m or 0.0) - (other.takeoff_altitude_m or 0.0)
        return (
            abs(self.stamp_ns - other.stamp_ns) <= _MAX_FLIGHT_DURATION_NS
            and abs(takeoff_difference_m) <= _MAX_TAKEOFF_DIFFERENCE_M
        )


def build_rays(observation: Observation, indices: Sequence[int]) -> Dict[int, Ray]:
    """Return the rays through the centres of the detections at `indices`, or none without a camera pose."""
    pose, model = observation.capture.pose, observation.capture.model
    if pose is None or not indices:
        return {}
    stamp_ns = observation.capture.time_ns or observation.stamp_ns
    xyxy = observation.detections.xyxy[list(indices)].astype(np.float64)
    directions = compute_rays(observation, (xyxy[:, :2] + xyxy[:, 2:]) / 2)
    if directions is None or model is None or not np.isfinite(directions).all():
        return dict.fromkeys(indices, Ray(pose, stamp_ns))
    sizes_px = xyxy[:, 2:] - xyxy[:, :2]
    edge_distances_px = np.minimum(xyxy[:, :2], observation.size_wh - xyxy[:, 2:]).min(axis=1)
    # The centre of a truncated box is not the object's.
    fractions = np.where(edge_distances_px < _IMAGE_EDGE_PX, 0.5, _BOX_NOISE_FRACTION)
    sigmas_px = np.hypot(_BOX_NOISE_PX, fractions * sizes_px.max(axis=1))
    focal_length_px = model.focal_length_xy[0]
    return {
        index: Ray(
            pose,
            stamp_ns,
            tuple(direction.tolist()),
            float(size_px) / focal_length_px,
            float(sigma_px) / focal_length_px,
            model.focal_length_sigma,
        )
        for index, direction, size_px, sigma_px in zip(indices, directions, sizes_px.min(axis=1), sigmas_px)
    }
