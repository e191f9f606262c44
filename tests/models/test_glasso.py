"""The graphical lasso against R, closed forms, optimality conditions and plain CVXPY."""

import numpy as np
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    draw_chain_samples,
    get_support,
    load_reference,
    solve_reference_glasso,
)

import cvxgraph as cg

parametrize_solver = pytest.mark.parametrize("solver", SOLVERS)


@parametrize_solver
def test_matches_r_glasso_with_its_exact_zeros(solver):
    R = load_reference("glasso")
    fit = cg.glasso(covariance=R["S"], penalty=cg.L1(0.1), solver=solver)
    np.testing.assert_allclose(fit.precision, R["precision"], rtol=0, atol=1e-6)
    np.testing.assert_array_equal(get_support(fit.precision), get_support(R["precision"]))
    assert fit.converged and fit.gap <= 30e-8
    assert fit.solver == {"auto": "LOGDET"}.get(solver, solver)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
def test_unpolished_solution_matches_r_and_has_a_valid_certificate():
    R, weights = load_reference("glasso"), 0.1 * build_off_diagonal(30)
    fit = cg.glasso(covariance=R["S"], penalty=cg.L1(0.1), solver="SCS", polish=False, max_iter=1)
    np.testing.assert_allclose(fit.precision, R["precision"], rtol=0, atol=1e-4)
    best = compute_glasso_objective(R["S"], weights, R["precision"])
    assert compute_glasso_objective(R["S"], weights, fit.precision) - best <= fit.gap + 1e-12
    assert fit.converged == (fit.gap / 30 <= 1e-8)


def test_matches_plain_cvxpy():
    X = draw_chain_samples(40, 6)
    T, value = solve_reference_glasso(compute_covariance(X), 0.1 * build_off_diagonal(6))
    fit = cg.glasso(X, cg.L1(0.1))
    assert_close(fit.precision, T)
    assert fit.objective == pytest.approx(value, abs=1e-7)


@parametrize_solver
@pytest.mark.parametrize("s", [-0.9, 0.1, 0.25, 1.2])
def test_two_variables_soft_threshold_the_covariance(solver, s):
    shrunk = np.sign(s) * max(abs(s) - 0.25, 0)
    T = cg.glasso(covariance=[[1, s], [s, 2]], penalty=cg.L1(0.25), solver=solver).precision
    assert_close(T, np.linalg.inv([[1, shrunk], [shrunk, 2]]), 1e-7)


@parametrize_solver
def test_one_variable_gives_the_reciprocal_variance(solver):
    assert_close(cg.glasso(covariance=[[4.0]], penalty=cg.L1(1), solver=solver).precision, [[0.25]])


@parametrize_solver
def test_graph_is_empty_above_the_largest_covariance(solver):
    S = compute_covariance(draw_chain_samples(30, 6))
    largest = abs(S * build_off_diagonal(6)).max()
    above, below = (
        cg.glasso(covariance=S, penalty=cg.L1(largest * factor), solver=solver).precision
        for factor in (1.0001, 0.9999)
    )
    assert_close(above, np.diag(1 / S.diagonal()), 1e-7)
    assert (get_support(above).sum(), get_support(below).sum()) == (0, 2)


@parametrize_solver
def test_zero_penalty_gives_the_inverse(solver):
    X = draw_chain_samples(30, 6)
    assert_close(
        cg.glasso(X, cg.L1(0), solver=solver).precision, np.linalg.inv(compute_covariance(X)), 1e-7
    )


@parametrize_solver
def test_tree_mask_has_a_closed_form_with_fewer_samples_than_variables(solver):
    """A decomposable model: the cliques' inverses, minus the separators'."""
    X = draw_chain_samples(4, 7)
    S, expected = compute_covariance(X), np.zeros((7, 7))
    for i in range(6):
        expected[i : i + 2, i : i + 2] += np.linalg.inv(S[i : i + 2, i : i + 2])
        expected[i, i] -= (i > 0) / S[i, i]
    T = cg.glasso(X, cg.L1(0), mask=build_chain_mask(7), solver=solver).precision
    assert_close(T, expected)
    np.testing.assert_array_equal(get_support(T), build_chain_mask(7))


def test_empty_mask_gives_the_diagonal():
    T = cg.glasso(
        covariance=2 * build_ar_covariance(4), penalty=cg.L1(0.1), mask=np.zeros((4, 4))
    ).precision
    assert_close(T, np.eye(4) / 2, 1e-8)


def test_block_diagonal_problem_separates():
    """Large enough for the factorisation to split, with the blocks' variables interleaved."""
    S = compute_covariance(draw_chain_samples(50, 10))
    single = cg.glasso(covariance=S, penalty=cg.L1(0.1)).precision
    blocks = cg.glasso(covariance=np.kron(S, np.eye(27)), penalty=cg.L1(0.1)).precision
    assert_close(blocks, np.kron(single, np.eye(27)), 1e-7)


def test_centring_and_standardising_determine_the_covariance():
    X, penalty = draw_chain_samples(40, 5) * [1, 2, 3, 4, 5] + 0.5, cg.L1(0.1)
    for keywords, S in [
        ({}, compute_covariance(X)),
        ({"assume_centered": True}, X.T @ X / 40),
        ({"standardize": True}, np.corrcoef(X.T)),
    ]:
        assert (
            compute_glasso_residual(
                S, 0.1 * build_off_diagonal(5), cg.glasso(X, penalty, **keywords).precision
            )
            < 1e-7
        )


@pytest.mark.parametrize(
    "init",
    [np.eye(6), np.zeros((6, 6)), -np.eye(6), 1e9 * build_ar_covariance(6), build_off_diagonal(6)],
)
def test_convex_solution_is_independent_of_init(init):
    X = draw_chain_samples(40, 6)
    T = cg.glasso(X, cg.L1(0.1), init=init).precision
    assert compute_glasso_residual(compute_covariance(X), 0.1 * build_off_diagonal(6), T) < 1e-7


def test_stocks_are_certified(stocks):
    T = cg.glasso(stocks, cg.L1(0.1), standardize=True).precision
    assert (
        compute_glasso_residual(stocks.corr().to_numpy(), 0.1 * build_off_diagonal(195), T) < 1e-7
    )
