"""Added terms and constraints: every solver must agree with plain CVXPY."""

from functools import cache
from itertools import cycle

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    assert_laplacian,
    build_off_diagonal,
    compute_covariance,
    compute_mode_covariance,
    draw_chain_samples,
    get_support,
    normalize_matrix,
    solve_reference_glasso,
    solve_reference_laplacian,
)

import cvxgraph as cg

P = 6
X = draw_chain_samples(40, P)
S, EYE = compute_covariance(X), np.eye(P)
PLAIN = {cg.glasso: solve_reference_glasso, cg.laplacian: solve_reference_laplacian}
each_solver = pytest.mark.parametrize("solver", SOLVERS)


def pair_with_solvers(cases):
    """Each case under "auto", and under SCS and Clarabel alternately."""
    return [*zip(cases, cycle(["auto"])), *zip(cases, cycle(["CLARABEL", "SCS"]))]


def group_norms(T):
    """One norm for each block of edges between two pairs of variables."""
    blocks = [T[i : i + 2, j : j + 2] for i, j in [(0, 2), (0, 4), (2, 4)]]
    return 0.7 * sum(cp.norm(block, "fro") for block in blocks)


CASES = {
    "elastic net": (cg.glasso, lambda T: 0.1 * cp.sum_squares(T), None),
    "positive dependence": (cg.glasso, None, lambda T: [cp.upper_tri(T) <= 0]),
    "diagonally dominant": (cg.glasso, None, lambda T: [cp.sum(T, axis=1) >= 0.8]),
    "group norm": (cg.glasso, group_norms, None),
    "spectral bound": (cg.glasso, None, lambda T: [T << 1.5 * EYE]),
    "largest eigenvalue": (cg.glasso, lambda T: 0.5 * cp.lambda_max(T), None),
    "power cone": (
        cg.glasso,
        lambda T: 0.2 * cp.sum(cp.power(cp.diag(T), 1.7, approx=False)),
        None,
    ),
    "shifted l1": (cg.glasso, lambda T: 0.1 * cp.sum(cp.abs(T - 0.2)), None),
    "fused": (cg.glasso, lambda T: 0.1 * cp.norm1(cp.diff(cp.diag(T))), None),
    "second log det": (cg.glasso, lambda T: -0.5 * cp.log_det(3 * EYE - T), None),
    "fixed entry": (cg.glasso, None, lambda T: [T[0, 5] == 0.3]),
    "ridge": (cg.laplacian, lambda L: 0.1 * cp.sum_squares(L), None),
    "fixed degree": (cg.laplacian, None, lambda L: [cp.diag(L) == 1]),
    "log degrees": (cg.laplacian, lambda L: -0.5 * cp.sum(cp.log(cp.diag(L))), None),
    "weight cap": (cg.laplacian, None, lambda L: [cp.upper_tri(L) >= -0.4]),
    "connectivity": (cg.laplacian, None, lambda L: [L + 1 >> 0.9 * EYE]),
    "degree entropy": (cg.laplacian, lambda L: -cp.sum(cp.entr(cp.diag(L))), None),
}


@cache
def solve_reference(case):
    model, extra, constraints = CASES[case]
    return PLAIN[model](S, 0.05 * build_off_diagonal(P), extra, constraints)


@pytest.mark.parametrize(("case", "solver"), pair_with_solvers(CASES))
def test_agrees_with_plain_cvxpy(case, solver):
    (model, extra, constraints), (expected, value) = CASES[case], solve_reference(case)
    fit = model(X, cg.L1(0.05), extra=extra, constraints=constraints, solver=solver)
    assert fit.converged
    assert_close(fit.matrices[0], expected)
    assert fit.objective == pytest.approx(value, abs=1e-6)
    np.testing.assert_array_equal(get_support(fit.matrices[0]), get_support(abs(expected) > 1e-6))
    if model is cg.laplacian:
        assert_laplacian(fit.laplacian)


@pytest.mark.parametrize("case", CASES)
def test_each_case_changes_the_solution(case):
    unmodified = CASES[case][0](X, cg.L1(0.05)).matrices[0]
    assert abs(solve_reference(case)[0] - unmodified).max() > 1e-3


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
@pytest.mark.parametrize("case", ["group norm", "fixed degree"])
def test_unpolished_solver_agrees_too(case, solver):
    model, extra, constraints = CASES[case]
    hooks = {"extra": extra, "constraints": constraints}
    fit = model(X, cg.L1(0.05), **hooks, solver=solver, polish=False, tol=1e-4)
    assert fit.converged and fit.objective == pytest.approx(solve_reference(case)[1], abs=P * 1e-4)


