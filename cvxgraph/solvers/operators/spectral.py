"""Functions of a matrix that depend only on its eigenvalues or singular values."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import DenseFactor, eigendecompose
from cvxgraph.resources import require_flops
from cvxgraph.settings.selection import DEGREES_OF_FREEDOM
from cvxgraph.solvers.operators.interfaces import Derivatives, Face, ProximalOperator
from cvxgraph.solvers.operators.smooth import differentiate_entr
from cvxgraph.solvers.pattern import build_subspace_rows, count_triangle_entries, triangle


@dataclass(frozen=True, eq=False)
class MatrixFraction:
    """tr(X' inv(P) X), for one row that holds X and then P, in column-major order.

    With Z = inv(P) X, the gradient is (2 Z, -Z Z'), and Z changes by inv(P) (dX - dP Z).
    """

    order: int

    def differentiate(self, U: Array) -> Derivatives:
        X, P = self._split(U)
        W = _invert(P)
        Z = W @ X
        gram = Z @ Z.T

        def multiply_hessian(V: Array) -> Array:
            dX, dP = self._split(V)
            dZ = W @ (dX - dP @ Z)
            half = dZ @ Z.T
            return self._join(2 * dZ, -half - half.T)

        def compute_hessian_diagonal() -> Array:
            half = np.outer(W.diagonal(), gram.diagonal())
            return self._join(2 * W.diagonal()[:, None] * np.ones_like(X), half + half.T)

        value, gradient = np.array([np.vdot(X, Z)]), self._join(2 * Z, -gram)
        return Derivatives(value, gradient, multiply_hessian, compute_hessian_diagonal)

    def _split(self, U: Array) -> tuple[Array, Array]:
        columns = U.reshape(-1, self.order)
        return columns[: -self.order].T, columns[-self.order :]

    def _join(self, X: Array, P: Array) -> Array:
        return np.vstack([X.T, P]).reshape(1, -1)


@dataclass(frozen=True, eq=False)
class InverseTrace:
    """tr inv(P), for one flattened P. With W = inv(P), the gradient is -W W."""

    order: int

    def differentiate(self, U: Array) -> Derivatives:
        W = _invert(U.reshape(self.order, -1))
        square = W @ W

        def multiply_hessian(V: Array) -> Array:
            half = W @ V.reshape(W.shape) @ square
            return (half + half.T).reshape(1, -1)

        def compute_hessian_diagonal() -> Array:
            half = np.outer(W.diagonal(), square.diagonal())
            return (half + half.T).reshape(1, -1)

        value, gradient = np.array([W.trace()]), -square.reshape(1, -1)
        return Derivatives(value, gradient, multiply_hessian, compute_hessian_diagonal)


@dataclass(frozen=True, eq=False)
class LogDeterminant:
    """log det P, for one flattened P. With W = inv(P), the gradient is W."""

    order: int

    def differentiate(self, U: Array) -> Derivatives:
        factor = DenseFactor(U.reshape(self.order, -1))
        W = factor.inverse() if np.isfinite(factor.log_det) else np.zeros_like(factor.root)
        return Derivatives(
            np.array([factor.log_det]),
            W.reshape(1, -1),
            lambda V: -(W @ V.reshape(W.shape) @ W).reshape(1, -1),
            lambda: -np.outer(W.diagonal(), W.diagonal()).reshape(1, -1),
        )


def _invert(P: Array) -> Array:
    """NaN unless P is positive definite."""
    factor = DenseFactor(P)
    return factor.inverse() if np.isfinite(factor.log_det) else np.full(P.shape, np.nan)


@dataclass(frozen=True, eq=False)
class MatrixEntropy:
    """-tr(P log P), for one flattened P that is positive definite.

    In the eigenbasis, the Hessian multiplies by divided differences (the Daleckii-Krein formula).
    """

    order: int

    def differentiate(self, U: Array) -> Derivatives:
        e, Q = eigendecompose(U.reshape(self.order, -1).copy())
        values, first, second = differentiate_entr(np.where(e > 0, e, np.nan))
        gaps = np.subtract.outer(e, e)
        is_close = abs(gaps) < 1e-6 * e
        slopes = np.subtract.outer(first, first) / np.where(is_close, 1, gaps)
        slopes[is_close] = np.add.outer(second, second)[is_close] / 2

        def multiply_hessian(V: Array) -> Array:
            return (Q @ (slopes * (Q.T @ V.reshape(Q.shape) @ Q)) @ Q.T).reshape(1, -1)

        return Derivatives(
            values.sum(keepdims=True),
            ((Q * first) @ Q.T).reshape(1, -1),
            multiply_hessian,
            lambda: (Q**2 @ slopes @ Q.T**2).reshape(1, -1),
        )


@dataclass(frozen=True)
class EigenvalueFunction(ProximalOperator):
    """A permutation-invariant function of the eigenvalues, whose prox keeps the eigenvectors.

    Each row is the triangle of a matrix of this `order`, as in `TrianglePattern`.
    """

    function: ProximalOperator
    order: int

    def _decompose(self, U: Array) -> tuple[Array, list[Array]]:
        pairs = [eigendecompose(triangle(self.order).matrix(u)) for u in U]
        return np.array([e for e, _ in pairs]), [Q for _, Q in pairs]

    def compute_value(self, U: Array) -> Array:
        return self.function.compute_value(self._decompose(U)[0])

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        eigenvalues, bases = self._decompose(V)
        steps, mapped = self.function.solve_prox(eigenvalues, heights, slopes)
        each = zip(mapped, bases, strict=True)
        return steps, np.array([triangle(self.order).vector((Q * e) @ Q.T) for e, Q in each])

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        return self.function.measure_dual_violation(self._decompose(Y)[0], steps)

    def find_face(self, U: Array) -> Face:
        """A repeated eigenvalue at a kink keeps its multiplicity. Its eigenvectors may rotate."""
        blocks, codimension = [], 0
        for e, Q in zip(*self._decompose(U), strict=True):
            clusters, rounded = _cluster_values(e)
            conditions = self.function.find_face(rounded[None]).rows
            rows = [conditions @ build_subspace_rows(Q, *np.diag_indices(self.order))]
            for cluster in np.unique(clusters[conditions.indices]):
                basis = Q[:, clusters == cluster]
                if (
                    count := count_triangle_entries(basis.shape[1] - 1)
                ) > DEGREES_OF_FREEDOM.max_dense_rows:
                    codimension += count
                else:
                    rows.append(build_subspace_rows(basis, *np.triu_indices(basis.shape[1], 1)))
            blocks.append(sp.csr_array(np.vstack(rows)))
        return Face(sp.block_diag(blocks, format="csr"), codimension)


@dataclass(frozen=True)
class SingularValueFunction(ProximalOperator):
    """A sorted norm of the singular values, whose prox keeps the singular vectors.

    Each row is a matrix of this `shape`, in row-major order.
    """

    function: ProximalOperator
    shape: tuple[int, int]

    def _compute_singular_values(self, U: Array) -> Array:
        return np.linalg.svdvals(U.reshape(-1, *self.shape))

    def compute_value(self, U: Array) -> Array:
        return self.function.compute_value(self._compute_singular_values(U))

    def solve_prox(self, V: Array, heights: Array, slopes: Array) -> tuple[Array, Array]:
        require_flops("A singular value decomposition", 30 * V.size * min(self.shape), 4 * V.nbytes)
        left, values, right = np.linalg.svd(V.reshape(-1, *self.shape), full_matrices=False)
        steps, mapped = self.function.solve_prox(values, heights, slopes)
        return steps, ((left * mapped[:, None]) @ right).reshape(V.shape)

    def measure_dual_violation(self, Y: Array, steps: Array) -> Array:
        return self.function.measure_dual_violation(self._compute_singular_values(Y), steps)

    def find_face(self, U: Array) -> Face:
        """Tied singular values stay tied. At a kink at zero, the matrix keeps its rank."""
        blocks, codimension = [], 0
        for matrix in U.reshape(-1, *self.shape):
            left, values, right = np.linalg.svd(matrix)
            clusters, rounded = _cluster_values(values[::-1])
            clusters, rounded = clusters[::-1], rounded[::-1]
            conditions, count = self.function.find_face(rounded[None]).rows, len(values)
            rows = [conditions @ _build_outer_rows(left.T[:count], right[:count])]
            for cluster in np.unique(clusters[conditions.indices]):
                first, *_ = members = np.flatnonzero(clusters == cluster)
                if is_tie := rounded[first] > 0:
                    i, j = members[np.array(np.triu_indices(len(members), 1))]
                else:  # every pair of null vectors, but those that `conditions` has
                    i, j = np.mgrid[first : len(left), first : len(right)]
                    i, j = i[i != j], j[i != j]
                if len(i) > DEGREES_OF_FREEDOM.max_dense_rows:
                    codimension += len(i)
                    continue
                rows.append(_build_outer_rows(left.T[i], right[j]))
                rows[-1] += _build_outer_rows(left.T[j], right[i]) if is_tie else 0
            blocks.append(sp.csr_array(np.vstack(rows)))
        return Face(sp.block_diag(blocks, format="csr"), codimension)


def _cluster_values(values: Array) -> tuple[Array, Array]:
    """For increasing values, each one's cluster of nearly equal ones, and that cluster's value."""
    tol = DEGREES_OF_FREEDOM.eigenvalue_tol * abs(values).max()
    is_first = np.diff(values, prepend=-np.inf) > tol
    clusters = np.cumsum(is_first) - 1
    return clusters, np.where(abs(values) <= tol, 0, values[is_first][clusters])


def _build_outer_rows(left: Array, right: Array) -> Array:
    """The rows that give left[k] @ M @ right[k], from a flattened M."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1])
