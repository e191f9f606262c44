"""Projected Newton-CG, alone and inside the augmented Lagrangian method."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    compute_laplacian_residual,
    compute_squared_distances,
    draw_chain_samples,
    get_support,
    solve_reference_glasso,
    solve_reference_laplacian,
)

import cvxgraph as cg
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.settings.solvers import AUGMENTED_LAGRANGIAN, HESSIAN
from cvxgraph.solvers import fallback
from cvxgraph.solvers.builtin import dispatch
from cvxgraph.solvers.builtin.box_qp import run_conjugate_gradients
from cvxgraph.solvers.builtin.budget import Budget
from cvxgraph.solvers.builtin.hessian import Hessian, compute_log_det_diagonal
from cvxgraph.solvers.program import EvaluatedPoint
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import SolverChoice

S = compute_covariance(draw_chain_samples(40, 8))
PLAIN = {cg.glasso: solve_reference_glasso, cg.laplacian: solve_reference_laplacian}
CASES = {
    "huber": (cg.glasso, lambda T: cp.sum(cp.huber(T - np.eye(8), 0.2)), None),
    "squared row sums": (cg.glasso, lambda T: cp.sum_squares(cp.sum(T, axis=0) - 1), None),
    "trace": (cg.glasso, None, lambda T: [cp.trace(T) == 5]),
    "row sums": (cg.glasso, None, lambda T: [cp.sum(T, axis=0) >= 0.7]),
    "ridge": (cg.laplacian, lambda L: 0.1 * cp.sum_squares(L), None),
    "huber degrees": (cg.laplacian, lambda L: cp.sum(cp.huber(cp.diag(L) - 1, 0.2)), None),
    "fixed degrees": (cg.laplacian, None, lambda L: [cp.diag(L) == 3]),
    "both kinds": (cg.laplacian, None, lambda L: [cp.diag(L) <= 1.1, cp.trace(L) == 8]),
}


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with one_blas_thread():
        yield


@pytest.fixture
def no_admm(monkeypatch):
    monkeypatch.setattr(dispatch, "solve_admm", None)
    monkeypatch.setattr(AUGMENTED_LAGRANGIAN, "min_order", 0)


@pytest.mark.parametrize("case", CASES)
def test_smooth_terms_and_linear_constraints(case, no_admm):
    model, extra, constraints = CASES[case]
    options = {"covariance": S, "penalty": cg.L1(0.05), "solver": "LOGDET"}
    fit = model(extra=extra, constraints=constraints, **options)
    expected, _ = PLAIN[model](S, 0.05 * build_off_diagonal(8), extra, constraints)
    assert_close(fit.matrices[0], expected)
    assert abs(expected - model(**options).matrices[0]).max() > 0.01


def test_a_dense_laplacian(no_admm):
    S = compute_covariance(draw_chain_samples(400, 90))
    L = cg.laplacian(covariance=S, penalty=cg.L1(5), solver="LOGDET").laplacian
    assert np.count_nonzero(L) > 2 * HESSIAN.min_woodbury_variables
    assert compute_laplacian_residual(S, 5 * build_off_diagonal(90), L) < 1e-8


def test_fixed_degrees_on_many_nodes(no_admm):
    S = compute_covariance(draw_chain_samples(500, 120))
    L = cg.recipes.fixed_degree(covariance=S, penalty=cg.L1(0), degree=2, solver="LOGDET").laplacian
    np.testing.assert_allclose(L.diagonal(), 2, rtol=1e-8)
    # Resistance less cost must be u_i + u_j on the edges, and at most that off them.
    i, j = np.triu_indices(120, 1)
    excess, ends = (
        compute_squared_distances(np.linalg.inv(L + 1) - S)[i, j],
        np.eye(120)[i] + np.eye(120)[j],
    )
    excess -= ends @ np.linalg.lstsq(ends[L[i, j] < 0], excess[L[i, j] < 0])[0]
    assert excess.max() < 1e-7 and abs(excess[L[i, j] < 0]).max() < 1e-7


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
def test_few_samples_in_badly_scaled_units():
    """The solution's condition number is 2e6, even with a unit diagonal."""
    X = np.random.default_rng(0).standard_normal((10, 40)) * np.logspace(0, 3, 40)
    T = cg.glasso(X, cg.L1(0.1), solver="LOGDET").precision
    assert compute_glasso_residual(compute_covariance(X), 0.1 * build_off_diagonal(40), T) < 1e-8


