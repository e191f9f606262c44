"""Random graphs, as connected Laplacians with Uniform(2, 5) weights (Ying, Cardoso and Palomar,
2020). Every `seed` is an integer or a NumPy Generator."""

from numbers import Integral

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from cvxgraph._typing import Array

Seed = int | np.random.Generator | None


def chain(p: int, *, seed: Seed = None) -> Array:
    """Laplacian of a path through the nodes in order.

    Parameters
    ----------
    p : int
        The number of nodes.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(p=p)
    return grid(1, p, seed=seed)


def grid(rows: int, columns: int, *, seed: Seed = None) -> Array:
    """Laplacian of a rectangular lattice, its nodes numbered row by row.

    Parameters
    ----------
    rows, columns : int
        The dimensions of the lattice.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(rows=rows, columns=columns)
    nodes = np.arange(rows * columns).reshape(rows, columns)
    edges = np.zeros((nodes.size, nodes.size), dtype=bool)
    edges[nodes[:, :-1], nodes[:, 1:]] = edges[nodes[:-1], nodes[1:]] = True
    return _draw_weighted_laplacian(edges, np.random.default_rng(seed))


def barabasi_albert_tree(p: int = 50, *, seed: Seed = None) -> Array:
    """Laplacian of a tree in which each node joins an earlier one, by preferential attachment.

    Parameters
    ----------
    p : int
        The number of nodes.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    return scale_free(p, 1, seed=seed)


def scale_free(p: int, links: int = 2, *, seed: Seed = None) -> Array:
    """Laplacian in which each node joins `links` earlier ones, by preferential attachment.

    Parameters
    ----------
    p : int
        The number of nodes.
    links : int
        The number of earlier nodes that each node joins, where there are that many.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(p=p, links=links)
    rng = np.random.default_rng(seed)
    edges = np.zeros((p, p), dtype=bool)
    endpoints: list[int] = []  # each node appears once for each of its edges
    for node in range(1, p):
        while edges[:, node].sum() < min(links, node):
            edges[endpoints[rng.integers(len(endpoints))] if endpoints else 0, node] = True
        endpoints += [
            int(end) for parent in np.flatnonzero(edges[:, node]) for end in (parent, node)
        ]
    return _draw_weighted_laplacian(edges, rng)


def hubs(p: int, count: int = 4, *, seed: Seed = None) -> Array:
    """Laplacian of stars, one on each group of `module_labels`, with their centres in a chain.

    Parameters
    ----------
    p : int
        The number of nodes.
    count : int
        The number of stars.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    labels = module_labels(p, count)
    centres = labels.searchsorted(labels)
    edges = np.zeros((p, p), dtype=bool)
    edges[centres, np.arange(p)] = edges[centres[:-1], centres[1:]] = True
    return _draw_weighted_laplacian(np.triu(edges, 1), np.random.default_rng(seed))


def geometric(p: int, degree: float = 4, *, seed: Seed = None) -> Array:
    """Laplacian on random points in a square. The closest pairs are joined, up to this mean
    degree, and then the closest others that connect it.

    Parameters
    ----------
    p : int
        The number of nodes.
    degree : float
        The target mean degree, positive and at most p - 1.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(p=p)
    if not 0 < degree <= p - 1:
        raise ValueError(f"degree must be positive and at most {p - 1}; got {degree!r}.")
    rng = np.random.default_rng(seed)
    distances = pdist(rng.random((p, 2)))
    radius = np.quantile(distances, degree / (p - 1))
    return _draw_connected_laplacian(np.triu(squareform(distances / radius)), rng)


