import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.object_position import NOISE_BY_NAME, sample_pass
from benchmarks.simulated_flights import Defect, Noise, aim_camera, measure_error, simulate_observations
from grid_perception.geometry.object_location import thin_rays, triangulate_location
from grid_perception.geometry.rays import build_rays

TARGET_M = np.array([0.0, 0.0, 20.0])
CONSTANT_BIAS = Noise(gimbal_time_constant_s=math.inf)
GPS_DRIFT = NOISE_BY_NAME["GPS drift of 3 m, white gimbal noise"]


def simulate_rays(viewpoints, noise, rng, target_m=TARGET_M):
    """Return the ray to `target_m` from each viewpoint that has it in view."""
    observations = simulate_observations(viewpoints, [Defect(target_m)], noise, rng)
    return [build_rays(each, [0])[0] for each in observations if len(each.detections)]


def plan_arc(count, range_m=15):
    """Return `count` viewpoints on an arc of 60° round the target."""
    return [aim_camera(TARGET_M, range_m, heading_deg, -10) for heading_deg in np.linspace(-30, 30, count)]


@pytest.mark.slow
def test_rtk_flights_meet_the_error_and_coverage_targets():
    rng, results = np.random.default_rng(0), []
    for noise in [noise for name, noise in NOISE_BY_NAME.items() if name.startswith("RTK")] * 30:
        rays = simulate_rays(sample_pass(TARGET_M, rng)[::2], noise, rng)
        results.append(measure_error(triangulate_location(rays), TARGET_M))
    errors_m, is_inside = np.array(results).T
    assert np.median(errors_m) < 0.5
    assert 0.90 <= is_inside.mean() <= 0.99


@pytest.mark.parametrize(
    ("noise", "min_ratio", "max_ratio"), [(Noise(), 0, 0.6), (CONSTANT_BIAS, 0.6, 1.1), (GPS_DRIFT, 0.9, 1.1)]
)
def test_more_rays_reduce_only_the_uncorrelated_uncertainty(noise, min_ratio, max_ratio):
    few, many = (
        triangulate_location(simulate_rays(plan_arc(count), noise, np.random.default_rng(0)))
        for count in (3, 32)
    )
    assert min_ratio < many.uncertainty_m / few.uncertainty_m < max_ratio


@pytest.mark.parametrize("noise", NOISE_BY_NAME.values(), ids=NOISE_BY_NAME)
def test_hovering_or_approaching_head_on_gives_no_position(noise):
    rng = np.random.default_rng(0)
    for ranges_m in [[15] * 20] * 5 + [np.linspace(30, 15, 20)]:
        viewpoints = [aim_camera(TARGET_M, range_m, 0, -10) for range_m in ranges_m]
        assert triangulate_location(simulate_rays(viewpoints, noise, rng)) is None


def test_rays_of_another_object_are_rejected():
    rng = np.random.default_rng(0)
    rays = simulate_rays(plan_arc(20), Noise(), rng)
    other_rays = simulate_rays(plan_arc(20), Noise(), rng, np.add(TARGET_M, (0, 0, 3)))
    location = triangulate_location(rays[:14] + other_rays[14:])
    assert location.view_count == 14
    assert measure_error(location, TARGET_M)[0] < 0.3


def test_diverging_rays_give_no_position():
    first, second = simulate_rays(plan_arc(2), Noise(), np.random.default_rng(0))
    swapped = [first._replace(direction=second.direction), second._replace(direction=first.direction)]
    assert triangulate_location([first, second]) is not None
    assert triangulate_location(swapped) is None


def test_barometric_rays_of_two_flights_are_not_combined():
    first, second = (
        ray._replace(pose=replace(ray.pose, altitude_datum="barometric"))
        for ray in simulate_rays(plan_arc(2), Noise(), np.random.default_rng(0))
    )
    assert triangulate_location([first, second]).altitude_datum == "barometric"
    assert triangulate_location([first, second._replace(stamp_ns=second.stamp_ns + 86400 * 10**9)]) is None


def test_thinning_keeps_the_baseline_of_a_drone_that_then_hovers():
    rays = simulate_rays(plan_arc(5) + plan_arc(5)[-1:] * 20, Noise(), np.random.default_rng(0))
    kept = list(rays)
    thin_rays(kept, 6)
    assert kept[:4] == rays[:4]
    assert len(kept) == 6
