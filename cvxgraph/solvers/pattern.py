"""The sparsity pattern of a log det's matrix, and its factorisation on that pattern."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import iterate_blocks
from cvxgraph.numerics.linalg import Cholesky, plan_sparse_factorization
from cvxgraph.settings.numerics import DENSE, SPARSE_CHOLESKY

if TYPE_CHECKING:
    from cvxgraph.numerics.sparse_cholesky import Elimination


class TrianglePattern:
    """A symmetric matrix as a vector: upper entries by rows, off-diagonals times sqrt(2).

    `flat` has their indices in the flattened matrix. It is sorted, and includes the whole diagonal.
    """

    def __init__(self, order: int, flat: Array) -> None:
        self.order, self.flat, self.size = order, flat, len(flat)
        self.rows, self.cols = np.divmod(flat, order)
        self.mirror = self.cols * order + self.rows
        self.diagonal = np.flatnonzero(self.rows == self.cols)
        self.scale = np.where(self.rows == self.cols, 1.0, np.sqrt(2))
        self.is_diagonal, self.is_whole = self.size == order, 2 * self.size == order * (order + 1)
        self.latest: PatternFactor | None = None

    @classmethod
    def whole(cls, order: int) -> TrianglePattern:
        return cls(order, np.flatnonzero(np.tri(order, dtype=bool).T))

    @property
    def triangle_indices(self) -> Array:
        """The entries' indices in the vector of the full triangle."""
        return self.flat - self.rows * (self.rows + 1) // 2

    @cached_property
    def basis(self) -> sp.csr_array:
        """The map from the vector to the flattened matrix."""
        indices = np.concatenate([self.flat, self.mirror]), np.tile(np.arange(self.size), 2)
        return sp.csr_array((np.tile(self.scale / 2, 2), indices), (self.order**2, self.size))

    @cached_property
    def plan(self) -> Elimination | None:
        """A pattern with long rows usually fills in, or coordinate descent factorises it twice."""
        uses = 20 if self.size <= SPARSE_CHOLESKY.max_reused_row_length * self.order else 2
        return plan_sparse_factorization(self.order, self.rows, self.cols, uses)

    def matrix(self, vector: Array, dtype: DTypeLike = float) -> Array:
        matrix, entries = np.zeros(self.order**2, dtype), vector / self.scale
        matrix[self.flat] = matrix[self.mirror] = entries.astype(dtype, copy=False)
        return matrix.reshape(self.order, self.order)

    def sparse(self, vector: Array) -> sp.csr_array:
        upper = np.flatnonzero(vector)
        lower = upper[self.scale[upper] != 1]
        flat = np.concatenate([self.flat[upper], self.mirror[lower]])
        values = (vector / self.scale)[np.concatenate([upper, lower])]
        rows, cols = np.divmod(flat[order := np.argsort(flat)], self.order)
        starts = rows.searchsorted(np.arange(self.order + 1))
        return sp.csr_array((values[order], cols, starts), (self.order, self.order))

    def vector(self, matrix: Array) -> Array:
        return matrix.take(self.flat) * self.scale

    def factor(self, vector: Array) -> PatternFactor:
        """Caches the last factor, which the certificate and the next warm start reuse."""
        if self.latest is None or not np.array_equal(self.latest.vector, vector):
            self.latest = None  # free its memory first
            self.latest = PatternFactor(self, vector)
        return self.latest


triangle = lru_cache(maxsize=8)(TrianglePattern.whole)


def count_triangle_entries(order: int) -> int:
    return order * (order + 1) // 2


class PatternFactor:
    """One matrix on a pattern. `log_det` is minus infinity unless it is positive definite."""

    def __init__(self, pattern: TrianglePattern, vector: Array) -> None:
        self.vector, self.flat, self.scale = vector, pattern.flat, pattern.scale
        self.is_diagonal, self.diagonal = pattern.is_diagonal, vector[pattern.diagonal]
        self.sparse = self.cholesky = None
        if pattern.is_diagonal or (np.count_nonzero(vector) == pattern.order and not pattern.plan):
            is_definite = (self.diagonal > 0).all()
            self.log_det = float(np.log(self.diagonal).sum()) if is_definite else -np.inf
        elif pattern.plan:
            self.sparse = pattern.plan.factor(vector / pattern.scale)
            self.log_det = self.sparse.log_det
        else:
            is_sparse = (
                pattern.order >= SPARSE_CHOLESKY.min_order
                and np.count_nonzero(vector) < pattern.order * 30
            )
            self.cholesky = Cholesky(
                pattern.sparse(vector) if is_sparse else pattern.matrix(vector)
            )
            self.log_det = self.cholesky.log_det

    @cached_property
    def inverse(self) -> Array:
        """The full inverse, as a dense matrix."""
        source, self.cholesky = self.sparse or self.cholesky, None
        return source.inverse() if source else np.diag(1 / self.diagonal)

    @cached_property
    def gradient(self) -> Array:
        """The inverse on the pattern, as a vector."""
        if self.sparse:
            return self.sparse.selected[self.sparse.plan.value_indices] * self.scale
        return 1 / self.vector if self.is_diagonal else self.inverse.take(self.flat) * self.scale


def build_congruence_matrix(
    pattern: TrianglePattern, W: Array, entries: Any = slice(None), gains: Any = 1.0
) -> Array:
    """The matrix of the map V -> W V W', restricted to `entries` of the vectorised triangle.

    Its rows and columns are multiplied by `gains`.
    """
    i, j, scale = pattern.rows[entries], pattern.cols[entries], gains * pattern.scale[entries]
    left, right, matrix = W.take(i, 1) * (scale / 2), W.take(j, 1), np.empty((len(i), len(i)))
    for rows in iterate_blocks(matrix, DENSE.cached_entries):
        a, b = i[rows], j[rows]
        matrix[rows] = (left[a] * right[b] + left[b] * right[a]) * scale[rows, None]
    return matrix


def build_subspace_rows(basis: Array, a: Array, b: Array) -> Array:
    """The rows that give the entries (a, b) of basis' M basis, from M's whole triangle."""
    whole = triangle(len(basis))
    i, j = basis[whole.rows].T, basis[whole.cols].T
    return (i[a] * j[b] + i[b] * j[a]) * whole.scale / 2


def form_log_det_hessian(
    pattern: TrianglePattern, factor: PatternFactor, entries: Array, G: sp.sparray
) -> Array:
    """The Hessian of -log det in x, if these `entries` of the factorised matrix change by G x."""
    if pattern.is_diagonal:
        H = np.diag(factor.vector[entries] ** -2)
    elif G.nnz == np.count_nonzero(gains := G.diagonal()) == max(G.shape):
        return build_congruence_matrix(pattern, factor.inverse, entries, gains)
    else:
        H = build_congruence_matrix(pattern, factor.inverse, entries)
    return G.T @ (G.T @ H).T
