"""The stored description of where an object is. The field names are keys of the journal's JSON."""

from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME, Vector
from grid_perception.geometry.geodesy import GeodeticPosition, to_earth_frame
from grid_perception.geometry.poses import Pose
from grid_perception.geometry.rays import Ray

# The squared Mahalanobis radius that contains 95% of a 3D normal distribution.
CHI_SQUARE_95 = 7.815


class Point(NamedTuple):
    """A point in the map frame, or on the WGS 84 ellipsoid if `gps` is true."""

    x: float  # metres, or degrees of longitude
    y: float  # metres, or degrees of latitude
    z: Optional[float] = None  # metres, in the datum of the camera's altitude; None if unknown
    gps: bool = False

    def to_pose(self) -> Pose:
        """Return the horizontal position."""
        return Pose(self.x, self.y, gps=self.gps)

    def to_vector(self) -> Vector:
        """Return Cartesian coordinates in metres, in the `earth` frame for GPS. An unknown `z` gives 0."""
        z = self.z or 0.0
        return to_earth_frame(GeodeticPosition(self.y, self.x, z)) if self.gps else (self.x, self.y, z)


class Location(BaseModel):
    """An object's triangulated position if there is one, and the camera position and bearing of one view.

    Vectors are in metres along the map frame's axes, or east, north and up if the points are GPS points.
    """

    model_config = ConfigDict(frozen=True)

    camera: Point  # never the object's position
    # From the camera to the object. With GPS the azimuth is clockwise from north, and otherwise from +y.
    azimuth_deg: Optional[float] = None  # None if the camera's orientation is unknown
    elevation_deg: Optional[float] = None
    position: Optional[Point] = None  # None unless the object was triangulated
    covariance: Optional[Tuple[float, ...]] = None  # of `position`: 3 x 3, row-major, in square metres
    view_count: int = 1  # the number of inlier rays
    frame_id: str = ""  # "" for GPS points; otherwise such as map or odom
    takeoff_altitude_m: Optional[float] = None  # the z of the drone's take-off point, if it is known
    size_m: float = 0.0  # of a triangulated object: the shorter side of its boxes
    # The view of `camera`, followed by those that a later photo may be triangulated with.
    rays: Tuple[Ray, ...] = ()

    @property
    def method(self) -> str:
        """Return "triangulated", "bearing", or "camera" if only the camera's position is known."""
        if self.position is not None:
            return "triangulated"
        return "camera" if self.azimuth_deg is None else "bearing"

    @property
    def cartesian_frame_id(self) -> str:
        """Return the frame of the points' `to_vector`."""
        return EARTH_FRAME if self.camera.gps else self.frame_id or MAP_FRAME

    @property
    def altitude_datum(self) -> str:
        """Return the `AltitudeDatum` of the points' `z`, which is "none" unless they are GPS points."""
        return self.rays[0].pose.altitude_datum if self.rays else "none"

    @property
    def uncertainty_m(self) -> Optional[float]:
        """Return the longest semi-axis of the 95% ellipsoid of `position`, or None without one."""
        if self.covariance is None:
            return None
        return float(np.sqrt(CHI_SQUARE_95 * np.linalg.eigvalsh(np.reshape(self.covariance, (3, 3)))[-1]))

    @property
    def height_above_takeoff_m(self) -> Optional[float]:
        """Return the height of `position` above the take-off point, or None if either is unknown."""
        if self.position is None or self.position.z is None or self.takeoff_altitude_m is None:
            return None
        return self.position.z - self.takeoff_altitude_m

    def to_summary(self) -> Dict[str, Any]:
        """Return the dictionary that the command line prints as JSON."""
        return {
            "method": self.method,
            "position": self.position._asdict() if self.position else None,
            "uncertainty_m": self.uncertainty_m,
            "height_above_takeoff_m": self.height_above_takeoff_m,
            "altitude_datum": self.altitude_datum,
            "camera": self.camera._asdict(),
            **self.model_dump(
                include={"covariance", "azimuth_deg", "elevation_deg", "view_count", "frame_id"}
            ),
        }