def small_world(p: int, reach: int = 2, rewired: float = 0.1, *, seed: Seed = None) -> Array:
    """Laplacian of a ring on which each node joins the next `reach`. With probability `rewired`,
    an edge is rewired to a random node (Watts and Strogatz, 1998); the ring itself is kept.

    Parameters
    ----------
    p : int
        The number of nodes.
    reach : int
        The number of following nodes that each node joins.
    rewired : float
        The probability that an edge outside the ring is moved.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(p=p, reach=reach)
    _check_probabilities(rewired=rewired)
    rng = np.random.default_rng(seed)
    sources, offsets = np.repeat(np.arange(p), reach), np.tile(np.arange(1, reach + 1), p)
    is_rewired = (offsets > 1) & (rng.random(len(offsets)) < rewired)
    edges = np.zeros((p, p), dtype=bool)
    edges[
        sources, (sources + np.where(is_rewired, rng.integers(p, size=len(offsets)), offsets)) % p
    ] = True
    return _draw_weighted_laplacian(np.triu(edges | edges.T, 1), rng)


def erdos_renyi(p: int, probability: float, *, seed: Seed = None) -> Array:
    """Laplacian with independent edges, plus the fewest others that connect it.

    Parameters
    ----------
    p : int
        The number of nodes.
    probability : float
        The probability of each edge.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    check_counts(p=p)
    _check_probabilities(probability=probability)
    return _draw_random_laplacian(np.full((p, p), probability), np.random.default_rng(seed))


def modular(
    p: int = 100,
    modules: int = 4,
    inside: float = 0.25,
    across: float = 0.005,
    *,
    seed: Seed = None,
) -> Array:
    """Laplacian with one edge probability inside the groups of `module_labels` and one across.

    A draw that is not connected gets the fewest further edges that connect it.

    Parameters
    ----------
    p : int
        The number of nodes.
    modules : int
        The number of modules.
    inside, across : float
        The probability of an edge within a module, and between modules.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The Laplacian of a connected graph, with Uniform(2, 5) weights.
    """
    _check_probabilities(inside=inside, across=across)
    labels = module_labels(p, modules)
    probabilities = np.where(labels[:, None] == labels, inside, across)
    return _draw_random_laplacian(probabilities, np.random.default_rng(seed))


def module_labels(p: int = 100, modules: int = 4) -> Array:
    """The module of each node of `modular`: consecutive runs, of nearly equal size.

    Parameters
    ----------
    p : int
        The number of nodes.
    modules : int
        The number of modules, at most p.

    Returns
    -------
    ndarray
        One integer from 0 to modules - 1 for each node.
    """
    check_counts(p=p, modules=modules)
    if modules > p:
        raise ValueError(f"{p} nodes are too few for {modules} modules.")
    return np.arange(p) * modules // p


def _draw_random_laplacian(probabilities: Array, rng: np.random.Generator) -> Array:
    """Draw each edge, then connect the graph by a minimum spanning tree of the draws."""
    p = len(probabilities)
    i, j = np.nonzero(np.triu(probabilities, 1))
    draws = np.zeros((p, p))
    draws[i, j] = (1 - rng.random(len(i))) / probabilities[i, j]  # at most 1 where drawn
    return _draw_connected_laplacian(draws, rng)


def _draw_connected_laplacian(lengths: Array, rng: np.random.Generator) -> Array:
    """Join the pairs whose length is in (0, 1], and the shortest others that connect the graph."""
    tree = minimum_spanning_tree(csr_array(lengths)).toarray() > 0
    if tree.sum() < len(tree) - 1:
        raise ValueError("The graph cannot be connected, because an edge probability is zero.")
    return _draw_weighted_laplacian(tree | ((lengths > 0) & (lengths <= 1)), rng)


def _draw_weighted_laplacian(edges: Array, rng: np.random.Generator) -> Array:
    upper = np.zeros(edges.shape)
    upper[edges] = rng.uniform(2, 5, edges.sum())
    return build_laplacian(upper)


def build_laplacian(upper: Array) -> Array:
    weights = upper + upper.T
    return np.diag(weights.sum(axis=1)) - weights


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} must be a positive integer; got {count!r}.")


def _check_probabilities(**probabilities: float) -> None:
    for name, probability in probabilities.items():
        if not 0 <= probability <= 1:
            raise ValueError(f"{name} must lie between 0 and 1; got {probability!r}.")
