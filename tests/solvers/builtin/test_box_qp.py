"""Direct Newton steps, against bounded least squares and the optimality conditions."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from conftest import build_off_diagonal, compute_glasso_residual
from scipy.optimize import lsq_linear

import cvxgraph as cg
from cvxgraph.solvers.builtin import box_qp
from cvxgraph.solvers.builtin.budget import Budget

SMOOTH_COVARIANCE = np.exp(-(abs(np.arange(20)[:, None] - np.arange(20)) ** 1.5) / 1000)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("condition", [1e1, 1e5, 1e9])
def test_step_with_a_formed_hessian_is_the_exact_minimiser(condition, seed):
    rng, count = np.random.default_rng(seed), 40
    Q = np.linalg.qr(rng.standard_normal((count, count)))[0]
    A, b = (Q * np.geomspace(1, condition**-0.5, count)).T, rng.standard_normal(count)
    low, high = (sign * rng.choice([0.1, 1, np.inf], count) for sign in (-1, 1))
    low[:5] = 0
    H, budget = SimpleNamespace(matrix=A.T @ A), Budget(1, np.inf)
    step = box_qp.solve_box_qp(H, -b @ A, low, high, 0.1, False, budget, budget)
    expected = lsq_linear(A, b, (low, high), "bvls", tol=1e-14)
    assert np.array_equal((step == high) * 1 - (step == low), expected.active_mask)
    assert np.sum((A @ step - b) ** 2) / 2 == pytest.approx(expected.cost, rel=1e-6)


def test_ill_conditioned_warm_start_takes_a_few_newton_steps(capsys):
    S = SMOOTH_COVARIANCE
    nearby = cg.glasso(covariance=S, penalty=cg.L1(1.2e-4))
    fit = cg.glasso(covariance=S, penalty=cg.L1(1e-4), init=nearby, verbose=True)
    log = capsys.readouterr().out
    assert compute_glasso_residual(S, 1e-4 * build_off_diagonal(20), fit.precision) < 1e-8
    assert 0 < log.count("Newton-CG") < 10 and "coordinate descent" not in log


def test_failed_least_squares_solve_falls_back_on_clipped_steps(monkeypatch):
    failure = mock.Mock(side_effect=RuntimeError("Maximum number of iterations reached."))
    monkeypatch.setattr("scipy.optimize.nnls", failure)
    nearby = cg.glasso(covariance=SMOOTH_COVARIANCE, penalty=cg.L1(2e-4))
    T = cg.glasso(covariance=SMOOTH_COVARIANCE, penalty=cg.L1(1e-4), init=nearby).precision
    assert failure.called
    assert compute_glasso_residual(SMOOTH_COVARIANCE, 1e-4 * build_off_diagonal(20), T) < 1e-8
