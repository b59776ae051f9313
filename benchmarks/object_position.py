"""Measure the accuracy and the covariance of the alarms' positions, on simulated flights.

Run `python -m benchmarks.object_position`. Each flight passes one tower's defect at 10 to 30 m, and its boxes
and noisy poses go through the alarm engine.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import tempfile
from typing import Iterable, Iterator, NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.simulated_flights import (
    START_NS,
    Defect,
    Noise,
    Viewpoint,
    aim_camera,
    build_line_site,
    measure_error,
    plan_pass,
    simulate_observations,
)
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.observation import Observation
from grid_perception.journal.writer import JournalWriter
from grid_perception.site.model import NO_SITE, Site

SPAN_M = 50.0  # of a distribution line, whose poles are the easiest to confuse
NOISE_BY_NAME = {
    "RTK, white gimbal noise": Noise(),
    "RTK, gimbal drift of 3 s": Noise(gimbal_time_constant_s=3),
    "RTK, constant gimbal bias": Noise(gimbal_time_constant_s=math.inf),
    "RTK, white gimbal noise, 15% outliers": Noise(outlier_fraction=0.15),
    "GPS drift of 3 m, white gimbal noise": Noise(gps_m=(3 / math.sqrt(2), 3.0), gps_time_constant_s=300),
}


class FlightResult(NamedTuple):
    """The outcome of one flight. Without a triangulated position, the error is infinite."""

    error_m: float
    is_in_ellipsoid: bool
    has_correct_tower: bool


@contextlib.contextmanager
def open_engine(site: Site = NO_SITE) -> Iterator[AlarmEngine]:
    """Yield an engine with a temporary journal. Its open alarms stay readable afterwards."""
    settings = AlarmSettings(pixelate_faces=False)
    with tempfile.TemporaryDirectory() as directory:
        engine = AlarmEngine(JournalWriter(directory, settings.journal_limit_mb), None, len, settings, site)
        with contextlib.closing(engine):
            yield engine


def feed_observations(engine: AlarmEngine, observations: Iterable[Observation]) -> None:
    """Process each observation at the time of its stamp."""
    for observation in observations:
        engine.advance_time(observation.stamp_ns)
        engine.process_observation(observation)


def sample_pass(target_m: np.ndarray, rng: np.random.Generator) -> list[Viewpoint]:
    """Return a pass on either side of the line, 10 to 30 m from `target_m`, that subtends 40° to 60°."""
    half_angle_rad = math.radians(rng.uniform(20, 30))
    range_m = rng.uniform(10, 30 * math.cos(half_angle_rad))
    centre = aim_camera(target_m, range_m, rng.choice([0, 180]) + rng.uniform(-20, 20), rng.uniform(-35, 5))
    return plan_pass(centre, 2 * range_m * math.tan(half_angle_rad))


def run_flights(noise: Noise, flight_count: int, rng: np.random.Generator) -> list[FlightResult]:
    """Fly past one defect on every fourth tower of a line, and evaluate its alarm."""
    defects_m = rng.uniform((-3, -4, 10), (3, 4, 40), (flight_count, 3))
    defects_m[:, 0] += (4 * np.arange(flight_count) + 1) * SPAN_M
    with open_engine(build_line_site(4 * flight_count, SPAN_M)) as engine:
        for index, defect_m in enumerate(defects_m):
            start_ns = START_NS + index * 600 * SECOND_NS
            viewpoints = sample_pass(defect_m, rng)
            feed_observations(
                engine, simulate_observations(viewpoints, [Defect(defect_m)], noise, rng, start_ns)
            )
    results = [FlightResult(math.inf, False, False)] * flight_count
    for alarm in engine.open_alarms:
        if alarm.location:
            index = (alarm.raised_ns - START_NS) // (600 * SECOND_NS)
            errors = (
                measure_error(alarm.location, defects_m[index])
                if alarm.location.position
                else (math.inf, False)
            )
            has_tower = alarm.placement is not None and alarm.placement.label == f"East N{4 * index + 2}"
            results[index] = FlightResult(*errors, has_tower)
    return results


def main() -> None:
    """Print one row for each noise model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="flights for each noise model")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tables.print_header("Errors", "Triangulated", "Median error", "Inside the 95% ellipsoid", "Correct tower")
    for index, (name, noise) in enumerate(NOISE_BY_NAME.items()):
        results = run_flights(noise, options.count, np.random.default_rng([options.seed, index]))
        errors_m, is_inside, has_tower = np.array(results).T
        triangulated_count = np.isfinite(errors_m).sum()
        tables.print_row(
            name,
            f"{triangulated_count} of {options.count}",
            f"{np.median(errors_m):.2f} m",
            f"{is_inside.sum() / max(triangulated_count, 1):.0%}",
            f"{has_tower.sum():.0f} of {options.count}",
        )


if __name__ == "__main__":
    main()
