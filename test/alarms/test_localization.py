"""The locations of alarms, and re-identification by position, on simulated flights without images."""

from dataclasses import replace

import numpy as np
import pytest

from alarm_driver import AlarmDriver, FakeDetection, render_wall_jpeg
from benchmarks.object_position import NOISE_BY_NAME, run_flights
from benchmarks.simulated_flights import (
    START_NS,
    Defect,
    Noise,
    aim_camera,
    build_line_site,
    measure_error,
    plan_pass,
    simulate_observations,
    to_geodetic,
)
from grid_perception.geometry.poses import Pose

SITE = build_line_site(3, 200)
AT_TOWER_M, MID_SPAN_M = np.array([201.0, -3, 25]), np.array([80.0, -3, 18])
NEST = Defect(AT_TOWER_M, "bird_nest", 0.6)
PRECISE = Noise(gimbal_deg=0.1)


class Drone:
    """Feeds simulated flights, an hour apart, to an engine."""

    def __init__(self, data_dir):
        self.driver = AlarmDriver(data_dir, SITE)
        self._rng = np.random.default_rng(0)
        self._start_ns = START_NS

    def fly_route(self, viewpoints, defects, noise=None, is_photo=False, jpeg=None):
        """Observe `defects` from `viewpoints`, and then leave."""
        self._start_ns += 3600 * 10**9
        for observation in simulate_observations(
            viewpoints, defects, noise or Noise(), self._rng, self._start_ns, is_photo
        ):
            self.driver.feed_observation(replace(observation, jpeg=jpeg))
        self.driver.advance_time(4)

    def fly_past(self, defects, heading_deg=0, noise=None):
        """Record video along a straight pass, 12 m from the first defect."""
        self.fly_route(plan_pass(aim_camera(defects[0].position_m, 12, heading_deg, -15), 12), defects, noise)

    def take_photos(self, defects, *headings_deg, noise=None, jpeg=None):
        """Take one photo at each heading, 12 m from the first defect."""
        viewpoints = [aim_camera(defects[0].position_m, 12, heading_deg, -15) for heading_deg in headings_deg]
        self.fly_route(viewpoints, defects, noise, True, jpeg)

    def restart_engine(self):
        """Replace the engine by one that restores the journal."""
        self.driver.engine.close()
        self.driver = AlarmDriver(self.driver.data_dir, SITE)

    @property
    def alarms(self):
        """Return the open alarms of defects."""
        return self.driver.fault_alarms


@pytest.fixture
def drone(tmp_path):
    return Drone(tmp_path)


def test_pass_stores_position_span_distance_and_height(drone):
    drone.fly_past([Defect(MID_SPAN_M, "broken_strand")])
    (alarm,) = drone.alarms
    assert drone.driver.events[0].alarm.location.method == "bearing"
    assert 1 <= drone.driver.event_names.count("located") <= 5
    assert measure_error(alarm.location, MID_SPAN_M)[0] < 0.5
    assert alarm.placement.span == ("N1", "N2")
    assert (alarm.placement.along_span_m, alarm.placement.height_m) == pytest.approx((80, 18), abs=0.5)
    assert alarm in drone.driver.read_stored_alarms()


def test_shutdown_stores_the_position_of_an_object_in_view(drone):
    viewpoints = plan_pass(aim_camera(AT_TOWER_M, 10, 0, 0), 3)[:4:3]
    for observation in simulate_observations(viewpoints, [NEST], PRECISE, np.random.default_rng(0)):
        drone.driver.feed_observation(observation)
    drone.restart_engine()
    assert drone.alarms[0].location.method == "triangulated"


def test_hover_gives_the_camera_position_and_bearing_but_no_object_position(drone):
    viewpoint = aim_camera(AT_TOWER_M, 25, 70, -10)
    drone.fly_route([viewpoint] * 15, [Defect(AT_TOWER_M)])
    (alarm,) = drone.alarms
    location, camera = alarm.location, to_geodetic(viewpoint.position_m)
    assert (location.method, location.position, location.covariance) == ("bearing", None, None)
    assert (location.camera.y, location.camera.x) == pytest.approx(camera[:2], abs=2e-6)
    assert (location.azimuth_deg, location.elevation_deg) == pytest.approx((70, -10), abs=2)
    assert (alarm.placement.label, alarm.placement.height_m) == ("East N2", None)


def test_gps_fix_alone_gives_the_camera_position_and_its_tower(drone):
    latitude_deg, longitude_deg, _ = to_geodetic((395, 20, 0))
    drone.driver.move_to(Pose(longitude_deg, latitude_deg, gps=True))
    drone.driver.feed_frames([FakeDetection("insulator_broken")], 1)
    summary = drone.alarms[0].to_summary()
    assert (summary["location"]["method"], summary["location"]["position"]) == ("camera", None)
    assert summary["placement"]["structure"] == "N3"


def test_person_is_never_triangulated(drone):
    drone.fly_past([Defect(AT_TOWER_M, "no_helmet")])
    assert [alarm.location.method for alarm in drone.alarms] == ["bearing"]


