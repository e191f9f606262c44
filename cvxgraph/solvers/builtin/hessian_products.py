"""The map V -> W V W, for sparse symmetric V, evaluated only on the pattern of V.

With W = inv(M) it is the Hessian of -log det M, and with W = M that Hessian's inverse.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas

from cvxgraph._typing import Array
from cvxgraph.resources import require_flops
from cvxgraph.settings.numerics import SPARSE_CHOLESKY
from cvxgraph.settings.solvers import HESSIAN
from cvxgraph.solvers.pattern import PatternFactor, TrianglePattern

HessianProduct = Callable[[Array], Array]


def build_hessian_product(
    pattern: TrianglePattern, factor: PatternFactor, entries: Array, is_precise: bool = False
) -> HessianProduct:
    if pattern.is_diagonal:
        return partial(np.multiply, factor.vector[entries] ** -2)
    sparse = factor.sparse
    if sparse and sparse.plan.cost < HESSIAN.entry_cost * pattern.order * (
        len(entries) + 4 * pattern.order
    ):
        return partial(sparse.multiply_hessian, sparse.plan.value_indices[entries])
    return DenseHessianProduct(
        factor.inverse, pattern, entries, _choose_dtype(pattern, factor, is_precise)
    )


def build_inverse_hessian_product(
    pattern: TrianglePattern, factor: PatternFactor, entries: Array, is_precise: bool = False
) -> HessianProduct:
    if pattern.is_diagonal:
        return partial(np.multiply, factor.vector[entries] ** 2)
    if pattern.order >= SPARSE_CHOLESKY.min_order and len(entries) < pattern.order**2 / 60:
        return SparseHessianProduct(pattern.sparse(factor.vector), pattern, entries)
    M = pattern.matrix(factor.vector)
    return DenseHessianProduct(M, pattern, entries, _choose_dtype(pattern, factor, is_precise))


def _choose_dtype(pattern: TrianglePattern, factor: PatternFactor, is_precise: bool) -> type:
    """Single precision, which halves the cost, unless `is_precise` or M is ill-conditioned.

    It then slows no step. It never limits accuracy, which depends only on the gradient.
    """
    inflation = factor.vector[pattern.diagonal] * factor.gradient[pattern.diagonal]
    return np.float32 if inflation.max() < 100 and not is_precise else np.float64


class DenseHessianProduct:
    def __init__(self, W: Array, pattern: TrianglePattern, entries: Array, dtype: type) -> None:
        self.rows, self.cols = pattern.rows[entries], pattern.cols[entries]
        self.flat, self.mirror = pattern.flat[entries], pattern.mirror[entries]
        # Scaling to a unit diagonal keeps single precision in range, whatever the user's units.
        root = np.sqrt(W.diagonal())
        self.size = root[self.rows] * root[self.cols]
        self.W: Array = np.empty(W.shape, dtype)
        for i in range(0, len(W), 128):
            # Adding and subtracting 1 flushes entries whose products would be subnormal.
            self.W[i : i + 128] = W[i : i + 128] / (root[i : i + 128, None] * root) + 1 - 1
        self.is_sparse = len(W) >= SPARSE_CHOLESKY.min_order and len(entries) < W.size / 20
        self.V: Array = np.zeros((0, 0) if self.is_sparse else W.shape, dtype)
        self.input_scale = self.size * np.where(self.rows == self.cols, 0.5, 1)
        self.multiply_triangular = blas.strmm if dtype is np.float32 else blas.dtrmm

    def __call__(self, values: Array) -> Array:
        halved, W = (values * self.input_scale).astype(self.W.dtype, copy=False), self.W
        if self.is_sparse:
            from cvxgraph.numerics.product_kernels import multiply_dense_congruence

            return multiply_dense_congruence(W, self.rows, self.cols, halved) * self.size
        if len(W) >= SPARSE_CHOLESKY.min_order:
            require_flops("A Hessian product", W.itemsize / 2 * len(W) ** 3)
        self.V.ravel()[self.flat] = halved  # one triangle, so the product is half + half'
        half = W.dot(self.multiply_triangular(1, self.V.T, W.T, lower=True))
        return (half.take(self.flat) + half.take(self.mirror)) * self.size


class SparseHessianProduct:
    def __init__(self, M: sp.csr_array, pattern: TrianglePattern, entries: Array) -> None:
        self.rows, self.cols = rows, cols = pattern.rows[entries], pattern.cols[entries]
        off = np.flatnonzero(rows != cols)
        indices = np.concatenate([rows, cols[off]]), np.concatenate([cols, rows[off]])
        V = sp.csr_array((np.concatenate([np.arange(len(entries)), off]), indices), M.shape)
        self.M, self.V = ((A.indptr.astype(np.uint32), A.indices.astype(np.uint32)) for A in (M, V))
        self.entries, self.source = M.data, V.data

    def __call__(self, values: Array) -> Array:
        from cvxgraph.numerics.product_kernels import multiply_sparse_congruence

        M, V = (*self.M, self.entries), (*self.V, values[self.source])
        return multiply_sparse_congruence(M, V, self.rows, self.cols)
