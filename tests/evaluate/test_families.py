"""The graph and sample families of the benchmarks for the defaults."""

import networkx as nx
import numpy as np
import pytest
from conftest import assert_close, compute_covariance

from cvxgraph import simulate


def to_networkx(L):
    assert_close(L.sum(axis=1) + 1, np.ones(len(L)), 1e-12)
    graph = nx.from_numpy_array(np.triu(L, 1))
    assert nx.is_connected(graph)
    return graph


def get_degrees(L):
    return np.array([degree for _, degree in to_networkx(L).degree])


def test_hubs_are_stars_in_a_chain():
    assert get_degrees(simulate.hubs(12, 3, seed=0)).tolist() == [
        4,
        1,
        1,
        1,
        5,
        1,
        1,
        1,
        4,
        1,
        1,
        1,
    ]


def test_scale_free_has_two_links_for_each_node_and_large_hubs():
    node_degrees = get_degrees(simulate.scale_free(300, seed=0))
    assert (
        node_degrees.sum() == 2 * (2 * 300 - 3)
        and node_degrees.min() == 2
        and node_degrees.max() > 20
    )


def test_geometric_has_its_degree_and_many_triangles():
    L = simulate.geometric(200, 8, seed=0)
    assert 8 <= get_degrees(L).mean() < 8.2 and nx.transitivity(to_networkx(L)) > 0.5


def test_small_world_keeps_its_triangles_and_shortens_its_paths():
    ring, world = (
        to_networkx(simulate.small_world(100, 2, probability, seed=0)) for probability in (0, 0.2)
    )
    assert nx.utils.edges_equal(ring.edges, nx.circulant_graph(100, [1, 2]).edges)
    assert nx.transitivity(world) > 0.3 and nx.diameter(world) < 0.6 * nx.diameter(ring)


def test_factors_give_unit_variances_and_blocks_of_rank_one():
    S = np.linalg.inv(simulate.factors(8, 2, 0.6, seed=0))
    assert_close(S.diagonal(), np.ones(8), 1e-12)
    assert abs(S[:4, 4:]).max() < 1e-12 and 0.48**2 < S[0, 1] < 0.72**2
    assert S[0, 1] * S[2, 3] == pytest.approx(S[0, 2] * S[1, 3])


def test_mixed_signs_preserve_magnitudes_and_positive_definiteness():
    T = simulate.precision_from(simulate.geometric(40, seed=0), 0.99)
    mixed = simulate.mixed_signs(T, seed=0)
    np.testing.assert_array_equal(abs(mixed.T), abs(T))
    assert 0.3 < (np.triu(mixed, 1) > 0).sum() / (np.triu(T, 1) != 0).sum() < 0.7
    assert np.linalg.eigvalsh(mixed)[0] > 0


def test_student_t_has_the_same_covariance_and_its_kurtosis():
    T = simulate.triangle(3, seed=0)
    X = simulate.student_t(simulate.gaussian(T, 200_000, seed=0), 10, seed=1)
    assert_close(compute_covariance(X), np.linalg.inv(T), 0.02)
    assert np.mean(X[:, 0] ** 4) / np.var(X[:, 0]) ** 2 == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: simulate.geometric(5, 5), "degree"),
        (lambda: simulate.factors(8, 2, 0.9), "loading"),
        (lambda: simulate.small_world(9, rewired=2), "rewired"),
        (lambda: simulate.student_t(np.ones((3, 2)), 2), "nu"),
    ],
)
def test_invalid_argument_raises(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
