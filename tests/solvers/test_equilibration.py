"""Problems in bad units or a bad basis get their optimum, and no false verdict."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_ar_covariance,
    build_off_diagonal,
    compute_covariance,
    draw_chain_samples,
    solve_reference_glasso,
)

import cvxgraph as cg
from benchmarks import differential
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import SolverChoice

X = draw_chain_samples(60, 6)
S = compute_covariance(X)


@pytest.mark.parametrize("seed", [6, 16, 22, 23, 27, 40, 45, 54, 64, 66, 75, 96, 117, 389])
def test_random_atoms_in_random_units(seed):
    assert differential.run_seed(seed)[1].verdict == "certified"


@pytest.mark.parametrize(("degree", "end"), [(5, 1), (3, 100)])
def test_d_optimal_design_in_the_basis_of_powers(degree, end):
    points, w = np.linspace(0, end, 101), cp.Variable(101)
    V = np.vander(points, degree + 1)
    problem = cp.Problem(cp.Maximize(cp.log_det(V.T @ cp.diag(w) @ V)), [w >= 0, cp.sum(w) == 1])
    assert cg.solve(problem, "LOGDET").converged
    # Kiefer and Wolfowitz: at the optimum, no point's variance exceeds the number of parameters.
    Q = np.polynomial.legendre.legvander(2 * points / end - 1, degree)
    variances = (Q * np.linalg.solve(Q.T @ (w.value[:, None] * Q), Q.T).T).sum(axis=1)
    assert variances.max() == pytest.approx(degree + 1, rel=1e-6)


@pytest.mark.parametrize("atom", [cp.tr_inv, lambda T: cp.matrix_frac(np.ones(6), T)])
def test_an_inverse_in_small_units(atom):
    fit = cg.glasso(0.01 * X, cg.L1(1e-5), extra=lambda T: 1e4 * atom(T))
    assert_close(
        1e-4 * fit.precision, solve_reference_glasso(S, 0.1 * build_off_diagonal(6), atom)[0]
    )


def test_a_fixed_entry_far_from_the_datas_size():
    """Without a penalty, fixing T_00 changes only the first variable's residual variance."""
    T = cg.glasso(1e4 * X, cg.L1(0), constraints=lambda T: [T[0, 0] == 1]).precision
    slopes = np.r_[1, -np.linalg.solve(S[1:, 1:], S[1:, 0])]
    assert_close(T[0], slopes)
    assert_close(1e8 * (T - np.outer(T[0], T[0]))[1:, 1:], np.linalg.inv(S[1:, 1:]), 1e-5)


def test_nearly_collinear_columns_without_a_penalty():
    mix = np.eye(6)
    mix[:2, 1] = 1, 3e-4
    expected = np.linalg.solve(mix, np.linalg.solve(mix, np.linalg.inv(S)).T)
    assert_close(cg.glasso(X @ mix, cg.L1(0)).precision, expected)


def test_a_tiny_bound_on_a_degree():
    L = cg.laplacian(X, cg.L1(0), constraints=lambda L: [L[0, 0] <= 1e-8]).laplacian
    assert L[0, 0] == pytest.approx(1e-8, rel=1e-7)
    assert_close(L[1:, 1:], cg.laplacian(X[:, 1:], cg.L1(0)).laplacian)


@pytest.mark.parametrize("size", [1e3, 1e5])
def test_a_trace_far_above_the_datas_size(size):
    T = cg.glasso(X, cg.L1(0), constraints=lambda T: [cp.trace(T) == size]).precision
    shift = np.linalg.inv(T) - S
    assert T.trace() == pytest.approx(size, rel=1e-8)
    assert_close(shift, shift[0, 0] * np.eye(6))


@pytest.mark.parametrize(
    ("constraint", "diagonal"),
    [
        (lambda T: cp.diag(T) <= 1e11, 1e11),
        (lambda T: cp.trace(T) <= 4e30, 1e30),
        (lambda T: cp.norm(T, "fro") <= 2e20, 1e20),
        (lambda T: cp.sum_squares(T) <= 4e-20, 1e-10),
        (lambda T: T << 1e11 * np.eye(4), 1e11),
    ],
)
def test_a_log_det_bounded_only_at_an_extreme_scale(constraint, diagonal):
    T = cp.Variable((4, 4), symmetric=True)
    assert cg.solve(cp.Problem(cp.Maximize(cp.log_det(T)), [constraint(T)])).converged
    assert_close(T.value, diagonal * np.eye(4))


