"""Laplacian learning against R, closed forms, optimality conditions and plain CVXPY."""

import numpy as np
import pandas as pd
import pytest
from conftest import (
    SOLVERS,
    TUTORIAL_DATA,
    assert_close,
    assert_laplacian,
    build_chain_mask,
    build_laplacian,
    build_off_diagonal,
    compute_covariance,
    compute_laplacian_objective,
    compute_laplacian_residual,
    compute_squared_distances,
    draw_chain_samples,
    draw_random_walks,
    get_support,
    load_reference,
    solve_reference_laplacian,
)

import cvxgraph as cg

parametrize_solver = pytest.mark.parametrize("solver", SOLVERS)
MCP = cg.MCP(0.5, gamma=0.505)


def compute_mcp_objective(S, L):
    w = np.minimum(-np.triu(L, 1), 0.5 * 0.505)
    return compute_laplacian_objective(S, 0, L) + np.sum(0.5 * w - w**2 / 1.01)


def compute_mcp_residual(S, L):
    return compute_laplacian_residual(S, np.maximum(0.5 - abs(L) / 0.505, 0), L)


@parametrize_solver
def test_matches_the_r_maximum_likelihood_estimate(solver):
    R = load_reference("laplacian")
    fit = cg.laplacian(covariance=R["S"], penalty=cg.L1(0), solver=solver)
    np.testing.assert_allclose(fit.laplacian, R["mle"], rtol=0, atol=1e-6)
    assert fit.converged and compute_laplacian_residual(R["S"], 0, fit.laplacian) < 1e-7


@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_stays_at_the_sparsegraph_stationary_point(solver):
    R = load_reference("laplacian")
    fit = cg.laplacian(covariance=R["S"], penalty=MCP, init=R["mcp"], solver=solver)
    np.testing.assert_allclose(fit.laplacian, R["mcp"], rtol=0, atol=1e-5)
    assert fit.objective == pytest.approx(-32.0774, abs=1e-4)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
def test_unpolished_solution_matches_r_and_has_a_valid_certificate():
    R = load_reference("laplacian")
    fit = cg.laplacian(covariance=R["S"], penalty=cg.L1(0), solver="SCS", polish=False, max_iter=1)
    assert_laplacian(fit.laplacian)
    np.testing.assert_allclose(fit.laplacian, R["mle"], rtol=0, atol=1e-4)
    exact = cg.laplacian(covariance=R["S"], penalty=cg.L1(0)).laplacian
    actual, best = (compute_laplacian_objective(R["S"], 0, L) for L in (fit.laplacian, exact))
    assert actual - best <= fit.gap + 1e-12
    assert fit.converged == (fit.gap / 24 <= 1e-8)


@pytest.mark.parametrize(("name", "expected"), [("laplacian", -32.0774), ("modular100", -165.411)])
def test_default_init_is_no_worse_than_sparsegraph(name, expected):
    R = load_reference(name)
    L = cg.laplacian(covariance=R["S"], penalty=MCP).laplacian
    assert compute_mcp_objective(R["S"], R["mcp"]) == pytest.approx(expected, abs=1e-3)
    assert compute_mcp_residual(R["S"], L) < 1e-7
    assert compute_mcp_objective(R["S"], L) <= compute_mcp_objective(R["S"], R["mcp"]) + 1e-6


@pytest.fixture(scope="module")
def stocks_mcp(stocks):
    return cg.laplacian(stocks, MCP, standardize=True)


@pytest.fixture(scope="module")
def stocks_mle(stocks):
    return cg.laplacian(stocks, cg.L1(0), standardize=True)


def test_stocks_are_certified_and_no_worse_than_sparsegraph(stocks, stocks_mcp):
    fit, S = stocks_mcp, stocks.corr().to_numpy()
    assert fit.converged and compute_mcp_residual(S, fit.laplacian) < 1e-7
    assert fit.objective == pytest.approx(compute_mcp_objective(S, fit.laplacian), abs=1e-8)
    assert fit.objective <= 161.939
    assert np.diff([record.objective for record in fit.history]).max() <= 1e-10