@each_solver
def test_group_norm_alone_gives_exact_zeros(solver):
    expected = abs(solve_reference_glasso(S, 0 * S, group_norms)[0]) > 1e-6
    T = cg.glasso(X, cg.L1(0), extra=group_norms, solver=solver).precision
    assert not expected[:2, 4:].any() and expected[:2, 2:4].all()
    np.testing.assert_array_equal(T != 0, expected)


@each_solver
def test_an_entry_constrained_to_zero_is_no_edge(solver):
    for model in PLAIN:
        fit = model(X, cg.L1(0.05), constraints=lambda M: [M[0, 1] == 0], solver=solver)
        assert fit.matrices[0][0, 1] == 0


@pytest.mark.parametrize("c", [1e-6, 1e6])
@pytest.mark.parametrize("case", ["group norm", "spectral bound", "fixed degree", "log degrees"])
def test_hooks_see_the_users_units(case, c):
    model, extra, constraints = CASES[case]
    fit = model(
        covariance=c * S,
        penalty=cg.L1(0.05 * c),
        extra=extra and (lambda M: extra(c * M)),
        constraints=constraints and (lambda M: constraints(c * M)),
    )
    assert_close(c * fit.matrices[0], solve_reference(case)[0])


@pytest.mark.parametrize("degree", [1e-3, 1e3])
def test_constraint_far_from_the_datas_scale(degree):
    expected, _ = solve_reference_laplacian(degree * S, 0 * S, None, lambda L: [cp.diag(L) == 1])
    fit = cg.laplacian(X, cg.L1(0), constraints=lambda L: [cp.diag(L) == degree])
    assert_close(fit.laplacian / degree, expected, 1e-5)


@pytest.mark.parametrize(
    ("case", "solver"),
    [("elastic net", "CLARABEL"), ("fixed degree", "SCS")]
    + [(case, "auto") for case in ("elastic net", "spectral bound", "fixed degree", "log degrees")],
)
def test_concave_penalty_reaches_a_fixed_point(case, solver):
    model, extra, constraints = CASES[case]
    M = model(
        X, cg.MCP(0.15, gamma=3), extra=extra, constraints=constraints, solver=solver
    ).matrices[0]
    weights = np.maximum(0.15 - abs(M) / 3, 0) * build_off_diagonal(P)
    assert_close(M, PLAIN[model](S, weights, extra, constraints)[0])


@each_solver
def test_own_variable_is_returned_by_name(solver):
    def bound_diagonal(T):
        return [cp.diag(T) <= level]

    level = cp.Variable(name="level")
    fit = cg.glasso(
        X, cg.L1(0.05), extra=lambda T: level, constraints=bound_diagonal, solver=solver
    )
    assert_close(
        fit.precision,
        solve_reference_glasso(S, 0.05 * build_off_diagonal(P), lambda T: cp.max(cp.diag(T)))[0],
    )
    assert fit.variables["level"] == pytest.approx(fit.precision.diagonal().max(), abs=1e-6)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@each_solver
def test_tlasso_hooks_follow_the_plain_sweep(solver):
    def extra(omega, mode):
        return 0.01 * cp.sum_squares(omega) if mode == 0 else 0

    def constraints(omega, mode):
        return [omega[0, 1] >= -0.1, cp.trace(omega) <= 4] if mode == 1 else []

    tensors, omegas = draw_chain_samples(10, 4, 3), [np.eye(4), np.eye(3)]
    for k, m in [(0, 4), (1, 3)] * 2:
        hooks = (lambda T, k=k, m=m: m * extra(T, k)), (lambda T, k=k: constraints(T, k))
        solution, _ = solve_reference_glasso(
            compute_mode_covariance(tensors, omegas, k), m * 0.01 * build_off_diagonal(m), *hooks
        )
        omegas[k] = normalize_matrix(solution)
    options = {"assume_centered": True, "max_iter": 2, "accelerate": False, "solver": solver}
    fit = cg.tlasso(tensors, cg.L1(0.01), extra=extra, constraints=constraints, **options)
    assert_close(fit.precisions[0], omegas[0])
    assert_close(fit.precisions[1], solution)  # its constraints depend on its scale


@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_tlasso_with_hooks_converges_to_a_fixed_point(solver):
    tensors = draw_chain_samples(10, 4, 3)
    fit = cg.tlasso(
        tensors,
        cg.L1(0.01),
        extra=lambda omega, mode: 0.02 * cp.lambda_max(omega),
        constraints=lambda omega, mode: [cp.upper_tri(omega) <= 0],
        assume_centered=True,
        solver=solver,
    )
    for k, m in enumerate((4, 3)):
        hooks = (lambda T, m=m: m * 0.02 * cp.lambda_max(T)), (lambda T: [cp.upper_tri(T) <= 0])
        solution, _ = solve_reference_glasso(
            compute_mode_covariance(tensors, fit.precisions, k),
            m * 0.01 * build_off_diagonal(m),
            *hooks,
        )
        assert_close(fit.precisions[k], normalize_matrix(solution))


