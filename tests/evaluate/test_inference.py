"""Edge tests against R's Tlasso, a closed form, and their nominal error rates."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cvxgraph as cg
from cvxgraph import simulate
from cvxgraph.evaluate.inference import edge_tests

REFERENCE = np.load(Path(__file__).parents[1] / "reference" / "tlasso.npz")
X = REFERENCE["X"]
PRECISIONS = [REFERENCE[f"sweeps4_mode{k}"] for k in range(3)]
SIZES = (30, 25, 20)


def simulate_replicates(graph, mean, replicates):
    """Null statistics, and for each mode the fraction of null pairs, the false-discovery proportion
    and the power, at a rate of 0.1."""
    rng = np.random.default_rng(0)
    null, null_fractions, false_discovery_proportions, power = [], [], [], []
    for _ in range(replicates):
        truth = [graph(m, seed=rng) for m in SIZES]
        X = simulate.tensor_normal(truth, 20, seed=rng) + mean * rng.normal(size=SIZES)
        fit = cg.tlasso(X, cg.paper_penalties(X.shape), tol=1e-2)
        for tests, precision in zip(edge_tests(X, fit, fdr=0.1), truth, strict=True):
            pairs = np.triu_indices(len(precision), 1)
            edge, kept = precision[pairs] != 0, tests.adjacency[pairs]
            null.extend(tests.z[pairs][~edge])
            null_fractions.append(np.mean(~edge))
            false_discovery_proportions.append((kept & ~edge).sum() / max(kept.sum(), 1))
            power.append(kept[edge].mean())
    return map(np.array, (null, null_fractions, false_discovery_proportions, power))


def test_statistics_match_r_tlasso():
    for k, tests in enumerate(edge_tests(X, PRECISIONS, assume_centered=True)):
        assert_allclose(tests.z, REFERENCE[f"z_mode{k}"], rtol=0, atol=1e-12)


def test_one_mode_gives_the_scaled_partial_correlation():
    data = simulate.gaussian(simulate.triangle(5, seed=0), 101, seed=1)
    precision = np.linalg.inv(np.cov(data.T))
    scale = np.sqrt(np.diag(precision))
    (tests,) = edge_tests(data, [precision])
    assert_allclose(tests.z, 10 * (np.eye(5) - precision / np.outer(scale, scale)), atol=1e-12)


def test_statistics_are_invariant_to_mean_and_scale():
    shifted = 1e-6 * (X + 50 * np.random.default_rng(0).normal(size=X.shape[1:]))
    rescaled = [7 * precision for precision in PRECISIONS]
    for a, b in zip(edge_tests(X, PRECISIONS), edge_tests(shifted, rescaled), strict=True):
        assert_allclose(a.z, b.z, atol=1e-10)


@pytest.mark.parametrize(
    ("graph", "mean"), [(simulate.triangle, 0), (simulate.nearest_neighbour, 100)]
)
@pytest.mark.simulation
def test_null_is_standard_normal_and_the_false_discovery_rate_holds(graph, mean):
    null, null_fractions, false_discovery_proportions, power = simulate_replicates(graph, mean, 30)
    assert null.mean() == pytest.approx(0, abs=0.02)
    assert null.std() == pytest.approx(1, abs=0.02)
    assert stats.kstest(null, "norm").statistic < 0.01
    assert np.mean(np.abs(null) > 1.96) == pytest.approx(0.05, abs=0.005)
    # Exact p-values give the rate times the fraction of null pairs, but only in expectation.
    assert false_discovery_proportions.mean() == pytest.approx(
        0.1 * null_fractions.mean(), abs=2 * stats.sem(false_discovery_proportions)
    )
    assert power.mean() > 0.9


@pytest.mark.parametrize("fdr", [0.01, 0.2, 0.6])
def test_kept_edges_follow_the_step_up_rule(fdr):
    for tests in edge_tests(X, PRECISIONS, fdr=fdr):
        assert_allclose(tests.p_values, stats.chi2.sf(tests.z**2, 1))
        p = np.sort(tests.p_values[np.triu_indices(len(tests.z), 1)])
        cutoff = p[p <= fdr * np.arange(1, len(p) + 1) / len(p)].max()
        assert_array_equal(tests.adjacency, tests.p_values <= cutoff)


def test_result_uses_the_fit_labels_and_is_picklable():
    fit = cg.tlasso(X, cg.L1(0.01), labels=[range(8), range(X.shape[2]), list("abcde")])
    first, _, tests = pickle.loads(pickle.dumps(edge_tests(X, fit)))
    assert first.labels == list(range(8))
    assert_array_equal(first.z, edge_tests(X, fit.precisions)[0].z)
    table = tests.edges()
    assert len(table) == tests.adjacency.sum() / 2 > 0
    assert table.p_value.is_monotonic_increasing
    assert (table.q_value <= 0.05).all()
    for row in table.itertuples():
        assert row.z == tests.z["abcde".index(row.source), "abcde".index(row.target)]
    assert len(tests.edges(all_pairs=True)) == 10


def test_a_mode_of_size_one_has_no_edges():
    *_, tests = edge_tests(X[..., None], [*PRECISIONS, np.eye(1)])
    assert tests.edges().shape == (0, 5)


@pytest.mark.parametrize(
    ("data", "precisions", "message"),
    [
        (X[:1], PRECISIONS, "at least 2 samples"),
        (np.where(X > 3, np.nan, X), PRECISIONS, "NaN or infinite"),
        (X * [1, 1, 0, 1, 1] + 0.1, PRECISIONS, "mode 2, slice 2"),
        (X, PRECISIONS[:2], "need 3 matrices"),
        (X, PRECISIONS[::-1], "has size"),
        (X[:, :, 0, 0], PRECISIONS[0], r"pass \[precision\]"),
        (X[:, :, 0, 0], [np.eye(3)], "Mode 0 has size 8"),
        (X, [-PRECISIONS[0], *PRECISIONS[1:]], "positive definite"),
    ],
)
def test_invalid_input_raises(data, precisions, message):
    with pytest.raises(ValueError, match=message):
        edge_tests(data, precisions)


def test_fdr_above_one_raises():
    with pytest.raises(ValueError, match="fdr"):
        edge_tests(X, PRECISIONS, fdr=5)


def test_a_standardised_fit_is_tested_on_standardised_data():
    truth = [simulate.triangle(size, seed=size) for size in (4, 3)]
    X = simulate.tensor_normal(truth, 200, seed=0)
    stretched = X * np.array([1, 100, 1, 0.01])[:, None]
    plain, rescaled = (edge_tests(Y, cg.tlasso(Y, standardize=True))[0] for Y in (X, stretched))
    np.testing.assert_allclose(rescaled.z, plain.z, atol=1e-5)
    np.testing.assert_array_equal(
        rescaled.adjacency, abs(truth[0] - np.diag(truth[0].diagonal())) > 0
    )


def test_the_rate_holds_for_a_table_with_more_variables_than_samples():
    rng, false_discovery_proportions, power = np.random.default_rng(0), [], []
    for _ in range(20):
        truth = simulate.nearest_neighbour(80, seed=rng)
        (tests,) = edge_tests(simulate.gaussian(truth, 60, seed=rng), fdr=0.1)
        false_discovery_proportions.append(
            np.sum(tests.adjacency & (truth == 0)) / max(tests.adjacency.sum(), 1)
        )
        power.append(cg.metrics.tpr(1.0 * tests.adjacency, truth))
    assert np.mean(false_discovery_proportions) <= 0.1 < np.mean(power)


def test_glasso_fit_is_the_pilot_unless_its_strength_was_selected():
    table = pd.DataFrame(X[:, :5].reshape(-1, 5), columns=list("abcde"))
    fixed = cg.glasso(table, cg.L1(0.1))
    (tests,) = edge_tests(table, fixed)
    assert tests.labels == list("abcde")
    assert_array_equal(tests.z, edge_tests(table, [fixed.precision])[0].z)
    assert_array_equal(edge_tests(table, cg.glasso(table))[0].z, edge_tests(table)[0].z)
    np.testing.assert_allclose(edge_tests(table.iloc[:, ::-1], fixed)[0].z, tests.z, atol=1e-12)
    with pytest.raises(ValueError, match=r"cg\.bootstrap"):
        edge_tests(table, cg.laplacian(table, cg.L1(0)))


def test_each_group_is_tested_on_its_own_table():
    tables = [simulate.gaussian(simulate.triangle(5, seed=k), 50 + k, seed=k) for k in range(2)]
    fit = cg.recipes.group(tables, cg.L1(0.1), mu=0.1)
    for tests, table, precision in zip(
        edge_tests(tables, fit), tables, fit.precisions, strict=True
    ):
        assert_array_equal(tests.z, edge_tests(table, [precision])[0].z)
    with pytest.raises(ValueError, match="a table for each"):
        edge_tests(tables[0], fit)


def test_tensor_statistics_are_independent_of_the_selected_strength():
    chosen = edge_tests(X, cg.tlasso(X, cg.L1(), selection=cg.EBIC(50)))
    assert_array_equal(chosen[0].z, edge_tests(X)[0].z)
