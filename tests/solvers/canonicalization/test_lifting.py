"""Terms that are lifted, or kept as products, against plain CVXPY."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, build_off_diagonal, compute_covariance, draw_chain_samples

import cvxgraph as cg
from cvxgraph.settings.solvers import CANONICALIZATION
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import SolverChoice

rng = np.random.default_rng(0)
A, B, C = (rng.standard_normal(shape) for shape in [(6, 4), (3, 5), (6, 5)])
W = rng.uniform(0.5, 2, (4, 3))
LIFTED = {
    "columns": lambda X: W[0] @ cp.norm(X - 1, 2, axis=0),
    "rows": lambda X: cp.sum(cp.norm(X, 2, axis=1, keepdims=True)),
    "frobenius": lambda X: 3 * cp.norm(X[1:], "fro"),
    "differences": lambda X: cp.norm1(cp.diff(X)),
    "huber": lambda X: cp.sum(cp.multiply(W, cp.huber(X[::-1] + X, 0.4)) + cp.abs(X - 0.2)),
    "squares": lambda X: cp.sum(cp.square(A @ X - 1)) + cp.quad_over_lin(X @ B, 3),
}
PRODUCTS = {
    "left": lambda X: cp.sum_squares(A @ X) / 2,
    "right": lambda X: 3 * cp.sum_squares((X - 1) @ B),
    "both": lambda X: cp.sum_squares(C - 2 * (A @ X @ B)),
    "chain": lambda X: cp.sum_squares(A.T @ (A @ X) @ B @ B.T + 1),
    "two": lambda X: cp.sum_squares(A[:2] @ X) + cp.sum_squares(X @ B) + cp.square(cp.sum(X)),
    "with a cone": lambda X: cp.sum_squares(A @ X @ B) + cp.norm(X, "fro"),
}


def build_problem(term):
    X = cp.Variable((4, 3))
    objective = term(X) + 0.1 * cp.sum_squares(X) - 3 * cp.sum(cp.multiply(W, X)) + cp.norm1(X)
    return X, cp.Problem(cp.Minimize(objective), [X[0, 0] + X[1, 1] <= 1])


@cache
def solve_reference(name):
    X, problem = build_problem((LIFTED | PRODUCTS)[name])
    problem.solve(solver="SCS", eps=1e-12)
    return X, problem


@pytest.mark.parametrize("solver", ["LOGDET", "SCS"])
@pytest.mark.parametrize("name", LIFTED | PRODUCTS)
def test_values_duals_and_bounds_match_plain_cvxpy(name, solver, monkeypatch):
    if name in PRODUCTS:
        monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    X, problem = build_problem((LIFTED | PRODUCTS)[name])
    expected, plain = solve_reference(name)
    session = Session(problem)
    assert bool(session.read().program.operators) == (name in PRODUCTS)
    assert session.compiled.parts.conic is None
    solution = cg.solve(problem, solver, polish=False)
    assert solution.converged and solution.value == pytest.approx(plain.value, abs=1e-6)
    assert_close(X.value, expected.value)
    assert_close(problem.constraints[0].dual_value + 1, plain.constraints[0].dual_value + 1)
    error = np.linalg.norm(X.value - expected.value) / np.linalg.norm(X.value)
    assert error <= solution.error_bound + 1e-10


@pytest.mark.parametrize("max_coefficients", [0, 10**5])
def test_parameters_of_a_sum_of_squares_are_read_again(max_coefficients, monkeypatch):
    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", max_coefficients)
    left, weight, X = cp.Parameter((6, 4)), cp.Parameter(nonneg=True), cp.Variable((4, 5))
    session = Session(cp.Problem(cp.Minimize(weight * cp.sum_squares(left @ X - C) - cp.sum(X))))
    for left.value, weight.value in (A, 1), (A, 3), (A**2, 3):
        session.solve(SolverChoice("LOGDET"), 1e-10, np.inf)
        negative_gradient = left.value.T @ C + 0.5 / weight.value
        assert_close(X.value, np.linalg.solve(left.value.T @ left.value, negative_gradient))


def build_differential_network(S1, S2, lam):
    D = cg.SymmetricVariable((S1 + S2) / 2).matrix
    R1, R2 = (np.sqrt(e.clip(0))[:, None] * Q.T for e, Q in map(np.linalg.eigh, (S1, S2)))
    loss = cp.sum_squares(R1 @ D @ R2.T) / 2 - cp.sum(cp.multiply(S1 - S2, D))
    return D, cp.Problem(
        cp.Minimize(loss + lam * cp.norm1(cp.multiply(build_off_diagonal(len(S1)), D)))
    )


@pytest.mark.parametrize(("n", "lam"), [(300, 0.1), (60, 0.5)])
def test_a_product_with_a_hundred_million_coefficients(n, lam):
    S1, S2 = (compute_covariance(draw_chain_samples(n, 100, seed=seed)) for seed in range(2))
    D, problem = build_differential_network(S1, S2, lam)
    solution = cg.solve(problem)
    assert solution.converged and solution.solver == "LOGDET"
    D, R = D.value, lam * build_off_diagonal(100)
    slope = (S1 @ D @ S2 + S2 @ D @ S1) / 2 - (S1 - S2)
    assert np.where(D != 0, abs(slope + R * np.sign(D)), abs(slope) - R).max() < 1e-7
    assert np.count_nonzero(D) > 100


def test_a_singular_product_under_a_weak_penalty_has_no_optimum():
    with pytest.raises(cg.NoOptimumError):
        cg.solve(
            build_differential_network(
                *(compute_covariance(draw_chain_samples(10, 30, seed=seed)) for seed in range(2)),
                0.05,
            )[1]
        )


def test_squares_and_logs_on_too_few_samples_have_no_optimum():
    with pytest.raises(cg.NoOptimumError):
        cg.recipes.concord(draw_chain_samples(8, 12), cg.L1(0), solver="LOGDET")


@pytest.mark.parametrize("attribute", ["symmetric", "PSD"])
def test_a_product_of_a_symmetric_variable(attribute):
    S, T = (
        compute_covariance(draw_chain_samples(200, 50)),
        cp.Variable((50, 50), **{attribute: True}),
    )
    loss = cp.sum_squares(np.linalg.cholesky(S).T @ T) / 2 - cp.trace(T)
    problem = cp.Problem(cp.Minimize(loss))
    assert Session(problem).read().program.operators and cg.solve(problem).converged
    assert_close(T.value, np.linalg.inv(S))
