"""Metrics against known counts, explicit Kronecker products and networkx."""

from functools import reduce
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from pytest import approx

from cvxgraph import metrics, simulate

ERRORS = {
    metrics.frobenius_error: np.linalg.norm,
    metrics.max_error: lambda matrix: np.abs(matrix).max(),
    metrics.spectral_error: lambda matrix: np.linalg.norm(matrix, 2),
}
SIZES = [(6,), (4, 5), (3, 4, 5), (2, 3, 2, 3), (1, 2), (1, 1)]


def draw_factors(sizes, rng, density=0.6):
    uppers = [np.triu(rng.normal(size=(m, m)) * (rng.random((m, m)) < density), 1) for m in sizes]
    return [upper + upper.T + np.diag(rng.normal(size=len(upper))) for upper in uppers]


def compute_kronecker(matrices):
    return reduce(np.kron, matrices)


def test_single_matrices_count_off_diagonal_pairs():
    truth = simulate.chain(4, seed=0)  # edges 01, 12, 23
    estimate = [[0, 1, 0.01, 1], [1, 0, -1, 0], [0.01, -1, 0, 0], [1, 0, 0, 0]]
    assert metrics.tpr(estimate, truth) == 2 / 3
    assert metrics.tnr(estimate, truth) == 1 / 3
    assert metrics.f_score(estimate, truth) == 4 / 7
    assert metrics.tnr(estimate, truth, threshold=0.1) == 2 / 3


def test_f_score_of_the_sparsegraph_reference():
    reference = np.load(Path(__file__).parents[1] / "reference" / "modular100.npz")
    assert metrics.f_score(reference["mcp"], reference["truth"]) == approx(0.923, abs=5e-4)


def test_rates_with_zero_denominator_are_nan():
    assert np.isnan(metrics.tpr(np.eye(3), np.eye(3)))
    assert np.isnan(metrics.tnr(np.eye(3), np.ones((3, 3))))
    assert np.isnan(metrics.modularity(np.eye(3), [0, 0, 1]))


@pytest.mark.parametrize("sizes", SIZES[:4])
def test_kronecker_rates_count_every_entry(sizes):
    rng = np.random.default_rng(0)
    A, B = draw_factors(sizes, rng), draw_factors(sizes, rng)
    found, true = compute_kronecker(A) != 0, compute_kronecker(B) != 0
    assert metrics.tpr(A, B) == approx(found[true].mean())
    assert metrics.tnr(A, B) == approx(1 - found[~true].mean())
    assert metrics.f_score(A, B) == approx(2 / (1 / found[true].mean() + 1 / true[found].mean()))


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("error", ERRORS)
def test_errors_match_the_explicit_product(error, sizes):
    rng, norm = np.random.default_rng(0), ERRORS[error]
    for distance in [10, 1, 0.1, 1e-3] * 5:
        B = draw_factors(sizes, rng)
        A = [b + distance * noise for b, noise in zip(B, draw_factors(sizes, rng), strict=True)]
        expected = norm(compute_kronecker(A) - compute_kronecker(B))
        assert error(A, B) == approx(expected, rel=1e-9)
        assert error(A, B, relative=True) == approx(expected / norm(compute_kronecker(B)), rel=1e-9)
        assert error(compute_kronecker(A), compute_kronecker(B)) == approx(expected, rel=1e-9)


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("units", [1, 1e-30])
@pytest.mark.parametrize("excess", [0, 1e-11, 1])
def test_errors_stay_accurate_when_factors_are_rescaled(error, units, excess):
    a, b, c = draw_factors((4, 5, 6), np.random.default_rng(0))
    truth, estimate = [a, b, units * c], [3 * a, b / 3, (1 + excess) * units * c]
    assert error(estimate, truth, relative=True) == approx(excess, abs=1e-14)
    assert error(truth, truth, relative=True) == approx(0, abs=1e-14)


def test_products_too_large_to_form():
    truth = [simulate.triangle(100, seed=seed) for seed in range(6)]  # 10^24 entries
    estimate = [2 * np.diag(np.diag(truth[0])), *truth[1:]]
    assert metrics.tpr(estimate, truth) == 100 / 298
    assert metrics.tnr(estimate, truth) == 1
    assert metrics.frobenius_error(estimate, truth) == approx(1)
    assert metrics.max_error(estimate, truth, relative=True) == approx(1)
    truth = [simulate.barabasi_albert_tree(40, seed=seed) for seed in range(3)]
    assert metrics.spectral_error([2 * b for b in truth], truth, relative=True) == approx(7)


def test_modularity_matches_networkx():
    L, labels = simulate.modular(seed=0), simulate.module_labels()
    adjacency = np.diag(np.diag(L)) - L
    communities = [np.flatnonzero(labels == k) for k in range(4)]
    expected = nx.community.modularity(nx.from_numpy_array(adjacency), communities)
    assert metrics.modularity(L, labels) == approx(expected)
    assert metrics.modularity(adjacency, ["dcba"[k] for k in labels]) == approx(expected)


@pytest.mark.parametrize(
    ("function", "first", "second", "message"),
    [
        (metrics.tpr, np.eye(2), np.eye(3), "sizes"),
        (metrics.tpr, [np.eye(2)], np.eye(2), "one of each"),
        (metrics.max_error, [np.eye(2)] * 2, [np.eye(2)], "sizes"),
        (metrics.f_score, np.full((2, 2), np.nan), np.eye(2), "estimate has 4 NaN"),
        (metrics.tnr, np.eye(2), np.tri(2), "truth is not symmetric"),
        (metrics.modularity, np.eye(3), [0, 1], "one label for each"),
        (metrics.modularity, np.eye(3), ["a", np.nan, "b"], "no label for node 1"),
    ],
)
def test_invalid_input_raises(function, first, second, message):
    with pytest.raises(ValueError, match=message):
        function(first, second)


def test_invalid_option_raises():
    with pytest.raises(ValueError, match="truth is zero"):
        metrics.frobenius_error(np.eye(2), np.zeros((2, 2)), relative=True)
    with pytest.raises(ValueError, match="threshold"):
        metrics.tpr(np.eye(2), np.eye(2), threshold=-1)