@pytest.mark.parametrize(("cost", "radius"), [(1e-8, 1), (1, 1e-12), (1e9, 1e12)])
@pytest.mark.parametrize("squared", [False, True])
def test_tiny_and_huge_problems_without_a_log_det(cost, radius, squared):
    x = cp.Variable(2)
    ball = cp.sum_squares(x) <= radius**2 if squared else cp.norm(x) <= radius
    assert cg.solve(cp.Problem(cp.Minimize(cost * cp.sum(x)), [ball])).converged
    assert_close(x.value, np.full(2, -radius / np.sqrt(2)))


def test_a_tiny_multiple_of_a_log_det_objective():
    T = cp.Variable((6, 6), symmetric=True)
    cg.solve(cp.Problem(cp.Minimize(1e-12 * (cp.trace(S @ T) - cp.log_det(T) + cp.lambda_max(T)))))
    assert_close(T.value, solve_reference_glasso(S, 0 * S, cp.lambda_max)[0])


def test_no_constraints():
    x = cp.Variable(2)
    assert cg.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - 1)))).converged
    assert_close(x.value, np.ones(2))
    for objective in cp.sum(x), cp.square(x[0] - x[1]) + x[0]:
        with pytest.raises(cg.NoOptimumError):
            cg.solve(cp.Problem(cp.Minimize(objective)))
    with pytest.raises(cg.InfeasibleError, match="no point"):
        cg.solve(cp.Problem(cp.Minimize(0), [cp.norm(x) <= 1, cp.sum(x) >= 3]))


def test_an_infinite_bound_is_no_bound():
    def bounds(T):
        return [np.inf >= T, cp.trace(T) <= np.inf, cp.norm(T, "fro") <= np.inf]

    fit = cg.glasso(X, cg.L1(0.1), constraints=bounds)
    assert_close(fit.precision, cg.glasso(X, cg.L1(0.1)).precision)
    with pytest.raises(cg.InfeasibleError):
        cg.glasso(X, cg.L1(0.1), constraints=lambda T: [cp.trace(T) >= np.inf])


def test_a_nan_is_named():
    with pytest.raises(ValueError, match=r"term.*norm.*NaN"):
        cg.glasso(X, cg.L1(0.1), extra=lambda T: np.nan * cp.norm1(T))
    with pytest.raises(ValueError, match=r"constraint.*NaN"):
        cg.glasso(X, cg.L1(0.1), constraints=lambda T: [T[0, 0] <= np.nan])


def test_constraints_that_differ_by_rounding_do_not_contradict():
    fit = cg.glasso(X, cg.L1(0.1), constraints=lambda T: [T[0, 1] + 0.3 >= 0.1 + 0.2, T[0, 1] <= 0])
    expected, _ = solve_reference_glasso(
        S, 0.1 * build_off_diagonal(6), None, lambda T: [T[0, 1] == 0]
    )
    assert fit.precision[0, 1] == 0
    assert_close(fit.precision, expected)
    with pytest.raises(cg.InfeasibleError, match="contradict"):
        cg.glasso(X, cg.L1(0.1), constraints=lambda T: [T[0, 1] >= 1e-20, T[0, 1] <= 0])


def test_a_weak_penalty_does_not_hide_the_error_of_a_variable_in_a_square():
    x, t, target = cp.Variable(6), cp.Variable(), np.linspace(1, 2, 6)
    objective = (
        cp.sum_squares(build_ar_covariance(6) @ (x - target)) + 1e-12 * cp.norm1(x) + t - cp.log(t)
    )
    session = Session(cp.Problem(cp.Minimize(objective)))
    session.solve(SolverChoice(options={"max_iters": 0}), 1e-8, np.inf)
    assert session.certify().kkt > 0.1 and session.problem.status == cp.OPTIMAL_INACCURATE


def test_cvxpys_own_solve_takes_our_method():
    T = cp.Variable((6, 6), symmetric=True)
    problem = cp.Problem(cp.Maximize(cp.log_det(T) - cp.trace(S @ T)))
    value = problem.solve(method="logdet", tol=1e-10)
    assert value == problem.value == pytest.approx(-np.linalg.slogdet(S)[1] - 6, abs=1e-9)
    assert problem.status == cp.OPTIMAL
    T.value = None
    with pytest.warns(cg.ConvergenceWarning):
        problem.solve(method="logdet", solver="LOGDET", solver_options={"max_iters": 1})
    assert problem.status == cp.OPTIMAL_INACCURATE
