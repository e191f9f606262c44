"""Precision matrices with a known graph, and samples from them.

`triangle` and `nearest_neighbour` return the precision matrices of Sun, Wang, Liu and Cheng (2015).
The random Laplacians come from `graphs`. Every `seed` is an integer or a NumPy Generator.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from cvxgraph._typing import Array
from cvxgraph.data.tables import validate_symmetric
from cvxgraph.evaluate.graphs import (
    Seed,
    barabasi_albert_tree,
    build_laplacian,
    chain,
    check_counts,
    erdos_renyi,
    geometric,
    grid,
    hubs,
    modular,
    module_labels,
    scale_free,
    small_world,
)
from cvxgraph.numerics.tensor import kronecker_apply
from cvxgraph.settings.evaluate import SIMULATION

__all__ = [
    "barabasi_albert_tree",
    "chain",
    "erdos_renyi",
    "factors",
    "gaussian",
    "geometric",
    "grid",
    "hubs",
    "laplacian_gmrf",
    "mixed_signs",
    "modular",
    "module_labels",
    "nearest_neighbour",
    "precision_from",
    "scale_free",
    "small_world",
    "student_t",
    "tensor_normal",
    "triangle",
]


def triangle(p: int, *, seed: Seed = None) -> Array:
    """Unit-norm inverse of the covariance exp(-|s_i - s_j| / 2), with Uniform(0.5, 1) steps in s.

    That covariance is a Markov chain's, so the inverse is tridiagonal. Its closed form keeps the
    zeros exact.

    Parameters
    ----------
    p : int
        The number of nodes.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The p x p precision matrix.
    """
    check_counts(p=p)
    correlation = np.exp(-np.random.default_rng(seed).uniform(0.5, 1, p - 1) / 2)
    innovations = np.eye(p) - np.diag(correlation, -1)
    innovations[1:] /= np.sqrt(1 - correlation**2)[:, None]
    precision = innovations.T @ innovations
    return precision / np.linalg.norm(precision)


def nearest_neighbour(p: int, neighbours: int = 4, *, seed: Seed = None) -> Array:
    """Unit-norm precision that joins mutual nearest neighbours among random points in a square.

    Parameters
    ----------
    p : int
        The number of nodes.
    neighbours : int
        The number of nearest neighbours of each point, below p.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The p x p precision matrix.
    """
    check_counts(p=p, neighbours=neighbours)
    if neighbours >= p:
        raise ValueError(f"{p} nodes are too few to have {neighbours} neighbours each.")
    rng = np.random.default_rng(seed)
    points = rng.random((p, 2))
    is_neighbour = np.zeros((p, p), dtype=bool)
    is_neighbour[np.arange(p)[:, None], KDTree(points).query(points, neighbours + 1)[1]] = True
    weights = rng.uniform(0.5, 1, (p, p)) * rng.choice([-1, 1], (p, p))
    upper = np.triu(np.where(is_neighbour & is_neighbour.T, weights, 0), 1)
    precision = upper + upper.T + np.eye(p)
    precision += (abs(np.linalg.eigvalsh(precision)[0]) + 0.2) * np.eye(p)
    return precision / np.linalg.norm(precision)


def factors(p: int, count: int = 4, loading: float = 0.7, *, seed: Seed = None) -> Array:
    """Precision of unit-variance variables, each group of `module_labels` driven by one latent
    factor, with Uniform(0.8, 1.2) times this loading. A group is a clique of weak edges.

    Parameters
    ----------
    p : int
        The number of nodes.
    count : int
        The number of latent factors.
    loading : float
        The mean loading, strictly between 0 and 1 / 1.2.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The p x p precision matrix.
    """
    if not 0 < loading < 1 / 1.2:
        raise ValueError(f"loading must lie strictly between 0 and 0.83; got {loading}.")
    labels = module_labels(p, count)
    loadings = loading * np.random.default_rng(seed).uniform(0.8, 1.2, p)
    noise = 1 - loadings**2
    scores = loadings / noise
    scores /= np.sqrt(1 + np.bincount(labels, loadings * scores))[labels]  # Woodbury's identity
    return np.diag(1 / noise) - (labels[:, None] == labels) * np.outer(scores, scores)


def precision_from(graph: ArrayLike, strength: float = 0.8) -> Array:
    """A precision with the edges of a Laplacian or adjacency matrix, and a unit diagonal.

    It is I - strength D^(-1/2) W D^(-1/2), for W the off-diagonal sizes and D their row sums,
    so its eigenvalues lie within `strength` of 1 whatever the graph.

    Parameters
    ----------
    graph : array_like
        A symmetric Laplacian or adjacency matrix.
    strength : float
        The factor of the normalised adjacency matrix, strictly between 0 and 1.

    Returns
    -------
    ndarray
        The precision matrix.
    """
    if not 0 < strength < 1:
        raise ValueError(f"strength must lie strictly between 0 and 1; got {strength}.")
    weights = np.abs(validate_symmetric(graph, "The graph"))
    np.fill_diagonal(weights, 0)
    scale = _compute_inverse_sqrt(weights.sum(axis=1))
    return np.eye(len(weights)) - strength * weights * np.outer(scale, scale)


def mixed_signs(precision: ArrayLike, *, seed: Seed = None) -> Array:
    """The matrix with a random sign on each edge. One from `precision_from` stays a precision.

    Parameters
    ----------
    precision : array_like
        A symmetric matrix.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        A copy in which each edge's sign is reversed with probability 1/2.
    """
    precision = validate_symmetric(precision, "The precision")
    flipped = np.triu(np.random.default_rng(seed).random(precision.shape) < 0.5, 1)
    return np.where(flipped | flipped.T, -precision, precision)


def gaussian(precision: ArrayLike, n: int, *, seed: Seed = None) -> Array:
    """Draw n rows from the zero-mean Gaussian with this precision.

    Parameters
    ----------
    precision : array_like
        A positive semidefinite p x p matrix.
    n : int
        The number of samples.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The samples, of shape (n, p).
    """
    return tensor_normal([precision], n, seed=seed)


def tensor_normal(precisions: Sequence[ArrayLike], n: int, *, seed: Seed = None) -> Array:
    """Draw (n, m_1, ..., m_K) zero-mean tensors whose precision is the factors' Kronecker product.

    A singular factor, such as a Laplacian, is sampled on its range: the covariance of that mode is
    its pseudo-inverse.

    Parameters
    ----------
    precisions : Sequence[array_like]
        One positive semidefinite matrix for each mode.
    n : int
        The number of samples.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The samples, of shape (n, m_1, ..., m_K).
    """
    check_counts(n=n)
    roots = [_compute_covariance_root(precision) for precision in precisions]
    noise = np.random.default_rng(seed).standard_normal((n, *map(len, roots)))
    return np.ascontiguousarray(kronecker_apply(noise, roots))


def laplacian_gmrf(L: ArrayLike, n: int, *, seed: Seed = None) -> Array:
    """Draw n rows with covariance pinv(L). Each sums to zero over every connected component.

    Parameters
    ----------
    L : array_like
        A p x p graph Laplacian.
    n : int
        The number of samples.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The samples, of shape (n, p).
    """
    L = validate_symmetric(L, "L")
    exact = build_laplacian(np.triu(np.maximum(-L, 0), 1))
    if np.abs(L - exact).max() > 1e-6 * np.abs(L).max():
        raise ValueError(
            "L is not a Laplacian: its rows must sum to zero, "
            "with no positive entry off the diagonal."
        )
    return gaussian(exact, n, seed=seed)


def student_t(samples: Array, nu: float = 5.0, *, seed: Seed = None) -> Array:
    """Give zero-mean Gaussian samples heavy tails, by one random scale for each.

    The result is multivariate t with `nu` degrees of freedom, and has the same covariance.

    Parameters
    ----------
    samples : ndarray
        Gaussian samples, along the first axis.
    nu : float
        The degrees of freedom, finite and above 2.
    seed : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    ndarray
        The rescaled samples, of the same shape.
    """
    if not 2 < nu < np.inf:
        raise ValueError(f"nu must be finite and above 2, or there is no covariance; got {nu}.")
    scales = np.sqrt((nu - 2) / np.random.default_rng(seed).chisquare(nu, len(samples)))
    return np.einsum("i,i...->i...", scales, samples)


def _compute_covariance_root(precision: ArrayLike) -> Array:
    """Return A with A A' = pinv(precision), with a scale-invariant rank test."""
    precision = validate_symmetric(precision, "Each precision")
    diagonal = np.diag(precision)
    scale = np.where(diagonal == 0, 1, np.abs(diagonal)) ** -0.5
    values, vectors = np.linalg.eigh(precision * np.outer(scale, scale))
    null = np.abs(values) <= SIMULATION.rank_tol * values[-1]
    if (values[~null] < 0).any():
        raise ValueError("A precision has a negative eigenvalue, so it describes no Gaussian.")
    # The symmetric root is unique, so a seed gives the same samples under any LAPACK.
    root = (vectors * _compute_inverse_sqrt(np.where(null, 0, values))) @ vectors.T * scale[:, None]
    null_space = np.linalg.qr(vectors[:, null] * scale[:, None]).Q
    return root - null_space @ (null_space.T @ root)


def _compute_inverse_sqrt(values: Array) -> Array:
    """Return 1 / sqrt(values), with zeros left at zero."""
    return np.where(values > 0, values, np.inf) ** -0.5
