"""`cg.solve` under every solver, against plain CVXPY."""

from functools import cache
from itertools import cycle, product

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_ar_covariance,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
)

import cvxgraph as cg
from cvxgraph.solvers.builtin import newton
from cvxgraph.solvers.session import Session

P = 5
S = compute_covariance(draw_chain_samples(30, P))


def build_objective(T, S=S, lam=0.1):
    return (
        cp.trace(S @ T)
        - cp.log_det(T)
        + lam * cp.sum(cp.abs(cp.multiply(build_off_diagonal(len(S)), T)))
    )


def build_lasso(extra=lambda T: 0, constraints=lambda T: [], **attributes):
    T = cp.Variable((P, P), **(attributes or {"symmetric": True}))
    return cp.Problem(cp.Minimize(build_objective(T) + extra(T)), constraints(T))


def build_maximization():
    T = cp.Variable((P, P), PSD=True)
    return cp.Problem(cp.Maximize((cp.log_det(T) - cp.trace(S @ T)) / 2), [cp.norm1(T) <= 5])


def build_two_log_dets():
    T, R = cp.Variable((P, P), symmetric=True), cp.Variable((3, 3), PSD=True)
    objective = build_objective(T) + 3 * (cp.trace(R) - 0.5 * cp.log_det(R + T[:3, :3] / 4))
    return cp.Problem(cp.Minimize(objective), [R[0, 1] >= 0.1, R >> 0.2 * np.eye(3)])


def build_explicit_laplacian():
    L = cp.Variable((P, P), symmetric=True)
    constraints = [cp.sum(L, axis=1) == 0, cp.upper_tri(L) <= 0]
    return cp.Problem(cp.Minimize(cp.trace(S @ L) - cp.log_det(L + 1 / P)), constraints)


def build_d_optimal_design():
    V, weights = draw_chain_samples(12, 3), cp.Variable(12)
    information = V.T @ cp.diag(weights) @ V
    return cp.Problem(cp.Maximize(cp.log_det(information)), [weights >= 0, cp.sum(weights) == 1])


def build_inscribed_ellipse():
    A = np.array([[1, 0], [0, 1], [-1, -2], [-1, 1]])
    B, centre = cp.Variable((2, 2), symmetric=True), cp.Variable(2)
    return cp.Problem(cp.Maximize(cp.log_det(B)), [cp.norm(A @ B, 2, axis=1) + A @ centre <= 1])


