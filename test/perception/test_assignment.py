"""Optimality of solve_assignment."""

import itertools

import numpy as np
import pytest

from grid_perception.perception.assignment import solve_assignment


@pytest.mark.parametrize(
    ("edges", "expected_matches"),
    [
        ([], {}),
        ([(0, 0, 1.0)], {}),
        ([(0, 0, -5.0), (0, 1, -4.0), (1, 0, -4.0)], {0: 1, 1: 0}),
        ([(0, 0, -9.0), (0, 1, -1.0), (1, 0, -1.0)], {0: 0}),
    ],
    ids=["empty", "positive cost", "greedy is suboptimal", "fewer matches are cheaper"],
)
def test_assignment_minimises_total_cost(edges, expected_matches):
    assert solve_assignment(edges) == expected_matches


def test_assignment_equals_exhaustive_search():
    rng = np.random.default_rng(0)
    permutations = np.array(list(itertools.permutations(range(5))))
    for _ in range(200):
        costs = rng.integers(-9, 4, (5, 5))
        matches = solve_assignment((*pair, float(cost)) for pair, cost in np.ndenumerate(costs))
        assert len(set(matches.values())) == len(matches)
        expected_total = np.minimum(costs, 0)[range(5), permutations].sum(axis=1).min()
        assert sum(costs[pair] for pair in matches.items()) == expected_total
