"""Pairwise estimates for missing values and ordinal columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxgraph as cg

THRESHOLDS = [-1, -0.3, 0.4, 1.2]


def draw_chain(r, n, p, seed=0, missing_rate=0.0, thresholds=None):
    """Samples whose true graph is a chain, and their true correlations."""
    rng, C = np.random.default_rng(seed), r ** abs(np.subtract.outer(range(p), range(p)))
    X = rng.normal(size=(n, p)) @ np.linalg.cholesky(C).T
    X = X if thresholds is None else np.digitize(X, thresholds).astype(float)
    return np.where(rng.random(X.shape) < missing_rate, np.nan, X), C


def count_true_and_false_edges(fit):
    found = fit.precision != 0
    return found.diagonal(1).sum(), np.triu(found, 2).sum()


def test_nan_is_an_error_that_names_the_keyword():
    with pytest.raises(
        ValueError, match=r"NaN.* row 0, column 2.* missing='em'.* missing='pairwise'"
    ):
        cg.glasso(np.where(np.arange(3) == 2, np.nan, np.eye(9, 3)))


def test_pairwise_agrees_with_pandas():
    frame = pd.DataFrame(draw_chain(0.4, 200, 5, missing_rate=0.2)[0] * [1, 1e6, 1e-6, 2, 3] + 7)
    expected = frame.corr() * np.outer(*[frame.std(ddof=0)] * 2)
    assert_allclose(cg.statistics(frame, missing="pairwise").covariance, expected, rtol=1e-6)


def test_pairwise_has_no_effect_on_complete_data():
    X = draw_chain(0.5, 9, 12)[0]
    data = cg.statistics(X, missing="pairwise")
    assert_array_equal(data.covariance, cg.statistics(X).covariance)
    assert data.n_samples == 9


@pytest.mark.parametrize(("n", "min_true"), [(60, 0), (120, 24)])
@pytest.mark.parametrize("seed", range(3))
def test_an_indefinite_matrix_gives_few_false_edges(seed, n, min_true):
    """At 60 rows the chain is barely above the noise, and the graph may be empty."""
    X = draw_chain(0.7, n, 30, seed, missing_rate=0.4)[0]
    assert np.linalg.eigvalsh(pd.DataFrame(X).corr())[0] < 0
    fit = cg.glasso(X, missing="pairwise")
    assert np.linalg.eigvalsh(fit.data.covariance)[0] > 0
    true, false = count_true_and_false_edges(fit)
    assert true >= min_true
    assert false <= 5
    assert f"{n} rows count as" in fit.notes[0]


@pytest.mark.parametrize(
    ("r", "missing_rate", "thresholds"), [(0.5, 0.2, None), (0.8, 0.3, None), (0.6, 0, [0])]
)
def test_the_effective_size_matches_the_errors(r, missing_rate, thresholds):
    """With n complete samples, a partial correlation that is zero has variance 1 / n."""
    errors, sizes = [], []
    for seed in range(20):
        X, C = draw_chain(r, 2000, 10, seed, missing_rate, thresholds)
        data = cg.statistics(X, missing="pairwise", ordinal=bool(thresholds), standardize=True)
        T = np.linalg.inv(data.covariance)
        errors.append((T**2 / np.outer(*[T.diagonal()] * 2))[np.triu_indices(len(C), 2)])
        sizes.append(data.n_samples)
    assert 0.5 < np.mean(errors) * np.mean(sizes) < 1.5


def test_unobserved_pairs_get_the_maximum_determinant_completion():
    X, C = draw_chain(0.7, 4000, 6)
    X[:2000, :2] = X[2000:, 3:] = np.nan
    R = cg.statistics(X, missing="pairwise", standardize=True).covariance
    assert_allclose(R, C, atol=0.06)
    assert_allclose(np.linalg.inv(R)[:2, 3:], 0, atol=0.01)


def test_rare_items_do_not_affect_other_edges():
    thresholds = np.where(np.isin(range(20), [3, 9, 15]), 2.1, 0)
    true, false = count_true_and_false_edges(
        cg.glasso(draw_chain(0.5, 600, 20)[0] > thresholds, cg.MCP(), ordinal=True)
    )
    assert true >= 13  # the edges between common items
    assert false <= 1


def test_latent_correlations_agree_with_r():
    stored = np.load(Path(__file__).parents[1] / "reference" / "polychoric.npz")
    R = cg.statistics(stored["X"], ordinal="auto").covariance
    assert_allclose(R[:6, :6], stored["psych"], atol=1e-4)  # R's line search stops there
    assert_allclose(R, stored["polycor"], atol=1e-4)


def test_a_tetrachoric_correlation_in_closed_form():
    X = np.repeat([[0, 0], [1, 1], [0, 1], [1, 0]], [40, 40, 10, 10], axis=0)
    assert_allclose(cg.statistics(X, ordinal=True).covariance[0, 1], np.cos(np.pi * 0.2), 1e-6)


def test_an_empty_cell_does_not_give_a_correlation_of_one():
    for counts, low, high in ([50, 40, 10, 0], 0.9, 0.999), ([96, 0, 2, 2], -0.4, 0.4):
        X = np.repeat([[0, 0], [1, 1], [0, 1], [1, 0]], counts, axis=0)
        assert low < cg.statistics(X, ordinal=True).pairwise.correlation[0, 1] < high


def test_mixed_columns_with_missing_values_are_consistent():
    X, C = draw_chain(0.7, 20_000, 4)
    frame = pd.DataFrame(
        {"a": X[:, 0] > 1, "b": 9 * X[:, 1], "c": np.digitize(X[:, 2], THRESHOLDS) ** 2}
    )
    frame["d"] = pd.cut(X[:, 3], [-9, 0, 1, 9], labels=["low", "mid", "high"])
    frame.loc[::3, "d"] = frame.loc[::4, "b"] = np.nan
    for ordinal in ["a", "c", "d"], ["d", "c", "a"]:
        data = cg.statistics(frame, ordinal=ordinal, missing="pairwise")
        assert_allclose(data.covariance, C, atol=0.025)
    with pytest.raises(ValueError, match=r"ordinal=\['d'\]"):
        cg.statistics(frame)


@pytest.mark.parametrize(
    ("selection", "thresholds"),
    [("ebic", None), ("ebic", THRESHOLDS), ("cv", None), (cg.StARS(8), THRESHOLDS)],
)
def test_every_selection_finds_the_chain(selection, thresholds):
    X = draw_chain(0.5, 600, 8, missing_rate=0.15, thresholds=thresholds)[0]
    fit = cg.glasso(X, cg.MCP(), missing="pairwise", ordinal=bool(thresholds), selection=selection)
    true, false = count_true_and_false_edges(fit)
    assert true == 7
    assert false <= 3


def test_bootstrap_intervals_include_the_excess_variance():
    def compute_interval_width(X, **keywords):
        model = cg.GraphicalLasso(cg.L1(0))
        result = cg.bootstrap(model, X, resamples=40, seed=0, standardize=True, **keywords)
        return (result.upper - result.lower).diagonal(1).mean()

    baseline = compute_interval_width(draw_chain(0.3, 400, 4)[0])
    # Half the samples for a pair, and a binary pair's efficiency of (2 / pi)^2.
    assert (
        1.2
        < compute_interval_width(draw_chain(0.3, 400, 4, missing_rate=0.3)[0], missing="pairwise")
        / baseline
        < 1.9
    )
    assert (
        1.3
        < compute_interval_width(draw_chain(0.3, 400, 4, thresholds=[0])[0], ordinal=True)
        / baseline
        < 2.1
    )


def test_groups_accept_missing_and_ordinal():
    Xs = [
        draw_chain(0.5, 300, 5, seed, missing_rate=0.1, thresholds=THRESHOLDS)[0] for seed in (0, 1)
    ]
    selection = cg.CrossValidation(folds=2)
    fit = cg.recipes.group(
        Xs, cg.L1(), mu=0.01, missing="pairwise", ordinal=True, selection=selection
    )
    assert all((T.diagonal(1) < -0.3).all() for T in fit.precisions)


def test_resample_is_reestimated():
    X, index = (
        draw_chain(0.5, 300, 5, missing_rate=0.1, thresholds=THRESHOLDS)[0],
        np.arange(200) // 2,
    )
    keywords = {"missing": "pairwise", "ordinal": [0, 1, 2], "standardize": True}
    actual, expected = cg.statistics(X, **keywords).take(index), cg.statistics(X[index], **keywords)
    assert_allclose(actual.covariance, expected.covariance, atol=1e-6)
    assert_allclose(actual.n_samples, expected.n_samples, rtol=1e-4)
    assert np.isfinite(cg.statistics(X, **keywords).take(index[:2], False).covariance).all()


@pytest.mark.parametrize(
    ("column", "keywords", "message"),
    [
        ([1.0] + [np.nan] * 29, {"missing": "pairwise"}, "Fewer than 3 values in column 'b'"),
        ([0.1] * 29 + [np.nan], {"missing": "pairwise"}, "variance in column 'b'"),
        ([np.inf] * 30, {"missing": "pairwise"}, "infinite"),
        (range(30), {"missing": "drop"}, "missing must be"),
        (range(30), {"ordinal": ["b"]}, "at most 20 levels"),
        (range(30), {"ordinal": ["z"]}, "no column of the data: 'z'"),
        (pd.Categorical(list("xyz") * 10), {"ordinal": "auto"}, "'b' have no order"),
    ],
)
def test_invalid_input_is_rejected(column, keywords, message):
    with pytest.raises(ValueError, match=message):
        cg.statistics(pd.DataFrame({"a": np.sin(range(30)), "b": column}), **keywords)
