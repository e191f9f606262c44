"""`plot.tuning` draws the scores in `fit.tuning`."""

import matplotlib
import numpy as np
import pytest
from conftest import draw_chain_samples
from matplotlib.figure import Figure

import cvxgraph as cg

matplotlib.use("Agg")
GRID = {"penalty__gamma": [3, -1, 2], "penalty__lam": [0.3, 0.1]}


@pytest.fixture(scope="module")
def fit():
    return cg.tune(cg.GraphicalLasso(cg.MCP()), draw_chain_samples(80, 5), GRID, selection="ebic")


def sort_scores(fit):
    """Return the scores with a row per `lam` and a column per `gamma`, both ascending."""
    return fit.tuning.scores.reshape(3, 2)[[1, 2, 0], ::-1].T


def test_heatmap_shows_the_scores_of_two_fields(fit):
    ax = cg.plot.tuning(fit, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), sort_scores(fit))
    failure_markers, selected_marker = ax.lines
    ((column, row),) = selected_marker.get_xydata().astype(int)
    assert list(failure_markers.get_xdata()) == [0, 0]
    assert sort_scores(fit)[row, column] == fit.tuning.scores[fit.tuning.chosen]


def test_one_curve_is_drawn_per_value_of_the_other_field(fit):
    *curves, selected_marker = cg.plot.tuning(fit, "penalty__lam", ax=Figure().subplots()).lines
    np.testing.assert_array_equal([curve.get_ydata() for curve in curves], sort_scores(fit).T)
    assert list(selected_marker.get_xdata()) == [fit.model.penalty.lam]


def test_unknown_field_and_untuned_fit_are_rejected(fit):
    with pytest.raises(ValueError, match="These vary"):
        cg.plot.tuning(fit, "mu")
    with pytest.raises(ValueError, match="no table"):
        cg.plot.tuning(cg.glasso(draw_chain_samples(20, 3), cg.L1(0.1)))
