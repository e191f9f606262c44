"""Each recipe against GGLasso or plain CVXPY, and against a known truth."""

import contextlib
import io
import itertools
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    assert_laplacian,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_laplacian_residual,
    compute_squared_distances,
    draw_chain_samples,
    draw_random_walks,
    get_support,
    normalize_matrix,
    solve_reference_glasso,
    solve_reference_laplacian,
)
from scipy import linalg, stats
from scipy.sparse.csgraph import connected_components

import cvxgraph as cg
from benchmarks import by_hand
from cvxgraph import metrics, recipes, simulate

X = draw_chain_samples(80, 8)
GROUPS = [draw_chain_samples(80, 8, seed=seed) for seed in range(3)]


def run_gglasso(function, *args, **keywords):
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*args, tol=1e-10, rtol=1e-10, max_iter=20_000, **keywords)[0]


@cache
def solve_latent_with_gglasso():
    from gglasso.solver.single_admm_solver import ADMM_SGL

    return run_gglasso(ADMM_SGL, compute_covariance(X), 0.1, np.eye(8), latent=True, mu1=0.2)


@cache
def solve_joint_with_gglasso(name):
    from gglasso.solver.admm_solver import ADMM_MGL

    S = np.array([compute_covariance(group) for group in GROUPS])
    return run_gglasso(ADMM_MGL, S, 0.05, 0.08, name, np.array([np.eye(8)] * 3))["Theta"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_latent_matches_gglasso(solver, uncompiled_gglasso):
    expected = solve_latent_with_gglasso()
    fit = recipes.latent(X, cg.L1(0.1), mu=0.2, solver=solver)
    assert expected["L"].any()
    assert_close(fit.precision, expected["Theta"])
    assert_close(fit.variables["low_rank"], expected["L"], 1e-5)


def test_latent_recovers_the_chain_with_a_common_factor():
    factor = np.random.default_rng(1).standard_normal((3000, 1))
    fit = recipes.latent(draw_chain_samples(3000, 20) + factor, cg.MCP(), mu=0.15)
    np.testing.assert_array_equal(get_support(fit.precision), build_chain_mask(20))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("recipe", "name"), [(recipes.group, "GGL"), (recipes.time_varying, "FGL")]
)
def test_joint_models_match_gglasso(recipe, name, solver, uncompiled_gglasso):
    expected = solve_joint_with_gglasso(name)
    actual = np.array(recipe(GROUPS, cg.L1(0.05), mu=0.08, solver=solver).precisions)
    assert_close(actual, expected)
    np.testing.assert_array_equal(actual != 0, expected != 0)


def test_time_varying_laplacian_matches_plain_cvxpy():
    covariances = [compute_covariance(G) for G in GROUPS]
    problems, Ls = zip(*map(by_hand.build_laplacian, covariances), strict=True)
    changes = sum(cp.sum(cp.abs(cp.upper_tri(Ls[k + 1] - Ls[k]))) for k in range(2))
    problem = sum(problems) + cp.Problem(cp.Minimize(0.1 * changes))
    problem.solve(solver="SCS", eps=1e-9)
    fit = recipes.time_varying_laplacian(covariances=covariances, penalty=cg.L1(0), mu=0.1)
    assert_close(fit.matrices, [L.value for L in Ls])


def test_student_t_graph_is_unaffected_by_an_outlier_that_moves_the_mean():
    Y = draw_random_walks(300, 10)
    Y[0] = 500 * (-1.0) ** np.arange(10)
    actual = recipes.student_t(Y + np.arange(10), nu=3).laplacian
    np.testing.assert_array_equal(get_support(actual), build_chain_mask(10))


def test_fused_matches_plain_cvxpy():
    Ts = [cp.Variable((8, 8), symmetric=True) for _ in GROUPS]
    objective = sum(
        cp.trace(compute_covariance(G) @ T) - cp.log_det(T) for G, T in zip(GROUPS, Ts, strict=True)
    )
    objective += 0.05 * sum(cp.sum(cp.multiply(build_off_diagonal(8), cp.abs(T))) for T in Ts)
    for one, other in (0, 1), (0, 2), (1, 2):
        objective += 0.03 * cp.sum(cp.multiply(build_off_diagonal(8), cp.abs(Ts[one] - Ts[other])))
    problem = cp.Problem(cp.Minimize(objective))
    problem.solve(solver="SCS", eps=1e-9)
    fit = recipes.fused(
        covariances=[compute_covariance(G) for G in GROUPS], penalty=cg.L1(0.05), mu=0.03
    )
    assert_close(fit.precisions, [T.value for T in Ts])
    assert fit.objective == pytest.approx(problem.value, abs=1e-6)


