"""Refits on the chosen support, against closed forms and optimality conditions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

import cvxgraph as cg
from cvxgraph import recipes, simulate

X = simulate.gaussian(simulate.triangle(8, seed=0), 200, seed=0)


def assert_moments_match_on_the_support(precision, support, S):
    """Dempster's conditions for the likelihood with known zeros."""
    assert_array_equal(precision != 0, support)
    assert_allclose(np.linalg.inv(precision)[support], S[support], rtol=1e-5, atol=1e-6)


def test_refit_maximises_the_likelihood_on_the_support():
    fit = cg.glasso(X, cg.L1(0.3), standardize=True)
    for refit in fit.refit(), pickle.loads(pickle.dumps(fit)).refit(X):
        assert refit.converged
        assert_moments_match_on_the_support(refit.precision, fit.precision != 0, np.corrcoef(X.T))


def test_tree_weights_are_reciprocal_mean_squared_differences():
    tree = simulate.chain(8, seed=0)
    Y = simulate.laplacian_gmrf(tree, 500, seed=0)
    refit = cg.laplacian(Y, cg.L1(0.3), mask=tree != 0).refit()
    assert_allclose(-refit.laplacian.diagonal(1), 1 / np.diff(Y).var(axis=0), rtol=1e-6)


def test_refit_preserves_each_groups_support_and_accepts_field_overrides():
    Xs = [X[:100], X[100:]]
    fit = recipes.group(Xs, cg.L1(1.0), mu=0.3)
    for old, new, Y in zip(fit.precisions, fit.refit(mu=0).precisions, Xs, strict=True):
        assert_moments_match_on_the_support(new, old != 0, np.cov(Y.T, bias=True))


def test_tensor_refit_preserves_labels_and_matches_moments_in_each_mode():
    truth = [simulate.triangle(m, seed=m) for m in (4, 5)]
    Y = simulate.tensor_normal(truth, 200, seed=0)
    fit = cg.tlasso(Y, cg.L1(0.1), labels=["abcd", "vwxyz"])
    refit = fit.refit(Y)
    assert refit.labels == fit.labels
    Y -= Y.mean(axis=0)
    for k, axes in enumerate(["nia,ab,njb->ij", "nai,ab,nbj->ij"]):
        other = refit.precisions[1 - k]
        S = refit.scale * np.einsum(axes, Y, other, Y) / (len(Y) * len(other))
        assert_moments_match_on_the_support(refit.precisions[k], fit.precisions[k] != 0, S)


def test_refit_preserves_connected_components():
    blocks = [simulate.erdos_renyi(5, 0.6, seed=seed) for seed in range(2)]
    Y = simulate.gaussian(block_diag(*blocks) + 0.1 * np.eye(10), 400, seed=0)
    fit = recipes.k_components(Y, cg.L1(0.05), k=2)
    refit = fit.refit()
    assert refit.converged
    assert not refit.laplacian[:5, 5:].any()
    assert refit.laplacian.trace() > fit.laplacian.trace()


def test_refit_rejects_absent_or_mismatched_data():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    fit = cg.glasso(frame, cg.L1(0.3))
    with pytest.raises(ValueError, match="Pass X"):
        pickle.loads(pickle.dumps(fit)).refit()
    assert_close(fit.refit(frame.iloc[:, ::-1]).precision, fit.refit().precision)
    with pytest.raises(ValueError, match="the fit's variables"):
        fit.refit(frame.rename(columns={"a": "z"}))
    with pytest.raises(TypeError, match="standardize"):
        fit.refit(standardize=True)
    fit_with_extra = cg.glasso(X, cg.L1(0.3), extra=lambda T: T[0, 0])
    with pytest.raises(ValueError, match=r"model\.refit"):
        pickle.loads(pickle.dumps(fit_with_extra)).refit(X)
