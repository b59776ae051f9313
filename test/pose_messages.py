"""Builds pose, tf and CameraInfo messages, and the messages of a simulated flight, for bags and for rclpy."""

import math

import numpy as np
import pymap3d

from grid_perception.geometry.rotations import IDENTITY, OPTICAL_IN_BODY, build_quaternion
from grid_perception.messages.header import build_header
from grid_perception.sources.message_types import create_message

ORIGIN = (47.1, 8.2, 500.0)  # latitude, longitude and altitude of the local east-north-up axes
FOCAL_LENGTH_PX = 300.0
IMAGE_WH = (320, 240)


class MessageBuilder:
    """Builds messages with `create`, which is the factory of bags or of rclpy."""

    def __init__(self, create=create_message):
        self._create = create

    def build_fix(self, stamp_ns, enu_m=(0, 0, 0), status=0, variance=0.0, frame_id="", **overrides):
        """Return a NavSatFix at `enu_m` from `ORIGIN`."""
        geodetic = map(float, pymap3d.enu2geodetic(*enu_m, *ORIGIN))
        return self._create(
            "sensor_msgs/msg/NavSatFix",
            header=build_header(self._create, stamp_ns, frame_id),
            status=self._create("sensor_msgs/msg/NavSatStatus", status=status, service=1),
            position_covariance=variance * np.eye(3).ravel(),
            position_covariance_type=2 if variance else 0,
            **{**dict(zip(("latitude", "longitude", "altitude"), geodetic)), **overrides},
        )

    def build_pose(self, type_name, stamp_ns, frame_id="map", xyz=(0, 0, 0), yaw_deg=0, variance=0.0):
        """Return a PoseStamped, PoseWithCovarianceStamped or Odometry message."""
        pose = self._create(
            "geometry_msgs/msg/Pose",
            position=self._build_vector("Point", xyz),
            orientation=self._build_vector("Quaternion", build_quaternion(yaw_deg)),
        )
        fields = {"header": build_header(self._create, stamp_ns, frame_id), "pose": pose}
        if not type_name.endswith("/PoseStamped"):
            covariance = variance * np.eye(6).ravel()
            fields["pose"] = self._create(
                "geometry_msgs/msg/PoseWithCovariance", pose=pose, covariance=covariance
            )
        if type_name.endswith("/Odometry"):
            zero = self._build_vector("Vector3", (0, 0, 0))
            twist = self._create("geometry_msgs/msg/Twist", linear=zero, angular=zero)
            fields["twist"] = self._create(
                "geometry_msgs/msg/TwistWithCovariance", twist=twist, covariance=np.zeros(36)
            )
            fields["child_frame_id"] = "base_link"
        return self._create(type_name, **fields)

    def build_tf(self, stamp_ns, *links):
        """Return a TFMessage of `links`, each of which is (parent, child, xyz) or has a quaternion too."""
        transforms = [
            self._create(
                "geometry_msgs/msg/TransformStamped",
                header=build_header(self._create, stamp_ns, parent),
                child_frame_id=child,
                transform=self._create(
                    "geometry_msgs/msg/Transform",
                    translation=self._build_vector("Vector3", xyz),
                    rotation=self._build_vector("Quaternion", rotation[0] if rotation else IDENTITY),
                ),
            )
            for parent, child, xyz, *rotation in links
        ]
        return self._create("tf2_msgs/msg/TFMessage", transforms=transforms)

    def build_mount(self, yaw_deg=0, pitch_deg=0, roll_deg=0, xyz=(0, 0, 0)):
        """Return the static transforms from base_link to camera_optical. A positive pitch is down."""
        return self.build_tf(
            0,
            ("base_link", "camera_link", xyz, build_quaternion(yaw_deg, pitch_deg, roll_deg)),
            ("camera_link", "camera_optical", (0, 0, 0), OPTICAL_IN_BODY),
        )

    def build_camera_info(self, size_wh=IMAGE_WH, distortion=(), model="plumb_bob", roi=(0,) * 4, binning=0):
        """Return a centred CameraInfo with `FOCAL_LENGTH_PX`, whose rectified focal length is 10% less."""
        cx, cy = (size_wh[0] - 1) / 2, (size_wh[1] - 1) / 2
        rectified_px = 0.9 * FOCAL_LENGTH_PX
        roi_fields = dict(zip(("x_offset", "y_offset", "width", "height"), roi))
        return self._create(
            "sensor_msgs/msg/CameraInfo",
            header=build_header(self._create, 0, "camera_optical"),
            width=size_wh[0],
            height=size_wh[1],
            distortion_model=model,
            d=np.array(distortion, float) if self._create is create_message else list(distortion),
            k=np.array([FOCAL_LENGTH_PX, 0, cx, 0, FOCAL_LENGTH_PX, cy, 0, 0, 1]),
            r=np.eye(3).ravel(),
            p=np.array([rectified_px, 0, cx, 0, 0, rectified_px, cy, 0, 0, 0, 1, 0]),
            binning_x=binning,
            binning_y=binning,
            roi=self._create("sensor_msgs/msg/RegionOfInterest", do_rectify=False, **roi_fields),
        )

    def _build_vector(self, name, values):
        return self._create(f"geometry_msgs/msg/{name}", **dict(zip("xyzw", map(float, values))))


def compute_direction(yaw_deg, elevation_deg):
    """Return the unit vector with these angles from the x axis and from the horizontal."""
    yaw, elevation = math.radians(yaw_deg), math.radians(elevation_deg)
    return np.array(
        [math.cos(yaw) * math.cos(elevation), math.sin(yaw) * math.cos(elevation), math.sin(elevation)]
    )


def to_enu(position_m):
    """Return an ECEF position along the local axes at `ORIGIN`."""
    return np.array(pymap3d.ecef2enu(*position_m, *ORIGIN))
