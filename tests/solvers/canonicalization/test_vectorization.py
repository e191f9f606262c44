"""Terms and constraints from Python loops, against plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, compute_covariance, draw_chain_samples

import cvxgraph as cg
from cvxgraph.solvers.canonicalization.inspection import split_terms
from cvxgraph.solvers.canonicalization.vectorization import Vectorizer

P = 9
S = compute_covariance(draw_chain_samples(60, P))
T, t = cp.Variable((P, P), symmetric=True), cp.Variable()
LIKELIHOOD, MAGNITUDES = cp.trace(S @ T) - cp.log_det(T), cp.abs(T)
STRENGTH = cp.Parameter(nonneg=True, value=0.3)
# Functions of a node i and the next one j.
TERMS = {
    "absolute value": lambda i, j: S[i, j] ** 2 * cp.abs(T[i][j] + 0.1 * i),
    "stacked norm": lambda i, j: cp.norm(cp.hstack([T[i, j], 2 * T[j, j], 1])),
    "block norm": lambda i, j: cp.norm(T[np.ix_([i, j], [0, 1, 2])] - S[:2, :3], "fro") / 3,
    "maximum": lambda i, j: cp.max(MAGNITUDES[i]) - cp.min(T.T[j]) / 5,
    "l1 and infinity norms": lambda i, j: cp.norm1(T[i] - T[j]) / 20 + cp.norm_inf(T[:, i]) / 9,
    "squares": lambda i, j: cp.sum_squares(T[i] - t) + cp.quad_over_lin(T[j], i + 1),
    "smooth": lambda i, j: cp.log_sum_exp(T[i]) - cp.sqrt(T[j, j]) + cp.huber(T[i, j], 0.1),
    "inner product": lambda i, j: cp.pos(S[i] @ T[j] + 0.05),
    "parameter as factor": lambda i, j: STRENGTH * cp.sum(cp.square(T[i] * S[i, j])),
    "parameter inside": lambda i, j: cp.abs(T[i, j] + STRENGTH),
}
CONSTRAINTS = {
    "scalar": lambda i, j: T[i, j] >= -0.1 - 0.01 * i,
    "equality": lambda i, j: T[i, i] - T[i, j] == 1 + S[i, j],
    "broadcast": lambda i, j: T[i] + 0.1 * T[j] >= -0.1,
    "matrix": lambda i, j: T[np.ix_([i, j], [j, i, 0])] + S[:2, :3] * T[i, i] / 9 <= 1.2,
    "norm": lambda i, j: cp.norm(T[i]) <= 1 + i / 10,
    "smooth": lambda i, j: cp.exp(T[i, i]) + cp.exp(-T[i, j]) <= 4,
}


def run_loop(function):
    return [function(i, (i + 1) % P) for i in range(P)]


def solve_with_scs(problem):
    problem.solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10)


def solve_both_ways(problem):
    """The solution by SCS, and then by cvxgraph."""
    for solve in solve_with_scs, cg.solve:
        solve(problem)
        assert problem.status == cp.OPTIMAL
        yield T.value


@pytest.mark.parametrize("name", TERMS)
def test_merged_terms_give_the_solution_of_plain_cvxpy(name):
    problem = cp.Problem(cp.Maximize(-LIKELIHOOD - sum(run_loop(TERMS[name]))))
    assert len(list(split_terms(Vectorizer().vectorize(problem).objective.expr, 1.0))) < P
    expected, actual = solve_both_ways(problem)
    assert_close(actual, expected)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_merged_constraints_give_the_solution_of_plain_cvxpy_and_valid_duals(name):
    problem = cp.Problem(cp.Minimize(LIKELIHOOD), run_loop(CONSTRAINTS[name]))
    assert len(Vectorizer().vectorize(problem).constraints) == 1
    expected, actual = solve_both_ways(problem)
    assert_close(actual, expected)
    # The duals need not be unique, but the solution minimises their Lagrangian.
    assert all(np.shape(c.dual_value) == c.shape for c in problem.constraints)
    terms = sum(cp.sum(cp.multiply(c.dual_value, c.expr)) for c in problem.constraints)
    solve_with_scs(cp.Problem(cp.Minimize(LIKELIHOOD + terms)))
    assert_close(T.value, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda i, j: cp.norm(T[i, : i + 1]),
        lambda i, j: cp.pnorm(T[i], 3),
        lambda i, j: cp.power(T[i, i], 2 + i),
        lambda i, j: cp.sum(cp.abs(T[:2] + T[i])),
    ],
    ids=["sizes differ", "no axis form", "exponents differ", "partial broadcast"],
)
def test_other_loops_are_unchanged(function):
    problem = cp.Problem(cp.Minimize(LIKELIHOOD + sum(run_loop(function))))
    assert Vectorizer().vectorize(problem) is problem


def test_explain_names_the_loop():
    model = cg.GraphicalLasso(cg.L1(0.1), extra=lambda T: sum(cp.norm(T[i]) for i in range(P)))
    assert "and 8 like it\n    second-order cone" in model.explain(covariance=S)


def test_terms_in_different_variables_are_merged():
    """Ten fusion terms, on variables of two sizes."""
    rng, xs = np.random.default_rng(0), [cp.Variable(3 + k % 2) for k in range(5)]
    fusion = sum(cp.norm1(x[:3] - y[:3]) for k, x in enumerate(xs) for y in xs[:k])
    loss = sum(cp.sum_squares(x - rng.standard_normal(x.size)) for x in xs)
    problem = cp.Problem(cp.Minimize(loss + fusion / 5))
    assert len(list(split_terms(Vectorizer().vectorize(problem).objective.expr, 1.0))) == 6
    solve_with_scs(problem)
    expected = np.hstack([x.value for x in xs])
    assert cg.solve(problem).converged
    assert_close(np.hstack([x.value for x in xs]), expected)
