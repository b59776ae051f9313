"""End-to-end test: a simulated drone films a broken insulator, with the real nodes and model."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.rendered_views import (
    STRING_POSITION_M,
    build_camera_model,
    get_viewpoint,
    list_defect_positions,
)
from benchmarks.simulated_flights import START_NS, build_line_site, measure_error, to_geodetic
from grid_perception.geometry.geodesy import to_earth_frame
from grid_perception.geometry.rotations import OPTICAL_IN_BODY, build_quaternion
from grid_perception.journal.database import open_journal
from grid_perception.synthetic.hardware.close_ups import sample_insulator_string_scene
from grid_perception.synthetic.hardware.scene_setup import render_scene
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from pose_messages import MessageBuilder
from ros_rig import create_image_message, wait_until

pytest.importorskip("rclpy", reason="needs ROS")

import grid_perception.msg as messages
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from grid_perception.nodes.conversions import create_ros_message, to_time_message

BUILDER = MessageBuilder(create_ros_message)
SCENE_SEED, SKY_SEED = 162, 2  # a string with one large, broken disc
FRAME_PERIOD_NS = 500_000_000
YAWS_DEG = np.linspace(-25, 25, 9)


def plan_flight():
    """Return the scene from each viewpoint of an arc, 15 m from the broken disc."""
    scene = sample_insulator_string_scene(np.random.default_rng(SCENE_SEED), held_out=False)
    (defect_m,) = list_defect_positions(scene)
    scene = replace(
        scene, target=np.array([0, 1000 * (defect_m - STRING_POSITION_M)[2], 0]), has_sky_background=True
    )
    view = replace(scene.view, distance_mm=15000, px_per_mm=0.3, pitch_deg=25, roll_deg=0)
    return [replace(scene, view=replace(view, yaw_deg=yaw_deg)) for yaw_deg in YAWS_DEG]


def build_pose_messages(setup, stamp_ns):
    """Return the drone's messages by topic, with RTK-grade GPS and 0.5° of gimbal noise."""
    rng, (position_m, angles_deg) = np.random.default_rng(stamp_ns), get_viewpoint(setup)
    position_m = position_m + rng.normal(0, 0.02, 3)
    heading_deg, elevation_deg, roll_deg = angles_deg + rng.normal(0, 0.5, 3)
    geodetic = dict(zip(("latitude", "longitude", "altitude"), to_geodetic(position_m)))
    model = build_camera_model(setup)
    camera_info = BUILDER.build_camera_info(model.size_wh)
    camera_info.k[[0, 4]] = model.focal_length_xy
    gimbal = build_quaternion(90 - heading_deg, -elevation_deg, roll_deg)
    links = ("map", "base_link", position_m), ("base_link", "camera_link", (0, 0, 0), gimbal)
    return {
        "/fix": BUILDER.build_fix(stamp_ns, status=2, variance=0.02**2, **geodetic),
        "/tf": BUILDER.build_tf(stamp_ns, *links),
        "/camera/camera_info": camera_info,
    }


@pytest.mark.slow
def test_rendered_flight_puts_the_defect_on_its_tower(ros):
    def publish_poses(setup, stamp_ns):
        """Publish the time and the poses, and return whether the alarm node has subscribed to them."""
        by_topic = {
            "/clock": Clock(clock=to_time_message(stamp_ns)),
            **build_pose_messages(setup, stamp_ns),
        }
        for topic, message in by_topic.items():
            if topic not in publishers:
                publishers[topic] = ros.node.create_publisher(type(message), topic, 10)
            publishers[topic].publish(message)
        # It subscribes to CameraInfo only once an observation has named the camera.
        topics = by_topic if any(each.width for each in observations) else ("/fix", "/tf")
        return all(publishers[topic].get_subscription_count() for topic in topics)

    setups = plan_flight()
    (true_position_m,) = list_defect_positions(setups[0])
    site_path, data_dir = ros.directory / "site.yaml", ros.directory / "data"
    site_path.write_text(build_line_site(3, 50).model_dump_json())
    publishers, camera = {}, ros.create_camera()
    mount = BUILDER.build_tf(0, ("camera_link", "camera_optical", (0, 0, 0), OPTICAL_IN_BODY))
    latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    ros.node.create_publisher(type(mount), "/tf_static", latched_qos).publish(mount)
    observations = ros.collect_messages(messages.Observation, "/component_detector/observations")
    detection_arrays = ros.collect_messages(Detection3DArray, "/alarm_node/detections_3d", latched=True)
    marker_arrays = ros.collect_messages(MarkerArray, "/alarm_node/markers", latched=True)
    ros.start_node("component_detector", use_sim_time=True)
    alarm_node = ros.start_node(
        "alarm_node", site=site_path, data_dir=data_dir, use_sim_time=True, pixelate_faces=False
    )

    wait_until(lambda: publish_poses(setups[0], START_NS) and camera.get_subscription_count(), "the nodes")
    ros.wait_for_discovery("/component_detector")
    for index, setup in enumerate(setups, 1):
        stamp_ns = START_NS + index * FRAME_PERIOD_NS
        wait_until(functools.partial(publish_poses, setup, stamp_ns), "the subscriptions")
        pixels, _ = render_scene(setup, BackgroundSampler(), np.random.default_rng(SKY_SEED))
        camera.publish(create_image_message(pixels, stamp_ns, "camera_optical"))
        wait_until(
            lambda count=index: sum(each.width > 0 for each in observations) >= count, "an observation"
        )
    wait_until(lambda: detection_arrays and detection_arrays[-1].detections, "a triangulated position")
    wait_until(lambda: marker_arrays and len(marker_arrays[-1].markers) > 1, "its markers")
    alarm_node.stop()

    with open_journal(data_dir) as journal:
        alarms = [alarm for alarm in journal.read_alarms() if alarm.location and alarm.location.position]
    alarm = min(alarms, key=lambda alarm: measure_error(alarm.location, true_position_m)[0])
    assert measure_error(alarm.location, true_position_m)[0] < 0.5
    assert (alarm.kind, alarm.placement.label) == ("insulator_defect", "East N1")
    assert alarm.placement.height_m == pytest.approx(true_position_m[2], abs=0.5)
    point = next(each for each in detection_arrays[-1].detections if each.id == alarm.id).bbox.center.position
    true_earth_m = to_earth_frame(to_geodetic(true_position_m))
    assert (point.x, point.y, point.z) == pytest.approx(true_earth_m, abs=2)