def test_stocks_maximum_likelihood_estimate_matches_the_recorded_values(stocks_mle):
    assert stocks_mle.objective == pytest.approx(120.34538847, abs=1e-7)
    assert len(stocks_mle.edges()) == 3631


def test_mcp_increases_the_modularity_of_stock_sectors(stocks, stocks_mcp, stocks_mle):
    table = pd.read_csv(TUTORIAL_DATA / "sp500_sectors.csv", index_col="ticker")
    sectors = table.sector[stocks.columns]
    assert len(stocks_mcp.edges()) < len(stocks_mle.edges()) / 3
    baseline = cg.metrics.modularity(stocks_mle.laplacian, sectors)
    assert cg.metrics.modularity(stocks_mcp.laplacian, sectors) > max(baseline, 0.5)


@parametrize_solver
def test_edge_weights_equal_the_explicit_constraints(solver):
    X = draw_chain_samples(40, 7)
    L, value = solve_reference_laplacian(compute_covariance(X), 0.1 * build_off_diagonal(7))
    fit = cg.laplacian(X, cg.L1(0.1), solver=solver)
    assert_close(fit.laplacian, L)
    assert fit.objective == pytest.approx(value, abs=1e-7)
    np.testing.assert_array_equal(get_support(fit.laplacian), L < -1e-6)


@parametrize_solver
@pytest.mark.parametrize("p", [2, 3, 8])
def test_weights_on_a_tree_are_reciprocal_costs(solver, p):
    X, tree = draw_chain_samples(3, p, seed=1), np.zeros((p, p), bool)
    tree[np.arange(1, p), np.arange(p - 1) // 2] = True
    tree |= tree.T
    L = cg.laplacian(X, cg.L1(0.2), mask=tree, solver=solver).laplacian
    assert_close(
        L, build_laplacian(tree / (compute_squared_distances(compute_covariance(X)) + 0.2)), 1e-7
    )


@parametrize_solver
def test_identity_gives_the_complete_graph(solver):
    L = cg.laplacian(covariance=np.eye(5), penalty=cg.L1(0.5), solver=solver).laplacian
    assert_close(L, build_laplacian(build_off_diagonal(5) * 2 / (5 * 2.5)), 1e-7)


def test_population_covariance_recovers_its_laplacian():
    truth = load_reference("modular100")["truth"]
    S = np.linalg.inv(truth + 0.01) - 0.01
    assert_close(cg.laplacian(covariance=S, penalty=cg.L1(0)).laplacian, truth)


def test_one_sample_gives_an_optimal_solution():
    x = draw_chain_samples(1, 8)
    L = cg.laplacian(x, cg.L1(0), assume_centered=True).laplacian
    assert compute_laplacian_residual(x.T @ x, 0, L) < 1e-7


def test_solution_is_invariant_to_a_common_signal():
    X = draw_chain_samples(40, 6)
    shifted = X + 30 * draw_chain_samples(40, 1, seed=1)
    assert_close(cg.laplacian(shifted, MCP).laplacian, cg.laplacian(X, MCP).laplacian)


def test_l1_increases_density_and_mcp_recovers_the_chain():
    X = draw_random_walks(400, 10)
    counts = [len(cg.laplacian(X, cg.L1(lam)).edges()) for lam in (0, 0.3, 3, 300)]
    assert counts == sorted(counts) and counts[0] < counts[-1] == 45
    np.testing.assert_array_equal(get_support(cg.laplacian(X, MCP).laplacian), build_chain_mask(10))


@pytest.mark.parametrize(
    "init",
    [
        np.eye(6),
        np.ones((6, 6)),
        1e9 * build_laplacian(build_off_diagonal(6)),
        1e-9 * build_laplacian(build_off_diagonal(6)),
    ],
)
def test_any_init_reaches_a_stationary_point(init):
    X = draw_chain_samples(40, 6)
    assert (
        compute_mcp_residual(compute_covariance(X), cg.laplacian(X, MCP, init=init).laplacian)
        < 1e-7
    )
