"""Anderson acceleration of a fixed-point iteration."""

import numpy as np
from conftest import assert_close

from cvxgraph.numerics.anderson import Anderson


def test_anderson_solves_a_linear_iteration_in_as_many_steps_as_dimensions():
    rates, x, accelerator = np.array([0.99, 0.9, 0.5]), np.zeros(3), Anderson(3, memory=5)
    for _ in range(7):
        x = accelerator.propose(x, rates * x + 1)
    assert_close(x, 1 / (1 - rates))