def test_group_recovers_a_shared_graph_with_selected_lam():
    fit = recipes.group(
        [draw_chain_samples(400, 10, seed=seed) for seed in range(3)], cg.MCP(), mu=0.05
    )
    assert all(
        metrics.f_score(T, np.linalg.inv(build_ar_covariance(10)), threshold=1e-12) == 1
        for T in fit.precisions
    )


def test_sign_constrained_models_match_plain_cvxpy():
    def build_sign_constraints(T):
        return [cp.multiply(build_off_diagonal(8), T) <= 0]

    Y = X @ np.diag([1, 1, -1, 1, 3, 1, 1, 1])
    expected, _ = solve_reference_glasso(
        compute_covariance(Y), 0.02 * build_off_diagonal(8), constraints=build_sign_constraints
    )
    assert_close(recipes.mtp2(Y, cg.L1(0.02)).precision, expected)
    dominant, _ = solve_reference_glasso(
        compute_covariance(Y),
        0.02 * build_off_diagonal(8),
        constraints=lambda T: [*build_sign_constraints(T), T @ np.ones(8) >= 0],
    )
    assert abs(dominant - expected).max() > 0.01
    assert_close(recipes.diagonally_dominant(Y, cg.L1(0.02)).precision, dominant)


@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_rank_correlation_is_invariant_to_monotone_marginals(method):
    import pandas as pd

    Y = pd.DataFrame(np.exp(3 * draw_chain_samples(1500, 6)), columns=list("abcdef"))
    rank = Y.corr(method).to_numpy()
    S = 2 * np.sin(np.pi / 6 * rank) if method == "spearman" else np.sin(np.pi / 2 * rank)
    fit = recipes.rank_correlation(Y, cg.L1(0.1), method=method)
    assert_close(fit.precision, solve_reference_glasso(S, 0.1 * build_off_diagonal(6))[0])
    assert fit.labels == list("abcdef")
    chosen = recipes.rank_correlation(Y, cg.MCP(), method=method)
    np.testing.assert_array_equal(get_support(chosen.precision), build_chain_mask(6))


def test_fixed_degree_matches_plain_cvxpy():
    expected, _ = solve_reference_laplacian(
        compute_covariance(X), 0 * build_off_diagonal(8), constraints=lambda L: [cp.diag(L) == 2]
    )
    assert_close(recipes.fixed_degree(X, cg.L1(0), degree=2).laplacian, expected)
    assert_close(recipes.fixed_degree(X, degree=2).laplacian.diagonal(), np.full(8, 2))


def test_bipartite_matches_plain_cvxpy_and_recovers_a_chain():
    side = np.arange(8) % 2 == 0
    same = np.equal.outer(side, side) * build_off_diagonal(8)
    expected, _ = solve_reference_laplacian(
        compute_covariance(X), 0 * same, constraints=lambda L: [cp.multiply(same, L) == 0]
    )
    assert_close(recipes.bipartite(X, cg.L1(0), side=side).laplacian, expected)
    actual = recipes.bipartite(draw_random_walks(500, 8), side=side).laplacian
    np.testing.assert_array_equal(get_support(actual), build_chain_mask(8))


def draw_heavy_tailed(n, p):
    return draw_random_walks(n, p) / np.sqrt(np.random.default_rng(1).chisquare(3, (n, 1)) / 3)


def test_student_t_is_a_fixed_point_of_its_weights():
    Y = draw_heavy_tailed(300, 8)
    fit = recipes.student_t(Y, cg.L1(0), nu=3, assume_centered=True)
    q = np.einsum("ij,jk,ik->i", Y, fit.laplacian, Y)
    S = (Y.T * (8 + 3) / (3 + q)) @ Y / len(Y)
    assert compute_laplacian_residual(S, 0 * S, fit.laplacian) < 1e-7
    log_det = np.linalg.slogdet(fit.laplacian + 1 / 8)[1]
    assert fit.objective == pytest.approx(11 * np.log1p(q / 3).mean() - log_det)
    assert (np.diff([record.objective for record in fit.history]) <= 1e-10).all()


def test_student_t_outperforms_the_gaussian_model_on_heavy_tails():
    L = simulate.grid(4, 5, seed=0)
    Y = simulate.laplacian_gmrf(L, 1000, seed=0) / np.sqrt(
        np.random.default_rng(1).chisquare(3, (1000, 1)) / 3
    )
    robust, gaussian = recipes.student_t(Y, nu=3).laplacian, cg.laplacian(Y).laplacian
    assert metrics.f_score(robust, L) > max(0.97, metrics.f_score(gaussian, L))


