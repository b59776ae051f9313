"""Measure the alarm engine's memory and time while photos raise thousands of alarms.

Run `python -m benchmarks.survey_memory`. Each photo has a pose and one new defect, and no alarm is closed.
"""

from __future__ import annotations

import argparse
import resource
import time

import numpy as np

from benchmarks import tables
from benchmarks.object_position import SPAN_M, feed_observations, open_engine
from benchmarks.simulated_flights import START_NS, Defect, Noise, aim_camera, simulate_observations
from grid_perception.core.clock import SECOND_NS

ROW_COUNT = 5


def main() -> None:
    """Print the peak memory and the processor time for each fifth of the photos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=7500, help="photos")
    options = parser.parse_args()
    rng, photos_per_row = np.random.default_rng(0), options.count // ROW_COUNT
    tables.print_header("Photos", "Open alarms", "Peak resident memory, MB", "Processor time a photo, ms")
    with open_engine() as engine:
        for first_index in range(0, ROW_COUNT * photos_per_row, photos_per_row):
            duration_s = 0.0
            for index in range(first_index, first_index + photos_per_row):
                defect = Defect((index % 100 * SPAN_M, index // 100 * 4 * SPAN_M, 25))
                viewpoints = [aim_camera(defect.position_m, 15, 0, -10)]
                stamp_ns = START_NS + 10 * index * SECOND_NS
                observations = simulate_observations(
                    viewpoints, [defect], Noise(), rng, stamp_ns, is_photo=True
                )
                start_s = time.process_time()
                feed_observations(engine, observations)
                duration_s += time.process_time() - start_s
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            tables.print_row(index + 1, engine.open_alarm_count, peak_mb, 1000 * duration_s / photos_per_row)


if __name__ == "__main__":
    main()
