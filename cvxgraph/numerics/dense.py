"""Factorisations of dense symmetric matrices, by LAPACK."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack

from cvxgraph._typing import Array
from cvxgraph.resources import require_flops
from cvxgraph.settings.numerics import DENSE, TENSOR

MACHINE_EPSILON = np.finfo(float).eps  # the relative spacing of double-precision numbers


def iterate_blocks(X: Array, entry_count: int = 0) -> Iterator[slice]:
    """Cut the first axis into runs of about `entry_count`, or `block_entries`, entries."""
    step = max(1, (entry_count or TENSOR.block_entries) * len(X) // max(X.size, 1))
    return (slice(start, start + step) for start in range(0, len(X), step))


def eigendecompose(matrix: Array) -> tuple[Array, Array]:
    """`np.linalg.eigh`, within the limits on time and memory."""
    require_flops("An eigendecomposition", 14 * matrix.size * matrix.shape[-1], 4 * matrix.nbytes)
    return np.linalg.eigh(matrix)


class DenseFactor:
    """A Cholesky factor. Reads only the upper triangle, and works in place if `overwrite`."""

    def __init__(self, matrix: Array, overwrite: bool = False) -> None:
        copy_bytes = 0 if overwrite else matrix.nbytes
        require_flops("A Cholesky factorisation", len(matrix) ** 3 / 2, copy_bytes)
        noise = DENSE.pivot_tol * len(matrix) * matrix.diagonal()
        self.root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=overwrite)
        self.pivots = self.root.diagonal() ** 2
        definite = not failed and (self.pivots > noise).all()
        self.log_det = float(np.log(self.pivots).sum()) if definite else -np.inf

    def inverse(self) -> Array:
        require_flops("Inverting a matrix", 1.5 * len(self.root) ** 3, self.root.nbytes)
        W = lapack.dpotri(self.root, lower=True)[0].T
        diagonal = W.diagonal().copy()
        for i in range(0, len(W), DENSE.block_rows):
            W[i:, i : i + DENSE.block_rows] += W[i : i + DENSE.block_rows, i:].T
        np.fill_diagonal(W, diagonal)
        return W

    def solve(self, block: Array) -> Array:
        if block.ndim == 1 and len(block):  # twice as fast as LAPACK's routine for blocks
            half = blas.dtrsv(self.root, block, lower=True)
            return blas.dtrsv(self.root, half, lower=True, trans=True, overwrite_x=True)
        return lapack.dpotrs(self.root, block, lower=True)[0]
