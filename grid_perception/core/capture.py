"""Where, when and through which lens an image was taken. The `geometry` package computes with these records.

They hold only plain values, so they can be pickled, and converted to JSON by pydantic's `TypeAdapter`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional, Tuple

from typing_extensions import Literal

EARTH_FRAME, MAP_FRAME = "earth", "map"  # of REP 105; `earth` is WGS 84 ECEF
Vector = Tuple[float, float, float]
Quaternion = Tuple[float, float, float, float]  # x, y, z, w
# What an altitude is measured from. Altitudes with different datums, or from two take-offs, differ by an
# unknown constant. "barometric" is a drone's estimate of its altitude above sea level, which may be 100 m
# off and changes between flights. With "none", the altitude is unknown and is given as 0.
AltitudeDatum = Literal["ellipsoid", "sea_level", "barometric", "takeoff", "none"]


@dataclass(frozen=True)
class CameraModel:
    """Holds the intrinsics of a source image, in OpenCV's convention: the first pixel's centre is (0, 0)."""

    size_wh: Tuple[int, int]
    focal_length_xy: Tuple[float, float]  # pixels
    principal_point_xy: Tuple[float, float]
    distortion: Tuple[float, ...] = ()  # OpenCV's coefficients, as in CameraInfo.d
    is_fisheye: bool = False  # the equidistant model
    focal_length_sigma: float = 0.0  # relative; 0 for a calibrated camera


@dataclass(frozen=True)
class CameraPose:
    """Holds the position and orientation of a camera's optical frame: x right, y down, z forward."""

    frame_id: str  # EARTH_FRAME, MAP_FRAME, or a frame such as odom, which is valid within one run only
    position_m: Vector  # in EARTH_FRAME, computed as if the altitude were above the ellipsoid
    horizontal_sigma_m: float  # along each horizontal axis; mostly a bias that nearby frames share
    vertical_sigma_m: float
    orientation: Optional[Quaternion] = None  # rotates the source image's optical frame into `frame_id`
    orientation_sigma_deg: float = 0.5  # about each axis
    heading_sigma_deg: float = 0.0  # a further error about the vertical, such as a compass bias
    altitude_datum: AltitudeDatum = "none"  # in EARTH_FRAME only
    height_above_takeoff_m: Optional[float] = None


@dataclass(frozen=True)
class Capture:
    """Holds what is known about the taking of one image."""

    pose: Optional[CameraPose] = None
    model: Optional[CameraModel] = None
    pan_tilt_deg: Optional[Tuple[float, float]] = None  # of the optical axis from base_link: left, up
    time_ns: int = 0  # Unix time from a file's metadata, or 0
    # Of the camera's clock. If it is None, `time_ns` assumes that the camera had this machine's time zone.
    utc_offset_s: Optional[int] = None
    pose_stamp_ns: int = 0  # the image's stamp on the clock of the pose topic, if the two clocks differ
