"""Invariants of the models, checked on generated problems."""

import warnings

import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    compute_laplacian_objective,
    compute_laplacian_residual,
    compute_tlasso_residual,
    get_support,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import cvxgraph as cg

seeded = settings(
    max_examples=8, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)
seeds = st.integers(0, 10**6)
exponents = st.integers(-8, 8)
LAMS = [0.01, 0.05, 0.2, 0.6]
lams = st.sampled_from(LAMS)
ITERATION_OPTIONS = {"auto": "max_iters", "SCS": "max_iters", "CLARABEL": "max_iter"}
CHECKS = {
    cg.glasso: (compute_glasso_objective, compute_glasso_residual),
    cg.laplacian: (compute_laplacian_objective, compute_laplacian_residual),
}
parametrize_graph_model = pytest.mark.parametrize("model", CHECKS)


def generate_covariance(seed, extra_samples=None):
    """Return a covariance of 2 to 9 variables. Without `extra_samples` it is often singular."""
    rng = np.random.default_rng(seed)
    p = rng.integers(2, 10)
    n = p + extra_samples if extra_samples else rng.integers(3, 2 * p + 3)
    return compute_covariance(
        rng.standard_normal((n, p)) @ (np.eye(p) + 0.4 * rng.standard_normal((p, p)))
    )


