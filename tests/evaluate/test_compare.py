"""`compare`, with estimators whose scores are known, and its plot."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cvxgraph as cg
from cvxgraph import simulate

TRUTH = simulate.triangle(6, seed=0)
LASSO = cg.GraphicalLasso(cg.L1(0.3))
TRUTHS = {"chain": partial(simulate.triangle, 6), "$fixed$": TRUTH}


def invert_covariance(X):
    return np.linalg.inv(np.cov(X.T))


def test_known_estimates_get_their_scores():
    models = {
        "doubled": lambda X: 2 * TRUTH,
        "empty": lambda X: np.eye(6),
        "full": invert_covariance,
    }
    corner = {"corner": lambda estimate, truth: estimate[0, 0] / truth[0, 0]}
    table = cg.compare(models, TRUTH, 50, seeds=1, metrics=corner).set_index("model")
    expected = [[1, 1, 1, 5], [0, 0, 1, 0], [0.5, 1, 0, 15]]
    assert_allclose(table[["f_score", "tpr", "tnr", "edges"]], expected)
    assert_allclose([table.error["doubled"], table.corner["doubled"]], [1, 2])


def test_row_depends_only_on_its_truth_size_and_seed():
    def overwrite_data(X):
        X[:] = 0
        return TRUTH

    table = cg.compare([overwrite_data, LASSO], TRUTHS, [30, 300], seeds=3, n_jobs=2)
    assert len(table) == 24
    single_row = cg.compare(LASSO, {"chain": TRUTHS["chain"]}, 300, seeds=[2]).drop(
        columns="seconds"
    )
    assert len(pd.merge(table, single_row)) == 1
    assert table.query("model == 'GraphicalLasso'").error.nunique() == 12


def test_groups_tensors_and_standardised_fits_are_scored_in_the_truths_units():
    truths = [5 * TRUTH, 0.1 * simulate.triangle(6, seed=1)]
    for model, truth in [
        (cg.GraphicalLasso(cg.L1(0)), TRUTH),
        (cg.Tlasso(cg.L1(0)), truths),
        (cg.recipes.group.model(cg.L1(0), mu=0), truths),
    ]:
        assert cg.compare(model, truth, 20_000, seeds=1, standardize=True).error.item() < 0.05


def test_failures_and_uncertified_fits_are_reported():
    models = [cg.GraphicalLasso(cg.L1(0)), cg.Laplacian(cg.MCP(0.5))]
    with (
        pytest.warns(UserWarning, match="1 of 4 fits failed.*singular"),
        pytest.warns(cg.ConvergenceWarning, match="of 4 fits are not certified"),
    ):
        table = cg.compare(models, TRUTH, [4, 100], seeds=1, max_iter=1)
    assert list(table.failure.notna()) == list(table.error.isna()) == [True, False, False, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([LASSO, LASSO], TRUTH, 10), "need names"),
        (([cg.GraphicalLasso], TRUTH, 10), "must be a model"),
        (([], TRUTH, 10), "at least one model"),
        ((LASSO, {}, 10), "at least one truth"),
        ((LASSO, TRUTH, [10, 0.5]), "n must"),
        ((lambda X: np.eye(2), TRUTH, 10), "Every fit failed.*sizes"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        cg.compare(*arguments)


def test_the_figure_shows_means_and_their_intervals():
    table = cg.compare({"_inverse": invert_covariance}, TRUTHS, [30, 300], seeds=5)
    axes = cg.plot.comparison(table)
    assert axes.shape == (2, 3)
    errors = table.query("truth == 'chain' and n == 30").error
    assert axes[0, 1].lines[0].get_ydata()[0] == pytest.approx(errors.mean())
    band = axes[0, 1].collections[0].get_paths()[0].vertices
    heights = band[band[:, 0] == 30, 1]
    interval = stats.ttest_1samp(errors, 0).confidence_interval()
    assert_allclose([heights.min(), heights.max()], interval)
    assert axes[0, -1].get_legend().get_texts()[0].get_text() == "_inverse"
    with pytest.raises(ValueError, match="no column 'time'"):
        cg.plot.comparison(table, "time")
    plt.close("all")
