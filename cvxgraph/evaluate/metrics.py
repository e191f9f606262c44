"""How close an estimated graph is to the truth.

Each comparison takes two symmetric matrices, or two lists of factors. Lists represent their
Kronecker products, which are never formed.

Edges of a single matrix are counted over its off-diagonal pairs. Those of a Kronecker product are
counted over all its entries, the diagonal included, as in section 4 of Sun, Wang, Liu and Cheng
(2015). An entry is an edge if its magnitude, in its own matrix or factor, exceeds `threshold`.
A rate with nothing to count, such as the TNR of a complete graph, is NaN.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, eigsh

from cvxgraph._typing import Array
from cvxgraph.data.frames import align_labels
from cvxgraph.data.tables import get_labels, validate_symmetric
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.numerics.tensor import kronecker_apply

Graph = ArrayLike | Sequence[ArrayLike]


def tpr(estimate: Graph, truth: Graph, *, threshold: float = 0.0) -> float:
    """True positive rate: the fraction of true edges that the estimate has.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    threshold : float
        An entry is an edge if its absolute value exceeds this.

    Returns
    -------
    float
        A value from 0 to 1, or NaN if there is nothing to count.
    """
    count = _count_edges(estimate, truth, threshold)
    return _divide_or_nan(count.true_positives, count.true)


def tnr(estimate: Graph, truth: Graph, *, threshold: float = 0.0) -> float:
    """True negative rate: the fraction of true non-edges that the estimate excludes.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    threshold : float
        An entry is an edge if its absolute value exceeds this.

    Returns
    -------
    float
        A value from 0 to 1, or NaN if there is nothing to count.
    """
    count = _count_edges(estimate, truth, threshold)
    absent = count.possible - count.true
    return _divide_or_nan(absent - (count.estimated - count.true_positives), absent)


def f_score(estimate: Graph, truth: Graph, *, threshold: float = 0.0) -> float:
    """2 TP / (2 TP + FP + FN), which is 1 only for exactly the true edges.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    threshold : float
        An entry is an edge if its absolute value exceeds this.

    Returns
    -------
    float
        A value from 0 to 1, or NaN if there is nothing to count.
    """
    count = _count_edges(estimate, truth, threshold)
    return _divide_or_nan(2 * count.true_positives, count.estimated + count.true)


def frobenius_error(estimate: Graph, truth: Graph, *, relative: bool = False) -> float:
    """Frobenius norm of the difference; if `relative`, over that of the truth.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    relative : bool
        Whether to divide by the same norm of the truth.

    Returns
    -------
    float
        The norm of the error.
    """
    A, B = _check_factors(estimate, truth)
    return _compute_frobenius_distance(A, B) / (
        _compute_kronecker_norm(B, np.linalg.norm) if relative else 1
    )


def max_error(estimate: Graph, truth: Graph, *, relative: bool = False) -> float:
    """Largest entry of the difference, in absolute value; if `relative`, over that of the truth.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    relative : bool
        Whether to divide by the same norm of the truth.

    Returns
    -------
    float
        The norm of the error.
    """
    A, B = _check_factors(estimate, truth)
    # a x - b y is linear in (a, b), so its extremes lie at vertices of their convex hull.
    error = float(np.abs(_compute_differences(A, B, _find_convex_hull)).max())
    return error / (_compute_kronecker_norm(B, lambda b: np.abs(b).max()) if relative else 1)


def spectral_error(estimate: Graph, truth: Graph, *, relative: bool = False) -> float:
    """Largest singular value of the difference; if `relative`, over that of the truth.

    Parameters
    ----------
    estimate, truth : array_like, or a list of them
        Two symmetric matrices, or two lists of Kronecker factors.
    relative : bool
        Whether to divide by the same norm of the truth.

    Returns
    -------
    float
        The norm of the error.
    """
    A, B = _check_factors(estimate, truth)
    error = _compute_spectral_norm(A[0] - B[0]) if len(A) == 1 else _compute_lanczos_distance(A, B)
    return error / (_compute_kronecker_norm(B, _compute_spectral_norm) if relative else 1)


def modularity(matrix: ArrayLike, groups: ArrayLike) -> float:
    """Newman's weighted modularity, with the absolute off-diagonal entries as weights.

    Parameters
    ----------
    matrix : array_like
        A symmetric matrix.
    groups : array_like
        One label for each node, matched by label or else in the matrix's order.

    Returns
    -------
    float
        The modularity, or NaN for a graph without edges.
    """
    import pandas as pd

    weights = np.abs(validate_symmetric(matrix, "The matrix"))
    np.fill_diagonal(weights, 0)
    groups = align_labels(groups, get_labels(matrix, len(weights)), "groups")
    if np.shape(groups) != (len(weights),):
        raise ValueError(
            f"groups needs one label for each of the {len(weights)} nodes; "
            f"its shape is {np.shape(groups)}."
        )
    group = pd.factorize(np.asarray(groups, dtype=object))[0]
    if (group < 0).any():
        raise ValueError(f"groups has no label for node {group.argmin()}.")
    total = weights.sum()
    within_weight = weights[group[:, None] == group].sum()
    degrees = np.bincount(group, weights.sum(axis=1))
    return _divide_or_nan(total * within_weight - degrees @ degrees, total**2)


class _EdgeCount(NamedTuple):
    true_positives: int
    estimated: int
    true: int
    possible: int


def _count_edges(estimate: Graph, truth: Graph, threshold: float) -> _EdgeCount:
    """An entry of a Kronecker product is nonzero when all its factors are, so counts multiply."""
    if not threshold >= 0:
        raise ValueError(f"threshold must be zero or more; got {threshold}.")
    counts = []
    for a, b in zip(*_check_factors(estimate, truth), strict=True):
        entries = ... if is_kronecker(truth) else np.triu_indices(len(b), 1)
        estimated, true = np.abs(a[entries]) > threshold, np.abs(b[entries]) > threshold
        counts.append([(estimated & true).sum(), estimated.sum(), true.sum(), true.size])
    return _EdgeCount(*(math.prod(map(int, column)) for column in zip(*counts, strict=True)))


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def _compute_kronecker_norm(
    truth: list[Array], norm: Callable[[Array], float | np.floating]
) -> float:
    """All three norms of a Kronecker product are the product of its factors' norms."""
    size = math.prod(float(norm(factor)) for factor in truth)
    if size == 0:
        raise ValueError("The truth is zero, so there is no relative error.")
    return size


