"""Block coordinate descent alone, against the optimality conditions written out."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from conftest import (
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
)

import cvxgraph as cg
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.settings.solvers import COORDINATE_DESCENT
from cvxgraph.solvers.builtin import coordinate_descent
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.equilibration import compute_cold_start
from cvxgraph.solvers.program import EvaluatedPoint
from cvxgraph.solvers.session import Session

P = 100


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with one_blas_thread():
        yield


def build_lasso(S, R, allowed=True):
    """The variable, the matrix and the objective, on the allowed entries."""
    i, j = np.nonzero(np.triu(allowed | np.eye(len(S), dtype=bool)))
    x, count = cp.Variable(len(i)), 2 - (i == j)
    indices = np.r_[i * len(S) + j, j * len(S) + i], np.tile(np.arange(len(i)), 2)
    T = cp.reshape(sp.csc_array((np.tile(count / 2, 2), indices)) @ x, S.shape, order="F")
    return x, T, (count * S[i, j]) @ x - cp.log_det(T) + (count * R[i, j]) @ cp.abs(x)


def run_coordinate_descent(objective, constraints=(), start=None, iterations=1000):
    session = Session(cp.Problem(cp.Minimize(objective), constraints))
    program = session.read()[2]
    assert coordinate_descent.is_applicable(program)
    point = EvaluatedPoint(program, compute_cold_start(program) if start is None else start)
    end = coordinate_descent.solve_coordinate_descent(point, 1e-11, Budget(iterations, np.inf))
    session.compiled.unpack(end.x, np.zeros(sum(c.size for c in constraints)))
    return point, end


def draw_factor_correlation(n, seed):
    rng = np.random.default_rng(seed)
    return np.corrcoef((rng.standard_normal((n, P)) + rng.standard_normal((n, 1))).T)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("n", "lam"), [(5, 0.2), (30, 0.05), (300, 0.01)])
def test_cold_and_warm_starts_in_any_units(n, lam, masked):
    scale = np.outer(*[np.logspace(-4, 4, P)] * 2)
    allowed = abs(draw_factor_correlation(n, 0)) > 0.5 if masked else np.ones((P, P), bool)
    x = None
    for seed in range(2):
        S, R = scale * draw_factor_correlation(n, seed), scale * lam * build_off_diagonal(P)
        start, (x, T, objective) = None if x is None else x.value, build_lasso(S, R, allowed)
        run_coordinate_descent(objective, start=start)
        assert compute_glasso_residual(S, R, T.value, allowed) < 1e-10


def test_two_weighted_graphs_and_a_sign_constraint():
    S, R = draw_factor_correlation(50, 0), 0.1 * build_off_diagonal(P)
    (_, T, first), (_, U, second) = build_lasso(S, R), build_lasso(S[:9, :9], R[:9, :9])
    run_coordinate_descent(3 * first + second / 2, [cp.upper_tri(T) <= 0])
    assert compute_glasso_residual(S[:9, :9], R[:9, :9], U.value) < 1e-10
    assert compute_glasso_residual(S, R, T.value, T.value != 0) < 1e-10
    excess = (np.linalg.inv(T.value) - S) * build_off_diagonal(P)
    assert (
        (T.value * build_off_diagonal(P) <= 0).all()
        and excess.min() > -0.1 - 1e-10
        and excess.max() > 0.11
    )


@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_an_early_stop_is_no_worse_than_the_start(iterations):
    start, end = run_coordinate_descent(
        build_lasso(draw_factor_correlation(5, 0), 0.05 * build_off_diagonal(P))[2],
        iterations=iterations,
    )
    assert end.value <= start.value


def test_a_tolerance_near_machine_precision():
    S = compute_covariance(draw_chain_samples(20, 260))
    _, T, objective = build_lasso(S, 0.3 * build_off_diagonal(260), abs(S) > 0.3)
    cg.solve(cp.Problem(cp.Minimize(objective)), tol=1e-13)
    assert compute_glasso_residual(S, 0.3 * build_off_diagonal(260), T.value, abs(S) > 0.3) < 1e-13


def test_an_unbounded_problem_is_detected():
    with pytest.raises(cg.NoOptimumError):
        cg.solve(
            cp.Problem(
                cp.Minimize(
                    build_lasso(
                        draw_factor_correlation(5, 0) - 0.5 * np.eye(P),
                        0.01 * build_off_diagonal(P),
                    )[2]
                )
            )
        )


@pytest.mark.parametrize("nonpositive", [False, True])
@pytest.mark.parametrize("density", [0, 2])
def test_primal_and_dual_column_updates_reach_the_optimum(density, nonpositive, monkeypatch):
    """A mask gives infinite bounds on both sides, a sign on one, and a zero weight equal ones."""
    monkeypatch.setattr(COORDINATE_DESCENT, "min_dual_density", density)
    S, sums = draw_factor_correlation(150, 1), np.add.outer(*[np.arange(P)] * 2)
    R, allowed = 0.01 * build_off_diagonal(P) * (sums % 7 != 0), sums % 10 != 1
    x, T, objective = build_lasso(S, R, allowed)
    i, j = np.nonzero(np.triu(allowed))
    is_signed = (sums % 3 == 0) & (build_off_diagonal(P) > 0) & nonpositive
    run_coordinate_descent(objective, [x[is_signed[i, j]] <= 0] if nonpositive else ())
    at_bound = is_signed & (T.value == 0)
    assert compute_glasso_residual(S, R, T.value, allowed & ~at_bound) < 1e-10
    assert (T.value[is_signed] <= 0).all()
    assert ((np.linalg.inv(T.value) - S + R)[at_bound & allowed] > -1e-10).all()


def test_inexact_solution_ignores_the_order_of_the_columns():
    S, order = draw_factor_correlation(300, 0), np.random.default_rng(0).permutation(P)
    solutions = []
    for covariance in S, S[np.ix_(order, order)]:
        _, T, objective = build_lasso(covariance, 0.2 * build_off_diagonal(P))
        start, end = run_coordinate_descent(objective, iterations=5)
        assert end.value < start.value
        solutions.append(T.value)
    np.testing.assert_allclose(solutions[0][np.ix_(order, order)], solutions[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("condition", [1e1, 1e3, 1e6])
def test_column_lasso_recovers_a_planted_solution(condition):
    """Slow passes lead to conjugate gradients, and slow conjugate gradients to an exact solve."""
    from cvxgraph.numerics.lasso_kernels import _run_coordinate_descent

    rng, count = np.random.default_rng(0), 60
    Q = np.linalg.qr(rng.standard_normal((count, count)))[0]
    A = (Q * np.geomspace(1, 1 / condition, count)) @ Q.T
    expected, lam = rng.standard_normal(count) * (rng.random(count) < 0.8), 0.2 / condition
    subgradient = np.where(expected, np.sign(expected), rng.uniform(-0.9, 0.9, count))
    target, beta = A @ expected + lam * subgradient, np.zeros(count)
    nodes = np.arange(count)
    bounds = target - lam, target + lam
    _run_coordinate_descent(A, nodes.astype(np.uint32), *bounds, beta, nodes, 1e-13)
    assert np.array_equal(beta != 0, expected != 0)
    assert abs(beta - expected).max() < 1e-11 * condition


@pytest.mark.parametrize(("order", "rank"), [(1, 1), (6, 6), (30, 2), (200, 200)])
def test_lanczos_estimates_the_lowest_eigenvalue_from_above(order, rank):
    from cvxgraph.numerics.lanczos_kernels import tridiagonalize

    rng = np.random.default_rng(order)
    B, diagonal = rng.standard_normal((order, rank)), rng.random(order) * (rank == order)
    E = sp.csr_array((B * (-1) ** np.arange(1, rank + 1)) @ B.T)
    T = tridiagonalize(E.indptr.astype(np.intp), E.indices.astype(np.uint32), E.data, diagonal)
    expected = np.linalg.eigvalsh(E.toarray() + np.diag(diagonal))[0]
    assert 0.95 < np.linalg.eigvalsh(T)[0] / expected < 1 + 1e-12
