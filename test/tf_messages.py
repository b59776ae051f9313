"""Builds the tf message of a camera's mount, for rclpy or for a bag."""

import math

from grid_perception.messages.header import build_header

_BODY_TO_OPTICAL_XYZW = (-0.5, 0.5, -0.5, 0.5)


def create_tf_message(
    create_message, stamp_ns, roll_deg, pitch_deg=0, frame_ids=("base_link", "camera_link", "camera")
):
    """Return the chain `frame_ids`: the base, a pitched and rolled body frame, and its optical frame.

    A camera that is rolled clockwise, as seen from behind, needs the same clockwise image rotation.
    """
    roll_sin, roll_cos, pitch_sin, pitch_cos = (
        function(math.radians(angle_deg) / 2)
        for angle_deg in (roll_deg, pitch_deg)
        for function in (math.sin, math.cos)
    )
    mount_xyzw = roll_sin * pitch_cos, roll_cos * pitch_sin, -roll_sin * pitch_sin, roll_cos * pitch_cos
    transforms = []
    for parent, child, xyzw in zip(frame_ids, frame_ids[1:], [mount_xyzw, _BODY_TO_OPTICAL_XYZW]):
        transform = create_message(
            "geometry_msgs/msg/Transform",
            translation=create_message("geometry_msgs/msg/Vector3", x=0.0, y=0.0, z=0.0),
            rotation=create_message("geometry_msgs/msg/Quaternion", **dict(zip("xyzw", xyzw))),
        )
        header = build_header(create_message, stamp_ns, parent)
        type_name = "geometry_msgs/msg/TransformStamped"
        transforms.append(create_message(type_name, header=header, child_frame_id=child, transform=transform))
    return create_message("tf2_msgs/msg/TFMessage", transforms=transforms)