def build_explicit_epigraph():
    T, t = cp.Variable((P, P), symmetric=True), cp.Variable((P * (P - 1) // 2, 1))
    constraints = [t >= 2 * cp.upper_tri(T), 3 * t >= -cp.upper_tri(T)]
    return cp.Problem(cp.Minimize(cp.trace(S @ T) - cp.log_det(T) + 0.5 * cp.sum(t)), constraints)


def build_least_squares():
    x = cp.Variable(P)
    return cp.Problem(cp.Minimize(cp.sum_squares(S @ x - 1) + cp.norm1(x)), [cp.sum(x) <= 1])


SEPARABLE = {
    "lasso": build_lasso,
    "declared_psd": lambda: build_lasso(PSD=True),
    "elastic_net": lambda: build_lasso(lambda T: 0.3 * cp.sum_squares(T - np.eye(P))),
    "coupled_squares": lambda: build_lasso(lambda T: cp.sum_squares(cp.sum(T, axis=0) - 1)),
    "hinge": lambda: build_lasso(lambda T: 0.2 * cp.sum(cp.pos(-T))),
    "bounds": lambda: build_lasso(constraints=lambda T: [cp.diag(T) <= 1.1, T[0, 1] == -0.2]),
    "logs": lambda: build_lasso(lambda T: -cp.sum(cp.log(cp.sum(T, axis=0) + 1))),
    "explicit_epigraph": build_explicit_epigraph,
}
CONIC = {
    "maximization": build_maximization,
    "quadratic_form": lambda: build_lasso(
        lambda T: cp.quad_form(cp.diag(T), build_ar_covariance(P))
    ),
    "two_log_dets": build_two_log_dets,
    "explicit_laplacian": build_explicit_laplacian,
    "d_optimal_design": build_d_optimal_design,
    "inscribed_ellipse": build_inscribed_ellipse,
    "spectral": lambda: build_lasso(constraints=lambda T: [T << 1.2 * np.eye(P)]),
    "largest_entry": lambda: build_lasso(lambda T: cp.max(cp.abs(T))),
    "ball": lambda: build_lasso(constraints=lambda T: [cp.sum_squares(T) <= 3]),
    "shifted_abs": lambda: build_lasso(lambda T: 0.2 * cp.norm1(T - build_ar_covariance(P))),
    "exponential": lambda: build_lasso(lambda T: cp.log_sum_exp(cp.diag(T))),
    "power": lambda: build_lasso(lambda T: cp.sum(cp.power(cp.diag(T), 1.7, approx=False))),
    "log_det_constraint": lambda: build_lasso(constraints=lambda T: [cp.log_det(T[:2, :2]) >= 1]),
    "no_log_det": build_least_squares,
}
PROBLEMS = SEPARABLE | CONIC


@cache
def solve_reference(name):
    problem = PROBLEMS[name]()
    problem.solve(solver="SCS", eps=1e-10)
    return problem


# Both external solvers get the same CVXPY problem, so they alternate.
@pytest.mark.parametrize(
    ("name", "solver"),
    [*zip(PROBLEMS, cycle(["LOGDET"])), *zip(PROBLEMS, cycle(["SCS", "CLARABEL"]))],
)
def test_values_and_duals_match_plain_cvxpy(name, solver):
    problem, plain = PROBLEMS[name](), solve_reference(name)
    solution = cg.solve(problem, solver, polish=False)
    assert (solution.converged, solution.solver, problem.status) == (True, solver, cp.OPTIMAL)
    assert solution.value == problem.value == pytest.approx(plain.value, abs=1e-6)
    for actual, expected in zip(problem.variables(), plain.variables(), strict=True):
        np.testing.assert_allclose(actual.value, expected.value, atol=2e-6)
    for actual, expected in zip(problem.constraints, plain.constraints, strict=True):
        np.testing.assert_allclose(actual.dual_value, expected.dual_value, atol=1e-5)


@pytest.mark.parametrize("name", PROBLEMS)
def test_newton_takes_exactly_the_separable_problems(name, disable_operators):
    assert newton.is_applicable(Session(PROBLEMS[name]()).read()[2]) == (name in SEPARABLE)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_solution_is_stationary_for_the_compiled_data_before_presolve(name):
    session = Session(PROBLEMS[name]())
    session.solve(cg.Options(solver="LOGDET").solve_settings.method, 1e-9, np.inf)
    data, presolve, program = session.read()
    x, y = presolve.restore(data, program, session.solution)
    slack, inverses = data.b - data.A @ x, session.solution.y[program.smooth_rows.stop :]
    gradient = data.c + data.A.T @ y + (0 if data.P is None else data.P @ x)
    gradient += data.curvature * x + data.l1_weights * np.sign(x) - inverses @ data.logs.G
    if data.smooth.operators:
        gradient -= session.solution.y[program.smooth_rows][program.in_operator] @ data.smooth.G
    assert (abs(gradient) <= data.l1_weights * (x == 0) + 1e-7).all()
    np.testing.assert_allclose(data.cones.project(slack), slack, atol=1e-7)
    np.testing.assert_allclose(data.cones.project_dual(y), y, atol=1e-7)
    assert abs(slack @ y) < 1e-7


def test_log_dets_are_separated_from_psd_cones(disable_operators):
    A, B = cp.Variable((2, 2), PSD=True), cp.Variable((6, 6), symmetric=True)
    objective = -cp.log_det(B[:4, :4]) + cp.lambda_max(B[:3, :3]) - 2 * cp.log_det(B[:5, :5])
    data = Session(cp.Problem(cp.Minimize(objective + cp.trace(A)), [B >> 0])).compiled.data()
    assert sorted(data.cones.psd) == [2, 3, 6]
    assert ([pattern.order for pattern in data.logs.patterns], data.weights) == ([4, 5], (1, 2))


NONLINEAR_TERMS = {
    "psd": lambda T, c: (0, [cp.lambda_max(T) <= 1.2 / c]),
    "rotated": lambda T, c: (0, [cp.sum_squares(T) <= 3 / c**2]),
    "approximate power": lambda T, c: (c**1.5 * cp.sum(cp.power(cp.diag(T), 1.5)), []),
    "power": lambda T, c: (c**1.7 * cp.sum(cp.power(cp.diag(T), 1.7, approx=False)), []),
    "entropy": lambda T, c: (-c * cp.sum(cp.entr(cp.diag(T))) + c * np.log(c) * cp.trace(T), []),
}


def build_scaled_problem(name, c):
    T = cp.Variable((P, P), symmetric=True)
    extra, constraints = NONLINEAR_TERMS[name](T, c)
    return T, cp.Problem(cp.Minimize(build_objective(T, c * S, 0.1 * c) + extra), constraints)


@cache
def solve_unscaled(name):
    T, problem = build_scaled_problem(name, 1)
    problem.solve(solver="SCS", eps=1e-10)
    return T.value


# Scaling precedes the choice of a solver, so each external solver gets one of the two extremes.
@pytest.mark.parametrize(
    ("solver", "c"), [*product(["auto", "cones"], [1e-8, 1e8]), ("SCS", 1e8), ("CLARABEL", 1e-8)]
)
@pytest.mark.parametrize("name", NONLINEAR_TERMS)
def test_nonlinear_cones_are_solved_in_any_units(name, solver, c, request):
    if solver == "cones":
        request.getfixturevalue("disable_operators")
        solver = "auto"
    T, problem = build_scaled_problem(name, c)
    assert cg.solve(problem, solver).converged
    assert_close(c * T.value, solve_unscaled(name))


@pytest.mark.parametrize("seed", range(4))
def test_ill_conditioned_and_rank_deficient_data(seed):
    rng = np.random.default_rng(seed)
    X = 0.1 * rng.standard_normal((10 + 10 * seed, 30)) + rng.standard_normal((10 + 10 * seed, 1))
    T, R = cp.Variable((30, 30), symmetric=True), np.corrcoef(X.T)
    assert cg.solve(cp.Problem(cp.Minimize(build_objective(T, R, 0.005))), "LOGDET").converged
    assert compute_glasso_residual(R, 0.005 * build_off_diagonal(30), T.value) < 1e-8


def test_auto_sends_a_problem_without_log_det_to_scs():
    assert cg.solve(build_least_squares()).solver == "SCS"


def test_an_uncertified_solution_is_never_called_optimal():
    problem = CONIC["spectral"]()
    with pytest.warns(cg.ConvergenceWarning):
        solution = cg.solve(problem, solver_options={"max_iters": 3})
    assert not solution.converged
    assert problem.status == cp.OPTIMAL_INACCURATE


def test_parameters_in_any_position_are_read_again():
    T, weight = cp.Variable((P, P), symmetric=True), cp.Parameter(nonneg=True)
    covariance, row = cp.Parameter((P, P)), cp.Parameter(P)
    objective = cp.sum(cp.multiply(covariance, T)) - weight * cp.log_det(T)
    problem = cp.Problem(cp.Minimize(objective), [row @ cp.diag(T) <= weight])
    session, method = Session(problem), cg.Options().solve_settings.method
    for seed, values in enumerate([np.ones(P), np.eye(P)[0], np.arange(P)]):
        covariance.value, row.value, weight.value = (
            compute_covariance(draw_chain_samples(30, P, seed=seed)),
            values,
            1.0 + seed,
        )
        session.solve(method, 1e-9, np.inf)
        actual = T.value
        problem.solve(solver="SCS", eps=1e-10)
        assert_close(actual, T.value)


@pytest.mark.parametrize(
    ("build", "solver", "error", "cause"),
    [
        (lambda: build_lasso(lambda T: -9 * cp.trace(T)), "auto", cg.NoOptimumError, "no optimum"),
        (
            lambda: build_lasso(constraints=lambda T: [cp.trace(T) <= -1]),
            "auto",
            cg.InfeasibleError,
            "infeas",
        ),
        (lambda: build_lasso(lambda T: -cp.norm1(T)), "auto", ValueError, "norm1"),
        (lambda: build_lasso(lambda T: cp.Variable(boolean=True)), "auto", ValueError, "boolean"),
        (build_lasso, "OSQP", ValueError, "lacks"),
        (build_lasso, "NOSUCH", ValueError, "not installed"),
    ],
)
def test_failures_name_their_cause(build, solver, error, cause):
    with pytest.raises(error, match=cause):
        cg.solve(build(), solver)
