"""Extrapolation of the outer loop, on linear maps with known fixed points."""

from types import SimpleNamespace

import numpy as np
from conftest import assert_close

from cvxgraph.fitting.acceleration import Extrapolation

FIXED_POINT = np.array([5.0, 7.0])


def compute_errors(rates, step_count):
    """The error after extrapolated steps of the map that multiplies each error by its rate."""
    extrapolation = Extrapolation(SimpleNamespace(layout=None, flatten=list, unflatten=tuple))
    point = (FIXED_POINT + 1e-4,)
    for _ in range(step_count):
        image = (FIXED_POINT + rates * (point[0] - FIXED_POINT),)
        point = extrapolation.propose(point, image) or image
    return point[0] - FIXED_POINT


def test_a_slow_contraction_converges_in_a_few_steps():
    assert_close(FIXED_POINT + compute_errors(np.array([0.99, 0.5]), 8), FIXED_POINT, 1e-9)


def test_the_distance_from_a_saddle_point_grows_geometrically():
    """Plain steps would multiply it by 1.01 ** 12."""
    assert compute_errors(np.array([1.01, 0.5]), 12)[0] > 100 * 1e-4
