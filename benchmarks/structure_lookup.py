"""Measure the CPU time of loading, indexing and querying structure lists of several sizes.

Run `python -m benchmarks.structure_lookup`.
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import print_header, print_row
from grid_perception.site.model import load_site
from grid_perception.site.structure_index import StructureIndex

_STRUCTURES_PER_LINE = 200
_QUERY_COUNT = 1000


def measure_list(structure_count: int, directory: Path) -> list[str]:
    """Return the table row of a CSV file of parallel lines, 1 km apart, with spans of 330 m."""
    rng = np.random.default_rng(0)
    lines = ["line,tower,latitude,longitude"]
    for index in range(structure_count):
        line, number = divmod(index, _STRUCTURES_PER_LINE)
        latitude, longitude = np.array([30 + 0.003 * number, 110 + 0.01 * line]) + rng.uniform(0, 3e-4, 2)
        lines.append(f"L{line},N{number},{latitude:.6f},{longitude:.6f}")
    path = directory / "towers.csv"
    path.write_text("\n".join(lines))
    times_s = [time.process_time()]
    structures = load_site(path).structures
    times_s.append(time.process_time())
    index = StructureIndex(structures)
    times_s.append(time.process_time())
    for position in rng.integers(structure_count, size=_QUERY_COUNT):
        index.locate_position(structures[position].latitude + 0.001, structures[position].longitude)
    load_s, index_s, query_s = np.diff([*times_s, time.process_time()])
    return [f"{structure_count:,}", f"{load_s:.2f}", f"{index_s:.2f}", f"{1000 * query_s / _QUERY_COUNT:.2f}"]


def main() -> None:
    """Print the table."""
    print_header("Structures", "Load, s", "Index, s", "Lookup, ms")
    with tempfile.TemporaryDirectory() as directory:
        for structure_count in (1000, 100_000):
            print_row(*measure_list(structure_count, Path(directory)))


if __name__ == "__main__":
    main()
