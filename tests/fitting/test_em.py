"""EM against the observed likelihood, computed from each sample's marginal covariance."""

from dataclasses import dataclass, replace
from functools import reduce

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    compute_laplacian_residual,
    draw_chain_samples,
    draw_random_walks,
    get_support,
    normalize_matrix,
)

import cvxgraph as cg
from cvxgraph import recipes
from cvxgraph.settings.fitting import EM as EM_SETTINGS
from cvxgraph.settings.modeling import WORKING_SET

EM = {"missing": "em"}


def drop_values(X, missing_fraction=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < missing_fraction, np.nan, X)


def compute_e_step(X, mean, Sigma):
    """Return the observed loss, the imputed samples and the expected covariance."""
    imputed_samples, mean = X.reshape(len(X), -1).copy(), mean.ravel()
    loss, conditional_covariance = 0.0, np.zeros_like(Sigma)
    for x in imputed_samples:
        o = ~np.isnan(x)
        inverse, r = np.linalg.inv(Sigma[np.ix_(o, o)]), (x - mean)[o]
        loss += r @ inverse @ r - np.linalg.slogdet(inverse)[1]
        x[~o] = (mean + Sigma[:, o] @ inverse @ r)[~o]
        conditional_covariance += Sigma - Sigma[:, o] @ inverse @ Sigma[o]
    S = ((imputed_samples - mean).T @ (imputed_samples - mean) + conditional_covariance) / len(X)
    return loss / len(X), imputed_samples.reshape(X.shape), S


def compute_e_step_at_fit(fit, X, precision):
    return compute_e_step(X, fit.variables["mean"], np.linalg.inv(precision))


def assert_descends(fit, tolerance=1e-11):
    assert len(fit.history) > 3
    assert np.diff([step.objective for step in fit.history]).max() < tolerance


X = drop_values(draw_chain_samples(120, 6) + np.arange(6))


@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_fit_is_stationary_for_the_observed_likelihood(solver):
    fit = cg.glasso(X, cg.L1(0.1), solver=solver, **EM)
    loss, imputed_samples, S = compute_e_step_at_fit(fit, X, T := fit.precision)
    assert compute_glasso_residual(S, 0.1 * build_off_diagonal(6), T) < 1e-7
    assert fit.objective == pytest.approx(
        loss + 0.1 * abs(build_off_diagonal(6) * T).sum(), abs=1e-10
    )
    assert_close(fit.imputed, imputed_samples, 1e-10)
    assert_close(imputed_samples.mean(axis=0), fit.variables["mean"], 1e-10)
    np.testing.assert_array_equal(fit.imputed[~np.isnan(X)], X[~np.isnan(X)])
    assert_descends(fit, 1e-9)


def test_matches_andersons_closed_form_for_values_missing_at_random():
    x, y = draw_chain_samples(200, 2).T
    is_observed = x < 0.3
    fit = cg.glasso(np.c_[x, np.where(is_observed, y, np.nan)], cg.L1(0), **EM)
    slope, intercept = np.polyfit(x[is_observed], y[is_observed], 1)
    noise = np.var(y[is_observed] - slope * x[is_observed])
    expected = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    assert_close(np.linalg.inv(fit.precision), expected)
    assert_close(fit.variables["mean"], [x.mean(), intercept + slope * x.mean()])


def test_standardize_is_scale_invariant_and_assume_centered_fixes_the_mean():
    units = np.geomspace(1e-6, 1e6, 6)
    unscaled, scaled = (cg.glasso(X * u, cg.L1(0.1), standardize=True, **EM) for u in (1, units))
    assert_close(scaled.precision, unscaled.precision)
    assert_close(scaled.imputed / units, unscaled.imputed)
    fit = cg.glasso(X, cg.L1(0.1), assume_centered=True, **EM)
    assert not fit.variables["mean"].any()
    assert (
        compute_glasso_residual(
            compute_e_step_at_fit(fit, X, fit.precision)[2],
            0.1 * build_off_diagonal(6),
            fit.precision,
        )
        < 1e-7
    )


def test_em_on_complete_data_equals_the_fit_without_em():
    data = draw_chain_samples(60, 5)
    fit = cg.glasso(data, **EM)
    np.testing.assert_array_equal(fit.precision, cg.glasso(data).precision)
    np.testing.assert_array_equal(fit.imputed, data)


def test_laplacian_is_stationary_for_the_observed_likelihood():
    """The differences from a node that is always observed have the precision L[1:, 1:]."""
    data = draw_random_walks(150, 7)
    data[:, 1:] = drop_values(data[:, 1:])
    fit = cg.laplacian(data, cg.L1(0), **EM)
    mean, Sigma = fit.variables["mean"], np.linalg.inv(fit.laplacian[1:, 1:])
    _, imputed_samples, S = compute_e_step(data[:, 1:] - data[:, :1], mean[1:] - mean[0], Sigma)
    assert compute_laplacian_residual(np.pad(S, (1, 0)), 0, fit.laplacian) < 1e-7
    assert_close(fit.imputed[:, 1:], imputed_samples + data[:, :1], 1e-9)
    assert_descends(fit)
    data[3] = np.nan
    with pytest.raises(ValueError, match="lacks every node"):
        cg.laplacian(data, cg.L1(0), **EM)


