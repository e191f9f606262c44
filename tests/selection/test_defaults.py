"""The default selection of `lam`, on small, collinear, indefinite and heavy-tailed data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import (
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    compute_covariance,
    compute_glasso_objective,
    draw_chain_samples,
    draw_random_walks,
    get_support,
)
from scipy.special import comb
from sklearn.datasets import load_breast_cancer

import cvxgraph as cg
from cvxgraph import simulate


def draw_ar_samples(n, p, r, seed=0):
    return (
        np.random.default_rng(seed).standard_normal((n, p))
        @ np.linalg.cholesky(build_ar_covariance(p, r)).T
    )


def count_true_and_false_edges(fit):
    """Return the numbers of edges that are and are not in the chain."""
    edges = get_support(fit.precision)
    return (edges & build_chain_mask(len(edges))).sum() // 2, np.triu(edges, 2).sum()


def test_every_model_has_the_same_default():
    class CustomModel(cg.Model):
        def subproblem(self, data):
            T = cg.PrecisionVariable(data.covariance)
            return cg.Subproblem([T], T.trace - T.log_det)

    X = draw_chain_samples(100, 6)
    assert CustomModel().penalty == cg.Tlasso().penalty == cg.Laplacian().penalty == cg.MCP()
    assert_close(
        CustomModel().fit(X).precision, cg.glasso(X, selection=cg.TieredBIC()).precision, 1e-6
    )


DERIVED = {
    "copy": (lambda X: X.a, "'a' and 'new' are copies"),
    "rounded copy": (lambda X: (2.54 * X.b + 30).round(1), "'b' and 'new' are copies.*rounding"),
    "total": (lambda X: X.sum(axis=1), "'a', 'b', 'c', 'd', 'e', 'f', 'g' and 'new' are linear"),
    "rounded mean": (lambda X: ((X.a + X.c + X.g) / 3).round(2), "'a', 'c', 'g' and 'new' are"),
}


@pytest.mark.parametrize("kind", DERIVED)
@pytest.mark.parametrize("keywords", [{}, {"penalty": cg.L1(), "selection": "cv"}], ids=str)
def test_collinear_column_is_named_in_the_error(kind, keywords):
    X = pd.DataFrame(draw_ar_samples(150, 7, 0.5), columns=list("abcdefg"))
    derive, message = DERIVED[kind]
    with pytest.raises(ValueError, match=message):
        cg.glasso(X.assign(new=derive(X)), **keywords)
    assert cg.glasso(X.assign(new=derive(X)), cg.L1(0.1)).converged


def test_collinear_column_is_named_with_more_columns_than_samples():
    X = draw_ar_samples(30, 80, 0.5)
    with pytest.raises(ValueError, match="columns 3 and 80 are copies"):
        cg.glasso(covariance=compute_covariance(np.c_[X, -2 * X[:, 3]]), n_samples=30)
    with pytest.raises(ValueError, match="columns 3, 40, 41 and 80 are linearly dependent"):
        cg.glasso(np.c_[X, X[:, [3, 40, 41]].sum(axis=1)])


def test_collinearity_is_reported_for_tensors_and_groups():
    X = draw_chain_samples(30, 4, 5)
    X[:, :, 4] = X[:, :, 1]
    with pytest.raises(ValueError, match=r"Mode 1: .*1 and 4 are copies"):
        cg.tlasso(X)
    with pytest.raises(ValueError, match="1 and 4 are copies"):
        cg.recipes.group([draw_chain_samples(30, 5), X[:, 0]], mu=0.1)


def test_collinearity_is_accepted_if_the_likelihood_is_bounded():
    X = draw_random_walks(200, 6)
    fit = cg.laplacian(X - X.mean(axis=1, keepdims=True))
    np.testing.assert_array_equal(get_support(fit.laplacian), build_chain_mask(6))
    mask = np.ones((7, 7), bool)
    mask[0, 6] = mask[6, 0] = False
    assert cg.glasso(
        np.c_[draw_ar_samples(200, 6, 0.5), draw_ar_samples(200, 6, 0.5)[:, 0]], mask=mask
    ).converged


@pytest.mark.parametrize("n", [4, 12, 15, 16])
def test_collinearity_check_has_no_false_positives_in_small_samples(n):
    """Rounded and strongly correlated, with about as many samples as columns, or repeated rows."""
    for seed in range(3):
        X = draw_ar_samples(n, 12, 0.9, seed).round(1)
        assert cg.glasso(X if seed else np.tile(X, (2, 1)), cg.L1()).converged


@pytest.mark.parametrize("seed", range(3))
def test_indefinite_correlation_gives_few_false_edges(seed, tmp_path):
    X = draw_ar_samples(60, 30, 0.7, seed)
    X[np.random.default_rng(seed + 20).random(X.shape) < 0.4] = np.nan
    R = pd.DataFrame(X).corr().to_numpy()
    fit = cg.glasso(covariance=R, n_samples=60)
    true_count, false_count = count_true_and_false_edges(fit)
    assert np.linalg.eigvalsh(R)[0] < -0.5 and "indefinite" in repr(fit)
    assert true_count >= 15 and false_count <= 10
    fit.save(tmp_path / "fit.npz")
    assert cg.certify.glasso(R, cg.load(tmp_path / "fit.npz").penalty, fit.precision).ok
    for selection in "auto", "ebic":
        lasso = cg.glasso(covariance=R, n_samples=60, penalty=cg.L1(), selection=selection)
        assert count_true_and_false_edges(lasso)[1] <= 15


@pytest.mark.parametrize("penalty", [None, cg.L1()], ids=repr)
@pytest.mark.parametrize(("n", "p", "r"), [(43, 37, 0.5), (24, 150, 0.8)])
def test_small_sample_recovers_most_of_the_chain(n, p, r, penalty):
    fit = cg.glasso(draw_ar_samples(n, p, r), penalty)
    true_count, false_count = count_true_and_false_edges(fit)
    assert fit.converged and true_count > (p - 1) / 2 and false_count < true_count / 2


def test_strong_correlations_give_no_false_edges():
    assert count_true_and_false_edges(cg.glasso(draw_ar_samples(60, 60, 0.95, seed=1))) == (59, 0)


def test_few_strong_edges_admit_no_weak_false_edges():
    X = np.c_[draw_ar_samples(200, 5, 0.6), np.random.default_rng(1).standard_normal((200, 40))]
    assert count_true_and_false_edges(cg.glasso(X)) == (4, 0)


def test_tiered_bic_recovers_more_weak_edges_than_ebic():
    X = draw_ar_samples(100, 60, 0.3)
    (true_count, false_count), (strict, _) = (
        count_true_and_false_edges(cg.glasso(X, selection=s)) for s in ("auto", cg.EBIC(1))
    )
    assert true_count > 30 > 15 > strict and false_count < true_count


def test_path_scores_match_the_tiered_bic():
    X = draw_ar_samples(200, 12, 0.2, seed=2)
    path, S = cg.glasso(X).path, compute_covariance(X)
    k, strict = path.edges, []
    for edges, (T,) in zip(k, path.matrices, strict=True):
        loss = np.vdot(S, T.toarray()) - np.linalg.slogdet(T.toarray())[1]
        model_cost = edges * np.log(200) + 2 * np.log(comb(66, min(edges, 33)))
        strict.append(197.5 * loss + 3 * (edges > 0) + model_cost / (1 - edges / 2400))
    strict_index = np.argmin(strict)
    assert path.scores[strict_index] == pytest.approx(strict[strict_index], abs=1.5)  # refit gain
    assert path.scores[-1] < strict[-1] - 10


@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.simulation
def test_independent_columns_nearly_always_give_no_edge(nu):
    rng = np.random.default_rng(0)
    tables = [rng.standard_normal((n, 12)) for n in [10, 40, 400] * 10]
    fits = [cg.glasso(simulate.student_t(X, nu, seed=rng) if nu else X) for X in tables]
    empty = [fit for fit in fits if fit.edges().empty]
    assert len(empty) >= 28 and all("No edge was chosen" in repr(fit) for fit in empty)


def test_single_outlier_creates_no_edge():
    X = np.random.default_rng(0).standard_normal((100, 10))
    X[7, [2, 5]] = 12
    assert np.corrcoef(X.T)[2, 5] > 0.5 and cg.glasso(X).edges().empty


def test_heavy_tails_reduce_the_effective_sample_size():
    """A t with 8 degrees of freedom has (8 - 2) / (8 - 4) times the sampling variance."""
    X = simulate.student_t(draw_ar_samples(15000, 12, 0.5), 8, seed=1)
    for fit in cg.glasso(X), cg.tlasso(X):
        (note,) = fit.notes
        assert int(note.split("counted as ")[1].split(".")[0]) == pytest.approx(10000, rel=0.08)
    assert not cg.glasso(draw_ar_samples(15000, 12, 0.5)).notes
    assert not cg.recipes.rank_correlation(X[:2000]).notes


def test_heavy_tails_are_detected_after_rotation_of_another_mode():
    X = simulate.student_t(draw_ar_samples(16000, 8, 0.5), 8, seed=1).reshape(-1, 4, 8)
    mixed = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4))).Q @ X
    note = cg.tlasso(mixed).notes[-1]
    assert note.startswith("Mode 1") and "15996 counted" in note
    assert int(note.split("counted as ")[1].split(".")[0]) == pytest.approx(16000 / 1.5, rel=0.1)


@pytest.mark.parametrize("penalty", [cg.L1(), cg.SCAD()])
def test_shrinkage_does_not_accumulate_across_modes(penalty):
    rng = np.random.default_rng(1)
    truth = [simulate.triangle(size, seed=rng) for size in (12, 10, 8)]
    fit = cg.tlasso(simulate.tensor_normal(truth, 10, seed=rng), penalty)
    assert not fit.notes
    assert cg.metrics.frobenius_error(fit.precisions, truth) < 0.15


def test_empty_graph_of_dependent_columns_warns():
    with pytest.warns(cg.SelectionWarning, match="not independent"):
        fit = cg.glasso(covariance=0.8 * np.eye(30) + 0.2, n_samples=60)
    assert fit.edges().empty and "60 samples" in fit.notes[0]


def test_complete_graph_has_a_diagnostic_note():
    fit = cg.glasso(covariance=np.eye(5) + 1, n_samples=5000)
    assert len(fit.edges()) == 10 and "complete" in repr(fit) and "common cause" in repr(fit)


def test_breast_cancer_table_beats_the_complete_graph_and_has_diagnostics():
    X = load_breast_cancer(as_frame=True).data
    fit = cg.glasso(X)
    S, omitted_count = compute_covariance(X.to_numpy()), 435 - len(fit.edges())
    deviance = 569 * (compute_glasso_objective(S, 0, fit.precision) - 30 - np.linalg.slogdet(S)[1])
    assert fit.converged and deviance < omitted_count * np.log(569)  # by the ordinary BIC
    assert "'mean radius' and 'mean perimeter'" in fit.notes[0]
    with pytest.raises(ValueError, match=r"'worst area'.*standardize=True"):
        cg.laplacian(X)
    with warnings.catch_warnings(action="error"):
        assert "standardised entries" not in repr(cg.laplacian(X, standardize=True))


@pytest.mark.simulation
def test_stars_selects_few_edges_on_noise():
    X = np.random.default_rng(0).standard_normal((10, 150))
    assert len(cg.glasso(X, selection=cg.StARS(subsamples=5)).edges()) <= 3


def test_stars_frequencies_use_every_subsample_of_a_large_graph():
    fit = cg.glasso(draw_ar_samples(300, 70, 0.5), selection=cg.StARS(subsamples=7))
    true_count, false_count = count_true_and_false_edges(fit)
    selection_counts = np.unique(7 * fit.path.frequencies)
    np.testing.assert_allclose(selection_counts, selection_counts.round(), atol=1e-9)
    assert len(selection_counts) > 4 and true_count == 69 and false_count <= 7


@pytest.mark.parametrize("selection", ["auto", "cv", "stars"])
@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
def test_timed_out_search_is_not_converged(model, selection):
    X = draw_chain_samples(40, 4, 3) if model is cg.tlasso else draw_chain_samples(40, 5)
    with pytest.warns(cg.ConvergenceWarning, match="cut the choice of lam short"):
        fit = model(X, selection=selection, time_limit=0)
    assert not fit.converged and not fit.graphs[0].path.finished and not fit.notes
