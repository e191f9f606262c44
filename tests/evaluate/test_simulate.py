"""Generators against their definitions and networkx; samplers against their covariances."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxgraph import simulate

LAPLACIANS = [
    partial(simulate.chain, 7),
    partial(simulate.grid, 3, 4),
    simulate.barabasi_albert_tree,
    partial(simulate.erdos_renyi, 40, 0.01),
    simulate.modular,
    partial(simulate.modular, 10, 3),
]
OTHER_GENERATORS = [
    partial(simulate.triangle, 6),
    partial(simulate.nearest_neighbour, 12),
    partial(simulate.gaussian, np.eye(3), 4),
    partial(simulate.tensor_normal, [np.eye(2), np.eye(3)], 1),
    partial(simulate.laplacian_gmrf, [[1, -1], [-1, 1]], 4),
]


def to_networkx(matrix):
    return nx.from_numpy_array(np.diag(np.diag(matrix)) - matrix)


def assert_covariance(X, expected):
    """Every entry lies within five of its standard errors."""
    X = X.reshape(len(X), -1)
    error = np.sqrt((np.outer(np.diag(expected), np.diag(expected)) + expected**2) / len(X))
    assert (np.abs(X.T @ X / len(X) - expected) <= 5 * error).all()


@pytest.mark.parametrize("make", LAPLACIANS + OTHER_GENERATORS)
def test_seed_determines_the_result(make):
    assert_array_equal(make(seed=1), make(seed=np.random.default_rng(1)))
    assert not np.array_equal(make(seed=1), make(seed=2))


@pytest.mark.parametrize("make", LAPLACIANS)
def test_laplacians_are_connected_with_weights_from_2_to_5(make):
    for seed in range(10):
        L = make(seed=seed)
        G = to_networkx(L)
        assert nx.is_connected(G)
        assert_allclose(L, nx.laplacian_matrix(G).toarray())
        assert all(2 <= weight <= 5 for *_, weight in G.edges(data="weight"))


def test_triangle_inverts_the_exponential_covariance():
    precision = simulate.triangle(30, seed=0)
    covariance = np.linalg.inv(precision)
    covariance /= covariance[0, 0]
    s = -2 * np.log(covariance[0])
    assert ((np.diff(s) > 0.5) & (np.diff(s) < 1)).all()
    assert_allclose(covariance, np.exp(-np.abs(s[:, None] - s) / 2))
    assert np.count_nonzero(precision) == 30 + 2 * 29
    assert np.linalg.norm(precision) == pytest.approx(1)


def test_nearest_neighbour_follows_its_definition():
    precision = simulate.nearest_neighbour(60, seed=3)
    points = np.random.default_rng(3).random((60, 2))
    rank = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1).argsort(axis=1)
    assert_array_equal(precision != 0, (rank <= 4) & (rank.T <= 4))
    assert np.linalg.norm(precision) == pytest.approx(1)
    unscaled = precision * 0.2 / np.linalg.eigvalsh(precision)[0]
    weights = unscaled[np.triu(precision, 1) != 0]
    assert ((np.abs(weights) > 0.5) & (np.abs(weights) < 1)).all()
    assert 0.3 < np.mean(weights > 0) < 0.7


def test_chain_and_grid_match_networkx():
    assert to_networkx(simulate.chain(6, seed=0)).edges == nx.path_graph(6).edges
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 5))
    assert to_networkx(simulate.grid(3, 5, seed=0)).edges == lattice.edges


def test_tree_attaches_by_degree():
    tree = to_networkx(simulate.barabasi_albert_tree(1500, seed=0))
    assert nx.is_tree(tree)
    leaves = np.mean([degree == 1 for _, degree in tree.degree])
    assert leaves == pytest.approx(2 / 3, abs=0.03)  # uniform attachment gives 1/2


def test_edge_probabilities():
    labels = simulate.module_labels()
    assert_array_equal(labels, np.repeat(range(4), 25))
    share = np.mean([simulate.modular(seed=seed) < 0 for seed in range(40)], axis=0)
    same = labels[:, None] == labels
    assert share[np.triu(same, 1)].mean() == pytest.approx(0.25, rel=0.03)
    assert share[~same].mean() == pytest.approx(0.005, rel=0.12)
    assert nx.density(to_networkx(simulate.erdos_renyi(300, 0.1, seed=0))) == pytest.approx(
        0.1, rel=0.05
    )
    assert nx.is_tree(to_networkx(simulate.erdos_renyi(30, 1e-9, seed=0)))


@pytest.mark.parametrize("make", LAPLACIANS)
def test_precision_from_keeps_the_edges_and_is_well_conditioned(make):
    L = make(seed=0)
    precision = simulate.precision_from(L)
    assert_array_equal(precision != 0, L != 0)
    assert np.abs(np.linalg.eigvalsh(precision) - 1).max() == pytest.approx(0.8)
    assert_allclose(simulate.precision_from(nx.to_numpy_array(to_networkx(L))), precision)


def test_isolated_nodes():
    assert_array_equal(simulate.precision_from(np.zeros((3, 3))), np.eye(3))
    for make in (simulate.chain, simulate.barabasi_albert_tree):
        assert_array_equal(make(1), [[0]])
    assert_array_equal(simulate.triangle(1), [[1]])


def test_gaussian_covariance_in_any_units():
    precision, units = simulate.triangle(4, seed=0), np.array([1e-8, 1, 1e3, 1e8])
    X = simulate.gaussian(precision / np.outer(units, units), 20000, seed=1)
    assert_covariance(X / units, np.linalg.inv(precision))


def test_tensor_normal_covariance_with_a_singular_factor():
    precision, L = simulate.triangle(3, seed=0), simulate.chain(4, seed=0)
    X = simulate.tensor_normal([precision, L], 20000, seed=1)
    assert X.shape == (20000, 3, 4)
    assert_covariance(X, np.kron(np.linalg.inv(precision), np.linalg.pinv(L)))
    assert_allclose(X.sum(axis=2), 0, atol=1e-12)


def test_laplacian_gmrf_on_two_components_in_single_precision():
    L = np.kron(np.diag([1, 10]), simulate.grid(2, 2, seed=0))
    X = simulate.laplacian_gmrf(L.astype(np.float32), 20000, seed=1)
    assert_covariance(X, np.linalg.pinv(L, hermitian=True, rtol=1e-10))
    assert_allclose(X.reshape(-1, 4).sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (simulate.chain, [0], "p must be a positive integer"),
        (simulate.grid, [2, 2.5], "columns must be a positive integer"),
        (simulate.nearest_neighbour, [4], "too few"),
        (simulate.modular, [3], "too few"),
        (simulate.modular, [20, 2, 0.5, 0], "cannot be connected"),
        (simulate.erdos_renyi, [5, 2], "between 0 and 1"),
        (simulate.precision_from, [np.eye(2), 1], "strength"),
        (simulate.gaussian, [[[1, 2], [2, 1]], 5], "negative eigenvalue"),
        (simulate.gaussian, [[[1, 0.5], [0, 1]], 5], "not symmetric"),
        (simulate.gaussian, [[[np.nan]], 5], "NaN or infinite"),
        (simulate.tensor_normal, [np.eye(3), 5], "square matrix"),
        (simulate.laplacian_gmrf, [np.eye(3), 5], "not a Laplacian"),
    ],
)
def test_invalid_input_raises(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