class Ridge(cg.Model):
    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        return cg.Subproblem([T], T.trace - T.log_det, 0.01 * cp.sum_squares(T.matrix))


@pytest.mark.parametrize("model", [cg.GraphicalLasso(cg.L1(0.1)), Ridge(cg.L1(0.1))])
def test_working_set_is_updated_with_the_expected_covariance(model, monkeypatch):
    data = drop_values(draw_chain_samples(100, 12), 0.3)
    unrestricted = model.fit(data, **EM)
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    monkeypatch.setattr(WORKING_SET, "min_screened_order", 0)
    assert not model.create_step(
        cg.statistics(data, standardize=True, **EM)
    ).working_set.is_unrestricted
    assert_close(model.fit(data, **EM).precision, unrestricted.precision)


@dataclass(frozen=True)
class ConstantCovarianceModel(cg.Model):
    """Its covariance is a constant of the problem, and its precision is not its graph."""

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        P = T.matrix + 0.3 * np.ones((T.size, T.size))
        return cg.Subproblem([T], 2 * (cp.trace(data.covariance @ P) - cp.log_det(P)))


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        (ConstantCovarianceModel(cg.L1(0.1)), lambda fit: fit.precision + 0.3),
        (recipes.latent.model(cg.L1(0.1), mu=0.1), lambda f: f.precision - f.variables["low_rank"]),
        (recipes.mtp2.model(cg.L1(0.02)), lambda fit: fit.precision),
        (cg.GraphicalLasso(cg.L1(0.05), extra=cp.sum_squares), lambda fit: fit.precision),
    ],
    ids=["custom", "latent", "mtp2", "extra"],
)
def test_gaussian_model_is_optimal_for_its_expected_covariance(model, precision):
    fit = model.fit(X, **EM)
    _, imputed_samples, S = compute_e_step_at_fit(fit, X, precision(fit))
    assert_close(fit.precision, model.fit(covariance=S).precision)
    assert_close(fit.imputed, imputed_samples, 1e-8)
    assert_descends(fit, 1e-7)


def test_groups_may_mix_complete_and_incomplete_tables():
    tables, model = (
        [X, draw_chain_samples(50, 6, seed=1)],
        recipes.fused.model(cg.L1(0.05), mu=0.05),
    )
    fit = model.fit(tables, **EM)
    _, imputed_samples, S = compute_e_step(
        X, fit.variables["mean_0"], np.linalg.inv(fit.precisions[0])
    )
    expected = model.fit(covariances=[S, compute_covariance(tables[1])], n_samples=[120, 50])
    assert_close(np.array(fit.precisions), expected.precisions)
    assert_close(np.vstack(fit.imputed), np.vstack([imputed_samples, tables[1]]), 1e-8)


def test_covariates_may_have_missing_values():
    fit = recipes.conditional(X[:, :4], cg.L1(0), covariates=X[:, 4:], **EM)
    assert_close(fit.precision, cg.glasso(X, cg.L1(0), **EM).precision[:4, :4])


TENSORS = drop_values(draw_chain_samples(25, 4, 3) + 5, 0.15)


@pytest.mark.parametrize("max_batched_order", [0, 100])
def test_tlasso_modes_are_optimal_for_the_expected_covariance(max_batched_order, monkeypatch):
    monkeypatch.setattr(EM_SETTINGS, "max_batched_order", max_batched_order)
    data = np.concatenate([TENSORS, TENSORS[:5] + 1])  # some missingness patterns repeat
    fit = cg.tlasso(data, cg.L1(0.005), **EM)
    (A, B), P = fit.precisions, fit.scale * np.kron(*fit.precisions)
    _, imputed_samples, S = compute_e_step_at_fit(fit, data, P)
    assert_close(fit.imputed, imputed_samples, 1e-9)
    assert np.vdot(S, P) == pytest.approx(12)
    blocks = S.reshape(4, 3, 4, 3)
    mode_covariances = (
        np.einsum("iajb,ab->ij", blocks, B) / 3,
        np.einsum("iajb,ij->ab", blocks, A) / 4,
    )
    for omega, S_k in zip(fit.precisions, mode_covariances, strict=True):
        expected = cg.glasso(covariance=S_k, penalty=cg.L1(0.005 * len(S_k))).precision
        assert_close(omega, normalize_matrix(expected))