def test_tower_is_correct_with_3_m_of_gps_drift():
    results = run_flights(NOISE_BY_NAME["GPS drift of 3 m, white gimbal noise"], 8, np.random.default_rng(0))
    assert all(result.has_correct_tower for result in results)


@pytest.mark.parametrize("defect", [NEST, Defect(MID_SPAN_M, "broken_strand")], ids=["nest", "strand"])
def test_second_flight_from_the_other_side_is_verified_by_position(drone, defect):
    drone.fly_past([defect])
    drone.driver.execute_command("acknowledge")
    drone.restart_engine()
    drone.fly_past([defect], heading_deg=180)
    assert [(alarm.id, alarm.state.value, alarm.sighting_count) for alarm in drone.alarms] == [
        ("alarm-1", "acknowledged", 2)
    ]


@pytest.mark.parametrize(
    ("class_name", "offset_m", "expected_link"),
    [
        pytest.param("insulator_broken", (0, 0, 0.146), "alarm-1", id="next disc"),
        pytest.param("broken_strand", (0, 0, 0.45), "alarm-1", id="next conductor of a bundle"),
        pytest.param("broken_strand", (0, 0, 6), "", id="next phase"),
    ],
)
def test_new_defect_beside_an_undetected_known_one_gets_its_own_alarm(
    drone, class_name, offset_m, expected_link
):
    drone.fly_past([Defect(AT_TOWER_M, class_name, 0.1)])
    drone.fly_past([Defect(AT_TOWER_M + offset_m, class_name, 0.1)])
    assert [alarm.possible_repeat_of for alarm in drone.alarms] == ["", expected_link]


def test_defects_that_were_in_view_together_are_never_merged(drone):
    nests = [NEST._replace(size_m=0.3), Defect(np.add(AT_TOWER_M, (0, 0, 0.5)), "bird_nest", 0.3)]
    viewpoints = plan_pass(aim_camera(AT_TOWER_M, 12, 0, -15), 12)
    for index, observation in enumerate(
        simulate_observations(viewpoints, nests, Noise(), np.random.default_rng(0))
    ):
        visible_indices = np.arange(index > 5, 2)
        drone.driver.feed_observation(
            replace(observation, detections=observation.detections[visible_indices])
        )
    assert [alarm.location.method for alarm in drone.alarms] == ["triangulated"] * 2


@pytest.mark.parametrize("reason", ["rejected", "another class", "GPS drift"])
def test_position_verifies_nothing_in_a_doubtful_case(drone, reason):
    noise = NOISE_BY_NAME["GPS drift of 3 m, white gimbal noise"] if reason == "GPS drift" else None
    drone.fly_past([NEST], noise=noise)
    if reason == "rejected":
        drone.driver.execute_command("reject")
    drone.fly_past(
        [NEST._replace(class_name="foreign_object") if reason == "another class" else NEST], noise=noise
    )
    assert len(drone.alarms) == 2


def test_three_photos_whose_bearings_meet_give_one_triangulated_alarm(drone):
    drone.take_photos([NEST], -45, 45)
    assert [alarm.possible_repeat_of for alarm in drone.alarms] == ["", "alarm-1"]
    drone.restart_engine()
    drone.take_photos([NEST], 0, 130)
    (alarm,) = drone.alarms
    assert (alarm.id, alarm.sighting_count, alarm.location.view_count) == ("alarm-1", 4, 4)
    assert measure_error(alarm.location, AT_TOWER_M)[0] < 0.5
    merged = [event.alarm for event in drone.driver.events if event.event == "merged"]
    assert [(each.id, each.merged_into) for each in merged] == [("alarm-2", "alarm-1")]


def test_photos_of_two_defects_give_two_triangulated_alarms(drone):
    nests = [NEST, NEST._replace(position_m=np.add(AT_TOWER_M, (1, 0, 2.5)))]
    drone.take_photos(nests, -45, 0, 45)
    assert [set(alarm.other_frame_ids) for alarm in drone.alarms] == [{"1.jpg", "2.jpg"}] * 2
    for alarm, nest in zip(drone.alarms, nests):
        assert measure_error(alarm.location, nest.position_m)[0] < 0.5


def test_alarm_that_an_operator_has_handled_is_not_merged_away(drone):
    drone.take_photos([NEST], -45, 45)
    drone.driver.execute_command("confirm", "alarm-2")
    drone.take_photos([NEST], 0)
    assert [alarm.id for alarm in drone.alarms] == ["alarm-1", "alarm-2"]


def test_two_photos_that_register_give_one_triangulated_alarm(drone):
    drone.take_photos([Defect(AT_TOWER_M)], -12, 12, jpeg=render_wall_jpeg())
    (alarm,) = drone.alarms
    assert (alarm.location.method, alarm.other_frame_ids) == ("triangulated", ("1.jpg",))


def test_identical_image_of_another_phase_is_ruled_out_by_its_bearing(drone):
    for height_m in (0, 6):
        drone.take_photos([Defect(np.add(AT_TOWER_M, (0, 0, height_m)))], 0, jpeg=render_wall_jpeg())
    assert [alarm.possible_repeat_of for alarm in drone.alarms] == ["", ""]
