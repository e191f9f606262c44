"""The error bound and the proved entries of edited problems, against independent optima."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from conftest import build_ar_covariance, build_off_diagonal, compute_covariance, draw_chain_samples

import cvxgraph as cg
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import SolverChoice

P = 5
S = compute_covariance(draw_chain_samples(40, P))
CASES = {
    "elastic net": (cg.glasso, lambda T: 0.1 * cp.sum_squares(T), None),
    "signs": (cg.glasso, None, lambda T: [cp.upper_tri(T) <= 0]),
    "trace": (cg.glasso, None, lambda T: [cp.trace(T) <= 5]),
    "columns": (cg.glasso, lambda T: 0.2 * cp.sum(cp.norm(T, axis=0)), None),
    "spectral": (cg.glasso, None, lambda T: [T << 1.5 * np.eye(P)]),
    "fused": (cg.glasso, lambda T: 0.1 * cp.tv(cp.diag(T)), None),
    "log degrees": (cg.laplacian, lambda L: -0.5 * cp.sum(cp.log(cp.diag(L))), None),
    "fixed degree": (cg.laplacian, None, lambda L: [cp.diag(L) == 1]),
}


@cache
def compute_optimum(case):
    model, extra, constraints = CASES[case]
    M = cp.Variable((P, P), symmetric=True)
    own = [cp.sum(M, axis=1) == 0, cp.upper_tri(M) <= 0] if model is cg.laplacian else []
    objective = cp.trace(S @ M) - cp.log_det(M + bool(own) / P) + (extra(M) if extra else 0)
    objective += (0.05 if own else 0.1) * cp.norm1(cp.upper_tri(M))
    problem = cp.Problem(cp.Minimize(objective), own + (constraints(M) if constraints else []))
    problem.solve(solver="SCS", eps=1e-12)
    return M.value


@pytest.mark.parametrize("tol", [1e-3, 1e-5, 1e-8])
@pytest.mark.parametrize("case", CASES)
def test_the_bound_is_above_the_true_error_and_near_it(case, tol):
    (model, extra, constraints), expected = CASES[case], compute_optimum(case)
    fit = model(covariance=S, penalty=cg.L1(0.05), extra=extra, constraints=constraints, tol=tol)
    M, support = fit.matrices[0], fit.support()
    error = np.linalg.norm(M - expected) / np.linalg.norm(M)
    assert error - 1e-10 <= fit.error_bound <= max(30 * error, 1e-5)
    edges = (abs(expected) > 1e-8) & (build_off_diagonal(P) == 1)
    assert not (support.present & ~edges).any() and not (support.absent & edges).any()
    if tol == 1e-8:
        np.testing.assert_array_equal(support.present, edges)
        assert case in ("columns", "spectral", "fused") or not support.undecided.any()


def solve_and_certify(problem, watched, tol):
    session = Session(problem)
    session.solve(SolverChoice(), tol, np.inf)
    return session.certify(watched)


@pytest.mark.parametrize("seed", range(6))
def test_the_distance_covers_a_closed_form_in_any_units(seed):
    """Under T << c I, the optimum is inv(S) with its eigenvalues clipped at c."""
    rng, T = np.random.default_rng(seed), cp.Variable((P, P), symmetric=True)
    covariance = 10.0 ** rng.integers(-9, 9) * compute_covariance(
        draw_chain_samples(12, P, seed=seed)
    )
    e, Q = np.linalg.eigh(covariance)
    cap = 1.1 / e[2]
    expected = (Q * np.minimum(1 / e, cap)) @ Q.T
    problem = cp.Problem(
        cp.Minimize(cp.trace(covariance @ T) - cp.log_det(T)), [T << cap * np.eye(P)]
    )
    certificate = solve_and_certify(problem, [T], 10.0 ** -rng.integers(4, 10))
    distance = np.linalg.norm(np.linalg.eigvals(np.linalg.solve(T.value, expected - T.value)))
    assert distance <= certificate.distance < distance + 2e-5
    assert (
        np.linalg.norm(expected - T.value) / np.linalg.norm(T.value)
        <= certificate.error_bound
        < 1e-3
    )


def test_linear_constraints_leave_the_bound_second_order():
    T = cp.Variable((P, P), symmetric=True)
    solution = cg.solve(
        cp.Problem(cp.Maximize(cp.log_det(T)), [cp.trace(build_ar_covariance(P) @ T) == P])
    )
    error = np.linalg.norm(T.value - np.linalg.inv(build_ar_covariance(P))) / np.linalg.norm(
        T.value
    )
    assert error <= solution.error_bound < error + 1e-10


def test_a_small_part_of_a_log_dets_argument_has_a_larger_relative_error():
    T, expected = cp.Variable((P, P), symmetric=True), 1e-4 * build_ar_covariance(P)
    covariance = np.linalg.inv(expected + np.eye(P))
    problem = cp.Problem(cp.Minimize(cp.trace(covariance @ T) - cp.log_det(T + np.eye(P))))
    certificate = solve_and_certify(problem, [T], 1e-5)
    error = np.linalg.norm(T.value - expected) / np.linalg.norm(T.value)
    assert certificate.distance < error <= certificate.error_bound < 1


def test_nothing_is_claimed_of_a_variable_that_is_not_determined():
    A, B = (cp.Variable((P, P), symmetric=True) for _ in range(2))
    problem = cp.Problem(cp.Minimize(cp.trace(S @ (A + B)) - cp.log_det(A + B)))
    certificate = solve_and_certify(problem, [A], 1e-9)
    assert certificate.distance < 1e-5 and certificate.error_bound == np.inf
    assert not certificate.present[0].any() and not certificate.absent[0].any()


def test_squares_alone_prove_a_bound():
    x, target = cp.Variable(3), np.array([2.0, -0.1, 1.0])
    certificate = solve_and_certify(
        cp.Problem(cp.Minimize(cp.sum_squares(x - target) + cp.norm1(x))), [x], 1e-6
    )
    error = np.linalg.norm(x.value - [1.5, 0, 0.5]) / np.linalg.norm(x.value)
    assert error <= certificate.error_bound < 1e-5
    assert (
        certificate.present[0].tolist() == (~certificate.absent[0]).tolist() == [True, False, True]
    )
