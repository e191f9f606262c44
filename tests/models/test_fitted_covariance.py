"""`fit.covariance` against NumPy."""

import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import inv, pinv
from numpy.testing import assert_allclose

import cvxgraph as cg

PENALTY = cg.L1(0.05)
X = cg.simulate.gaussian(cg.simulate.factors(6, 1, seed=0), 200, seed=0)
GROUPS = [X[:100], X[100:]]
TENSOR = cg.simulate.tensor_normal([cg.simulate.triangle(m, seed=0) for m in (3, 4)], 80, seed=0)


@dataclass(frozen=True)
class UnnamedLatent(cg.Model):
    def subproblem(self, data):
        S, T = data.covariance, cg.PrecisionVariable(data.covariance)
        R = cp.Variable(S.shape, PSD=True)
        loss = T.trace - cp.sum(cp.multiply(S, R)) - cp.log_det(T.matrix - R)
        return cg.Subproblem([T], loss, extra=0.05 * cp.trace(R))


def test_unpenalised_fit_reproduces_the_sample_covariance():
    assert_allclose(cg.glasso(X, cg.L1(0)).covariance, np.cov(X.T, bias=True), atol=1e-6)


def test_standardised_fit_has_standardised_units():
    fit = cg.glasso(X * np.arange(1, 7), cg.L1(0), standardize=True)
    assert_allclose(fit.covariance, np.corrcoef(X.T), atol=1e-6)


@pytest.mark.parametrize("function", [cg.glasso, cg.recipes.mtp2, cg.recipes.rank_correlation])
def test_covariance_is_the_inverse_of_the_precision(function):
    fit = function(X, PENALTY)
    assert_allclose(fit.covariance, inv(fit.precision), atol=1e-12)


def test_covariance_is_the_inverse_with_a_working_set_or_missing_values():
    samples = cg.simulate.gaussian(cg.simulate.triangle(140, seed=0), 200, seed=0)
    incomplete = np.where(np.eye(200, 6, dtype=bool), np.nan, X)
    large = cg.glasso(samples, cg.L1(0.3), standardize=True)
    for fit in large, cg.glasso(incomplete, PENALTY, missing="em"):
        assert_allclose(fit.covariance, inv(fit.precision), atol=1e-12)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_laplacian_has_the_pseudo_inverse(unit):
    fit = cg.laplacian(unit * X, cg.L1(0))
    assert_allclose(fit.covariance, pinv(fit.laplacian, rtol=1e-10), atol=1e-10 * unit**2)


@pytest.mark.parametrize("model", [cg.recipes.latent.model(mu=0.05), UnnamedLatent()])
def test_latent_model_subtracts_the_low_rank_part(model):
    fit = model.fit(X, penalty=PENALTY)
    (low_rank,) = fit.variables.values()
    assert np.trace(low_rank) > 0.1
    assert_allclose(fit.covariance, inv(fit.precision - low_rank), atol=1e-10)


def test_conditional_model_has_the_covariance_of_the_residuals():
    responses, covariates = np.hsplit(X - X.mean(axis=0), [4])
    residuals = responses - covariates @ np.linalg.lstsq(covariates, responses)[0]
    fit = cg.recipes.conditional(responses, cg.L1(0), covariates=covariates)
    assert_allclose(fit.covariance, np.cov(residuals.T, bias=True), atol=1e-5)


def test_groups_have_one_covariance_each():
    fit = cg.recipes.fused(GROUPS, PENALTY, mu=0.01)
    assert_allclose(fit.covariances, inv(fit.precisions), atol=1e-12)
    with pytest.raises(ValueError, match=r"use \.covariances"):
        _ = fit.covariance


@pytest.mark.parametrize("modes", [[], [1]])
def test_tensor_factors_include_the_scale(modes):
    fit = cg.recipes.tensor_laplacian(TENSOR, cg.L1(0.001), modes=modes)
    expected = pinv(fit.scale * np.kron(*fit.matrices), rtol=1e-10)
    assert_allclose(np.kron(*fit.covariances), expected, atol=1e-9)


def test_tensor_with_one_mode_matches_the_table():
    assert_allclose(cg.tlasso(X, cg.L1(0)).covariance, np.cov(X.T, bias=True), atol=1e-6)


def test_stored_fit_keeps_its_covariance(tmp_path):
    fits = [
        cg.glasso(X, PENALTY, extra=lambda T: 0.1 * cp.sum_squares(T)),
        cg.recipes.latent(X, PENALTY, mu=0.05),
        cg.recipes.fused(GROUPS, PENALTY, mu=0.01),
        cg.tlasso(TENSOR, cg.L1(0.001)),
    ]
    for fit in fits:
        fit.save(tmp_path / "fit.npz", overwrite=True)
        restored = cg.load(tmp_path / "fit.npz").covariances
        for actual, expected in zip(restored, fit.covariances, strict=True):
            assert_allclose(actual, expected)


def test_stored_fit_of_a_custom_precision_expression_is_rejected():
    fit = pickle.loads(pickle.dumps(UnnamedLatent(PENALTY).fit(X)))
    with pytest.raises(ValueError, match="needs the data"):
        _ = fit.covariance


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@pytest.mark.parametrize(
    ("recipe", "data", "fields"),
    [
        ("concord", X, {}),
        ("d_trace", X, {}),
        ("differential", GROUPS, {}),
        ("smooth_signals", X, {}),
        ("student_t", X, {}),
        ("k_components", X, {"k": 2}),
        ("kronecker_sum", TENSOR, {}),
        ("sylvester", TENSOR, {}),
    ],
)
def test_other_losses_are_rejected(recipe, data, fields):
    fit = getattr(cg.recipes, recipe)(data, PENALTY, max_iter=1, **fields)
    with pytest.raises(ValueError, match="gives no fitted covariance"):
        _ = fit.covariances
