"""Without a log det, the preconditioning sets the units of the certificate's residuals."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg
from cvxgraph.settings.solvers import PRECONDITIONING


@pytest.mark.parametrize("start", [1e6, 1e9])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_stale_preconditioning_certifies_no_wrong_solution(monkeypatch, start, is_faulty):
    """The planted fault skips every check during the solve, which keeps the start's units."""
    if is_faulty:
        monkeypatch.setattr(PRECONDITIONING, "max_unchecked_distance", 1e100)
    rng = np.random.default_rng(0)
    A, b, x = rng.standard_normal((30, 6)), rng.standard_normal(30), cp.Variable(6)
    x.value = np.full(6, start)
    with warnings.catch_warnings(action="ignore", category=cg.ConvergenceWarning):
        solution = cg.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b))))
    assert solution.converged or is_faulty
    assert not solution.converged or x.value == pytest.approx(np.linalg.lstsq(A, b)[0], abs=1e-7)
