"""Linear programs, against Clarabel."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, compute_covariance, draw_chain_samples

import cvxgraph as cg


def test_clime_has_exact_zeros_and_the_duals_of_an_interior_point_method():
    S, T = compute_covariance(draw_chain_samples(40, 8)), cp.Variable((8, 8))
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(T))), [cp.abs(S @ T - np.eye(8)) <= 0.15])
    solution = cg.solve(problem)
    actual, duals = T.value, problem.constraints[0].dual_value
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    assert solution.converged and solution.solver == "HIGHS"
    assert_close(actual, T.value)
    assert_close(duals, problem.constraints[0].dual_value)
    np.testing.assert_array_equal(actual == 0, abs(T.value) < 1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_random_program_has_the_optimal_value(seed):
    """Kinks lie inside, outside and on the bounds, in units from 1e-6 to 1e6."""
    rng, x = np.random.default_rng(seed), cp.Variable(12)
    centre, A = rng.integers(-2, 3, 12), rng.standard_normal((9, 12))
    widths, slopes = rng.integers(0, 3, (2, 12)), rng.standard_normal(12)

    def build_problem(unit):
        u, b = x / unit, A @ centre
        constraints = [u >= centre - widths[0], u <= centre + widths[1], A[:2] @ u == b[:2]]
        constraints += [A[2:5] @ u <= b[2:5] + 1, cp.abs(A[5:] @ u - b[5:]) <= 0.5]
        return cp.Problem(cp.Minimize(slopes @ u + cp.norm1(u[:9]) / 2), constraints)

    solution = cg.solve(build_problem(10.0 ** rng.integers(-6, 7)))
    assert solution.converged and solution.solver == "HIGHS"
    assert solution.value == pytest.approx(build_problem(1).solve(cp.CLARABEL), abs=1e-6)


def test_infeasible_program_is_reported():
    x = cp.Variable(3)
    with pytest.raises(cg.InfeasibleError):
        cg.solve(cp.Problem(cp.Minimize(cp.norm1(x)), [cp.sum(x) >= 1, x[:2] <= 0, x[2] <= x[0]]))