@pytest.mark.parametrize("variable", [cg.PrecisionVariable, cg.LaplacianVariable])
def test_the_explicit_hessian_is_the_derivative_of_the_gradient(variable):
    M = variable(S)
    smooth = cp.sum_squares(M.matrix @ np.arange(8)) - cp.sum(cp.log(cp.diag(M.matrix)))
    objective = M.trace - 2 * M.log_det + smooth
    program = Session(cp.Problem(cp.Minimize(objective))).read()[2]
    x = 0.1 + 1.0 * program.on_diagonal
    v, point = np.sin(np.arange(len(x))), EvaluatedPoint(program, x)
    expected = (
        EvaluatedPoint(program, x - 1e-5 * v).negative_gradient
        - EvaluatedPoint(program, x + 1e-5 * v).negative_gradient
    ) / 2e-5
    H = Hessian(point, np.arange(len(x)), compute_log_det_diagonal(point))
    assert H.form_explicitly()
    assert_close(H(v) - program.f.curvature * v, expected)
    assert_close(H.matrix @ v - program.f.curvature * v, expected)


def test_forty_thousand_coupled_variables(no_admm):
    """The costs are the gradient of the logs at a chosen point, which is then the optimum."""
    optimum, x = np.random.default_rng(0).uniform(1, 2, 40_000), cp.Variable(40_000)
    pairs = 1 / (optimum[1:] + optimum[:-1])
    costs = 1 / optimum + np.r_[pairs, 0] + np.r_[0, pairs]
    objective = costs @ x - cp.sum(cp.log(x)) - cp.sum(cp.log(x[1:] + x[:-1]))
    assert Session(cp.Problem(cp.Minimize(objective))).solve(SolverChoice(), 1e-10, np.inf)
    assert_close(x.value, optimum, 1e-8)


def test_sparse_products_on_large_graphs():
    L = cg.simulate.grid(16, 17, seed=0)
    S = np.cov(cg.simulate.laplacian_gmrf(L, 3000, seed=1).T)
    assert (
        compute_laplacian_residual(S, 0 * S, cg.laplacian(covariance=S, penalty=cg.L1(0)).laplacian)
        < 1e-8
    )
    S = np.corrcoef(cg.simulate.gaussian(cg.simulate.precision_from(L), 500, seed=2).T)
    T = cg.glasso(covariance=S, penalty=cg.L1(0.25)).precision
    assert compute_glasso_residual(S, 0.25 * build_off_diagonal(272), T) < 1e-8


def test_an_exact_covariance_gives_the_exact_graph_without_strict_complementarity():
    L = cg.simulate.grid(3, 4, seed=0)
    fit = cg.laplacian(covariance=np.linalg.pinv(L, hermitian=True, rtol=1e-10), penalty=cg.L1(0))
    np.testing.assert_array_equal(get_support(fit.laplacian), get_support(L))
    T = cg.simulate.precision_from(L)
    fit = cg.glasso(covariance=np.linalg.inv(T), penalty=cg.L1(0))
    np.testing.assert_array_equal(get_support(fit.precision), get_support(T))


def test_an_ill_conditioned_mle_takes_no_other_solver(monkeypatch):
    """Rounding error stalls Newton here. The point is accurate, so "auto" must not fall back."""
    monkeypatch.setattr(fallback.ExternalSolver, "solve", None)
    X = np.random.default_rng(0).standard_normal((60, 6))
    X = np.c_[X, X[:, 0] + 3e-4 * X[::-1, 1]]
    assert_close(cg.glasso(X, cg.L1(0)).precision, np.linalg.inv(compute_covariance(X)))


@pytest.mark.parametrize("p", [40, 60])
def test_a_larger_penalty_parameter_keeps_the_active_set(p, capsys):
    """After an update of the multipliers, most zero entries appear to violate the conditions."""
    C = np.corrcoef(draw_chain_samples(5 * p, p).T)
    A = cp.Variable((p, p), symmetric=True)
    constraints = [A >= 0, cp.diag(A) == 0, cp.sum(A, axis=1) >= 1]
    objective = cp.sum_squares(C @ A - A @ C) + 0.03 * cp.sum(A)
    assert cg.solve(cp.Problem(cp.Minimize(objective), constraints), verbose=True).converged
    assert 0 < capsys.readouterr().out.count("Newton-CG") < 60
    commutator, multipliers = C @ A.value - A.value @ C, constraints[2].dual_value
    gradient = 2 * (C @ commutator - commutator @ C) + 0.03
    reduced = (gradient - np.add.outer(multipliers, multipliers) / 2) * build_off_diagonal(p)
    assert abs(np.minimum(A.value, reduced)).max() < 1e-7
    assert abs(np.minimum(A.value.sum(axis=1) - 1, multipliers)).max() < 1e-7


def test_rounding_error_does_not_grow_in_conjugate_gradients():
    """A few outlying eigenvalues, as from common factors, make the plain recurrence unstable."""
    rng = np.random.default_rng(0)
    spectrum, g = np.r_[np.geomspace(1e2, 1e4, 6), np.linspace(0.05, 1, 194)], rng.normal(size=200)

    def run(noise):
        def multiply(v):
            return spectrum * v * (1 + noise * rng.standard_normal(200))

        return run_conjugate_gradients(multiply, np.copy, 0 * g, g, g, 0, 14, Budget(1, np.inf))[0]

    assert_close(run(1e-10), run(0), 1e-10 * spectrum.max() / spectrum.min())