@pytest.mark.parametrize("penalty", [cg.L1(0), cg.MCP()])
def test_k_components_recovers_the_clusters(penalty):
    blocks = [simulate.erdos_renyi(8, 0.6, seed=seed) for seed in range(3)]
    Y = simulate.gaussian(linalg.block_diag(*blocks) + 0.1 * np.eye(24), 600, seed=0)
    L = recipes.k_components(Y, penalty, k=3).laplacian
    assert_laplacian(L)
    np.testing.assert_array_equal(connected_components(L != 0)[1], np.repeat([0, 1, 2], 8))
    if penalty == cg.L1(0):
        assert_close(
            L[:8, :8],
            solve_reference_laplacian(compute_covariance(Y[:, :8]), 0 * build_off_diagonal(8))[0],
        )


@pytest.mark.parametrize("solver", SOLVERS)
def test_smooth_signals_matches_plain_cvxpy(solver):
    W = cp.Variable((8, 8), symmetric=True)
    objective = (
        cp.sum(cp.multiply(compute_squared_distances(compute_covariance(X)), W)) / 2
        + 0.3 * cp.sum_squares(W) / 2
    )
    problem = cp.Problem(
        cp.Minimize(objective - 2 * cp.sum(cp.log(cp.sum(W, axis=1)))), [W >= 0, cp.diag(W) == 0]
    )
    problem.solve(solver="SCS", eps=1e-9)
    fit = recipes.smooth_signals(X, alpha=2, beta=0.3, solver=solver)
    assert_close(fit.adjacency().toarray(), W.value)


def test_tensor_laplacian_recovers_each_mode_and_the_scale():
    truth = [
        simulate.barabasi_albert_tree(12, seed=0),
        simulate.triangle(6, seed=1),
        simulate.grid(2, 3, seed=2),
    ]
    Y = simulate.tensor_normal(truth, 100, seed=3)
    fit = recipes.tensor_laplacian(Y, modes=[0, 2], assume_centered=True)
    assert fit.kinds == ("laplacian", "precision", "laplacian")
    for actual, true in zip(fit.matrices, truth, strict=True):
        np.testing.assert_array_equal(get_support(actual), get_support(true))
        assert np.linalg.norm(actual - normalize_matrix(true)) < 0.06
    assert fit.scale == pytest.approx(np.prod([np.linalg.norm(M) for M in truth]), rel=0.05)


def test_tensor_laplacian_maximises_the_degenerate_normal_likelihood():
    truth = [simulate.chain(4, seed=0), simulate.triangle(3, seed=1)]
    Y = simulate.tensor_normal(truth, 60, seed=2)
    fit = recipes.tensor_laplacian(Y, cg.L1(0), modes=[0], assume_centered=True)

    def compute_likelihood(L, T):
        covariance = np.linalg.pinv(fit.scale * np.kron(L, T), 1e-10, hermitian=True)
        normal = stats.multivariate_normal(cov=covariance, allow_singular=True)
        return normal.logpdf(Y.reshape(60, -1)).sum()

    # The likelihood is concave in each factor, so no feasible coordinate step may raise it.
    L, T = fit.matrices
    neighbours = []
    for step in 1e-4, -1e-4:
        for a, b in itertools.combinations(np.eye(4), 2):
            if step > 0 or a @ L @ b < step:  # the edge weight stays nonnegative
                neighbours.append((L + step * np.outer(a - b, a - b), T))
        for a, b in itertools.combinations_with_replacement(np.eye(3), 2):
            neighbours.append((L, T + step * (np.outer(a, b) + np.outer(b, a))))
    assert_laplacian(L)
    assert compute_likelihood(L, T) > max(itertools.starmap(compute_likelihood, neighbours))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: recipes.latent(X, mu=-1), "mu must"),
        (lambda: recipes.group([X], mu=1), "two or more"),
        (lambda: recipes.group([X, X[:, :3]], mu=1), "same columns"),
        (lambda: recipes.bipartite(X, side=[True] * 8), "two different"),
        (lambda: recipes.student_t(X, nu=0), "nu must"),
        (lambda: recipes.k_components(X, k=8), "k must"),
        (lambda: recipes.smooth_signals(X, cg.MCP()), "a lam for any penalty"),
        (lambda: recipes.rank_correlation(X, method="pearson"), "method must"),
        (lambda: recipes.tensor_laplacian(draw_chain_samples(9, 3, 3), modes=[2]), "modes must"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