def generate_tensor(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((8, *rng.integers(2, 5, rng.integers(2, 4))))
    return X + 0.5 * np.roll(X, 1, axis=1) + 0.5 * np.roll(X, 1, axis=-1)


def fit_matrix(model, S, penalty, **options):
    return model(covariance=S, penalty=penalty, **options).matrices[0]


@parametrize_graph_model
@seeded
@given(seeds, lams, st.sampled_from([cg.L1, cg.MCP, cg.SCAD]))
def test_solution_is_permutation_equivariant(model, seed, lam, family):
    S = generate_covariance(seed, None if family is cg.L1 else 20)
    order = np.ix_(*[np.random.default_rng(seed).permutation(len(S))] * 2)
    M, permuted = fit_matrix(model, S, family(lam)), fit_matrix(model, S[order], family(lam))
    assert_close(permuted, M[order], 1e-5)
    np.testing.assert_array_equal(get_support(permuted), get_support(M[order]))


@parametrize_graph_model
@seeded
@given(seeds, lams, exponents)
def test_solution_is_scale_equivariant(model, seed, lam, exponent):
    S, c = generate_covariance(seed, 20), 10.0**exponent
    scaled = fit_matrix(model, c * S, cg.MCP(c * lam, gamma=3 / c**2))
    assert_close(c * scaled, fit_matrix(model, S, cg.MCP(lam, gamma=3)), 1e-5)


@seeded
@given(seeds, lams)
def test_solution_is_equivariant_to_per_variable_scaling(seed, lam):
    S = generate_covariance(seed)
    unit = np.outer(*[10 ** np.random.default_rng(seed).uniform(-6, 6, len(S))] * 2)
    scaled = fit_matrix(cg.glasso, unit * S, cg.L1(lam * unit * build_off_diagonal(len(S))))
    assert_close(unit * scaled, fit_matrix(cg.glasso, S, cg.L1(lam)), 1e-5)


@parametrize_graph_model
@seeded
@given(seeds, lams, st.sampled_from(["SCS", "CLARABEL"]), st.sampled_from([cg.L1, cg.MCP]))
def test_solution_is_independent_of_solver(model, seed, lam, solver, family):
    """For a concave penalty this holds only without acceleration, as the next test shows."""
    S = generate_covariance(seed, None if family is cg.L1 else 20)
    M, other = (
        fit_matrix(model, S, family(lam), solver=name, accelerate=family is cg.L1)
        for name in ("auto", solver)
    )
    assert_close(other, M, 1e-5)
    np.testing.assert_array_equal(get_support(other), get_support(M))


def test_solvers_may_reach_different_stationary_points_of_mcp():
    """Here the accelerated built-in solver reaches a lower objective than Clarabel does."""
    S, penalty, solvers = generate_covariance(131071, 20), cg.MCP(0.2), ("auto", "CLARABEL")
    for solver in solvers:
        M = fit_matrix(cg.glasso, S, penalty, solver=solver)
        assert (
            compute_glasso_residual(S, penalty.derivative(abs(M)) * build_off_diagonal(len(S)), M)
            < 1e-7
        )
    assert_close(*(fit_matrix(cg.glasso, S, penalty, solver=s, accelerate=False) for s in solvers))


@parametrize_graph_model
@seeded
@given(seeds, lams)
def test_masked_solution_satisfies_kkt_conditions(model, seed, lam):
    S = generate_covariance(seed)
    mask = (np.random.default_rng(seed).random(S.shape) < 0.3) | np.eye(len(S), k=1, dtype=bool)
    mask |= mask.T | np.eye(len(S), dtype=bool)
    M = fit_matrix(model, S, cg.L1(lam), mask=mask)
    assert (
        not M[~mask].any() and CHECKS[model][1](S, lam * build_off_diagonal(len(S)), M, mask) < 1e-7
    )


@parametrize_graph_model
@settings(seeded, max_examples=24)
@given(
    seeds,
    lams,
    st.sampled_from(list(ITERATION_OPTIONS)),
    st.sampled_from([1, 2, 4, 8, 30, 300]),
    st.sampled_from([1e-2, 1e-5, 1e-8]),
)
def test_gap_bounds_suboptimality_and_inaccurate_solution_is_not_converged(
    model, seed, lam, solver, limit, tol
):
    S, (objective, residual) = generate_covariance(seed), CHECKS[model]
    R, best = lam * build_off_diagonal(len(S)), fit_matrix(model, S, cg.L1(lam))
    assert residual(S, R, best) < 1e-7
    options = {
        "solver": solver,
        "solver_options": {ITERATION_OPTIONS[solver]: limit},
        "polish": False,
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cg.ConvergenceWarning)
        fit = model(covariance=S, penalty=cg.L1(lam), tol=tol, max_iter=1, **options)
    excess = objective(S, R, fit.matrices[0]) - objective(S, R, best)
    assert excess <= fit.gap + 1e-11
    assert fit.converged != any(w.category is cg.ConvergenceWarning for w in caught)
    assert not fit.converged or excess <= len(S) * tol


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@parametrize_graph_model
@seeded
@given(seeds, lams, st.integers(1, 8))
def test_converged_reweighting_is_stationary(model, seed, lam, steps):
    S = generate_covariance(seed, 20)
    fit = model(covariance=S, penalty=cg.MCP(lam, gamma=3), max_iter=steps)
    M = fit.matrices[0]
    residual = CHECKS[model][1](S, np.maximum(lam - abs(M) / 3, 0) * build_off_diagonal(len(S)), M)
    assert fit.kkt == pytest.approx(residual, rel=0.5, abs=1e-10)
    assert not fit.converged or residual < 1e-3


@settings(seeded, max_examples=5)
@given(seeds, exponents, st.sampled_from(["SCS", "CLARABEL"]))
def test_tlasso_is_equivariant_to_mode_order_slice_order_units_and_solver(seed, exponent, solver):
    X, c = generate_tensor(seed), 10.0**exponent
    order = np.random.default_rng(seed).permutation(X.ndim - 1)
    fit = cg.tlasso(X, cg.L1(0.01))
    assert (
        compute_tlasso_residual(
            X - X.mean(axis=0), lambda t, mode: 0.01 * build_off_diagonal(len(t)), fit
        )
        < 1e-7
    )
    transformed = c * X[:, ::-1].transpose(0, *order + 1)
    other = cg.tlasso(transformed, cg.L1(0.01 * c**2), solver=solver)
    expected = [fit.precisions[0][::-1, ::-1], *fit.precisions[1:]]
    for omega, k in zip(other.precisions, order, strict=True):
        assert_close(omega, expected[k])
    assert other.scale * c**2 == pytest.approx(fit.scale, rel=1e-6)
