import numpy as np
import pymap3d
import pytest
import yaml

from grid_perception import get_resource_path
from grid_perception.alarms.records import Alarm, Evidence, Subject
from grid_perception.geometry.locations import CHI_SQUARE_95, Location, Point
from grid_perception.geometry.rotations import to_rotation_matrix

pytest.importorskip("rclpy", reason="needs ROS")

from rclpy.serialization import serialize_message

from grid_perception.messages.alarms import AlarmMessageBuilder
from grid_perception.messages.positions import LOCAL_FRAME, PositionMessageBuilder
from grid_perception.nodes.conversions import create_ros_message

CAMERA, DEFECT = Point(114.3, 30.6, 40.0, True), Point(114.3, 30.6002, 45.0, True)
COVARIANCE = np.array([[0.05, 0.03, 0], [0.03, 0.2, 0.01], [0, 0.01, 0.02]])
BEARING = Location(camera=CAMERA, azimuth_deg=90, elevation_deg=30)
TRIANGULATED = BEARING.model_copy(update={"position": DEFECT, "covariance": tuple(COVARIANCE.ravel())})


def make_alarm(number, location, **fields):
    evidence = Evidence(stamp_ns=1, class_name="bird_nest", score=0.8)
    return Alarm(
        id=f"alarm-{number}",
        kind="line_obstruction",
        priority="medium",
        subject=Subject(key=str(number)),
        message="",
        raised_ns=number,
        evidence=evidence,
        location=location,
        **fields,
    )


def to_array(message, names="xyz"):
    return np.array([getattr(message, name) for name in names])


ALARMS = [
    make_alarm(1, TRIANGULATED),
    make_alarm(2, BEARING),
    make_alarm(3, None),
    make_alarm(4, TRIANGULATED, verdict="rejected"),
]


def test_detections_are_the_triangulated_alarms_in_the_earth_frame():
    message = PositionMessageBuilder(create_ros_message).build_detections(ALARMS, 5)
    (detection,) = message.detections
    pose = detection.results[0].pose
    assert (message.header.frame_id, detection.id) == ("earth", "alarm-1")
    assert pymap3d.ecef2geodetic(*to_array(pose.pose.position)) == pytest.approx((30.6002, 114.3, 45))
    north = np.array(pymap3d.enu2uvw(0, 1, 0, 30.6002, 114.3))
    assert north @ pose.covariance.reshape(6, 6)[:3, :3] @ north == pytest.approx(0.2)
    assert serialize_message(message)


def test_markers_show_an_ellipsoid_for_a_position_and_an_arrow_for_a_bearing():
    builder = PositionMessageBuilder(create_ros_message)
    message = builder.build_markers(ALARMS, 5)
    deletion, ellipsoid, label, arrow, camera_label = message.markers
    assert (deletion.action, ellipsoid.type, arrow.type) == (deletion.DELETEALL, arrow.SPHERE, arrow.ARROW)
    assert {marker.header.frame_id for marker in message.markers} == {LOCAL_FRAME}
    axes = to_rotation_matrix(to_array(ellipsoid.pose.orientation, "xyzw"))
    assert (axes * (to_array(ellipsoid.scale) / 2) ** 2) @ axes.T == pytest.approx(CHI_SQUARE_95 * COVARIANCE)
    assert to_array(arrow.pose.position) == pytest.approx((0, -22.2, -5), abs=0.1)
    assert to_rotation_matrix(to_array(arrow.pose.orientation, "xyzw"))[:, 0] == pytest.approx(
        (0.866, 0, 0.5), abs=1e-3
    )
    assert ["camera position" in marker.text for marker in (label, camera_label)] == [False, True]
    assert serialize_message(message)
    assert builder.build_markers(ALARMS[1:], 6).markers[1].pose == arrow.pose


def test_alarm_message_never_gives_the_camera_as_the_position():
    alarms = AlarmMessageBuilder(create_ros_message).build_alarm_list(ALARMS[:2], 5).alarms
    (triangulated,), (bearing,) = (alarm.location for alarm in alarms)
    assert (triangulated.method, *triangulated.position) == (triangulated.TRIANGULATED, *DEFECT[:3])
    assert (bearing.method, *bearing.camera) == (bearing.BEARING, *CAMERA[:3])
    assert np.isnan(bearing.position).all()


def test_rviz_configuration_subscribes_to_the_latched_markers():
    configuration = yaml.safe_load((get_resource_path("config") / "alarms.rviz").read_bytes())
    topic = configuration["Visualization Manager"]["Displays"][-1]["Topic"]
    assert (topic["Value"], topic["Durability Policy"]) == ("alarm_node/markers", "Transient Local")
