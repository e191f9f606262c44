"""The bootstrap against plain loops of fits, closed forms, and its nominal coverage."""

import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import cvxgraph as cg
from cvxgraph import recipes, simulate
from cvxgraph.evaluate.resampling import Resampler

TRUTH = simulate.precision_from(simulate.chain(8, seed=0))
X = simulate.gaussian(TRUTH, 200, seed=0)
LASSO = cg.GraphicalLasso(cg.L1(0.15))
PAIRS = np.triu_indices(8, 1)


def compute_partial_correlations(precision):
    root = np.sqrt(precision.diagonal())
    return np.eye(len(root)) - precision / np.outer(root, root)


@dataclass(frozen=True)
class Ridge(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        return cg.Subproblem([T], T.trace - T.log_det, extra=self.mu * cp.sum_squares(T.edges))


@pytest.mark.parametrize("model", [LASSO, cg.GraphicalLasso(cg.MCP(0.2)), Ridge(cg.L1(0.15))])
def test_frequencies_are_those_of_plain_fits(model):
    rows = list(Resampler(np.zeros(200, int), 1, False).generate(12, 3))
    fits = [model.fit(X[index], assume_centered=True) for index in rows]
    expected = np.mean([fit.adjacency().toarray() != 0 for fit in fits], axis=0)
    result = cg.bootstrap(model, X, resamples=12, seed=3, assume_centered=True)
    assert_allclose(result.frequency, expected)
    assert ((expected > 0) & (expected < 1)).any()


@pytest.mark.multiprocess
def test_result_is_independent_of_n_jobs():
    model = cg.GraphicalLasso(cg.MCP(0.2), extra=lambda T: 0.01 * T[0, 0])
    one, two = (cg.bootstrap(model, X, resamples=12, n_jobs=jobs) for jobs in (1, 2))
    assert_array_equal(one.graphs, two.graphs)


def test_unpenalised_interval_matches_the_asymptotic_interval():
    Y = simulate.gaussian(TRUTH, 2000, seed=0)
    result = cg.bootstrap(cg.GraphicalLasso(cg.L1(0)), Y, resamples=100, level=0.9)
    rho = compute_partial_correlations(np.linalg.inv(np.cov(Y.T)))
    assert_allclose(result.estimate, rho, atol=1e-6)
    ratios = (result.upper - result.lower)[PAIRS] / (2 * 1.645 * (1 - rho[PAIRS] ** 2) / 2000**0.5)
    assert ratios.mean() == pytest.approx(1, abs=0.05)


def estimate_coverage(model, truth, weights, draw, replicates=8, **keywords):
    rng, covered = np.random.default_rng(0), []
    for _ in range(replicates):
        result = cg.bootstrap(model, draw(rng), resamples=12, seed=rng, **keywords)
        covered.append(((result.lower <= weights) & (weights <= result.upper))[PAIRS])
    edge = truth[PAIRS] != 0
    return np.array(covered)[:, edge].mean(), np.array(covered)[:, ~edge].mean()


def test_intervals_cover_weights_that_the_penalty_shrinks():
    strong = cg.GraphicalLasso(cg.L1(0.5))
    rho = compute_partial_correlations(TRUTH)
    assert np.mean(strong.fit(X).adjacency().diagonal(1) / rho.diagonal(1)) < 0.75
    rates = estimate_coverage(
        strong, TRUTH, rho, lambda rng: simulate.gaussian(TRUTH, 200, seed=rng)
    )
    assert min(rates) > 0.88


def test_estimate_is_accurate_when_the_penalty_selects_no_edge():
    result = cg.bootstrap(cg.GraphicalLasso(cg.L1(9)), X, resamples=2)
    assert not result.frequency.any()
    assert_allclose(
        result.estimate, compute_partial_correlations(np.linalg.inv(np.cov(X.T))), atol=0.05
    )


def test_intervals_cover_a_laplacians_weights():
    L = simulate.grid(2, 4, seed=0)
    model = cg.Laplacian(cg.L1(0.01))
    assert (
        min(estimate_coverage(model, L, -L, lambda rng: simulate.gaussian(L, 300, seed=rng))) > 0.88
    )


@pytest.mark.simulation
def test_time_series_coverage_requires_block_resampling():
    def draw_series(rng):
        return lfilter([1], [1, -0.7], simulate.gaussian(TRUTH, 1000, seed=rng), axis=0)

    rho = compute_partial_correlations(TRUTH)
    plain, blocks = (
        estimate_coverage(LASSO, TRUTH, rho, draw_series, 6, block=size)[1] for size in (1, 20)
    )
    assert plain < 0.85 < 0.9 < blocks


@pytest.mark.parametrize("block", [1, 3])
def test_resamples_are_stratified_and_halves_are_disjoint(block):
    strata = np.repeat([0, 1], [13, 24])
    for rows in list(Resampler(strata, block, False).generate(5, 0)):
        assert_array_equal(strata[rows], strata)
        assert (np.diff(rows[:block]) % 13 == 1).all()
    first, second = list(Resampler(strata, block, True).generate(2, 0))
    assert_array_equal(np.bincount(strata[first]), [6, 12])
    assert len({*first, *second}) == 36


def test_stability_selection_satisfies_its_bound():
    truth = simulate.precision_from(simulate.chain(30, seed=0))
    Y = simulate.gaussian(truth, 400, seed=0)
    result = cg.bootstrap(cg.GraphicalLasso(cg.MCP()), Y, resamples=19, halves=True)
    assert result.resamples == 20
    q = result.frequency.sum() / 2
    assert result.stable(threshold=0.9).false_edges == pytest.approx(q**2 / (0.8 * 435))
    stable = result.stable(false_edges=8)
    assert stable.false_edges == pytest.approx(8)
    assert len(stable.edges) == stable.adjacency.sum() / 2
    assert cg.metrics.f_score(1.0 * stable.adjacency, truth) > 0.95
    with pytest.raises(ValueError, match="too dense"):
        result.stable(false_edges=0.1)
    with pytest.raises(ValueError, match="threshold"):
        result.stable(threshold=0.5)


def test_result_is_labelled_and_picklable():
    result = cg.bootstrap(LASSO, pd.DataFrame(X, columns=list("abcdefgh")), resamples=5)
    table = pickle.loads(pickle.dumps(result)).edges()
    assert table.frequency.is_monotonic_decreasing
    for row in table.itertuples():
        i, j = map("abcdefgh".index, (row.source, row.target))
        assert (row.frequency, row.lower) == (result.frequency[i, j], result.lower[j, i])
    assert len(result.edges(all_pairs=True)) == 28
    assert "5 resamples, 0 failed" in repr(result)
    with pytest.raises(ValueError, match="halves=True"):
        result.stable()


def test_tensors_and_groups_have_a_matrix_for_each_graph():
    modes = [simulate.triangle(m, seed=0) for m in (3, 4)]
    tensors = simulate.tensor_normal(modes, 400, seed=0)
    tables = [X, simulate.gaussian(TRUTH, 300, seed=1)]
    for model, data, truths in [
        (cg.Tlasso(cg.MCP()), tensors, modes),
        (recipes.fused.model(cg.L1(0.2), mu=0.02), tables, [TRUTH] * 2),
    ]:
        result = cg.bootstrap(model, data, resamples=4)
        for k, truth in enumerate(truths):
            assert (result.frequency[k].diagonal(1) == 1).all()
            assert_allclose(result.estimate[k], compute_partial_correlations(truth), atol=0.2)
            assert len(result.edges(k, all_pairs=True)) == len(truth) * (len(truth) - 1) / 2


def test_loss_without_a_newton_step_is_refitted_densely_for_large_n():
    """Without its penalty, the D-trace loss is minimal at the inverse of the covariance."""
    result = cg.bootstrap(recipes.d_trace.model(cg.L1(0.3)), X, resamples=2)
    assert_allclose(
        result.estimate, compute_partial_correlations(np.linalg.inv(np.cov(X.T))), atol=1e-5
    )

    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    result = cg.bootstrap(LASSO, incomplete, resamples=2, missing="em")
    maximum_likelihood = cg.glasso(incomplete, cg.L1(0), missing="em")
    assert_allclose(result.estimate, maximum_likelihood.adjacency().toarray(), atol=1e-5)


def test_a_majorised_gaussian_loss_has_a_newton_step():
    assert cg.bootstrap(recipes.student_t.model(cg.L1(0)), X[:30], resamples=2).every_pair


def test_latent_model_has_intervals_only_on_its_support():
    result = cg.bootstrap(recipes.latent.model(cg.L1(0.2), mu=0.5), X, resamples=4)
    refit = result.fit.refit().adjacency().toarray()[PAIRS]
    assert not result.every_pair
    assert_allclose(result.estimate[PAIRS], np.where(refit, refit, np.nan), atol=1e-5)


def test_failed_resamples_are_reported_and_the_rest_are_kept():
    with pytest.warns(UserWarning, match=r"\d+ of 20 resamples failed.*singular"):
        result = cg.bootstrap(cg.GraphicalLasso(cg.L1(0)), X[:12], resamples=20)
    rows = list(Resampler(np.zeros(12, int), 1, False).generate(20, 0))
    assert 0 < len(result.failures) < 20
    assert all(len(set(rows[k])) < 8 for k in result.failures)
    assert (result.frequency[PAIRS] == 1).all()


def test_edges_that_cannot_be_refitted_keep_their_frequencies():
    with pytest.warns(UserWarning, match="no intervals"):
        result = cg.bootstrap(cg.GraphicalLasso(cg.L1(0.005)), X[:4], resamples=3)
    assert np.isnan(result.lower[PAIRS]).all()
    assert result.frequency.max() == 1


def test_progress_is_shown(capsys):
    cg.bootstrap(LASSO, X, resamples=2, progress=True)
    assert "resamples" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (cg.glasso, {"X": X}, "Pass a model"),
        (LASSO, {"X": X, "resamples": 1}, "resamples must"),
        (LASSO, {"X": X, "block": 0.5}, "block must"),
        (LASSO, {"X": X, "block": 60}, "at least 240 samples"),
        (LASSO, {"X": X, "level": 95}, "level must"),
        (LASSO, {"covariance": np.eye(3)}, "needs the samples"),
    ],
)
def test_invalid_input_raises(model, keywords, message):
    with pytest.raises(ValueError, match=message):
        cg.bootstrap(model, **keywords)
