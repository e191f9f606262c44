"""Samples that sum to zero by design, against the likelihood of their contrasts."""

import numpy as np
import pytest
from conftest import assert_close, build_chain_mask, draw_chain_samples, get_support
from scipy.linalg import null_space

import cvxgraph as cg

X = draw_chain_samples(200, 30)
CENTRED = X - X.mean(axis=1, keepdims=True)


def count_errors(matrix):
    return (get_support(matrix) != build_chain_mask(len(matrix))).sum() // 2


def compute_contrast_precision(T):
    """The pseudo-inverse of the covariance of the centred samples, by an orthonormal basis."""
    Q = null_space(np.ones((1, len(T))))
    return Q @ np.linalg.inv(Q.T @ np.linalg.inv(T) @ Q) @ Q.T


def compute_contrast_loss(samples, T):
    P = compute_contrast_precision(T)
    return np.vdot(np.cov(samples.T, bias=True), P) - np.log(np.linalg.eigvalsh(P)[1:]).sum()


@pytest.fixture(scope="module")
def fit():
    return cg.glasso(CENTRED)


def test_centred_rows_give_the_chain(fit):
    assert fit.converged and count_errors(fit.precision) == 0 and "sum to zero" in fit.notes[0]
    assert_close(fit.covariance, np.linalg.inv(fit.precision))
    assert cg.certify.model(fit.model, CENTRED, fit, penalty=fit.penalty).ok


def test_refit_is_a_stationary_point_of_the_contrasts_likelihood(fit):
    for refit in fit.refit(), fit.refit(CENTRED):
        T = refit.precision
        assert refit.objective == pytest.approx(compute_contrast_loss(CENTRED, T), abs=1e-9)
        D = np.random.default_rng(0).standard_normal(T.shape) * (T != 0)
        losses = [compute_contrast_loss(CENTRED, T + t * (D + D.T)) for t in (1e-5, -1e-5)]
        assert abs(np.subtract(*losses)) / 2e-5 < 1e-5


@pytest.mark.parametrize(
    "arguments",
    [
        {"X": 1e3 * CENTRED + 5, "standardize": True},
        {"X": CENTRED.round(3)},
        {"X": CENTRED, "selection": "ebic"},
        {"covariance": np.cov(CENTRED.T), "n_samples": 200},
    ],
    ids=["standardised", "rounded", "EBIC", "covariance"],
)
def test_other_forms_of_the_input_give_the_chain(arguments):
    assert count_errors(cg.glasso(**arguments).precision) == 0


def test_given_lam_keeps_the_plain_objective():
    tuned = cg.tune(cg.GraphicalLasso(cg.L1()), CENTRED, {"penalty__lam": [0.2]})
    for plain in cg.glasso(CENTRED, cg.L1(0.2)), tuned:
        assert not plain.notes
        assert_close(np.linalg.inv(plain.precision).diagonal(), CENTRED.var(axis=0))


@pytest.mark.parametrize("has_baseline", [False, True])
def test_average_reference_and_baseline_give_both_graphs(has_baseline):
    Z = draw_chain_samples(40, 12, 20)
    Z = Z - (Z[:, :, :5].mean(axis=2, keepdims=True) if has_baseline else Z.mean(1, keepdims=True))
    fit, mode = cg.tlasso(Z), int(has_baseline)
    assert fit.converged and list(map(count_errors, fit.matrices)) == [0, 0]
    assert fit.notes[0].startswith(f"Mode {mode}: The samples sum to zero")
    assert cg.certify.tlasso(Z, fit.penalty, fit.precisions).ok


def test_tensor_refit_has_the_objective_of_the_contrasts():
    Z = draw_chain_samples(60, 7, 4)
    Z = Z - Z.mean(axis=1, keepdims=True)
    refit = cg.tlasso(Z).refit()
    P = np.kron(compute_contrast_precision(refit.matrices[0]), refit.matrices[1])
    S = np.cov(Z.reshape(60, -1).T, bias=True)
    expected = (np.vdot(S, P) - np.log(np.linalg.eigvalsh(P)[4:]).sum()) / 24
    assert refit.objective == pytest.approx(expected, abs=1e-9)


def test_edge_tests_are_refused(fit):
    Z = draw_chain_samples(30, 4, 6)
    for arguments in (CENTRED, fit), (CENTRED,), (Z - Z[..., :3].mean(axis=2, keepdims=True),):
        with pytest.raises(ValueError, match="sum to zero along mode"):
            cg.edge_tests(*arguments)


def test_copied_column_is_still_an_error():
    Y = np.c_[X[:, :8], X[:, 0]]
    with pytest.raises(ValueError, match="0 and 8 are copies"):
        cg.glasso(Y - Y.mean(axis=1, keepdims=True))


def test_model_without_a_gaussian_graph_names_the_constant_sum():
    with pytest.raises(ValueError, match="30 columns have the same sum in every row"):
        cg.recipes.latent(CENTRED, mu=0.1)