def test_unpenalised_tlasso_increases_the_observed_likelihood():
    fit = cg.tlasso(TENSORS, cg.L1(0), accelerate=False, **EM)
    assert_descends(fit)
    loss = compute_e_step_at_fit(fit, TENSORS, fit.scale * np.kron(*fit.precisions))[0]
    assert 12 * fit.objective == pytest.approx(loss)


def test_kronecker_sum_is_optimal_for_the_expected_covariance():
    fit = recipes.kronecker_sum(TENSORS, cg.L1(0.05), **EM)
    P = np.kron(fit.precisions[0], np.eye(3)) + np.kron(np.eye(4), fit.precisions[1])
    loss, imputed_samples, S = compute_e_step_at_fit(fit, TENSORS, P)
    assert_close(fit.imputed, imputed_samples, 1e-9)
    assert 12 * fit.objective == pytest.approx(loss + 0.05 * abs(build_off_diagonal(12) * P).sum())
    root = np.sqrt(12) * np.linalg.cholesky(S).T.reshape(12, 4, 3)  # samples with that covariance
    expected = recipes.kronecker_sum(root, cg.L1(0.05), assume_centered=True)
    assert_close(*(reduce(np.append, f.precisions) for f in (fit, expected)))
    assert_descends(fit)


def test_cell_missing_in_every_sample_is_imputed_only_with_assume_centered():
    data = TENSORS.copy()
    data[:, 1, 2] = np.nan
    fit = cg.tlasso(data, cg.L1(0.005), **EM)
    assert np.isnan(fit.imputed[:, 1, 2]).all() and np.isnan(fit.imputed).sum() == 25
    assert np.isfinite(cg.tlasso(data - 5, cg.L1(0.005), assume_centered=True, **EM).imputed).all()


def test_held_out_loss_is_the_observed_loss_at_the_training_mean():
    fit = cg.glasso(X[:80], cg.L1(0.1), **EM)
    model, data, _ = fit.model.prepare(X[80:], **EM)
    expected = compute_e_step_at_fit(fit, X[80:], fit.precision)[0]
    assert model.create_step(data).compute_loss(fit.as_iterate()) == pytest.approx(expected)


@pytest.mark.parametrize("selection", ["auto", cg.CrossValidation(folds=2)])
@pytest.mark.simulation
def test_selected_lam_recovers_the_chains(selection):
    table = cg.glasso(drop_values(draw_chain_samples(300, 10)), cg.MCP(), selection=selection, **EM)
    tensor = cg.tlasso(
        drop_values(draw_chain_samples(20, 6, 5, 4)), cg.MCP(), selection=selection, **EM
    )
    for T in (table.precision, *tensor.precisions):
        assert (
            get_support(T)[build_chain_mask(len(T))].all()
            and get_support(T).sum() <= 2 * len(T) + 2
        )


def test_bootstrap_refit_and_save_support_em(tmp_path):
    model = cg.GraphicalLasso(cg.L1(0.2))
    frequency = np.asarray(cg.bootstrap(model, X, resamples=4, seed=0, **EM).frequency)
    assert frequency[build_chain_mask(6)].mean() > 0.9 > frequency.mean()
    fit = model.fit(X, **EM)
    T = (refit := fit.refit()).precision
    assert (
        compute_glasso_residual(compute_e_step_at_fit(refit, X, T)[2], 0, T, fit.precision != 0)
        < 1e-7
    )
    fit.save(tmp_path / "fit.npz", include_imputed=True)
    np.testing.assert_array_equal(cg.load(tmp_path / "fit.npz").imputed, fit.imputed)


class Shrunken(cg.GraphicalLasso):
    def summarise(self, data):
        return replace(data, covariance=data.covariance + 0.1 * np.eye(len(data.labels)))


@pytest.mark.parametrize(
    "fit",
    [
        recipes.concord,
        recipes.smooth_signals,
        Shrunken().fit,
        recipes.k_components.model(k=2).fit,
        lambda X, **keywords: recipes.sylvester(X.reshape(-1, 2, 3), **keywords),
        recipes.student_t,
        recipes.rank_correlation,
    ],
)
def test_non_gaussian_model_is_rejected(fit):
    with pytest.raises(ValueError, match=r"needs a Gaussian model|needs complete"):
        fit(X, penalty=cg.L1(0.1), **EM)


def test_invalid_input_is_rejected():
    data = cg.statistics(X, **EM)
    with pytest.raises(ValueError, match=r"written as a cg\.Model"):
        cg.learn(cg.GlassoProblem(data.covariance), cg.L1(0.1), data)
    with pytest.raises(ValueError, match="column 6"):
        cg.glasso(np.c_[X, np.full(120, np.nan)], **EM)
    with pytest.raises(ValueError, match="for a tensor"):
        cg.tlasso(TENSORS, missing="pairwise")
    with pytest.raises(cg.TooLargeError, match="missing values"):
        cg.tlasso(drop_values(draw_chain_samples(2, 30, 30, 30), 0.5), **EM)
