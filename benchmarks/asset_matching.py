"""Measure how often switches are matched to the correct asset when the robot stops off its station's pose.

Run `python -m benchmarks.asset_matching`. It uses ground truth boxes, so the detector is not evaluated.
"""

from __future__ import annotations

import argparse
import math
from collections import Counter

import numpy as np

from benchmarks import tables
from grid_perception.synthetic.matching_trials import HANDLE_STYLES, count_asset_matches
from grid_perception.synthetic.switch import build_control_panel

# Column and row counts, by description.
PANEL_LAYOUTS = {"A cabinet of 6": (3, 2), "A row of identical drawers, wider than the view": (12, 2)}
POSITION_ERROR_M = 0.25
MAX_YAW_ERROR_DEG = 14


def run_trial(seed: int, column_count: int, row_count: int) -> Counter[str]:
    """Return the match counts for one random panel and pose error, after moving one handle."""
    rng = np.random.default_rng(seed)
    switch_count = column_count * row_count
    angles_deg = rng.choice([90, 180], switch_count).tolist()
    reference_panel = build_control_panel(
        seed, angles_deg, HANDLE_STYLES[seed % len(HANDLE_STYLES)], column_count
    )
    inspected_panel = reference_panel.replace_switch(int(rng.integers(switch_count)), angle_deg=135)
    bearing_rad = rng.uniform(0, 2 * math.pi)
    yaw_deg = rng.choice(
        [-MAX_YAW_ERROR_DEG, MAX_YAW_ERROR_DEG, rng.uniform(-MAX_YAW_ERROR_DEG, MAX_YAW_ERROR_DEG)]
    )
    offset = (POSITION_ERROR_M * math.cos(bearing_rad), POSITION_ERROR_M * math.sin(bearing_rad), yaw_deg)
    return count_asset_matches(reference_panel, inspected_panel, offset)


def main() -> None:
    """Print the total match counts for each panel layout."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=40)
    parser.add_argument("--seed", type=int, default=2000)
    options = parser.parse_args()
    tables.print_header("Panel", "Correct", "Unmatched", "Incorrect")
    for description, (column_count, row_count) in PANEL_LAYOUTS.items():
        totals: Counter[str] = Counter()
        for seed in range(options.seed, options.seed + options.stops):
            totals += run_trial(seed, column_count, row_count)
        tables.print_row(description, totals["correct"], totals["unmatched"], totals["incorrect"])


if __name__ == "__main__":
    main()