def _compute_frobenius_distance(A: list[Array], B: list[Array]) -> float:
    # The R of a QR factorisation keeps inner products. Expanding the square would lose half the
    # digits when the estimate is close.
    return float(np.linalg.norm(_compute_differences(A, B, lambda pairs: np.linalg.qr(pairs).R)))


def _compute_differences(
    A: list[Array], B: list[Array], compress: Callable[[Array], Array]
) -> Array:
    """The entries of kron(A) - kron(B), if `compress` did nothing.

    Each row of `pairs` is an entry of the estimate beside the same entry of the truth. Before each
    product, `compress` replaces the rows by a few that give the same norm in the end.
    """
    pairs = reduce(
        lambda left, right: (compress(left)[:, None] * compress(right)).reshape(-1, 2),
        (np.column_stack([a.ravel(), b.ravel()]) for a, b in zip(A, B, strict=True)),
    )
    return pairs[:, 0] - pairs[:, 1]


def _find_convex_hull(points: Array) -> Array:
    """The hull's vertices for 2-D points, by quickhull. Qhull rejects collinear input."""
    first, last = points[np.lexsort(points.T)[[0, -1]]]
    vertices, sides = [first, last], [(first, last, points), (last, first, points)]
    while sides:
        start, end, candidates = sides.pop()
        (dx, dy), (x, y) = end - start, (candidates - start).T
        height = dx * y - dy * x
        if height.max() > 0:
            vertex, outside = candidates[height.argmax()], candidates[height > 0]
            vertices.append(vertex)
            sides += [(start, vertex, outside), (vertex, end, outside)]
    return np.array(vertices)


def _compute_spectral_norm(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvalsh(matrix)).max())


@one_blas_thread()
def _compute_lanczos_distance(A: list[Array], B: list[Array]) -> float:
    """Spectral norm of kron(A) - kron(B), from its action on vectors."""
    shape = [len(a) for a in A]
    size, bound = math.prod(shape), _compute_frobenius_distance(A, B)

    def apply_difference(vector: Array) -> Array:
        X = vector.reshape(1, *shape)
        return (kronecker_apply(X, A) - kronecker_apply(X, B)).ravel()

    start = np.random.default_rng(0).standard_normal(size)
    if bound == 0 or not apply_difference(start).any():
        return 0.0
    if size == 1:
        return bound
    # ARPACK's tolerance is absolute for tiny eigenvalues, hence the scaling.
    operator = LinearOperator((size, size), lambda v: apply_difference(v) / bound, dtype=float)
    return bound * abs(float(eigsh(operator, 1, v0=start, tol=1e-10)[0][0]))


def is_kronecker(graph: Graph) -> bool:
    """Test whether a graph is given as a list of Kronecker factors.

    Parameters
    ----------
    graph : array_like, or a list of them
        A matrix, or a list of matrices.

    Returns
    -------
    bool
        True for a nonempty list or tuple whose first item is a matrix.
    """
    return isinstance(graph, list | tuple) and len(graph) > 0 and np.ndim(graph[0]) == 2


def _check_factors(estimate: Graph, truth: Graph) -> tuple[list[Array], list[Array]]:
    if is_kronecker(estimate) != is_kronecker(truth):
        raise ValueError("Give two matrices or two lists of factors, not one of each.")
    estimates, truths = _list_factors(estimate), _list_factors(truth)
    B = [validate_symmetric(matrix, "The truth") for matrix in truths]
    for k, (matrix, b) in enumerate(zip(truths[: len(estimates)], B, strict=False)):
        estimates[k] = align_labels(estimates[k], get_labels(matrix, len(b)), "The estimate")
    A = [validate_symmetric(matrix, "The estimate") for matrix in estimates]
    sizes = [len(a) for a in A], [len(b) for b in B]
    if sizes[0] != sizes[1]:
        raise ValueError(f"The estimate has sizes {sizes[0]}, but the truth has {sizes[1]}.")
    return A, B


def _list_factors(graph: Any) -> list[Any]:
    return list(graph) if is_kronecker(graph) else [graph]