INFEASIBLE = [
    (cg.glasso, lambda T: [T[0, 0] <= -1]),
    (cg.glasso, lambda T: [T[0, 1] >= 1, T[0, 1] <= 0]),
    (cg.glasso, lambda T: [cp.diag(T) == 1, T[0, 1] == 2]),
    (cg.glasso, lambda T: [cp.trace(T) <= 1, T >> EYE]),
    (cg.glasso, lambda T: [T[0, 0] == 0]),
    (cg.laplacian, lambda L: [L[0, 1] >= 1]),
    (cg.laplacian, lambda L: [cp.diag(L) == [9, 1, 1, 1, 1, 1]]),
    (cg.laplacian, lambda L: [L[:3, 3:] == 0]),
]


@pytest.mark.parametrize(("case", "solver"), pair_with_solvers(INFEASIBLE))
def test_infeasible_constraints_are_an_error(case, solver):
    model, constraints = case
    with pytest.raises(cg.InfeasibleError):
        model(X, cg.L1(0.05), constraints=constraints, solver=solver, time_limit=30)


@each_solver
@pytest.mark.parametrize("model", PLAIN)
def test_unbounded_term_is_an_error(model, solver):
    with pytest.raises(cg.NoOptimumError):
        model(X, cg.L1(0.05), extra=lambda M: -5 * cp.trace(M), solver=solver, time_limit=3)


@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ({"extra": lambda M, *_: M[0, 0] * M[1, 1]}, "not convex.*neither convex nor concave"),
        ({"constraints": lambda M, *_: [cp.norm(M, "fro") >= 1]}, r"norm.{0,80}not convex"),
        ({"extra": lambda M, *_: cp.abs(M)}, "scalar"),
        ({"extra": lambda M, *_: "ridge"}, "scalar"),
        ({"extra": lambda M, *_: [cp.trace(M)]}, "scalar"),
        ({"extra": 0.1}, "function"),
        ({"constraints": lambda M, *_: [True]}, "constraints"),
        ({"constraints": lambda M, *_: cp.trace(M)}, "constraints"),
        ({"extra": lambda M, *_: cp.Parameter(nonneg=True) * cp.trace(M)}, "(?i)parameter"),
        ({"constraints": lambda M, *_: [M[0, 0] == cp.Variable(integer=True)]}, "(?i)integer"),
    ],
)
def test_bad_hooks_are_named(model, hooks, cause):
    with pytest.raises(ValueError, match=cause):
        model(X, cg.L1(0.05), **hooks)


def test_a_kronecker_sum_of_graphs_of_different_sizes():
    S = compute_covariance(draw_chain_samples(60, 12))

    def loss(A, B):
        T = cp.kron(A, np.eye(3)) + cp.kron(np.eye(4), B)
        return cp.sum(cp.multiply(S, T)) - cp.log_det(T), [cp.trace(A) == cp.trace(B)]

    A, B = cg.PrecisionVariable(np.eye(4)), cg.PrecisionVariable(np.eye(3))
    objective, constraints = loss(A.matrix, B.matrix)
    fit = cg.learn(cg.Subproblem([A, B], objective, constraints=constraints), cg.L1(0.1))
    plain = [cp.Variable((m, m), symmetric=True) for m in (4, 3)]
    objective, constraints = loss(*plain)
    objective += 0.2 * sum(cp.norm1(cp.upper_tri(M)) for M in plain)
    cp.Problem(cp.Minimize(objective), constraints).solve(solver="SCS", eps=1e-10)
    for k, M in enumerate(plain):
        assert_close(fit.matrices[k], M.value)
        assert len(fit.nodes(k)) == len(M.value)


def test_zeros_that_only_a_combination_of_terms_implies_are_exact():
    X, V = draw_chain_samples(60, 8), cp.Variable((8, 8))

    def split(T):
        rest = cp.multiply(1 - np.eye(8), T - V - V.T)
        return 0.2 * cp.sum(cp.abs(rest)) + 0.8 * cp.sum(cp.abs(V))

    # V costs more than it saves, so this is equivalent to the lasso.
    fit, lasso = cg.glasso(X, cg.L1(0), extra=split), cg.glasso(X, cg.L1(0.2))
    np.testing.assert_array_equal(fit.precision != 0, lasso.precision != 0)
