"""Optimal assignment on a sparse bipartite graph."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Iterable


def solve_assignment(edges: Iterable[tuple[int, int, float]]) -> dict[int, int]:
    """Return the matching with the lowest total cost, by successive shortest augmenting paths.

    A row or column may stay unmatched at no cost, so only edges with a negative cost are selected.

    Args:
        edges: The row, column and cost of each permitted pair. Rows and columns are non-negative.

    Returns:
        The column of each matched row.
    """
    costs_by_row: dict[int, dict[int, float]] = {}
    for row, column, cost in edges:
        # Each row has a private negative column, which represents leaving it unmatched.
        costs_by_row.setdefault(row, {-1 - row: 0.0})[column] = cost
    column_by_row: dict[int, int] = {}
    row_by_column: dict[int, int] = {}
    potentials: dict[int, float] = defaultdict(float)  # by column; they keep reduced costs non-negative
    for start_row in costs_by_row:
        distances: dict[int, float] = {}
        previous_rows: dict[int, int] = {}
        heap: list[tuple[float, int, int]] = []
        row, offset = start_row, 0.0
        while True:
            for column, cost in costs_by_row[row].items():
                if column not in distances:
                    heapq.heappush(heap, (offset + cost - potentials[column], column, row))
            distance, column, row = heapq.heappop(heap)
            while column in distances:
                distance, column, row = heapq.heappop(heap)
            distances[column], previous_rows[column] = distance, row
            if column not in row_by_column:
                break
            row = row_by_column[column]
            offset = distance - costs_by_row[row][column] + potentials[column]
        for visited_column, visited_distance in distances.items():
            potentials[visited_column] += visited_distance - distance
        while row != start_row:
            row_by_column[column] = row
            column_by_row[row], column = column, column_by_row[row]
            row = previous_rows[column]
        row_by_column[column], column_by_row[row] = row, column
    return {row: column for row, column in column_by_row.items() if column >= 0}
