"""A penalised diagonal offsets a variance <= 0, and `Scaled` can leave `lam` unset."""

import numpy as np
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
    draw_random_walks,
    get_support,
)

import cvxgraph as cg

INDEFINITE = np.array([[4, 1], [1, -0.5]])
X = draw_chain_samples(200, 6) * np.arange(1, 7)
W = np.add.outer(*[np.linspace(1, 3, 6)] * 2)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_penalised_diagonal_offsets_a_negative_variance(solver, scale):
    S, penalty = scale * INDEFINITE, cg.L1(np.full((2, 2), scale))
    fit = cg.glasso(covariance=S, penalty=penalty, solver=solver)
    assert_close(scale * fit.precision, np.diag([0.2, 2]))
    assert cg.certify.glasso(S, penalty, np.diag([0.2, 2]) / scale).ok
    assert not cg.certify.glasso(S, penalty, np.diag([0.2, 1]) / scale).ok


@pytest.mark.parametrize("p", [5, 150])
@pytest.mark.parametrize("variance", [0, -0.5])
def test_node_with_nonpositive_variance_satisfies_kkt_conditions(p, variance):
    S, lam = build_ar_covariance(p), 0.1 * build_off_diagonal(p) + np.eye(p) * 1.5
    S[2, 2] = variance
    fit = cg.glasso(covariance=S, penalty=cg.L1(lam))
    assert fit.precision[2, 3] != 0
    assert compute_glasso_residual(S, lam, fit.precision) < 1e-7


@pytest.mark.parametrize(
    "penalty", [cg.L1(1), cg.L1(), cg.L1(np.full((2, 2), 0.5)), cg.MCP(np.ones((2, 2)))]
)
def test_unbounded_diagonal_entry_is_named_in_the_error(penalty):
    with pytest.raises(ValueError, match=r"column 1: the covariance has -0\.5"):
        cg.glasso(covariance=INDEFINITE, penalty=penalty, n_samples=10)


def test_refit_and_quadratic_losses_reject_a_negative_variance():
    keywords = {"covariance": INDEFINITE, "penalty": cg.L1(np.ones((2, 2)))}
    with pytest.raises(cg.NoOptimumError, match="indefinite"):
        cg.glasso(**keywords).refit()
    for recipe in cg.recipes.concord, cg.recipes.d_trace:
        with pytest.raises(ValueError, match="indefinite"):
            recipe(**keywords)


def assert_proportional(actual, expected):
    ratios = (actual / expected)[build_off_diagonal(len(expected)) == 1]
    assert ratios[0] > 0
    np.testing.assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("selection", ["auto", "ebic", "cv", cg.StARS(4), cg.Edges(5)], ids=repr)
def test_selected_lam_is_proportional_to_the_weights(selection):
    fit = cg.glasso(X, cg.Scaled(cg.L1(), 1, W), selection=selection)
    assert_proportional(fit.penalty.lam, W)
    assert (
        compute_glasso_residual(
            compute_covariance(X), fit.penalty.lam * build_off_diagonal(6), fit.precision
        )
        < 1e-7
    )


@pytest.mark.parametrize("family", [cg.L1(), cg.MCP()], ids=repr)
def test_standardising_weights_reproduce_the_default_selection(family):
    units = np.outer(X.std(axis=0), X.std(axis=0))
    fit = cg.glasso(X, cg.Scaled(family, 1e5 * units))
    assert_close(fit.precision, cg.glasso(X, family).precision)


def test_adaptive_lasso_recovers_a_chain_and_its_penalty_round_trips(tmp_path):
    weights = 1 / abs(np.linalg.inv(compute_covariance(X)))
    fit = cg.glasso(X, cg.Scaled(cg.L1(), 1, weights), selection="ebic")
    np.testing.assert_array_equal(get_support(fit.precision), build_chain_mask(6))
    fit.save(tmp_path / "fit.npz")
    assert_close(cg.glasso(X, cg.load(tmp_path / "fit.npz").penalty).precision, fit.precision)


def test_selected_lam_is_proportional_to_the_weights_in_tlasso_and_laplacian():
    tensor = cg.tlasso(draw_chain_samples(30, 6, 3), [cg.Scaled(cg.L1(), 1, W), cg.L1()])
    assert_proportional(tensor.penalty[0].lam, W)
    assert_proportional(
        cg.laplacian(draw_random_walks(200, 6), cg.Scaled(cg.MCP(), 1, W)).penalty.lam, W
    )
