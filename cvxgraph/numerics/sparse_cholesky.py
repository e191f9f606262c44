"""Sparse Cholesky factorisation, and selected inversion on the matrix's sparsity pattern.

SciPy's SuperLU orders the nodes by minimum degree. The early nodes have short columns, which are
eliminated one by one. The late ones fill in: their Schur complement, the dense core, is factorised
by LAPACK.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from cvxgraph._typing import Array
from cvxgraph.numerics import sparse_kernels
from cvxgraph.numerics.dense import DenseFactor
from cvxgraph.settings.numerics import DENSE, SPARSE_CHOLESKY


class Elimination:
    """The symbolic factorisation of a symmetric pattern: one triangle, diagonal included.

    `cost` estimates the nanoseconds of one `SparseFactor.multiply_hessian`.
    """

    def __init__(self, order: int, rows: Array, cols: Array) -> None:
        self.order, rank = order, _order_by_minimum_degree(order, rows, cols)
        self.early, self.late = np.sort([rank[rows], rank[cols]], axis=0)
        by_row = sp.csr_array((np.ones(len(rows)), (self.late, self.early)), shape=(order, order))
        structure = by_row.indptr.astype(np.intp), by_row.indices.astype(np.intp)
        counts = np.zeros(order, np.intp)
        sparse_kernels.trace_fill(*structure, counts, counts[:0])

        pairs = np.r_[0, np.cumsum(counts * (counts - 1) // 2)][:-1]
        costs = (
            SPARSE_CHOLESKY.pair_cost * pairs
            + SPARSE_CHOLESKY.core_cost * (order - np.arange(order)) ** 3.0
        )
        self.sparse_count = sparse_count = int(costs[pairs <= SPARSE_CHOLESKY.max_pairs].argmin())
        self.cost, self.n_pairs = float(costs[sparse_count]), int(pairs[sparse_count])
        self.starts = np.r_[0, np.cumsum(counts[:sparse_count])]
        self.rows = np.empty(self.starts[-1], np.intp)
        sparse_kernels.trace_fill(*structure, self.starts[:-1].copy(), self.rows)
        sequence = np.argsort(rank)
        self.nodes, self.core = sequence[self.rows], sequence[sparse_count:]
        self.size = len(self.rows) + len(self.core) ** 2

    @cached_property
    def pairs(self) -> Array:
        pairs = np.empty(self.n_pairs, np.uint32)
        sparse_kernels.locate_pairs(self.starts, self.rows, self.order, pairs)
        return pairs

    @cached_property
    def value_indices(self) -> Array:
        """The index of each pattern entry in a vector of values."""
        early, late, sparse_count = self.early, self.late, self.sparse_count
        keys = np.repeat(np.arange(sparse_count), np.diff(self.starts)) * self.order + self.rows
        in_core = len(keys) + (early - sparse_count) * len(self.core) + late - sparse_count
        return np.where(
            early < sparse_count, np.searchsorted(keys, early * self.order + late), in_core
        )

    def factor(self, entries: Array) -> SparseFactor:
        return SparseFactor(self, entries)

    def get_core(self, values: Array) -> Array:
        """The core of a vector of values, as a view. Its upper triangle is the part in use."""
        return values[len(self.rows) :].reshape(len(self.core), -1)


class SparseFactor:
    """The numeric factorisation of the matrix with the values `entries` on the plan's pattern."""

    def __init__(self, plan: Elimination, entries: Array) -> None:
        self.plan, self.L = plan, np.zeros(plan.size)
        self.L[plan.value_indices] = entries
        diagonal = np.concatenate([self.L[plan.starts[:-1]], plan.get_core(self.L).diagonal()])
        sparse_kernels.eliminate(plan.starts, plan.pairs, self.L)
        self.core = DenseFactor(plan.get_core(self.L), overwrite=True)
        pivots = np.concatenate([self.L[plan.starts[:-1]], self.core.pivots])
        definite = (pivots > DENSE.pivot_tol * plan.order * abs(diagonal)).all()
        definite &= np.isfinite(self.core.log_det)
        self.log_det = float(np.log(pivots).sum()) if definite else -np.inf

    @cached_property
    def core_inverse(self) -> Array:
        return self.core.inverse()

    @cached_property
    def selected(self) -> Array:
        """The selected inverse, on the pattern of L, as a vector of values."""
        plan = self.plan
        W = np.concatenate([np.zeros(len(plan.rows)), self.core_inverse.ravel()])
        sparse_kernels.select_inverse(plan.starts, plan.pairs, self.L, W)
        return W

    def multiply_hessian(self, indices: Array, entries: Array) -> Array:
        """W V W at `indices`, for the inverse W and the symmetric V with `entries` at `indices`.

        It is minus the derivative of the inverse along V (Andersen, Dahl and Vandenberghe, 2013).
        """
        plan, (V, product) = self.plan, np.zeros((2, self.plan.size))
        V[indices] = entries
        sparse_kernels.differentiate_factor(plan.starts, plan.pairs, self.L, V)
        W, half = plan.get_core(self.selected), plan.get_core(V)
        half.reshape(-1)[:: len(half) + 1] /= 2
        np.matmul(W @ (half + half.T), W, out=plan.get_core(product))
        sparse_kernels.differentiate_inverse(
            plan.starts, plan.pairs, self.L, self.selected, V, product
        )
        return product[indices]

    def inverse(self) -> Array:
        plan = self.plan
        core_columns = np.zeros((plan.order, len(plan.core)))
        core_columns[plan.core] = self.core_inverse
        sparse_kernels.substitute_backward(plan.starts, plan.nodes, self.L, core_columns)
        # By symmetry, the core's columns are also its rows, which then need no solve.
        W = np.eye(plan.order)
        sparse_kernels.substitute_forward(plan.starts, plan.nodes, self.L, W)
        W[plan.core] = core_columns.T
        sparse_kernels.substitute_backward(plan.starts, plan.nodes, self.L, W)
        return W

    def solve(self, block: Array) -> Array:
        plan, X = self.plan, np.array(block.reshape(len(block), -1), float, order="C")
        sparse_kernels.substitute_forward(plan.starts, plan.nodes, self.L, X)
        X[plan.core] = self.core.solve(X[plan.core])
        sparse_kernels.substitute_backward(plan.starts, plan.nodes, self.L, X)
        return X.reshape(block.shape)


def _order_by_minimum_degree(order: int, rows: Array, cols: Array) -> Array:
    """Each node's elimination rank. SciPy gives it only with a factor, so use a no-fill ILU.

    Dense rows would slow that ordering, so they are left out of it and come last.
    """
    degrees = np.bincount(rows, minlength=order) + np.bincount(cols, minlength=order)
    is_dense = degrees > SPARSE_CHOLESKY.dense_row_ratio * degrees.mean()
    kept = (rows == cols) | ~(is_dense[rows] | is_dense[cols])
    indices = rows[kept].astype(np.int32), cols[kept].astype(np.int32)
    dominant = sp.csc_array((np.where(rows == cols, order, 1e-3)[kept], indices), (order, order))
    ordered = spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.argsort(np.argsort(ordered.perm_c + order * is_dense))
